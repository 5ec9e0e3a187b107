//! What the engine tells `tracing` and `metrics`.

use crate::context::Context;
use crate::error::{RunError, StepError};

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
