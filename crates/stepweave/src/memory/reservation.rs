//! Memory that an account holds, and the ways to ask for more.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::ledger::Ledger;
use super::queue::{REVIEW_INTERVAL, Rank, too_large};
use super::shares::Request;
use super::{Account, MemoryError};
use crate::context::Context;

/// How long work that has no time limit waits.
const DEFAULT_WAIT: Duration = Duration::from_secs(30);

/// How a reservation waits. One of a [stored](Account::stored) account has no time limit.
#[derive(Debug, Clone, Copy)]
pub struct Wait {
    deadline: Option<Instant>,
    is_owed: bool,
}

impl Wait {
    /// For work that must be done by `deadline`. It waits for three quarters of the time that is left, or for 30 s, so
    /// that it is either rejected or still has time to use the memory.
    #[inline]
    pub fn until(deadline: Option<Instant>) -> Self {
        Self { deadline, is_owed: false }
    }

    /// For the work of a step, within its time limit. An undo's memory is [owed](Self::owed).
    #[inline]
    pub fn within(cx: &Context) -> Self {
        Self { deadline: cx.deadline(), is_owed: cx.is_undo() }
    }

    /// For work whose refusal would leave a write in doubt, such as reading the write's reply. It goes first, is refused
    /// last, and may take the budget an eighth past its limit.
    #[must_use]
    pub fn owed(self) -> Self {
        Self { is_owed: true, ..self }
    }

    fn give_up_at(self, now: Instant) -> Instant {
        now + self.deadline.map_or(DEFAULT_WAIT, |deadline| deadline.saturating_duration_since(now) / 4 * 3)
    }
}

/// Bytes of a budget, which are given back when this is dropped.
#[must_use = "the memory is given back when this is dropped"]
pub struct Reservation {
    account: Account,
    bytes: usize,
    /// Its place among its account's reservations in the queue. It is 0 unless this has grown there since it last shrank.
    ticket: u64,
}

impl Reservation {
    #[inline]
    pub(super) fn empty(account: Account) -> Self {
        Self { account, bytes: 0, ticket: 0 }
    }

    /// The bytes that it holds.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The account that it is charged to.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Adds `bytes`, and waits if they do not fit. Dropping the future adds nothing.
    ///
    /// Grow one reservation for all that one piece of work needs. A growing reservation keeps its place in the queue
    /// until it [shrinks](Self::shrink_to).
    ///
    /// # Errors
    ///
    /// If the time to wait has passed, the run must make way to end a deadlock, or it can never fit.
    #[inline]
    pub async fn grow(&mut self, bytes: usize, wait: Wait) -> Result<(), MemoryError> {
        let request = self.request(bytes, wait.is_owed);
        let ledger = &self.account.0;
        if wait.is_owed
            && !ledger.is_stored
            && self.bytes.saturating_add(bytes) > ledger.totals.shares.light_run
        {
            ledger.was_owed.store(true, Relaxed);
        }
        if self.try_take(request) { Ok(()) } else { Box::pin(self.wait_for(request, wait)).await }
    }

    /// Adds `bytes` if [`grow`](Self::grow) would not have to wait.
    #[inline]
    #[must_use]
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        self.try_take(self.request(bytes, false))
    }

    /// Adds `bytes` for code that cannot wait, ahead of the queue. A stored run may go past the limit as if they were
    /// [owed](Wait::owed).
    ///
    /// # Errors
    ///
    /// If they do not fit now.
    pub fn grow_now(&mut self, bytes: usize) -> Result<(), MemoryError> {
        let request = self.request(bytes, false);
        let ledger = &*self.account.0;
        if !ledger.fits_express(request) {
            let totals = &ledger.totals;
            let ceiling = totals.shares.ceiling(ledger.held(), request);
            let level = if ledger.is_stored { ceiling.max(totals.shares.overdraft) } else { ceiling };
            let _queue = totals.queue();
            let busy = MemoryError::Busy { limit: totals.shares.limit };
            if let Some(error) = too_large(ledger, request).or((!totals.fits(bytes, level)).then_some(busy)) {
                totals.rejected.fetch_add(1, Relaxed);
                return Err(error);
            }
            ledger.add(bytes);
            self.bytes += bytes;
            return Ok(());
        }
        self.charge(bytes);
        Ok(())
    }

    /// Adds memory that exists already. This never waits or fails.
    #[inline]
    pub fn charge(&mut self, bytes: usize) {
        if bytes > 0 {
            self.account.0.add(bytes);
            self.bytes += bytes;
        }
    }

    /// Gives back all but `bytes`, and ends its turn in the queue.
    #[inline]
    pub fn shrink_to(&mut self, bytes: usize) {
        let excess = self.bytes.saturating_sub(bytes);
        if excess > 0 {
            self.bytes = bytes;
            self.account.0.release(excess);
        }
        if self.ticket != 0 {
            let totals = &self.account.0.totals;
            totals.queue().end_turn(std::mem::take(&mut self.ticket), totals);
        }
    }

    /// Makes it hold exactly `bytes` of memory that exists already.
    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        self.charge(bytes.saturating_sub(self.bytes));
        self.shrink_to(bytes);
    }

    /// Moves up to `bytes` into a reservation of their own.
    pub fn split(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { account: self.account.clone(), bytes, ticket: 0 }
    }

    #[inline]
    fn request(&self, bytes: usize, is_owed: bool) -> Request {
        Request { bytes, is_first: self.bytes == 0, is_owed }
    }

    #[inline]
    fn try_take(&mut self, request: Request) -> bool {
        if request.bytes == 0 || self.account.0.fits_express(request) {
            self.charge(request.bytes);
            return true;
        }
        self.try_take_in_turn(request)
    }

    #[cold]
    fn try_take_in_turn(&mut self, request: Request) -> bool {
        let ledger = &self.account.0;
        let mut queue = ledger.totals.queue();
        let rank = queue.rank(ledger, &mut self.ticket, request);
        let is_granted = queue.try_grant(rank, ledger, request.bytes);
        if is_granted {
            self.bytes += request.bytes;
        }
        is_granted
    }

    async fn wait_for(&mut self, request: Request, wait: Wait) -> Result<(), MemoryError> {
        let ledger = Arc::clone(&self.account.0);
        let totals = &*ledger.totals;
        // A run that holds too much may yet give some back, unless it has been seen not to.
        let is_hopeless = request.bytes > totals.shares.capacity(ledger.held(), request)
            || ledger.was_too_large.load(Relaxed);
        if let Some(error) = too_large(&ledger, request).filter(|_| is_hopeless) {
            totals.rejected.fetch_add(1, Relaxed);
            return Err(error);
        }
        let give_up_at = (!ledger.is_stored).then(|| wait.give_up_at(Instant::now()));
        let mut place = QueueGuard::join(&ledger, &mut self.ticket, request);
        let answer = loop {
            let review_at = Instant::now() + REVIEW_INTERVAL;
            let wake_at = give_up_at.map_or(review_at, |give_up_at| give_up_at.min(review_at));
            match timeout_at(wake_at, &mut place.answer).await {
                Ok(answer) => break answer.expect("the queue answers each waiter that it removes"),
                Err(_) if give_up_at == Some(wake_at) => totals.queue().give_up(place.rank, totals),
                Err(_) => totals.queue().review(totals),
            }
        };
        place.is_answered = true;
        match answer {
            Ok(()) => self.bytes += request.bytes,
            Err(_) => drop(totals.rejected.fetch_add(1, Relaxed)),
        }
        answer
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}

/// A waiter's place in the queue. Dropping it leaves the queue, and gives back a grant that was never taken.
struct QueueGuard<'a> {
    ledger: &'a Ledger,
    rank: Rank,
    bytes: usize,
    answer: oneshot::Receiver<Result<(), MemoryError>>,
    is_answered: bool,
}

impl<'a> QueueGuard<'a> {
    fn join(ledger: &'a Arc<Ledger>, ticket: &mut u64, request: Request) -> Self {
        let totals = &ledger.totals;
        ledger.has_waited.store(true, Relaxed);
        ledger.clock().add_waiter();
        totals.waits.fetch_add(1, Relaxed);
        let (rank, answer) = {
            let mut queue = totals.queue();
            let rank = queue.rank(ledger, ticket, request);
            (rank, queue.join(rank, ledger, request))
        };
        totals.pressure.notify_waiters();
        Self { ledger, rank, bytes: request.bytes, answer, is_answered: false }
    }
}

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        self.ledger.clock().remove_waiter();
        if !self.is_answered {
            self.ledger.totals.queue().leave(self.rank, &self.ledger.totals);
            if self.answer.try_recv() == Ok(Ok(())) {
                self.ledger.release(self.bytes);
            }
        }
    }
}
