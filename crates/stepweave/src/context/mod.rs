//! What work knows about the run that it is part of.
//!
//! [`Context`] is the public face of [`RunInfo`]. The other modules here let a task or an inner run find the attempt
//! that started it, so that a retry of that attempt never sends a write twice.

mod claims;
mod embedded;
mod enclosing;
mod flow_info;
mod inner_run;
mod interrupt;
mod keys;
mod monitor;
mod run_info;
mod trace_context;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

pub(crate) use self::embedded::Embedding;
pub(crate) use self::enclosing::{
    Chain, Enclosing, Inherited, begin_attempt, enclosed_call, enter, prepare_attempt,
};
pub(crate) use self::flow_info::{FlowInfo, StepInfo};
pub(crate) use self::inner_run::{InnerRun, RepeatCause, left_writes_of_a_run};
pub(crate) use self::interrupt::{Interrupt, ThreadStart};
pub(crate) use self::keys::{StepPath, check_key, delay_undo, stage_of};
pub use self::monitor::Monitor;
pub(crate) use self::monitor::Monitored;
pub use self::run_info::QueuedFor;
pub(crate) use self::run_info::{CallerValues, RunInfo, StartedAt};
use self::trace_context::outgoing_traceparent;
pub(crate) use self::trace_context::{RequestId, TraceParent, join_trace};
pub use self::trace_context::{
    SpanExporter, is_exporting, is_request_id, join_remote_trace, set_span_exporter,
};
use crate::error::{ErrorKind, StepError};
use crate::ids::{RunId, TraceId};
use crate::moment::{Moment, shorter_limit};
use crate::schedule::SpecId;

/// Given to every attempt, fallback and undo: ids, the time left, and the caller's own values.
///
/// A context is cheap to clone, and it can be moved to another task or thread.
#[derive(Clone)]
pub struct Context {
    pub(crate) run: Arc<RunInfo>,
    pub(crate) spec: SpecId,
    /// The step's path, where the plan cannot know it: inside a fan-out, in an embedded run, and in a task.
    pub(crate) path: Option<Arc<StepPath>>,
    pub(crate) limit: Moment,
    pub(crate) attempt: u32,
    pub(crate) role: Role,
    pub(crate) follows_unknown_outcome: bool,
    /// Set only for work on a thread pool.
    pub(crate) interrupt: Option<Arc<Interrupt>>,
}

/// Which of a step's closures is running. The numbers go into idempotency keys, so stored runs rely on them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Work = 0,
    Undo = 1,
    Fallback = 2,
}

impl Context {
    /// The context for the first attempt of a step whose path the plan knows.
    #[inline(always)]
    pub(crate) fn new(run: &Arc<RunInfo>, spec: SpecId, limit: Moment) -> Self {
        Self {
            run: Arc::clone(run),
            spec,
            path: None,
            limit,
            attempt: 1,
            role: Role::Work,
            follows_unknown_outcome: false,
            interrupt: None,
        }
    }

    /// The id of this run.
    pub fn run_id(&self) -> RunId {
        self.run.ids().0
    }

    /// The trace id that the caller gave, or a random one.
    pub fn trace_id(&self) -> TraceId {
        self.run.ids().1
    }

    /// The W3C `traceparent` header to send with a call, so that the callee joins this trace.
    ///
    /// This is the header that the caller gave to [`RunOptions::traceparent`](crate::RunOptions::traceparent), or else
    /// a new one in this trace.
    pub fn traceparent(&self) -> String {
        outgoing_traceparent(self).to_string()
    }

    /// The `x-request-id` header to send with a call: the caller's
    /// [request id](crate::RunOptions::request_id), or else the trace id.
    pub fn request_id(&self) -> String {
        self.run.request_id().map_or_else(|| self.trace_id().to_string(), str::to_owned)
    }

    /// When the run began.
    pub fn started_at(&self) -> SystemTime {
        self.run.started_at()
    }

    /// The name of the flow that was run. It is empty in a task that is part of no run.
    pub fn flow(&self) -> &str {
        self.run.flow_name()
    }

    /// The path of this step or task, such as `price` or `lock/3/reserve`.
    pub fn step(&self) -> &str {
        self.path.as_ref().map_or_else(|| &self.run.flow.steps[self.spec].label, |path| &path.text)
    }

    /// The number of this attempt, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether an earlier attempt with this [key](Self::idempotency_key) may have taken effect, or may still be under
    /// way at the backend. That includes one which a crash cut off.
    pub fn follows_unknown_outcome(&self) -> bool {
        self.follows_unknown_outcome
            || self.run.embedding.as_ref().is_some_and(|embedding| embedding.outer.follows_unknown_outcome())
    }

    /// When this work will be stopped: the earliest of the run's deadline, the step's timeout and the
    /// attempt's.
    pub fn deadline(&self) -> Option<Instant> {
        self.own_limit().instant(self.run.origin)
    }

    /// The time left until [`deadline`](Self::deadline).
    pub fn remaining(&self) -> Option<Duration> {
        self.deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Whether blocking work should give up: it has timed out or been cancelled, or its pool is shutting down now.
    ///
    /// Check this between pieces of work. When it becomes true the pool's thread is also
    /// [unparked](std::thread::Thread::unpark). Async work is simply dropped, so for async work this only says whether
    /// the deadline has passed.
    #[doc(alias("isInterrupted", "interrupted"))]
    pub fn is_cancelled(&self) -> bool {
        self.interrupt.as_ref().is_some_and(|interrupt| interrupt.is_raised()) || self.is_out_of_time()
    }

    /// Blocks the thread for `time`. On a [`ThreadPool`](crate::ThreadPool) it ends early when the work
    /// [is cancelled](Self::is_cancelled).
    ///
    /// # Errors
    ///
    /// If the work is cancelled.
    #[doc(alias = "sleep")]
    pub fn blocking_sleep(&self, time: Duration) -> Result<(), StepError> {
        let began = std::time::Instant::now();
        while !self.is_cancelled() {
            match time.saturating_sub(began.elapsed()) {
                Duration::ZERO => return Ok(()),
                left => std::thread::park_timeout(left),
            }
        }
        Err(StepError::of_kind(ErrorKind::Cancelled, "the work was told to stop"))
    }

    /// A key to send with a write, so that a backend applies it once however often it is tried.
    ///
    /// The key is the same for every attempt, and differs for each run, step and fan-out item. An undo and a fallback
    /// each have a key of their own; [`step_key`](Self::step_key) gives them the step's.
    ///
    /// If two tasks with the same path both ask for the key, both fail; see
    /// [`TaskBuilder::item`](crate::TaskBuilder::item).
    pub fn idempotency_key(&self) -> String {
        keys::own_key(self)
    }

    /// The idempotency key of the step itself, even from within its undo.
    pub fn step_key(&self) -> String {
        keys::work_key(self)
    }

    /// The value of this type that the caller gave to [`RunOptions::value`](crate::RunOptions::value).
    pub fn value<T: Any>(&self) -> Option<&T> {
        self.run.value()
    }

    /// The context for a task that is part of no run.
    pub(crate) fn standalone(name: &str) -> Self {
        let run = RunInfo::begin(FlowInfo::empty(), None, Vec::new(), None);
        Self { path: Some(StepPath::new(name.into())), ..Self::new(&run, 0, Moment::NEVER) }
    }

    /// The context for a task or a stage that this work starts.
    pub(crate) fn child(&self, name: &str) -> Self {
        let run = Arc::clone(&self.run);
        let path = Some(StepPath::new([self.step(), "/", name].concat()));
        Self { run, path, limit: self.own_limit(), attempt: 1, interrupt: None, ..*self }
    }

    /// Gives this context another trace id or more values, without changing the rest of its run.
    pub(crate) fn extended(self, trace_id: Option<TraceId>, values: CallerValues) -> Self {
        if trace_id.is_none() && values.is_empty() {
            return self;
        }
        Self { run: self.run.extended(trace_id, values), ..self }
    }

    /// The time limit, including the attempt timeout of blocking work, which starts only when a thread takes the work.
    fn own_limit(&self) -> Moment {
        match self.interrupt.as_ref().and_then(|interrupt| interrupt.thread_start.get()) {
            Some(start) => start.limit.min(self.limit),
            None => self.limit,
        }
    }

    /// The shortest of the time limits that were set on the step, on its containers and on any step that embeds its
    /// run.
    pub(crate) fn time_allowed(&self) -> Option<Duration> {
        let outer = self.run.embedding.as_ref().and_then(|embedding| embedding.outer.time_allowed());
        shorter_limit(self.run.flow.steps[self.spec].time_allowed, outer)
    }

    pub(crate) fn is_undo(&self) -> bool {
        self.role == Role::Undo
    }

    pub(crate) fn is_out_of_time(&self) -> bool {
        self.remaining().is_some_and(|left| left.is_zero())
    }

    pub(crate) fn caller_values(&self) -> &CallerValues {
        &self.run.values
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("flow", &self.flow())
            .field("step", &self.step())
            .field("attempt", &self.attempt)
            .field("trace_id", &self.trace_id())
            .finish_non_exhaustive()
    }
}
