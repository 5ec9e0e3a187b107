//! Ctrl-C, and the polite request to stop that service managers send.

use std::io;

use futures_util::{Stream, StreamExt, stream};
use tokio_util::sync::CancellationToken;

use crate::exit::{Exit, Stop};
use crate::terminal::err;

#[cfg(unix)]
fn listen() -> io::Result<impl Stream<Item = ()> + Unpin> {
    use tokio::signal::unix::{SignalKind, signal};
    let each = |kind| signal(kind).map(|mut signal| stream::poll_fn(move |cx| signal.poll_recv(cx)));
    Ok(stream::select(each(SignalKind::interrupt())?, each(SignalKind::terminate())?))
}

#[cfg(windows)]
fn listen() -> io::Result<impl Stream<Item = ()> + Unpin> {
    tokio::signal::windows::ctrl_c().map(|mut signal| stream::poll_fn(move |cx| signal.poll_recv(cx)))
}

/// The first signal cancels the token. A second ends the process.
pub fn cancellation() -> Result<CancellationToken, Stop> {
    let mut signals =
        listen().map_err(|error| Stop::refusal(format!("cannot listen for Ctrl-C: {error}")))?;
    let token = CancellationToken::new();
    let cancel = token.clone();
    tokio::spawn(async move {
        signals.next().await;
        cancel.cancel();
        err("\nStopping, and undoing what was done. Press Ctrl-C again to leave at once.\n");
        signals.next().await;
        Stop::failure("stopped at once, so some steps may not have been undone").announce();
        std::process::exit(Exit::Failed as i32);
    });
    Ok(token)
}
