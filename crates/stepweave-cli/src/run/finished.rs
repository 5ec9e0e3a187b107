//! One view of a run that has ended, whether it ran in memory or in a store.

use std::borrow::Cow;

use serde::Serialize;
use stepweave::{ErrorKind, Report, Run, Status};
use stepweave_durable::StoredRun;
use stepweave_file::Json;

pub enum FinishedRun {
    InMemory(Run<Json>),
    /// A run in memory, without the values of its steps.
    Summary {
        status: Status,
        result: Result<Json, stepweave::RunError>,
        report: Option<Box<Report>>,
    },
    Stored {
        run: Box<StoredRun>,
        /// Whether an earlier command finished the run, and this one only found it by its key.
        had_already_ended: bool,
    },
}

/// Why a run has no output, as a batch prints it.
#[derive(Serialize)]
pub struct RunError<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<ErrorKind>,
    message: String,
    /// The message with the step's name in it, for standard error.
    #[serde(skip)]
    pub full_message: String,
}

impl FinishedRun {
    /// Gives back the memory of the steps' values, which a run that is still under way may be waiting for.
    pub fn summarized(self, keeps_report: bool) -> Self {
        let Self::InMemory(run) = self else { return self };
        let report = keeps_report.then(|| Box::new(run.report().clone()));
        Self::Summary { status: run.status(), report, result: run.into_result() }
    }

    pub fn status(&self) -> &'static str {
        match self {
            Self::InMemory(run) => run.status().as_str(),
            Self::Summary { status, .. } => status.as_str(),
            Self::Stored { run, .. } => run.status.as_str(),
        }
    }

    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::InMemory(run) => Some(run.report()),
            Self::Summary { report, .. } => report.as_deref(),
            Self::Stored { run, .. } => run.report(),
        }
    }

    pub fn result(&self) -> Result<Cow<'_, Json>, RunError<'_>> {
        match self {
            Self::InMemory(run) => run.result().map(Cow::Borrowed).map_err(RunError::of),
            Self::Summary { result, .. } => result.as_ref().map(Cow::Borrowed).map_err(RunError::of),
            Self::Stored { run, .. } => run.output().map(Cow::Owned).map_err(|unreadable| match &run.error {
                Some(error) => RunError {
                    step: error.step.as_deref(),
                    kind: Some(error.kind),
                    message: error.message.clone(),
                    full_message: error.to_string(),
                },
                None => RunError::without_step(unreadable.to_string()),
            }),
        }
    }
}

impl<'a> RunError<'a> {
    fn of(error: &'a stepweave::RunError) -> Self {
        Self {
            step: error.step(),
            kind: Some(error.kind()),
            message: error.cause().to_string(),
            full_message: error.to_string(),
        }
    }

    pub fn without_step(message: String) -> Self {
        Self { step: None, kind: None, full_message: message.clone(), message }
    }
}
