//! Logins and caches in stored runs.

use std::fs;

use serde_json::{Value, json};
use stepweave::CacheUse;
use stepweave_durable::{RunStatus, Submit};
use stepweave_file::Loader;

use crate::shop::{Fault, Shop};
use crate::support::*;

const LOGIN: &str =
    "steps: {login: {call: log_in}}\noutput: {headers: {authorization: 'Bearer ${steps.login}'}}";
const FLOW: &str = "
deadline: 1h
sequential: true
services: {shop: {url: '${env.SHOP_URL}', auth: {flow: login.yaml}}}
steps:
  first: {service: shop, get: /stock/a, cache: 1h}
  second: {service: shop, get: /stock/a, cache: 1h}
  create: {service: shop, post: /orders, retry: 2}
output: ['${steps.second.seen[0]}', '${info.create.headers[\"x-seen-authorization\"]}']
";

#[tokio::test]
async fn a_resumed_run_logs_in_afresh_keeps_no_token_on_disk_and_reports_its_cache() {
    let (place, files, shop) = (Place::new(), tempfile::tempdir().unwrap(), Shop::default());
    let url = shop.serve().await;
    let loader = |token: &'static str| {
        Loader::new().env("SHOP_URL", &url).function("log_in", async move |_, (): ()| Ok(token))
    };
    let holds_token = || {
        let stored =
            fs::read_dir(place.folder()).unwrap().filter_map(|file| fs::read(file.unwrap().path()).ok());
        stored.into_iter().any(|bytes| String::from_utf8_lossy(&bytes).contains("login-token"))
    };
    fs::write(files.path().join("login.yaml"), LOGIN).unwrap();
    let mut first = loader("login-token-1");
    let flow = first.load_text(files.path().join("order.yaml"), FLOW).unwrap();
    let store = place.open_for(&first).await;
    shop.hold("create");
    let id = store.submit_file(&flow, &(), Submit::new()).await.unwrap();
    shop.receives("create", 1).await;
    assert!(!holds_token());
    crash(&store).await;
    drop(files);

    shop.release("create");
    let store = place.open_for(&loader("login-token-2")).await;
    let run = ended(&store, id).await;
    assert_eq!(run.output::<Value>(), Ok(json!(["Bearer ***", "Bearer ***"])));
    assert_eq!(shop.calls(), ["stock", "create", "create"]);
    assert_eq!(shop.calls_of("create")[1].headers["authorization"], "Bearer login-token-2");
    let uses = Vec::from_iter(run.report().unwrap().steps.iter().map(|step| step.cache));
    assert_eq!(uses, [Some(CacheUse::Miss), Some(CacheUse::Hit), None]);
    assert!(!holds_token());
}

#[tokio::test]
async fn a_stale_value_is_journalled_and_a_step_that_has_none_fails() {
    let (place, shop) = (Place::new(), Shop::default());
    let text = "
deadline: 1h
sequential: true
steps:
  stock: {get: '${env.SHOP_URL}/stock/a', cache: {ttl: 0s, stale: 1h}}
  create: {post: '${env.SHOP_URL}/orders', retry: 2}
output: ${steps.stock.available}
";
    let loader = loader_for(&shop).await;
    let (flow, store) = (load(&loader, text), place.open_for(&loader).await);
    let submit = async || store.submit_file(&flow, &(), Submit::new()).await.unwrap();
    shop.fail("stock", Fault::Refuses(503));
    assert_ended(&ended(&store, submit().await).await, RunStatus::Failed, "503");
    shop.mend("stock");
    assert_eq!(ended(&store, submit().await).await.status, RunStatus::Succeeded);

    shop.fail("stock", Fault::Refuses(503));
    shop.hold("create");
    let id = submit().await;
    shop.receives("create", 2).await;
    crash(&store).await;
    shop.release("create");
    let run = ended(&place.open_for(&loader_for(&shop).await).await, id).await;
    assert_eq!((run.status, run.output()), (RunStatus::Degraded, Ok(5)));
    assert_eq!(run.report().unwrap().steps[0].cache, Some(CacheUse::Stale));
}
