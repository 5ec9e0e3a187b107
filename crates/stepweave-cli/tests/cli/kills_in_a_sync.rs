//! Kills the example's nightly sync halfway, against a warehouse that applies every request that it gets.

use std::collections::HashMap;

use axum::extract::Query;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::daemon::*;
use crate::support::*;

const PAGES: u64 = 40;
/// The first read of one page is never answered, and nor is the first write of another.
const HANGS: [Request; 2] = [("read", 13), ("write", 27)];

/// What was asked, and of which page.
type Request = (&'static str, u64);

async fn note(log: &watch::Sender<Vec<Request>>, request: Request) {
    let is_first = !log.borrow().contains(&request);
    log.send_modify(|log| log.push(request));
    if is_first && HANGS.contains(&request) {
        std::future::pending::<()>().await;
    }
}

#[tokio::test]
async fn a_kill_repeats_only_the_call_that_was_in_flight() {
    let (log, mut logged) = watch::channel(Vec::new());
    let reads = log.clone();
    let read = async move |Query(query): Query<HashMap<String, u64>>| {
        let page = query.get("cursor").copied().unwrap_or(0);
        note(&reads, ("read", page)).await;
        Json(json!({"customers": [page], "next": (page + 1 < PAGES).then_some(page + 1)}))
    };
    let write = async move |Json(batch): Json<Value>| {
        note(&log, ("write", batch["customers"][0].as_u64().unwrap())).await;
        Json(json!({"stored": 1}))
    };
    let url =
        serve(Router::new().route("/customers", get(read)).route("/warehouse/batches", post(write))).await;
    let workdir = Workdir::with(&[]).env("SHOP_URL", &url);
    for name in ["nightly-sync.yaml", "_sync-page.yaml", "_services.yaml"] {
        let text = std::fs::read_to_string(in_repository(&format!("examples/{name}"))).unwrap();
        std::fs::write(workdir.path(name), text.replace("timeout: 3s", "timeout: 1h")).unwrap();
    }

    let arguments = ["run", "nightly-sync.yaml", "--store", "runs.db", "--key", "tonight"];
    for hang in HANGS {
        let mut command = Daemon::start(workdir.command(&arguments));
        soon(logged.wait_for(|log| log.contains(&hang))).await.unwrap();
        command.child.kill().await.unwrap();
    }
    let ended = soon(workdir.run(&arguments)).await;
    assert_eq!((ended.code, ended.out.trim()), (0, &*json!({"written": PAGES}).to_string()), "{ended:?}");
    let each_once = (0..PAGES).flat_map(|page| [("read", page), ("write", page)]);
    let expected = each_once.flat_map(|request| vec![request; 1 + usize::from(HANGS.contains(&request))]);
    assert_eq!(*logged.borrow(), Vec::from_iter(expected));
}
