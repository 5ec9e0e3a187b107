//! A change of `env` between two processes alters no stored data, and stops no run.

use serde_json::{Value, json};
use stepweave_durable::{RunStatus, Submit};
use stepweave_file::Loader;

use crate::shop::{Fault, Shop};
use crate::support::*;

#[apply(store_test!)]
async fn data_that_happens_to_hold_a_variables_value_stays_as_it_was() {
    let text = "
deadline: 1h
input: {address: string}
steps:
  create: {post: '${env.SHOP_URL}/orders', body: {from: '${env.WAREHOUSE}'}, retry: 2}
output: ${input.address}
";
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await.env("WAREHOUSE", "Shanghai");
    let (store, file) = (place.open_for(&loader).await, load(&loader, text));
    let submit = async || {
        store.submit_file(&file, &json!({"address": "1 Nanjing Rd, Shanghai"}), Submit::new()).await.unwrap()
    };
    let finished = ended(&store, submit().await).await.id;
    shop.hold("create");
    let running = submit().await;
    shop.receives("create", 2).await;
    crash(&store).await;

    shop.release("create");
    let store = place.open_for(&loader.env("WAREHOUSE", "Shenzhen")).await;
    for id in [finished, running] {
        assert_eq!(ended(&store, id).await.output::<Value>(), Ok(json!("1 Nanjing Rd, Shanghai")));
    }
}

#[apply(store_test!)]
async fn a_run_goes_on_at_the_new_origin_of_its_backend() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let store = place.open_for(&loader).await;
    shop.hold("create");
    let id = start_file(&store, &load(&loader, &order_text())).await;
    shop.receives("create", 1).await;
    crash(&store).await;

    shop.release("create");
    let moved = shop.serve().await;
    assert_eq!(
        ended(&place.open_for(&Loader::new().env("SHOP_URL", &moved)).await, id).await.status,
        RunStatus::Succeeded
    );
    assert_eq!(shop.written(), ["create", "lock", "notify"]);
    assert!(moved.ends_with(shop.calls_of("notify")[0].headers["host"].to_str().unwrap()));
}

#[apply(store_test!)]
async fn so_does_a_run_that_was_queued() {
    let (place, old, new) = (Place::new(), Shop::default(), Shop::default());
    let loader = loader_for(&old).await;
    let store = place.builder().loader(&loader).in_flight(1).open().await.unwrap();
    let file =
        load(&loader, "{deadline: 1h, input: {sku: string}, steps: {pay: {put: '${env.SHOP_URL}/pay'}}}");
    old.hold("pay");
    let running = start_file(&store, &file).await;
    old.receives("pay", 1).await;
    let queued = start_file(&store, &file).await;
    crash(&store).await;

    let store = place.open_for(&loader_for(&new).await).await;
    for id in [running, queued] {
        assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
    }
    assert_eq!((old.calls().len(), new.calls().len()), (1, 2));
}

#[apply(store_test!)]
async fn a_fan_out_keeps_a_list_that_came_from_env() {
    let each = "{concurrency: 1, post: '${env.SHOP_URL}/${item}', retry: 2, undo: {delete: '${env.SHOP_URL}/${item}/${key}'}";
    let outer = |lock: &str| {
        format!(
            "deadline: 1h\nsequential: true\ninput: {{sku: string}}\nsteps:\n{lock}\n  create: {{post: '${{env.SHOP_URL}}/orders'}}"
        )
    };
    for text in [
        outer(&format!("  lock: {each}, for_each: \"${{env.SITES.split(',')}}\"}}")),
        outer("  lock: {flow: lock.yaml, with: {sites: \"${env.SITES.split(',')}\"}}"),
        outer(&format!("  sites: {{flow: sites.yaml}}\n  lock: {each}, for_each: '${{steps.sites}}'}}")),
    ] {
        let (place, shop, folder) = (Place::new(), Shop::default(), tempfile::tempdir().unwrap());
        for (name, text) in [
            ("order.yaml", text),
            (
                "lock.yaml",
                format!("input: {{sites: list}}\nsteps:\n  lock: {each}, for_each: '${{input.sites}}'}}"),
            ),
            ("sites.yaml", "output: \"${env.SITES.split(',')}\"".into()),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let mut loader = loader_for(&shop).await.env("SITES", "north,south");
        let store = place.open_for(&loader).await;
        shop.hold("south");
        let id = start_file(&store, &loader.load(folder.path().join("order.yaml")).unwrap()).await;
        shop.receives("south", 1).await;
        crash(&store).await;

        shop.release("south");
        shop.fail("create", Fault::Refuses(409));
        let run = ended(&place.open_for(&loader.env("SITES", "south,east,north")).await, id).await;
        assert_ended(&run, RunStatus::Failed, "409");
        assert_eq!(shop.calls(), ["north", "south", "south", "create", "undo south", "undo north"]);
    }
}

#[apply(store_test!)]
async fn a_credential_that_is_an_ordinary_word_is_not_cut_out_of_data() {
    let text = "
deadline: 1h
sequential: true
input: {note: string}
steps:
  copy: {value: '${input.note}'}
  own: {value: '${env.DATABASE}'}
  partition: {value: 'of ${env.PARTITION_KEY}'}
  create:
    post: ${env.SHOP_URL}/orders
    headers: {x-note: '${steps.copy}', x-own: '${steps.own}', x-partition: '${steps.partition}'}
    retry: 2
output: ${input.note}
";
    let note = "learning postgres in Shanghai and Hong Kong";
    for city in ["Shanghai", "Hong Kong"] {
        let (place, shop) = (Place::new(), Shop::default());
        let loader =
            loader_for(&shop).await.env("PARTITION_KEY", city).env("DATABASE", "postgres://app:postgres@db");
        let store = place.open_for(&loader).await;
        shop.hold("create");
        let id =
            store.submit_file(&load(&loader, text), &json!({"note": note}), Submit::new()).await.unwrap();
        shop.receives("create", 1).await;
        crash(&store).await;

        shop.release("create");
        let rotated = "postgres://app:n3w-s3cr3t@db";
        let store = place.open_for(&loader.env("PARTITION_KEY", "Beijing").env("DATABASE", rotated)).await;
        assert_eq!(ended(&store, id).await.output::<String>().unwrap(), note);
        let sent = &shop.calls_of("create")[1].headers;
        assert_eq!([&sent["x-note"], &sent["x-own"], &sent["x-partition"]], [note, rotated, "of Beijing"]);
    }
}
