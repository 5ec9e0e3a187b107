//! Builds a flow from steps, and checks what the type system cannot.

use std::any::Any;
use std::collections::HashSet;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::branches::{output_of, wrong_return};
use super::handle::Dependency;
use super::needs::dependencies_of;
use super::{Always, Derived, Flow, Handle, Needs, Presence, Step};
use crate::access::Classifier;
use crate::context::Context;
use crate::error::{BuildError, RunError, StepError};
use crate::plan::{
    Body, FIRST_VERSION, FanOut, FlowDef, Hook, ItemsReader, NodeData, Plan, Source, StepDef, View, typed,
};
use crate::report::Report;
use crate::schedule::Node;
use crate::value::{AnyValue, Data, ValueType, erase, peek};

const DEFAULT_CONCURRENCY: usize = 16;
const CONCURRENCY_AROUND_WAITS: usize = 1000;
const DEFAULT_ON_FAILURE_TIMEOUT: Duration = Duration::from_secs(30);

/// Builds a [`Flow`]. Mistakes are not reported until [`build`](Self::build), which returns the first.
#[must_use = "a builder does nothing until it is built"]
pub struct FlowBuilder<I> {
    /// Tells this builder's handles from those of other builders.
    id: u64,
    name: String,
    steps: Vec<Arc<StepDef>>,
    handlers: Vec<Arc<StepDef>>,
    names: HashSet<String>,
    deadline: Option<Duration>,
    expires: Option<Duration>,
    version: u32,
    classifier: Option<Classifier>,
    hooks: Vec<Hook>,
    /// The first mistake that was found.
    problem: Option<String>,
    input: PhantomData<fn(I)>,
}

/// The kind of step that uses a handle, which decides what handles it may use.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UseSite {
    Step,
    Item,
    Handler,
}

impl<I: Data> FlowBuilder<I> {
    pub(super) fn new(name: String) -> (Self, Handle<I>) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let builder = Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name,
            steps: Vec::new(),
            handlers: Vec::new(),
            names: HashSet::new(),
            deadline: None,
            expires: None,
            version: FIRST_VERSION,
            classifier: None,
            hooks: Vec::new(),
            problem: None,
            input: PhantomData,
        };
        let input = builder.handle::<I, Always>(Source::Input);
        (builder, input)
    }

    /// Adds a step, and gives the handle of its value.
    pub fn add<V, T: Data, P: Presence>(&mut self, step: Step<V, T, P>) -> Handle<P::Value<T>> {
        let def = self.check_step(step, UseSite::Step);
        self.steps.push(Arc::new(def));
        self.handle::<T, P>(Source::Step(self.steps.len() - 1))
    }

    /// Adds a required step with no policies: short for `add(Step::new(name, needs, body))`.
    pub fn step<N, T, F, Fut>(&mut self, name: impl Into<String>, needs: N, body: F) -> Handle<T>
    where
        N: Needs,
        T: Data,
        F: FnOnce(Context, N::Values) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<T, StepError>> + Send + 'static,
    {
        self.add(Step::new(name, needs, body))
    }

    /// Adds a step that runs once for each element of a list. Its value is a list in the same order.
    ///
    /// `step` is given the handle of the element. The step's condition, policies, idempotency key and undo
    /// apply to each item separately, and items are reported as `name/0`, `name/1` and so on.
    ///
    /// A stored run keeps a list that comes from `map` or from a nested flow, so its store must know the type `Vec<E>`.
    ///
    /// ```
    /// # use stepweave::{Flow, Step};
    /// let (mut flow, skus) = Flow::builder::<Vec<String>>("prices");
    /// let prices = flow.for_each(skus, |sku| {
    ///     Step::new("price", sku, async |_cx, sku| Ok(sku.len())).concurrency(4).optional()
    /// });
    /// let flow: Flow<Vec<String>, Vec<Option<usize>>> = flow.build(prices)?;
    /// # Ok::<(), stepweave::BuildError>(())
    /// ```
    pub fn for_each<E: Data, V, T: Data, P: Presence>(
        &mut self,
        list: impl Needs<Values = Vec<E>>,
        step: impl FnOnce(Handle<E>) -> Step<V, T, P>,
    ) -> Handle<Vec<P::Value<T>>> {
        let is_step_value = match self.source_of(&list) {
            Some(Source::Step(position)) => is_journalled(&self.steps[position]),
            _ => false,
        };
        let items = Box::new(|_: &View<'_>, list: AnyValue| {
            let length = typed::<Vec<E>>(list.value()).len();
            Ok((list, length))
        });
        self.fan_out(list, !is_step_value, items, step)
    }

    /// The source of `needs`, if `needs` is a plain handle of this builder and not a derived value.
    fn source_of<N: Needs>(&self, needs: &N) -> Option<Source> {
        let handle = (needs as &dyn Any).downcast_ref::<Handle<N::Values>>()?;
        dependencies_of(handle)
            .first()
            .filter(|dependency| dependency.builder == self.id)
            .map(|dependency| dependency.source)
    }

    fn fan_out<L: Needs, E: Data, V, T: Data, P: Presence>(
        &mut self,
        list: L,
        is_list_journalled: bool,
        items: ItemsReader,
        step: impl FnOnce(Handle<E>) -> Step<V, T, P>,
    ) -> Handle<Vec<P::Value<T>>> {
        let position = self.steps.len();
        let step = step(Handle::new(self.id, Source::Item(position), |view, source| view.item(source)));
        let concurrency = step.concurrency.unwrap_or_else(|| default_concurrency(&step.def));
        let max_failures = step.max_failures.unwrap_or(usize::MAX);
        let mut item = self.check_step(step, UseSite::Item);
        // The fan-out takes over the item's name and dependencies.
        let name = std::mem::take(&mut item.name);
        let mut needs = std::mem::take(&mut item.needs);
        needs.extend(self.resolve(&format!("step `{name}`"), &dependencies_of(&list), UseSite::Step));
        needs.sort_unstable();
        needs.dedup();
        let fan_out = FanOut {
            lists_input: matches!(self.source_of(&list), Some(Source::Input)),
            list: Box::new(move |view| list.read(view).map(erase)),
            items,
            item: Arc::new(item),
            collect: collect::<T, P>,
            concurrency,
            max_failures,
        };
        let journalled_input = is_list_journalled.then(ValueType::of::<L::Values>);
        self.steps.push(Arc::new(StepDef {
            needs,
            journalled_input,
            ..StepDef::new(name, Body::FanOut(fan_out))
        }));
        self.handle::<Vec<P::Value<T>>, Always>(Source::Step(position))
    }

    /// Adds a step that runs once the flow has failed and been undone, or is stuck: an alert, for instance.
    ///
    /// The step can need [`failure`](Self::failure), the input, earlier `on_failure` steps, and the flow's other steps
    /// through [`Handle::settled`]. The deadline does not apply, and the step's timeout defaults to 30 s. If the step
    /// fails, that is logged and reported, and the run keeps its own error.
    ///
    /// ```
    /// # use stepweave::{Flow, Step};
    /// # async fn page_someone(_text: String) -> std::io::Result<()> { Ok(()) }
    /// let (mut flow, text) = Flow::builder::<String>("import");
    /// let rows = flow.step("count", text, async |_cx, text| Ok(text.parse::<u32>()?));
    /// let failure = flow.failure();
    /// flow.on_failure(Step::new("alert", failure, async |_cx, error| Ok(page_someone(error.to_string()).await?)));
    /// let flow = flow.build(rows)?;
    /// # Ok::<(), stepweave::BuildError>(())
    /// ```
    pub fn on_failure<V, T: Data, P: Presence>(&mut self, step: Step<V, T, P>) -> Handle<P::Value<T>> {
        let mut def = self.check_step(step, UseSite::Handler);
        def.timeout.get_or_insert(DEFAULT_ON_FAILURE_TIMEOUT);
        self.handlers.push(Arc::new(def));
        self.handle::<T, P>(Source::Handler(self.handlers.len() - 1))
    }

    /// The handle of the flow's error, for [`on_failure`](Self::on_failure) steps.
    pub fn failure(&self) -> Handle<RunError> {
        self.handle::<RunError, Always>(Source::Failure)
    }

    /// Limits a stretch of work. When it passes, running and unstarted steps time out. There is no default.
    ///
    /// It does not bound a [wait](Step::sleep). It begins afresh when a wait ends and, for a stored run, after a restart.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Limits the run's whole life up to its point of no return, with its waits and any downtime. There is no default.
    ///
    /// A run that expires fails and is undone, even if the steps that it cut short are optional or have fallbacks.
    pub fn expires(mut self, after: Duration) -> Self {
        self.expires = Some(after);
        self
    }

    /// Sets the version by which a store tells this flow from earlier flows of the same name. The default is 1.
    ///
    /// Raise it when a step's value changes its type or its meaning. A stored run ends on the version that it began
    /// with, so register the old flow beside the new one until its runs have ended.
    pub fn version(mut self, version: u32) -> Self {
        self.version = version;
        self
    }

    /// Marks the errors of all the flow's steps and undos in one place, so that their bodies can use a plain `?`.
    ///
    /// `classify` is given each error that an attempt returns, before any policy sees it. It cannot clear an outcome
    /// that is already marked unknown. The steps of a nested flow use it too, unless that flow has its own.
    ///
    /// ```
    /// # use std::io;
    /// # use stepweave::Flow;
    /// let (flow, _input) = Flow::builder::<()>("order");
    /// let flow = flow.classify(|error| match error.downcast_ref::<io::Error>().map(io::Error::kind) {
    ///     Some(io::ErrorKind::ConnectionRefused) => error.no_effect(),
    ///     Some(io::ErrorKind::NotFound) => error.permanent(),
    ///     _ => error,
    /// });
    /// # flow.build(())?;
    /// # Ok::<(), stepweave::BuildError>(())
    /// ```
    pub fn classify(mut self, classify: impl Fn(StepError) -> StepError + Send + Sync + 'static) -> Self {
        self.classifier = Some(Classifier(Arc::new(classify)));
        self
    }

    /// Calls `hook` once at the end of every run, however it ends, even if its caller has left. Only a
    /// runtime that shuts down, or a panic in the task that is polling the run, prevents that.
    ///
    /// The hook runs before the caller has the result, so keep it quick. A panic in the hook is logged and changes
    /// nothing. The hook is not called where the flow is nested in another.
    pub fn on_end(mut self, hook: impl Fn(&Report) + Send + Sync + 'static) -> Self {
        self.hooks.push(Box::new(move |report| hook(report)));
        self
    }

    /// Finishes the flow. Its result is the value of `output`, once every step has ended.
    ///
    /// # Errors
    ///
    /// If a name is used twice, a handle is from another builder or out of place, settings conflict, or a
    /// [returning](Step::returning) step has the wrong type or runs beside a write.
    pub fn build<N: Needs>(mut self, output: N) -> Result<Flow<I, N::Values>, BuildError> {
        self.resolve("the output", &dependencies_of(&output), UseSite::Step);
        if let Some(problem) = self.problem.take().or_else(|| wrong_return::<N::Values>(&self.steps)) {
            return Err(BuildError::new(format!("flow `{}`: {problem}", self.name)));
        }
        let output = output_of(&self.steps, output);
        let Self { steps, handlers, deadline, expires, version, classifier, .. } = self;
        let flow_def = FlowDef { steps, handlers, output, deadline, expires, version, classifier };
        let plan = Plan::new(&self.name, Arc::new(flow_def), self.hooks)?;
        Ok(Flow { info: Arc::new(plan.into_flow_info(self.name)), types: PhantomData })
    }

    pub(super) fn handle<T: Data, P: Presence>(&self, source: Source) -> Handle<P::Value<T>> {
        Handle::new(self.id, source, |view, source| P::read::<T>(view.value(source)))
    }

    /// Checks a step's name, settings and handles, and returns its definition.
    fn check_step<V, T, P>(&mut self, step: Step<V, T, P>, site: UseSite) -> StepDef {
        let Step { mut def, dependencies, concurrency, max_failures, .. } = step;
        let user = format!("step `{}`", def.name);
        let problem = if !self.names.insert(def.name.clone()) {
            Some("another step has this name")
        } else if site != UseSite::Item && (concurrency.is_some() || max_failures.is_some()) {
            Some("`concurrency` and `max_failures` apply only to a step added with `for_each`")
        } else if site != UseSite::Step && def.returns.is_some() {
            Some("an item of a fan-out or an on_failure step cannot return")
        } else if concurrency == Some(0) {
            Some("`concurrency` must be at least 1")
        } else if max_failures.is_some_and(|items| items > 0) && !def.optional && def.fallback.is_none() {
            Some("`max_failures` needs `optional` or a fallback, to give the failed items a value")
        } else {
            def.problem()
        };
        self.record_problem(&user, problem);
        def.needs = self.resolve(&user, &dependencies, site);
        def
    }

    /// Checks that each handle may be used at `site`, and returns the positions of the siblings to wait for. `user`
    /// names the step or output in messages.
    fn resolve(&mut self, user: &str, dependencies: &[Dependency], site: UseSite) -> Vec<usize> {
        let mut needs = Vec::new();
        for dependency in dependencies {
            let problem = match (dependency.source, site) {
                (Source::Round(_), _) => Some("it uses a round's handle outside that round's step"),
                _ if dependency.builder != self.id => Some("it uses a handle from another builder"),
                (Source::Input, _) | (Source::Failure, UseSite::Handler) => None,
                (Source::Item(position), UseSite::Item) if position == self.steps.len() => None,
                (Source::Item(_), _) => Some("it uses an item's handle outside that item's step"),
                (Source::Step(_) | Source::Either(_), UseSite::Handler) => dependency
                    .needs_value
                    .then_some("it needs a step that may not have run: use `settled()` on that handle"),
                (Source::Step(position) | Source::Either(position), _)
                | (Source::Handler(position), UseSite::Handler) => {
                    needs.push(position);
                    None
                }
                (Source::Handler(_) | Source::Failure, _) => {
                    Some("it uses a handle that only on_failure steps can")
                }
            };
            self.record_problem(user, problem);
        }
        needs.sort_unstable();
        needs.dedup();
        needs
    }

    fn record_problem(&mut self, user: &str, problem: Option<&str>) {
        if let Some(problem) = problem {
            self.problem.get_or_insert_with(|| format!("{user}: {problem}"));
        }
    }
}

/// Adds a fan-out like [`FlowBuilder::for_each`], whose items `make_items` builds from `list` and `shared`.
///
/// `shared` must not depend on any step that `list` does not depend on. With `is_list_journalled`, a stored run saves
/// the list and does not compute it again on replay.
pub fn for_each_with<I: Data, L: Data, S: Data, E: Data, V, T: Data, P: Presence>(
    builder: &mut FlowBuilder<I>,
    (list, shared): (Derived<L>, Derived<S>),
    is_list_journalled: bool,
    make_items: fn(&L, &S) -> Vec<E>,
    step: impl FnOnce(Handle<E>) -> Step<V, T, P>,
) -> Handle<Vec<P::Value<T>>> {
    let items = Box::new(move |view: &View<'_>, list: AnyValue| {
        let items = make_items(typed(list.value()), &shared.get(view)?);
        let length = items.len();
        Ok((erase(items), length))
    });
    builder.fan_out(list, is_list_journalled, items, step)
}

/// An item that waits calls nothing meanwhile, and must not keep the next item's wait from beginning.
fn default_concurrency(item: &StepDef) -> usize {
    if item.is_wait() {
        usize::MAX
    } else if item.has_wait() {
        CONCURRENCY_AROUND_WAITS
    } else {
        DEFAULT_CONCURRENCY
    }
}

/// Whether a journal stores the step's value, or the value of each of its items.
fn is_journalled(step: &StepDef) -> bool {
    match &step.body {
        Body::Work(_) | Body::Wait(_) => true,
        Body::FanOut(fan_out) => is_journalled(&fan_out.item),
        Body::Loop(rounds) => is_journalled(&rounds.round),
        Body::Flow { .. } | Body::Handlers => false,
    }
}

fn collect<T: Data, P: Presence>(items: &[Node<NodeData>]) -> AnyValue {
    erase(items.iter().map(|item| P::read::<T>(peek(&item.data.value))).collect::<Vec<_>>())
}

impl<I> fmt::Debug for FlowBuilder<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlowBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Like [`FlowBuilder::on_end`], for a hook that keeps reports, and would otherwise have to copy them.
pub fn on_end_sharing<I>(
    mut builder: FlowBuilder<I>,
    hook: impl Fn(&Arc<Report>) + Send + Sync + 'static,
) -> FlowBuilder<I> {
    builder.hooks.push(Box::new(hook));
    builder
}
