//! Counts and durations of one flow's runs and steps.

use std::collections::BTreeMap;
use std::time::Duration;

use stepweave::{AttemptReport, ErrorKind, ErrorReport, Outcome, Report, Status, StepReport, UndoStatus};
use stepweave_draw::step_path::pattern;

use super::durations::Durations;

#[derive(Default)]
pub struct FlowStats {
    pub durations: Durations,
    pub degraded: usize,
    /// Runs that failed or got stuck.
    pub failed: usize,
    pub cancelled: usize,
    /// Requests that were refused before their runs began.
    pub rejected: usize,
    /// Each step's figures by its path, with `*` for the number of an item or a round.
    pub steps: BTreeMap<String, StepStats>,
}

#[derive(Default)]
pub struct StepStats {
    /// How often a report listed the step, whether or not it began. For an outermost step, that is the number of runs.
    /// Each share is taken of this, so that a step which fails whenever its condition holds is not "100% failed".
    pub listed: usize,
    /// How often the step began.
    pub calls: usize,
    /// The calls that were left to end. One that was cut short says nothing of how long the step takes.
    pub durations: Durations,
    pub queued: Durations,
    pub degraded: usize,
    pub failed: usize,
    pub cancelled: usize,
    pub failed_undos: usize,
    /// The calls in which the step, one of its attempts or its undo timed out.
    pub timeouts: usize,
    pub retries: usize,
    /// How often the step was on its run's critical path.
    pub on_critical_path: usize,
}

impl FlowStats {
    pub fn runs(&self) -> usize {
        self.durations.count()
    }

    pub(super) fn add(&mut self, report: &Report) {
        self.durations.add(report.elapsed);
        self.count_status(report.status);
        for step in &report.steps {
            let label = pattern(&step.name);
            match self.steps.get_mut(&*label) {
                Some(known) => known.add(step),
                None => self.steps.entry(label.into_owned()).or_default().add(step),
            }
        }
        for name in &report.critical_path {
            if let Some(step) = self.steps.get_mut(&*pattern(name)) {
                step.on_critical_path += 1;
            }
        }
    }

    pub(super) fn count_status(&mut self, status: Status) {
        self.degraded += usize::from(status == Status::Degraded);
        self.failed += usize::from(matches!(status, Status::Failed | Status::Stuck));
        self.cancelled += usize::from(status == Status::Cancelled);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.durations.merge(&other.durations);
        self.degraded += other.degraded;
        self.failed += other.failed;
        self.cancelled += other.cancelled;
        self.rejected += other.rejected;
        for (name, other) in &other.steps {
            self.steps.entry(name.clone()).or_default().merge(other);
        }
    }

    /// The outermost step whose 95th percentile is the longest, and that percentile.
    pub fn slowest(&self) -> Option<(&str, Duration)> {
        let outermost = self.steps.iter().filter(|(name, _)| !name.contains('/'));
        outermost
            .filter_map(|(name, step)| Some((&**name, step.durations.percentile(95)?)))
            .max_by_key(|&(_, time)| time)
    }

    /// Of a step and one inside it that timed out as often, this gives the inner one, which comes later in the map.
    pub fn most_timed_out(&self) -> Option<(&str, &StepStats)> {
        let steps = self.steps.iter().filter(|(_, step)| step.timeouts > 0);
        steps.max_by_key(|(_, step)| step.timeouts).map(|(name, step)| (&**name, step))
    }
}

impl StepStats {
    fn add(&mut self, step: &StepReport) {
        self.listed += 1;
        match step.outcome {
            Outcome::NotStarted => return,
            // A step that a return skipped may have begun.
            Outcome::Skipped if step.attempts == 0 => return,
            Outcome::Skipped | Outcome::Cancelled => self.cancelled += 1,
            _ => self.durations.add(step.elapsed),
        }
        self.calls += 1;
        self.queued.add(step.queued);
        self.degraded += usize::from(step.outcome == Outcome::Degraded);
        self.failed += usize::from(step.outcome == Outcome::Failed);
        self.failed_undos += usize::from(step.undo == Some(UndoStatus::Failed));
        self.timeouts += usize::from(has_timed_out(step));
        self.retries += step.attempts.saturating_sub(1) as usize;
    }

    fn merge(&mut self, other: &Self) {
        self.listed += other.listed;
        self.calls += other.calls;
        self.durations.merge(&other.durations);
        self.queued.merge(&other.queued);
        self.degraded += other.degraded;
        self.failed += other.failed;
        self.cancelled += other.cancelled;
        self.failed_undos += other.failed_undos;
        self.timeouts += other.timeouts;
        self.retries += other.retries;
        self.on_critical_path += other.on_critical_path;
    }
}

fn has_timed_out(step: &StepReport) -> bool {
    // An error that names a step came from inside this one, and is counted for the inner step.
    let is_own_timeout = |error: &Option<ErrorReport>| {
        error.as_ref().is_some_and(|error| error.kind == ErrorKind::Timeout && error.step.is_none())
    };
    let has_timeout = |log: &[AttemptReport]| log.iter().any(|attempt| is_own_timeout(&attempt.error));
    [&step.error, &step.original_error, &step.undo_error].into_iter().any(is_own_timeout)
        || has_timeout(&step.attempt_log)
        || has_timeout(&step.undo_attempt_log)
}
