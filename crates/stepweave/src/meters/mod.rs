//! The metrics of runs, steps and tasks. Each handle is resolved once, when it is first needed.

mod recorder;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use metrics::{Counter, Histogram};

pub(crate) use self::recorder::PerRecorder;
use crate::error::ErrorKind;
use crate::schedule::SpecId;
use crate::status::{CacheUse, Outcome, Status, UndoStatus};

/// Task names may be generated at run time, so only this many for each step get series of their own.
const MAX_TASK_NAMES: usize = 200;
const OTHER_TASKS: &str = "(other)";

pub(crate) struct FlowMeters {
    flow: String,
    /// The label of the outer step, if the flow is embedded in another.
    outer_label: Option<String>,
    steps: Box<[OnceLock<Box<StepMeters>>]>,
    runs: OnceLock<RunMeters>,
}

pub(crate) struct RunMeters {
    /// One counter for each of [`STATUSES`].
    counters: [Counter; STATUSES.len()],
    duration: Histogram,
}

const STATUSES: [Status; 5] =
    [Status::Succeeded, Status::Degraded, Status::Failed, Status::Cancelled, Status::Stuck];

impl FlowMeters {
    pub fn new(flow: &str, steps: usize) -> Self {
        let steps = (0..steps).map(|_| OnceLock::new()).collect();
        Self { flow: flow.to_owned(), outer_label: None, steps, runs: OnceLock::new() }
    }

    #[inline]
    pub fn step(&self, spec: SpecId, own_label: &str) -> &StepMeters {
        self.steps[spec].get_or_init(|| {
            let label = self
                .outer_label
                .as_ref()
                .map_or_else(|| own_label.to_owned(), |outer| join(outer, own_label));
            Box::new(StepMeters::new(&self.flow, label))
        })
    }

    /// Registers a series for every status when the first run begins, because a rate query cannot see the first value
    /// of a series.
    pub fn runs(&self) -> &RunMeters {
        self.runs.get_or_init(|| {
            let flow = || self.flow.clone();
            let counter = |status: Status| {
                metrics::counter!("stepweave_runs_total", "flow" => flow(), "status" => status.as_str())
            };
            RunMeters { counters: STATUSES.map(counter), duration: metrics::histogram!("stepweave_run_duration_seconds", "flow" => flow()) }
        })
    }

    pub fn run_ended(&self, status: Status, elapsed: Duration) {
        let RunMeters { counters, duration } = self.runs();
        if let Some(index) = STATUSES.iter().position(|&known| known == status) {
            counters[index].increment(1);
        }
        duration.record(elapsed);
    }
}

#[derive(Default)]
pub(crate) struct StepMeters {
    flow: String,
    step: String,
    outcomes: [OnceLock<Counter>; 6],
    errors: [OnceLock<Counter>; 6],
    retries: [OnceLock<Counter>; 2],
    undos: [OnceLock<Counter>; 3],
    cache_uses: [OnceLock<Counter>; 4],
    duration: OnceLock<Histogram>,
    queue: OnceLock<Histogram>,
    /// The metrics of the flows that are embedded in the step's work and in its undo.
    embedded_flows: [OnceLock<FlowMeters>; 2],
    tasks: RwLock<HashMap<String, Arc<StepMeters>>>,
}

impl StepMeters {
    fn new(flow: &str, step: String) -> Self {
        Self { flow: flow.to_owned(), step, ..Self::default() }
    }

    /// `queued` is `None` for a step with no pool.
    pub fn ended(&self, outcome: Outcome, elapsed: Duration, queued: Option<Duration>) {
        self.count(&self.outcomes[outcome as usize], "stepweave_steps_total", "outcome", outcome.as_str());
        if outcome != Outcome::Skipped {
            self.time(&self.duration, "stepweave_step_duration_seconds", elapsed);
            if let Some(queued) = queued {
                self.time(&self.queue, "stepweave_step_queue_seconds", queued);
            }
        }
    }

    pub fn failed(&self, kind: ErrorKind) {
        self.count(&self.errors[kind as usize], "stepweave_step_errors_total", "kind", kind.as_str());
    }

    pub fn retry_requested(&self, granted: bool) {
        let result = if granted { "retried" } else { "refused" };
        self.count(&self.retries[usize::from(granted)], "stepweave_retries_total", "result", result);
    }

    pub fn undone(&self, status: UndoStatus) {
        self.count(&self.undos[status as usize], "stepweave_undos_total", "result", status.as_str());
    }

    pub fn used_cache(&self, usage: CacheUse) {
        self.count(&self.cache_uses[usage as usize], "stepweave_cache_total", "result", usage.as_str());
    }

    pub fn embedded_flow(&self, steps: usize, is_undo: bool) -> &FlowMeters {
        self.embedded_flows[usize::from(is_undo)].get_or_init(|| {
            let label = join(&self.step, if is_undo { "undo" } else { "" });
            FlowMeters { outer_label: Some(label), ..FlowMeters::new(&self.flow, steps) }
        })
    }

    pub fn task(&self, name: &str) -> Arc<Self> {
        if let Some(known) = self.tasks.read().unwrap_or_else(PoisonError::into_inner).get(name) {
            return Arc::clone(known);
        }
        let mut tasks = self.tasks.write().unwrap_or_else(PoisonError::into_inner);
        let name = if tasks.len() < MAX_TASK_NAMES { name } else { OTHER_TASKS };
        let new = || Arc::new(Self::new(&self.flow, join(&self.step, name)));
        Arc::clone(tasks.entry(name.to_owned()).or_insert_with(new))
    }

    #[inline]
    fn count(&self, cell: &OnceLock<Counter>, name: &'static str, key: &'static str, value: &'static str) {
        let new = || metrics::counter!(name, "flow" => self.flow.clone(), "step" => self.step.clone(), key => value);
        cell.get_or_init(new).increment(1);
    }

    #[inline]
    fn time(&self, cell: &OnceLock<Histogram>, name: &'static str, time: Duration) {
        let new = || metrics::histogram!(name, "flow" => self.flow.clone(), "step" => self.step.clone());
        cell.get_or_init(new).record(time);
    }
}

fn join(outer: &str, inner: &str) -> String {
    let separator = if outer.is_empty() || inner.is_empty() { "" } else { "/" };
    [outer, separator, inner].concat()
}
