//! How a command ends: its exit code, and the error that it prints if it ends early.

use std::process::ExitCode;

use stepweave::Report;
use stepweave_draw::text::printable;
use stepweave_file::LoadError;
use stepweave_file::unstable::tooling::{Problem, render};
use stepweave_server::ServerError;
use stepweave_server::unstable::command::load_error;
use tracing::Level;

use crate::log_line::Fields;
use crate::stderr;
use crate::terminal::BAD;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    /// Bad usage, file or input: nothing ran.
    Refused = 2,
    /// An operator's action was not confirmed, so nothing changed.
    Unconfirmed = 3,
    /// An action was taken on only some of the runs that match.
    Partial = 4,
    /// An action was taken, but a run that was waited for is stuck or has not ended.
    Unfinished = 5,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Why a command ends early. Every error of the command becomes one of these, to be printed once.
pub struct CommandError {
    exit: Exit,
    /// Whether `error: ` goes before the text. Rendered problems have that prefix already.
    needs_prefix: bool,
    text: String,
    fields: Fields,
}

impl CommandError {
    /// An error in the usage, a file or the input.
    pub fn refused(message: impl std::fmt::Display) -> Self {
        Self { exit: Exit::Refused, ..Self::failed(message) }
    }

    /// An error after work began.
    pub fn failed(message: impl std::fmt::Display) -> Self {
        Self { needs_prefix: true, text: printable(&message.to_string()) + "\n", ..Self::silent() }
    }

    /// A failure with no message.
    pub fn silent() -> Self {
        Self { exit: Exit::Failed, needs_prefix: false, text: String::new(), fields: Vec::new() }
    }

    /// The problems in flow files, each shown at its place in the source.
    pub fn problems(problems: &[Problem]) -> Self {
        Self { exit: Exit::Refused, text: render(problems, true) + "\n", ..Self::silent() }
    }

    pub fn with_exit(self, exit: Exit) -> Self {
        Self { exit, ..self }
    }

    /// Names the run in JSON logs.
    pub fn with_run(self, run: &Report) -> Self {
        let fields = [
            ("flow", run.flow.clone()),
            ("run_id", run.run_id.to_string()),
            ("trace_id", run.trace_id.to_string()),
            ("status", run.status.to_string()),
        ];
        Self { fields: fields.map(|(name, value)| (name, value.into())).into(), ..self }
    }

    pub fn print(self) -> Exit {
        let prefix = if self.needs_prefix { format!("{BAD}error{BAD:#}: ") } else { String::new() };
        stderr::message(Level::ERROR, &prefix, &self.text, self.fields);
        self.exit
    }
}

impl From<LoadError> for CommandError {
    fn from(error: LoadError) -> Self {
        Self::problems(error.problems())
    }
}

impl From<ServerError> for CommandError {
    fn from(error: ServerError) -> Self {
        match load_error(&error) {
            Some(files) => Self::problems(files.problems()),
            None => Self::refused(&error),
        }
    }
}
