//! Runs our own locking under shuttle, which tries many orders of the threads and fails on a deadlock.
//!
//! No time passes under shuttle, so a lost wake-up shows as a deadlock.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use shuttle::future::block_on;
use shuttle::thread;

use crate::context::Context;
use crate::policy::{Policy, Progress};
use crate::{Breaker, BreakerState, ErrorKind, Overflow, Pool, StepError, Task, ThreadPool, WhenFull};

const SCHEDULES: usize = 1000;
const FOR_EVER: Duration = Duration::MAX;

fn check(scenario: fn()) {
    shuttle::check_random(scenario, SCHEDULES);
    shuttle::check_pct(scenario, SCHEDULES, 3);
}

#[derive(Clone, Default)]
struct Counter(Arc<AtomicUsize>);

impl Counter {
    fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst) + 1
    }

    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    fn job(&self) -> impl FnOnce(Context) -> Result<usize, StepError> + Clone + use<> {
        let counter = self.clone();
        move |_cx| Ok(counter.add())
    }
}

fn poll_once(work: impl Future) {
    drop(pin!(work).poll(&mut task::Context::from_waker(Waker::noop())));
}

#[test]
fn a_stage_runs_once_and_every_reader_hears_of_it() {
    check(|| {
        let ((left, first), (right, second), runs) = (Task::manual(), Task::manual(), Counter::default());
        thread::spawn(move || first.complete(1));
        thread::spawn(move || second.complete(2));
        let counted = runs.clone();
        let sum = Task::all_fail_fast((left, right)).map(move |(left, right)| left + right + counted.add());
        let reader = sum.clone();
        let other = thread::spawn(move || block_on(reader).unwrap());
        assert_eq!((block_on(sum).unwrap(), other.join().unwrap(), runs.get()), (4, 4, 1));
    });
}

#[test]
fn of_completing_and_cancelling_exactly_one_wins() {
    check(|| {
        let (task, completer) = Task::manual();
        let stage = task.clone().map(|()| ());
        let completing = thread::spawn(move || completer.complete(()));
        let cancelled = task.cancel();
        assert_ne!(completing.join().unwrap(), cancelled);
        assert_eq!(block_on(stage).is_err(), cancelled);
    });
}

#[test]
fn the_last_reader_to_leave_stops_the_source_even_in_the_middle_of_a_poll() {
    check(|| {
        let ((first, completer), (second, abandoned)) = (Task::manual(), Task::<()>::manual());
        let stage = first.and_then(|()| second);
        let reader = stage.clone();
        let threads = [thread::spawn(move || poll_once(reader)), thread::spawn(move || drop(stage))];
        completer.complete(());
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(abandoned.is_done());
    });
}

#[test]
fn an_async_pool_keeps_its_limit_and_loses_no_slot_to_a_waiter_who_leaves() {
    check(|| {
        let pool = Pool::builder("db").limit(1).queue(2).when_full(WhenFull::DropOldest).build().unwrap();
        let holders = Counter::default();
        let caller = |patient: bool| {
            let (pool, holders) = (pool.clone(), holders.clone());
            let work = async move {
                let Ok(_permit) = pool.acquire(&Context::standalone("call"), || ()).await else {
                    return;
                };
                assert_eq!(holders.add(), 1);
                thread::yield_now();
                holders.0.store(0, SeqCst);
            };
            thread::spawn(move || if patient { block_on(work) } else { poll_once(work) })
        };
        [true, false, true, true].map(caller).into_iter().for_each(|thread| thread.join().unwrap());
        pool.shutdown();
        assert!(pool.is_terminated());
    });
}

#[test]
fn work_that_holds_a_slot_hears_of_a_shutdown_whenever_it_comes() {
    check(|| {
        let pool = Pool::builder("db").build().unwrap();
        let mut slot = pool.try_acquire(Waker::noop()).unwrap();
        let direct = thread::spawn(move || {
            block_on(poll_fn(|cx| {
                slot.check_not_stopped(cx.waker())?;
                Poll::<Result<(), StepError>>::Pending
            }))
        });
        let own = pool.clone();
        let under_policy = thread::spawn(move || block_on(own.unless_stopped(pending())));
        pool.shutdown_now();
        for work in [direct, under_policy] {
            assert_eq!(work.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
        }
        assert!(pool.is_terminated());
    });
}

#[test]
fn a_breaker_opens_however_failures_overlap() {
    check(|| {
        let breaker = Breaker::builder("bank").min_calls(2).open_for(FOR_EVER).build().unwrap();
        let caller = |_| {
            let policy = Policy { breaker: Some(breaker.clone()), ..Policy::default() };
            let fail = |_cx| async { Err::<(), _>("down".into()) };
            thread::spawn(move || block_on(policy.run(Context::standalone("call"), Arc::default(), fail)))
        };
        let kinds = [(); 3].map(caller).map(|thread| thread.join().unwrap().unwrap_err().kind());
        assert!(kinds.iter().filter(|&&kind| kind == ErrorKind::Failed).count() >= 2);
        assert_eq!(breaker.state(), BreakerState::Open);
    });
}

#[test]
fn every_job_runs_once_or_is_rejected_whenever_the_pool_shuts_down() {
    fn scenario(policy: Overflow, shut_down: fn(&ThreadPool)) {
        let pool = ThreadPool::builder("cpu").core(1).max(2).queue(1).when_full(policy).build().unwrap();
        let runs = Counter::default();
        let caller = |_| {
            let (pool, runs) = (pool.clone(), runs.clone());
            thread::spawn(move || [(); 2].map(|()| pool.submit("job", runs.job())))
        };
        let callers = [(); 2].map(caller);
        thread::yield_now();
        shut_down(&pool);
        let jobs = callers.into_iter().flat_map(|caller| caller.join().unwrap());
        let errors: Vec<_> = jobs.filter_map(|job| job.and_then(block_on).err()).collect();

        assert!(pool.blocking_await_termination(FOR_EVER));
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::Rejected));
        assert_eq!((runs.get() + errors.len(), pool.stats().rejected), (4, errors.len() as u64));
        assert_eq!((pool.stats().active, pool.stats().overrunning), (0, 0));
    }
    check(|| scenario(Overflow::DiscardOldest, ThreadPool::shutdown));
    check(|| scenario(Overflow::CallerRuns, |pool| drop(pool.shutdown_now())));
}

#[test]
fn no_job_is_stranded_by_a_thread_that_expires_or_a_job_that_is_withdrawn() {
    fn scenario(core: usize) {
        let pool = ThreadPool::builder("cpu").core(core).max(2).queue(2).keep_alive(Duration::ZERO);
        let (pool, runs) = (pool.build().unwrap(), Counter::default());
        let [withdrawn, second, third] = [(); 3].map(|()| pool.submit("job", runs.job()).unwrap());
        thread::spawn(move || drop(withdrawn));
        block_on(Task::all((second, third))).unwrap();
        block_on(pool.submit("job", runs.job()).unwrap()).unwrap();
    }
    check(|| scenario(0));
    check(|| scenario(1));
    check(|| scenario(2));
}

#[test]
fn blocking_work_that_is_withdrawn_or_dropped_was_counted_or_never_runs() {
    fn scenario(withdraws: bool) {
        let (threads, slots) =
            (ThreadPool::builder("cpu").core(1).build().unwrap(), Pool::builder("db").build().unwrap());
        let policy =
            Policy { threads: Some(threads.clone()), pool: Some(slots.clone()), ..Policy::default() };
        let (progress, runs) = (Arc::<Progress>::default(), Counter::default());
        let job = runs.job();
        let work = move |cx| {
            futures_util::future::lazy({
                let job = job.clone();
                |_| job(cx)
            })
        };
        let mut attempt = Some(policy.run(Context::standalone("write"), Arc::clone(&progress), work));
        attempt.iter_mut().for_each(poll_once);
        let began = if withdraws {
            !progress.withdraw()
        } else {
            drop(attempt.take());
            progress.summary().attempts == 1
        };
        threads.shutdown();
        assert!(threads.blocking_await_termination(FOR_EVER));
        drop(attempt);
        assert_eq!(runs.get(), usize::from(began));
        assert_eq!((slots.stats().active, slots.stats().overrunning), (0, 0));
    }
    check(|| scenario(true));
    check(|| scenario(false));
}
