//! The counts behind a budget and its accounts.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::queue::Queue;
use super::shares::{Request, Shares, UNIT};
use crate::context::Context;

/// What all the accounts of one budget share.
pub(super) struct Totals {
    pub shares: Shares,
    /// It is signed because one thread may subtract what another has yet to add.
    units: AtomicIsize,
    /// The length of the queue, so that a release need not lock an empty one.
    pub waiting: AtomicUsize,
    pub waits: AtomicU64,
    pub rejected: AtomicU64,
    pub pressure: Notify,
    queue: Mutex<Queue>,
}

impl Totals {
    pub fn new(limit: usize) -> Self {
        Self {
            shares: Shares::of(limit),
            units: AtomicIsize::new(0),
            waiting: AtomicUsize::new(0),
            waits: AtomicU64::new(0),
            rejected: AtomicU64::new(0),
            pressure: Notify::new(),
            queue: Mutex::default(),
        }
    }

    #[inline]
    pub fn used(&self) -> usize {
        usize::try_from(self.units.load(SeqCst)).unwrap_or(0).saturating_mul(UNIT)
    }

    #[inline]
    pub fn fits(&self, bytes: usize, level: usize) -> bool {
        level == usize::MAX || self.used().saturating_add(bytes) <= level
    }

    pub fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The counts of one account.
pub(super) struct Ledger {
    pub totals: Arc<Totals>,
    pub is_stored: bool,
    held: AtomicUsize,
    /// The account's place in the order in which accounts first came to the queue. It is 0 until then.
    pub age: AtomicU64,
    /// How many of the run's calls are under way, including those that wait for memory.
    pub working: AtomicUsize,
    /// The run has been found to need more than the budget has.
    pub was_too_large: AtomicBool,
    /// The run is in memory, and has been owed a large amount, as for a write's reply. It gives that back only by
    /// ending, so all that it asks for afterwards ranks with what is owed.
    pub was_owed: AtomicBool,
    pub has_waited: AtomicBool,
    clock: Mutex<WaitClock>,
    pub can_yield: AtomicBool,
    pub must_yield: AtomicBool,
    pub yield_waker: AtomicWaker,
    /// The attempts that have said that they have [sent nothing yet](super::Account::unsent).
    unsent: Mutex<Vec<Context>>,
}

/// Measures the time during which any of an account's reservations waits.
#[derive(Default)]
pub(super) struct WaitClock {
    pub waiters: usize,
    /// When the first waiter came, or the last one left.
    pub changed_at: Option<Instant>,
    earlier: Duration,
}

impl WaitClock {
    pub fn add_waiter(&mut self) {
        if self.waiters == 0 {
            self.changed_at = Some(Instant::now());
        }
        self.waiters += 1;
    }

    pub fn remove_waiter(&mut self) {
        if self.waiters == 1 {
            self.earlier = self.total();
            self.changed_at = Some(Instant::now());
        }
        self.waiters -= 1;
    }

    pub fn add_time(&mut self, time: Duration) {
        self.earlier += time;
    }

    pub fn total(&self) -> Duration {
        let since = self.changed_at.filter(|_| self.waiters > 0);
        self.earlier + since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl Ledger {
    pub fn new(totals: Arc<Totals>, is_stored: bool) -> Self {
        Self {
            totals,
            is_stored,
            held: AtomicUsize::new(0),
            age: AtomicU64::new(0),
            working: AtomicUsize::new(0),
            was_too_large: AtomicBool::new(false),
            was_owed: AtomicBool::new(false),
            has_waited: AtomicBool::new(false),
            clock: Mutex::default(),
            can_yield: AtomicBool::new(false),
            must_yield: AtomicBool::new(false),
            yield_waker: AtomicWaker::new(),
            unsent: Mutex::default(),
        }
    }

    #[inline]
    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// Whether a request may be granted ahead of the queue. Threads that ask together may all be told so, which exceeds
    /// the level by one small request for each.
    #[inline]
    pub fn fits_express(&self, request: Request) -> bool {
        let level = self.totals.shares.express(self.held(), request);
        level.is_some_and(|level| self.totals.fits(request.bytes, level))
    }

    #[inline]
    pub fn add(&self, bytes: usize) {
        let before = self.held.fetch_add(bytes, Relaxed);
        let units = (before + bytes) / UNIT - before / UNIT;
        if units > 0 {
            self.totals.units.fetch_add(units as isize, SeqCst);
        }
    }

    /// Gives memory back, and lets waiters have it. The queue must not be locked.
    #[inline]
    pub fn release(&self, bytes: usize) {
        let before = self.held.fetch_sub(bytes, Relaxed);
        let units = before / UNIT - (before - bytes) / UNIT;
        if units > 0 {
            // A new waiter counts itself before it reads the use. So either it sees this release, or it is seen here.
            self.totals.units.fetch_sub(units as isize, SeqCst);
            if self.totals.waiting.load(SeqCst) > 0 {
                self.totals.queue().grant_waiters(&self.totals);
            }
        }
    }

    pub fn unsent(&self) -> MutexGuard<'_, Vec<Context>> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clock(&self) -> MutexGuard<'_, WaitClock> {
        self.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
