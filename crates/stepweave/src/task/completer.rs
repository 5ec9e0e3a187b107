//! The writing end of a task.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;

use super::cell::Cell;
use crate::error::{StepError, TaskError};

/// Gives a [manual](super::Task::manual) task its result, from any thread. The first result wins.
///
/// Dropping it without one cancels the task, so that nobody waits for ever.
#[must_use = "dropping a completer cancels its task"]
pub struct Completer<T> {
    pub(super) cell: Arc<Cell<T>>,
    /// What it means if this is dropped unused.
    pub(super) if_dropped: &'static str,
}

impl<T> Completer<T> {
    /// Gives the task its value, and runs the plain stages that wait for it. False if it had ended already.
    pub fn complete(&self, value: T) -> bool {
        self.cell.finish(Ok(value))
    }

    /// Fails the task. False if it had ended already.
    #[doc(alias = "completeExceptionally")]
    pub fn fail(&self, error: impl Into<StepError>) -> bool {
        self.cell.finish(Err(TaskError::unnamed(error.into())))
    }

    /// Whether the task has ended, as it has when it was cancelled or its last reader has gone.
    pub fn is_done(&self) -> bool {
        self.cell.result().is_some()
    }

    pub(super) fn finish(self, result: Result<T, TaskError>) {
        self.cell.finish(result);
    }

    /// `work` is dropped before anybody hears of its result, so they find whatever it held released.
    pub(super) fn drive(self, work: impl Future<Output = Result<T, TaskError>>) -> impl Future<Output = ()> {
        // An `async fn` would hold two copies of `work`.
        AssertUnwindSafe(work).catch_unwind().map(|result| {
            self.finish(result.unwrap_or_else(|panic| Err(TaskError::unnamed(StepError::panicked(panic)))));
        })
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.cell.cancel(self.if_dropped);
    }
}

impl<T> fmt::Debug for Completer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completer").field("is_done", &self.is_done()).finish()
    }
}
