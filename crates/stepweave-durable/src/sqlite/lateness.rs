//! Measures how long parked runs have been due without starting.
//!
//! It is sampled, and not recorded when a run wakes, since it matters most while no run wakes at all: when no slot is
//! free, or the store cannot be written.

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use rusqlite::{Connection, params};

use super::columns::{NEVER, from_micros, to_micros};
use super::queues::Queues;
use crate::gauge::set_timer_lateness;

const INTERVAL: Duration = Duration::from_secs(1);
/// While no run is late, the writer is woken only this often for a sample.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Lateness {
    sampled_at: Instant,
    /// The flows whose gauge is above zero.
    late_flows: HashSet<String>,
}

impl Lateness {
    pub fn new() -> Self {
        Self { sampled_at: Instant::now(), late_flows: HashSet::new() }
    }

    /// When the writer has to wake for the next sample, if any run is late or can become so.
    pub fn next_sample(&self, queues: &Queues) -> Option<Instant> {
        if !self.late_flows.is_empty() {
            return Some(self.sampled_at + INTERVAL);
        }
        let has_timer = queues.by_flow.values().any(|queue| queue.next_wake != NEVER);
        has_timer.then(|| self.sampled_at + IDLE_INTERVAL)
    }

    pub fn is_due(&self) -> bool {
        self.sampled_at.elapsed() >= INTERVAL
    }

    /// Sets each flow's gauge. With `only_process`, the runs that other processes parked do not count.
    pub fn sample(&mut self, db: &Connection, queues: &Queues, only_process: Option<i64>, now: SystemTime) {
        self.sampled_at = Instant::now();
        for flow in self.late_flows.drain().filter(|flow| !queues.by_flow.contains_key(flow)) {
            set_timer_lateness(&flow, Duration::ZERO);
        }
        for (flow, queue) in &queues.by_flow {
            // `next_wake` is only a lower bound, so the file has the true time.
            let may_be_late = queue.next_wake <= to_micros(now);
            let due_at = if may_be_late { first_wake_time(db, flow, only_process).ok() } else { None };
            let lateness = due_at.and_then(|time| now.duration_since(time).ok()).unwrap_or_default();
            set_timer_lateness(flow, lateness);
            if !lateness.is_zero() {
                self.late_flows.insert(flow.clone());
            }
        }
    }
}

fn first_wake_time(db: &Connection, flow: &str, only_process: Option<i64>) -> rusqlite::Result<SystemTime> {
    let sql = "SELECT wake_at FROM parked WHERE flow = ?1 AND (?2 IS NULL OR process = ?2) ORDER BY wake_at LIMIT 1";
    db.prepare_cached(sql)?.query_row(params![flow, only_process], |row| row.get(0).map(from_micros))
}
