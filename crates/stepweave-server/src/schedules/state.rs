//! What a store keeps of one schedule, and the rules that decide which ticks get a run. There is no I/O here.
//!
//! A tick goes from `queue` to `starting` to `open`, and every move is stored before anything is done about it. So
//! after a crash, or beside another server, the worst that happens is that `starting` is submitted twice, with one key.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stepweave::RunId;
use stepweave_file::unstable::serving::{Missed, Overlap, Schedule};
use stepweave_file::unstable::stored::Tick;

/// Milliseconds since 1970.
type Millis = u64;

/// The most ticks that wait for their turn. Beyond that, the oldest get no run.
const MAX_QUEUED: usize = 1000;
/// The most runs whose end is looked out for. Only `overlap: allow` can have more than one.
const MAX_OPEN: usize = 100;
/// A server that is up takes a tick as on time if it is at most this late, or else if it is the newest tick and at
/// most [`NEWEST_LATENESS`] late.
const LATENESS: Millis = 2_000;
const NEWEST_LATENESS: Millis = 60_000;
/// A last tick that is further in the future than this came from a wrong clock, and must not hold the schedule up.
const MAX_CLOCK_ERROR: Millis = 3_600_000;

/// This is a stored format.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScheduleState {
    /// A hash of the schedule's settings, or `None` if no server has the schedule.
    settings: Option<String>,
    /// Every tick up to this time has been queued or dropped.
    handled_until: Millis,
    queue: VecDeque<Millis>,
    /// The first and the last of the ticks that were queued after the latest outage.
    catch_up: Option<RangeInclusive<Millis>>,
    starting: Option<StartingRun>,
    open: Vec<OpenRun>,
    last_success: Option<Millis>,
    /// The latest tick, the latest that was missed, and the latest that got a run. They are only shown to operators.
    last_tick: Option<Millis>,
    last_missed: Option<Millis>,
    last_run: Option<OpenRun>,
}

/// What became of a tick.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TickOutcome {
    Started,
    /// The tick gets its run once the earlier ones have ended.
    Queued,
    /// The tick got no run, as an earlier run had not ended.
    Overlapped,
    /// The tick got no run, as no server started it on time.
    Missed,
}

impl TickOutcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Queued => "queued",
            Self::Overlapped => "overlapped",
            Self::Missed => "missed",
        }
    }
}

/// A tick whose run may or may not have been submitted.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct StartingRun {
    tick: Millis,
    last_success: Option<Millis>,
}

/// A tick's run that has not been seen to end.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct OpenRun {
    tick: Millis,
    id: RunId,
}

/// How many ticks got no run, by the reason.
#[derive(Debug, Default, PartialEq)]
pub struct DroppedTicks {
    pub missed: usize,
    pub overlapped: usize,
}

impl ScheduleState {
    /// Queues or drops each tick up to `now`. `loaded_at` is when this server first had the schedule as it is.
    pub fn handle_ticks(
        &mut self,
        schedule: &Schedule,
        loaded_at: SystemTime,
        now: SystemTime,
    ) -> DroppedTicks {
        let (loaded_at, now) = (to_millis(loaded_at), to_millis(now));
        self.adopt(schedule, loaded_at.min(now));
        if self.handled_until > now + MAX_CLOCK_ERROR {
            self.handled_until = now;
            self.last_success = self.last_success.filter(|&tick| tick <= now);
        }
        let due = schedule.timing.last_ticks(to_time(self.handled_until), to_time(now), MAX_QUEUED);
        let due = Vec::from_iter(due.into_iter().map(to_millis));
        let mut dropped = DroppedTicks::default();
        let Some(&newest) = due.last() else { return dropped };
        self.handled_until = newest;
        self.last_tick = Some(newest);

        let is_missed = |&tick: &Millis| {
            tick < loaded_at.min(now) || now - tick > if tick == newest { NEWEST_LATENESS } else { LATENESS }
        };
        let (missed, on_time) = due.split_at(due.partition_point(is_missed));
        let made_up = match schedule.missed {
            Missed::All => missed,
            Missed::Latest if on_time.is_empty() => &missed[missed.len() - 1..],
            Missed::Latest | Missed::Skip => &[],
        };
        dropped.missed = missed.len() - made_up.len();
        self.last_missed = missed[..dropped.missed].last().copied().or(self.last_missed);
        if schedule.overlap == Overlap::Skip && schedule.missed != Missed::All {
            // A missed tick that is still waiting for an earlier run is not the latest any more.
            dropped.overlapped += self.queue.drain(..).count();
        }
        if let (Some(&first), Some(&last)) = (made_up.first(), made_up.last()) {
            self.catch_up = Some(self.queue.front().map_or(first, |&earlier| earlier)..=last);
        }
        self.queue.extend(made_up);
        for &tick in on_time {
            if self.has_room_for_a_tick(schedule) {
                self.queue.push_back(tick);
            } else {
                dropped.overlapped += 1;
            }
        }
        dropped.overlapped += self.queue.drain(..self.queue.len().saturating_sub(MAX_QUEUED)).count();
        dropped
    }

    /// Makes a new or edited schedule start from when it was loaded.
    ///
    /// During a deployment, two servers may take turns here with different settings. Neither then loses a tick, since
    /// `handled_until` has passed the times at which they loaded theirs.
    fn adopt(&mut self, schedule: &Schedule, loaded_at: Millis) {
        let hash = Sha256::digest(schedule.identity());
        let settings = Some(hash[..16].iter().map(|byte| format!("{byte:02x}")).collect());
        if self.settings != settings && self.handled_until < loaded_at {
            self.handled_until = loaded_at;
            self.queue.clear();
        }
        self.settings = settings;
    }

    fn has_room_for_a_tick(&self, schedule: &Schedule) -> bool {
        let open = self.open.first().map(|run| run.tick);
        let current = open.or(self.starting.map(|run| run.tick)).or(self.queue.front().copied());
        match (schedule.overlap, current) {
            // `missed: all` would leave a gap if the runs that fill one made later ticks be skipped.
            (Overlap::Skip, Some(tick)) => {
                schedule.missed == Missed::All
                    && self.catch_up.as_ref().is_some_and(|ticks| ticks.contains(&tick))
            }
            _ => true,
        }
    }

    /// Chooses the next tick to start, if `overlap` lets one start now.
    pub fn begin_next(&mut self, overlap: Overlap) {
        if self.starting.is_none() && (overlap == Overlap::Allow || self.open.is_empty()) {
            let last_success = self.last_success;
            self.starting = self.queue.pop_front().map(|tick| StartingRun { tick, last_success });
        }
    }

    /// The tick whose run is to be submitted.
    pub fn starting(&self) -> Option<Tick> {
        let StartingRun { tick, last_success } = self.starting?;
        Some(Tick { scheduled_at: to_time(tick), last_success_at: last_success.map(to_time) })
    }

    /// Notes the run of the [starting](Self::starting) tick, or that the store will never take one.
    pub fn record_start(&mut self, id: Option<RunId>) {
        let Some(StartingRun { tick, .. }) = self.starting.take() else { return };
        match id {
            Some(id) => {
                self.open.push(OpenRun { tick, id });
                self.last_run = Some(OpenRun { tick, id });
            }
            None => self.last_missed = self.last_missed.max(Some(tick)),
        }
        // The oldest runs are the next to end, and the newest make the latest success.
        if self.open.len() > MAX_OPEN {
            self.open.remove(MAX_OPEN / 2);
        }
    }

    pub fn record_end(&mut self, id: RunId, has_succeeded: bool) {
        for run in self.open.extract_if(.., |run| run.id == id) {
            if has_succeeded {
                self.last_success = self.last_success.max(Some(run.tick));
            }
        }
    }

    /// The runs that have not been seen to end, the oldest first.
    pub fn open_runs(&self) -> Vec<RunId> {
        self.open.iter().map(|run| run.id).collect()
    }

    pub fn next_tick(&self, schedule: &Schedule) -> Option<SystemTime> {
        schedule.timing.next_after(to_time(self.handled_until))
    }

    pub fn last_tick(&self) -> Option<(SystemTime, TickOutcome)> {
        let tick = self.last_tick?;
        let outcome = if self.last_run.is_some_and(|run| run.tick == tick) {
            TickOutcome::Started
        } else if self.queue.back() == Some(&tick) || self.starting.is_some_and(|run| run.tick == tick) {
            TickOutcome::Queued
        } else if self.last_missed == Some(tick) {
            TickOutcome::Missed
        } else {
            TickOutcome::Overlapped
        };
        Some((to_time(tick), outcome))
    }

    /// The latest tick that got a run, and that run.
    pub fn last_run(&self) -> Option<(SystemTime, RunId)> {
        self.last_run.map(|run| (to_time(run.tick), run.id))
    }

    /// The latest tick whose run succeeded with no degraded step.
    pub fn last_success(&self) -> Option<SystemTime> {
        self.last_success.map(to_time)
    }

    /// How many ticks wait for an earlier run to end.
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Notes that the schedule was removed, so that it is a new one if it comes back. Its last success is kept.
    pub fn retire(&mut self) {
        self.settings = None;
        self.queue.clear();
        self.starting = None;
    }
}

fn to_millis(time: SystemTime) -> Millis {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as Millis
}

fn to_time(millis: Millis) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}
