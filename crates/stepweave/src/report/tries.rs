//! The tries of a stored run that an operator has set going again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ErrorReport, StepReport, format};

/// One try of a stored run: from its start or an operator's retry, until it ended or was stuck.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TryReport {
    /// The try's number, counted from 1.
    pub number: u32,
    /// When the try began, counted from the start of the run.
    #[serde(rename = "started_ms", with = "format::millis")]
    pub started: Duration,
    /// How long the try took. The run was stuck from then until the next began.
    #[serde(rename = "elapsed_ms", with = "format::millis")]
    pub elapsed: Duration,
    /// Why the try left the run stuck. The last try has the report's own error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorReport>,
    /// The first 10 steps whose work or undo failed, as they were when the try ended, each with its last 3 attempts. It is
    /// empty for the last try, whose steps are the report's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_steps: Vec<StepReport>,
}

impl TryReport {
    /// Every error in the try, whose messages are the user's data.
    pub(crate) fn errors_mut(&mut self) -> impl Iterator<Item = &mut ErrorReport> {
        let of_steps = self.failed_steps.iter_mut().flat_map(|step| {
            let attempts = step.attempt_log.iter_mut().chain(&mut step.undo_attempt_log);
            let own = [&mut step.error, &mut step.original_error, &mut step.undo_error];
            own.into_iter().chain(attempts.map(|attempt| &mut attempt.error)).flatten()
        });
        self.error.iter_mut().chain(of_steps)
    }
}
