//! How times, ids, statuses and JSON are written to the file's columns and read from them.

use std::error::Error;
use std::time::{Duration, SystemTime};

use rusqlite::Row;
use rusqlite::types::Type;
use stepweave::RunId;

use crate::action::ActionRecord;
use crate::status::{RESUMABLE_STATUSES, RunStatus};

/// The `number` column of `runs`, by which the other tables refer to a run.
pub(super) type RunNumber = i64;

/// The wake time of a run that has no timer.
pub(super) const NEVER: i64 = i64::MAX;

/// Times are stored as microseconds since 1970.
pub(super) fn to_micros(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_micros().try_into().unwrap_or(i64::MAX)
}

pub(super) fn from_micros(micros: i64) -> SystemTime {
    let since_epoch = Duration::from_micros(micros.try_into().unwrap_or(0));
    SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(SystemTime::UNIX_EPOCH)
}

pub(super) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the store's own records are plain data")
}

pub(super) fn read_run_id(row: &Row<'_>, column: usize) -> rusqlite::Result<RunId> {
    RunId::parse(row.get_ref(column)?.as_str()?).ok_or_else(|| malformed(column, "it is not a run's id"))
}

pub(super) fn read_status(row: &Row<'_>, column: usize) -> rusqlite::Result<RunStatus> {
    RunStatus::parse(row.get_ref(column)?.as_str()?).map_err(|error| malformed(column, error))
}

pub(super) fn read_actions(row: &Row<'_>, column: usize) -> rusqlite::Result<Vec<ActionRecord>> {
    let Some(json) = row.get_ref(column)?.as_str_or_null()? else { return Ok(Vec::new()) };
    serde_json::from_str(json).map_err(|error| malformed(column, error))
}

pub(super) fn malformed(column: usize, cause: impl Into<Box<dyn Error + Send + Sync>>) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into())
}

/// An SQL condition that holds for the [`RESUMABLE_STATUSES`].
pub(super) fn is_resumable_sql() -> String {
    format!("status IN ({})", RESUMABLE_STATUSES.map(|status| format!("'{status}'")).join(", "))
}
