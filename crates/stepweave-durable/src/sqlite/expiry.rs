//! Deletes the runs whose retention is over, and the definitions that no run needs any more.
//!
//! A sweep is a series of small batches, each of which shares a commit with whatever else is pending. After a batch it
//! pauses for as long as that commit took, so that a million expired runs delay no commit by more than one batch.

use std::time::{Duration, Instant};

use super::columns::{RunNumber, is_resumable_sql, to_micros};
use super::transaction::Transaction;

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MIN_SWEEP_INTERVAL: Duration = Duration::from_millis(100);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const MIN_BATCH: usize = 16;
/// Each run that is deleted adds a page or two to the commit.
const MAX_BATCH: usize = 128;
/// A batch ends early if its pages have to come from the disk.
const BATCH_TIME: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// Says when the next batch is due.
pub(super) struct Sweeper {
    retention: Duration,
    pub due_at: Instant,
    /// While a sweep is under way, how many runs have been submitted since its last batch. The next one deletes that many
    /// more, so that the sweep keeps up with any load.
    submitted: Option<usize>,
}

/// A batch that has been deleted, in a transaction that may yet fail.
pub(super) struct Swept {
    began: Instant,
    pub has_more: bool,
}

impl Sweeper {
    pub fn new(retention: Option<Duration>) -> Self {
        Self { retention: retention.unwrap_or(DEFAULT_RETENTION), due_at: Instant::now(), submitted: None }
    }

    pub fn is_due(&self) -> bool {
        self.due_at <= Instant::now()
    }

    pub fn note_submission(&mut self) {
        self.submitted = self.submitted.map(|runs| runs + 1);
    }

    pub fn after_commit(&mut self, Swept { began, has_more }: Swept) {
        let pause = match has_more {
            true => began.elapsed().min(MAX_PAUSE),
            false => self.retention.clamp(MIN_SWEEP_INTERVAL, MAX_SWEEP_INTERVAL),
        };
        self.due_at = Instant::now() + pause;
        self.submitted = has_more.then_some(0);
    }
}

impl Transaction<'_> {
    /// Deletes one batch of the runs whose retention is over, oldest first.
    pub fn delete_expired(&mut self, sweeper: &Sweeper) -> rusqlite::Result<Swept> {
        let began = Instant::now();
        let cutoff = self.now.checked_sub(sweeper.retention).map_or(0, to_micros);
        let extra = sweeper.submitted.unwrap_or(0);
        let sql = "SELECT number FROM runs INDEXED BY runs_by_expiry
                   WHERE ended_at IS NOT NULL AND status != 'stuck' AND ended_at < ? ORDER BY ended_at LIMIT ?";
        let expired: Vec<RunNumber> = self
            .db
            .prepare_cached(sql)?
            .query_map([cutoff, (MAX_BATCH + extra + 1) as i64], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for (deleted, run) in expired.iter().enumerate() {
            if deleted == MAX_BATCH + extra || (deleted >= MIN_BATCH + extra && began.elapsed() > BATCH_TIME)
            {
                return Ok(Swept { began, has_more: true });
            }
            self.unindex(*run)?;
            self.execute("DELETE FROM runs WHERE number = ?", [run])?;
            self.execute("DELETE FROM signals WHERE run = ?", [run])?;
        }
        // Until all runs are indexed, `run_counts` does not know every definition that is in use.
        if !expired.is_empty() && self.unindexed_up_to == 0 {
            self.save_counts()?;
            let in_use = format!("SELECT definition FROM run_counts WHERE {}", is_resumable_sql());
            self.execute(&format!("DELETE FROM definitions WHERE hash NOT IN ({in_use})"), [])?;
        }
        Ok(Swept { began, has_more: false })
    }
}
