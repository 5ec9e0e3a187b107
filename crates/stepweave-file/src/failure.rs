//! The error of a step in a flow file.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use http::header::{LOCATION, RETRY_AFTER, WWW_AUTHENTICATE};
use stepweave::StepError;
use stepweave_expr::{Hold, Value};

use crate::json::{Head, Json};

/// What went wrong in a step of a flow file. Get it from a [`StepError`] with `downcast_ref`.
///
/// Its message and its [`body`](Self::body) are free of secrets.
#[derive(Clone, Default)]
pub struct Failure {
    pub(crate) message: String,
    pub(crate) head: Option<Arc<Head>>,
    /// The body for people and callers, with every secret masked.
    pub(crate) body: Value,
    /// The body with only credentials masked, or `None` if that is the same as `body`.
    pub(crate) body_for_expressions: Option<Value>,
    /// The body as it came. Only a retry's condition sees it, since all that leaves a condition is true or false. It is
    /// never stored.
    pub(crate) unmasked_body: Option<Value>,
    pub(crate) meant_for_caller: bool,
    /// Whether a caller may see the message. A `fail` step's message is public; a call's names its backend.
    pub(crate) has_public_message: bool,
    /// Whether the failure ended a flow that ran as one step, after a write that must not be repeated. It is never
    /// stored.
    pub(crate) follows_write: bool,
    /// Whether the call's own write had been handled when the call failed, as after a 303. It is never stored.
    pub(crate) is_after_write: bool,
    pub(crate) retry_verdict: RetryVerdict,
    /// Counts the memory of the bodies that cannot do that themselves.
    pub(crate) holds: Vec<Hold>,
}

/// What a retry's `when` has made of a failure. The engine asks in a closure that cannot wait for heavy work, so the
/// attempt works that out beforehand. It is never stored.
#[derive(Default)]
pub(crate) struct RetryVerdict(Mutex<Option<Verdict>>);

#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    /// The address of the condition, since the retry of a flow around the step judges the same failure.
    pub condition: usize,
    /// `None` if the condition could not be worked out.
    pub wants_retry: Option<bool>,
}

impl RetryVerdict {
    pub fn get(&self) -> Option<Verdict> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, verdict: Verdict) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(verdict);
    }
}

impl Clone for RetryVerdict {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.get()))
    }
}

impl Failure {
    /// The status of the reply, or of the `fail` step.
    pub fn status(&self) -> Option<u16> {
        self.head.as_ref().map(|head| head.status)
    }

    /// The protocol's own code for the error, such as the SQLSTATE `23505`.
    pub fn code(&self) -> Option<&str> {
        self.head.as_ref()?.code()
    }

    /// The body of the reply: JSON, a string, or null.
    pub fn body(&self) -> Json {
        self.body.clone().into()
    }

    /// Whether the file means its caller to see this failure: it is from a `fail` step, or its status is listed in
    /// `pass_status`.
    pub fn is_meant_for_caller(&self) -> bool {
        self.meant_for_caller
    }

    /// The failure in `error`, if it is meant for the caller. Of a backend's headers, which may hold anything, only
    /// `WWW-Authenticate`, `Retry-After` and a redirect's `Location` are kept.
    pub(crate) fn for_caller(error: &StepError) -> Option<Self> {
        let failure = error.downcast_ref::<Self>().filter(|failure| failure.meant_for_caller)?;
        let head = failure.head.as_deref().map(|Head { status, headers, .. }| {
            let is_redirect = (300..400).contains(status);
            let passed = headers.iter().filter(|&(name, _)| {
                [WWW_AUTHENTICATE, RETRY_AFTER].contains(name) || (is_redirect && name == LOCATION)
            });
            let headers = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
            Arc::new(Head::new(*status, headers))
        });
        Some(Self { head, body_for_expressions: None, unmasked_body: None, ..failure.clone() })
    }
}

/// The value of `error` in expressions.
pub(crate) fn error_value(step: Option<&str>, error: &StepError) -> Value {
    to_value(step, error, |failure| &failure.body_for_expressions)
}

/// The value of `error` in a retry's condition.
pub(crate) fn unmasked_error_value(step: &str, error: &StepError) -> Value {
    to_value(Some(step), error, |failure| &failure.unmasked_body)
}

fn to_value(step: Option<&str>, error: &StepError, choose_body: fn(&Failure) -> &Option<Value>) -> Value {
    let failure = error.downcast_ref::<Failure>();
    let body = match failure {
        Some(failure) => choose_body(failure).as_ref().unwrap_or(&failure.body).clone(),
        None => Value::Null,
    };
    Value::object([
        ("step", step.into()),
        ("kind", error.kind().as_str().into()),
        ("message", error.to_string().into()),
        ("status", failure.and_then(Failure::status).into()),
        ("code", failure.and_then(Failure::code).into()),
        ("body", body),
    ])
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure")
            .field("message", &self.message)
            .field("status", &self.status())
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Failure {}
