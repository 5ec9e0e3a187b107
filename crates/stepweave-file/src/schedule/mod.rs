//! A file's `schedule`: when its ticks come, and what a server does with one that it cannot start on time.

mod tick;
mod timing;

pub use self::tick::Tick;
pub use self::timing::Timing;
use crate::json::Json;

/// A file's `schedule`.
#[derive(Debug, Clone)]
pub struct Schedule {
    /// When the ticks come.
    pub timing: Timing,
    /// The input of every tick's run, without the file's defaults.
    pub input: Json,
    /// What happens to a tick while the run of an earlier one has not ended.
    pub overlap: Overlap,
    /// What happens to the ticks that came while no server could start them.
    pub missed: Missed,
}

/// The values of `overlap`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    /// The tick gets no run.
    Skip,
    /// The tick's run starts when the earlier ones have ended.
    Queue,
    /// The tick's run starts at once.
    Allow,
}

/// The values of `missed`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missed {
    /// Only the last of the ticks gets a run.
    Latest,
    /// None of the ticks gets a run.
    Skip,
    /// Each tick gets a run, the oldest first.
    All,
}

impl Schedule {
    /// The timing and both policies, as in `every 1h, overlap: skip, missed: latest`.
    pub fn describe(&self) -> String {
        let overlap = match self.overlap {
            Overlap::Skip => "skip",
            Overlap::Queue => "queue",
            Overlap::Allow => "allow",
        };
        let missed = match self.missed {
            Missed::Latest => "latest",
            Missed::Skip => "skip",
            Missed::All => "all",
        };
        format!("{}, overlap: {overlap}, missed: {missed}", self.timing)
    }

    /// A text that changes whenever the schedule is edited. A store keeps its hash, so this is a stored format.
    pub fn identity(&self) -> String {
        format!("{}, input: {}", self.describe(), self.input)
    }
}
