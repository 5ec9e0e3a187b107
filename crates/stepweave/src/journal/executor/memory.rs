//! Makes waiting for memory cost a local run time, and never its outcome.
//!
//! The run's [`Account`] measures how long it has waited. An action whose limit passes gets as much more, and the limits
//! of containers begin afresh, as after any trouble of our own. A run that holds what an older one needs leaves its task.
//! Its writes that still wait for the memory to be sent are put back first, as pauses of no length.

use std::collections::{HashMap, HashSet};
use std::task;
use std::time::Duration;

use super::{Executor, LiveEvent};
use crate::context::Role;
use crate::heavy::take_queued_at;
use crate::journal::codec::save_error;
use crate::journal::entry::{Event, Pause, due_micros};
use crate::journal::machine::{ActionKind, Sent};
use crate::memory::{Account, MemoryError};
use crate::moment::Moment;
use crate::run::Driver;
use crate::schedule::NodeId;

/// Waits that add up to less than this do not begin the limits afresh.
const LEAST_NOTED_WAIT: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct MemoryWaits {
    /// Set only if it is a [stored](Account::stored) one.
    account: Option<Account>,
    /// For each running action, how much of the run's waiting came before it or has been made up for, unless none.
    credited: HashMap<NodeId, Duration>,
    /// The same for the containers.
    credited_to_containers: Duration,
}

impl MemoryWaits {
    pub fn of(driver: &Driver<'_>) -> Self {
        let account = driver.run.value::<Account>().filter(|account| account.is_stored()).cloned();
        Self { account, ..Self::default() }
    }

    fn waited(&self) -> Duration {
        self.account.as_ref().map_or(Duration::ZERO, Account::waited)
    }

    pub fn launched(&mut self, id: NodeId) {
        let waited = self.waited();
        if !waited.is_zero() {
            self.credited.insert(id, waited);
        }
    }

    pub fn ended(&mut self, id: NodeId) {
        if !self.credited.is_empty() {
            self.credited.remove(&id);
        }
    }
}

impl Executor<'_> {
    /// Gives an action whose limit has passed the time that the run has waited meanwhile. Returns false if there is none.
    pub(super) fn make_up_for_memory(&mut self, id: NodeId) -> bool {
        let waits = &mut self.memory_waits;
        let account = waits.account.as_ref().filter(|account| !account.waited().is_zero());
        let Some(account) = account.filter(|_| self.driver.jobs.limit(id).is_some()) else { return false };
        let Some(owed) = account.time_owed(waits.credited.entry(id).or_default()) else { return false };
        // A flow's `expires` is a time on the wall clock, and bounds all forward work up to the point of no return.
        let expires =
            self.driver.jobs.role(id) != Some(Role::Undo) && !self.driver.schedule.may_be_committed();
        let expiry = if expires { self.driver.expiry(id) } else { Moment::NEVER };
        let now = self.driver.now();
        let later = now.after(Some(owed)).min(expiry);
        if later <= now {
            return false;
        }
        self.driver.jobs.extend(id, later);
        self.machine.set_due(id, later);
        true
    }

    /// Whether the run has waited for memory since this last gave true.
    pub fn take_memory_delay(&mut self) -> bool {
        let waits = &mut self.memory_waits;
        let waited = waits.waited();
        let has_waited = waited.saturating_sub(waits.credited_to_containers) >= LEAST_NOTED_WAIT;
        if has_waited {
            waits.credited_to_containers = waited;
        }
        has_waited
    }

    /// Gives the running actions the time for which this poll has waited for a thread, behind other runs' heavy work. A
    /// write whose reply has come meanwhile would otherwise time out, with an unknown outcome.
    pub fn make_up_for_thread(&mut self) {
        let Some(queued_at) = take_queued_at() else { return };
        let waits = &mut self.memory_waits;
        let time = queued_at.elapsed();
        // A limit that had passed already is what woke the run.
        let due = self.machine.next_due().and_then(|due| due.instant(self.driver.run.origin));
        if let Some(account) = &waits.account
            && time >= LEAST_NOTED_WAIT
            && due.is_some_and(|due| due > queued_at)
        {
            account.add_wait(time);
            // Lanes can be busy for ever, and a deadline must still pass.
            waits.credited_to_containers += time;
        }
    }

    /// See [`Account::poll_yield`]. The run can yield if none of the nodes that are `writing` has sent anything.
    pub fn must_yield_memory(&self, cx: &mut task::Context<'_>, writing: &HashSet<NodeId>) -> bool {
        let account = self.memory_waits.account.as_ref().filter(|account| account.has_waited());
        let can_yield = || writing.iter().all(|&id| self.unsent_attempt(id).is_some());
        account.is_some_and(|account| account.poll_yield(cx, can_yield()))
    }

    /// The number of the write's attempt, if that has yet to send anything and no other may have been applied.
    fn unsent_attempt(&self, id: NodeId) -> Option<u32> {
        let action = self.machine.action(id)?;
        let is_certain = action.kind == ActionKind::Start
            && action.sent == Sent::No
            && self.progress(id, Role::Work)?.summary().has_lone_attempt();
        let account = self.memory_waits.account.as_ref().filter(|_| is_certain)?;
        account.unsent_attempt(&self.driver.record().context(id))
    }

    /// Stops a write that has sent nothing. The event has the same attempt made again, and uses up no retry.
    pub fn put_back_write(&mut self, id: NodeId) -> Option<LiveEvent> {
        let attempt = self.unsent_attempt(id)?;
        let limit = self.memory_waits.account.as_ref()?.budget().limit();
        let summary = self.progress(id, Role::Work)?.summary();
        let error = summary.last_error.unwrap_or_else(|| MemoryError::Busy { limit }.into_step_error());
        let error = if summary.has_sent { error.after_sent_attempt() } else { error };
        self.driver.jobs.stop(id);
        self.memory_waits.ended(id);
        let pause = Pause {
            until_us: due_micros(self.driver.now()),
            attempt: attempt - 1,
            used_us: self.pauses.get(&id).map_or(0, |last| last.pause.used_us),
            error: save_error(self.codec, &error),
            outcome_unknown: false,
            follows_unknown_outcome: false,
            was_cut_off: self.was_cut_off(id),
        };
        Some(LiveEvent { error: Some(error), ..LiveEvent::new(id, Event::Paused(pause)) })
    }
}
