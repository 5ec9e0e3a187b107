//! A store whose runtime is not running.

use stepweave_durable::RunStatus;
use tokio::runtime::{Builder, Runtime};

use crate::shop::Shop;
use crate::support::*;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn a_caller_on_another_runtime_can_submit_and_shut_down_and_the_runs_are_kept() {
    let (place, shop, idle) = (Place::new(), Shop::default(), runtime());
    let flow = single(&shop, "one");
    let store = idle.block_on(place.open(&flow));
    let ids = runtime().block_on(async { tokio::join!(store.start(), store.start(), store.start()) });
    assert!(shop.calls().is_empty());
    drop(idle);
    runtime().block_on(async {
        crash(&store).await;
        let store = place.open(&flow).await;
        for id in <[_; 3]>::from(ids) {
            assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
        }
    });
    assert_eq!(shop.calls().len(), 3);
}
