//! Plays what OpenJDK did, as recorded in `records/`, on the public API. `records/FORMAT.md` describes it.
//!
//! `STEPWEAVE_JDK_CASES=DIR` reads `chains.jsonl` and `pools.jsonl` from `DIR` instead.

mod chains;
mod pools;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

#[test]
fn tasks_do_what_completable_futures_do_without_the_abandoned_work() {
    play_all("chains.jsonl", chains::play);
}

#[test]
fn thread_pools_do_what_thread_pool_executors_do() {
    play_all("pools.jsonl", pools::play);
}

/// A record that cannot be read is a failure like any other.
fn play_all<R: DeserializeOwned>(file: &str, play: fn(R)) {
    let bundled = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/jdk/records");
    let path = std::env::var_os("STEPWEAVE_JDK_CASES").map_or_else(bundled, PathBuf::from).join(file);
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let records: Vec<_> = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).collect();
    assert!(!records.is_empty(), "{} holds no records", path.display());

    let fails = |line| catch_unwind(AssertUnwindSafe(|| play(serde_json::from_str(line).unwrap()))).is_err();
    let failed: Vec<u32> =
        records.iter().filter(|(_, line)| fails(line)).map(|&(number, _)| number).collect();
    assert!(failed.is_empty(), "{} of {} records differ, on lines {failed:?}", failed.len(), records.len());
    println!("{}: all {} records agree", path.display(), records.len());
}
