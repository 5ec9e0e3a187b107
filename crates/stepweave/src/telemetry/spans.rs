//! The spans of runs, steps, undos, tasks and attempts. `tracing-opentelemetry` reads the `otel.` fields.

use tracing::field::{Empty, display};
use tracing::{Span, info_span};

use super::shown_message;
use crate::context::{Context, RunInfo, join_trace};
use crate::error::StepError;

macro_rules! span {
    ($name:literal, $parent:expr, $shown:expr, $($fields:tt)*) => {
        info_span!(
            target: "stepweave::span",
            parent: $parent,
            $name,
            $($fields)*,
            outcome = Empty,
            error.type = Empty,
            otel.name = $shown,
            otel.status_code = Empty,
            otel.status_description = Empty,
        )
    };
}

pub(crate) fn run(run: &RunInfo) -> Span {
    let flow = run.flow_name();
    let span =
        span!("run", &Span::current(), flow, flow, run_id = Empty, trace_id = Empty, request_id = Empty);
    if !span.is_disabled() {
        join_trace(run, &span);
        let (run_id, trace_id) = run.ids();
        span.record("run_id", display(run_id)).record("trace_id", display(trace_id));
        span.record("request_id", run.request_id());
    }
    span
}

/// `label` has no item numbers, so that a tracing backend can group by it.
pub(crate) fn step(cx: &Context, label: &str, parent: &Span) -> Span {
    span!("step", parent, label, step = cx.step())
}

pub(crate) fn undo(cx: &Context, label: &str, parent: &Span) -> Span {
    span!("undo", parent, format!("undo {label}"), step = cx.step())
}

pub(crate) fn task(cx: &Context, name: &str) -> Span {
    span!("task", &Span::current(), name, step = cx.step(), trace_id = %cx.trace_id())
}

pub(crate) fn attempt(cx: &Context) -> Span {
    span!("attempt", &Span::current(), "attempt", attempt = cx.attempt())
}

pub(crate) fn close(cx: &Context, span: &Span, outcome: &'static str, error: Option<&StepError>) {
    if span.is_disabled() {
        return;
    }
    span.record("outcome", outcome);
    if let Some(error) = error {
        span.record("error.type", error.kind().as_str()).record("otel.status_code", "error");
        span.record("otel.status_description", shown_message(cx, error));
    }
}
