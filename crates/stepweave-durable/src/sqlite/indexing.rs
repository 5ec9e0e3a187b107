//! Adds the runs of a version 1 store to the tables of `v2_find.sql`, in the background and newest first.
//!
//! Each batch is one transaction, which also moves `index_progress`, so a crash loses one batch at most. A reader goes
//! over the batch first, so that the writer finds it in the system's cache and never waits for the disk.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::columns::RunNumber;
use super::damage::unreadable;
use super::readers::Readers;
use super::reply::Reply;
use super::request::{Change, Request};
use super::transaction::Transaction;
use crate::error::{StoreError, StoreErrorKind, errors};

const BATCH: i64 = 512;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The highest number of a run that may not be indexed. It is 0 once all are.
pub(super) fn unindexed_up_to(db: &Connection) -> rusqlite::Result<RunNumber> {
    db.prepare_cached("SELECT unindexed_up_to FROM index_progress")?.query_row([], |row| row.get(0))
}

/// Ends when every run is indexed, or the store is closed or found damaged.
pub(super) async fn index_old_runs(readers: Readers, requests: mpsc::Sender<Request>) {
    let started = Instant::now();
    tracing::info!(
        target: "stepweave::store",
        "the runs of an earlier release are being indexed; meanwhile searches are slow, and the gauge of stuck runs is low"
    );
    loop {
        match index_batch(&readers, &requests).await {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) if error.kind() == StoreErrorKind::Unavailable => {
                tokio::time::sleep(RETRY_PAUSE).await
            }
            Err(error) if error.kind() == StoreErrorKind::ShutDown => return,
            Err(error) => {
                let error = error.to_string();
                return tracing::error!(target: "stepweave::store", error, "the remaining runs cannot be indexed");
            }
        }
    }
    tracing::info!(target: "stepweave::store", seconds = started.elapsed().as_secs(), "all runs are indexed");
}

/// Returns whether more runs are left.
async fn index_batch(readers: &Readers, requests: &mpsc::Sender<Request>) -> Result<bool, StoreError> {
    let above = readers.read(|db| read_next_batch(db).map_err(unreadable)).await?;
    let (reply, replied) = Reply::channel();
    let _ = requests.send(Request::Change(Change::IndexRuns { above }, reply));
    replied.await.unwrap_or_else(|_| Err(errors::shut_down()))?;
    Ok(above > 0)
}

/// Reads the rows of the next batch, and returns the number below its first.
fn read_next_batch(db: &Connection) -> rusqlite::Result<RunNumber> {
    let sql = "SELECT coalesce(max(number), 0) FROM runs WHERE number <= ?";
    let last: RunNumber = db.prepare_cached(sql)?.query_row([unindexed_up_to(db)?], |row| row.get(0))?;
    let above = (last - BATCH).max(0);
    let sql = "SELECT max(trace) FROM runs WHERE number > ? AND number <= ?";
    db.prepare_cached(sql)?.query_row([above, last], |_| Ok(above))
}

impl Transaction<'_> {
    /// Does for the unindexed runs with a number over `above` what [`index_new_run`](Self::index_new_run) does for a new one.
    pub fn index_runs(&mut self, above: RunNumber) -> rusqlite::Result<()> {
        self.save_counts()?;
        let range = [above, self.unindexed_up_to];
        for sql in [
            "INSERT INTO listing SELECT status, flow, number, submitted_at FROM runs WHERE number > ? AND number <= ?",
            "INSERT INTO run_counts
                 SELECT status, flow, number >> 14, definition, count(*), min(submitted_at), max(submitted_at)
                 FROM runs NOT INDEXED WHERE number > ? AND number <= ? GROUP BY 1, 2, 3, 4
             ON CONFLICT DO UPDATE SET runs = runs + excluded.runs,
                 earliest = min(earliest, excluded.earliest), latest = max(latest, excluded.latest)",
            "INSERT OR IGNORE INTO request_ids
                 SELECT run >> 14, request_id, run, 0 FROM own_request_ids WHERE run > ? AND run <= ?",
            "UPDATE index_progress SET unindexed_up_to = min(?, ?)",
        ] {
            self.execute(sql, range)?;
        }
        self.unindexed_up_to = self.unindexed_up_to.min(above);
        self.queues.count_stuck(self.db)
    }
}
