//! The admin address: the dashboard, the API over runs, metrics, health checks and the OpenAPI description.

mod actions;
mod api;
mod backup;
mod bulk_actions;
mod guard;
mod openapi;
mod parameters;
mod schedules;
mod views;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};

use crate::dashboard;
use crate::extract::SharedState;
use crate::problem::Problem;
use crate::state::{NotReady, ServerState};

pub fn router(state: &Arc<ServerState>) -> Router {
    let describe = async |State(state): SharedState| Json(openapi::document(&state));
    Router::new()
        .route("/metrics", get(metrics))
        .route("/openapi.json", get(describe))
        .route("/api/schedules", get(schedules::list))
        .route("/api/store/backup", post(backup::back_up))
        .merge(api::routes())
        .merge(actions::routes())
        .merge(bulk_actions::routes())
        .merge(dashboard::routes())
        .fallback(dashboard::unknown_path)
        .layer(middleware::from_fn_with_state(Arc::clone(state), guard::guard))
        // The health checks are added after the guard, so they need no token.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(Arc::clone(state))
}

async fn metrics(State(state): SharedState) -> Result<impl IntoResponse, Problem> {
    let render =
        state.metrics.as_ref().ok_or_else(|| Problem::not_found("this server was given no metrics"))?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], render()))
}

/// Anyone may call this check, so it gives only a summary of the reason.
async fn ready(State(state): SharedState) -> (StatusCode, String) {
    match state.readiness().await {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(NotReady { summary, .. }) => (StatusCode::SERVICE_UNAVAILABLE, format!("{summary}\n")),
    }
}
