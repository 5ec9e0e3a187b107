//! Waits a little after an action, to say what came of it.

use std::time::Duration;

use stepweave::RunId;
use stepweave_durable::RunStatus;
use tokio::time::{Instant, sleep, timeout_at};

use super::api::{Api, StoredRun};
use crate::exit::Exit;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// A poll that begins just before the deadline gets this long to be answered.
const LAST_POLL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Watch {
    deadline: Instant,
    /// The operator gave `--wait`, and so wants the runs' ends. Otherwise it is enough that a run waits again.
    needs_end: bool,
}

impl Watch {
    /// `wait` is the value of `--wait`.
    pub fn start(wait: Option<Duration>, default: Duration) -> Self {
        Self {
            deadline: Instant::now() + wait.unwrap_or(default),
            needs_end: wait.is_some_and(|wait| !wait.is_zero()),
        }
    }

    pub fn is_over(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Returns the run as it was last seen. The action has been taken, so a poll that fails does not fail the command.
    pub async fn follow(&self, api: &Api, id: RunId) -> Option<StoredRun> {
        let mut last_seen = None;
        let mut pause = FIRST_PAUSE;
        while !self.is_over() {
            if let Ok(Ok((run, _))) = timeout_at(self.deadline + LAST_POLL_TIMEOUT, api.run(id)).await {
                let waits_again = run.waiting.as_ref().is_some_and(|waiting| !waiting.is_due());
                if run.status.has_ended() || (waits_again && !self.needs_end) {
                    return Some(run);
                }
                last_seen = Some(run);
            }
            sleep(pause.min(self.deadline - Instant::now())).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
        last_seen
    }

    pub fn exit(&self, status: Option<RunStatus>) -> Exit {
        let is_finished = status.is_some_and(|status| status.has_ended() && status != RunStatus::Stuck);
        if self.needs_end && !is_finished { Exit::Unfinished } else { Exit::Done }
    }
}
