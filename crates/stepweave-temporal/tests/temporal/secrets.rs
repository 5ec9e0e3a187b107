//! What a history holds in the clear.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stepweave::{Flow, Signal, Step};
use stepweave_durable::{Query, RunStatus, StoreErrorKind};

use crate::shop::{Fault, Shop};
use crate::support::*;
use crate::{KEY, events, temporal};

/// Every payload in it.
fn readable(json: &Value) -> String {
    match json {
        Value::String(text) => {
            String::from_utf8_lossy(&BASE64_STANDARD.decode(text).unwrap_or_default()).into_owned() + text
        }
        Value::Array(items) => items.iter().map(readable).collect(),
        Value::Object(fields) => fields.values().map(readable).collect(),
        _ => String::new(),
    }
}

fn forwarding() -> String {
    let text = order_text().replace("output:\n", "output:\n  seen: ${steps.create.seen}\n");
    format!("forward_headers: [authorization]\n{text}")
}

#[apply(store_test!)]
async fn a_forwarded_header_is_nowhere_in_a_history_though_a_backend_echoes_it() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let (store, file) = (place.open_for(&loader).await, load(&loader, &forwarding()));
    for (status, fault) in [(RunStatus::Succeeded, None), (RunStatus::Failed, Some(Fault::Refuses(422)))] {
        fault.into_iter().for_each(|fault| shop.fail("create", fault));
        let submit = with_headers(&[("authorization", "Bearer ann-s-own-token")]);
        let run =
            ended(&store, store.submit_file(&file, &json!({"sku": "rare-teapot"}), submit).await.unwrap())
                .await;
        assert_eq!(run.status, status);
        assert_eq!(
            run.output::<Value>().is_ok_and(|output| output["seen"][0] == "Bearer ann-s-own-token"),
            fault.is_none()
        );
        let history = readable(&events(&place, run.id).await.into());
        assert!(history.contains(&run.id.to_string()) && history.contains("sealed:"));
        assert!(!history.contains("ann-s-own-token") && !history.contains("rare-teapot"));
        assert!(!history.contains("answered 422"), "an error quotes a URL and a reply");
        assert_ended(&run, status, if fault.is_some() { "answered 422" } else { "" });
        assert_listed(&store, Query::new().status(status), &[run.id]).await;
        assert_eq!(store.list(Query::new().status(status)).await.unwrap().runs, [(*run).clone()]);
    }
}

#[apply(store_test!)]
async fn without_a_key_only_a_run_that_has_headers_to_keep_is_refused() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let store = temporal(&place).store().loader(&loader).open().await.unwrap();
    let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let submit = || with_headers(&[("authorization", "Bearer ann"), ("traceparent", parent)]);
    let refused = store.submit_file(&load(&loader, &forwarding()), &teapot(), submit()).await;
    assert_refused(refused, StoreErrorKind::Unavailable, "STEPWEAVE_STORE_KEY is not set");
    let id = store.submit_file(&load(&loader, &order_text()), &teapot(), submit()).await.unwrap();
    assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
}

#[apply(store_test!)]
async fn a_run_is_stuck_without_its_key_and_goes_on_once_that_is_listed_after_a_new_one() {
    let (place, shop, new_key) = (Place::new(), Shop::default(), "n".repeat(32));
    let store = place.open(&order(&shop)).await;
    let finished = store.run().await.id;
    shop.hold("create");
    let id = store.start().await;
    shop.receives("create", 2).await;
    crash(&store).await;

    shop.release("create");
    let store = Opened::new(temporal(&place).encryption_key(&new_key).store(), &order(&shop)).await;
    assert_ended(&ended(&store, id).await, RunStatus::Stuck, "a key that is not in STEPWEAVE_STORE_KEY");
    assert_refused(store.get(finished).await, StoreErrorKind::Unavailable, "not in STEPWEAVE_STORE_KEY");
    crash(&store).await;

    let store =
        Opened::new(temporal(&place).encryption_key(format!("{new_key},{KEY}")).store(), &order(&shop)).await;
    store.retry(id).await.unwrap();
    assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
    assert_eq!(store.get(finished).await.unwrap().output::<u64>(), Ok(2));
}

#[apply(store_test!)]
async fn a_signal_is_sealed_like_its_run_and_so_cannot_be_sent_without_the_key() {
    const CODE: Signal<String> = Signal::new("code");
    let (mut flow, _) = Flow::builder::<String>("login");
    let code = flow.add(Step::signal("code", &CODE, DAY));
    let length = flow.step("length", code, async |_, code| Ok(code.len() as u64));
    let (place, flow) = (Place::new(), flow.build(length).unwrap());
    let store = place.open(&flow).await;
    let id = store.start().await;
    parked(&store, id).await;
    let code = "one-time-code".to_owned();
    for lacking in [temporal(&place), temporal(&place).encryption_key("w".repeat(32))] {
        let lacking = Opened::new(lacking.store(), &flow).await;
        let sent = lacking.signal(id, &CODE, &code).await;
        assert_refused(sent, StoreErrorKind::Unavailable, "STEPWEAVE_STORE_KEY");
        crash(&lacking).await;
    }

    store.signal(id, &CODE, &code).await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(code.len()));
    let history = readable(&events(&place, id).await.into());
    assert!(history.contains(r#""digest":"sealed:"#) && !history.contains(&code));
}
