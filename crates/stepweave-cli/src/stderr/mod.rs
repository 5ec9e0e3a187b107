//! Writes messages to standard error, as text or as JSON lines, without breaking up a progress bar.
//!
//! A command waits for its reader, as other programs do. A server must not, and calls [`never_block`].

mod queue;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::ProgressBar;
use stepweave_draw::text::printable;
use tracing::Level;

use self::queue::Queue;
use crate::log_line::{Fields, LogLine};
use crate::terminal::WARNING;

/// The progress bar, once there is one. It is cleared around every message.
pub static PROGRESS: OnceLock<ProgressBar> = OnceLock::new();
static IS_JSON: AtomicBool = AtomicBool::new(false);
static QUEUE: OnceLock<Option<&'static Queue>> = OnceLock::new();

/// Makes every later message a JSON object on a line of its own.
pub fn use_json() {
    IS_JSON.store(true, Ordering::Relaxed);
    PROGRESS.get_or_init(ProgressBar::hidden);
}

pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Makes later messages wait in a bounded queue while standard error is not read, and be dropped beyond that. Call it
/// once metrics are recorded, and call [`flush`] before the process ends.
pub fn never_block() {
    QUEUE.get_or_init(|| Queue::start(dropped_notice).ok());
    // The default hook writes by itself, and so waits for the reader.
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Backtrace::capture();
        let shown = if backtrace.status() == BacktraceStatus::Captured {
            backtrace.to_string()
        } else {
            String::new()
        };
        message(Level::ERROR, "", &format!("{}\n{shown}", printable(&panic.to_string())), Vec::new());
    }));
}

/// Waits for at most `limit` until the queued messages are written. It gives up sooner if nobody reads them.
pub fn flush(limit: Duration) {
    if let Some(Some(queue)) = QUEUE.get() {
        queue.flush(limit);
    }
}

fn dropped_notice(lines: u64) -> String {
    let mut line = LogLine::new(
        Level::WARN,
        "stepweave::command",
        "log lines were dropped, as standard error was not read in time",
    );
    line.fields.push(("dropped", lines.into()));
    formatted(&line)
}

/// Writes styled text, which ends its own lines.
pub fn info(text: impl Display) {
    message(Level::INFO, "", &text.to_string(), Vec::new());
}

/// Writes a warning as one line.
pub fn warn(text: impl Display) {
    let text = printable(&text.to_string()) + "\n";
    message(Level::WARN, &format!("{WARNING}warning{WARNING:#}: "), &text, Vec::new());
}

/// Writes a message of the command itself, whatever `RUST_LOG` is. `prefix` is used only in text, and `fields` only in
/// JSON.
pub fn message(level: Level, prefix: &str, text: &str, fields: Fields) {
    if !is_json() {
        write(level, &format!("{prefix}{text}"));
    } else if !text.trim().is_empty() {
        let unstyled = anstream::adapter::strip_str(text).to_string();
        let mut line = LogLine::new(level, "stepweave::command", unstyled.trim());
        line.fields = fields;
        log(&line);
    }
}

/// Writes a log line in the chosen format.
pub fn log(line: &LogLine) {
    write(line.level, &formatted(line));
}

fn formatted(line: &LogLine) -> String {
    if is_json() { line.json() } else { line.text() }
}

fn write(level: Level, text: &str) {
    if let Some(Some(queue)) = QUEUE.get() {
        return queue.push(text, level == Level::ERROR);
    }
    let write = || {
        let mut stream = anstream::stderr().lock();
        // If this fails, there is nowhere left to say so.
        let _ = stream.write_all(text.as_bytes()).and_then(|()| stream.flush());
    };
    match PROGRESS.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}
