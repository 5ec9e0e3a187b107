//! Polls a future on whichever thread wakes it, so that joins, races and stages that wait more than once need no
//! runtime and no change of thread.
//!
//! Such a future must wait only for tasks, which wake it with no lock held.

use std::sync::Arc;
use std::task::{self, Wake, Waker};

use futures_util::future::BoxFuture;

use super::nesting::run_or_defer;
use crate::sync::Mutex;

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
        run_or_defer(move || self.poll_or_drop());
    }
}
