//! Makes a run that has a great many small things to do give way to I/O and timers.
//!
//! A task that only wakes itself is polled some sixty times before Tokio looks at either. `yield_now` makes it look
//! first, which costs a system call. So that is done once for about a millisecond of work.

use std::cell::Cell;
use std::pin::pin;
use std::task;

/// The operations, each of some tens of nanoseconds, after which a run gives way.
const WORK_PER_YIELD: usize = 32_000;

/// What one full poll of a run counts for.
const WORK_PER_POLL: usize = WORK_PER_YIELD / 4;

thread_local!(static WORK: Cell<usize> = const { Cell::new(0) });

/// Counts operations that have been done on the runtime's thread, each of some tens of nanoseconds.
#[inline]
pub fn note_work(operations: usize) {
    WORK.set(WORK.get().saturating_add(operations));
}

/// Whether a run should end its poll early, after this many iterations.
#[inline(always)]
pub(crate) fn is_yield_due(iteration: u32) -> bool {
    iteration % 8 == 7 && WORK.get() >= WORK_PER_YIELD
}

/// Has the task polled again, for a run that ends its poll with more to do.
#[inline(never)]
pub(crate) fn yield_run(cx: &mut task::Context<'_>) {
    note_work(WORK_PER_POLL);
    if WORK.get() < WORK_PER_YIELD {
        return cx.waker().wake_by_ref();
    }
    WORK.set(0);
    // Its first poll hands the waker to the scheduler, and nothing else of it is needed.
    let _ = pin!(tokio::task::yield_now()).poll(cx);
}
