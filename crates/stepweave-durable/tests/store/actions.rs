//! Operators' actions: what each says that it will do, when it is refused, and how it is recorded.

use futures_util::future::join_all;
use stepweave::{Flow, RunId, Step};
use stepweave_durable::StoreErrorKind::{Invalid, SignalConflict, WrongStatus};
use stepweave_durable::{Action, ActionKind, Query, RunStatus, Store};

use crate::progress::inspect;
use crate::shop::{Fault, Shop};
use crate::support::*;

/// `lock`, then `pay`, which is the point of no return and has no retry, then `ship`.
pub fn payment(shop: &Shop) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("payment");
    let lock = flow.add(shop.undoable("lock", sku));
    let pay = flow.add(sent_once(shop, "pay").after(lock).commit());
    flow.add(shop.step("ship", sku).after(pay));
    flow.build(pay).unwrap()
}

pub fn sent_once(shop: &Shop, name: &str) -> Step<(), u64> {
    let shop = shop.clone();
    Step::new(name, (), async move |cx, ()| shop.write(cx).await).writes()
}

pub async fn effects(store: &Store, id: RunId, action: &Action) -> String {
    soon(store.preview(id, action)).await.unwrap().to_string()
}

pub async fn recorded(store: &Store, id: RunId) -> Vec<String> {
    store.get(id).await.unwrap().actions().iter().map(ToString::to_string).collect()
}

fn decide(json: &str) -> Action {
    Action::Signal { name: "decision".into(), json: json.into() }
}

#[apply(store_test!)]
async fn a_retry_says_which_payment_it_sends_again_and_a_discard_what_it_leaves() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&payment(&shop)).await;
    shop.fail("pay", Fault::WritesThen(504));
    let id = store.run().await.id;

    let preview = store.preview(id, &Action::Retry).await.unwrap();
    assert_eq!(
        preview.to_string(),
        "Sends `pay` again, although that may have been applied already. \
         Runs `pay` again, with the same idempotency keys, and goes on."
    );
    assert_eq!(preview.unsafe_resends[0].idempotency_key, shop.calls_of("pay")[0].key);
    assert_eq!(
        effects(&store, id, &Action::Discard).await,
        "Gives the run up for good, and sends nothing. Leaves `pay` unfinished, and undoes none of the steps before. \
         Leaves the outcome of `pay` unknown."
    );
    assert_refused(store.act(id, &Action::Cancel).await, WrongStatus, "is stuck");
    assert_eq!((recorded(&store, id).await.len(), shop.calls().len()), (0, 2));

    let acted = store.act(id, &Action::Discard).await.unwrap();
    let run = store.get(id).await.unwrap();
    assert_eq!((acted.status, run.status), (RunStatus::Discarded, RunStatus::Discarded));
    let [record] = run.actions() else { panic!("{:?}", run.actions()) };
    assert!(record.kind == ActionKind::Discard && record.number == 1 && record.at >= run.submitted_at);
    assert_refused(store.act(id, &Action::Retry).await, WrongStatus, "is not stuck: its status is discarded");
}

#[apply(store_test!)]
async fn a_retry_of_a_rollback_says_which_undos_it_runs() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.fail("create", Fault::WritesThen(500));
    shop.fail("undo create", Fault::Refuses(403));
    let id = store.run().await.id;
    let preview = store.preview(id, &Action::Retry).await.unwrap();
    assert_eq!(preview.to_string(), "Tries again to undo `create`. Then undoes `lock`.");
    assert_eq!(preview.unsafe_resends, []);
}

#[apply(store_test!)]
async fn a_cancellation_says_what_it_undoes_and_which_write_it_waits_for() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1), &order(&shop)).await;
    shop.hold("create");
    let id = store.start().await;
    shop.receives("create", 1).await;
    let queued = store.start().await;
    assert_eq!(store.act(queued, &Action::Cancel).await.unwrap().status, RunStatus::Cancelled);

    assert_eq!(
        store.act(id, &Action::Cancel).await.unwrap().to_string(),
        "Stops the run, and undoes `lock`. Waits first for `create` to end, and undoes that too if it may have taken effect."
    );
    let seen = inspect(&store, id).await;
    assert_eq!(seen.progress.unwrap().cancellation.unwrap().waits_for, ["create"]);
    assert_eq!(seen.possible_actions, []);
    assert_refused(store.act(id, &Action::Cancel).await, WrongStatus, "is being cancelled already");

    shop.release("create");
    assert_eq!((ended(&store, id).await.status, shop.written().len()), (RunStatus::Cancelled, 0));
    assert_refused(
        store.act(id, &Action::Cancel).await,
        WrongStatus,
        "has ended already: its status is cancelled",
    );
    store.cancel(id).await.unwrap();
    assert_eq!(recorded(&store, id).await, ["the run was asked to cancel"]);
}

#[apply(store_test!)]
async fn past_the_point_of_no_return_a_cancellation_is_refused_unless_it_ends_a_wait() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("shipment");
    let pay = flow.add(shop.step("pay", sku).commit());
    let ship = flow.add(shop.step("ship", sku).after(pay));
    let decision = flow.add(Step::signal("decision", &DECISION, DAY).after(ship));
    let store = place.open(&flow.build(decision).unwrap()).await;
    shop.hold("pay");
    shop.hold("ship");
    let id = store.start().await;
    shop.receives("pay", 1).await;
    let in_flight = store.preview(id, &Action::Cancel).await.unwrap();
    assert!(in_flight.to_string().starts_with("Waits for the commit `pay` to end."), "{in_flight}");

    shop.release("pay");
    shop.receives("ship", 1).await;
    assert_refused(store.act(id, &Action::Cancel).await, WrongStatus, "is past its point of no return");
    assert_eq!(inspect(&store, id).await.possible_actions, []);

    shop.release("ship");
    parked(&store, id).await;
    let stale = store.act_as_previewed(id, &Action::Cancel, &in_flight.revision).await;
    assert_refused(stale, WrongStatus, "has moved on since the preview");
    assert_eq!(recorded(&store, id).await.len(), 0);
    assert!(
        store.act(id, &Action::Cancel).await.unwrap().to_string().starts_with("Ends `decision`, as failed.")
    );
    assert_ended(&ended(&store, id).await, RunStatus::Stuck, "cancelled while this step waited");
}

#[apply(store_test!)]
async fn of_two_operators_who_retry_at_once_one_is_refused() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&payment(&shop)).await;
    shop.fail("pay", Fault::WritesThen(504));
    let id = store.run().await.id;
    let revision = store.preview(id, &Action::Retry).await.unwrap().revision;
    let results = join_all((0..4).map(|_| store.act_as_previewed(id, &Action::Retry, &revision))).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1, "{results:?}");

    // The run is stuck again, but not as it was shown.
    assert_eq!(ended(&store, id).await.status, RunStatus::Stuck);
    assert_refused(store.act_as_previewed(id, &Action::Retry, &revision).await, WrongStatus, "has moved on");
    assert_eq!(
        (recorded(&store, id).await, shop.calls_of("pay").len()),
        (vec!["the run was retried".into()], 2)
    );
}

#[apply(store_test!)]
async fn an_operators_signal_is_previewed_and_recorded_once() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&approval(&shop, DAY)).await;
    let id = store.start().await;
    parked(&store, id).await;
    assert_refused(store.preview(id, &decide("\"yes\"")).await, Invalid, "is refused");
    assert_eq!(
        effects(&store, id, &decide("7")).await,
        "Gives the signal `decision` to `decision`, which waits for it."
    );
    assert_eq!(status(&store, id).await, RunStatus::Waiting);

    store.act(id, &decide("7")).await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(7));
    store.act(id, &decide("7")).await.unwrap();
    assert_refused(store.act(id, &decide("8")).await, SignalConflict, "another value");
    assert_eq!(recorded(&store, id).await, ["the signal `decision` was sent"]);
}

#[apply(store_test!)]
async fn an_action_by_filter_touches_only_the_runs_that_were_counted() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&payment(&shop)).await;
    shop.fail("ship", Fault::Refuses(422));
    let stuck_later = store.run().await.id;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.insert(0, store.run().await.id);
    }
    shop.hold("ship");
    store.retry(stuck_later).await.unwrap();
    assert_listed(&store, Query::new().status(RunStatus::Stuck), &ids).await;
    let selection = store.select(Query::new().flow("payment").limit(1), &Action::Retry).await.unwrap();
    assert_eq!((selection.runs.len(), selection.refused.len(), selection.has_more), (3, 0, false));

    shop.release("ship");
    assert_eq!(ended(&store, stuck_later).await.status, RunStatus::Stuck);
    store.discard(ids[1]).await.unwrap();
    shop.mend("ship");
    let results = store.act_on_each(selection.revisions(), &Action::Retry).await;
    let outcomes = Vec::from_iter(results.iter().map(|(id, result)| (*id, result.is_ok())));
    assert_eq!(outcomes, [(ids[0], true), (ids[1], false), (ids[2], true)]);
    for id in [ids[0], ids[2]] {
        assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
    }
    assert_eq!(status(&store, stuck_later).await, RunStatus::Stuck);
    assert_refused(store.select(Query::new(), &decide("1")).await, Invalid, "one run at a time");
}
