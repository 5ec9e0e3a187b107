//! Ctrl-C, the polite request to stop that service managers send, and a terminal that closes.

use std::io;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio_util::sync::CancellationToken;

use crate::exit::{Exit, Stop};
use crate::telemetry;
use crate::terminal::err;

/// How long spans may hold up an exit that is wanted at once.
const LAST_FLUSH: Duration = Duration::from_millis(300);

/// Each item says whether the signal, if it is not the first, means "at once".
#[cfg(unix)]
fn listen() -> io::Result<impl Stream<Item = bool> + Unpin> {
    use tokio::signal::unix::{SignalKind, signal};
    let each = |kind| {
        // A terminal that closes often hangs up twice: once itself, and once through the shell.
        let insists = kind != SignalKind::hangup();
        signal(kind).map(|mut signal| stream::poll_fn(move |cx| signal.poll_recv(cx)).map(move |()| insists))
    };
    let hangup = (!is_under_nohup()).then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    Ok(stream::select_all(kinds.map(each).collect::<io::Result<Vec<_>>>()?))
}

/// Listening for SIGHUP would undo `nohup`. Only Linux tells safe code which signals are ignored; elsewhere, the
/// sign is that `nohup` leaves no output on a terminal.
#[cfg(unix)]
fn is_under_nohup() -> bool {
    use std::io::IsTerminal;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.map_or_else(|| !io::stdout().is_terminal() && !io::stderr().is_terminal(), |mask| mask & 1 == 1)
}

#[cfg(windows)]
fn listen() -> io::Result<impl Stream<Item = bool> + Unpin> {
    tokio::signal::windows::ctrl_c()
        .map(|mut signal| stream::poll_fn(move |cx| signal.poll_recv(cx)).map(|()| true))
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
        while signals.next().await == Some(false) {}
        Stop::failure("stopped at once, so some steps may not have been undone").announce();
        telemetry::finish(Some(LAST_FLUSH));
        std::process::exit(Exit::Failed as i32);
    });
    Ok(token)
}
