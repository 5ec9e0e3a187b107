//! The writing end of a task: a [`Completer`] for users, and a [`ResultWriter`] for the task's own work.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use pin_project_lite::pin_project;

use super::cell::TaskCell;
use super::failure::Failure;
use super::scope::Scope;
use crate::ambient::Ambient;
use crate::context::{Enclosing, enter};
use crate::error::{StepError, catch_panic};
use crate::sync::Mutex;

/// Gives a [manual](super::Task::manual) task its result, from any thread. The first result wins.
///
/// Dropping the completer without giving a result cancels the task, so that nobody waits for ever.
#[must_use = "dropping a completer cancels its task"]
pub struct Completer<T> {
    /// Cleared once a result is given, so that an unread error is logged as soon as the task is dropped.
    cell: Mutex<Option<Arc<TaskCell<T>>>>,
}

impl<T> Completer<T> {
    pub(super) fn new(cell: Arc<TaskCell<T>>) -> Self {
        Self { cell: Mutex::new(Some(cell)) }
    }

    /// Gives the task its value, and runs the plain stages that wait for it. Returns false if the task had ended
    /// already.
    pub fn complete(&self, value: T) -> bool {
        self.finish(Ok(value))
    }

    /// Fails the task. Returns false if the task had ended already, and the error is then logged.
    #[doc(alias = "completeExceptionally")]
    pub fn fail(&self, error: impl Into<StepError>) -> bool {
        self.finish(Err(Failure::from(error.into())))
    }

    /// Whether the task has ended, as it has when it was cancelled or its last reader has gone.
    pub fn is_done(&self) -> bool {
        self.cell.lock().as_ref().is_none_or(|cell| cell.has_ended())
    }

    fn finish(&self, result: Result<T, Failure>) -> bool {
        let cell = self.cell.lock().clone();
        let Some(cell) = cell else {
            if let Err(failure) = result {
                // Dropping an attributed failure logs it as unread.
                drop(failure.attributed_to(&Scope::new()));
            }
            return false;
        };
        let was_first = cell.finish(result);
        // The local `cell` outlives this line, so no user's value is dropped under the lock.
        self.cell.lock().take();
        was_first
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        let cell = self.cell.lock().take();
        if let Some(cell) = cell {
            cell.cancel("the task's completer was dropped");
        }
    }
}

impl<T> fmt::Debug for Completer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completer").field("is_done", &self.is_done()).finish()
    }
}

/// What a task's own work holds in place of a [`Completer`]. Dropping it unused cancels the task.
pub(super) struct ResultWriter<T> {
    pub cell: Arc<TaskCell<T>>,
    pub place: RunsOn,
}

impl<T> ResultWriter<T> {
    pub fn finish(self, result: Result<T, Failure>) {
        self.cell.finish(result);
    }

    pub fn drive<F>(self, work: F, enclosing: Option<Enclosing>) -> Drive<T, F> {
        Drive { work: Some(work), enclosing, writer: self }
    }
}

impl<T> Drop for ResultWriter<T> {
    fn drop(&mut self) {
        self.cell.cancel(match self.place {
            RunsOn::Inline => "the stage was dropped",
            RunsOn::Runtime => "the runtime shut down",
            RunsOn::ThreadPool => "the job was dropped",
        });
    }
}

/// Where a task's work runs.
#[derive(Clone, Copy)]
pub(super) enum RunsOn {
    /// On whichever thread wakes it, which may be outside the task's runtime.
    Inline,
    Runtime,
    ThreadPool,
}

impl RunsOn {
    /// Runs `code` with the task's span and runtime as the current ones.
    #[inline(always)]
    fn enter<R>(self, ambient: &Ambient, code: impl FnOnce() -> R) -> R {
        let _runtime = if matches!(self, Self::Inline) { ambient.enter_runtime() } else { None };
        ambient.in_span(code)
    }
}

pin_project! {
    /// Polls a task's work, and gives the task its result.
    pub(super) struct Drive<T, F> {
        #[pin]
        work: Option<F>,
        enclosing: Option<Enclosing>,
        writer: ResultWriter<T>,
    }

    impl<T, F> PinnedDrop for Drive<T, F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.work.is_some() {
                let cell = &this.writer.cell;
                this.writer.place.enter(&cell.scope.ambient, || cell.stop_reason().during(|| this.work.set(None)));
            }
        }
    }
}

impl<T, F: Future<Output = Result<T, Failure>>> Future for Drive<T, F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let cell = &this.writer.cell;
        this.writer.place.enter(&cell.scope.ambient, || {
            let Some(work) = this.work.as_mut().as_pin_mut() else { return Poll::Ready(()) };
            let result = match catch_panic(|| enter(this.enclosing, || work.poll(cx))) {
                Ok(Poll::Pending) => return Poll::Pending,
                Ok(Poll::Ready(result)) => result,
                Err(panic) => Err(panic.into()),
            };
            // The work is dropped before its readers are woken, so they find that whatever it held has been released.
            this.work.set(None);
            cell.finish(result);
            Poll::Ready(())
        })
    }
}
