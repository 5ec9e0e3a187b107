//! How many runs are under way, and how many wait.

use std::time::Duration;

use futures_util::FutureExt;
use stepweave::Flow;
use stepweave_durable::{Query, RunStatus, StoreErrorKind, Submit};

use crate::shop::Shop;
use crate::support::*;

#[apply(store_test!)]
async fn runs_wait_their_turn_until_the_backlog_is_full() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1).backlog(2), &single(&shop, "one")).await;
    shop.hold("work");
    let mut ids = Vec::new();
    for key in ["first", "second", "third"] {
        ids.push(store.start_with_key(key).await);
        let status = if ids.len() == 1 { RunStatus::Running } else { RunStatus::Queued };
        assert_listed(&store, Query::new().status(status).limit(1), &ids[ids.len() - 1..]).await;
    }
    assert_refused(
        store.try_submit(Submit::new()).await,
        StoreErrorKind::Full,
        "1 runs may be under way and 2 queued",
    );
    assert_eq!(store.start_with_key("first").await, ids[0], "a duplicate needs no room");

    shop.release("work");
    let mut turns = Vec::new();
    for id in ids {
        let run = ended(&store, id).await;
        turns.push((run.started_at.unwrap(), run.ended_at.unwrap()));
    }
    turns.sort();
    assert!(turns.windows(2).all(|pair| pair[0].1 <= pair[1].0), "{turns:?}");
    eventually(async || store.try_submit(Submit::new()).await.is_ok()).await;
}

#[apply(store_test!)]
async fn a_flow_that_hangs_and_fills_its_queue_holds_up_no_other() {
    let (place, shop) = (Place::new(), Shop::default());
    let mut builder = place.builder().in_flight(1).backlog(1);
    let other = builder.register(&order(&shop)).unwrap();
    let hung = Opened::new(builder, &single(&shop, "one")).await;
    shop.hold("work");
    hung.start().await;
    hung.start().await;
    assert_refused(hung.try_submit(Submit::new()).await, StoreErrorKind::Full, "flow `one`");
    assert_eq!(Opened { flow: other, ..hung }.run().await.status, RunStatus::Succeeded);
}

#[apply(store_test!)]
async fn time_in_the_queue_does_not_count_against_the_deadline() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, input) = Flow::builder::<String>("hurried");
    let work = flow.add(shop.step("work", input));
    let flow = flow.deadline(Duration::from_secs(1)).build(work).unwrap();
    let store = Opened::new(place.builder().in_flight(1), &flow).await;
    shop.hold("work");
    let (first, second) = (store.start().await, store.start().await);
    for id in [first, second] {
        let run = ended(&store, id).await;
        assert_ended(&run, RunStatus::Failed, "deadline of 1s");
        let ran = run.ended_at.unwrap().duration_since(run.started_at.unwrap()).unwrap();
        assert!(ran >= Duration::from_millis(990), "{ran:?}");
    }
}

#[apply(store_test!)]
async fn a_store_that_could_run_nothing_is_refused() {
    assert_refused(Place::new().builder().in_flight(0).open().await, StoreErrorKind::Invalid, "`in_flight`");
}

#[apply(store_test!)]
async fn a_store_is_not_opened_outside_a_runtime() {
    let opening = std::thread::spawn(|| Place::new().builder().open().now_or_never());
    assert_refused(opening.join().unwrap().unwrap(), StoreErrorKind::Invalid, "inside a Tokio runtime");
}

#[apply(store_test!)]
async fn the_highest_limits_mean_none() {
    let place = Place::new();
    let builder = place.builder().in_flight(usize::MAX).backlog(usize::MAX);
    let store = Opened::new(builder, &single(&Shop::default(), "one")).await;
    assert_eq!(store.run().await.status, RunStatus::Succeeded);
    soon(store.shutdown(Duration::MAX)).await;
}
