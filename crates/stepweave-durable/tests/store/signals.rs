//! Sending signals to stored runs, and what the sender is told.

use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use stepweave::{Flow, RunId, Signal, Step};
use stepweave_durable::StoreErrorKind::{
    InboxFull, Invalid, NotFound, SignalConflict, SignalTooLate, TooLarge,
};
use stepweave_durable::{Recipient, RunStatus, Submit};

use crate::shop::{Fault, Shop};
use crate::support::*;

#[apply(store_test!)]
async fn a_signal_wakes_its_run_and_the_same_again_succeeds_even_after_the_end() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    let id = store.start().await;
    assert_eq!(parked(&store, id).await.signals, ["decision"]);
    assert_eq!(shop.calls(), ["lock"]);

    shop.hold("pay");
    assert_eq!(store.signal(id, &DECISION, &120).await, Ok(id));
    shop.receives("pay", 1).await;
    for has_ended in [false, true] {
        assert_eq!(store.signal(id, &DECISION, &120).await, Ok(id), "has ended: {has_ended}");
        assert_eq!(store.signal_json(id, "decision", " 120\n").await, Ok(id));
        assert_refused(store.signal(id, &DECISION, &121).await, SignalConflict, "another value");
        shop.release("pay");
        let run = ended(&store, id).await;
        assert_eq!((run.output(), &run.waiting), (Ok(120), &None));
    }
    assert_eq!(shop.calls(), ["lock", "pay"]);
}

#[apply(store_test!)]
async fn a_signal_that_comes_before_its_wait_is_kept_across_a_restart() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1), &approval(&shop, 3 * DAY)).await;
    shop.hold("lock");
    let running = store.start().await;
    shop.receives("lock", 1).await;
    let queued = store.start().await;
    store.signal(running, &DECISION, &1).await.unwrap();
    store.signal(queued, &DECISION, &2).await.unwrap();
    crash(&store).await;

    shop.release("lock");
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    assert_eq!((ended(&store, running).await.output(), ended(&store, queued).await.output()), (Ok(1), Ok(2)));
}

#[apply(store_test!)]
async fn a_run_that_is_busy_with_another_step_gets_its_signal_at_once() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("busy");
    flow.add(shop.step("slow", sku));
    let decision = flow.add(Step::signal("decision", &DECISION, DAY));
    flow.add(shop.step("pay", sku).after(decision));
    let store = place.open(&flow.build(decision).unwrap()).await;
    shop.hold("slow");
    let id = store.start().await;
    shop.receives("slow", 1).await;
    store.signal(id, &DECISION, &7).await.unwrap();
    shop.receives("pay", 1).await;
    assert_eq!(status(&store, id).await, RunStatus::Running);
    shop.release("slow");
    assert_eq!(ended(&store, id).await.output(), Ok(7));
}

#[apply(store_test!)]
async fn a_signal_finds_a_run_by_its_flow_key_and_caller() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    let anyones = store.start_with_key("E-1").await;
    let anns = store.try_submit(Submit::new().key("E-1").caller("ann")).await.unwrap();
    let key = |flow, key| Recipient::key(flow, key);
    let nobodys = [key("approval", "E-2"), key("order", "E-1"), key("approval", "E-1").caller("bob")];
    for recipient in nobodys {
        assert_refused(store.signal(recipient, &DECISION, &1).await, NotFound, "has no run with the key `E-");
    }
    let unknown = RunId::parse(&"7".repeat(32)).unwrap();
    assert_refused(store.signal(unknown, &DECISION, &1).await, NotFound, "there is no run");

    assert_eq!(store.signal(key("approval", "E-1"), &DECISION, &1).await, Ok(anyones));
    assert_eq!(store.signal(key("approval", "E-1").caller("ann"), &DECISION, &2).await, Ok(anns));
    assert_eq!((ended(&store, anyones).await.output(), ended(&store, anns).await.output()), (Ok(1), Ok(2)));
}

#[apply(store_test!)]
async fn a_bad_signal_is_refused_and_changes_nothing() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, 3 * DAY)).await;
    let id = store.start().await;
    let waiting = parked(&store, id).await;
    let (long_name, large, deep) =
        ("n".repeat(201), "1".repeat((256 << 10) + 1), "[".repeat(100_000) + &"]".repeat(100_000));
    for (name, json, kind, words) in [
        ("decison", "1", Invalid, "never waits for a signal of that name"),
        ("", "1", Invalid, "1 to 200 bytes"),
        (&long_name, "1", Invalid, "1 to 200 bytes"),
        ("decision", "", Invalid, "is not JSON"),
        ("decision", "1 2", Invalid, "is not JSON"),
        ("decision", "marked:1", Invalid, "is not JSON"),
        ("decision", r#""yes""#, Invalid, "does not read as a `u64`"),
        ("decision", &deep, Invalid, "does not read as a `u64`"),
        ("decision", &large, TooLarge, "256 KiB"),
    ] {
        assert_refused(store.signal_json(id, name, json).await, kind, words);
    }
    let mistyped = Signal::<bool>::new("decision");
    assert_refused(store.signal(id, &mistyped, &true).await, Invalid, "does not read as a `u64`");
    assert_eq!(parked(&store, id).await, waiting);
    store.signal_json(id, "decision", "5").await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(5));
}

#[apply(store_test!)]
async fn a_signal_arrives_as_the_very_value_that_was_sent() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Change {
        limit: Option<Option<u128>>,
    }
    const CHANGE: Signal<Change> = Signal::new("change");

    let place = Place::new();
    let (mut flow, _) = Flow::builder::<()>("change");
    let change = flow.add(Step::signal("change", &CHANGE, DAY));
    let mut builder = place.builder().value::<Change>();
    let flow = builder.register(&flow.build(change).unwrap()).unwrap();
    let store = builder.open().await.unwrap();
    for limit in [None, Some(None), Some(Some(u128::MAX))] {
        let id = store.submit(&flow, &(), Submit::new()).await.unwrap();
        store.signal(id, &CHANGE, &Change { limit }).await.unwrap();
        assert_eq!(ended(&store, id).await.output(), Ok(Change { limit }));
    }

    // As everywhere in serde, a field that the type does not have is ignored.
    let id = store.submit(&flow, &(), Submit::new()).await.unwrap();
    store.signal_json(id, "change", r#"{"by": "Ann", "limit": 3}"#).await.unwrap();
    assert_eq!(store.signal_json(id, "change", r#"{"limit":3,"by":"Ann"}"#).await, Ok(id));
    assert_eq!(ended(&store, id).await.output(), Ok(Change { limit: Some(Some(3)) }));
}

#[apply(store_test!)]
async fn a_late_signal_is_told_so_although_its_run_gave_up_its_key() {
    let place = Place::new();
    let (mut flow, _) = Flow::builder::<String>("hasty");
    let decision = flow.add(Step::signal("decision", &DECISION, Duration::from_millis(50)));
    let store = place.open(&flow.build(decision).unwrap()).await;
    let run = ended(&store, store.start_with_key("E-1").await).await;
    assert_eq!((run.status, &run.key), (RunStatus::Failed, &None));
    for recipient in [run.id.into(), Recipient::key("hasty", "E-1")] {
        assert_refused(store.signal(recipient, &DECISION, &1).await, SignalTooLate, "`decision`");
    }
}

#[apply(store_test!)]
async fn a_name_is_closed_when_its_wait_times_out_and_a_later_wait_opens_it_again() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("escalation");
    let first = flow.add(Step::signal("manager", &DECISION, Duration::from_millis(50)).fallback(|_| 0));
    let escalate = flow.add(shop.step("escalate", sku).after(first));
    let second = flow.add(Step::signal("director", &DECISION, DAY).after(escalate));
    let store = place.open(&flow.build(second).unwrap()).await;
    shop.hold("escalate");
    let id = store.start().await;
    shop.receives("escalate", 1).await;
    assert_refused(store.signal(id, &DECISION, &1).await, SignalTooLate, "its wait for that signal is over");

    shop.release("escalate");
    parked(&store, id).await;
    store.signal(id, &DECISION, &2).await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(2));
}

#[apply(store_test!)]
async fn a_run_that_is_failing_or_cancelled_takes_no_signal() {
    for is_cancelled in [false, true] {
        let (place, shop) = (Place::new(), Shop::default());
        let store = place.open(&approval(&shop, 3 * DAY)).await;
        shop.hold("undo lock");
        if !is_cancelled {
            shop.fail("lock", Fault::WritesThen(504));
        }
        let id = store.start().await;
        if is_cancelled {
            parked(&store, id).await;
            store.cancel(id).await.unwrap();
        }
        shop.receives("undo lock", 1).await;
        assert_refused(store.signal(id, &DECISION, &1).await, SignalTooLate, "`decision`");
        shop.release("undo lock");
        ended(&store, id).await;
        assert_refused(store.signal(id, &DECISION, &1).await, SignalTooLate, "`decision`");
    }
}

#[apply(store_test!)]
async fn of_a_signal_and_a_timeout_one_wins_and_the_sender_is_told_which() {
    const TIMEOUT: Duration = Duration::from_millis(300);
    let runs = if crate::LISTS_LAG { 10 } else { 100 };
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, TIMEOUT)).await;
    let race = async |number: u32| {
        let id = store.start().await;
        // The signals are spread from the start of their waits to as long again after the end.
        tokio::time::sleep(2 * TIMEOUT * number / runs).await;
        let sent = store.signal(id, &DECISION, &1).await.map_err(|error| error.kind());
        let status = ended(&store, id).await.status;
        let is_consistent =
            matches!((sent, status), (Ok(_), RunStatus::Succeeded) | (Err(SignalTooLate), RunStatus::Failed));
        assert!(is_consistent, "{sent:?} and {status}");
        sent.is_ok()
    };
    let won = join_all((0..runs).map(race)).await.into_iter().filter(|won| *won).count();
    assert_eq!((shop.calls_of("pay").len(), shop.calls_of("undo lock").len()), (won, runs as usize - won));
}

#[apply(store_test!)]
async fn unclaimed_signals_are_bounded_and_cannot_keep_out_one_that_is_waited_for() {
    const NOTE: Signal<String> = Signal::new("note");
    let place = Place::new();
    let (mut flow, sku) = Flow::builder::<String>("notes");
    let note = flow.add(Step::keyed_signal("note", &NOTE, sku, DAY));
    let length = flow.step("length", note, async |_cx, note| Ok(note.len() as u64));
    let store = place.open(&flow.build(length).unwrap()).await;
    let many = (!crate::LISTS_LAG).then_some((1000, 1));
    for (fit, bytes) in [(16, 250 << 10)].into_iter().chain(many) {
        let (id, text) = (store.start().await, "x".repeat(bytes));
        parked(&store, id).await;
        let send = async |key: &str| store.signal(id, &NOTE.keyed(key), &text).await;
        let sent = join_all((0..=fit).map(async |key: usize| send(&key.to_string()).await)).await;
        let (taken, refused): (Vec<_>, Vec<_>) =
            sent.into_iter().enumerate().partition(|(_, sent)| sent.is_ok());
        assert_eq!(taken.len(), fit);
        assert_refused(refused[0].1.clone(), InboxFull, "at most 1000 signals");
        assert_eq!(send(&taken[0].0.to_string()).await, Ok(id));
        assert_eq!(send("teapot").await, Ok(id));
        assert_eq!(ended(&store, id).await.output(), Ok(bytes as u64));
    }
}
