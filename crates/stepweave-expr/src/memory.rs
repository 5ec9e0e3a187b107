//! Lets a caller count, and refuse, the memory that evaluating and reading values takes.
//!
//! JSON is parsed wherever it is first read, which has no way to return an error. So the [`Meter`] is a thread-local,
//! and it refuses by unwinding.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

thread_local!(static METER: Cell<Option<&'static dyn Meter>> = const { Cell::new(None) });

/// Is asked before memory is allocated. Any method may unwind, which leaves every value as it was.
pub trait Meter {
    /// Asks for bytes that are needed until the work ends.
    fn reserve(&self, bytes: usize);

    /// Asks for bytes that are freed before the next such request, so that only the largest counts.
    fn scratch(&self, bytes: usize);

    /// Asks for bytes that a value keeps. The hold is dropped with them.
    fn hold(&self, bytes: usize) -> Option<Hold>;
}

/// Whatever must live for as long as some memory does, such as its reservation.
#[derive(Debug, Clone)]
pub struct Hold(#[expect(dead_code, reason = "it is there to be dropped")] Arc<dyn Any + Send + Sync>);

impl Hold {
    /// A hold that drops `guard` with its last clone.
    pub fn new(guard: impl Any + Send + Sync) -> Self {
        Self(Arc::new(guard))
    }
}

/// Runs `work` with this meter.
pub fn with_meter<T>(meter: &'static dyn Meter, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<&'static dyn Meter>);

    impl Drop for Restore {
        fn drop(&mut self) {
            METER.set(self.0);
        }
    }

    let _restore = Restore(METER.replace(Some(meter)));
    work()
}

/// Smaller allocations are not worth a call each.
pub(crate) const SMALL: usize = 4 << 10;

/// Tells the thread's meter, if it has one, that these bytes are about to be allocated.
#[inline]
pub fn reserve_memory(bytes: usize) {
    if bytes >= SMALL
        && let Some(meter) = METER.get()
    {
        meter.reserve(bytes);
    }
}

pub(crate) fn scratch(bytes: usize) {
    if let Some(meter) = METER.get() {
        meter.scratch(bytes);
    }
}

pub(crate) fn hold(bytes: usize) -> Option<Hold> {
    METER.get()?.hold(bytes)
}
