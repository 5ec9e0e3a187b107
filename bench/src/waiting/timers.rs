//! Timers that all come due while the server is down.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::post;
use tokio::time::sleep;

use super::print;
use super::server::{MAX_RUNNING, Site};

/// The backend is slow enough that only `--max-running` keeps calls from piling up.
const CALL_TIME: Duration = Duration::from_millis(50);
/// How many runs are parked first, to learn how long parking the real ones will take.
const TRIAL_RUNS: usize = 2000;
const MARGIN: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Calls {
    by_timer: Vec<u32>,
    in_flight: usize,
    most_in_flight: usize,
}

async fn fire(State(calls): State<Arc<Mutex<Calls>>>, Path(number): Path<usize>) {
    {
        let mut calls = calls.lock().expect("no call panics");
        calls.by_timer[number] += 1;
        calls.in_flight += 1;
        calls.most_in_flight = calls.most_in_flight.max(calls.in_flight);
    }
    sleep(CALL_TIME).await;
    calls.lock().expect("no call panics").in_flight -= 1;
}

pub async fn measure(timers: usize) {
    let calls = Arc::new(Mutex::new(Calls { by_timer: vec![0; timers], ..Calls::default() }));
    let site =
        Site::new(Router::new().route("/fired/{number}", post(fire)).with_state(Arc::clone(&calls))).await;
    let server = site.start().await;
    let began = Instant::now();
    server.park("/approvals", "", 0..TRIAL_RUNS.min(timers)).await;
    let time_to_park = began.elapsed().mul_f64(timers as f64 / TRIAL_RUNS.min(timers) as f64);
    let due = SystemTime::now() + 2 * time_to_park + MARGIN;
    let since_1970 = due.duration_since(SystemTime::UNIX_EPOCH).expect("the clock is set");
    server.park("/timers", &format!("due={}s", since_1970.as_secs()), 0..timers).await;
    assert_eq!(server.waiting("timer").await, timers);
    drop(server);
    sleep(due.duration_since(SystemTime::now()).expect("the timers were parked in time")).await;

    let began = Instant::now();
    let server = site.start().await;
    server.finish("timer", timers).await;
    let calls = calls.lock().expect("no call panics");
    assert!(calls.by_timer.iter().all(|calls| *calls == 1), "a timer did not fire exactly once");
    assert!(calls.most_in_flight <= MAX_RUNNING, "{} runs were under way at once", calls.most_in_flight);
    print("timers_fired", timers as f64);
    print("timers_seconds", began.elapsed().as_secs_f64());
    print("timers_most_at_once", calls.most_in_flight as f64);
    print("timers_peak_mib", server.peak_mib());
}
