//! Ends a connection from a second one.
//!
//! An id is only a counter of one server. The host's name may lead to several servers, or to one that has restarted, so
//! `KILL` is sent only where the id still stands for the same connection.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Opts};

const UNKNOWN_THREAD: u16 = 1094;

/// How many connections are opened in search of the right server.
const MAX_DIALS: usize = 5;

/// Text from the server, or `NULL`.
type Column = Option<Vec<u8>>;

/// What tells a connection from any other with its id.
pub(super) struct Identity {
    id: u32,
    /// The server's own host name and port.
    server: Column,
    /// The client's address and port, as the server sees them.
    client: Vec<u8>,
}

impl Identity {
    /// Gives `None` if the server does not list the connection, as behind a proxy that has ids of its own.
    pub async fn of(connection: &mut Conn) -> Result<Option<Self>, Error> {
        let id = connection.id();
        match look_up(connection, &format!("id = {id} AND id = CONNECTION_ID()")).await {
            Ok((server, client)) => Ok(client.map(|client| Self { id, server, client })),
            Err(Error::Server(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Gives `false` if no connection reached the right server.
    pub async fn kill(&self, options: Opts) -> Result<bool, Error> {
        for _ in 0..MAX_DIALS {
            let mut other = Conn::new(options.clone()).await?;
            let has_ended = self.kill_from(&mut other).await;
            other.disconnect().await?;
            if has_ended? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives `false` if `other` is connected to another server.
    async fn kill_from(&self, other: &mut Conn) -> Result<bool, Error> {
        let (server, client) = look_up(other, &format!("id = {}", self.id)).await?;
        if server != self.server {
            return Ok(false);
        }
        if client.as_ref() != Some(&self.client) {
            return Ok(true);
        }
        // `KILL QUERY` would miss a statement that has not begun yet.
        match other.query_drop(format!("KILL CONNECTION {}", self.id)).await {
            Err(Error::Server(error)) if error.code == UNKNOWN_THREAD => Ok(true),
            result => result.map(|()| true),
        }
    }
}

/// The server, and the client of the connection for which `condition` holds.
async fn look_up(connection: &mut Conn, condition: &str) -> Result<(Column, Column), Error> {
    let query = format!(
        "SELECT CONCAT(@@hostname, ':', @@port), (SELECT host FROM information_schema.processlist WHERE {condition})"
    );
    let row: Option<(Column, Column)> = connection.query_first(query).await?;
    Ok(row.unwrap_or_default())
}
