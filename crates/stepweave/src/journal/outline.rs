//! Says what can be said of a run that cannot be replayed here, from its entries alone or from its last report.
//!
//! This needs no flow and reads no value, and it works on the end of a journal too. It cannot know what no entry records:
//! the steps that are about to begin, the reads that a failure has stopped, and the point of no return.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, SystemTime};

use super::entry::{Entry, Event, SavedError};
use crate::context::Role;
use crate::report::{
    AffectedSteps, Cancellation, Doubt, ErrorReport, ItemCounts, MAX_SHOWN, Report, RunProgress,
    StepProgress, wall_time,
};
use crate::status::{Outcome, StepPart, StepState, UndoStatus};

/// The steps that have begun and have not ended, by the last entry of each. `is_running` says that some task or process
/// is carrying the run on.
pub fn progress_in_entries(entries: &[Entry], started_at: SystemTime, is_running: bool) -> RunProgress {
    let time = |micros| wall_time(started_at, Duration::from_micros(micros));
    let begun = if is_running { StepState::Running } else { StepState::Queued };
    let mut progress = RunProgress::default();
    // Each step is kept with the index of its first entry, for their order.
    let mut open = HashMap::<&str, (usize, StepProgress)>::new();
    let mut containers = HashMap::<&str, (usize, &Event)>::new();
    // For each container, how many of its items have begun.
    let mut items_begun = HashMap::<&str, usize>::new();
    for (index, entry) in entries.iter().enumerate() {
        let path = entry.step.as_str();
        for (container, item) in items_around(path) {
            let begun = items_begun.entry(container).or_default();
            *begun = item.saturating_add(1).max(*begun);
        }
        let (part, state) = match &entry.event {
            Event::Began => (StepPart::Work, begun),
            Event::FallbackBegan => (StepPart::Fallback, begun),
            Event::UndoBegan => (StepPart::Undo, begun),
            Event::Waiting { .. } | Event::Delayed(_) => (StepPart::Work, StepState::Waiting),
            Event::Paused(_) => (StepPart::Work, StepState::Retrying),
            Event::UndoPaused(_) => (StepPart::Undo, StepState::Retrying),
            Event::UndoFailed { .. } => (StepPart::Undo, StepState::Failed),
            Event::Opened { .. } | Event::Round(_) => {
                open.remove(path);
                containers.insert(path, (index, &entry.event));
                continue;
            }
            Event::Cancelled { .. } => {
                progress.cancellation = Some(Cancellation::default());
                continue;
            }
            Event::Retried => {
                progress.cancellation = None;
                open.retain(|_, (_, step)| step.state != StepState::Failed);
                continue;
            }
            Event::Skipped
            | Event::Closed
            | Event::Succeeded { .. }
            | Event::Failed { .. }
            | Event::Withdrawn
            | Event::Degraded { .. }
            | Event::FallbackFailed { .. }
            | Event::Undone
            | Event::Woke { .. }
            | Event::WaitEnded
            | Event::Aborted { .. } => {
                open.remove(path);
                continue;
            }
            _ => continue,
        };
        progress.is_rolling_back |= part == StepPart::Undo;
        let new = || StepProgress { since: time(entry.at_us), ..StepProgress::new(path.into(), part, state) };
        let (_, step) = open.entry(path).or_insert_with(|| (index, new()));
        if step.part != part {
            *step = new();
        }
        step.state = state;
        step.next_retry = None;
        match &entry.event {
            Event::Waiting { until_us, signal, .. } => {
                step.until = until_us.and_then(time);
                step.signal.clone_from(signal);
            }
            Event::Delayed(delay) => step.until = time(delay.until_us),
            Event::Paused(pause) | Event::UndoPaused(pause) => {
                step.attempt = pause.attempt;
                step.next_retry = time(pause.until_us);
                step.last_error = Some(report_of(&pause.error));
            }
            Event::UndoFailed { error } => {
                step.attempt = entry.attempts.last().map_or(step.attempt, |last| last.number);
                step.last_error = Some(report_of(error));
            }
            _ => step.attempt = step.attempt.saturating_add(1),
        }
    }

    let open_items = HashSet::<(&str, usize)>::from_iter(open.keys().flat_map(|path| items_around(path)));
    let mut items_open = HashMap::<&str, usize>::new();
    for (container, _) in open_items {
        *items_open.entry(container).or_default() += 1;
    }
    for (path, (index, event)) in containers {
        if items_open.contains_key(path) && !progress.is_rolling_back {
            open.entry(path)
                .or_insert_with(|| (index, StepProgress::new(path.into(), StepPart::Work, begun)));
        }
        match (open.get_mut(path), event) {
            (Some((_, step)), Event::Round(start)) => step.rounds = Some(start.number.saturating_add(1)),
            // Items begin in their order, so all before the latest have ended, but for those that are open.
            (Some((_, step)), &Event::Opened { items: total @ 1.., .. }) => {
                let [begun, open] =
                    [&items_begun, &items_open].map(|counts| counts.get(path).copied().unwrap_or(0));
                step.items = Some(ItemCounts { total, done: begun.saturating_sub(open), failed: 0 });
            }
            _ => {}
        }
    }
    progress.steps_omitted = open.len().saturating_sub(MAX_SHOWN);
    progress.steps = BTreeMap::from_iter(open.into_values()).into_values().take(MAX_SHOWN).collect();
    progress
}

/// Where a stuck run is, by its report. That marks only the doubts that are unsafe to send again.
pub fn progress_in_report(report: &Report) -> (RunProgress, AffectedSteps) {
    let mut progress = RunProgress::default();
    let mut affected = AffectedSteps { is_ending: true, ..AffectedSteps::default() };
    let steps = || report.steps.iter().filter(|step| !step.on_failure);
    progress.is_rolling_back = steps().any(|step| step.undo == Some(UndoStatus::Failed));
    progress.is_past_commit = !progress.is_rolling_back;
    for step in steps() {
        let path = || step.name.clone();
        let has_own_error = step.error.as_ref().is_some_and(|error| error.step.is_none());
        let (part, role, log, error) = match step.undo {
            Some(UndoStatus::Failed) => {
                affected.undos_failed.add(path);
                (StepPart::Undo, Role::Undo, &step.undo_attempt_log, &step.undo_error)
            }
            Some(UndoStatus::Owed) => {
                affected.undos_owed.add(path);
                continue;
            }
            None if step.unsafe_to_repeat
                || (progress.is_past_commit && step.outcome == Outcome::Failed && has_own_error) =>
            {
                affected.steps_to_redo.add(path);
                (StepPart::Work, Role::Work, &step.attempt_log, &step.error)
            }
            _ => continue,
        };
        let error = || error.clone().map(ErrorReport::into_brief);
        if progress.steps.len() < MAX_SHOWN {
            progress.steps.push(StepProgress {
                attempt: log.last().map_or(0, |last| last.number),
                last_error: error(),
                ..StepProgress::new(path(), part, StepState::Failed)
            });
        } else {
            progress.steps_omitted += 1;
        }
        if step.unsafe_to_repeat {
            progress.add_doubt(|| Doubt {
                step: path(),
                part,
                resolve_as: format!("{}/{part}", step.name),
                idempotency_key: report.run_id.key_for(&step.name, role as u8),
                is_resent_by_retry: true,
                is_repeatable: false,
                error: error(),
            });
        }
    }
    (progress, affected)
}

/// Each number in a path, with the path before it. In `sync/7/rows/2` those are `(sync, 7)` and `(sync/7/rows, 2)`.
fn items_around(path: &str) -> impl Iterator<Item = (&str, usize)> {
    super::dropped_rounds::numbers_in(path).map(|(container, number)| (container, number as usize))
}

fn report_of(error: &SavedError) -> ErrorReport {
    ErrorReport { step: None, kind: error.kind, message: error.message.clone(), code: error.code.clone() }
        .into_brief()
}
