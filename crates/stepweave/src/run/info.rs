//! What all the steps of one run share.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use tokio::time::Instant;

use super::journalled::Past;
use super::parts::{PartOf, Parts};
use crate::flow::Plan;
use crate::ids::{RunId, TraceId};
use crate::moment::Moment;
use crate::schedule::SpecId;
use crate::telemetry::{FlowMeters, RequestId, StepMeters};

/// The caller's own values. A later one hides an earlier one of the same type.
pub(crate) type CallerValues = Vec<Arc<dyn Any + Send + Sync>>;

pub(crate) struct RunInfo {
    pub plan: Arc<Plan>,
    pub origin: Instant,
    /// Worked out on first use, like the ids.
    started_at: OnceLock<SystemTime>,
    pub values: CallerValues,
    given_trace_id: Option<TraceId>,
    /// Drawn on first use, as many runs never ask.
    ids: OnceLock<(RunId, TraceId)>,
    pub part_of: Option<Arc<PartOf>>,
    pub parts: OnceLock<Box<Parts>>,
}

impl RunInfo {
    #[inline]
    pub fn begin(
        plan: Arc<Plan>,
        trace_id: Option<TraceId>,
        values: CallerValues,
        part_of: Option<Arc<PartOf>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            plan,
            origin: Instant::now(),
            started_at: OnceLock::new(),
            values,
            given_trace_id: trace_id,
            ids: OnceLock::new(),
            part_of,
            parts: OnceLock::new(),
        })
    }

    /// For a run that began some time ago, and perhaps in another process.
    pub fn resume(
        plan: Arc<Plan>,
        trace_id: Option<TraceId>,
        values: CallerValues,
        past: &Past,
    ) -> Arc<Self> {
        let now = Instant::now();
        Arc::new(Self {
            plan,
            origin: now.checked_sub(past.age).unwrap_or(now),
            started_at: past.started_at.into(),
            values,
            given_trace_id: trace_id,
            ids: (past.run_id, trace_id.unwrap_or_else(TraceId::random)).into(),
            part_of: None,
            parts: OnceLock::new(),
        })
    }

    /// A copy that says more, for a task.
    pub fn extended(&self, trace_id: Option<TraceId>, values: CallerValues) -> Arc<Self> {
        let (run_id, own_trace_id) = self.ids();
        Arc::new(Self {
            plan: Arc::clone(&self.plan),
            values: self.values.iter().cloned().chain(values).collect(),
            ids: (run_id, trace_id.unwrap_or(own_trace_id)).into(),
            started_at: self.started_at().into(),
            part_of: self.part_of.clone(),
            parts: OnceLock::new(),
            ..*self
        })
    }

    pub fn flow(&self) -> &str {
        self.part_of.as_ref().map_or(&self.plan.name, |part| part.outer.flow())
    }

    pub fn ids(&self) -> (RunId, TraceId) {
        *self.ids.get_or_init(|| {
            let run_id = self.part_of.as_ref().map_or_else(RunId::random, |part| part.outer.run_id());
            (run_id, self.given_trace_id.unwrap_or_else(TraceId::random))
        })
    }

    pub fn has_trace_id(&self) -> bool {
        self.given_trace_id.is_some() || self.ids.get().is_some()
    }

    pub fn adopt_trace_id(&self, trace_id: TraceId) {
        self.ids.get_or_init(|| (RunId::random(), trace_id));
    }

    pub fn value<T: Any>(&self) -> Option<&T> {
        self.values.iter().rev().find_map(|value| value.downcast_ref())
    }

    /// Only if the caller gave one.
    pub fn request_id(&self) -> Option<&str> {
        self.value::<RequestId>().map(|id| id.0.as_str())
    }

    pub fn started_at(&self) -> SystemTime {
        *self.started_at.get_or_init(|| {
            let began = SystemTime::now().checked_sub(self.origin.elapsed());
            began.map_or(SystemTime::UNIX_EPOCH, |began| began.max(SystemTime::UNIX_EPOCH))
        })
    }

    #[inline]
    pub fn now(&self) -> Moment {
        Moment::of(Instant::now(), self.origin)
    }

    /// `None` while no recorder is installed.
    #[inline]
    pub fn meters(&self) -> Option<&FlowMeters> {
        match self.part_of.as_deref() {
            None => self.plan.meters.get(|| FlowMeters::new(&self.plan)),
            Some(PartOf { outer, .. }) => {
                Some(outer.run.step_meters(outer.spec)?.part(&self.plan, outer.is_undo()))
            }
        }
    }

    #[inline(never)]
    pub fn step_meters(&self, spec: SpecId) -> Option<&StepMeters> {
        Some(self.meters()?.step(&self.plan, spec))
    }
}
