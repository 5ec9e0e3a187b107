//! The colours that tell outcomes apart, and how each is shown in a terminal and on a page.

use anstyle::{AnsiColor, Style};
use stepweave::{Outcome, Status, UndoStatus};

/// The colour of a step, an undo or a run, chosen by how it ended.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum StatusColor {
    /// For success.
    Good,
    /// For a degraded step or run.
    Warning,
    /// For a failure, or an undo that was not done.
    Bad,
    /// For an undo that was done.
    Undo,
    /// For what has not ended.
    Active,
    /// For a step that was skipped, cancelled or never started.
    #[default]
    Faint,
}

impl StatusColor {
    pub(crate) fn of_step(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Good,
            Outcome::Degraded => Self::Warning,
            Outcome::Failed => Self::Bad,
            Outcome::Running | Outcome::Waiting => Self::Active,
            _ => Self::Faint,
        }
    }

    /// An undo that is owed is a fault only once its run has ended. Until then its turn may still come.
    pub(crate) fn of_undo(undo: Option<UndoStatus>, run: Status) -> Self {
        match undo {
            Some(UndoStatus::Done) => Self::Undo,
            Some(UndoStatus::Running) => Self::Active,
            Some(UndoStatus::Owed) if run == Status::Running => Self::Faint,
            Some(_) => Self::Bad,
            None => Self::Faint,
        }
    }

    /// The colour of a run with this status.
    pub fn of_run(status: Status) -> Self {
        match status {
            Status::Succeeded => Self::Good,
            Status::Degraded => Self::Warning,
            Status::Running => Self::Active,
            _ => Self::Bad,
        }
    }

    /// The colour as a terminal's text style.
    pub const fn style(self) -> Style {
        match self {
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default().bold(),
            Self::Undo => AnsiColor::Cyan.on_default(),
            Self::Active => AnsiColor::BrightBlue.on_default(),
            Self::Faint => Style::new().dimmed(),
        }
    }

    /// The colour as a class of the [style sheet](crate::html::STYLE).
    pub fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Warning => "warning",
            Self::Bad => "bad",
            Self::Undo => "undo",
            Self::Active => "active",
            Self::Faint => "faint",
        }
    }

    /// A symbol with the same meaning, for readers who cannot tell the colours apart.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Good => "✓",
            Self::Warning => "▲",
            Self::Bad => "✕",
            Self::Undo => "↺",
            Self::Active => "●",
            Self::Faint => "○",
        }
    }
}
