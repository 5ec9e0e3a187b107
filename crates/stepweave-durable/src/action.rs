//! What an operator can do to a stored run, what that will do, and how it is recorded.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use stepweave::{Doubt, Report, Resolved, RunId};

use crate::error::StoreError;
use crate::status::RunStatus;

/// How many actions are kept on a run. Older ones make room for newer ones.
pub const MAX_ACTION_RECORDS: usize = 50;

/// Something that an operator [does](crate::Store::act) to a run.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Queues a stuck run again. It sends again the writes whose outcomes are unknown.
    Retry,
    /// Stops a run and undoes it. Past its point of no return, this ends its waits, and leaves it stuck.
    Cancel,
    /// Gives up on a stuck run.
    Discard,
    /// Sends a signal.
    Signal {
        /// The signal's name.
        name: String,
        /// The signal's value.
        json: String,
    },
    /// Settles the unknown outcome of a write of a stuck run. Once none is left, the run goes on or is undone.
    Resolve {
        /// The step's path, or a doubt's [`resolve_as`](Doubt::resolve_as).
        step: String,
        /// What the backend shows.
        resolution: Resolution,
    },
}

/// What an operator has found of a write whose outcome was unknown.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resolution {
    /// The write took effect, and this JSON is the step's value. An undo has no value, so it takes any JSON.
    Applied(String),
    /// The write did not take effect, and will not.
    NotApplied,
}

/// An [`Action`] without its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ActionKind {
    /// [`Action::Retry`].
    Retry,
    /// [`Action::Cancel`].
    Cancel,
    /// [`Action::Discard`].
    Discard,
    /// [`Action::Signal`].
    Signal,
    /// [`Action::Resolve`].
    Resolve,
}

/// What an action would do to a run as it is now. It prints as its sentences.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Preview {
    /// One sentence for each effect, such as ``Undoes `lock`.``
    pub effects: Vec<String>,
    /// The first 100 writes that would be sent again although they may have been applied, and although their own policies do
    /// not allow that. Check their backends first.
    pub unsafe_resends: Vec<Doubt>,
    /// Stands for the state of the run that this describes. Give it to [`Store::act_as_previewed`](crate::Store::act_as_previewed).
    pub revision: String,
}

/// What came of an action that was not refused. It prints as its sentences.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Acted {
    /// What the action does, in the sentences of a [`Preview`].
    pub effects: Vec<String>,
    /// The status in which the action left the run, which may have gone on since.
    pub status: RunStatus,
}

/// The runs that matched a query at one moment, each with what an action would do to it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Selection {
    /// The runs that the action applies to.
    pub runs: Vec<(RunId, Preview)>,
    /// The runs that match, but for which the action would be refused.
    pub refused: Vec<(RunId, StoreError)>,
    /// More runs match than the 10,000 that a selection holds.
    pub has_more: bool,
}

/// An action that was taken on a run. It prints as a clause, such as `` `pay` was resolved as applied ``.
///
/// It holds no value of a signal or a step. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ActionRecord {
    /// The action's place among those of its run, counted from 1.
    pub number: u32,
    /// When the action was taken.
    #[serde(with = "timestamp")]
    pub at: SystemTime,
    /// Which action it was.
    pub kind: ActionKind,
    /// The signal's name, or the [name](Doubt::resolve_as) of the write that was resolved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// What the write was resolved as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved: Option<Resolved>,
    /// Whether the action set a stuck run going again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub began_try: bool,
}

impl Action {
    /// Which action this is.
    pub fn kind(&self) -> ActionKind {
        match self {
            Self::Retry => ActionKind::Retry,
            Self::Cancel => ActionKind::Cancel,
            Self::Discard => ActionKind::Discard,
            Self::Signal { .. } => ActionKind::Signal,
            Self::Resolve { .. } => ActionKind::Resolve,
        }
    }
}

impl ActionKind {
    /// The name that the command and the admin API use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Cancel => "cancel",
            Self::Discard => "discard",
            Self::Signal => "signal",
            Self::Resolve => "resolve",
        }
    }
}

impl Selection {
    /// Each run with its preview's revision, for [`Store::act_on_each`](crate::Store::act_on_each).
    pub fn revisions(&self) -> Vec<(RunId, String)> {
        self.runs.iter().map(|(id, preview)| (*id, preview.revision.clone())).collect()
    }
}

impl ActionRecord {
    /// A record that [`record_action`] has yet to give its number and its time.
    pub(crate) fn new(kind: ActionKind) -> Self {
        let began_try = kind == ActionKind::Retry;
        Self { number: 0, at: SystemTime::UNIX_EPOCH, kind, target: None, resolved: None, began_try }
    }
}

/// How many actions have ever been taken on the run that has these records.
pub fn actions_taken(records: &[ActionRecord]) -> u32 {
    records.last().map_or(0, |last| last.number)
}

/// Adds an action that is taken `at` this time to a run's records, and drops the oldest if they are too many.
pub fn record_action(records: &mut Vec<ActionRecord>, record: ActionRecord, at: SystemTime) {
    records.push(ActionRecord { number: actions_taken(records).saturating_add(1), at, ..record });
    records.drain(..records.len().saturating_sub(MAX_ACTION_RECORDS));
}

/// Brings the report of a stuck run up to date with what has been resolved since it was written.
pub(crate) fn mark_resolved(report: &mut Report, records: &[ActionRecord]) {
    for record in records.iter().rev().take_while(|record| !record.began_try) {
        let (Some(target), Some(resolved)) = (&record.target, record.resolved) else { continue };
        let position = |path: &str| report.steps.iter().position(|step| step.name == path);
        let found = position(target).map(|index| (index, "work")).or_else(|| {
            let (path, part) = target.rsplit_once('/')?;
            Some((position(path)?, part))
        });
        let Some((index, part)) = found else { continue };
        let step = &mut report.steps[index];
        let is_settled = match part {
            "undo" => true,
            "fallback" => resolved == Resolved::Applied,
            _ => step.undo.is_none() || resolved == Resolved::NotApplied,
        };
        step.unsafe_to_repeat &= !is_settled;
        let mark = if part == "undo" { &mut step.undo_resolved } else { &mut step.resolved };
        mark.get_or_insert(resolved);
    }
}

impl fmt::Display for ActionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.effects.join(" "))
    }
}

impl fmt::Display for Acted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.effects.join(" "))
    }
}

impl fmt::Display for ActionRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target.as_deref().unwrap_or_default();
        match (self.kind, self.resolved) {
            (ActionKind::Retry, _) => f.write_str("the run was retried"),
            (ActionKind::Cancel, _) => f.write_str("the run was asked to cancel"),
            (ActionKind::Discard, _) => f.write_str("the run was discarded"),
            (ActionKind::Signal, _) => write!(f, "the signal `{target}` was sent"),
            (ActionKind::Resolve, Some(Resolved::Applied)) => write!(f, "`{target}` was resolved as applied"),
            (ActionKind::Resolve, _) => write!(f, "`{target}` was resolved as not applied"),
        }
    }
}

/// Leaves out the values, which may hold secrets.
impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signal { name, .. } => f.debug_struct("Signal").field("name", name).finish_non_exhaustive(),
            Self::Resolve { step, resolution } => {
                f.debug_struct("Resolve").field("step", step).field("resolution", resolution).finish()
            }
            Self::Retry | Self::Cancel | Self::Discard => fmt::Debug::fmt(&self.kind(), f),
        }
    }
}

/// Leaves out the value, which may hold secrets.
impl fmt::Debug for Resolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Applied(_) => f.debug_tuple("Applied").finish_non_exhaustive(),
            Self::NotApplied => f.write_str("NotApplied"),
        }
    }
}

mod timestamp {
    use std::time::SystemTime;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_micros((*time).max(SystemTime::UNIX_EPOCH)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
