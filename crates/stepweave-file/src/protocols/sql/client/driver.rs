//! What the pool and a transaction need of a database's driver.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::BoxFuture;
use stepweave_expr::Value;

use crate::protocols::sql::error::SqlError;
use crate::protocols::sql::query::Isolation;
use crate::protocols::sql::rows::RowSet;
use crate::protocols::sql::statement::Statement;

pub(super) type Pending<'a, T> = BoxFuture<'a, Result<T, SqlError>>;

/// Opens connections to one database.
pub(super) trait Driver: Send + Sync {
    /// `reply_size` is the limit of a result, by which the connection bounds what it buffers for one row.
    fn connect(&self, reply_size: usize) -> Pending<'_, Box<dyn Connection>>;
}

#[derive(Clone, Copy)]
pub(super) struct TransactionOptions {
    pub is_read_only: bool,
    pub isolation: Option<Isolation>,
    pub time_left: Option<Duration>,
}

/// After a method's future has been dropped midway, only [`abort`](Self::abort) may be called.
pub(super) trait Connection: Send {
    /// Begins a transaction, in which times are in UTC.
    fn begin(&mut self, options: TransactionOptions) -> Pending<'_, ()>;

    /// Runs a statement, puts its rows in `rows`, and gives the count of rows that it changed.
    fn execute<'a>(
        &'a mut self,
        statement: &'a Statement,
        values: &'a [Value],
        rows: &'a mut RowSet,
    ) -> Pending<'a, u64>;

    /// Whether the statement may commit the transaction by itself.
    fn may_commit(&self, statement: &Statement) -> bool;

    /// Whether the statement may change a table that no rollback restores.
    fn may_lack_transactions<'a>(&'a mut self, _statement: &'a Statement) -> Pending<'a, bool> {
        Box::pin(async { Ok(false) })
    }

    /// Whether the error shows that a statement that [may commit](Self::may_commit) has changed nothing.
    fn was_refused_at_start(&self, _statement: &Statement, _error: &SqlError) -> bool {
        false
    }

    fn commit(&mut self) -> Pending<'_, ()>;

    /// Gives `false` if some change could not be taken back.
    fn roll_back(&mut self) -> Pending<'_, bool>;

    /// Ends any transaction, and drops the settings, locks and temporary tables of the session.
    fn reset(&mut self) -> Pending<'_, ()>;

    /// Ends on the server whatever the connection is running, and closes it.
    fn abort(self: Box<Self>) -> BoxFuture<'static, ()>;
}

/// Why a driver cannot be set up for an address.
#[derive(Debug, thiserror::Error)]
pub(in crate::protocols::sql) enum SetupError {
    #[error("this build has no driver for {0}")]
    #[cfg_attr(all(feature = "postgres", feature = "mysql"), allow(dead_code))]
    NotBuilt(&'static str),
    #[error("cannot read `{}`: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}

impl SetupError {
    pub fn help(&self) -> &'static str {
        match self {
            Self::NotBuilt(_) => "build with the cargo feature `postgres` or `mysql`",
            Self::File { .. } => {
                "certificates and keys are PEM files, and a path starts from the working directory"
            }
            Self::Tls(_) => "install the system's CA certificates, or give `sslrootcert` in the URL",
        }
    }
}
