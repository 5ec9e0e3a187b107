//! Errors that keep their root cause and can be asked about it.

mod build;
mod convert;
mod run;
mod step;
mod task;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};

pub use self::build::BuildError;
pub use self::run::RunError;
pub(crate) use self::step::Marks;
pub use self::step::{StepError, rejected_error, retryable, timeout_error, with_marks_of};
pub use self::task::TaskError;

/// Why a step failed, for programs to match on without parsing the message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The work returned an error.
    Failed,
    /// A timeout or the run's deadline passed.
    Timeout,
    /// A pool refused or discarded the work.
    Rejected,
    /// A circuit breaker refused the call.
    BreakerOpen,
    /// The work panicked.
    Panicked,
    /// The work was stopped because nobody wanted it any more.
    Cancelled,
}

impl ErrorKind {
    /// The name used in reports, flow files and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Timeout => "timeout",
            Self::Rejected => "rejected",
            Self::BreakerOpen => "breaker_open",
            Self::Panicked => "panicked",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Runs users' code, turning a panic into an error.
#[inline]
pub(crate) fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, StepError> {
    catch_unwind(AssertUnwindSafe(code)).map_err(StepError::panicked)
}
