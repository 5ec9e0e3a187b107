//! The HTTP client that all of a loader's flows share, for plain HTTP, TLS, HTTP/2 and proxies alike.
//!
//! Connections close all the time: servers end them when they idle, and after so many requests. The client hides
//! that where it safely can, by three rules.
//!
//! 1. A request that the server certainly did not process is sent again, whatever it is.
//! 2. A read is also sent again, once, if a reused connection closes before the reply begins.
//! 3. A write that may have arrived is never sent again here. Its step must learn that the outcome is unknown. To
//!    make that rare, a write gets no connection that has idled.

mod connection;
mod dialer;
#[cfg(feature = "grpc")]
mod grpc;
mod pool;

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderMap, Method};
use tokio::time::{Instant, timeout_at};
use url::Url;

use self::connection::{Message, SendError};
use self::dialer::{Certificates, Dialer, SetupError};
use self::pool::{Pool, Reuse};
use super::HttpCall;
use super::compression::decompress;
use super::reply::HttpReply;
use super::request::HttpRequest;
use crate::connector::{Attempt, Transport, TransportError, shortly_before};

/// How often a request that was not processed is sent in all. In a large burst, one request can be turned away
/// by several connections in a row, each of which serves its share and ends.
const MAX_SENDS: u32 = 20;

/// The clients, by origin.
#[derive(Clone, Default)]
pub(crate) struct Clients {
    by_origin: HashMap<String, Client>,
    certificates: Certificates,
}

impl Clients {
    pub fn for_origin(&mut self, url: &Url) -> Result<Client, SetupError> {
        let origin = url.origin().ascii_serialization();
        if let Some(client) = self.by_origin.get(&origin) {
            return Ok(client.clone());
        }
        let dialer = Dialer::new(url, &mut self.certificates)?;
        let client = Client { pool: Arc::new(Pool::new(dialer)) };
        self.by_origin.insert(origin, client.clone());
        Ok(client)
    }
}

/// Calls one origin.
#[derive(Clone)]
pub(crate) struct Client {
    pool: Arc<Pool>,
}

/// How one request is delivered.
#[derive(Clone, Copy)]
struct Delivery {
    is_read: bool,
    /// When to give up waiting for a connection.
    connect_by: Option<Instant>,
    /// The most bytes that the reply may have.
    limit: usize,
}

impl Transport<HttpCall> for Client {
    fn send(
        &self,
        request: &HttpRequest,
        attempt: &Attempt<'_>,
    ) -> impl Future<Output = Result<HttpReply, TransportError>> + Send {
        let is_read = !attempt.is_write();
        let connect_by = if is_read { None } else { attempt.cx.deadline().map(shortly_before) };
        self.fetch(request, Delivery { is_read, connect_by, limit: attempt.scope.limits().reply_size })
    }
}

impl Client {
    /// Reads a URL on this client's origin for no step, with no time limit of its own.
    pub async fn get(&self, url: &Url, limit: usize) -> Result<HttpReply, TransportError> {
        let request = HttpRequest {
            method: Method::GET,
            url: url.clone(),
            given_query: None,
            headers: HeaderMap::new(),
            body: None,
        };
        self.read(&request, limit).await
    }

    /// Like [`get`](Self::get), for any request that is safe to repeat.
    pub(super) async fn read(
        &self,
        request: &HttpRequest,
        limit: usize,
    ) -> Result<HttpReply, TransportError> {
        self.fetch(request, Delivery { is_read: true, connect_by: None, limit }).await
    }

    async fn fetch(&self, request: &HttpRequest, delivery: Delivery) -> Result<HttpReply, TransportError> {
        let message = Message::new(request)
            .map_err(|error| TransportError::Unreachable(format!("the URL is not valid: {error}")))?;
        let mut reply = self.deliver(&message, delivery).await?;
        decompress(&mut reply, delivery.limit).await;
        Ok(reply)
    }

    /// Sends a message by the module's three rules.
    async fn deliver(&self, message: &Message<'_>, delivery: Delivery) -> Result<HttpReply, TransportError> {
        let Delivery { is_read, connect_by, limit } = delivery;
        let mut reuse = if is_read { Reuse::Any } else { Reuse::Recent };
        let mut sends = 0;
        loop {
            let acquired = match connect_by {
                Some(instant) => timeout_at(instant, self.pool.acquire(reuse))
                    .await
                    .map_err(|_| TransportError::Unreachable("timed out before anything was sent".into()))?,
                None => self.pool.acquire(reuse).await,
            };
            let mut connection = acquired.map_err(|error| TransportError::Unreachable(error.to_string()))?;
            sends += 1;
            match connection.exchange(message, self.pool.target(), limit).await {
                Ok(reply) => {
                    if reply.body.is_ok() {
                        self.pool.release(connection, &reply.head.headers);
                    }
                    return Ok(reply);
                }
                Err(SendError::NotProcessed(_)) if sends < MAX_SENDS => {}
                Err(SendError::NotProcessed(cause)) => {
                    return Err(TransportError::Unreachable(format!("turned away {sends} times: {cause}")));
                }
                Err(SendError::Closed(_)) if is_read && connection.is_reused && reuse != Reuse::Never => {
                    reuse = Reuse::Never;
                }
                Err(SendError::Closed(cause) | SendError::Failed(cause)) => {
                    return Err(TransportError::Lost(cause));
                }
            }
        }
    }
}
