//! Outages of the store's own process, and of the backends that undos need.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use stepweave::{Flow, RunId, StepError};
use stepweave_durable::{RunStatus, Store};

use crate::shop::{Fault, Shop};
use crate::support::*;
use crate::test_clock::*;

#[apply(store_test!)]
async fn orders_in_flight_all_succeed_after_an_outage_longer_than_their_deadline() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let (mut flow, sku) = Flow::builder::<String>("order");
    let lock = flow.add(shop.undoable("lock", sku));
    let pay = flow.add(shop.step("pay", sku).after(lock).commit());
    let flow = flow.deadline(30 * SECOND).build(pay).unwrap();
    let store = clock.open(&place, &flow).await;
    shop.hold("pay");
    let mut ids = join_all((0..145).map(|_| store.start())).await;
    shop.receives("pay", 145).await;
    shop.hold("lock");
    ids.extend(join_all((0..109).map(|_| store.start())).await);
    shop.receives("lock", 254).await;
    crash(&store).await;

    clock.set(clock.now() + 45 * SECOND);
    shop.release("lock");
    shop.release("pay");
    let store = clock.open(&place, &flow).await;
    for id in ids {
        assert_ended(&ended(&store, id).await, RunStatus::Succeeded, "");
    }
    assert_eq!(shop.written().len(), 2 * 254);
}

/// `lock`, whose undo fails while `is_down`, and then `create`, which is refused.
fn doomed_order(shop: &Shop, is_down: &Arc<AtomicBool>) -> Flow<String, u64> {
    let (mut flow, sku) = Flow::builder::<String>("order");
    let (undoer, is_down) = (shop.clone(), Arc::clone(is_down));
    let lock = flow.add(shop.step("lock", sku).undo(async move |cx, _, _| {
        if is_down.load(Ordering::Relaxed) {
            return Err(StepError::from("connection refused"));
        }
        undoer.undo(cx).await
    }));
    let create = flow.add(shop.step("create", sku).after(lock));
    shop.fail("create", Fault::Refuses(422));
    flow.deadline(30 * SECOND).build(create).unwrap()
}

async fn all_parked(store: &Store, ids: &[RunId]) {
    for waiting in join_all(ids.iter().map(|id| parked(store, *id))).await {
        assert!(waiting.until.is_some() && waiting.signals.is_empty(), "{waiting:?}");
    }
}

#[apply(store_test!)]
async fn undos_outlast_an_outage_of_their_backend_parked() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let is_down = Arc::new(AtomicBool::new(true));
    let open =
        async || Opened::new(clock.builder(&place).in_flight(500), &doomed_order(&shop, &is_down)).await;
    let store = open().await;
    let ids = join_all((0..500).map(|_| store.start())).await;
    all_parked(&store, &ids).await;
    clock.advance(&store, MINUTE).await;
    all_parked(&store, &ids).await;
    // A cancellation does not stop an undo, and does not keep its run awake.
    store.cancel(ids[0]).await.unwrap();
    clock.advance(&store, SECOND).await;
    parked(&store, ids[0]).await;
    crash(&store).await;

    is_down.store(false, Ordering::Relaxed);
    clock.set(clock.now() + 5 * MINUTE);
    let store = open().await;
    for id in ids {
        assert_ended(&ended(&store, id).await, RunStatus::Failed, "422");
    }
    assert!(shop.written().is_empty());
}

#[apply(store_test!)]
async fn an_undo_that_fails_for_an_hour_leaves_its_run_stuck() {
    let (place, shop, clock) = (Place::new(), Shop::default(), TestClock::new());
    let store = clock.open(&place, &doomed_order(&shop, &Arc::new(AtomicBool::new(true)))).await;
    let (id, began) = (store.start().await, clock.now());
    while let Some(waiting) = &soon(store.wait_while_active(id)).await.unwrap().waiting {
        assert!(clock.now() < began + 2 * HOUR, "it goes on for ever");
        clock.advance(&store, waiting.until.unwrap().duration_since(clock.now()).unwrap()).await;
    }
    assert_ended(&ended(&store, id).await, RunStatus::Stuck, "connection refused");
    assert!(clock.now() > began + 55 * MINUTE);
}
