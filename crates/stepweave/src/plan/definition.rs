//! Steps and flows as they were declared, with their types erased.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::{LoopDef, NodeData, Return, StepCache, View, Wait, Work};
use crate::access::{Access, Classifier};
use crate::error::StepError;
use crate::moment::shorter_limit;
use crate::policy::{Policy, Retry};
use crate::schedule::Node;
use crate::signal::{KEY_SEPARATOR, MAX_SIGNAL_NAME};
use crate::value::{AnyValue, ValueType};

pub(crate) const FIRST_VERSION: u32 = 1;

/// Computes something, such as a condition or an input, from the values that a step can see.
pub(crate) type Reader<T> = Box<dyn Fn(&View<'_>) -> Result<T, StepError> + Send + Sync>;

/// Turns a fan-out's list into the `Vec` that its items read, and returns that `Vec` with its length.
pub(crate) type ItemsReader =
    Box<dyn Fn(&View<'_>, AnyValue) -> Result<(AnyValue, usize), StepError> + Send + Sync>;

pub(crate) struct StepDef {
    pub name: String,
    pub body: Body,
    pub value_type: ValueType,
    /// The type of a container's input, if a journal must store the input because it may come out differently on
    /// replay. For a loop that drops its rounds, this is the type of the value that each round is given.
    pub journalled_input: Option<ValueType>,
    /// The positions of the siblings that the step waits for.
    pub needs: Vec<usize>,
    pub condition: Option<Reader<bool>>,
    pub timeout: Option<Duration>,
    pub policy: Policy,
    pub cache: Option<Box<dyn StepCache>>,
    pub optional: bool,
    pub fallback: Option<Box<dyn Work>>,
    /// The fallback only computes a value, and has no effects.
    pub is_fallback_pure: bool,
    pub undo: Option<Box<dyn Work>>,
    pub undo_timeout: Option<Duration>,
    pub undo_policy: Policy,
    pub commit: bool,
    /// The step is the nested flow that holds a wait and its reminders.
    pub has_reminders: bool,
    /// What went wrong while the step was put together, which building its flow reports.
    pub mistake: Option<String>,
    /// The step's success ends its flow.
    pub returns: Option<Return>,
}

pub(crate) enum Body {
    Work(Box<dyn Work>),
    Wait(Wait),
    /// A nested flow, or the root. The root has no `input` to read, because the caller gives it.
    Flow {
        input: Option<Reader<AnyValue>>,
        flow_def: Arc<FlowDef>,
    },
    /// The group of a flow's `on_failure` steps.
    Handlers,
    FanOut(FanOut),
    Loop(LoopDef),
}

pub(crate) struct FanOut {
    pub list: Reader<AnyValue>,
    /// The list is the flow's input, unchanged.
    pub lists_input: bool,
    pub items: ItemsReader,
    pub item: Arc<StepDef>,
    /// Builds the fan-out's value from the values of its items.
    pub collect: fn(&[Node<NodeData>]) -> AnyValue,
    pub concurrency: usize,
    pub max_failures: usize,
}

pub(crate) struct FlowDef {
    pub steps: Vec<Arc<StepDef>>,
    pub handlers: Vec<Arc<StepDef>>,
    pub output: Box<dyn Output>,
    pub deadline: Option<Duration>,
    pub expires: Option<Duration>,
    pub version: u32,
    pub classifier: Option<Classifier>,
}

/// Computes a flow's output from the values of its steps.
pub(crate) trait Output: Send + Sync {
    /// Returns the output of a nested flow, which is stored like any step's value.
    fn value(&self, view: &View<'_>) -> Result<AnyValue, StepError>;

    /// Writes the output of the root to `destination`, an `Option` of the output's type. That saves an allocation.
    fn put(&self, view: &View<'_>, destination: &mut dyn Any) -> Result<(), StepError>;
}

impl StepDef {
    pub fn new(name: String, body: Body) -> Self {
        Self {
            name,
            body,
            value_type: ValueType::of::<()>(),
            journalled_input: None,
            needs: Vec::new(),
            condition: None,
            timeout: None,
            policy: Policy::default(),
            cache: None,
            optional: false,
            fallback: None,
            is_fallback_pure: false,
            undo: None,
            undo_timeout: None,
            undo_policy: Policy {
                retry: Some(Retry::until_timeout()),
                access: Access::Write,
                ..Policy::default()
            },
            commit: false,
            has_reminders: false,
            mistake: None,
            returns: None,
        }
    }

    /// The flow that the step runs, if it is a nested flow or the root.
    #[inline]
    pub fn flow(&self) -> Option<&FlowDef> {
        match &self.body {
            Body::Flow { flow_def, .. } => Some(flow_def),
            _ => None,
        }
    }

    #[inline]
    pub fn expires(&self) -> Option<Duration> {
        self.flow()?.expires
    }

    /// The shortest of the step's timeout and, for a flow, that flow's deadline and its time until it expires.
    pub fn time_limit(&self) -> Option<Duration> {
        let of_flow = self.flow().and_then(|flow| shorter_limit(flow.deadline, flow.expires));
        shorter_limit(self.timeout, of_flow)
    }

    /// Whether the step writes. An undo or a commit implies that it does.
    pub fn access(&self) -> Access {
        match self.policy.access {
            Access::Unstated if self.commit || self.undo.is_some() => Access::Write,
            stated => stated,
        }
    }

    /// Whether something may stand in for the step if it fails: its fallback, or a stale value.
    pub fn has_fallback(&self) -> bool {
        self.fallback.is_some() || self.cache.as_ref().is_some_and(|cache| cache.keeps_stale())
    }

    /// An async fallback is assumed to do the step's job in another way, so it may write unless the step is read-only.
    pub fn fallback_may_write(&self) -> bool {
        self.fallback.is_some() && !self.is_fallback_pure && self.access() != Access::Read
    }

    /// Whether the fallback is a write, which a crash must not repeat unless the step's own work may be repeated.
    pub fn fallback_writes(&self) -> bool {
        self.fallback_may_write() && self.access().is_write()
    }

    /// Says why the step's settings conflict, if they do.
    pub fn problem(&self) -> Option<&'static str> {
        let nested = matches!(self.body, Body::Flow { .. });
        if self.name.is_empty() || self.name.contains('/') {
            Some("a name cannot be empty or contain `/`, which separates the parts of a step's path")
        } else if self.commit && self.undo.is_some() {
            Some("a commit is the point of no return, so it cannot have an undo")
        } else if self.cache.is_some() && (self.access().is_write() || self.commit || self.undo.is_some()) {
            Some("a cache leaves out calls, so it is only for reads, not for a step that writes")
        } else if self.cache.is_some() && (!matches!(self.body, Body::Work(_)) || self.returns.is_some()) {
            Some(
                "only a step that makes a call can have a cache, not a nested flow, a loop, a wait or a return",
            )
        } else if let Some(problem) = self.returns.and_then(|_| self.problem_of_return()) {
            Some(problem)
        } else if let Body::Loop(rounds) = &self.body {
            self.problem_of_loop(rounds)
        } else if let Body::Wait(wait) = &self.body {
            self.problem_of_wait(wait)
        } else if nested && (self.commit || self.undo.is_some() || self.policy.retry.is_some()) {
            Some("a nested flow takes no retry, undo or commit: put those on the steps inside it")
        } else if nested && (self.policy.breaker.is_some() || self.policy.hedge.is_some()) {
            Some("a nested flow takes no breaker or hedge: put those on the steps inside it")
        } else if self.policy.hedge.is_some() && (self.commit || self.undo.is_some()) {
            Some("a hedge calls twice, so it is only for reads, not for a step with an undo or a commit")
        } else if self.policy.hedge.is_some() && self.policy.access.is_write() {
            Some("a hedge calls twice, so it is only for reads, not for a step that writes")
        } else if self.policy.access == Access::Read && (self.commit || self.undo.is_some()) {
            Some("a read-only step changes nothing, so it cannot have an undo or be a commit")
        } else if nested && self.policy.access != Access::Unstated {
            Some("a nested flow neither reads nor writes by itself: say that of the steps inside it")
        } else {
            self.policy.problem().or_else(|| self.undo_policy.problem())
        }
    }

    fn problem_of_wait(&self, wait: &Wait) -> Option<&'static str> {
        let Policy { retry, hedge, breaker, pool, .. } = &self.policy;
        let is_bad_name =
            |name: &str| name.is_empty() || name.len() > MAX_SIGNAL_NAME || name.contains(KEY_SEPARATOR);
        if self.commit || self.undo.is_some() {
            Some("a wait changes nothing, so it cannot have an undo or be a commit")
        } else if retry.is_some() || hedge.is_some() || breaker.is_some() || pool.is_some() {
            Some("a wait calls nothing, so it takes no retry, hedge, breaker or pool")
        } else if wait.names.declared().is_some_and(is_bad_name) {
            Some("a signal's name must be 1 to 200 bytes without `:`, which comes before a key")
        } else {
            None
        }
    }
}
