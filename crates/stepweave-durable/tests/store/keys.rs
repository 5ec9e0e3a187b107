//! Idempotency keys.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepweave::{ErrorKind, Flow, Pool};
use stepweave_durable::{Query, RunStatus, StoreErrorKind, Submit};

use crate::shop::{Fault, Shop};
use crate::support::*;

#[apply(store_test!)]
async fn twenty_requests_at_once_with_one_key_get_one_run_and_equal_answers() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let (store, file) = (place.open_for(&loader).await, load(&loader, &order_text()));
    let requests = (0..20).map(|_| {
        let (store, file) = (store.clone(), file.clone());
        tokio::spawn(async move {
            let id = store.submit_file(&file, &teapot(), Submit::new().key("cart")).await.unwrap();
            ended(&store, id).await
        })
    });
    let answers = Vec::from_iter(soon(join_all(requests)).await.into_iter().map(Result::unwrap));
    assert_eq!(answers[0].status, RunStatus::Succeeded);
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    assert_listed(&store, Query::new(), &[answers[0].id]).await;
    assert_eq!(shop.calls(), ["stock", "lock", "create", "notify"]);
}

#[apply(store_test!)]
async fn a_key_holds_across_restarts_however_its_run_stands() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&single(&shop, "one")).await;
    let succeeded = ended(&store, store.start_with_key("succeeded").await).await.id;
    shop.fail("work", Fault::Refuses(422));
    let failed = ended(&store, store.start_with_key("failed").await).await.id;
    shop.hold("work");
    let running = store.start_with_key("running").await;
    crash(&store).await;

    let store = place.open(&single(&shop, "one")).await;
    for (key, id) in [("succeeded", succeeded), ("failed", failed), ("running", running)] {
        assert_eq!(store.start_with_key(key).await, id);
    }
    assert_listed(&store, Query::new(), &[running, failed, succeeded]).await;
}

#[apply(store_test!)]
async fn a_key_belongs_to_one_flow_and_one_caller() {
    let (place, shop) = (Place::new(), Shop::default());
    let mut builder = place.builder();
    let other = builder.register(&single(&shop, "other")).unwrap();
    let store = Opened::new(builder, &single(&shop, "one")).await;
    let key = || Submit::new().key("cart");
    let callers = || [key(), key().caller("ann"), key().caller("bob"), key().caller("an").caller("n")];
    let ids = join_all(callers().map(|caller| store.try_submit(caller))).await;
    assert_eq!(join_all(callers().map(|caller| store.try_submit(caller))).await, ids);

    let of_other_flow = store.submit(&other, &"teapot".to_owned(), key()).await;
    let distinct: HashSet<_> = ids.into_iter().chain([of_other_flow]).map(Result::unwrap).collect();
    assert_eq!(distinct.len(), 5);
}

#[apply(store_test!)]
async fn two_callers_who_send_one_key_never_see_each_others_answer() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let file = load(&loader, &format!("forward_headers: [x-tenant]\n{}", order_text()));
    let store = place.open_for(&loader).await;
    let answer = async |headers: &[(&str, &str)]| {
        let id = store.submit_file(&file, &teapot(), with_headers(headers).key("cart")).await.unwrap();
        ended(&store, id).await.output::<Value>().unwrap()["order_id"].as_u64().unwrap()
    };
    let ann = answer(&[("authorization", "Bearer ann")]).await;
    let bob = answer(&[("authorization", "Bearer bob")]).await;
    let ann_elsewhere = answer(&[("authorization", "Bearer ann"), ("x-tenant", "north")]).await;
    assert_eq!(HashSet::from([ann, bob, ann_elsewhere]).len(), 3);

    let again = [("x-request-id", "second-try"), ("user-agent", "other"), ("authorization", "Bearer ann")];
    assert_eq!(answer(&again).await, ann);
    assert_eq!(shop.times_and_keys("create"), (3, 3));
}

#[apply(store_test!)]
async fn a_key_with_another_input_is_refused_but_another_spelling_is_not() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let (store, file) = (place.open_for(&loader).await, load(&loader, &order_text()));
    let submit = async |input: Value| store.submit_file(&file, &input, Submit::new().key("cart")).await;
    let id = submit(teapot()).await.unwrap();
    ended(&store, id).await;
    assert_eq!(submit(json!({"quantity": 1, "sku": "teapot"})).await, Ok(id));
    assert_refused(
        submit(json!({"sku": "teapot", "quantity": 2})).await,
        StoreErrorKind::KeyReused,
        "`cart`",
    );
    assert_listed(&store, Query::new(), &[id]).await;
}

#[apply(store_test!)]
async fn a_key_has_1_to_255_bytes() {
    let place = Place::new();
    let store = place.open(&single(&Shop::default(), "one")).await;
    for key in [String::new(), "é".repeat(128)] {
        assert_refused(store.try_submit(Submit::new().key(key)).await, StoreErrorKind::Invalid, "1 to 255");
    }
    let longest = "\0".repeat(255);
    let id = store.start_with_key(&longest).await;
    assert_eq!(store.get(id).await.unwrap().key, Some(longest));
    assert_ne!(store.start_with_key("\0").await, id);
}

/// `work` needs the one slot of a pool, after `first` if that is given.
fn pooled(shop: &Shop, first: Option<&str>) -> Flow<String, u64> {
    let pool = Pool::builder("narrow").limit(1).queue(0).build().unwrap();
    let (mut flow, input) = Flow::builder::<String>("pooled");
    let mut work = shop.step("work", input).pool(&pool);
    if let Some(name) = first {
        work = work.after(flow.add(shop.step(name, input)));
    }
    let work = flow.add(work);
    flow.build(work).unwrap()
}

#[apply(store_test!)]
async fn a_rejected_run_frees_its_key_only_if_nothing_had_been_written() {
    for (first, is_freed) in [(None, true), (Some("write"), false)] {
        let (place, shop) = (Place::new(), Shop::default());
        let store = place.open(&pooled(&shop, first)).await;
        shop.hold("work");
        let occupier = store.start().await;
        shop.receives("work", 1).await;
        let rejected = ended(&store, store.start_with_key("cart").await).await;
        assert_eq!(rejected.error.as_ref().unwrap().kind, ErrorKind::Rejected);
        assert_eq!(rejected.key.is_none(), is_freed);

        shop.release("work");
        ended(&store, occupier).await;
        let again = ended(&store, store.start_with_key("cart").await).await;
        assert_eq!((again.id != rejected.id, again.status == RunStatus::Succeeded), (is_freed, is_freed));
    }
}

#[apply(store_test!)]
async fn a_write_that_a_crash_cut_off_keeps_its_key_though_it_is_then_rejected() {
    let (place, shop) = (Place::new(), Shop::default());
    let flow = pooled(&shop, None);
    let store = place.open(&flow).await;
    shop.hold("work");
    let id = store.start_with_key("cart").await;
    shop.receives("work", 1).await;
    crash(&store).await;

    let _occupier = tokio::spawn(flow.run(String::new()));
    shop.receives("work", 2).await;
    let store = place.open(&flow).await;
    assert_eq!(ended(&store, id).await.error.as_ref().unwrap().kind, ErrorKind::Rejected);
    assert_eq!(store.start_with_key("cart").await, id);
}

#[apply(store_test!)]
async fn a_file_that_had_only_read_frees_its_key_when_it_is_rejected() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let text = order_text().replace("    retry: 2", "    pool: narrow");
    let file = load(&loader, &format!("pools:\n  narrow: {{limit: 1, queue: 0}}\n{text}"));
    let store = place.open_for(&loader).await;
    shop.hold("lock");
    start_file(&store, &file).await;
    shop.receives("lock", 1).await;

    let id = store.submit_file(&file, &teapot(), Submit::new().key("cart")).await.unwrap();
    let rejected = ended(&store, id).await;
    assert_eq!((rejected.error.as_ref().unwrap().kind, &rejected.key), (ErrorKind::Rejected, &None));
    assert_eq!(shop.calls(), ["stock", "lock", "stock"]);
}
