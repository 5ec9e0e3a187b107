//! Extra calls: hedges, and the budget that limits retries.

mod support;

use futures_util::future::join_all;
use stepweave::{Breaker, BreakerState, ErrorKind, Flow, Pool, Retry, RetryBudget, Step, Task};
use support::Reply::{self, Fail, Hang, NotFound, Succeed};
use support::observe::Metrics;
use support::{Backend, flow_of, kind_of, ms, timed};
use tokio::time::sleep;

type Replies = [Reply; 2];

/// Hedged after 50 ms. Its input is the reply for each attempt.
fn hedged(
    backend: &Backend,
    more: impl FnOnce(Step<Replies, usize>) -> Step<Replies, usize>,
) -> Flow<Replies, usize> {
    let backend = backend.clone();
    let body =
        move |cx: stepweave::Context, replies: Replies| backend.call(replies[cx.attempt() as usize - 1]);
    flow_of(|replies| more(Step::new("read", replies, body).hedge(ms(50))))
}

#[tokio::test(start_paused = true)]
async fn the_first_success_wins_and_the_other_call_is_stopped() {
    for (replies, result, time, calls) in [
        ([Succeed(49), Hang], Ok(1), 49, 1),
        ([Succeed(60), Hang], Ok(1), 60, 2),
        ([Hang, Succeed(10)], Ok(2), 60, 2),
        ([Fail(60), Succeed(100)], Ok(2), 150, 2),
        ([Succeed(100), Fail(0)], Ok(1), 100, 2),
        ([Fail(10), Succeed(0)], Err("call 1 failed"), 10, 1),
        ([Fail(60), Fail(20)], Err("call 2 failed"), 70, 2),
        ([Hang, NotFound(10)], Err("not found"), 60, 2),
    ] {
        let backend = Backend::new();
        let (run, took) = timed(hedged(&backend, |step| step).run(replies)).await;
        let got = run.result().copied().map_err(|error| error.cause().to_string());
        assert_eq!((got, took), (result.map_err(str::to_owned), time), "{replies:?}");
        assert_eq!((run.report().steps[0].attempts, backend.open()), (calls, 0), "{replies:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_timeout_stops_both_calls() {
    let backend = Backend::new();
    let run = hedged(&backend, |step| step.timeout(ms(200))).run([Hang, Hang]).await;
    assert_eq!((kind_of(&run), backend.began(), backend.open()), (Some(ErrorKind::Timeout), vec![0, 50], 0));
}

#[tokio::test(start_paused = true)]
async fn the_delay_counts_from_when_the_first_call_leaves_the_queue() {
    let (pool, backend) = (Pool::builder("db").limit(2).build().unwrap(), Backend::new());
    let hold = || Task::named("holder").pool(&pool).spawn(|_cx| Backend::new().call(Succeed(500)));
    let _holders = (hold(), hold());
    tokio::task::yield_now().await;
    let run = hedged(&backend, |step| step.pool(&pool)).run([Hang, Succeed(1)]).await;
    assert_eq!((backend.began(), run.report().steps[0].queued), (vec![500, 550], ms(500)));
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_finds_no_slot_changes_nothing() {
    for queue in [0, 1] {
        let (pool, backend) = (Pool::builder("db").limit(1).queue(queue).build().unwrap(), Backend::new());
        let run = hedged(&backend, |step| step.pool(&pool)).run([NotFound(100), Hang]).await;
        assert_eq!(run.result().unwrap_err().cause().to_string(), "not found");
        assert_eq!((backend.calls(), run.report().steps[0].queued, pool.stats().active), (1, ms(0), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_does_not_count_the_call_that_lost() {
    let breaker = Breaker::builder("bank").failure_rate(0.0).min_calls(1).build().unwrap();
    let run =
        hedged(&Backend::new(), |step| step.breaker(&breaker).timeout(ms(500))).run([Hang, Succeed(1)]).await;
    assert_eq!((kind_of(&run), breaker.state()), (None, BreakerState::Closed));
}

#[test]
fn a_hedge_is_only_for_plain_reads_and_a_budget_needs_a_period() {
    let fault = |more: fn(Step<Reply, usize>) -> Step<Reply, usize>| {
        let (mut flow, reply) = Flow::builder("home");
        flow.add(more(Backend::new().step(reply)));
        flow.build(()).unwrap_err().to_string()
    };
    assert!(fault(|step| step.hedge(ms(1)).retry(2)).contains("a retry and a hedge cannot be combined"));
    assert!(fault(|step| step.hedge(ms(1)).commit()).contains("only for reads"));
    assert!(fault(|step| step.hedge(ms(1)).undo(async |_, _, _| Ok(()))).contains("only for reads"));
    assert_eq!(
        fault(|step| step.retry(Retry::attempts(2).budget(&RetryBudget::new(1, ms(0))))),
        "flow `home`: step `call`: a retry budget needs a period longer than zero"
    );
}

#[tokio::test(start_paused = true)]
async fn a_budget_caps_retries_across_runs_and_counts_those_refused() {
    let metrics = Metrics::default();
    let _recording = metrics::set_default_local_recorder(&metrics);
    let (budget, backend) = (RetryBudget::new(10, ms(60_000)), Backend::new());
    let flow = flow_of(|reply| backend.step(reply).retry(Retry::attempts(3).budget(&budget)));
    let runs = join_all((0..100).map(|_| flow.run(Fail(1)))).await;

    assert!(runs.iter().all(|run| kind_of(run) == Some(ErrorKind::Failed)));
    assert_eq!((backend.calls(), budget.refused()), (110, 100));
    let count =
        |result| metrics.counter(&format!("stepweave_retries_total{{flow=test,step=call,result={result}}}"));
    assert_eq!((count("retried"), count("refused")), (10, 100));
}

#[tokio::test(start_paused = true)]
async fn a_token_comes_back_after_the_period() {
    let (budget, backend) = (RetryBudget::new(1, ms(1000)), Backend::new());
    let flow = flow_of(|reply| backend.step(reply).retry(Retry::attempts(2).backoff(ms(0)).budget(&budget)));
    for pause in [0, 999, 1] {
        sleep(ms(pause)).await;
        drop(flow.run(Fail(0)).await);
    }
    assert_eq!(backend.began(), [0, 0, 999, 1000, 1000]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_would_not_happen_anyway_spends_nothing() {
    let budget = RetryBudget::new(0, ms(1000));
    let retry = Retry::attempts(2).backoff(ms(5000)).budget(&budget);
    let flow = flow_of(|reply| Backend::new().step(reply).retry(retry).timeout(ms(100)));
    for reply in [NotFound(0), Fail(0)] {
        assert_eq!(kind_of(&flow.run(reply).await), Some(ErrorKind::Failed));
    }
    assert_eq!(budget.refused(), 0);
}
