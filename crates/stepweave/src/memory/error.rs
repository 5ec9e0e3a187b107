//! Why memory was refused.

use std::fmt;

use crate::error::{StepError, rejected_error};

/// Why a reservation was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum MemoryError {
    /// Other runs hold the memory. The same work may succeed later.
    #[error("memory is short: other runs hold the {} that `--max-memory` allows", Size(*limit))]
    Busy {
        /// The budget's limit.
        limit: usize,
    },
    /// The run would not fit even if it were alone.
    #[error(
        "the run needs at least {} of memory, but one run may take only {} of the {} that `--max-memory` allows",
        Size(*needed),
        Size(*capacity),
        Size(*limit)
    )]
    TooLarge {
        /// What the run holds, with what it asked for.
        needed: usize,
        /// The most that it could be given.
        capacity: usize,
        /// The budget's limit.
        limit: usize,
    },
}

impl MemoryError {
    /// The error of a step that has sent no write: `rejected`, or else permanent if the run can never fit.
    pub fn into_step_error(self) -> StepError {
        match self {
            Self::Busy { .. } => rejected_error(self).no_effect(),
            Self::TooLarge { .. } => StepError::from(self).no_effect().permanent(),
        }
    }
}

struct Size(usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shift, unit) = match self.0 >> 20 {
            0 => (10, "KiB"),
            1..10_240 => (20, "MiB"),
            _ => (30, "GiB"),
        };
        let tenths = (self.0 as f64 * 10.0 / f64::from(1u32 << shift)).round();
        write!(f, "{} {unit}", tenths / 10.0)
    }
}
