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
use crate::pool::{Interrupt, Permit};

pub(super) struct Attempt<'a> {
    pub policy: &'a Policy,
    pub cx: Context,
    pub progress: &'a Arc<Progress>,
    /// Taken when the attempt ends, so it is still here only if the attempt is dropped midway.
    pass: Option<Pass<'a>>,
    began: bool,
    /// Blocking work begins on another thread, and says so here.
    pub interrupt: Option<Arc<Interrupt>>,
}

impl<'a> Attempt<'a> {
    pub fn new(policy: &'a Policy, cx: Context, progress: &'a Arc<Progress>) -> Self {
        Self { policy, cx, progress, pass: None, began: false, interrupt: None }
    }

    pub async fn run<T: Send + 'static>(mut self, work: &impl Action<T>) -> Result<T, StepError> {
        let result = self.admit_and_call(work).await;
        let (pass, error) = (self.pass.take(), result.as_ref().err());
        if self.has_begun() {
            self.progress.attempt_ended(error);
            if let Some(mut pass) = pass {
                pass.verdict = Verdict::of(error);
            }
        } else if let Some(error) = error {
            self.progress.attempt_refused(error);
        }
        result
    }

    async fn admit_and_call<T: Send + 'static>(&mut self, work: &impl Action<T>) -> Result<T, StepError> {
        self.pass = self.policy.breaker.as_ref().map(Breaker::admit).transpose()?;
        let Some(pool) = &self.policy.pool else { return self.call(None, work).await };
        let permit = pool.acquire(&self.cx, self.progress).await?;
        pool.unless_stopped(pin!(self.call(Some(permit), work))).await
    }

    async fn call<T: Send + 'static>(
        &mut self,
        permit: Option<Permit>,
        work: &impl Action<T>,
    ) -> Result<T, StepError> {
        if let Some(threads) = &self.policy.threads {
            // Boxed, so that async work carries no room for it.
            return Box::pin(self.call_on(threads, permit, work)).await;
        }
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

    fn has_begun(&self) -> bool {
        self.began || self.interrupt.as_ref().is_some_and(|interrupt| interrupt.limit.get().is_some())
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.policy.retry.as_ref().and_then(|retry| retry.attempt_timeout)
    }
}

impl Drop for Attempt<'_> {
    /// A timeout and a cancellation both drop the attempt, and only the clock tells them apart.
    fn drop(&mut self) {
        if let Some(mut pass) = self.pass.take()
            && self.has_begun()
            && self.cx.is_out_of_time()
        {
            pass.verdict = Verdict::Failing;
        }
    }
}
