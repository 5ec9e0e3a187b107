//! What the engine tells `tracing` and `metrics`.

use metrics::{Counter, Gauge};

use crate::context::Context;
use crate::error::{RunError, StepError, TaskError};
use crate::pool::PoolStats;

/// Counts a step's failure, whether or not a fallback follows.
pub(crate) fn step_failed(flow: &str, step_label: &str, error: &StepError) {
    let labels =
        [("flow", flow.to_owned()), ("step", step_label.to_owned()), ("kind", error.kind().to_string())];
    metrics::counter!("stepweave_step_errors_total", &labels).increment(1);
}

/// Logs an error that the run's result will not show.
pub(crate) fn warn(cx: &Context, error: &StepError, what: &'static str) {
    tracing::warn!(
        flow = cx.flow(),
        step = cx.step(),
        run_id = %cx.run_id(),
        trace_id = %cx.trace_id(),
        kind = error.kind().as_str(),
        error = error.to_string(),
        "{what}"
    );
}

pub(crate) fn hook_panicked(flow: &str, error: &StepError) {
    tracing::error!(flow, error = error.to_string(), "an on_end hook panicked");
}

pub(crate) fn run_unread(cx: &Context, error: &RunError) {
    let (flow, error) = (cx.flow(), error.to_string());
    tracing::warn!(flow, run_id = %cx.run_id(), trace_id = %cx.trace_id(), error, "a run failed after its caller left");
}

pub(crate) fn run_lost(cx: &Context) {
    let what = "the runtime shut down during a run, so its undo and on_failure steps cannot run";
    tracing::error!(flow = cx.flow(), run_id = %cx.run_id(), trace_id = %cx.trace_id(), "{what}");
}

/// Logs a task's error that no reader will see.
pub(crate) fn task_error_unread(cx: &Context, error: &TaskError, what: &'static str) {
    tracing::warn!(
        task = error.name().unwrap_or(cx.step()),
        trace_id = %cx.trace_id(),
        kind = error.kind().as_str(),
        error = error.cause().to_string(),
        "{what}"
    );
}

/// Counts a retry that is going ahead, or that its budget refused.
pub(crate) fn retry_wanted(cx: &Context, granted: bool) {
    let result = if granted { "retried" } else { "refused" };
    let labels = [("flow", cx.flow()), ("step", cx.label()), ("result", result)];
    metrics::counter!("stepweave_retries_total", &labels.map(|(key, value)| (key, value.to_owned())))
        .increment(1);
}

pub(crate) fn breaker_changed(breaker: &str, open: bool) {
    if open {
        tracing::warn!(breaker, "a breaker opened");
    } else {
        tracing::info!(breaker, "a breaker closed");
    }
}

/// A breaker's metric, bound to the recorder that is installed when the breaker is built.
pub(crate) struct BreakerMeter(Gauge);

impl BreakerMeter {
    pub fn new(name: &str) -> Self {
        Self(metrics::gauge!("stepweave_breaker_open", "breaker" => name.to_owned()))
    }

    pub fn set_open(&self, open: bool) {
        self.0.set(u8::from(open));
    }
}

/// A pool's metrics, bound to the recorder that is installed when the pool is built.
pub(crate) struct PoolMeter {
    active: Gauge,
    queued: Gauge,
    overrunning: Gauge,
    rejected: Counter,
}

impl PoolMeter {
    pub fn new(name: &str) -> Self {
        let labels = [("pool", name.to_owned())];
        Self {
            active: metrics::gauge!("stepweave_pool_active", &labels),
            queued: metrics::gauge!("stepweave_pool_queued", &labels),
            overrunning: metrics::gauge!("stepweave_pool_overrunning", &labels),
            rejected: metrics::counter!("stepweave_pool_rejected_total", &labels),
        }
    }

    /// Records differences, so that a pool and its replacement of the same name add up.
    pub fn record(&self, before: PoolStats, after: PoolStats) {
        let shift = |gauge: &Gauge, before: usize, after: usize| {
            if before != after {
                gauge.increment(after as f64 - before as f64);
            }
        };
        shift(&self.active, before.active, after.active);
        shift(&self.queued, before.queued, after.queued);
        shift(&self.overrunning, before.overrunning, after.overrunning);
        if after.rejected != before.rejected {
            self.rejected.increment(after.rejected - before.rejected);
        }
    }
}
