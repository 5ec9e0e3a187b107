//! One run's share in a budget.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task;
use std::time::Duration;

use tokio::time::Instant;

use super::ledger::Ledger;
use super::queue::REVIEW_INTERVAL;
use super::{MemoryBudget, MemoryError, Reservation, Wait};
use crate::context::{Context, Role};

/// What one run holds of a budget. Clones are the same account.
///
/// A run gets its account as one of its [values](crate::RunOptions::value), so the flows that it runs share it. Whoever
/// starts the run may charge it too, as for the request's body or the run's journal.
#[derive(Clone)]
pub struct Account(pub(super) Arc<Ledger>);

impl Account {
    /// An account for a run whose time limits go on while it waits for memory.
    pub fn new(budget: &MemoryBudget) -> Self {
        Self(Arc::new(Ledger::new(Arc::clone(&budget.0), false)))
    }

    /// An account for a run with a local journal. Its reservations wait for as long as it takes, and its time limits
    /// make up for that. If it holds memory that an older run needs, the run is suspended and not rejected.
    pub fn stored(budget: &MemoryBudget) -> Self {
        Self(Arc::new(Ledger::new(Arc::clone(&budget.0), true)))
    }

    /// The account of the run that this work is part of, if it has one.
    #[inline]
    pub fn of(cx: &Context) -> Option<&Self> {
        cx.value()
    }

    /// The budget that the account is with.
    pub fn budget(&self) -> MemoryBudget {
        MemoryBudget(Arc::clone(&self.0.totals))
    }

    /// Whether it was made by [`stored`](Self::stored).
    pub fn is_stored(&self) -> bool {
        self.0.is_stored
    }

    /// The bytes of all its reservations.
    pub fn held(&self) -> usize {
        self.0.held()
    }

    /// How much more it could be given if no other run held anything.
    pub fn room(&self) -> usize {
        self.0.totals.shares.heavy.saturating_sub(self.held())
    }

    /// A reservation of nothing, to be grown.
    #[inline]
    pub fn reservation(&self) -> Reservation {
        Reservation::empty(self.clone())
    }

    /// Reserves memory that is about to be allocated; see [`Reservation::grow`].
    ///
    /// # Errors
    ///
    /// If the memory cannot be had in time, or at all.
    pub async fn reserve(&self, bytes: usize, wait: Wait) -> Result<Reservation, MemoryError> {
        let mut reservation = self.reservation();
        reservation.grow(bytes, wait).await?;
        Ok(reservation)
    }

    /// Counts memory that exists already. This never waits or fails, and may take the budget past its limit.
    #[inline]
    pub fn charge(&self, bytes: usize) -> Reservation {
        let mut reservation = self.reservation();
        reservation.charge(bytes);
        reservation
    }

    /// Says that one of the run's calls is under way, until the guard is dropped. While one is that does not wait for
    /// memory, the run may still give some back, so it is not taken to be deadlocked. Guards must not be nested.
    #[inline]
    pub fn working(&self) -> Working<'_> {
        self.0.working.fetch_add(1, Relaxed);
        Working(&self.0)
    }

    /// Says that this attempt of a write sends nothing until the guard is dropped. A stored run can then give up its
    /// memory while the attempt waits for more, and make the attempt later.
    pub fn unsent<'a>(&'a self, cx: &'a Context) -> Option<Unsent<'a>> {
        (self.0.is_stored && cx.role == Role::Work && !cx.follows_unknown_outcome).then(|| {
            self.0.unsent().push(cx.clone());
            Unsent(&self.0, cx)
        })
    }

    /// The number of the step's attempt that is [unsent](Self::unsent), if it has one.
    pub(crate) fn unsent_attempt(&self, step: &Context) -> Option<u32> {
        self.0.unsent().iter().find(|cx| is_same_step(cx, step)).map(|cx| cx.attempt)
    }

    /// Counts time that the run has lost to others in another way, as if it had waited for memory.
    pub(crate) fn add_wait(&self, time: Duration) {
        self.0.clock().add_time(time);
        self.0.has_waited.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn has_waited(&self) -> bool {
        self.0.has_waited.load(Relaxed)
    }

    /// For how long in all any of its reservations has waited.
    #[inline]
    pub fn waited(&self) -> Duration {
        if self.0.has_waited.load(Relaxed) { self.0.clock().total() } else { Duration::ZERO }
    }

    /// How much more time a stored run's work gets when its limit passes, if any. `credited` is how much of
    /// [`waited`](Self::waited) came before the work or has been made up for, and is moved on.
    pub(crate) fn time_owed(&self, credited: &mut Duration) -> Option<Duration> {
        let clock = self.0.clock();
        let waited = clock.total();
        let owed = waited.saturating_sub(std::mem::replace(credited, waited));
        (self.0.is_stored && (clock.waiters > 0 || !owed.is_zero())).then(|| owed.max(REVIEW_INTERVAL))
    }

    pub(crate) fn has_waited_since(&self, instant: Instant) -> bool {
        let clock = self.0.clock();
        clock.waiters > 0 || clock.changed_at.is_some_and(|ended| ended > instant)
    }

    /// Whether a stored run is asked to leave its task, so that others can have its memory. If not, the task is woken
    /// when it is. Only a run that says that it `can_yield` is asked.
    pub fn poll_yield(&self, cx: &mut task::Context<'_>, can_yield: bool) -> bool {
        if !self.0.has_waited.load(Relaxed) {
            return false;
        }
        self.0.yield_waker.register(cx.waker());
        self.0.can_yield.store(can_yield, SeqCst);
        if !can_yield {
            self.0.must_yield.store(false, SeqCst);
        }
        self.0.must_yield.load(SeqCst)
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").field("held", &self.held()).finish_non_exhaustive()
    }
}

/// The guard of [`Account::working`].
#[must_use]
pub struct Working<'a>(&'a Ledger);

impl Drop for Working<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.working.fetch_sub(1, Relaxed);
    }
}

/// The guard of [`Account::unsent`].
#[must_use]
pub struct Unsent<'a>(&'a Ledger, &'a Context);

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        let mut unsent = self.0.unsent();
        let index = unsent.iter().position(|cx| is_same_step(cx, self.1) && cx.attempt == self.1.attempt);
        let removed = index.map(|index| unsent.swap_remove(index));
        drop(unsent);
        drop(removed);
    }
}

fn is_same_step(a: &Context, b: &Context) -> bool {
    Arc::ptr_eq(&a.run, &b.run) && a.spec == b.spec && a.step() == b.step()
}
