//! Runs a call as one transaction, on a pooled connection.
//!
//! Even one statement gets an explicit transaction. So until `COMMIT` is sent, whatever goes wrong has certainly
//! changed nothing: a lost connection, a timeout, a result that is too large, or one that `rows: one` refuses.

mod convert;
mod driver;
#[cfg(feature = "mysql")]
mod mysql;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod tls;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use stepweave::unstable::memory::timeout_at;
use tokio::time::Instant;

use self::driver::{Connection, Driver, SetupError, TransactionOptions};
pub use self::pool::finish_cancellations;
use self::pool::{Lease, Pool};
use super::SqlCall;
use super::address::{Address, Dialect};
use super::error::{SqlError, SqlFailure, TransactionState};
use super::query::{QueryResult, SqlReply, SqlRequest};
use super::rows::RowSet;
use super::statement::Statement;
use crate::connector::{Attempt, Transport, TransportError};
use crate::offload::{Stopped, WorkLimits};

/// A write gives up a fiftieth of its time before its deadline, within these bounds.
const MIN_MARGIN: Duration = Duration::from_millis(5);
const MAX_MARGIN: Duration = Duration::from_millis(100);

/// A loader's pools, by address and size.
#[derive(Clone, Default)]
pub(crate) struct Pools(HashMap<(Address, u32), Arc<Pool>>);

impl Pools {
    pub(super) fn for_address(
        &mut self,
        address: Address,
        connections: u32,
    ) -> Result<Arc<Pool>, SetupError> {
        let key = (address, connections);
        if let Some(pool) = self.0.get(&key) {
            return Ok(Arc::clone(pool));
        }
        let pool = Arc::new(Pool::new(driver(&key.0)?, &key.0, connections));
        self.0.insert(key, Arc::clone(&pool));
        Ok(pool)
    }
}

fn driver(address: &Address) -> Result<Box<dyn Driver>, SetupError> {
    match address.dialect {
        #[cfg(feature = "postgres")]
        Dialect::Postgres => Ok(Box::new(postgres::Postgres::new(address)?)),
        #[cfg(not(feature = "postgres"))]
        Dialect::Postgres => Err(SetupError::NotBuilt("PostgreSQL")),
        #[cfg(feature = "mysql")]
        Dialect::MySql => Ok(Box::new(mysql::MySql::new(address)?)),
        #[cfg(not(feature = "mysql"))]
        Dialect::MySql => Err(SetupError::NotBuilt("MySQL")),
    }
}

/// Makes one call's attempts.
pub(crate) struct Client {
    pool: Arc<Pool>,
    /// The call's statements, in the dialect of the pool's database.
    statements: Vec<Statement>,
}

impl Transport<SqlCall> for Client {
    async fn send(&self, request: &SqlRequest, attempt: &Attempt<'_>) -> Result<SqlReply, TransportError> {
        let mut progress = TransactionState::default();
        let result = self.transact(request, attempt, &mut progress).await;
        progress.may_have_committed |= progress.may_lack_transactions;
        progress.may_have_committed &= attempt.is_write();
        Ok(result.map_err(|error| SqlFailure { error, progress }))
    }
}

impl Client {
    pub(super) fn new(pool: Arc<Pool>, statements: Vec<Statement>) -> Self {
        Self { pool, statements }
    }

    async fn transact(
        &self,
        request: &SqlRequest,
        attempt: &Attempt<'_>,
        progress: &mut TransactionState,
    ) -> Result<QueryResult, SqlError> {
        let until_commit = self.until_commit(request, attempt, progress);
        // A write that its deadline cuts off has an unknown outcome. One that gives up first has failed for certain.
        let (mut lease, result) = match attempt.cx.deadline().filter(|_| attempt.is_write()) {
            Some(deadline) => {
                let limited = timeout_at(Some(attempt.scope.account()), give_up_at(deadline), until_commit);
                limited.await.ok_or(SqlError::TimedOut)??
            }
            None => until_commit.await?,
        };
        // A read has nothing to commit, but at a chosen isolation level only the commit vouches for what it saw.
        if attempt.is_write() || request.query.isolation.is_some() {
            let may_have_committed_before = std::mem::replace(&mut progress.may_have_committed, true);
            if let Err(error) = lease.connection().commit().await {
                if matches!(&error, SqlError::Database(error) if error.refuses_commit()) {
                    progress.may_have_committed = may_have_committed_before;
                    lease.release();
                }
                return Err(error);
            }
        }
        lease.release();
        Ok(result)
    }

    /// Runs the statements. After an error, the transaction has been rolled back or is being aborted.
    async fn until_commit(
        &self,
        request: &SqlRequest,
        attempt: &Attempt<'_>,
        progress: &mut TransactionState,
    ) -> Result<(Lease<'_>, QueryResult), SqlError> {
        let options = TransactionOptions {
            is_read_only: !attempt.is_write(),
            isolation: request.query.isolation,
            time_left: attempt.cx.remaining(),
        };
        let mut lease = self.pool.begin(options, attempt.scope.limits().reply_size).await?;
        let error = match self.execute(lease.connection(), request, attempt, progress).await {
            Ok(result) => return Ok((lease, result)),
            Err(error) => error,
        };
        progress.may_have_committed |= matches!(error, SqlError::Irreversible);
        // After any other error the statement may still be running, so the lease is dropped.
        if matches!(error, SqlError::Database(_) | SqlError::NotOneRow(_) | SqlError::Rejected { .. })
            && let Ok(is_complete) = lease.connection().roll_back().await
        {
            progress.may_have_committed |= !is_complete;
            progress.may_lack_transactions = false;
            lease.release();
        }
        Err(error)
    }

    async fn execute(
        &self,
        connection: &mut dyn Connection,
        request: &SqlRequest,
        attempt: &Attempt<'_>,
        progress: &mut TransactionState,
    ) -> Result<QueryResult, SqlError> {
        let mut result = QueryResult::default();
        for (index, (statement, values)) in self.statements.iter().zip(&request.values).enumerate() {
            progress.statement = Some(index);
            progress.may_lack_transactions |= connection.may_lack_transactions(statement).await?;
            progress.may_have_committed |= connection.may_commit(statement);
            let mut rows = RowSet::new(request.query.rows, attempt);
            let executed = connection.execute(statement, values, &mut rows).await;
            let changed = executed.inspect_err(|error| {
                // A later statement may have committed those before it, even if it is refused.
                if index == 0 && connection.was_refused_at_start(statement, error) {
                    progress.may_have_committed = false;
                }
            })?;
            result.changed.push(if statement.is_query() { 0 } else { changed });
            result.returned = rows.finish().await?.or(result.returned);
        }
        progress.statement = None;
        if attempt.is_write() {
            judge(request, &result, attempt).await?;
        }
        Ok(result)
    }
}

/// Applies `rows` and `fail_when` before the commit, on whichever thread that belongs.
async fn judge(request: &SqlRequest, result: &QueryResult, attempt: &Attempt<'_>) -> Result<(), SqlError> {
    let unfinished = match attempt.scope.in_place(|| request.query.judge(result, attempt)) {
        Ok(judged) => return judged.map(drop),
        Err(unfinished) => unfinished,
    };
    let (request, result) = (request.clone(), result.clone());
    let work = move |attempt: &Attempt<'_>| request.query.judge(&result, attempt).map(drop);
    Box::pin(attempt.finish(unfinished, WorkLimits::within(attempt.cx), work)).await.map_err(|stopped| {
        match stopped {
            Stopped::OutOfTime => SqlError::TimedOut,
            Stopped::OutOfMemory(error) => error.into(),
        }
    })?
}

/// The margin is narrower than that for connecting over HTTP, because here it cuts short the work itself.
fn give_up_at(deadline: Instant) -> Instant {
    let now = Instant::now();
    let left = deadline.saturating_duration_since(now);
    now + left.saturating_sub((left / 50).clamp(MIN_MARGIN, MAX_MARGIN))
}
