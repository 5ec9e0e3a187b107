//! What a journal holds. This is a stored format: add to it, but change nothing that is here.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::context::Role;
use crate::error::{ErrorKind, Marks, StepError};
use crate::moment::Moment;
use crate::policy::ATTEMPTS_LOGGED;
use crate::report::{AttemptReport, TryReport};
use crate::signal::TakenSignals;
use crate::status::{CacheUse, Resolved, StepPart};

/// Version 1 has no `FallbackBegan`, `UndoBegan` or `SentOnFailure`, no marks of errors, no containers' inputs, and no
/// waits, pauses, restarts, rounds, resolutions or tries.
const VERSION: u8 = 2;

/// One event of a run, as its journal records it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    #[serde(rename = "v", default = "first_version", skip_serializing_if = "is_first_version")]
    pub(super) version: u8,
    /// Microseconds since the run began.
    pub(super) at_us: u64,
    /// The step's path, which is empty for the run itself.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) step: String,
    pub(super) event: Event,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) attempts: Vec<AttemptReport>,
    /// On a step's end: what its cache did for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cache: Option<CacheUse>,
    /// The run has been retried since this entry. On `Began` and `UndoBegan`, that allows one more send.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) before_retry: bool,
    /// On `Retried`: a write with an unknown outcome is not to be sent again, unless its policy allows that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) without_resending: bool,
    /// On a step's end: its thread had not returned by the end of its undo's time limit, so that undo fails.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) still_running: bool,
}

fn first_version() -> u8 {
    1
}

/// An entry of version 1 must keep its size, which a workflow's decisions on Temporal depend on.
fn is_first_version(version: &u8) -> bool {
    *version == 1
}

/// The kinds of entry. [`machine::table`](super::machine) says when each is legal, and what it does.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    /// The step's work may be sent from here on.
    Began,
    /// The step's condition was false.
    Skipped,
    /// A nested flow, a fan-out or a loop has started.
    Opened {
        items: usize,
        /// A fan-out's list or a nested flow's input, where working it out again may give another.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        input: Option<String>,
    },
    /// A container's value has been worked out. A local run records this only of a loop.
    Closed,
    Succeeded {
        value: String,
        /// The step ran a flow of its own, which degraded.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        in_part: bool,
    },
    Failed {
        error: SavedError,
        outcome_unknown: bool,
    },
    /// The run stopped needing the step, which had not taken effect.
    Withdrawn,
    /// The step's fallback, which is a write, may be sent from here on.
    FallbackBegan,
    Degraded {
        /// The fallback's value, or `None` if the step is merely optional.
        value: Option<String>,
    },
    FallbackFailed {
        /// `None` if the fallback declined the error that it was given.
        error: Option<SavedError>,
        /// The fallback is a write, and may have been applied.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        outcome_unknown: bool,
    },
    /// The step's undo may be sent from here on.
    UndoBegan,
    Undone,
    UndoFailed {
        error: SavedError,
    },
    /// This `on_failure` step was sent before the run was retried.
    SentOnFailure,
    /// The caller cancelled the run.
    Cancelled {
        /// No commit was in flight or in doubt, so the cancellation did not have to wait.
        commits_were_idle: bool,
    },
    /// The run was stuck, and is to go on.
    Retried,
    /// A wait has begun.
    Waiting {
        /// Its due time, if it has one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        until_us: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signal: Option<String>,
        /// The wait fails at its due time.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        times_out: bool,
        /// If it is due when a flow expires: how it ends once the run is past its point of no return.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        past_commit: Option<WaitEnd>,
        /// If it is for a signal: when the first flow around it expires. No outage extends the wait past that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        expires_us: Option<u64>,
    },
    /// A wait for a signal has a later due time, because an outage of ours may have kept its sender out.
    Extended {
        until_us: u64,
        /// An outage that begins after this extends the wait no further.
        last_outage_us: u64,
    },
    /// A wait's signal or its due time has come. This entry decides which was first.
    Woke {
        /// The signal's value.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        value: Option<String>,
    },
    /// A wait has succeeded, with the value of its signal or its timer.
    WaitEnded,
    /// An attempt of the step's work has failed, and none is in flight until the next `Began`.
    Paused(Pause),
    /// Like `Paused`, for the step's undo.
    UndoPaused(Pause),
    /// A loop goes on, after a pause.
    Delayed(Delay),
    /// A loop opens a round.
    Round(RoundStart),
    /// The run was cancelled past its point of no return, while this step waited, paused or repeated. The step has failed, and no
    /// fallback runs from here on.
    Aborted {
        error: SavedError,
        outcome_unknown: bool,
    },
    /// The run has lost time to a restart or an outage of ours, so its time limits begin afresh.
    Resumed,
    /// An operator has found whether a write of unknown outcome was applied. It takes effect at the run's next retry.
    Resolved(Box<Resolution>),
    /// A try has left the run stuck. This keeps for the report what a retry removes from the journal.
    Tried(Box<TryReport>),
}

/// What an operator has found of a write whose outcome was unknown.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Resolution {
    pub part: StepPart,
    /// The value of work or of a fallback that was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// What the write fails with, if it was not applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<SavedError>,
    /// No doubt is left, so the run goes on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_last: bool,
}

impl Resolution {
    pub fn resolved(&self) -> Resolved {
        if self.error.is_none() { Resolved::Applied } else { Resolved::NotApplied }
    }
}

/// When a wait is due, and whether it fails then.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct WaitEnd {
    pub until_us: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub times_out: bool,
}

/// The pause before a round of a loop.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Delay {
    pub until_us: u64,
    /// When the pause is over, if `until_us` is only when the loop's time runs out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before_us: Option<u64>,
    /// The pause is long enough to park the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_long: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memo: Option<String>,
}

/// The start of a round. In a loop that keeps only its last value, this is a checkpoint: it has all that the run needs
/// of the rounds that have been dropped.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct RoundStart {
    pub number: u32,
    /// The value of the round before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
    /// The round before gives up its nodes, and its entries may be removed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drops_previous: bool,
    /// When a wait in an earlier round last began the run's deadlines afresh.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waited_us: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memo: Option<String>,
    /// The signals that earlier rounds have taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken: Option<Box<TakenSignals>>,
}

/// A long pause between two attempts, with all that the next attempt must know of the earlier ones.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Pause {
    pub until_us: u64,
    /// The number of the attempt that failed.
    pub attempt: u32,
    /// How much of its own timeout the action will have used when the pause ends.
    pub used_us: u64,
    pub error: SavedError,
    /// One of the attempts so far may have taken effect.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outcome_unknown: bool,
    /// One of them had an unknown outcome, even if a later one has settled it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_unknown_outcome: bool,
    /// One of them was in flight when its process stopped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_cut_off: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct SavedError {
    pub kind: ErrorKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marks: Option<Marks>,
    /// Whatever else the codec keeps of the error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// The user's data in an event.
#[derive(Default)]
pub(super) struct Contents<'a> {
    /// The value with which the step ends.
    pub value: Option<&'a mut String>,
    /// The value of a signal, which is read only when its wait ends.
    pub signal: Option<&'a mut String>,
    /// The input with which a container or a round opens.
    pub input: Option<&'a mut String>,
    /// What a loop's decision leaves for the next one.
    pub memo: Option<&'a mut String>,
    pub error: Option<&'a mut SavedError>,
    pub tried: Option<&'a mut TryReport>,
}

/// What an event says of its step's attempts.
pub(super) enum AttemptInfo {
    Nothing,
    /// An attempt may have begun.
    Begun(Role),
    /// The entry lists all the attempts so far.
    Listed(Role),
    /// The entry lists the attempts since the last entry that listed any.
    Added(Role),
    /// The entry lists the work's attempts, unless a coordinator wrote it, which does not know them.
    ListedIfKnown,
    /// The work was never attempted, whatever an earlier `Began` said.
    NeverMade,
}

// These matches have no wildcard, so that a new kind of event must state its facts.
impl Event {
    /// Whatever is not listed here is neither read back in a replay nor encrypted by a store.
    pub fn contents_mut(&mut self) -> Contents<'_> {
        let empty = Contents::default();
        match self {
            Self::Succeeded { value, in_part: _ } => Contents { value: Some(value), ..empty },
            Self::Degraded { value } => Contents { value: value.as_mut(), ..empty },
            Self::Opened { input, items: _ } => Contents { input: input.as_mut(), ..empty },
            Self::Delayed(Delay { memo, .. }) => Contents { memo: memo.as_mut(), ..empty },
            Self::Round(RoundStart { previous, memo, .. }) => {
                Contents { input: previous.as_mut(), memo: memo.as_mut(), ..empty }
            }
            Self::Woke { value } => Contents { signal: value.as_mut(), ..empty },
            Self::Failed { error, outcome_unknown: _ }
            | Self::Aborted { error, outcome_unknown: _ }
            | Self::UndoFailed { error }
            | Self::Paused(Pause { error, .. })
            | Self::UndoPaused(Pause { error, .. }) => Contents { error: Some(error), ..empty },
            Self::FallbackFailed { error, .. } => Contents { error: error.as_mut(), ..empty },
            Self::Resolved(resolution) => {
                let Resolution { value, error, part: _, is_last: _ } = &mut **resolution;
                Contents { value: value.as_mut(), error: error.as_mut(), ..empty }
            }
            Self::Tried(tried) => Contents { tried: Some(tried), ..empty },
            Self::Began
            | Self::Skipped
            | Self::Closed
            | Self::Withdrawn
            | Self::FallbackBegan
            | Self::UndoBegan
            | Self::Undone
            | Self::SentOnFailure
            | Self::Cancelled { commits_were_idle: _ }
            | Self::Retried
            | Self::Waiting { until_us: _, signal: _, times_out: _, past_commit: _, expires_us: _ }
            | Self::Extended { until_us: _, last_outage_us: _ }
            | Self::WaitEnded
            | Self::Resumed => empty,
        }
    }

    pub fn attempts(&self) -> AttemptInfo {
        match self {
            Self::Began => AttemptInfo::Begun(Role::Work),
            Self::UndoBegan => AttemptInfo::Begun(Role::Undo),
            Self::Succeeded { .. } => AttemptInfo::Listed(Role::Work),
            Self::Undone | Self::UndoFailed { .. } => AttemptInfo::Listed(Role::Undo),
            Self::Failed { .. } | Self::Withdrawn => AttemptInfo::ListedIfKnown,
            Self::Resolved(resolution) if resolution.part == StepPart::Work => AttemptInfo::ListedIfKnown,
            Self::Paused(_) => AttemptInfo::Added(Role::Work),
            Self::UndoPaused(_) => AttemptInfo::Added(Role::Undo),
            Self::Skipped | Self::Waiting { .. } => AttemptInfo::NeverMade,
            Self::Opened { .. }
            | Self::Closed
            | Self::FallbackBegan
            | Self::Degraded { .. }
            | Self::FallbackFailed { .. }
            | Self::SentOnFailure
            | Self::Cancelled { .. }
            | Self::Retried
            | Self::Extended { .. }
            | Self::Woke { .. }
            | Self::WaitEnded
            | Self::Delayed(_)
            | Self::Round(_)
            | Self::Aborted { .. }
            | Self::Resumed
            | Self::Resolved(_)
            | Self::Tried(_) => AttemptInfo::Nothing,
        }
    }
}

impl Entry {
    /// The entry that sets a stuck run going again, `at` this long after it first began. The run's deadline counts
    /// from then.
    pub fn retried(at: Duration) -> Self {
        Self::new(Moment::START.after(Some(at)), String::new(), Event::Retried)
    }

    /// Like [`retried`](Self::retried), but a write with an unknown outcome is sent again only if it allows repeats.
    pub fn retried_without_resending(at: Duration) -> Self {
        Self { without_resending: true, ..Self::retried(at) }
    }

    /// Whether this entry sets a stuck run going again.
    pub fn is_retry(&self) -> bool {
        matches!(self.event, Event::Retried)
    }

    /// How many items the fan-out has that this entry opens, if it opens one.
    pub fn items_opened(&self) -> usize {
        if let Event::Opened { items, .. } = self.event { items } else { 0 }
    }

    /// Whether a retry left this entry to mark what had been sent before it.
    pub fn is_retry_marker(&self) -> bool {
        self.before_retry
    }

    /// This entry as a retry of version 1, which had no markers, would have left it.
    pub fn without_retry_marker(self) -> Option<Self> {
        if self.before_retry && !matches!(self.event, Event::Began) {
            return None;
        }
        Some(Self { before_retry: false, ..self })
    }

    /// Every text that may hold the user's data, so that a store can encrypt them.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let Contents { value, signal, input, memo, error, tried } = self.event.contents_mut();
        let of_event = match error {
            Some(error) => [value, signal, input, memo, Some(&mut error.message), error.detail.as_mut()],
            None => [value, signal, input, memo, None, None],
        };
        let attempt_errors = self.attempts.iter_mut().filter_map(|attempt| attempt.error.as_mut());
        let reported = attempt_errors.chain(tried.into_iter().flat_map(TryReport::errors_mut));
        of_event.into_iter().flatten().chain(reported.map(|error| &mut error.message))
    }

    /// Cuts each error's message to `max_chars`, and drops the codec's detail.
    pub fn clip_errors(&mut self, max_chars: usize) {
        for error in self.attempts.iter_mut().filter_map(|attempt| attempt.error.as_mut()) {
            clip(&mut error.message, max_chars);
        }
        let Contents { error, tried, .. } = self.event.contents_mut();
        if let Some(error) = error {
            clip(&mut error.message, max_chars);
            error.detail = None;
        }
        for error in tried.into_iter().flat_map(TryReport::errors_mut) {
            error.clip(max_chars);
        }
    }

    /// Whether this is the failure of an undo that may have been applied all the same.
    pub(super) fn is_undo_in_doubt(&self) -> bool {
        let Event::UndoFailed { error } = &self.event else { return false };
        match error.marks {
            Some(marks) => marks.is_outcome_unknown(),
            // Version 1 kept no marks. It gave up after one attempt only if that was refused for certain, or timed out.
            None => self.attempts.len() != 1 || error.kind != ErrorKind::Failed,
        }
    }

    /// Gives a failed undo of version 1 the mark of an unknown outcome, if a retry would take it to have one.
    pub(super) fn fill_in_marks_of_undo(&mut self) {
        let is_in_doubt = self.is_undo_in_doubt();
        if let Event::UndoFailed { error } = &mut self.event
            && is_in_doubt
        {
            error.marks.get_or_insert_with(|| StepError::from("").outcome_unknown().marks());
        }
    }

    pub(super) fn new(at: Moment, step: String, event: Event) -> Self {
        let at_us = u64::try_from(at.since(Moment::START).as_micros()).unwrap_or(u64::MAX);
        Self {
            version: VERSION,
            at_us,
            step,
            event,
            attempts: Vec::new(),
            cache: None,
            before_retry: false,
            without_resending: false,
            still_running: false,
        }
    }

    pub(super) fn mark_still_running(&mut self) {
        self.still_running = matches!(self.event, Event::Failed { .. } | Event::Succeeded { .. });
    }

    pub(super) fn at(&self) -> Moment {
        moment_of(self.at_us)
    }
}

pub(super) fn moment_of(micros: u64) -> Moment {
    Moment::START.after(Some(Duration::from_micros(micros)))
}

/// A due time as an entry holds it. It is rounded up, so that nothing wakes early.
pub(super) fn due_micros(due: Moment) -> u64 {
    u64::try_from(due.since(Moment::START).as_nanos().div_ceil(1000)).unwrap_or(u64::MAX)
}

/// Puts `added` after `attempts`, in place of any that have the same numbers. Of very many, the first ones and the last
/// are kept.
pub(super) fn add_attempts(attempts: &mut Vec<AttemptReport>, added: Vec<AttemptReport>) {
    let Some(first) = added.first().map(|first| first.number) else { return };
    attempts.retain(|attempt| attempt.number < first);
    attempts.extend(added);
    if attempts.len() > ATTEMPTS_LOGGED {
        attempts.drain(ATTEMPTS_LOGGED - 1..attempts.len() - 1);
    }
}

/// Keeps the first `max_chars` of a text, and marks the cut.
pub fn clip(text: &mut String, max_chars: usize) {
    if let Some((end, _)) = text.char_indices().nth(max_chars) {
        text.replace_range(end.., "…");
    }
}
