//! Writing for people: colour where it is wanted, columns that line up, and logs that spare a progress bar.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use anstyle::{AnsiColor, Style};
use indicatif::ProgressBar;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::exit::Stop;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const UNDO: Style = AnsiColor::Cyan.on_default();
pub const FAINT: Style = Style::new().dimmed();
pub const STRONG: Style = Style::new().bold();

pub static PROGRESS: OnceLock<ProgressBar> = OnceLock::new();

/// Styled text, to standard output.
pub fn out(text: impl Display) -> Result<(), Stop> {
    write_to(anstream::stdout().lock(), text)
}

/// Data, to standard output just as it is.
pub fn data(text: impl Display) -> Result<(), Stop> {
    write_to(io::stdout().lock(), text)
}

fn write_to(mut stream: impl Write, text: impl Display) -> Result<(), Stop> {
    stream.write_all(text.to_string().as_bytes()).and_then(|()| stream.flush()).map_err(|error| {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Stop::silent(),
            _ => Stop::failure(format!("cannot write to standard output: {error}")),
        }
    })
}

/// Styled text, to standard error. If that fails, there is nowhere left to say so.
pub fn err(text: impl Display) {
    let write = || drop(write_to(anstream::stderr().lock(), &text));
    PROGRESS.get().map_or_else(write, |bar| bar.suspend(write));
}

/// Sends warnings, or what `RUST_LOG` asks for, to standard error.
pub fn start_logging(default: Level) {
    struct Log;

    impl Write for Log {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            err(String::from_utf8_lossy(line));
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let asked = std::env::var("RUST_LOG").ok().and_then(|filter| filter.parse::<Targets>().ok());
    // The command says itself why a run failed.
    let usual = || Targets::new().with_target("stepweave", default).with_target("stepweave::run", None);
    let filter = asked.unwrap_or_else(usual);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_target(false).with_writer(|| Log))
        .with(filter)
        .init();
}

pub fn width() -> usize {
    terminal_size::terminal_size().map_or(100, |(width, _)| usize::from(width.0)).clamp(40, 140)
}

/// Others' text, on one line and with nothing that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.trim_end().replace(char::is_control, " ")
}

/// Cut to at most this many columns.
pub fn clipped(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    let mut used = 1;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used <= columns
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

pub fn wrapped(text: &str, columns: usize) -> Vec<String> {
    textwrap::wrap(text, columns).into_iter().map(Into::into).collect()
}

/// Cut or padded to just this many columns.
pub fn fitted(text: &str, columns: usize) -> String {
    let text = clipped(text, columns);
    format!("{text}{:1$}", "", columns.saturating_sub(text.width()))
}

/// The first row is the headings.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let line = |(index, row): (usize, &[String; N])| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| fitted(&printable(cell), width)).collect();
        let style = if index == 0 { STRONG } else { Style::new() };
        format!("{style}{}{style:#}\n", cells.join("  ").trim_end())
    };
    rows.iter().enumerate().map(line).collect()
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
