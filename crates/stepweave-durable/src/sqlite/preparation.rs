//! Gets a run ready to execute: finds its program, and reads its journal.
//!
//! Either can fail for reasons that are not the run's. The disk may fail a read, or another run may have used up the
//! address space, which makes compiling a file panic. The run has done nothing yet, so it waits and tries again.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use stepweave::RunId;
use stepweave::unstable::heavy::move_once;
use stepweave::unstable::memory::Account;

use super::columns::RunNumber;
use super::feedback::Feedback;
use super::load::{Loaded, RunRow};
use super::readers::Readers;
use crate::program::{Program, Programs, ResumeError};

/// A flow's files are compiled again after a restart or a reload, which takes milliseconds from this many bytes on.
const LARGE_DEFINITION: usize = 16 << 10;
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// A failure that lasts this long needs an operator, so the run is stuck.
const GIVE_UP_AFTER: Duration = Duration::from_secs(600);

pub(super) struct Preparation {
    pub run: RunNumber,
    pub id: RunId,
    pub readers: Readers,
    pub programs: Arc<Programs>,
    pub account: Account,
    pub feedback: Arc<Feedback>,
}

pub(super) struct Prepared {
    pub row: RunRow,
    pub program: Arc<dyn Program>,
    pub loaded: Loaded,
}

impl Preparation {
    /// `row` is what the writer has read, or failed to read.
    pub async fn prepare(self, mut row: Result<RunRow, ResumeError>) -> Result<Prepared, ResumeError> {
        let mut waited = Duration::ZERO;
        loop {
            let attempt = AssertUnwindSafe(async { self.try_prepare(row?).await }).catch_unwind().await;
            let error = match attempt.unwrap_or(Err(ResumeError::Panicked)) {
                Ok(prepared) => return Ok(prepared),
                Err(error) => error,
            };
            let Some(pause) = pause_after(&error, waited) else { return Err(error) };
            if waited.is_zero() {
                tracing::warn!(
                    target: "stepweave::store",
                    run_id = %self.id,
                    error = error.to_string(),
                    "a run cannot be loaded just now, and will be tried again"
                );
            }
            tokio::time::sleep(pause).await;
            waited += pause;
            row = RunRow::read_again(&self.readers, self.run, self.account.clone()).await;
            if row.as_ref().is_ok_and(|row| row.cancel_wanted) {
                self.feedback.cancel();
            }
        }
    }

    async fn try_prepare(&self, mut row: RunRow) -> Result<Prepared, ResumeError> {
        if row.definition.text.len() > LARGE_DEFINITION {
            move_once().await;
        }
        let program = self.programs.find(&row.definition)?;
        let loaded = row.load(&self.readers).await?;
        Ok(Prepared { row, program, loaded })
    }
}

/// The pause before the next attempt, if one may help.
fn pause_after(error: &ResumeError, waited: Duration) -> Option<Duration> {
    let may_pass = matches!(error, ResumeError::Unavailable(_) | ResumeError::Panicked);
    (may_pass && waited < GIVE_UP_AFTER).then(|| waited.clamp(MIN_PAUSE, MAX_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_that_may_pass_is_tried_again_and_for_ten_minutes() {
        let total_pause = |error: ResumeError| {
            let waits = std::iter::successors(Some(Duration::ZERO), |&waited| {
                Some(waited + pause_after(&error, waited)?)
            });
            waits.last().unwrap().as_secs() / 60
        };
        assert_eq!(total_pause(ResumeError::Panicked), 10);
        assert_eq!(total_pause(ResumeError::Unavailable(String::new())), 10);
        assert_eq!(pause_after(&ResumeError::Damaged(String::new()), Duration::ZERO), None);
        assert_eq!(pause_after(&ResumeError::NotDeployed(String::new()), Duration::ZERO), None);
    }
}
