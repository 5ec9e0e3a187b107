//! The admin API's routes that find stored runs, show them and act on them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use stepweave_durable::unstable::testing::{CommitHook, with_commit_hook};

use crate::support::*;

const PAYMENT: (&str, &str) = (
    "payment.yaml",
    "
sequential: true
steps:
  lock: {call: work, with: lock, undo: {call: work, with: unlock}}
  pay: {call: work, with: pay, commit: true}
output: ${steps.pay}
",
);
const APPROVAL: (&str, &str) = (
    "approval.yaml",
    "{steps: {decision: {wait: {signal: decision}, timeout: 3d}}, output: '${steps.decision}'}",
);

async fn start(served: &Served, flow: &str, key: &str) -> String {
    let request = served.request(&format!("POST /flows/{flow}")).header("idempotency-key", key);
    request.header("x-request-id", format!("request-{key}")).ask().await.header("stepweave-run-id").into()
}

async fn stuck_payment(site: &Site, served: &Served, key: &str) -> String {
    site.backend.fail("pay", true);
    let id = start(served, "payment", key).await;
    site.backend.fail("pay", false);
    id
}

async fn get(served: &Served, rest: &str) -> Answer {
    served.admin(&format!("GET /api/stored{rest}")).ask().await
}

async fn post(served: &Served, rest: &str, body: &str) -> Answer {
    served.admin(&format!("POST /api/stored{rest}")).body(body.to_owned()).ask().await
}

fn each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[tokio::test]
async fn runs_are_found_by_each_filter_and_counted_across_pages() {
    let site = Site::with(&[PAYMENT, APPROVAL]);
    let served = site.start().await;
    let first = start(&served, "payment", "a").await;
    start(&served, "payment", "b+c").await;
    start(&served, "approval", "d").await;
    for (query, keys) in [
        ("key=b%2Bc", &["b+c"][..]),
        ("key=b", &[]),
        ("request_id=request-a", &["a"]),
        (&format!("id={}", first[..12].to_uppercase()), &["a"]),
        (&format!("q={}", &first[..12]), &["a"]),
        ("q=request-d", &["d"]),
        ("flow=payment&status=succeeded&since=1h", &["b+c", "a"]),
        ("since=2020-01-01&until=2200-01-01T00:00:00%2B02:00", &["d", "b+c", "a"]),
        ("since=1900-01-01T00:00:00+02:00&until=9999-12-31", &["d", "b+c", "a"]),
        ("until=1h", &[]),
        ("until=100000years", &[]),
        ("since=2200-01-01", &[]),
        ("due_by=2200-01-01", &["d"]),
        ("due_by=1m", &[]),
    ] {
        let found = get(&served, &format!("?{query}")).await;
        assert_eq!(found.status, 200, "{query}: {found:?}");
        assert_eq!(
            (json!(each(&found.json["runs"], "key")), &found.json["count"]),
            (json!(keys), &json!(keys.len())),
            "{query}"
        );
    }
    let page = get(&served, "?limit=2").await.json;
    let rest = get(&served, &format!("?limit=2&after={}", page["next"].as_str().unwrap())).await.json;
    assert_eq!([&page["count"], &rest["count"], &rest["next"]], [&json!(3), &json!(3), &Value::Null]);
    assert_eq!(each(&rest["runs"], "request_id"), ["request-a"]);
}

#[tokio::test]
async fn a_filter_that_cannot_be_meant_is_refused_and_nothing_is_done() {
    let site = Site::with(&[PAYMENT]);
    let served = site.start().await;
    let id = stuck_payment(&site, &served, "a").await;
    for (query, words) in [
        ("kye=a", "no parameter `kye`"),
        ("key=a&key=b", "more than once"),
        ("key=", "`key` is empty"),
        ("q=", "`q` is empty"),
        ("id=xyz", "hexadecimal"),
        ("status=stuk", "stuck"),
        ("since=yesterday", "`since` is not a time"),
        ("until=2026-03-01T09:30:00", "with its zone"),
        ("since=2026-02-30", "`since` is not a time"),
        ("limit=-1", "`limit`"),
    ] {
        get(&served, &format!("?{query}")).await.is_problem(400, "invalid", words);
        post(&served, &format!("/discard?{query}"), "").await.is_problem(400, "invalid", words);
    }
    for rest in ["/discard", "/discard?all=false", "/discard/preview"] {
        post(&served, rest, "").await.is_problem(400, "invalid", "give a filter");
    }
    post(&served, "/discard?all=true", r#"{"runs": []}"#).await.is_problem(400, "invalid", "not both");
    post(&served, &format!("/{id}/discard?dry_run=true"), "").await.is_problem(400, "invalid", "`dry_run`");
    for (query, body, words) in [
        ("step=pay", "1", "`applied=true`"),
        ("applied=false", "", "`step`"),
        ("step=pay&applied=true", "", "the step's value"),
        ("step=pay&applied=false", "1", "no body"),
    ] {
        post(&served, &format!("/{id}/resolve?{query}"), body).await.is_problem(400, "invalid", words);
    }
    let run = get(&served, &format!("/{id}")).await.json;
    assert_eq!([&run["status"], &run["actions"]], [&json!("stuck"), &json!([])]);
}

#[tokio::test]
async fn a_run_that_has_not_ended_is_shown_with_its_progress_and_then_with_its_actions() {
    let site = Site::with(&[APPROVAL]);
    let served = site.start().await;
    let id = start(&served, "approval", "a").await;
    assert_eq!(post(&served, &format!("/{id}/signal/preview?name=decision"), "7").await.status, 200);
    let run = get(&served, &format!("/{id}")).await.json;
    assert_eq!([&run["status"], &run["report"]["status"]], ["waiting", "running"]);
    assert_eq!(each(&run["progress"]["steps"], "signal"), ["decision"]);
    assert!(run["possible_actions"].as_array().unwrap().contains(&json!("cancel")), "{run}");

    assert_eq!(post(&served, &format!("/{id}/signal?name=decision"), "8").await.status, 204);
    assert_eq!(served.ended(&id).await["output"], 8);
    let run = get(&served, &format!("/{id}")).await.json;
    assert_eq!((each(&run["actions"], "kind"), &run["progress"]), (vec![json!("signal")], &Value::Null));
}

#[tokio::test]
async fn a_payment_of_unknown_outcome_is_resolved_either_way_and_never_sent_again() {
    let site = Site::with(&[PAYMENT]);
    let served = site.start().await;
    let (paid, unpaid) = (stuck_payment(&site, &served, "a").await, stuck_payment(&site, &served, "b").await);
    assert_eq!(
        each(&get(&served, &format!("/{paid}")).await.json["progress"]["in_doubt"], "resolve_as"),
        ["pay"]
    );
    let resolve = format!("/{paid}/resolve?step=pay&applied=true");
    assert_eq!(post(&served, &resolve, r#"{"amount": 19.90}"#).await.status, 202);
    assert_eq!(served.ended(&paid).await["status"], "succeeded");
    assert!(served.request(&format!("GET /runs/{paid}")).ask().await.text.contains("19.90"));
    assert_eq!(post(&served, &resolve, "1").await.status, 409);

    assert_eq!(post(&served, &format!("/{unpaid}/resolve?step=pay&applied=false"), "").await.status, 202);
    assert_eq!(served.ended(&unpaid).await["status"], "failed");
    assert_eq!((site.backend.begun("pay"), site.backend.begun("unlock")), (2, 1));
    assert_eq!(served.admin("GET /api/runs?status=stuck").ask().await.json["runs"], json!([]));
}

#[tokio::test]
async fn a_preview_that_is_sent_back_acts_on_just_its_runs() {
    let site = Site::with(&[PAYMENT]);
    let served = site.start().await;
    let (kept, discarded) =
        (stuck_payment(&site, &served, "a").await, stuck_payment(&site, &served, "b").await);
    let preview = post(&served, "/retry/preview?flow=payment&resend=true", "").await;
    assert_eq!((&preview.json["count"], site.backend.begun("pay")), (&json!(2), 2));
    let later = stuck_payment(&site, &served, "c").await;
    assert_eq!(post(&served, "/discard?key=b", "").await.json["count"], 1);

    let result = post(&served, "/retry", &preview.text).await.json;
    assert_eq!(
        [each(&result["runs"], "id"), each(&result["refused"], "id")],
        [[json!(kept)], [json!(discarded)]]
    );
    assert_eq!(served.ended(&kept).await["status"], "succeeded");
    assert_eq!(each(&served.admin("GET /api/runs?status=stuck").ask().await.json["runs"], "run_id"), [later]);
}

#[tokio::test]
async fn a_retry_by_filter_resends_a_write_in_doubt_only_when_asked_to() {
    let site = Site::with(&[PAYMENT]);
    let served = site.start().await;
    let id = stuck_payment(&site, &served, "a").await;
    for path in ["/retry?flow=payment", "/retry?all=true&resend=false", "/retry/preview?key=a"] {
        let answer = post(&served, path, "").await;
        let refused = &answer.json["refused"][0];
        assert_eq!(
            [&answer.json["count"], &refused["id"], &refused["needs_resend"]],
            [&json!(0), &json!(id), &json!(true)],
            "{path}"
        );
        assert_eq!(post(&served, "/retry", &answer.text).await.json["count"], 0, "{path}");
    }
    let preview = post(&served, "/retry/preview?key=a&resend=true", "").await;
    post(&served, "/retry?resend=false", &preview.text).await.is_problem(
        400,
        "invalid",
        "`resend` goes with",
    );
    post(&served, "/discard?key=a&resend=true", "").await.is_problem(400, "invalid", "no parameter `resend`");
    assert_eq!(site.backend.begun("pay"), 1);

    assert_eq!(post(&served, "/retry?flow=payment&resend=true", "").await.json["count"], 1);
    assert_eq!(served.ended(&id).await["status"], "succeeded");
    assert_eq!(site.backend.begun("pay"), 2);
}

#[tokio::test]
async fn an_unsafe_resend_is_found_behind_more_safe_ones_than_a_progress_lists() {
    let flow = "
steps:
  pay: {call: work, with: pay, commit: true}
  notes: {after: [pay], for_each: '${range(101)}', concurrency: 101, call: work, with: note, read_only: false, retry: 2}
  ship: {after: [pay], for_each: [1], call: work, with: ship, read_only: false}
output: {}";
    let site = Site::with(&[("payment.yaml", flow)]);
    let served = site.start().await;
    for job in ["ship", "note"] {
        site.backend.hold(job, true);
        site.backend.fail(job, true);
    }
    let fail_together = async {
        site.backend.until_running("note", 101).await;
        site.backend.until_running("ship", 1).await;
        site.backend.hold("ship", false);
        site.backend.hold("note", false);
    };
    let (id, ()) = tokio::join!(start(&served, "payment", "a"), fail_together);
    let progress = get(&served, &format!("/{id}")).await.json["progress"].take();
    assert!(!each(&progress["in_doubt"], "step").contains(&json!("ship/0")), "{progress}");

    let preview = post(&served, &format!("/{id}/retry/preview"), "").await.json;
    assert_eq!(each(&preview["unsafe_resends"], "step"), ["ship/0"]);
    assert_eq!(post(&served, "/retry?all=true", "").await.json["count"], 0);
}

#[tokio::test]
async fn every_route_needs_the_token_and_refuses_other_sites() {
    let site = Site::with(&[PAYMENT]);
    let served = Served::start(site.builder().admin_token("back")).await;
    let id = stuck_payment(&site, &served, "a").await;
    let singles = ["retry", "cancel", "discard", "signal", "resolve"].map(|action| format!("{id}/{action}"));
    for path in singles.iter().map(String::as_str).chain(["retry", "cancel", "discard"]) {
        for suffix in ["", "/preview"] {
            let request = || served.admin(&format!("POST /api/stored/{path}{suffix}"));
            assert_eq!(request().ask().await.status, 401, "{path}{suffix}");
            let forged = request().bearer_auth("back").header("sec-fetch-site", "cross-site");
            forged.ask().await.is_problem(403, "invalid", "another site");
        }
    }
    for path in ["schedules", &format!("stored/{id}")] {
        assert_eq!(served.admin(&format!("GET /api/{path}")).ask().await.status, 401);
    }
}

struct ReadOnly(Arc<AtomicBool>);

impl CommitHook for ReadOnly {
    fn before(&mut self) -> Option<String> {
        Some(format!("PRAGMA query_only = {}", self.0.load(Ordering::SeqCst)))
    }
}

#[tokio::test]
async fn an_operator_is_told_why_the_store_fails_and_a_caller_is_not() {
    let (site, is_read_only) = (Site::with(&[PAYMENT]), Arc::<AtomicBool>::default());
    let store = with_commit_hook(site.store(), ReadOnly(Arc::clone(&is_read_only)));
    let served = Served::start(site.builder_with(store)).await;
    let id = stuck_payment(&site, &served, "a").await;

    is_read_only.store(true, Ordering::SeqCst);
    post(&served, &format!("/{id}/discard"), "").await.is_problem(503, "rejected", "readonly database");
    let refused = served.request("POST /flows/payment").ask().await;
    assert_eq!((refused.status, refused.text.contains("readonly")), (503, false));
    is_read_only.store(false, Ordering::SeqCst);
    assert_eq!(get(&served, &format!("/{id}")).await.json["status"], "stuck");
}
