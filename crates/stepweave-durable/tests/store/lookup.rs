//! The tables by which SQLite finds and counts runs follow every change to a run.

use std::time::Duration;

use stepweave_durable::RunStatus::{
    Cancelled, Discarded, Failed, Queued, Running, Stuck, Succeeded, Waiting,
};
use stepweave_durable::{Query, RunStatus, Store};

use crate::find::fail_with_key;
use crate::many_runs::{at, select};
use crate::shop::{Fault, Shop};
use crate::support::*;

/// With a time, both the count and the listing come from those tables.
async fn assert_statuses(store: &Store, expected: &[RunStatus]) {
    for status in [Queued, Running, Waiting, Succeeded, Failed, Cancelled, Stuck, Discarded] {
        let query = Query::new().status(status).since(at(0));
        let runs = expected.iter().filter(|own| **own == status).count();
        assert_eq!(store.count(query.clone()).await, Ok(runs as u64), "{status}");
        assert_eq!(listed(store, query).await.len(), runs, "{status}");
    }
}

#[tokio::test]
async fn a_run_is_listed_and_counted_under_each_status_that_it_goes_through() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1), &approval(&shop, DAY)).await;
    shop.hold("lock");
    let [first, second, third] = [store.start().await, store.start().await, store.start().await];
    assert_statuses(&store, &[Running, Queued, Queued]).await;
    store.cancel(third).await.unwrap();
    assert_statuses(&store, &[Running, Queued, Cancelled]).await;
    shop.release("lock");
    for id in [first, second] {
        parked(&store, id).await;
    }
    assert_statuses(&store, &[Waiting, Waiting, Cancelled]).await;

    shop.fail("undo lock", Fault::Refuses(403));
    store.cancel(second).await.unwrap();
    ended(&store, second).await;
    shop.hold("pay");
    store.signal(first, &DECISION, &1).await.unwrap();
    shop.receives("pay", 1).await;
    assert_statuses(&store, &[Running, Stuck, Cancelled]).await;
    store.retry(second).await.unwrap();
    assert_statuses(&store, &[Running, Queued, Cancelled]).await;
    shop.release("pay");
    ended(&store, second).await;
    assert_statuses(&store, &[Succeeded, Stuck, Cancelled]).await;
    store.discard(second).await.unwrap();
    fail_with_key(&store, "freed").await;
    assert_statuses(&store, &[Succeeded, Discarded, Cancelled, Failed]).await;
    crash(&store).await;
    assert_eq!(Store::check(place.path()).await, Ok(4));

    let store = place.builder().retention(Duration::ZERO).open().await.unwrap();
    assert_statuses(&store, &[]).await;
    crash(&store).await;
    for table in ["request_ids", "freed_keys", "listing", "run_counts", "waiting_callers"] {
        assert_eq!(select(&place, &format!("SELECT count(*) FROM {table}")), 0, "{table}");
    }
}
