//! The one place where work is retried, hedged and admitted, for steps and tasks alike.
//!
//! The order is fallback > timeout > retry or hedge > breaker > pool > attempt timeout > the work. The caller applies
//! the first two outside this module, and enforces the timeout by dropping the future.

mod attempt;
mod blocking;
mod breaker;
mod budget;
mod first_attempt;
mod hedge;
mod progress;
mod retry;
mod stop_reason;
mod stored;
mod timing;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use self::attempt::Attempt;
pub use self::breaker::{Breaker, BreakerBuilder, BreakerState};
pub(crate) use self::breaker::{CallOutcome, Epoch};
pub use self::budget::RetryBudget;
pub(crate) use self::first_attempt::{
    Admission, BoundWork, FailedAttempt, FirstAttempt, FirstAttemptError, Offer,
};
pub(crate) use self::progress::{ATTEMPTS_LOGGED, AttemptRecord, AttemptSummary, Progress};
pub use self::retry::Retry;
pub(crate) use self::stop_reason::StopReason;
pub use self::stored::LONGEST_PAUSE_IN_TASK;
pub(crate) use self::stored::{DEFAULT_UNDO_TIMEOUT, LongPause, STORED_UNDO_TIMEOUT, StoredRetry};
pub(crate) use self::timing::CallTiming;
use crate::access::{Access, Classifier};
use crate::context::{Context, left_writes_of_a_run};
use crate::error::{ErrorKind, StepError};
use crate::pool::{Pool, ThreadPool};
use crate::telemetry::logs;

/// Work that can be tried any number of times.
pub(crate) trait Operation<T>: Send + Sync {
    fn begin(&self, cx: Context) -> impl Future<Output = Result<T, StepError>> + Send + 'static;
}

impl<T, F, Fut> Operation<T> for F
where
    F: Fn(Context) -> Fut + Send + Sync,
    Fut: Future<Output = Result<T, StepError>> + Send + 'static,
{
    fn begin(&self, cx: Context) -> impl Future<Output = Result<T, StepError>> + Send + 'static {
        self(cx)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    pub retry: Option<Retry>,
    pub hedge: Option<Duration>,
    pub breaker: Option<Breaker>,
    pub pool: Option<Pool>,
    /// Set for blocking work only.
    pub threads: Option<ThreadPool>,
    pub access: Access,
    pub classifier: Option<Classifier>,
    /// A task's own timeout. A step's timeout is found through its context.
    pub time_allowed: Option<Duration>,
}

impl Policy {
    /// Whether the work can be called directly, without [`run`](Self::run).
    pub fn is_empty(&self) -> bool {
        let Self { retry: None, hedge: None, breaker: None, pool: None, threads: None, .. } = self else {
            return false;
        };
        !self.marks_errors()
    }

    /// Whether work may be sent again after a crash cut it off. `error` stands for that unknown outcome, for the
    /// retry's condition to judge.
    pub fn may_repeat_after(&self, error: &StepError) -> bool {
        self.access != Access::Write
            || self.retry.as_ref().is_some_and(|retry| retry.should_retry(1, error).unwrap_or(false))
    }

    /// Whether the work may be sent again after any unknown outcome, whatever the error.
    pub fn is_repeatable(&self) -> bool {
        self.access != Access::Write || self.retry.as_ref().is_some_and(Retry::is_unconditional)
    }

    pub fn may_call_twice(&self) -> bool {
        self.retry.is_some() || self.hedge.is_some()
    }

    /// Whether [`Access::mark_error`] may change the errors that the work returns.
    pub fn marks_errors(&self) -> bool {
        self.classifier.is_some() || self.access.is_write()
    }

    pub fn has_pool(&self) -> bool {
        self.pool.is_some() || self.threads.is_some()
    }

    /// Says why these settings cannot work, if they cannot.
    pub fn problem(&self) -> Option<&'static str> {
        if self.retry.is_some() && self.hedge.is_some() {
            return Some("a retry and a hedge cannot be combined, as they would multiply each other's calls");
        }
        self.retry.as_ref().and_then(Retry::problem)
    }

    /// Runs `work` under this policy, and records its attempts in `progress`.
    pub fn run<'a, T: Send + 'static>(
        &'a self,
        cx: Context,
        progress: Arc<Progress>,
        work: impl Operation<T> + 'a,
    ) -> BoxFuture<'a, Result<T, StepError>> {
        match self.hedge {
            Some(delay) => Box::pin(async move {
                let result = hedge::hedge(self, delay, cx, &progress, &work).await;
                result.map_err(|error| progress.mark_if_outcome_unknown(error))
            }),
            None => Box::pin(async move {
                self.retrying(cx, &progress, &work, None)
                    .await
                    .map_err(|error| progress.mark_if_outcome_unknown(error))
            }),
        }
    }

    /// Like [`run`](Self::run), for work whose first attempt has failed.
    pub fn run_after<'a, T: Send + 'static>(
        &'a self,
        failed: FailedAttempt,
        cx: Context,
        progress: Arc<Progress>,
        work: impl Operation<T> + 'a,
    ) -> BoxFuture<'a, Result<T, StepError>> {
        let error = Attempt::new(self, cx.clone(), &progress).take_over(failed);
        Box::pin(async move {
            let result = self.retrying(cx, &progress, &work, Some(error)).await;
            result.map_err(|error| progress.mark_if_outcome_unknown(error))
        })
    }

    async fn retrying<T: Send + 'static>(
        &self,
        mut cx: Context,
        progress: &Arc<Progress>,
        work: &impl Operation<T>,
        mut first_error: Option<StepError>,
    ) -> Result<T, StepError> {
        if let Some(stored) = progress.stored() {
            cx.attempt += stored.earlier_attempts;
            cx.follows_unknown_outcome |= stored.follows_unknown_outcome;
        }
        loop {
            let result = match first_error.take() {
                Some(error) => Err(error),
                None => Attempt::new(self, cx.clone(), progress).run(work).await,
            };
            let error = match result {
                Ok(value) => return Ok(value),
                Err(error) if progress.would_be_hidden_by(&error) => {
                    let explained =
                        StepError::of_kind(error.kind(), progress.summary().explain(error.to_string()));
                    match error.retry_after() {
                        Some(pause) => explained.with_retry_after(pause),
                        None => explained,
                    }
                }
                Err(error) => error,
            };
            let Some(retry) = self.retry.as_ref().filter(|_| progress.may_retry()) else {
                return Err(error);
            };
            cx.follows_unknown_outcome |= !progress.is_idle();
            // An open breaker is meant to fail fast. Waiting for it to close is worthwhile only to resolve the unknown
            // outcome of a write.
            let is_write_in_doubt = self.access.is_write() && cx.follows_unknown_outcome;
            if error.kind() == ErrorKind::BreakerOpen && !is_write_in_doubt && !retry.has_condition() {
                return Err(error);
            }
            let left = progress.time_left_to_begin(&cx);
            let Some(pause) = retry.pause_after(cx.attempt, &error, left, progress.outage(&cx))? else {
                return Err(error);
            };
            let granted = retry.budget.as_ref().is_none_or(RetryBudget::spend);
            let meters = progress.task_meters.as_deref().or_else(|| cx.run.step_meters(cx.spec));
            if let Some(meters) = meters {
                meters.retry_requested(granted);
            }
            if !granted || leave_pause_to_journal(&cx, progress, pause) {
                return Err(error);
            }
            if pause.is_zero() {
                // Work that fails without waiting would otherwise never let a timeout fire.
                tokio::task::yield_now().await;
            } else {
                progress.note_pause(cx.run.now().after(Some(pause)));
                tokio::time::sleep(pause).await;
            }
            if cx.is_out_of_time() || would_repeat_inner_run(&cx) {
                return Err(error);
            }
            cx.attempt += 1;
        }
    }
}

/// Asks a stored run's journal to take over a long pause. Gives false if the pause must be slept through.
///
/// That is so while an attempt has left something that only this process knows of: work on a thread, which an undo
/// must wait for, or a flow's writes, which forbid another attempt.
fn leave_pause_to_journal(cx: &Context, progress: &Progress, length: Duration) -> bool {
    let Some(stored) = progress.stored().filter(|_| length > LONGEST_PAUSE_IN_TASK) else { return false };
    let started = cx.run.existing_claims().and_then(|claims| claims.unfinished(cx.step()));
    let has_overrun = [progress.on_threads(), started].into_iter().flatten().any(|work| !work.is_closed());
    let pause =
        LongPause { attempt: cx.attempt, length, follows_unknown_outcome: cx.follows_unknown_outcome };
    !has_overrun && !left_writes_of_a_run(cx) && stored.pause.set(pause).is_ok()
}

/// Whether the attempt of `cx` ran a flow whose writes may stand, so that no retry or hedge may follow. That is logged.
fn would_repeat_inner_run(cx: &Context) -> bool {
    let has_left_writes = left_writes_of_a_run(cx);
    if has_left_writes {
        logs::retry_would_repeat_a_run(cx);
    }
    has_left_writes
}
