//! A caller whose runs wait for a timer and then for a signal. It checks how each run ends.

use std::time::Duration;

use rand::{random_bool, random_range};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

/// A timer of over 5 s is parked, and a shorter one stays in memory.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(5500)];
const POLL_EVERY: Duration = Duration::from_millis(500);
/// The longest run takes under 16 s.
const PATIENCE: Duration = Duration::from_secs(60);

/// Starts a run and follows it to its end. Gives a name for that end.
pub async fn follow_one(client: &Client, url: &str) -> &'static str {
    let (number, pause) = (rand::random::<u64>().to_string(), PAUSES[usize::from(random_bool(0.25))]);
    let input = json!({"number": number, "pause": format!("{}ms", pause.as_millis())});
    let began = Instant::now();
    let start = with_json(client.post(format!("{url}/approvals")), &input).header("prefer", "respond-async");
    let started = start.send().await.expect("the server answers");
    assert_eq!(started.status(), 202);
    let location = format!("{url}{}", started.headers()["location"].to_str().expect("it is a path"));

    let mut decision = [None, Some(false), Some(true)][random_range(0..3)];
    if let Some(approved) = decision {
        // The signal comes before its wait, or during it.
        sleep(Duration::from_millis(random_range(0..1500))).await;
        let send = client.post(format!("{url}/approvals/{number}/decision"));
        let sent = with_json(send, &json!({"approved": approved})).send().await.expect("the server answers");
        // On a busy machine the wait may be over.
        assert!([200, 404, 410].contains(&sent.status().as_u16()), "{sent:?}");
        decision = decision.filter(|_| sent.status() == 200);
    }

    let run = ended(client, &location).await;
    assert!(began.elapsed() >= pause, "a timer was early: {run}");
    let Some(approved) = decision else {
        assert!(run["error"]["step"] == "decision" && run["error"]["kind"] == "timeout", "{run}");
        return "timed out";
    };
    assert_eq!(run["output"], json!({"approved": approved}), "a signal was lost: {run}");
    if approved { "approved" } else { "returned early" }
}

async fn ended(client: &Client, location: &str) -> Value {
    let began = Instant::now();
    loop {
        sleep(POLL_EVERY).await;
        let answer = client.get(location).send().await.and_then(reqwest::Response::error_for_status);
        let body = answer.expect("the run is found").text().await.expect("the answer is whole");
        let run: Value = serde_json::from_str(&body).expect("the answer is JSON");
        if !matches!(run["status"].as_str(), Some("queued" | "running" | "waiting")) {
            return run;
        }
        assert!(began.elapsed() < PATIENCE, "a run never ends: {run}");
    }
}

fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header("content-type", "application/json").body(body.to_string())
}
