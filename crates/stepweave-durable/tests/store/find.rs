//! Finding runs by what an operator is told about them.

use std::time::Duration;

use stepweave::RunId;
use stepweave_durable::{Query, RunStatus, Store, StoreErrorKind, Submit};
use stepweave_file::Loader;

use crate::shop::Shop;
use crate::support::*;

/// Its runs fail before they write anything, and so give their keys up.
pub async fn fail_with_key(store: &Store, key: &str) -> RunId {
    let file = load(
        &Loader::new(),
        "{input: {sku: string}, steps: {refuse: {fail: {status: 409, message: Sold out}}}, output: 1}",
    );
    let run = soon(store.run_file(&file, &teapot(), Submit::new().key(key))).await.unwrap();
    assert_eq!(run.status, RunStatus::Failed);
    run.id
}

async fn assert_found(store: &Store, query: Query, expected: &[RunId]) {
    assert_listed(store, query.clone(), expected).await;
    assert_eq!(store.count(query.limit(1)).await, Ok(expected.len() as u64));
}

#[apply(store_test!)]
async fn a_run_is_found_by_its_key_its_request_id_or_the_start_of_its_id() {
    let place = Place::new();
    let store = place.open(&single(&Shop::default(), "one")).await;
    let run = async |submit| ended(&store, store.try_submit(submit).await.unwrap()).await;
    let of_ann = run(Submit::new().key("order'1%").caller("ann").request_id("r-1")).await;
    let of_bob = run(Submit::new().key("order'1%").caller("bob").request_id("r-2")).await;
    let other = run(Submit::new().key("r-1")).await;
    assert_eq!((of_ann.request_id.as_deref(), other.request_id.as_deref()), (Some("r-1"), None));

    let (all, digits) = (Query::new, of_bob.id.to_string());
    assert_found(&store, all().key("order'1%"), &[of_bob.id, of_ann.id]).await;
    assert_found(&store, all().key("order'1%").request_id("r-1"), &[of_ann.id]).await;
    assert_found(&store, all().search("r-1"), &[other.id, of_ann.id]).await;
    assert_found(&store, all().request_id(other.report().unwrap().trace_id.to_string()), &[other.id]).await;
    for start in [&digits[..], &digits[..20].to_uppercase()] {
        assert_found(&store, all().id_prefix(start), &[of_bob.id]).await;
        assert_found(&store, all().search(start).flow("one").status(RunStatus::Succeeded), &[of_bob.id])
            .await;
    }
    for query in
        [all().key("order"), all().key("r-1").flow("two"), all().search(""), all().search(&digits[..3])]
    {
        assert_found(&store, query, &[]).await;
    }
    for text in ["", "xyz", "%", &"a".repeat(33)] {
        assert_refused(
            store.list(all().id_prefix(text)).await,
            StoreErrorKind::Invalid,
            "hexadecimal digits",
        );
        assert_refused(
            store.count(all().id_prefix(text)).await,
            StoreErrorKind::Invalid,
            "hexadecimal digits",
        );
    }
}

#[apply(store_test!)]
async fn a_run_that_has_given_its_key_up_is_still_found_by_it() {
    let place = Place::new();
    let store = place.open_for(&Loader::new()).await;
    let (first, second) = (fail_with_key(&store, "k").await, fail_with_key(&store, "k").await);
    assert_found(&store, Query::new().key("k"), &[second, first]).await;
    assert_found(&store, Query::new().search("k").status(RunStatus::Failed), &[second, first]).await;
}

#[apply(store_test!)]
async fn a_range_of_times_has_its_start_and_not_its_end() {
    let place = Place::new();
    let store = place.open(&single(&Shop::default(), "one")).await;
    let first = store.run().await;
    // Temporal's times may be coarser than a run is long.
    eventually(async || first.submitted_at.elapsed().is_ok_and(|time| time > Duration::from_millis(2))).await;
    let second = store.run().await;
    assert_found(&store, Query::new().since(second.submitted_at), &[second.id]).await;
    assert_found(&store, Query::new().until(second.submitted_at), &[first.id]).await;
    assert_found(&store, Query::new().since(second.submitted_at).until(first.submitted_at), &[]).await;
}
