//! The error that every call to a store can return.

use std::fmt;

/// Why a call to a store failed. Its message names the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct StoreError {
    kind: StoreErrorKind,
    message: String,
    /// A summary that names no address or file, so that it can be shown to any client.
    public_message: &'static str,
}

/// The kind of a [`StoreError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// A flow, a setting, an input, a key, a signal or a query cannot be used.
    Invalid,
    /// The key was used before, with another input or other headers that count.
    KeyReused,
    /// There is no such run, or it has expired.
    NotFound,
    /// The run's status does not allow the call, as when a run that is not stuck is retried.
    WrongStatus,
    /// The backlog is full. Try again later.
    Full,
    /// The store cannot be read or written just now, as when the disk is full. Try again later.
    Unavailable,
    /// The store has been shut down.
    ShutDown,
    /// Another process has the file open.
    InUse,
    /// The file is not a stepweave store.
    NotAStore,
    /// The file was written by a later release.
    TooNew,
    /// The file is damaged.
    Damaged,
    /// The run has another value for this signal already.
    SignalConflict,
    /// The wait for this signal is over, or the run will take no more signals.
    SignalTooLate,
    /// The signal's value is too large.
    TooLarge,
    /// The run holds as many signals as it may that no wait has asked for yet.
    InboxFull,
    /// The key's run began with another signature, and may yet turn out to be forged. Try again later.
    KeyUnverified,
}

impl StoreError {
    pub(crate) fn new(kind: StoreErrorKind, message: impl Into<String>) -> Self {
        let public_message = if kind == StoreErrorKind::Damaged {
            "the store is damaged"
        } else {
            "the store cannot be written"
        };
        Self { kind, message: message.into(), public_message }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StoreErrorKind::Invalid, message)
    }

    /// The kind of this error.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreError").field("kind", &self.kind).field("message", &self.message).finish()
    }
}

impl std::error::Error for StoreError {}

/// A summary of the error that names no address or file, so that it can be shown to any client.
pub fn public_message(error: &StoreError) -> &'static str {
    error.public_message
}

/// Constructors of [`StoreError`], so that every backend words the same case in the same way.
pub mod errors {
    use std::fmt::Display;

    use stepweave::RunId;

    use crate::error::StoreError;
    use crate::error::StoreErrorKind::{
        Full, InboxFull, NotFound, ShutDown, SignalConflict, SignalTooLate, Unavailable, WrongStatus,
    };
    use crate::signal::{MAX_UNCLAIMED_BYTES, MAX_UNCLAIMED_SIGNALS, SignalRefusal};

    /// A setting or a request cannot be used.
    pub fn invalid(message: impl Into<String>) -> StoreError {
        StoreError::invalid(message)
    }

    /// A query's cursor did not come from a page.
    pub fn bad_cursor() -> StoreError {
        invalid("the cursor is not one that a page gave")
    }

    /// There is no run with this id.
    pub fn not_found(id: RunId) -> StoreError {
        StoreError::new(NotFound, format!("there is no run {id}"))
    }

    /// A run that is not stuck was retried or discarded.
    pub fn not_stuck(id: RunId) -> StoreError {
        wrong_status(format!("run {id} is not stuck"))
    }

    /// A stuck run was cancelled.
    pub fn cancelled_stuck(id: RunId) -> StoreError {
        wrong_status(format!("run {id} is stuck, so it can only be retried, resolved or discarded"))
    }

    /// A run's status does not allow the call.
    pub fn wrong_status(message: String) -> StoreError {
        StoreError::new(WrongStatus, message)
    }

    /// A flow's queue has reached its limits.
    pub fn full(flow: &str, in_flight: usize, backlog: usize) -> StoreError {
        let limits = format!("{in_flight} runs may be under way and {backlog} queued");
        StoreError::new(Full, format!("the queue of flow `{flow}` is full: {limits}"))
    }

    /// A run does not take a signal. The message leaves out the run's id, which a sender who knows only a key may not see.
    pub fn signal_refused(name: &str, refusal: SignalRefusal) -> StoreError {
        let (kind, reason) = match refusal {
            SignalRefusal::Conflict => {
                (SignalConflict, "it has that signal already, with another value".into())
            }
            SignalRefusal::WaitIsOver => (SignalTooLate, "its wait for that signal is over".into()),
            SignalRefusal::RunIsOver => {
                (SignalTooLate, "it has ended, has expired, is failing or was cancelled".into())
            }
            SignalRefusal::InboxFull => (
                InboxFull,
                format!(
                    "a run holds at most {MAX_UNCLAIMED_SIGNALS} signals that it has not waited for yet, of {} MiB in all",
                    MAX_UNCLAIMED_BYTES >> 20
                ),
            ),
        };
        StoreError::new(kind, format!("the run cannot take the signal `{}`: {reason}", name.escape_debug()))
    }

    /// The store has been shut down, or is shutting down.
    pub fn shut_down() -> StoreError {
        StoreError::new(ShutDown, "the store has been shut down")
    }

    /// The store cannot be used for now. Any client may see `public_message`, so it must name no address or file.
    pub fn unavailable(public_message: &'static str, detail: impl Display) -> StoreError {
        StoreError { kind: Unavailable, message: format!("{public_message}: {detail}"), public_message }
    }
}
