//! How many runs are under way, how many wait, and how long they are kept.

use std::time::Duration;

use futures_util::future::join_all;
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
    assert_refused(refused, StoreErrorKind::Full, "2 runs may be under way and 3 waiting");
    store.cancel(accepted[3]).await.unwrap();
    let late = store.start_with_key("late").await;
    shop.release("work");
    for id in [first, accepted[0], accepted[1], accepted[2], late] {
        assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
    }
    assert_eq!(shop.written().len(), 5);
}

#[tokio::test]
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

#[tokio::test]
async fn a_store_that_could_run_nothing_is_refused() {
    assert_refused(Place::new().builder().in_flight(0).open().await, StoreErrorKind::Invalid, "`in_flight`");
}

#[tokio::test]
async fn the_highest_limits_mean_none() {
    let place = Place::new();
    let builder = place.builder().in_flight(usize::MAX).backlog(usize::MAX).retention(Duration::MAX);
    let store = Opened::new(builder, &single(&Shop::default(), "one")).await;
    assert_eq!(store.run().await.status, RunStatus::Succeeded);
    soon(store.shutdown(Duration::MAX)).await;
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
