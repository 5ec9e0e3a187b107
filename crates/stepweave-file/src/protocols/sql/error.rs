//! How a transaction fails, in terms that both databases share.

use stepweave::unstable::memory::MemoryError;
use stepweave_expr::{Value, format_size};

use crate::descriptors;

/// Each message follows the name of the call.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum SqlError {
    #[error("could not connect: {0}")]
    Unreachable(String),
    #[error("lost its connection: {0}")]
    Lost(String),
    #[error("was rejected: {}", descriptors::shortage())]
    NoDescriptor,
    #[error("was stopped: {0}")]
    Memory(#[from] MemoryError),
    #[error("timed out")]
    TimedOut,
    #[error("failed with SQLSTATE {}: {}", .0.code, .0.message)]
    Database(Box<DatabaseError>),
    #[error("got a result that is larger than the limit of {}", format_size(*.0))]
    TooLarge(usize),
    #[error("cannot read the column `{name}`: {reason}")]
    Column { name: String, reason: ColumnError },
    #[error("{0}")]
    Unusable(String),
    #[error(
        "changed a table that has no transactions, with a time as text; write the time as `${{timestamp(…)}}`"
    )]
    Irreversible,
    #[error("found {0} rows, and `rows: one` needs exactly one")]
    NotOneRow(u64),
    #[error("got a result that `fail_when` counts as {status}")]
    Rejected { status: u16, message: Option<String>, value: Value },
}

#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum ColumnError {
    #[error("its type `{0}` is unknown here, so convert it to text or JSON in the statement")]
    UnknownType(String),
    #[error("two columns have that name, so give each its own with `AS`")]
    Duplicate,
    #[error("its value is not valid {0}")]
    Invalid(&'static str),
    #[error("its JSON cannot be used: {0}")]
    Json(String),
}

impl ColumnError {
    pub fn in_column(self, name: &str) -> SqlError {
        SqlError::Column { name: name.into(), reason: self }
    }
}

/// An error that the server has sent.
#[derive(Debug, Clone)]
pub(super) struct DatabaseError {
    /// The SQLSTATE, whose first two characters are its class.
    pub code: String,
    pub message: String,
    /// The fields of `error.body` after `message`.
    pub details: Vec<(&'static str, Value)>,
    /// The nearest HTTP status.
    pub status: u16,
    /// Whether the same transaction may succeed later.
    pub is_transient: bool,
}

impl DatabaseError {
    /// Classifies an error by its SQLSTATE alone.
    pub fn new(code: &str, message: &str) -> Self {
        let (status, is_transient) = match (code, class_of(code)) {
            // A deadlock, a serialisation failure, or a lock that could not be had.
            ("40001" | "40P01" | "55P03", _) => (409, true),
            // A value that is null, or fails a check.
            ("23502" | "23514", _) | (_, "22") => (422, false),
            (_, "23") => (409, false),
            (_, "28") => (401, false),
            // No privilege, or a write in a read-only transaction.
            ("42501" | "25006", _) => (403, false),
            // An exception that a function or a trigger has raised on purpose.
            ("P0001" | "45000", _) => (422, false),
            // Trouble with the connection or the server's resources, or an operator's intervention.
            ("40003", _) | (_, "08" | "53" | "57" | "58" | "70") => (503, true),
            _ => (500, false),
        };
        Self { code: code.into(), message: message.into(), details: Vec::new(), status, is_transient }
    }

    /// Whether this answer to `COMMIT` proves a rollback. A server that is shutting down may have committed first.
    pub fn refuses_commit(&self) -> bool {
        self.code != "40003" && matches!(class_of(&self.code), "22" | "23" | "25" | "40" | "42" | "45" | "P0")
    }
}

fn class_of(code: &str) -> &str {
    code.get(..2).unwrap_or_default()
}

impl From<DatabaseError> for SqlError {
    fn from(error: DatabaseError) -> Self {
        Self::Database(Box::new(error))
    }
}

/// An error, and how far the transaction had come.
#[derive(Clone)]
pub(crate) struct SqlFailure {
    pub(super) error: SqlError,
    pub(super) progress: TransactionState,
}

#[derive(Clone, Copy, Default)]
pub(super) struct TransactionState {
    /// The index of the statement that is running.
    pub statement: Option<usize>,
    /// Whether `COMMIT` has been sent, or something else has happened that no rollback takes back.
    pub may_have_committed: bool,
    /// Whether a statement may have changed a table that has no transactions, and no rollback has said otherwise.
    pub may_lack_transactions: bool,
}

impl From<SqlError> for SqlFailure {
    fn from(error: SqlError) -> Self {
        Self { error, progress: TransactionState::default() }
    }
}
