//! Reads a file that the user named, or standard input, as text of a bounded size.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use stepweave_file::unstable::tooling::read_text;

use crate::exit::CommandError;

/// Text, and what messages call the place that it came from.
pub struct InputText {
    pub origin: String,
    pub text: String,
}

/// The most bytes to read, and what messages call that limit.
pub struct SizeLimit {
    pub bytes: usize,
    pub name: &'static str,
}

impl InputText {
    /// Reads what an argument stands for: standard input for `-`, a file for `@FILE`, and otherwise itself. `name` is
    /// what messages call the argument.
    pub fn from_argument(name: &str, argument: &str, limit: SizeLimit) -> Result<Self, CommandError> {
        match argument.strip_prefix('@') {
            Some(path) => Self::from_file(Path::new(path), limit),
            None if argument == "-" => Self::from_stdin(limit),
            None => Ok(Self { origin: name.into(), text: argument.into() }),
        }
    }

    pub fn from_stdin(limit: SizeLimit) -> Result<Self, CommandError> {
        Self::read("standard input".into(), io::stdin(), limit)
    }

    pub fn from_file(path: &Path, limit: SizeLimit) -> Result<Self, CommandError> {
        let origin = path.display().to_string();
        let file = File::open(path).map_err(|error| unreadable(&origin, error))?;
        Self::read(origin, file, limit)
    }

    fn read(origin: String, source: impl io::Read, limit: SizeLimit) -> Result<Self, CommandError> {
        let text = read_text(source, limit.bytes, limit.name).map_err(|error| unreadable(&origin, error))?;
        Ok(Self { origin, text })
    }
}

/// Reads a file as it is, whether or not it is text.
pub fn read_bytes(path: &Path, limit: SizeLimit) -> Result<Vec<u8>, CommandError> {
    let origin = path.display().to_string();
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take((limit.bytes as u64).saturating_add(1)).read_to_end(&mut bytes));
    if read.map_err(|error| unreadable(&origin, error))? > limit.bytes {
        let size = bytesize::ByteSize(limit.bytes as u64).display().iec();
        return Err(unreadable(&origin, format!("it is larger than the {} limit of {size}", limit.name)));
    }
    Ok(bytes)
}

fn unreadable(origin: &str, reason: impl Display) -> CommandError {
    CommandError::refused(format!("cannot read {origin}: {reason}"))
}
