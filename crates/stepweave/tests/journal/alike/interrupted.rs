//! The same flows, cancelled, stopped and retried at random times. No run in memory is like these, so each is compared
//! with a replay of its own journal.

use std::collections::HashSet;

use serde_json::Value;
use stepweave::unstable::journal::{Entry, shorten_journal};
use stepweave::{Outcome, Run, Status, UndoStatus};
use tokio::time::{Duration, Instant, sleep, timeout};

use super::{Case, ending, event_name};
use crate::distributed::Cluster;
use crate::flows::Dice;
use crate::scenario::DAY;
use crate::seeds;

/// As likely to fall in a call as in a pause or a wait.
fn random_time(dice: &mut Dice) -> Duration {
    let longest = [100, 200_000, 4000 * DAY][dice.below(3) as usize];
    Duration::from_millis(dice.below(longest))
}

fn assert_has_ended(run: &Run<u64>, seed: u64) {
    let steps = &run.report().steps;
    if matches!(run.status(), Status::Failed | Status::Cancelled) {
        assert!(
            steps.iter().all(|step| step.undo.is_none_or(|undo| undo == UndoStatus::Done)),
            "seed {seed}"
        );
    }
    if run.result().is_ok() {
        let mut own_steps = steps.iter().filter(|step| !step.name.contains('/'));
        assert!(
            own_steps.all(|step| !matches!(step.outcome, Outcome::Failed | Outcome::Cancelled)),
            "seed {seed}"
        );
    }
}

async fn finish_despite_crashes(case: &Case, dice: &mut Dice) -> Run<u64> {
    for _ in 0..dice.below(4) {
        if let Ok(run) = timeout(random_time(dice), case.with_signals(case.stored.go_on())).await {
            return run;
        }
        sleep(random_time(dice)).await;
    }
    case.with_signals(case.stored.go_on()).await
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_cancelled_stopped_and_retried_at_any_time_ends_as_its_journal_says() {
    let mut events = HashSet::new();
    for seed in 0..seeds().end / 4 {
        let (mut case, dice) = (Case::new(seed), &mut Dice(seed));
        case.stored.cancel_at = Some(Instant::now() + random_time(dice));
        let mut run = finish_despite_crashes(&case, dice).await;
        case.stored.cancel_at = None;
        if run.status() == Status::Stuck {
            let retried = Entry::retried(case.stored.began.elapsed());
            case.stored.disk.lock().unwrap().push(serde_json::to_string(&retried).unwrap());
            case.stored.inbox.reopen();
            run = finish_despite_crashes(&case, dice).await;
        }
        assert_has_ended(&run, seed);

        let lines = case.stored.disk.lock().unwrap().clone();
        let journal = Vec::from_iter(lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        events.extend(journal.iter().map(|entry| event_name(entry).to_owned()));
        let short = shorten_journal(lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect());
        *case.stored.disk.lock().unwrap() =
            short.iter().map(|entry| serde_json::to_string(entry).unwrap()).collect();
        assert_eq!(ending(&case.stored.go_on().await), ending(&run), "seed {seed}, after {journal:#?}");
        assert_eq!(case.stored.disk.lock().unwrap().len(), short.len(), "seed {seed} did something again");
    }
    assert!(events.contains("aborted") && events.contains("resumed"), "{events:?}");
}

#[tokio::test(start_paused = true)]
async fn and_so_does_a_distributed_one() {
    for seed in 0..seeds().end / 4 {
        let (mut case, dice) = (Case::new(seed), &mut Dice(seed));
        case.stored.cancel_at = Some(Instant::now() + random_time(dice));
        let mut cluster = Cluster::without_losses(case.stored.clone(), Vec::new());
        let down = Instant::now() + random_time(dice);
        cluster.outage = Some(down..down + random_time(dice));
        cluster.losses = 6;
        let mut run = case.with_signals(cluster.finish(dice)).await;
        if run.status() == Status::Stuck {
            case.stored.inbox.reopen();
            run = case.with_signals(cluster.finish(dice)).await;
        }
        assert_has_ended(&run, seed);

        case.stored.cancel_at = None;
        let mut replay = Cluster::without_losses(case.stored, shorten_journal(cluster.written));
        assert_eq!(ending(&replay.finish(dice).await), ending(&run), "seed {seed}");
    }
}
