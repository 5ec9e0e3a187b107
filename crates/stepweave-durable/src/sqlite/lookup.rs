//! Keeps the tables of `v2_find.sql` in step with `runs`, in the same transaction.
//!
//! Whatever adds a run, deletes one or changes a status must come here. Triggers would see to that, but SQLite copies every
//! page that a statement with a trigger changes. Also, the counts of a whole transaction can be written at once.

use std::collections::HashMap;

use rusqlite::{OptionalExtension, Row, params};
use stepweave::RunId;

use super::columns::{RunNumber, to_micros};
use super::transaction::Transaction;
use crate::backend::NewRun;
use crate::status::RunStatus;
use crate::trace::TraceContext;

/// As in `v2_find.sql`.
pub(super) const BLOCK_BITS: u32 = 14;
/// A client that repeats a request for ever must not make the store grow, or sync, for ever.
const MAX_REPEATS: i64 = 32;

/// The changes that a transaction has yet to make to `run_counts`.
#[derive(Default)]
pub(super) struct CountChanges(HashMap<Group, CountChange>);

/// The key of a row of `run_counts`. Texts are kept as bytes, so that a damaged one cannot fail a commit.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Group {
    status: Vec<u8>,
    flow: Vec<u8>,
    block: i64,
    definition: Vec<u8>,
}

struct CountChange {
    runs: i64,
    /// The bounds of when the runs that have joined the group were submitted.
    earliest: i64,
    latest: i64,
}

impl CountChanges {
    fn of(&mut self, group: Group) -> &mut CountChange {
        self.0.entry(group).or_insert(CountChange { runs: 0, earliest: i64::MAX, latest: i64::MIN })
    }
}

impl Transaction<'_> {
    /// Call this once the run's row is added.
    pub fn index_new_run(&mut self, run: RunNumber, new: &NewRun, status: RunStatus) -> rusqlite::Result<()> {
        // A new run can have the number of an old one that has expired.
        if !self.is_indexed(run) {
            return Ok(());
        }
        let block = run >> BLOCK_BITS;
        let sql = "INSERT OR IGNORE INTO request_ids VALUES (?, ?, ?, 0)";
        self.execute(sql, params![block, new.trace.sent_request_id(), run])?;
        let (flow, definition) = (new.definition.flow.as_bytes().into(), new.definition.hash.into());
        self.list(run, Group { status: status.as_str().into(), flow, block, definition }, to_micros(self.now))
    }

    /// Call this before the run's row is given the status.
    pub fn index_status(&mut self, run: RunNumber, status: RunStatus) -> rusqlite::Result<()> {
        let Some((group, submitted_at)) = self.unlist(run)? else { return Ok(()) };
        self.list(run, Group { status: status.as_str().into(), ..group }, submitted_at)
    }

    /// Call this before the run's row gives up its key.
    pub fn index_freed_key(&self, run: RunNumber) -> rusqlite::Result<()> {
        let sql = "INSERT OR IGNORE INTO freed_keys
                   SELECT key, flow, caller_hash, number FROM runs WHERE number = ? AND key IS NOT NULL";
        self.execute(sql, [run])
    }

    /// Notes the request id of a request that repeats a key, since that id may be all that its sender can quote.
    pub fn index_repeat(&self, run: RunId, request: &TraceContext) -> rusqlite::Result<()> {
        let Some(request_id) = request.request_id() else { return Ok(()) };
        let sql = "INSERT OR IGNORE INTO request_ids SELECT number >> ?, ?, number, 1 FROM runs WHERE id = ?
                       AND (SELECT count(*) FROM request_ids INDEXED BY repeats_by_run WHERE run = number AND is_repeat) < ?";
        self.execute(sql, params![BLOCK_BITS, request_id, run.to_string(), MAX_REPEATS])
    }

    /// Call this before the run's row is deleted.
    pub fn unindex(&mut self, run: RunNumber) -> rusqlite::Result<()> {
        if self.unlist(run)?.is_some() {
            let sql = "DELETE FROM request_ids WHERE block = ?1 AND run = ?2
                           AND request_id = (SELECT request_id FROM own_request_ids WHERE run = ?2)";
            self.execute(sql, [run >> BLOCK_BITS, run])?;
        }
        // Version 1 had neither freed keys nor repeats, so these are there for all runs.
        let sql = "DELETE FROM freed_keys WHERE run = ?1 AND (key, flow, caller_hash)
                       = (SELECT freed_key, flow, caller_hash FROM runs WHERE number = ?1 AND caller_hash IS NOT NULL)";
        self.execute(sql, [run])?;
        self.execute("DELETE FROM request_ids INDEXED BY repeats_by_run WHERE run = ? AND is_repeat", [run])
    }

    /// Call this before `run_counts` is read, and before the commit.
    pub fn save_counts(&mut self) -> rusqlite::Result<()> {
        const ADD: &str = "INSERT INTO run_counts VALUES (CAST(? AS TEXT), CAST(? AS TEXT), ?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET runs = runs + excluded.runs,
                earliest = min(earliest, excluded.earliest), latest = max(latest, excluded.latest)";
        const DELETE_IF_EMPTY: &str = "DELETE FROM run_counts
            WHERE status = CAST(? AS TEXT) AND flow = CAST(? AS TEXT) AND block = ? AND definition = ? AND runs <= 0";
        for (group, CountChange { runs, earliest, latest }) in std::mem::take(&mut self.count_changes).0 {
            let Group { status, flow, block, definition } = group;
            self.execute(ADD, params![status, flow, block, definition, runs, earliest, latest])?;
            if runs <= 0 {
                self.execute(DELETE_IF_EMPTY, params![status, flow, block, definition])?;
            }
        }
        Ok(())
    }

    /// Any other run is left to [the indexing](super::indexing) of old runs.
    fn is_indexed(&self, run: RunNumber) -> bool {
        run > self.unindexed_up_to
    }

    fn list(&mut self, run: RunNumber, group: Group, submitted_at: i64) -> rusqlite::Result<()> {
        let sql = "INSERT INTO listing VALUES (CAST(? AS TEXT), CAST(? AS TEXT), ?, ?)";
        self.execute(sql, params![group.status, group.flow, run, submitted_at])?;
        let change = self.count_changes.of(group);
        change.runs += 1;
        change.earliest = change.earliest.min(submitted_at);
        change.latest = change.latest.max(submitted_at);
        Ok(())
    }

    /// Returns the group that the run was in, if any, and when the run was submitted.
    fn unlist(&mut self, run: RunNumber) -> rusqlite::Result<Option<(Group, i64)>> {
        if !self.is_indexed(run) {
            return Ok(None);
        }
        let read = |row: &Row<'_>| {
            let (status, flow, definition, submitted_at) = row.try_into()?;
            Ok((Group { status, flow, block: run >> BLOCK_BITS, definition }, submitted_at))
        };
        let sql = "SELECT CAST(status AS BLOB), CAST(flow AS BLOB), definition, submitted_at FROM runs WHERE number = ?";
        let found: Option<(Group, i64)> = self.db.prepare_cached(sql)?.query_row([run], read).optional()?;
        if let Some((group, _)) = &found {
            let sql =
                "DELETE FROM listing WHERE status = CAST(? AS TEXT) AND flow = CAST(? AS TEXT) AND run = ?";
            self.execute(sql, params![group.status, group.flow, run])?;
            self.count_changes.of(group.clone()).runs -= 1;
        }
        Ok(found)
    }
}
