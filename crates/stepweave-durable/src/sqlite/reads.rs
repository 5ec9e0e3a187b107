//! Reads runs out of their rows, for callers.

use rusqlite::{Connection, OptionalExtension, Row, params};
use stepweave::RunId;

use super::columns::{NEVER, RunNumber, from_micros, malformed, read_actions, read_run_id, read_status};
pub(super) use super::damage::unreadable;
use crate::backend::{Fetched, Record, RunRecord};
use crate::error::{StoreError, errors};
use crate::key::{KeyName, salted};
use crate::program::Definition;
use crate::status::{RESUMABLE_STATUSES, RunStatus};
use crate::stored::{RunSummary, Waiting, new_waiting};
use crate::trace::TraceContext;

const SUMMARY_COLUMNS: &str =
    "id, flow, status, key, submitted_at, started_at, ended_at, error, number, trace";
/// The writer leaves a run with a larger outcome to the readers.
const MAX_BYTES_ON_WRITER: i64 = 64 << 10;

const OUTCOME_BYTES: &str = "coalesce(octet_length(output), 0) + coalesce(octet_length(response), 0) + coalesce(octet_length(report), 0)";

pub(super) fn get(db: &Connection, id: RunId) -> Result<RunRecord, StoreError> {
    get_within(db, id, i64::MAX)?.ok_or_else(|| errors::not_found(id))
}

/// Like [`get`], but gives only the size of a run that has ended with so much that reading it would hold up commits.
pub(super) fn get_unless_large(db: &Connection, id: RunId) -> Result<Fetched<RunRecord>, StoreError> {
    if let Some(run) = get_within(db, id, MAX_BYTES_ON_WRITER)? {
        return Ok(Fetched::Run(run));
    }
    let sql = format!("SELECT {OUTCOME_BYTES} FROM runs WHERE id = ?");
    let found =
        db.prepare_cached(&sql).map_err(unreadable)?.query_row([id.to_string()], |row| row.get::<_, i64>(0));
    let bytes = found.optional().map_err(unreadable)?.ok_or_else(|| errors::not_found(id))?;
    Ok(Fetched::Large(usize::try_from(bytes).unwrap_or(usize::MAX)))
}

/// A run's input counts too, since the columns behind it can be found only by reading it.
fn get_within(db: &Connection, id: RunId, max_bytes: i64) -> Result<Option<RunRecord>, StoreError> {
    let sql = format!(
        "SELECT {SUMMARY_COLUMNS}, output, response, report, actions FROM runs
         WHERE id = ? AND (ended_at IS NULL OR coalesce(octet_length(input), 0) + {OUTCOME_BYTES} <= ?)"
    );
    let found =
        db.prepare_cached(&sql).map_err(unreadable)?.query_row(params![id.to_string(), max_bytes], |row| {
            let summary = read_summary(db, row)?;
            Ok(RunRecord {
                summary,
                output: row.get(10)?,
                attachment: row.get(11)?,
                report: row.get(12)?,
                actions: read_actions(row, 13)?,
            })
        });
    found.optional().map_err(unreadable)
}

pub(super) fn summary_by_number(db: &Connection, run: RunNumber) -> rusqlite::Result<RunSummary> {
    let sql = format!("SELECT {SUMMARY_COLUMNS} FROM runs WHERE number = ?");
    db.prepare_cached(&sql)?.query_row([run], |row| read_summary(db, row))
}

pub(super) fn salt(db: &Connection) -> rusqlite::Result<Vec<u8>> {
    db.prepare_cached("SELECT salt FROM store")?.query_row([], |row| row.get(0))
}

/// The run that holds a key, or else the last one that gave it up.
pub(super) fn find_by_key(
    db: &Connection,
    salt: &[u8],
    flow: &str,
    name: &KeyName,
) -> Result<Option<RunId>, StoreError> {
    let caller = salted(salt, &name.caller);
    for sql in [
        "SELECT id FROM runs WHERE flow = ? AND key = ? AND caller_hash = ?",
        "SELECT id FROM runs WHERE number = (SELECT max(run) FROM freed_keys WHERE flow = ? AND key = ? AND caller_hash = ?)",
    ] {
        let mut statement = db.prepare_cached(sql).map_err(unreadable)?;
        let found = statement.query_row(params![flow, name.text, caller], |row| read_run_id(row, 0));
        if let Some(id) = found.optional().map_err(unreadable)? {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// `None` for a run that can never go on, whose definition may have been deleted.
pub(super) fn definition(db: &Connection, id: RunId) -> Result<Option<Definition>, StoreError> {
    let sql = "SELECT status, kind, flow, text, hash FROM runs LEFT JOIN definitions ON hash = definition WHERE id = ?";
    let found = db.prepare_cached(sql).map_err(unreadable)?.query_row([id.to_string()], |row| {
        if !RESUMABLE_STATUSES.contains(&read_status(row, 0)?) {
            return Ok(None);
        }
        Ok(Some(Definition { kind: row.get(1)?, flow: row.get(2)?, text: row.get(3)?, hash: row.get(4)? }))
    });
    found.optional().map_err(unreadable)?.ok_or_else(|| errors::not_found(id))
}

pub(super) fn record(db: &Connection, name: &str) -> Result<Option<Record>, StoreError> {
    let mut statement =
        db.prepare_cached("SELECT version, text FROM records WHERE name = ?").map_err(unreadable)?;
    let found = statement.query_row([name], |row| {
        Ok(Record { version: row.get::<_, i64>(0)?.cast_unsigned(), text: row.get(1)? })
    });
    found.optional().map_err(unreadable)
}

/// The queued runs whose callers were waiting for them when an earlier process crashed.
pub(super) fn runs_of_lost_callers(db: &Connection) -> rusqlite::Result<Vec<RunId>> {
    db.prepare("SELECT id FROM waiting_callers CROSS JOIN runs ON number = run")?
        .query_map([], |row| read_run_id(row, 0))?
        .collect()
}

fn read_summary(db: &Connection, row: &Row<'_>) -> rusqlite::Result<RunSummary> {
    let status = read_status(row, 2)?;
    let waiting = if status == RunStatus::Waiting { Some(read_waiting(db, row.get(8)?)?) } else { None };
    let error = row.get_ref(7)?.as_str_or_null()?.map(serde_json::from_str).transpose();
    // A damaged trace makes its run stuck. That run must still be listed.
    let trace = serde_json::from_str::<TraceContext>(row.get_ref(9)?.as_str()?).ok();
    Ok(RunSummary {
        id: read_run_id(row, 0)?,
        flow: row.get(1)?,
        status,
        key: row.get(3)?,
        request_id: trace.as_ref().and_then(TraceContext::request_id).map(String::from),
        submitted_at: from_micros(row.get(4)?),
        started_at: row.get::<_, Option<_>>(5)?.map(from_micros),
        ended_at: row.get::<_, Option<_>>(6)?.map(from_micros),
        error: error.map_err(|error| malformed(7, error))?,
        waiting,
    })
}

fn read_waiting(db: &Connection, run: RunNumber) -> rusqlite::Result<Waiting> {
    db.prepare_cached("SELECT wake_at, signals FROM parked WHERE run = ?")?.query_row([run], |row| {
        let wake_at = row.get(0)?;
        let signals = serde_json::from_str(row.get_ref(1)?.as_str()?).map_err(|error| malformed(1, error))?;
        Ok(new_waiting((wake_at != NEVER).then(|| from_micros(wake_at)), signals))
    })
}
