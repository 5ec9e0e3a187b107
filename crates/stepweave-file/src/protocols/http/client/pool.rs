//! The open connections to one origin.
//!
//! Hyper's own pool has one idle time for all requests. Here it depends on what the server has said, and on what
//! a connection that closes under the request would cost.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use futures_util::future::{Either, select};
use http::HeaderMap;
use http::uri::Scheme;
use stepweave::unstable::memory::Account;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{
    ConnectError, Connection, Grant, Http1Sender, Http2Sender, KEEP_ALIVE, Sender, Target,
};
use super::dialer::Dialer;
use crate::descriptors::{Descriptor, IdleConnections, Share};

/// How long a connection is kept idle, unless the server says less.
const MAX_IDLE: Duration = Duration::from_secs(90);

/// How long a connection may have been idle when a write takes it. That is long enough for steady load to reuse
/// connections, and far below the time after which servers close them.
const RECENT: Duration = Duration::from_millis(100);

/// A connection that we close holds its port for about a minute. If writes replace more connections than this in
/// a minute, as frequent large bursts do, they take somewhat older ones for the rest of it.
const MAX_REPLACED: u32 = 5_000;
const PORT_HELD: Duration = Duration::from_secs(60);
const RECENT_WHEN_SHORT_OF_PORTS: Duration = Duration::from_millis(500);

/// How many idle connections one origin may have, and at most half of the process's descriptors.
const MAX_IDLE_CONNECTIONS: usize = 4096;

/// A request waits for a descriptor for a quarter of its time, so that a timeout still says something of the backend,
/// and at most this long.
const MAX_DESCRIPTOR_WAIT: Duration = Duration::from_secs(5);

const SWEEP_INTERVAL: Duration = Duration::from_secs(15);

/// How long a request waits for another to connect to a server that may speak HTTP/2, before it tries itself.
const SHARED_CONNECT_WAIT: Duration = Duration::from_secs(1);

/// How long a connection that no request waits for may take to become ready.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(30);

/// How long requests count on such a connection. One that takes longer may have lost a packet.
const PENDING_WAIT: Duration = Duration::from_millis(250);

/// Which idle connections a request may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reuse {
    Any,
    Recent,
    Never,
}

pub(super) struct Pool {
    dialer: Dialer,
    state: Mutex<PoolState>,
    released: Notify,
    share: Share,
    /// This lock is held while connecting to a server that may speak HTTP/2, so that a burst shares one connection.
    connecting: tokio::sync::Mutex<()>,
}

struct PoolState {
    /// The idle HTTP/1 connections, with the one that has idled longest first.
    http1: VecDeque<Idle<Http1Sender>>,
    http2: Option<Idle<Http2Sender>>,
    pending: VecDeque<PendingConnection>,
    /// With TLS, HTTP/2 is expected until a connection has turned out to be HTTP/1.
    expects_http2: bool,
    max_idle: Duration,
    max_idle_connections: usize,
    replaced: Replacements,
    sweeper: Option<JoinHandle<()>>,
}

struct Idle<T> {
    sender: T,
    last_used: Instant,
}

/// A connection that is still being opened, though its request has been given another.
struct PendingConnection {
    task: JoinHandle<()>,
    since: Instant,
}

impl PendingConnection {
    /// For how much longer it is worth waiting for.
    fn time_left(&self) -> Duration {
        if self.task.is_finished() {
            Duration::ZERO
        } else {
            PENDING_WAIT.saturating_sub(self.since.elapsed())
        }
    }
}

/// Counts the idle connections that were closed to be replaced.
#[derive(Default)]
struct Replacements {
    count: u32,
    since: Option<Instant>,
}

impl Pool {
    pub fn new(dialer: Dialer) -> Arc<Self> {
        let state = PoolState {
            http1: VecDeque::new(),
            http2: None,
            pending: VecDeque::new(),
            expects_http2: dialer.target.scheme == Scheme::HTTPS || dialer.target.is_grpc,
            max_idle: MAX_IDLE,
            max_idle_connections: MAX_IDLE_CONNECTIONS.min(Descriptor::for_sockets() / 2),
            replaced: Replacements::default(),
            sweeper: None,
        };
        let pool = Arc::new(Self {
            dialer,
            state: state.into(),
            released: Notify::new(),
            share: Share::default(),
            connecting: ().into(),
        });
        Descriptor::register(Arc::<Self>::downgrade(&pool));
        pool
    }

    pub fn target(&self) -> &Target {
        &self.dialer.target
    }

    pub fn take_idle(&self, reuse: Reuse) -> Option<Connection> {
        self.state().take(reuse)
    }

    /// Takes an idle connection that `reuse` allows, or opens one. An undo may take more than its origin's share.
    pub async fn acquire(
        self: &Arc<Self>,
        reuse: Reuse,
        account: &Account,
        deadline: Option<Instant>,
        is_undo: bool,
    ) -> Result<Connection, ConnectError> {
        if reuse != Reuse::Never
            && let Some(connection) = self.wait_for_pending(reuse, deadline).await
        {
            return Ok(connection);
        }
        {
            let mut state = self.state();
            if let Some(connection) = state.take(reuse) {
                return Ok(connection);
            }
            // The new connection replaces an idle one, so that there are never more than were once in use together.
            if state.http1.pop_front().is_some() {
                state.replaced.add(Instant::now());
            }
        }
        let (descriptor, share) = match self.share.try_acquire() {
            Some(acquired) => acquired,
            None => match Box::pin(self.wait_for_descriptor(reuse, deadline, is_undo)).await {
                Either::Left(descriptor) => descriptor.ok_or(ConnectError::NoDescriptor)?,
                Either::Right(connection) => return Ok(connection),
            },
        };
        let mut connecting =
            Box::pin(Arc::clone(self).connect(reuse, Grant::new(descriptor, share, account)));
        if reuse == Reuse::Never {
            return connecting.await;
        }
        // Another request may release its connection first, above all when the server is slow to accept. The new
        // connection is then completed in the background, for a later request.
        let connection = match select(&mut connecting, pin!(self.next_released(reuse))).await {
            Either::Left((connected, _)) => return connected,
            Either::Right((connection, _)) => connection,
        };
        let pool = Arc::clone(self);
        let task = tokio::spawn(async move {
            let Ok(Ok(mut opened)) = timeout(BACKGROUND_TIMEOUT, connecting).await else { return };
            // Whoever waits for this task must find the connection in the pool when it ends.
            if let Sender::Http1(sender) = &mut opened.sender {
                let _ = timeout(RECENT, sender.ready()).await;
            }
            pool.keep(opened);
        });
        self.state().pending.push_back(PendingConnection { task, since: Instant::now() });
        Ok(connection)
    }

    /// Waits for a connection that is being opened for nobody, if there is one, or for any that is released first.
    ///
    /// Otherwise every request of a burst would begin a handshake, and each would slow the others down.
    async fn wait_for_pending(&self, reuse: Reuse, deadline: Option<Instant>) -> Option<Connection> {
        let mut pending = {
            let mut state = self.state();
            if let Some(connection) = state.take(reuse) {
                return Some(connection);
            }
            state.pending.retain(|pending| !pending.time_left().is_zero());
            state.pending.pop_front()?
        };
        let max_wait = pending.time_left().min(quarter_of_time_left(deadline));
        let released = pin!(self.next_released(reuse));
        let connection = match timeout(max_wait, select(released, &mut pending.task)).await {
            Ok(Either::Left((connection, _))) => Some(connection),
            Ok(Either::Right(_)) => return None,
            Err(_) => None,
        };
        self.state().pending.push_front(pending);
        connection
    }

    /// Gives a descriptor, or a connection that another request releases first.
    async fn wait_for_descriptor(
        &self,
        reuse: Reuse,
        deadline: Option<Instant>,
        is_undo: bool,
    ) -> Either<Option<(Descriptor, Share)>, Connection> {
        let acquiring =
            pin!(self.share.acquire(quarter_of_time_left(deadline).min(MAX_DESCRIPTOR_WAIT), is_undo));
        if reuse == Reuse::Never {
            return Either::Left(acquiring.await);
        }
        match select(pin!(self.next_released(reuse)), acquiring).await {
            Either::Left((connection, _)) => Either::Right(connection),
            Either::Right((descriptor, _)) => Either::Left(descriptor),
        }
    }

    /// Takes back a connection whose reply, with these headers, has been read to its end.
    pub fn release(self: &Arc<Self>, connection: Connection, headers: &HeaderMap) {
        if let Some(timeout) = keep_alive_timeout(headers) {
            // The server's clock started before ours, and the next request takes time to reach it.
            let margin = (timeout / 2).min(Duration::from_secs(1));
            self.state().max_idle = (timeout - margin).min(MAX_IDLE);
        }
        self.keep(connection);
    }

    /// Makes a connection available to later requests.
    fn keep(self: &Arc<Self>, connection: Connection) {
        match connection.sender {
            Sender::Http1(sender) if sender.is_ready() => self.keep_http1(sender),
            Sender::Http1(sender) if sender.is_closed() => {}
            // The connection's task has yet to finish the exchange.
            Sender::Http1(mut sender) => {
                let pool = Arc::clone(self);
                tokio::spawn(async move {
                    if let Ok(Ok(())) = timeout(RECENT, sender.ready()).await {
                        pool.keep_http1(sender);
                    }
                });
            }
            Sender::Http2(sender) => {
                if let Some(idle) = &mut self.state().http2
                    && idle.sender.is_same_connection(&sender)
                {
                    idle.last_used = Instant::now();
                }
            }
        }
    }

    fn keep_http1(&self, sender: Http1Sender) {
        let mut state = self.state();
        if state.http1.len() >= state.max_idle_connections {
            state.http1.pop_front();
        }
        state.http1.push_back(Idle { sender, last_used: Instant::now() });
        drop(state);
        self.released.notify_one();
    }

    async fn next_released(&self, reuse: Reuse) -> Connection {
        loop {
            self.released.notified().await;
            if let Some(connection) = self.state().take(reuse) {
                return connection;
            }
        }
    }

    async fn connect(self: Arc<Self>, reuse: Reuse, grant: Grant) -> Result<Connection, ConnectError> {
        let mut _connecting = None;
        if self.state().expects_http2 {
            let guard = timeout(SHARED_CONNECT_WAIT, self.connecting.lock()).await.ok();
            let mut state = self.state();
            if let Some(connection) = state.take(reuse) {
                return Ok(connection);
            }
            _connecting = guard.filter(|_| state.expects_http2);
        }
        let connection = self.dialer.connect(grant).await?;
        let mut state = self.state();
        state.expects_http2 = matches!(connection.sender, Sender::Http2(_));
        if let Sender::Http2(sender) = &connection.sender {
            state.http2.get_or_insert_with(|| Idle { sender: sender.clone(), last_used: Instant::now() });
        }
        if state.sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
            state.sweeper = Some(tokio::spawn(sweep(Arc::downgrade(&self))));
        }
        Ok(connection)
    }

    fn state(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl IdleConnections for Pool {
    fn count(&self) -> usize {
        let state = self.state();
        state.http1.len() + usize::from(state.http2.as_ref().is_some_and(|idle| !idle.sender.is_in_use()))
    }

    fn close_one(&self) {
        let mut state = self.state();
        if state.http1.pop_front().is_none() {
            state.http2.take_if(|idle| !idle.sender.is_in_use());
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Some(sweeper) = &self.state().sweeper {
            sweeper.abort();
        }
    }
}

/// Closes the connections that have idled too long, when no request comes to notice them.
async fn sweep(pool: Weak<Pool>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut state = pool.state();
        let now = Instant::now();
        let max_idle = state.max_idle;
        state.http1.retain(|idle| !idle.sender.is_closed() && now - idle.last_used < max_idle);
        state.drop_http2_unless_usable(now, max_idle);
    }
}

impl PoolState {
    fn take(&mut self, reuse: Reuse) -> Option<Connection> {
        let now = Instant::now();
        let max_idle = match reuse {
            Reuse::Any => self.max_idle,
            Reuse::Recent | Reuse::Never => self.max_idle.min(self.replaced.recent(now)),
        };
        self.drop_http2_unless_usable(now, max_idle);
        if let Some(idle) = &self.http2 {
            return Some(Connection { sender: Sender::Http2(idle.sender.clone()), is_reused: true });
        }
        if reuse == Reuse::Never {
            return None;
        }
        while let Some(idle) = self.http1.pop_back_if(|idle| now - idle.last_used < max_idle) {
            if idle.sender.is_ready() {
                return Some(Connection { sender: Sender::Http1(idle.sender), is_reused: true });
            }
        }
        None
    }

    fn drop_http2_unless_usable(&mut self, now: Instant, max_idle: Duration) {
        self.http2.take_if(|idle| {
            let has_idled = !idle.sender.is_in_use() && now - idle.last_used >= max_idle;
            has_idled || !idle.sender.is_open()
        });
    }
}

impl Replacements {
    fn current(&self, now: Instant) -> u32 {
        if self.since.is_some_and(|since| now - since < PORT_HELD) { self.count } else { 0 }
    }

    fn add(&mut self, now: Instant) {
        if self.current(now) == 0 {
            *self = Self { count: 0, since: Some(now) };
        }
        self.count += 1;
    }

    /// How long a connection may have been idle when a write takes it.
    fn recent(&self, now: Instant) -> Duration {
        if self.current(now) < MAX_REPLACED { RECENT } else { RECENT_WHEN_SHORT_OF_PORTS }
    }
}

fn quarter_of_time_left(deadline: Option<Instant>) -> Duration {
    deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()) / 4)
}

/// Reads `Keep-Alive: timeout=5, max=100`.
fn keep_alive_timeout(headers: &HeaderMap) -> Option<Duration> {
    let lines = headers.get_all(KEEP_ALIVE).into_iter().filter_map(|line| line.to_str().ok());
    let mut parameters =
        lines.flat_map(|line| line.split(',')).filter_map(|parameter| parameter.split_once('='));
    let (_, seconds) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))?;
    Duration::try_from_secs_f64(seconds.trim().trim_matches('"').parse().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_take_older_connections_only_while_ports_run_short() {
        let (mut replaced, start) = (Replacements::default(), Instant::now());
        for _ in 0..MAX_REPLACED {
            assert_eq!(replaced.recent(start), RECENT);
            replaced.add(start);
        }
        assert_eq!(replaced.recent(start + PORT_HELD / 2), RECENT_WHEN_SHORT_OF_PORTS);
        replaced.add(start + PORT_HELD);
        assert_eq!(replaced.recent(start + PORT_HELD), RECENT);
    }
}
