use std::error::Error;
use std::fmt;
use std::sync::Arc;

use super::{ErrorKind, StepError};

/// Why a [`Task`](crate::Task) has no value: the root cause, and the name of the task in which it arose.
///
/// It passes through later stages unchanged, and `?` in a step or a stage turns it back into its cause.
#[derive(Clone)]
#[doc(alias("CompletionException", "ExecutionException"))]
pub struct TaskError {
    name: Option<Arc<str>>,
    pub(super) cause: StepError,
}

impl TaskError {
    pub(crate) fn new(name: Option<&str>, cause: StepError) -> Self {
        Self { name: name.map(Arc::from), cause }
    }

    pub(crate) fn unnamed(cause: StepError) -> Self {
        Self { name: None, cause }
    }

    pub(crate) fn of_kind(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::unnamed(StepError::of_kind(kind, message.into()))
    }

    /// The named task, or the step of a flow's run, in which it arose.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The kind of the root cause.
    pub fn kind(&self) -> ErrorKind {
        self.cause.kind()
    }

    /// The error that the work ended with.
    #[doc(alias = "getCause")]
    pub fn cause(&self) -> &StepError {
        &self.cause
    }
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "`{name}` failed: {}", self.cause),
            None => self.cause.fmt(f),
        }
    }
}

impl fmt::Debug for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskError").field("kind", &self.kind()).field("message", &self.to_string()).finish()
    }
}

// The message includes the cause, so `source` stays `None`: error printers would show it twice.
impl Error for TaskError {}
