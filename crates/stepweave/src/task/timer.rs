//! The fast path for a timeout on a task that has one reader. Nobody else can see that task, so the limit is put on the
//! task itself, and needs neither a stage nor a spawn until it passes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Wake, Waker};

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use super::cell::TaskCell;
use super::timeout::TimeLimit;
use crate::value::Data;

/// Dropping the timer cancels the timeout.
///
/// Its waker is the task's cell. Tokio drops that waker under its own lock, but the timer is dropped only by code that
/// holds the cell too, so no user's value is dropped under that lock.
pub(super) struct TimeoutTimer<T> {
    sleep: Pin<Box<Sleep>>,
    /// Taken when the time is up.
    pub limit: Option<TimeLimit<T>>,
}

impl<T: Data> TimeoutTimer<T> {
    /// Sets a timer that ends the task of `cell` at `deadline`, unless the task has a result by then.
    pub fn set(cell: &Arc<TaskCell<T>>, deadline: Instant, limit: TimeLimit<T>) {
        let waker = Waker::from(Arc::clone(cell));
        let mut timer = Self { sleep: Box::pin(sleep_until(deadline)), limit: Some(limit) };
        let mut sleep = unconstrained(timer.sleep.as_mut());
        let is_due = Pin::new(&mut sleep).poll(&mut task::Context::from_waker(&waker)).is_ready();
        if cell.set_timer(timer) || is_due {
            waker.wake();
        }
    }
}

impl<T> TimeoutTimer<T> {
    pub fn has_fired(&self) -> bool {
        self.sleep.is_elapsed()
    }
}

impl<T: Data> Wake for TaskCell<T> {
    /// The time is up. Ending the task runs the user's stages, which must not run inside Tokio's timer, so that is spawned.
    fn wake(self: Arc<Self>) {
        if let (Some(limit), Some(runtime)) = (self.take_time_limit(), self.scope.ambient.runtime.clone()) {
            runtime.spawn(async move { limit.end(&self) });
        }
    }
}
