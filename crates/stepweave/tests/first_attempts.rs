//! A first attempt that is admitted at once is made without the policy's future. Nobody must be able to tell.

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use stepweave::{Breaker, BreakerState, ErrorKind, Flow, Needs, Pool, Retry, Step, StepError};
use support::Reply::{self, Fail, Hang, NotFound, Panic, Succeed};
use support::observe::Metrics;
use support::{Backend, flow_of, kind_of, ms, poll_once};

fn touchy() -> Breaker {
    Breaker::builder("bank").failure_rate(0.0).min_calls(1).build().unwrap()
}

/// All that can be seen of one run whose attempts get these replies.
async fn observed(retry: Retry, writes: bool, replies: [Reply; 2]) -> String {
    let metrics = Metrics::default();
    let _recording = metrics::set_default_local_recorder(&metrics);
    let breaker = Breaker::builder("bank").min_calls(2).build().unwrap();
    let (pool, backend) = (Pool::builder("db").build().unwrap(), Backend::new());
    let flow = flow_of(|_: stepweave::Handle<()>| {
        let step = Step::new("call", (), move |cx, ()| backend.call(replies[cx.attempt() as usize - 1]));
        let step = step.timeout(ms(100)).retry(retry).breaker(&breaker).pool(&pool);
        if writes { step.writes() } else { step }
    });
    let run = flow.run(()).await;
    let mut series = metrics.lines("stepweave_");
    series.sort();
    format!("{:#?}", (run.result(), &run.report().steps, breaker.state(), pool.stats(), series))
}

#[tokio::test(start_paused = true)]
async fn a_run_looks_the_same_as_one_whose_first_attempt_is_under_the_policy() {
    let replies = [Succeed(10), Fail(0), Fail(10), NotFound(10), Hang, Panic];
    let retry = || Retry::attempts(2).backoff(ms(0));
    for (first, second) in replies.into_iter().flat_map(|first| replies.map(|second| (first, second))) {
        for writes in [false, true] {
            // An attempt timeout needs the policy's future, and this one never passes.
            let under_policy = observed(retry().attempt_timeout(ms(60_000)), writes, [first, second]).await;
            assert_eq!(
                observed(retry(), writes, [first, second]).await,
                under_policy,
                "{first:?}, {second:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_gets_the_input_that_the_first_attempt_had() {
    let reads = Arc::new(AtomicUsize::new(0));
    let flow = flow_of(|input: stepweave::Handle<()>| {
        let number = input.map(move |()| reads.fetch_add(1, Ordering::SeqCst));
        Step::new(
            "call",
            number,
            async |cx, number| if cx.attempt() < 3 { Err("busy".into()) } else { Ok(number) },
        )
        .retry(3)
    });
    assert_eq!(flow.run(()).await.into_result().unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_panics_before_it_gives_a_future_counts_with_the_breaker_and_frees_its_slot() {
    let (breaker, pool) = (touchy(), Pool::builder("db").build().unwrap());
    let flow = flow_of(|input| {
        let body = |_, ()| -> std::future::Ready<Result<(), StepError>> { panic!("at once") };
        Step::new("call", input, body).retry(3).breaker(&breaker).pool(&pool)
    });
    let run = flow.run(()).await;
    assert_eq!((kind_of(&run), run.report().steps[0].attempts), (Some(ErrorKind::Panicked), 1));
    assert_eq!((breaker.state(), pool.stats().active, pool.stats().completed), (BreakerState::Open, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_stops_every_step_of_a_wide_run_that_has_moved_to_another_task() {
    let (pool, backend) = (Pool::builder("db").limit(20).build().unwrap(), Backend::new());
    let (mut flow, reply) = Flow::builder::<Reply>("wide");
    let calls = Vec::from_iter((0..20).map(|number| {
        let backend = backend.clone();
        let step = Step::new(format!("call-{number}"), reply, move |_, reply| backend.call(reply));
        flow.add(step.pool(&pool).optional())
    }));
    let mut run = Box::pin(flow.build(calls).unwrap().run(Hang));
    poll_once(&mut run).await;
    let run = tokio::spawn(run);
    tokio::task::yield_now().await;
    assert_eq!(backend.open(), 20);

    pool.shutdown_now();
    let run = tokio::time::timeout(ms(1), run).await.unwrap().unwrap();
    assert_eq!(run.into_result().unwrap(), [None; 20]);
    assert_eq!((backend.open(), pool.is_terminated()), (0, true));
}

/// Gives a flow whose breaker opens at its second call in a second, if either failed.
fn guarded_by_a_window() -> (Breaker, Flow<Reply, usize>) {
    let breaker = Breaker::builder("bank").min_calls(2).failure_rate(0.5).window(ms(1000)).build().unwrap();
    let flow = flow_of(|reply| {
        let backend = Backend::new();
        let call =
            async move |_, reply| if matches!(reply, Succeed(0)) { Ok(0) } else { backend.call(reply).await };
        Step::new("call", reply, call).timeout(ms(5000)).breaker(&breaker)
    });
    (breaker, flow)
}

#[tokio::test(start_paused = true)]
async fn a_breaker_counts_a_first_attempt_once_and_when_it_ends() {
    for first in [Succeed(0), Succeed(2000), Fail(2000), Hang] {
        let (breaker, flow) = guarded_by_a_window();
        drop(flow.run(first).await);
        assert_eq!(breaker.state(), BreakerState::Closed, "{first:?}");
        drop(flow.run(Fail(10)).await);
        assert_eq!(breaker.state(), BreakerState::Open, "{first:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_counts_the_first_attempt_of_a_dropped_run_only_if_its_time_had_run_out() {
    for (waited, state) in [(4999, BreakerState::Closed), (5000, BreakerState::Open)] {
        let (breaker, flow) = guarded_by_a_window();
        let mut run = Box::pin(flow.run(Hang));
        poll_once(&mut run).await;
        tokio::time::sleep(ms(waited)).await;
        drop(run);
        drop(flow.run(Fail(10)).await);
        assert_eq!(breaker.state(), state, "after {waited} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_is_not_charged_for_the_time_that_a_sibling_computed() {
    let (mut flow, _) = Flow::builder::<()>("siblings");
    // `advance` moves the clock within its first poll, as computing does.
    flow.step("busy", (), async |_, ()| {
        tokio::time::advance(ms(60)).await;
        Ok(())
    });
    let call = async |_, ()| std::future::pending::<Result<(), StepError>>().await;
    flow.add(Step::new("call", (), call).breaker(&guarded_by_a_window().0));
    let run = flow.deadline(ms(100)).build(()).unwrap().run(()).await;
    let attempt = &run.report().steps[1].attempt_log[0];
    assert_eq!((attempt.started, attempt.ran), (ms(60), ms(40)));
}
