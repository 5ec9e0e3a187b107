//! How a call fails, and the one place where a connector's error is masked and marked for the engine.

use std::sync::Arc;
use std::time::Duration;

use http::header::{LOCATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue};
use stepweave::StepError;
use stepweave::unstable::connector::{rejected_error, timeout_error};
use stepweave::unstable::memory::MemoryError;
use stepweave_expr::{Hold, Value, reserve_memory};

use crate::failure::Failure;
use crate::json::Head;
use crate::mask::Masker;
use crate::memory::keep;
use crate::scope::Scope;

/// How much of a failing reply its error quotes.
const MAX_QUOTED_BYTES: usize = 200;
/// How long the name of the request may be in a message, and how long the description of what happened.
pub(super) const MAX_PHRASE_BYTES: usize = 300;

/// Why a transport has no usable reply.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum TransportError {
    /// Nothing was sent.
    #[error("could not connect: {0}")]
    Unreachable(String),
    /// The connection broke after the request may have been sent.
    #[error("got no whole reply: {0}")]
    Lost(String),
    /// A reply came, but cannot be used, and another attempt would get the same.
    #[error("got a reply that {0}")]
    Unusable(String),
    /// A write has been answered, and this process has no memory for the reply.
    #[error("got a reply that there is no room for: {0}")]
    Unread(MemoryError),
    /// This process has no memory or descriptor to spare, and the call has changed nothing.
    #[error("was rejected: {0}")]
    Rejected(String),
}

impl TransportError {
    /// The error for a reply that there is no memory for.
    pub fn without_memory(error: MemoryError, is_read: bool) -> Self {
        match error {
            _ if !is_read => Self::Unread(error),
            MemoryError::TooLarge { .. } => Self::Unusable(format!("does not fit: {error}")),
            MemoryError::Busy { .. } => Self::Rejected(error.to_string()),
        }
    }
}

/// Whether a failed attempt may have been applied, and whether another could help. Retry and undo go by this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorClass {
    /// The attempt changed nothing, and another may succeed.
    NoEffect,
    /// The attempt changed nothing, and another would fail too.
    Refused,
    /// The attempt may have been applied, and another may succeed.
    UnknownOutcome,
    /// The attempt may have been applied, and another would fail too.
    PermanentUnknownOutcome,
    /// A write has been answered, and this process had no memory for the reply. Unless its status says more, it counts
    /// as an unknown outcome.
    Unread { can_ever_fit: bool },
    /// The backend handled the write, and what followed failed. Not even a retry's `when` may ask for another attempt.
    AfterWrite,
    /// The attempt changed nothing, and this process, not the backend, is why it failed.
    Rejected,
    /// An undo did not find the write.
    NothingToUndo,
    /// The attempt stopped itself, as its time was running out.
    Timeout { may_be_applied: bool },
}

/// A failed attempt, as its connector reports it. Its texts may still hold secrets.
#[derive(Clone)]
pub(crate) struct CallError {
    pub class: ErrorClass,
    /// What follows the name of the request in the message, as in "answered 404 Not Found".
    pub description: String,
    /// `error.status`, and the headers of the step's `info`. Other protocols give the nearest HTTP status.
    pub head: Option<Head>,
    /// `error.body`, which the message quotes unless there is a `quote`.
    pub body: Option<Value>,
    /// Counts the body's memory, if the body cannot do that itself.
    pub hold: Option<Hold>,
    pub quote: Option<String>,
    /// The pause that the backend asks for before another attempt.
    pub retry_after: Option<Duration>,
    /// Whether a server passes the status and the body on to its own caller.
    pub meant_for_caller: bool,
}

impl CallError {
    pub fn new(class: ErrorClass, description: String) -> Self {
        Self {
            class,
            description,
            head: None,
            body: None,
            hold: None,
            quote: None,
            retry_after: None,
            meant_for_caller: false,
        }
    }

    /// The error with nothing that the backend sent but its status, for when the rest cannot be masked, for this `reason`.
    pub(super) fn bare(&self, reason: &str) -> Self {
        let head = self.head.as_ref().map(|head| Head { headers: HeaderMap::new(), ..head.clone() });
        let description = match &head {
            Some(head) => {
                format!("failed with the status {}, and {reason} while its reply was read", head.status)
            }
            None => format!("failed, and {reason} while its error was read"),
        };
        Self { head, retry_after: self.retry_after, ..Self::new(self.class, description) }
    }

    /// Makes the step's error. `request` names the request, and `sent_secrets` are masked along with the run's own.
    pub(super) fn into_masked(self, request: &str, sent_secrets: &[String], scope: &Scope) -> StepError {
        let Self { class, description, mut head, body, hold, quote, retry_after, meant_for_caller } = self;
        let mut masker = scope.masker().into_owned();
        let mut credential_masker = scope.credential_masker().into_owned();
        for secret in sent_secrets {
            masker.add(secret);
            credential_masker.add(secret);
        }

        let mut failure = Failure {
            meant_for_caller,
            is_after_write: class == ErrorClass::AfterWrite,
            ..Failure::default()
        };
        if let Some(unmasked) = body {
            // Masking and quoting each copy the body.
            reserve_memory(unmasked.json_size());
            failure.body = masker.mask_value(&unmasked);
            if failure.body != unmasked {
                failure.body_for_expressions =
                    Some(credential_masker.mask_value(&unmasked)).filter(|data| *data != failure.body);
            }
            failure.unmasked_body = Some(unmasked);
            let masked = failure.body_for_expressions.iter_mut().chain([&mut failure.body]);
            failure.holds = masked.filter_map(keep).chain(hold).collect();
        }
        if let Some(head) = &mut head {
            // Some backends quote the token that they refused, and a redirect repeats the request's query.
            mask_header(head, &WWW_AUTHENTICATE, &masker);
            mask_header(head, &LOCATION, &credential_masker);
        }
        failure.head = head.map(Arc::new);
        let quote = match quote {
            Some(quote) => quote,
            None if failure.body.is_null() => String::new(),
            None => failure.body.to_text().into_owned(),
        };
        failure.message = message(request, &description, &quote, &masker);

        let error = class.mark(failure);
        match retry_after {
            Some(pause) => error.with_retry_after(pause),
            None => error,
        }
    }
}

impl From<TransportError> for CallError {
    fn from(error: TransportError) -> Self {
        let class = match error {
            TransportError::Unreachable(_) => ErrorClass::NoEffect,
            TransportError::Lost(_) => ErrorClass::UnknownOutcome,
            TransportError::Unusable(_) => ErrorClass::PermanentUnknownOutcome,
            TransportError::Unread(error) => {
                ErrorClass::Unread { can_ever_fit: matches!(error, MemoryError::Busy { .. }) }
            }
            TransportError::Rejected(_) => ErrorClass::Rejected,
        };
        Self::new(class, error.to_string())
    }
}

impl ErrorClass {
    fn mark(self, failure: Failure) -> StepError {
        let error = match self {
            Self::Timeout { .. } => timeout_error(failure),
            Self::Rejected => rejected_error(failure),
            _ => failure.into(),
        };
        match self {
            Self::NoEffect | Self::Rejected | Self::Timeout { may_be_applied: false } => error.no_effect(),
            Self::Refused => error.permanent(),
            Self::UnknownOutcome
            | Self::Timeout { may_be_applied: true }
            | Self::Unread { can_ever_fit: true } => error.outcome_unknown(),
            Self::PermanentUnknownOutcome | Self::AfterWrite | Self::Unread { can_ever_fit: false } => {
                error.outcome_unknown().permanent()
            }
            Self::NothingToUndo => error.nothing_to_undo(),
        }
    }
}

/// Masks a header that is passed on to the flow's caller.
fn mask_header(head: &mut Head, masked_name: &HeaderName, masker: &Masker) {
    for (_, value) in head.headers.iter_mut().filter(|(name, _)| *name == masked_name) {
        let masked = masker.mask_and_truncate(&String::from_utf8_lossy(value.as_bytes()), value.len());
        *value = masked.parse().unwrap_or(HeaderValue::from_static(""));
    }
}

/// The masked message, on one line and without control characters, which a terminal would obey.
fn message(request: &str, description: &str, quote: &str, masker: &Masker) -> String {
    let separator = if quote.trim().is_empty() { "" } else { ": " };
    let message = format!(
        "{} {}{separator}{}",
        masker.mask_and_truncate(request, MAX_PHRASE_BYTES),
        masker.mask_and_truncate(description, MAX_PHRASE_BYTES),
        masker.mask_and_truncate(quote, MAX_QUOTED_BYTES)
    );
    let words = message.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
