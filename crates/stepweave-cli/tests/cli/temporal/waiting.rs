//! An approval and a schedule, on servers that share a Temporal and are killed.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Json, Router, routing};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::cluster::Temporal;
use crate::daemon::*;
use crate::support::*;

const EXPENSE: &str = "
route: POST /expenses
key: ${input.number}
input: {number: string, amount: number}
sequential: true
steps:
  small: {when: '${input.amount < 100}', return: {approved: true}}
  ask: {post: '${env.BACKEND}/ask', body: '${input}'}
  decision: {wait: {signal: decision}, timeout: 3d, remind: {every: 1d, post: '${env.BACKEND}/remind', body: '${input}'}}
  refused: {when: '${!steps.decision.approved}', return: {approved: false}}
  pay: {post: '${env.BACKEND}/pay', body: '${input}', commit: true}
output: {approved: true}
";

const DECIDE: &str = "
route: POST /decisions
input: {number: string, approved: boolean}
steps:
  send: {signal: {flow: expense, key: '${input.number}', name: decision}, with: {approved: '${input.approved}'}}
output: {sent: true}
";

const TICK: &str = "
schedule: {every: 2s, overlap: allow, missed: all}
steps:
  tick: {post: '${env.BACKEND}/tick', body: {at: '${run.scheduled_at}', since: '${run.last_success_at}'}, retry: 2}
output: {}
";

/// The path and the body of each call that the backend has had.
type Calls = watch::Receiver<Vec<(String, Value)>>;

async fn workdir_with_backend(files: &[(&str, &str)]) -> (Workdir, Calls) {
    let (calls, received) = watch::channel(Vec::new());
    let answer = async |State(calls): State<Arc<watch::Sender<Vec<_>>>>,
                        Path(path): Path<String>,
                        Json(body): Json<Value>| {
        calls.send_modify(|calls| calls.push((path, body)));
        Json(json!({}))
    };
    let url = serve(Router::new().route("/{path}", routing::post(answer)).with_state(Arc::new(calls))).await;
    (Workdir::with(files).env("BACKEND", &url).env("STEPWEAVE_STORE_KEY", &"k".repeat(32)), received)
}

fn post(client: &Client, url: String, body: &Value) -> RequestBuilder {
    client.post(url).header("content-type", "application/json").body(body.to_string())
}

#[tokio::test]
#[ignore = "needs the program `temporal`"]
async fn an_approval_outlasts_the_server_that_took_it_and_each_sender_is_told_the_truth() {
    let (client, mut temporal) = (client(), Temporal::stopped().await);
    temporal.start().await;
    let (workdir, calls) = workdir_with_backend(&[("expense.yaml", EXPENSE), ("decide.yaml", DECIDE)]).await;
    let mut first = temporal.serve(&workdir);
    let url = first.url().await;
    let claim = |number, amount| {
        post(&client, format!("{url}/expenses"), &json!({"number": number, "amount": amount}))
    };
    assert_eq!(ask(claim("small", 20)).await, (200, json!({"approved": true})));
    let mut locations = Vec::new();
    for number in ["yes", "no"] {
        let answer = claim(number, 500).send().await.unwrap();
        assert_eq!(answer.status(), 202);
        locations.push(answer.headers()["location"].to_str().unwrap().to_owned());
    }
    first.child.kill().await.unwrap();

    let second = temporal.serve(&workdir);
    let url = second.url().await;
    let decide = async |number: &str, approved: bool| {
        ask(post(&client, format!("{url}/decisions"), &json!({"number": number, "approved": approved})))
            .await
            .0
    };
    for (location, (number, approved)) in locations.iter().zip([("yes", true), ("no", false)]) {
        let run = async || ask(client.get(format!("{url}{location}"))).await.1;
        assert_eq!(run().await["status"], "waiting");
        assert_eq!(decide(number, approved).await, 200);
        eventually(async || run().await["status"] == "succeeded").await;
        assert_eq!(run().await["output"], json!({"approved": approved}));
    }
    let answers = [
        decide("yes", true).await,
        decide("yes", false).await,
        decide("small", true).await,
        decide("none", true).await,
    ];
    assert_eq!(answers, [200, 409, 410, 404]);
    assert_eq!(Vec::from_iter(calls.borrow().iter().map(|(path, _)| path.clone())), ["ask", "ask", "pay"]);
}

#[tokio::test]
#[ignore = "needs the program `temporal`"]
async fn two_servers_run_each_tick_once_and_one_goes_on_alone() {
    let mut temporal = Temporal::stopped().await;
    temporal.start().await;
    let (workdir, mut calls) = workdir_with_backend(&[("tick.yaml", TICK)]).await;
    let mut servers = [temporal.serve(&workdir), temporal.serve(&workdir)];
    soon(calls.wait_for(|calls| calls.len() >= 3)).await.unwrap();
    send("-TERM", &servers[0].child);
    assert_eq!(servers[0].exit_code().await, Some(0));
    let so_far = calls.borrow().len();
    let calls = soon(calls.wait_for(|calls| calls.len() >= so_far + 2)).await.unwrap().clone();

    let ticks = BTreeSet::from_iter(calls.iter().map(|(_, body)| body["at"].as_str().unwrap()));
    assert_eq!(ticks.len(), calls.len(), "{calls:?}");
    assert_eq!(calls[0].1["since"], Value::Null);
    assert!(calls.iter().any(|(_, body)| body["since"].is_string()), "{calls:?}");
}
