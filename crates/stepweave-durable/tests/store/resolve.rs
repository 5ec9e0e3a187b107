//! Settling the unknown outcomes that a run is stuck on.

use std::sync::{Arc, Mutex};

use stepweave::{Flow, Needs, Outcome, Resolved, Retry, RunId, Step, StepError};
use stepweave_durable::StoreErrorKind::{Invalid, TooLarge, WrongStatus};
use stepweave_durable::{Acted, Action, Resolution, RunStatus, Store, StoreError};

use crate::actions::{effects, payment, recorded, sent_once};
use crate::progress::inspect;
use crate::shop::{Fault, Shop};
use crate::support::*;

pub fn applied(step: &str, json: &str) -> Action {
    Action::Resolve { step: step.into(), resolution: Resolution::Applied(json.into()) }
}

pub fn not_applied(step: &str) -> Action {
    Action::Resolve { step: step.into(), resolution: Resolution::NotApplied }
}

async fn act(store: &Store, id: RunId, action: Action) -> Result<Acted, StoreError> {
    soon(store.act(id, &action)).await
}

async fn in_doubt(store: &Store, id: RunId) -> Vec<String> {
    inspect(store, id).await.progress.unwrap().in_doubt.into_iter().map(|doubt| doubt.resolve_as).collect()
}

#[apply(store_test!)]
async fn a_payment_that_went_through_gets_its_value_and_the_run_goes_on() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&payment(&shop)).await;
    shop.fail("pay", Fault::WritesThen(504));
    let id = store.run().await.id;

    assert_refused(act(&store, id, applied("pay", "\"r-1\"")).await, Invalid, "`pay` cannot have that value");
    assert_refused(act(&store, id, applied("pay", "{")).await, Invalid, "is not JSON");
    assert_refused(act(&store, id, applied("pay", &"1".repeat(1 << 20))).await, TooLarge, "256 KiB");
    assert_refused(
        act(&store, id, applied("pya", "1")).await,
        Invalid,
        "has not come to a step `pya`; in doubt: `pay`",
    );
    assert_refused(
        act(&store, id, not_applied("lock")).await,
        WrongStatus,
        "not stuck on an unknown outcome of `lock`",
    );
    assert_eq!((status(&store, id).await, recorded(&store, id).await.len()), (RunStatus::Stuck, 0));

    shop.hold("ship");
    let acted = act(&store, id, applied("pay", " 77 ")).await.unwrap();
    assert_eq!(
        acted.to_string(),
        "Takes `pay` as applied, with the value that is given. The run goes on with `ship`."
    );
    assert_refused(act(&store, id, not_applied("pay")).await, WrongStatus, "is not stuck");
    crash(&store).await;

    shop.release("ship");
    let store = place.open(&payment(&shop)).await;
    let run = ended(&store, id).await;
    assert_eq!((run.output(), shop.calls_of("pay").len()), (Ok(77), 1));
    let pay = run.report().unwrap().step("pay").unwrap();
    assert_eq!((pay.outcome, pay.resolved, pay.attempts), (Outcome::Succeeded, Some(Resolved::Applied), 1));
    assert_eq!(recorded(&store, id).await, ["`pay` was resolved as applied"]);
}

#[apply(store_test!)]
async fn a_payment_that_did_not_go_through_fails_for_certain_and_the_stock_is_unlocked() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&payment(&shop)).await;
    shop.fail("pay", Fault::Refuses(504));
    let id = store.run().await.id;
    assert_eq!(
        effects(&store, id, &not_applied("pay")).await,
        "Takes `pay` as not applied. The run undoes `lock`, and ends."
    );
    act(&store, id, not_applied("pay")).await.unwrap();
    assert_ended(&ended(&store, id).await, RunStatus::Failed, "an operator found that it was not applied");
    assert_eq!(
        (shop.calls(), shop.written().len()),
        (vec!["lock".into(), "pay".into(), "undo lock".into()], 0)
    );
}

#[apply(store_test!)]
async fn a_write_after_the_commit_that_was_not_applied_leaves_the_run_stuck_and_safe_to_retry() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, _) = Flow::builder::<String>("payment");
    let pay = flow.add(sent_once(&shop, "pay").commit());
    let ship = flow.add(sent_once(&shop, "ship").after(pay));
    let store = place.open(&flow.build(ship).unwrap()).await;
    shop.fail("ship", Fault::Refuses(504));
    let id = store.run().await.id;
    let acted = act(&store, id, not_applied("ship")).await.unwrap();
    assert!(acted.to_string().contains("it is stuck again"), "{acted}");
    let run = ended(&store, id).await;
    assert_eq!(
        (run.status, run.in_doubt().len(), in_doubt(&store, id).await.len()),
        (RunStatus::Stuck, 0, 0)
    );

    shop.mend("ship");
    store.retry(id).await.unwrap();
    assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
    assert_eq!(shop.calls(), ["pay", "ship", "ship"]);
}

/// Three nested flows side by side, each with a commit `pay`. The output is the sum of the payments.
fn payouts(shop: &Shop) -> Flow<String, u64> {
    let (mut inner, _) = Flow::builder::<String>("payout");
    let pay = inner.add(sent_once(shop, "pay").commit());
    let inner = inner.build(pay).unwrap();
    let (mut flow, sku) = Flow::builder::<String>("payouts");
    let lock = flow.add(shop.undoable("lock", sku));
    let paid =
        flow.for_each((sku, lock).map(|(sku, _)| vec![sku; 3]), |item| Step::nested("each", item, &inner));
    flow.build(paid.map(|paid| paid.iter().sum())).unwrap()
}

const PAYMENTS: [&str; 3] = ["each/0/pay", "each/1/pay", "each/2/pay"];

async fn stuck_on_three_payments(store: &Opened, shop: &Shop) -> RunId {
    for name in PAYMENTS {
        shop.fail(name, Fault::Refuses(504));
        shop.hold(name);
    }
    let id = store.start().await;
    for name in PAYMENTS {
        shop.receives(name, 1).await;
    }
    PAYMENTS.into_iter().for_each(|name| shop.release(name));
    assert_eq!(ended(store, id).await.in_doubt().len(), 3);
    id
}

#[apply(store_test!)]
async fn a_run_stays_stuck_until_its_last_doubt_is_settled_and_sends_none_of_them_again() {
    for (resolutions, output) in [([Some("1"), Some("20"), Some("300")], Some(321)), ([None; 3], None)] {
        let (place, shop) = (Place::new(), Shop::default());
        let store = place.open(&payouts(&shop)).await;
        let id = stuck_on_three_payments(&store, &shop).await;
        let [first, second, third] = [0, 1, 2].map(|item| match resolutions[item] {
            Some(json) => applied(PAYMENTS[item], json),
            None => not_applied(PAYMENTS[item]),
        });
        let acted = act(&store, id, second.clone()).await.unwrap();
        assert_eq!(acted.status, RunStatus::Stuck);
        assert!(
            acted.to_string().ends_with("with the outcome of `each/0/pay` and `each/2/pay` unknown."),
            "{acted}"
        );
        assert_refused(act(&store, id, second).await, WrongStatus, "not stuck on an unknown outcome");
        crash(&store).await;

        let store = place.open(&payouts(&shop)).await;
        assert_eq!(store.get(id).await.unwrap().in_doubt(), ["`each/0/pay`", "`each/2/pay`"]);
        for acted in
            futures_util::future::join_all([first, third].map(|action| act(&store, id, action))).await
        {
            acted.unwrap();
        }
        let run = ended(&store, id).await;
        assert_eq!((run.output::<u64>().ok(), shop.written().len()), (output, usize::from(output.is_some())));
        assert_eq!(PAYMENTS.map(|name| shop.calls_of(name).len()), [1; 3]);
    }
}

#[apply(store_test!)]
async fn a_retry_in_between_keeps_what_was_applied_and_sends_the_rest_again() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&payouts(&shop)).await;
    let id = stuck_on_three_payments(&store, &shop).await;
    act(&store, id, applied(PAYMENTS[0], "1000")).await.unwrap();
    act(&store, id, not_applied(PAYMENTS[1])).await.unwrap();
    assert_eq!(
        effects(&store, id, &Action::Retry).await,
        "Sends `each/2/pay` again, although that may have been applied already. \
         Runs `each/1/pay` and `each/2/pay` again, with the same idempotency keys, and goes on."
    );
    PAYMENTS.into_iter().for_each(|name| shop.mend(name));
    store.retry(id).await.unwrap();
    assert!(ended(&store, id).await.output::<u64>().unwrap() > 1000);
    assert_eq!(PAYMENTS.map(|name| shop.calls_of(name).len()), [1, 2, 2]);
}

type Numbers = Arc<Mutex<Vec<Option<u64>>>>;

/// `lock`, then `create`, whose undo needs the order's number. It gives the numbers that the undo was given.
fn order_undone_by_number(shop: &Shop) -> (Flow<String, u64>, Numbers) {
    let given = Numbers::default();
    let seen = Arc::clone(&given);
    let (mut flow, sku) = Flow::builder::<String>("order");
    let lock = flow.add(shop.undoable("lock", sku));
    let create = flow.add(sent_once(shop, "create").after(lock).undo(async move |_, (), number| {
        seen.lock().unwrap().push(number);
        number.map(drop).ok_or_else(|| StepError::from("which order?").permanent())
    }));
    (flow.build(create).unwrap(), given)
}

#[apply(store_test!)]
async fn a_write_that_is_being_undone_is_undone_with_its_value_or_not_at_all() {
    for (action, undos) in
        [(applied("create", "42"), vec![None, Some(42)]), (not_applied("create"), vec![None])]
    {
        let (place, shop) = (Place::new(), Shop::default());
        let (flow, given) = order_undone_by_number(&shop);
        let store = place.open(&flow).await;
        shop.fail("create", Fault::Refuses(504));
        let id = store.run().await.id;
        assert_eq!(in_doubt(&store, id).await, ["create"]);
        act(&store, id, action).await.unwrap();
        assert_eq!(ended(&store, id).await.status, RunStatus::Failed);
        assert_eq!((given.lock().unwrap().clone(), shop.written().len()), (undos, 0));
        assert_eq!(shop.calls(), ["lock", "create", "undo lock"]);
    }
}

/// `lock`, then `charge`, whose undo is never sent twice, then `ship`.
fn refundable(shop: &Shop) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("order");
    let lock = flow.add(shop.undoable("lock", sku));
    let once = Retry::until_timeout().when(|error| !error.is_outcome_unknown());
    let charge = flow.add(shop.undoable("charge", sku).after(lock).undo_retry(once));
    let ship = flow.add(shop.step("ship", sku).after(charge));
    flow.build(ship).unwrap()
}

#[apply(store_test!)]
async fn an_undo_that_was_applied_is_done_and_one_that_was_not_is_sent_again() {
    for (action, fault, refunds) in [
        (applied("charge", "null"), Fault::WritesThen(504), 1),
        (not_applied("charge/undo"), Fault::Refuses(504), 2),
    ] {
        let (place, shop) = (Place::new(), Shop::default());
        let store = place.open(&refundable(&shop)).await;
        shop.fail("ship", Fault::Refuses(422));
        shop.fail("undo charge", fault);
        let id = store.run().await.id;
        assert_eq!(in_doubt(&store, id).await, ["charge/undo"]);
        shop.mend("undo charge");
        act(&store, id, action).await.unwrap();
        assert_ended(&ended(&store, id).await, RunStatus::Failed, "422");
        assert_eq!((shop.calls_of("undo charge").len(), shop.written().len()), (refunds, 0));
    }
}

#[apply(store_test!)]
async fn a_charge_and_its_refund_that_are_both_in_doubt_are_not_taken_for_each_other() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&refundable(&shop)).await;
    shop.fail("charge", Fault::WritesThen(504));
    shop.fail("undo charge", Fault::Refuses(504));
    let id = store.run().await.id;
    assert_refused(act(&store, id, not_applied("charge")).await, Invalid, "`charge/work` or `charge/undo`");
    assert_eq!(act(&store, id, applied("charge/work", "5")).await.unwrap().status, RunStatus::Stuck);
    shop.mend("undo charge");
    act(&store, id, not_applied("charge")).await.unwrap();
    assert_eq!((ended(&store, id).await.status, shop.written().len()), (RunStatus::Failed, 0));
}

#[apply(store_test!)]
async fn a_fallback_of_unknown_outcome_is_resolved_without_running_its_step_again() {
    for (action, status) in
        [(applied("ship", "9"), RunStatus::Degraded), (not_applied("ship"), RunStatus::Stuck)]
    {
        let (place, shop, courier) = (Place::new(), Shop::default(), Shop::default());
        let (mut flow, _) = Flow::builder::<String>("payment");
        let pay = flow.add(sent_once(&shop, "pay").commit());
        let other = courier.clone();
        let ship = flow.add(
            sent_once(&shop, "ship").after(pay).recover((), async move |cx, (), _| other.write(cx).await),
        );
        let store = place.open(&flow.build(ship).unwrap()).await;
        shop.fail("ship", Fault::Refuses(422));
        courier.fail("ship", Fault::Refuses(504));
        let id = store.run().await.id;
        assert_eq!(in_doubt(&store, id).await, ["ship/fallback"]);
        act(&store, id, action).await.unwrap();
        let run = ended(&store, id).await;
        assert_eq!(
            (run.status, run.output::<u64>().ok()),
            (status, (status == RunStatus::Degraded).then_some(9))
        );
        assert_eq!((shop.calls().len(), courier.calls().len()), (2, 1));
    }
}

/// `lock`, then `pay`, which `shop` refuses and which falls back on `bank`, then `ship`.
fn second_bank(shop: &Shop, bank: &Shop) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("payment");
    let lock = flow.add(shop.undoable("lock", sku));
    let bank = bank.clone();
    let pay = sent_once(shop, "pay").after(lock).commit();
    let pay = flow.add(pay.recover((), async move |cx, (), _| bank.write(cx).await));
    flow.add(shop.step("ship", sku).after(pay));
    shop.fail("pay", Fault::Refuses(422));
    flow.build(pay).unwrap()
}

#[apply(store_test!)]
async fn a_commit_whose_fallback_may_have_paid_is_stuck_until_that_is_settled() {
    for (action, status, undos) in [
        (applied("pay", "9"), RunStatus::Degraded, 0),
        (not_applied("pay"), RunStatus::Failed, 1),
        (Action::Retry, RunStatus::Degraded, 0),
    ] {
        let (place, shop, bank) = (Place::new(), Shop::default(), Shop::default());
        let store = place.open(&second_bank(&shop, &bank)).await;
        bank.fail("pay", Fault::Refuses(504));
        let run = store.run().await;
        assert_eq!((run.status, shop.calls_of("undo lock").len()), (RunStatus::Stuck, 0));
        assert!(run.report().unwrap().step("pay").unwrap().unsafe_to_repeat);
        assert_eq!(in_doubt(&store, run.id).await, ["pay/fallback"]);

        // The first bank would take the payment now, so it must not be asked again.
        shop.mend("pay");
        bank.mend("pay");
        let resends = usize::from(action == Action::Retry);
        act(&store, run.id, action).await.unwrap();
        assert_eq!((ended(&store, run.id).await.status, shop.calls_of("undo lock").len()), (status, undos));
        assert_eq!((shop.calls_of("pay").len(), bank.times_and_keys("pay")), (1, (1 + resends, 1)));
    }
}

#[apply(store_test!)]
async fn a_refusal_of_a_fallback_that_is_sent_again_does_not_settle_the_first() {
    let (place, shop, bank) = (Place::new(), Shop::default(), Shop::default());
    let store = place.open(&second_bank(&shop, &bank)).await;
    bank.fail("pay", Fault::Refuses(504));
    let id = store.run().await.id;
    bank.fail("pay", Fault::Refuses(422));
    act(&store, id, Action::Retry).await.unwrap();
    assert_eq!((ended(&store, id).await.status, shop.calls_of("undo lock").len()), (RunStatus::Stuck, 0));
    assert_eq!(in_doubt(&store, id).await, ["pay/fallback"]);
}

#[apply(store_test!)]
async fn a_cancellation_waits_for_the_fallback_of_a_commit_and_nothing_is_undone_once_that_has_paid() {
    let (place, shop, bank) = (Place::new(), Shop::default(), Shop::default());
    let store = place.open(&second_bank(&shop, &bank)).await;
    bank.hold("pay");
    shop.fail("ship", Fault::Refuses(422));
    let id = store.start().await;
    bank.receives("pay", 1).await;
    let acted = act(&store, id, Action::Cancel).await.unwrap();
    assert!(acted.to_string().starts_with("Waits for the commit `pay` to end."), "{acted}");
    bank.release("pay");
    assert_eq!((ended(&store, id).await.status, shop.calls_of("undo lock").len()), (RunStatus::Stuck, 0));
}

#[apply(store_test!)]
async fn a_write_beside_a_commit_that_was_not_applied_is_undone_with_its_value() {
    let (place, shop) = (Place::new(), Shop::default());
    let given = Arc::new(Mutex::new(None));
    let seen = Arc::clone(&given);
    let (mut flow, _) = Flow::builder::<String>("order");
    flow.add(sent_once(&shop, "book").undo(async move |_, (), booking| {
        *seen.lock().unwrap() = booking;
        Ok(())
    }));
    let pay = flow.add(sent_once(&shop, "pay").commit());
    let store = place.open(&flow.build(pay).unwrap()).await;
    for name in ["book", "pay"] {
        shop.fail(name, Fault::Refuses(504));
        shop.hold(name);
    }
    let id = store.start().await;
    for name in ["book", "pay"] {
        shop.receives(name, 1).await;
    }
    ["book", "pay"].into_iter().for_each(|name| shop.release(name));
    ended(&store, id).await;
    act(&store, id, not_applied("pay")).await.unwrap();
    act(&store, id, applied("book", "12")).await.unwrap();
    assert_eq!(ended(&store, id).await.status, RunStatus::Failed);
    assert_eq!((*given.lock().unwrap(), shop.calls().len()), (Some(12), 2));
}
