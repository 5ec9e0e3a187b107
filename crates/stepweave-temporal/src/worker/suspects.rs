//! Takes the actions that may be what kills their processes, one at a time, and says in their heartbeats what a death
//! would prove.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Worker;
use crate::format::{self, ActivityInput, Suspect, SuspectState};

/// A suspect that runs for longer than this no longer keeps the next one waiting.
const LONGEST_ALONE: Duration = Duration::from_secs(60);

/// One try of a suspect in this process.
pub struct Trial {
    begins_at: Instant,
    is_accompanied: AtomicBool,
}

impl Trial {
    pub fn state(&self) -> SuspectState {
        match Instant::now().checked_duration_since(self.begins_at) {
            None => SuspectState::HeldBack,
            Some(_) if self.is_accompanied.load(Ordering::Relaxed) => SuspectState::Accompanied,
            Some(elapsed) => SuspectState::Alone(elapsed.as_secs()),
        }
    }
}

impl Worker {
    pub(super) async fn poll_suspects(self: Arc<Self>) {
        let queue = format::suspect_queue(&self.client.address.task_queue);
        let mut previous = None::<Arc<Trial>>;
        while let Some((task, polled_at)) = self.next_activity(&queue).await {
            let mut begins_at = Instant::now();
            if let Ok(ActivityInput { assignment, suspect: Some(suspect), .. }) =
                format::read_first(task.input.as_ref())
            {
                let Suspect { run_id, flow, deaths, min_uptime } = suspect;
                begins_at = begins_at.max(self.started + Duration::from_secs(min_uptime));
                let what = "processes have died while they had this run's step, so it is tried apart from other such steps";
                tracing::warn!(target: "stepweave::store", flow, %run_id, step = assignment.step, deaths, "{what}");
            }
            let trial = Arc::new(Trial { begins_at, is_accompanied: AtomicBool::new(false) });
            if let Some(previous) = previous.replace(Arc::clone(&trial)) {
                previous.is_accompanied.store(true, Ordering::Relaxed);
            }
            let activity =
                self.activities.spawn(Arc::clone(&self).run_activity(task, polled_at, Some(trial)));
            let _ = timeout_at(begins_at + LONGEST_ALONE, activity).await;
        }
    }
}
