//! Reads, which are done apart from the writer.

use std::fs;

use stepweave::Flow;
use stepweave_durable::{Query, StoreErrorKind, Submit};

use crate::many_runs::*;
use crate::shop::Shop;
use crate::support::*;

#[apply(store_test!)]
async fn overlapping_reads_see_each_acknowledged_run_and_let_the_log_be_truncated() {
    let place = Place::new();
    fill(&place, 2, 300, 1).await;
    let store = Opened::new(keeping_all(&place), &single(&Shop::default(), "one")).await;
    let mut readers = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let store = store.clone();
        readers.spawn(async move { while store.list(Query::new().limit(300)).await.is_ok() {} });
    }
    for runs in 1..=5 {
        let id = store.start().await;
        assert_eq!(listed(&store, Query::new().limit(1)).await, [id]);
        assert_eq!(store.count(Query::new().flow("one")).await, Ok(runs));
    }
    eventually(async || fs::metadata(place.path().with_extension("db-wal")).unwrap().len() == 0).await;
    assert!(readers.try_join_next().is_none());
    crash(&store).await;
    soon(readers.join_all()).await;
    assert_refused(store.list(Query::new()).await, StoreErrorKind::ShutDown, "shut down");
    assert_eq!(fs::read_dir(place.folder()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_wait_for_a_large_run_that_has_ended_gives_all_of_it() {
    let (mut flow, _) = Flow::builder::<()>("large");
    let text = flow.step("text", (), async |_, ()| Ok("x".repeat(200_000)));
    let place = Place::new();
    let mut builder = place.builder();
    let flow = builder.register(&flow.build(text).unwrap()).unwrap();
    let store = builder.open().await.unwrap();
    let run = store.run(&flow, &(), Submit::new()).await.unwrap();
    assert_eq!(run.output::<String>().unwrap().len(), 200_000);
    assert!(ended(&store, run.id).await == run);
}
