//! What a journal holds. This is a stored format: add to it, but change nothing that is here.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::ErrorKind;
use crate::moment::Moment;
use crate::report::AttemptReport;

/// One thing that a run's schedule was told.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Microseconds since the run began.
    at_us: u64,
    /// The step's path, or nothing for the run itself.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) step: String,
    pub(super) event: Event,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) attempts: Vec<AttemptReport>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    /// Its work may be sent from now on.
    Began,
    Skipped,
    Opened {
        items: usize,
    },
    /// A container's value could be worked out. Only a distributed run has these.
    Closed,
    Succeeded {
        value: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        in_part: bool,
    },
    Failed {
        error: SavedError,
        outcome_unknown: bool,
    },
    /// The run no longer needed it, and it had done nothing.
    Withdrawn,
    /// With its fallback's value, unless it is merely optional.
    Degraded {
        value: Option<String>,
    },
    FallbackFailed {
        /// `None` if it declined the error that it was given.
        error: Option<SavedError>,
    },
    Undone,
    UndoFailed {
        error: SavedError,
    },
    /// The caller cancelled the run.
    Cancelled {
        commits_were_idle: bool,
    },
    /// The run was stuck, and is to go on.
    Retried,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct SavedError {
    pub kind: ErrorKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// Whatever else the codec keeps of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl Event {
    fn error(&mut self) -> Option<&mut SavedError> {
        match self {
            Self::Failed { error, .. } | Self::UndoFailed { error } => Some(error),
            Self::FallbackFailed { error } => error.as_mut(),
            _ => None,
        }
    }
}

impl Entry {
    /// Sets a stuck run going again, `at` this long after it first began. Its deadline counts from then.
    pub fn retried(at: Duration) -> Self {
        Self::new(Moment::START.after(Some(at)), String::new(), Event::Retried)
    }

    /// All that may hold the user's data.
    pub fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let own = match &mut self.event {
            Event::Succeeded { value, .. } | Event::Degraded { value: Some(value) } => [Some(value), None],
            event => {
                event.error().map_or([None, None], |error| [Some(&mut error.message), error.detail.as_mut()])
            }
        };
        let errors = self.attempts.iter_mut().flat_map(|attempt| &mut attempt.error);
        own.into_iter().flatten().chain(errors.map(|error| &mut error.message))
    }

    /// Keeps only the first `letters` of each error's message, and nothing else of it but its kind.
    pub fn abridge(&mut self, letters: usize) {
        self.attempts
            .iter_mut()
            .flat_map(|attempt| &mut attempt.error)
            .for_each(|error| clip(&mut error.message, letters));
        if let Some(error) = self.event.error() {
            clip(&mut error.message, letters);
            error.detail = None;
        }
    }

    pub(super) fn new(at: Moment, step: String, event: Event) -> Self {
        let at_us = u64::try_from(at.since(Moment::START).as_micros()).unwrap_or(u64::MAX);
        Self { at_us, step, event, attempts: Vec::new() }
    }

    pub(super) fn at(&self) -> Moment {
        Moment::START.after(Some(Duration::from_micros(self.at_us)))
    }
}

/// Keeps the first `letters` of a text, and marks the cut.
pub fn clip(text: &mut String, letters: usize) {
    if let Some((end, _)) = text.char_indices().nth(letters) {
        text.replace_range(end.., "…");
    }
}
