//! Backups of a store that is in use, and of one that is not.

use std::fs;

use stepweave_durable::StoreErrorKind::{InUse, Invalid, ShutDown, Unavailable};
use stepweave_durable::unstable::file::back_up_file;
use stepweave_durable::{Query, RunStatus, Store};

use crate::shop::Shop;
use crate::support::*;

fn files_in(place: &Place) -> Vec<String> {
    let entries = fs::read_dir(place.folder()).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[apply(store_test!)]
async fn a_restored_backup_finishes_its_runs_with_the_same_keys() {
    let (place, restored, shop) = (Place::new(), Place::new(), Shop::default());
    let store = Opened::new(place.builder().in_flight(1), &order(&shop)).await;
    let finished = ended(&store, store.start_with_key("finished").await).await;
    shop.hold("create");
    let (running, queued) = (store.start().await, store.start().await);
    shop.receives("create", 2).await;
    store.backup(restored.path()).await.unwrap();
    store.start().await;
    crash(&store).await;

    assert_eq!(files_in(&restored), ["store.db"]);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(restored.path()).unwrap()) & 0o777, 0o600);
    assert_eq!(Store::check(restored.path()).await, Ok(3));
    shop.release("create");
    let store = restored.open(&order(&shop)).await;
    for id in [running, queued] {
        assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
    }
    assert_eq!(store.get(store.start_with_key("finished").await).await, Ok(finished));
    assert_eq!((shop.times_and_keys("lock"), shop.times_and_keys("create")), ((3, 3), (4, 3)));
}

#[apply(store_test!)]
async fn each_backup_of_a_busy_store_is_sound_and_has_what_was_acknowledged_before_it() {
    let place = Place::new();
    let store = place.open(&order(&Shop::default())).await;
    let busy = store.clone();
    let load = tokio::spawn(async move {
        loop {
            busy.run().await;
        }
    });
    for _ in 0..4 {
        let (id, copies) = (store.start().await, [Place::new(), Place::new()]);
        tokio::try_join!(store.backup(copies[0].path()), store.backup(copies[1].path())).unwrap();
        for copy in copies {
            let runs = Store::check(copy.path()).await.unwrap();
            let restored = copy.builder().recover(false).open().await.unwrap();
            assert_eq!(restored.get(id).await.unwrap().id, id);
            assert_eq!(restored.count(Query::new()).await, Ok(runs));
        }
    }
    assert!(!load.is_finished());
    load.abort();
}

#[tokio::test]
async fn a_backup_replaces_no_file_and_leaves_none_if_it_fails() {
    let place = Place::new();
    let store = place.open(&order(&Shop::default())).await;
    let to = async |name| store.backup(place.folder().join(name)).await;
    fs::write(place.folder().join("old.db-wal"), "a log").unwrap();
    for name in ["store.db", "./store.db", "store.db-wal", "old.db", "."] {
        assert_refused(to(name).await, Invalid, "replaces no file");
    }
    for name in ["store.db-journal", "new/"] {
        assert_refused(to(name).await, Invalid, "must name a file");
    }
    assert_refused(to("missing/copy.db").await, Unavailable, "missing");
    assert_refused(back_up_file(&place.path(), &place.folder().join("copy.db")), InUse, "in use");
    assert_eq!(store.run().await.status, RunStatus::Succeeded);
    crash(&store).await;
    assert_refused(to("copy.db").await, ShutDown, "shut down");
    assert_eq!(files_in(&place), ["old.db-wal", "store.db"]);
}

#[tokio::test]
async fn a_backup_of_a_file_has_what_a_crash_left_in_its_log_and_keeps_its_version() {
    let (live, crashed, copy) = (Place::new(), Place::new(), Place::new());
    fs::write(live.path(), include_bytes!("saved/v1.db")).unwrap();
    let db = rusqlite::Connection::open(live.path()).unwrap();
    db.execute_batch("DELETE FROM runs WHERE status = 'succeeded'").unwrap();
    for name in ["store.db", "store.db-wal"] {
        fs::copy(live.folder().join(name), crashed.folder().join(name)).unwrap();
    }
    back_up_file(&crashed.path(), &copy.path()).unwrap();
    assert_eq!(Store::check(copy.path()).await, Ok(8));
    assert_eq!(crate::many_runs::select(&copy, "PRAGMA user_version"), 1);
    assert!(fs::read(crashed.path()).unwrap() == include_bytes!("saved/v1.db"));
    assert_eq!(files_in(&crashed), ["store.db", "store.db-wal"]);
}
