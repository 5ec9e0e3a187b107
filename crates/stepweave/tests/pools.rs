//! The async pool.

mod support;

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use stepweave::{ErrorKind, Flow, Outcome, Pool, PoolBuilder, Retry, Status, Step, Task, WhenFull};
use support::Reply::{self, Fail, Hang, Panic, Succeed};
use support::observe::Metrics;
use support::{Backend, flow_of, kind, kind_of, ms, poll_once, timed};
use tokio::time::sleep;

fn one_slot() -> PoolBuilder {
    Pool::builder("db").limit(1)
}

fn on(pool: &Pool, backend: &Backend) -> Flow<Reply, usize> {
    flow_of(|reply| backend.step(reply).pool(pool))
}

fn task(name: &str, pool: &Pool, backend: &Backend, reply: Reply) -> Task<usize> {
    let backend = backend.clone();
    Task::named(name).pool(pool).spawn(move |_cx| backend.call(reply))
}

#[tokio::test(start_paused = true)]
async fn work_runs_in_order_and_never_above_the_limit() {
    let (pool, backend) = (Pool::builder("db").limit(2).build().unwrap(), Backend::new());
    let flow = on(&pool, &backend);
    let runs = join_all((0..5).map(|_| flow.run(Succeed(100)))).await;

    assert_eq!(runs.iter().map(|run| *run.result().unwrap()).collect::<Vec<_>>(), [1, 2, 3, 4, 5]);
    assert_eq!((backend.began(), backend.most_open()), (vec![0, 0, 100, 100, 200], 2));
    assert_eq!(runs[4].report().steps[0].queued, ms(200));
    assert_eq!((pool.stats().completed, pool.stats().active), (5, 0));
}

#[tokio::test(start_paused = true)]
async fn by_default_256_run_and_1024_wait_and_the_rest_are_rejected() {
    let (pool, backend) = (Pool::builder("db").build().unwrap(), Backend::new());
    let _tasks: Vec<_> = (0..1300).map(|_| task("call", &pool, &backend, Hang)).collect();
    sleep(ms(1)).await;
    let stats = pool.stats();
    assert_eq!((stats.active, stats.queued, stats.rejected), (256, 1024, 20));
}

#[tokio::test(start_paused = true)]
async fn hung_and_panicking_work_gives_its_slot_back() {
    let (pool, backend) = (Pool::builder("db").limit(2).build().unwrap(), Backend::new());
    let flow = flow_of(|reply| backend.step(reply).pool(&pool).timeout(ms(20)));
    for _ in 0..10 {
        assert_eq!(kind_of(&flow.run(Hang).await), Some(ErrorKind::Timeout));
        assert_eq!(kind_of(&flow.run(Panic).await), Some(ErrorKind::Panicked));
    }
    assert_eq!(flow.run(Succeed(5)).await.status(), Status::Succeeded);
    assert_eq!((pool.stats().active, backend.open()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn work_whose_time_runs_out_in_the_queue_never_starts() {
    // At 100 ms the slot comes free at the very moment that the time runs out.
    for held in [1000, 100] {
        let (pool, backend) = (one_slot().build().unwrap(), Backend::new());
        let hurried = flow_of(|reply| backend.step(reply).pool(&pool).timeout(ms(100)));
        let (_, (run, took)) =
            tokio::join!(on(&pool, &backend).run(Succeed(held)), timed(hurried.run(Succeed(0))));

        let step = &run.report().steps[0];
        assert_eq!((kind_of(&run), took), (Some(ErrorKind::Timeout), 100));
        assert_eq!((step.queued, step.attempts, backend.calls()), (ms(100), 0, 1));
        assert_eq!((pool.stats().active, pool.stats().queued), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_pool_rejects_at_once_and_by_name() {
    let (pool, backend) = (one_slot().queue(1).build().unwrap(), Backend::new());
    let flow = on(&pool, &backend);
    let runs = join_all((0..3).map(|_| timed(flow.run(Succeed(100))))).await;

    let ends: Vec<_> = runs.iter().map(|(run, took)| (kind_of(run), *took)).collect();
    assert_eq!(ends, [(None, 100), (None, 200), (Some(ErrorKind::Rejected), 0)]);
    assert_eq!(runs[2].0.result().unwrap_err().to_string(), "step `call` failed: pool `db` is full");
    assert_eq!(pool.stats().rejected, 1);
}

#[tokio::test(start_paused = true)]
async fn drop_oldest_rejects_the_longest_waiter() {
    let pool = one_slot().queue(2).when_full(WhenFull::DropOldest).build().unwrap();
    let flow = on(&pool, &Backend::new());
    let runs = join_all((0..4).map(|_| timed(flow.run(Succeed(100))))).await;
    let ends: Vec<_> = runs.iter().map(|(run, took)| (kind_of(run), *took)).collect();
    assert_eq!(ends, [(None, 100), (Some(ErrorKind::Rejected), 0), (None, 200), (None, 300)]);
}

#[tokio::test(start_paused = true)]
async fn wait_rejects_nobody() {
    let (pool, backend) = (one_slot().queue(0).when_full(WhenFull::Wait).build().unwrap(), Backend::new());
    let flow = on(&pool, &backend);
    join_all((0..3).map(|_| flow.run(Succeed(100)))).await;
    assert_eq!(backend.began(), [0, 100, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_slot_granted_to_a_caller_who_then_leaves_is_passed_on() {
    let (pool, backend) = (one_slot().build().unwrap(), Backend::new());
    let flow = on(&pool, &backend);
    let [mut holder, mut leaver, mut last] = [Hang, Hang, Succeed(1)].map(|reply| Box::pin(flow.run(reply)));
    for run in [&mut holder, &mut leaver, &mut last] {
        poll_once(run).await;
    }
    drop((holder, leaver));
    assert_eq!(last.await.into_result().unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_rate_holds_over_every_span_of_its_period() {
    let (pool, backend) = (Pool::builder("api").rate(2, ms(1000)).build().unwrap(), Backend::new());
    let flow = on(&pool, &backend);
    flow.run(Succeed(900)).await.into_result().unwrap();
    join_all((0..5).map(|_| flow.run(Succeed(1)))).await;
    assert_eq!(backend.began(), [0, 900, 1000, 1900, 2000, 2900]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_keeps_time_when_the_first_waiter_leaves() {
    let (pool, backend) = (Pool::builder("api").rate(1, ms(1000)).build().unwrap(), Backend::new());
    let first = task("first", &pool, &backend, Hang);
    let impatient = task("impatient", &pool, &backend, Hang).timeout(ms(100));
    let patient = task("patient", &pool, &backend, Succeed(0));

    assert_eq!(kind(impatient.await), Some(ErrorKind::Timeout));
    patient.timeout(ms(5000)).await.unwrap();
    assert_eq!(backend.began(), [0, 1000]);
    assert!(!first.is_done());
}

#[tokio::test(start_paused = true)]
async fn a_rate_and_a_limit_both_hold() {
    let (pool, backend) = (one_slot().rate(2, ms(1000)).build().unwrap(), Backend::new());
    Task::all((0..4).map(|_| task("call", &pool, &backend, Succeed(300))).collect::<Vec<_>>()).await.unwrap();
    assert_eq!(backend.began(), [0, 300, 1000, 1300]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_between_retries_holds_no_slot() {
    let (pool, backend) = (one_slot().build().unwrap(), Backend::new());
    let retrying =
        flow_of(|reply| backend.step(reply).pool(&pool).retry(Retry::attempts(2).backoff(ms(1000))));
    let (_, (_, took)) = tokio::join!(retrying.run(Fail(10)), timed(on(&pool, &backend).run(Succeed(10))));
    assert_eq!((took, backend.calls()), (20, 3));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_timeout_does_not_count_the_queue() {
    let (pool, backend) = (one_slot().build().unwrap(), Backend::new());
    let brisk =
        flow_of(|reply| backend.step(reply).pool(&pool).retry(Retry::attempts(1).attempt_timeout(ms(50))));
    let (_, run) = tokio::join!(on(&pool, &backend).run(Succeed(500)), brisk.run(Succeed(40)));
    assert_eq!(run.status(), Status::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn a_nested_flow_hands_its_pool_down_and_holds_no_slot() {
    let (pool, own, backend) =
        (one_slot().build().unwrap(), Pool::builder("own").build().unwrap(), Backend::new());
    let (mut inner, replies) = Flow::builder::<Vec<Reply>>("inner");
    let items = inner.for_each(replies, |reply| backend.step(reply));
    inner.add(Step::new("apart", (), async |_cx, ()| Ok(())).pool(&own));
    let inner = inner.build(items).unwrap();
    let outer = flow_of(|replies| Step::nested("inner", replies, &inner).pool(&pool));

    assert_eq!(outer.run(vec![Succeed(100); 3]).await.into_result().unwrap(), [1, 2, 3]);
    assert_eq!(backend.began(), [0, 100, 200]);
    assert_eq!((pool.stats().completed, own.stats().completed), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_queued_write_is_withdrawn_when_a_sibling_fails_and_is_not_undone() {
    let (pool, backend, undos) = (one_slot().build().unwrap(), Backend::new(), Backend::new());
    let _holder = task("holder", &pool, &Backend::new(), Succeed(1000));
    let (mut flow, reply) = Flow::builder::<Reply>("order");
    let undo = undos.clone();
    flow.add(
        backend.step(reply).pool(&pool).undo(async move |_, _, _| undo.call(Succeed(0)).await.map(drop)),
    );
    flow.step("check", (), |_cx, ()| Backend::new().call(Fail(10)));
    let (run, took) = timed(flow.build(()).unwrap().run(Succeed(0))).await;

    assert_eq!((took, run.report().steps[0].outcome), (10, Outcome::Cancelled));
    sleep(ms(2000)).await;
    assert_eq!((backend.calls(), undos.calls()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_undo_bypasses_the_pool() {
    let (pool, undos) = (one_slot().build().unwrap(), Backend::new());
    let (mut flow, reply) = Flow::builder::<Reply>("order");
    let (undo, closing) = (undos.clone(), pool.clone());
    let write = Backend::new().step(reply).pool(&pool);
    let write = flow.add(write.undo(async move |_, _, _| undo.call(Succeed(0)).await.map(drop)));
    flow.step("close", write, async move |_cx, _| {
        closing.shutdown();
        Err::<(), _>("no".into())
    });
    assert_eq!(flow.build(()).unwrap().run(Succeed(1)).await.status(), Status::Failed);
    assert_eq!(undos.answered(), 1);
}

#[tokio::test(start_paused = true)]
async fn shutdown_lets_accepted_work_end_and_rejects_the_rest() {
    let (pool, backend) = (one_slot().build().unwrap(), Backend::new());
    let accepted =
        Task::all(vec![task("a", &pool, &backend, Succeed(100)), task("b", &pool, &backend, Succeed(100))]);
    assert!(!pool.await_termination(ms(10)).await);
    pool.shutdown();

    let late = Task::named("late").pool(&pool).retry(5).spawn(async |_cx| Ok(()));
    assert_eq!(late.await.unwrap_err().to_string(), "`late` failed: pool `db` is shut down");
    assert_eq!(pool.stats().rejected, 1);
    assert_eq!(timed(pool.await_termination(Duration::MAX)).await, (true, 190));
    assert_eq!(accepted.await.unwrap(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_now_stops_running_work_and_names_the_queued() {
    let (pool, backend) = (one_slot().build().unwrap(), Backend::new());
    let tasks = ["a", "b", "c"].map(|name| task(name, &pool, &backend, Hang));
    sleep(ms(1)).await;

    assert_eq!(pool.shutdown_now(), ["b", "c"]);
    assert_eq!(timed(pool.await_termination(ms(1000))).await, (true, 0));
    let kinds: Vec<_> = join_all(tasks).await.into_iter().filter_map(kind).collect();
    assert_eq!(kinds, [ErrorKind::Cancelled, ErrorKind::Rejected, ErrorKind::Rejected]);
    assert_eq!((backend.calls(), backend.open()), (1, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_slot_is_lost_when_callers_come_and_go_on_many_threads() {
    let pool = Pool::builder("db").limit(3).queue(8).when_full(WhenFull::DropOldest).build().unwrap();
    let callers = (0..8).map(|_| pool.clone()).map(|pool| {
        tokio::spawn(async move {
            for _ in 0..300 {
                let call = || Task::named("call").pool(&pool).spawn(|_cx| tokio::task::yield_now().map(Ok));
                drop(Task::any([call(), call(), call()]).await);
                assert!(pool.stats().active <= 3);
            }
        })
    });
    join_all(callers).await.into_iter().for_each(Result::unwrap);
    pool.shutdown();
    assert!(pool.await_termination(support::PATIENCE).await);
}

#[tokio::test(start_paused = true)]
async fn metrics_follow_the_pool() {
    let metrics = Metrics::default();
    let _recording = metrics::set_default_local_recorder(&metrics);
    let pool = one_slot().queue(2).build().unwrap();
    let read =
        || ["active", "queued"].map(|name| metrics.gauge(&format!("stepweave_pool_{name}{{pool=db}}")));
    let tasks: Vec<_> = (0..4).map(|_| task("call", &pool, &Backend::new(), Succeed(100))).collect();
    sleep(ms(1)).await;
    assert_eq!(read(), [1.0, 2.0]);

    Task::all_settled(tasks).await.unwrap();
    assert_eq!(read(), [0.0, 0.0]);
    assert_eq!(metrics.counter("stepweave_pool_rejected_total{pool=db}"), 1);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let fault = |pool: PoolBuilder| pool.build().unwrap_err().to_string();
    let no_rate = "pool `db`: `rate` needs at least 1 call, in a period longer than zero";
    assert_eq!(fault(Pool::builder("")), "pool ``: a name cannot be empty");
    assert_eq!(fault(one_slot().limit(0)), "pool `db`: `limit` must be at least 1");
    assert_eq!(fault(one_slot().rate(0, ms(1))), no_rate);
    assert_eq!(fault(one_slot().rate(1, ms(0))), no_rate);
    assert_eq!(
        fault(one_slot().queue(0).when_full(WhenFull::DropOldest)),
        "pool `db`: dropping the oldest work needs a `queue` of at least 1"
    );
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_do_not_overflow() {
    let pool =
        Pool::builder("db").limit(usize::MAX).queue(usize::MAX).rate(1, Duration::MAX).build().unwrap();
    let flow = flow_of(|reply| Backend::new().step(reply).pool(&pool).timeout(ms(100)));
    assert_eq!(kind_of(&flow.run(Succeed(0)).await), None);
    assert_eq!(kind_of(&flow.run(Succeed(0)).await), Some(ErrorKind::Timeout));
}
