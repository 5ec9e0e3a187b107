//! A process that loses Temporal or its namespace, but not its backends.

use std::sync::Arc;
use std::time::Duration;

use stepweave::{Flow, Step};
use stepweave_durable::{RunStatus, StoreErrorKind, Submit};
use stepweave_temporal::Temporal;
use tokio::sync::mpsc;

use crate::cable::{Cable, State};
use crate::shop::Shop;
use crate::support::*;
use crate::{run_temporal, server, task_queue};

#[apply(store_test!)]
async fn a_write_on_a_process_that_is_cut_off_stops_before_another_undoes_it() {
    struct Says(mpsc::UnboundedSender<&'static str>);

    impl Drop for Says {
        fn drop(&mut self) {
            self.0.send("the write stopped").unwrap();
        }
    }

    let (place, (say, mut said)) = (Place::new(), mpsc::unbounded_channel());
    let (mut flow, sku) = Flow::builder::<String>("order");
    let (writer, undoer) = (say.clone(), Arc::new(say));
    let write = Step::new("write", sku, async move |_, _| {
        writer.send("the write began")?;
        let _says = Says(writer);
        std::future::pending().await
    });
    let write = flow.add(write.undo(async move |_, _, _| Ok(undoer.send("it was undone")?)));
    let flow = flow.build(write).unwrap();
    let cable = Cable::to(&place).await;
    let cut_off = cable.open(&flow).await;
    let id = cut_off.start().await;
    assert_eq!(soon(said.recv()).await, Some("the write began"));

    let other = place.open(&flow).await;
    cable.state.send_replace(State::Cut);
    other.cancel(id).await.unwrap();
    let patient = tokio::time::timeout(Duration::from_secs(60), other.wait(id));
    assert_eq!(patient.await.unwrap().unwrap().status, RunStatus::Cancelled);
    assert_eq!([said.try_recv(), said.try_recv()], [Ok("the write stopped"), Ok("it was undone")]);
}

#[apply(store_test!)]
async fn a_write_that_reaches_its_process_after_it_was_undone_is_not_sent() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, sku) = Flow::builder::<String>("order");
    let lock = flow.add(shop.undoable("lock", sku));
    let flow = flow.expires(Duration::from_secs(9)).build(lock).unwrap();
    let cable = Cable::to(&place).await;
    let (stalled, other) = (cable.open(&flow).await, place.open(&flow).await);
    stalled.run().await;
    cable.state.send_replace(State::Stalled);
    // Those that go to the stalled process are taken for lost once their time has run out.
    let patient =
        async |_| tokio::time::timeout(Duration::from_secs(150), other.wait(other.start().await)).await;
    let runs = futures_util::future::join_all((0..24).map(patient)).await;
    assert!(runs.into_iter().any(|run| run.unwrap().unwrap().status == RunStatus::Failed));

    let calls = shop.calls_of("lock").len();
    cable.state.send_replace(State::Whole);
    eventually(async || stalled.health().await.is_ok()).await;
    soon(stalled.shutdown(Duration::from_secs(3600))).await;
    assert_eq!(shop.calls_of("lock").len(), calls);
}

#[apply(store_test!)]
async fn a_store_opens_without_temporal_and_says_so_until_it_is_there() {
    let (place, shop) = (Place::new(), Shop::default());
    let cable = Cable::to(&place).await;
    cable.state.send_replace(State::Cut);
    let store = cable.open(&order(&shop)).await;
    assert_refused(
        store.health().await,
        StoreErrorKind::Unavailable,
        "Temporal cannot be reached: 127.0.0.1",
    );
    assert_refused(store.try_submit(Submit::new()).await, StoreErrorKind::Unavailable, "cannot be reached");

    cable.state.send_replace(State::Whole);
    eventually(async || store.health().await.is_ok()).await;
    assert_eq!(store.run().await.status, RunStatus::Succeeded);
    cable.state.send_replace(State::Cut);
    eventually(async || store.health().await.is_err()).await;
    crash(&store).await;
}

#[apply(store_test!)]
async fn a_store_whose_namespace_is_deleted_says_so_until_that_is_back() {
    let (place, shop) = (Place::new(), Shop::default());
    let name = task_queue(&place);
    let namespace = async |arguments: &[&str]| {
        run_temporal(&[&["operator", "namespace"], arguments, &["--namespace", &name]].concat()).await
    };
    namespace(&["create"]).await;
    let store =
        Opened::new(Temporal::at(format!("temporal://{}/{name}", server())).store(), &order(&shop)).await;
    eventually(async || store.health().await.is_ok()).await;
    let id = store.run().await.id;

    namespace(&["delete", "--yes"]).await;
    // The run is never said not to exist, not even before the health check has noticed.
    eventually(async || {
        store
            .get(id)
            .await
            .is_err_and(|error| error.kind() == StoreErrorKind::Unavailable || panic!("{error}"))
    })
    .await;
    eventually(async || store.health().await.is_err()).await;
    assert_refused(store.health().await, StoreErrorKind::Unavailable, "Temporal's namespace does not exist");

    namespace(&["create"]).await;
    eventually(async || store.health().await.is_ok()).await;
    assert_eq!(store.run().await.status, RunStatus::Succeeded);
    assert_refused(store.get(id).await, StoreErrorKind::NotFound, "no run");
}
