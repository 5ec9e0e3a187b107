//! Runs on a real Temporal server, whose address is in `TEMPORAL_TEST_SERVER`. `.ci/run` shows how to start one.

macro_rules! store_test {
    ($test:item) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs a Temporal server"]
        $test
    };
}

#[path = "../../../stepweave-durable/tests/store/shop.rs"]
#[expect(dead_code, reason = "some of it is for SQLite's own tests")]
mod shop;
#[path = "../../../stepweave-durable/tests/store/support.rs"]
#[expect(dead_code, reason = "some of it is for SQLite's own tests")]
mod support;

// What any kind of store must do.
#[path = "../../../stepweave-durable/tests/store/actions.rs"]
mod actions;
#[path = "../../../stepweave-durable/tests/store/callers.rs"]
mod callers;
#[path = "../../../stepweave-durable/tests/store/environment.rs"]
mod environment;
#[path = "../../../stepweave-durable/tests/store/file_signals.rs"]
mod file_signals;
#[path = "../../../stepweave-durable/tests/store/find.rs"]
mod find;
#[path = "../../../stepweave-durable/tests/store/keys.rs"]
mod keys;
#[path = "../../../stepweave-durable/tests/store/limits.rs"]
mod limits;
#[path = "../../../stepweave-durable/tests/store/progress.rs"]
mod progress;
#[path = "../../../stepweave-durable/tests/store/records.rs"]
mod records;
#[path = "../../../stepweave-durable/tests/store/recovery.rs"]
mod recovery;
#[path = "../../../stepweave-durable/tests/store/resolve.rs"]
mod resolve;
#[path = "../../../stepweave-durable/tests/store/runs.rs"]
mod runs;
#[path = "../../../stepweave-durable/tests/store/signals.rs"]
mod signals;
#[path = "../../../stepweave-durable/tests/store/stuck.rs"]
mod stuck;
#[path = "../../../stepweave-durable/tests/store/undo.rs"]
mod undo;
#[path = "../../../stepweave-durable/tests/store/values.rs"]
mod values;
#[path = "../../../stepweave-durable/tests/store/waiting.rs"]
mod waiting;
#[path = "../../../stepweave-durable/tests/store/writes.rs"]
mod writes;

// What only Temporal must do.
mod admission;
mod cable;
mod cluster;
mod deaths;
mod histories;
mod long_runs;
mod outages;
mod parking;
mod saved_keys;
mod secrets;
mod sizes;

use std::process::Command;

use serde_json::Value;
use stepweave::RunId;
use stepweave_durable::StoreBuilder;
use stepweave_temporal::Temporal;

use crate::support::Place;

const LISTS_LAG: bool = true;
const KEY: &str = "a-key-for-tests-and-for-nothing-else";

fn server() -> String {
    std::env::var("TEMPORAL_TEST_SERVER").expect("TEMPORAL_TEST_SERVER is a Temporal server's HOST:PORT")
}

/// Each place has one of its own.
fn task_queue(place: &Place) -> String {
    format!("test{}", place.folder().file_name().unwrap().display())
}

fn temporal(place: &Place) -> Temporal {
    Temporal::at(format!("temporal://{}/default?task_queue={}", server(), task_queue(place)))
}

fn store_in(place: &Place) -> StoreBuilder {
    temporal(place).encryption_key(KEY).store()
}

fn workflow_id(place: &Place, id: RunId) -> String {
    format!("{}/{}", task_queue(place), &id.to_string()[..16])
}

/// Runs `temporal workflow …` on a run's workflow.
async fn tell(place: &Place, id: RunId, arguments: &[&str]) -> String {
    tell_workflow(&workflow_id(place, id), arguments).await
}

async fn tell_workflow(workflow: &str, arguments: &[&str]) -> String {
    run_temporal(&[&["workflow"], arguments, &["--workflow-id", workflow]].concat()).await
}

/// How many activities wait in a task queue.
async fn backlog(task_queue: &str) -> u64 {
    let describe = ["task-queue", "describe", "--task-queue", task_queue, "--task-queue-type", "activity"];
    let described = run_temporal(&[&describe[..], &["--output", "json"]].concat()).await;
    let described: Value = serde_json::from_str(&described).unwrap();
    described["stats"][0]["approximateBacklogCount"].as_u64().unwrap_or_else(|| panic!("{described}"))
}

async fn run_temporal(arguments: &[&str]) -> String {
    let mut command = Command::new("temporal");
    command.args(arguments).args(["--address", &server()]);
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn events(place: &Place, id: RunId) -> Vec<Value> {
    let lines = tell(place, id, &["show", "--output", "json"]).await;
    serde_json::from_str::<Value>(&lines).unwrap()["events"].as_array().unwrap().clone()
}
