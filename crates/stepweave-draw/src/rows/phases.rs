//! Divides a step's bar by what was going on: work, a queue, a pause or a wait.

use std::collections::BTreeSet;
use std::time::Duration;

use stepweave::{AttemptReport, Outcome};

use super::Row;
use crate::tree::{Interval, attempt_interval};

/// Taking a free slot of a pool takes some microseconds, which is not shown as a wait.
pub const MIN_WAIT: Duration = Duration::from_micros(500);

/// What was going on during part of a bar.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// The steps inside this one were running.
    Inside,
    /// The step was waiting for a time or a signal.
    Waiting,
    Paused,
    Queued,
    /// An attempt was running, and later failed or was cut off.
    Unsuccessful,
    /// An attempt is still running.
    InFlight,
    Ran,
}

impl Phase {
    pub fn label(self) -> &'static str {
        match self {
            Self::Inside => "steps inside",
            Self::Waiting => "wait",
            Self::Paused => "pause",
            Self::Queued => "queued",
            Self::Unsuccessful => "failed or cut off",
            Self::InFlight => "in flight",
            Self::Ran => "ran",
        }
    }
}

/// The phases that the legend of these rows must explain.
pub fn phases_in(rows: &[Row]) -> impl Iterator<Item = Phase> {
    let phases = rows.iter().flat_map(|row| &row.phases).map(|(phase, _)| *phase);
    BTreeSet::from_iter(phases).into_iter().rev()
}

/// Splits an interval into the wait in a pool's queue, if there was one, and the `work` that followed, if any did.
pub fn queue_and_work(
    Interval { start, end }: Interval,
    queued: Duration,
    work: Phase,
) -> Vec<(Phase, Interval)> {
    let began = if queued >= MIN_WAIT { end.min(start + queued) } else { start };
    let mut phases = Vec::new();
    if began > start {
        phases.push((Phase::Queued, start..began));
    }
    if phases.is_empty() || began < end {
        phases.push((work, began..end));
    }
    phases
}

pub fn attempt_phases(attempt: &AttemptReport) -> Vec<(Phase, Interval)> {
    let work = match attempt.outcome {
        Outcome::Succeeded => Phase::Ran,
        Outcome::Running => Phase::InFlight,
        _ => Phase::Unsuccessful,
    };
    queue_and_work(attempt_interval(attempt), attempt.queued, work)
}

/// If no attempt succeeded, the time from the last one to `end` counts as a pause too: it was spent in a fallback, or in a
/// pause that was cut short.
pub fn attempts_and_pauses(log: &[AttemptReport], end: Duration) -> Vec<(Phase, Interval)> {
    let mut phases = Vec::new();
    let mut busy_until = log[0].started;
    for attempt in log {
        phases.push((Phase::Paused, busy_until..attempt.started));
        phases.extend(attempt_phases(attempt));
        busy_until = busy_until.max(attempt_interval(attempt).end);
    }
    if log.iter().all(|attempt| attempt.outcome != Outcome::Succeeded) {
        phases.push((Phase::Paused, busy_until..end));
    }
    phases
        .retain(|(phase, interval)| *phase != Phase::Paused || interval.start + 4 * MIN_WAIT <= interval.end);
    phases.sort_by_key(|(phase, _)| *phase);
    phases
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_that_it_takes_to_save_a_success_is_no_pause() {
        for (outcome, has_pause) in [("succeeded", false), ("failed", true)] {
            let attempt = serde_json::json!({
                "number": 1, "outcome": outcome, "started_ms": 0.0, "queued_ms": 0.0, "ran_ms": 5.0, "thread": null, "error": null
            });
            let phases =
                attempts_and_pauses(&[serde_json::from_value(attempt).unwrap()], Duration::from_millis(20));
            assert_eq!(phases.iter().any(|(phase, _)| *phase == Phase::Paused), has_pause);
        }
    }
}
