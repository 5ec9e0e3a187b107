//! Chooses the runs to start, until each flow has `in_flight` of them running.
//!
//! First come the runs that an earlier process left under way, then the parked runs that are due, and then the queue.

use rusqlite::params;

use super::columns::{NEVER, RunNumber, read_run_id, to_micros};
use super::queues::Queue;
use super::transaction::{ClaimedRun, Transaction};
use crate::status::RunStatus;

/// How many parked runs of a flow one transaction wakes, so that no transaction takes long.
const WAKE_BATCH: usize = 256;

impl Transaction<'_> {
    pub fn claim_runs(&mut self) -> rusqlite::Result<()> {
        let now = to_micros(self.now);
        let can_start = |queue: &Queue| queue.running < self.config.in_flight && queue.has_run_to_start(now);
        let flows = self.queues.by_flow.iter().filter(|(_, queue)| can_start(queue));
        let flows = Vec::from_iter(
            flows.map(|(flow, queue)| (flow.clone(), queue.last_interrupted_turn, queue.last_turn)),
        );
        for (flow, last_interrupted_turn, last_turn) in flows {
            self.claim_queued(&flow, last_interrupted_turn)?;
            self.claim_due(&flow)?;
            if self.queues.queue_mut(&flow).next_wake > now {
                self.claim_queued(&flow, last_turn)?;
            }
        }
        Ok(())
    }

    /// Takes runs off a flow's queue, as far as the turn `up_to`.
    fn claim_queued(&mut self, flow: &str, up_to: i64) -> rusqlite::Result<()> {
        let queue = self.queues.queue_mut(flow);
        let free_slots = self.config.in_flight.saturating_sub(queue.running);
        if free_slots == 0 || queue.last_started_turn >= up_to {
            return Ok(());
        }
        let sql = "SELECT number, id, turn FROM runs WHERE flow = ? AND turn > ? AND turn <= ? ORDER BY turn LIMIT ?";
        let values =
            params![flow, queue.last_started_turn, up_to, i64::try_from(free_slots).unwrap_or(i64::MAX)];
        let mut statement = self.db.prepare_cached(sql)?;
        let rows = statement.query_map(values, |row| Ok((row.get(0)?, read_run_id(row, 1)?, row.get(2)?)))?;
        let runs: Vec<(RunNumber, _, i64)> = rows.collect::<Result<_, _>>()?;
        queue.running += runs.len();
        queue.last_started_turn = match runs.last() {
            Some(&(_, _, turn)) if runs.len() == free_slots => turn,
            // Any later turns were cancelled, and need not be searched again.
            _ => up_to,
        };
        for (run, id, _) in runs {
            self.index_status(run, RunStatus::Running)?;
            let sql =
                "UPDATE runs SET status = 'running', started_at = coalesce(started_at, ?) WHERE number = ?";
            self.execute(sql, [to_micros(self.now), run])?;
            self.forget_waiting_caller(run)?;
            self.effects.claimed.push(ClaimedRun { run, id, flow: flow.into() });
        }
        Ok(())
    }

    /// Starts one batch of a flow's parked runs that are due, the most overdue first.
    fn claim_due(&mut self, flow: &str) -> rusqlite::Result<()> {
        let now = to_micros(self.now);
        let queue = self.queues.queue_mut(flow);
        let batch = self.config.in_flight.saturating_sub(queue.running).min(WAKE_BATCH);
        if batch == 0 || queue.next_wake > now {
            return Ok(());
        }
        let sql = "SELECT run, wake_at FROM parked WHERE flow = ? AND (? OR process = ?) ORDER BY wake_at";
        let mut statement = self.db.prepare_cached(sql)?;
        let mut rows = statement.query(params![flow, self.config.recover, self.process])?;
        let mut due = Vec::<RunNumber>::new();
        queue.next_wake = NEVER;
        while let Some(row) = rows.next()? {
            let wake_at = row.get(1)?;
            if wake_at > now || due.len() == batch {
                queue.next_wake = wake_at;
                break;
            }
            due.push(row.get(0)?);
        }
        drop(rows);
        for run in due {
            self.execute("DELETE FROM parked WHERE run = ?", [run])?;
            let turn = self.queues.start_parked(flow);
            self.index_status(run, RunStatus::Running)?;
            let sql = "UPDATE runs SET status = 'running', turn = ? WHERE number = ? RETURNING id";
            let id = self.db.prepare_cached(sql)?.query_row([turn, run], |row| read_run_id(row, 0))?;
            self.effects.claimed.push(ClaimedRun { run, id, flow: flow.into() });
        }
        Ok(())
    }
}
