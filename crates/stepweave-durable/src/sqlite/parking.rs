//! Parks a run whose live steps all wait, and makes it due when something happens to it.
//!
//! A parked run is only a row with a wake time. No wake-up is lost, because:
//!
//! 1. A signal or a cancellation that comes once the run is parked sets its wake time to the present.
//! 2. One that came earlier may have missed the run's task, so the transaction that parks the run looks for both.

use super::columns::{RunNumber, to_micros};
use super::transaction::Transaction;

impl Transaction<'_> {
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
