//! The state machine of a journalled run: which entries are legal, and what follows from them.
//!
//! It has no I/O, no clock, no async and none of the user's code or values, so it decides alike in a live run, in a
//! replay and in a Temporal workflow. Its caller repeats three things:
//!
//! 1. It gives an entry to [`Machine::apply`].
//! 2. It takes commands from [`Machine::next_command`] until there is none, and has them carried out.
//! 3. It sleeps until [`Machine::next_due`], and then passes the time to [`Machine::handle_timeout`].
//!
//! [`table`] has the transitions, [`actions`] what is unanswered and when it is due, [`sleep`] the waits and long
//! pauses, [`grace`] what an outage adds to a wait, [`paths`] the names of nodes, and [`retry`] what an operator's retry does to a journal,
//! with its [`resolutions`].
//!
//! The schedule is lent to each call, because an executor keeps its values in the schedule's nodes. In a journalled
//! run, nothing but the machine may take commands from the schedule or answer them.

mod actions;
mod grace;
mod paths;
mod resolutions;
mod retry;
mod sleep;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub use self::actions::ActionKind;
pub(super) use self::actions::{Action, ActionState, Sent, Stage};
pub use self::grace::{LONGEST_GRACE, Outage};
pub(super) use self::retry::entries_after_retry;
pub use self::sleep::SignalChange;
use self::sleep::SignalWaits;
pub(super) use self::table::{Origin, Transition, nodes_dropped_by};
use crate::moment::Moment;
use crate::schedule::{Command, Ending, NodeId, ROOT, Schedule, Shape, SpecId};
use crate::status::Status;

/// What the machine needs to know of a flow's steps, beyond what the schedule does.
pub(super) trait Declarations: Sync {
    /// The step's path without item numbers.
    fn label(&self, spec: SpecId) -> &str;

    fn is_optional(&self, spec: SpecId) -> bool;
}

/// Where a run's actions are carried out. The machine treats the two differently in just these ways:
///
/// | | `Local` | `Distributed` |
/// |---|---|---|
/// | Closing a container, which runs the user's code | [`CloseNow`] | [`NewAction`] |
/// | Stopping work that takes no effect, or a fallback | [`CancelNow`] | [`Withdraw`] |
///
/// A local run does both on the spot and records neither, since a replay does them again at the same point. In a
/// distributed run another process does them, at a time that only an entry can tell. A loop's `Close` is an action in
/// both, since it may pause, and its decision may come out differently a second time.
///
/// [`CloseNow`]: JournalCommand::CloseNow
/// [`NewAction`]: JournalCommand::NewAction
/// [`CancelNow`]: JournalCommand::CancelNow
/// [`Withdraw`]: JournalCommand::Withdraw
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Topology {
    Local,
    Distributed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum JournalCommand {
    /// The node has a new [`Action`], which an entry must answer.
    NewAction(NodeId),
    /// The run no longer needs the node's action. Stop it, unless it may have taken effect.
    Withdraw(NodeId),
    /// Work out the container's value, and apply the result before taking another command.
    CloseNow(NodeId),
    /// Stop the node's action, and apply `Withdrawn` before taking another command.
    CancelNow(NodeId),
    /// The run itself or a group of `on_failure` steps has opened. Neither can fail to, so there is no entry for it.
    Opened(NodeId),
    /// The node has its outcome, for logs and metrics.
    Announce(NodeId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MachineState {
    Active,
    /// Some action is [deferred](ActionState::Deferred), and any that is not is asleep.
    Deferred,
    /// Every action is asleep, and the first is due at this time.
    Asleep(Moment),
    Ended(Status),
}

pub(super) struct Machine<'g> {
    steps: &'g dyn Declarations,
    topology: Topology,
    status: Option<Status>,
    actions: HashMap<NodeId, Action>,
    /// How many of the actions are deferred.
    deferred: usize,
    /// The time limits of the running actions that have one.
    timers: BTreeSet<(Moment, NodeId)>,
    /// The due times of the actions that are asleep.
    sleepers: BTreeSet<(Moment, NodeId)>,
    /// The later due times that waits get if the run passes its point of no return, where `expires` ends.
    due_past_commit: BTreeMap<NodeId, Moment>,
    signals: SignalWaits,
    /// The time of the entry that was last applied.
    last_entry_at: Moment,
    was_cancelled: bool,
    /// A step has been aborted, so no failure is absorbed.
    is_aborted: bool,
    by_path: HashMap<String, NodeId>,
    /// Started nodes get into `by_path` only when a path is looked up, which a run that is never replayed does not do.
    unindexed: Vec<NodeId>,
    /// Undos that were done before a retry. The retried run may come to them later than the journal does.
    undone_early: HashSet<NodeId>,
    /// Undos that may have been sent before a retry, and that the retried run has yet to come to.
    undos_sent_early: HashMap<NodeId, Sent>,
    /// The paths of the `on_failure` steps that were sent before a retry.
    sent_on_failure: HashSet<String>,
    /// The steps whose work was still running in another process when that process stopped waiting for it.
    still_running: HashSet<NodeId>,
}

impl<'g> Machine<'g> {
    pub fn new(steps: &'g dyn Declarations, topology: Topology) -> Self {
        Self {
            steps,
            topology,
            status: None,
            actions: HashMap::new(),
            deferred: 0,
            timers: BTreeSet::new(),
            sleepers: BTreeSet::new(),
            due_past_commit: BTreeMap::new(),
            signals: SignalWaits::default(),
            last_entry_at: Moment::START,
            was_cancelled: false,
            is_aborted: false,
            by_path: HashMap::new(),
            unindexed: Vec::new(),
            undone_early: HashSet::new(),
            undos_sent_early: HashMap::new(),
            sent_on_failure: HashSet::new(),
            still_running: HashSet::new(),
        }
    }

    /// The next thing to do, or `None` until another entry has been applied.
    pub fn next_command<S: Default>(&mut self, schedule: &mut Schedule<'_, S>) -> Option<JournalCommand> {
        let is_local = self.topology == Topology::Local;
        while self.status.is_none() {
            return Some(match schedule.next()? {
                Command::Start(id) if id == ROOT || matches!(schedule.shape(id), Shape::Handlers { .. }) => {
                    schedule.opened(id, 0);
                    JournalCommand::Opened(id)
                }
                Command::Start(id) => {
                    self.unindexed.push(id);
                    self.signals.forget_ended(id);
                    self.new_action(id, ActionKind::Start, Sent::No)
                }
                Command::Fallback(id) if !self.allows_fallback(schedule, id) => {
                    schedule.ended(id, Ending::Failed { outcome_unknown: false });
                    continue;
                }
                Command::Fallback(id) => self.new_action(id, ActionKind::Fallback, Sent::No),
                Command::Undo(id) if self.undone_early.remove(&id) => {
                    schedule.undone(id, true);
                    continue;
                }
                Command::Undo(id) => {
                    let sent = self.undos_sent_early.remove(&id).unwrap_or(Sent::No);
                    self.new_action(id, ActionKind::Undo, sent)
                }
                Command::Close(id) if is_local && !matches!(schedule.shape(id), Shape::Loop { .. }) => {
                    self.add_action(id, ActionKind::Close, Sent::No);
                    JournalCommand::CloseNow(id)
                }
                Command::Close(id) => self.new_action(id, ActionKind::Close, Sent::No),
                Command::Cancel(id) if is_local => JournalCommand::CancelNow(id),
                Command::Cancel(id) | Command::Withdraw(id) => {
                    if let Some(action) = self.actions.get_mut(&id) {
                        action.is_withdrawn = true;
                    }
                    JournalCommand::Withdraw(id)
                }
                Command::Announce(id) => JournalCommand::Announce(id),
                Command::Finish(status) => {
                    self.status = Some(status);
                    self.new_action(ROOT, ActionKind::Conclude, Sent::No)
                }
            });
        }
        None
    }

    fn new_action(&mut self, id: NodeId, kind: ActionKind, sent: Sent) -> JournalCommand {
        self.add_action(id, kind, sent);
        JournalCommand::NewAction(id)
    }

    /// Whether the run goes on. The answer is final only once [`next_command`](Self::next_command) has given `None`.
    pub fn state(&self) -> MachineState {
        match (self.status, self.sleepers.first()) {
            (Some(status), _) => MachineState::Ended(status),
            _ if self.deferred + self.sleepers.len() < self.actions.len() => MachineState::Active,
            _ if self.deferred > 0 => MachineState::Deferred,
            (None, Some(&(due, _))) => MachineState::Asleep(due),
            (None, None) => MachineState::Active,
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.status == Some(Status::Stuck)
    }

    pub fn was_cancelled(&self) -> bool {
        self.was_cancelled
    }

    /// Whether the node's failure may be absorbed, if it is optional or has a fallback.
    pub fn allows_fallback<S: Default>(&self, schedule: &Schedule<'_, S>, id: NodeId) -> bool {
        !self.is_aborted || schedule.is_in_handlers(id)
    }

    /// Whether the node is an `on_failure` step that was sent before the run was retried.
    pub fn was_sent_on_failure<S: Default>(&self, schedule: &Schedule<'_, S>, id: NodeId) -> bool {
        !self.sent_on_failure.is_empty() && self.sent_on_failure.contains(&self.path(schedule, id))
    }

    /// Whether the step's work may still be running in another process, so that it is not safe to undo.
    pub fn is_still_running(&self, id: NodeId) -> bool {
        self.still_running.contains(&id)
    }
}
