//! Time limits on a task that has begun.

use std::time::Duration;

use tokio::time::Instant;

use super::Task;
use super::cell::TaskCell;
use super::failure::Failure;
use super::scope::Scope;
use super::timer::TimeoutTimer;
use crate::error::{StepError, catch_panic};
use crate::policy::StopReason;
use crate::value::Data;

const DEGRADED: &str = "a task degraded: it timed out, and a value took its place";

pub(super) struct TimeLimit<T> {
    time: Duration,
    /// The value that the task gives when the time is up. With `None`, the task fails.
    value: Option<Box<T>>,
}

impl<T> TimeLimit<T> {
    /// Ends a task whose time is up, unless it has ended meanwhile.
    pub fn end(self, cell: &TaskCell<T>) {
        let stop_reason = self.stop_reason();
        let timeout = self.timeout(&cell.scope);
        if !cell.abort_with(self.value.map(|value| *value).ok_or_else(|| timeout.clone()), stop_reason) {
            // The task ended first, so this error must not be logged.
            timeout.read();
        } else if matches!(stop_reason, StopReason::Degraded(_)) {
            timeout.log(DEGRADED);
        }
    }

    fn stop_reason(&self) -> StopReason {
        if self.value.is_some() { StopReason::Degraded(self.time) } else { StopReason::TimedOut(self.time) }
    }

    fn timeout(&self, scope: &Scope) -> Failure {
        Failure::from(StepError::timed_out(self.time)).attributed_to(scope)
    }
}

/// Time limits. They count from the call, and need a Tokio runtime.
impl<T: Data> Task<T> {
    /// Fails with the kind [`Timeout`](crate::ErrorKind::Timeout) unless the task ends in time. The work is then
    /// cancelled, unless it has other readers. A named task that is stopped this way counts as timed out. It counts
    /// with its breaker too, unless earlier stages had used up the time.
    #[doc(alias = "orTimeout")]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with_time_limit(TimeLimit { time: timeout, value: None })
    }

    /// Like [`timeout`](Self::timeout), but gives `value` when the time is up. That is logged, and a named task that is
    /// stopped this way counts as degraded.
    #[doc(alias = "completeOnTimeout")]
    pub fn timeout_or(self, timeout: Duration, value: T) -> Self {
        self.with_time_limit(TimeLimit { time: timeout, value: Some(Box::new(value)) })
    }

    fn with_time_limit(self, limit: TimeLimit<T>) -> Self {
        if self.is_done() {
            return self;
        }
        let ambient = &self.cell.scope.ambient;
        if ambient.is_current() && self.cell.accepts_timer() {
            if let Some(deadline) = Instant::now().checked_add(limit.time) {
                // Tokio panics if its timer is off.
                if let Err(panic) = catch_panic(|| TimeoutTimer::set(&self.cell, deadline, limit)) {
                    self.cell.abort_with(Err(panic.into()), StopReason::Cancelled);
                }
            }
            return self;
        }
        let scope = self.stage();
        // The runtime's clock may be paused, and this thread may be outside the runtime.
        let began = scope.ambient.enter(Instant::now);
        Self::on_runtime(scope.clone(), None, async move {
            let mut source = self.into_result();
            let Some(deadline) = began.checked_add(limit.time) else { return source.await };
            if let Ok(result) = tokio::time::timeout_at(deadline, &mut source).await {
                return result;
            }
            limit.stop_reason().during(|| drop(source));
            let timeout = limit.timeout(&scope);
            if limit.value.is_some() {
                timeout.log(DEGRADED);
            }
            limit.value.map(|value| *value).ok_or(timeout)
        })
    }
}
