//! A disk that fills up, and then has room again.

use std::sync::Arc;
use std::time::Duration;

use stepweave::{Flow, RunId};
use stepweave_durable::unstable::testing::{CommitHook, with_commit_hook};
use stepweave_durable::{Query, RunStatus, StoreErrorKind, Submit};
use tokio::sync::watch;

use crate::shop::Shop;
use crate::support::*;
use crate::test_clock::*;

#[derive(Default)]
struct State {
    is_full: bool,
    commits_tried: usize,
}

#[derive(Clone, Default)]
struct Disk(Arc<watch::Sender<State>>);

impl CommitHook for Disk {
    fn before(&mut self) -> Option<String> {
        self.0.send_modify(|state| state.commits_tried += 1);
        // SQLite raises a limit that is too low to the file's present size.
        Some(format!("PRAGMA max_page_count = {}", if self.0.borrow().is_full { 1 } else { 1 << 30 }))
    }
}

impl Disk {
    fn set_full(&self, is_full: bool) {
        self.0.send_modify(|state| state.is_full = is_full);
    }

    async fn is_tried_twice_more(&self) {
        let until = self.0.borrow().commits_tried + 2;
        soon(self.0.subscribe().wait_for(|state| state.commits_tried >= until)).await.unwrap();
    }
}

/// Gives the runs that were acknowledged before the disk filled. Two are in flight, and have had their `lock`
/// answered since.
async fn fill(place: &Place, shop: &Shop, disk: &Disk) -> (Opened, Vec<RunId>) {
    let store = Opened::new(with_commit_hook(place.builder().in_flight(2), disk.clone()), &order(shop)).await;
    shop.hold("lock");
    let mut acknowledged = vec![store.start().await, store.start().await];
    shop.receives("lock", 2).await;
    disk.set_full(true);
    let refused = loop {
        match store.try_submit(Submit::new().key(acknowledged.len().to_string())).await {
            Ok(id) if acknowledged.len() < 1000 => acknowledged.push(id),
            other => break other,
        }
    };
    assert_refused(refused, StoreErrorKind::Unavailable, "disk is full");
    shop.release("lock");
    shop.has_answered_all().await;
    disk.is_tried_twice_more().await;
    (store, acknowledged)
}

async fn assert_each_is_one_whole_order(store: &Opened, shop: &Shop, acknowledged: &[RunId]) {
    for &id in acknowledged {
        assert_eq!(ended(store, id).await.status, RunStatus::Succeeded);
    }
    assert_eq!(listed(store, Query::new().limit(1000)).await.len(), acknowledged.len());
    assert_eq!(shop.times_and_keys("create"), (acknowledged.len(), acknowledged.len()));
    assert_eq!(shop.written().len(), 3 * acknowledged.len());
}

#[tokio::test]
async fn while_the_disk_is_full_runs_wait_and_then_all_that_were_acknowledged_end() {
    let (place, shop, disk) = (Place::new(), Shop::default(), Disk::default());
    let (store, acknowledged) = fill(&place, &shop, &disk).await;
    assert_refused(store.health().await, StoreErrorKind::Unavailable, "store.db");
    assert_refused(store.try_submit(Submit::new()).await, StoreErrorKind::Unavailable, "disk is full");
    assert_refused(store.cancel(acknowledged[0]).await, StoreErrorKind::Unavailable, "disk is full");
    assert_eq!(status(&store, acknowledged[0]).await, RunStatus::Running);
    assert_eq!(shop.calls(), ["lock", "lock"]);

    disk.set_full(false);
    assert_each_is_one_whole_order(&store, &shop, &acknowledged).await;
    assert_eq!(store.health().await, Ok(()));
    let once_refused = store.start_with_key(&acknowledged.len().to_string()).await;
    assert_eq!(ended(&store, once_refused).await.status, RunStatus::Succeeded);
}

#[tokio::test]
async fn a_shutdown_on_a_full_disk_loses_nothing_that_was_acknowledged() {
    let (place, shop, disk) = (Place::new(), Shop::default(), Disk::default());
    let (store, acknowledged) = fill(&place, &shop, &disk).await;
    crash(&store).await;
    assert_eq!(shop.calls(), ["lock", "lock"]);
    assert_each_is_one_whole_order(&place.open(&order(&shop)).await, &shop, &acknowledged).await;
}

#[tokio::test]
async fn an_idle_store_notices_by_itself_that_there_is_room_again() {
    let (place, disk) = (Place::new(), Disk::default());
    let store = Opened::new(with_commit_hook(place.builder(), disk.clone()), &order(&Shop::default())).await;
    disk.set_full(true);
    let refused = store.submit(&store.flow, &"x".repeat(100_000), Submit::new()).await;
    assert_refused(refused, StoreErrorKind::Unavailable, "disk is full");
    disk.is_tried_twice_more().await;
    assert_refused(store.health().await, StoreErrorKind::Unavailable, "disk is full");

    disk.set_full(false);
    eventually(async || store.health().await.is_ok()).await;
    assert_eq!(store.run().await.status, RunStatus::Succeeded);
}

#[apply(store_test!)]
async fn a_disk_that_is_full_for_longer_than_the_deadline_fails_no_run() {
    let (place, shop, disk) = (Place::new(), Shop::default(), Disk::default());
    let (mut flow, sku) = Flow::builder::<String>("order");
    let lock = flow.add(shop.undoable("lock", sku));
    let pay = flow.add(shop.step("pay", sku).after(lock).commit());
    let flow = flow.deadline(Duration::from_secs(3)).build(pay).unwrap();
    let store = Opened::new(with_commit_hook(place.builder(), disk.clone()), &flow).await;
    shop.hold("lock");
    let ids = [store.start().await, store.start().await];
    shop.receives("lock", 2).await;
    disk.set_full(true);
    let refused = store.submit(&store.flow, &"x".repeat(100_000), Submit::new()).await;
    assert_refused(refused, StoreErrorKind::Unavailable, "disk is full");
    shop.release("lock");
    // The store tries five times a second.
    for _ in 0..9 {
        disk.is_tried_twice_more().await;
    }
    assert_eq!(shop.calls(), ["lock", "lock"]);

    disk.set_full(false);
    for id in ids {
        assert_ended(&ended(&store, id).await, RunStatus::Succeeded, "");
    }
}

#[apply(store_test!)]
async fn a_signal_that_cannot_be_stored_is_refused_and_can_be_sent_again() {
    let (place, shop, disk) = (Place::new(), Shop::default(), Disk::default());
    let store = Opened::new(with_commit_hook(place.builder(), disk.clone()), &approval(&shop, DAY)).await;
    let id = store.start().await;
    parked(&store, id).await;
    disk.set_full(true);
    store.submit(&store.flow, &"x".repeat(100_000), Submit::new()).await.unwrap_err();
    assert_refused(store.signal(id, &DECISION, &1).await, StoreErrorKind::Unavailable, "disk is full");

    disk.set_full(false);
    eventually(async || store.signal(id, &DECISION, &2).await.is_ok()).await;
    assert_eq!(ended(&store, id).await.output(), Ok(2));
}

#[apply(store_test!)]
async fn a_wait_that_comes_due_while_the_disk_is_full_takes_its_signal_afterwards() {
    let (place, shop, disk, clock) = (Place::new(), Shop::default(), Disk::default(), TestClock::new());
    let builder = with_commit_hook(clock.builder(&place), disk.clone());
    let store = Opened::new(builder, &approval(&shop, 30 * MINUTE)).await;
    let id = store.start().await;
    parked(&store, id).await;
    clock.advance(&store, 29 * MINUTE).await;
    disk.set_full(true);
    store.submit(&store.flow, &"x".repeat(100_000), Submit::new()).await.unwrap_err();
    clock.advance(&store, 5 * MINUTE).await;
    disk.is_tried_twice_more().await;

    disk.set_full(false);
    eventually(async || store.health().await.is_ok()).await;
    assert_eq!(parked(&store, id).await.until, Some(clock.now() + 5 * MINUTE));
    store.signal(id, &DECISION, &2).await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(2));
}

#[apply(store_test!)]
async fn a_timeout_that_could_not_be_saved_does_not_close_its_name_when_there_is_room_again() {
    let (place, shop, disk) = (Place::new(), Shop::default(), Disk::default());
    let timeout = 2 * SECOND;
    let store = Opened::new(with_commit_hook(place.builder(), disk.clone()), &approval(&shop, timeout)).await;
    let id = store.start().await;
    shop.receives("lock", 1).await;
    // The wait is too short to park, so its own task finds it due. Nothing tells of its beginning.
    tokio::time::sleep(timeout / 4).await;
    disk.set_full(true);
    store.submit(&store.flow, &"x".repeat(100_000), Submit::new()).await.unwrap_err();
    // The store tries five times a second.
    for _ in 0..6 {
        disk.is_tried_twice_more().await;
    }

    disk.set_full(false);
    eventually(async || store.health().await.is_ok()).await;
    store.signal(id, &DECISION, &2).await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(2));
}
