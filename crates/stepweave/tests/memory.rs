//! The budget for memory: who waits, who is refused, and that waiting always ends.

use std::any::{Any, TypeId};
use std::error::Error;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{self, Poll};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use stepweave::unstable::heavy::{Lane, Owner, movable, move_for_good, offload};
use stepweave::unstable::journal::{Codec, Entry, Exit, Journal, Mode, SavedRun, run_journalled};
use stepweave::unstable::memory::{Account, MemoryError, Reservation, Wait, until_pressure};
use stepweave::unstable::trace::new_run_id;
use stepweave::{
    Breaker, BreakerState, Context, ErrorKind, Flow, MemoryBudget, Retry, Run, RunOptions, Step, StepError,
};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const LIMIT: usize = 64 * MIB;
const BUSY: MemoryError = MemoryError::Busy { limit: LIMIT };

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn within(seconds: u64) -> Wait {
    Wait::until(Some(Instant::now() + Duration::from_secs(seconds)))
}

/// Grows a reservation piece by piece, as a reply of unknown length does.
async fn read(account: &Account, pieces: usize, wait: Wait) -> Result<Reservation, MemoryError> {
    let mut reply = account.reservation();
    for _ in 0..pieces {
        reply.grow(256 * KIB, wait).await?;
        sleep(ms(1)).await;
    }
    Ok(reply)
}

async fn asked_to_yield(account: &Account) {
    poll_fn(|cx| if account.poll_yield(cx, true) { Poll::Ready(()) } else { Poll::Pending }).await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_gets_what_another_gives_back_or_is_rejected_in_time() {
    let budget = MemoryBudget::new(LIMIT);
    let held = Account::new(&budget).charge(50 * MIB);
    let began = Instant::now();
    assert_eq!(Account::new(&budget).reserve(10 * MIB, within(4)).await.unwrap_err(), BUSY);
    assert_eq!(began.elapsed(), ms(3000));

    let account = Account::new(&budget);
    let (granted, ()) = tokio::join!(account.reserve(10 * MIB, within(4)), async {
        until_pressure(&budget).await;
        sleep(ms(120)).await;
        drop(held);
    });
    assert_eq!((granted.as_ref().unwrap().bytes(), account.waited()), (10 * MIB, ms(120)));
    let stats = budget.stats();
    assert_eq!((stats.used, stats.waiting, stats.waits, stats.rejected), (10 * MIB, 0, 2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_nobody_takes_is_given_back() {
    let budget = MemoryBudget::new(LIMIT);
    let (held, account) = (Account::new(&budget).charge(50 * MIB), Account::new(&budget));
    let mut waiting = Box::pin(account.reserve(10 * MIB, within(4)));
    assert!(waiting.as_mut().now_or_never().is_none());
    drop(held);
    assert_eq!(budget.stats().used, 10 * MIB);
    drop(waiting);
    assert_eq!((budget.stats().used, account.held()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_can_never_fit_fails_at_once_and_names_the_flag() {
    let budget = MemoryBudget::new(LIMIT);
    let (account, began) = (Account::stored(&budget), Instant::now());
    let error = account.reserve(60 * MIB, within(60)).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "the run needs at least 60 MiB of memory, but one run may take only 56 MiB of the 64 MiB that \
         `--max-memory` allows"
    );
    assert!(began.elapsed().is_zero() && error.into_step_error().is_permanent());

    let _values = account.reserve(50 * MIB, within(60)).await.unwrap();
    assert!(matches!(account.reserve(10 * MIB, within(60)).await, Err(MemoryError::TooLarge { .. })));
    assert!(began.elapsed() < ms(1000));
}

#[tokio::test(start_paused = true)]
async fn a_run_waits_for_its_own_calls_that_are_under_way() {
    let account = Account::new(&MemoryBudget::new(LIMIT));
    let call = async || {
        let _working = account.working();
        let _page = read(&account, 32, within(600)).await?;
        sleep(ms(2000)).await;
        Ok::<_, MemoryError>(())
    };
    assert!(join_all((0..40).map(|_| call())).await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_hundred_replies_that_arrive_together_are_all_read() {
    let budget = MemoryBudget::new(LIMIT);
    let run = async || {
        let mut reply = read(&Account::new(&budget), 32, within(60)).await?;
        reply.grow(8 * MIB, within(60)).await?;
        assert!(budget.stats().used <= LIMIT);
        sleep(ms(10)).await;
        Ok::<_, MemoryError>(())
    };
    assert!(join_all((0..100).map(|_| run())).await.iter().all(Result::is_ok));
    assert_eq!(budget.stats().used, 0);
}

#[tokio::test(start_paused = true)]
async fn the_replies_to_a_burst_of_writes_leave_each_run_the_memory_to_end() {
    for (piece, pieces) in
        [(2 * MIB, 1), (4 * MIB, 1), (8 * MIB, 1), (16 * MIB, 1), (256 * KIB, 32), (256 * KIB, 48)]
    {
        let budget = MemoryBudget::new(LIMIT);
        let run = async || {
            let (account, wait) = (Account::new(&budget), within(10));
            let mut reply = account.reservation();
            for _ in 0..pieces {
                reply.grow(piece, wait.owed()).await.map_err(|_| "the reply")?;
                sleep(ms(1)).await;
            }
            reply.shrink_to(piece * pieces);
            sleep(ms(5)).await;
            let _parsed = account.reserve(piece * pieces, wait).await.map_err(|_| "a later step")?;
            sleep(ms(5)).await;
            Ok(())
        };
        let refused: Vec<&str> =
            join_all((0..60).map(|_| run())).await.into_iter().filter_map(Result::err).collect();
        assert!(refused.is_empty(), "{pieces} of {piece} bytes: {refused:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn light_runs_do_not_wait_behind_heavy_ones() {
    let budget = MemoryBudget::new(LIMIT);
    let _held = Account::new(&budget).charge(56 * MIB);
    // These take the light runs' share while they still look light.
    let heavy = join_all((0..64).map(async |_| {
        let mut reply = Account::new(&budget).reserve(128 * KIB, within(8)).await?;
        reply.grow(8 * MIB, within(8)).await
    }));
    let light = async {
        sleep(ms(10)).await;
        let began = Instant::now();
        let _tiny = Account::new(&budget).reserve(4 * KIB, within(1)).now_or_never().unwrap().unwrap();
        let _small = Account::new(&budget).reserve(100 * KIB, within(1)).await.unwrap();
        assert!(began.elapsed() < ms(100));
    };
    let (heavy, ()) = tokio::join!(heavy, light);
    assert!(heavy.iter().all(|result| *result == Err(BUSY)));
}

/// Takes 25 MiB, and then 25 more, which two runs cannot both have.
async fn in_two_halves(account: &Account, second: Wait) -> Result<(), MemoryError> {
    let _first = account.reserve(25 * MIB, within(60)).await?;
    sleep(ms(10)).await;
    account.reserve(25 * MIB, second).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn of_two_runs_that_wait_for_each_other_the_one_that_loses_least_makes_way() {
    let budget = MemoryBudget::new(LIMIT);
    let (new, stored) = (|| Account::new(&budget), || Account::stored(&budget));
    let began = Instant::now();
    let both = async |older: Account, younger: Account, wait: Wait| {
        let older = in_two_halves(&older, within(60));
        futures_util::future::join(older, in_two_halves(&younger, wait)).await
    };
    assert_eq!(both(new(), new(), within(60)).await, (Ok(()), Err(BUSY)));
    assert_eq!(both(new(), new(), within(60).owed()).await, (Err(BUSY), Ok(())));
    assert_eq!(both(new(), stored(), within(60)).await, (Err(BUSY), Ok(())));

    let (older, younger) = (stored(), stored());
    let yielding = async {
        tokio::select! {
            biased;
            result = in_two_halves(&younger, within(60)) => panic!("it ended with {result:?}"),
            () = asked_to_yield(&younger) => {}
        }
    };
    assert_eq!(futures_util::future::join(in_two_halves(&older, within(60)), yielding).await.0, Ok(()));
    assert!(began.elapsed() < ms(3000));
}

#[tokio::test(start_paused = true)]
async fn an_older_run_makes_way_before_runs_that_have_had_the_reply_to_a_write() {
    let budget = MemoryBudget::new(LIMIT);
    let run = async |has_written: bool| {
        let account = Account::new(&budget);
        let wait = if has_written { within(60).owed() } else { within(60) };
        let _first = account.reserve(17 * MIB, wait).await.unwrap();
        sleep(ms(1000)).await;
        account.reserve(17 * MIB, within(60)).await.map(drop)
    };
    assert_eq!(join_all([false, true, true].map(run)).await, [Err(BUSY), Ok(()), Ok(())]);
}

#[tokio::test(start_paused = true)]
async fn what_is_owed_goes_past_the_limit_before_it_is_refused() {
    let budget = MemoryBudget::new(LIMIT);
    let _held = Account::new(&budget).charge(LIMIT);
    let account = Account::new(&budget);
    assert!(account.reserve(100 * KIB, within(1).owed()).now_or_never().unwrap().is_ok());
    assert!(account.reserve(6 * MIB, within(1).owed()).await.is_ok());
    assert_eq!(account.reserve(9 * MIB, within(1).owed()).await.unwrap_err(), BUSY);
}

/// Runs of every kind take and give back random amounts. None has a time limit that could end a deadlock.
#[tokio::test(start_paused = true)]
async fn waiting_ends_and_the_limit_holds_under_random_schedules() {
    for seed in 0..60 {
        let budget = MemoryBudget::new(LIMIT);
        let branch = async |account: &Account, seed: u64, may_write: bool| {
            let (mut random, mut values) = (StdRng::seed_from_u64(seed), Vec::new());
            for _ in 0..random.random_range(1..4) {
                let _working = account.working();
                let wait = within(1_000_000);
                let wait = if may_write && random.random_bool(0.3) { wait.owed() } else { wait };
                let (mut value, largest) = (account.reservation(), 1 << random.random_range(10..22));
                for _ in 0..random.random_range(1..5) {
                    sleep(ms(random.random_range(0..300))).await;
                    value.grow(random.random_range(0..largest), wait).await?;
                    assert!(budget.stats().used <= LIMIT + LIMIT / 8 + 40 * 16 * KIB, "seed {seed}");
                }
                value.shrink_to(value.bytes() >> random.random_range(0..2));
                values.push(value);
            }
            Ok::<_, MemoryError>(values)
        };
        let run = async |number: u64| loop {
            let (is_stored, may_write) = (number.is_multiple_of(3), number % 3 == 1);
            let account = if is_stored { Account::stored(&budget) } else { Account::new(&budget) };
            let seed = (seed * 100 + number) * 2;
            let branches = futures_util::future::try_join(
                branch(&account, seed, may_write),
                branch(&account, seed + 1, may_write),
            );
            tokio::select! {
                biased;
                result = branches => {
                    assert!(result.is_ok() || !is_stored, "seed {seed}: a stored run got {result:?}");
                    break result.is_ok();
                }
                () = asked_to_yield(&account), if is_stored => {}
            }
        };
        let ended = timeout(Duration::from_secs(600), join_all((0..40).map(run))).await;
        let succeeded =
            ended.unwrap_or_else(|_| panic!("seed {seed} hangs")).iter().filter(|ok| **ok).count();
        assert!(succeeded >= 25, "seed {seed}: {succeeded} succeeded");
        assert_eq!((budget.stats().used, budget.stats().waiting), (0, 0));
    }
}

/// The work of a step that takes this many MiB, and then a second. It gives its input back.
async fn take_memory(cx: Context, mebibytes: u64) -> Result<u64, StepError> {
    let reserving = Account::of(&cx).unwrap().reserve(mebibytes as usize * MIB, Wait::within(&cx));
    let _reply = reserving.await.map_err(MemoryError::into_step_error)?;
    sleep(ms(1000)).await;
    Ok(mebibytes)
}

#[tokio::test(start_paused = true)]
async fn a_breaker_counts_neither_a_rejection_nor_a_timeout_that_follows_a_wait() {
    let budget = MemoryBudget::new(LIMIT);
    let breaker = Breaker::builder("backend").min_calls(1).build().unwrap();
    let (mut flow, input) = Flow::builder::<u64>("heavy");
    let step = flow.add(Step::new("get", input, take_memory).timeout(ms(2000)).breaker(&breaker));
    let flow = flow.build(step).unwrap();
    for (held_for, kind) in [(1800, ErrorKind::Rejected), (1200, ErrorKind::Timeout)] {
        let held = Account::new(&budget).charge(50 * MIB);
        let running = flow.run_with(10, RunOptions::new().value(Account::new(&budget)));
        let (run, ()) = tokio::join!(running, async {
            sleep(ms(held_for)).await;
            drop(held);
        });
        assert_eq!((run.result().unwrap_err().kind(), breaker.state()), (kind, BreakerState::Closed));
    }
}

struct Numbers;

impl Codec for Numbers {
    fn save(&self, value: &dyn Any) -> Result<String, Box<dyn Error + Send + Sync>> {
        Ok(value.downcast_ref::<u64>().unwrap().to_string())
    }

    fn load(&self, _: TypeId, text: &str) -> Result<Box<dyn Any>, Box<dyn Error + Send + Sync>> {
        Ok(Box::new(text.parse::<u64>()?))
    }
}

/// A journal that saves at once. Its entries from `earlier` on are this process's.
struct Entries {
    all: Vec<Entry>,
    earlier: usize,
}

impl Journal for Entries {
    fn append(&mut self, entry: Entry) {
        self.all.push(entry);
    }

    fn poll_saved(&mut self, _: &mut task::Context<'_>) -> usize {
        self.all.len() - self.earlier
    }
}

/// Runs a flow as a store does, each time with `held` bytes for its values. Also gives how often it was suspended.
async fn run_stored(
    flow: &Flow<u64, u64>,
    input: u64,
    held: usize,
    budget: &MemoryBudget,
) -> (Run<u64>, u32) {
    let (run_id, began) = (new_run_id(), Instant::now());
    let (mut journal, mut suspensions) = (Entries { all: Vec::new(), earlier: 0 }, 0);
    loop {
        let account = Account::stored(budget);
        let _values = account.reserve(held, Wait::until(None)).await.unwrap();
        journal.earlier = journal.all.len();
        let saved = SavedRun {
            run_id,
            started_at: SystemTime::now(),
            age: began.elapsed(),
            entries: journal.all.clone(),
        };
        let options = RunOptions::new().value(account);
        match run_journalled(flow, input, options, saved, &Numbers, Mode::Local(&mut journal)).await.unwrap()
        {
            Exit::Ended(run) => return (run, suspensions),
            _ => suspensions += 1,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_for_memory_costs_a_stored_run_time_and_not_its_outcome() {
    let budget = MemoryBudget::new(LIMIT);
    let (mut flow, input) = Flow::builder::<u64>("order");
    let retry = Retry::attempts(1).attempt_timeout(ms(1500));
    let pay = flow.add(Step::new("pay", input, take_memory).writes().timeout(ms(2000)).retry(retry));
    let after = flow.step("after", pay, take_memory);
    let flow = flow.deadline(ms(3000)).build(after).unwrap();
    let held = Account::new(&budget).charge(50 * MIB);
    let ((run, suspensions), ()) = tokio::join!(run_stored(&flow, 10, 0, &budget), async {
        sleep(ms(100_000)).await;
        drop(held);
    });
    assert_eq!((run.into_result().unwrap(), suspensions), (10, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stored_run_whose_backend_hangs_after_a_wait_still_times_out() {
    let budget = MemoryBudget::new(LIMIT);
    let (mut flow, input) = Flow::builder::<u64>("order");
    let hang = async |cx, input| {
        take_memory(cx, input).await?;
        std::future::pending::<Result<u64, StepError>>().await
    };
    let hangs = flow.step("hangs", input, hang);
    let flow = flow.deadline(ms(3000)).build(hangs).unwrap();
    let (held, began) = (Account::new(&budget).charge(50 * MIB), Instant::now());
    let ((run, _), ()) = tokio::join!(run_stored(&flow, 10, 0, &budget), async {
        sleep(ms(5000)).await;
        drop(held);
    });
    assert_eq!(run.result().unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(began.elapsed().as_secs(), 8);
}

#[tokio::test(start_paused = true)]
async fn stored_runs_that_wait_for_each_other_take_turns_and_all_succeed() {
    let budget = MemoryBudget::new(LIMIT);
    let (mut flow, input) = Flow::builder::<u64>("export");
    let first = flow.step("first", input, async |_, input| {
        sleep(ms(2000)).await;
        Ok(input)
    });
    let second = flow.step("second", first, take_memory);
    let flow = flow.deadline(ms(3100)).build(second).unwrap();
    let ended = join_all((0..6).map(|_| run_stored(&flow, 30, 18 * MIB, &budget))).await;
    assert!(ended.iter().all(|(run, _)| run.result().is_ok()));
    assert_eq!(ended[0].1, 0, "the oldest never makes way");
    assert!(ended.iter().any(|&(_, suspensions)| suspensions > 0));
}

#[tokio::test(start_paused = true)]
async fn stored_runs_whose_writes_wait_for_each_other_put_them_back_and_send_each_once() {
    for retry in [None, Some(Retry::attempts(2))] {
        let (budget, sent) = (MemoryBudget::new(LIMIT), Arc::new(AtomicU32::new(0)));
        let (mut flow, input) = Flow::builder::<u64>("export");
        let first = flow.step("first", input, async |_, input| {
            sleep(ms(2000)).await;
            Ok(input)
        });
        let counted = Arc::clone(&sent);
        let upload = Step::new("upload", first, move |cx: Context, mebibytes| {
            let sent = Arc::clone(&counted);
            async move {
                let unsent = Account::of(&cx).unwrap().unsent(&cx);
                take_memory(cx.clone(), mebibytes).await?;
                drop(unsent);
                sent.fetch_add(1, Ordering::Relaxed);
                Ok(u64::from(cx.attempt()))
            }
        });
        let upload = flow.add(match retry {
            Some(retry) => upload.writes().retry(retry),
            None => upload.writes(),
        });
        let flow = flow.deadline(ms(3100)).build(upload).unwrap();
        let ended = join_all((0..6).map(|_| run_stored(&flow, 30, 18 * MIB, &budget))).await;
        assert!(ended.iter().any(|&(_, suspensions)| suspensions > 0));
        let attempts = Vec::from_iter(ended.into_iter().map(|(run, _)| run.into_result().unwrap()));
        assert_eq!((attempts, sent.load(Ordering::Relaxed)), (vec![1; 6], 6));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_write_whose_reply_has_come_does_not_time_out_while_its_run_waits_for_a_thread() {
    let reply = Arc::new(Notify::new());
    let awaited = Arc::clone(&reply);
    let (mut flow, input) = Flow::builder::<u64>("order");
    let pay = Step::new("pay", input, move |_, input| {
        let reply = Arc::clone(&awaited);
        async move {
            move_for_good();
            reply.notified().await;
            Ok(input)
        }
    });
    let pay = flow.add(pay.writes().timeout(ms(100)));
    let flow = flow.build(pay).unwrap();
    let running = async move { run_stored(&flow, 7, 0, &MemoryBudget::new(LIMIT)).await };
    let running = tokio::spawn(movable(Owner::named("order"), running));
    sleep(ms(10)).await;

    let cores = std::thread::available_parallelism().unwrap().get();
    let occupy = |_| {
        let ((release, released), (begin, begun)) =
            (std::sync::mpsc::channel::<()>(), std::sync::mpsc::channel());
        let work = offload(Owner::named("others"), Lane::Short, move |_| (begin.send(()), released.recv()));
        begun.recv().unwrap();
        (release, work)
    };
    let others = Vec::from_iter((0..cores).map(occupy));
    reply.notify_one();
    tokio::task::yield_now().await;
    tokio::time::advance(ms(1000)).await;
    drop(others);
    assert_eq!(running.await.unwrap().0.into_result().unwrap(), 7);
}
