//! What all the steps of one run share.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::claims::Claims;
use super::embedded::{EmbeddedRuns, Embedding};
use super::{FlowInfo, Monitored, RequestId};
use crate::ids::{RunId, TraceId};
use crate::meters::{FlowMeters, StepMeters};
use crate::moment::Moment;
use crate::schedule::SpecId;

/// The values that the caller gave to a run. A later value hides an earlier one of the same type.
pub(crate) type CallerValues = Vec<Arc<dyn Any + Send + Sync>>;

/// A caller's value that replaces the time on the wall clock at which the run began.
pub(crate) struct StartedAt(pub SystemTime);

/// Among a stored run's [values](crate::RunOptions::value): how long after its submission the run first began.
pub struct QueuedFor(pub Duration);

pub(crate) struct RunInfo {
    pub flow: Arc<FlowInfo>,
    /// The instant at which the run began, from which each [`Moment`] counts.
    pub origin: Instant,
    pub values: CallerValues,
    /// Set if this run is the work of a step in another run.
    pub embedding: Option<Arc<Embedding>>,
    extras: OnceLock<Box<Extras>>,
}

/// Parts of a run that are each made on first use, because many runs never need any.
#[derive(Default)]
struct Extras {
    ids: OnceLock<(RunId, TraceId)>,
    started_at: OnceLock<SystemTime>,
    embedded_runs: OnceLock<EmbeddedRuns>,
    claims: OnceLock<Arc<Claims>>,
    monitor: OnceLock<Monitored>,
}

impl Extras {
    fn known(ids: (RunId, TraceId), started_at: SystemTime) -> OnceLock<Box<Self>> {
        Box::new(Self { ids: ids.into(), started_at: started_at.into(), ..Self::default() }).into()
    }
}

impl RunInfo {
    #[inline(always)]
    pub fn begin(
        flow: Arc<FlowInfo>,
        trace_id: Option<TraceId>,
        values: CallerValues,
        embedding: Option<Arc<Embedding>>,
    ) -> Arc<Self> {
        let run = Arc::new(Self { flow, origin: Instant::now(), values, embedding, extras: OnceLock::new() });
        if let Some(trace_id) = trace_id {
            run.adopt_trace_id(trace_id);
        }
        run
    }

    /// Rebuilds the info of a run that began `age` ago, perhaps in another process.
    pub fn resume(
        flow: Arc<FlowInfo>,
        trace_id: Option<TraceId>,
        values: CallerValues,
        run_id: RunId,
        started_at: SystemTime,
        age: Duration,
    ) -> Arc<Self> {
        let now = Instant::now();
        Arc::new(Self {
            flow,
            origin: now.checked_sub(age).unwrap_or(now),
            values,
            embedding: None,
            extras: Extras::known((run_id, trace_id.unwrap_or_else(TraceId::random)), started_at),
        })
    }

    /// Makes a copy with another trace id or more values, for a task.
    pub fn extended(&self, trace_id: Option<TraceId>, values: CallerValues) -> Arc<Self> {
        let (run_id, own_trace_id) = self.ids();
        Arc::new(Self {
            flow: Arc::clone(&self.flow),
            values: self.values.iter().cloned().chain(values).collect(),
            embedding: self.embedding.clone(),
            extras: Extras::known((run_id, trace_id.unwrap_or(own_trace_id)), self.started_at()),
            ..*self
        })
    }

    fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    /// The runs that were embedded in this run's steps, if there are any.
    #[inline]
    pub fn embedded_runs(&self) -> Option<&EmbeddedRuns> {
        self.extras.get()?.embedded_runs.get()
    }

    pub fn embedded_runs_or_init(&self) -> &EmbeddedRuns {
        self.extras().embedded_runs.get_or_init(EmbeddedRuns::default)
    }

    /// What is known of the tasks and flows that its steps have started.
    pub fn claims(&self) -> &Arc<Claims> {
        self.extras().claims.get_or_init(Arc::default)
    }

    /// Like [`claims`](Self::claims), but creates nothing.
    pub fn existing_claims(&self) -> Option<&Arc<Claims>> {
        self.extras.get()?.claims.get()
    }

    #[cold]
    pub fn set_monitor(&self, monitor: Monitored) {
        self.extras().monitor.get_or_init(|| monitor);
    }

    #[inline]
    pub fn monitor(&self) -> Option<&Monitored> {
        self.extras.get()?.monitor.get()
    }

    /// The name of the outermost run's flow.
    pub fn flow_name(&self) -> &str {
        self.embedding.as_ref().map_or(&self.flow.name, |embedding| embedding.outer.flow())
    }

    pub fn ids(&self) -> (RunId, TraceId) {
        *self.extras().ids.get_or_init(|| (self.new_run_id(), TraceId::random()))
    }

    fn new_run_id(&self) -> RunId {
        self.embedding.as_ref().map_or_else(RunId::random, |embedding| embedding.outer.run_id())
    }

    pub fn has_trace_id(&self) -> bool {
        self.extras.get().is_some_and(|extras| extras.ids.get().is_some())
    }

    /// Sets the trace id, unless the run has one already.
    pub fn adopt_trace_id(&self, trace_id: TraceId) {
        self.extras().ids.get_or_init(|| (self.new_run_id(), trace_id));
    }

    pub fn value<T: Any>(&self) -> Option<&T> {
        self.values.iter().rev().find_map(|value| value.downcast_ref())
    }

    /// The request id, if the caller gave one.
    pub fn request_id(&self) -> Option<&str> {
        self.value::<RequestId>().map(|id| id.0.as_str())
    }

    pub fn started_at(&self) -> SystemTime {
        *self.extras().started_at.get_or_init(|| {
            if let Some(&StartedAt(time)) = self.value() {
                return time;
            }
            let began = SystemTime::now().checked_sub(self.origin.elapsed());
            began.map_or(SystemTime::UNIX_EPOCH, |began| began.max(SystemTime::UNIX_EPOCH))
        })
    }

    #[inline]
    pub fn now(&self) -> Moment {
        Moment::of(Instant::now(), self.origin)
    }

    /// The flow's metrics, or `None` while no recorder is installed.
    #[inline]
    pub fn meters(&self) -> Option<&FlowMeters> {
        match self.embedding.as_deref() {
            None => self.flow.meters.get(|| FlowMeters::new(&self.flow.name, self.flow.steps.len())),
            Some(Embedding { outer, .. }) => {
                Some(outer.run.step_meters(outer.spec)?.embedded_flow(self.flow.steps.len(), outer.is_undo()))
            }
        }
    }

    #[inline(never)]
    pub fn step_meters(&self, spec: SpecId) -> Option<&StepMeters> {
        Some(self.meters()?.step(spec, &self.flow.steps[spec].label))
    }
}
