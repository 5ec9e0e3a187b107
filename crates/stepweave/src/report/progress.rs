//! Where a run is that has not ended, or is stuck.

use std::fmt;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds;
use serde::{Deserialize, Serialize};

use super::{ErrorReport, format};
use crate::status::{StepPart, StepState};

/// How many steps, and how many doubts, a [`RunProgress`] shows.
pub(crate) const MAX_SHOWN: usize = 100;
/// The year 9999 begins this long after 1970.
const LATEST_TIME: Duration = Duration::from_secs(253_370_764_800);

/// Where a run is that has not ended, or is stuck. When it is serialized, times are in RFC 3339.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunProgress {
    /// The steps that the run is at, in the order of its report, with each fan-out and loop around them. For a stuck run,
    /// these are the steps and undos that have failed. There are at most 100.
    pub steps: Vec<StepProgress>,
    /// How many more such steps there are.
    pub steps_omitted: usize,
    /// Whether the run has failed or was cancelled before its point of no return, and so is to be undone.
    pub is_rolling_back: bool,
    /// Whether the run is past its point of no return.
    pub is_past_commit: bool,
    /// The cancellation that was asked for, if that has yet to end the run.
    pub cancellation: Option<Cancellation>,
    /// The writes of a stuck run whose outcomes are unknown. There are at most 100.
    pub in_doubt: Vec<Doubt>,
    /// How many more such writes there are.
    pub in_doubt_omitted: usize,
}

/// A step that a run is at. It prints as a clause, such as `` `pay` is retried at … ``.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepProgress {
    /// The step's path.
    pub name: String,
    /// Whether this is about the step's work, its fallback or its undo.
    pub part: StepPart,
    /// What that is doing.
    pub state: StepState,
    /// When it began.
    #[serde(with = "format::optional_timestamp")]
    pub since: Option<SystemTime>,
    /// The signal that the step waits for.
    pub signal: Option<String>,
    /// When a wait is over or times out, or when a loop's next round begins.
    #[serde(with = "format::optional_timestamp")]
    pub until: Option<SystemTime>,
    /// The number of the attempt that is in flight, or else of the last one. It is 0 if there has been none.
    pub attempt: u32,
    /// Why the last attempt that failed did so.
    pub last_error: Option<ErrorReport>,
    /// When the next attempt is made, while the step pauses.
    #[serde(with = "format::optional_timestamp")]
    pub next_retry: Option<SystemTime>,
    /// How far the step has got, if it is a fan-out.
    pub items: Option<ItemCounts>,
    /// How many rounds have begun, if the step is a loop.
    pub rounds: Option<u32>,
}

/// How far a fan-out has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ItemCounts {
    /// The length of the list. While the fan-out is being undone, this counts only the items that have taken effect.
    pub total: usize,
    /// How many items have ended, or have been undone.
    pub done: usize,
    /// How many of those failed or degraded.
    pub failed: usize,
}

/// A cancellation that has yet to end its run. It prints as a clause.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cancellation {
    /// The first 20 writes that must end first, since they are in flight or may have been applied.
    pub waits_for: Vec<String>,
}

/// A write of a stuck run that may have been applied. It prints as its name, such as ``the undo of `charge` ``.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Doubt {
    /// The step's path.
    pub step: String,
    /// Which of the step's writes this is.
    pub part: StepPart,
    /// The name by which to resolve it: the step's path, with `/undo`, `/fallback` or `/work` where that is needed.
    pub resolve_as: String,
    /// The idempotency key that the write was sent with.
    pub idempotency_key: String,
    /// Whether a retry of the run would send the write again. It does not if the step is to be undone instead.
    pub is_resent_by_retry: bool,
    /// Whether the write's own policy allows sending it again.
    pub is_repeatable: bool,
    /// How the write ended, unless it was cut off.
    pub error: Option<ErrorReport>,
}

impl RunProgress {
    /// Counts a doubt, and asks for it only if it is shown.
    pub(crate) fn add_doubt(&mut self, doubt: impl FnOnce() -> Doubt) {
        if self.in_doubt.len() < MAX_SHOWN {
            self.in_doubt.push(doubt());
        } else {
            self.in_doubt_omitted += 1;
        }
    }
}

/// The time that comes `after` a run's start, in whole microseconds, or `None` if RFC 3339 cannot write it.
pub(crate) fn wall_time(started_at: SystemTime, after: Duration) -> Option<SystemTime> {
    let since_epoch = started_at.duration_since(SystemTime::UNIX_EPOCH).ok()?.checked_add(after)?;
    let since_epoch = Duration::new(since_epoch.as_secs(), since_epoch.subsec_micros() * 1000);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch).filter(|_| since_epoch < LATEST_TIME)
}

impl StepProgress {
    pub(crate) fn new(name: String, part: StepPart, state: StepState) -> Self {
        Self {
            name,
            part,
            state,
            since: None,
            signal: None,
            until: None,
            attempt: 0,
            last_error: None,
            next_retry: None,
            items: None,
            rounds: None,
        }
    }

    /// What the step is doing, without its name: `waits for the signal …`.
    pub fn describe(&self) -> String {
        let at = |word, time: Option<SystemTime>| {
            time.map_or_else(String::new, |time| format!(" {word} {}", format_rfc3339_seconds(time)))
        };
        let mut text = match (self.state, self.items, self.rounds, &self.signal) {
            (_, Some(ItemCounts { total, done, failed: 0 }), ..) => {
                format!("has done {done} of {total} items")
            }
            (_, Some(ItemCounts { total, done, failed }), ..) => {
                format!("has done {done} of {total} items, of which {failed} failed")
            }
            (StepState::Waiting, _, Some(rounds), _) => {
                format!("begins round {}{}", u64::from(rounds) + 1, at("at", self.until))
            }
            (_, _, Some(rounds), _) => format!("is in round {}", rounds.max(1)),
            (StepState::Waiting, _, _, Some(name)) => {
                format!("waits for the signal `{name}`{}", at("until", self.until))
            }
            (StepState::Waiting, ..) => format!("waits{}", at("until", self.until)),
            (StepState::Retrying, ..) => {
                format!("makes attempt {}{}", u64::from(self.attempt) + 1, at("at", self.next_retry))
            }
            (StepState::Running, ..) if self.attempt > 1 => format!("is at attempt {}", self.attempt),
            (StepState::Running, ..) => "is running".to_owned(),
            (StepState::Queued, ..) => "is queued".to_owned(),
            (StepState::Failed, ..) => "has failed".to_owned(),
        };
        if let Some(error) = &self.last_error {
            text += if self.state == StepState::Failed { ": " } else { "; the last error was: " };
            text += &error.message;
        }
        text
    }
}

/// How a sentence names one part of a step.
fn name_of_part(step: &str, part: StepPart) -> String {
    match part {
        StepPart::Work => format!("`{step}`"),
        StepPart::Fallback | StepPart::Undo => format!("the {part} of `{step}`"),
    }
}

impl fmt::Display for StepProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", name_of_part(&self.name, self.part), self.describe())
    }
}

impl fmt::Display for Cancellation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.waits_for[..] {
            [] => f.write_str("the run is being cancelled"),
            writes => write!(f, "the cancellation waits for `{}` to end", writes.join("`, `")),
        }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name_of_part(&self.step, self.part))
    }
}
