//! Writes a command's results to standard output. A failed write ends the command.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use crate::exit::CommandError;

/// Writes text for people. Its styles are stripped where colour is not wanted.
pub fn styled(text: impl Display) -> Result<(), CommandError> {
    write_to(anstream::stdout().lock(), text)
}

/// Writes data exactly as it is.
pub fn raw(text: impl Display) -> Result<(), CommandError> {
    stream(|out| write!(out, "{text}"))
}

/// Writes one line of JSON.
pub fn json_line(value: &impl Serialize) -> Result<(), CommandError> {
    stream(|out| {
        serde_json::to_writer(&mut *out, value).map_err(io::Error::from).and_then(|()| writeln!(out))
    })
}

/// A run's output may be large, so it is not copied into a string first.
fn stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), CommandError> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).map_err(command_error)
}

fn write_to(mut stream: impl Write, text: impl Display) -> Result<(), CommandError> {
    stream.write_all(text.to_string().as_bytes()).and_then(|()| stream.flush()).map_err(command_error)
}

fn command_error(error: io::Error) -> CommandError {
    match error.kind() {
        // The reader, such as `head`, has seen enough.
        io::ErrorKind::BrokenPipe => CommandError::silent(),
        _ => CommandError::failed(format!("cannot write to standard output: {error}")),
    }
}
