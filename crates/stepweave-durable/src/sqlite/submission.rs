//! Adds a run, unless its key finds an earlier one or its flow's queue is full.
//!
//! A run that has a free slot and no other ahead of it is saved as running. That spares it a second change to its row and
//! to every index, and it is started from what was submitted, without being read back.

use rusqlite::{OptionalExtension, Row, params};

use super::columns::{RunNumber, read_run_id, read_status, to_json, to_micros};
use super::load::NewRow;
use super::request::Applied;
use super::transaction::{ChangeResult, ClaimedRun, Transaction};
use crate::backend::{NewRun, StoreConfig};
use crate::error::errors;
use crate::key::{Key, KeyName, KeyedRun, salted};
use crate::program::Definition;
use crate::status::RunStatus;

/// How many callers' runs with the same key are compared, so that a key which all callers choose stays cheap.
const MAX_CALLERS_COMPARED: i64 = 100;

impl Transaction<'_> {
    /// Without `may_start`, the run is queued even if it has a slot.
    pub fn submit(&mut self, run: &NewRun, caller_waits: bool, may_start: bool) -> ChangeResult {
        let flow = &run.definition.flow;
        if let Some(key) = &run.key {
            match key.find_run(&self.runs_with_key(flow, key)?) {
                Ok(None) => {}
                Ok(Some(earlier)) => {
                    self.index_repeat(earlier, &run.trace)?;
                    return Ok(Ok(Applied::Submitted(earlier)));
                }
                Err(error) => return Ok(Err(error)),
            }
        }
        let StoreConfig { in_flight, backlog, .. } = self.config;
        if self.queues.unfinished(flow) >= in_flight.saturating_add(backlog) {
            return Ok(Err(errors::full(flow, in_flight, backlog)));
        }
        self.add_definition(&run.definition)?;
        let now = to_micros(self.now);
        let trace = to_json(&run.trace);
        if may_start && let Some(turn) = self.queues.start_if_next(flow, in_flight, now) {
            let number = self.add_run(run, RunStatus::Running, turn, &trace)?;
            self.effects.claimed.push(ClaimedRun { run: number, id: run.id, flow: flow.clone() });
            self.effects.new_rows.extend(NewRow::if_small(run, trace, now).map(|row| (number, row)));
        } else {
            let turn = self.queues.enqueue(flow);
            let number = self.add_run(run, RunStatus::Queued, turn, &trace)?;
            if caller_waits {
                self.execute("INSERT INTO waiting_callers VALUES (?)", [number])?;
            }
        }
        Ok(Ok(Applied::Submitted(run.id)))
    }

    /// The run is then kept even if the process crashes.
    pub fn forget_waiting_caller(&self, run: RunNumber) -> rusqlite::Result<()> {
        self.execute("DELETE FROM waiting_callers WHERE run = ?", [run])
    }

    /// It looks first, since SQLite would copy the whole text only to find that it has it.
    fn add_definition(&self, Definition { hash, kind, text, .. }: &Definition) -> rusqlite::Result<()> {
        if self.db.prepare_cached("SELECT 1 FROM definitions WHERE hash = ?")?.exists([hash])? {
            return Ok(());
        }
        self.execute("INSERT INTO definitions VALUES (?, ?, ?)", params![hash, kind, &**text])
    }

    fn add_run(
        &mut self,
        run: &NewRun,
        status: RunStatus,
        turn: i64,
        trace: &str,
    ) -> rusqlite::Result<RunNumber> {
        let NewRun { id, definition, key, input, private, .. } = run;
        let hashes = key.as_ref().map(|key| key.hashes(self.salt));
        let now = to_micros(self.now);
        self.execute(
            "INSERT INTO runs (id, flow, definition, status, turn, key, caller_hash, input_hash, filled_input_hash,
                 submitted_at, started_at, trace, private, input)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                id.to_string(),
                definition.flow,
                definition.hash,
                status.as_str(),
                turn,
                key.as_ref().map(|key| &key.name.text),
                key.as_ref().map(|key| salted(self.salt, &key.name.caller)),
                hashes.as_ref().map(|hashes| &hashes[0]),
                hashes.as_ref().map(|hashes| &hashes[1]),
                now,
                (status == RunStatus::Running).then_some(now),
                trace,
                private,
                input
            ],
        )?;
        let number = self.db.last_insert_rowid();
        self.index_new_run(number, run, status)?;
        Ok(number)
    }

    fn runs_with_key(&self, flow: &str, key: &Key) -> rusqlite::Result<Vec<KeyedRun>> {
        const SELECT: &str =
            "SELECT id, input_hash, filled_input_hash, status FROM runs WHERE flow = ? AND key = ?";
        let read = |row: &Row<'_>, name: Option<&KeyName>| {
            let (id, hashes) = (read_run_id(row, 0)?, [row.get(1)?, row.get(2)?]);
            Ok(KeyedRun {
                id,
                status: read_status(row, 3)?,
                name: name.cloned(),
                salt: self.salt.to_vec(),
                hashes,
            })
        };
        let mut runs = Vec::new();
        let mut by_name = self.db.prepare_cached(&format!("{SELECT} AND caller_hash = ?"))?;
        for name in key.names() {
            let values = params![flow, name.text, salted(self.salt, &name.caller)];
            if let Some(run) = by_name.query_row(values, |row| read(row, Some(name))).optional()? {
                runs.push(run);
            }
        }
        let mut by_text = self.db.prepare_cached(&format!("{SELECT} LIMIT {MAX_CALLERS_COMPARED}"))?;
        for text in key.texts_for_any_caller() {
            for run in by_text.query_map([flow, text], |row| read(row, None))? {
                runs.push(run?);
            }
        }
        Ok(runs)
    }
}
