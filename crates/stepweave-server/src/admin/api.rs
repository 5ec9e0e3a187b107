//! The routes of the admin API that show recent and stored runs, for `stepweave runs` and for scripts.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stepweave::Report;
use stepweave_durable::RunStatus;

use super::parameters::Parameters;
use super::views::{RunView, summary};
use crate::extract::{RunIdParam, SharedState};
use crate::operations;
use crate::problem::Problem;
use crate::state::ServerState;

const DEFAULT_LIMIT: usize = 50;

pub fn routes() -> Router<Arc<ServerState>> {
    Router::new()
        .route("/api/runs", get(recent))
        .route("/api/runs/{id}", get(report))
        .route("/api/stored", get(list))
        .route("/api/stored/{id}", get(stored))
}

#[derive(Deserialize)]
struct RecentFilter {
    flow: Option<String>,
    status: Option<RunStatus>,
    limit: Option<usize>,
}

async fn recent(
    State(state): SharedState,
    query: Result<Query<RecentFilter>, QueryRejection>,
) -> Result<Response, Problem> {
    #[derive(Serialize)]
    struct Runs<'a> {
        runs: Vec<&'a Report>,
    }

    let Query(RecentFilter { flow, status, limit }) =
        query.map_err(|error| Problem::bad_request(error.body_text()))?;
    let reports = state.activity.recent(flow.as_deref());
    let wanted = reports.iter().filter(|report| status.is_none_or(|status| status == report.status.into()));
    let runs = wanted.take(limit.unwrap_or(DEFAULT_LIMIT)).map(|report| &**report).collect();
    Ok(Json(Runs { runs }).into_response())
}

async fn report(State(state): SharedState, RunIdParam(id): RunIdParam) -> Result<Response, Problem> {
    let found = state.find_run(id).await.map_err(Problem::for_operator)?;
    let report = found.report().ok_or_else(|| Problem::not_found(format!("run {id} has no report")))?;
    Ok(Json(report).into_response())
}

async fn list(State(state): SharedState, mut parameters: Parameters) -> Result<Response, Problem> {
    let filter = parameters.filter();
    let limit = parameters.parse("limit", "a number from 1 to 1000")?.unwrap_or(DEFAULT_LIMIT);
    let after = parameters.take("after");
    parameters.finish()?;
    let query = filter.query(&state.store)?.limit(limit);
    let (page, count) =
        operations::list(&state.store, query, after.as_deref()).await.map_err(Problem::for_operator)?;
    let runs = Vec::from_iter(page.runs.iter().map(summary));
    Ok(Json(json!({"runs": runs, "next": page.next, "count": count})).into_response())
}

async fn stored(State(state): SharedState, RunIdParam(id): RunIdParam) -> Result<Response, Problem> {
    let run = state.store.inspect(id).await.map_err(Problem::for_operator)?;
    Ok(Json(RunView::of(&run)).into_response())
}
