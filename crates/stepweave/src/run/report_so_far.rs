//! The report of a run that has not ended. It lists a bounded number of steps, and prefers those that matter now.

use std::collections::VecDeque;
use std::time::Duration;

use super::report::between;
use super::snapshot::Observer;
use crate::moment::Moment;
use crate::report::{AttemptReport, ErrorReport, Report, StepReport};
use crate::schedule::{NodeId, ROOT, Shape};
use crate::status::{Outcome, Status, StepState, UndoStatus};

/// How many steps of one flow are listed, and how many items of a fan-out or rounds of a loop.
const MAX_STEPS_OF_FLOW: usize = 1000;
const MAX_ITEMS: usize = 100;
/// Once a report has this many steps, it lists nothing inside further containers. One that has ended stops sooner.
const FULL: usize = 2000;
const FULL_FOR_ENDED: usize = 1000;

impl Observer<'_, '_> {
    pub(super) fn report(&self, status: Status) -> Report {
        let record = self.driver.record();
        let error = record.root_cause(ROOT).filter(|_| record.nodes[ROOT].outcome != Outcome::Degraded);
        let error = error.map(|(id, error)| ErrorReport::new((id != ROOT).then(|| record.path(id)), error));
        let mut steps = Vec::new();
        self.list_children(ROOT, false, &mut steps);
        Report { steps, ..Report::without_steps(record, status, error, self.now) }
    }

    /// Gives how many of the children are left out.
    fn list_children(&self, parent: NodeId, on_failure: bool, steps: &mut Vec<StepReport>) -> usize {
        let record = self.driver.record();
        let node = &record.nodes[parent];
        let is_live = node.is_under_way() || node.is_being_undone();
        let most = match record.shape(parent) {
            Shape::Leaf => return 0,
            _ if steps.len() >= if is_live { FULL } else { FULL_FOR_ENDED } => 0,
            Shape::Flow { .. } | Shape::Handlers { .. } => MAX_STEPS_OF_FLOW,
            Shape::FanOut { .. } | Shape::Loop { .. } => MAX_ITEMS,
        };
        let (chosen, omitted) = self.choose_children(parent, most);
        for id in chosen {
            let index = steps.len();
            steps.push(self.describe(id, on_failure));
            let omitted = self.list_children(id, on_failure, steps);
            steps[index].children_omitted = u32::try_from(omitted).unwrap_or(u32::MAX);
        }
        if let Some(handlers) = node.data.detail.as_ref().and_then(|detail| detail.handlers) {
            self.list_children(handlers, true, steps);
        }
        omitted
    }

    /// Picks at most `most` children, in their order, and says how many are left. It takes the first ones that have
    /// failed or are under way, then the latest that have ended, and then those that have not started.
    fn choose_children(&self, parent: NodeId, most: usize) -> (Vec<NodeId>, usize) {
        let record = self.driver.record();
        let (mut failed, mut live, mut ended, mut unstarted) =
            (Vec::new(), Vec::new(), VecDeque::new(), Vec::new());
        let mut count = 0;
        for id in record.all_children(parent) {
            count += 1;
            let node = &record.nodes[id];
            let has_failed = node.undo == Some(UndoStatus::Failed)
                || matches!(node.outcome, Outcome::Failed | Outcome::Degraded);
            if has_failed && failed.len() < most / 2 {
                failed.push(id);
            } else if (node.is_under_way() || node.is_being_undone()) && live.len() < most {
                live.push(id);
            } else if node.has_ended() {
                ended.push_back(id);
                if ended.len() > most {
                    ended.pop_front();
                }
            } else if unstarted.len() < most {
                unstarted.push(id);
            }
        }
        let by_interest = failed.into_iter().chain(live).chain(ended.into_iter().rev()).chain(unstarted);
        let mut chosen = Vec::from_iter(by_interest.take(most));
        chosen.sort_unstable_by_key(|&id| record.position(id));
        let omitted = count - chosen.len();
        (chosen, omitted)
    }

    /// A step's report, with its times up to now if it or its undo has not ended.
    pub(super) fn describe(&self, id: NodeId, on_failure: bool) -> StepReport {
        let record = self.driver.record();
        let node = &record.nodes[id];
        let mut step = self.assembler.describe(id, on_failure);
        let is_leaf = matches!(record.shape(id), Shape::Leaf);
        let is_undoing = is_leaf && node.is_being_undone();
        if !node.is_under_way() && !is_undoing {
            return step;
        }
        let activity = self.activity(id);
        let now = between(Moment::START, self.now);
        let since = between(Moment::START, activity.since);
        let log = if is_undoing {
            let started = step.undo_attempt_log.first().map_or(since, |first| first.started);
            step.undo = Some(UndoStatus::Running);
            step.undo_started = Some(started);
            step.undo_elapsed = Some(now.saturating_sub(started));
            &mut step.undo_attempt_log
        } else if activity.is_unstarted {
            return StepReport { elapsed: Duration::ZERO, ..step };
        } else {
            step.outcome = if step.is_wait { Outcome::Waiting } else { Outcome::Running };
            step.started = Some(since);
            step.elapsed = now.saturating_sub(since);
            &mut step.attempt_log
        };
        if is_leaf && !step.is_wait && !node.is_recovering() && activity.state == StepState::Running {
            let resumed = between(Moment::START, activity.paused_until.min(self.now));
            add_attempt_in_flight(log, activity.is_last_attempt_open, since.max(resumed), now);
        }
        step
    }
}

/// A log has only the attempts that have ended. With `is_last_open`, its last stands for the one in flight.
fn add_attempt_in_flight(
    log: &mut Vec<AttemptReport>,
    is_last_open: bool,
    earliest: Duration,
    now: Duration,
) {
    let open = log.pop_if(|_| is_last_open);
    let last = log.last();
    let after_last = last.map_or(earliest, |last| earliest.max(last.started + last.queued + last.ran));
    let started = open.as_ref().map_or(after_last, |open| open.started);
    log.push(AttemptReport {
        number: last.map_or(1, |last| last.number.saturating_add(1)),
        outcome: Outcome::Running,
        started,
        queued: Duration::ZERO,
        ran: now.saturating_sub(started),
        thread: None,
        error: None,
    });
}
