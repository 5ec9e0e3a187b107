//! Runs random flows with random faults on the paused clock, and checks what happened against the rules.
//!
//! A seed decides all of a case. `SIMULATION_SEEDS=FROM..TO` runs other seeds than the usual few.

mod backend;
mod case;
mod control;
mod flows;
mod history;
mod limits;
mod play;
mod rules;

use std::collections::BTreeSet;

use stepweave::{ErrorKind, Outcome, StepReport};

use crate::case::Case;
use crate::play::Played;

/// Cases around a commit that come up only a few times in a million.
const RARE_SEEDS: [u64; 4] = [245_635, 328_526, 652_848, 887_829];
/// A run halts just as a round opens; an undo fails while a loop that degraded is being rolled back; a wait that spins
/// renews only the deadlines inside its loop; a return skips a loop that a cancellation has held back.
const RARE_SEEDS_WITH_LOOPS: [u64; 7] = [7_607, 84_959, 91_700, 602_600, 812_420, 668_615, 924_065];

fn seeds(usual: impl Iterator<Item = u64>) -> Vec<u64> {
    let Ok(seeds) = std::env::var("SIMULATION_SEEDS") else { return usual.collect() };
    let (from, to) = seeds.split_once("..").expect("SIMULATION_SEEDS is FROM..TO");
    (from.parse().unwrap()..to.parse().unwrap()).collect()
}

#[test]
fn random_flows_with_random_faults_keep_every_rule() {
    for seed in seeds((0..3000).chain(RARE_SEEDS)) {
        let checked = std::panic::catch_unwind(|| {
            let case = Case::of(seed);
            rules::check(&case, &play::play(&case));
        });
        assert!(checked.is_ok(), "SIMULATION_SEEDS={seed}..{} breaks a rule", seed + 1);
    }
}

#[test]
fn random_flows_with_loops_returns_and_waits_keep_every_rule() {
    let mut seen = BTreeSet::new();
    let seeds = seeds((0..1500).chain(RARE_SEEDS_WITH_LOOPS));
    let mut broken = Vec::new();
    for &seed in &seeds {
        match std::panic::catch_unwind(|| check_with_control(seed)) {
            Ok(came_up) => seen.extend(came_up),
            Err(_) if broken.len() < 9 => broken.push(format!("{seed}..{}", seed + 1)),
            Err(_) => break,
        }
    }
    assert!(broken.is_empty(), "these SIMULATION_SEEDS break a rule: {broken:?}");
    assert!(seen.len() == 6 || seeds.len() < 1000, "some rule was never put to the test: {seen:?}");
}

/// Gives the names of the things that came up.
fn check_with_control(seed: u64) -> Vec<&'static str> {
    let case = Case::with_control(seed);
    let played = play::play(&case);
    rules::check(&case, &played);
    let has_waits = format!("{:?}", case.flow).contains("Wait(");
    let dropping = play::play(&Case { keeps_last: true, ..case });
    let is_compared = rules::check_dropped_rounds(&played, &dropping, has_waits);
    let any_step = |played: &Played, is_match: fn(&StepReport) -> bool| {
        played.runs.iter().any(|run| run.report.steps.iter().any(is_match))
    };
    let any_signal = |answer| has_waits && played.runs.iter().any(|run| run.accepted.contains(&Some(answer)));
    let seen = [
        ("a dropped round", is_compared && any_step(&dropping, |step| step.rounds_dropped > 0)),
        (
            "a loop that timed out between rounds",
            any_step(&played, |step| {
                step.rounds.is_some()
                    && step
                        .error
                        .as_ref()
                        .is_some_and(|error| error.step.is_none() && error.kind == ErrorKind::Timeout)
            }),
        ),
        ("a return", any_step(&played, |step| step.returned)),
        (
            "a read that a return stopped",
            any_step(&played, |step| step.outcome == Outcome::Skipped && step.attempts > 0),
        ),
        ("an accepted signal", any_signal(true)),
        ("a refused signal", any_signal(false)),
    ];
    seen.into_iter().filter(|&(_, came_up)| came_up).map(|(name, _)| name).collect()
}

/// Or some rules would hold only because nothing puts them to the test.
#[test]
fn the_cases_reach_every_status_outcome_kind_of_error_and_end_of_an_undo() {
    let mut seen = BTreeSet::new();
    for report in (0..500).flat_map(|seed| play::play(&Case::of(seed)).runs).map(|run| run.report) {
        seen.insert(format!("run {}", report.status));
        for step in report.steps {
            seen.insert(format!("step {}", step.outcome));
            seen.extend(step.error.map(|error| format!("error {}", error.kind)));
            seen.extend(step.undo.map(|undo| format!("undo {undo}")));
        }
    }
    let count = |prefix| seen.iter().filter(|name| name.starts_with(prefix)).count();
    // No error is `cancelled`, as no pool is shut down.
    assert_eq!(["run", "step", "error", "undo"].map(count), [5, 6, 5, 3], "{seen:?}");
}
