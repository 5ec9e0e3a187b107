//! A socket that bounds what may be read for one row. The driver buffers a whole row, which can be a gigabyte.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Room for what is read with a row: other messages, and the rows after it.
const SLACK: usize = 4 << 20;

/// Counts the bytes that have been read since the last row was taken.
pub(super) struct Meter {
    read: AtomicUsize,
    limit: usize,
}

impl Meter {
    /// An array takes more bytes on the wire than as JSON, so a row may have twice `reply_size`.
    pub fn new(reply_size: usize) -> Self {
        Self { read: AtomicUsize::new(0), limit: reply_size.saturating_mul(2).saturating_add(SLACK) }
    }

    pub fn refill(&self) {
        self.read.store(0, Ordering::Relaxed);
    }

    pub fn is_exhausted(&self) -> bool {
        self.read.load(Ordering::Relaxed) > self.limit
    }
}

pub(super) struct MeteredSocket {
    socket: TcpStream,
    meter: Arc<Meter>,
}

impl MeteredSocket {
    pub fn new(socket: TcpStream, meter: Arc<Meter>) -> Self {
        Self { socket, meter }
    }
}

impl AsyncRead for MeteredSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.meter.is_exhausted() {
            return Poll::Ready(Err(io::Error::other("it sent too much at once")));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.meter.read.fetch_add(buffer.filled().len() - before, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MeteredSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
