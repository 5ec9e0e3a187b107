//! What parked approvals cost, and how soon one of them goes on after its signal.

use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Path;
use axum::routing::post;
use reqwest::StatusCode;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::print;
use super::server::Site;
use crate::measure::sorted;

const SIGNALS: usize = 2000;
/// Longer than the store takes to tidy its log after a write.
const SETTLING: Duration = Duration::from_secs(3);
const IDLE_TIME: Duration = Duration::from_secs(20);
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn measure(runs: usize) {
    let (sender, mut payments) = mpsc::unbounded_channel();
    let pay =
        async move |Path(number): Path<usize>| sender.send((number, Instant::now())).expect("it is awaited");
    let site = Site::new(Router::new().route("/paid/{number}", post(pay))).await;
    let server = site.start().await;
    sleep(SETTLING).await;
    print("empty_idle_cpu_percent", server.cpu_percent(IDLE_TIME).await);

    let began = Instant::now();
    server.park("/approvals", "", 0..runs).await;
    print("parked_runs", runs as f64);
    print("parked_a_second", runs as f64 / began.elapsed().as_secs_f64());
    assert_eq!(server.waiting("approval").await, runs);
    sleep(SETTLING).await;
    print("parked_idle_cpu_percent", server.cpu_percent(IDLE_TIME).await);
    print("parked_store_mib", site.store_mib());

    // One signal at a time, to runs from all over the store, each through the flow that a manager would call.
    let signals = SIGNALS.min(runs);
    let mut millis = Vec::new();
    for number in (0..signals).map(|signal| signal * runs / signals) {
        let sent_at = Instant::now();
        server.post(&format!("/decisions/{number}"), StatusCode::OK).await;
        let (paid, paid_at) =
            timeout(PATIENCE, payments.recv()).await.ok().flatten().expect("the run goes on");
        assert_eq!(paid, number);
        millis.push((paid_at - sent_at).as_secs_f64() * 1e3);
    }
    let millis = sorted(millis);
    print("signal_to_next_step_median_ms", millis[signals / 2]);
    print("signal_to_next_step_p99_ms", millis[signals * 99 / 100]);
    print("parked_peak_mib", server.peak_mib());

    sleep(SETTLING).await;
    drop(server);
    let began = Instant::now();
    let server = site.start().await;
    print("parked_restart_seconds", began.elapsed().as_secs_f64());
    assert_eq!(server.waiting("approval").await, runs - signals);
    print("parked_restart_peak_mib", server.peak_mib());
}
