//! Decides which work gets a slot, which waits and which is rejected.
//!
//! Invariants, between calls:
//! 1. A waiter's id is in `queue` or in `decisions` until the waiter collects its decision or is removed.
//! 2. `stats.active` counts the slots that are held, and those granted in `decisions`.
//! 3. If a slot is free and the queue is not empty, the rate limit is the cause. The first waiter then has a timer set,
//!    or has been woken to set one. So a pool needs no task of its own.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use slab::Slab;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::WhenFull;
use crate::pool::{PoolStats, Rate, Rejection};

pub(super) type WaiterId = u64;
pub(super) type WatcherId = usize;

pub(super) enum WaitStatus {
    Decided(Result<(), Rejection>),
    /// Poll again when woken, or after this long.
    Waiting(Option<Duration>),
}

/// Why a slot cannot be taken.
enum NoSlot {
    AllTaken,
    /// The rate limit allows the next start after this long.
    RateLimited(Duration),
}

struct Waiter {
    name: String,
    waker: Option<Waker>,
    /// The waiter has set a timer for the rate limit, or has been woken to set one.
    has_timer: bool,
}

pub(super) struct PoolState {
    limit: usize,
    capacity: usize,
    when_full: WhenFull,
    rate: Option<Rate>,
    queue: BTreeMap<WaiterId, Waiter>,
    decisions: BTreeMap<WaiterId, Result<(), Rejection>>,
    next_id: WaiterId,
    stats: PoolStats,
    pub closed: bool,
    /// The wakers of running work, for when it is stopped.
    pub watchers: Slab<Waker>,
    /// The caller wakes these after it has released the lock.
    pub to_wake: SmallVec<[Waker; 2]>,
}

impl PoolState {
    pub fn new(limit: usize, capacity: usize, when_full: WhenFull, rate: Option<Rate>) -> Self {
        Self {
            limit,
            capacity,
            when_full,
            rate,
            queue: BTreeMap::new(),
            decisions: BTreeMap::new(),
            next_id: 0,
            stats: PoolStats::default(),
            closed: false,
            watchers: Slab::new(),
            to_wake: SmallVec::new(),
        }
    }

    pub fn stats(&self) -> PoolStats {
        PoolStats { queued: self.queue.len(), ..self.stats }
    }

    pub fn is_terminated(&self) -> bool {
        self.closed && self.stats.active == 0 && self.queue.is_empty()
    }

    /// Takes a slot if that needs no waiting. Otherwise nothing changes.
    pub fn try_take_slot(&mut self) -> bool {
        !self.closed && self.queue.is_empty() && self.take_slot().is_ok()
    }

    /// Returns `None` if a slot is granted at once, or else the id under which the work `name` waits.
    pub fn request_slot(&mut self, name: &str) -> Result<Option<WaiterId>, Rejection> {
        if self.closed {
            self.stats.rejected += 1;
            return Err(Rejection::ShutDown);
        }
        self.grant_slots();
        if self.try_take_slot() {
            return Ok(None);
        }
        if self.queue.len() >= self.capacity {
            match self.when_full {
                WhenFull::Wait => {}
                WhenFull::DropOldest => {
                    self.decide_first(Err(Rejection::Displaced));
                }
                WhenFull::Reject => {
                    self.stats.rejected += 1;
                    return Err(Rejection::Full);
                }
            }
        }
        self.next_id += 1;
        self.queue.insert(self.next_id, Waiter { name: name.to_owned(), waker: None, has_timer: false });
        self.grant_slots();
        Ok(Some(self.next_id))
    }

    pub fn poll_waiter(&mut self, waiter_id: WaiterId, waker: &Waker) -> WaitStatus {
        let next_token = self.grant_slots();
        let is_first = self.queue.first_key_value().is_some_and(|(&first, _)| first == waiter_id);
        let Some(waiter) = self.queue.get_mut(&waiter_id) else {
            return WaitStatus::Decided(
                self.decisions.remove(&waiter_id).expect("a waiter is queued or decided"),
            );
        };
        waiter.waker = Some(waker.clone());
        waiter.has_timer = is_first && next_token.is_some();
        WaitStatus::Waiting(next_token.filter(|_| is_first))
    }

    /// Removes a waiter that has given up, and frees its slot if one had been granted.
    pub fn remove_waiter(&mut self, waiter_id: WaiterId) {
        self.queue.remove(&waiter_id);
        if self.decisions.remove(&waiter_id) == Some(Ok(())) {
            self.stats.active -= 1;
        }
        self.grant_slots();
    }

    pub fn overrun(&mut self) {
        self.stats.overrunning += 1;
    }

    pub fn release(&mut self, overran: bool) {
        self.stats.overrunning -= usize::from(overran);
        self.stats.active -= 1;
        self.stats.completed += 1;
        if !self.queue.is_empty() {
            self.grant_slots();
        }
    }

    /// Closes the pool, wakes running work and rejects every waiter. Returns the waiters' names.
    pub fn stop(&mut self) -> Vec<String> {
        self.closed = true;
        self.to_wake.extend(self.watchers.iter().map(|(_, waker)| waker.clone()));
        std::iter::from_fn(|| self.decide_first(Err(Rejection::ShutDown))).collect()
    }

    /// Grants slots to as many waiters as it can. If only the rate limit stops the next, returns for how long.
    fn grant_slots(&mut self) -> Option<Duration> {
        while !self.queue.is_empty() {
            match self.take_slot() {
                Ok(()) => {
                    self.decide_first(Ok(()));
                }
                Err(NoSlot::AllTaken) => return None,
                Err(NoSlot::RateLimited(wait)) => {
                    let first = self.queue.values_mut().next()?;
                    if !std::mem::replace(&mut first.has_timer, true)
                        && let Some(waker) = first.waker.take()
                    {
                        self.to_wake.push(waker);
                    }
                    return Some(wait);
                }
            }
        }
        None
    }

    fn take_slot(&mut self) -> Result<(), NoSlot> {
        if self.stats.active >= self.limit {
            return Err(NoSlot::AllTaken);
        }
        if let Some(rate) = &mut self.rate {
            rate.take(Instant::now()).map_err(NoSlot::RateLimited)?;
        }
        self.stats.active += 1;
        Ok(())
    }

    /// Takes the first waiter off the queue with this decision, and returns its name.
    fn decide_first(&mut self, decision: Result<(), Rejection>) -> Option<String> {
        let (waiter_id, waiter) = self.queue.pop_first()?;
        self.stats.rejected += u64::from(decision.is_err());
        self.decisions.insert(waiter_id, decision);
        if let Some(waker) = waiter.waker {
            self.to_wake.push(waker);
        }
        Some(waiter.name)
    }
}
