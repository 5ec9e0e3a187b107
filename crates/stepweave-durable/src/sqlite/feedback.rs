//! What the writer tells a running run: how much of what it sent is on disk, which signals have come, and whether
//! it is cancelled.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll};

use futures_util::task::AtomicWaker;
use stepweave::unstable::journal::Signal;
use stepweave::unstable::memory::Reservation;

use super::inspect::SnapshotSource;
use super::outbox::Outbox;
use super::snapshot_requests::SnapshotRequests;

#[derive(Default)]
pub(super) struct Feedback {
    pub snapshot_requests: SnapshotRequests,
    saved_entries: AtomicUsize,
    saved_signal_changes: AtomicUsize,
    has_failed_to_save: AtomicBool,
    has_postponed_timeouts: AtomicBool,
    is_position_noted: AtomicBool,
    /// How many times the run has been asked to cancel since its task began.
    cancels: AtomicUsize,
    signals: Mutex<VecDeque<Signal>>,
    /// The memory of what the writer has been sent, each with the count of saved entries at which it is given back.
    unsaved: Mutex<VecDeque<(usize, Reservation)>>,
    waker: AtomicWaker,
}

/// How many entries and signal changes a run has made since its task began.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub entries: usize,
    pub signal_changes: usize,
}

/// The writer's side.
impl Feedback {
    pub fn deliver(&self, signal: Signal) {
        self.signals().push_back(signal);
        self.waker.wake();
    }

    /// The signals of the same commit must be delivered first.
    pub fn set_saved(&self, counts: Counts, outbox: &mut Outbox) {
        self.unsaved().retain(|&(entries, _)| entries > counts.entries);
        self.saved_entries.store(counts.entries, Ordering::Release);
        self.saved_signal_changes.store(counts.signal_changes, Ordering::Release);
        if let Some(run) = self.waker.take() {
            outbox.wake(run);
        }
    }

    pub fn cancel(&self) {
        self.cancels.fetch_add(1, Ordering::Release);
        self.waker.wake();
    }

    pub fn ask_to_show(&self) -> SnapshotSource {
        let (snapshot, position) = self.snapshot_requests.add();
        self.waker.wake();
        SnapshotSource::Asked { snapshot, position }
    }

    pub fn cancels(&self) -> usize {
        self.cancels.load(Ordering::Acquire)
    }

    pub fn set_failed_to_save(&self) {
        self.has_failed_to_save.store(true, Ordering::Relaxed);
    }

    /// This must come before the same commit's [`set_saved`](Self::set_saved).
    pub fn set_postponed_timeouts(&self) {
        self.has_postponed_timeouts.store(true, Ordering::Release);
    }

    pub fn set_position_noted(&self) {
        self.is_position_noted.store(true, Ordering::Release);
        self.waker.wake();
    }

    fn unsaved(&self) -> MutexGuard<'_, VecDeque<(usize, Reservation)>> {
        self.unsaved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn signals(&self) -> MutexGuard<'_, VecDeque<Signal>> {
        self.signals.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The run's side.
impl Feedback {
    pub fn saved_entries(&self, cx: &task::Context<'_>) -> usize {
        self.waker.register(cx.waker());
        self.saved_entries.load(Ordering::Acquire)
    }

    /// Keeps a reservation until this many entries are saved, or the writer is done with the run.
    pub fn hold_until_saved(&self, entries: usize, reservation: Reservation) {
        self.unsaved().push_back((entries, reservation));
    }

    pub fn poll_cancels(&self, cx: &task::Context<'_>) -> usize {
        self.waker.register(cx.waker());
        self.cancels()
    }

    /// Gives `None` once this many changes are saved, and every signal that was accepted before them has been taken.
    pub fn poll_signal(&self, cx: &task::Context<'_>, changes: usize) -> Poll<Option<Signal>> {
        self.waker.register(cx.waker());
        // The count is read first. Otherwise a signal could be delivered and counted between the two reads.
        let is_settled = self.saved_signal_changes.load(Ordering::Acquire) == changes;
        match self.signals().pop_front() {
            None if !is_settled => Poll::Pending,
            signal => Poll::Ready(signal),
        }
    }

    pub fn take_postponed_timeouts(&self) -> bool {
        self.has_postponed_timeouts.swap(false, Ordering::AcqRel)
    }

    pub fn poll_position_noted(&self, cx: &task::Context<'_>) -> Poll<()> {
        self.waker.register(cx.waker());
        if self.is_position_noted.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub fn take_failed_to_save(&self) -> bool {
        self.has_failed_to_save.load(Ordering::Relaxed)
            && self.has_failed_to_save.swap(false, Ordering::Relaxed)
    }
}
