//! How far each flow's queue has come. A flow has one of its own, so that a backend that hangs holds up no other.

use std::collections::HashMap;

use rusqlite::Connection;

/// A transaction works on a copy, which takes the original's place only if it commits.
#[derive(Clone)]
pub(super) struct Queues {
    /// Only flows with unfinished runs are here.
    pub by_flow: HashMap<String, Queue>,
    /// Runs whose turn is no later than this were left by an earlier process, and are not to be resumed.
    pub left_up_to: i64,
    last_given: i64,
}

#[derive(Clone)]
pub(super) struct Queue {
    pub unfinished: usize,
    pub running: usize,
    pub last_started: i64,
    pub last_given: i64,
}

impl Queues {
    pub fn read(db: &Connection, recover: bool) -> rusqlite::Result<Self> {
        let mut query =
            db.prepare("SELECT flow, count(*), max(turn) FROM runs WHERE turn IS NOT NULL GROUP BY flow")?;
        let rows: Vec<(String, u32, i64)> =
            query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        let last_given = rows.iter().map(|row| row.2).max().unwrap_or(0);
        let left_up_to = if recover { 0 } else { last_given };
        let by_flow = rows.into_iter().map(|(flow, unfinished, last_given)| {
            (
                flow,
                Queue { unfinished: unfinished as usize, running: 0, last_started: left_up_to, last_given },
            )
        });
        Ok(Self { by_flow: by_flow.collect(), left_up_to, last_given })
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

    pub fn leave(&mut self, flow: &str, was_running: bool) {
        let queue = self.of(flow);
        queue.running -= usize::from(was_running);
        queue.unfinished -= 1;
        if queue.unfinished == 0 {
            self.by_flow.remove(flow);
        }
    }

    fn of(&mut self, flow: &str) -> &mut Queue {
        let last = self.left_up_to;
        let empty = Queue { unfinished: 0, running: 0, last_started: last, last_given: last };
        self.by_flow.entry(flow.to_owned()).or_insert(empty)
    }
}
