//! What a local run and its store tell each other about the store's outages and crashes.

use serde::{Deserialize, Serialize};

use super::machine::Outage;

/// When a store could take no signal for a run.
#[derive(Debug, Default)]
pub struct Outages {
    /// The recent outages that are over, in order.
    pub past: Vec<Outage>,
    /// The process is about to stop, and senders can no longer reach it.
    pub is_stopping: bool,
}

/// Where a run goes on from, once its journal has been replayed. This is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The paths of the first few steps that have something to do.
    pub steps: Vec<String>,
    /// The run starts no further step, but for undos and `on_failure` steps.
    pub is_ending: bool,
    /// The run is past its point of no return, or has started a commit that may take it there.
    pub may_be_committed: bool,
}
