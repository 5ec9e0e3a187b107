//! Drives the machine of a distributed run, whose actions are carried out by other processes.
//!
//! A coordinator needs only the flow's [`Graph`] and runs none of the user's code. It hands each action out as an
//! [`Assignment`], and a [remote executor](super::remote) answers with entries. Those count only once the
//! coordinator has accepted them into the journal.
//!
//! Between its dispatches, an action that waits or pauses sleeps here, and needs no executor.
//!
//! Stored Temporal histories are replayed through this code. So in every release, the same calls must give the same
//! dispatches in the same order, and entries of the same bytes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::entry::{Entry, Event, SavedError};
use super::error::IllegalEntry;
use super::graph::Graph;
use super::machine::{
    Action, ActionKind, ActionState, Declarations, JournalCommand, Machine, MachineState, Origin, Outage,
    Sent, SignalChange, Stage, Topology, Transition, entries_after_retry, nodes_dropped_by,
};
use crate::error::ErrorKind;
use crate::moment::Moment;
use crate::policy::LONGEST_PAUSE_IN_TASK;
use crate::schedule::{Effect, NodeId, ROOT, Schedule, Shape};

/// Names an action until it has been answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ActionId(NodeId);

/// An action, as it is sent to a remote executor. This is a stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Assignment {
    /// The step's path, which is empty for the run itself.
    pub step: String,
    /// What to do with the step. `Start` includes a fallback that does not write, and `Conclude` includes closing
    /// the run, after which it may have more to do.
    #[serde(rename = "duty")]
    pub kind: ActionKind,
}

/// The action that is to be handed out next.
pub struct Dispatch<'g> {
    /// Names the action in later calls to the coordinator.
    pub id: ActionId,
    /// What to send to an executor.
    pub assignment: Assignment,
    /// The step's path without item numbers.
    pub label: &'g str,
    /// The action is part of ending the run: an undo, an `on_failure` step or the conclusion.
    pub is_cleanup: bool,
    /// How many times the action has been declined or lost.
    pub failed_dispatches: u32,
}

/// How much work a fan-out adds to its run.
pub struct FanOutSize {
    /// The length of the list.
    pub items: usize,
    /// The fewest actions that do and undo one item.
    pub actions_per_item: usize,
}

/// Decides what a distributed run does next, and writes its journal.
pub struct Coordinator<'g> {
    graph: &'g Graph,
    machine: Machine<'g>,
    schedule: Schedule<'g, ()>,
    /// The nodes whose actions have yet to be handed out.
    queue: BTreeSet<NodeId>,
    /// The nodes whose actions have been withdrawn, until that is dealt with.
    withdrawn: BTreeSet<NodeId>,
    /// The waits that are over, until an executor has given their results.
    woken: BTreeSet<NodeId>,
    failed_dispatches: HashMap<NodeId, u32>,
    may_need_undo: HashSet<NodeId>,
    /// The node of each entry in the journal.
    entry_nodes: Vec<NodeId>,
    /// The entries that [`take_entries`](Self::take_entries) has yet to give.
    new_entries: Vec<Entry>,
    now: Moment,
}

impl<'g> Coordinator<'g> {
    /// Begins a run, or goes on from a journal that [`into_retried`](Self::into_retried) gave.
    pub fn new(graph: &'g Graph, journal: &[Entry]) -> Result<Self, IllegalEntry> {
        let mut coordinator = Self {
            graph,
            machine: Machine::new(graph, Topology::Distributed),
            schedule: Schedule::new(&graph.specs),
            queue: BTreeSet::new(),
            withdrawn: BTreeSet::new(),
            woken: BTreeSet::new(),
            failed_dispatches: HashMap::new(),
            may_need_undo: HashSet::new(),
            entry_nodes: Vec::new(),
            new_entries: Vec::new(),
            now: Moment::START,
        };
        coordinator.take_commands();
        for entry in journal {
            let id = coordinator.machine.check(&coordinator.schedule, entry)?;
            coordinator.apply(id, entry)?;
        }
        coordinator.machine.open_awaited_signals();
        Ok(coordinator)
    }

    /// Sets how long ago the run began. The entries that the coordinator writes itself bear this time.
    pub fn set_age(&mut self, age: Duration) {
        self.now = Moment::START.after(Some(age));
    }

    /// The entries that have been added to the journal since this was last called.
    pub fn take_entries(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.new_entries)
    }

    /// The actions whose executors are to be told to stop. Call this before [`next_dispatch`](Self::next_dispatch).
    pub fn take_withdrawn(&mut self) -> Vec<ActionId> {
        let mut dispatched = Vec::new();
        while let Some(id) = self.withdrawn.pop_first() {
            let action = self.action(id);
            // Only an executor can say whether a lost write's condition held, and so whether it may have been sent.
            let needs_executor =
                action.kind == ActionKind::Start && action.is_in_doubt() && self.effect(id) != Effect::None;
            if action.state == ActionState::Claimed {
                dispatched.push(ActionId(id));
            } else if !needs_executor {
                self.record(id, Event::Withdrawn);
            } else {
                self.machine.set_state(id, ActionState::Queued);
                self.queue.insert(id);
            }
        }
        dispatched
    }

    /// Gives the same action until that has been [dispatched](Self::dispatched) or [failed](Self::fail).
    pub fn next_dispatch(&self) -> Option<Dispatch<'g>> {
        let &id = if self.woken.is_empty() {
            // The run is concluded only when nothing else is left.
            self.queue.iter().find(|&&id| id != ROOT || self.machine.unanswered().len() == 1)?
        } else {
            // The end of a wait may stop other steps, such as its reminders, so those are held back until it is known.
            self.woken.iter().find(|id| self.queue.contains(id))?
        };
        let kind = if id == ROOT { ActionKind::Conclude } else { self.action(id).kind };
        Some(Dispatch {
            id: ActionId(id),
            assignment: Assignment { step: self.machine.path(&self.schedule, id), kind },
            label: self.graph.label(self.schedule.nodes()[id].spec()),
            is_cleanup: matches!(kind, ActionKind::Undo | ActionKind::Conclude)
                || self.schedule.is_in_handlers(id),
            failed_dispatches: self.failed_dispatches.get(&id).copied().unwrap_or(0),
        })
    }

    /// Notes that the action is on its way to an executor.
    pub fn dispatched(&mut self, ActionId(id): ActionId) {
        self.queue.remove(&id);
        self.machine.set_state(id, ActionState::Claimed);
        self.note_possible_undo(id);
    }

    /// How many undos there would be, at most, if the run failed now.
    pub fn undos_owed(&self) -> usize {
        self.may_need_undo.len()
    }

    /// The size of the fan-out that this answer would open, if it opens one.
    pub fn fan_out_size(&self, ActionId(id): ActionId, answer: &[Entry]) -> Option<FanOutSize> {
        let first = answer.iter().find(|entry| !matches!(entry.event, Event::Resumed))?;
        match (&first.event, self.schedule.shape(id)) {
            (&Event::Opened { items, .. }, &Shape::FanOut { item, .. }) => {
                Some(FanOutSize { items, actions_per_item: self.graph.least_actions(item) })
            }
            _ => None,
        }
    }

    /// Whether the action's step is an `on_failure` step, or inside one.
    pub fn is_on_failure(&self, ActionId(id): ActionId) -> bool {
        self.schedule.is_in_handlers(id)
    }

    /// Takes an executor's answer.
    ///
    /// Illegal entries are left out. An executor may have run a fallback, not knowing that the run was failing.
    pub fn answered(&mut self, action: ActionId, answer: Vec<Entry>) {
        self.requeue(action);
        for entry in answer {
            self.append(if matches!(entry.event, Event::Resumed) { ROOT } else { action.0 }, entry);
        }
    }

    /// Takes back an action that no executor has seen.
    pub fn requeue(&mut self, ActionId(id): ActionId) {
        self.queue.insert(id);
        self.machine.set_state(id, ActionState::Queued);
        if self.action(id).is_withdrawn {
            self.withdrawn.insert(id);
        }
    }

    /// Takes back an action that an executor could not begin.
    pub fn declined(&mut self, action: ActionId) {
        self.requeue(action);
        *self.failed_dispatches.entry(action.0).or_default() += 1;
    }

    /// Takes back an action whose executor has gone, and records that it may have been sent.
    ///
    /// Version 1 recorded that only of a step's work. So for an undo or a fallback, `should_record` is asked, which
    /// must give false while a history of that version is replayed.
    pub fn lost(&mut self, action: ActionId, should_record: impl Fn() -> bool) {
        self.declined(action);
        self.record_as_sent(action, should_record);
    }

    /// Takes back an action whose executor has shut down. It may have been sent, but that does not count as a failed dispatch.
    pub fn handed_back(&mut self, action: ActionId) {
        self.requeue(action);
        self.record_as_sent(action, || true);
    }

    fn record_as_sent(&mut self, ActionId(id): ActionId, should_record: impl Fn() -> bool) {
        let Action { kind, sent, .. } = self.action(id);
        match kind {
            ActionKind::Start if sent != Sent::Maybe => self.record(id, Event::Began),
            ActionKind::Fallback | ActionKind::Undo if should_record() => {
                self.record(
                    id,
                    if kind == ActionKind::Undo { Event::UndoBegan } else { Event::FallbackBegan },
                );
            }
            _ => {}
        }
    }

    /// Fails an action without an executor. It must not be [cleanup](Dispatch::is_cleanup).
    pub fn fail(&mut self, ActionId(id): ActionId, message: String) {
        let error = SavedError { kind: ErrorKind::Failed, message, code: None, marks: None, detail: None };
        let action = self.action(id);
        let event = match action.kind {
            ActionKind::Fallback => {
                Event::FallbackFailed { error: Some(error), outcome_unknown: action.is_in_doubt() }
            }
            _ => Event::Failed { error, outcome_unknown: action.is_in_doubt() },
        };
        self.record(id, event);
    }

    /// Cancels the run. A commit that has been asked for is left to end, unless it pauses and has taken no effect.
    ///
    /// Past the point of no return, this fails the steps that wait or pause at that moment, and each loop that is
    /// under way when it would begin another round. The run is then stuck.
    pub fn cancel(&mut self) {
        let is_idle =
            |id| self.machine.action(id).is_some_and(|action| action.is_dormant() && !action.is_in_doubt());
        let commits = Vec::from_iter(self.schedule.running_commits());
        let commits_were_idle = !commits.is_empty() && commits.into_iter().all(is_idle);
        self.record(ROOT, Event::Cancelled { commits_were_idle });
        for id in self.machine.sleepers_to_abort(&self.schedule) {
            if let Some(aborted) = self.machine.abort(id) {
                self.record_in_this_version(id, aborted);
            }
        }
    }

    /// Whether the run is before its point of no return, or has a wait, a pause or a loop that a cancellation would end.
    pub fn heeds_cancel(&self) -> bool {
        !self.schedule.is_committed() || self.heeds_second_cancel()
    }

    /// Whether a run that has been cancelled once has something that another cancellation could end.
    pub fn heeds_second_cancel(&self) -> bool {
        self.machine.unanswered().any(|id| self.machine.is_dormant(id))
            || self.schedule.open_loops().next().is_some()
    }

    /// When to call [`handle_timeouts`](Self::handle_timeouts) next, counted from when the run began.
    pub fn next_due(&self) -> Option<Duration> {
        self.machine.next_wake().map(|due| due.since(Moment::START))
    }

    /// When the first wait for a signal times out, counted from when the run began.
    pub fn next_signal_timeout(&self) -> Option<Duration> {
        self.machine.next_signal_timeout().map(|due| due.since(Moment::START))
    }

    /// Gives more time to the overdue waits whose signals these outages may have kept out. Call this before
    /// [`handle_timeouts`](Self::handle_timeouts).
    pub fn extend_signal_waits(&mut self, outages: &[Outage]) {
        let mut has_resumed = false;
        for id in self.machine.overdue_signal_waits(self.now) {
            let Some(extended) = self.machine.extension(&self.schedule, id, self.now, outages) else {
                continue;
            };
            // The wait will not end late, so nothing else would begin the timeouts around it afresh.
            if !std::mem::replace(&mut has_resumed, true) {
                self.record_in_this_version(ROOT, Event::Resumed);
            }
            self.record_in_this_version(id, extended);
        }
    }

    /// Wakes every action that is due by the [run's age](Self::set_age). Deliver any signals first.
    pub fn handle_timeouts(&mut self) {
        while let Some(id) = self.machine.take_due(self.now) {
            self.queue.insert(id);
            if self.action(id).stage == Stage::Waiting {
                self.record_in_this_version(id, Event::Woke { value: None });
            }
        }
    }

    /// Gives a signal's value, as the run's codec loads it, to every step that waits for it. Says whether any did.
    pub fn signal(&mut self, name: &str, value: &str) -> bool {
        let waits = Vec::from_iter(self.machine.waits_for(name));
        for &id in &waits {
            self.record_in_this_version(id, Event::Woke { value: Some(value.to_owned()) });
        }
        !waits.is_empty()
    }

    /// The changes in which signals the run accepts, since this was last called. A name that opens and has a value
    /// already is to be given to [`signal`](Self::signal).
    pub fn take_signal_changes(&mut self) -> Vec<SignalChange> {
        self.machine.take_signal_changes(&self.schedule)
    }

    /// The names that steps wait for, in order.
    pub fn awaited_signals(&self) -> Vec<String> {
        self.machine.awaited_signals()
    }

    /// Whether some action waits or pauses, so that the run goes on although nothing may be in flight.
    pub fn is_asleep(&self) -> bool {
        self.machine.has_sleepers()
    }

    /// Whether every action waits or pauses, the first for more than [`LONGEST_PAUSE_IN_TASK`].
    pub fn is_parked(&self) -> bool {
        matches!(self.machine.state(), MachineState::Asleep(due) if due.since(self.now) > LONGEST_PAUSE_IN_TASK)
    }

    /// The journal from which a stuck run goes on, given its whole journal so far, with any resolutions.
    pub fn into_retried(self, journal: Vec<Entry>) -> Vec<Entry> {
        let resends = true;
        entries_after_retry(&self.schedule, journal, &self.entry_nodes, resends)
    }

    /// Adds an entry of the coordinator's own.
    fn record(&mut self, id: NodeId, event: Event) {
        let entry = Entry::new(self.now, self.machine.path(&self.schedule, id), event);
        // A history is replayed through this, so these entries must have the size that they had in version 1.
        self.append(id, Entry { version: 1, ..entry });
    }

    /// Adds an entry of a kind that version 1 does not have.
    fn record_in_this_version(&mut self, id: NodeId, event: Event) {
        self.append(id, Entry::new(self.now, self.machine.path(&self.schedule, id), event));
    }

    /// Adds an entry to the journal, unless it is illegal. For example, `lost` offers a `Began` for any step, which
    /// the machine refuses for a container.
    fn append(&mut self, id: NodeId, entry: Entry) {
        if self.apply(id, &entry).is_ok() {
            self.new_entries.push(entry);
        }
    }

    fn apply(&mut self, id: NodeId, entry: &Entry) -> Result<(), IllegalEntry> {
        let dropped = nodes_dropped_by(&self.schedule, id, &entry.event);
        let transition = self.machine.apply(&mut self.schedule, id, entry, Origin::Elsewhere)?;
        match transition {
            Transition::Begin => {
                // In a journal that is being replayed, this entry may be what ends a pause.
                self.queue.insert(id);
                self.note_possible_undo(id);
            }
            Transition::Sleep { .. } => {
                self.queue.remove(&id);
                self.failed_dispatches.remove(&id);
            }
            Transition::Wake { .. } => {
                self.queue.insert(id);
                self.woken.insert(id);
            }
            Transition::OpenRound { .. } => {
                for node in &dropped {
                    self.may_need_undo.remove(node);
                }
            }
            Transition::EndUndo { .. } => {
                self.may_need_undo.remove(&id);
            }
            _ => {}
        }
        if transition.completes_action() {
            self.queue.remove(&id);
            self.withdrawn.remove(&id);
            self.woken.remove(&id);
            self.failed_dispatches.remove(&id);
        }
        self.entry_nodes.push(id);
        self.take_commands();
        Ok(())
    }

    fn take_commands(&mut self) {
        while let Some(command) = self.machine.next_command(&mut self.schedule) {
            match command {
                JournalCommand::NewAction(id) => self.queue.insert(id),
                JournalCommand::Withdraw(id) => self.withdrawn.insert(id),
                JournalCommand::Opened(_) | JournalCommand::Announce(_) => continue,
                JournalCommand::CloseNow(_) | JournalCommand::CancelNow(_) => {
                    unreachable!("only a local run gets these")
                }
            };
        }
    }

    fn note_possible_undo(&mut self, id: NodeId) {
        if self.action(id).kind == ActionKind::Start && self.effect(id) == Effect::Undoable {
            self.may_need_undo.insert(id);
        }
    }

    fn action(&self, id: NodeId) -> Action {
        self.machine.action(id).expect("an action lasts until it is answered")
    }

    fn effect(&self, id: NodeId) -> Effect {
        self.graph.specs[self.schedule.nodes()[id].spec()].effect
    }
}
