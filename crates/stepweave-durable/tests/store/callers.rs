//! Callers who leave before their runs begin.

use futures_util::FutureExt;
use stepweave_durable::{Query, RunStatus, Submit};
use tokio::task::JoinSet;

use crate::shop::Shop;
use crate::support::*;

async fn count(store: &Opened, status: RunStatus) -> usize {
    listed(store, Query::new().status(status).limit(1000)).await.len()
}

/// Starts a caller who waits for the answer of a run.
fn call(callers: &mut JoinSet<RunStatus>, store: &Opened, submit: Submit) {
    let store = store.clone();
    callers.spawn(
        async move { store.store.run(&store.flow, &"teapot".to_owned(), submit).await.unwrap().status },
    );
}

#[apply(store_test!)]
async fn a_queued_run_does_not_begin_once_its_caller_has_left() {
    let (in_flight, queued) = if crate::LISTS_LAG { (2, 6) } else { (256, 744) };
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(in_flight), &single(&shop, "pay")).await;
    shop.hold("work");
    let mut callers = JoinSet::new();
    for _ in 0..in_flight + queued {
        call(&mut callers, &store, Submit::new());
    }
    shop.receives("work", in_flight).await;
    eventually(async || count(&store, RunStatus::Queued).await == queued).await;

    callers.shutdown().await;
    eventually(async || count(&store, RunStatus::Cancelled).await == queued).await;
    shop.release("work");
    eventually(async || count(&store, RunStatus::Succeeded).await == in_flight).await;
    assert_eq!(shop.calls().len(), in_flight);
    let withdrawn = listed(&store, Query::new().status(RunStatus::Cancelled)).await[0];
    assert_ended(&ended(&store, withdrawn).await, RunStatus::Cancelled, "its caller left before it began");
}

#[apply(store_test!)]
async fn a_run_begins_if_its_caller_stays_or_has_a_key_or_its_id() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1), &single(&shop, "pay")).await;
    shop.hold("work");
    store.start().await;
    shop.receives("work", 1).await;
    let (mut staying, mut leaving) = (JoinSet::new(), JoinSet::new());
    call(&mut staying, &store, Submit::new());
    call(&mut leaving, &store, Submit::new().key("k"));
    let with_id = store.start().await;
    drop(store.wait(with_id).now_or_never());
    eventually(async || count(&store, RunStatus::Queued).await == 3).await;

    leaving.shutdown().await;
    shop.release("work");
    assert_eq!(soon(staying.join_all()).await, [RunStatus::Succeeded]);
    eventually(async || count(&store, RunStatus::Succeeded).await == 4).await;
}
