//! One attempt: breaker > pool > attempt timeout > the work.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::breaker::{Pass, Verdict};
use super::{Action, Breaker, Policy, Progress};
use crate::context::Context;
use crate::error::StepError;

pub(super) struct Attempt<'a> {
    policy: &'a Policy,
    cx: Context,
    progress: &'a Arc<Progress>,
    /// Taken when the attempt ends, so it is still here only if the attempt is dropped midway.
    pass: Option<Pass<'a>>,
    began: bool,
}

impl<'a> Attempt<'a> {
    pub fn new(policy: &'a Policy, cx: Context, progress: &'a Arc<Progress>) -> Self {
        Self { policy, cx, progress, pass: None, began: false }
    }

    pub async fn run<T>(mut self, work: &impl Action<T>) -> Result<T, StepError> {
        let result = self.admit_and_call(work).await;
        let (pass, error) = (self.pass.take(), result.as_ref().err());
        if self.began {
            self.progress.attempt_ended(error);
            if let Some(mut pass) = pass {
                pass.verdict = Verdict::of(error);
            }
        } else if let Some(error) = error {
            self.progress.attempt_refused(error);
        }
        result
    }

    async fn admit_and_call<T>(&mut self, work: &impl Action<T>) -> Result<T, StepError> {
        self.pass = self.policy.breaker.as_ref().map(Breaker::admit).transpose()?;
        let Some(pool) = &self.policy.pool else { return self.call(work).await };
        let _permit = pool.acquire(&self.cx, self.progress).await?;
        pool.unless_stopped(pin!(self.call(work))).await
    }

    async fn call<T>(&mut self, work: &impl Action<T>) -> Result<T, StepError> {
        let (mut cx, timeout) = (self.cx.clone(), self.timeout());
        if timeout.is_some() {
            cx.limit = cx.limit.min(cx.run.now().after(timeout));
        }
        self.progress.attempt_began();
        self.began = true;
        let limited = async {
            let Some(timeout) = timeout else { return work.begin(cx).await };
            tokio::time::timeout(timeout, work.begin(cx))
                .await
                .unwrap_or_else(|_| Err(StepError::timed_out(timeout)))
        };
        AssertUnwindSafe(limited).catch_unwind().await.unwrap_or_else(|panic| Err(StepError::panicked(panic)))
    }

    fn timeout(&self) -> Option<Duration> {
        self.policy.retry.as_ref().and_then(|retry| retry.attempt_timeout)
    }
}

impl Drop for Attempt<'_> {
    /// A timeout and a cancellation both drop the attempt, and only the clock tells them apart.
    fn drop(&mut self) {
        if let Some(pass) = &mut self.pass
            && self.began
            && self.cx.is_out_of_time()
        {
            pass.verdict = Verdict::Failing;
        }
    }
}
