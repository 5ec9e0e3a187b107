//! What a step knows about the run that it is part of.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::flow::Plan;
use crate::ids::{RunId, TraceId};
use crate::moment::Moment;
use crate::schedule::SpecId;

/// The caller's own values. A later one hides an earlier one of the same type.
pub(crate) type CallerValues = Vec<Arc<dyn Any + Send + Sync>>;

/// What all the steps of one run share.
pub(crate) struct RunInfo {
    pub plan: Arc<Plan>,
    pub origin: Instant,
    pub started_at: SystemTime,
    values: CallerValues,
    given_trace_id: Option<TraceId>,
    /// Drawn on first use, as many runs never ask.
    ids: OnceLock<(RunId, TraceId)>,
}

impl RunInfo {
    pub fn begin(plan: Arc<Plan>, trace_id: Option<TraceId>, values: CallerValues) -> Arc<Self> {
        Arc::new(Self {
            plan,
            origin: Instant::now(),
            started_at: SystemTime::now(),
            values,
            given_trace_id: trace_id,
            ids: OnceLock::new(),
        })
    }

    pub fn ids(&self) -> (RunId, TraceId) {
        *self.ids.get_or_init(|| (RunId::random(), self.given_trace_id.unwrap_or_else(TraceId::random)))
    }

    pub fn now(&self) -> Moment {
        Moment::of(Instant::now(), self.origin)
    }
}

/// Given to every attempt, fallback and undo: ids, the time left, and the caller's own values.
///
/// It is cheap to clone, and it can be moved to another task or thread.
#[derive(Clone)]
pub struct Context {
    pub(crate) run: Arc<RunInfo>,
    pub(crate) spec: SpecId,
    /// Set where the plan cannot know the path: inside a fan-out.
    pub(crate) path: Option<Arc<str>>,
    pub(crate) limit: Moment,
    pub(crate) attempt: u32,
    pub(crate) undoing: bool,
}

impl Context {
    /// The id of this run.
    pub fn run_id(&self) -> RunId {
        self.run.ids().0
    }

    /// The trace id that the caller gave, or a random one.
    pub fn trace_id(&self) -> TraceId {
        self.run.ids().1
    }

    /// When the run began.
    pub fn started_at(&self) -> SystemTime {
        self.run.started_at
    }

    /// The name of the flow that was run.
    pub fn flow(&self) -> &str {
        &self.run.plan.name
    }

    /// This step's path, such as `price` or `lock/3/reserve`.
    pub fn step(&self) -> &str {
        self.path.as_deref().unwrap_or_else(|| &self.run.plan.steps[self.spec].label)
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// When this work will be stopped: the earliest of the run's deadline, the step's timeout and the
    /// attempt's.
    pub fn deadline(&self) -> Option<Instant> {
        self.limit.instant(self.run.origin)
    }

    /// The time left until [`deadline`](Self::deadline).
    pub fn remaining(&self) -> Option<Duration> {
        self.deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// A key to send with a write, so that a backend applies it once however often it is tried.
    ///
    /// It is the same for every attempt, and differs for each run, step and fan-out item. An undo has a key of
    /// its own; [`step_key`](Self::step_key) gives it the key of the write that it undoes.
    pub fn idempotency_key(&self) -> String {
        self.run_id().key_for(self.step(), self.undoing)
    }

    /// The idempotency key of the step itself, even from within its undo.
    pub fn step_key(&self) -> String {
        self.run_id().key_for(self.step(), false)
    }

    /// The value of this type that the caller gave to [`RunOptions::value`](crate::RunOptions::value).
    pub fn value<T: Any>(&self) -> Option<&T> {
        self.run.values.iter().rev().find_map(|value| value.downcast_ref())
    }

    pub(crate) fn is_out_of_time(&self) -> bool {
        self.remaining().is_some_and(|left| left.is_zero())
    }

    /// The step's path without item numbers, for metrics.
    pub(crate) fn label(&self) -> &str {
        &self.run.plan.steps[self.spec].label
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
