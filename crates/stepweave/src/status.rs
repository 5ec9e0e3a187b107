//! The states of a run, a step and an undo, and the ways in which a cache is used.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! named_states {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            /// The name used in reports, flow files and metrics.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

named_states! {
    /// How a run ended.
    Status {
        /// The run has a result, and no step failed.
        Succeeded = "succeeded",
        /// The run has a result, though a step that it can do without failed.
        Degraded = "degraded",
        /// A required step failed. Whatever had to be undone was undone.
        Failed = "failed",
        /// The caller stopped the run. Whatever had to be undone was undone.
        Cancelled = "cancelled",
        /// The run failed and left effects behind: an undo failed, or the run was past its point of no return.
        Stuck = "stuck",
        /// The run has not ended. Only the report of a run so far has this status.
        Running = "running",
    }
}

named_states! {
    /// How a step ended.
    Outcome {
        /// The step's work returned a value.
        Succeeded = "succeeded",
        /// The step failed, but it is optional or its fallback gave a value; or a step inside it degraded.
        Degraded = "degraded",
        /// The step failed, and no fallback or `optional` absorbed the failure.
        Failed = "failed",
        /// The step's condition was false.
        Skipped = "skipped",
        /// The step was stopped because the run no longer needed it.
        Cancelled = "cancelled",
        /// The step never started.
        NotStarted = "not_started",
        /// The step has started and has not ended. Only the report of a run so far has this outcome.
        Running = "running",
        /// Like `Running`, for a step that waits for a time or a signal.
        Waiting = "waiting",
    }
}

named_states! {
    /// What became of an undo that was due.
    UndoStatus {
        /// The undo succeeded.
        Done = "done",
        /// The undo failed, and its retries ran out.
        Failed = "failed",
        /// The undo was not tried, because the undo of a later step failed.
        Owed = "owed",
        /// The undo has not ended. Only the report of a run so far has this status.
        Running = "running",
    }
}

named_states! {
    /// What an operator found of a write whose outcome was unknown.
    Resolved {
        /// The write took effect.
        Applied = "applied",
        /// The write did not take effect.
        NotApplied = "not_applied",
    }
}

named_states! {
    /// One of the three things that a step can do.
    StepPart {
        /// The step's own work.
        Work = "work",
        /// The step's fallback.
        Fallback = "fallback",
        /// The step's undo.
        Undo = "undo",
    }
}

named_states! {
    /// What a step that a run is at is doing.
    StepState {
        /// The step is ready, and waits for a pool, for its run's turn or for its start to be saved.
        Queued = "queued",
        /// An attempt is in flight, or the steps inside this one are under way.
        Running = "running",
        /// The step waits for a time or a signal, or is a loop that pauses before its next round.
        Waiting = "waiting",
        /// An attempt has failed, and the step pauses before the next.
        Retrying = "retrying",
        /// The step has failed for good, and its run is stuck on that.
        Failed = "failed",
    }
}

named_states! {
    /// What a step's [cache](crate::Step::cache) did for it.
    CacheUse {
        /// The cache had a fresh value, so no call was made.
        Hit = "hit",
        /// The step made a call of its own.
        Miss = "miss",
        /// The step waited for an equal call that another had begun.
        Shared = "shared",
        /// The step failed, and a value that was no longer fresh stood in.
        Stale = "stale",
    }
}

impl Outcome {
    pub(crate) fn lets_dependents_run(self) -> bool {
        matches!(self, Self::Succeeded | Self::Degraded | Self::Skipped)
    }
}
