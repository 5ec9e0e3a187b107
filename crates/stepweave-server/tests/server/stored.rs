//! Runs that are in the background, have a key, or have something to undo.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_background_run_is_accepted_at_once_and_asked_about_later() {
    let always = ("always.yaml", "{background: true, steps: {a: {value: 1}}, output: {a: '${steps.a}'}}");
    let site = Site::with(&[ORDER, always]);
    let served = site.start().await;
    site.backend.hold("create", true);
    let accepted = served.order().header("prefer", "wait=5, Respond-Async").ask().await;
    let id = accepted.json["id"].as_str().unwrap();
    assert_eq!((accepted.status, accepted.header("location")), (202, &*format!("/runs/{id}")));
    site.backend.until_running("create", 1).await;
    let running = served.request(&format!("GET /runs/{id}")).ask().await;
    assert_eq!(running.json, json!({"id": id, "flow": "order", "status": "running"}));
    site.backend.hold("create", false);
    assert_eq!(served.ended(id).await["output"], json!({"sku": "teapot", "order": 1}));

    let unasked = served.request("POST /flows/always").ask().await;
    assert_eq!(unasked.status, 202);
    assert_eq!(served.ended(unasked.json["id"].as_str().unwrap()).await["output"], json!({"a": 1}));
    served.request("POST /flows/always").body(r#"{"x": 1}"#).ask().await.is_problem(400, "invalid", "`x`");
    served.request(&format!("GET /runs/{}", "a".repeat(32))).ask().await.is_problem(404, "invalid", "");
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_requests_with_one_key_are_one_run_with_twenty_equal_answers() {
    let site = Site::with(&[ORDER]);
    let served = site.start().await;
    let order = || served.order().header("idempotency-key", "cart-1");
    for answer in join_all((0..20).map(|_| order().ask())).await {
        assert_eq!((answer.status, answer.json), (200, json!({"sku": "teapot", "order": 1})));
    }
    order().body(r#"{"sku": "mug"}"#).ask().await.is_problem(422, "invalid", "another input");
    order().header("idempotency-key", "cart-2").ask().await.is_problem(400, "invalid", "more than once");
    served.order().header("idempotency-key", "k".repeat(256)).ask().await.is_problem(400, "invalid", "255");
    assert_eq!(site.backend.begun("lock"), 1);
}

#[tokio::test]
async fn a_run_with_an_undo_goes_on_when_its_caller_leaves() {
    let site = Site::with(&[ORDER]);
    let served = site.start().await;
    site.backend.hold("create", true);
    let caller = served.order().begin();
    site.backend.until_running("create", 1).await;
    caller.abort();
    eventually(async || served.admin("GET /").ask().await.text.contains("0 of 1024 in flight")).await;
    site.backend.hold("create", false);
    let listed = served.admin("GET /api/stored").ask().await.json;
    assert_eq!(served.ended(listed["runs"][0]["id"].as_str().unwrap()).await["status"], "succeeded");
    assert_eq!(site.backend.begun("unlock"), 0);
}

#[tokio::test]
async fn a_queued_run_whose_caller_has_left_does_not_begin_unless_it_has_a_key() {
    let site = Site::with(&[ORDER]);
    let served = Served::start(site.builder_with(site.store().in_flight(1))).await;
    let count = async |status| {
        served.admin(&format!("GET /api/stored?status={status}")).ask().await.json["runs"]
            .as_array()
            .unwrap()
            .len()
    };
    site.backend.hold("lock", true);
    served.order_in_background().await;
    let callers = [served.order().begin(), served.order().header("idempotency-key", "k").begin()];
    let patient = served.order().begin();
    eventually(async || count("queued").await == 3).await;
    callers.iter().for_each(tokio::task::JoinHandle::abort);
    eventually(async || count("queued").await == 2).await;
    site.backend.hold("lock", false);
    assert_eq!(patient.await.unwrap().status, 200);
    eventually(async || count("succeeded").await == 3).await;
    assert_eq!((count("queued").await, site.backend.begun("lock")), (0, 3));
}

#[tokio::test]
async fn a_run_goes_on_without_its_caller_if_it_has_a_commit_or_a_key() {
    for (commit, key) in [(true, None), (false, Some("k"))] {
        let steps = format!("{{a: {{call: work, with: a}}, b: {{call: work, with: b, commit: {commit}}}}}");
        let output = "output: {a: '${steps.a}', b: '${steps.b}'}";
        let site = Site::with(&[(
            "f.yaml",
            &format!("{{deadline: 1h, sequential: true, steps: {steps}, {output}}}"),
        )]);
        let served = site.start().await;
        site.backend.hold("a", true);
        let request = served.request("POST /flows/f");
        let caller =
            key.into_iter().fold(request, |request, key| request.header("idempotency-key", key)).begin();
        site.backend.until_running("a", 1).await;
        caller.abort();
        eventually(async || served.admin("GET /").ask().await.text.contains("0 of 1024 in flight")).await;
        site.backend.hold("a", false);
        let listed = served.admin("GET /api/stored").ask().await.json;
        let run = served.ended(listed["runs"][0]["id"].as_str().unwrap()).await;
        assert_eq!(run["output"], json!({"a": 1, "b": 1}), "{run}");
    }
}

#[tokio::test]
async fn a_background_run_that_fails_has_an_error_in_place_of_its_output() {
    let site = Site::with(&[ORDER]);
    let served = site.start().await;
    site.backend.fail("create", true);
    let run = served.ended(&served.order_in_background().await).await;
    assert_eq!(
        [&run["status"], &run["error"]["step"], &run["error"]["kind"]],
        ["failed", "create", "failed"]
    );
    assert_eq!(run.get("output"), None);
}

#[tokio::test]
async fn the_ids_of_like_runs_have_no_bit_in_common() {
    let site = Site::with(&[ORDER]);
    let served = site.start().await;
    let ids = join_all((0..64).map(|_| served.order_in_background())).await;
    let ids = ids.iter().map(|id| u128::from_str_radix(id, 16).unwrap());
    // A counter or a clock would leave its high bits alone. Chance does so once in 2^56 tries.
    assert_eq!(ids.fold((0, u128::MAX), |(any, all), id| (any | id, all & id)), (u128::MAX, 0));
}

#[tokio::test]
async fn an_operator_cancels_a_run_and_retries_it_when_it_is_stuck() {
    let site = Site::with(&[ORDER]);
    let served = site.start().await;
    site.backend.hold("create", true);
    site.backend.fail("unlock", true);
    let id = served.order_in_background().await;
    let tell = async |verb| served.admin(&format!("POST /api/stored/{id}/{verb}")).ask().await;
    site.backend.until_running("create", 1).await;
    tell("retry").await.is_problem(409, "invalid", "not stuck");
    assert_eq!(tell("cancel").await.status, 202);
    let stuck = served.ended(&id).await;
    assert!(stuck["status"] == "stuck" && !stuck.to_string().contains("internal"), "{stuck}");
    let listed = served.admin("GET /api/stored?status=stuck&flow=order").ask().await.json;
    assert!(listed["runs"][0]["error"]["message"].as_str().unwrap().contains("db.internal"));

    site.backend.fail("unlock", false);
    assert_eq!(tell("retry").await.status, 202);
    assert_eq!(served.ended(&id).await["status"], "cancelled");
    tell("cancel").await.is_problem(409, "invalid", "has ended already");
    let report = served.admin(&format!("GET /api/runs/{id}")).ask().await.json;
    assert_eq!(report["steps"][0]["undo"], "done");
}

#[tokio::test]
async fn past_the_backlog_a_run_is_refused() {
    let site = Site::with(&[ORDER]);
    let served = Served::start(site.builder_with(site.store().in_flight(1).backlog(1))).await;
    site.backend.hold("lock", true);
    served.order_in_background().await;
    let queued = served.order_in_background().await;
    assert_eq!(served.request(&format!("GET /runs/{queued}")).ask().await.json["status"], "queued");
    let refused = served.order().ask().await;
    refused.is_problem(503, "rejected", "too many runs");
    assert_eq!(refused.header("retry-after"), "1");
}

#[tokio::test]
async fn a_key_outlasts_a_changed_default_but_never_gives_away_what_was_made_of_a_header() {
    let flow = |size| {
        let who = "{value: \"${request.headers[?'X-User'].orValue('')}\"}";
        format!(
            "{{input: {{size: {{type: integer, default: {size}}}}}, steps: {{who: {who}}}, output: {{size: '${{input.size}}'}}}}"
        )
    };
    let site = Site::with(&[("f.yaml", &flow(1))]);
    let served = site.start().await;
    let of = |user| served.request("POST /flows/f").header("idempotency-key", "k").header("x-user", user);
    assert_eq!(of("ann").ask().await.json["size"], 1);
    site.write("f.yaml", &flow(2));
    served.server.reload().await.unwrap();
    assert_eq!(of("ann").header("user-agent", "another").ask().await.json["size"], 1);
    of("bob").ask().await.is_problem(422, "invalid", "`x-user`");
}

#[tokio::test]
async fn the_deepest_input_can_be_stored_inside_an_output() {
    let flow = "{input: {l: list}, steps: {a: {value: {b: '${input}'}}}, output: {a: '${steps.a}'}}";
    let site = Site::with(&[("f.yaml", flow)]);
    let (served, deep) = (site.start().await, "[".repeat(127) + &"]".repeat(127));
    let request =
        served.request("POST /flows/f").header("idempotency-key", "k").body(format!("{{\"l\":{deep}}}"));
    assert_eq!(request.ask().await.text, format!(r#"{{"a":{{"b":{{"l":{deep}}}}}}}"#));
}

#[tokio::test]
async fn the_headers_that_count_as_input_are_those_that_a_flow_could_read() {
    for (reads, with_another_tenant) in [
        ("request.headers['x-user'] + input.tenant", 200),
        ("has(request.headers.tenant) ? request.headers['x-user'] : ''", 422),
        ("request.headers", 422),
    ] {
        let flow = format!("{{input: {{tenant: string}}, output: \"${{{reads}}}\"}}");
        let site = Site::with(&[("f.yaml", &flow)]);
        let served = site.start().await;
        let mut statuses = Vec::new();
        for (user, tenant, date) in
            [("ann", "n", "1"), ("ann", "n", "2"), ("bob", "n", "1"), ("ann", "s", "1")]
        {
            let request = served.request("POST /flows/f?tenant=t").header("idempotency-key", "k");
            statuses.push(
                request
                    .header("x-user", user)
                    .header("tenant", tenant)
                    .header("date", date)
                    .ask()
                    .await
                    .status,
            );
        }
        assert_eq!(statuses, [200, 200, 422, with_another_tenant], "{reads}");
    }
}
