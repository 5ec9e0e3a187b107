//! What is written to Temporal. All of it is a stored format: add to it, but change nothing that is here.

mod attributes;
mod ids;
mod operator;
mod payload;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use stepweave::RunId;
use stepweave::unstable::journal::{Assignment, Entry, Graph, Outage, clip};
use stepweave_durable::unstable::backend::{RunOutcome, SignalRefusal, TraceContext};
use stepweave_durable::{RunFailure, RunStatus};

pub use self::attributes::*;
pub use self::ids::*;
pub use self::operator::*;
pub use self::payload::*;
use crate::seal::is_sealed;

/// The workflow's type. A release whose runs an earlier one cannot carry on gives them another type.
pub const WORKFLOW: &str = "stepweave-run-1";
/// The type of the workflow that holds one of the store's records, such as a schedule's last tick.
pub const RECORD_WORKFLOW: &str = "stepweave-record-1";
/// The field of a workflow's memo that holds its [`RunMemo`].
pub const RUN_MEMO: &str = "run";
/// The field of a workflow's memo that holds the hashes of the run's key and input.
pub const INPUT_MEMO: &str = "input_hashes";
/// The field of a record's memo that holds its [`StoredRecord`].
pub const RECORD_MEMO: &str = "record";
/// The activity with which a run that has been parked asks for a slot. Any other run asks with [`TURN`].
pub const WAKE: &str = "(wake)";
pub const TURN: &str = "(turn)";

/// The most bytes of an input, a value or an output, as it is written in a payload.
pub const LARGEST_VALUE: usize = 1 << 20;
/// The most bytes of a payload before encryption: a value, and what goes with it.
pub const LARGEST_UNSEALED: usize = LARGEST_VALUE + (100 << 10);
/// The most bytes of a payload after encryption. Temporal's own limit is 2 MiB.
pub const LARGEST_PAYLOAD: usize = 3 << 19;
/// The most characters of a run's error. The error is in the memo, which is copied into every listing.
pub const LONGEST_ERROR: usize = 4000;
/// The most characters of a request id or an action's target in the memo.
pub const LONGEST_LABEL: usize = 255;

#[derive(Clone, Serialize, Deserialize)]
pub struct WorkflowInput {
    #[serde(rename = "case")]
    pub spec: RunSpec,
    pub graph: Graph,
    pub key: Option<String>,
    /// The process that took the run has given it a slot, so it begins with its workflow and asks for no first turn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_admitted: bool,
    /// Set if the run has continued as new.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continued: Option<Box<Continued>>,
}

/// What a run takes from one execution of its workflow into the next.
#[derive(Clone, Serialize, Deserialize)]
pub struct Continued {
    pub memo: RunMemo,
    pub generation: Generation,
    pub state: Carried,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Carried {
    Inline(CarriedState),
    /// The state is too large for an input. The previous execution gives it in this many parts, by query.
    InParts(usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CarriedState {
    pub journal: Vec<Entry>,
    pub signals: BTreeMap<String, SignalState>,
    /// The outages that may still extend a wait for a signal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<Outage>,
}

/// What a run knows of one signal's name.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignalState {
    Awaited,
    /// A wait has ended without the signal.
    Closed,
    /// The signal has come, and no wait has asked for it yet.
    Unclaimed(SignalData),
    Claimed(SignalData),
}

/// The argument of the update that sends a signal.
#[derive(Serialize, Deserialize)]
pub struct SentSignal {
    pub name: String,
    pub data: SignalData,
}

/// The argument of the query that says whether a signal would be taken.
#[derive(Serialize, Deserialize)]
pub struct SignalOutline {
    pub name: String,
    pub bytes: usize,
}

/// A signal's value. If the run is sealed, so are both texts.
#[derive(Clone, Serialize, Deserialize)]
pub struct SignalData {
    pub value: String,
    /// The hash by which a repeat is recognised, in hexadecimal.
    pub digest: String,
    /// The value's length before it was sealed.
    pub bytes: usize,
}

/// Why a workflow rejects a signal. The rejection's message is this, as JSON. A rejected update adds nothing to a history.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[error("{}", String::from_utf8_lossy(&payload(self).data))]
pub enum SignalRejection {
    /// The name has a value already. The sender compares the digests, since the workflow has no key to open them with.
    Taken {
        digest: String,
    },
    Refused(SignalRefusal),
    HistoryFull,
    /// The run has just continued as new, and does not have its signals back yet.
    Restoring,
}

/// One version of a record.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredRecord {
    pub version: u64,
    pub text: String,
}

/// All that an executor needs of a run, apart from its journal.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunSpec {
    pub id: RunId,
    pub flow: String,
    pub kind: String,
    pub definition: String,
    /// If the input is sealed, so is all the run's data.
    pub input: String,
    pub private: Option<String>,
    pub trace: TraceContext,
}

/// A run's state, which clients read from its workflow's memo. Times are microseconds since 1970, by Temporal's clock.
///
/// Each change of a memo costs one of Temporal's actions, so what the workflow's own start and end can say is not written.
/// A running run with no `started_at` began with its workflow, and one whose workflow has completed has succeeded.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunMemo {
    pub id: RunId,
    pub flow: String,
    pub status: RunStatus,
    /// How many times the run has been retried.
    #[serde(rename = "round")]
    pub generation: u32,
    pub key: Option<String>,
    pub started_at: Option<u64>,
    pub ended_at: Option<u64>,
    pub error: Option<RunFailure>,
    pub is_sealed: bool,
    /// The run's outcome is in the last activity that completed before this event of the history.
    pub concluded_before: Option<u32>,
    /// How many times the run has been parked.
    #[serde(default)]
    pub parks: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<WaitingMemo>,
    /// Set once the run has continued as new. Until then, it is when the workflow started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submitted_at: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
}

/// What a waiting run waits for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitingMemo {
    pub until: Option<u64>,
    pub signals: Vec<String>,
    /// The run has work to do again, and waits only for a slot.
    pub is_due: bool,
}

/// The input of an activity that serves the workflow itself, and is no action of its run.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InternalActivity {
    /// End this many microseconds after being scheduled.
    Pause(u64),
    /// Give one part of the state that this execution of the workflow left when it continued as new.
    FetchState { run_id: String, part: usize },
}

#[derive(Serialize, Deserialize)]
pub struct ActivityInput {
    #[serde(flatten)]
    pub assignment: Assignment,
    #[serde(rename = "round")]
    pub generation: Generation,
    /// How many entries the journal had when the activity was handed out.
    #[serde(rename = "entries")]
    pub journal_len: usize,
    /// The run's spec and journal, while they are short. Otherwise the executor queries the workflow for them.
    #[serde(rename = "enclosed", default, skip_serializing_if = "Option::is_none")]
    pub inlined: Option<(RunSpec, Vec<Entry>)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspect: Option<Suspect>,
}

/// Marks an action that may be what kills its processes.
#[derive(Serialize, Deserialize)]
pub struct Suspect {
    pub run_id: RunId,
    pub flow: String,
    pub deaths: u32,
    /// A process is to begin the action only once it has been up for this many seconds.
    pub min_uptime: u64,
}

/// What a process says in the heartbeats of a [`Suspect`]. The workflow reads the last one if the process dies.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SuspectState {
    /// The action has not begun.
    HeldBack,
    /// The action has run for this many whole seconds, and no other suspect has been taken since.
    Alone(u64),
    /// The action has taken so long that the process has taken another suspect.
    Accompanied,
}

/// A run has one generation, and another for each retry. Each has a journal of its own, since a retry rewrites that.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Generation {
    pub number: u32,
    /// When the first generation began, in microseconds since 1970.
    pub started_at: u64,
    /// How many microseconds later this generation began.
    pub after: u64,
    /// How many microseconds the run was queued before its first generation, if that was long enough to matter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queued: Option<u64>,
}

/// The argument of the query for a generation's journal.
#[derive(Serialize, Deserialize)]
pub struct JournalRange {
    #[serde(rename = "round")]
    pub generation: u32,
    pub from: usize,
    pub to: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActivityResult {
    Done {
        entries: Vec<Entry>,
        /// Set if the activity has concluded the run.
        #[serde(rename = "conclusion", default, skip_serializing_if = "Option::is_none")]
        outcome: Option<Box<RunOutcome>>,
    },
    /// The process could not begin the action, for this reason.
    Declined(String),
    /// The process may have begun the action, and has stopped it for this reason.
    Abandoned(String),
    /// The process may have begun the action, and is shutting down. That says nothing against the action.
    HandedBack,
    /// The process has not begun the action, for a reason that will pass, such as a lack of memory.
    Postponed,
}

/// What an operator does with a stuck run. Version 1 sent this as an update.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Retry,
    Discard,
}

/// The message reads on from the name of what is too large.
#[derive(Debug, thiserror::Error)]
#[error("is larger than the limit of {} MiB on Temporal", LARGEST_VALUE >> 20)]
pub struct TooLarge;

#[derive(Debug, thiserror::Error)]
#[error("a payload cannot be read: {0}")]
pub struct PayloadError(serde_json::Error);

impl RunSpec {
    /// The caller's own request id, as much of it as a memo holds.
    pub fn request_id(&self) -> Option<String> {
        let mut id = self.trace.request_id()?.to_owned();
        clip(&mut id, LONGEST_LABEL);
        Some(id)
    }
}

impl SentSignal {
    pub fn outline(&self) -> SignalOutline {
        SignalOutline { name: self.name.clone(), bytes: self.data.bytes }
    }
}

impl RunMemo {
    /// The memo with which a workflow is started.
    pub fn initial(WorkflowInput { spec, key, is_admitted, .. }: &WorkflowInput) -> Self {
        Self {
            id: spec.id,
            flow: spec.flow.clone(),
            status: if *is_admitted { RunStatus::Running } else { RunStatus::Queued },
            generation: 0,
            key: key.clone(),
            started_at: None,
            ended_at: None,
            error: None,
            is_sealed: is_sealed(&spec.input),
            concluded_before: None,
            parks: 0,
            waiting: None,
            submitted_at: None,
            request_id: spec.request_id(),
        }
    }

    pub fn phase(&self) -> Phase {
        Phase { generation: self.generation, has_ended: self.status.has_ended() }
    }

    /// The number of the turn that the run has, or will ask for next. It grows each time that the run needs a new slot.
    pub fn turn(&self) -> u32 {
        self.generation + self.parks
    }

    /// Whether the run has nothing to do until a signal comes or a timer fires.
    pub fn is_parked(&self) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| !waiting.is_due)
    }
}

pub fn micros(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
}

pub fn time_of(micros: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros)
}
