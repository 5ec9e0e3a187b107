//! Jobs that are submitted directly, and the life of a pool's threads.

use std::cell::RefCell;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use stepweave::{ErrorKind, Overflow, Task, ThreadPool, ThreadPoolBuilder};

use crate::support::observe::Metrics;
use crate::support::{Gate, PATIENCE, kind, ms};
use crate::{drain, hold, one_thread, thread_name};

/// Occupies `threads` threads until `gate` opens. The channel has a message for each of them that ends.
fn watch_threads(pool: &ThreadPool, threads: usize, gate: &Gate) -> (Task<Vec<()>>, Receiver<()>) {
    struct Farewell(Sender<()>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            let _ = self.0.send(());
        }
    }
    thread_local!(static FAREWELL: RefCell<Option<Farewell>> = const { RefCell::new(None) });

    let (farewell, farewells) = mpsc::channel();
    let watch = |_| {
        let (farewell, gate) = (Farewell(farewell.clone()), gate.clone());
        let job = pool.submit("watch", move |_cx| {
            FAREWELL.set(Some(farewell));
            gate.pass();
            Ok(())
        });
        job.unwrap()
    };
    let jobs = Task::all((0..threads).map(watch).collect::<Vec<_>>());
    gate.wait_for_arrivals(threads);
    (jobs, farewells)
}

#[test]
fn jobs_and_their_stages_run_on_named_threads_with_no_runtime() {
    let (cpu, disk) = (one_thread().build().unwrap(), ThreadPool::builder("disk").core(1).build().unwrap());
    let names = cpu.submit("first", |_cx| Ok(thread_name())).unwrap();
    let names = names.then_on(&disk, |_cx, first| Ok([first, thread_name()])).map(|names| names.join(" "));
    assert_eq!(names.blocking_wait(PATIENCE).unwrap(), "cpu-1 disk-1");
}

#[test]
fn by_default_there_is_a_thread_for_each_processor_and_1024_jobs_wait() {
    let (pool, gate) = (ThreadPool::builder("cpu").build().unwrap(), Gate::default());
    let processors = std::thread::available_parallelism().unwrap().get();
    let _held: Vec<_> = (0..processors + 1024).map(|_| hold(&pool, &gate)).collect();
    let error = pool.submit("extra", |_cx| Ok(())).unwrap_err();

    assert_eq!(error.to_string(), "`extra` failed: pool `cpu` is full");
    assert_eq!((pool.stats().threads, pool.stats().queued, pool.stats().rejected), (processors, 1024, 1));
    gate.open();
}

#[test]
fn whoever_has_a_jobs_result_finds_its_thread_free() {
    let pool = one_thread().queue(0).build().unwrap();
    for round in 1..=500 {
        pool.submit("job", |_cx| Ok(())).unwrap().blocking_wait(PATIENCE).unwrap();
        assert_eq!((pool.stats().active, pool.stats().completed), (0, round));
    }
}

#[test]
fn a_panic_fails_the_job_and_spares_the_thread() {
    let pool = one_thread().build().unwrap();
    let panicked = pool.submit::<()>("job", |_cx| panic!("boom")).unwrap();
    assert_eq!(kind(panicked.blocking_wait(PATIENCE)), Some(ErrorKind::Panicked));
    assert_eq!(
        pool.submit("job", |_cx| Ok(thread_name())).unwrap().blocking_wait(PATIENCE).unwrap(),
        "cpu-1"
    );
}

#[test]
fn a_dropped_job_leaves_the_queue_and_a_detached_one_runs() {
    let (pool, gate) = (one_thread().queue(1).build().unwrap(), Gate::default());
    let _holder = hold(&pool, &gate);
    drop(hold(&pool, &gate));
    hold(&pool, &gate).detach();
    gate.open();
    drain(&pool);
    assert_eq!(gate.arrived(), 2);
}

#[test]
fn a_cancelled_job_is_told_and_overruns_until_it_returns() {
    let metrics = Metrics::global();
    let pool = stepweave::ThreadPool::builder("metered").core(1).build().unwrap();
    let overrunning =
        || (pool.stats().overrunning, metrics.gauge("stepweave_pool_overrunning{pool=metered}"));
    let ((began, has_begun), told) = (mpsc::channel(), Gate::default());
    let gate = told.clone();
    let job = pool.submit("job", move |cx| {
        began.send(cx.blocking_sleep(ms(1)).is_ok())?;
        cx.blocking_sleep(Duration::MAX).inspect_err(|_| gate.pass())
    });
    assert_eq!(has_begun.recv_timeout(PATIENCE), Ok(true));

    assert!(job.unwrap().cancel());
    told.wait_for_arrivals(1);
    assert_eq!((pool.stats().active, overrunning()), (1, (1, 1.0)));
    told.open();
    drain(&pool);
    assert_eq!((pool.stats().active, overrunning()), (0, (0, 0.0)));
}

#[tokio::test]
async fn caller_runs_makes_tasks_and_stages_wait_for_room_and_rejects_a_submit_that_cannot() {
    let (pool, gate) =
        (one_thread().queue(0).when_full(Overflow::CallerRuns).build().unwrap(), Gate::default());
    let _holder = hold(&pool, &gate);
    assert_eq!(pool.submit("job", |_cx| Ok(())).unwrap_err().kind(), stepweave::ErrorKind::Rejected);
    let stage = Task::completed(()).then_on(&pool, |_cx, ()| Ok(thread_name()));
    let named = Task::named("job").spawn_blocking(&pool, |_cx| Ok(thread_name()));
    tokio::task::yield_now().await;
    assert_eq!(pool.stats().queued, 2);
    gate.open();
    assert_eq!(Task::all(vec![stage, named]).await.unwrap(), ["cpu-1"; 2]);
}

#[tokio::test]
async fn caller_runs_lets_a_job_submit_to_its_own_full_pool_and_wait() {
    let pool = one_thread().queue(0).when_full(Overflow::CallerRuns).build().unwrap();
    let own = pool.clone();
    let outer =
        pool.submit("outer", move |_cx| Ok(own.submit("inner", |_cx| Ok(7))?.blocking_wait(PATIENCE)?));
    assert_eq!(outer.unwrap().await.unwrap(), 7);
}

#[test]
fn threads_beyond_the_core_end_once_they_have_been_idle() {
    let (pool, gate) = (one_thread().max(3).queue(0).keep_alive(ms(1)).build().unwrap(), Gate::default());
    let (_jobs, farewells) = watch_threads(&pool, 3, &gate);
    assert_eq!(pool.stats().threads, 3);
    gate.open();
    for _ in 0..2 {
        farewells.recv_timeout(PATIENCE).unwrap();
    }
    assert!(farewells.recv_timeout(ms(20)).is_err(), "the core thread stays");
    assert_eq!(pool.stats().threads, 1);
}

#[tokio::test]
async fn a_terminated_pool_has_no_threads_left() {
    let (pool, gate) = (ThreadPool::builder("cpu").core(4).build().unwrap(), Gate::default());
    let (_jobs, farewells) = watch_threads(&pool, 4, &gate);
    pool.shutdown();
    assert!(!pool.await_termination(ms(1)).await && !pool.blocking_await_termination(ms(1)));
    gate.open();
    assert!(pool.await_termination(Duration::MAX).await);
    assert_eq!(farewells.try_iter().count(), 4);
}

#[test]
fn dropping_an_idle_pool_ends_its_threads() {
    let (pool, gate) = (ThreadPool::builder("cpu").core(4).build().unwrap(), Gate::default());
    let (jobs, farewells) = watch_threads(&pool, 4, &gate);
    gate.open();
    jobs.blocking_wait(PATIENCE).unwrap();
    drop(pool);
    for _ in 0..4 {
        farewells.recv_timeout(PATIENCE).unwrap();
    }
}

#[test]
fn dropping_a_busy_pool_does_not_wait_and_its_thread_ends_with_the_last_job() {
    let (pool, gate) = (one_thread().build().unwrap(), Gate::default());
    let (_running, farewells) = watch_threads(&pool, 1, &gate);
    let queued = hold(&pool, &gate);
    drop(pool);
    assert_eq!(farewells.try_recv(), Err(TryRecvError::Empty));
    gate.open();
    farewells.recv_timeout(PATIENCE).unwrap();
    queued.peek().unwrap().unwrap();
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let fault = |pool: ThreadPoolBuilder| pool.build().unwrap_err().to_string();
    assert_eq!(fault(one_thread().core(0).max(0)), "pool `cpu`: `max` must be at least 1");
    assert_eq!(fault(one_thread().core(4).max(2)), "pool `cpu`: `core` is 4, which is more than `max`, 2");
    assert_eq!(
        fault(ThreadPool::builder("a\0")),
        "pool `a\\0`: a name cannot be empty or contain a NUL character"
    );
}
