//! Why a store would not do something.

use std::fmt;

use stepweave::RunId;

/// A store's refusal. Its message names the cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreError {
    kind: StoreErrorKind,
    message: String,
}

/// What kind of refusal a [`StoreError`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// A flow, a setting, an input, a key or a query cannot be used.
    Invalid,
    /// The key was used before, with another input.
    KeyReused,
    /// There is no such run, or it has expired.
    NotFound,
    /// The run is not in a state for that, such as a retry of one that is not stuck.
    WrongStatus,
    /// The backlog is full. Try again later.
    Full,
    /// The store cannot be read or written just now, as when the disk is full. Try again later.
    Unavailable,
    /// The store has been shut down.
    ShutDown,
    /// Another process has the file open.
    InUse,
    /// The file is something else.
    NotAStore,
    /// The file was written by a later release.
    TooNew,
    /// The file is damaged.
    Damaged,
}

impl StoreError {
    pub(crate) fn new(kind: StoreErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StoreErrorKind::Invalid, message)
    }

    pub(crate) fn not_found(id: RunId) -> Self {
        Self::new(StoreErrorKind::NotFound, format!("there is no run {id}"))
    }

    pub(crate) fn shut_down() -> Self {
        Self::new(StoreErrorKind::ShutDown, "the store has been shut down")
    }

    /// What kind of refusal it is.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for StoreError {}
