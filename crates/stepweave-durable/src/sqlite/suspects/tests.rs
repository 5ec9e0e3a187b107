//! The rule alone, over many lives of a process whose runs never make progress.

use std::collections::BTreeMap;

use stepweave::RunId;

use super::evidence::{Evidence, Millis};
use crate::sqlite::columns::RunNumber;

struct Lives {
    evidence: Evidence,
    under_way: BTreeMap<RunNumber, RunId>,
    set_aside: Vec<RunNumber>,
    longest_hold: Millis,
}

impl Lives {
    /// The first process has just died.
    fn new(runs: RunNumber) -> Self {
        let id = RunId::parse(&"7".repeat(32)).unwrap();
        let evidence = Evidence { is_open: true, ..Evidence::default() };
        let mut lives = Self {
            evidence,
            under_way: (0..runs).map(|run| (run, id)).collect(),
            set_aside: vec![],
            longest_hold: 0,
        };
        lives.restart();
        lives
    }

    fn restart(&mut self) {
        self.evidence.reopen(&self.under_way);
        for (run, suspect) in &mut self.evidence.runs {
            self.longest_hold = self.longest_hold.max(suspect.turn.unwrap_or(0));
            if std::mem::take(&mut suspect.is_culprit) {
                self.under_way.remove(run);
                self.set_aside.push(*run);
            }
        }
    }

    fn start_of(&self, run: RunNumber) -> Option<Millis> {
        self.under_way.get(&run).map(|_| self.evidence.runs[&run].turn.unwrap_or(0))
    }

    fn die_at(&mut self, time: Millis) {
        for run in self.under_way.keys() {
            let suspect = self.evidence.runs.get_mut(run).unwrap();
            suspect.started_at = Some(suspect.turn.unwrap_or(0)).filter(|start| *start <= time);
        }
        self.evidence.alive_for = time;
        self.restart();
    }

    /// Lets each of `culprits` kill `delay` after its start, and counts the deaths until none is left.
    fn deaths_caused_by(&mut self, culprits: &[RunNumber], mut delay: impl FnMut() -> Millis) -> u32 {
        let mut deaths = 1;
        while let Some(time) = culprits.iter().filter_map(|run| Some(self.start_of(*run)? + delay())).min() {
            self.die_at(time);
            deaths += 1;
            assert!(deaths < 100, "the process dies for ever");
        }
        self.set_aside.sort_unstable();
        assert_eq!(self.set_aside, culprits);
        deaths
    }
}

/// Gives numbers from 0 to 1.
fn random(mut seed: u64) -> impl FnMut() -> f64 {
    move || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 11) as f64 / (1_u64 << 53) as f64
    }
}

#[test]
fn a_culprit_is_set_aside_at_its_fifth_death_however_long_it_takes_to_kill() {
    for delay in [0, 40, 3000, 25_000, 600_000] {
        for (runs, culprit) in [(1, 0), (4, 0), (4, 2), (4, 3)] {
            assert_eq!(
                Lives::new(runs).deaths_caused_by(&[culprit], || delay),
                5,
                "{delay} ms, {culprit} of {runs}"
            );
        }
    }
}

#[test]
fn many_neighbours_that_hang_cost_one_more_death_and_wait_only_seconds() {
    for culprit in [0, 100, 255] {
        let mut lives = Lives::new(256);
        assert_eq!(lives.deaths_caused_by(&[culprit], || 20), 6);
        assert!(lives.longest_hold < 7000, "{}", lives.longest_hold);
        assert!(lives.under_way.keys().all(|run| lives.start_of(*run) == Some(0)));
    }
}

#[test]
fn several_culprits_and_those_that_take_no_fixed_time_are_all_found() {
    assert_eq!(Lives::new(10).deaths_caused_by(&[1, 5, 6], || 20), 13);
    for seed in 0..50 {
        let mut random = random(seed);
        Lives::new(10).deaths_caused_by(&[3, 7], || (random() * 3000.0) as Millis);
        Lives::new(1).deaths_caused_by(&[0], || 30_000 + (random() * 300_000.0) as Millis);
    }
}

#[test]
fn a_thousand_kills_at_random_or_at_a_fixed_interval_set_no_run_aside() {
    for scale in [10.0, 100.0, 300.0, 1000.0, 3000.0, 10_000.0] {
        let spreads: [fn(f64) -> f64; 3] =
            [|_| 1.0, |uniform| 2.0 * uniform, |uniform| -(1.0 - uniform).ln()];
        for (seed, spread) in (1..).zip(spreads) {
            for runs in [1, 30] {
                let (mut lives, mut random) = (Lives::new(runs), random(seed));
                for _ in 0..1000 {
                    lives.die_at((scale * spread(random())) as Millis);
                }
                assert!(lives.set_aside.is_empty(), "{scale} ms, spread {seed}, {runs} runs");
            }
        }
    }
}

#[test]
fn a_retried_run_is_set_aside_again_at_once_unless_it_has_outlived_its_fault() {
    for (killed_at, times_set_aside) in [(30, 2), (5000, 1)] {
        let mut lives = Lives::new(2);
        let under_way = lives.under_way.clone();
        lives.deaths_caused_by(&[1], || 20);
        lives.under_way = under_way;
        lives.die_at(killed_at);
        assert_eq!(lives.set_aside.len(), times_set_aside);
    }
}

#[test]
fn a_shutdown_ends_all_suspicion() {
    let mut lives = Lives::new(3);
    lives.die_at(20);
    assert!(lives.start_of(0) > Some(0));
    lives.evidence.is_open = false;
    lives.restart();
    assert!(lives.evidence.runs.is_empty());
}
