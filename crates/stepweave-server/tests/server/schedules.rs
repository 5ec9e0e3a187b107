//! Flows that a server runs by itself. The rules for ticks have unit tests, and these tests add the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use stepweave_durable::unstable::testing::with_clock;

use crate::support::*;

/// 2030-01-01T00:00:00Z.
const MIDNIGHT: u64 = 1_893_456_000;

/// The store's clock, in minutes since [`MIDNIGHT`]. It stands still until it is set.
#[derive(Clone, Default)]
struct Clock(Arc<AtomicU64>);

impl Clock {
    fn set(&self, minute: u64) {
        self.0.store(minute, Ordering::SeqCst);
    }

    async fn start_at(&self, minute: u64, site: &Site) -> Served {
        self.set(minute);
        let minutes = Arc::clone(&self.0);
        let now = move || UNIX_EPOCH + Duration::from_secs(MIDNIGHT + 60 * minutes.load(Ordering::SeqCst));
        Served::start(site.builder_with(with_clock(site.store().retention(Duration::from_secs(7200)), now)))
            .await
    }
}

fn sync(schedule: &str) -> String {
    format!(
        "
route: POST /sync
input: {{job: {{type: string, default: by_hand}}}}
schedule: {{input: {{job: sync}}, {schedule}}}
steps: {{work: {{call: work, with: '${{input.job}}', read_only: true}}}}
output: ['${{run.scheduled_at}}', '${{run.last_success_at}}']"
    )
}

fn time(hour_and_minute: &str) -> String {
    format!("2030-01-01T{hour_and_minute}:00.000Z")
}

async fn listed(served: &Served) -> Vec<Value> {
    served.admin("GET /api/stored").ask().await.json["runs"].as_array().unwrap().clone()
}

/// The hour and minute of each tick that has a run in the store, the oldest first.
async fn ticks(served: &Served) -> Vec<String> {
    listed(served).await.iter().rev().map(|run| run["key"].as_str().unwrap()[11..16].into()).collect()
}

/// Waits for the run of a tick to end.
async fn run_of(served: &Served, tick: &str) -> Value {
    let find = async || listed(served).await.into_iter().find(|run| run["key"] == time(tick));
    eventually(async || find().await.is_some()).await;
    served.ended(find().await.unwrap()["id"].as_str().unwrap()).await
}

async fn stop(served: Served) {
    served.server.shutdown(TIMEOUT).await;
}

#[tokio::test]
async fn each_tick_has_one_run_across_restarts_and_the_last_success_outlasts_retention() {
    let (site, clock) = (Site::with(&[("sync.yaml", &sync("every: 1h, missed: all"))]), Clock::default());
    let served = clock.start_at(5, &site).await;
    clock.set(60);
    assert_eq!(run_of(&served, "01:00").await["output"], json!([time("01:00"), null]));
    stop(served).await;
    stop(clock.start_at(60, &site).await).await;

    // These runs fail before any write, which would free a caller's key.
    site.backend.fail("sync", true);
    let served = clock.start_at(185, &site).await;
    assert_eq!(run_of(&served, "03:00").await["status"], "failed");
    stop(served).await;

    site.backend.fail("sync", false);
    let served = clock.start_at(245, &site).await;
    assert_eq!(run_of(&served, "04:00").await["output"], json!([time("04:00"), time("01:00")]));
    eventually(async || ticks(&served).await == ["02:00", "03:00", "04:00"]).await;
    assert_eq!(site.backend.begun("sync"), 4);
}

#[tokio::test]
async fn a_queued_tick_starts_when_the_run_before_it_ends_even_after_a_crash() {
    let (site, clock) = (Site::with(&[("sync.yaml", &sync("every: 10m, overlap: queue"))]), Clock::default());
    let served = clock.start_at(5, &site).await;
    site.backend.hold("sync", true);
    clock.set(10);
    site.backend.until_running("sync", 1).await;
    served.server.shutdown(Duration::ZERO).await;
    site.backend.until_running("sync", 0).await;
    let served = clock.start_at(20, &site).await;
    site.backend.until_running("sync", 1).await;
    assert_eq!(ticks(&served).await, ["00:10"]);
    site.backend.hold("sync", false);
    assert_eq!(run_of(&served, "00:20").await["output"], json!([time("00:20"), time("00:10")]));
}

#[tokio::test]
async fn a_stuck_run_blocks_no_later_tick() {
    let flow = "
route: POST /sync
schedule: {every: 10m}
sequential: true
steps: {pay: {call: work, with: pay, commit: true}, tell: {call: work, with: tell}}
output: ${run.last_success_at}";
    let (site, clock) = (Site::with(&[("sync.yaml", flow)]), Clock::default());
    let served = clock.start_at(5, &site).await;
    site.backend.fail("tell", true);
    clock.set(10);
    assert_eq!(run_of(&served, "00:10").await["status"], "stuck");
    site.backend.fail("tell", false);
    clock.set(20);
    let next = run_of(&served, "00:20").await;
    assert_eq!((&next["status"], &next["output"]), (&json!("succeeded"), &Value::Null));
}

#[tokio::test]
async fn the_run_after_a_degraded_one_covers_its_time_again() {
    let flow = "
route: POST /sync
schedule: {every: 10m, overlap: queue}
steps: {read: {call: work, with: read, read_only: true, optional: true}}
output: ${run.last_success_at}";
    let (site, clock) = (Site::with(&[("sync.yaml", flow)]), Clock::default());
    let served = clock.start_at(5, &site).await;
    for (minute, status, since) in [
        (10, "succeeded", Value::Null),
        (20, "degraded", json!(time("00:10"))),
        (30, "succeeded", json!(time("00:10"))),
        (40, "succeeded", json!(time("00:30"))),
    ] {
        site.backend.fail("read", status == "degraded");
        clock.set(minute);
        let run = run_of(&served, &format!("00:{minute}")).await;
        assert_eq!((&run["status"], &run["output"]), (&json!(status), &since), "at minute {minute}");
    }
}

#[tokio::test]
async fn a_reload_starts_edits_and_stops_a_schedule() {
    let witness = ("witness.yaml", "{schedule: {every: 10m}, steps: {a: {call: work, with: witness}}}");
    let (site, clock) = (Site::with(&[witness]), Clock::default());
    let served = clock.start_at(5, &site).await;
    // The witness's run shows that the server has come to a tick.
    let pass = async |minute| {
        let before = site.backend.begun("witness");
        clock.set(minute);
        eventually(async || site.backend.begun("witness") > before).await;
    };
    let edit = async |text: &str| {
        site.write("sync.yaml", text);
        served.server.reload().await.unwrap();
        served.admin("GET /healthz").ask().await;
    };
    let keys = async || {
        let runs = listed(&served).await.into_iter().filter(|run| run["flow"] == "sync");
        Vec::from_iter(runs.rev().map(|run| run["key"].as_str().unwrap()[11..16].to_owned()))
    };
    edit(&sync("every: 10m, missed: all, overlap: allow")).await;
    pass(10).await;
    eventually(async || keys().await == ["00:10"]).await;
    edit("{output: 1}").await;
    pass(35).await;
    edit(&sync("every: 10m, missed: all, overlap: allow")).await;
    pass(40).await;
    eventually(async || keys().await == ["00:10", "00:40"]).await;
    edit(&sync("every: 15m, missed: all, overlap: allow")).await;
    pass(60).await;
    eventually(async || keys().await == ["00:10", "00:40", "00:45", "01:00"]).await;
}

#[tokio::test]
async fn a_callers_key_neither_takes_nor_reads_the_run_of_a_tick() {
    let (site, clock) = (Site::with(&[("sync.yaml", &sync("every: 10m"))]), Clock::default());
    let served = clock.start_at(5, &site).await;
    let call = async |tick| served.request("POST /sync").header("idempotency-key", time(tick)).ask().await;
    assert_eq!(call("00:10").await.status, 200);
    clock.set(10);
    eventually(async || site.backend.begun("sync") == 1 && listed(&served).await[0]["status"] == "succeeded")
        .await;
    clock.set(20);
    assert_eq!(run_of(&served, "00:20").await["output"][1], time("00:10"));
    let answer = call("00:20").await;
    assert_eq!((answer.status, &answer.json[1]), (200, &Value::Null));
    assert_eq!((site.backend.begun("sync"), site.backend.begun("by_hand")), (2, 2));
}

#[tokio::test]
async fn without_a_route_callers_can_neither_start_nor_read_its_runs() {
    let site = Site::with(&[("sync.yaml", "{schedule: {every: 100ms}, steps: {token: {value: secret}}}")]);
    let served = site.start().await;
    served.request("POST /flows/sync").ask().await.is_problem(404, "invalid", "no flow has this route");
    eventually(async || !listed(&served).await.is_empty()).await;
    let id = listed(&served).await[0]["id"].as_str().unwrap().to_owned();
    served.request(&format!("GET /runs/{id}")).ask().await.is_problem(404, "invalid", "no such run");
    let paths = served.admin("GET /openapi.json").ask().await.json["paths"].clone();
    assert_eq!(Vec::from_iter(paths.as_object().unwrap().keys()), ["/runs/{id}"]);
    assert!(served.admin("GET /").ask().await.text.contains("every 100ms"));
    assert!(served.admin("GET /flows/sync").ask().await.text.contains("next run at"));
}

#[tokio::test]
async fn operators_see_the_last_and_the_next_tick() {
    let site = Site::with(&[QUICK, ("sync.yaml", &sync("every: 10m, missed: skip"))]);
    let clock = Clock::default();
    let shown =
        async |served: &Served| served.admin("GET /api/schedules").ask().await.json["schedules"].take();
    let after = async |served: &Served, tick, outcome| {
        eventually(async || {
            shown(served).await[0]["last_tick"] == json!({"at": time(tick), "outcome": outcome})
        })
        .await;
        shown(served).await[0].take()
    };
    let served = clock.start_at(5, &site).await;
    let new = json!({
        "flow": "sync", "timing": "every 10m", "next_tick": time("00:10"),
        "last_tick": null, "last_run": null, "last_success_at": null, "queued": 0,
    });
    assert_eq!(shown(&served).await, json!([new]));

    site.backend.hold("sync", true);
    clock.set(10);
    let id = after(&served, "00:10", "started").await["last_run"]["id"].take();
    clock.set(20);
    let run = after(&served, "00:20", "overlapped").await["last_run"].take();
    assert_eq!(run, json!({"tick": time("00:10"), "id": id, "status": "running"}));
    site.backend.hold("sync", false);
    stop(served).await;

    let status = after(&clock.start_at(45, &site).await, "00:40", "missed").await;
    assert_eq!([&status["last_success_at"], &status["next_tick"]], [&time("00:10"), &time("00:50")]);
    assert_eq!(status["last_run"]["status"], "succeeded");
}
