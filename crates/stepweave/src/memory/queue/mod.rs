//! Decides who gets memory when there is not enough for all.
//!
//! A run holds memory while it waits for more, so runs could wait for each other for ever. The first three invariants
//! make that rare, and the last two end it.
//!
//! 1. Waiters are ordered by [`Rank`]: what is owed first, and then the oldest account. An account keeps its age, so a
//!    run that has begun goes ahead of those that have not. A run in memory that was owed much stays among the first, or
//!    the replies of a burst of writes would take all that it needs to end. The first waiter is the *head*.
//! 2. A large request is granted only if none waits before it. A small one, or a light run's, waits for no other, and
//!    has a share that large ones cannot take (`Shares::express`).
//! 3. Above half of the heavy share, only the *leader* and those ranked before it may grow. So a hundred replies that
//!    arrive together cannot each take a hundredth: one gets the room to finish. A leader that is quiet loses its lead.
//! 4. An account is *blocked* if all its work waits here. The head is *stuck* if it would not fit even after every
//!    account that is not blocked had ended. Every waiter has the queue reviewed, so that is noticed.
//! 5. A head that stays stuck is refused if it would not fit alone. Otherwise younger blocked accounts make way
//!    ([`deadlock`]).
//!
//! If the head is not stuck, all that keeps it out belongs to runs that go on, and end within their own limits. By 2 no
//! large request takes what they give back, and by 3 a leader holds the head up only while the leader grows. If it is
//! stuck, 5 removes a waiter or grants the head each time. So the head always leaves the queue, and by 1 each waiter
//! becomes the head.

mod deadlock;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::MemoryError;
use super::ledger::{Ledger, Totals};
use super::shares::{Request, UNIT};

/// How often the queue is looked at for what no release can bring about.
pub(super) const REVIEW_INTERVAL: Duration = Duration::from_millis(50);
/// A leader that has not grown for this long is waiting for something else, such as a slow backend.
const LEAD_TIME: Duration = Duration::from_millis(250);

/// A waiter's place in the queue. The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// Nothing is owed to the account, and nothing large has been.
    is_ordinary_run: bool,
    age: u64,
    is_ordinary_request: bool,
    ticket: u64,
}

struct Waiter {
    ledger: Arc<Ledger>,
    request: Request,
    answer: oneshot::Sender<Result<(), MemoryError>>,
}

impl Waiter {
    fn is_light(&self) -> bool {
        self.ledger.held().saturating_add(self.request.bytes) <= self.ledger.totals.shares.light_run
    }
}

struct Leader {
    rank: Rank,
    ledger: Weak<Ledger>,
    grew_at: Instant,
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<Rank, Waiter>,
    /// The last age or ticket that was given out.
    issued: u64,
    leader: Option<Leader>,
    /// The head that was stuck at the last review, and since when it has been.
    stuck: Option<(Rank, Instant)>,
    /// When a waiter last got its turn, or the first one came.
    moved_at: Option<Instant>,
    reviewed_at: Option<Instant>,
}

impl Queue {
    /// Gives the account an age and the reservation a ticket, unless they have them.
    pub fn rank(&mut self, ledger: &Ledger, ticket: &mut u64, request: Request) -> Rank {
        self.issued += 1;
        if ledger.age.load(Relaxed) == 0 {
            ledger.age.store(self.issued, Relaxed);
        }
        if *ticket == 0 {
            *ticket = self.issued;
        }
        Rank {
            is_ordinary_run: !request.is_owed && !ledger.was_owed.load(Relaxed),
            age: ledger.age.load(Relaxed),
            is_ordinary_request: !request.is_owed,
            ticket: *ticket,
        }
    }

    /// Grants a request that is not in the queue, if it is its turn and it fits.
    pub fn try_grant(&mut self, rank: Rank, ledger: &Arc<Ledger>, bytes: usize) -> bool {
        self.waiters.range(..rank).next().is_none() && self.grant_in_turn(rank, ledger, bytes)
    }

    pub fn join(
        &mut self,
        rank: Rank,
        ledger: &Arc<Ledger>,
        request: Request,
    ) -> oneshot::Receiver<Result<(), MemoryError>> {
        if self.waiters.is_empty() {
            self.moved_at = Some(Instant::now());
        }
        let (answer, receiver) = oneshot::channel();
        self.waiters.insert(rank, Waiter { ledger: Arc::clone(ledger), request, answer });
        ledger.totals.waiting.store(self.waiters.len(), SeqCst);
        self.grant_waiters(&ledger.totals);
        if self.waiters.get(&rank).is_some_and(Waiter::is_light) {
            self.review(&ledger.totals);
        }
        receiver
    }

    /// Removes a waiter that no longer wants its answer.
    pub fn leave(&mut self, rank: Rank, totals: &Totals) {
        if self.waiters.remove(&rank).is_some() {
            self.grant_waiters(totals);
        }
    }

    /// Answers a waiter whose time is up.
    pub fn give_up(&mut self, rank: Rank, totals: &Totals) {
        let Some(Waiter { ledger, request, .. }) = self.waiters.get(&rank) else { return };
        let level = if request.is_owed { totals.shares.overdraft } else { totals.shares.heavy };
        let answer = if totals.fits(request.bytes, level) && (request.is_owed || self.is_head(rank)) {
            ledger.add(request.bytes);
            Ok(())
        } else {
            Err(too_large(ledger, *request).unwrap_or(MemoryError::Busy { limit: totals.shares.limit }))
        };
        self.answer(rank, answer);
        self.grant_waiters(totals);
    }

    /// Says that the reservation with this ticket has stopped growing. If it led, its account's others may go on.
    pub fn end_turn(&mut self, ticket: u64, totals: &Totals) {
        if let Some(leader) = self.leader.as_mut().filter(|leader| leader.rank.ticket == ticket) {
            let is_ordinary_run =
                !leader.ledger.upgrade().is_some_and(|ledger| ledger.was_owed.load(Relaxed));
            leader.rank =
                Rank { is_ordinary_run, is_ordinary_request: true, ticket: u64::MAX, ..leader.rank };
            self.grant_waiters(totals);
        }
    }

    /// Grants whatever may be granted now.
    pub fn grant_waiters(&mut self, totals: &Totals) {
        let mut waiters = std::mem::take(&mut self.waiters);
        let head_is_stuck = self.stuck.is_some_and(|(head, _)| waiters.contains_key(&head));
        let mut is_held_up = false;
        let granted = waiters.extract_if(.., |&rank, waiter| {
            let Waiter { ledger, request, .. } = &*waiter;
            if ledger.fits_express(*request) {
                ledger.add(request.bytes);
                return true;
            }
            // A run that can finish gives back what a stuck head needs.
            let has_turn = !is_held_up || (head_is_stuck && ledger.held() >= UNIT);
            let is_granted = has_turn && self.grant_in_turn(rank, ledger, request.bytes);
            is_held_up |= !is_granted;
            is_granted
        });
        for (_, waiter) in granted {
            // A waiter leaves the queue before it drops its receiver.
            let _ = waiter.answer.send(Ok(()));
        }
        self.waiters = waiters;
        totals.waiting.store(self.waiters.len(), SeqCst);
    }

    fn grant_in_turn(&mut self, rank: Rank, ledger: &Arc<Ledger>, bytes: usize) -> bool {
        let totals = &ledger.totals;
        let now = Instant::now();
        if !totals.fits(bytes, totals.shares.open) {
            let must_follow = |leader: &Leader| {
                leader.rank < rank
                    && now.saturating_duration_since(leader.grew_at) < LEAD_TIME
                    && leader.ledger.upgrade().is_some_and(|leader| leader.held() >= UNIT)
            };
            if !totals.fits(bytes, totals.shares.heavy) || self.leader.as_ref().is_some_and(must_follow) {
                return false;
            }
            self.leader = Some(Leader { rank, ledger: Arc::downgrade(ledger), grew_at: now });
        }
        ledger.add(bytes);
        self.moved_at = Some(now);
        true
    }

    fn is_head(&self, rank: Rank) -> bool {
        self.waiters.first_key_value().is_some_and(|(&head, _)| head == rank)
    }

    /// Removes a waiter with this answer. The caller must then call [`grant_waiters`](Self::grant_waiters).
    fn answer(&mut self, rank: Rank, answer: Result<(), MemoryError>) {
        if let Some(waiter) = self.waiters.remove(&rank) {
            let _ = waiter.answer.send(answer);
        }
    }
}

/// The error for a request that would not fit even if its account were the only one.
pub(super) fn too_large(ledger: &Ledger, request: Request) -> Option<MemoryError> {
    let (shares, held) = (&ledger.totals.shares, ledger.held());
    let (needed, capacity) = (held.saturating_add(request.bytes), shares.capacity(held, request));
    (needed > capacity).then_some(MemoryError::TooLarge { needed, capacity, limit: shares.limit })
}
