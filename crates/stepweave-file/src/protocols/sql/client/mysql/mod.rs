//! The driver for MySQL and MariaDB, on `mysql_async`.

mod decode;
mod encode;
mod engines;
mod error;
mod json_table;
mod kill;
mod session;
mod times;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use mysql_async::{ClientIdentity, Conn, DriverError, Opts, OptsBuilder, SslOpts};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use stepweave_expr::Value;

use self::error::{number_of, sql_error};
use self::kill::Identity;
use self::session::Session;
use super::driver::{Connection, Driver, Pending, SetupError, TransactionOptions};
use super::tls::{authorities, certificates, private_key};
use crate::protocols::sql::address::{Address, TlsMode};
use crate::protocols::sql::error::SqlError;
use crate::protocols::sql::rows::RowSet;
use crate::protocols::sql::statement::Statement;

/// The driver has one limit for the packets that it sends and receives, and a small `reply_size` must not bound values.
const MIN_PACKET_LIMIT: usize = 64 << 20;

/// How long after a step's time limit the server ends a statement by itself, in case nobody tells it to.
const SERVER_TIMEOUT_DELAY: Duration = Duration::from_millis(250);

pub(super) struct MySql {
    options: Opts,
    prefers_tls: bool,
    /// Set while a server for which TLS is only preferred is known to have none.
    lacks_tls: AtomicBool,
}

impl MySql {
    pub fn new(address: &Address) -> Result<Self, SetupError> {
        let options = OptsBuilder::default()
            .ip_or_hostname(&address.host)
            .tcp_port(address.port)
            .user(Some(&address.user))
            .pass(address.password.as_ref())
            .db_name(address.database.as_ref())
            // The driver would otherwise move to whatever Unix socket the server names.
            .prefer_socket(false)
            // Only the driver's own pool uses this. Giving it saves a query.
            .wait_timeout(Some(28_800))
            .ssl_opts(tls_options(address)?);
        let prefers_tls = address.tls == TlsMode::Prefer;
        Ok(Self { options: options.into(), prefers_tls, lacks_tls: AtomicBool::new(false) })
    }

    async fn open(&self, reply_size: usize) -> Result<Conn, mysql_async::Error> {
        let options = OptsBuilder::from_opts(self.options.clone())
            .max_allowed_packet(Some(reply_size.max(MIN_PACKET_LIMIT)));
        if !self.lacks_tls.load(Ordering::Relaxed) {
            match Conn::new(options.clone()).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if self.prefers_tls => {}
                result => return result,
            }
        }
        let result = Conn::new(options.ssl_opts(None)).await;
        self.lacks_tls.store(result.is_ok(), Ordering::Relaxed);
        result
    }
}

fn tls_options(address: &Address) -> Result<Option<SslOpts>, SetupError> {
    let mut options = SslOpts::default();
    if address.tls == TlsMode::Disable {
        return Ok(None);
    }
    // The driver takes the process's provider, and panics if there is none and rustls is built with two.
    if CryptoProvider::get_default().is_none() {
        // This fails only if another thread has just installed one.
        let _ = aws_lc_rs::default_provider().install_default();
    }
    if address.tls.verifies() {
        let roots = authorities(address)?.into_iter().map(|certificate| certificate.to_vec().into());
        options = options
            .with_root_certs(roots.collect())
            .with_disable_built_in_roots(true)
            .with_danger_skip_domain_validation(address.tls == TlsMode::VerifyCa);
    } else {
        options = options.with_danger_accept_invalid_certs(true);
    }
    if let Some((chain, key)) = &address.identity {
        // The driver reads these only when it connects, and a mistake should be found at load.
        certificates(chain)?;
        private_key(key)?;
        options =
            options.with_client_identity(Some(ClientIdentity::new(chain.clone().into(), key.clone().into())));
    }
    Ok(Some(options))
}

impl Driver for MySql {
    fn connect(&self, reply_size: usize) -> Pending<'_, Box<dyn Connection>> {
        Box::pin(async move {
            let mut connection = self.open(reply_size).await.map_err(sql_error)?;
            let identity = Identity::of(&mut connection).await.map_err(sql_error)?;
            Ok(Box::new(Session::new(connection, identity)) as _)
        })
    }
}

impl Connection for Session {
    fn begin(&mut self, options: TransactionOptions) -> Pending<'_, ()> {
        // With `autocommit` off, what follows a statement that commits is in a transaction again.
        let mut sql = String::from("SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 0");
        if let Some(time_left) = options.time_left {
            sql += &server_timeout(time_left + SERVER_TIMEOUT_DELAY);
        }
        if let Some(isolation) = options.isolation {
            sql += &format!("; SET SESSION TRANSACTION {}", isolation.as_sql());
        }
        // `START TRANSACTION READ ONLY` would let `DROP TABLE` pass, which ends the transaction first.
        if options.is_read_only {
            sql += "; SET SESSION TRANSACTION READ ONLY";
        }
        Box::pin(async move { self.command(&(sql + "; START TRANSACTION")).await })
    }

    fn execute<'a>(
        &'a mut self,
        statement: &'a Statement,
        values: &'a [Value],
        rows: &'a mut RowSet,
    ) -> Pending<'a, u64> {
        Box::pin(async move {
            let running = async {
                let values = json_table::prepare(self, statement, values).await?;
                let changed = if self.may_commit(statement) {
                    self.run(statement, &values, &[], rows).await?
                } else {
                    times::run_finding_times(self, statement, &values, rows).await?
                };
                json_table::check_warnings(self, statement).await.map(|()| changed)
            };
            let result = running.await;
            self.is_lost = matches!(result, Err(SqlError::Lost(_)));
            result
        })
    }

    /// MySQL commits before and after a change of schema, and a procedure may do so.
    fn may_commit(&self, statement: &Statement) -> bool {
        let stays_in_transaction =
            ["set", "do", "savepoint", "release", "rollback"].contains(&&*statement.verb);
        !(statement.is_query() || statement.changes_rows() || stays_in_transaction)
    }

    fn may_lack_transactions<'a>(&'a mut self, statement: &'a Statement) -> Pending<'a, bool> {
        Box::pin(async {
            Ok(statement.changes_rows()
                && self.engines.lack_transactions(&mut self.connection, statement).await?)
        })
    }

    /// A change of schema can fail halfway: `DROP TABLE a, missing` drops `a`.
    fn was_refused_at_start(&self, statement: &Statement, error: &SqlError) -> bool {
        match number_of(error) {
            // The error may be that of any statement that these run.
            _ if matches!(&*statement.verb, "call" | "execute") => false,
            // Wrong syntax, or no privilege.
            Some(1044 | 1064 | 1142 | 1143 | 1227) => true,
            // The database, table, routine or trigger exists already, and an undo must not drop it.
            Some(1007 | 1050 | 1304 | 1359) => true,
            // So does the column or the index. `CREATE OR REPLACE` may have dropped its table by then.
            Some(1060 | 1061) => statement.verb == "alter",
            _ => false,
        }
    }

    fn commit(&mut self) -> Pending<'_, ()> {
        Box::pin(self.command("COMMIT"))
    }

    /// The server warns if it has changed a table that has no transactions.
    fn roll_back(&mut self) -> Pending<'_, bool> {
        Box::pin(async { self.command("ROLLBACK").await.map(|()| self.connection.get_warnings() == 0) })
    }

    fn reset(&mut self) -> Pending<'_, ()> {
        Box::pin(async {
            let was_reset = self.connection.reset().await.map_err(sql_error)?;
            if was_reset { Ok(()) } else { Err(SqlError::Unusable("cannot reset its connection".into())) }
        })
    }

    fn abort(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        if self.is_lost {
            return Box::pin(async {});
        }
        let (identity, options) = (self.identity.take(), self.connection.opts().clone());
        drop(self);
        Box::pin(async move {
            let has_ended = match identity {
                Some(identity) => identity.kill(options).await.unwrap_or(false),
                None => false,
            };
            if !has_ended {
                tracing::warn!("MySQL could not be asked to end a query");
            }
        })
    }
}

/// Lowers the session's time limit for a statement, and never raises it. Each server skips the other's comment.
fn server_timeout(limit: Duration) -> String {
    let lowered = |name: &str, limit: String| format!("IF(@@{name} = 0, {limit}, LEAST(@@{name}, {limit}))");
    format!(
        " /*M!100102 , max_statement_time = {} */ /*!50708 , max_execution_time = CAST({} AS UNSIGNED) */",
        lowered("max_statement_time", format!("{:.3}", limit.as_secs_f64().min(31_536_000.0))),
        lowered("max_execution_time", limit.as_millis().min(u32::MAX.into()).to_string()),
    )
}
