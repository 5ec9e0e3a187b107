//! The three places where a task's work can run: in line, on a runtime, or on a thread pool.

use std::sync::Arc;

use futures_util::future::{Either, select};
use tracing::Instrument;

use super::cell::{Cell, Work};
use super::inline::Inline;
use super::scope::Scope;
use super::{Completer, Task};
use crate::context::Context;
use crate::error::{ErrorKind, StepError, TaskError};
use crate::flow::Data;
use crate::policy::Progress;
use crate::pool::{Caller, Interrupt, Job, ThreadPool, expired_in_queue};

impl<T: Data> Task<T> {
    pub(super) fn pending(scope: Scope, if_dropped: &'static str) -> (Self, Completer<T>) {
        let cell = Cell::new(scope);
        (Self { cell: Arc::clone(&cell), key: None }, Completer { cell, if_dropped })
    }

    pub(super) fn ended(scope: Scope, result: Result<T, TaskError>) -> Self {
        let cell = Cell::new(scope);
        cell.finish(result);
        Self { cell, key: None }
    }

    /// `work` must wait only for other tasks.
    pub(super) fn in_line(
        scope: Scope,
        work: impl Future<Output = Result<T, TaskError>> + Send + 'static,
    ) -> Self {
        let ambient = scope.ambient.clone();
        let (task, completer) = Self::pending(scope, "the stage was dropped");
        task.cell.set_work(Work::Inline(Inline::start(ambient, Box::pin(completer.drive(work)))));
        task
    }

    pub(super) fn on_runtime(
        scope: Scope,
        progress: Option<Arc<Progress>>,
        work: impl Future<Output = Result<T, TaskError>> + Send + 'static,
    ) -> Self {
        let (task, completer) = Self::pending(scope, "the runtime shut down");
        let ambient = &task.cell.scope.ambient;
        if let Some(runtime) = &ambient.runtime {
            let spawned = runtime.spawn(completer.drive(work).instrument(ambient.span.clone()));
            task.cell.set_work(Work::Spawned(spawned.abort_handle(), progress));
        } else {
            let message =
                "async work and timeouts need a Tokio runtime, and the task was started outside one";
            completer.fail(StepError::from(message).permanent());
        }
        task
    }

    pub(crate) fn submitted(
        threads: &ThreadPool,
        name: &str,
        body: impl FnOnce(Context) -> Result<T, StepError> + Send + 'static,
    ) -> Result<Self, TaskError> {
        let cx = Context::standalone(name);
        Self::on_thread(Scope::of(cx.clone()), cx, threads, Caller::of_submit(), body)
    }

    pub(super) fn on_thread(
        scope: Scope,
        cx: Context,
        threads: &ThreadPool,
        caller: Caller,
        body: impl FnOnce(Context) -> Result<T, StepError> + Send + 'static,
    ) -> Result<Self, TaskError> {
        let (task, completer) = Self::pending(scope, "the job was dropped");
        let (interrupt, pool) = (Arc::<Interrupt>::default(), threads.name().to_owned());
        let own = Context { interrupt: Some(Arc::clone(&interrupt)), ..cx.clone() };
        let body = move || if own.is_out_of_time() { Err(expired_in_queue(&pool)) } else { body(own) };
        let blame = {
            let cx = cx.clone();
            move |cause| TaskError::new(Some(cx.step()), cause)
        };
        let deliver = {
            let blame = blame.clone();
            move |result: Result<T, StepError>| completer.finish(result.map_err(blame))
        };
        let job = Job::new(cx.step(), interrupt, body, deliver);
        if let Some(ticket) = threads.hand_in(job, caller).map_err(blame)? {
            task.cell.set_work(Work::Job(ticket));
        }
        Ok(task)
    }
}

/// `None` if the time ran out. Work is not polled after that, not even for the first time.
pub(super) async fn in_time<T>(cx: &Context, work: impl Future<Output = T> + Unpin) -> Option<T> {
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
