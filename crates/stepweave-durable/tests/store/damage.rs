//! Damage in a store that is too large to be checked as it opens, and the check of a whole file.

use std::fs;

use rusqlite::Connection;
use stepweave_durable::StoreErrorKind::{Damaged, InUse, NotAStore, Unavailable};
use stepweave_durable::{Query, RunStatus, Store, Submit};

use crate::many_runs::*;
use crate::shop::Shop;
use crate::support::*;

/// Makes the store larger than 4 MiB, and overwrites each leaf of these tables and indexes but their first and last few.
fn overwrite_leaves(place: &Place, condition: &str) {
    let db = Connection::open(place.path()).unwrap();
    db.execute_batch("INSERT INTO definitions VALUES (x'02', 'rust', hex(zeroblob(2200000)))").unwrap();
    let sql = format!(
        "SELECT pageno FROM (
             SELECT pageno, row_number() OVER (PARTITION BY name ORDER BY path) AS place,
                 count(*) OVER (PARTITION BY name) AS leaves
             FROM dbstat WHERE pagetype = 'leaf' AND name NOT IN ('sqlite_schema', 'run_counts') AND {condition})
         WHERE place > 2 AND place < leaves - 3"
    );
    let pages: Vec<u32> =
        db.prepare(&sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    drop(db);
    let mut file = fs::read(place.path()).unwrap();
    assert!(!pages.is_empty());
    for page in pages {
        file[(page as usize - 1) * 4096..][..4096].fill(0xAB);
    }
    fs::write(place.path(), file).unwrap();
}

#[tokio::test]
async fn opening_reads_no_run_that_is_ended_stuck_or_queued_and_a_read_that_meets_damage_says_so() {
    // The place of running runs is in the middle of `runs_by_status`.
    for (version, trees) in [(1, "name = 'runs'"), (2, "name != 'runs_by_status'")] {
        let place = Place::new();
        let rows = fill(&place, version, 3000, 1).await;
        let queue = "UPDATE runs SET status = 'queued', turn = number, ended_at = NULL WHERE number > 1000 AND number % 3 = 0";
        let db = Connection::open(place.path()).unwrap();
        db.execute_batch(queue).unwrap();
        if version > 1 {
            index_all(&db);
        }
        drop(db);
        overwrite_leaves(&place, trees);
        assert_refused(Store::check(place.path()).await, Damaged, "store.db is damaged");

        let store = keeping_all(&place).recover(false).open().await.unwrap();
        assert_eq!(store.health().await, Ok(()));
        assert_eq!(listed(&store, Query::new().limit(1)).await, [rows[0].id]);
        assert_refused(store.get(rows[1500].id).await, Damaged, "stepweave store check");
        assert_refused(store.list(Query::new().limit(1000)).await, Damaged, "restore it from a backup");
        assert_refused(store.backup(place.folder().join("copy.db")).await, Damaged, "is damaged");
        assert_eq!(store.health().await, Ok(()));
        crash(&store).await;
        assert_eq!(fs::read_dir(place.folder()).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn once_a_commit_has_met_damage_nothing_more_is_written() {
    let (place, shop) = (Place::new(), Shop::default());
    let rows = fill(&place, 2, 1000, 1).await;
    overwrite_leaves(&place, "name = 'runs'");
    let store = Opened::new(keeping_all(&place), &order(&shop)).await;
    shop.hold("lock");
    let id = store.start().await;
    shop.receives("lock", 1).await;
    let (waited, cancelled) = tokio::join!(soon(store.wait(id)), store.cancel(rows[500].id));
    assert_refused(cancelled, Damaged, "store.db is damaged");
    assert_refused(waited, Damaged, "store.db is damaged");

    shop.release("lock");
    shop.has_answered_all().await;
    assert_refused(store.health().await, Damaged, "restore it from a backup");
    assert_refused(store.try_submit(Submit::new()).await, Damaged, "store.db is damaged");
    assert_refused(soon(store.wait(id)).await, Damaged, "store.db is damaged");
    assert_eq!(status(&store, id).await, RunStatus::Running);
    crash(&store).await;
    assert_eq!(shop.calls(), ["lock"]);
}

#[tokio::test]
async fn a_large_store_that_is_cut_short_is_refused_at_once() {
    let place = Place::new();
    fill(&place, 2, 10, 1).await;
    let grow = "INSERT INTO definitions VALUES (x'02', 'rust', hex(zeroblob(2200000)))";
    Connection::open(place.path()).unwrap().execute_batch(grow).unwrap();
    let whole = fs::read(place.path()).unwrap();
    for lost in [100, 4096] {
        fs::write(place.path(), &whole[..whole.len() - lost]).unwrap();
        assert_refused(place.builder().open().await, Damaged, "damaged");
    }
}

#[tokio::test]
async fn a_check_passes_the_saved_stores_and_leaves_them_as_they_are() {
    for (saved, runs) in [(&include_bytes!("saved/v1.db")[..], 10), (include_bytes!("saved/v2.db"), 18)] {
        let place = Place::new();
        fs::write(place.path(), saved).unwrap();
        assert_eq!(Store::check(place.path()).await, Ok(runs));
        assert!(
            fs::read(place.path()).unwrap() == saved && fs::read_dir(place.folder()).unwrap().count() == 1
        );
    }
}

#[tokio::test]
async fn a_check_finds_damage_that_leaves_the_pages_sound() {
    for (harm, words) in [
        ("UPDATE runs SET report = substr(report, 2)", "its report cannot be read"),
        ("UPDATE runs SET output = output || char(0)", "its output cannot be read"),
        ("UPDATE runs SET status = 'suceeded' WHERE status = 'succeeded'", "its status cannot be read"),
        ("UPDATE journal SET entries = substr(entries, 5)", "its journal cannot be read"),
        ("DELETE FROM definitions", "definition is missing"),
        ("DELETE FROM parked", "its wake time"),
        ("DELETE FROM listing WHERE status = 'stuck'", "an index lacks it"),
        ("DELETE FROM request_ids", "an index lacks it"),
        ("UPDATE run_counts SET runs = runs + 1", "counts of runs are wrong"),
    ] {
        let place = Place::new();
        fs::write(place.path(), include_bytes!("saved/v2.db")).unwrap();
        Connection::open(place.path()).unwrap().execute_batch(harm).unwrap();
        assert_refused(Store::check(place.path()).await, Damaged, words);
    }
}

#[tokio::test]
async fn a_check_makes_no_store_and_refuses_one_that_is_in_use() {
    let place = Place::new();
    assert_refused(Store::check(place.path()).await, Unavailable, "cannot check the store");
    assert!(!place.path().exists());
    fs::write(place.path(), "").unwrap();
    assert_refused(Store::check(place.path()).await, NotAStore, "not a stepweave store");
    let _store = place.builder().open().await.unwrap();
    assert_refused(Store::check(place.path()).await, InUse, "in use");
}
