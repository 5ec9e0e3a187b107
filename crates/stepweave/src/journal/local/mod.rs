//! Drives a whole run in one task, and writes its entries ahead of the work that they record.

mod compaction;
mod replayed;
mod snapshots;
mod store;
mod waking;

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{self, Poll};

use tokio::time::Sleep;

pub(super) use self::compaction::Compaction;
pub use self::store::{Journal, Signal};
use super::entry::{Entry, Event};
use super::error::ReplayError;
use super::executor::{Executor, Exit, LiveEvent};
use super::machine::{ActionKind, ActionState, JournalCommand, MachineState, Sent, Stage};
use crate::access::Access;
use crate::heavy::{is_yield_due, yield_run};
use crate::moment::Moment;
use crate::run::{CancelSignal, DeferredAction, ITERATIONS_PER_POLL, has_fired};
use crate::schedule::{NodeId, ROOT};
use crate::status::Status;

/// How many entries a loop may get ahead of its store.
const MOST_UNSAVED_BETWEEN_ROUNDS: usize = 64;

/// Replays `entries`, and then carries the run on until it ends or is suspended.
pub(super) async fn run(
    executor: &mut Executor<'_>,
    entries: Vec<Entry>,
    may_omit_sent_undos: bool,
    journal: &mut dyn Journal,
    compaction: Option<Compaction>,
    cancel: Option<CancelSignal>,
) -> Result<Exit<Status>, ReplayError> {
    let has_run_before = !entries.is_empty();
    executor.replay(entries)?;
    if may_omit_sent_undos {
        executor.machine.assume_undos_were_sent();
    }
    executor.start_telemetry();
    let mut run = LocalLoop {
        executor,
        journal,
        compaction,
        cancel,
        queue: VecDeque::new(),
        due: VecDeque::new(),
        awaits_inbox: false,
        expiry: None,
        unwritten_restart: None,
        awaiting_save: VecDeque::new(),
        writing: HashSet::new(),
        is_yielding: false,
        loops_shown: None,
        appended: 0,
        saved: 0,
    };
    run.take_up(has_run_before);
    run.report_replayed().await;
    let mut timer = pin!(None);
    let exit = poll_fn(|cx| {
        let polled = run.poll(cx, timer.as_mut());
        if polled.is_pending() {
            run.show_if_asked();
        }
        polled
    });
    Ok(exit.await)
}

struct LocalLoop<'a, 'p> {
    executor: &'a mut Executor<'p>,
    journal: &'a mut dyn Journal,
    /// Set if the flow has a loop that drops rounds.
    compaction: Option<Compaction>,
    cancel: Option<CancelSignal>,
    /// The nodes whose actions are to be begun or withdrawn.
    queue: VecDeque<NodeId>,
    /// The nodes whose sleep is over, in the order of their due times, until they are woken.
    due: VecDeque<NodeId>,
    /// The store has yet to confirm a change to the run's signals.
    awaits_inbox: bool,
    /// When the store has been told that the run expires, if it has been told.
    expiry: Option<Moment>,
    /// A `Resumed` entry that has been applied and not appended.
    unwritten_restart: Option<Entry>,
    awaiting_save: VecDeque<AwaitingSave>,
    /// The nodes whose writes or undos the journal has allowed, until those end.
    writing: HashSet<NodeId>,
    /// The run has put back its writes in order to give up its memory, and begins no other.
    is_yielding: bool,
    /// The loops that were under way when the run was last shown, if it ever was.
    loops_shown: Option<Box<[NodeId]>>,
    /// How many entries this process has added to the journal.
    appended: usize,
    /// How many of the appended entries are known to be saved.
    saved: usize,
}

/// An action that may be launched once this many entries are saved.
struct AwaitingSave {
    node: NodeId,
    kind: ActionKind,
    entries: usize,
    since: Moment,
}

impl LocalLoop<'_, '_> {
    fn poll(&mut self, cx: &mut task::Context<'_>, mut timer: Pin<&mut Option<Sleep>>) -> Poll<Exit<Status>> {
        self.executor.driver.jobs.mark_all_unpolled();
        self.executor.make_up_for_thread();
        if self.executor.take_memory_delay() {
            self.executor.driver.clock = None;
            self.restart_limits();
        }
        for _ in (0..ITERATIONS_PER_POLL).take_while(|&iteration| !is_yield_due(iteration)) {
            self.executor.driver.clock = None;
            if let MachineState::Ended(status) = self.executor.machine.state() {
                return Poll::Ready(Exit::Ended(status));
            }
            if self.cancel.take_if(|signal| has_fired(signal, cx)).is_some() || self.journal.take_cancel(cx) {
                self.cancel();
            } else if self.wake_next(cx) {
                continue;
            } else if let Some(id) = self.queue.pop_front_if(|_| self.due.is_empty()) {
                self.begin(id);
            } else if let Poll::Ready(event) = self.executor.poll_running(cx) {
                match event.event {
                    Event::Began => self.await_save(event.node, ActionKind::Start, Some(Event::Began)),
                    _ => self.record(event),
                }
            } else if let Some(saved) = self.next_saved(cx) {
                self.launch(&saved, cx);
            } else if let Some(suspension) = self.suspension(cx) {
                return Poll::Ready(Exit::Suspended(suspension));
            } else if self.poll_timer(cx, timer.as_mut()).is_pending() {
                self.executor.driver.jobs.rotate();
                return Poll::Pending;
            }
        }
        self.saved = self.journal.poll_saved(cx);
        yield_run(cx);
        Poll::Pending
    }

    fn poll_timer(&self, cx: &mut task::Context<'_>, timer: Pin<&mut Option<Sleep>>) -> Poll<()> {
        self.executor.poll_timer(cx, timer, self.executor.machine.next_wake())
    }

    /// Applies an event, queues what follows from it, and appends its entry.
    fn record(&mut self, event: LiveEvent) {
        let event = self.unless_too_large(event);
        let id = event.node;
        let entry = self.executor.apply(event);
        let action = self.executor.machine.action(id);
        if action.is_none_or(|action| action.state == ActionState::Asleep) {
            self.writing.remove(&id);
            // A write in doubt was left to go on when it was withdrawn, but not for the length of a long pause.
            if action.is_some_and(|action| action.is_withdrawn) {
                self.queue.push_back(id);
            }
        }
        while let Some(command) = self.executor.next_command() {
            match command {
                JournalCommand::NewAction(id) | JournalCommand::Withdraw(id) => self.queue.push_back(id),
                JournalCommand::CancelNow(id) => {
                    self.writing.remove(&id);
                }
                JournalCommand::CloseNow(_) | JournalCommand::Opened(_) | JournalCommand::Announce(_) => {}
            }
        }
        for entry in self.unwritten_restart.take().into_iter().chain([entry]) {
            match &mut self.compaction {
                Some(compaction) => compaction.append(self.journal, entry),
                None => self.journal.append(entry),
            }
            self.appended += 1;
        }
        self.pass_on_signal_changes();
        self.pass_on_whether_cancel_is_heeded();
    }

    fn cancel(&mut self) {
        let is_repeat = self.executor.machine.was_cancelled() && self.executor.driver.schedule.is_ending();
        if !is_repeat {
            let commits_were_idle = self.commits_are_idle();
            self.record(LiveEvent::new(ROOT, Event::Cancelled { commits_were_idle }));
            for id in self.executor.machine.sleepers_to_abort(&self.executor.driver.schedule) {
                if let Some(aborted) = self.executor.abort(id) {
                    self.record(aborted);
                }
            }
        }
        self.journal.cancel_handled();
    }

    /// Answers an action that needs no work. For any other, it records the beginning and waits for that to be saved.
    fn begin(&mut self, id: NodeId) {
        let Some(action) = self.executor.machine.action(id) else { return };
        if action.is_withdrawn {
            if let Some(event) = self.executor.withdraw(id) {
                self.record(event);
            }
            return;
        }
        if action.state != ActionState::Queued {
            return;
        }
        let is_wait = action.kind == ActionKind::Start && self.executor.is_wait(id);
        if is_wait && action.stage == Stage::New && !self.journal.begin_wait() {
            return self.executor.machine.set_state(id, ActionState::Deferred);
        }
        if !is_wait && self.executor.policy(id, action.kind).is_some_and(|policy| policy.access.is_write()) {
            if self.is_yielding || !self.journal.begin_write() {
                return self.executor.machine.set_state(id, ActionState::Deferred);
            }
            self.writing.insert(id);
        }
        if action.kind == ActionKind::Start && self.executor.driver.traced {
            self.executor.driver.open_span(id);
        }
        if is_wait && action.stage == Stage::Woken {
            let event = self.executor.end_wait(id);
            return self.record(event);
        }
        let began = match (action.kind, action.sent) {
            // No signal can be sent while the store is unwritable, so a wait begins only once it is known to be writable.
            _ if is_wait => {
                self.executor.driver.start_clock(id);
                None
            }
            // The journal says already that the action has begun.
            (_, Sent::Maybe) => None,
            (ActionKind::Start, Sent::No) if action.stage == Stage::New => match self.executor.start(id) {
                LiveEvent { event: Event::Began, .. } => Some(Event::Began),
                answer => return self.record_start(answer),
            },
            (ActionKind::Start, _) => Some(Event::Began),
            (ActionKind::Fallback, _) if self.executor.driver.def(id).fallback_writes() => {
                Some(Event::FallbackBegan)
            }
            (ActionKind::Fallback | ActionKind::Close, _) => None,
            (ActionKind::Undo, _) => Some(Event::UndoBegan),
            (ActionKind::Conclude, _) => unreachable!("a local run stops at its end"),
        };
        self.await_save(id, action.kind, began);
    }

    fn record_start(&mut self, answer: LiveEvent) {
        if let Some(answer) = self.executor.unless_deferred(DeferredAction::Start, answer) {
            self.record(answer);
        }
    }

    /// Records the event, if any, by which an action begins, and has the action launched once that is saved.
    fn await_save(&mut self, id: NodeId, kind: ActionKind, began: Option<Event>) {
        self.executor.machine.set_state(id, ActionState::Claimed);
        if let Some(began) = began {
            self.record(LiveEvent::new(id, began));
        }
        // A loop's decision sends nothing, so it need not wait for the journal. It still takes its turn, or rounds with no
        // work would starve the running steps. That also clears the queues of the nodes that its next round may reuse.
        let may_be_unsaved = if kind == ActionKind::Close { MOST_UNSAVED_BETWEEN_ROUNDS } else { 0 };
        let since = self.executor.driver.now();
        self.awaiting_save.push_back(AwaitingSave {
            node: id,
            kind,
            entries: self.appended.saturating_sub(may_be_unsaved),
            since,
        });
    }

    fn launch(&mut self, &AwaitingSave { node, kind, since, .. }: &AwaitingSave, cx: &mut task::Context<'_>) {
        if self.journal.take_unwritable() || self.executor.is_late(since) {
            self.restart_limits();
        }
        if kind == ActionKind::Start && self.executor.is_wait(node) {
            let answer = self.executor.start(node);
            self.record_start(answer);
        } else if let Some(event) = self.executor.launch_or_defer(node, kind, cx) {
            self.record(event);
        }
    }

    /// The next action whose entries are saved, and that has not been answered in the meantime.
    fn next_saved(&mut self, cx: &mut task::Context<'_>) -> Option<AwaitingSave> {
        if self.writing.is_empty() {
            self.journal.writes_ended();
        }
        self.saved = self.journal.poll_saved(cx);
        loop {
            // Beginning a wait sends nothing. If it waited for the inbox, each wait of a fan-out would cost a sync.
            let next = self.awaiting_save.pop_front_if(|next| {
                let is_wait = || next.kind == ActionKind::Start && self.executor.is_wait(next.node);
                next.entries <= self.saved && (!self.awaits_inbox || is_wait())
            })?;
            if self.executor.machine.kind(next.node) == Some(next.kind) {
                return Some(next);
            }
        }
    }

    /// Whether no commit is in flight or in doubt, here or in an earlier process.
    fn commits_are_idle(&self) -> bool {
        let mut running = Vec::new();
        for id in self.executor.driver.schedule.running_commits() {
            match self.executor.machine.action(id) {
                Some(action) if action.is_in_doubt() => return false,
                Some(action) if action.state == ActionState::Running => running.push(id),
                _ => {}
            }
        }
        self.executor.driver.commits_are_idle(&running)
    }

    /// Turns a success into a failure if its value would make the journal too large ever to be replayed.
    fn unless_too_large(&mut self, event: LiveEvent) -> LiveEvent {
        let Event::Succeeded { value, .. } = &event.event else { return event };
        let Err(refusal) = self.journal.check_room(value) else { return event };
        // The work has taken effect, so a write must be undone like one with an unknown outcome.
        let may_have_written = self.executor.driver.def(event.node).access() != Access::Read;
        let (error, _) = self.executor.driver.summarize_failure(event.node, refusal.into_step_error());
        self.executor.failure(event.node, error, may_have_written)
    }
}
