//! The one place where work is retried and its attempts are limited.
//!
//! The caller applies the fallback and the overall timeout, outside this, by dropping the future.

mod progress;
mod retry;

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

pub(crate) use self::progress::{Progress, Tally};
pub use self::retry::Retry;
use crate::context::Context;
use crate::error::StepError;

#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    pub retry: Option<Retry>,
}

impl Policy {
    /// Whether the work can simply be called.
    pub fn is_empty(&self) -> bool {
        self.retry.is_none()
    }

    /// Why these settings cannot work, if they cannot.
    pub fn fault(&self) -> Option<&'static str> {
        self.retry.as_ref().and_then(Retry::fault)
    }

    pub async fn run<T, Fut>(
        &self,
        mut cx: Context,
        progress: &Progress,
        work: impl Fn(Context) -> Fut,
    ) -> Result<T, StepError>
    where
        Fut: Future<Output = Result<T, StepError>>,
    {
        loop {
            let error = match self.attempt(cx.clone(), progress, &work).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let Some(retry) = &self.retry else { return Err(error) };
            let pause = retry.pause_after(cx.attempt, &error)?;
            let Some(pause) = pause.filter(|&pause| cx.remaining().is_none_or(|left| pause < left)) else {
                return Err(error);
            };
            if pause.is_zero() {
                // Work that fails without waiting would otherwise never let a timeout fire.
                tokio::task::yield_now().await;
            } else {
                tokio::time::sleep(pause).await;
            }
            if cx.remaining().is_some_and(|left| left.is_zero()) {
                return Err(error);
            }
            cx.attempt += 1;
        }
    }

    async fn attempt<T, Fut>(
        &self,
        mut cx: Context,
        progress: &Progress,
        work: &impl Fn(Context) -> Fut,
    ) -> Result<T, StepError>
    where
        Fut: Future<Output = Result<T, StepError>>,
    {
        let timeout = self.retry.as_ref().and_then(|retry| retry.attempt_timeout);
        if timeout.is_some() {
            cx.limit = cx.limit.min(cx.run.now().after(timeout));
        }
        progress.attempt_began();
        let limited = async {
            let Some(timeout) = timeout else { return work(cx).await };
            tokio::time::timeout(timeout, work(cx))
                .await
                .unwrap_or_else(|_| Err(StepError::timed_out(timeout)))
        };
        let result = AssertUnwindSafe(limited).catch_unwind().await;
        let result = result.unwrap_or_else(|panic| Err(StepError::panicked(panic)));
        progress.attempt_ended(result.as_ref().err());
        result
    }
}
