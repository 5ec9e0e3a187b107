//! What keeps a server from starting, and how it stops.

use std::time::Duration;

use stepweave_server::ServerBuilder;

use crate::support::*;

async fn assert_refused(builder: ServerBuilder, words: &[&str]) {
    let message = builder.start().await.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[tokio::test]
async fn a_folder_that_cannot_be_served_is_refused_with_the_files_at_fault() {
    let routed = |route| format!("{{route: '{route}', input: {{a: string, b: string}}, output: 1}}");
    let (by_a, by_b, of_runs) = (routed("GET /x/{a}"), routed("GET /x/{b}"), routed("GET /runs/{a}"));
    let plain = "output: 1";
    let cases: [(&[_], &[_]); 5] = [
        (&[("notes.txt", "")], &["flows", "holds no flow"]),
        (&[("a.yaml", &by_a), ("b.yaml", &by_b)], &["a.yaml", "b.yaml", "both have the route `GET /x/{b}`"]),
        (&[("a.yaml", plain), ("old/a.yaml", plain)], &["old", "both named `a`"]),
        (&[("a.yaml", &of_runs)], &["a.yaml", "keeps for stored runs"]),
        (&[("a.yaml", "steps: {a: {vaule: 1}}"), ("b.yaml", "")], &["a.yaml", "vaule", "b.yaml"]),
    ];
    for (files, words) in cases {
        assert_refused(Site::with(files).builder(), words).await;
    }
}

#[tokio::test]
async fn a_taken_port_a_store_in_use_or_a_useless_setting_is_refused() {
    let (site, other) = (Site::with(&[ORDER]), Site::with(&[QUICK]));
    let served = site.start().await;
    let taken = served.server.address().to_string();
    assert_refused(other.builder().listen(&taken), &["cannot listen at", &taken]).await;
    assert_refused(other.builder().admin(&taken), &["cannot listen at", &taken]).await;
    assert_refused(site.builder(), &["runs.db", "in use"]).await;
    assert_refused(other.builder().admin("0.0.0.0:0"), &["STEPWEAVE_ADMIN_TOKEN"]).await;
    assert_refused(other.builder().token(" \n"), &["the token must be"]).await;
    assert_refused(other.builder().max_requests(0), &["above 0"]).await;
}

#[tokio::test]
async fn a_shutdown_fails_readiness_and_waits_for_requests_and_stored_runs() {
    let site = Site::with(&[SLOW, ORDER]);
    let served = site.start().await;
    ["slow", "create"].into_iter().for_each(|job| site.backend.hold(job, true));
    let (caller, id) = (served.request("GET /slow").begin(), served.order_in_background().await);
    tokio::join!(site.backend.until_running("slow", 1), site.backend.until_running("create", 1));
    let (ready, alive, address) =
        (served.admin("GET /readyz"), served.admin("GET /healthz"), served.server.address());

    let stopping = tokio::spawn(served.server.shutdown(Duration::MAX));
    eventually(async || tokio::net::TcpStream::connect(address).await.is_err()).await;
    assert_eq!((ready.ask().await.status, alive.ask().await.status), (503, 200));
    site.backend.hold("slow", false);
    assert_eq!(caller.await.unwrap().status, 200);
    assert!(!stopping.is_finished());
    site.backend.hold("create", false);
    soon(stopping).await.unwrap();

    assert_eq!(site.start().await.ended(&id).await["status"], "succeeded");
    assert_eq!(site.backend.begun("create"), 1);
}

#[tokio::test]
async fn past_the_grace_period_callers_are_told_and_the_next_server_finishes_stored_runs() {
    let site = Site::with(&[SLOW, ORDER]);
    let served = site.start().await;
    ["slow", "create"].into_iter().for_each(|job| site.backend.hold(job, true));
    let (reader, buyer) = (served.request("GET /slow").begin(), served.order().begin());
    tokio::join!(site.backend.until_running("slow", 1), site.backend.until_running("create", 1));
    soon(served.server.shutdown(Duration::ZERO)).await;
    reader.await.unwrap().is_problem(503, "cancelled", "shutting down");
    let unfinished = buyer.await.unwrap();
    unfinished.is_problem(504, "timeout", "it goes on");

    // The run keeps its own text, so it does not need its file.
    std::fs::remove_file(site.path(ORDER.0)).unwrap();
    site.backend.hold("create", false);
    let id = unfinished.header("location").strip_prefix("/runs/").unwrap();
    assert_eq!(site.start().await.ended(id).await["status"], "succeeded");
    assert_eq!(["lock", "create", "unlock"].map(|job| site.backend.begun(job)), [1, 2, 0]);
}
