//! A flow with its types erased, ready to run: nested flows are flattened, and labels and policies are resolved once.
//!
//! A step's closures read the values of other steps, so the [`Record`] of a run and a step's [`View`] of it are here
//! too.

mod definition;
mod notes;
mod record;
mod returns;
mod rounds;
mod view;
mod wait;
mod work;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

pub(crate) use self::definition::{Body, FIRST_VERSION, FanOut, FlowDef, ItemsReader, Output, StepDef};
pub(crate) use self::notes::OperatorNotes;
pub(crate) use self::record::{NodeData, NodeDetail, Record};
pub(crate) use self::returns::Return;
pub(crate) use self::rounds::{Collect, LoopDef, LoopState, ROUND_NAME};
pub use self::rounds::{EndedRound, Next};
pub(crate) use self::view::{Source, View, typed};
pub use self::wait::Until;
pub(crate) use self::wait::{BegunWait, SignalNames, Wait};
pub(crate) use self::work::{Offered, StepCache, Work};
use crate::access::Access;
use crate::context::{FlowInfo, StepInfo};
use crate::error::BuildError;
use crate::moment::{Moment, shorter_limit};
use crate::policy::Policy;
use crate::report::Report;
use crate::schedule::{Effect, Shape, Spec, SpecId, link_dependents};
use crate::value::ValueType;

/// Nesting can double a flow's size at each level, so both are bounded.
const MAX_STEPS: usize = 200_000;
const MAX_DEPTH: usize = 100;

pub(crate) type Hook = Box<dyn Fn(&Arc<Report>) + Send + Sync>;

pub(crate) struct Plan {
    pub specs: Vec<Spec>,
    /// Indexed by `SpecId`, like `specs`.
    pub steps: Vec<PlannedStep>,
    pub hooks: Vec<Hook>,
    /// A run may have undos, a commit or `on_failure` steps to finish after its caller has left.
    pub outlives_caller: bool,
    /// One of the steps is [unsafe to run again](PlannedStep::writes_once).
    pub writes: bool,
    /// `writes || outlives_caller`, so that the fast path tests a single flag.
    pub writes_or_outlives_caller: bool,
    /// One of the steps waits for a time or a signal.
    pub has_waits: bool,
    /// Some job's success is not simply its step's value, so that the fast path tests a single flag.
    pub has_waits_or_loops: bool,
    /// Each run that was spawned on its own task holds a receiver, so that `Flow::drain` can wait for them.
    pub spawned_runs: watch::Sender<()>,
    pub flow_def: Arc<FlowDef>,
}

pub(crate) struct PlannedStep {
    pub def: Arc<StepDef>,
    /// The step's path without item numbers.
    pub label: String,
    /// The step's own policy, with the pool and the classifier that it inherits.
    pub policy: Policy,
    /// The work can be called directly, without [`Policy::run`].
    pub has_no_policy: bool,
    /// The step's [first attempt](crate::policy::FirstAttempt) can be made without [`Policy::run`].
    pub has_direct_attempt: bool,
    /// The step has no policy and no condition, and is a direct child of the root.
    pub fast_path: bool,
    /// The step's own time limit, counted from when it starts.
    pub time_limit: Moment,
    /// The shortest of the time limits that were set on the step and on its containers.
    time_allowed: Option<Duration>,
    /// The type of a container's input, if a journal must store that input.
    pub journalled_input: Option<ValueType>,
    /// The step's path has the number of an item or of a round in it.
    pub has_numbered_path: bool,
    /// The step is inside a loop that runs in the background.
    in_background: bool,
    depth: usize,
    in_handlers: bool,
}

impl PlannedStep {
    /// Whether a second run of the flow would repeat this step's write. An `on_failure` step does not count, because it
    /// is meant to run once for each failure.
    pub fn writes_once(&self) -> bool {
        !self.in_handlers
            && (self.policy.access == Access::Write || self.def.commit || self.def.undo.is_some())
    }
}

impl Plan {
    /// Lays the steps out breadth first, so that each container's children are contiguous.
    pub fn new(name: &str, flow_def: Arc<FlowDef>, hooks: Vec<Hook>) -> Result<Self, BuildError> {
        let root = StepDef::new(String::new(), Body::Flow { input: None, flow_def: Arc::clone(&flow_def) });
        let root = PlannedStep {
            has_no_policy: true,
            has_direct_attempt: false,
            fast_path: false,
            time_limit: Moment::START.after(root.time_limit()),
            time_allowed: root.time_limit(),
            journalled_input: None,
            def: Arc::new(root),
            label: String::new(),
            policy: Policy::default(),
            has_numbered_path: false,
            in_background: false,
            depth: 0,
            in_handlers: false,
        };
        let mut plan = Self {
            specs: Vec::new(),
            steps: Vec::new(),
            hooks,
            outlives_caller: false,
            writes: false,
            writes_or_outlives_caller: false,
            has_waits: false,
            has_waits_or_loops: false,
            spawned_runs: watch::Sender::new(()),
            flow_def,
        };
        plan.push(root);
        let mut next = 0;
        while next < plan.steps.len() {
            plan.check(name, next)?;
            plan.specs[next].shape = plan.lay_out_children(next);
            next += 1;
        }
        if let Some(conflict) = plan.signal_conflict().or_else(|| plan.write_beside_return()) {
            return Err(BuildError::new(format!("flow `{name}`: {conflict}")));
        }
        plan.writes = plan.steps.iter().any(PlannedStep::writes_once);
        plan.writes_or_outlives_caller = plan.writes || plan.outlives_caller;
        Ok(plan)
    }

    /// Wraps the plan in the facts that a [`Context`](crate::Context) reads from it.
    pub fn into_flow_info(self, name: String) -> FlowInfo {
        let info_of = |step: &PlannedStep| StepInfo {
            label: step.label.clone(),
            time_allowed: step.time_allowed,
            access: step.policy.access,
            classifier: step.policy.classifier.clone(),
        };
        FlowInfo::new(name, self.steps.iter().map(info_of).collect(), Box::new(self))
    }

    /// The plan that [`into_flow_info`](Self::into_flow_info) wrapped. This is a dynamic call, so a run keeps the
    /// reference and does not ask again for each step.
    #[inline]
    pub fn of(flow: &FlowInfo) -> &Self {
        flow.plan.downcast_ref().expect("only a task that is part of no run has no plan")
    }

    fn check(&self, name: &str, id: SpecId) -> Result<(), BuildError> {
        let step = &self.steps[id];
        let problem = if self.steps.len() > MAX_STEPS {
            format!("it has more than {MAX_STEPS} steps, counting those of nested flows")
        } else if step.depth > MAX_DEPTH {
            format!("its flows and fan-outs nest more than {MAX_DEPTH} deep")
        } else if let Some(mistake) = &step.def.mistake {
            format!("step `{}`: {mistake}", step.label)
        } else if step.in_handlers && self.specs[id].effect.is_undoable_or_commit() {
            format!("step `{}`: an on_failure step cannot have an undo or be a commit", step.label)
        } else if step.in_handlers && matches!(step.def.body, Body::Wait(_)) {
            format!(
                "step `{}`: an on_failure step cannot wait, since the run's caller waits for it",
                step.label
            )
        } else {
            return Ok(());
        };
        Err(BuildError::new(format!("flow `{name}`: {problem}")))
    }

    fn lay_out_children(&mut self, id: SpecId) -> Shape {
        let def = Arc::clone(&self.steps[id].def);
        match &def.body {
            Body::Work(_) | Body::Wait(_) => Shape::Leaf,
            // `push_handlers` has laid this group out already.
            Body::Handlers => self.specs[id].shape.clone(),
            Body::Flow { flow_def, .. } => {
                let steps = self.push_group(id, &flow_def.steps);
                let handlers = (!flow_def.handlers.is_empty()).then(|| self.push_handlers(id, flow_def));
                Shape::Flow { steps, handlers }
            }
            Body::FanOut(fan_out) => {
                let item = self.child_of(id, Arc::clone(&fan_out.item));
                let item = self.push(PlannedStep { has_numbered_path: true, ..item });
                Shape::FanOut { item, concurrency: fan_out.concurrency, max_failures: fan_out.max_failures }
            }
            &Body::Loop(LoopDef { ref round, keeps_last, is_background, .. }) => {
                let mut round = self.child_of(id, Arc::clone(round));
                round.has_numbered_path = true;
                round.in_background |= is_background;
                Shape::Loop { round: self.push(round), keeps_last, is_background }
            }
        }
    }

    fn push_handlers(&mut self, flow: SpecId, flow_def: &FlowDef) -> SpecId {
        self.outlives_caller = true;
        let group = self.child_of(flow, Arc::new(StepDef::new(String::new(), Body::Handlers)));
        let group = self.push(PlannedStep { in_handlers: true, ..group });
        self.specs[group].shape = Shape::Handlers { steps: self.push_group(group, &flow_def.handlers) };
        group
    }

    fn push_group(&mut self, parent: SpecId, defs: &[Arc<StepDef>]) -> Range<SpecId> {
        let first = self.specs.len();
        for def in defs {
            self.push(self.child_of(parent, Arc::clone(def)));
        }
        link_dependents(&mut self.specs[first..]);
        first..self.specs.len()
    }

    /// Resolves what a step inherits from its parent. A fan-out's item and a group of `on_failure` steps have no name,
    /// so they share their parent's label.
    fn child_of(&self, parent: SpecId, def: Arc<StepDef>) -> PlannedStep {
        let parent = &self.steps[parent];
        let separator = if parent.label.is_empty() || def.name.is_empty() { "" } else { "/" };
        let label = format!("{}{separator}{}", parent.label, def.name);
        let mut policy = def.policy.clone();
        // `on_failure` steps inherit no pool: an alert about a full pool must not be rejected by that pool.
        // Nor does a step that returns, which calls nothing.
        if policy.pool.is_none() && !matches!(def.body, Body::Handlers) && def.returns.is_none() {
            policy.pool.clone_from(&parent.policy.pool);
        }
        policy.access = def.access();
        let own_flow = if let Body::Flow { flow_def, .. } = &parent.def.body { Some(flow_def) } else { None };
        let classifier = own_flow.and_then(|flow| flow.classifier.as_ref());
        policy.classifier = classifier.or(parent.policy.classifier.as_ref()).cloned();
        let outer_limit = if matches!(def.body, Body::Handlers) { None } else { parent.time_allowed };
        let has_no_policy = policy.is_empty() && def.cache.is_none();
        // A store has the run's own input already, so the journal need not repeat it.
        let is_run_input =
            parent.depth == 0 && matches!(&def.body, Body::FanOut(fan_out) if fan_out.lists_input);
        PlannedStep {
            time_allowed: shorter_limit(outer_limit, def.time_limit()),
            journalled_input: if is_run_input { None } else { def.journalled_input },
            fast_path: has_no_policy && def.condition.is_none() && parent.depth == 0,
            has_no_policy,
            time_limit: Moment::START.after(def.time_limit()),
            def,
            label,
            policy,
            depth: parent.depth + 1,
            ..*parent
        }
    }

    fn push(&mut self, mut step: PlannedStep) -> SpecId {
        let def = &step.def;
        let effect = match (&def.undo, def.commit) {
            (Some(_), _) => Effect::Undoable,
            (None, true) => Effect::Commit,
            (None, false) if def.returns.is_some() => Effect::Return,
            (None, false) if step.in_background && def.access().is_write() => Effect::Uninterruptible,
            (None, false) => Effect::None,
        };
        self.outlives_caller |= !matches!(effect, Effect::None | Effect::Return);
        self.has_waits |= matches!(def.body, Body::Wait(_));
        self.has_waits_or_loops |= matches!(def.body, Body::Wait(_) | Body::Loop(_));
        self.specs.push(Spec {
            shape: Shape::Leaf,
            needs: def.needs.clone(),
            dependents: Vec::new(),
            can_degrade: def.optional || def.has_fallback(),
            effect,
            fallback_commits: effect == Effect::Commit && def.fallback_writes(),
        });
        // A write that is left to end can be withdrawn, which takes its record of attempts.
        step.has_direct_attempt = step.policy.allows_direct_attempt()
            && step.def.cache.is_none()
            && matches!(effect, Effect::None | Effect::Return);
        self.steps.push(step);
        self.steps.len() - 1
    }
}
