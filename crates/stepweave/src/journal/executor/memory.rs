//! Makes waiting for memory cost a local run time, and never its outcome.
//!
//! The run's [`Account`] measures how long it has waited. An action whose limit passes gets as much more, and the limits
//! of containers begin afresh, as after any trouble of our own. A run that holds what an older one needs leaves its task.

use std::collections::HashMap;
use std::task;
use std::time::Duration;

use super::Executor;
use crate::context::Role;
use crate::memory::Account;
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

    /// See [`Account::poll_yield`].
    pub fn must_yield_memory(&self, cx: &mut task::Context<'_>, can_yield: bool) -> bool {
        self.memory_waits.account.as_ref().is_some_and(|account| account.poll_yield(cx, can_yield))
    }
}
