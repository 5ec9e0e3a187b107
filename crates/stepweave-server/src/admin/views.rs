//! The JSON in which the admin API shows stored runs.

use std::time::SystemTime;

use serde::Serialize;
use serde_json::{Value, json};
use stepweave::{Report, RunProgress};
use stepweave_durable::{ActionKind, ActionRecord, Inspection, RunSummary};

use crate::operations::writable_time;

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(writable_time(time)).to_string()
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
        "request_id": run.request_id,
        "submitted_at": timestamp(run.submitted_at),
        "started_at": run.started_at.map(timestamp),
        "ended_at": run.ended_at.map(timestamp),
        "error": error,
        "waiting": waiting,
    })
}

/// One run in full.
#[derive(Serialize)]
pub struct RunView<'a> {
    #[serde(flatten)]
    summary: Value,
    progress: Option<&'a RunProgress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    incomplete: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    in_doubt: Vec<String>,
    actions: &'a [ActionRecord],
    possible_actions: &'a [ActionKind],
    report: Option<&'a Report>,
}

impl<'a> RunView<'a> {
    pub fn of(run: &'a Inspection) -> Self {
        Self {
            summary: summary(run),
            progress: run.progress.as_ref(),
            incomplete: run.incomplete.as_deref(),
            in_doubt: run.in_doubt(),
            actions: run.actions(),
            possible_actions: &run.possible_actions,
            report: run.report(),
        }
    }
}
