//! All that can be said of a run at one moment before its end.

use std::fmt;

use super::{Report, RunProgress};

/// A run at one moment before its end, or while it is stuck. Its size has a bound, whatever the size of the run.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// The report so far.
    pub report: Report,
    /// The steps that the run is at.
    pub progress: RunProgress,
    /// What an operator's actions would bear on.
    pub affected: AffectedSteps,
}

/// The steps that a cancellation, a retry or a discard of a run would bear on.
#[derive(Debug, Clone, Default)]
pub struct AffectedSteps {
    /// The run has failed, was cancelled or has returned, so it starts nothing but undos and `on_failure` steps.
    pub is_ending: bool,
    /// The steps that have taken effect, or may have, and whose undos are not done and have not failed.
    pub undos_owed: StepNames,
    /// The steps whose undos have failed for good.
    pub undos_failed: StepNames,
    /// The steps of a stuck run that failed or were stopped past its point of no return, and that a retry runs again.
    pub steps_to_redo: StepNames,
    /// The steps that are about to begin, or are under way, but for undos and `on_failure` steps.
    pub steps_under_way: StepNames,
    /// The writes with an undo that are in flight or in doubt, which a cancellation leaves to end.
    pub writes_in_flight: StepNames,
    /// The same for commits.
    pub commits_in_flight: StepNames,
    /// The waits, long pauses and loops that a cancellation ends although it is too late for a rollback.
    pub abortable: StepNames,
}

/// The first few of any number of steps. It prints as `` `a`, `b` and 3 more ``.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StepNames {
    /// The paths of the first 20.
    pub first: Vec<String>,
    /// How many there are in all.
    pub count: usize,
}

impl StepNames {
    pub(crate) const MAX_NAMED: usize = 20;

    /// Counts a step, and asks for its path only if that is kept.
    pub fn add(&mut self, path: impl FnOnce() -> String) {
        self.count += 1;
        if self.first.len() < Self::MAX_NAMED {
            self.first.push(path());
        }
    }

    /// Whether there is no step.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl fmt::Display for StepNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, name) in self.first.iter().enumerate() {
            let separator = match index {
                0 => "",
                _ if index + 1 == self.count => " and ",
                _ => ", ",
            };
            write!(f, "{separator}`{name}`")?;
        }
        match self.count - self.first.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
