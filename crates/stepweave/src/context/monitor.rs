//! Lets another task look at a run in memory. Only the run's own task has its state, so that task is asked.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{self, Waker};

use tokio::sync::oneshot;

use crate::report::Snapshot;

/// Looks at one run in memory. Clones look at the same run.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Requests>>);

#[derive(Default)]
struct Requests {
    replies: Vec<oneshot::Sender<Snapshot>>,
    run: Option<Waker>,
    has_run_ended: bool,
}

impl Monitor {
    /// Makes a monitor that has no run yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The run as it is when it is next polled, or `None` once it has ended or has been dropped.
    pub async fn snapshot(&self) -> Option<Snapshot> {
        let (reply, replied) = oneshot::channel();
        let run = {
            let mut requests = self.requests();
            if requests.has_run_ended {
                return None;
            }
            requests.replies.retain(|reply| !reply.is_closed());
            requests.replies.push(reply);
            requests.run.take()
        };
        if let Some(run) = run {
            run.wake();
        }
        replied.await.ok()
    }

    fn requests(&self) -> MutexGuard<'_, Requests> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The run's side of a [`Monitor`].
pub(crate) struct Monitored(pub Monitor);

impl Monitored {
    /// Answers those who have asked, and has the task woken when another does.
    pub fn serve(&self, cx: &task::Context<'_>, snapshot: impl FnOnce() -> Snapshot) {
        let replies = {
            let mut requests = self.0.requests();
            requests.run = Some(cx.waker().clone());
            std::mem::take(&mut requests.replies)
        };
        if !replies.is_empty() {
            let snapshot = snapshot();
            for reply in replies {
                let _ = reply.send(snapshot.clone());
            }
        }
    }

    pub fn close(&self) {
        *self.0.requests() = Requests { has_run_ended: true, ..Requests::default() };
    }
}

impl Drop for Monitored {
    fn drop(&mut self) {
        self.close();
    }
}
