//! Makes sure that no task's error is lost: unless somebody reads the error, it is logged, once.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use super::scope::Scope;
use crate::error::{ErrorKind, StepError, TaskError, catch_panic};
use crate::telemetry::logs;

/// A task's error on its way through stages. Every task that it passes through holds a clone, and it is logged when the
/// last clone is dropped.
#[derive(Clone)]
pub(super) struct Failure {
    error: TaskError,
    /// `None` until the error first becomes a task's result, and always for a cancellation.
    unread: Option<Arc<Unread>>,
}

/// Logs the error when it is dropped. It is empty once the error has been read or logged.
#[derive(Default)]
struct Unread(Mutex<Option<(TaskError, Scope)>>);

impl Failure {
    /// Wraps an error that has been logged already, where it arose.
    pub fn logged(error: TaskError) -> Self {
        Self { error, unread: Some(Arc::default()) }
    }

    /// Records which task the error arose in and starts tracking whether it is read, unless it comes from an earlier
    /// task.
    pub fn attributed_to(self, scope: &Scope) -> Self {
        if self.unread.is_some() || self.error.kind() == ErrorKind::Cancelled {
            return self;
        }
        let Self { error, .. } = self.or_named(scope.name.as_deref());
        let unread = Unread(Mutex::new(Some((error.clone(), scope.clone()))));
        Self { error, unread: Some(Arc::new(unread)) }
    }

    pub fn or_named(self, name: Option<&str>) -> Self {
        if self.error.name().is_some() || name.is_none() {
            return self;
        }
        Self { error: TaskError::new(name, self.error.cause().clone()), ..self }
    }

    /// The error, without marking it as read, for a stage that may yet pass it on.
    pub fn error(&self) -> &TaskError {
        &self.error
    }

    /// Marks the error as read, and returns it.
    pub fn read(&self) -> TaskError {
        if let Some(unread) = &self.unread {
            unread.take();
        }
        self.error.clone()
    }

    /// Logs the error with the message `what`, unless it has been read or logged.
    pub fn log(&self, what: &'static str) {
        if let Some(unread) = &self.unread {
            unread.log(what);
        }
    }

    /// The failure of a stage that was given this error and has failed with `cause`. If the stage only declined the
    /// error, this is still the same failure.
    pub fn followed_by(self, cause: StepError) -> Self {
        if self.error.cause().has_same_source(&cause) {
            return Self { error: TaskError::new(self.error.name(), cause), ..self };
        }
        self.superseded_by(&cause);
        cause.into()
    }

    /// Logs this error, unless the message of the error that replaces it quotes it.
    pub fn superseded_by(&self, next: &StepError) {
        if next.to_string().contains(&self.error.cause().to_string()) {
            self.read();
        } else {
            self.log("a task failed, and so did the stage that was to recover from it");
        }
    }
}

impl Unread {
    fn take(&self) -> Option<(TaskError, Scope)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn log(&self, what: &'static str) {
        let Some((error, scope)) = self.take() else { return };
        let log = || scope.ambient.in_span(|| logs::task_error_unread(scope.context(), &error, what));
        // A subscriber may panic on a thread whose locals are being destroyed, where a task may be dropped.
        let _ = catch_panic(log);
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.log("a task failed, and nobody read its error");
    }
}

impl From<TaskError> for Failure {
    fn from(error: TaskError) -> Self {
        Self { error, unread: None }
    }
}

impl From<StepError> for Failure {
    fn from(cause: StepError) -> Self {
        TaskError::unnamed(cause).into()
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}
