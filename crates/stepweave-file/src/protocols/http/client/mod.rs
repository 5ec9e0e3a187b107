//! The HTTP client that all of a loader's flows share, for plain HTTP, TLS, HTTP/2 and proxies alike.
//!
//! Connections close all the time: servers end them when they idle, and after so many requests. The client hides
//! that where it safely can, by three rules.
//!
//! 1. A request that the server certainly did not process is sent again, whatever it is.
//! 2. A read is also sent again, once, if a reused connection closes before the reply begins.
//! 3. A write that may have arrived is never sent again here. Its step must learn that the outcome is unknown. To
//!    make that rare, a write gets no connection that has idled.
//!
//! A reply is not read while it waits for memory, and its server may give up on it. A read is then sent again, once. A
//! write whose recent replies were large reserves that much before it is sent, where a refusal is still a certain failure.

mod connection;
mod dialer;
#[cfg(feature = "grpc")]
mod grpc;
mod pool;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::header::CONTENT_ENCODING;
use http::{HeaderMap, Method};
use stepweave::unstable::memory::{Reservation, Wait};
use tokio::time::{Instant, sleep, timeout_at};
use url::Url;

use self::connection::{ConnectError, Connection, Message, SendError};
use self::dialer::{Certificates, Dialer, SetupError};
use self::pool::{Pool, Reuse};
use super::HttpCall;
use super::compression::decompress;
use super::large_json::{JsonRule, parse_in_place};
use super::reply::{HttpReply, Intake};
use super::request::HttpRequest;
use crate::connector::{Attempt, Role, Transport, TransportError, shortly_before};
use crate::descriptors::Descriptor;
use crate::headers::ReadAs;

/// How often a request that was not processed is sent in all. In a large burst, one request can be turned away
/// by several connections in a row, each of which serves its share and ends.
const MAX_SENDS: u32 = 20;

/// A write reserves memory before it is sent if its recent replies took this many bytes.
const LARGE_REPLY: usize = 128 << 10;

/// If the system refuses a descriptor, this many idle connections are closed, which takes a moment.
const CLOSED_AT_SHORTAGE: usize = 16;
const TIME_TO_CLOSE: Duration = Duration::from_millis(10);

/// The connections, by origin.
#[derive(Clone, Default)]
pub(crate) struct Clients {
    by_origin: HashMap<String, Arc<Pool>>,
    certificates: Certificates,
}

impl Clients {
    pub fn for_origin(&mut self, url: &Url) -> Result<Client, SetupError> {
        let origin = url.origin().ascii_serialization();
        if let Some(pool) = self.by_origin.get(&origin) {
            return Ok(Client::new(pool));
        }
        let pool = Pool::new(Dialer::new(url, &mut self.certificates)?);
        Ok(Client::new(self.by_origin.entry(origin).or_insert(pool)))
    }
}

/// Makes one call of a file, to one origin.
#[derive(Clone)]
pub(crate) struct Client {
    pool: Arc<Pool>,
    json_rule: Option<JsonRule>,
    /// The memory that a write's recent replies took while they were read, or 0 if they were not large.
    reply_memory: Arc<AtomicUsize>,
}

/// How one request is delivered.
#[derive(Clone, Copy)]
struct Delivery<'a> {
    intake: Intake<'a>,
    deadline: Option<Instant>,
    is_undo: bool,
}

impl Transport<HttpCall> for Client {
    async fn send(&self, request: &HttpRequest, attempt: &Attempt<'_>) -> Result<HttpReply, TransportError> {
        let (deadline, is_undo) = (attempt.cx.deadline(), attempt.role == Role::Undo);
        let mut delivery = Delivery { intake: Intake::of(attempt), deadline, is_undo };
        let learns_size = attempt.is_write() && !is_undo;
        let expected = if learns_size { self.reply_memory.load(Ordering::Relaxed) } else { 0 };
        let mut spare = None;
        if expected > 0 {
            let _unsent = delivery.intake.account.unsent(attempt.cx);
            spare = Some(Box::pin(delivery.reserve_for_reply(expected)).await?);
        }
        let mut reply = self.fetch(request, &delivery, &mut spare).await?;
        if learns_size && let Some(taken) = reply.memory_to_read(delivery.intake.limit) {
            // One small reply among large ones, such as an error's, must not leave the next write with nothing.
            let next =
                Some(taken.max(expected - expected / 4)).filter(|&bytes| bytes >= LARGE_REPLY).unwrap_or(0);
            if next != expected {
                self.reply_memory.store(next, Ordering::Relaxed);
            }
        }
        if self.json_rule.is_some_and(|rule| rule.applies_to(&reply)) {
            reply = Box::pin(parse_in_place(reply, attempt.cx.flow())).await;
        }
        Ok(reply)
    }
}

impl Delivery<'_> {
    async fn reserve_for_reply(&mut self, expected: usize) -> Result<Reservation, TransportError> {
        let account = self.intake.account;
        let waited_before = account.waited();
        // This reply may be smaller, so a run that has no room for the last one still sends its write.
        let bytes = if expected < account.room() { expected } else { 0 };
        let reserved = account.reserve(bytes, Wait::until(self.deadline)).await;
        if account.is_stored() {
            self.deadline = self.deadline.map(|deadline| deadline + (account.waited() - waited_before));
        }
        reserved.map_err(|error| TransportError::Rejected(error.to_string()))
    }
}

impl Client {
    fn new(pool: &Arc<Pool>) -> Self {
        Self { pool: Arc::clone(pool), json_rule: None, reply_memory: Arc::default() }
    }

    /// Lets large replies of JSON become values as they arrive, for a call with this `read_as`.
    pub(super) fn reading_as(self, read_as: Option<ReadAs>) -> Self {
        Self { json_rule: JsonRule::of(read_as), ..self }
    }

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
        let delivery = Delivery { intake: Intake::outside_runs(limit), deadline: None, is_undo: false };
        self.fetch(request, &delivery, &mut None).await
    }

    async fn fetch(
        &self,
        request: &HttpRequest,
        delivery: &Delivery<'_>,
        spare: &mut Option<Reservation>,
    ) -> Result<HttpReply, TransportError> {
        let message = Message::new(request)
            .map_err(|error| TransportError::Unreachable(format!("the URL is not valid: {error}")))?;
        let reply = self.deliver(&message, delivery, spare).await?;
        if !reply.head.headers.contains_key(CONTENT_ENCODING) {
            *spare = None;
            return Ok(reply);
        }
        Ok(Box::pin(decompress(reply, delivery.intake, spare.take())).await)
    }

    async fn wait_for_connection(
        &self,
        reuse: Reuse,
        delivery: &Delivery<'_>,
    ) -> Result<Connection, TransportError> {
        let Delivery { intake, deadline, is_undo } = *delivery;
        let acquiring = async {
            let mut has_closed_idle = false;
            loop {
                match self.pool.acquire(reuse, intake.account, deadline, is_undo).await {
                    Err(ConnectError::NoDescriptor)
                        if !has_closed_idle && Descriptor::close_idle(CLOSED_AT_SHORTAGE) => {}
                    acquired => return acquired.map_err(TransportError::from),
                }
                has_closed_idle = true;
                sleep(TIME_TO_CLOSE).await;
            }
        };
        match deadline.filter(|_| !intake.is_read).map(shortly_before) {
            Some(instant) => timeout_at(instant, acquiring)
                .await
                .map_err(|_| TransportError::Unreachable("timed out before anything was sent".into()))?,
            None => acquiring.await,
        }
    }

    /// Sends a message by the module's rules.
    async fn deliver(
        &self,
        message: &Message<'_>,
        delivery: &Delivery<'_>,
        spare: &mut Option<Reservation>,
    ) -> Result<HttpReply, TransportError> {
        let Intake { is_read, account, .. } = delivery.intake;
        let mut reuse = if is_read { Reuse::Any } else { Reuse::Recent };
        let mut sends = 0;
        let waited_before = account.waited();
        loop {
            let mut connection = match self.pool.take_idle(reuse) {
                Some(idle) => idle,
                // A call's future is moved once or twice, so what it seldom needs is boxed.
                None => Box::pin(self.wait_for_connection(reuse, delivery)).await?,
            };
            sends += 1;
            match connection.exchange(message, self.pool.target(), &delivery.intake, spare).await {
                Ok(HttpReply { body: Err(TransportError::Lost(_)), .. })
                    if is_read && reuse != Reuse::Never && account.waited() > waited_before =>
                {
                    reuse = Reuse::Never;
                }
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
