//! How far each flow's queue has come. A flow has one of its own, so that a backend that hangs holds up no other.

use std::collections::HashMap;

use rusqlite::Connection;

use crate::gauge::set_stored_runs;
use crate::stored::RunStatus;

/// A transaction works on a copy, which takes the original's place only if it commits.
#[derive(Clone)]
pub(super) struct Queues {
    /// Only flows with unfinished or stuck runs are here.
    pub by_flow: HashMap<String, Queue>,
    /// Runs whose turn is no later than this were left by an earlier process, and are not to be resumed.
    pub left_up_to: i64,
    last_given: i64,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Queue {
    pub unfinished: usize,
    pub running: usize,
    pub stuck: usize,
    pub last_started: i64,
    pub last_given: i64,
}

impl Queues {
    pub fn read(db: &Connection, recover: bool) -> rusqlite::Result<Self> {
        let mut query = db.prepare(
            "SELECT flow, count(turn), count(*) - count(turn), coalesce(max(turn), 0) FROM runs
             WHERE status IN ('queued', 'running', 'stuck') GROUP BY flow",
        )?;
        let rows: Vec<(String, u32, u32, i64)> =
            query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        let last_given = rows.iter().map(|row| row.3).max().unwrap_or(0);
        let left_up_to = if recover { 0 } else { last_given };
        let by_flow = rows.into_iter().map(|(flow, unfinished, stuck, last_given)| {
            let (unfinished, stuck) = (unfinished as usize, stuck as usize);
            (flow, Queue { unfinished, running: 0, stuck, last_started: left_up_to, last_given })
        });
        Ok(Self { by_flow: by_flow.collect(), left_up_to, last_given })
    }

    /// Sets the gauges of the flows that have changed.
    pub fn publish(&self, before: Option<&Self>) {
        let has_changed = |(flow, now): &(&String, &Queue)| {
            before.and_then(|before| before.by_flow.get(*flow)) != Some(now)
        };
        for (flow, &Queue { unfinished, running, stuck, .. }) in self.by_flow.iter().filter(has_changed) {
            set_stored_runs(flow, RunStatus::Queued, unfinished - running);
            set_stored_runs(flow, RunStatus::Running, running);
            set_stored_runs(flow, RunStatus::Stuck, stuck);
        }
    }

    pub fn unfinished(&self, flow: &str) -> usize {
        self.by_flow.get(flow).map_or(0, |queue| queue.unfinished)
    }

    /// Counts one more unfinished run, and gives its turn.
    pub fn join(&mut self, flow: &str) -> i64 {
        self.of(flow).unfinished += 1;
        self.next_turn(flow)
    }

    pub fn next_turn(&mut self, flow: &str) -> i64 {
        self.last_given += 1;
        self.of(flow).last_given = self.last_given;
        self.last_given
    }

    pub fn of(&mut self, flow: &str) -> &mut Queue {
        let empty = Queue { last_started: self.left_up_to, ..Queue::default() };
        self.by_flow.entry(flow.to_owned()).or_insert(empty)
    }
}
