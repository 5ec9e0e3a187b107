//! Stages, which follow one task and make another.

use std::pin::pin;

use super::failure::Failure;
use super::link::Next;
use super::scope::Scope;
use super::start::{deadline_passed, fail_on_shared_key, until_deadline};
use super::{Task, TaskBuilder};
use crate::context::Context;
use crate::error::{StepError, TaskError, catch_panic};
use crate::pool::{Caller, ThreadPool};
use crate::value::Data;

const DEGRADED: &str = "a task degraded: it failed, and a value took its place";

/// Stages that run on success. A failure passes through them unchanged.
impl<T: Data> Task<T> {
    /// Turns the value into another.
    #[doc(alias("thenApply", "thenAccept", "thenRun"))]
    pub fn map<U: Data>(self, stage: impl FnOnce(T) -> U + Send + 'static) -> Task<U> {
        self.link(|result| result.map(stage).map(Next::Value))
    }

    /// Like [`map`](Self::map), but it can fail.
    #[doc(alias = "thenApply")]
    pub fn try_map<U: Data>(self, stage: impl FnOnce(T) -> Result<U, StepError> + Send + 'static) -> Task<U> {
        self.link(|result| Ok(Next::Value(stage(result?)?)))
    }

    /// Starts another task from the value, and ends as that one does. A task that `stage` starts has this chain's
    /// trace id and values.
    #[doc(alias = "thenCompose")]
    pub fn and_then<U: Data>(self, stage: impl FnOnce(T) -> Task<U> + Send + 'static) -> Task<U> {
        self.link(|result| result.map(stage).map(Next::Follow))
    }

    /// Runs async work on the value. It is stopped at the deadline that the chain inherited, if any.
    #[doc(alias("thenComposeAsync", "thenApplyAsync"))]
    pub fn then<U, F, Fut>(self, stage: F) -> Task<U>
    where
        U: Data,
        F: FnOnce(Context, T) -> Fut + Send + 'static,
        Fut: Future<Output = Result<U, StepError>> + Send + 'static,
    {
        let (scope, cx) = self.cell.scope.stage_with_context();
        if let Some(Err(error)) = self.cell.result() {
            return Task::ended(scope, Err(error.clone()));
        }
        Task::on_runtime(scope, None, async move {
            let value = self.into_result().await?;
            let work = pin!(fail_on_shared_key(cx.clone(), async { stage(cx.clone(), value).await }));
            Ok(until_deadline(&cx, work).await.ok_or_else(deadline_passed)??)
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
        let mut scope = self.stage();
        scope.name = Some(task.name().into());
        Task::inline(scope, async {
            let value = self.into_result().await?;
            task.spawn(move |cx| stage(cx, value)).into_result().await
        })
    }

    /// Runs blocking or CPU-heavy work on the value, on `threads`.
    #[doc(alias("thenApplyAsync", "thenAcceptAsync", "thenRunAsync"))]
    pub fn then_on<U: Data>(
        self,
        threads: &ThreadPool,
        stage: impl FnOnce(Context, T) -> Result<U, StepError> + Send + 'static,
    ) -> Task<U> {
        let (scope, cx) = self.cell.scope.stage_with_context();
        let threads = threads.clone();
        Task::inline(scope.clone(), async move {
            let value = self.into_result().await?;
            let job =
                Task::on_thread(scope.clone(), cx.clone(), &threads, Caller::CanWait, |cx| stage(cx, value))?;
            if cx.deadline().is_none() {
                return job.into_result().await;
            }
            let with_time_limit =
                async move { until_deadline(&cx, job.into_result()).await.ok_or_else(deadline_passed)? };
            Task::on_runtime(scope, None, with_time_limit).into_result().await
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
    /// Gives a value to use if the task fails. The error is logged.
    #[doc(alias = "exceptionally")]
    pub fn fallback(self, stage: impl FnOnce(TaskError) -> T + Send + 'static) -> Self {
        self.recover(|error| Ok(stage(error)))
    }

    /// A [`fallback`](Self::fallback) that can fail. To decline an error, return it with `Err(error.into())`.
    #[doc(alias = "exceptionally")]
    pub fn recover(self, stage: impl FnOnce(TaskError) -> Result<T, StepError> + Send + 'static) -> Self {
        self.link(|result| {
            let recovered = result.or_else(|failure| match stage(failure.error().clone()) {
                Ok(value) => {
                    failure.log(DEGRADED);
                    Ok(value)
                }
                Err(cause) => Err(failure.followed_by(cause)),
            });
            recovered.map(Next::Value)
        })
    }

    /// Starts another task if this one fails, and ends as that one does. The first error is logged.
    #[doc(alias = "exceptionallyCompose")]
    pub fn or_else(self, stage: impl FnOnce(TaskError) -> Self + Send + 'static) -> Self {
        let scope = self.stage();
        let name = scope.name.clone();
        Self::inline(scope, async move {
            let first = match self.into_result().await {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            let result = stage(first.error().clone()).into_result().await;
            match &result {
                Ok(_) => first.log(DEGRADED),
                Err(second) => first.superseded_by(second.error().cause()),
            }
            result.map_err(|failure| failure.or_named(name.as_deref()))
        })
    }

    /// Turns the result, whether a value or an error, into another. `stage` reads the error, so it is not logged.
    pub fn handle<U: Data>(
        self,
        stage: impl FnOnce(Result<T, TaskError>) -> Result<U, StepError> + Send + 'static,
    ) -> Task<U> {
        self.link(|result| {
            let failure = match result {
                Ok(value) => return Ok(Next::Value(stage(Ok(value))?)),
                Err(failure) => failure,
            };
            match stage(Err(failure.error().clone())) {
                Err(cause) if failure.error().cause().has_same_source(&cause) => {
                    Err(failure.followed_by(cause))
                }
                handled => {
                    failure.read();
                    Ok(Next::Value(handled?))
                }
            }
        })
    }

    /// Looks at the result and passes it on. An error still counts as unread. An error from `stage` replaces a value;
    /// after a failure it is only logged, so that it cannot hide the first error.
    ///
    /// Like any stage, it does not run if it is itself cancelled. Clean-up that must happen belongs in a `Drop`.
    #[doc(alias = "whenComplete")]
    pub fn inspect(
        self,
        stage: impl FnOnce(&Result<T, TaskError>) -> Result<(), StepError> + Send + 'static,
    ) -> Self {
        let scope = self.stage();
        self.link(move |result| {
            let first = match result {
                Ok(value) => {
                    let shown = Ok(value);
                    stage(&shown)?;
                    return Ok(Next::Value(shown?));
                }
                Err(failure) => failure,
            };
            if let Err(own) = catch_panic(|| stage(&Err(first.error().clone()))).flatten()
                && !first.error().cause().has_same_source(&own)
            {
                Failure::from(own).attributed_to(&scope).log("a stage failed after its source had");
            }
            Err(first)
        })
    }
}
