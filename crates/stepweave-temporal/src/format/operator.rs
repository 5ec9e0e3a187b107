//! The messages with which an operator looks at a run and acts on it.

use serde::{Deserialize, Serialize};
use stepweave::unstable::journal::Entry;
use stepweave_durable::ActionRecord;
use stepweave_durable::unstable::actions::Guard;

use super::{RunSpec, SentSignal, SignalRejection, payload};

/// The field of a workflow's memo that holds the run's [`ActionRecord`]s, once it has any.
pub const ACTIONS_MEMO: &str = "actions";

/// The argument of the update that takes an action.
#[derive(Serialize, Deserialize)]
pub struct SentAction {
    pub change: Change,
    pub record: ActionRecord,
    pub guard: Option<Guard>,
}

/// A [`RunChange`](stepweave_durable::unstable::actions::RunChange). If the run is sealed, so is the user's data in it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Cancel,
    Retry { resolution: Option<Entry> },
    Resolve(Entry),
    Discard,
    Signal(SentSignal),
}

/// Why a workflow rejects an action. The rejection's message is this, as JSON.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[error("{}", String::from_utf8_lossy(&payload(self).data))]
pub enum ActionRejection {
    /// The action's guard does not hold.
    Outdated,
    /// The run has ended or is stuck, so there is nothing to cancel.
    NothingToCancel,
    NotStuck,
    JournalLost,
    HistoryFull,
    /// The run has just continued as new, and does not have its journal back yet.
    Restoring,
    Signal(SignalRejection),
}

/// The argument of the query for a run's progress.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InspectRequest {
    /// Give the run's spec, and begin with the earliest entry from which the rest of the journal has at most this many bytes.
    First { max_bytes: usize },
    /// Give the entries of this range.
    Next { from: usize, to: usize },
}

/// As much of a run as fits in one payload.
#[derive(Serialize, Deserialize)]
pub struct InspectPage {
    pub phase: Phase,
    pub is_cancel_wanted: bool,
    pub spec: Option<RunSpec>,
    /// See [`Generation::after`](super::Generation::after).
    pub after: u64,
    /// The place in the journal of the first of `entries`.
    pub from: usize,
    pub entries: Vec<Entry>,
    pub journal_len: usize,
    /// The size of the whole journal and of `spec`. Only the first page has it.
    pub bytes: usize,
    /// Why the workflow does not have the run's journal, as a clause.
    pub missing: Option<String>,
}

/// A run's journal only grows while this stays the same.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phase {
    pub generation: u32,
    pub has_ended: bool,
}

impl Change {
    pub fn resolution(&self) -> Option<&Entry> {
        match self {
            Self::Retry { resolution } => resolution.as_ref(),
            Self::Resolve(resolution) => Some(resolution),
            Self::Cancel | Self::Discard | Self::Signal(_) => None,
        }
    }
}
