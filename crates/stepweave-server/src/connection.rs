//! Serves one connection, with time limits that keep a slow or silent client from holding it for ever.
//!
//! The server drives hyper's connection itself, to tell a request whose head is slow from an idle connection.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::problem::Problem;

/// This is longer than load balancers commonly keep an idle connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(620);
/// How long a client may go without reading any of its response.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEAD_SIZE: usize = 64 * 1024;
/// How long input is drained before closing. Closing with unread bytes resets the connection, and the client may then
/// lose its response.
const LINGER: Duration = Duration::from_secs(1);
const AT_REST_AFTER: Duration = Duration::from_secs(1);

/// Answers the requests of one address.
pub type Handler = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

pub fn handler_of(router: Router) -> Handler {
    let service = TowerToHyperService::new(router);
    Arc::new(move |request| service.call(request).map(IntoResponse::into_response).boxed())
}

/// What a connection is waiting for, which decides the time limit that applies.
#[derive(Clone, Copy)]
enum Phase {
    Idle {
        since: Instant,
        limit: Duration,
    },
    ReadingHead {
        since: Instant,
    },
    /// A handler is running, with time limits of its own.
    Handling,
    /// The socket's buffer is full, and part of a response is still to be written.
    Writing {
        since: Instant,
    },
}

#[derive(Clone)]
struct SharedPhase(Arc<Mutex<Phase>>);

impl SharedPhase {
    fn lock(&self) -> MutexGuard<'_, Phase> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_write<T>(&self, polled: Poll<T>) -> Poll<T> {
        let mut phase = self.lock();
        match (*phase, polled.is_ready()) {
            (Phase::Idle { .. } | Phase::ReadingHead { .. }, false) => {
                *phase = Phase::Writing { since: Instant::now() }
            }
            (Phase::Writing { .. }, true) => {
                *phase = Phase::Idle { since: Instant::now(), limit: IDLE_TIMEOUT }
            }
            _ => {}
        }
        polled
    }

    /// Waits until a phase outlasts its limit, and returns that phase. It polls, so that a request sets no timer.
    async fn timed_out(&self, read_timeout: Duration) -> Phase {
        loop {
            let phase = *self.lock();
            let left = match phase {
                Phase::Idle { since, limit } => limit.saturating_sub(since.elapsed()),
                Phase::ReadingHead { since } => read_timeout.saturating_sub(since.elapsed()),
                Phase::Handling => read_timeout,
                Phase::Writing { since } => WRITE_TIMEOUT.saturating_sub(since.elapsed()),
            };
            if left.is_zero() {
                return phase;
            }
            sleep(left.min(read_timeout)).await;
        }
    }
}

/// Lets a connection be watched and closed from outside its task.
#[derive(Clone)]
pub struct Control {
    phase: SharedPhase,
    closing: CancellationToken,
}

impl Control {
    /// For a connection that has just been accepted. Cancelling `closing` closes it too.
    pub fn new(read_timeout: Duration, closing: &CancellationToken) -> Self {
        let phase = Phase::Idle { since: Instant::now(), limit: read_timeout };
        Self { phase: SharedPhase(Arc::new(Mutex::new(phase))), closing: closing.child_token() }
    }

    /// Since when the connection has been idle, if it is at rest: a client that is in a burst would race with its closing.
    pub fn resting_since(&self) -> Option<Instant> {
        match *self.phase.lock() {
            Phase::Idle { since, .. } if since.elapsed() >= AT_REST_AFTER => Some(since),
            _ => None,
        }
    }

    /// Closes the connection once its current request, if any, is answered.
    pub fn close(&self) {
        self.closing.cancel();
    }
}

/// Serves requests until the client closes, a time limit passes, or `control` closes the connection.
pub async fn serve<S>(stream: S, handler: Handler, read_timeout: Duration, control: Control)
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let Control { phase, closing } = &control;
    let service = service_fn(|request: hyper::Request<_>| {
        *phase.lock() = Phase::Handling;
        handler(request.map(axum::body::Body::new)).map(|response| {
            *phase.lock() = Phase::Idle { since: Instant::now(), limit: IDLE_TIMEOUT };
            Ok::<_, Infallible>(response)
        })
    });
    let io = TokioIo::new(ObservedStream { stream, phase: phase.clone() });
    let mut connection = http1::Builder::new().max_buf_size(MAX_HEAD_SIZE).serve_connection(io, service);
    let mut timed_out = pin!(phase.timed_out(read_timeout));
    let mut closed = pin!(closing.cancelled());
    let mut is_closing = false;
    let timed_out_in = loop {
        tokio::select! {
            biased;
            _ = poll_fn(|cx| connection.poll_without_shutdown(cx)) => break None,
            phase = &mut timed_out => break Some(phase),
            () = &mut closed, if !is_closing => {
                is_closing = true;
                Pin::new(&mut connection).graceful_shutdown();
            }
        }
    };
    // No input is unread, and whoever has closed the connection may be waiting for its descriptor.
    if is_closing && control.resting_since().is_some() {
        return;
    }
    let mut stream = connection.into_parts().io.into_inner().stream;
    let close = async {
        if let Some(Phase::ReadingHead { .. }) = timed_out_in {
            stream.write_all(Problem::too_slow(read_timeout).to_raw_response().as_bytes()).await?;
        }
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, close).await;
}

/// Updates the phase at the first byte of each request, and when the client stops reading. hyper reports neither.
struct ObservedStream<S> {
    stream: S,
    phase: SharedPhase,
}

impl<S: AsyncRead + Unpin> AsyncRead for ObservedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let polled = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if buffer.filled().len() > before {
            let mut phase = self.phase.lock();
            if let Phase::Idle { .. } = *phase {
                *phase = Phase::ReadingHead { since: Instant::now() };
            }
        }
        polled
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ObservedStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.phase.note_write(polled)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.phase.note_write(polled)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, duplex};

    use super::*;

    const READ_TIMEOUT: Duration = Duration::from_secs(10);
    const REQUEST: &str = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";

    /// Sends each piece after its pause. Returns the statuses received, and the second at which the server closed.
    async fn exchange(pieces: &[(u64, &str)]) -> (Vec<String>, u64) {
        let (mut client, server) = duplex(4096);
        let router = Router::new().fallback(async || sleep(Duration::from_secs(60)).await);
        tokio::spawn(serve(
            server,
            handler_of(router),
            READ_TIMEOUT,
            Control::new(READ_TIMEOUT, &CancellationToken::new()),
        ));
        let (began, mut received) = (Instant::now(), String::new());
        for (pause, piece) in pieces {
            sleep(Duration::from_secs(*pause)).await;
            client.write_all(piece.as_bytes()).await.unwrap();
        }
        client.read_to_string(&mut received).await.unwrap();
        (
            received.split("HTTP/1.1 ").skip(1).map(|answer| answer[..3].into()).collect(),
            began.elapsed().as_secs(),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn a_head_that_trickles_in_is_answered_408_on_time() {
        assert_eq!(
            exchange(&[(3, "GET / HT"), (4, "TP/1.1\r\n"), (4, "host")]).await,
            (vec!["408".into()], 13)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_may_pause_in_a_long_answer_but_not_for_ever() {
        for (pause, answers) in [(WRITE_TIMEOUT / 2, 2), (WRITE_TIMEOUT * 2, 0)] {
            let (mut client, server) = duplex(4096);
            let router = Router::new().fallback(async || "x".repeat(100_000) + "end");
            tokio::spawn(serve(
                server,
                handler_of(router),
                READ_TIMEOUT,
                Control::new(READ_TIMEOUT, &CancellationToken::new()),
            ));
            for pause in [Duration::from_secs(1), pause] {
                client.write_all(REQUEST.as_bytes()).await.unwrap();
                sleep(pause).await;
            }
            let mut received = String::new();
            client.read_to_string(&mut received).await.unwrap();
            assert_eq!(
                (received.matches("xend").count(), received.contains("Request Timeout")),
                (answers, false)
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_never_speaks_is_closed_without_a_word() {
        assert_eq!(exchange(&[]).await, (vec![], 10));
    }

    #[tokio::test(start_paused = true)]
    async fn neither_a_slow_answer_nor_a_rest_between_requests_counts_as_reading() {
        let answers = vec!["200".to_owned(); 2];
        assert_eq!(
            exchange(&[(0, REQUEST), (300, REQUEST)]).await,
            (answers, 300 + 60 + IDLE_TIMEOUT.as_secs())
        );
    }
}
