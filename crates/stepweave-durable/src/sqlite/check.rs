//! Checks all of a store that is not in use: SQLite's pages and indexes, and then what the store keeps in them.

use std::path::Path;

use rusqlite::Connection;
use serde::de::IgnoredAny;

use super::file::{self, OpenError};
use crate::error::StoreError;
use crate::status::RUN_STATUSES;

/// Each statement selects the id of a run that has the fault beside it.
const FAULTS_OF_ANY_VERSION: &[(&str, &str)] = &[
    (
        "SELECT id FROM runs WHERE (status IN ('queued', 'running')) != (turn IS NOT NULL)",
        "its status disagrees with its queue",
    ),
    (
        "SELECT id FROM runs WHERE status IN ('queued', 'running', 'waiting', 'stuck')
             AND (input IS NULL OR definition NOT IN (SELECT hash FROM definitions))",
        "its input or its flow's definition is missing",
    ),
];

const FAULTS_OF_VERSION_2: &[(&str, &str)] = &[
    (
        "SELECT id FROM runs WHERE (status = 'waiting') != (number IN (SELECT run FROM parked))",
        "its status disagrees with its wake time",
    ),
    (
        "SELECT id FROM runs WHERE number > (SELECT unindexed_up_to FROM index_progress) AND NOT (
             EXISTS (SELECT 1 FROM listing WHERE (status, flow, run, submitted_at)
                 = (runs.status, runs.flow, number, runs.submitted_at))
             AND EXISTS (SELECT 1 FROM run_counts WHERE (status, flow, block, definition)
                 = (runs.status, runs.flow, number >> 14, runs.definition) AND submitted_at BETWEEN earliest AND latest)
             AND EXISTS (SELECT 1 FROM request_ids WHERE block = number >> 14 AND run = number
                 AND request_id = (SELECT request_id FROM own_request_ids WHERE run = runs.number))
             AND (freed_key IS NULL OR EXISTS (SELECT 1 FROM freed_keys WHERE (key, flow, caller_hash, run)
                 = (freed_key, runs.flow, runs.caller_hash, number))))",
        "an index lacks it",
    ),
];

/// Whether the tables that stand in for indexes have no more than the runs that [`FAULTS_OF_VERSION_2`] looks for.
const COUNTS_AGREE: &str = "
    SELECT (SELECT count(*) FROM listing) = indexed AND (SELECT coalesce(sum(runs), 0) FROM run_counts) = indexed
        AND NOT EXISTS (SELECT status, flow, run >> 14, count(*) FROM listing GROUP BY 1, 2, 3
                        EXCEPT SELECT status, flow, block, sum(runs) FROM run_counts GROUP BY 1, 2, 3)
    FROM (SELECT count(*) AS indexed FROM runs WHERE number > (SELECT unindexed_up_to FROM index_progress))";

/// Returns how many runs the store has. This blocks.
pub(crate) fn check_file(path: &Path) -> Result<u64, StoreError> {
    let checked = file::inspect(path).and_then(|opened| check(&opened.db, opened.version));
    checked.map_err(|error| error.about("check", path))
}

fn check(db: &Connection, version: usize) -> Result<u64, OpenError> {
    // Comparing the indexes with their tables visits their pages in no order.
    db.pragma_update(None, "cache_size", -65_536)?;
    file::check_pages(db, "integrity_check")?;
    let runs = check_rows(db)?;
    check_journals(db)?;
    let later_faults = if version >= 2 { FAULTS_OF_VERSION_2 } else { &[] };
    for (sql, fault) in FAULTS_OF_ANY_VERSION.iter().chain(later_faults) {
        if let Some(row) = db.prepare(sql)?.query([])?.next()? {
            return Err(fault_of(&row.get::<_, String>(0)?, fault));
        }
    }
    if version >= 2 && !db.query_row(COUNTS_AGREE, [], |row| row.get(0))? {
        return Err(file::damaged("its counts of runs are wrong"));
    }
    Ok(runs)
}

fn check_rows(db: &Connection) -> Result<u64, OpenError> {
    let mut statement =
        db.prepare("SELECT id, status, trace, error, report, output, response, input FROM runs")?;
    let mut rows = statement.query([])?;
    let mut runs = 0;
    while let Some(row) = rows.next()? {
        let (id, status): (String, String) = (row.get(0)?, row.get(1)?);
        if stepweave::RunId::parse(&id).is_none()
            || !RUN_STATUSES.iter().any(|known| known.as_str() == status)
        {
            return Err(fault_of(&id, "its id or its status cannot be read"));
        }
        // Only a run's program knows the form of the last three. No form has a zero byte, which a lost page is full of.
        let columns = ["trace", "error", "report", "output", "response", "input"];
        for (index, name) in columns.into_iter().enumerate() {
            let is_sound = |text: &str| if index < 3 { is_json(text) } else { !text.contains('\0') };
            if !row.get_ref(index + 2)?.as_str_or_null().is_ok_and(|text| text.is_none_or(is_sound)) {
                return Err(fault_of(&id, &format!("its {name} cannot be read")));
            }
        }
        runs += 1;
    }
    Ok(runs)
}

fn check_journals(db: &Connection) -> Result<(), OpenError> {
    let mut statement = db.prepare("SELECT id, entries FROM journal CROSS JOIN runs ON number = run")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        if !row.get_ref(1)?.as_str().is_ok_and(|entries| entries.lines().all(is_json)) {
            return Err(fault_of(&row.get::<_, String>(0)?, "its journal cannot be read"));
        }
    }
    Ok(())
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn fault_of(id: &str, fault: &str) -> OpenError {
    file::damaged(format!("run {}: {fault}", id.escape_debug()))
}
