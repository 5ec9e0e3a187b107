//! Knows when the store could take no signal: while no process had it open, while it was unwritable, while its process
//! was frozen, and once that has begun to stop. Runs give their waits [more time](Outage) for that.
//!
//! A process that is killed cannot say when, so a live one notes the time every few seconds. It does so only while a run
//! is running or is due soon. If the note is older than that, the outage was either too long for its exact length to
//! matter, or ended long before any wait was due.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use stepweave::unstable::journal::{LONGEST_GRACE, Outage, Outages};

use super::columns::to_micros;
use super::notes;
use crate::clock::Clock;

const NOTE: &str = "store/uptime";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// A process that is this late for a heartbeat has been frozen.
const FROZEN_AFTER: Duration = Duration::from_secs(15);
/// A timer that is due within this time needs heartbeats.
const DUE_SOON: Duration = LONGEST_GRACE.saturating_mul(2);
const MAX_OUTAGES: usize = 64;

/// Changes whenever an outage begins or ends.
pub(super) type Epoch = u64;

/// Times are microseconds since 1970.
#[derive(Default, Serialize, Deserialize)]
struct Note {
    alive_at: i64,
    outages: Vec<Range<i64>>,
}

#[derive(Default)]
struct State {
    note: Note,
    epoch: Epoch,
    unwritable_since: Option<i64>,
    is_stopping: bool,
}

/// The runs' view of the outages.
#[derive(Clone, Default)]
pub(super) struct OutageLog(Arc<Mutex<State>>);

impl OutageLog {
    /// The outages as a run that began at `started_at` counts time.
    pub fn since(&self, started_at: i64) -> (Outages, Epoch) {
        let state = self.state();
        let age = |time: i64| Duration::from_micros(time.saturating_sub(started_at).try_into().unwrap_or(0));
        let past =
            state.note.outages.iter().map(|time| Outage { began: age(time.start), ended: age(time.end) });
        (Outages { past: past.collect(), is_stopping: state.is_stopping }, state.epoch)
    }

    /// Whether a run that last looked in this epoch knows of every outage, so that its wait may time out.
    pub fn allows_timeout(&self, epoch: Epoch) -> bool {
        let state = self.state();
        state.epoch == epoch && state.unwritable_since.is_none()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The writer's side of the [`OutageLog`].
pub(super) struct Uptime {
    log: OutageLog,
    clock: Clock,
    /// A process that leaves most runs alone stands in for no server, so its life is neither uptime nor the end of an outage.
    is_recorded: bool,
    /// When the writer last looked at the time, if it needed heartbeats then.
    watched_at: Option<Instant>,
}

impl Uptime {
    /// Counts the time since the last process as an outage, if that has left any runs.
    pub fn open(
        db: &Connection,
        log: OutageLog,
        clock: Clock,
        is_recorded: bool,
        has_runs: bool,
    ) -> rusqlite::Result<Self> {
        let uptime = Self { log, clock, is_recorded, watched_at: None };
        if is_recorded && has_runs {
            let note: Note = notes::read(db, NOTE)?;
            let began = note.alive_at;
            uptime.log.state().note = note;
            uptime.end_outage(db, began);
        }
        Ok(uptime)
    }

    /// Call this whenever the writer wakes, before it commits. `next_timer` is when the first parked run is due.
    pub fn heartbeat(&mut self, db: &Connection, has_running: bool, next_timer: Option<SystemTime>) {
        let now = self.clock.now();
        let is_needed = has_running || next_timer.is_some_and(|due| due < now + DUE_SOON);
        let watched_at = std::mem::replace(&mut self.watched_at, is_needed.then(Instant::now));
        let state = self.log.state();
        let is_down = state.is_stopping || state.unwritable_since.is_some();
        let since_last = Duration::from_micros(to_micros(now).abs_diff(state.note.alive_at));
        drop(state);
        if is_down {
            return;
        }
        match watched_at.map(|at| at.elapsed()) {
            Some(frozen) if frozen > FROZEN_AFTER => self.end_outage(db, to_micros(now - frozen)),
            _ if is_needed && since_last >= HEARTBEAT_INTERVAL => self.save(db),
            _ => {}
        }
    }

    pub fn next_heartbeat(&self) -> Option<Instant> {
        self.watched_at.map(|at| at + HEARTBEAT_INTERVAL)
    }

    pub fn set_unwritable(&self) {
        self.log.state().unwritable_since.get_or_insert_with(|| to_micros(self.clock.now()));
    }

    pub fn set_writable(&self, db: &Connection) {
        let since = self.log.state().unwritable_since.take();
        if let Some(since) = since {
            self.end_outage(db, since);
        }
    }

    /// Begins the outage that the next process will end.
    pub fn stop(&self, db: &Connection) {
        let is_writable = self.log.state().unwritable_since.is_none();
        if is_writable {
            self.save(db);
        }
        let mut state = self.log.state();
        state.is_stopping = true;
        state.epoch += 1;
    }

    fn end_outage(&self, db: &Connection, began: i64) {
        let mut state = self.log.state();
        state.epoch += 1;
        add_outage(&mut state.note.outages, began..to_micros(self.clock.now()));
        drop(state);
        self.save(db);
    }

    fn save(&self, db: &Connection) {
        let mut state = self.log.state();
        if state.is_stopping {
            return;
        }
        state.note.alive_at = to_micros(self.clock.now());
        let note = Note { alive_at: state.note.alive_at, outages: state.note.outages.clone() };
        // Runs must not wait for the file.
        drop(state);
        if self.is_recorded {
            notes::write(db, NOTE, &note);
        }
    }
}

/// Keeps the outages that can still bear on a wait, and of too many, those whose grace ends last.
fn add_outage(outages: &mut Vec<Range<i64>>, outage: Range<i64>) {
    const LONGEST: i64 = LONGEST_GRACE.as_micros() as i64;
    let end_of_grace =
        |outage: &Range<i64>| outage.end.saturating_add((outage.end - outage.start).min(LONGEST));
    if outages.iter().all(|earlier| end_of_grace(earlier) < outage.start) {
        outages.clear();
    }
    if outages.len() >= MAX_OUTAGES
        && let Some(first_to_end) = (0..outages.len()).min_by_key(|&index| end_of_grace(&outages[index]))
    {
        outages.remove(first_to_end);
    }
    outages.push(outage);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_outage_is_remembered_through_any_number_of_short_ones_until_its_grace_is_over() {
        let mut outages = Vec::new();
        add_outage(&mut outages, 0..10_000);
        for restart in 0..1000 {
            add_outage(&mut outages, 10_001 + 2 * restart..10_002 + 2 * restart);
        }
        assert_eq!((outages.len(), &outages[0]), (MAX_OUTAGES, &(0..10_000)));
        add_outage(&mut outages, 20_001..20_002);
        assert_eq!(outages.len(), 1);
    }
}
