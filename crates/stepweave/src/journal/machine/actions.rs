//! What the schedule has asked for and no entry has answered yet, and when the time for each runs out.

use serde::{Deserialize, Serialize};

use super::Machine;
use crate::moment::Moment;
use crate::schedule::NodeId;

/// What is to be done for a node. This is a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionKind {
    /// Evaluate the step's condition, and then do its work or open it.
    Start,
    /// Run the step's fallback.
    #[serde(rename = "recover")]
    Fallback,
    /// Run the step's undo.
    Undo,
    /// Work out a container's value, or whether a loop goes on.
    Close,
    /// Report how the run has ended.
    Conclude,
}

/// How far the machine's caller has got with an action. A journal does not record this, so after a replay each is
/// `Queued` or `Asleep`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::journal) enum ActionState {
    Queued,
    /// This process will not begin the action, and leaves it to the one that resumes the run.
    Deferred,
    /// The action waits for its entry to be saved, or has been handed to another process.
    Claimed,
    /// The action's future is being polled in this process.
    Running,
    /// The action waits for its due time or for a signal, and nothing is being done for it.
    Asleep,
}

/// What the journal says of an action's sleep. An action that has woken from a pause keeps its stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::journal) enum Stage {
    /// The action has never slept.
    New,
    /// A wait that has begun.
    Waiting,
    /// A wait whose signal or due time has come, and whose result remains to be worked out.
    Woken,
    Paused {
        outcome_unknown: bool,
    },
    /// A loop that pauses before its next round.
    Delayed {
        is_long: bool,
    },
}

/// Whether an action may have been sent before the present try at it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::journal) enum Sent {
    No,
    /// It may have been sent, but an operator has retried the run since, which allows one more send.
    BeforeRetry,
    /// A process that has stopped may have sent it.
    Maybe,
}

/// A node has at most one action at a time.
#[derive(Debug, Clone, Copy)]
pub(in crate::journal) struct Action {
    pub kind: ActionKind,
    pub state: ActionState,
    pub sent: Sent,
    /// The run is failing or cancelled, so the action is not to be sent.
    pub is_withdrawn: bool,
    pub stage: Stage,
    /// From when the action could be carried out: the time of the entry that released it, or the end of its sleep.
    pub ready_at: Moment,
    due: Moment,
}

impl Action {
    /// Whether this is the start of a step that no process has looked at, so that the step has no start time yet.
    pub fn is_unstarted(self) -> bool {
        self.kind == ActionKind::Start
            && matches!(self.state, ActionState::Queued | ActionState::Deferred)
            && !self.has_begun()
    }

    /// Whether the journal has an entry about the action.
    pub fn has_begun(self) -> bool {
        self.sent != Sent::No || self.stage != Stage::New
    }

    /// Whether the action sleeps, or has woken and not been begun since, as when its run waits for a slot.
    pub fn is_dormant(self) -> bool {
        match self.state {
            ActionState::Asleep => true,
            ActionState::Queued => self.stage != Stage::New && self.sent == Sent::No,
            ActionState::Deferred | ActionState::Claimed | ActionState::Running => false,
        }
    }

    /// Whether an attempt that is over, or whose process has gone, may have taken effect.
    pub fn is_in_doubt(self) -> bool {
        self.sent != Sent::No || self.stage == Stage::Paused { outcome_unknown: true }
    }
}

impl Machine<'_> {
    pub(super) fn add_action(&mut self, id: NodeId, kind: ActionKind, sent: Sent) {
        let action = Action {
            kind,
            state: ActionState::Queued,
            sent,
            is_withdrawn: false,
            stage: Stage::New,
            ready_at: self.last_entry_at,
            due: Moment::NEVER,
        };
        self.actions.insert(id, action);
    }

    pub(super) fn remove_action(&mut self, id: NodeId) {
        if let Some(action) = self.actions.remove(&id) {
            self.timers.remove(&(action.due, id));
            self.deferred -= usize::from(action.state == ActionState::Deferred);
            if action.stage != Stage::New {
                self.sleepers.remove(&(action.ready_at, id));
                self.due_past_commit.remove(&id);
                self.stop_listening(id, true);
            }
        }
    }

    pub fn action(&self, id: NodeId) -> Option<Action> {
        self.actions.get(&id).copied()
    }

    pub fn kind(&self, id: NodeId) -> Option<ActionKind> {
        self.action(id).map(|action| action.kind)
    }

    /// The nodes that have an action, in no particular order.
    pub fn unanswered(&self) -> impl ExactSizeIterator<Item = NodeId> {
        self.actions.keys().copied()
    }

    /// Notes how far the caller has got with an action. It keeps its due time, unless it is put back in the queue.
    pub fn set_state(&mut self, id: NodeId, state: ActionState) {
        let Some(action) = self.actions.get_mut(&id) else { return };
        self.deferred -= usize::from(action.state == ActionState::Deferred);
        self.deferred += usize::from(state == ActionState::Deferred);
        if state == ActionState::Asleep {
            self.sleepers.insert((action.ready_at, id));
        } else if action.state == ActionState::Asleep {
            self.sleepers.remove(&(action.ready_at, id));
        }
        action.state = state;
        let due = if state == ActionState::Queued { Moment::NEVER } else { action.due };
        self.set_due(id, due);
    }

    /// Sets when an action's time runs out, in place of any earlier due time. For a running action that is the earliest
    /// of the step's timeout and the deadlines of the flows around it.
    pub fn set_due(&mut self, id: NodeId, due: Moment) {
        let Some(action) = self.actions.get_mut(&id) else { return };
        self.timers.remove(&(action.due, id));
        action.due = due;
        if due != Moment::NEVER {
            self.timers.insert((due, id));
        }
    }

    /// When [`handle_timeout`](Self::handle_timeout) must next be called.
    pub fn next_due(&self) -> Option<Moment> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Gives the node whose time ran out first, if any has by `now`, and clears its due time.
    ///
    /// It gives one node at a time, because the entry that ends one action may cancel the others.
    pub fn handle_timeout(&mut self, now: Moment) -> Option<NodeId> {
        let &(_, id) = self.timers.first().filter(|&&(due, _)| due <= now)?;
        self.set_due(id, Moment::NEVER);
        Some(id)
    }

    pub fn has_undo_due(&self) -> bool {
        self.actions.values().any(|action| action.kind == ActionKind::Undo)
    }

    /// Called at the end of a journal of version 1, which sent an undo as soon as it was due and wrote no entry for it.
    pub fn assume_undos_were_sent(&mut self) {
        for action in self.actions.values_mut() {
            if action.kind == ActionKind::Undo && action.sent == Sent::No {
                action.sent = Sent::Maybe;
            }
        }
    }
}
