//! An *embedded* run is the work of one step of another run: a round of a loop, or a flow that is retried whole.
//!
//! It shares the outer run's id, so its idempotency keys are the same when the outer step is retried. Its steps are
//! logged, counted and reported as steps of the outer run. Any other flow that a step runs is an
//! [inner run](super::inner_run), which has keys of its own.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Context;
use crate::report::StepReport;
use crate::status::Status;

/// Where an embedded run sits in its outer run.
pub(crate) struct Embedding {
    /// The context of the step that runs it.
    pub outer: Context,
    /// The round's number, in a loop. A round has one step, whose path ends in this number.
    pub round: Option<usize>,
}

impl Embedding {
    /// Turns the path of a step in the embedded run into its path in the outer run.
    pub fn path(&self, inner: &str) -> String {
        let outer = self.outer.step();
        let undo = if self.outer.is_undo() { "/undo" } else { "" };
        match self.round {
            Some(round) => format!("{outer}{undo}/{round}"),
            None if inner.is_empty() => format!("{outer}{undo}"),
            None => format!("{outer}{undo}/{inner}"),
        }
    }

    /// Adds the ended run to the outer run's report. It replaces the run of an earlier attempt, unless it was cancelled
    /// by losing a hedge.
    pub fn record_run(&self, status: Status, steps: Vec<StepReport>) {
        let mut embedded_runs = self.outer.run.embedded_runs_or_init().lock();
        let of_step = embedded_runs.entry(self.outer.step().to_owned()).or_default();
        let run = EmbeddedRun { in_undo: self.outer.is_undo(), round: self.round, status, steps };
        match of_step.binary_search_by_key(&run.sort_key(), EmbeddedRun::sort_key) {
            Ok(_) if status == Status::Cancelled && !self.outer.is_out_of_time() => {}
            Ok(index) => of_step[index] = run,
            Err(index) => of_step.insert(index, run),
        }
    }
}

struct EmbeddedRun {
    /// The outer step's undo made this run, and not its work.
    in_undo: bool,
    round: Option<usize>,
    status: Status,
    steps: Vec<StepReport>,
}

impl EmbeddedRun {
    fn sort_key(&self) -> (bool, Option<usize>) {
        (self.in_undo, self.round)
    }
}

/// Embedded runs by the path of their outer step, each list sorted by [`EmbeddedRun::sort_key`].
type ByStep = HashMap<String, Vec<EmbeddedRun>>;

#[derive(Default)]
pub(crate) struct EmbeddedRuns(Mutex<ByStep>);

impl EmbeddedRuns {
    pub fn steps_of(&self, step: &str) -> Vec<StepReport> {
        match self.lock().get(step) {
            Some(runs) => runs.iter().flat_map(|run| run.steps.clone()).collect(),
            None => Vec::new(),
        }
    }

    /// Removes the runs of a step whose round has been dropped.
    pub fn forget_step(&self, step: &str) {
        self.lock().remove(step);
    }

    pub fn degraded_in(&self, step: &str) -> bool {
        self.lock().get(step).is_some_and(|runs| runs.iter().any(|run| run.status == Status::Degraded))
    }

    fn lock(&self) -> MutexGuard<'_, ByStep> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
