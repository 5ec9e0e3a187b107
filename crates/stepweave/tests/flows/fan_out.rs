use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use stepweave::{Flow, Needs, Status, Step};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn values_keep_the_input_order_and_a_free_place_is_filled_at_once() {
    let (mut flow, delays) = Flow::builder::<Vec<u64>>("order");
    let values = flow
        .for_each(delays, |delay| Step::new("wait", delay, |_, delay| after(delay, delay)).concurrency(2));
    let flow = flow.build(values).unwrap();
    let run = flow.run(vec![100, 10, 20, 30]).await;
    assert_eq!((run.report().elapsed, run.into_result().unwrap()), (ms(100), vec![100, 10, 20, 30]));
    assert_eq!(flow.run(vec![]).await.into_result().unwrap(), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn sixteen_items_run_at_once_by_default() {
    let (mut flow, items) = Flow::builder::<Vec<()>>("default");
    flow.for_each(items, |item| Step::new("wait", item, |_, ()| after(10, ())));
    let flow = flow.build(()).unwrap();
    assert_eq!(flow.run(vec![(); 16]).await.report().elapsed, ms(10));
    assert_eq!(flow.run(vec![(); 17]).await.report().elapsed, ms(20));
}

#[tokio::test(start_paused = true)]
async fn a_failing_item_cancels_its_neighbour_and_the_rest_never_start() {
    let (mut flow, items) = Flow::builder::<Vec<u64>>("fail-fast");
    let body = async |_, item| if item == 0 { fail_after(10, "down").await } else { after(100, ()).await };
    flow.for_each(items, |item| Step::new("get", item, body).concurrency(2));
    let run = flow.build(()).unwrap().run((0..10).collect()).await;
    assert_eq!((message(&run), run.report().elapsed), ("step `get/0` failed: down".into(), ms(10)));
    let rest: String = (2..10).map(|index| format!(", get/{index} not_started")).collect();
    assert_eq!(outcomes(&run), format!("get failed, get/0 failed, get/1 cancelled{rest}"));
}

#[tokio::test(start_paused = true)]
async fn conditions_and_policies_apply_to_each_item() {
    let (mut flow, delays) = Flow::builder::<Vec<u64>>("each");
    let values = flow.for_each(delays, |delay| {
        let step = Step::new("get", delay, |_, delay| after(delay, delay)).when(delay.map(|delay| delay > 0));
        step.timeout(ms(50)).optional().concurrency(1).max_failures(1)
    });
    let flow = flow.build(values.settled()).unwrap();
    let run = flow.run(vec![40, 0, 99, 40]).await;
    let settled = run.result().unwrap();
    assert_eq!(
        (run.status(), &settled.value),
        (Status::Degraded, &Some(vec![Some(40), None, None, Some(40)]))
    );
    assert_eq!(settled.failures.iter().map(|failure| failure.0).collect::<Vec<_>>(), [2]);
    assert_eq!(message(&flow.run(vec![99, 1, 99, 1]).await), "step `get/2` failed: timed out after 50ms");
}

#[tokio::test(start_paused = true)]
async fn a_wide_fan_out_polls_only_the_items_that_woke_and_times_each_out() {
    let polls = Arc::new(AtomicUsize::new(0));
    let (mut flow, delays) = Flow::builder::<Vec<u64>>("wide");
    let counter = Arc::clone(&polls);
    let body = async move |_, delay| {
        let mut work = std::pin::pin!(after(delay, ()));
        std::future::poll_fn(|cx| (counter.fetch_add(1, Ordering::Relaxed), work.as_mut().poll(cx)).1).await
    };
    let values = flow.for_each(delays, |delay| {
        Step::new("get", delay, body).timeout(ms(1501)).optional().concurrency(2000)
    });
    let values = flow.build(values).unwrap().run((1..=2000).collect()).await.into_result().unwrap();
    assert_eq!(values.iter().flatten().count(), 1500);
    assert!(polls.load(Ordering::Relaxed) < 5 * 2000, "{polls:?}");
}
