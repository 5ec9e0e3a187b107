//! What happens past the limits.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use stepweave::MemoryBudget;
use stepweave::unstable::memory::Account;
use stepweave_file::Limits;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn at_ten_times_its_capacity_the_surplus_is_refused_at_once_and_other_flows_are_served() {
    let site = Site::with(&[SLOW, QUICK]);
    let served = Served::start(site.builder().max_requests(20)).await;
    site.backend.hold("slow", true);
    let mut callers = FuturesUnordered::from_iter((0..200).map(|_| served.request("GET /slow").begin()));
    for _ in 0..185 {
        let refused = callers.next().await.unwrap().unwrap();
        refused.is_problem(503, "rejected", "too many requests");
        assert_eq!(refused.header("retry-after"), "1");
    }
    site.backend.until_running("slow", 15).await;
    assert_eq!(served.request("GET /quick").ask().await.status, 200);
    assert_eq!(served.admin("GET /readyz").ask().await.status, 200);

    site.backend.hold("slow", false);
    assert_eq!(callers.map(|answer| answer.unwrap().status).collect::<Vec<_>>().await, [200; 15]);
    assert_eq!(served.request("GET /slow").ask().await.json["a"], 16);
}

#[tokio::test]
async fn a_hung_backend_fills_its_own_pool_only_and_a_rejected_run_frees_its_key() {
    let pooled = |name| {
        let step = format!("{{a: {{get: '${{env.URL}}/{name}', pool: {name}}}}}");
        format!("{{deadline: 1h, pools: {{{name}: {{limit: 1, queue: 0}}}}, steps: {step}, output: 1}}")
    };
    let site = Site::with(&[("hung.yaml", &pooled("hung")), ("well.yaml", &pooled("well"))]);
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let hang = async move || {
        let (release, released) = tokio::sync::oneshot::channel::<()>();
        arrived.send(release).unwrap();
        drop(released.await);
    };
    let url = serve(axum::Router::new().route("/hung", axum::routing::get(hang)).fallback(async || ())).await;
    let served = Served::start(site.builder().loader(site.loader().env("URL", url))).await;
    let keyed = || served.request("POST /flows/hung").header("idempotency-key", "k");

    let first = served.request("POST /flows/hung").begin();
    let release = arrivals.recv().await;
    for request in [served.request("POST /flows/hung"), keyed()] {
        let refused = request.ask().await;
        refused.is_problem(503, "rejected", "step `a`");
        assert_eq!(refused.header("retry-after"), "1");
    }
    assert_eq!(served.request("POST /flows/well").ask().await.status, 200);

    drop(release);
    assert_eq!(first.await.unwrap().status, 200);
    let again = keyed().begin();
    drop(arrivals.recv().await);
    assert_eq!(again.await.unwrap().status, 200);
}

#[tokio::test]
async fn a_body_that_is_too_large_is_refused_without_waiting_for_the_rest() {
    let site = Site::with(&[ORDER]);
    let served = Served::start(site.builder().max_body_size(17).read_timeout(Duration::MAX)).await;
    assert_eq!(served.order().ask().await.status, 200);
    for rest in
        ["content-length: 18\r\n\r\n", "transfer-encoding: chunked\r\n\r\n12\r\n{\"sku\": \"teapots\"}\r\n"]
    {
        let received =
            raw(served.server.address(), &format!("POST /orders HTTP/1.1\r\nhost: a\r\n{rest}")).await;
        assert!(received.starts_with("HTTP/1.1 413") && received.contains("limit of 17 B"), "{received}");
    }
}

#[tokio::test]
async fn a_body_that_does_not_arrive_is_answered_408_and_gives_its_place_up() {
    let site = Site::with(&[ORDER]);
    let served = Served::start(site.builder().max_requests(1).read_timeout(Duration::from_secs(1))).await;
    let received =
        raw(served.server.address(), "POST /orders HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n{").await;
    assert!(received.starts_with("HTTP/1.1 408") && received.contains("within 1s"), "{received}");
    assert!(served.admin("GET /").ask().await.text.contains("0 of 1 in flight"));
}

#[tokio::test]
async fn a_large_answer_keeps_its_place_until_it_has_been_read() {
    let site =
        Site::with(&[("big.yaml", "{route: GET /big, steps: {a: {call: big}}, output: {a: '${steps.a}'}}")]);
    let loader = site.loader().function("big", async |_cx, _: serde_json::Value| Ok("x".repeat(16 << 20)));
    let served = Served::start(site.builder().loader(loader).max_requests(1)).await;
    let unread = served.request("GET /big").send().await.unwrap();
    served.request("GET /big").ask().await.is_problem(503, "rejected", "too many requests");
    assert!(unread.bytes().await.unwrap().len() > 16 << 20);
    eventually(async || served.admin("GET /").ask().await.text.contains("0 of 1 in flight")).await;
}

#[tokio::test]
async fn when_memory_is_short_heavy_requests_get_503_and_light_ones_are_served() {
    let heavy = "{route: GET /heavy, steps: {a: {value: '${range(50000)}', timeout: 1s}}, output: 1}";
    let upload = "{route: POST /upload, input: {text: string}, output: 1}";
    let site = Site::with(&[("heavy.yaml", heavy), ("upload.yaml", upload), QUICK]);
    let budget = MemoryBudget::new(16 << 20);
    let builder = site.builder().loader(site.loader().memory(&budget));
    let served = Served::start(builder.read_timeout(Duration::from_secs(1))).await;
    let body = format!(r#"{{"text": "{}"}}"#, "x".repeat(300_000));
    let heavy_requests = async || {
        tokio::join!(
            served.request("GET /heavy").ask(),
            served.request("POST /upload").body(body.clone()).ask()
        )
    };

    let held = Account::new(&budget).charge(14 << 20);
    let ((heavy, upload), quick) = tokio::join!(heavy_requests(), served.request("GET /quick").ask());
    heavy.is_problem(503, "rejected", "step `a`");
    upload.is_problem(503, "rejected", "short of memory");
    assert_eq!((heavy.header("retry-after"), upload.header("retry-after"), quick.status), ("1", "1", 200));
    drop(held);
    let (heavy, upload) = heavy_requests().await;
    assert_eq!((heavy.status, upload.status), (200, 200));
}

#[tokio::test]
async fn an_answer_is_charged_until_its_client_has_read_it() {
    let site =
        Site::with(&[("big.yaml", "{route: GET /big, steps: {a: {call: big}}, output: {a: '${steps.a}'}}")]);
    let budget = MemoryBudget::new(256 << 20);
    let loader = site.loader().memory(&budget).function("big", async |_, (): ()| Ok("x".repeat(16 << 20)));
    let served = Served::start(site.builder().loader(loader)).await;
    let unread = served.request("GET /big").send().await.unwrap();
    eventually(async || budget.stats().used == 16 << 20).await;
    assert_eq!(unread.bytes().await.unwrap().len(), (16 << 20) + r#"{"a":""}"#.len());
    eventually(async || budget.stats().used == 0).await;
}

#[tokio::test]
async fn a_large_stored_result_is_not_read_until_there_is_memory_for_it() {
    let site =
        Site::with(&[("big.yaml", "{route: POST /big, steps: {a: {call: big}}, output: '${steps.a}'}")]);
    let budget = MemoryBudget::new(16 << 20);
    let loader = site.loader().memory(&budget).function("big", async |_, (): ()| Ok("x".repeat(1 << 20)));
    let served = Served::start(site.builder().loader(loader)).await;
    let with_key = || served.request("POST /big").header("idempotency-key", "k").ask();
    let first = with_key().await;
    let status = format!("GET /runs/{}", first.header("stepweave-run-id"));

    let held = Account::new(&budget).charge(13 << 20);
    let (repeat, status, ()) = tokio::join!(with_key(), served.request(&status).ask(), async {
        eventually(async || budget.stats().waiting == 2).await;
        drop(held);
    });
    assert!(first.json.as_str().unwrap().len() == 1 << 20);
    assert!(repeat.json == first.json && status.json["output"] == first.json);
    eventually(async || budget.stats().used == 0).await;
}

/// The server shares the test's one thread, so this would never end if the expressions ran there.
#[tokio::test]
async fn requests_that_compute_without_end_hold_up_neither_other_flows_nor_health_checks() {
    let heavy = "
route: GET /heavy
deadline: 1h
steps:
  begin: {call: work, with: begin}
  endless: {after: begin, value: '${[range(10000)].all(r, r.all(a, r.all(b, r.all(c, true))))}'}
output: 1";
    let site = Site::with(&[("heavy.yaml", heavy), QUICK]);
    let loader = site.loader().limits(Limits::default().expression_work(usize::MAX));
    let served = Served::start(site.builder().loader(loader)).await;
    let callers = [(); 2].map(|()| served.request("GET /heavy").begin());
    eventually(async || site.backend.begun("begin") == 2).await;
    for _ in 0..20 {
        assert_eq!(served.request("GET /quick").ask().await.status, 200);
        assert_eq!(served.admin("GET /healthz").ask().await.status, 200);
    }
    for caller in callers {
        assert!(!caller.is_finished());
        caller.abort();
    }
}
