//! Files that must not be opened, and must not be harmed.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use rusqlite::Connection;
use stepweave_durable::{RunStatus, Store, StoreErrorKind};

use crate::shop::Shop;
use crate::support::*;

fn everything_in(place: &Place) -> BTreeMap<PathBuf, (Option<Vec<u8>>, fs::Permissions)> {
    let paths = fs::read_dir(place.folder()).unwrap().map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.clone(), (fs::read(&path).ok(), fs::metadata(path).unwrap().permissions())))
        .collect()
}

async fn assert_refused_untouched(place: &Place, kind: StoreErrorKind, words: &str) {
    let before = everything_in(place);
    let refused = soon(place.builder().open()).await;
    assert_refused(refused.clone(), kind, words);
    assert_refused(refused, kind, &place.path().display().to_string());
    assert!(everything_in(place) == before, "the folder has changed");
}

async fn used_store() -> Place {
    let place = Place::new();
    let store = place.open(&order(&Shop::default())).await;
    store.run().await;
    crash(&store).await;
    place
}

fn execute(place: &Place, sql: &str) {
    Connection::open(place.path()).unwrap().execute_batch(sql).unwrap();
}

#[tokio::test]
async fn a_store_of_a_later_release() {
    let place = used_store().await;
    execute(&place, "PRAGMA user_version = 99");
    assert_refused_untouched(&place, StoreErrorKind::TooNew, "format version 99").await;
}

#[tokio::test]
async fn a_store_of_a_later_release_that_crashed_with_the_change_still_in_its_log() {
    let (live, place) = (used_store().await, Place::new());
    let db = Connection::open(live.path()).unwrap();
    db.execute_batch("PRAGMA user_version = 99").unwrap();
    for name in ["store.db", "store.db-wal"] {
        fs::copy(live.folder().join(name), place.folder().join(name)).unwrap();
    }
    assert_refused_untouched(&place, StoreErrorKind::TooNew, "format version 99").await;
}

#[tokio::test]
async fn a_text_file() {
    for text in ["x".to_owned(), "name: order\n".repeat(10), order_text().repeat(20)] {
        let place = Place::new();
        fs::write(place.path(), text).unwrap();
        assert_refused_untouched(&place, StoreErrorKind::NotAStore, "not a stepweave store").await;
    }
}

#[tokio::test]
async fn another_programs_database() {
    for setup in ["", "PRAGMA journal_mode = WAL;", "PRAGMA user_version = 1;", "PRAGMA application_id = 7;"]
    {
        let place = Place::new();
        execute(&place, &format!("{setup} CREATE TABLE runs (distance); INSERT INTO runs VALUES (42)"));
        assert_refused_untouched(&place, StoreErrorKind::NotAStore, "not a stepweave store").await;
    }
}

#[tokio::test]
async fn a_folder() {
    let place = Place::new();
    fs::create_dir(place.path()).unwrap();
    assert_refused_untouched(&place, StoreErrorKind::NotAStore, "not a stepweave store").await;
}

#[tokio::test]
async fn a_store_with_any_page_overwritten_or_cut_short() {
    let place = used_store().await;
    let sound = fs::read(place.path()).unwrap();
    for start in (0..sound.len()).step_by(4096) {
        let mut damaged = sound.clone();
        // Without its header, it would be no store at all.
        damaged[start.max(100)..start + 4096].fill(0xAB);
        for damaged in [&damaged, &sound[..start + 200]] {
            fs::write(place.path(), damaged).unwrap();
            assert_refused_untouched(&place, StoreErrorKind::Damaged, "damaged").await;
        }
    }
}

#[tokio::test]
async fn a_store_that_has_lost_a_table_or_an_index() {
    for (kind, name) in [("TABLE", "runs"), ("TABLE", "journal"), ("INDEX", "runs_by_key")] {
        let place = used_store().await;
        execute(&place, &format!("DROP {kind} {name}"));
        assert_refused_untouched(&place, StoreErrorKind::Damaged, name).await;
    }
}

#[tokio::test]
async fn a_store_that_is_in_use_by_whichever_path() {
    let place = used_store().await;
    let store = place.open(&order(&Shop::default())).await;
    assert_refused_untouched(&place, StoreErrorKind::InUse, "in use").await;
    #[cfg(unix)]
    {
        let link = place.folder().join("link.db");
        std::os::unix::fs::symlink(place.path(), &link).unwrap();
        assert_refused(Store::sqlite(link).open().await, StoreErrorKind::InUse, "in use");
    }
    assert_eq!(store.run().await.status, RunStatus::Succeeded);
    crash(&store).await;
    assert!(place.builder().open().await.is_ok());
}

#[tokio::test]
async fn a_path_in_a_folder_that_is_not_there() {
    let place = Place::new();
    let refused = Store::sqlite(place.folder().join("missing/store.db")).open().await;
    assert_refused(refused, StoreErrorKind::Unavailable, "missing");
    assert!(everything_in(&place).is_empty());
}

#[tokio::test]
async fn but_an_empty_file_becomes_a_store() {
    let place = Place::new();
    fs::write(place.path(), "").unwrap();
    assert_eq!(place.open(&order(&Shop::default())).await.run().await.status, RunStatus::Succeeded);
}
