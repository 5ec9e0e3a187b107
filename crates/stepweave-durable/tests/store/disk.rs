//! The file over a store's life.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use stepweave_durable::unstable::testing::{CommitHook, with_commit_hook};
use stepweave_durable::{Query, RunStatus, StoreErrorKind, Submit};

use crate::shop::{Fault, Shop};
use crate::support::*;

#[tokio::test]
async fn the_file_stops_growing_once_runs_expire() {
    let place = Place::new();
    let mut sizes = Vec::new();
    for round in 0..5 {
        let shop = Shop::default();
        // Each round has a definition of its own, as when a flow is often edited.
        let flow = single(&shop, &format!("{round}{}", "x".repeat(200)));
        let store = Opened::new(place.builder().in_flight(1000), &flow).await;
        let ids = join_all((0..600).map(|key| store.try_submit(Submit::new().key(format!("{key}"))))).await;
        join_all(ids.into_iter().map(|id| ended(&store, id.unwrap()))).await;
        crash(&store).await;

        let store = place.builder().retention(Duration::ZERO).open().await.unwrap();
        eventually(async || listed(&store, Query::new()).await.is_empty()).await;
        crash(&store).await;
        sizes.push(fs::metadata(place.path()).unwrap().len());
    }
    assert!(sizes[4] < sizes[0] * 2, "{sizes:?}");
    let sql = "SELECT (SELECT count(*) FROM definitions) + (SELECT count(*) FROM journal)";
    assert_eq!(rusqlite::Connection::open(place.path()).unwrap().query_row(sql, [], |row| row.get(0)), Ok(0));
}

/// Keeps the store's thread in its first commit until it is told to go on, and counts commits.
struct Gate(mpsc::Receiver<()>, mpsc::Sender<()>);

impl CommitHook for Gate {
    fn after(&mut self) {
        let _ = self.0.recv_timeout(PATIENCE);
        let _ = self.1.send(());
    }
}

#[tokio::test]
async fn what_is_submitted_during_one_commit_shares_the_next() {
    let (place, shop) = (Place::new(), Shop::default());
    let ((shut, gate), (count, commits)) = (mpsc::channel(), mpsc::channel());
    let builder = with_commit_hook(place.builder().in_flight(1), Gate(gate, count));
    let store = Opened::new(builder, &single(&shop, "one")).await;
    shop.hold("work");
    let mut submissions = Vec::from_iter((0..100).map(|_| Box::pin(store.start())));
    assert!(
        submissions
            .iter_mut()
            .all(|submission| tokio::task::unconstrained(submission).now_or_never().is_none())
    );
    drop(shut);
    assert_eq!(join_all(submissions).await.len(), 100);
    // The opening one, theirs, and perhaps the first run's start.
    assert!(commits.try_iter().count() <= 3);
}

#[tokio::test]
async fn dropping_the_last_handle_closes_the_file_and_undoes_nothing() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.hold("create");
    let id = store.start().await;
    shop.receives("create", 1).await;
    drop(store);
    eventually(async || match place.builder().recover(false).open().await {
        Ok(store) => crash(&store).map(|()| true).await,
        Err(error) => error.kind() != StoreErrorKind::InUse,
    })
    .await;

    shop.release("create");
    assert_eq!(ended(&*place.open(&order(&shop)).await, id).await.status, RunStatus::Succeeded);
    assert_eq!(shop.calls(), ["lock", "create", "create", "notify"]);
}

#[tokio::test]
async fn a_retry_has_a_fresh_deadline_however_long_the_run_was_stuck() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await;
    let text = "deadline: 1h\nsequential: true\ninput: {sku: string}\nsteps:\n  \
                pay: {post: '${env.SHOP_URL}/pay', commit: true}\n  ship: {post: '${env.SHOP_URL}/ship'}";
    let store = place.open_for(&loader).await;
    shop.fail("ship", Fault::Refuses(422));
    let id = ended(&store, start_file(&store, &load(&loader, text)).await).await.id;
    crash(&store).await;
    let a_year_passes = "UPDATE runs SET started_at = started_at - 31536e9, ended_at = ended_at - 31536e9";
    rusqlite::Connection::open(place.path()).unwrap().execute(a_year_passes, []).unwrap();

    shop.mend("ship");
    let store = place.open_for(&loader).await;
    store.retry(id).await.unwrap();
    assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
}

#[tokio::test]
async fn a_damaged_journal_makes_its_own_run_stuck_and_no_other() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.hold("create");
    let (damaged, sound) = (store.start().await, store.start().await);
    shop.receives("create", 2).await;
    crash(&store).await;
    let damage = "UPDATE journal SET entries = substr(entries, 5) WHERE run = 1";
    rusqlite::Connection::open(place.path()).unwrap().execute(damage, []).unwrap();

    shop.release("create");
    let store = place.open(&order(&shop)).await;
    assert_ended(&ended(&store, damaged).await, RunStatus::Stuck, "its journal is damaged");
    assert_eq!(ended(&store, sound).await.status, RunStatus::Succeeded);
    assert_eq!(shop.times_and_keys("create"), (3, 2));
}

/// Says when the store's thread has committed, and keeps it there until it is told to go on.
struct Turnstile(mpsc::Sender<()>, mpsc::Receiver<()>);

impl CommitHook for Turnstile {
    fn after(&mut self) {
        let _ = self.0.send(());
        let _ = self.1.recv_timeout(PATIENCE);
    }
}

#[tokio::test]
async fn a_wait_goes_on_when_its_run_is_stuck_and_retried_in_one_commit() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.hold("lock");
    let id = store.start().await;
    crash(&store).await;

    // Without its flow, the run is stuck as soon as its task is polled, which is only when this test awaits.
    let ((committed, commits), (go_on, told)) = (mpsc::channel(), mpsc::channel());
    let store = with_commit_hook(place.builder(), Turnstile(committed, told)).open().await.unwrap();
    commits.recv_timeout(PATIENCE).unwrap();
    let mut wait = Box::pin(store.wait(id));
    assert!((&mut wait).now_or_never().is_none());
    // It is refused, but in a commit, which holds the store's thread while the next two requests gather.
    assert!(store.retry(id).now_or_never().is_none());
    go_on.send(()).unwrap();
    commits.recv_timeout(PATIENCE).unwrap();
    eventually(async || tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0).await;
    let mut retry = Box::pin(store.retry(id));
    assert!((&mut retry).now_or_never().is_none());
    drop(go_on);

    assert_eq!(soon(retry).await, Ok(()));
    assert_ended(&soon(wait).await.unwrap(), RunStatus::Stuck, "no flow `order` is registered");
}

/// Makes every run unreadable after the first commit, which is just before the runs of an earlier process are read.
struct BreaksReads(Option<PathBuf>);

impl CommitHook for BreaksReads {
    fn after(&mut self) {
        if let Some(path) = self.0.take() {
            rename_column(&path, "text", "hidden");
        }
    }
}

fn rename_column(store: &Path, from: &str, to: &str) {
    let sql = format!("ALTER TABLE definitions RENAME COLUMN {from} TO {to}");
    rusqlite::Connection::open(store).unwrap().execute_batch(&sql).unwrap();
}

#[tokio::test]
async fn a_run_that_cannot_be_read_for_a_while_goes_on_once_it_can() {
    let (place, shop) = (Place::new(), Shop::default());
    let store = place.open(&order(&shop)).await;
    shop.hold("create");
    let id = store.start().await;
    shop.receives("create", 1).await;
    crash(&store).await;
    shop.release("create");

    let builder = with_commit_hook(place.builder(), BreaksReads(Some(place.path())));
    let store = Opened::new(builder, &order(&shop)).await;
    // The store answers only once it has tried to start the run.
    assert_eq!(store.health().await, Ok(()));
    assert_eq!(shop.calls(), ["lock", "create"]);
    rename_column(&place.path(), "hidden", "text");
    assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
    assert_eq!(shop.calls(), ["lock", "create", "create", "notify"]);
}
