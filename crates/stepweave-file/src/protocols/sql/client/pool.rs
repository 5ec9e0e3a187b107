//! The connections to one database.
//!
//! 1. A connection is idle, or is held by a [`Lease`] together with one of the pool's permits. A new one is opened only
//!    if none is idle, so there are never more connections than permits.
//! 2. A connection becomes idle only through [`Lease::release`], and is reset before its next use. So no step sees
//!    another's session.
//! 3. A lease that is dropped aborts its connection, and keeps its permit until then. So work that was given up does
//!    not pile up on the server.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::driver::{Connection, Driver, TransactionOptions};
use crate::descriptors::{self, Descriptor};
use crate::protocols::sql::address::Address;
use crate::protocols::sql::error::SqlError;

/// Less than the time after which firewalls and load balancers commonly forget a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
/// After a failover, a host's name leads to another server, which only a new connection reaches.
const MAX_AGE: Duration = Duration::from_secs(10 * 60);
/// The longest that an abort may keep its permit.
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

/// Each abort that is under way holds a receiver.
static ABORTS: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Waits until the databases have been told to end the queries of steps that were stopped, for a second at most. Call
/// it before the process exits.
pub async fn finish_cancellations() {
    // A database that does not answer ends the query by itself, once it notices that the connection has closed.
    let _ = timeout(Duration::from_secs(1), ABORTS.closed()).await;
}

pub(in crate::protocols::sql) struct Pool {
    driver: Box<dyn Driver>,
    /// The host and the port, for messages.
    server: String,
    connect_timeout: Duration,
    permits: Arc<Semaphore>,
    /// The most recently used is last, and is taken first, so that the others can expire.
    idle: Mutex<Vec<Idle>>,
}

struct Pooled {
    connection: Box<dyn Connection>,
    opened: Instant,
}

/// A task that resets a connection, and then keeps it until it is wanted or has idled too long.
struct Idle {
    wanted: oneshot::Sender<()>,
    task: JoinHandle<Option<Pooled>>,
}

impl Idle {
    fn new(mut pooled: Pooled) -> Self {
        let (wanted, is_wanted) = oneshot::channel();
        let keep = async move {
            pooled.connection.reset().await.ok()?;
            is_wanted.await.ok().map(|()| pooled)
        };
        Self { wanted, task: tokio::spawn(async { timeout(IDLE_TIMEOUT, keep).await.ok()? }) }
    }

    async fn take(self) -> Option<Pooled> {
        self.wanted.send(()).ok()?;
        self.task.await.ok()?.filter(|pooled| pooled.opened.elapsed() < MAX_AGE)
    }
}

impl Pool {
    pub(super) fn new(driver: Box<dyn Driver>, address: &Address, connections: u32) -> Self {
        Self {
            driver,
            server: format!("{}:{}", address.host, address.port),
            connect_timeout: address.connect_timeout,
            permits: Arc::new(Semaphore::new((connections as usize).min(Semaphore::MAX_PERMITS))),
            idle: Mutex::default(),
        }
    }

    /// Waits for a connection, and begins a transaction on it. That also shows whether an idle one is still open.
    pub(super) async fn begin(
        &self,
        options: TransactionOptions,
        reply_size: usize,
    ) -> Result<Lease<'_>, SqlError> {
        let permit = Arc::clone(&self.permits).acquire_owned().await.expect("the semaphore is never closed");
        while let Some(idle) = self.pop_idle() {
            if let Some(mut pooled) = idle.take().await
                && pooled.connection.begin(options).await.is_ok()
            {
                return Ok(Lease { pool: self, held: Some((pooled, permit)) });
            }
        }
        let mut connection = self.connect(reply_size).await?;
        connection.begin(options).await?;
        Ok(Lease { pool: self, held: Some((Pooled { connection, opened: Instant::now() }, permit)) })
    }

    async fn connect(&self, reply_size: usize) -> Result<Box<dyn Connection>, SqlError> {
        let cause = match timeout(self.connect_timeout, self.driver.connect(reply_size)).await {
            Ok(Err(SqlError::Unreachable(cause) | SqlError::Lost(cause) | SqlError::Unusable(cause))) => {
                cause
            }
            Ok(result) => return result,
            Err(_) => format!("no answer within {}", humantime::format_duration(self.connect_timeout)),
        };
        if descriptors::explains(&cause) {
            Descriptor::close_idle(1);
            return Err(SqlError::NoDescriptor);
        }
        Err(SqlError::Unreachable(format!("{}: {cause}", self.server)))
    }

    fn pop_idle(&self) -> Option<Idle> {
        self.idle().pop()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Idle>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A connection in a transaction. Dropping it ends on the server whatever is running.
pub(super) struct Lease<'a> {
    pool: &'a Pool,
    /// `None` only once the lease has been released.
    held: Option<(Pooled, OwnedSemaphorePermit)>,
}

impl Lease<'_> {
    pub fn connection(&mut self) -> &mut dyn Connection {
        &mut *self.held.as_mut().expect("releasing consumes the lease").0.connection
    }

    /// Gives back a connection on which nothing is running. An open transaction is rolled back.
    pub fn release(mut self) {
        if let Some((pooled, _permit)) = self.held.take() {
            let idle = Idle::new(pooled);
            self.pool.idle().push(idle);
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if let (Some((pooled, permit)), Ok(runtime)) = (self.held.take(), Handle::try_current()) {
            let under_way = ABORTS.subscribe();
            runtime.spawn(async move {
                if timeout(ABORT_TIMEOUT, pooled.connection.abort()).await.is_err() {
                    tracing::warn!("a database did not answer the request to end a query");
                }
                drop((permit, under_way));
            });
        }
    }
}
