//! Carrying on in another process.

use std::fs;

use serde_json::{Value, json};
use stepweave::{Flow, Outcome, Step};
use stepweave_durable::{RunStatus, Submit};

use crate::shop::{Fault, Shop};
use crate::support::*;

#[apply(store_test!)]
async fn a_finished_step_is_not_run_again_and_an_interrupted_one_is_with_the_same_key() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.hold("create");
    let id = store.start().await;
    shop.receives("create", 1).await;
    let started_at = store.get(id).await.unwrap().started_at;
    crash(&store).await;

    // Nobody asks for the run: opening the store is enough.
    let store = place.open(&order(&shop)).await;
    shop.receives("create", 2).await;
    crash(&store).await;

    shop.release("create");
    let run = ended(&*place.open(&order(&shop)).await, id).await;
    assert_eq!((run.status, run.started_at), (RunStatus::Succeeded, started_at));
    assert_eq!(shop.calls(), ["lock", "create", "create", "create", "notify"]);
    assert_eq!(shop.times_and_keys("create"), (3, 1));
    let report = run.report().unwrap();
    assert_eq!(report.step("lock").unwrap().attempts, 1);
    let log = &report.step("create").unwrap().attempt_log;
    assert_eq!((log[0].outcome, log.last().unwrap().outcome), (Outcome::Cancelled, Outcome::Succeeded));
}

#[apply(store_test!)]
async fn finished_items_of_a_fan_out_are_not_run_again() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, skus) = Flow::builder::<Vec<String>>("sync");
    let ids = flow.for_each(skus, |sku| shop.step("copy", sku).concurrency(2));
    let flow = flow.build(ids).unwrap();
    let open = async || {
        let mut builder = place.builder();
        (builder.register(&flow).unwrap(), builder.open().await.unwrap())
    };
    let (sync, store) = open().await;
    ["copy/1", "copy/3"].into_iter().for_each(|name| shop.hold(name));
    let id = store.submit(&sync, &vec![String::new(); 5], Submit::new()).await.unwrap();
    shop.receives("copy/3", 1).await;
    crash(&store).await;

    ["copy/1", "copy/3"].into_iter().for_each(|name| shop.release(name));
    let ids = ended(&open().await.1, id).await.output::<Vec<u64>>().unwrap();
    assert_eq!((ids.len(), ids[0], ids[2]), (5, 1, 2));
    let calls = [0, 1, 2, 3, 4].map(|item| shop.times_and_keys(&format!("copy/{item}")));
    assert_eq!(calls, [(1, 1), (2, 1), (1, 1), (2, 1), (1, 1)]);
}

#[apply(store_test!)]
async fn a_nested_flow_resumes_inside_and_its_undo_gets_the_value_from_before_the_crash() {
    let (place, shop) = (Place::new(), Shop::default());
    let (given, mut was_given) = tokio::sync::mpsc::unbounded_channel();
    let (mut inner, sku) = Flow::builder::<String>("inner");
    let lock = inner.add(shop.step("lock", sku).undo(async move |_, sku, id| Ok(given.send((sku, id))?)));
    let create = inner.add(shop.step("create", sku).after(lock));
    let (mut flow, sku) = Flow::builder::<String>("outer");
    let nested = flow.add(Step::nested("order", sku, &inner.build(create).unwrap()));
    let flow = flow.build(nested).unwrap();
    let store = place.open(&flow).await;
    shop.hold("order/create");
    let id = store.start().await;
    shop.receives("order/create", 1).await;
    crash(&store).await;

    shop.fail("order/create", Fault::Refuses(422));
    shop.release("order/create");
    assert_ended(&ended(&*place.open(&flow).await, id).await, RunStatus::Failed, "order/create");
    assert_eq!(shop.calls(), ["order/lock", "order/create", "order/create"]);
    assert_eq!(was_given.try_recv(), Ok(("teapot".to_owned(), Some(1))));
}

#[apply(store_test!)]
async fn a_run_that_was_undoing_goes_on_undoing_though_its_step_would_now_succeed() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.fail("create", Fault::WritesThen(504));
    shop.hold("undo lock");
    let id = store.start().await;
    shop.receives("undo lock", 1).await;
    crash(&store).await;

    ["create", "undo lock"].into_iter().for_each(|name| shop.mend(name));
    assert_ended(&ended(&*place.open(&order(&shop)).await, id).await, RunStatus::Failed, "answered 504");
    assert_eq!(shop.calls(), ["lock", "create", "undo create", "undo lock", "undo lock", "alert"]);
    assert_eq!(shop.times_and_keys("undo lock"), (2, 1));
}

#[apply(store_test!)]
async fn on_failure_resumes_and_still_sees_the_error() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let seen = "    headers: {x-error: '${error.step} ${error.status} ${error.body.available}'}";
    let text = order_text().replace("/alerts", &format!("/alerts\n{seen}"));
    let store = place.open_for(&loader).await;
    shop.fail("create", Fault::Refuses(422));
    shop.hold("alert");
    let id = start_file(&store, &load(&loader, &text)).await;
    shop.receives("alert", 1).await;
    crash(&store).await;

    shop.release("alert");
    assert_ended(&ended(&place.open_for(&loader).await, id).await, RunStatus::Failed, "422");
    assert_eq!(shop.calls(), ["stock", "lock", "create", "undo lock", "alert", "alert"]);
    assert_eq!(shop.times_and_keys("alert"), (2, 1));
    assert_eq!(shop.calls_of("alert")[1].headers["x-error"], "create 422 5");
}

#[apply(store_test!)]
async fn a_cancellation_that_was_acknowledged_survives_a_crash() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.hold("create");
    let id = store.start().await;
    shop.receives("create", 1).await;
    store.cancel(id).await.unwrap();
    crash(&store).await;

    assert_eq!(ended(&*place.open(&order(&shop)).await, id).await.status, RunStatus::Cancelled);
    assert_eq!(shop.calls(), ["lock", "create", "undo create", "undo lock"]);
}

#[apply(store_test!)]
async fn a_file_run_ends_on_the_sources_that_it_began_with() {
    let (place, shop) = (Place::new(), Shop::default());
    let mut loader = loader_for(&shop).await;
    let (outer, inner) = (place.folder().join("outer.yaml"), place.folder().join("inner.yaml"));
    let text = "deadline: 1h\ninput: {sku: string}\nsteps:\n  order: {flow: inner.yaml, with: {sku: '${input.sku}'}}\n";
    fs::write(&outer, format!("{text}output: old ${{steps.order.notified}}")).unwrap();
    fs::write(&inner, order_text()).unwrap();
    let store = place.open_for(&loader).await;
    shop.hold("create");
    let old = start_file(&store, &loader.load(&outer).unwrap()).await;
    shop.receives("create", 1).await;
    crash(&store).await;

    fs::write(&outer, "input: {sku: string}\nsteps:\n  only: {value: 1}\noutput: new").unwrap();
    fs::remove_file(&inner).unwrap();
    let store = place.open_for(&loader).await;
    let new = start_file(&store, &loader.load(&outer).unwrap()).await;
    shop.release("create");
    assert_eq!(ended(&store, old).await.output::<Value>(), Ok(json!("old true")));
    assert_eq!(ended(&store, new).await.output::<Value>(), Ok(json!("new")));
    assert_eq!(shop.calls(), ["stock", "lock", "create", "create", "notify"]);
}

#[apply(store_test!)]
async fn a_resumed_run_keeps_its_trace_and_its_request_id() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let parent = format!("00-{trace}-00f067aa0ba902b7-01");
    let submit = with_headers(&[("traceparent", &parent), ("x-request-id", "request-7")]);
    let store = place.open_for(&loader).await;
    shop.hold("create");
    let id = store.submit_file(&load(&loader, &order_text()), &teapot(), submit).await.unwrap();
    shop.receives("create", 1).await;
    crash(&store).await;

    shop.release("create");
    let run = ended(&place.open_for(&loader).await, id).await;
    let sent = &shop.calls_of("notify")[0].headers;
    assert_eq!(run.report().unwrap().trace_id.to_string(), trace);
    assert!(sent["traceparent"].to_str().unwrap().contains(trace));
    assert_eq!(sent["x-request-id"], "request-7");
}

#[apply(store_test!)]
async fn a_repeat_goes_on_from_its_round_with_the_same_key() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let text = "deadline: 1h\ninput: {sku: string}\nsteps:\n  page:\n    post: ${env.SHOP_URL}/page/${index}\n    \
                repeat: {while: '${index < 2}', max: 5}\n    retry: 2";
    let store = place.open_for(&loader).await;
    shop.hold("page/1");
    let id = start_file(&store, &load(&loader, text)).await;
    shop.receives("page/1", 1).await;
    crash(&store).await;

    shop.release("page/1");
    assert_eq!(ended(&place.open_for(&loader).await, id).await.status, RunStatus::Succeeded);
    assert_eq!(
        ["page/0", "page/1", "page/2"].map(|name| shop.times_and_keys(name)),
        [(1, 1), (2, 1), (1, 1)]
    );
}

#[apply(store_test!)]
async fn every_digit_of_an_input_and_of_a_value_survives_a_crash() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let text = "
deadline: 1h
sequential: true
input: {a: integer, b: integer}
steps:
  kept: {value: ['${input.a}', '${input.b}']}
  create: {post: '${env.SHOP_URL}/orders', retry: 2, headers: {x-ids: '${input.a} ${steps.kept[1]}'}}
output: ${steps.kept + [input.a, input.b]}
";
    let (a, b) = (9_007_199_254_740_993_u64, u64::MAX);
    let store = place.open_for(&loader).await;
    shop.hold("create");
    let id = store.submit_file(&load(&loader, text), &json!({"a": a, "b": b}), Submit::new()).await.unwrap();
    shop.receives("create", 1).await;
    crash(&store).await;

    shop.release("create");
    assert_eq!(ended(&place.open_for(&loader).await, id).await.output(), Ok([a, b, a, b]));
    assert_eq!(shop.calls_of("create")[1].headers["x-ids"], "9007199254740993 18446744073709551615");
}
