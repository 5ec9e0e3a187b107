//! The requests for a snapshot of a running run, and whether the last snapshot still says what a cancellation would do.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use stepweave::unstable::progress::Snapshot;
use tokio::sync::oneshot;

/// No snapshot still holds.
const NO_POSITION: u64 = 0;

#[derive(Default)]
pub(super) struct SnapshotRequests {
    /// Set while there are `replies`, so that a run which nobody looks at takes no lock.
    has_any: AtomicBool,
    replies: Mutex<Vec<oneshot::Sender<Snapshot>>>,
    /// The [position](crate::backend::RunSnapshot::position) of the snapshots since a cancellation last changed its effect.
    position: AtomicU64,
}

/// The writer's side.
impl SnapshotRequests {
    /// Gives the snapshot's position too. The caller must then wake the run.
    pub fn add(&self) -> (oneshot::Receiver<Snapshot>, u64) {
        // These are far above any journal's number of parts, and no two tasks get the same.
        static NEXT_POSITION: AtomicU64 = AtomicU64::new(1 << 63);
        let new = NEXT_POSITION.fetch_add(1, Ordering::Relaxed);
        let position = self.position.compare_exchange(NO_POSITION, new, Ordering::SeqCst, Ordering::SeqCst);
        let (reply, replied) = oneshot::channel();
        let mut replies = self.replies();
        replies.retain(|reply| !reply.is_closed());
        replies.push(reply);
        self.has_any.store(true, Ordering::SeqCst);
        (replied, position.map_or_else(|present| present, |_| new))
    }

    pub fn is_still_at(&self, position: u64) -> bool {
        position != NO_POSITION && self.position.load(Ordering::SeqCst) == position
    }

    fn replies(&self) -> MutexGuard<'_, Vec<oneshot::Sender<Snapshot>>> {
        self.replies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The run's side.
impl SnapshotRequests {
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::SeqCst)
    }

    pub fn show(&self, snapshot: &Snapshot) {
        let mut replies = self.replies();
        self.has_any.store(false, Ordering::SeqCst);
        for reply in replies.drain(..) {
            let _ = reply.send(snapshot.clone());
        }
    }

    pub fn invalidate(&self) {
        self.position.store(NO_POSITION, Ordering::SeqCst);
    }
}
