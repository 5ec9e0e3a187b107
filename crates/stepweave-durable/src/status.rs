//! The status of a stored run. A new status does not compile until `has_ended` places it, and a test then checks the lists.

use std::fmt;

use serde::{Deserialize, Serialize};
use stepweave::Status;

/// The status of a stored run. The ways in which a run ends are the same as in [`Status`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// The run is in its flow's queue.
    Queued,
    /// The run has begun. If its process has stopped, the next process resumes it.
    Running,
    /// Every live step of the run waits for a time or a signal. The run holds no task, slot or memory meanwhile.
    Waiting,
    /// The run has a result, and no step failed.
    Succeeded,
    /// The run has a result, though a step that it can do without failed.
    Degraded,
    /// The run failed, and was undone.
    Failed,
    /// The run was cancelled, and was undone.
    Cancelled,
    /// The run left effects behind, or it cannot be resumed. It is kept until it has been
    /// [retried](crate::Store::retry) or discarded.
    Stuck,
    /// The run was stuck, and was [given up](crate::Store::discard). What it left behind was not undone.
    Discarded,
}

/// Every status, in the order in which they are shown to people.
pub const RUN_STATUSES: [RunStatus; 9] = [
    RunStatus::Queued,
    RunStatus::Running,
    RunStatus::Waiting,
    RunStatus::Succeeded,
    RunStatus::Degraded,
    RunStatus::Failed,
    RunStatus::Cancelled,
    RunStatus::Stuck,
    RunStatus::Discarded,
];

/// The statuses of a run that may still execute, and so still needs its definition, its input and its journal.
pub const RESUMABLE_STATUSES: [RunStatus; 4] =
    [RunStatus::Queued, RunStatus::Running, RunStatus::Waiting, RunStatus::Stuck];

impl RunStatus {
    /// The name used in reports and by the command.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Succeeded => Status::Succeeded.as_str(),
            Self::Degraded => Status::Degraded.as_str(),
            Self::Failed => Status::Failed.as_str(),
            Self::Cancelled => Status::Cancelled.as_str(),
            Self::Stuck => Status::Stuck.as_str(),
            Self::Discarded => "discarded",
        }
    }

    /// Whether nothing more will happen to the run, unless it is stuck and is retried.
    pub fn has_ended(self) -> bool {
        match self {
            Self::Queued | Self::Running | Self::Waiting => false,
            Self::Succeeded
            | Self::Degraded
            | Self::Failed
            | Self::Cancelled
            | Self::Stuck
            | Self::Discarded => true,
        }
    }

    pub(crate) fn parse(name: &str) -> Result<Self, serde::de::value::Error> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

impl From<Status> for RunStatus {
    fn from(status: Status) -> Self {
        Self::parse(status.as_str()).expect("every `Status` has a `RunStatus` of the same name")
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::{RESUMABLE_STATUSES, RUN_STATUSES, RunStatus};

    #[test]
    fn the_lists_of_statuses_are_complete() {
        // serde's error lists every variant, each between backticks, after the name that it did not know.
        let error = RunStatus::parse("unknown").unwrap_err().to_string();
        let all = error.split('`').skip(3).step_by(2).map(|name| RunStatus::parse(name).unwrap());
        assert_eq!(Vec::from_iter(all.clone()), RUN_STATUSES);
        assert_eq!(
            Vec::from_iter(all.filter(|status| !status.has_ended() || *status == RunStatus::Stuck)),
            RESUMABLE_STATUSES
        );
    }
}
