//! Log events. Each event carries the ids of its run, so that it makes sense without its spans.

use std::thread::Thread;
use std::time::Duration;

use tracing::{Level, Span};

use super::shown_message;
use crate::context::Context;
use crate::error::{RunError, StepError, TaskError};
use crate::moment::Moment;
use crate::report::thread_name;
use crate::status::{Outcome, Status};

/// Logs an event with the ids from a context. `tracing` needs a constant level, so this expands to one call site for
/// each level in the list.
macro_rules! event {
    ($target:literal, [$($levels:ident),*], $level:expr, $span:expr, $cx:expr, $($rest:tt)*) => {
        event!(@each $target, [$($levels),*], $level, $span, $cx, {$($rest)*})
    };
    (@each $target:literal, [$($levels:ident),*], $level:expr, $span:expr, $cx:expr, $rest:tt) => {
        $span.in_scope(|| {
            $(if $level == Level::$levels {
                event!(@at $target, $levels, $cx, $rest);
            })*
        })
    };
    (@at $target:literal, $level:ident, $cx:expr, {$($rest:tt)*}) => {
        tracing::event!(
            target: $target,
            Level::$level,
            flow = Some($cx.flow()).filter(|flow| !flow.is_empty()),
            step = Some($cx.step()).filter(|step| !step.is_empty()),
            run_id = %$cx.run_id(),
            trace_id = %$cx.trace_id(),
            request_id = $cx.run.request_id(),
            $($rest)*
        )
    };
}

/// A step, an undo or a named task that has ended.
pub(crate) struct Completion<'a> {
    pub cx: &'a Context,
    pub span: &'a Span,
    pub started: Moment,
    pub elapsed: Duration,
    pub queued: Duration,
    pub attempts: u32,
    pub thread: Option<&'a Thread>,
    pub error: Option<&'a StepError>,
}

impl Completion<'_> {
    /// Logs a step's end. It is a warning if the failure `is_absorbed`, because no caller will see that error.
    pub fn step(&self, outcome: Outcome, is_absorbed: bool) {
        let message = match outcome {
            Outcome::Degraded if is_absorbed => "a step degraded",
            Outcome::Failed if is_absorbed => "an on_failure step failed",
            _ => "a step ended",
        };
        self.log(if is_absorbed { Level::WARN } else { Level::INFO }, outcome.as_str(), message);
    }

    pub fn undo(&self) {
        match self.error {
            None => self.log(Level::INFO, "done", "an undo ended"),
            Some(_) => self.log(Level::WARN, "failed", "an undo failed, so the run is stuck"),
        }
    }

    pub fn task(&self, outcome: Outcome) {
        self.log(Level::INFO, outcome.as_str(), "a task ended");
    }

    fn log(&self, level: Level, outcome: &'static str, message: &'static str) {
        let started_at = || self.cx.started_at() + self.started.since(Moment::START);
        event!(
            "stepweave::step",
            [INFO, WARN],
            level,
            self.span,
            self.cx,
            thread = self.thread.map(thread_name),
            started_at = %humantime::format_rfc3339_micros(started_at()),
            queued_ms = millis(self.queued),
            elapsed_ms = millis(self.elapsed),
            attempts = self.attempts,
            outcome,
            kind = self.error.map(|error| error.kind().as_str()),
            error = self.error.and_then(|error| shown_message(self.cx, error)),
            "{message}"
        );
        super::spans::close(self.cx, self.span, outcome, self.error);
    }
}

/// Logs a long retry pause of a stored run. An undo's is a warning, since the run's caller no longer waits to be told.
pub(crate) fn paused(cx: &Context, attempts: u32, pause: Duration, error: &StepError) {
    let (level, message) = if cx.is_undo() {
        (Level::WARN, "an undo failed, and will be tried again")
    } else {
        (Level::INFO, "a step failed, and will be tried again")
    };
    event!(
        "stepweave::step",
        [INFO, WARN],
        level,
        Span::current(),
        cx,
        attempts,
        pause_ms = millis(pause),
        kind = error.kind().as_str(),
        error = shown_message(cx, error),
        "{message}"
    );
}

pub(crate) fn run_ended(
    cx: &Context,
    span: &Span,
    status: Status,
    elapsed: Duration,
    error: Option<&RunError>,
) {
    let level = match status {
        Status::Stuck => Level::ERROR,
        Status::Failed => Level::WARN,
        _ => Level::INFO,
    };
    event!(
        "stepweave::run",
        [INFO, WARN, ERROR],
        level,
        span,
        cx,
        elapsed_ms = millis(elapsed),
        status = status.as_str(),
        kind = error.map(|error| error.kind().as_str()),
        error = error.and_then(|error| shown_message(cx, error)),
        "a run ended"
    );
}

pub(crate) fn run_lost(cx: &Context) {
    let what = "the runtime shut down during a run, so its undo and on_failure steps cannot run";
    event!(@at "stepweave::run", ERROR, cx, { "{what}" });
}

pub(crate) fn hook_panicked(cx: &Context, error: &StepError) {
    event!(@at "stepweave::run", ERROR, cx, { error = error.to_string(), "an on_end hook panicked" });
}

/// Logs a task's error that no reader will see.
pub(crate) fn task_error_unread(cx: &Context, error: &TaskError, what: &'static str) {
    tracing::warn!(
        target: "stepweave::task",
        task = error.name().unwrap_or(cx.step()),
        trace_id = %cx.trace_id(),
        kind = error.kind().as_str(),
        error = shown_message(cx, error.cause()),
        "{what}"
    );
}

pub(crate) fn retry_would_repeat_a_run(cx: &Context) {
    let what = "a retry or a hedge was refused: the earlier attempt ran a flow whose writes may stand, and another \
                would send them again with new keys";
    event!(@at "stepweave::step", WARN, cx, { "{what}" });
}

pub(crate) fn breaker_changed(breaker: &str, open: bool) {
    if open {
        tracing::warn!(target: "stepweave::breaker", breaker, "a breaker opened");
    } else {
        tracing::info!(target: "stepweave::breaker", breaker, "a breaker closed");
    }
}

fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}
