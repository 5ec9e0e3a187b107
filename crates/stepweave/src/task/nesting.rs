//! Bounds how deeply stages run inside one another.
//!
//! One stage's end runs the next, and one stage's drop stops the one before, so a long chain would recurse once for
//! each stage. Past `MAX_DEPTH`, the next job is deferred until the stack has unwound.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;

use crate::error::catch_panic;
use crate::sync::thread_local;

const MAX_DEPTH: usize = 16;

type Job = Box<dyn FnOnce()>;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    // This queue has no destructor, so that it still works while other thread-locals drop their tasks. Its memory is
    // freed each time that it is emptied.
    static DEFERRED: RefCell<ManuallyDrop<VecDeque<Job>>> =
        const { RefCell::new(ManuallyDrop::new(VecDeque::new())) };
}

/// Runs `job` on this thread: now, or else before the outermost such call returns.
#[inline]
pub(super) fn run_or_defer(job: impl FnOnce() + 'static) {
    let depth = DEPTH.with(Cell::get);
    if depth >= MAX_DEPTH {
        return DEFERRED.with(|deferred| deferred.borrow_mut().push_back(Box::new(job)));
    }
    run(job);
    if depth == 0 && DEFERRED.with(|deferred| deferred.borrow().capacity() > 0) {
        run_deferred();
    }
}

/// Runs the jobs that this thread has deferred.
pub(super) fn run_deferred() {
    while let Some(job) = DEFERRED.with(|deferred| deferred.borrow_mut().pop_front()) {
        run(job);
    }
    DEFERRED.with(|deferred| deferred.borrow_mut().shrink_to_fit());
}

#[inline]
fn run(job: impl FnOnce()) {
    DEPTH.with(|depth| depth.update(|depth| depth + 1));
    // Only a destructor can panic here, and the panic hook has reported it.
    let _ = catch_panic(job);
    DEPTH.with(|depth| depth.update(|depth| depth - 1));
}
