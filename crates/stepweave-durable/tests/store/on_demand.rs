//! A store whose file is made only when something is first stored.

use std::fs;

use stepweave::RunId;
use stepweave_durable::StoreErrorKind::{InUse, NotFound, Unavailable};
use stepweave_durable::unstable::file::{made_on_demand, make_file};
use stepweave_durable::unstable::host::read_record;
use stepweave_durable::{Query, Recipient, RunStatus, Store, Submit};

use crate::shop::Shop;
use crate::support::*;

#[tokio::test]
async fn it_answers_as_an_empty_store_until_its_file_can_be_made() {
    let place = Place::new();
    let folder = place.folder().join("later");
    let store =
        Opened::new(made_on_demand(Store::sqlite(folder.join("store.db"))), &order(&Shop::default())).await;
    let id = RunId::parse(&"1".repeat(32)).unwrap();
    assert_refused(store.try_submit(Submit::new()).await, Unavailable, "later");
    assert_eq!(store.health().await, Ok(()));

    fs::create_dir(&folder).unwrap();
    assert_eq!(store.count(Query::new().search("k")).await, Ok(0));
    assert_eq!(read_record(&store, "nightly").await, Ok(None));
    assert_refused(store.wait(id).await, NotFound, "no run");
    assert_refused(store.cancel(id).await, NotFound, "no run");
    assert_refused(store.signal(Recipient::key("order", "k"), &DECISION, &1).await, NotFound, "");
    assert_refused(store.backup(folder.join("copy.db")).await, NotFound, "nothing to back up");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

    let run = store.run().await;
    assert_eq!(listed(&store, Query::new()).await, [run.id]);
    crash(&store).await;
    assert_eq!(Store::check(folder.join("store.db")).await, Ok(1));
}

#[tokio::test]
async fn a_file_is_resumed_whether_it_was_there_at_first_or_came_later() {
    let (place, shop) = (Place::new(), Shop::default());
    let open = async || Opened::new(made_on_demand(place.builder()), &order(&shop)).await;
    let (late, first) = (open().await, open().await);
    shop.hold("create");
    let id = first.start_with_key("k").await;
    shop.receives("create", 1).await;
    assert_refused(late.try_submit(Submit::new().key("k")).await, InUse, "in use");
    crash(&first).await;

    let second = open().await;
    shop.receives("create", 2).await;
    crash(&second).await;

    make_file(&late).await.unwrap();
    shop.receives("create", 3).await;
    shop.release("create");
    assert_eq!(late.start_with_key("k").await, id);
    assert_eq!(ended(&late, id).await.status, RunStatus::Succeeded);
}
