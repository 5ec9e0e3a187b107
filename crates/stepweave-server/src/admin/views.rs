//! The JSON in which the admin API shows stored runs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use stepweave_durable::RunSummary;

/// The last second of the year 9999, past which RFC 3339 has no times.
const LAST_TIME: Duration = Duration::from_secs(253_402_300_799);

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, UNIX_EPOCH + LAST_TIME)).to_string()
}

pub fn summary(run: &RunSummary) -> Value {
    let error = run.error.as_ref().map(|error| {
        json!({"step": error.step, "kind": error.kind, "code": error.code, "message": error.to_string()})
    });
    let waiting = run
        .waiting
        .as_ref()
        .map(|waiting| json!({"until": waiting.until.map(timestamp), "signals": waiting.signals}));
    json!({
        "id": run.id,
        "flow": run.flow,
        "status": run.status,
        "key": run.key,
        "submitted_at": timestamp(run.submitted_at),
        "started_at": run.started_at.map(timestamp),
        "ended_at": run.ended_at.map(timestamp),
        "error": error,
        "waiting": waiting,
    })
}
