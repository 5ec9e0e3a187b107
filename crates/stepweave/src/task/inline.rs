//! Polls a future on whichever thread wakes it, so that plain stages and joins need no runtime and no change of thread.
//!
//! Such a future must wait only for tasks, which wake it with no lock held.
//!
//! One stage's end wakes the next, and one stage's drop stops the one before, so a long chain would recurse once for
//! each stage. Past `MAX_DEPTH`, the next poll is deferred until the stack has unwound.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{self, Wake, Waker};

use futures_util::future::BoxFuture;

use crate::error::catch_panic;
use crate::sync::{Mutex, thread_local};

const MAX_DEPTH: usize = 16;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    // This queue has no destructor, so that it still works while other thread-locals drop their tasks. Its memory is
    // freed each time that it is emptied.
    static DEFERRED: RefCell<ManuallyDrop<VecDeque<Arc<Inline>>>> =
        const { RefCell::new(ManuallyDrop::new(VecDeque::new())) };
}

pub(super) struct Inline {
    state: Mutex<InlineState>,
}

struct InlineState {
    /// `None` while a thread polls the future, and once it has ended.
    future: Option<BoxFuture<'static, ()>>,
    woken: bool,
    stopped: bool,
}

impl Inline {
    pub fn start(future: BoxFuture<'static, ()>) -> Arc<Self> {
        let state = Mutex::new(InlineState { future: Some(future), woken: false, stopped: false });
        let inline = Arc::new(Self { state });
        inline.wake_by_ref();
        inline
    }

    pub fn stop(self: Arc<Self>) {
        self.state.lock().stopped = true;
        self.wake();
    }

    fn run_once(self: &Arc<Self>) {
        DEPTH.with(|depth| depth.update(|depth| depth + 1));
        // Only a destructor can panic here, and the panic hook has reported it.
        let _ = catch_panic(|| self.poll_or_drop());
        DEPTH.with(|depth| depth.update(|depth| depth - 1));
    }

    /// Polls the future until no wake is outstanding. If another thread is polling it, this only tells that thread to
    /// poll again. A future that is stopped is dropped, outside the lock.
    fn poll_or_drop(self: &Arc<Self>) {
        let waker = Waker::from(Arc::clone(self));
        let mut state = self.state.lock();
        state.woken = true;
        let Some(mut future) = state.future.take() else { return };
        while !state.stopped {
            if !std::mem::take(&mut state.woken) {
                state.future = Some(future);
                return;
            }
            drop(state);
            if future.as_mut().poll(&mut task::Context::from_waker(&waker)).is_ready() {
                return;
            }
            state = self.state.lock();
        }
        drop(state);
    }
}

impl Wake for Inline {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match DEPTH.with(Cell::get) {
            0 => {
                self.run_once();
                if DEFERRED.with(|deferred| deferred.borrow().capacity() > 0) {
                    run_deferred();
                }
            }
            1..MAX_DEPTH => self.run_once(),
            _ => DEFERRED.with(|deferred| deferred.borrow_mut().push_back(Arc::clone(self))),
        }
    }
}

/// Runs the polls that this thread has deferred.
pub(super) fn run_deferred() {
    while let Some(inline) = DEFERRED.with(|deferred| deferred.borrow_mut().pop_front()) {
        inline.run_once();
    }
    DEFERRED.with(|deferred| deferred.borrow_mut().shrink_to_fit());
}
