//! Random stuck runs whose unknown outcomes an operator resolves, and random runs that are looked at midway.

use std::time::{Duration, SystemTime};

use stepweave::unstable::journal::{
    Coordinator, Entry, Graph, Inspector, Mode, SavedRun, progress_in_entries, run_journalled,
};
use stepweave::{Doubt, Outcome, Report, Resolved, RunOptions, Status, StepPart};
use tokio::time::timeout;

use crate::distributed::Cluster;
use crate::flows::{Dice, World};
use crate::{Numbers, Stored, assert_nothing_is_left, seeds};

async fn inspect(stored: &Stored, entries: Vec<Entry>, mut inspector: Inspector) -> Inspector {
    let saved = SavedRun {
        run_id: stored.run_id,
        started_at: SystemTime::now(),
        age: stored.began.elapsed(),
        entries,
    };
    let mode = Mode::Inspect(&mut inspector);
    run_journalled(&stored.flow, 0, RunOptions::new(), saved, &Numbers, mode).await.unwrap();
    inspector
}

/// Resolves each doubt as the backend's books show, and gives the doubts with what they were resolved as.
async fn resolve_all(
    stored: &Stored,
    journal: &mut Vec<Entry>,
    is_distributed: bool,
) -> Vec<(Doubt, Resolved)> {
    let new = || Inspector { is_distributed, ..Inspector::default() };
    let mut settled = Vec::new();
    let mut left = inspect(stored, journal.clone(), new()).await.snapshot.unwrap().progress.in_doubt;
    while let Some(doubt) = left.pop() {
        let is_applied = doubt.part == StepPart::Work && stored.world.has_written(&doubt.step);
        let resolved = if is_applied { Resolved::Applied } else { Resolved::NotApplied };
        let inspector = Inspector { resolve: Some((doubt.resolve_as.clone(), resolved)), ..new() };
        let found = inspect(stored, journal.clone(), inspector).await;
        left = found.snapshot.unwrap().progress.in_doubt;
        let value = is_applied.then(|| "7".to_owned());
        journal.push(found.resolving.unwrap().unwrap().entry(stored.began.elapsed(), value, left.is_empty()));
        settled.push((doubt, resolved));
    }
    stored.world.mend();
    stored.world.expect_repeats();
    settled
}

fn assert_none_was_sent_again(settled: &[(Doubt, Resolved)], stuck: &Report, after: &Report, seed: u64) {
    for (doubt, resolved) in settled.iter().filter(|(doubt, _)| doubt.part == StepPart::Work) {
        let [before, step] = [stuck, after].map(|report| report.step(&doubt.step).unwrap());
        assert_eq!(
            (step.attempts, step.resolved),
            (before.attempts, Some(*resolved)),
            "seed {seed}: {doubt}"
        );
        let has_value = *resolved == Resolved::Applied && doubt.is_resent_by_retry;
        assert_eq!(step.outcome == Outcome::Succeeded, has_value, "seed {seed}: {doubt}");
    }
    assert_eq!(Vec::from_iter(after.tries.iter().map(|tried| tried.number)), [1, 2], "seed {seed}");
    assert_eq!(after.tries[0].error, stuck.error, "seed {seed}");
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_doubts_are_resolved_sends_none_of_them_again_and_leaves_nothing_behind() {
    let mut seen = std::collections::HashSet::new();
    for seed in seeds().step_by(2) {
        let dice = &mut Dice(seed);
        let mut stored = Stored::in_world(dice, World::without_keys());
        let stuck = stored.finish_despite_crashes(dice).await;
        if stuck.status() != Status::Stuck {
            continue;
        }
        let mut journal = stored.saved_run().entries;
        let settled = resolve_all(&stored, &mut journal, false).await;
        if settled.is_empty() {
            continue;
        }
        journal.push(Entry::retried_without_resending(stored.began.elapsed()));
        *stored.disk.lock().unwrap() =
            journal.iter().map(|entry| serde_json::to_string(entry).unwrap()).collect();
        stored.cancel_at = None;
        let run = stored.go_on().await;
        assert_none_was_sent_again(&settled, stuck.report(), run.report(), seed);
        assert_nothing_is_left(&stored.world, &run, seed);
        seen.insert(run.status());
        if run.status() == Status::Stuck {
            assert_nothing_is_left(&stored.world, &stored.retry(dice).await, seed);
        }
    }
    assert!(seen.contains(&Status::Succeeded) && seen.contains(&Status::Failed), "{seen:?}");
}

#[tokio::test(start_paused = true)]
async fn so_does_a_distributed_one() {
    let mut resolved = 0;
    for seed in seeds().step_by(2) {
        let dice = &mut Dice(seed);
        let mut cluster = Cluster::without_losses(Stored::in_world(dice, World::without_keys()), Vec::new());
        cluster.losses = 6;
        let stuck = cluster.finish(dice).await;
        if stuck.status() != Status::Stuck {
            continue;
        }
        let Cluster { stored, written: mut journal, .. } = cluster;
        let settled = resolve_all(&stored, &mut journal, true).await;
        if settled.is_empty() {
            continue;
        }
        let graph = Graph::of(&stored.flow);
        let retried = Coordinator::new(&graph, &journal).unwrap().into_retried(journal);
        let run = Cluster::without_losses(stored.clone(), retried).finish(dice).await;
        assert_none_was_sent_again(&settled, stuck.report(), run.report(), seed);
        assert_nothing_is_left(&stored.world, &run, seed);
        resolved += 1;
    }
    assert!(resolved > 0);
}

#[tokio::test(start_paused = true)]
async fn a_run_can_be_looked_at_wherever_it_has_stopped() {
    let mut running = 0;
    for seed in seeds().step_by(5) {
        let dice = &mut Dice(seed);
        let stored = Stored::new(dice);
        if timeout(Duration::from_millis(dice.below(80)), stored.go_on()).await.is_ok() {
            continue;
        }
        let (entries, books) = (stored.saved_run().entries, stored.world.audit());
        let outline = progress_in_entries(&entries, SystemTime::now(), true);
        let inspector = Inspector { is_running: true, ..Inspector::default() };
        let snapshot = inspect(&stored, entries, inspector).await.snapshot.unwrap();
        assert_eq!(stored.world.audit(), books, "seed {seed}");
        for step in &snapshot.progress.steps {
            assert!(snapshot.report.step(&step.name).is_some(), "seed {seed}: {step}");
            if step.attempt > 0 && step.part != StepPart::Fallback {
                running += 1;
                let is_same =
                    |other: &stepweave::StepProgress| other.name == step.name && other.part == step.part;
                assert!(outline.steps.iter().any(is_same), "seed {seed}: {step}");
            }
        }
    }
    assert!(running > 0);
}
