//! Submitting, asking, cancelling, listing and shutting down.

use std::time::Duration;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stepweave::{ErrorKind, Flow, Outcome, RunId, Step, StepError, UndoStatus};
use stepweave_durable::{Query, RunStatus, StoreErrorKind, Submit};

use crate::shop::{Fault, Shop};
use crate::support::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Lock {
    sku: String,
    price: f64,
}

fn priced() -> Flow<(String, f64), String> {
    let (mut flow, input) = Flow::builder::<(String, f64)>("priced");
    let lock = flow.step("lock", input, async |_, (sku, price)| Ok(Lock { sku, price }));
    let label = flow.step("label", lock, async |_, lock| Ok(format!("{} at {}", lock.sku, lock.price)));
    flow.build(label).unwrap()
}

#[apply(store_test!)]
async fn a_run_is_acknowledged_at_once_and_finished_in_the_background() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.hold("create");
    let id = store.start_with_key("cart").await;
    shop.receives("create", 1).await;

    let running = store.get(id).await.unwrap();
    assert_eq!((running.status, &*running.flow), (RunStatus::Running, "order"));
    assert_eq!((running.key.as_deref(), running.ended_at, running.report()), (Some("cart"), None, None));
    assert_refused(running.output::<u64>(), StoreErrorKind::WrongStatus, "it is running");

    shop.release("create");
    let run = ended(&store, id).await;
    assert_eq!((run.status, run.output::<u64>(), &run.error), (RunStatus::Succeeded, Ok(2), &None));
    assert_refused(run.output::<String>(), StoreErrorKind::Invalid, "is not a `alloc::string::String`");
    assert!(Some(run.submitted_at) <= run.started_at && run.started_at <= run.ended_at);
    assert_eq!(run.report().unwrap().run_id, id);
    assert_eq!(store.get(id).await.unwrap(), run);
    assert_eq!(shop.calls(), ["lock", "create", "notify"]);
}

#[apply(store_test!)]
async fn a_flow_file_runs_without_being_registered() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let (store, file) = (place.open_for(&loader).await, load(&loader, &order_text()));
    let run = ended(&store, start_file(&store, &file).await).await;
    assert_eq!(run.output::<Value>(), Ok(json!({"order_id": 3, "notified": true})));

    let wrong = store.submit_file(&file, &json!({"sku": 7}), Submit::new()).await;
    assert_refused(wrong, StoreErrorKind::Invalid, "sku");
    assert_listed(&store, Query::new(), &[run.id]).await;
}

#[apply(store_test!)]
async fn a_failed_run_names_its_step_and_a_degraded_one_has_its_output() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.fail("notify", Fault::Refuses(400));
    let degraded = store.run().await;
    assert_eq!((degraded.status, degraded.output::<u64>()), (RunStatus::Degraded, Ok(2)));

    shop.fail("create", Fault::Refuses(422));
    let failed = store.run().await;
    let error = failed.error.as_ref().unwrap();
    assert_eq!((failed.status, error.step.as_deref()), (RunStatus::Failed, Some("create")));
    assert_eq!((error.kind, &*error.message), (ErrorKind::Failed, "the shop answered 422"));
    assert_refused(failed.output::<u64>(), StoreErrorKind::WrongStatus, "the shop answered 422");
}

#[apply(store_test!)]
async fn a_step_that_panics_fails_its_own_run_and_no_other() {
    let (mut flow, input) = Flow::builder::<String>("fragile");
    let length = flow.step("measure", input, async |_, text| -> Result<u64, StepError> {
        assert!(!text.is_empty(), "nothing to measure");
        Ok(text.len() as u64)
    });
    let place = Place::new();
    let store = place.open(&flow.build(length).unwrap()).await;
    let id = store.submit(&store.flow, &String::new(), Submit::new()).await.unwrap();
    assert_eq!(ended(&store, id).await.error.as_ref().unwrap().kind, ErrorKind::Panicked);
    assert_eq!(store.run().await.output::<u64>(), Ok(6));
}

#[apply(store_test!)]
async fn a_flow_is_refused_by_the_step_whose_value_cannot_be_kept() {
    let place = Place::new();
    assert_refused(place.builder().register(&priced()), StoreErrorKind::Invalid, "step `lock` returns a");

    let (mut outer, input) = Flow::builder::<(String, f64)>("outer");
    let inner = outer.add(Step::nested("inner", input, &priced()));
    let refused = place.builder().register(&outer.build(inner).unwrap());
    assert_refused(refused, StoreErrorKind::Invalid, "step `inner/lock` returns a");

    let mut builder = place.builder().value::<Lock>();
    let flow = builder.register(&priced()).unwrap();
    assert_refused(builder.register(&priced()), StoreErrorKind::Invalid, "registered already");
    let store = builder.open().await.unwrap();
    let id = store.submit(&flow, &("teapot".into(), 0.1 + 0.2), Submit::new()).await.unwrap();
    assert_eq!(ended(&store, id).await.output::<String>().unwrap(), "teapot at 0.30000000000000004");

    let unreadable = store.submit(&flow, &("teapot".into(), f64::NAN), Submit::new()).await;
    assert_refused(unreadable, StoreErrorKind::Invalid, "the input cannot be stored");
}

#[apply(store_test!)]
async fn every_unknown_type_is_named_at_once_and_lists_and_options_come_with_their_type() {
    let (mut flow, _) = Flow::builder::<()>("mixed");
    flow.step("letters", (), async |_, ()| Ok(vec!['a']));
    flow.step("pair", (), async |_, ()| Ok(Some((1_u8, 2_u8))));
    flow.step("count", (), async |_, ()| Ok(Some(1_u32)));
    let (flow, place) = (flow.build(()).unwrap(), Place::new());
    let refusal = place.builder().register(&flow).unwrap_err().to_string();
    assert_eq!(["`letters`", "`pair`", "`count`"].map(|step| refusal.contains(step)), [true, true, false]);
    assert_eq!(place.builder().value::<char>().value::<(u8, u8)>().register(&flow).unwrap().name(), "mixed");
}

#[apply(store_test!)]
async fn a_value_that_could_not_be_read_back_fails_its_step_which_is_undone() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("weigh");
    let (writer, undoer) = (shop.clone(), shop.clone());
    let weigh = Step::new("weigh", sku, async move |cx, _| writer.write(cx).await.map(|_| f64::NAN));
    let weight = flow.add(weigh.undo(async move |cx, _, _| undoer.undo(cx).await));
    let ship = flow.add(shop.step("ship", sku).after(weight));
    let run = place.open(&flow.build(ship).unwrap()).await.run().await;
    assert_ended(&run, RunStatus::Failed, "its value cannot be journalled");
    assert_eq!(shop.calls(), ["weigh", "undo weigh"]);
}

#[apply(store_test!)]
async fn a_flow_of_another_store_and_an_unknown_run_are_refused() {
    let (place, elsewhere, shop) = (Place::new(), Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    let foreign = elsewhere.builder().register(&single(&shop, "other")).unwrap();
    let refused = store.submit(&foreign, &String::new(), Submit::new()).await;
    assert_refused(refused, StoreErrorKind::Invalid, "another store");

    let id: RunId = single(&shop, "other").run(String::new()).await.report().run_id;
    assert_refused(store.get(id).await, StoreErrorKind::NotFound, &id.to_string());
    assert_refused(soon(store.wait(id)).await, StoreErrorKind::NotFound, &id.to_string());
    assert_refused(store.cancel(id).await, StoreErrorKind::NotFound, &id.to_string());
    assert_refused(store.retry(id).await, StoreErrorKind::NotFound, &id.to_string());
}

#[apply(store_test!)]
async fn a_run_cancelled_in_the_queue_never_begins() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1), &single(&shop, "one")).await;
    shop.hold("work");
    store.start().await;
    shop.receives("work", 1).await;
    let (queued, last) = (store.start().await, store.start().await);
    store.cancel(queued).await.unwrap();
    let run = ended(&store, queued).await;
    assert_ended(&run, RunStatus::Cancelled, "before it began");
    assert_eq!((run.started_at, run.report()), (None, None));

    shop.release("work");
    assert_eq!(ended(&store, last).await.status, RunStatus::Succeeded);
    assert_eq!(shop.calls(), ["work", "work"]);
}

#[apply(store_test!)]
async fn a_run_cancelled_midway_is_undone_in_reverse() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.hold("notify");
    let id = store.start().await;
    shop.receives("notify", 1).await;
    store.cancel(id).await.unwrap();

    let run = ended(&store, id).await;
    let report = run.report().unwrap();
    assert_eq!(run.status, RunStatus::Cancelled);
    assert_eq!(report.step("notify").unwrap().outcome, Outcome::Cancelled);
    assert_eq!(report.step("lock").unwrap().undo, Some(UndoStatus::Done));
    assert_eq!(shop.calls(), ["lock", "create", "notify", "undo create", "undo lock"]);
}

#[apply(store_test!)]
async fn cancelling_changes_nothing_once_a_run_has_ended_or_committed() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("pay");
    let lock = flow.add(shop.undoable("lock", sku));
    let pay = flow.add(shop.step("pay", sku).after(lock).commit());
    let ship = flow.add(shop.step("ship", sku).after(pay));
    let store = place.open(&flow.build(ship).unwrap()).await;
    shop.hold("ship");
    let id = store.start().await;
    shop.receives("ship", 1).await;
    store.cancel(id).await.unwrap();
    shop.release("ship");
    let run = ended(&store, id).await;
    assert_eq!(run.status, RunStatus::Succeeded);

    store.cancel(id).await.unwrap();
    assert_eq!(store.get(id).await.unwrap(), run);
    assert_eq!(shop.calls(), ["lock", "pay", "ship"]);
}

#[apply(store_test!)]
async fn runs_are_listed_newest_first_by_flow_and_status() {
    let (place, shop) = (Place::new(), Shop::default());
    let mut builder = place.builder();
    let other = builder.register(&single(&shop, "other")).unwrap();
    let store = Opened::new(builder, &order(&shop)).await;
    let good = store.run().await.id;
    let another = ended(&store, store.submit(&other, &String::new(), Submit::new()).await.unwrap()).await.id;
    shop.fail("lock", Fault::Refuses(409));
    let bad = store.run().await;

    let succeeded = || Query::new().status(RunStatus::Succeeded);
    assert_listed(&store, Query::new().status(RunStatus::Failed), &[bad.id]).await;
    assert_listed(&store, Query::new(), &[bad.id, another, good]).await;
    assert_listed(&store, Query::new().flow("order"), &[bad.id, good]).await;
    assert_listed(&store, succeeded(), &[another, good]).await;
    assert_listed(&store, succeeded().flow("order"), &[good]).await;
    assert_listed(&store, Query::new().flow("none"), &[]).await;
    assert_eq!(store.list(Query::new()).await.unwrap().runs[0], *bad);
}

#[apply(store_test!)]
async fn pages_neither_skip_nor_repeat_while_runs_arrive() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&single(&shop, "one")).await;
    let mut newest_first = Vec::new();
    for _ in 0..6 {
        newest_first.insert(0, store.run().await.id);
    }
    assert_listed(&store, Query::new().status(RunStatus::Succeeded), &newest_first).await;
    let (mut pages, mut query) = (Vec::new(), Some(Query::new()));
    while let Some(next) = query {
        let page = store.list(next.limit(2)).await.unwrap();
        pages.push(Vec::from_iter(page.runs.iter().map(|run| run.id)));
        query = page.next.map(|cursor| Query::new().after(cursor));
        let newest = store.run().await.id;
        assert_listed(&store, Query::new().limit(1), &[newest]).await;
    }
    assert_eq!(pages, Vec::from_iter(newest_first.chunks(2)));
    assert_eq!(listed(&store, Query::new().limit(0)).await.len(), 1);
    assert_refused(store.list(Query::new().after("page two")).await, StoreErrorKind::Invalid, "cursor");
}

#[apply(store_test!)]
async fn a_shutdown_lets_running_runs_end_and_leaves_queued_ones_for_the_next_process() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1), &single(&shop, "one")).await;
    shop.hold("work");
    let running = store.start().await;
    shop.receives("work", 1).await;
    let queued = store.start().await;
    let (mut for_running, mut for_queued) = (Box::pin(store.wait(running)), Box::pin(store.wait(queued)));
    let mut shutdown = Box::pin(store.shutdown(Duration::from_secs(3600)));
    assert!((&mut for_running).now_or_never().is_none() && (&mut for_queued).now_or_never().is_none());
    assert!((&mut shutdown).now_or_never().is_none());
    assert_refused(store.health().await, StoreErrorKind::ShutDown, "shut down");
    assert_refused(store.try_submit(Submit::new()).await, StoreErrorKind::ShutDown, "shut down");

    shop.release("work");
    soon(shutdown).await;
    assert_eq!(soon(for_running).await.unwrap().status, RunStatus::Succeeded);
    assert_refused(soon(for_queued).await, StoreErrorKind::ShutDown, "shut down");
    assert_refused(store.get(running).await, StoreErrorKind::ShutDown, "shut down");
    assert_eq!(shop.calls(), ["work"]);
    crash(&store).await;

    let store = place.open(&single(&shop, "one")).await;
    assert_eq!(ended(&store, queued).await.status, RunStatus::Succeeded);
    assert_eq!(shop.times_and_keys("work"), (2, 2));
}
