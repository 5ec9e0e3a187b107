//! The driver for PostgreSQL, on `tokio-postgres`.

mod decode;
mod encode;
mod error;
mod socket;
mod tls;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::{BoxFuture, join};
use stepweave_expr::Value;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config};

use self::decode::{Decoder, Raw};
use self::error::sql_error;
use self::socket::{Meter, MeteredSocket};
use self::tls::Tls;
use super::driver::{Connection, Driver, Pending, SetupError, TransactionOptions};
use crate::protocols::sql::address::{Address, TlsMode};
use crate::protocols::sql::error::{ColumnError, SqlError};
use crate::protocols::sql::rows::RowSet;
use crate::protocols::sql::statement::Statement;

/// Has the server end a query soon after its connection closes, as it does when this process is killed.
const CHECK_CONNECTION: &str = "SET LOCAL client_connection_check_interval = 250";

/// `DISCARD ALL`, except for the prepared statements by which the driver looks up types.
const RESET: &str = "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; UNLISTEN *; \
    SELECT pg_catalog.pg_advisory_unlock_all(); DISCARD TEMP; DISCARD SEQUENCES";

/// How long a cancelled connection stays open. A pooler such as PgBouncer passes a cancellation on only until then.
const CANCEL_GRACE: Duration = Duration::from_millis(250);

pub(super) struct Postgres {
    host: String,
    port: u16,
    config: Config,
    tls: Tls,
}

impl Postgres {
    pub fn new(address: &Address) -> Result<Self, SetupError> {
        let mut config = Config::new();
        config
            .user(&address.user)
            .application_name(address.application_name.as_deref().unwrap_or("stepweave"));
        config.ssl_mode(match address.tls {
            TlsMode::Disable => SslMode::Disable,
            TlsMode::Prefer => SslMode::Prefer,
            TlsMode::Require | TlsMode::VerifyCa | TlsMode::VerifyFull => SslMode::Require,
        });
        if let Some(password) = &address.password {
            config.password(password);
        }
        if let Some(database) = &address.database {
            config.dbname(database);
        }
        if let Some(options) = &address.options {
            config.options(options);
        }
        Ok(Self { host: address.host.clone(), port: address.port, config, tls: Tls::new(address)? })
    }
}

impl Driver for Postgres {
    fn connect(&self, reply_size: usize) -> Pending<'_, Box<dyn Connection>> {
        Box::pin(async move {
            let unreachable = |error: std::io::Error| SqlError::Unreachable(error.to_string());
            let socket = TcpStream::connect((&*self.host, self.port)).await.map_err(unreachable)?;
            socket.set_nodelay(true).map_err(unreachable)?;
            let server = socket.peer_addr().map_err(unreachable)?;
            let meter = Arc::new(Meter::new(reply_size));
            let socket = MeteredSocket::new(socket, Arc::clone(&meter));
            let (client, io) =
                self.config.connect_raw(socket, self.tls.clone()).await.map_err(|error| sql_error(&error))?;
            let task = tokio::spawn(io);
            // The setting exists from version 14, and not on every operating system.
            let has_connection_check =
                client.batch_execute(&format!("SELECT; {CHECK_CONNECTION}")).await.is_ok();
            let tls = self.tls.clone();
            let connection = PostgresConnection {
                client,
                task,
                meter,
                server,
                tls,
                has_connection_check,
                is_in_transaction: false,
            };
            Ok(Box::new(connection) as _)
        })
    }
}

struct PostgresConnection {
    client: Client,
    /// Does the client's I/O. Once the client is dropped, it ends after the last reply.
    task: JoinHandle<Result<(), tokio_postgres::Error>>,
    meter: Arc<Meter>,
    /// Where a cancellation must go, even if the host's name stands for several servers.
    server: SocketAddr,
    tls: Tls,
    has_connection_check: bool,
    is_in_transaction: bool,
}

impl PostgresConnection {
    async fn command(&self, sql: &str) -> Result<(), SqlError> {
        self.meter.refill();
        self.client.batch_execute(sql).await.map_err(|error| sql_error(&error))
    }

    async fn query(
        &self,
        statement: &Statement,
        values: &[Value],
        rows: &mut RowSet,
    ) -> Result<u64, SqlError> {
        let limit = rows.limit();
        let failed = |error: tokio_postgres::Error| {
            if self.meter.is_exhausted() { SqlError::TooLarge(limit) } else { sql_error(&error) }
        };
        // Only the server knows the types of the parameters, and a statement that is kept fails once its table changes.
        let (text, types) = encode::text_and_types(statement, values);
        let prepared = self.client.prepare_typed(&text, &types).await.map_err(failed)?;
        let columns = prepared.columns();
        rows.begin(columns.iter().map(|column| column.name().into()))?;
        let decoders = columns
            .iter()
            .map(|column| Decoder::of(column.type_()).map_err(|error| error.in_column(column.name())));
        let decoders = decoders.collect::<Result<Vec<_>, _>>()?;

        let parameters = encode::parameters(statement, values);
        let mut stream = pin!(self.client.query_raw(&prepared, parameters).await.map_err(failed)?);
        while let Some(row) = stream.try_next().await.map_err(failed)? {
            self.meter.refill();
            rows.push(|index| match row.try_get::<_, Option<Raw<'_>>>(index) {
                Ok(raw) => decoders[index].decode(raw.map(|Raw(bytes)| bytes)),
                Err(_) => Err(ColumnError::Invalid("data")),
            })?;
            drop(row);
            rows.make_room().await?;
        }
        Ok(stream.rows_affected().unwrap_or(0))
    }
}

impl Connection for PostgresConnection {
    fn begin(&mut self, options: TransactionOptions) -> Pending<'_, ()> {
        let sql = format!(
            "BEGIN {} {}; SET LOCAL TIME ZONE 'UTC'; {}",
            options.isolation.map_or("", |isolation| isolation.as_sql()),
            if options.is_read_only { "READ ONLY" } else { "" },
            if self.has_connection_check { CHECK_CONNECTION } else { "" },
        );
        self.is_in_transaction = true;
        Box::pin(async move { self.command(&sql).await })
    }

    fn execute<'a>(
        &'a mut self,
        statement: &'a Statement,
        values: &'a [Value],
        rows: &'a mut RowSet,
    ) -> Pending<'a, u64> {
        Box::pin(self.query(statement, values, rows))
    }

    /// Inside a transaction, PostgreSQL refuses whatever would commit.
    fn may_commit(&self, _: &Statement) -> bool {
        false
    }

    fn commit(&mut self) -> Pending<'_, ()> {
        self.is_in_transaction = false;
        Box::pin(self.command("COMMIT"))
    }

    fn roll_back(&mut self) -> Pending<'_, bool> {
        self.is_in_transaction = false;
        Box::pin(async { self.command("ROLLBACK").await.map(|()| true) })
    }

    fn reset(&mut self) -> Pending<'_, ()> {
        let roll_back = if std::mem::take(&mut self.is_in_transaction) { "ROLLBACK; " } else { "" };
        Box::pin(async move { self.command(&format!("{roll_back}{RESET}")).await })
    }

    fn abort(self: Box<Self>) -> BoxFuture<'static, ()> {
        let Self { client, mut task, server, tls, .. } = *self;
        let token = client.cancel_token();
        drop(client);
        let cancel = async move {
            let socket = TcpStream::connect(server).await.ok()?;
            token.cancel_query_raw(socket, tls).await.ok()
        };
        let close = async move {
            if timeout(CANCEL_GRACE, &mut task).await.is_err() {
                task.abort();
            }
        };
        Box::pin(async {
            if let (None, ()) = join(cancel, close).await {
                tracing::warn!("PostgreSQL could not be asked to end a query");
            }
        })
    }
}
