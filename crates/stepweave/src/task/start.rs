//! Starts a task's work in one of three places: inline on the thread that wakes it, on a runtime, or on a thread pool.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::{Either, select};

use super::Task;
use super::cell::{TaskCell, WorkHandle};
use super::completer::{ResultWriter, RunsOn};
use super::failure::Failure;
use super::inline::Inline;
use super::scope::Scope;
use crate::context::{Context, Interrupt, check_key, delay_undo, enter};
use crate::error::{ErrorKind, StepError};
use crate::policy::Progress;
use crate::pool::{BlockingJob, Caller, ThreadPool, expired_in_queue};
use crate::value::Data;

impl<T: Data> Task<T> {
    fn pending(scope: Scope, place: RunsOn) -> (Self, ResultWriter<T>) {
        let cell = TaskCell::new(scope);
        (Self::of(Arc::clone(&cell)), ResultWriter { cell, place })
    }

    pub(super) fn ended(scope: Scope, result: Result<T, Failure>) -> Self {
        let cell = TaskCell::new(scope);
        cell.finish(result);
        Self::of(cell)
    }

    /// Starts a task that is polled by whichever thread wakes it. `work` must wait only for other tasks.
    pub(super) fn inline(
        scope: Scope,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Self {
        Self::inline_with(scope, |_| work)
    }

    /// Like [`inline`](Self::inline), for work that needs the task's own cell.
    pub(super) fn inline_with<F>(scope: Scope, work: impl FnOnce(&Arc<TaskCell<T>>) -> F) -> Self
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let enclosing = scope.enclosing_a_closure();
        let (task, writer) = Self::pending(scope, RunsOn::Inline);
        let work = Box::pin(writer.drive(work(&task.cell), enclosing));
        task.cell.set_work(WorkHandle::Inline(Inline::start(work)));
        task
    }

    pub(super) fn on_runtime(
        scope: Scope,
        progress: Option<Arc<Progress>>,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Self {
        let enclosing = scope.enclosing_work();
        let (task, writer) = Self::pending(scope, RunsOn::Runtime);
        if let Some(runtime) = &task.cell.scope.ambient.runtime {
            let spawned = runtime.spawn(writer.drive(work, enclosing));
            task.cell.set_work(WorkHandle::Spawned(spawned, progress));
        } else {
            let message =
                "async work and timeouts need a Tokio runtime, and the task was started outside one";
            task.cell.finish(Err(StepError::from(message).permanent().into()));
        }
        task
    }

    /// Starts a task on a thread pool. An error means that the pool rejected the job.
    pub(super) fn on_thread(
        scope: Scope,
        cx: Context,
        threads: &ThreadPool,
        caller: Caller,
        body: impl FnOnce(Context) -> Result<T, StepError> + Send + 'static,
    ) -> Result<Self, StepError> {
        let mut enclosing = scope.enclosing_work();
        let (task, writer) = Self::pending(scope, RunsOn::ThreadPool);
        let interrupt = Arc::<Interrupt>::default();
        let pool = threads.name().to_owned();
        let own = Context { interrupt: Some(Arc::clone(&interrupt)), ..cx.clone() };
        let undo_guard = delay_undo(&cx);
        let body = move || {
            let _undo_guard = undo_guard;
            if own.is_out_of_time() {
                return Err(expired_in_queue(&pool));
            }
            let result = enter(&mut enclosing, || body(own.clone()));
            check_key(&own).and(result)
        };
        let deliver = move |result: Result<T, StepError>| writer.finish(result.map_err(Failure::from));
        let job = BlockingJob::new(cx.step(), interrupt, body, deliver);
        if let Some(handle) = threads.execute(job, caller)? {
            task.cell.set_work(WorkHandle::BlockingJob(handle));
        }
        Ok(task)
    }
}

/// Stops `work` as soon as it proves to share its idempotency key with another task.
pub(super) async fn fail_on_shared_key<T>(
    cx: Context,
    work: impl Future<Output = Result<T, StepError>>,
) -> Result<T, StepError> {
    let mut work = pin!(work);
    poll_fn(|task| {
        let polled = work.as_mut().poll(task);
        match check_key(&cx) {
            Ok(()) => polled,
            Err(shared) => Poll::Ready(Err(shared)),
        }
    })
    .await
}

/// Runs `work`, and returns `None` if the context's deadline passes. Work is not polled after the deadline, not even
/// for the first time.
pub(super) async fn until_deadline<T>(cx: &Context, work: impl Future<Output = T> + Unpin) -> Option<T> {
    match cx.deadline() {
        None => Some(work.await),
        Some(_) if cx.is_out_of_time() => None,
        Some(deadline) => match select(Box::pin(tokio::time::sleep_until(deadline)), work).await {
            Either::Left(_) => None,
            Either::Right((value, _)) => Some(value),
        },
    }
}

pub(super) fn deadline_passed() -> StepError {
    StepError::of_kind(ErrorKind::Timeout, "the deadline passed")
}
