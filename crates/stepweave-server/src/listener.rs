//! Accepts the connections of one address, up to a limit, and closes them at shutdown.
//!
//! When there is no room for a new connection, the one that has idled longest is closed. A caller for whom there is no
//! file descriptor is still accepted, on one that is kept for that, and answered 503.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use stepweave::ErrorKind;
use stepweave_file::unstable::serving::Descriptor;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::connection::{Control, Handler, handler_of, serve};
use crate::open_connections::OpenConnections;
use crate::problem::{Problem, count_refusal};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// How long a new connection waits for an idle one to be closed in its favour.
const DESCRIPTOR_WAIT: Duration = Duration::from_millis(20);
/// How many connections may be open only to be refused, and how long each has to send its request.
const MAX_REFUSING: usize = 16;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
/// If the system refuses a descriptor, this many idle connections are closed.
const CLOSED_AT_SHORTAGE: usize = 16;

/// Whose connections a listener accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// They share the process's descriptors with the connections to backends, and may take three quarters of them.
    Callers,
    /// They use the descriptors that are kept back, so that a server that is full can still be looked at.
    Operators,
}

/// Serves requests on one address. Dropping the listener aborts its connections.
pub struct Listener {
    closing: CancellationToken,
    tasks: TaskTracker,
    _abort_on_drop: DropGuard,
}

impl Listener {
    pub fn spawn(
        socket: TcpListener,
        handler: Handler,
        audience: Audience,
        max_connections: usize,
        read_timeout: Duration,
    ) -> Self {
        let abort = CancellationToken::new();
        let closing = CancellationToken::new();
        let tasks = TaskTracker::new();
        let connections = Arc::<OpenConnections>::default();
        if audience == Audience::Callers {
            Descriptor::register(Arc::<OpenConnections>::downgrade(&connections));
        }
        let accept_loop = AcceptLoop {
            connections,
            socket,
            handler,
            audience,
            descriptors: Arc::new(Semaphore::new(Descriptor::for_sockets() / 4 * 3)),
            refusing: Arc::new(Semaphore::new(MAX_REFUSING.min(Descriptor::limit() / 16).max(1))),
            permits: Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS))),
            read_timeout,
            closing: closing.clone(),
            abort: abort.clone(),
            tasks: tasks.clone(),
        };
        let until_aborted = abort.clone().run_until_cancelled_owned(accept_loop.run());
        tasks.spawn(closing.clone().run_until_cancelled_owned(until_aborted));
        tasks.close();
        Self { closing, tasks, _abort_on_drop: abort.drop_guard() }
    }

    /// Stops accepting, and waits until every open connection has been answered and closed.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.wait().await;
    }
}

struct AcceptLoop {
    connections: Arc<OpenConnections>,
    socket: TcpListener,
    handler: Handler,
    audience: Audience,
    /// One permit for each descriptor that callers may take.
    descriptors: Arc<Semaphore>,
    refusing: Arc<Semaphore>,
    /// One permit for each connection that may be open.
    permits: Arc<Semaphore>,
    read_timeout: Duration,
    closing: CancellationToken,
    abort: CancellationToken,
    tasks: TaskTracker,
}

impl AcceptLoop {
    async fn run(self) {
        // Closing this file makes room for one more connection when the system has none.
        let mut spare = File::open("/dev/null").ok();
        let mut is_short = false;
        loop {
            let permit = self.permit().await;
            match self.socket.accept().await {
                Ok((stream, _)) => {
                    spare = spare.or_else(|| File::open("/dev/null").ok());
                    is_short &= spare.is_none();
                    if self.audience == Audience::Operators {
                        self.serve(stream, self.handler.clone(), self.read_timeout, permit);
                    } else if !is_short && let Some(descriptor) = self.descriptor().await {
                        self.serve(stream, self.handler.clone(), self.read_timeout, (permit, descriptor));
                    } else {
                        let refusing = Arc::clone(&self.refusing).acquire_owned().await;
                        self.serve(
                            stream,
                            handler_of(Router::new().fallback(async || out_of_descriptors())),
                            REFUSAL_TIMEOUT,
                            refusing,
                        );
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) if Descriptor::is_shortage(&error) => {
                    if !std::mem::replace(&mut is_short, true) {
                        tracing::warn!(target: "stepweave::server", %error, "the process is out of file descriptors");
                    }
                    if Descriptor::close_idle(CLOSED_AT_SHORTAGE) || spare.take().is_none() {
                        sleep(DESCRIPTOR_WAIT).await;
                    }
                }
                Err(error) => {
                    tracing::error!(target: "stepweave::server", %error, "cannot accept a connection");
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    async fn permit(&self) -> OwnedSemaphorePermit {
        loop {
            if let Some(permit) = self.take(&self.permits).await {
                return permit;
            }
            if let Ok(Ok(permit)) = timeout(DESCRIPTOR_WAIT, Arc::clone(&self.permits).acquire_owned()).await
            {
                return permit;
            }
        }
    }

    /// Takes a permit that is free, or else that of an idle connection.
    async fn take(&self, permits: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
        match Arc::clone(permits).try_acquire_owned() {
            Ok(permit) => Some(permit),
            Err(_) if self.connections.close_idle() => {
                timeout(DESCRIPTOR_WAIT, Arc::clone(permits).acquire_owned()).await.ok()?.ok()
            }
            Err(_) => None,
        }
    }

    async fn descriptor(&self) -> Option<(OwnedSemaphorePermit, Descriptor)> {
        let of_callers = self.take(&self.descriptors).await?;
        let descriptor = match Descriptor::try_acquire() {
            Some(free) => free,
            None if Descriptor::close_idle(1) => Descriptor::acquire(DESCRIPTOR_WAIT).await?,
            None => return None,
        };
        Some((of_callers, descriptor))
    }

    /// Serves a connection on a task of its own, which keeps `held` until the connection is closed.
    fn serve(&self, stream: TcpStream, handler: Handler, read_timeout: Duration, held: impl Send + 'static) {
        let _ = stream.set_nodelay(true);
        // Without this limit, megabytes would have to drain before a slow reader was seen to be reading.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 * 1024);
        let control = Control::new(read_timeout, &self.closing);
        let listed = self.connections.add(control.clone());
        let connection = serve(stream, handler, read_timeout, control);
        self.tasks.spawn(self.abort.child_token().run_until_cancelled_owned(async {
            connection.await;
            drop((listed, held));
        }));
    }
}

/// The answer to a request that there is no descriptor for. It closes its connection, which frees one.
pub fn out_of_descriptors() -> Problem {
    count_refusal("descriptors");
    Problem::try_later(ErrorKind::Rejected, "too many connections are open").header(CONNECTION, "close")
}
