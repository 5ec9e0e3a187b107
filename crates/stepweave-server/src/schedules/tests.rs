//! The rules of [`ScheduleState`], with time given in minutes.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use stepweave::RunId;
use stepweave_file::Loader;
use stepweave_file::unstable::serving::{Schedule, schedule_of};

use super::state::ScheduleState;

fn at(minute: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(60 * minute)
}

fn minute_of(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_secs() / 60
}

fn id_of(tick: u64) -> RunId {
    RunId::parse(&format!("{tick:032x}")).unwrap()
}

/// A server with a schedule, and what its store keeps.
struct Fixture {
    schedule: Schedule,
    loaded_at: u64,
    state: ScheduleState,
    /// The ticks that got a run, each with the last success that the run was told of.
    started: BTreeMap<u64, Option<u64>>,
}

impl Fixture {
    /// The schedule has a tick every ten minutes, and is loaded at minute 5.
    fn new(settings: &str) -> Self {
        let schedule = schedule(&format!("every: 10m, {settings}"));
        let mut fixture =
            Self { schedule, loaded_at: 0, state: ScheduleState::default(), started: BTreeMap::new() };
        fixture.restart(5);
        fixture
    }

    fn restart(&mut self, minute: u64) {
        self.state = serde_json::from_str(&serde_json::to_string(&self.state).unwrap()).unwrap();
        self.loaded_at = minute;
        self.wake(minute);
    }

    fn wake(&mut self, minute: u64) {
        self.state.handle_ticks(&self.schedule, at(self.loaded_at), at(minute));
        self.state.begin_next(self.schedule.overlap);
        while let Some(tick) = self.state.starting() {
            let due = minute_of(tick.scheduled_at);
            assert_eq!(
                self.started.insert(due, tick.last_success_at.map(minute_of)),
                None,
                "{due} began twice"
            );
            self.state.record_start(Some(id_of(due)));
            self.state.begin_next(self.schedule.overlap);
        }
    }

    fn end(&mut self, tick: u64, has_succeeded: bool, minute: u64) {
        self.state.record_end(id_of(tick), has_succeeded);
        self.wake(minute);
    }

    /// Lets each run succeed in turn, until none is left.
    fn drain(&mut self, minute: u64) {
        while let Some(&id) = self.state.open_runs().first() {
            self.state.record_end(id, true);
            self.wake(minute);
        }
    }

    fn ticks(&self) -> Vec<u64> {
        self.started.keys().copied().collect()
    }
}

fn schedule(settings: &str) -> Schedule {
    let flow =
        Loader::new().load_text("f.yaml", &format!("{{schedule: {{{settings}}}, output: 1}}")).unwrap();
    schedule_of(&flow).unwrap().clone()
}

#[test]
fn overlap_decides_about_the_ticks_that_come_during_a_run() {
    for (overlap, during, afterwards) in [
        ("skip", &[10][..], &[10, 40][..]),
        ("queue", &[10], &[10, 20, 30, 40]),
        ("allow", &[10, 20, 30], &[10, 20, 30, 40]),
    ] {
        let mut fixture = Fixture::new(&format!("overlap: {overlap}"));
        [10, 20, 30].into_iter().for_each(|minute| fixture.wake(minute));
        assert_eq!(fixture.ticks(), during, "{overlap}");
        fixture.drain(35);
        fixture.wake(40);
        assert_eq!(fixture.ticks(), afterwards, "{overlap}");
    }
}

#[test]
fn missed_decides_about_the_ticks_of_an_outage() {
    for (missed, expected) in [("latest", &[30, 40][..]), ("skip", &[40]), ("all", &[10, 20, 30, 40])] {
        for overlap in ["skip", "queue", "allow"] {
            for is_restart in [true, false] {
                let mut fixture = Fixture::new(&format!("missed: {missed}, overlap: {overlap}"));
                if is_restart {
                    fixture.restart(35)
                } else {
                    fixture.wake(35)
                }
                assert!(overlap == "allow" || fixture.started.len() <= 1);
                fixture.drain(35);
                fixture.restart(36);
                fixture.wake(40);
                assert_eq!(fixture.ticks(), expected, "{missed} {overlap}");
            }
        }
    }
}

#[test]
fn a_tick_is_late_and_not_missed_if_its_server_was_up() {
    let mut fixture = Fixture::new("missed: skip");
    fixture.wake(11);
    fixture.drain(11);
    fixture.restart(21);
    assert_eq!(fixture.ticks(), [10]);
}

#[test]
fn the_latest_missed_tick_waits_for_a_resumed_run_until_the_next_tick() {
    for (ends_at, expected) in [(36, &[10, 30][..]), (41, &[10])] {
        let mut fixture = Fixture::new("");
        fixture.wake(10);
        fixture.restart(35);
        fixture.wake(ends_at);
        fixture.end(10, true, ends_at);
        assert_eq!(fixture.ticks(), expected);
    }
}

#[test]
fn catching_up_leaves_no_gap_and_comes_to_an_end() {
    let mut fixture = Fixture::new("missed: all");
    fixture.restart(25);
    fixture.wake(30);
    fixture.end(10, true, 35);
    fixture.end(20, true, 36);
    fixture.wake(40);
    fixture.drain(45);
    assert_eq!(fixture.ticks(), [10, 20, 30]);
}

#[test]
fn only_the_last_thousand_ticks_are_made_up_for_and_the_record_stays_small() {
    for overlap in ["queue", "allow"] {
        let mut fixture = Fixture::new(&format!("missed: all, overlap: {overlap}"));
        fixture.restart(30_000_005);
        assert!(serde_json::to_string(&fixture.state).unwrap().len() < 16 * 1024);
        fixture.drain(30_000_005);
        assert_eq!(fixture.ticks(), Vec::from_iter((29_990_010..=30_000_000).step_by(10)));
    }
}

#[test]
fn a_run_is_told_of_the_latest_tick_that_succeeded() {
    let mut fixture = Fixture::new("overlap: allow");
    [10, 20, 30].into_iter().for_each(|minute| fixture.wake(minute));
    fixture.end(20, true, 31);
    fixture.end(10, true, 32);
    fixture.end(30, false, 33);
    fixture.restart(34);
    fixture.wake(40);
    assert_eq!(fixture.started, BTreeMap::from([(10, None), (20, None), (30, None), (40, Some(20))]));
}

#[test]
fn an_edited_or_restored_schedule_starts_from_now_and_keeps_its_last_success() {
    for edit in [Some("every: 5m, missed: all"), None] {
        let mut fixture = Fixture::new("missed: all");
        fixture.wake(10);
        fixture.drain(10);
        match edit {
            Some(settings) => fixture.schedule = schedule(settings),
            None => fixture.state.retire(),
        }
        fixture.restart(97);
        fixture.wake(100);
        assert_eq!(fixture.started, BTreeMap::from([(10, None), (100, Some(10))]));
    }
}

#[test]
fn servers_with_two_versions_of_a_schedule_lose_no_tick() {
    let mut fixture = Fixture::new("overlap: allow");
    let versions = [(fixture.schedule.clone(), 5), (schedule("every: 15m, overlap: allow"), 12)];
    for minute in 6..=45 {
        for (schedule, loaded_at) in versions.iter().filter(|(_, loaded_at)| *loaded_at <= minute) {
            (fixture.schedule, fixture.loaded_at) = (schedule.clone(), *loaded_at);
            fixture.wake(minute);
        }
    }
    assert_eq!(fixture.ticks(), [10, 15, 20, 30, 40, 45]);
}

#[test]
fn a_clock_that_is_set_back_repeats_no_tick_and_one_that_was_far_ahead_stops_none() {
    let mut fixture = Fixture::new("");
    for minute in [10, 20, 9, 10, 20, 30, 1_000_000, 35, 40] {
        fixture.drain(minute);
        fixture.wake(minute);
    }
    assert_eq!(fixture.ticks(), [10, 20, 30, 40, 1_000_000]);
    assert_eq!(fixture.started[&40], None);
}
