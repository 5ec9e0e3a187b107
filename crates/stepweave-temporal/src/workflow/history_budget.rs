//! Keeps a history within Temporal's limits of 51,200 events and 50 MiB.
//!
//! Temporal ends a workflow that passes either, with nothing undone. So an activity begins only if there is space
//! for the largest results that it and all the others in flight could give, and for undoing what has been done.

use crate::format::{LARGEST_PAYLOAD, RunMemo, WorkflowInput, size_of};

#[derive(Clone, Copy, Default)]
pub struct HistorySize {
    pub events: usize,
    pub bytes: usize,
}

impl HistorySize {
    /// Whether this is as large as `other` by either measure.
    pub fn reaches(self, other: Self) -> bool {
        self.events >= other.events || self.bytes >= other.bytes
    }

    pub fn less(self, other: Self) -> Self {
        Self {
            events: self.events.saturating_sub(other.events),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }

    pub fn percent(self, percent: usize) -> Self {
        Self { events: self.events * percent / 100, bytes: self.bytes / 100 * percent }
    }
}

/// Ordinary steps stop here, which leaves the rest for undos, `on_failure` steps and the conclusion.
const FORWARD_LIMIT: HistorySize = HistorySize { events: 45_000, bytes: 40 << 20 };
const CLEANUP_LIMIT: HistorySize = HistorySize { events: 50_000, bytes: 47 << 20 };
/// An activity adds three events, and the workflow task after it three more. The bytes are without its payloads.
const ACTIVITY: HistorySize = HistorySize { events: 6, bytes: 1500 };
/// The events that publish a status and a memo, without the memo itself.
const UPSERT_BYTES: usize = 600;
const TYPICAL_UNDO_PAYLOADS: usize = 1000;
/// How many bytes of journal may be inlined in one activity's input, and in all of a run's together.
const MAX_INLINED_IN_ONE: usize = 24 << 10;
const MAX_INLINED_IN_ALL: usize = 512 << 10;

pub struct HistoryBudget {
    /// An estimate of the history's size so far.
    bytes: usize,
    inlined_bytes: usize,
    input_bytes: usize,
}

/// What a history holds, and what it must keep space for.
#[derive(Clone, Copy)]
pub struct Usage {
    pub events: u32,
    pub activities_in_flight: usize,
    pub undos_owed: usize,
    /// The next activities are part of ending the run, and may use the space that was kept for that.
    pub is_cleanup: bool,
}

impl HistoryBudget {
    pub fn new(input: &WorkflowInput) -> Self {
        let input_bytes = size_of(input);
        Self { bytes: input_bytes, inlined_bytes: 0, input_bytes }
    }

    /// The size of a history that has this many events.
    pub fn size(&self, events: u32) -> HistorySize {
        HistorySize { events: events as usize, bytes: self.bytes }
    }

    /// About how much memory the workflow holds: its input, its journal, its signals and the SDK's notes of its activities.
    pub fn bytes_in_memory(&self) -> usize {
        self.bytes.saturating_sub(self.inlined_bytes) + self.input_bytes
    }

    pub fn add_activity(&mut self, input_bytes: usize) {
        self.bytes += ACTIVITY.bytes + input_bytes;
    }

    pub fn add_result(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// Only the memos of parking and waking are counted. The others are few, and version 1 did not count them.
    pub fn add_memo(&mut self, memo: &RunMemo) {
        self.bytes += UPSERT_BYTES + size_of(memo);
    }

    /// Whether an activity's input may inline this many bytes. If so, they are counted.
    pub fn try_inline(&mut self, bytes: usize) -> bool {
        let fits = bytes <= MAX_INLINED_IN_ONE && self.inlined_bytes + bytes <= MAX_INLINED_IN_ALL;
        if fits {
            self.inlined_bytes += bytes;
        }
        fits
    }

    /// How many more activities with small results fit, one after another.
    pub fn activities_left(&self, usage: Usage) -> usize {
        let (limit, undos) =
            if usage.is_cleanup { (CLEANUP_LIMIT, 0) } else { (FORWARD_LIMIT, usage.undos_owed) };
        let events = usage.events as usize + (usage.activities_in_flight + undos) * ACTIVITY.events;
        let bytes = self.bytes
            + (usage.activities_in_flight + 1) * LARGEST_PAYLOAD
            + undos * (ACTIVITY.bytes + TYPICAL_UNDO_PAYLOADS);
        if bytes > limit.bytes { 0 } else { limit.events.saturating_sub(events) / ACTIVITY.events }
    }

    /// Whether a history that has this many events has space for a signal.
    pub fn allows_signal(&self, events: u32) -> bool {
        !self.size(events).reaches(FORWARD_LIMIT)
    }

    /// What resolutions may add to a stuck run's history of this many events, and still leave space for an activity.
    pub fn room_for_resolutions(&self, events: u32) -> HistorySize {
        let activity = HistorySize { events: ACTIVITY.events, bytes: LARGEST_PAYLOAD };
        CLEANUP_LIMIT.less(self.size(events)).less(activity)
    }

    /// Whether a stuck run whose history has this many events has space for another activity.
    pub fn allows_retry(&self, events: u32) -> bool {
        self.activities_left(Usage { events, activities_in_flight: 0, undos_owed: 0, is_cleanup: true }) > 0
    }
}
