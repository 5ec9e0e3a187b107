//! A stored run as callers see it: its summary, its output, its report and its failure.

use std::fmt;
use std::ops::Deref;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stepweave::{ErrorKind, Report, RunError, RunId};

use crate::action::ActionRecord;
use crate::error::{StoreError, StoreErrorKind};
use crate::status::RunStatus;
use crate::value;

pub(crate) const MAX_LISTED_SIGNALS: usize = 100;

/// A run, as it is listed.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RunSummary {
    /// The run's id, which cannot be guessed.
    pub id: RunId,
    /// The name of the run's flow.
    pub flow: String,
    /// The run's current status.
    pub status: RunStatus,
    /// The idempotency key that the run was submitted with, unless the run has given it up.
    pub key: Option<String>,
    /// The [request id](crate::Submit::request_id) that the run was submitted with.
    pub request_id: Option<String>,
    /// When the run was accepted.
    pub submitted_at: SystemTime,
    /// When the run first left the queue.
    pub started_at: Option<SystemTime>,
    /// When the run ended.
    pub ended_at: Option<SystemTime>,
    /// Why the run ended with no result.
    pub error: Option<RunFailure>,
    /// What the run waits for, while its status is [`Waiting`](RunStatus::Waiting).
    pub waiting: Option<Waiting>,
}

/// What a waiting run waits for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiting {
    /// When the run next wakes by itself, for a timer, a timeout, a reminder or a retry. A time in the past means that
    /// the run is due, and has no slot yet.
    pub until: Option<SystemTime>,
    /// The names of the signals that the run waits for, or the first 100 of them.
    pub signals: Vec<String>,
}

/// Describes a waiting run, and keeps only as many names as a summary shows.
pub fn new_waiting(until: Option<SystemTime>, mut signals: Vec<String>) -> Waiting {
    signals.truncate(MAX_LISTED_SIGNALS);
    Waiting { until, signals }
}

/// A run with its output and report. It dereferences to its [`RunSummary`].
#[derive(Clone, PartialEq)]
pub struct StoredRun {
    pub(crate) summary: RunSummary,
    /// JSON, or the text of a Rust value.
    pub(crate) output: Option<String>,
    /// See [`RunOutcome::attachment`](crate::outcome::RunOutcome::attachment).
    pub(crate) attachment: Option<String>,
    pub(crate) report: Option<Report>,
    pub(crate) actions: Vec<ActionRecord>,
}

impl StoredRun {
    /// The writes that a [retry](crate::Store::retry) would send again although they may have been applied, in words:
    /// `` `pay` `` or ``the undo of `charge` ``. Check their backends before retrying.
    pub fn in_doubt(&self) -> Vec<String> {
        let (RunStatus::Stuck, Some(report)) = (self.status, self.report()) else { return Vec::new() };
        let steps = report.steps.iter().filter(|step| step.unsafe_to_repeat && !step.on_failure);
        steps
            .map(|step| match step.undo {
                Some(_) => format!("the undo of `{}`", step.name),
                None => format!("`{}`", step.name),
            })
            .collect()
    }

    /// The flow's output.
    ///
    /// # Errors
    ///
    /// If the run has no output, or its output is not a `T`.
    pub fn output<T: DeserializeOwned>(&self) -> Result<T, StoreError> {
        let RunSummary { id, status, error, .. } = &self.summary;
        let output = self.output.as_ref().ok_or_else(|| {
            let why = error.as_ref().map_or_else(|| format!("it is {status}"), ToString::to_string);
            StoreError::new(StoreErrorKind::WrongStatus, format!("run {id} has no output: {why}"))
        })?;
        value::read(output).map_err(|error| {
            StoreError::invalid(format!(
                "the output of run {id} is not a `{}`: {error}",
                std::any::type_name::<T>()
            ))
        })
    }

    /// What each step did, in every process that worked on the run. There is none if the run was cancelled in the queue or
    /// cannot be resumed. Before the run has ended, only [`Store::inspect`](crate::Store::inspect) gives one.
    pub fn report(&self) -> Option<&Report> {
        self.report.as_ref()
    }

    /// The last 50 [actions](crate::Action) that were taken on the run, oldest first.
    pub fn actions(&self) -> &[ActionRecord] {
        &self.actions
    }
}

/// Starts a summary with the fields that every run has. The backend sets the optional ones.
pub fn new_summary(id: RunId, flow: String, status: RunStatus, submitted_at: SystemTime) -> RunSummary {
    RunSummary {
        id,
        flow,
        status,
        submitted_at,
        key: None,
        request_id: None,
        started_at: None,
        ended_at: None,
        error: None,
        waiting: None,
    }
}

/// The free text of a failure, for a backend that shortens or encrypts it.
pub fn failure_texts(failure: &mut RunFailure) -> [&mut String; 2] {
    [&mut failure.message, &mut failure.sentence]
}

/// What the run's program attached to its result. For a flow file, that is how the server is to respond.
pub fn attachment_of(run: &StoredRun) -> Option<&str> {
    run.attachment.as_deref()
}

impl Deref for StoredRun {
    type Target = RunSummary;

    fn deref(&self) -> &RunSummary {
        &self.summary
    }
}

/// Leaves out the output.
impl fmt::Debug for StoredRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoredRun").field(&self.summary).finish_non_exhaustive()
    }
}

/// Why a stored run has no result. It prints as one sentence, like a [`RunError`]; serialized, it has
/// that as `sentence`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunFailure {
    /// The path of the step to blame, if any.
    pub step: Option<String>,
    /// The kind of the root cause.
    pub kind: ErrorKind,
    /// The root cause.
    pub message: String,
    /// The root cause's [code](stepweave::StepError::with_code), if it was given one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    sentence: String,
}

impl RunFailure {
    pub(crate) const SET_ASIDE: &str = "stepweave.set_aside";

    /// Whether the run is stuck because it kills the process that runs it.
    pub fn is_set_aside(&self) -> bool {
        self.code.as_deref() == Some(Self::SET_ASIDE)
    }

    pub(crate) fn from_error(error: &RunError) -> Self {
        Self {
            step: error.step().map(str::to_owned),
            kind: error.kind(),
            message: error.cause().to_string(),
            code: error.cause().code().map(str::to_owned),
            sentence: error.to_string(),
        }
    }

    pub(crate) fn without_step(kind: ErrorKind, message: String) -> Self {
        Self { step: None, kind, code: None, sentence: message.clone(), message }
    }
}

impl fmt::Display for RunFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence)
    }
}

impl std::error::Error for RunFailure {}
