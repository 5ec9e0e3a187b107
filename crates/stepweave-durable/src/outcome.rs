//! How a run ended, in the form in which every backend stores it.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use stepweave::unstable::compiler::{Writes, writes_of};
use stepweave::unstable::journal::LARGEST_VALUE;
use stepweave::{ErrorKind, Report, Run, RunId};

use crate::size::{TooLarge, check_size};
use crate::status::RunStatus;
use crate::stored::RunFailure;
use crate::trace::TraceContext;

/// A run is set aside once its process has died this many times because of it, while it made no progress.
pub const DEATHS_TO_SET_ASIDE: u32 = 5;

/// How a run ended. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunOutcome {
    /// The status that the run ended with.
    pub status: RunStatus,
    /// The flow's output, as its program saved it.
    pub output: Option<String>,
    /// Why the run has no output.
    pub error: Option<RunFailure>,
    /// Text that the program attaches to its output or its error. The store keeps it and never interprets it.
    #[serde(rename = "response")]
    pub attachment: Option<String>,
    /// The run's report, as JSON.
    pub report: Option<String>,
    /// Whether the run gives up its idempotency key, because it failed before it sent any write.
    pub frees_key: bool,
}

impl RunOutcome {
    pub(crate) fn from_run<O>(run: &Run<O>, output: Option<String>) -> Result<Self, TooLarge> {
        if let Some(output) = &output {
            check_size(output)?;
        }
        let status = RunStatus::from(run.status());
        Ok(Self {
            status,
            output,
            error: run.result().err().map(RunFailure::from_error),
            attachment: None,
            report: serialize_report(run.report(), LARGEST_VALUE),
            frees_key: status == RunStatus::Failed && writes_of(run) == Writes::NoneSent,
        })
    }

    /// The outcome of a run that was cancelled before it began.
    pub fn cancelled_in_queue() -> Self {
        let message = "the run was cancelled before it began".into();
        Self::without_report(RunStatus::Cancelled, ErrorKind::Cancelled, message)
    }

    /// The outcome of a run whose caller left before it began, with no way to learn of it later.
    pub fn withdrawn() -> Self {
        let message = "the run was cancelled, as its caller left before it began".into();
        Self::without_report(RunStatus::Cancelled, ErrorKind::Cancelled, message)
    }

    /// The outcome of a run that is stuck because it cannot be resumed.
    pub fn cannot_resume(reason: impl Display) -> Self {
        let message = format!("the run is stuck, as it cannot be carried on: {reason}");
        Self::without_report(RunStatus::Stuck, ErrorKind::Failed, message)
    }

    /// The outcome of a run that kills its process. `place` says where, as in "in `charge`".
    pub fn set_aside(deaths: u32, place: Option<&str>) -> Self {
        let place = place.map(|place| format!(", {place}")).unwrap_or_default();
        let message = format!(
            "the run is set aside, as it kills the process: that has died {deaths} times while the run made no progress{place}"
        );
        Self::without_report(RunStatus::Stuck, ErrorKind::Failed, message).with_code(RunFailure::SET_ASIDE)
    }

    fn with_code(mut self, code: &str) -> Self {
        if let Some(failure) = &mut self.error {
            failure.code = Some(code.into());
        }
        self
    }

    /// The outcome of a run that the store ended by itself, so that the engine made no report.
    pub fn without_report(status: RunStatus, kind: ErrorKind, message: String) -> Self {
        let error = Some(RunFailure::without_step(kind, message));
        Self { status, output: None, error, attachment: None, report: None, frees_key: false }
    }

    /// Logs and counts an outcome [without a report](Self::without_report). The engine does this for all others.
    pub fn log_and_count(&self, id: RunId, flow: &str, trace: Option<&TraceContext>) {
        let status = self.status.as_str();
        if self.status == RunStatus::Stuck
            && let Some(failure) = &self.error
        {
            tracing::error!(
                target: "stepweave::run",
                flow,
                run_id = %id,
                trace_id = trace.map(|trace| trace.trace_id.to_string()),
                request_id = trace.and_then(|trace| trace.request_id.as_deref()),
                status,
                kind = failure.kind.as_str(),
                error = failure.message,
                "a run ended"
            );
        }
        metrics::counter!("stepweave_runs_total", "flow" => flow.to_owned(), "status" => status).increment(1);
    }
}

/// Writes a report as JSON of at most `max_bytes`. A larger report keeps only its top-level steps, and if it is still
/// too large the result is `None`.
pub fn serialize_report(report: &Report, max_bytes: usize) -> Option<String> {
    let serialize = |report: &Report| {
        let text = serde_json::to_string(report).expect("a report is plain data");
        (text.len() <= max_bytes).then_some(text)
    };
    serialize(report).or_else(|| {
        let mut top_level = report.clone();
        top_level.steps.retain(|step| !step.name.contains('/'));
        serialize(&top_level)
    })
}
