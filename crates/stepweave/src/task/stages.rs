//! What can follow one task.

use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

use super::alarm::Alarm;
use super::scope::Scope;
use super::start::{deadline_passed, in_time};
use super::{Task, TaskBuilder};
use crate::context::Context;
use crate::error::{StepError, TaskError, contain};
use crate::flow::Data;
use crate::pool::{Caller, ThreadPool};
use crate::telemetry::logs;

/// Stages that run on success. A failure passes through them unchanged.
impl<T: Data> Task<T> {
    /// Turns the value into another.
    #[doc(alias("thenApply", "thenAccept", "thenRun"))]
    pub fn map<U: Data>(self, stage: impl FnOnce(T) -> U + Send + 'static) -> Task<U> {
        Task::in_line(self.stage(), async { self.await.map(stage) })
    }

    /// Like [`map`](Self::map), but it can fail.
    #[doc(alias = "thenApply")]
    pub fn try_map<U: Data>(self, stage: impl FnOnce(T) -> Result<U, StepError> + Send + 'static) -> Task<U> {
        Task::in_line(self.stage(), async { stage(self.await?).map_err(TaskError::unnamed) })
    }

    /// Starts another task from the value, and ends as that one does.
    #[doc(alias = "thenCompose")]
    pub fn and_then<U: Data>(self, stage: impl FnOnce(T) -> Task<U> + Send + 'static) -> Task<U> {
        Task::in_line(self.stage(), async { stage(self.await?).await })
    }

    /// Runs async work on the value. It is stopped at the deadline that the chain inherited, if any.
    #[doc(alias("thenComposeAsync", "thenApplyAsync"))]
    pub fn then<U, F, Fut>(self, stage: F) -> Task<U>
    where
        U: Data,
        F: FnOnce(Context, T) -> Fut + Send + 'static,
        Fut: Future<Output = Result<U, StepError>> + Send + 'static,
    {
        let scope = self.stage();
        let cx = scope.stage_context();
        if let Some(Err(error)) = self.cell.result() {
            return Task::ended(scope, Err(error.clone()));
        }
        Task::on_runtime(scope, None, async move {
            let value = self.await?;
            let result = in_time(&cx, pin!(async { stage(cx.clone(), value).await })).await;
            result.unwrap_or_else(|| Err(deadline_passed())).map_err(TaskError::unnamed)
        })
    }

    /// Like [`then`](Self::then), with a name and policies, such as another pool. Its timeout starts when the
    /// value arrives.
    ///
    /// ```
    /// # use stepweave::{Pool, Task};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let db = Pool::builder("db").limit(8).build()?;
    /// let name = Task::completed(7)
    ///     .then_with(Task::named("name").pool(&db).retry(3), async |_cx, id| Ok(format!("user {id}")));
    /// assert_eq!(name.await?, "user 7");
    /// # Ok(())
    /// # }
    /// ```
    #[doc(alias("thenComposeAsync", "thenApplyAsync"))]
    pub fn then_with<U, F, Fut>(self, task: TaskBuilder, stage: F) -> Task<U>
    where
        U: Data,
        F: FnOnce(Context, T) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<U, StepError>> + Send + 'static,
    {
        let task = task.or_within(self.cell.scope.context());
        self.and_then(|value| task.spawn(move |cx| stage(cx, value)))
    }

    /// Runs blocking or CPU-heavy work on the value, on `threads`.
    #[doc(alias("thenApplyAsync", "thenAcceptAsync", "thenRunAsync"))]
    pub fn then_on<U: Data>(
        self,
        threads: &ThreadPool,
        stage: impl FnOnce(Context, T) -> Result<U, StepError> + Send + 'static,
    ) -> Task<U> {
        let (scope, threads) = (self.stage(), threads.clone());
        let cx = scope.stage_context();
        Task::in_line(scope.clone(), async move {
            let value = self.await?;
            let job =
                Task::on_thread(scope.clone(), cx.clone(), &threads, Caller::Waiting, |cx| stage(cx, value))?;
            if cx.deadline().is_none() {
                return job.await;
            }
            let limited = async move {
                in_time(&cx, job).await.ok_or_else(deadline_passed).map_err(TaskError::unnamed)?
            };
            Task::on_runtime(scope, None, limited).await
        })
    }

    /// Waits for both tasks, and turns their values into one. It is [`Task::all`] for two, with a `map`.
    #[doc(alias("thenCombine", "thenAcceptBoth", "runAfterBoth"))]
    pub fn combine<U: Data, V: Data>(
        self,
        other: Task<U>,
        stage: impl FnOnce(T, U) -> V + Send + 'static,
    ) -> Task<V> {
        Task::all((self, other)).map(|(left, right)| stage(left, right))
    }

    pub(super) fn stage(&self) -> Scope {
        self.cell.scope.stage()
    }
}

/// Stages that see a failure.
impl<T: Data> Task<T> {
    /// Gives a value to use if it fails.
    #[doc(alias = "exceptionally")]
    pub fn fallback(self, stage: impl FnOnce(TaskError) -> T + Send + 'static) -> Self {
        Self::in_line(self.stage(), async { Ok(self.await.unwrap_or_else(stage)) })
    }

    /// A [`fallback`](Self::fallback) that can fail. To decline an error, return it with `Err(error.into())`.
    #[doc(alias = "exceptionally")]
    pub fn recover(self, stage: impl FnOnce(TaskError) -> Result<T, StepError> + Send + 'static) -> Self {
        self.handle(|result| result.or_else(stage))
    }

    /// Starts another task if it fails, and ends as that one does.
    #[doc(alias = "exceptionallyCompose")]
    pub fn or_else(self, stage: impl FnOnce(TaskError) -> Self + Send + 'static) -> Self {
        Self::in_line(self.stage(), async {
            let error = match self.await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            stage(error).await
        })
    }

    /// Turns the result, whether a value or an error, into another.
    pub fn handle<U: Data>(
        self,
        stage: impl FnOnce(Result<T, TaskError>) -> Result<U, StepError> + Send + 'static,
    ) -> Task<U> {
        Task::in_line(self.stage(), async {
            let result = self.await;
            let given = result.as_ref().err().cloned();
            stage(result).map_err(|cause| {
                let declined = given.as_ref().filter(|given| given.cause().has_same_source(&cause));
                TaskError::new(declined.and_then(TaskError::name), cause)
            })
        })
    }

    /// Looks at the result and passes it on. An error from `stage` replaces a value; after a failure it is only
    /// logged, so that it cannot hide the first.
    ///
    /// Like any stage, it does not run if it is itself cancelled. Clean-up that must happen belongs in a `Drop`.
    #[doc(alias = "whenComplete")]
    pub fn inspect(
        self,
        stage: impl FnOnce(&Result<T, TaskError>) -> Result<(), StepError> + Send + 'static,
    ) -> Self {
        let scope = self.stage();
        Self::in_line(scope.clone(), async move {
            let result = self.await;
            let Err(own) = contain(|| stage(&result)).flatten().map_err(TaskError::unnamed) else {
                return result;
            };
            match &result {
                Ok(_) => return Err(own),
                Err(first) if first.cause().has_same_source(own.cause()) => {}
                Err(_) => {
                    logs::task_error_unread(scope.context(), &own, "a stage failed after its source had")
                }
            }
            result
        })
    }
}

/// Time limits. They count from the call, and need a Tokio runtime.
impl<T: Data> Task<T> {
    /// Fails with the kind [`Timeout`](crate::ErrorKind::Timeout) unless it ends in time. The work is then
    /// cancelled, unless it has other readers.
    ///
    /// To the work this is a reader leaving, which a breaker does not count. [`TaskBuilder::timeout`] is counted.
    #[doc(alias = "orTimeout")]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.unless_late(timeout, move || Err(TaskError::unnamed(StepError::timed_out(timeout))))
    }

    /// Like [`timeout`](Self::timeout), but gives `value` when the time is up.
    #[doc(alias = "completeOnTimeout")]
    pub fn timeout_or(self, timeout: Duration, value: T) -> Self {
        self.unless_late(timeout, || Ok(value))
    }

    fn unless_late(
        self,
        timeout: Duration,
        late: impl FnOnce() -> Result<T, TaskError> + Send + 'static,
    ) -> Self {
        if self.is_done() {
            return self;
        }
        let ambient = &self.cell.scope.ambient;
        if ambient.is_current() && self.cell.may_have_alarm() {
            if let Some(deadline) = Instant::now().checked_add(timeout) {
                // Tokio panics if its timer is off.
                match contain(|| Alarm::set(&self.cell, deadline, late)) {
                    Ok(alarm) => self.cell.set_alarm(alarm),
                    Err(panic) => drop(self.cell.cut_short(Err(TaskError::unnamed(panic)))),
                }
            }
            return self;
        }
        let scope = self.stage();
        // The runtime's clock may be paused, and this thread may be outside the runtime.
        let began = scope.ambient.enter(Instant::now);
        Self::on_runtime(scope, None, async move {
            let Some(deadline) = began.checked_add(timeout) else { return self.await };
            tokio::time::timeout_at(deadline, self).await.unwrap_or_else(|_| late())
        })
    }
}
