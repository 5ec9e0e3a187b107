//! Remembers which signals the rounds of a loop have taken, in a fixed amount of space.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

const RECENT_NAMES: usize = 8;

/// Enough of a series of names to notice that it repeats itself. This is a stored format.
///
/// A name that comes again soon is among the recent ones. A longer cycle comes back to `milestone`, as in Brent's
/// algorithm.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct TakenSignals {
    count: u32,
    recent: VecDeque<String>,
    /// The name that last made `count` a power of two.
    milestone: String,
}

impl TakenSignals {
    pub fn add(&mut self, name: &str) {
        if self.contains(name) {
            return;
        }
        self.count = self.count.saturating_add(1);
        if self.count.is_power_of_two() {
            name.clone_into(&mut self.milestone);
        }
        if self.recent.len() == RECENT_NAMES {
            self.recent.pop_front();
        }
        self.recent.push_back(name.to_owned());
    }

    /// If this is true, the name was added. An older name may have been forgotten.
    pub fn contains(&self, name: &str) -> bool {
        !self.is_empty() && (self.milestone == name || self.recent.iter().any(|own| own == name))
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}
