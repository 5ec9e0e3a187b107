//! Adds to a driver's snapshot what only the journal's machine knows: which actions sleep, and which are yet to begin.

use super::Executor;
use crate::journal::machine::{Action, ActionKind, ActionState, MachineState, Sent, Stage};
use crate::moment::Moment;
use crate::report::Snapshot;
use crate::run::Activity;
use crate::schedule::NodeId;
use crate::status::{Status, StepState};

/// Which of the actions that a replay has left unanswered are in flight in another task or process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::journal) enum InFlightElsewhere {
    None,
    /// Those whose beginning is in the journal.
    Begun,
    /// All that are due. A coordinator records a beginning only when the action has ended or is lost.
    Due,
}

impl Executor<'_> {
    pub fn snapshot(&self, elsewhere: InFlightElsewhere) -> Snapshot {
        let status = match self.machine.state() {
            MachineState::Ended(status) => status,
            _ => Status::Running,
        };
        self.driver.snapshot(status, &|id, activity| {
            if let Some(action) = self.machine.action(id) {
                self.correct(id, action, elsewhere, activity);
            }
        })
    }

    fn correct(&self, id: NodeId, action: Action, elsewhere: InFlightElsewhere, activity: &mut Activity) {
        activity.may_take_effect |= action.is_in_doubt();
        if matches!(action.stage, Stage::Paused { .. }) {
            activity.paused_until = activity.paused_until.max(action.ready_at);
        }
        if action.state == ActionState::Running {
            return;
        }
        // A replay cannot tell whether a pause that is over has been taken up.
        let is_taken_up = elsewhere == InFlightElsewhere::Due
            && action.stage != Stage::Waiting
            && action.ready_at <= self.driver.run.now();
        let is_asleep = action.state == ActionState::Asleep && !is_taken_up;
        let is_in_flight = match elsewhere {
            InFlightElsewhere::None => false,
            InFlightElsewhere::Begun => action.sent == Sent::Maybe,
            InFlightElsewhere::Due => !is_asleep,
        };
        (activity.state, activity.due) = match action.stage {
            Stage::Paused { .. } if is_asleep => (StepState::Retrying, Some(action.ready_at)),
            _ if is_asleep => (StepState::Waiting, Some(action.ready_at)),
            _ if is_in_flight || action.kind == ActionKind::Close => (StepState::Running, None),
            _ => (StepState::Queued, None),
        };
        // The beginning of an action that waits for its entry to be saved cannot be taken back.
        activity.may_take_effect |= is_in_flight || action.state == ActionState::Claimed;
        activity.is_last_attempt_open = is_in_flight && action.sent == Sent::Maybe;
        activity.is_unstarted = action.is_unstarted() && !is_in_flight;
        activity.is_abortable = !is_in_flight && self.machine.is_abortable(&self.driver.schedule, id);
        let has_no_start = action.is_unstarted() || (action.kind == ActionKind::Undo && !action.has_begun());
        if has_no_start && action.ready_at != Moment::NEVER {
            activity.since = action.ready_at;
        }
    }
}
