//! Actions that are asleep: waits, and long pauses. Each has a due time, and a wait may have a signal's name.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::grace::SignalTimeout;
use super::{ActionKind, ActionState, Machine, Sent, Stage, Topology};
use crate::error::ErrorKind;
use crate::journal::entry::{Event, SavedError};
use crate::moment::Moment;
use crate::schedule::{NodeId, ROOT, Schedule};
use crate::status::Status;

const ABORTED: &str = "the run was cancelled while this step waited, and is past its point of no return";

/// A change in which signals a run can still be sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SignalChange {
    /// A step waits for this name. It is to be accepted, even if it was closed before.
    Open(String),
    /// The wait for this name is over. Unless it has a value, it is to be refused.
    Close(String),
    /// The run is failing, cancelled or returning. Every name that has no value is to be refused.
    CloseAll,
    /// The run is stuck past its point of no return, so a retry takes it forward. That retry is to reverse `CloseAll`,
    /// and the closing of these names, whose waits it begins again. A retry changes nothing else.
    ReopenAtRetry(Vec<String>),
}

/// The waits for signals that have not woken yet.
#[derive(Default)]
pub(super) struct SignalWaits {
    names: HashMap<NodeId, String>,
    by_name: BTreeSet<(String, NodeId)>,
    pub timeouts: HashMap<NodeId, SignalTimeout>,
    /// The names that dropped rounds waited for, each with its loop, until the machine's caller takes them.
    dropped: Vec<(NodeId, String)>,
    /// The names of the waits that are over, which a retry may begin again.
    ended: BTreeMap<NodeId, String>,
    /// The changes that the machine's caller has yet to take.
    changes: Vec<SignalChange>,
    has_closed_all: bool,
    has_prepared_retry: bool,
}

impl SignalWaits {
    /// The nodes of a dropped round go to other steps.
    pub fn forget_ended(&mut self, id: NodeId) {
        self.ended.remove(&id);
    }
}

impl Machine<'_> {
    /// Puts an action to sleep. None of its attempts is in flight, so a crash from here on cuts nothing off.
    pub(super) fn sleep(&mut self, id: NodeId, stage: Stage, until: Moment) {
        self.set_state(id, ActionState::Queued);
        let Some(action) = self.actions.get_mut(&id) else { return };
        action.stage = stage;
        action.sent = Sent::No;
        action.ready_at = until;
        self.set_state(id, ActionState::Asleep);
    }

    /// Notes that a wait's signal has come, or its due time if `signalled_at` is `None`.
    pub(super) fn wake(&mut self, id: NodeId, signalled_at: Option<Moment>) {
        self.set_state(id, ActionState::Queued);
        // A local run has closed the name already, to learn that there is no signal.
        self.stop_listening(id, signalled_at.is_none() && self.topology == Topology::Distributed);
        let Some(action) = self.actions.get_mut(&id) else { return };
        action.stage = Stage::Woken;
        action.ready_at = signalled_at.map_or(action.ready_at, |at| at.min(action.ready_at));
    }

    pub(super) fn let_waits_outlive_expiry(&mut self) {
        while let Some((id, due)) = self.due_past_commit.pop_first() {
            if self.action(id).is_some_and(|action| action.state == ActionState::Asleep) {
                self.sleep(id, Stage::Waiting, due);
            }
        }
    }

    /// When the first sleeping action is due.
    pub fn next_wake(&self) -> Option<Moment> {
        self.sleepers.first().map(|&(due, _)| due).filter(|&due| due != Moment::NEVER)
    }

    pub fn has_sleepers(&self) -> bool {
        !self.sleepers.is_empty()
    }

    /// Queues the first sleeping action, if it is due by `now`. A wait then needs a `Woke` entry.
    pub fn take_due(&mut self, now: Moment) -> Option<NodeId> {
        let &(_, id) = self.sleepers.first().filter(|&&(due, _)| due <= now)?;
        self.set_state(id, ActionState::Queued);
        Some(id)
    }

    pub(super) fn listen(&mut self, id: NodeId, name: &str) {
        self.signals.names.insert(id, name.to_owned());
        self.signals.by_name.insert((name.to_owned(), id));
        self.signals.changes.push(SignalChange::Open(name.to_owned()));
    }

    /// With `closes`, the wait's name is closed unless another step waits for it.
    pub(super) fn stop_listening(&mut self, id: NodeId, closes: bool) {
        let Some(name) = self.signals.names.remove(&id) else { return };
        self.signals.by_name.remove(&(name.clone(), id));
        self.signals.timeouts.remove(&id);
        if closes && self.waits_for(&name).next().is_none() {
            self.signals.changes.push(SignalChange::Close(name.clone()));
        }
        self.signals.ended.insert(id, name);
    }

    pub(super) fn note_dropped_signals(&mut self, rounds: NodeId, dropped: &[NodeId]) {
        if self.topology == Topology::Local {
            let names = dropped.iter().filter_map(|id| self.signals.ended.remove(id));
            self.signals.dropped.extend(names.map(|name| (rounds, name)));
        }
    }

    /// The names that were waited for in the rounds that a local run has just dropped, each with its loop.
    pub fn take_dropped_signals(&mut self) -> Vec<(NodeId, String)> {
        std::mem::take(&mut self.signals.dropped)
    }

    /// The steps that wait for the signal of this name.
    pub fn waits_for(&self, name: &str) -> impl Iterator<Item = NodeId> {
        let range = (name.to_owned(), NodeId::MIN)..=(name.to_owned(), NodeId::MAX);
        self.signals.by_name.range(range).map(|&(_, id)| id)
    }

    pub fn signal_of(&self, id: NodeId) -> Option<&str> {
        self.signals.names.get(&id).map(String::as_str)
    }

    pub fn awaits_signals(&self) -> bool {
        !self.signals.names.is_empty()
    }

    /// The names that steps wait for, in order and each once.
    pub fn awaited_signals(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.signals.by_name.iter().map(|(name, _)| name.clone()));
        names.dedup();
        names
    }

    /// The changes since this was last called. Once the run is ending, no single name opens or closes.
    pub fn take_signal_changes<S: Default>(&mut self, schedule: &Schedule<'_, S>) -> Vec<SignalChange> {
        let mut changes = std::mem::take(&mut self.signals.changes);
        if schedule.is_ending() {
            changes.clear();
            if !std::mem::replace(&mut self.signals.has_closed_all, true) {
                changes.push(SignalChange::CloseAll);
            }
            if self.status == Some(Status::Stuck)
                && schedule.is_redone(ROOT)
                && !std::mem::replace(&mut self.signals.has_prepared_retry, true)
            {
                let redone = self.signals.ended.iter().filter(|&(&id, _)| schedule.is_redone(id));
                changes.push(SignalChange::ReopenAtRetry(redone.map(|(_, name)| name.clone()).collect()));
            }
        }
        changes
    }

    /// Drops the changes that a replay has made, which took effect when their entries were first applied.
    pub fn forget_signal_changes(&mut self) {
        self.signals.changes.clear();
        self.signals.dropped.clear();
    }

    /// Like [`forget_signal_changes`](Self::forget_signal_changes), but opens the names that steps still wait for.
    pub fn open_awaited_signals(&mut self) {
        self.signals.changes = self.awaited_signals().into_iter().map(SignalChange::Open).collect();
    }

    pub fn is_dormant(&self, id: NodeId) -> bool {
        self.action(id).is_some_and(|action| action.is_dormant())
    }

    /// The dormant steps that a cancellation ends as failures, because it is too late to roll the run back.
    ///
    /// A commit that pauses with an unknown outcome counts as the point of no return. Undos and `on_failure` steps go on.
    /// A loop in a short pause is ended by its executor, when that pause is over.
    pub fn sleepers_to_abort<S: Default>(&self, schedule: &Schedule<'_, S>) -> Vec<NodeId> {
        let is_in_doubt =
            |id| self.action(id).is_some_and(|action| action.is_dormant() && action.is_in_doubt());
        if !schedule.is_committed() && !schedule.running_commits().any(is_in_doubt) {
            return Vec::new();
        }
        let aborted = self.actions.iter().filter(|&(&id, _)| self.is_abortable(schedule, id));
        let by_due_time = BTreeSet::from_iter(aborted.map(|(&id, action)| (action.ready_at, id)));
        by_due_time.into_iter().map(|(_, id)| id).collect()
    }

    /// Whether the node's action is of the kind that such a cancellation ends.
    pub fn is_abortable<S: Default>(&self, schedule: &Schedule<'_, S>, id: NodeId) -> bool {
        self.action(id).is_some_and(|action| {
            action.is_dormant()
                && action.kind != ActionKind::Undo
                && action.stage != Stage::Delayed { is_long: false }
                && !schedule.is_in_handlers(id)
        })
    }

    /// The event that ends one of [those steps](Self::sleepers_to_abort), unless the end of another has stopped it.
    pub fn abort(&self, id: NodeId) -> Option<Event> {
        let action = self.action(id).filter(|action| action.is_dormant())?;
        let error = SavedError {
            kind: ErrorKind::Cancelled,
            message: ABORTED.into(),
            code: None,
            marks: None,
            detail: None,
        };
        Some(Event::Aborted { error, outcome_unknown: action.is_in_doubt() })
    }
}
