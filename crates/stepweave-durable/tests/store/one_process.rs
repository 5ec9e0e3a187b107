//! What a store can promise because one process has it: exact counts across a restart, and expiry by its own clock.

use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use stepweave::Flow;
use stepweave_durable::{Query, RunStatus, StoreErrorKind, Submit};

use crate::shop::{Fault, Shop};
use crate::support::*;

#[tokio::test]
async fn runs_beyond_those_in_flight_wait_and_beyond_the_backlog_are_refused() {
    let (place, shop) = (Place::new(), Shop::default());
    let open = async || Opened::new(place.builder().in_flight(2).backlog(3), &single(&shop, "one")).await;
    let store = open().await;
    shop.hold("work");
    let first = store.start_with_key("first").await;
    let answers = join_all((0..10).map(|_| store.try_submit(Submit::new()))).await;
    let accepted = Vec::from_iter(answers.iter().flatten().copied());
    assert_eq!(accepted.len(), 4);
    shop.receives("work", 2).await;
    assert_eq!(listed(&store, Query::new().status(RunStatus::Queued)).await.len(), 3);
    assert_eq!(shop.calls().len(), 2);
    assert_eq!(store.start_with_key("first").await, first, "a duplicate needs no room");
    crash(&store).await;

    let store = open().await;
    let refused = store.try_submit(Submit::new().key("late")).await;
    assert_refused(refused, StoreErrorKind::Full, "2 runs may be under way and 3 queued");
    store.cancel(accepted[3]).await.unwrap();
    let late = store.start_with_key("late").await;
    shop.release("work");
    for id in [first, accepted[0], accepted[1], accepted[2], late] {
        assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
    }
    assert_eq!(shop.written().len(), 5);
}

#[tokio::test]
async fn the_queue_keeps_its_order_across_a_restart() {
    let (place, shop) = (Place::new(), Shop::default());
    let open = async || Opened::new(place.builder().in_flight(1), &single(&shop, "one")).await;
    let store = open().await;
    shop.hold("work");
    let mut ids = vec![store.start().await, store.start().await, store.start().await];
    crash(&store).await;

    let store = open().await;
    ids.push(store.start().await);
    shop.release("work");
    for (place, id) in (1..).zip(ids) {
        assert_eq!(ended(&store, id).await.output::<u64>(), Ok(place));
    }
}

#[tokio::test]
async fn finished_runs_and_their_keys_expire_but_stuck_and_unfinished_ones_never() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.fail("create", Fault::Refuses(422));
    shop.fail("undo lock", Fault::Refuses(403));
    let stuck = ended(&store, store.start_with_key("stuck").await).await.id;
    shop.mend("create");
    let finished = ended(&store, store.start_with_key("finished").await).await.id;
    shop.hold("lock");
    let running = store.start().await;
    crash(&store).await;

    let store = Opened::new(place.builder().retention(Duration::from_millis(50)), &order(&shop)).await;
    eventually(async || store.get(finished).await.is_err()).await;
    assert_eq!(listed(&store, Query::new()).await, [running, stuck]);
    assert_eq!(store.start_with_key("stuck").await, stuck);
    assert_ne!(store.start_with_key("finished").await, finished);
    crash(&store).await;

    // What they need in order to go on has not expired either.
    let store = place.open(&order(&shop)).await;
    ["lock", "undo lock"].into_iter().for_each(|name| shop.mend(name));
    store.retry(stuck).await.unwrap();
    assert_eq!(ended(&store, stuck).await.status, RunStatus::Failed);
    assert_eq!(ended(&store, running).await.status, RunStatus::Succeeded);
}

#[tokio::test]
async fn without_recovery_a_run_is_left_until_it_is_waited_for_or_cancelled() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.hold("create");
    let (awaited, cancelled, left) =
        (store.start_with_key("a").await, store.start().await, store.start().await);
    shop.receives("create", 3).await;
    crash(&store).await;

    // With one run at a time, any that was resumed would come before the new one.
    shop.release("create");
    let store = Opened::new(place.builder().recover(false).in_flight(1), &order(&shop)).await;
    assert_eq!(store.run().await.status, RunStatus::Succeeded);
    assert_eq!(shop.times_and_keys("create"), (4, 4));

    assert_eq!(store.start_with_key("a").await, awaited);
    assert_eq!(ended(&store, awaited).await.status, RunStatus::Succeeded);
    store.cancel(cancelled).await.unwrap();
    shop.receives("undo lock", 1).await;
    assert_eq!(ended(&store, cancelled).await.status, RunStatus::Cancelled);
    assert_eq!((status(&store, left).await, shop.times_and_keys("create")), (RunStatus::Running, (5, 4)));
    crash(&store).await;

    assert_eq!(ended(&*place.open(&order(&shop)).await, left).await.status, RunStatus::Succeeded);
}

#[tokio::test]
async fn a_run_that_was_discarded_expires() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().retention(Duration::ZERO), &order(&shop)).await;
    shop.fail("create", Fault::Refuses(422));
    shop.fail("undo lock", Fault::Refuses(403));
    let (id, calls) = (store.run().await.id, shop.calls());
    store.discard(id).await.unwrap();
    eventually(async || store.get(id).await.is_err()).await;
    assert_eq!(shop.calls(), calls);
}

#[tokio::test]
async fn the_longest_retention_means_for_ever() {
    let place = Place::new();
    let store = Opened::new(place.builder().retention(Duration::MAX), &single(&Shop::default(), "one")).await;
    assert_eq!(store.run().await.status, RunStatus::Succeeded);
}

#[tokio::test]
async fn with_no_restart_a_step_gets_the_fields_that_serde_skips() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Cached {
        #[serde(skip)]
        hits: u64,
    }
    let (place, (mut flow, _)) = (Place::new(), Flow::builder::<String>("cache"));
    let cached = flow.step("fill", (), async |_, ()| Ok(Cached { hits: 3 }));
    let hits = flow.step("read", cached, async |_, cached| Ok(cached.hits));
    let store = Opened::new(place.builder().value::<Cached>(), &flow.build(hits).unwrap()).await;
    assert_eq!(store.run().await.output(), Ok(3));
}

#[tokio::test]
async fn a_run_whose_write_was_refused_by_a_closing_store_can_still_be_cancelled() {
    // Nothing says when a run has been suspended. The cancellation must count whether it comes before that or after.
    for pause in [Duration::ZERO, Duration::from_millis(200)] {
        let (place, shop) = (Place::new(), Shop::default());
        let (mut flow, sku) = Flow::builder::<String>("order");
        let stock = flow.add(shop.step("stock", sku));
        let lock = flow.add(shop.undoable("lock", sku).after(stock));
        let store = place.open(&flow.build(lock).unwrap()).await;
        // The first run's write keeps the store from closing.
        shop.hold("lock");
        store.start().await;
        shop.receives("lock", 1).await;
        shop.hold("stock");
        let id = store.start().await;
        shop.receives("stock", 2).await;

        let mut closing = std::pin::pin!(stepweave_durable::unstable::host::suspend(&store, PATIENCE));
        assert!(futures_util::FutureExt::now_or_never(&mut closing).is_none());
        shop.release("stock");
        tokio::time::sleep(pause).await;
        store.cancel(id).await.unwrap();
        assert_eq!(ended(&store, id).await.status, RunStatus::Cancelled);
        assert_eq!(shop.calls(), ["stock", "lock", "stock"]);
        shop.release("lock");
        soon(closing).await;
    }
}
