//! The limits on signals, and the one rule by which every backend decides whether a run takes one.

use serde::{Deserialize, Serialize};
pub(crate) use stepweave::unstable::journal::{MAX_SIGNAL_NAME, MAX_UNCLAIMED_SIGNALS};

/// The most bytes of JSON in one signal.
pub(crate) const MAX_SIGNAL_BYTES: usize = 256 << 10;
/// The most bytes in all the unclaimed signals of one run.
pub(crate) const MAX_UNCLAIMED_BYTES: usize = 4 << 20;

/// A signal that has been checked, and is ready for a run's inbox.
#[derive(Clone)]
pub struct NewSignal {
    /// The signal's name.
    pub name: String,
    /// The text that the run's codec loads as the wait's value. It is empty if the run can never go on.
    pub text: String,
    /// A hash of the value, which is the same however its JSON is spaced or ordered. A short value could be guessed from
    /// it, so a backend salts or encrypts it.
    pub digest: [u8; 32],
}

/// What a run's inbox knows of one name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameState {
    /// No signal has come, and no wait has begun.
    Unused,
    /// A wait has begun, and no signal has come.
    Awaited,
    /// A wait has ended without the signal.
    Closed,
    /// A signal has come.
    Sent {
        /// Whether its digest is that of the new signal.
        is_same: bool,
    },
}

/// The signals in a run's inbox that no wait has taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unclaimed {
    /// How many there are.
    pub signals: usize,
    /// The length of all their texts.
    pub bytes: usize,
}

/// Why a signal is accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The signal is to be added to the inbox.
    New,
    /// The run has this signal already, so nothing changes.
    Repeat,
}

/// Why a signal is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignalRefusal {
    /// The run has another value for the name.
    Conflict,
    /// The wait for the name has ended without it.
    WaitIsOver,
    /// The run has ended, is failing or was cancelled.
    RunIsOver,
    /// The run holds too many unclaimed signals.
    InboxFull,
}

/// Decides on a signal whose text has this many `bytes`. A run is open until it ends, fails or is cancelled.
///
/// A signal that a wait has asked for is exempt from the bounds, so that signals which nothing wants cannot keep it out.
///
/// # Errors
///
/// If the signal is refused, in which case nothing may change.
pub fn judge_signal(
    name: NameState,
    is_run_open: bool,
    unclaimed: Unclaimed,
    bytes: usize,
) -> Result<Verdict, SignalRefusal> {
    let has_room =
        unclaimed.signals < MAX_UNCLAIMED_SIGNALS && unclaimed.bytes + bytes <= MAX_UNCLAIMED_BYTES;
    match name {
        NameState::Sent { is_same: true } => Ok(Verdict::Repeat),
        NameState::Sent { is_same: false } => Err(SignalRefusal::Conflict),
        NameState::Closed => Err(SignalRefusal::WaitIsOver),
        NameState::Unused | NameState::Awaited if !is_run_open => Err(SignalRefusal::RunIsOver),
        NameState::Unused if !has_room => Err(SignalRefusal::InboxFull),
        NameState::Unused | NameState::Awaited => Ok(Verdict::New),
    }
}
