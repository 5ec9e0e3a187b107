//! What becomes of queued runs on SQLite when their callers' process stops, or a submission is dropped.

use std::fs;
use std::sync::mpsc;

use futures_util::FutureExt;
use stepweave_durable::unstable::host::submit_for_caller;
use stepweave_durable::unstable::testing::{CommitHook, with_commit_hook};
use stepweave_durable::{Query, RunStatus, Submit};

use crate::shop::Shop;
use crate::support::*;

#[tokio::test]
async fn a_crash_withdraws_the_runs_whose_callers_had_no_id_and_a_shutdown_does_not() {
    let (place, after_crash, shop) = (Place::new(), Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let file = load(&loader, &order_text());
    let store = place.builder().loader(&loader).in_flight(1).open().await.unwrap();
    shop.hold("stock");
    let call = async |submit| submit_for_caller(&store, &file, &teapot(), submit).await.unwrap();
    let callers = [call(Submit::new()).await, call(Submit::new()).await, call(Submit::new().key("k")).await];
    let [begun, queued, keyed] = callers.each_ref().map(|caller| caller.id());
    let announced = call(Submit::new()).await.keep().await;
    shop.receives("stock", 1).await;
    store.health().await.unwrap();
    for name in ["store.db", "store.db-wal"] {
        fs::copy(place.folder().join(name), after_crash.folder().join(name)).unwrap();
    }
    crash(&store).await;
    shop.release("stock");

    for (place, status_of_queued) in [(after_crash, RunStatus::Cancelled), (place, RunStatus::Succeeded)] {
        let store = place.open_for(&loader).await;
        assert_eq!(ended(&store, queued).await.status, status_of_queued);
        for id in [begun, keyed, announced] {
            assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
        }
    }
}

/// Holds every commit back until its sender is dropped.
struct Held(mpsc::Receiver<()>);

impl CommitHook for Held {
    fn before(&mut self) -> Option<String> {
        let _ = self.0.recv();
        None
    }
}

#[tokio::test]
async fn a_submission_that_is_dropped_before_it_gives_an_id_does_not_begin() {
    let (place, shop) = (Place::new(), Shop::default());
    let (release, held) = mpsc::channel();
    let store = Opened::new(with_commit_hook(place.builder(), Held(held)), &single(&shop, "pay")).await;
    assert!(store.try_submit(Submit::new()).now_or_never().is_none());
    drop(release);
    eventually(async || listed(&store, Query::new().status(RunStatus::Cancelled)).await.len() == 1).await;
    assert!(shop.calls().is_empty());
}
