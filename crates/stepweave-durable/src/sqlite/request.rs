//! The messages that callers and running runs send to the writer.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stepweave::RunId;
use stepweave::unstable::journal::{Position, SignalChange};
use tokio::task::JoinHandle;

use super::columns::RunNumber;
use super::feedback::{Counts, Feedback};
use super::inspect::SnapshotSource;
use super::reply::Reply;
use super::transaction::ClaimedRun;
use super::uptime::Epoch;
use crate::backend::{Fetched, NewAction, NewRun, RunRecord};
use crate::outcome::RunOutcome;
use crate::signal::{NewSignal, Verdict};

pub(super) enum Request {
    Change(Change, Reply<Applied>),
    /// Cancels a run whose caller has left, unless it has begun.
    Withdraw(RunId),
    Progress(Progress),
    /// A run that is suspected of killing the process says where it goes on from, and waits until that is written down.
    Replayed(RunNumber, Position, Arc<Feedback>),
    /// Senders of signals can no longer reach this process.
    StopListening,
    Wait(RunId, Until, Reply<Fetched<RunRecord>>),
    /// Makes the file of a store that is made on demand.
    MakeFile(Reply<()>),
    /// Asks for the file's canonical path, if there is a file.
    Path(Reply<Option<PathBuf>>),
    /// Asks a run's task, if it has one, to describe the run.
    Show(RunNumber, Reply<SnapshotSource>),
    Health(Reply<()>),
    /// Stops accepting and starting runs. The reply comes when none is running.
    Drain(Reply<()>),
    /// The reply comes when the file is closed, and has the tasks of the runs that were aborted.
    Close(Reply<Vec<JoinHandle<()>>>),
}

/// How long a caller waits for a run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    Ended,
    EndedOrWaiting,
}

/// A write that a caller asks for. It can be refused.
pub(super) enum Change {
    Submit {
        run: Box<NewRun>,
        caller_waits: bool,
    },
    Run(RunId, RunChange),
    /// Keeps every queued run whose caller is still there. The store is closing, so those callers are given their ids.
    KeepAll,
    /// Indexes the runs of an earlier release that have a higher number than this.
    IndexRuns {
        above: RunNumber,
    },
    SwapRecord {
        name: String,
        version: u64,
        text: String,
    },
}

/// A change to a run that exists already.
pub(super) enum RunChange {
    Act(Box<NewAction>),
    Signal(NewSignal),
    /// These two only say whether a signal, or the cancellation of a run that was set aside, would be refused.
    CheckSignal(NewSignal),
    CheckCancelOfSetAside,
    /// Takes up a run that an earlier process left, in a store that was opened with `recover(false)`.
    Resume,
    Withdraw,
    Keep,
}

/// What came of a change that was not refused.
pub(super) enum Applied {
    Done,
    /// The id of the new run, or of the run that it repeats.
    Submitted(RunId),
    /// The record is at another version, or the action's guard does not hold. Nothing has changed.
    Stale,
    /// The signal is accepted, or would be.
    Judged(Verdict),
}

/// A record of what a run has already done. It cannot be refused, so it is written again until a commit succeeds.
pub(super) enum Progress {
    Batch {
        run: RunNumber,
        /// The number of the journal's part that holds the batch's entries.
        part: i64,
        batch: Batch,
        /// What `feedback` is told once the batch is committed.
        counts: Counts,
        feedback: Arc<Feedback>,
    },
    /// The run has stopped without ending, because the store has refused its next write or wait.
    Suspended {
        claimed: ClaimedRun,
        /// The store is not closing, and the run only needs its clock set right.
        resumes_at_once: bool,
    },
    /// Every live step of the run waits.
    Parked {
        claimed: ClaimedRun,
        /// How long after the run first began it is next due.
        wake_after: Option<Duration>,
        signals: Vec<String>,
    },
    End {
        run: RunNumber,
        id: RunId,
        flow: String,
        outcome: RunOutcome,
    },
}

/// What a run saves in one transaction.
#[derive(Default)]
pub(super) struct Batch {
    /// Parts that take the place of the whole journal, before `entries` are added. They are numbered from 1.
    pub replacement: Option<Vec<String>>,
    /// One entry on each line.
    pub entries: String,
    /// Each with the epoch in which its wait was found to be due, if it is a timeout.
    pub signal_changes: Vec<(SignalChange, Option<Epoch>)>,
    /// The names of the signals whose values the run no longer needs.
    pub forgotten_signals: Vec<String>,
    /// How many cancellations the run's task has dealt with, if that has grown.
    pub handled_cancels: Option<usize>,
    /// How long after it first began the run expires, if that has changed.
    pub expiry: Option<Option<Duration>>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
            && self.replacement.is_none()
            && self.signal_changes.is_empty()
            && self.forgotten_signals.is_empty()
            && self.handled_cancels.is_none()
            && self.expiry.is_none()
    }
}
