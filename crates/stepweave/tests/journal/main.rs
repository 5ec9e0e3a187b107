//! Random flows with random faults, whose process stops again and again, on the paused clock.

mod alike;
mod disk;
mod distributed;
mod exits;
mod flows;
mod inbox;
mod loops;
mod outages;
mod pauses;
mod resolutions;
mod restarts;
mod saved;
mod scenario;
mod wait_limits;
mod waits;

use std::any::{Any, TypeId};
use std::collections::HashSet;
use std::error::Error;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use stepweave::unstable::journal::{Codec, Entry, Exit, Mode, SavedRun, Suspension, run_journalled};
use stepweave::unstable::trace::new_run_id;
use stepweave::{Flow, Outcome, Run, RunId, RunOptions, Status};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::disk::SlowJournal;
use self::flows::{Dice, World, random_flow};
use self::inbox::Inbox;
use self::saved::Saved;

struct Numbers;

impl Codec for Numbers {
    fn save(&self, value: &dyn Any) -> Result<String, Box<dyn Error + Send + Sync>> {
        Ok(match value.downcast_ref::<Vec<u64>>() {
            Some(list) => serde_json::to_string(list).unwrap(),
            None => value.downcast_ref::<u64>().unwrap().to_string(),
        })
    }

    fn load(&self, of: TypeId, text: &str) -> Result<Box<dyn Any>, Box<dyn Error + Send + Sync>> {
        if of == TypeId::of::<Vec<u64>>() {
            return Ok(Box::new(serde_json::from_str::<Vec<u64>>(text).unwrap()));
        }
        Ok(Box::new(text.parse::<u64>()?))
    }
}

#[derive(Clone)]
struct Stored {
    flow: Flow<u64, u64>,
    world: World,
    run_id: RunId,
    began: Instant,
    disk: Arc<Mutex<Vec<String>>>,
    cancel_at: Option<Instant>,
    inbox: Inbox,
    /// When nothing can be saved.
    disk_full: Option<Range<Instant>>,
    /// How many times the run has been parked.
    parks: Arc<AtomicU32>,
}

/// Never completes if there is no such time.
async fn reach(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

impl Stored {
    fn new(dice: &mut Dice) -> Self {
        Self::in_world(dice, World::default())
    }

    fn in_world(dice: &mut Dice, world: World) -> Self {
        let began = Instant::now();
        let cancel_at = (dice.below(6) == 0).then(|| began + Duration::from_millis(dice.below(100)));
        let flow = random_flow(dice, &world, 0);
        Self {
            flow,
            world,
            run_id: new_run_id(),
            began,
            disk: Arc::default(),
            cancel_at,
            inbox: Inbox::default(),
            disk_full: None,
            parks: Arc::default(),
        }
    }

    fn forbid_finished(&self, journal: impl Iterator<Item = serde_json::Value>) {
        let finished = journal.filter(|entry| entry["event"].get("succeeded").is_some());
        self.world.forbid(finished.map(|entry| entry["step"].as_str().unwrap().to_owned()).collect());
    }

    fn saved_run(&self) -> SavedRun {
        let lines = self.disk.lock().unwrap().clone();
        self.forbid_finished(lines.iter().map(|line| serde_json::from_str(line).unwrap()));
        let entries = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        SavedRun { run_id: self.run_id, started_at: SystemTime::now(), age: self.began.elapsed(), entries }
    }

    fn journal(&self) -> SlowJournal {
        let mut journal = SlowJournal::new(Arc::clone(&self.disk), self.inbox.clone());
        journal.full.clone_from(&self.disk_full);
        journal
    }

    /// Runs to the end, and wakes the run as a store would whenever it is parked.
    async fn go_on(&self) -> Run<u64> {
        let mut cancel_at = self.cancel_at;
        loop {
            let mut journal = self.journal();
            let options = RunOptions::new().cancel_on(reach(cancel_at));
            let exit =
                run_journalled(&self.flow, 0, options, self.saved_run(), &Numbers, Mode::Local(&mut journal));
            match exit.await.unwrap() {
                Exit::Ended(run) => {
                    journal.save_rest();
                    return run;
                }
                Exit::Suspended(Suspension::Parked { wake_at, signals }) => {
                    self.parks.fetch_add(1, Ordering::SeqCst);
                    cancel_at = cancel_at.filter(|_| !journal.has_handled_cancel);
                    tokio::select! {
                        () = reach(wake_at.map(|wake_at| self.began + wake_at)) => {}
                        () = reach(cancel_at) => {}
                        () = self.inbox.any_of(&signals) => {}
                    }
                }
                exit => panic!("the run was {exit:?}"),
            }
        }
    }

    async fn retry(&self, dice: &mut Dice) -> Run<u64> {
        self.world.expect_repeats();
        self.disk.lock().unwrap().push(serde_json::to_string(&Entry::retried(self.began.elapsed())).unwrap());
        self.finish_despite_crashes(dice).await
    }

    async fn finish_despite_crashes(&self, dice: &mut Dice) -> Run<u64> {
        for _ in 0..dice.below(6) {
            if let Ok(run) = timeout(Duration::from_millis(dice.below(60)), self.go_on()).await {
                return run;
            }
            sleep(Duration::from_millis(dice.below(20))).await;
        }
        timeout(Duration::from_secs(3600), self.go_on()).await.expect("the run hangs")
    }
}

/// Gives how the run first ended, and its journal.
async fn check(seed: u64) -> (Status, Saved) {
    let mut dice = Dice(seed);
    let mut stored = Stored::new(&mut dice);
    let mut run = stored.finish_despite_crashes(&mut dice).await;
    let status = run.status();
    if status == Status::Stuck {
        stored.cancel_at = None;
        if dice.below(2) == 0 {
            run = stored.retry(&mut dice).await;
        }
        stored.world.mend();
        if run.status() == Status::Stuck {
            run = stored.retry(&mut dice).await;
        }
        assert_is_mended(&run, seed);
    }
    let replayed = stored.go_on().await;
    assert_eq!((ends(&replayed), replayed.result().ok()), (ends(&run), run.result().ok()), "seed {seed}");
    assert_nothing_is_left(&stored.world, &run, seed);
    let journal = stored.disk.lock().unwrap().clone();
    (status, Saved::of(seed, &run, &journal))
}

fn ends(run: &Run<u64>) -> impl PartialEq + std::fmt::Debug + use<> {
    Vec::from_iter(run.report().steps.iter().map(|step| {
        (step.name.clone(), step.outcome, step.undo, step.error.clone().map(|error| error.message))
    }))
}

fn assert_is_mended(run: &Run<u64>, seed: u64) {
    // Time can run out again, but nothing else is left to go wrong.
    let timed_out = run.result().is_err_and(|error| error.kind() == stepweave::ErrorKind::Timeout);
    assert!(run.status() != Status::Stuck || timed_out, "seed {seed}: {run:?}");
}

fn assert_nothing_is_left(world: &World, run: &Run<u64>, seed: u64) {
    let (effects, faults) = world.audit();
    assert_eq!(faults, [""; 0], "seed {seed}");
    let kept =
        run.report().steps.iter().filter(|step| step.outcome == Outcome::Succeeded && step.undo.is_none());
    let kept: HashSet<_> = kept.map(|step| &step.name).collect();
    match run.status() {
        Status::Failed | Status::Cancelled => assert!(effects.is_empty(), "seed {seed} left {effects:?}"),
        _ if world.has_paid() || run.status() == Status::Stuck => {}
        _ => assert!(effects.iter().all(|step| kept.contains(step)), "seed {seed} left {effects:?}"),
    }
    let lost =
        Vec::from_iter(kept.iter().filter(|step| world.has_written(step) && !effects.contains(**step)));
    assert!(lost.is_empty(), "seed {seed} lost {lost:?}");
}

/// `STEPWEAVE_SEEDS` sets how many.
fn seeds() -> Range<u64> {
    0..std::env::var("STEPWEAVE_SEEDS").map_or(2000, |seeds| seeds.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn however_often_it_is_stopped_a_run_repeats_nothing_finished_and_leaves_nothing_behind() {
    let mut seen = HashSet::new();
    for seed in seeds() {
        seen.insert(check(seed).await.0);
    }
    assert_eq!(seen.len(), 5, "every status comes up");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_allows_no_repeat_is_sent_once_and_once_more_for_each_retry_of_its_run() {
    let mut mended = 0;
    for seed in seeds() {
        let dice = &mut Dice(seed);
        let mut stored = Stored::in_world(dice, World::without_keys());
        let mut run = stored.finish_despite_crashes(dice).await;
        if run.status() == Status::Stuck {
            stored.cancel_at = None;
            stored.world.mend();
            run = stored.retry(dice).await;
            mended += usize::from(run.status() != Status::Stuck);
        }
        assert_nothing_is_left(&stored.world, &run, seed);
    }
    assert!(mended > 0);
}
