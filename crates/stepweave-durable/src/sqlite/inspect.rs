//! Gathers what is needed to show a run to an operator: a snapshot from the run's own task, or else its rows.

use std::time::Duration;

use rusqlite::{Connection, params};
use stepweave::RunId;
use stepweave::unstable::journal::Entry;
use stepweave::unstable::progress::Snapshot;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::SqliteBackend;
use super::columns::RunNumber;
use super::damage::unreadable;
use super::reads;
use super::request::Request;
use crate::backend::{RunSnapshot, RunState, SavedState};
use crate::error::{StoreError, errors};
use crate::program::Definition;
use crate::status::{RESUMABLE_STATUSES, RunStatus};

/// How long a run's task has to describe it. It may be replaying a large journal, or blocked by a step.
const MAX_WAIT_FOR_TASK: Duration = Duration::from_secs(2);
/// How much of its end is read of a journal that is too large.
const TAIL_BYTES: usize = 2 << 20;

/// What the writer knows of a run that is to be shown.
pub(super) enum SnapshotSource {
    /// The run's task has been asked. It drops the sender if it stops first.
    Asked {
        snapshot: oneshot::Receiver<Snapshot>,
        position: u64,
    },
    /// The run has no task, and may be what killed an earlier process.
    Suspected,
    NoTask,
}

/// A run's rows, with their JSON still as text.
struct SavedText {
    definition: Definition,
    trace: String,
    /// Both are left out if the journal is not whole.
    input: String,
    private: Option<String>,
    parts: Vec<String>,
    is_whole: bool,
    bytes: usize,
}

impl SqliteBackend {
    pub(super) async fn read_snapshot(
        &self,
        id: RunId,
        max_journal_bytes: usize,
    ) -> Result<RunSnapshot, StoreError> {
        let (run, inspected) = self.read(move |db, _| read_from_rows(db, id)).await?;
        let (mut position_of_task, mut is_suspected) = (None, false);
        match inspected.record.summary.status {
            RunStatus::Queued | RunStatus::Running => {
                match self.request(|reply| Request::Show(run, reply)).await? {
                    SnapshotSource::Asked { snapshot, position } => {
                        match timeout(MAX_WAIT_FOR_TASK, snapshot).await {
                            Ok(Ok(snapshot)) => {
                                // The run may have left its queue since it was read.
                                let (_, inspected) = self.read(move |db, _| read_from_rows(db, id)).await?;
                                if inspected.record.summary.status == RunStatus::Running {
                                    let state = Some(RunState::Live(Box::new(snapshot)));
                                    return Ok(RunSnapshot { position, state, ..inspected });
                                }
                            }
                            Ok(Err(_)) => {}
                            Err(_) => position_of_task = Some(position),
                        }
                    }
                    SnapshotSource::Suspected => is_suspected = true,
                    SnapshotSource::NoTask => {}
                }
            }
            RunStatus::Waiting | RunStatus::Stuck => {}
            _ => return Ok(inspected),
        }
        let (mut inspected, text) = self
            .read(move |db, _| {
                let (run, inspected) = read_from_rows(db, id)?;
                let status = inspected.record.summary.status;
                let will_not_be_replayed =
                    is_suspected || (status == RunStatus::Stuck && inspected.record.report.is_none());
                let max_bytes = if will_not_be_replayed { TAIL_BYTES } else { max_journal_bytes };
                let text = RESUMABLE_STATUSES.contains(&status).then(|| read_saved(db, run, max_bytes));
                Ok((inspected, text.transpose().map_err(unreadable)?))
            })
            .await?;
        inspected.position = position_of_task.unwrap_or(inspected.position);
        if let Some(text) = text {
            let parsed = tokio::task::spawn_blocking(|| text.parse()).await;
            let mut saved = parsed.map_err(|_| errors::shut_down())??;
            if is_suspected {
                saved.is_cut = false;
                saved.incomplete =
                    Some("it may have killed an earlier process, so it is not replayed".into());
            }
            inspected.state = Some(RunState::Saved(Box::new(saved)));
        }
        Ok(inspected)
    }
}

/// The [position](RunSnapshot::position) of a run that has no task. One that has gets it from its [`SnapshotRequests`](super::snapshot_requests::SnapshotRequests).
pub(super) fn last_part(db: &Connection, run: RunNumber) -> rusqlite::Result<u64> {
    let sql = "SELECT coalesce(max(part), 0) FROM journal WHERE run = ?";
    db.prepare_cached(sql)?.query_row([run], |row| row.get(0).map(i64::cast_unsigned))
}

fn read_from_rows(db: &Connection, id: RunId) -> Result<(RunNumber, RunSnapshot), StoreError> {
    let record = reads::get(db, id)?;
    let read = || {
        let sql = "SELECT number, cancel_wanted FROM runs WHERE id = ?";
        let (run, is_cancel_wanted) =
            db.prepare_cached(sql)?.query_row([id.to_string()], |row| row.try_into())?;
        Ok((run, RunSnapshot { record, is_cancel_wanted, position: last_part(db, run)?, state: None }))
    };
    read().map_err(unreadable)
}

/// Sizes are read first, so that no more than `max_bytes` is ever loaded.
fn read_saved(db: &Connection, run: RunNumber, max_bytes: usize) -> rusqlite::Result<SavedText> {
    let size = |bytes: i64| usize::try_from(bytes).unwrap_or(usize::MAX);
    let sql = "SELECT kind, flow, text, hash, trace, coalesce(octet_length(input), 0) + coalesce(octet_length(private), 0)
               FROM runs JOIN definitions ON hash = definition WHERE number = ?";
    let (kind, flow, text, hash, trace, request_bytes) =
        db.prepare_cached(sql)?.query_row([run], |row| row.try_into())?;

    let mut statement = db
        .prepare_cached("SELECT part, octet_length(entries) FROM journal WHERE run = ? ORDER BY part DESC")?;
    let mut rows = statement.query([run])?;
    let (mut bytes, mut first_of_tail) = (0_usize, i64::MAX);
    while let Some(row) = rows.next()? {
        bytes = bytes.saturating_add(size(row.get(1)?));
        if bytes <= TAIL_BYTES {
            first_of_tail = row.get(0)?;
        }
    }
    drop(rows);
    let bytes = bytes.saturating_add(size(request_bytes));
    let is_whole = bytes <= max_bytes;

    let parts = db
        .prepare_cached("SELECT entries FROM journal WHERE run = ? AND part >= ? ORDER BY part")?
        .query_map(params![run, if is_whole { 0 } else { first_of_tail }], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    let (input, private) = if is_whole {
        db.prepare_cached("SELECT input, private FROM runs WHERE number = ?")?
            .query_row([run], |row| row.try_into())?
    } else {
        (String::new(), None)
    };
    Ok(SavedText {
        definition: Definition { kind, flow, text, hash },
        trace,
        input,
        private,
        parts,
        is_whole,
        bytes,
    })
}

impl SavedText {
    /// Of a journal that is damaged, this gives the entries before the damage.
    fn parse(self) -> Result<SavedState, StoreError> {
        let Self { definition, trace, input, private, parts, is_whole, bytes } = self;
        let trace = serde_json::from_str(&trace)
            .map_err(|error| errors::unavailable("the run cannot be read", error))?;
        let mut incomplete =
            (!is_whole).then(|| "its journal is too large to be replayed just to show it".to_owned());
        let mut entries = Vec::new();
        'parts: for part in parts {
            for line in part.lines() {
                let Ok(entry) = serde_json::from_str::<Entry>(line) else {
                    incomplete = Some("its journal is damaged, or was written by a later release".into());
                    break 'parts;
                };
                entries.push(entry);
            }
        }
        Ok(SavedState {
            definition,
            input,
            private,
            trace,
            entries,
            incomplete,
            bytes,
            is_cut: !is_whole,
            is_distributed: false,
        })
    }
}
