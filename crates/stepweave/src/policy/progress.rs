//! What a policy has learnt so far. It lives outside the policy's future, which a timeout may drop.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::Thread;
use std::time::Duration;

use crate::error::StepError;

#[derive(Debug, Default)]
pub(crate) struct Progress(Mutex<Tally>);

#[derive(Debug, Clone, Default)]
pub(crate) struct Tally {
    /// Attempts whose work really began.
    pub attempts: u32,
    pub queued: Duration,
    pub last_error: Option<StepError>,
    /// Where the work ran, if not on the thread that started it.
    pub thread: Option<Thread>,
    in_flight: u32,
    earlier_outcome_unknown: bool,
}

impl Tally {
    /// Whether work that failed or was dropped just now may have taken effect.
    pub fn outcome_unknown(&self) -> bool {
        self.earlier_outcome_unknown || self.in_flight > 0
    }
}

impl Progress {
    pub fn tally(&self) -> Tally {
        self.lock().clone()
    }

    pub(super) fn attempt_began(&self) {
        let mut tally = self.lock();
        tally.attempts += 1;
        tally.in_flight += 1;
    }

    pub(super) fn attempt_ended(&self, error: Option<&StepError>) {
        let mut tally = self.lock();
        tally.in_flight -= 1;
        if let Some(error) = error {
            tally.earlier_outcome_unknown |= error.is_outcome_unknown();
            tally.last_error = Some(error.clone());
        }
    }

    fn lock(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
