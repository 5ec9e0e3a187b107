//! Runs one attempt through the inner policies, outermost first: the breaker, the pool, and the attempt timeout.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::breaker::{BreakerPermit, CallOutcome};
use super::timing::CallTiming;
use super::{AttemptRecord, Breaker, FailedAttempt, Operation, Policy, Progress};
use crate::context::{Context, Interrupt, ThreadStart};
use crate::error::{ErrorKind, StepError};
use crate::memory::{Account, timeout_at};
use crate::moment::{Moment, shorter_limit};
use crate::pool::Permit;
use crate::status::Outcome;
use crate::telemetry::spans;

pub(super) struct Attempt<'a> {
    pub policy: &'a Policy,
    pub cx: Context,
    pub progress: &'a Arc<Progress>,
    /// Taken when the attempt ends, so `drop` finds it here only if the attempt was stopped midway.
    breaker_permit: Option<BreakerPermit>,
    requested: Moment,
    /// When async work began, which is after any wait for a pool.
    began: Option<Moment>,
    ending: Option<Result<(), StepError>>,
    span: Span,
    /// Blocking work begins on another thread, which records its start here.
    pub interrupt: Option<Arc<Interrupt>>,
}

impl<'a> Attempt<'a> {
    pub fn new(policy: &'a Policy, cx: Context, progress: &'a Arc<Progress>) -> Self {
        Self {
            requested: cx.run.now(),
            span: spans::attempt(&cx),
            policy,
            cx,
            progress,
            breaker_permit: None,
            began: None,
            ending: None,
            interrupt: None,
        }
    }

    pub async fn run<T: Send + 'static>(mut self, work: &impl Operation<T>) -> Result<T, StepError> {
        let span = self.span.clone();
        let result = self.admit_and_call(work).instrument(span).await;
        self.end(result.as_ref().err());
        result
    }

    /// Records and judges a first attempt that was made outside the policy's future. Returns its error.
    pub fn take_over(mut self, FailedAttempt { failure, began, breaker_epoch }: FailedAttempt) -> StepError {
        let error = failure.into_error(self.policy);
        self.breaker_permit =
            self.policy.breaker.as_ref().zip(breaker_epoch).map(|(breaker, epoch)| breaker.permit(epoch));
        self.requested = began;
        self.began = Some(began);
        self.progress.attempt_began();
        self.end(Some(&error));
        error
    }

    fn end(&mut self, error: Option<&StepError>) {
        let breaker_permit = self.breaker_permit.take();
        if self.has_begun() {
            self.progress.attempt_ended(error);
            if let Some(mut breaker_permit) = breaker_permit {
                let is_inconclusive =
                    error.is_some() && self.timing().is_some_and(|timing| timing.was_starved_of_time());
                breaker_permit.outcome =
                    if is_inconclusive { CallOutcome::Ignored } else { CallOutcome::of(error) };
            }
        } else if let Some(error) = error {
            self.progress.attempt_refused(error);
        }
        self.ending = Some(error.cloned().map_or(Ok(()), Err));
    }

    async fn admit_and_call<T: Send + 'static>(&mut self, work: &impl Operation<T>) -> Result<T, StepError> {
        self.breaker_permit = self.policy.breaker.as_ref().map(Breaker::admit).transpose()?;
        let Some(pool) = &self.policy.pool else { return self.call(None, work).await };
        let progress: &Progress = self.progress;
        let permit = pool.acquire(&self.cx, move || progress.waiting()).await?;
        pool.unless_stopped(pin!(self.call(Some(permit), work))).await
    }

    async fn call<T: Send + 'static>(
        &mut self,
        permit: Option<Permit>,
        work: &impl Operation<T>,
    ) -> Result<T, StepError> {
        if let Some(threads) = &self.policy.threads {
            // This future is boxed so that it adds nothing to the size of an async attempt.
            return Box::pin(self.call_on(threads, permit, work)).await;
        }
        let mut cx = self.cx.clone();
        let timeout = self.timeout();
        let now = if permit.is_some() { cx.run.now() } else { self.requested };
        cx.limit = cx.limit.min(now.after(timeout));
        self.progress.attempt_began();
        self.began = Some(now);
        let limited = async {
            let limit = timeout.and_then(|timeout| Some((timeout, Instant::now().checked_add(timeout)?)));
            let Some((timeout, deadline)) = limit else { return work.begin(cx).await };
            // Only a stored run is given back the time that it waits for memory.
            let account = self.progress.stored().and_then(|_| Account::of(&self.cx));
            timeout_at(account, deadline, work.begin(cx))
                .await
                .unwrap_or_else(|| Err(StepError::timed_out(timeout)))
        };
        AssertUnwindSafe(limited).catch_unwind().await.unwrap_or_else(|panic| Err(StepError::panicked(panic)))
    }

    fn timing(&self) -> Option<CallTiming<'_>> {
        let own_limit = shorter_limit(self.timeout(), self.policy.time_allowed);
        Some(CallTiming { cx: &self.cx, began: self.began_at()?, own_limit })
    }

    fn began_at(&self) -> Option<Moment> {
        self.began.or_else(|| Some(self.on_thread()?.at))
    }

    fn has_begun(&self) -> bool {
        self.began_at().is_some()
    }

    fn on_thread(&self) -> Option<&ThreadStart> {
        self.interrupt.as_ref()?.thread_start.get()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.policy.retry.as_ref()?.attempt_timeout.or_else(|| self.progress.stored()?.attempt_timeout)
    }
}

impl Drop for Attempt<'_> {
    /// Reports the attempt to its breaker, its span and its log. A timeout and a cancellation both drop the attempt,
    /// and only the clock tells them apart.
    fn drop(&mut self) {
        let ended = self.cx.run.now();
        let timed_out = self.ending.is_none() && self.cx.limit <= ended;
        if let Some(mut breaker_permit) = self.breaker_permit.take()
            && let Some(timing) = self.timing()
        {
            breaker_permit.outcome = timing.outcome_if_stopped(ended);
        }
        let (outcome, error) = match self.ending.take() {
            Some(Ok(())) => (Outcome::Succeeded, None),
            Some(Err(error)) => (Outcome::Failed, Some(error)),
            None if timed_out => (Outcome::Failed, None),
            None => (Outcome::Cancelled, None),
        };
        let cut_off = (timed_out && !self.span.is_disabled())
            .then(|| StepError::of_kind(ErrorKind::Timeout, "the time ran out"));
        spans::close(&self.cx, &self.span, outcome.as_str(), error.as_ref().or(cut_off.as_ref()));
        let began = match self.on_thread() {
            Some(start) => Some((start.at, start.thread.clone())),
            None => self.began.map(|began| (began, std::thread::current())),
        };
        self.progress.log_attempt(AttemptRecord {
            number: self.cx.attempt,
            requested: self.requested,
            began,
            ended,
            outcome,
            error,
        });
    }
}
