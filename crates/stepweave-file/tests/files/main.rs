//! Flow files from the outside: against a backend on loopback, or with registered functions on the paused clock.

mod auth;
mod backend;
mod bodies;
mod cache;
mod connections;
mod expressions;
mod flow_tests;
#[cfg(feature = "grpc")]
mod grpc;
mod heavy;
mod keys;
mod limits;
mod links;
mod loops;
mod markup;
mod memory;
mod mistakes;
mod numbers;
mod replies;
mod requests;
mod returns;
mod review;
mod saved_files;
mod schedules;
mod secrets;
mod services;
mod signals;
mod sql;
mod undo;
mod waits;
mod writes;

use std::time::Duration;

use serde_json::Value;
use stepweave::{Run, StepError};
use stepweave_file::{Json, Loader};

/// Its functions: `echo` returns its argument; `slow` does so after that many milliseconds; `broken` fails.
fn loader() -> Loader {
    Loader::new()
        .function("echo", async |_, with: Json| Ok(with))
        .function("slow", async |_, millis: u64| {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            Ok(millis)
        })
        .function("broken", async |_, _: Value| Err::<(), StepError>("it is broken".into()))
}

async fn run_with(mut loader: Loader, flow: &str, input: &str) -> Run<Json> {
    loader.load_text("flow.yaml", flow).unwrap().run(&input.parse::<Json>().unwrap()).unwrap().await
}

async fn run(flow: &str, input: &str) -> Run<Json> {
    run_with(loader(), flow, input).await
}

/// The output as JSON, or else the error.
fn result(run: &Run<Json>) -> String {
    run.result().map_or_else(ToString::to_string, ToString::to_string)
}

fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}
