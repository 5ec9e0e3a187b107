//! Writes to standard error without ever waiting for its reader.
//!
//! A message is written at once where that cannot block, so that it outlives an abort. Any other goes to a thread,
//! through a queue that drops what does not fit.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anstream::{AutoStream, ColorChoice};

const DROPPED_TOTAL: &str = "stepweave_log_lines_dropped_total";

const MOST_QUEUED_BYTES: usize = 2 << 20;

/// A pipe takes this many bytes in one piece, which no other process's lines can come into.
const ATOMIC_WRITE: usize = 4096;

/// An error may be the last thing that a process says, so it waits this long for the thread to write it. If that is not
/// enough, none waits for the second period.
const ERROR_WAIT: Duration = Duration::from_millis(20);
const NO_WAITING_FOR: Duration = Duration::from_secs(5);

/// A reader that has taken nothing for this long is not waited for at exit.
const STALLED_AFTER: Duration = Duration::from_secs(1);

pub struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    has_written: Condvar,
    /// Standard error, if it can be written without waiting for a reader.
    direct: Option<File>,
    keeps_styles: bool,
    dropped_total: metrics::Counter,
}

#[derive(Default)]
struct State {
    queued: Vec<u8>,
    /// The messages that have been dropped since the last of `queued`.
    dropped: u64,
    /// The bytes that have been given to the thread so far, and those that it has written.
    given: u64,
    written: u64,
    no_waiting_until: Option<Instant>,
}

impl Queue {
    /// `notice` gives the line that says how many were dropped.
    pub fn start(notice: fn(u64) -> String) -> io::Result<&'static Self> {
        metrics::describe_counter!(
            DROPPED_TOTAL,
            "Log lines that were dropped, as standard error was not read in time"
        );
        let dropped_total = metrics::counter!(DROPPED_TOTAL);
        dropped_total.increment(0);
        let queue: &Self = Box::leak(Box::new(Self {
            state: Mutex::default(),
            has_work: Condvar::new(),
            has_written: Condvar::new(),
            direct: open_direct(),
            keeps_styles: AutoStream::choice(&io::stderr()) != ColorChoice::Never,
            dropped_total,
        }));
        std::thread::Builder::new().name("stepweave-log".into()).spawn(move || queue.write_queued(notice))?;
        Ok(queue)
    }

    pub fn push(&self, text: &str, is_error: bool) {
        let text = self.as_shown(text);
        let mut rest = text.as_bytes();
        let mut state = self.lock();
        if let Some(mut direct) = self.direct.as_ref().filter(|_| state.written == state.given) {
            rest = &rest[direct.write(rest).unwrap_or(0)..];
            if rest.is_empty() {
                return;
            }
        }
        if state.dropped > 0
            || (!state.queued.is_empty() && state.queued.len() + rest.len() > MOST_QUEUED_BYTES)
        {
            state.dropped += 1;
            return self.dropped_total.increment(1);
        }
        state.queued.extend_from_slice(rest);
        state.given += rest.len() as u64;
        self.has_work.notify_one();
        if is_error && state.no_waiting_until.is_none_or(|until| until < Instant::now()) {
            let given = state.given;
            let began = Instant::now();
            let waited =
                self.has_written.wait_timeout_while(state, ERROR_WAIT, |state| state.written < given);
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            // A reader that is merely slow must not set the pace of the server either.
            if began.elapsed() > ERROR_WAIT / 10 {
                state.no_waiting_until = Some(Instant::now() + NO_WAITING_FOR);
            }
        }
    }

    pub fn flush(&self, limit: Duration) {
        let began = Instant::now();
        let mut state = self.lock();
        while state.written < state.given {
            let written = state.written;
            let max_wait = limit.saturating_sub(began.elapsed()).min(STALLED_AFTER);
            let waited =
                self.has_written.wait_timeout_while(state, max_wait, |state| state.written == written);
            let (later, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            if wait.timed_out() {
                return;
            }
            state = later;
        }
    }

    fn write_queued(&self, notice: fn(u64) -> String) {
        loop {
            let waited = self.has_work.wait_while(self.lock(), |state| state.queued.is_empty());
            let mut state = waited.unwrap_or_else(PoisonError::into_inner);
            let mut batch = std::mem::take(&mut state.queued);
            if state.dropped > 0 {
                let notice = self.as_shown(&notice(std::mem::take(&mut state.dropped)));
                batch.extend_from_slice(notice.as_bytes());
                state.given += notice.len() as u64;
            }
            drop(state);
            let mut rest = &batch[..];
            while !rest.is_empty() {
                let piece = &rest[..rest.len().min(ATOMIC_WRITE)];
                let length = piece.iter().rposition(|&byte| byte == b'\n').map_or(piece.len(), |at| at + 1);
                // If this fails, there is nowhere left to say so.
                let _ = AutoStream::always(io::stderr()).write_all(&piece[..length]);
                rest = &rest[length..];
                self.lock().written += length as u64;
                self.has_written.notify_all();
            }
        }
    }

    fn as_shown(&self, text: &str) -> String {
        if self.keeps_styles { text.into() } else { anstream::adapter::strip_str(text).to_string() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A file has no reader to wait for. A pipe is opened anew, since making the inherited descriptor non-blocking would do
/// that for every process that shares it.
#[cfg(target_os = "linux")]
fn open_direct() -> Option<File> {
    use std::os::fd::AsFd;
    use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

    let inherited = File::from(io::stderr().as_fd().try_clone_to_owned().ok()?);
    let kind = inherited.metadata().ok()?.file_type();
    if kind.is_fifo() {
        File::options().write(true).custom_flags(libc::O_NONBLOCK).open("/proc/self/fd/2").ok()
    } else {
        kind.is_file().then_some(inherited)
    }
}

#[cfg(not(target_os = "linux"))]
fn open_direct() -> Option<File> {
    None
}
