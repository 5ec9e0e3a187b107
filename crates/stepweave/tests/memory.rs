//! The budget for memory: who waits, who is refused, and that waiting always ends.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use stepweave::MemoryBudget;
use stepweave::unstable::memory::{Account, MemoryError, Reservation, Wait, until_pressure};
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
