//! Finds runs that wait for each other's memory, and chooses which of them make way.
//!
//! The cheapest remedy comes first. A run in memory is rejected, the youngest first. A stored run is asked to yield,
//! which costs it only time. Then a head that must not fail goes past the limit. Only if even that is not enough is a
//! stored run or a write's reply refused.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use tokio::time::Instant;

use super::{Queue, REVIEW_INTERVAL, Rank, too_large};
use crate::memory::MemoryError;
use crate::memory::ledger::{Ledger, Totals};
use crate::memory::shares::UNIT;

/// For how long the head must be stuck. An account also looks blocked for a moment between two of its steps.
const GRACE: Duration = Duration::from_millis(400);
/// If the queue has not moved for this long, the runs that hold the memory may be waiting for something that a waiter
/// holds, such as a pool's slot or a backend's only thread.
const STALL: Duration = Duration::from_secs(10);

/// An account that has waiters.
struct Waiting {
    ledger: Arc<Ledger>,
    ranks: Vec<Rank>,
    held: usize,
    is_owed: bool,
    is_light: bool,
}

impl Waiting {
    fn is_blocked(&self) -> bool {
        self.ranks.len() >= self.ledger.working.load(Relaxed)
    }

    fn can_make_way(&self) -> bool {
        !self.is_owed && (!self.ledger.is_stored || self.ledger.can_yield.load(SeqCst))
    }

    fn ask_to_yield(&self) {
        self.ledger.must_yield.store(true, SeqCst);
        self.ledger.yield_waker.wake();
    }
}

impl Queue {
    /// Does what only the passing of time calls for. Every waiter calls this, and one call in each interval does the work.
    pub fn review(&mut self, totals: &Totals) {
        let now = Instant::now();
        if self.reviewed_at.is_some_and(|last| now.saturating_duration_since(last) < REVIEW_INTERVAL / 2) {
            return;
        }
        self.reviewed_at = Some(now);
        self.grant_waiters(totals);
        self.clear_light_share(totals);
        let has_stalled = self.moved_at.is_some_and(|moved| now.saturating_duration_since(moved) >= STALL);
        let mut blocked = self.accounts();
        blocked.retain(|account| has_stalled || account.is_blocked());
        let was_stuck = self.check_head(&blocked, now, totals);
        if has_stalled && !was_stuck {
            self.moved_at = Some(now);
            let stored = blocked.iter().filter(|account| account.ledger.is_stored && account.can_make_way());
            stored.for_each(Waiting::ask_to_yield);
        }
        self.grant_waiters(totals);
    }

    /// The accounts that wait, in the order in which they make way. Those that are yielding already are left out.
    fn accounts(&self) -> Vec<Waiting> {
        let mut by_age = BTreeMap::new();
        for (&rank, waiter) in
            self.waiters.iter().filter(|(_, waiter)| !waiter.ledger.must_yield.load(SeqCst))
        {
            let account = by_age.entry(Reverse(rank.age)).or_insert_with(|| Waiting {
                ledger: Arc::clone(&waiter.ledger),
                ranks: Vec::new(),
                held: waiter.ledger.held() / UNIT * UNIT,
                is_owed: false,
                is_light: true,
            });
            account.ranks.push(rank);
            account.is_owed |= waiter.request.is_owed;
            account.is_light &= waiter.is_light();
        }
        let mut accounts = Vec::from_iter(by_age.into_values());
        accounts.sort_by_cached_key(|Waiting { ledger, is_owed, is_light, .. }| {
            (*is_owed, ledger.is_stored, ledger.was_owed.load(Relaxed), *is_light)
        });
        accounts
    }

    /// Every run is light at first. Those that turned out heavy, and now wait, must not keep the light runs' share.
    fn clear_light_share(&mut self, totals: &Totals) {
        let light = self.waiters.values().filter(|waiter| waiter.is_light());
        let needed: usize = light.map(|waiter| waiter.request.bytes).sum();
        if needed > 0 {
            let accounts = self.accounts();
            let just_begun =
                |account: &&Waiting| !account.is_light && account.held <= 4 * totals.shares.light_run;
            let excess = totals.used().saturating_add(needed).saturating_sub(totals.shares.limit);
            self.make_way(accounts.iter().filter(just_begun), excess, totals);
        }
    }

    /// Notes whether the head is stuck, and acts if it has been for long enough. Returns whether it is stuck.
    fn check_head(&mut self, blocked: &[Waiting], now: Instant, totals: &Totals) -> bool {
        let earlier = self.stuck.take();
        let Some((&rank, head)) = self.waiters.first_key_value() else { return false };
        let (ledger, request) = (Arc::clone(&head.ledger), head.request);
        let needed = blocked.iter().map(|account| account.held).sum::<usize>().saturating_add(request.bytes);
        let excess = needed.saturating_sub(totals.shares.ceiling(ledger.held(), request));
        if excess == 0 {
            return false;
        }
        let since = earlier.filter(|&(earlier, _)| earlier == rank).map_or(now, |(_, since)| since);
        let is_due = now.saturating_duration_since(since) >= GRACE;
        self.stuck = Some((rank, if is_due { now } else { since }));
        if !is_due {
            return true;
        }

        let is_own = |account: &&Waiting| Arc::ptr_eq(&account.ledger, &ledger);
        let others = || blocked.iter().filter(|account| !is_own(account) && account.held > 0);
        let busy = MemoryError::Busy { limit: totals.shares.limit };
        if let Some(error) =
            too_large(&ledger, request).filter(|_| blocked.iter().any(|account| is_own(&account)))
        {
            ledger.was_too_large.store(true, Relaxed);
            self.answer(rank, Err(error));
        } else if self.make_way(others(), excess, totals) {
            // Their memory comes back as their runs end.
        } else if !request.is_owed && !ledger.is_stored {
            self.answer(rank, Err(busy));
        } else if totals.fits(request.bytes, totals.shares.overdraft) {
            ledger.add(request.bytes);
            self.answer(rank, Ok(()));
        } else if let Some(youngest) = others().next().filter(|_| needed > totals.shares.overdraft) {
            youngest.ranks.iter().for_each(|&rank| self.answer(rank, Err(busy)));
        }
        true
    }

    /// Has accounts make way, until they hold `needed` bytes together. Returns whether any did.
    fn make_way<'a>(
        &mut self,
        accounts: impl Iterator<Item = &'a Waiting>,
        needed: usize,
        totals: &Totals,
    ) -> bool {
        let mut freed = 0;
        for account in accounts.filter(|account| account.held > 0 && account.can_make_way()) {
            if freed >= needed {
                break;
            }
            freed += account.held;
            if account.ledger.is_stored {
                account.ask_to_yield();
                continue;
            }
            for &rank in &account.ranks {
                self.answer(rank, Err(MemoryError::Busy { limit: totals.shares.limit }));
            }
        }
        freed > 0
    }
}
