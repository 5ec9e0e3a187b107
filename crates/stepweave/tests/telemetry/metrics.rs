use stepweave::unstable::compiler::embedded_in;
use stepweave::{Cache, Flow, Outcome, Pool, Status, Step, Task};

use crate::observe::Metrics;
use crate::{after, ms, order};

#[tokio::test(start_paused = true)]
async fn a_run_is_counted_and_timed_and_items_share_their_steps_series() {
    let metrics = Metrics::global();
    let flow = order("m");
    flow.run(vec![100, 50]).await.into_result().unwrap_err();
    assert_eq!(
        metrics.lines("{flow=m,").into_iter().chain(metrics.lines("{flow=m}")).collect::<Vec<_>>(),
        [
            "stepweave_retries_total{flow=m,step=lock,result=retried} 1",
            "stepweave_runs_total{flow=m,status=cancelled} 0",
            "stepweave_runs_total{flow=m,status=degraded} 0",
            "stepweave_runs_total{flow=m,status=failed} 1",
            "stepweave_runs_total{flow=m,status=stuck} 0",
            "stepweave_runs_total{flow=m,status=succeeded} 0",
            "stepweave_step_errors_total{flow=m,step=coupon,kind=timeout} 1",
            "stepweave_step_errors_total{flow=m,step=create,kind=failed} 1",
            "stepweave_steps_total{flow=m,step=coupon,outcome=degraded} 1",
            "stepweave_steps_total{flow=m,step=create,outcome=failed} 1",
            "stepweave_steps_total{flow=m,step=lock,outcome=succeeded} 1",
            "stepweave_steps_total{flow=m,step=price,outcome=succeeded} 2",
            "stepweave_undos_total{flow=m,step=lock,result=done} 1",
            "stepweave_step_duration_seconds{flow=m,step=coupon} [0.03]",
            "stepweave_step_duration_seconds{flow=m,step=create} [0.0]",
            "stepweave_step_duration_seconds{flow=m,step=lock} [0.02]",
            "stepweave_step_duration_seconds{flow=m,step=price} [0.1, 0.15]",
            "stepweave_step_queue_seconds{flow=m,step=price} [0.0, 0.1]",
            "stepweave_run_duration_seconds{flow=m} [0.205]",
        ]
    );
    let lookups = metrics.lookups("{flow=m,");
    flow.run(vec![1, 2, 3]).await.into_result().unwrap_err();
    assert_eq!(metrics.lookups("{flow=m,"), lookups, "handles are resolved once");
}

#[tokio::test(start_paused = true)]
async fn a_task_is_counted_as_a_step_and_made_up_names_cannot_flood_the_recorder() {
    let metrics = Metrics::global();
    let (mut flow, _) = Flow::builder::<()>("tasks");
    flow.step("parent", (), async |cx, ()| {
        let start =
            |number| Task::named(format!("job-{number}")).within(&cx).timeout(ms(5)).spawn(|_| after(9));
        Ok(Task::all_settled(Vec::from_iter((0..250).map(start))).await.map(drop)?)
    });
    flow.build(()).unwrap().run(()).await.into_result().unwrap();
    assert_eq!(metrics.counter("stepweave_step_errors_total{flow=tasks,step=parent/job-0,kind=timeout}"), 1);
    assert_eq!(metrics.counter("stepweave_steps_total{flow=tasks,step=parent/(other),outcome=failed}"), 50);
}

#[tokio::test(start_paused = true)]
async fn a_flow_that_is_one_steps_work_is_counted_and_reported_as_part_of_the_outer_run() {
    let metrics = Metrics::global();
    let pool = Pool::builder("parts").limit(1).build().unwrap();
    let (mut inner, _) = Flow::builder::<()>("inner");
    inner.add(Step::new("slow", (), |_, ()| after(50)).timeout(ms(20)).pool(&pool).optional());
    let (inner, (mut flow, _)) = (inner.build(()).unwrap(), Flow::builder::<()>("outer"));
    let first = flow.step("first", (), |_, ()| after(10));
    flow.step("whole", first, async move |cx, ()| {
        Ok(inner.run_with((), embedded_in(&cx, None)).await.into_result()?)
    });
    let run = flow.build(()).unwrap().run(()).await;

    let (whole, slow) = (run.report().step("whole").unwrap(), run.report().step("whole/slow").unwrap());
    assert_eq!(
        (run.status(), whole.outcome, slow.started),
        (Status::Degraded, Outcome::Degraded, Some(ms(10)))
    );
    assert_eq!(whole.error.as_ref().unwrap().step.as_deref(), Some("whole/slow"));
    assert_eq!(metrics.counter("stepweave_steps_total{flow=outer,step=whole/slow,outcome=degraded}"), 1);
    assert_eq!(metrics.lines("flow=inner"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn each_use_of_a_cache_is_counted_once() {
    let metrics = Metrics::global();
    let cache = Cache::new(ms(100), 1 << 20, |_: &(), _| 0).stale(ms(1000));
    let (mut flow, millis) = Flow::builder::<u64>("cached");
    flow.add(Step::new("get", millis, |_, millis| after(millis)).timeout(ms(50)).cache(&cache, |_, _| ()));
    let flow = flow.build(()).unwrap();
    drop(tokio::join!(flow.run(10), flow.run(10), flow.run(10), flow.run(10)));
    drop(flow.run(10).await);
    tokio::time::sleep(ms(100)).await;
    assert_eq!(flow.run(60).await.status(), Status::Degraded);
    let count =
        |result| metrics.counter(&format!("stepweave_cache_total{{flow=cached,step=get,result={result}}}"));
    assert_eq!(["hit", "miss", "shared", "stale"].map(count), [1, 2, 3, 1]);
}
