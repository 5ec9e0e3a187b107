//! Reads runs out of their rows, for callers.

use rusqlite::{Connection, OptionalExtension, Row, params};
use stepweave::RunId;

use super::columns::{NEVER, RunNumber, from_micros, malformed, read_run_id, read_status};
use crate::backend::{Record, RunRecord};
use crate::error::{StoreError, StoreErrorKind, errors};
use crate::key::{KeyName, salted};
use crate::program::Definition;
use crate::query::{ListRequest, Page};
use crate::status::{RESUMABLE_STATUSES, RunStatus};
use crate::stored::{RunSummary, Waiting, new_waiting};

const SUMMARY_COLUMNS: &str = "id, flow, status, key, submitted_at, started_at, ended_at, error, number";

pub(super) fn get(db: &Connection, id: RunId) -> Result<RunRecord, StoreError> {
    let sql = format!("SELECT {SUMMARY_COLUMNS}, output, response, report FROM runs WHERE id = ?");
    let found = db.prepare_cached(&sql).map_err(unreadable)?.query_row([id.to_string()], |row| {
        let summary = read_summary(db, row)?;
        Ok(RunRecord {
            summary,
            output: row.get(9)?,
            attachment: row.get(10)?,
            report: row.get(11)?,
            actions: Vec::new(),
        })
    });
    found.optional().map_err(unreadable)?.ok_or_else(|| errors::not_found(id))
}

/// A cursor is the number of the last run on its page.
pub(super) fn list(db: &Connection, request: &ListRequest) -> Result<Page, StoreError> {
    let ListRequest { flow, status, limit, after } = request;
    let before: RunNumber = match after {
        Some(cursor) => cursor.parse().map_err(|_| errors::bad_cursor())?,
        None => RunNumber::MAX,
    };
    // One condition for all cases, such as `?1 IS NULL OR flow = ?1`, would keep the indexes from being used.
    let matches = match (flow, status) {
        (None, None) => "true",
        (Some(_), None) => "flow = ?1",
        (None, Some(_)) => "status = ?2",
        // Searching by status would pass over the waiting runs of other flows, of which there may be millions.
        (Some(_), Some(RunStatus::Waiting)) => {
            "number IN (SELECT run FROM parked WHERE flow = ?1 AND run < ?3 ORDER BY run DESC LIMIT ?4)"
        }
        (Some(_), Some(_)) => "flow = ?1 AND status = ?2",
    };
    let sql = format!(
        "SELECT {SUMMARY_COLUMNS} FROM runs WHERE {matches} AND number < ?3 ORDER BY number DESC LIMIT ?4"
    );
    // One extra row shows whether there is a next page.
    let values = params![flow, status.map(RunStatus::as_str), before, *limit as i64 + 1];
    let mut statement = db.prepare_cached(&sql).map_err(unreadable)?;
    let rows = statement
        .query_map(values, |row| Ok((read_summary(db, row)?, row.get::<_, RunNumber>(8)?)))
        .map_err(unreadable)?;
    let (mut runs, numbers): (Vec<RunSummary>, Vec<RunNumber>) =
        rows.collect::<Result<_, _>>().map_err(unreadable)?;
    let next = (runs.len() > *limit).then(|| numbers[limit - 1].to_string());
    runs.truncate(*limit);
    Ok(Page { runs, next })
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
        "SELECT id FROM runs INDEXED BY runs_by_freed_key WHERE flow = ? AND freed_key = ? AND caller_hash = ?
         ORDER BY number DESC",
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
    db.prepare("SELECT id FROM runs WHERE status = 'queued' AND started_at IS NULL AND caller_waits")?
        .query_map([], |row| read_run_id(row, 0))?
        .collect()
}

fn read_summary(db: &Connection, row: &Row<'_>) -> rusqlite::Result<RunSummary> {
    let status = read_status(row, 2)?;
    let waiting = if status == RunStatus::Waiting { Some(read_waiting(db, row.get(8)?)?) } else { None };
    let error = row.get_ref(7)?.as_str_or_null()?.map(serde_json::from_str).transpose();
    Ok(RunSummary {
        id: read_run_id(row, 0)?,
        flow: row.get(1)?,
        status,
        key: row.get(3)?,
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

pub(super) fn unreadable(error: rusqlite::Error) -> StoreError {
    StoreError::new(StoreErrorKind::Unavailable, format!("the store cannot be read: {error}"))
}
