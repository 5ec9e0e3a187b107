//! Flow files that wait for signals, and files that send them.

use serde_json::{Value, json};
use stepweave_durable::{Recipient, RunStatus, Store, StoreErrorKind, Submit};
use stepweave_file::FlowFile;

use crate::shop::Shop;
use crate::support::*;

const EXPENSE: &str = "
name: expense
key: ${input.number}
caller: ${input.tenant}
sequential: true
input: {number: integer, tenant: string}
steps:
  ask: {post: '${env.SHOP_URL}/ask'}
  decision: {wait: {signal: decision}, timeout: 3d}
  pay: {post: '${env.SHOP_URL}/pay', commit: true}
output: ${string(steps.decision.amount * 3)}
";

/// Its output is the status with which the signal was refused, or 200.
const DECIDE: &str = "
name: decide
input: {number: integer, tenant: string, name: string, amount: number}
steps:
  send:
    signal: {flow: expense, key: '${input.number}', caller: '${input.tenant}', name: '${input.name}'}
    with: {amount: '${input.amount}'}
    optional: true
output: '${info.send.error == null ? 200 : info.send.error.status}'
";

async fn decide(store: &Store, file: &FlowFile, changes: Value) -> u16 {
    let mut input = json!({"number": 7, "tenant": "north", "name": "decision", "amount": 19.9});
    input.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let run = soon(store.run_file(file, &input, Submit::new())).await.unwrap();
    run.output().unwrap_or_else(|error| panic!("{error}"))
}

#[apply(store_test!)]
async fn a_signal_step_reaches_the_run_with_its_key_and_caller_and_is_told_how_it_went() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let (expense, sender) = (load(&loader, EXPENSE), load(&loader, DECIDE));
    let store = place.open_for(&loader).await;
    let submit = async |tenant| {
        let id = store
            .submit_file(&expense, &json!({"number": 7, "tenant": tenant}), Submit::new())
            .await
            .unwrap();
        assert_eq!(parked(&store, id).await.signals, ["decision"]);
        id
    };
    let (north, south) = (submit("north").await, submit("south").await);
    store.cancel(south).await.unwrap();
    ended(&store, south).await;
    crash(&store).await;

    let store = place.open_for(&loader).await;
    for (changes, status) in [
        (json!({"number": 8}), 404),
        (json!({"tenant": "east"}), 404),
        (json!({"tenant": "south"}), 410),
        (json!({"name": "decison"}), 422),
        (json!({}), 200),
        (json!({}), 200),
        (json!({"amount": 20}), 409),
    ] {
        assert_eq!(decide(&store, &sender, changes.clone()).await, status, "{changes}");
    }
    assert_eq!(ended(&store, north).await.output(), Ok("59.7".to_owned()));
    assert_eq!(shop.calls(), ["ask", "ask", "pay"]);
}

#[apply(store_test!)]
async fn a_signal_for_a_file_keeps_its_numbers_exact() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let store = place.open_for(&loader).await;
    let input = json!({"number": 7, "tenant": "north"});
    let id = store.submit_file(&load(&loader, EXPENSE), &input, Submit::new()).await.unwrap();
    let send = async |amount: &str| {
        let to = Recipient::key("expense", "7").caller("north");
        store.signal_json(to, "decision", &format!(r#"{{"amount": {amount}}}"#)).await
    };
    assert_eq!(send("12345678901234567890.1").await, Ok(id));
    assert_eq!(send("12345678901234567890.10").await, Ok(id));
    assert_refused(send("12345678901234567890.2").await, StoreErrorKind::SignalConflict, "another value");
    let run = ended(&store, id).await;
    assert_eq!((run.status, run.output()), (RunStatus::Succeeded, Ok("37037036703703703670.3".to_owned())));
}
