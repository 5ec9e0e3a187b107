//! Wakes a local run's sleeping actions, and begins its time limits afresh when it has been held up.
//!
//! Invariants:
//! 1. A wait for a signal times out only once the store has closed its name and has no value for it. The store
//!    does not close it during an outage, or after one that the run has not seen.
//! 2. No action begins while any that is due has yet to be woken, and none is launched while the store may have a signal
//!    that the run has not seen. So nothing is sent that the end of a wait would have stopped.

use std::collections::BTreeSet;
use std::task::{self, Poll};
use std::time::Duration;

use super::{LocalLoop, Signal};
use crate::journal::entry::Event;
use crate::journal::executor::{Executor, LiveEvent, Suspension};
use crate::journal::machine::{ActionState, MachineState, SignalChange, Stage};
use crate::moment::Moment;
use crate::policy::LONGEST_PAUSE_IN_TASK;
use crate::schedule::{NodeId, ROOT};
use crate::status::Status;

/// How long a timeout is put off at a time while the process is stopping. It is long enough for the run to park.
const WHILE_STOPPING: Duration = LONGEST_PAUSE_IN_TASK.saturating_mul(2);

impl LocalLoop<'_, '_> {
    /// Takes up the actions that a replay has left unanswered. `has_run_before` says that the journal was not empty.
    pub(super) fn take_up(&mut self, has_run_before: bool) {
        let machine = &self.executor.machine;
        let actions = machine.unanswered().filter_map(|id| Some((id, machine.action(id)?)));
        let mut awake = Vec::from_iter(
            actions.filter(|(_, action)| action.state != ActionState::Asleep || action.is_withdrawn),
        );
        awake.sort_unstable_by_key(|&(id, action)| (action.stage != Stage::Woken, id));
        self.queue.extend(awake.into_iter().map(|(id, _)| id));
        // Whether a run that was asleep is late is judged when each action wakes.
        if !self.queue.is_empty() && (has_run_before || self.executor.is_late(Moment::START)) {
            self.restart_limits();
        }
        for name in self.executor.machine.awaited_signals() {
            self.change_signals(SignalChange::Open(name));
        }
        self.pass_on_signal_changes();
    }

    /// Takes one signal, or wakes one action that is due. Gives false if there is none, or the store has yet to answer.
    pub(super) fn wake_next(&mut self, cx: &mut task::Context<'_>) -> bool {
        if self.executor.machine.has_sleepers() {
            self.collect_due();
        }
        if self.awaits_inbox || self.executor.machine.awaits_signals() {
            match self.journal.poll_signal(cx) {
                Poll::Ready(Some(signal)) => {
                    self.deliver(&signal);
                    return true;
                }
                Poll::Ready(None) => {
                    self.awaits_inbox = false;
                    if self.journal.take_postponed_timeouts() {
                        self.put_back_timeouts();
                        return true;
                    }
                }
                Poll::Pending => {
                    self.awaits_inbox = true;
                    return false;
                }
            }
        }
        let Some(id) = self.due.pop_front() else { return false };
        match self.executor.machine.action(id) {
            Some(action) if action.stage == Stage::Waiting => self.end_wait(id, None),
            Some(action) => {
                self.restart_if_late(action.ready_at);
                self.queue.push_back(id);
            }
            None => {}
        }
        true
    }

    /// Takes every action that is due, and closes each signal's name that no step will wait for any longer.
    fn collect_due(&mut self) {
        let now = self.executor.driver.now();
        self.make_up_for_outages(now);
        let mut names = BTreeSet::new();
        while let Some(id) = self.executor.machine.take_due(now) {
            self.due.push_back(id);
            names.extend(self.executor.machine.signal_of(id).map(str::to_owned));
        }
        for name in names {
            let machine = &self.executor.machine;
            let is_asleep = |id| machine.action(id).is_some_and(|action| action.state == ActionState::Asleep);
            if !machine.waits_for(&name).any(is_asleep) {
                self.journal.close_at_timeout(name);
                self.awaits_inbox = true;
            }
        }
    }

    /// Gives more time to the waits that are due, if an outage may have kept their signals out.
    fn make_up_for_outages(&mut self, now: Moment) {
        let overdue = self.executor.machine.overdue_signal_waits(now);
        if overdue.is_empty() {
            return;
        }
        let outages = self.journal.outages();
        let mut has_restarted = false;
        for id in overdue {
            let Executor { machine, driver, .. } = &mut *self.executor;
            let name = machine.signal_of(id).map(str::to_owned);
            if outages.is_stopping {
                machine.postpone(&driver.schedule, id, now.after(Some(WHILE_STOPPING)));
            } else if let Some(extended) = machine.extension(&driver.schedule, id, now, &outages.past) {
                // The wait will not end late, so nothing else would begin the timeouts around it afresh.
                if !std::mem::replace(&mut has_restarted, true) {
                    self.restart_limits();
                }
                self.record(LiveEvent::new(id, extended));
            } else {
                continue;
            }
            // The name may have been closed just before the outage.
            if let Some(name) = name {
                self.change_signals(SignalChange::Open(name));
            }
        }
    }

    /// Puts the waits that were about to time out back to sleep, so that they are judged again.
    fn put_back_timeouts(&mut self) {
        let machine = &mut self.executor.machine;
        self.due.retain(|&id| {
            let is_for_signal = machine.signal_of(id).is_some();
            if is_for_signal {
                machine.set_state(id, ActionState::Asleep);
            }
            !is_for_signal
        });
    }

    fn deliver(&mut self, Signal { name, value }: &Signal) {
        // The end of one wait may stop the next.
        loop {
            let Some(id) = self.executor.machine.waits_for(name).next() else { return };
            self.end_wait(id, Some(value.clone()));
        }
    }

    fn end_wait(&mut self, id: NodeId, value: Option<String>) {
        if let Some(action) = self.executor.machine.action(id) {
            self.restart_if_late(action.ready_at);
        }
        self.record(LiveEvent::new(id, Event::Woke { value }));
        let ended = self.executor.end_wait(id);
        self.record(ended);
    }

    pub(super) fn pass_on_signal_changes(&mut self) {
        let executor = &mut *self.executor;
        let is_over = |state| matches!(state, MachineState::Ended(status) if status != Status::Stuck);
        if executor.driver.plan.has_waits && !is_over(executor.machine.state()) {
            for change in executor.machine.take_signal_changes(&executor.driver.schedule) {
                self.change_signals(change);
            }
            for (rounds, name) in self.executor.machine.take_dropped_signals() {
                if self.executor.driver.record().is_signal_only_for_rounds(rounds, &name) {
                    self.journal.forget_signal(name);
                }
            }
            self.pass_on_expiry();
        }
    }

    /// The store must refuse signals for a run that has expired, also while the run has no task that could say so.
    fn pass_on_expiry(&mut self) {
        let driver = &self.executor.driver;
        if driver.def(ROOT).expires().is_none() {
            return;
        }
        let expiry = if driver.schedule.may_be_committed() { Moment::NEVER } else { driver.expiry(ROOT) };
        if self.expiry.replace(expiry) != Some(expiry) {
            self.journal.set_expiry((expiry != Moment::NEVER).then(|| expiry.since(Moment::START)));
        }
    }

    fn change_signals(&mut self, change: SignalChange) {
        self.journal.change_signals(change);
        self.awaits_inbox = true;
    }

    pub(super) fn restart_if_late(&mut self, ready_at: Moment) {
        if self.executor.is_late(ready_at) {
            self.restart_limits();
        }
    }

    /// The entry is appended with the next one, so a run that is restarted again and again without getting any further
    /// adds nothing to its journal.
    pub(super) fn restart_limits(&mut self) {
        if self.executor.has_limits_to_restart() {
            self.unwritten_restart = Some(self.executor.apply(LiveEvent::new(ROOT, Event::Resumed)));
        }
    }

    /// Puts back the writes under way, which the caller has just found to be unsent.
    fn put_back_writes(&mut self) {
        self.is_yielding = true;
        for id in BTreeSet::from_iter(self.writing.iter().copied()) {
            let paused =
                self.executor.put_back_write(id).expect("no step has been polled since it was found unsent");
            self.record(paused);
        }
    }

    /// Why the run can leave its task, if it can.
    pub(super) fn suspension(&mut self, cx: &mut task::Context<'_>) -> Option<Suspension> {
        // Reads that are cut off are sent again, as after a crash.
        let must_yield = self.is_yielding || self.executor.must_yield_memory(cx, &self.writing);
        if must_yield && !self.writing.is_empty() {
            self.put_back_writes();
            cx.waker().wake_by_ref();
            return None;
        } else if self.saved < self.appended || self.awaits_inbox {
            return None;
        } else if must_yield {
            return Some(Suspension::Closing);
        }
        match self.executor.machine.state() {
            MachineState::Deferred => Some(Suspension::Closing),
            MachineState::Asleep(due) if due.since(self.executor.driver.now()) > LONGEST_PAUSE_IN_TASK => {
                Some(Suspension::Parked {
                    wake_at: (due != Moment::NEVER).then(|| due.since(Moment::START)),
                    signals: self.executor.machine.awaited_signals(),
                })
            }
            _ => None,
        }
    }
}
