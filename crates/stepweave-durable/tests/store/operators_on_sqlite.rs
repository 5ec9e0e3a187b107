//! What only the SQLite store shows or must keep of operators' looks and actions.

use std::fs;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepweave::{Flow, Needs, Signal, Step, StepError, StepState};
use stepweave_durable::{Action, ActionKind, Query, RunStatus, StoreErrorKind};

use crate::actions::payment;
use crate::progress::{clauses, inspect};
use crate::resolve::applied;
use crate::shop::{Fault, Shop};
use crate::support::*;
use crate::test_clock::{MINUTE, TestClock};

#[apply(store_test!)]
async fn a_short_pause_is_shown_although_no_entry_records_it() {
    let place = Place::new();
    let (mut flow, _) = Flow::builder::<String>("order");
    let busy = async |_, ()| Err::<u64, _>(StepError::from("busy").with_retry_after(Duration::from_secs(2)));
    let stock = flow.add(Step::new("stock", (), busy).retry(100));
    let store = place.open(&flow.build(stock).unwrap()).await;
    let id = store.start().await;
    eventually(async || {
        let step = inspect(&store, id).await.progress.unwrap().steps.pop();
        step.is_some_and(|step| {
            step.state == StepState::Retrying
                && step.next_retry.is_some()
                && step.last_error.is_some_and(|error| error.message == "busy")
        })
    })
    .await;
}

#[apply(store_test!)]
async fn the_records_of_a_run_have_their_times_and_are_bounded() {
    const NOTE: Signal<u64> = Signal::new("note");
    let (place, clock) = (Place::new(), TestClock::new());
    let (mut flow, _) = Flow::builder::<String>("notes");
    let note = flow.add(Step::keyed_signal("note", &NOTE, ().map(|()| "last"), DAY));
    let store = clock.open(&place, &flow.build(note).unwrap()).await;
    let id = store.start().await;
    parked(&store, id).await;
    let notes =
        Vec::from_iter((0..55).map(|key| Action::Signal { name: format!("note:{key}"), json: "1".into() }));
    assert!(join_all(notes.iter().map(|note| store.act(id, note))).await.iter().all(Result::is_ok));
    clock.advance(&store, MINUTE).await;
    store.cancel(id).await.unwrap();

    let run = ended(&store, id).await;
    let (first, last) = (&run.actions()[0], run.actions().last().unwrap());
    assert_eq!((run.actions().len(), first.number, first.at), (50, 7, run.submitted_at));
    assert_eq!((last.number, last.kind, last.at), (56, ActionKind::Cancel, clock.now()));
}

#[apply(store_test!)]
async fn a_preview_of_a_signal_is_refused_as_the_signal_would_be() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, Duration::from_millis(1))).await;
    let id = store.run().await.id;
    let signal = Action::Signal { name: "decision".into(), json: "1".into() };
    assert_refused(store.preview(id, &signal).await, StoreErrorKind::SignalTooLate, "is over");
}

#[apply(store_test!)]
async fn a_cancellation_that_races_with_a_commit_is_recorded_only_if_it_is_accepted() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&payment(&shop)).await;
    for looks in 0..30 {
        let id = store.start().await;
        for _ in 0..looks % 4 {
            inspect(&store, id).await;
        }
        let acted = store.act(id, &Action::Cancel).await;
        let run = ended(&store, id).await;
        match acted {
            Ok(_) => assert_eq!(run.actions().len(), 1),
            Err(_) => assert_eq!((run.status, run.actions().len()), (RunStatus::Succeeded, 0)),
        }
    }
}

#[apply(store_test!)]
async fn many_runs_are_cancelled_by_one_filter() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, DAY)).await;
    let ids = join_all((0..150).map(|_| store.start())).await;
    join_all(ids.iter().map(|&id| parked(&store, id))).await;
    let selection = store.select(Query::new().flow("approval"), &Action::Cancel).await.unwrap();
    assert_eq!(selection.runs[0].1.to_string(), "Stops the run, and undoes `lock`.");
    let results = store.act_on_each(selection.revisions(), &Action::Cancel).await;
    assert_eq!(results.iter().filter(|(_, result)| result.is_ok()).count(), 150);
    join_all(ids.iter().map(|&id| ended(&store, id))).await;
    assert_eq!(shop.written().len(), 0);
}

#[apply(store_test!)]
async fn a_file_takes_a_resolved_value_and_no_credential_in_it_is_stored_or_shown() {
    const API_KEY: &str = "sk-live-7f3a9c1e5b";
    const FILE: &str = "
deadline: 1h
sequential: true
input: {sku: string}
steps:
  pay: {post: '${env.SHOP_URL}/pay', headers: {x-api-key: '${env.API_KEY}'}, commit: true}
  ship: {post: '${env.SHOP_URL}/ship', headers: {x-api-key: '${steps.pay.token}'}}
output: ${steps.pay.id}
";
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await.env("API_KEY", API_KEY);
    let store = place.open_for(&loader).await;
    shop.fail("pay", Fault::WritesThen(504));
    let id = start_file(&store, &load(&loader, FILE)).await;
    ended(&store, id).await;
    let stuck = inspect(&store, id).await;

    shop.hold("ship");
    let action = applied("pay", &json!({"id": 19.90, "token": API_KEY}).to_string());
    store.act(id, &action).await.unwrap();
    shop.receives("ship", 1).await;
    assert_eq!(shop.calls_of("ship")[0].headers["x-api-key"], API_KEY);
    let running = inspect(&store, id).await;
    assert_eq!(clauses(&running), ["`ship` is running"]);
    let shown = format!("{action:?} {:?} {:?} {:?}", stuck.progress, running.report(), running.actions());
    assert!(!shown.contains(API_KEY), "{shown}");
    for file in fs::read_dir(place.folder()).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(API_KEY));
    }
    shop.release("ship");
    assert_eq!(ended(&store, id).await.output::<Value>(), Ok(json!(19.9)));
}

#[apply(store_test!)]
async fn of_a_journal_that_is_too_large_to_replay_the_end_is_shown() {
    let place = Place::new();
    let (mut flow, _) = Flow::builder::<String>("large");
    let text = flow.step("text", (), async |_, ()| Ok("x".repeat(33 << 20)));
    let decision = flow.add(Step::signal("decision", &DECISION, DAY).after(text));
    let store = place.open(&flow.build(decision).unwrap()).await;
    let id = store.start().await;
    parked(&store, id).await;
    let seen = inspect(&store, id).await;
    assert!(seen.incomplete.as_ref().unwrap().contains("too large"), "{:?}", seen.incomplete);
    assert!(clauses(&seen)[0].starts_with("`decision` waits for the signal"));
    assert!(store.act(id, &Action::Cancel).await.unwrap().to_string().contains("No more can be said"));
}
