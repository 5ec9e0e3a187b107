//! What a run did, as plain data that can be saved and read back.

mod format;
mod progress;
mod snapshot;
mod tries;

use std::thread::Thread;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub use self::progress::{Cancellation, Doubt, ItemCounts, RunProgress, StepProgress};
pub(crate) use self::progress::{MAX_SHOWN, wall_time};
pub use self::snapshot::{AffectedSteps, Snapshot, StepNames};
pub use self::tries::TryReport;
use crate::error::{ErrorKind, StepError};
use crate::ids::{RunId, TraceId};
use crate::status::{CacheUse, Outcome, Resolved, Status, UndoStatus};

/// What happened in one run, whether or not it failed.
///
/// When it is serialized, each duration is a number of milliseconds under a name that ends in `_ms`.
///
/// ```
/// # use stepweave::{Flow, Outcome, Step};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), stepweave::BuildError> {
/// let (mut flow, text) = Flow::builder::<&str>("parse");
/// let number = flow.add(Step::new("number", text, async |_cx, text| Ok(text.parse::<u32>()?)).optional());
///
/// let run = flow.build(number)?.run("many").await;
/// let step = run.report().step("number").unwrap();
/// assert_eq!(step.outcome, Outcome::Degraded);
/// assert_eq!(step.error.as_ref().unwrap().message, "invalid digit found in string");
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The flow's name.
    pub flow: String,
    /// The run's id.
    pub run_id: RunId,
    /// The id of the request that the run served.
    pub trace_id: TraceId,
    /// The caller's own id for that request, if it gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// How the run ended.
    pub status: Status,
    /// When the run began.
    #[serde(with = "format::timestamp")]
    pub started_at: SystemTime,
    /// How long the run took, including any undo and `on_failure` steps.
    #[serde(rename = "elapsed_ms", with = "format::millis")]
    pub elapsed: Duration,
    /// The chain of steps that decided when the run ended, first to last.
    pub critical_path: Vec<String>,
    /// Why the run has no result.
    pub error: Option<ErrorReport>,
    /// The steps in the order that they were declared, each followed by its items, rounds or nested steps.
    pub steps: Vec<StepReport>,
    /// The tries of a stored run that was stuck and has been retried or resolved, first to last. It is empty for any
    /// other run. If there were more than 20, these are the first and the last 19.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tries: Vec<TryReport>,
}

impl Report {
    /// The step with this path, such as `price` or `lock/3/reserve`.
    pub fn step(&self, name: &str) -> Option<&StepReport> {
        self.steps.iter().find(|step| step.name == name)
    }
}

/// Copies a report, with these steps in place of its own.
pub fn report_with_steps(report: &Report, steps: Vec<StepReport>) -> Report {
    Report {
        flow: report.flow.clone(),
        request_id: report.request_id.clone(),
        critical_path: report.critical_path.clone(),
        error: report.error.clone(),
        steps,
        tries: report.tries.clone(),
        ..*report
    }
}

/// What happened to one step, to one item of a fan-out, or to one round of a loop.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepReport {
    /// The step's path.
    pub name: String,
    /// The paths of the steps that this step waited for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// How the step ended.
    pub outcome: Outcome,
    /// When the step started, counted from the start of the run.
    #[serde(rename = "started_ms", with = "format::optional_millis")]
    pub started: Option<Duration>,
    /// The part of `elapsed` that the step spent in a pool's queue.
    #[serde(rename = "queued_ms", with = "format::millis")]
    pub queued: Duration,
    /// The time from `started` until the step ended, including every attempt, pause and fallback.
    #[serde(rename = "elapsed_ms", with = "format::millis")]
    pub elapsed: Duration,
    /// How many times the step's work began.
    pub attempts: u32,
    /// The step's attempts, including any that a pool or a breaker refused. If there were more than 100, these are the
    /// first 99 and the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempt_log: Vec<AttemptReport>,
    /// What the step's cache did for it, if it has one. The attempts of a shared call are those of the step that began it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheUse>,
    /// How many rounds began, if the step is a loop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rounds: Option<u32>,
    /// How many of those rounds are not in the report, because the loop [keeps only its last](crate::Loop::keep_last).
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rounds_dropped: u32,
    /// How many of the items, rounds or steps directly inside this one are left out of the report of a run so far.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub children_omitted: u32,
    /// Whether the step is a wait for a time or a signal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_wait: bool,
    /// Whether this step [ended its flow early](crate::Step::returning).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub returned: bool,
    /// The thread on which the step's work began.
    pub thread: Option<String>,
    /// Why the step failed or degraded.
    pub error: Option<ErrorReport>,
    /// The error that the step's fallback was given, if the fallback then failed with another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_error: Option<ErrorReport>,
    /// What became of the step's undo, if one was due.
    pub undo: Option<UndoStatus>,
    /// When the undo began, counted from the start of the run.
    #[serde(rename = "undo_started_ms", with = "format::optional_millis")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo_started: Option<Duration>,
    /// How long the undo took.
    #[serde(rename = "undo_elapsed_ms", with = "format::optional_millis")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo_elapsed: Option<Duration>,
    /// The undo's attempts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undo_attempt_log: Vec<AttemptReport>,
    /// Why the undo failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo_error: Option<ErrorReport>,
    /// Whether the undo counts as done because the backend [had nothing to undo](StepError::nothing_to_undo).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undo_found_nothing: bool,
    /// Whether retrying the stuck run would send this step's write or undo again, although it may have been applied and
    /// has no retry policy. Check the backend before retrying.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unsafe_to_repeat: bool,
    /// What an operator found of the step's write, or else of its fallback, after its outcome was unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved: Option<Resolved>,
    /// The same, of the step's undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo_resolved: Option<Resolved>,
    /// Whether this is an `on_failure` step, or is inside one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_failure: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// One attempt at a step's work, or at its undo.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AttemptReport {
    /// The attempt's number, counted from 1.
    pub number: u32,
    /// Whether the attempt succeeded, failed or was cancelled.
    pub outcome: Outcome,
    /// When the attempt was requested, counted from the start of the run.
    #[serde(rename = "started_ms", with = "format::millis")]
    pub started: Duration,
    /// How long the attempt then waited in a pool's queue.
    #[serde(rename = "queued_ms", with = "format::millis")]
    pub queued: Duration,
    /// How long the work then ran.
    #[serde(rename = "ran_ms", with = "format::millis")]
    pub ran: Duration,
    /// The thread on which the work ran, or `None` if it never began.
    pub thread: Option<String>,
    /// Why the attempt failed.
    pub error: Option<ErrorReport>,
}

/// An error, as a report keeps it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrorReport {
    /// The step in which the error arose, if this is the error of a run, a nested flow, a fan-out or a loop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// What kind of failure it was.
    pub kind: ErrorKind,
    /// The root cause.
    pub message: String,
    /// The error's [code](StepError::with_code), if it was given one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

impl ErrorReport {
    pub(crate) fn new(step: Option<String>, error: &StepError) -> Self {
        Self { step, kind: error.kind(), message: error.to_string(), code: error.code().map(str::to_owned) }
    }

    /// The error with its message cut short, for a list of many.
    pub(crate) fn brief(error: &StepError) -> Self {
        Self::new(None, error).into_brief()
    }

    pub(crate) fn into_brief(mut self) -> Self {
        self.clip(1000);
        self
    }

    pub(crate) fn clip(&mut self, max_chars: usize) {
        if let Some((end, _)) = self.message.char_indices().nth(max_chars) {
            self.message.replace_range(end.., "…");
        }
    }
}

/// How reports and logs name a thread.
pub(crate) fn thread_name(thread: &Thread) -> String {
    thread.name().map_or_else(|| format!("{:?}", thread.id()), str::to_owned)
}
