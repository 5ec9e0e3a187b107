//! What a store does by the time of day, on a clock that the test sets.

use stepweave::{Flow, Step};
use stepweave_durable::{RunStatus, StoreErrorKind};

use crate::shop::{Fault, Shop};
use crate::support::*;
use crate::test_clock::*;

/// `lock`, which can be undone, and then `work`, within a day.
fn within_a_day(shop: &Shop) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("daily");
    let lock = flow.add(shop.undoable("lock", sku));
    let work = flow.add(shop.step("work", sku).after(lock));
    flow.expires(DAY).build(work).unwrap()
}

#[tokio::test]
async fn the_times_of_a_run_come_from_the_clock() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let store = clock.open(&place, &single(&shop, "one")).await;
    let start = clock.now();
    shop.hold("work");
    let id = store.start().await;
    shop.receives("work", 1).await;
    clock.set(start + HOUR);
    shop.release("work");
    let run = ended(&store, id).await;
    assert_eq!((run.submitted_at, run.started_at, run.ended_at), (start, Some(start), Some(start + HOUR)));
}

#[tokio::test]
async fn by_default_a_run_and_its_key_are_kept_for_a_week_and_a_stuck_run_for_ever() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let store = clock.open(&place, &order(&shop)).await;
    let ended_at = clock.now();
    let finished = ended(&store, store.start_with_key("finished").await).await.id;
    shop.fail("create", Fault::Refuses(422));
    shop.fail("undo lock", Fault::Refuses(403));
    let stuck = store.run().await.id;
    crash(&store).await;

    // A store deletes expired runs as it opens, before it serves any request.
    clock.set(ended_at + WEEK);
    let store = clock.open(&place, &order(&shop)).await;
    assert_eq!(store.start_with_key("finished").await, finished);
    crash(&store).await;

    clock.set(ended_at + WEEK + SECOND);
    let store = clock.open(&place, &order(&shop)).await;
    assert_refused(store.get(finished).await, StoreErrorKind::NotFound, "no run");
    assert_ne!(store.start_with_key("finished").await, finished);
    assert_eq!(status(&store, stuck).await, RunStatus::Stuck);
}

#[tokio::test]
async fn expires_counts_the_time_during_which_no_process_was_up() {
    let start = TestClock::new().now();
    for (restart_at, expected, words) in [
        (start + 23 * HOUR, RunStatus::Succeeded, ""),
        (start + 25 * HOUR, RunStatus::Failed, "expired"),
        // A clock that was set back gives the run no age, and does not harm it.
        (start - WEEK, RunStatus::Succeeded, ""),
    ] {
        let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
        let store = clock.open(&place, &within_a_day(&shop)).await;
        shop.hold("work");
        let id = store.start().await;
        shop.receives("work", 1).await;
        crash(&store).await;

        clock.set(restart_at);
        shop.release("work");
        let store = clock.open(&place, &within_a_day(&shop)).await;
        assert_ended(&ended(&store, id).await, expected, words);
        assert_eq!(shop.calls().contains(&"undo lock".to_owned()), expected == RunStatus::Failed);
    }
}

#[tokio::test]
async fn a_run_that_expires_in_the_queue_begins_no_step() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let store = Opened::new(clock.builder(&place).in_flight(1), &within_a_day(&shop)).await;
    shop.hold("work");
    store.start().await;
    shop.receives("work", 1).await;
    let queued = store.start().await;
    clock.advance(&store, 25 * HOUR).await;
    shop.release("work");
    assert_ended(&ended(&store, queued).await, RunStatus::Failed, "the run expired after 1day");
    assert_eq!(shop.calls(), ["lock", "work"]);
}

#[tokio::test]
async fn a_run_that_has_expired_takes_no_signal_unless_it_is_past_its_commit() {
    for commits in [false, true] {
        let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
        let (mut flow, sku) = Flow::builder::<String>("offer");
        flow.add(if commits { shop.step("pay", sku).commit() } else { shop.step("pay", sku) });
        let decision = flow.add(Step::signal("decision", &DECISION, WEEK));
        let flow = flow.expires(DAY).build(decision).unwrap();
        let store = clock.open(&place, &flow).await;
        let id = store.start().await;
        parked(&store, id).await;
        crash(&store).await;

        clock.set(clock.now() + 2 * DAY);
        let store = Opened::new(clock.builder(&place).recover(false), &flow).await;
        let sent = store.signal(id, &DECISION, &1).await;
        if commits {
            assert_eq!((sent, ended(&store, id).await.output()), (Ok(id), Ok(1)));
        } else {
            assert_refused(sent, StoreErrorKind::SignalTooLate, "`decision`");
            assert_ended(&ended(&store, id).await, RunStatus::Failed, "expired");
        }
    }
}
