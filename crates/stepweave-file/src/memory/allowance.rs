//! Counts the memory of work that cannot wait for it, such as an expression.
//!
//! The work takes what it needs as it goes. If that is not to be had at once, the work is unwound, which frees what it
//! has built. Its caller then waits for more than was missing, and begins it again.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use stepweave::unstable::memory::{Account, MemoryError, Reservation, Wait};
use stepweave_expr::{Hold, Meter, Value, with_meter};

/// What one piece of work may build, and may parse, without asking.
const FREE_TO_BUILD: usize = 16 << 10;
const FREE_TO_PARSE: usize = 4 << 10;
/// A value that is smaller than this is covered by what its node is charged.
const LEAST_KEPT: usize = 128;
/// Small parts that are parsed one after another share a hold, of at most this size.
const MOST_SHARED: usize = 1 << 20;

thread_local!(static CURRENT: RefCell<Option<Allowance>> = const { RefCell::new(None) });

/// The memory of one try at a piece of work.
pub(crate) struct Allowance {
    reservation: Reservation,
    /// The work cannot be begun again, so it is charged whatever it takes.
    is_forced: bool,
    built: usize,
    scratch: usize,
    /// What has gone into holds for parsed JSON.
    parsed: usize,
    shared_hold: Option<Hold>,
    left_in_shared_hold: usize,
}

/// Work was stopped for lack of memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Refused {
    /// What it takes to get past the point where it stopped.
    needed: usize,
    /// What it had taken by then. It asks for that once more, so that it is begun only a few times.
    taken: usize,
}

impl Allowance {
    #[inline]
    pub fn new(account: &Account) -> Self {
        Self {
            reservation: account.reservation(),
            is_forced: cfg!(not(panic = "unwind")),
            built: 0,
            scratch: 0,
            parsed: 0,
            shared_hold: None,
            left_in_shared_hold: FREE_TO_PARSE,
        }
    }

    /// For work that must give its result here and now, as in a replay.
    pub fn forced(account: &Account) -> Self {
        Self { is_forced: true, ..Self::new(account) }
    }

    /// Waits for the allowance of the next try.
    pub async fn after(refused: Refused, account: &Account, wait: Wait) -> Result<Self, MemoryError> {
        let wanted = refused.needed.saturating_add(refused.taken).min(account.room()).max(refused.needed);
        let mut allowance = Self::new(account);
        allowance.reservation.grow(wanted, wait).await?;
        Ok(allowance)
    }

    /// Does `work`, and gives back whatever no value keeps.
    #[inline]
    pub fn spend<T>(self, work: impl FnOnce() -> T) -> Result<T, Refused> {
        let outer = CURRENT.replace(Some(self));
        let result = catch_unwind(AssertUnwindSafe(|| with_meter(&ThreadMeter, work)));
        drop(CURRENT.replace(outer));
        result.map_err(|payload| *payload.downcast().unwrap_or_else(|other| resume_unwind(other)))
    }

    fn in_use(&self) -> usize {
        self.built.saturating_add(self.scratch)
    }

    /// Grows the reservation to `needed`. `asked` is the part of that which is new.
    fn cover(&mut self, needed: usize, asked: usize) -> Result<(), Refused> {
        let missing = needed.saturating_sub(self.reservation.bytes());
        if missing == 0 {
            return Ok(());
        }
        let taken = needed.saturating_sub(asked).saturating_add(self.parsed);
        // Taking a little more than is missing keeps the next small requests off the budget's lock.
        let ample = missing.max((taken / 8).min(MOST_SHARED));
        if self.reservation.try_grow(ample) || (ample > missing && self.reservation.try_grow(missing)) {
            Ok(())
        } else if self.is_forced || std::thread::panicking() {
            self.reservation.charge(missing);
            Ok(())
        } else {
            Err(Refused { needed, taken })
        }
    }

    fn cover_work(&mut self, asked: usize) -> Result<(), Refused> {
        if self.in_use() <= FREE_TO_BUILD { Ok(()) } else { self.cover(self.in_use(), asked) }
    }

    fn hold_parsed(&mut self, bytes: usize) -> Result<Option<Hold>, Refused> {
        if bytes > self.left_in_shared_hold {
            let size = bytes.max((self.parsed / 8).min(MOST_SHARED));
            self.cover(self.in_use().saturating_add(size), size)?;
            self.parsed += size;
            self.shared_hold = Some(Hold::new(self.reservation.split(size)));
            self.left_in_shared_hold = size;
        }
        self.left_in_shared_hold -= bytes;
        Ok(self.shared_hold.clone())
    }

    /// Moves bytes that the work has built into a hold.
    fn hold_built(&mut self, bytes: usize) -> Result<Option<Hold>, Refused> {
        self.cover(bytes, bytes)?;
        self.built = self.built.saturating_sub(bytes);
        Ok(Some(Hold::new(self.reservation.split(bytes))))
    }
}

/// Asks the allowance of the work that this thread is doing, if there is one.
fn ask<T: Default>(request: impl FnOnce(&mut Allowance) -> Result<T, Refused>) -> T {
    let answer =
        CURRENT.with_borrow_mut(|current| current.as_mut().map_or_else(|| Ok(T::default()), request));
    answer.unwrap_or_else(|refused| resume_unwind(Box::new(refused)))
}

struct ThreadMeter;

impl Meter for ThreadMeter {
    fn reserve(&self, bytes: usize) {
        ask(|allowance| {
            allowance.built = allowance.built.saturating_add(bytes);
            allowance.cover_work(bytes)
        });
    }

    fn scratch(&self, bytes: usize) {
        ask(|allowance| {
            allowance.scratch = allowance.scratch.max(bytes);
            allowance.cover_work(bytes)
        });
    }

    fn hold(&self, bytes: usize) -> Option<Hold> {
        ask(|allowance| allowance.hold_parsed(bytes))
    }
}

/// Counts what is new in the result of the current work, for as long as that lives. A list or an object keeps its own
/// hold. That of any other value is given, to be kept beside it.
pub(crate) fn keep(value: &mut Value) -> Option<Hold> {
    keep_bytes(value.new_memory(), value)
}

/// Like [`keep`], for a value that may outlive the steps whose values it shares.
pub(crate) fn keep_shared(value: &mut Value) -> Option<Hold> {
    keep_bytes(value.unheld_memory(), value)
}

fn keep_bytes(bytes: usize, value: &mut Value) -> Option<Hold> {
    if bytes < LEAST_KEPT {
        return None;
    }
    value.keep(ask(|allowance| allowance.hold_built(bytes))?)
}

/// A hold on all that the current work has taken, for a result that is no value, such as a request.
pub(crate) fn hold_work() -> Option<Hold> {
    ask(|allowance| match allowance.in_use() {
        ..=FREE_TO_BUILD => Ok(None),
        bytes => allowance.hold_built(bytes),
    })
}
