//! Reports that only a store can make, for tests.

use serde_json::{Value, json};
use stepweave::Report;

const DAY: u64 = 86_400_000;

/// A run that waited three days for a signal, and is now paying.
pub fn so_far() -> Report {
    let mut decision = step("decision", "succeeded", 80, 3 * DAY);
    decision["is_wait"] = true.into();
    decision["attempt_log"] = json!([]);
    let mut pay = step("pay", "running", 3 * DAY + 80, 120);
    pay["children_omitted"] = 7.into();
    let steps = [step("ask", "succeeded", 0, 80), decision, pay, step("pay/8", "running", 3 * DAY + 140, 60)];
    report("running", 3 * DAY + 200, &steps, json!([]))
}

/// A run whose undo failed, and succeeded when it was retried an hour later.
pub fn retried() -> Report {
    let lock = |undo: &str, outcome: &str, started: u64| {
        let mut lock = step("lock", "succeeded", 0, 100);
        lock["undo"] = undo.into();
        lock["undo_started_ms"] = started.into();
        lock["undo_elapsed_ms"] = 50.into();
        lock["undo_attempt_log"] = json!([attempt(outcome, started, 50)]);
        lock
    };
    let mut refused = lock("failed", "failed", 200);
    refused["undo_error"] = json!({"kind": "failed", "message": "stocktaking"});
    let tries = json!([
        {"number": 1, "started_ms": 0, "elapsed_ms": 250, "failed_steps": [refused]},
        {"number": 2, "started_ms": 3_600_250, "elapsed_ms": 50},
    ]);
    report(
        "failed",
        3_600_300,
        &[lock("done", "succeeded", 3_600_250), step("create", "failed", 100, 100)],
        tries,
    )
}

fn attempt(outcome: &str, started: u64, ran: u64) -> Value {
    json!({"number": 1, "outcome": outcome, "started_ms": started, "queued_ms": 0, "ran_ms": ran})
}

fn step(name: &str, outcome: &str, started: u64, elapsed: u64) -> Value {
    json!({
        "name": name, "outcome": outcome, "started_ms": started, "queued_ms": 0, "elapsed_ms": elapsed,
        "attempts": 1, "attempt_log": [attempt(outcome, started, elapsed)],
    })
}

fn report(status: &str, elapsed: u64, steps: &[Value], tries: Value) -> Report {
    let id = "1".repeat(32);
    let report = json!({
        "flow": "order", "run_id": id, "trace_id": id, "status": status, "started_at": "2026-01-01T00:00:00Z",
        "elapsed_ms": elapsed, "critical_path": [], "steps": steps, "tries": tries,
    });
    serde_json::from_str(&report.to_string()).unwrap()
}
