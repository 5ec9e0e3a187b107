//! The statements of one transaction, which end, cancel, retry and discard runs. `submission`, `actions`, `claim`, `parking`,
//! `inbox` and `expiry` have the others.
//!
//! A transaction may fail to commit, so nothing here touches the writer's own state. It collects [`Effects`] instead.

use std::collections::HashMap;
use std::time::SystemTime;

use rusqlite::{Connection, OptionalExtension, Params, params};
use stepweave::RunId;
use stepweave::unstable::journal::{Entry, Signal};

use super::columns::{RunNumber, from_micros, read_status, to_json, to_micros};
use super::feedback::Feedback;
use super::load::NewRow;
use super::lookup::CountChanges;
use super::queues::Queues;
use super::request::{Applied, Batch, Change, Progress, RunChange};
use super::runner::RunHandle;
use super::suspects::Suspects;
use super::uptime::OutageLog;
use crate::backend::StoreConfig;
use crate::error::{StoreError, errors};
use crate::outcome::RunOutcome;
use crate::status::RunStatus;

pub(super) struct Transaction<'a> {
    pub db: &'a Connection,
    pub config: StoreConfig,
    pub salt: &'a [u8],
    /// Tells the runs that this process has parked from those that an earlier one left.
    pub process: i64,
    pub now: SystemTime,
    pub outages: &'a OutageLog,
    pub suspects: &'a Suspects,
    pub running: &'a HashMap<RunNumber, RunHandle>,
    pub queues: Queues,
    /// As in `index_progress`.
    pub unindexed_up_to: RunNumber,
    pub count_changes: CountChanges,
    pub effects: Effects,
}

/// What the writer must do once the transaction has committed.
#[derive(Default)]
pub(super) struct Effects {
    /// Runs to start.
    pub claimed: Vec<ClaimedRun>,
    /// The rows of those among them that this transaction added.
    pub new_rows: HashMap<RunNumber, NewRow>,
    /// Runs that have ended or parked, whose waiters may be given a reply.
    pub stopped: Vec<RunId>,
    /// Signals to hand to runs, if they are running.
    pub signals: Vec<(RunNumber, Signal)>,
    /// Runs to cancel, if they are running.
    pub cancelled: Vec<RunNumber>,
    /// Runs that ended without having begun, each with its flow. The engine never saw them, so it has not counted them.
    pub cancelled_in_queue: Vec<(RunId, String)>,
}

/// A run that has been taken off its queue.
pub(super) struct ClaimedRun {
    pub run: RunNumber,
    pub id: RunId,
    pub flow: String,
}

/// The columns that decide how a change applies to a run.
pub(super) struct RunState {
    pub run: RunNumber,
    pub flow: String,
    pub status: RunStatus,
    pub cancel_wanted: bool,
    pub refuses_signals: bool,
    pub expires_at: Option<i64>,
    /// Of a stuck run, this tells one that has failed from one that could not be resumed.
    pub has_report: bool,
    turn: Option<i64>,
    started_at: Option<i64>,
}

impl RunState {
    pub fn has_not_begun(&self) -> bool {
        self.status == RunStatus::Queued && self.started_at.is_none()
    }
}

/// The outer error fails the whole transaction. The inner one refuses only this change.
pub(super) type ChangeResult = rusqlite::Result<Result<Applied, StoreError>>;

impl Transaction<'_> {
    pub fn record_progress(&mut self, progress: &Progress) -> rusqlite::Result<()> {
        match progress {
            Progress::Batch { run, part, batch, feedback, .. } => {
                self.save_batch(*run, *part, batch, feedback)
            }
            Progress::Suspended { claimed: ClaimedRun { run, id, flow }, resumes_at_once } => {
                self.queues.queue_mut(flow).running -= 1;
                self.queues.suspended.insert(*run);
                // A cancellation may have been sent to the run's task just as that was stopping.
                let sql = "SELECT cancel_wanted FROM runs WHERE number = ?";
                if *resumes_at_once || self.db.query_row(sql, [run], |row| row.get(0))? {
                    self.restart_if_suspended(*run, *id, flow);
                }
                Ok(())
            }
            Progress::Parked { claimed, wake_after, signals } => self.park(claimed, *wake_after, signals),
            Progress::End { run, id, flow, outcome } => {
                let queue = self.queues.queue_mut(flow);
                queue.unfinished -= 1;
                queue.running -= 1;
                if outcome.status == RunStatus::Stuck {
                    queue.stuck += 1;
                }
                self.end(*run, *id, outcome)
            }
        }
    }

    /// A commit that was reported as failed may have reached the disk, so saving a batch twice must change nothing.
    /// Replacing a part is safe only because nothing but a run's own task writes its journal while it is running.
    fn save_batch(
        &mut self,
        run: RunNumber,
        part: i64,
        batch: &Batch,
        feedback: &Feedback,
    ) -> rusqlite::Result<()> {
        // Unlike `OR REPLACE`, this is a single change, for which SQLite copies no pages.
        const ADD_PART: &str =
            "INSERT INTO journal VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET entries = excluded.entries";
        let Batch { replacement, entries, signal_changes, forgotten_signals, handled_cancels, expiry } =
            batch;
        if let Some(parts) = replacement {
            self.execute("DELETE FROM journal WHERE run = ?", [run])?;
            for (part, entries) in (1_i64..).zip(parts) {
                self.execute(ADD_PART, params![run, part, entries])?;
            }
        }
        if !entries.is_empty() {
            self.execute(ADD_PART, params![run, part, entries])?;
        }
        for (change, timed_out_in) in signal_changes {
            if timed_out_in.is_none_or(|epoch| self.outages.allows_timeout(epoch)) {
                self.change_inbox(run, change)?;
            } else {
                // If this transaction fails, the next one postpones the timeout too.
                feedback.set_postponed_timeouts();
            }
        }
        for name in forgotten_signals {
            self.forget_signal(run, name)?;
        }
        if let Some(expiry) = *expiry {
            self.set_expiry(run, expiry)?;
        }
        // A cancellation that the task has yet to see stays wanted, in case the task parks first.
        if *handled_cancels == Some(feedback.cancels()) {
            self.execute("UPDATE runs SET cancel_wanted = 0 WHERE number = ?", [run])?;
        }
        Ok(())
    }

    /// Without `may_start`, a run that is submitted is only queued.
    pub fn apply_change(&mut self, change: &Change, may_start: bool) -> ChangeResult {
        match change {
            Change::Submit { run, caller_waits } => self.submit(run, *caller_waits, may_start),
            Change::Run(id, change) => self.change_run(*id, change),
            Change::KeepAll => {
                self.execute("DELETE FROM waiting_callers", [])?;
                Ok(Ok(Applied::Done))
            }
            Change::IndexRuns { above } => self.index_runs(*above).map(|()| Ok(Applied::Done)),
            Change::SwapRecord { name, version, text } => self.swap_record(name, *version, text),
        }
    }

    fn change_run(&mut self, id: RunId, change: &RunChange) -> ChangeResult {
        let Some(state) = self.read_state(id)? else { return Ok(Err(errors::not_found(id))) };
        let has_not_begun = state.has_not_begun();
        match change {
            RunChange::Signal(signal) => return self.add_signal(&state, signal),
            RunChange::CheckSignal(signal) => return self.check_signal(&state, signal),
            RunChange::Act(action) => return self.act(id, &state, action),
            RunChange::CheckCancelOfSetAside => {
                let may_cancel =
                    self.may_cancel_stuck(id, &state).unwrap_or_else(|| Err(errors::cancelled_stuck(id)));
                return Ok(may_cancel.map(|()| Applied::Done));
            }
            RunChange::Resume => self.resume_if_dormant(&state)?,
            RunChange::Withdraw if has_not_begun => {
                self.end_in_queue(id, &state, &RunOutcome::withdrawn())?
            }
            RunChange::Keep if has_not_begun => self.forget_waiting_caller(state.run)?,
            RunChange::Withdraw | RunChange::Keep => {}
        }
        Ok(Ok(Applied::Done))
    }

    fn swap_record(&self, name: &str, version: u64, text: &str) -> ChangeResult {
        let sql = match version {
            0 => "INSERT OR IGNORE INTO records VALUES (?1, ?2 + 1, ?3)",
            _ => "UPDATE records SET version = ?2 + 1, text = ?3 WHERE name = ?1 AND version = ?2",
        };
        let changed = self.db.prepare_cached(sql)?.execute(params![name, version.cast_signed(), text])?;
        Ok(Ok(if changed == 0 { Applied::Stale } else { Applied::Done }))
    }

    pub fn end_in_queue(
        &mut self,
        id: RunId,
        state: &RunState,
        outcome: &RunOutcome,
    ) -> rusqlite::Result<()> {
        self.queues.queue_mut(&state.flow).unfinished -= 1;
        self.effects.cancelled_in_queue.push((id, state.flow.clone()));
        self.forget_waiting_caller(state.run)?;
        self.end(state.run, id, outcome)
    }

    /// A run that has begun may have steps to undo, so it must execute in order to be cancelled.
    pub fn cancel(&mut self, id: RunId, state: &RunState) -> rusqlite::Result<()> {
        self.effects.cancelled.push(state.run);
        self.execute("UPDATE runs SET cancel_wanted = 1 WHERE number = ?", [state.run])?;
        if state.status == RunStatus::Waiting {
            self.make_due(state.run, &state.flow)?;
        }
        self.restart_if_suspended(state.run, id, &state.flow);
        self.resume_if_dormant(state)
    }

    /// Adds an entry to the journal of a run that has no task.
    pub fn append_entry(&self, run: RunNumber, entry: &Entry) -> rusqlite::Result<()> {
        let sql = "INSERT INTO journal SELECT ?1, coalesce(max(part), 0) + 1, ?2 FROM journal WHERE run = ?1";
        self.execute(sql, params![run, to_json(entry)])
    }

    /// Without `resends`, a write that may have been applied is sent again only if its step allows repeats.
    pub fn retry(&mut self, state: &RunState, resends: bool) -> rusqlite::Result<()> {
        let started_at = state.started_at.map_or(self.now, from_micros);
        let age = self.now.duration_since(started_at).unwrap_or_default();
        let entry = if resends { Entry::retried(age) } else { Entry::retried_without_resending(age) };
        self.append_entry(state.run, &entry)?;
        let turn = self.queues.enqueue(&state.flow);
        self.queues.leave_stuck(&state.flow);
        self.reopen_inbox(state.run)?;
        self.index_status(state.run, RunStatus::Queued)?;
        // An old cancellation must not end the retry's waits. A run with no report was never executed, so it keeps its own.
        let sql = "UPDATE runs SET status = 'queued', turn = ?, ended_at = NULL, error = NULL, response = NULL, report = NULL,
                       cancel_wanted = cancel_wanted AND report IS NULL
                   WHERE number = ?";
        self.execute(sql, [turn, state.run])
    }

    pub fn discard(&mut self, state: &RunState) -> rusqlite::Result<()> {
        self.queues.leave_stuck(&state.flow);
        self.execute("DELETE FROM journal WHERE run = ?", [state.run])?;
        self.erase_signals(state.run)?;
        self.index_status(state.run, RunStatus::Discarded)?;
        let sql = "UPDATE runs SET status = 'discarded', ended_at = ?, private = NULL, input = NULL WHERE number = ?";
        self.execute(sql, [to_micros(self.now), state.run])
    }

    fn resume_if_dormant(&mut self, state: &RunState) -> rusqlite::Result<()> {
        if state.turn.is_some_and(|turn| self.queues.is_dormant(turn)) {
            let turn = self.queues.next_turn(&state.flow);
            self.execute("UPDATE runs SET turn = ? WHERE number = ?", [turn, state.run])?;
        } else if state.status == RunStatus::Waiting && !self.config.recover {
            self.adopt_parked(state.run, &state.flow)?;
        }
        Ok(())
    }

    fn restart_if_suspended(&mut self, run: RunNumber, id: RunId, flow: &str) {
        if self.queues.suspended.remove(&run) {
            self.queues.queue_mut(flow).running += 1;
            self.effects.claimed.push(ClaimedRun { run, id, flow: flow.into() });
        }
    }

    /// Stores a run's outcome. Unless the run is stuck and may be retried, its input, private data, journal and
    /// signals are erased.
    fn end(&mut self, run: RunNumber, id: RunId, outcome: &RunOutcome) -> rusqlite::Result<()> {
        let RunOutcome { status, output, error, attachment, report, frees_key } = outcome;
        let error = error.as_ref().map(to_json);
        let is_stuck = *status == RunStatus::Stuck;
        self.index_status(run, *status)?;
        if *frees_key {
            self.index_freed_key(run)?;
        }
        self.execute(
            "UPDATE runs SET status = ?1, turn = NULL, ended_at = ?2, error = ?3, response = ?4, output = ?5, report = ?6,
                 key = iif(?7, NULL, key), freed_key = iif(?7, key, NULL),
                 private = iif(?8, private, NULL), input = iif(?8, input, NULL)
             WHERE number = ?9",
            params![status.as_str(), to_micros(self.now), error, attachment, output, report, frees_key, is_stuck, run],
        )?;
        if !is_stuck {
            self.execute("DELETE FROM journal WHERE run = ?", [run])?;
            self.erase_signals(run)?;
        }
        self.effects.stopped.push(id);
        Ok(())
    }

    fn read_state(&self, id: RunId) -> rusqlite::Result<Option<RunState>> {
        let sql = "SELECT number, flow, status, cancel_wanted, refuses_signals, turn, started_at, expires_at, report IS NOT NULL
                   FROM runs WHERE id = ?";
        let state = self.db.prepare_cached(sql)?.query_row([id.to_string()], |row| {
            Ok(RunState {
                run: row.get(0)?,
                flow: row.get(1)?,
                status: read_status(row, 2)?,
                cancel_wanted: row.get(3)?,
                refuses_signals: row.get(4)?,
                turn: row.get(5)?,
                started_at: row.get(6)?,
                expires_at: row.get(7)?,
                has_report: row.get(8)?,
            })
        });
        state.optional()
    }

    pub fn execute(&self, sql: &str, values: impl Params) -> rusqlite::Result<()> {
        self.db.prepare_cached(sql)?.execute(values)?;
        Ok(())
    }
}
