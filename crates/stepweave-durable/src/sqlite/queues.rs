//! The counters of each flow's queue. Each flow has its own queue, so that a service that hangs holds up no other flow.
//!
//! The queues themselves are on disk: a run that is queued or running has a *turn*, a number that is unique in the
//! store, and runs start in the order of their turns. A new run gets a turn above all others. A parked run has none, and
//! gets one below all others as it starts again.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use rusqlite::Connection;

use super::columns::{NEVER, RunNumber};
use super::indexing::unindexed_up_to;
use crate::gauge::set_stored_runs;
use crate::status::RunStatus;

/// A transaction works on a copy of this, which replaces the original only if the transaction commits.
#[derive(Clone)]
pub(super) struct Queues {
    /// Only flows that have resumable runs are here.
    pub by_flow: HashMap<String, Queue>,
    /// Runs that have given up their task and their slot, because the store is closing.
    pub suspended: HashSet<RunNumber>,
    dormant_turns: Option<RangeInclusive<i64>>,
    /// What `last_started_turn` is for a flow of which this process has started no run.
    initial_turn: i64,
    /// No run has a lower turn.
    first_turn: i64,
    last_turn: i64,
}

#[derive(Clone, PartialEq)]
pub(super) struct Queue {
    /// How many runs have a turn, whether they are queued or running.
    pub unfinished: usize,
    pub running: usize,
    pub parked: usize,
    pub stuck: usize,
    /// No parked run that this process may wake is due before this time.
    pub next_wake: i64,
    /// No run of this flow with a turn up to this one is still to be started.
    pub last_started_turn: i64,
    /// The last turn of a run that was under way when an earlier process stopped.
    pub last_interrupted_turn: i64,
    pub last_turn: i64,
}

impl Queue {
    /// Whether a run may be queued or due.
    pub fn has_run_to_start(&self, now: i64) -> bool {
        self.last_started_turn < self.last_turn || self.next_wake <= now
    }
}

impl Queues {
    /// Reads counts and the ends of indexes. Of the runs themselves it reads only those that were running.
    pub fn read(db: &Connection, recover: bool) -> rusqlite::Result<Self> {
        let [unfinished_sql, parked_sql] = if unindexed_up_to(db)? == 0 {
            [
                "SELECT flow, sum(runs) FROM run_counts WHERE status IN ('queued', 'running') GROUP BY flow",
                "SELECT flow, sum(runs) FROM run_counts WHERE status = 'waiting' GROUP BY flow",
            ]
        } else {
            [
                "SELECT flow, count(*) FROM runs INDEXED BY runs_by_turn WHERE turn IS NOT NULL GROUP BY flow",
                "SELECT flow, count(*) FROM parked GROUP BY flow",
            ]
        };
        let mut turns = db.prepare(
            "SELECT (SELECT min(turn) FROM runs WHERE flow = ?1 AND turn IS NOT NULL),
                    (SELECT max(turn) FROM runs WHERE flow = ?1 AND turn IS NOT NULL)",
        )?;
        let mut unfinished = Vec::new();
        for (flow, runs) in by_flow(db, unfinished_sql)? {
            let (first, last): (i64, i64) = turns.query_row([&flow], |row| row.try_into())?;
            unfinished.push((flow, runs, first..=last));
        }
        let first_turn = unfinished.iter().map(|(.., turns)| turns.start() - 1).min().unwrap_or(0);
        let last_turn = unfinished.iter().map(|(.., turns)| *turns.end()).max().unwrap_or(0);
        let mut queues = Self {
            by_flow: HashMap::new(),
            suspended: HashSet::new(),
            dormant_turns: (!recover).then_some(first_turn..=last_turn),
            initial_turn: if recover { first_turn } else { last_turn },
            first_turn,
            last_turn,
        };
        for (flow, runs, turns) in unfinished {
            let queue = queues.queue_mut(&flow);
            queue.unfinished = runs as usize;
            queue.last_turn = *turns.end();
            queue.last_interrupted_turn = first_turn;
        }
        let sql = "SELECT flow, max(turn) FROM runs INDEXED BY runs_by_status WHERE status = 'running' GROUP BY flow";
        for (flow, turn) in by_flow(db, sql)? {
            queues.queue_mut(&flow).last_interrupted_turn = turn;
        }
        for (flow, parked) in by_flow(db, parked_sql)? {
            let queue = queues.queue_mut(&flow);
            queue.parked = parked as usize;
            if recover {
                // The first transaction looks for due runs, and so learns the real time.
                queue.next_wake = 0;
            }
        }
        queues.count_stuck(db)?;
        Ok(queues)
    }

    /// Only indexed runs are counted, so this is done again after each batch that is [indexed](super::indexing).
    pub fn count_stuck(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.by_flow.values_mut().for_each(|queue| queue.stuck = 0);
        for (flow, stuck) in
            by_flow(db, "SELECT flow, sum(runs) FROM run_counts WHERE status = 'stuck' GROUP BY flow")?
        {
            self.queue_mut(&flow).stuck = stuck as usize;
        }
        Ok(())
    }

    /// Counts one stuck run less. One that is not indexed may not have been counted.
    pub fn leave_stuck(&mut self, flow: &str) {
        let queue = self.queue_mut(flow);
        queue.stuck = queue.stuck.saturating_sub(1);
    }

    /// Whether the run with this turn was left by an earlier process, in a store that was opened with `recover(false)`.
    /// Such a run starts only when it is given a new turn.
    pub fn is_dormant(&self, turn: i64) -> bool {
        self.dormant_turns.as_ref().is_some_and(|turns| turns.contains(&turn))
    }

    /// When the first parked run is due, among the flows that have a slot for it.
    pub fn next_wake(&self, in_flight: usize) -> Option<i64> {
        let with_slots = self.by_flow.values().filter(|queue| queue.running < in_flight);
        with_slots.map(|queue| queue.next_wake).min().filter(|time| *time != NEVER)
    }

    /// Sets the gauges of the flows whose counters differ from `previous`.
    pub fn publish_gauges(&self, previous: Option<&Self>) {
        for (flow, queue) in &self.by_flow {
            if previous.and_then(|previous| previous.by_flow.get(flow)) != Some(queue) {
                set_stored_runs(flow, RunStatus::Queued, queue.unfinished - queue.running);
                set_stored_runs(flow, RunStatus::Running, queue.running);
                set_stored_runs(flow, RunStatus::Waiting, queue.parked);
                set_stored_runs(flow, RunStatus::Stuck, queue.stuck);
            }
        }
    }

    pub fn remove_empty(&mut self) {
        self.by_flow.retain(|_, queue| queue.unfinished + queue.parked + queue.stuck > 0);
    }

    pub fn unfinished(&self, flow: &str) -> usize {
        self.by_flow.get(flow).map_or(0, |queue| queue.unfinished)
    }

    /// Counts one more unfinished run, and returns its turn.
    pub fn enqueue(&mut self, flow: &str) -> i64 {
        self.queue_mut(flow).unfinished += 1;
        self.next_turn(flow)
    }

    /// Counts a new run as running and returns its turn, if a slot is free and no queued or due run wants it.
    pub fn start_if_next(&mut self, flow: &str, in_flight: usize, now: i64) -> Option<i64> {
        let turn = self.last_turn + 1;
        let queue = self.queue_mut(flow);
        if queue.running >= in_flight || queue.has_run_to_start(now) {
            return None;
        }
        queue.unfinished += 1;
        queue.running += 1;
        queue.last_turn = turn;
        queue.last_started_turn = turn;
        self.last_turn = turn;
        Some(turn)
    }

    pub fn next_turn(&mut self, flow: &str) -> i64 {
        self.last_turn += 1;
        self.queue_mut(flow).last_turn = self.last_turn;
        self.last_turn
    }

    /// Counts a parked run as running, and returns its turn. That is below every `last_started_turn`, so only a later
    /// process finds the run in the queue.
    pub fn start_parked(&mut self, flow: &str) -> i64 {
        let queue = self.queue_mut(flow);
        queue.parked -= 1;
        queue.unfinished += 1;
        queue.running += 1;
        self.first_turn -= 1;
        self.first_turn
    }

    pub fn queue_mut(&mut self, flow: &str) -> &mut Queue {
        let empty = Queue {
            unfinished: 0,
            running: 0,
            parked: 0,
            stuck: 0,
            next_wake: NEVER,
            last_started_turn: self.initial_turn,
            last_interrupted_turn: self.initial_turn,
            last_turn: self.initial_turn,
        };
        self.by_flow.entry(flow.to_owned()).or_insert(empty)
    }
}

fn by_flow(db: &Connection, sql: &str) -> rusqlite::Result<Vec<(String, i64)>> {
    db.prepare_cached(sql)?.query_map([], |row| row.try_into())?.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sqlite::file::empty_store;

    #[test]
    fn a_new_run_starts_at_once_only_in_a_free_slot_that_no_other_run_wants() {
        let mut queues = Queues::read(&empty_store().unwrap(), true).unwrap();
        assert_eq!([(); 3].map(|()| queues.start_if_next("full", 2, 100)), [Some(1), Some(2), None]);
        queues.enqueue("queued");
        assert_eq!(queues.start_if_next("queued", 2, 100), None);
        queues.queue_mut("due").next_wake = 100;
        assert_eq!([100, 99].map(|now| queues.start_if_next("due", 2, now)), [None, Some(4)]);
    }
}
