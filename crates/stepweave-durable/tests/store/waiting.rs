//! Runs that wait: what they hold, and how they are cancelled and resumed.

use std::time::Duration;

use futures_util::future::join_all;
use stepweave::{Flow, Loop, Signal, Step};
use stepweave_durable::{Query, RunStatus, StoreErrorKind};

use crate::shop::{Fault, Shop};
use crate::support::*;

#[apply(store_test!)]
async fn a_waiting_run_holds_no_slot_and_no_place_in_the_backlog() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1).backlog(1), &approval(&shop, 3 * DAY)).await;
    let mut ids = Vec::new();
    for _ in 0..4 {
        ids.insert(0, store.start().await);
        parked(&store, ids[0]).await;
    }
    assert_listed(&store, Query::new().flow("approval").status(RunStatus::Waiting), &ids).await;
    for sent in join_all(ids.iter().map(async |id| store.signal(*id, &DECISION, &1).await)).await {
        assert_eq!(ended(&store, sent.unwrap()).await.status, RunStatus::Succeeded);
    }
    assert_listed(&store, Query::new().status(RunStatus::Waiting), &[]).await;
}

#[apply(store_test!)]
async fn a_waiting_run_keeps_its_due_time_across_a_restart() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    let id = store.start().await;
    let waiting = parked(&store, id).await;
    let started_at = store.get(id).await.unwrap().started_at.unwrap();
    let after = waiting.until.unwrap().duration_since(started_at).unwrap();
    assert!((3 * DAY..3 * DAY + PATIENCE).contains(&after), "{after:?}");
    soon(store.shutdown(DAY)).await;

    let store = place.open(&approval(&shop, 3 * DAY)).await;
    assert_eq!(parked(&store, id).await, waiting);
    store.signal(id, &DECISION, &9).await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(9));
    assert_eq!(shop.calls(), ["lock", "pay"]);
}

#[apply(store_test!)]
async fn a_parked_timer_fires_by_itself_and_is_not_bounded_by_the_deadline() {
    const PAUSE: Duration = Duration::from_secs(7);
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("later");
    let pause = flow.add(Step::sleep("pause", PAUSE));
    let work = flow.add(shop.step("work", sku).after(pause));
    let store = place.open(&flow.deadline(Duration::from_secs(5)).build(work).unwrap()).await;
    let run = store.run().await;
    assert_ended(&run, RunStatus::Succeeded, "");
    assert!(run.ended_at.unwrap() >= run.started_at.unwrap() + PAUSE, "{run:?}");
}

#[apply(store_test!)]
async fn a_waiting_run_that_is_cancelled_is_undone() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    let id = store.start().await;
    parked(&store, id).await;
    assert_refused(store.discard(id).await, StoreErrorKind::WrongStatus, "not stuck");
    assert_refused(store.retry(id).await, StoreErrorKind::WrongStatus, "not stuck");
    store.cancel(id).await.unwrap();
    assert_eq!(ended(&store, id).await.status, RunStatus::Cancelled);
    assert_eq!(shop.calls(), ["lock", "undo lock"]);
}

/// The commit `pay`, and then a wait for the bank's answer.
fn settlement(shop: &Shop) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("settlement");
    let pay = flow.add(shop.step("pay", sku).commit());
    let decision = flow.add(Step::signal("decision", &DECISION, DAY).after(pay).fallback(|_| 0));
    flow.build(decision).unwrap()
}

#[apply(store_test!)]
async fn past_the_point_of_no_return_a_cancel_ends_the_wait_and_a_retry_begins_it_again() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&settlement(&shop)).await;
    let (retried, discarded) = (store.start().await, store.start().await);
    for id in [retried, discarded] {
        parked(&store, id).await;
        store.cancel(id).await.unwrap();
        assert_eq!(ended(&store, id).await.status, RunStatus::Stuck);
        assert_refused(store.signal(id, &DECISION, &1).await, StoreErrorKind::SignalTooLate, "`decision`");
    }
    store.discard(discarded).await.unwrap();
    assert_eq!(ended(&store, discarded).await.status, RunStatus::Discarded);

    store.retry(retried).await.unwrap();
    parked(&store, retried).await;
    store.signal(retried, &DECISION, &3).await.unwrap();
    assert_eq!(ended(&store, retried).await.output(), Ok(3));
    assert_eq!(shop.calls(), ["pay", "pay"]);
}

#[apply(store_test!)]
async fn a_retry_reopens_only_the_names_whose_waits_it_begins_again() {
    const MISSED: Signal<u64> = Signal::new("missed");
    const LATER: Signal<u64> = Signal::new("later");
    const BRIEF: Duration = Duration::from_millis(50);
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("settlement");
    let pay = flow.add(shop.step("pay", sku).commit());
    let missed = flow.add(Step::signal("missed", &MISSED, BRIEF).after(pay).optional());
    let decision = flow.add(Step::signal("decision", &DECISION, BRIEF).after(missed));
    let later = flow.add(Step::signal("later", &LATER, DAY).after(decision));
    let sum = flow.step("sum", (decision, later), async |_, (decision, later)| Ok(decision + later));
    let store = Opened::new(place.builder().in_flight(1), &flow.build(sum).unwrap()).await;
    let id = store.run().await.id;

    // Another run takes the only slot, so that the retried run stays queued.
    shop.hold("pay");
    store.start().await;
    shop.receives("pay", 2).await;
    store.retry(id).await.unwrap();
    assert_refused(store.signal(id, &MISSED, &1).await, StoreErrorKind::SignalTooLate, "is over");
    store.signal(id, &DECISION, &40).await.unwrap();
    store.signal(id, &LATER, &2).await.unwrap();
    shop.release("pay");
    assert_eq!(ended(&store, id).await.output(), Ok(42));
}

#[apply(store_test!)]
async fn a_run_whose_rollback_is_retried_takes_no_signal() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1), &approval(&shop, DAY)).await;
    shop.fail("lock", Fault::WritesThen(504));
    shop.fail("undo lock", Fault::Refuses(403));
    let run = store.run().await;
    assert_eq!(run.status, RunStatus::Stuck);

    // Another run takes the only slot, so that the retried run stays queued.
    let locks = shop.calls_of("lock").len();
    shop.hold("lock");
    store.start().await;
    shop.receives("lock", locks + 1).await;
    store.retry(run.id).await.unwrap();
    assert_refused(store.signal(run.id, &DECISION, &1).await, StoreErrorKind::SignalTooLate, "`decision`");
    shop.release("lock");
}

#[apply(store_test!)]
async fn a_cancel_that_came_too_late_does_not_end_a_later_wait() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("shipment");
    let pay = flow.add(shop.step("pay", sku).commit());
    let ship = flow.add(shop.step("ship", sku).after(pay));
    let decision = flow.add(Step::signal("decision", &DECISION, DAY).after(ship));
    let store = place.open(&flow.build(decision).unwrap()).await;
    shop.hold("ship");
    let id = store.start().await;
    shop.receives("ship", 1).await;
    for _ in 0..2 {
        store.cancel(id).await.unwrap();
    }
    shop.release("ship");
    parked(&store, id).await;
    store.signal(id, &DECISION, &3).await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(3));
}

#[apply(store_test!)]
async fn past_the_point_of_no_return_a_second_cancel_ends_a_loop() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("shipment");
    let pay = flow.add(shop.step("pay", sku).commit());
    let ship = flow.add(shop.step("ship", sku).after(pay));
    let poll = Loop::until(|_| false).every(Duration::from_millis(50)).keep_last(|_| shop.step("poll", sku));
    flow.add(poll.after(ship));
    let store = place.open(&flow.build(pay).unwrap()).await;
    shop.hold("ship");
    let id = store.start().await;
    shop.receives("ship", 1).await;
    store.cancel(id).await.unwrap();
    shop.release("ship");
    shop.receives("poll/1", 1).await;
    store.cancel(id).await.unwrap();
    assert_ended(&ended(&store, id).await, RunStatus::Stuck, "cancelled while this step repeated");
}

#[apply(store_test!)]
async fn expires_counts_from_submission() {
    const EXPIRES: Duration = Duration::from_secs(4);
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("offer");
    let pay = flow.add(shop.step("pay", sku).commit());
    let store = Opened::new(place.builder().in_flight(1), &flow.expires(EXPIRES).build(pay).unwrap()).await;
    shop.hold("pay");
    store.start().await;
    shop.receives("pay", 1).await;
    let queued = store.start().await;
    tokio::time::sleep(EXPIRES).await;
    shop.release("pay");
    assert_ended(&ended(&store, queued).await, RunStatus::Failed, "the run expired after 4s");
    assert_eq!(shop.calls(), ["pay"]);
}
