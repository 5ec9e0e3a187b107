//! Deletes the runs whose retention is over, and the definitions that no run needs any more.

use std::time::Duration;

use super::columns::{RunNumber, is_resumable_and_not_parked_sql, to_micros};
use super::transaction::Transaction;

/// How many expired runs one transaction deletes, so that no transaction takes long.
const EXPIRY_BATCH: usize = 500;

impl Transaction<'_> {
    /// Deletes one batch of the runs that ended more than `retention` ago. Returns whether more may be left.
    pub fn delete_expired(&self, retention: Duration) -> rusqlite::Result<bool> {
        let cutoff = self.now.checked_sub(retention).map_or(0, to_micros);
        let sql = "DELETE FROM runs WHERE number IN (
                       SELECT number FROM runs WHERE ended_at IS NOT NULL AND status != 'stuck' AND ended_at < ? LIMIT ?)
                   RETURNING number";
        let mut statement = self.db.prepare_cached(sql)?;
        let deleted: Vec<RunNumber> = statement
            .query_map([cutoff, EXPIRY_BATCH as i64], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for run in &deleted {
            self.execute("DELETE FROM signals WHERE run = ?", [run])?;
        }
        // After the last batch, the definitions that no resumable run needs go too.
        if (1..EXPIRY_BATCH).contains(&deleted.len()) {
            self.execute("DELETE FROM parked_counts WHERE runs = 0", [])?;
            let in_use = format!(
                "SELECT definition FROM runs WHERE {} UNION SELECT definition FROM parked_counts",
                is_resumable_and_not_parked_sql()
            );
            self.execute(&format!("DELETE FROM definitions WHERE hash NOT IN ({in_use})"), [])?;
        }
        Ok(deleted.len() == EXPIRY_BATCH)
    }
}
