//! A step's `cache`: what its key holds, and which replies are shared.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use http::HeaderMap;
use serde_json::json;
use stepweave::{CacheUse, Status};
use stepweave_file::unstable::tooling::review;
use stepweave_file::{FlowFile, Limits, RequestHeaders};

use crate::auth::skip;
use crate::backend::*;
use crate::flow_tests::{passes, refuses};
use crate::{folder, result};

/// Answers with the number of the request, from 1.
async fn counting(answer: fn(usize) -> Vec<u8>) -> Backend {
    let count = Arc::new(AtomicUsize::new(0));
    Backend::start(move |_| answer(count.fetch_add(1, Ordering::SeqCst) + 1)).await
}

fn number(number: usize) -> Vec<u8> {
    json(200, &number.to_string())
}

fn flow_of(step: &str) -> String {
    format!("input: {{id: {{type: integer, default: 1}}}}\nsteps: {{a: {{{step}}}}}\noutput: ${{steps.a}}")
}

async fn run(flow: &FlowFile, id: u32, headers: &[(&'static str, &[u8])]) -> String {
    let headers = headers.iter().map(|&(name, value)| (name.parse().unwrap(), value.try_into().unwrap()));
    let options = RequestHeaders::from(HeaderMap::from_iter(headers)).into_options();
    result(&flow.run_with(&json!({"id": id}), options).unwrap().await)
}

#[tokio::test]
async fn equal_requests_are_one_call_in_all_of_a_loaders_files() {
    let backend = counting(number).await;
    let mut loader = backend.loader();
    let mut load = |step| loader.load_text("flow.yaml", &flow_of(step)).unwrap();
    let first = load("get: '${env.URL}/a', cache: 1m");
    let second = load("get: '${env.URL}/a', cache: {ttl: 1h}, timeout: 20s, retry: 2");
    let runs = join_all((0..100).map(|index| [&first, &second][index % 2].run(&()).unwrap())).await;
    assert!(runs.iter().all(|run| result(run) == "1"));
    let count = |usage| runs.iter().filter(|run| run.report().steps[0].cache == Some(usage)).count();
    assert_eq!((count(CacheUse::Miss), count(CacheUse::Shared) + count(CacheUse::Hit)), (1, 99));
    skip(60).await;
    assert_eq!([run(&second, 1, &[]).await, run(&first, 1, &[]).await], ["1", "2"]);
    assert_eq!(run(&load("get: '${env.URL}/a', cache: 1h, read_as: text"), 1, &[]).await, "\"3\"");
}

#[tokio::test]
async fn any_part_of_a_request_makes_another_key() {
    for step in [
        "get: '${env.URL}/${input.id}'",
        "get: '${env.URL}', query: {id: '${input.id}'}",
        "get: '${env.URL}', headers: {x-user: '${input.id}'}",
        "get: '${env.URL}', headers: {x-request-context: 'user=${input.id}'}",
        "get: '${env.URL}', headers: {b3: '${input.id}'}",
        "get: '${env.URL}', link: \"${'/?a=' + string(input.id)}\"",
        "post: '${env.URL}', read_only: true, body: {id: '${input.id}'}",
        "post: '${env.URL}', read_only: true, multipart: {id: '${input.id}'}",
        "get: '${env.URL}', fail_when: '${reply != input.id}'",
    ] {
        let backend = counting(number).await;
        let flow = backend.loader().load_text("flow.yaml", &flow_of(&format!("cache: 1h, {step}"))).unwrap();
        let outputs = [run(&flow, 1, &[]).await, run(&flow, 2, &[]).await, run(&flow, 1, &[]).await];
        assert_eq!(outputs, ["1", "2", "1"], "{step}");
    }
}

#[tokio::test]
async fn no_caller_gets_anothers_reply_and_tracing_headers_do_not_count() {
    let backend = counting(number).await;
    let step = "get: '${env.URL}', cache: 1h, forward_headers: [authorization, cookie, baggage, x-request-context, b3]";
    let flow = backend.loader().load_text("flow.yaml", &flow_of(step)).unwrap();
    let callers: [&[(&str, &[u8])]; 7] = [
        &[],
        &[("authorization", b"Bearer ann")],
        &[("authorization", b"Bearer bob")],
        &[("cookie", b"Bearer ann")],
        &[("cookie", b"Bearer ann"), ("cookie", b"b=1")],
        &[("baggage", b"user=ann")],
        &[("x-request-context", b"user=ann")],
    ];
    let mut outputs = join_all(callers.map(|headers| run(&flow, 1, headers))).await;
    let again = run(&flow, 1, &[callers[1][0], ("b3", b"a-1"), ("x-request-id", b"r-1")]).await;
    assert_eq!(again, outputs[1]);
    outputs.sort();
    assert_eq!(outputs, ["1", "2", "3", "4", "5", "6", "7"]);
}

#[tokio::test]
async fn the_same_service_with_another_credential_shares_nothing() {
    let backend = counting(number).await;
    let services = "services: {shop: {url: '${env.URL}', auth: {bearer: '${env.TOKEN}'}}}\n";
    let (loader, text) =
        (backend.loader(), services.to_owned() + &flow_of("service: shop, get: /a, cache: 1h"));
    for (token, output) in [("of-ann", "1"), ("of-bob", "2"), ("of-ann", "1")] {
        let flow = loader.clone().env("TOKEN", token).load_text("flow.yaml", &text).unwrap();
        assert_eq!(run(&flow, 1, &[]).await, output);
    }
}

#[tokio::test]
async fn an_error_a_cookie_and_no_store_are_not_shared_even_in_flight() {
    let answers: [fn(usize) -> Vec<u8>; 4] = [
        |number| reply(200, "set-cookie: session=1", number.to_string()),
        |number| reply(200, "cache-control: max-age=5\ncache-control: private, No-Store", number.to_string()),
        |number| reply(500, "", number.to_string()),
        |number| reply(429, "", number.to_string()),
    ];
    for answer in answers {
        let backend = counting(answer).await;
        let step =
            "get: '${env.URL}', cache: {ttl: 1h, stale: 1h}, accept_status: 429, fallback: '${error.body}'";
        let flow = backend.loader().load_text("flow.yaml", &flow_of(step)).unwrap();
        let mut outputs = join_all((0..3).map(|_| run(&flow, 1, &[]))).await;
        outputs.push(run(&flow, 1, &[]).await);
        outputs.sort();
        assert_eq!(outputs, ["1", "2", "3", "4"]);
    }
}

#[tokio::test]
async fn a_stale_reply_stands_in_for_an_outage_but_not_for_a_refusal() {
    let backend = counting(|count| reply([200, 503, 403, 503][count - 1], "etag: v1", "7")).await;
    let text = "
steps: {a: {get: '${env.URL}', cache: {ttl: 1m, stale: 1h}}}
output: ['${steps.a}', '${info.a.headers.etag}', '${info.a.outcome}']";
    let flow = backend.loader().load_text("flow.yaml", text).unwrap();
    assert_eq!(result(&flow.run(&()).unwrap().await), r#"[7,"v1","succeeded"]"#);
    skip(60).await;
    let stale = flow.run(&()).unwrap().await;
    assert_eq!((&*result(&stale), stale.status()), (r#"[7,"v1","degraded"]"#, Status::Degraded));
    assert!(result(&flow.run(&()).unwrap().await).contains("answered 403"));
    assert!(result(&flow.run(&()).unwrap().await).contains("answered 503"));
}

#[tokio::test]
async fn a_garbled_reply_and_a_refused_login_leave_the_stale_reply() {
    let backend = counting(|count| match count {
        1 => json(200, r#"{"access_token": "access-token-1", "expires_in": 600}"#),
        2 => json(200, "7"),
        3 => json(200, r#"{"v":"#),
        4 => json(503, "0"),
        _ => json(404, "0"),
    });
    let backend = backend.await;
    let services = "services:
  shop:
    url: ${env.URL}
    auth: {oauth2: {token_url: '${env.URL}/token', client_id: app, client_secret: open-sesame}}
";
    let text = services.to_owned() + &flow_of("service: shop, get: /a, cache: {ttl: 0s, stale: 1h}");
    let flow = backend.loader().load_text("flow.yaml", &text).unwrap();
    for pause in [0, 0, 0, 600, 60] {
        skip(pause).await;
        assert_eq!(run(&flow, 1, &[]).await, "7");
    }
    assert_eq!(backend.lines()[..5], ["POST /token", "GET /a", "GET /a", "GET /a", "POST /token"]);
}

#[tokio::test]
async fn the_cache_keeps_to_its_size() {
    let backend = counting(|number| json(200, &format!("[{number}, \"{}\"]", "x".repeat(10_000)))).await;
    let mut loader = backend.loader().limits(Limits::default().cache_size(35_000));
    let flow = loader.load_text("flow.yaml", &flow_of("get: '${env.URL}/${input.id}', cache: 1h")).unwrap();
    for id in (0..10).chain([9]) {
        run(&flow, id, &[]).await;
    }
    assert_eq!(backend.lines().len(), 10);
    for id in 0..10 {
        run(&flow, id, &[]).await;
    }
    assert!(backend.lines().len() >= 17, "{:?}", backend.lines());
}

#[tokio::test(start_paused = true)]
async fn items_and_rounds_use_the_cache_in_a_flow_test() {
    let flow = "
steps:
  items: {for_each: [1, 2, 1], get: 'http://shop.test/${item}', cache: 1m}
  pages:
    after: items
    get: http://shop.test/${iteration + 1}
    cache: 1m
    repeat: {while: '${iteration < 2}'}
output: ['${steps.items}', '${steps.pages}']";
    let tests = "
tests:
  each page is read once:
    mocks: {items: [{reply: a, delay: 1s}, {reply: b}], pages: {reply: c}}
    expect: {output: [[a, b, a], [a, b, c]], calls: {items: 2, pages: 1}}";
    passes(flow, tests).await;
}

#[test]
fn only_a_call_that_reads_can_have_a_cache() {
    for (step, cause) in [
        ("post: 'http://a.test', cache: 1s", "only reads can be cached"),
        ("get: 'http://a.test', cache: 1s, undo: {delete: 'http://a.test'}", "only reads can be cached"),
        ("get: 'http://a.test', undo: {get: 'http://a.test', cache: 1s}", "unknown key `cache`"),
        ("call: echo, read_only: true, cache: 1s", "only a call to a backend"),
        ("flow: inner.yaml, cache: 1s", "only a call to a backend"),
        ("get: 'http://a.test', cache: 30", "needs a unit"),
        ("get: 'http://a.test', cache: {stale: 1m}", "needs a `ttl`"),
        ("get: 'http://a.test', cache: 1m, repeat: {while: true, every: 1s}", "a loop that polls"),
    ] {
        refuses("output: 1", &[(&flow_of(step), cause)]);
    }
}

#[test]
fn the_outline_shows_a_cache_and_a_login() {
    let services = "services: {shop: {url: 'http://a.test', auth: {bearer: '${env.TOKEN}'}}}\n";
    let flow =
        services.to_owned() + &flow_of("service: shop, get: /a, timeout: 1s, cache: {ttl: 30s, stale: 10m}");
    let folder = folder(&[("flow.yaml", &flow)]);
    let outline = review(&[folder.path().join("flow.yaml")], &Limits::default()).outlines.remove(0);
    let [.., limits, on_failure, _] = &outline.policy_table()[1];
    assert_eq!(limits, "1s, cache 30s, auth bearer");
    assert_eq!(on_failure, "a value up to 10m stale, or else fail the run");
    assert!(outline.mermaid().contains("GET shop, 1s, cache 30s, auth bearer"), "{}", outline.mermaid());
}
