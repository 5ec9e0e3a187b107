//! An answer to a stored run says which run it was, and one to a stuck run does not invite another.

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;

use crate::support::*;

const RUN_ID: &str = "stepweave-run-id";

#[tokio::test]
async fn every_answer_about_a_stored_run_has_its_id() {
    let empty = "{response: {status: 204, headers: {stepweave-run-id: other}}, output: {}}";
    let site = Site::with(&[ORDER, QUICK, ("empty.yaml", empty)]);
    let served = site.start().await;
    let newest = async || served.admin("GET /api/stored").ask().await.json["runs"][0]["id"].take();
    let keyed = |key| served.order().header("idempotency-key", key);
    for (request, fails, status) in [
        (keyed("a"), false, 200),
        (keyed("a"), false, 200),
        (keyed("a").header("prefer", "respond-async"), false, 202),
        (keyed("b"), true, 502),
        (keyed("b"), false, 502),
        (served.request("POST /flows/empty").header("idempotency-key", "c"), false, 204),
    ] {
        site.backend.fail("create", fails);
        let answer = request.ask().await;
        assert_eq!((answer.status, answer.headers.get_all(RUN_ID).iter().count()), (status, 1), "{answer:?}");
        let id = answer.header(RUN_ID);
        assert_eq!(newest().await, id);
        assert_eq!(served.request(&format!("GET /runs/{id}")).ask().await.header(RUN_ID), id);
    }
    // The run that holds the key may be somebody else's.
    let refused = keyed("a").body(r#"{"sku": "mug"}"#).ask().await;
    assert_eq!((refused.status, refused.header(RUN_ID)), (422, ""));
    assert_eq!(served.request("GET /quick").ask().await.header(RUN_ID), "");
}

#[tokio::test]
async fn the_answer_to_a_stuck_run_says_where_to_look_and_invites_no_other_request() {
    let reply = async |Path(status): Path<u16>| {
        (StatusCode::from_u16(status).unwrap(), [("retry-after", "7"), ("location", "/elsewhere")])
    };
    let url = serve(Router::new().route("/{status}", axum::routing::get(reply))).await;
    let passed_on = |status| format!("{{get: '{url}/{status}', pass_status: [{status}]}}");
    for (step, status) in [
        ("{call: work, with: broken}".into(), 502),
        ("{call: work, with: hung, timeout: 1ms}".into(), 502),
        ("{fail: {status: 504, message: Try again}}".into(), 502),
        ("{fail: {status: 409, message: Sold out.}}".into(), 409),
        (passed_on(307), 502),
        (passed_on(401), 502),
        (passed_on(413), 413),
    ] {
        let flow =
            format!("{{sequential: true, steps: {{a: {{value: 1, commit: true}}, b: {step}}}, output: 1}}");
        let site = Site::with(&[("f.yaml", &flow)]);
        site.backend.fail("broken", true);
        site.backend.hold("hung", true);
        let served = site.start().await;
        let request = || served.request("POST /flows/f").header("idempotency-key", "k");
        let first = request().ask().await;
        let id = first.header(RUN_ID);
        for answer in [&first, &request().ask().await] {
            let found = (answer.status, answer.header("retry-after"), answer.header("location"));
            assert_eq!(found, (status, "", &*format!("/runs/{id}")), "{step}");
            let detail = answer.json["detail"].as_str().unwrap();
            assert!(detail.contains("is stuck") && detail.contains("do not repeat"), "{detail}");
            assert!(detail.contains(&format!("runs show {id}")), "{detail}");
            assert!(
                !["again", "internal", "127.0.0.1", ".."].iter().any(|text| detail.contains(text)),
                "{detail}"
            );
        }
        served.admin(&format!("POST /api/stored/{id}/discard")).ask().await;
        let closed = request().ask().await;
        assert!(closed.status == status && closed.text.contains("do not repeat"), "{closed:?}");
    }
}
