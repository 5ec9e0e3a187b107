//! `GET /api/schedules`: each schedule with its last and next ticks.

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::views::timestamp;
use crate::extract::SharedState;
use crate::problem::Problem;
use crate::schedules::{ScheduleStatus, statuses};

pub async fn list(State(state): SharedState) -> Result<Json<Value>, Problem> {
    let schedules = Vec::from_iter(statuses(&state).await.map_err(Problem::for_operator)?.iter().map(view));
    Ok(Json(json!({"schedules": schedules})))
}

fn view(status: &ScheduleStatus) -> Value {
    let last_tick =
        status.last_tick.map(|(tick, outcome)| json!({"at": timestamp(tick), "outcome": outcome.as_str()}));
    let last_run = status.last_run.as_ref();
    json!({
        "flow": status.flow,
        "timing": status.schedule.timing.to_string(),
        "next_tick": status.next_tick.map(timestamp),
        "last_tick": last_tick,
        "last_run": last_run.map(|run| json!({"tick": timestamp(run.tick), "id": run.id, "status": run.status})),
        "last_success_at": status.last_success.map(timestamp),
        "queued": status.queued,
    })
}
