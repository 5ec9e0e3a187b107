//! Several processes on one task queue, and people who use Temporal's own tools.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use stepweave::{ErrorKind, Flow, Outcome, Pool};
use stepweave_durable::{Query, RunStatus, StoreErrorKind};
use stepweave_temporal::Temporal;

use crate::shop::{Fault, Shop};
use crate::support::*;
use crate::{events, server, tell};

#[apply(store_test!)]
async fn a_key_holds_across_processes_and_each_answers_for_the_run() {
    let (place, shop) = (Place::new(), Shop::default());
    let stores = join_all((0..3).map(async |_| place.open(&order(&shop)).await)).await;
    shop.fail("create", Fault::Refuses(422));
    shop.fail("undo lock", Fault::Refuses(403));
    let ids = join_all(stores.iter().cycle().take(12).map(|store| store.start_with_key("cart"))).await;
    assert_eq!(HashSet::<_>::from_iter(&ids).len(), 1);
    let answers = join_all(stores.iter().map(|store| ended(store, ids[0]))).await;
    assert!(answers.iter().all(|run| *run == answers[0] && run.status == RunStatus::Stuck));
    assert_listed(&stores[1], Query::new().status(RunStatus::Stuck), &ids[..1]).await;

    shop.mend("undo lock");
    shop.hold("undo lock");
    let retries = join_all(stores.iter().map(|store| store.retry(ids[0]))).await;
    assert_eq!(retries.iter().flatten().count(), 1, "{retries:?}");
    shop.release("undo lock");
    assert_eq!(ended(&stores[2], ids[0]).await.status, RunStatus::Failed);
    assert_eq!(shop.calls(), ["lock", "create", "undo lock", "alert", "undo lock", "alert"]);
}

#[apply(store_test!)]
async fn a_key_that_was_given_up_goes_to_one_run_and_the_first_can_still_be_read() {
    let (place, shop) = (Place::new(), Shop::default());
    let pool = Pool::builder("narrow").limit(1).queue(0).build().unwrap();
    let (mut flow, input) = Flow::builder::<String>("pooled");
    let work = flow.add(shop.step("work", input).pool(&pool));
    let store = place.open(&flow.build(work).unwrap()).await;
    shop.hold("work");
    let occupier = store.start().await;
    shop.receives("work", 1).await;
    let rejected = ended(&store, store.start_with_key("cart").await).await;
    assert_listed(&store, Query::new().status(RunStatus::Failed), &[rejected.id]).await;
    shop.release("work");
    ended(&store, occupier).await;

    let ids = join_all((0..10).map(|_| store.start_with_key("cart"))).await;
    assert_eq!(HashSet::<_>::from_iter(&ids).len(), 1);
    assert_eq!(ended(&store, ids[0]).await.status, RunStatus::Succeeded);
    assert_eq!(store.get(rejected.id).await.unwrap(), rejected);
    let guessed =
        stepweave::RunId::parse(&format!("{}{}", &ids[0].to_string()[..16], "0".repeat(16))).unwrap();
    assert_refused(store.get(guessed).await, StoreErrorKind::NotFound, "no run");
}

#[apply(store_test!)]
async fn a_process_that_shuts_down_finishes_its_step_and_another_does_the_rest() {
    let (place, shop) = (Place::new(), Shop::default());
    let first = place.open(&order(&shop)).await;
    shop.hold("lock");
    let id = first.start().await;
    shop.receives("lock", 1).await;
    let second = place.open(&order(&shop)).await;
    let release = async {
        eventually(async || first.health().await.is_err()).await;
        shop.release("lock");
    };
    soon(async { tokio::join!(first.shutdown(Duration::from_secs(3600)), release) }).await;
    assert_eq!(ended(&second, id).await.status, RunStatus::Succeeded);
    assert_eq!(shop.calls(), ["lock", "create", "notify"]);
}

#[apply(store_test!)]
async fn a_step_keeps_its_own_timeout_and_falls_back_in_the_same_activity() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("it's 100% \"odd\"");
    let skus =
        flow.for_each(stepweave::Needs::map(sku, |sku| vec![sku; 2]), |sku| shop.undoable("lock", sku));
    let slow = shop.step("coupons", sku).after(skus).timeout(Duration::from_millis(300)).fallback(|_| 7);
    let slow = flow.add(slow);
    let last = flow.add(shop.step("create", sku).after(slow));
    let flow = flow.build(last).unwrap();
    let store = place.open(&flow).await;
    shop.hold("coupons");
    shop.fail("create", Fault::Refuses(422));
    let run = store.run().await;
    let coupons = run.report().unwrap().step("coupons").unwrap();
    assert_eq!(
        (coupons.outcome, &*coupons.error.as_ref().unwrap().message),
        (Outcome::Degraded, "timed out after 300ms")
    );

    let events = events(&place, run.id).await;
    let names = events
        .iter()
        .filter_map(|event| event["activityTaskScheduledEventAttributes"]["activityType"]["name"].as_str());
    let expected = "lock, lock, lock, lock (result), coupons, create, lock (undo), lock (undo), (result)";
    assert_eq!(Vec::from_iter(names).join(", "), expected);
    assert_listed(&store, Query::new().flow(flow.name()), &[run.id]).await;
    assert_listed(&store, Query::new().flow("x' OR StepweaveFlow != 'x"), &[]).await;
}

#[apply(store_test!)]
async fn a_run_that_is_cancelled_in_temporal_is_undone_and_one_that_is_terminated_says_that_it_was_not() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.hold("notify");
    let (cancelled, terminated) = (store.start().await, store.start_with_key("cart").await);
    shop.receives("notify", 2).await;
    tell(&place, cancelled, &["cancel"]).await;
    assert_eq!(ended(&store, cancelled).await.status, RunStatus::Cancelled);
    assert_eq!(shop.written(), ["create", "lock"]);

    tell(&place, terminated, &["terminate"]).await;
    let run = ended(&store, terminated).await;
    assert_ended(&run, RunStatus::Discarded, "with nothing undone");
    assert_eq!(
        (run.error.as_ref().unwrap().kind, store.start_with_key("cart").await),
        (ErrorKind::Cancelled, terminated)
    );
    assert_listed(&store, Query::new().status(RunStatus::Discarded), &[terminated]).await;
    assert_listed(&store, Query::new().status(RunStatus::Running), &[]).await;
}

#[apply(store_test!)]
async fn settings_that_temporal_cannot_keep_and_a_missing_namespace_are_refused() {
    let place = Place::new();
    let retention = place.builder().retention(Duration::from_secs(60)).open().await;
    assert_refused(retention, StoreErrorKind::Invalid, "set the retention there");
    assert_refused(place.builder().recover(false).open().await, StoreErrorKind::Invalid, "`recover(false)`");
    let missing = Temporal::at(format!("temporal://{}/missing", server())).store().open().await;
    assert_refused(missing, StoreErrorKind::Invalid, "no namespace `missing`");
}
