//! Why a server cannot start or reload.

use std::fmt;

use stepweave_file::LoadError;

/// Why a server cannot start or reload. Its message names the cause.
#[derive(Clone)]
pub struct ServerError(Cause);

#[derive(Clone)]
enum Cause {
    Files(LoadError),
    Other(String),
}

impl ServerError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(Cause::Other(message.to_string()))
    }
}

/// So that the command can print it in colour.
pub fn load_error(error: &ServerError) -> Option<&LoadError> {
    if let Cause::Files(error) = &error.0 { Some(error) } else { None }
}

impl From<LoadError> for ServerError {
    fn from(error: LoadError) -> Self {
        Self(Cause::Files(error))
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Files(error) => error.fmt(f),
            Cause::Other(message) => f.write_str(message),
        }
    }
}

/// As `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ServerError {}
