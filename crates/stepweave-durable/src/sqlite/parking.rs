//! Parks a run whose live steps all wait, and makes it due when something happens to it.
//!
//! A parked run is only a row with a wake time. No wake-up is lost, because:
//!
//! 1. A signal or a cancellation that comes once the run is parked sets its wake time to the present.
//! 2. One that came earlier may have missed the run's task, so the transaction that parks the run looks for both.

use std::time::Duration;

use rusqlite::params;

use super::columns::{NEVER, RunNumber, to_json, to_micros};
use super::transaction::{ClaimedRun, Transaction};
use crate::status::RunStatus;
use crate::stored::MAX_LISTED_SIGNALS;

impl Transaction<'_> {
    /// Takes a run out of its slot and its queue. `wake_after` counts from when the run first began.
    pub fn park(
        &mut self,
        claimed: &ClaimedRun,
        wake_after: Option<Duration>,
        signals: &[String],
    ) -> rusqlite::Result<()> {
        let ClaimedRun { run, id, flow } = claimed;
        self.index_status(*run, RunStatus::Waiting)?;
        let sql = "UPDATE runs SET status = 'waiting', turn = NULL WHERE number = ? RETURNING started_at, cancel_wanted";
        let (started_at, cancel_wanted): (i64, bool) =
            self.db.prepare_cached(sql)?.query_row([run], |row| row.try_into())?;
        // The time is rounded up, since a run that woke early would have to wait out the rest in its task.
        let micros = wake_after.and_then(|time| i64::try_from(time.as_nanos().div_ceil(1000)).ok());
        let wake_at = micros.map_or(NEVER, |micros| started_at.saturating_add(micros));
        let listed = &signals[..signals.len().min(MAX_LISTED_SIGNALS)];
        self.execute(
            "INSERT INTO parked VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            params![run, flow, wake_at, self.process, to_json(&listed)],
        )?;
        let queue = self.queues.queue_mut(flow);
        queue.unfinished -= 1;
        queue.running -= 1;
        queue.parked += 1;
        self.note_wake_time(flow, wake_at);
        if cancel_wanted || self.has_any_signal(*run, signals)? {
            self.make_due(*run, flow)?;
        }
        self.effects.stopped.push(*id);
        Ok(())
    }

    /// Makes a parked run due. It starts once its flow has a free slot.
    pub fn make_due(&mut self, run: RunNumber, flow: &str) -> rusqlite::Result<()> {
        let now = to_micros(self.now);
        self.execute(
            "UPDATE parked SET wake_at = min(wake_at, ?), signals = '[]' WHERE run = ?",
            [now, run],
        )?;
        self.note_wake_time(flow, now);
        Ok(())
    }

    /// Lets this process wake a parked run, although the store was opened with `recover(false)`.
    pub fn adopt_parked(&mut self, run: RunNumber, flow: &str) -> rusqlite::Result<()> {
        let sql = "UPDATE parked SET process = ? WHERE run = ? RETURNING wake_at";
        let wake_at = self.db.prepare_cached(sql)?.query_row([self.process, run], |row| row.get(0))?;
        self.note_wake_time(flow, wake_at);
        Ok(())
    }

    fn note_wake_time(&mut self, flow: &str, wake_at: i64) {
        let queue = self.queues.queue_mut(flow);
        queue.next_wake = queue.next_wake.min(wake_at);
    }
}
