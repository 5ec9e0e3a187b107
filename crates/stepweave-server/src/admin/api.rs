//! The JSON API over recent and stored runs, for `stepweave runs` and for scripts.

use std::sync::Arc;

use axum::extract::rejection::{QueryRejection, StringRejection};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stepweave::Report;
use stepweave_durable::{Query as StoreQuery, RunStatus};

use super::views::summary;
use crate::extract::{RunIdParam, SharedState};
use crate::problem::Problem;
use crate::state::ServerState;

const DEFAULT_LIMIT: usize = 50;

pub fn routes() -> Router<Arc<ServerState>> {
    Router::new()
        .route("/api/runs", get(recent))
        .route("/api/runs/{id}", get(report))
        .route("/api/stored", get(list))
        .route("/api/stored/{id}", get(stored))
        .route("/api/stored/{id}/cancel", post(cancel))
        .route("/api/stored/{id}/retry", post(retry))
        .route("/api/stored/{id}/discard", post(discard))
        .route("/api/stored/{id}/signal", post(signal))
}

#[derive(Deserialize)]
struct Filter {
    flow: Option<String>,
    status: Option<RunStatus>,
    limit: Option<usize>,
    after: Option<String>,
}

type FilterQuery = Result<Query<Filter>, QueryRejection>;

fn parse_filter(query: FilterQuery) -> Result<Filter, Problem> {
    query.map(|Query(filter)| filter).map_err(|error| Problem::bad_request(error.body_text()))
}

async fn recent(State(state): SharedState, query: FilterQuery) -> Result<Response, Problem> {
    #[derive(Serialize)]
    struct Runs<'a> {
        runs: Vec<&'a Report>,
    }

    let Filter { flow, status, limit, .. } = parse_filter(query)?;
    let reports = state.activity.recent(flow.as_deref());
    let wanted = reports.iter().filter(|report| status.is_none_or(|status| status == report.status.into()));
    let runs = wanted.take(limit.unwrap_or(DEFAULT_LIMIT)).map(|report| &**report).collect();
    Ok(Json(Runs { runs }).into_response())
}

async fn report(State(state): SharedState, RunIdParam(id): RunIdParam) -> Result<Response, Problem> {
    let found = state.find_run(id).await?;
    let report = found.report().ok_or_else(|| Problem::not_found(format!("run {id} has no report")))?;
    Ok(Json(report).into_response())
}

async fn list(State(state): SharedState, query: FilterQuery) -> Result<Response, Problem> {
    let Filter { flow, status, limit, after } = parse_filter(query)?;
    let mut query = StoreQuery::new().limit(limit.unwrap_or(DEFAULT_LIMIT));
    if let Some(flow) = flow {
        query = query.flow(flow);
    }
    if let Some(status) = status {
        query = query.status(status);
    }
    if let Some(cursor) = after {
        query = query.after(cursor);
    }
    let page = state.store.list(query).await?;
    Ok(Json(json!({"runs": Vec::from_iter(page.runs.iter().map(summary)), "next": page.next}))
        .into_response())
}

async fn stored(State(state): SharedState, RunIdParam(id): RunIdParam) -> Result<Response, Problem> {
    #[derive(Serialize)]
    struct Stored<'a> {
        #[serde(flatten)]
        summary: serde_json::Value,
        report: Option<&'a Report>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        in_doubt: Vec<String>,
    }

    let run = state.store.get(id).await?;
    Ok(Json(Stored { summary: summary(&run), report: run.report(), in_doubt: run.in_doubt() })
        .into_response())
}

async fn cancel(State(state): SharedState, RunIdParam(id): RunIdParam) -> Result<StatusCode, Problem> {
    let status = state.store.get(id).await?.status;
    if status.has_ended() {
        return Err(Problem::invalid(
            StatusCode::CONFLICT,
            format!("run {id} has ended already: it is {status}"),
        ));
    }
    state.store.cancel(id).await?;
    Ok(StatusCode::ACCEPTED)
}

async fn retry(State(state): SharedState, RunIdParam(id): RunIdParam) -> Result<StatusCode, Problem> {
    // The report is looked up first, since the retried run may end and replace it at any moment.
    let stuck = state.activity.find(id);
    state.store.retry(id).await?;
    if let Some(report) = stuck {
        state.activity.forget_stuck(&report);
    }
    Ok(StatusCode::ACCEPTED)
}

async fn discard(State(state): SharedState, RunIdParam(id): RunIdParam) -> Result<StatusCode, Problem> {
    state.store.discard(id).await?;
    if let Some(report) = state.activity.find(id) {
        state.activity.forget_stuck(&report);
    }
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SignalQuery {
    name: String,
}

/// The name is in the query, since it may be any text, and clients rewrite some segments of a path.
async fn signal(
    State(state): SharedState,
    RunIdParam(id): RunIdParam,
    query: Result<Query<SignalQuery>, QueryRejection>,
    json: Result<String, StringRejection>,
) -> Result<StatusCode, Problem> {
    let Query(SignalQuery { name }) = query.map_err(|error| Problem::bad_request(error.body_text()))?;
    let json = json.map_err(|error| match error.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            Problem::invalid(status, "the signal's value is larger than the limit of 256 KiB")
        }
        status => Problem::invalid(status, error.body_text()),
    })?;
    state.store.signal_json(id, &name, &json).await?;
    Ok(StatusCode::NO_CONTENT)
}
