use stepweave::{Flow, Status, Step};

use crate::support::*;

/// Reserves, and then takes as long as its input says.
fn checkout(events: &Events) -> Flow<u64, u64> {
    let (mut flow, millis) = Flow::builder::<u64>("checkout");
    let reserved = flow.add(events.write("reserve", (), 10));
    let paid = flow.add(Step::new("pay", millis, |_, millis| after(millis, millis)).after(reserved));
    flow.deadline(ms(200)).build(paid).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_nested_flow_keeps_to_its_own_deadline_and_its_parents() {
    for (deadline, reason) in
        [(1000, "`inner` timed out after 200ms"), (100, "the run's deadline of 100ms passed")]
    {
        let (mut flow, millis) = Flow::builder::<u64>("outer");
        let inner = flow.add(Step::nested("inner", millis, &checkout(&Events::new())));
        let flow = flow.deadline(ms(deadline)).build(inner).unwrap();
        assert_eq!(flow.run(20).await.into_result().unwrap(), 20);
        assert_eq!(message(&flow.run(5000).await), format!("step `inner/pay` failed: {reason}"));
    }
}

#[tokio::test(start_paused = true)]
async fn undo_reaches_inside_finished_fan_outs_and_nested_flows() {
    let (events, (mut flow, items)) = (Events::new(), Flow::builder::<Vec<u64>>("outer"));
    let each = flow.for_each(items, |item| Step::nested("item", item, &checkout(&events)).concurrency(1));
    flow.add(failing("ship", each, 10));
    assert_eq!(flow.build(()).unwrap().run(vec![5, 5]).await.status(), Status::Failed);
    assert_eq!(
        events.seen(),
        "item/0/reserve@10 item/1/reserve@25 undo-item/1/reserve@50 undo-item/0/reserve@60"
    );
}

#[tokio::test(start_paused = true)]
async fn an_optional_nested_flow_that_fails_is_undone_while_the_run_goes_on() {
    let (events, (mut flow, millis)) = (Events::new(), Flow::builder::<u64>("outer"));
    let inner = flow.add(Step::nested("inner", millis, &checkout(&events)).timeout(ms(50)).fallback(|_| 0));
    flow.add(events.step("next", inner, 5));
    let run = flow.build(inner).unwrap().run(5000).await;
    assert_eq!(events.seen(), "inner/reserve@10 next@55 undo-inner/reserve@60");
    assert_eq!(outcomes(&run), "inner degraded, inner/reserve succeeded, inner/pay failed, next succeeded");
    assert_eq!((run.status(), run.report().elapsed, run.result().unwrap()), (Status::Degraded, ms(60), &0));
}

#[tokio::test(start_paused = true)]
async fn each_flows_on_failure_steps_see_paths_from_that_flow() {
    let events = Events::new();
    let alert = |flow: &mut stepweave::FlowBuilder<()>| {
        let events = events.clone();
        flow.on_failure(Step::new("alert", flow.failure(), async move |cx, error| {
            events.note(format!("{}:{}", cx.step(), error.step().unwrap()));
            Ok(())
        }));
    };
    let ((mut inner, _), (mut outer, _)) = (Flow::builder::<()>("inner"), Flow::builder::<()>("outer"));
    inner.add(failing("pay", (), 10));
    alert(&mut inner);
    outer.add(Step::nested("checkout", (), &inner.build(()).unwrap()));
    alert(&mut outer);
    assert_eq!(outer.build(()).unwrap().run(()).await.status(), Status::Failed);
    assert_eq!(events.seen(), "alert:checkout/pay@10 checkout/alert:pay@10");
}
