//! Runs that wait: what their callers are told, and how signals and operators reach them.

use serde_json::json;

use crate::support::*;

const APPROVAL: (&str, &str) = (
    "approval.yaml",
    "
route: POST /expenses
key: ${input.number}
input: {number: string}
sequential: true
steps:
  hold: {call: work, with: hold, undo: {call: work, with: release}}
  decision: {wait: {signal: decision}, timeout: 3d}
  pay: {call: work, with: pay}
output: ${steps.decision}
",
);
const DECIDE: (&str, &str) = (
    "decide.yaml",
    "
route: POST /expenses/{number}/decision
input: {number: string, approved: boolean}
steps:
  send: {signal: {flow: approval, key: '${input.number}', name: decision}, with: '${input.approved}'}
output: {}
",
);

/// Returns the id of a run that is waiting.
async fn submit(served: &Served, number: &str) -> String {
    let answer = served.request(&format!("POST /expenses?number={number}")).ask().await;
    let id = answer.json["id"].as_str().unwrap_or_else(|| panic!("{answer:?}")).to_owned();
    assert_eq!((answer.status, answer.header("location")), (202, &*format!("/runs/{id}")));
    id
}

async fn decide(served: &Served, number: &str, approved: bool) -> Answer {
    served.request(&format!("POST /expenses/{number}/decision?approved={approved}")).ask().await
}

#[tokio::test]
async fn a_caller_gets_202_once_its_run_waits_and_so_does_a_repeat() {
    let site = Site::with(&[APPROVAL, DECIDE]);
    let served = site.start().await;
    let id = submit(&served, "e1").await;
    assert_eq!(submit(&served, "e1").await, id);
    let status = served.request(&format!("GET /runs/{id}")).ask().await;
    assert_eq!(status.json, json!({"id": id, "flow": "approval", "status": "waiting"}));
    let listed = served.admin("GET /api/stored?status=waiting").ask().await.json;
    assert_eq!(listed["runs"][0]["waiting"]["signals"], json!(["decision"]));
    for page in ["/".into(), "/flows/approval".into(), format!("/runs/{id}")] {
        let text = served.admin(&format!("GET {page}")).ask().await.text;
        assert!(text.contains("<bdi>decision</bdi></code>; it wakes"), "{page}");
    }

    served.server.shutdown(TIMEOUT).await;
    let served = site.start().await;
    assert_eq!(decide(&served, "e1", true).await.status, 200);
    assert_eq!(served.ended(&id).await["output"], true);
    let repeat = served.request("POST /expenses?number=e1").ask().await;
    assert_eq!((repeat.status, repeat.json), (200, json!(true)));
    assert_eq!((site.backend.begun("hold"), site.backend.begun("pay")), (1, 1));
}

#[tokio::test]
async fn a_flow_that_waits_is_stored_and_a_short_wait_is_answered_in_full() {
    let site = Site::with(&[
        ("short.yaml", "{steps: {a: {wait: 10ms}}, output: done}"),
        ("long.yaml", "{steps: {a: {wait: 1h}}, output: done}"),
    ]);
    let served = site.start().await;
    assert_eq!(served.request("POST /flows/short").ask().await.json, "done");
    assert_eq!(served.request("POST /flows/long").ask().await.status, 202);
    let listed = served.admin("GET /api/stored").ask().await.json;
    assert_eq!([&listed["runs"][0]["status"], &listed["runs"][1]["status"]], ["waiting", "succeeded"]);
}

#[tokio::test]
async fn the_sender_of_a_signal_is_told_what_became_of_it() {
    let site = Site::with(&[APPROVAL, DECIDE]);
    let served = site.start().await;
    decide(&served, "unknown", true).await.is_problem(404, "failed", "");
    let id = submit(&served, "e1").await;
    assert_eq!(decide(&served, "e1", false).await.status, 200);
    served.ended(&id).await;
    assert_eq!(decide(&served, "e1", false).await.status, 200);
    let conflict = decide(&served, "e1", true).await;
    conflict.is_problem(409, "failed", "");
    assert!(!conflict.text.contains(&id), "a run's id lets its holder read the run");

    let id = submit(&served, "e2").await;
    assert_eq!(served.admin(&format!("POST /api/stored/{id}/cancel")).ask().await.status, 202);
    assert_eq!(served.ended(&id).await["status"], "cancelled");
    decide(&served, "e2", true).await.is_problem(410, "failed", "");
    assert_eq!((site.backend.begun("release"), site.backend.begun("pay")), (1, 1));
    let document = served.admin("GET /openapi.json").ask().await.json;
    assert!(document["paths"]["/expenses/{number}/decision"]["post"]["responses"]["410"].is_object());
}

#[tokio::test]
async fn an_operator_sends_a_signal_and_a_bad_one_changes_nothing() {
    let site = Site::with(&[APPROVAL]);
    let served = site.start().await;
    let id = submit(&served, "e1").await;
    let send = async |query: &str, body: String| {
        served.admin(&format!("POST /api/stored/{id}/signal?{query}")).body(body).ask().await
    };
    send("", "1".into()).await.is_problem(400, "invalid", "name");
    send("name=decison", "1".into()).await.is_problem(400, "invalid", "decison");
    send("name=decision", "yes".into()).await.is_problem(400, "invalid", "JSON");
    send("name=decision", format!("\"{}\"", "x".repeat(300_000))).await.is_problem(413, "invalid", "256");
    assert_eq!(
        served.request(&format!("POST /api/stored/{id}/signal?name=decision")).ask().await.status,
        404
    );

    assert_eq!(send("name=decision", "19.90".into()).await.status, 204);
    served.ended(&id).await;
    assert!(served.request(&format!("GET /runs/{id}")).ask().await.text.contains(r#""output":19.90"#));
    send("name=decision", "20".into()).await.is_problem(409, "invalid", "");
}

#[tokio::test]
async fn waiting_runs_take_no_place_from_new_ones() {
    let site = Site::with(&[APPROVAL]);
    let served = Served::start(site.builder_with(site.store().in_flight(1).backlog(0)).max_requests(2)).await;
    for number in 0..10 {
        submit(&served, &number.to_string()).await;
    }
    assert_eq!(site.backend.begun("hold"), 10);
}

#[tokio::test]
async fn a_caller_is_not_kept_waiting_while_an_undo_waits_for_its_backend() {
    let order = ORDER.1.replace("retry: 1", "retry: {attempts: unlimited, backoff: 10m, max_backoff: 10m}");
    let site = Site::with(&[("order.yaml", &order)]);
    let served = site.start().await;
    site.backend.fail("create", true);
    site.backend.fail("unlock", true);
    let answer = served.order().ask().await;
    assert_eq!((answer.status, site.backend.begun("unlock")), (202, 1), "{answer:?}");
    let run = served.request(&format!("GET {}", answer.header("location"))).ask().await;
    assert_eq!(run.json["status"], "waiting");
}

#[tokio::test]
async fn the_flows_address_has_no_route_of_its_own_for_signals() {
    let site = Site::with(&[APPROVAL]);
    let served = site.start().await;
    let id = submit(&served, "e1").await;
    for path in [format!("/runs/{id}/signal"), format!("/api/stored/{id}/signal")] {
        let answer = served.request(&format!("POST {path}?name=decision")).body("true").ask().await;
        assert_eq!(answer.status, 404, "{path}");
    }
    let paths = served.admin("GET /openapi.json").ask().await.json["paths"].take();
    assert_eq!(Vec::from_iter(paths.as_object().unwrap().keys()), ["/expenses", "/runs/{id}"]);
    assert_eq!(served.request(&format!("GET /runs/{id}")).ask().await.json["status"], "waiting");
}
