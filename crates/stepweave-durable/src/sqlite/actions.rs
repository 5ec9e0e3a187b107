//! Takes operators' actions. Each is checked against its guard, made and recorded in one transaction.

use rusqlite::params;
use stepweave::RunId;

use super::columns::{read_actions, to_json};
use super::inspect::last_part;
use super::request::Applied;
use super::transaction::{ChangeResult, RunState, Transaction};
use crate::action::{actions_taken, record_action};
use crate::backend::{Guard, NewAction, RunChange};
use crate::error::{StoreError, errors};
use crate::outcome::RunOutcome;
use crate::signal::Verdict;
use crate::status::RunStatus;

impl Transaction<'_> {
    pub fn act(
        &mut self,
        id: RunId,
        state: &RunState,
        NewAction { change, record, guard }: &NewAction,
    ) -> ChangeResult {
        let sql = "SELECT actions FROM runs WHERE number = ?";
        // Damaged records must not fail the transaction, which other runs share.
        let mut records = self
            .db
            .prepare_cached(sql)?
            .query_row([state.run], |row| Ok(read_actions(row, 0).unwrap_or_default()))?;
        if let Some(guard) = guard {
            let is_cancel = matches!(change, RunChange::Cancel);
            if guard.actions_taken != actions_taken(&records)
                || (is_cancel && !self.still_heeds_cancel(id, state, guard)?)
            {
                return Ok(Ok(Applied::Stale));
            }
        }
        let mut record = record.clone();
        match change {
            change if change.is_for_stuck_run() && state.status != RunStatus::Stuck => {
                return Ok(Err(errors::not_stuck(id)));
            }
            RunChange::Retry { resolution, resends } => {
                if let Some(entry) = resolution {
                    self.append_entry(state.run, entry)?;
                }
                self.retry(state, *resends)?;
            }
            RunChange::Resolve(entry) => self.append_entry(state.run, entry)?,
            RunChange::Discard => self.discard(state)?,
            RunChange::Signal(signal) => match self.add_signal(state, signal)? {
                Ok(Applied::Judged(Verdict::New)) => {}
                repeated_or_refused => return Ok(repeated_or_refused),
            },
            RunChange::Cancel if state.has_not_begun() => {
                self.end_in_queue(id, state, &RunOutcome::cancelled_in_queue())?
            }
            RunChange::Cancel if !state.status.has_ended() => self.cancel(id, state)?,
            RunChange::Cancel => match self.may_cancel_stuck(id, state) {
                // The run sees the cancellation before it takes up any step, so it is undone without the one that kills the process.
                Some(Ok(())) => {
                    self.execute("UPDATE runs SET cancel_wanted = 1 WHERE number = ?", [state.run])?;
                    self.retry(state, false)?;
                    record.began_try = true;
                }
                Some(Err(refusal)) => return Ok(Err(refusal)),
                None => return Ok(Ok(Applied::Done)),
            },
        }
        record_action(&mut records, record, self.now);
        self.execute("UPDATE runs SET actions = ? WHERE number = ?", params![to_json(&records), state.run])?;
        Ok(Ok(Applied::Done))
    }

    /// Gives `None` unless the run is stuck because it was set aside.
    pub fn may_cancel_stuck(&self, id: RunId, state: &RunState) -> Option<Result<(), StoreError>> {
        self.suspects.may_cancel(state.run, id).filter(|_| state.status == RunStatus::Stuck)
    }

    /// Whether a cancellation would still do what it would have done at the guard's look.
    ///
    /// A run that has no task changes only by its journal. One that has a task keeps its feedback told, and it begins no commit
    /// before the entry for that is saved, by when it also has this cancellation.
    fn still_heeds_cancel(&self, id: RunId, state: &RunState, guard: &Guard) -> rusqlite::Result<bool> {
        if state.status.has_ended() && self.may_cancel_stuck(id, state).is_none() {
            return Ok(false);
        }
        Ok(match self.running.get(&state.run) {
            Some(handle) => handle.feedback.snapshot_requests.is_still_at(guard.position),
            None => guard.position == last_part(self.db, state.run)?,
        })
    }
}
