//! A task with a name, and the policies of a step.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use super::Task;
use super::scope::Scope;
use super::start::{deadline_passed, in_time};
use super::watch::Watch;
use crate::context::{CallerValues, Context};
use crate::error::{BuildError, ErrorKind, StepError, TaskError};
use crate::flow::Data;
use crate::ids::TraceId;
use crate::policy::{Breaker, Policy, Progress, Retry};
use crate::pool::{Pool, ThreadPool};
use crate::telemetry::{is_subscribed, spans};

/// Starts a [`Task`] under the same policies as a [`Step`](crate::Step), which nest in the same order:
/// timeout > retry or hedge > breaker > pool > attempt timeout > the work.
///
/// Settings that cannot work give a task that has failed with a [`BuildError`].
///
/// ```
/// use std::time::Duration;
/// use stepweave::{Pool, Task};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let bank = Pool::builder("bank").limit(8).build()?;
/// let balance = Task::named("balance")
///     .timeout(Duration::from_secs(1))
///     .retry(3)
///     .pool(&bank)
///     .spawn(async |cx| if cx.attempt() < 3 { Err("busy".into()) } else { Ok(250) });
/// assert_eq!(balance.await?, 250);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "a task does not start until it is spawned"]
pub struct TaskBuilder {
    name: String,
    timeout: Option<Duration>,
    policy: Policy,
    parent: Option<Context>,
    trace_id: Option<TraceId>,
    values: CallerValues,
}

impl TaskBuilder {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            timeout: None,
            policy: Policy::default(),
            parent: None,
            trace_id: None,
            values: Vec::new(),
        }
    }

    /// Stops the task after this long, counting every queue, attempt and pause. There is no default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Tries again after a failure: `.retry(3)`, or a [`Retry`] with more settings.
    pub fn retry(mut self, retry: impl Into<Retry>) -> Self {
        self.policy.retry = Some(retry.into());
        self
    }

    /// Calls a second time if the first call has run this long; see [`Step::hedge`](crate::Step::hedge).
    pub fn hedge(mut self, delay: Duration) -> Self {
        self.policy.hedge = Some(delay);
        self
    }

    /// Asks `breaker` before each attempt, and tells it how the attempt went.
    pub fn breaker(mut self, breaker: &Breaker) -> Self {
        self.policy.breaker = Some(breaker.clone());
        self
    }

    /// Runs each attempt in a slot of `pool`.
    pub fn pool(mut self, pool: &Pool) -> Self {
        self.policy.pool = Some(pool.clone());
        self
    }

    /// Takes the ids, deadline and values of the step or task that starts this one, and hands them on to its
    /// stages.
    ///
    /// Its path is then `parent/name`. The idempotency key comes from the path, so that it is the same when the
    /// parent is retried: give different writes different names.
    pub fn within(mut self, cx: &Context) -> Self {
        self.parent = Some(cx.clone());
        self
    }

    /// The id of the request that the task serves.
    pub fn trace_id(mut self, trace_id: TraceId) -> Self {
        self.trace_id = Some(trace_id);
        self
    }

    /// Makes a value of the caller's available as [`Context::value`]. There is one of each type.
    pub fn value<T: Any + Send + Sync>(mut self, value: T) -> Self {
        self.values.push(Arc::new(value));
        self
    }

    /// Starts `body` on the current Tokio runtime. It is cloned for each attempt.
    #[doc(alias("supplyAsync", "runAsync"))]
    pub fn spawn<T, F, Fut>(self, body: F) -> Task<T>
    where
        T: Data,
        F: FnOnce(Context) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<T, StepError>> + Send + 'static,
    {
        let Self { name, timeout, policy, parent, trace_id, values } = self;
        let inherited = parent.map_or_else(|| Context::standalone(&name), |parent| parent.child(&name));
        let inherited = inherited.extended(trace_id, values);
        let (mut cx, scope) = (inherited.clone(), Scope::of(inherited));
        if let Some(fault) = policy.fault() {
            let cause = StepError::from(BuildError::new(fault)).permanent();
            return Task::ended(scope, Err(TaskError::new(Some(&name), cause)));
        }
        let own_limit = cx.run.now().after(timeout);
        let timeout = timeout.filter(|_| own_limit <= cx.limit);
        cx.limit = cx.limit.min(own_limit);
        let meters = cx.run.step_meters(cx.spec).map(|meters| meters.task(&name));
        let (progress, span) = (Arc::new(Progress::of_task(meters)), spans::task(&cx, &name));
        let is_watched = progress.task.is_some() || is_subscribed();
        let mut watch = is_watched.then(|| Watch::new(&cx, span.clone(), &progress, policy.has_pool()));
        Task::on_runtime(scope, Some(Arc::clone(&progress)), async move {
            watch.iter_mut().for_each(|watch| watch.begin());
            let attempts = policy.run(cx.clone(), Arc::clone(&progress), move |cx| body.clone()(cx));
            let ended = in_time(&cx, attempts.instrument(span)).await.unwrap_or_else(|| {
                let message = timeout.map_or_else(deadline_passed, StepError::timed_out).to_string();
                Err(StepError::of_kind(ErrorKind::Timeout, progress.tally().explain(message)))
            });
            watch.into_iter().for_each(|mut watch| watch.end(&ended));
            let unknown = || progress.tally().outcome_unknown();
            ended.map_err(|cause| TaskError::new(Some(&name), cause.with_outcome_unknown(unknown())))
        })
    }

    /// Starts blocking or CPU-heavy work on `threads`; see [`Step::blocking`](crate::Step::blocking).
    ///
    /// Its policies need a Tokio runtime. [`ThreadPool::submit`] has none, and does not.
    #[doc(alias("supplyAsync", "runAsync"))]
    pub fn spawn_blocking<T, F>(mut self, threads: &ThreadPool, body: F) -> Task<T>
    where
        T: Data,
        F: FnOnce(Context) -> Result<T, StepError> + Clone + Send + Sync + 'static,
    {
        self.policy.threads = Some(threads.clone());
        self.spawn(async |cx| body(cx))
    }

    pub(super) fn or_within(self, cx: &Context) -> Self {
        if self.parent.is_some() { self } else { self.within(cx) }
    }
}

impl fmt::Debug for TaskBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
