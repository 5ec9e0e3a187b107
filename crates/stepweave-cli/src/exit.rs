//! How a command ends.

use std::process::ExitCode;

use stepweave_file::__private::{Problem, render};
use stepweave_file::LoadError;

use crate::terminal::{BAD, err};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    /// Bad usage, file or input: nothing ran.
    Refused = 2,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// An early end, with what to say about it.
pub struct Stop {
    exit: Exit,
    text: String,
}

impl Stop {
    pub fn refusal(message: impl std::fmt::Display) -> Self {
        Self { exit: Exit::Refused, ..Self::failure(message) }
    }

    pub fn failure(message: impl std::fmt::Display) -> Self {
        Self {
            exit: Exit::Failed,
            text: format!("{BAD}error{BAD:#}: {}\n", crate::terminal::printable(&message.to_string())),
        }
    }

    /// For a reader that has seen enough, such as `head`.
    pub fn silent() -> Self {
        Self { exit: Exit::Failed, text: String::new() }
    }

    pub fn problems(problems: &[Problem]) -> Self {
        Self { exit: Exit::Refused, text: render(problems, true) + "\n" }
    }

    pub fn announce(self) -> Exit {
        err(self.text);
        self.exit
    }
}

impl From<LoadError> for Stop {
    fn from(error: LoadError) -> Self {
        Self::problems(error.problems())
    }
}
