//! The address for operators.

mod api;
mod guard;
mod openapi;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router, middleware};
use stepweave_durable::RunStatus;

pub use self::api::Id;
use crate::dashboard;
use crate::problem::Problem;
use crate::service::{Service, Unready};

/// Every status that a stored run can have.
pub const RUN_STATUSES: [RunStatus; 8] = {
    use RunStatus::{Cancelled, Degraded, Discarded, Failed, Queued, Running, Stuck, Succeeded};
    [Queued, Running, Succeeded, Degraded, Failed, Cancelled, Stuck, Discarded]
};

pub type Shared = State<Arc<Service>>;

pub fn router(service: &Arc<Service>) -> Router {
    let describe = async |State(service): Shared| Json(openapi::document(&service));
    Router::new()
        .route("/metrics", get(metrics))
        .route("/openapi.json", get(describe))
        .merge(api::routes())
        .merge(dashboard::routes())
        .fallback(async || Problem::not_found("there is no such page; flows are served on the other address"))
        .layer(middleware::from_fn_with_state(Arc::clone(service), guard::guard))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(Arc::clone(service))
}

async fn metrics(State(service): Shared) -> Result<impl IntoResponse, Problem> {
    let render =
        service.metrics.as_ref().ok_or_else(|| Problem::not_found("this server was given no metrics"))?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], render()))
}

/// Anyone may ask, so the reason is given only in outline.
async fn ready(State(service): Shared) -> (StatusCode, String) {
    match service.readiness().await {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(Unready { outline, .. }) => (StatusCode::SERVICE_UNAVAILABLE, format!("{outline}\n")),
    }
}
