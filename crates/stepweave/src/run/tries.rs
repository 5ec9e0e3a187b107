//! Describes the tries of a stored run that has been stuck.

use std::time::Duration;

use super::driver::Driver;
use super::report::{Assembler, between};
use crate::moment::Moment;
use crate::plan::Record;
use crate::report::{ErrorReport, TryReport};
use crate::schedule::{NodeId, ROOT};
use crate::status::{Outcome, Status, UndoStatus};

const MAX_FAILED_STEPS: usize = 10;
const MAX_ATTEMPTS: usize = 3;
/// A try is kept in its run's journal, so its messages are cut to this many characters.
const MAX_MESSAGE_CHARS: usize = 500;

impl Driver<'_> {
    /// The try that has left the run stuck at `ended`. A try that could not be carried to its end has no error.
    pub fn describe_try(&self, ended: Moment, has_error: bool) -> TryReport {
        let record = self.record();
        let assembler = Assembler::of(self);
        let has_failed = |&id: &NodeId| {
            let node = &record.nodes[id];
            let has_own_error = || node.data.detail.as_ref().is_some_and(|detail| detail.error.is_some());
            node.undo == Some(UndoStatus::Failed) || (node.outcome == Outcome::Failed && has_own_error())
        };
        let failed = (1..record.nodes.len()).filter(has_failed).take(MAX_FAILED_STEPS);
        let failed_steps = Vec::from_iter(failed.map(|id| {
            let mut step = assembler.describe(id, self.schedule.is_in_handlers(id));
            for log in [&mut step.attempt_log, &mut step.undo_attempt_log] {
                log.drain(..log.len().saturating_sub(MAX_ATTEMPTS));
            }
            step.needs.clear();
            step
        }));
        let error = has_error.then(|| record.error(ROOT, Status::Stuck));
        let mut described = TryReport {
            number: next_number(record),
            started: between(Moment::START, self.retried_at),
            elapsed: between(self.retried_at, ended),
            error: error.map(|error| ErrorReport::new(error.step().map(str::to_owned), error.cause())),
            failed_steps,
        };
        for error in described.errors_mut() {
            error.clip(MAX_MESSAGE_CHARS);
        }
        described
    }
}

/// The tries for a report whose run has taken `elapsed` and has this error. A run that was never stuck has none.
pub(super) fn tries_of(record: Record<'_>, elapsed: Duration, error: Option<&ErrorReport>) -> Vec<TryReport> {
    let Some(notes) = record.notes(ROOT) else { return Vec::new() };
    let Some(last) = notes.earlier_tries.last() else { return Vec::new() };
    let started = between(Moment::START, notes.retried_at).max(last.started + last.elapsed);
    let present = TryReport {
        number: next_number(record),
        started,
        elapsed: elapsed.saturating_sub(started),
        error: error.cloned(),
        failed_steps: Vec::new(),
    };
    notes.earlier_tries.iter().cloned().chain([present]).collect()
}

fn next_number(record: Record<'_>) -> u32 {
    let last = record.notes(ROOT).and_then(|notes| notes.earlier_tries.last());
    last.map_or(1, |last| last.number.saturating_add(1))
}
