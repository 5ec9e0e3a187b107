//! The routes of the admin API that retry, cancel or discard many runs: those that match a filter, or just those that a
//! preview has listed.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use stepweave::RunId;
use stepweave_durable::{Action, ActionKind, Preview, StoreError, StoreErrorKind};

use super::actions::read_body;
use super::parameters::Parameters;
use crate::extract::SharedState;
use crate::operations::{self, RunFilter};
use crate::problem::Problem;
use crate::state::ServerState;

/// The runs of a preview. Its other fields are ignored, so that a preview can be sent back as it came.
#[derive(Deserialize)]
struct Previewed {
    runs: Vec<PreviewedRun>,
}

#[derive(Deserialize)]
struct PreviewedRun {
    id: RunId,
    revision: String,
}

/// The runs that a request's query asks for.
struct Target {
    filter: RunFilter,
    /// Whether to include runs whose retry would resend a write that may have been applied.
    resend: bool,
}

/// The runs that match a [`Target`]: those to act on, and the refusals of the rest.
struct Chosen {
    runs: Vec<(RunId, Preview)>,
    refused: Vec<Value>,
    has_more: bool,
}

pub fn routes() -> Router<Arc<ServerState>> {
    let mut router = Router::new();
    for action in [Action::Retry, Action::Cancel, Action::Discard] {
        let path = format!("/api/stored/{}", action.kind());
        let previewed = action.clone();
        router = router
            .route(
                &format!("{path}/preview"),
                post(move |state, parameters| preview(previewed, state, parameters)),
            )
            .route(&path, post(move |state, parameters, request| act(action, state, parameters, request)));
    }
    router
}

async fn preview(
    action: Action,
    State(state): SharedState,
    parameters: Parameters,
) -> Result<Json<Value>, Problem> {
    let target = read_target(parameters, &action)?.ok_or_else(no_filter)?;
    let Chosen { runs, refused, has_more } = choose(&state, &target, &action).await?;
    let runs = Vec::from_iter(runs.iter().map(|(id, preview)| {
        let mut run = json!(preview);
        run["id"] = json!(id);
        run
    }));
    Ok(Json(json!({"count": runs.len(), "runs": runs, "refused": refused, "has_more": has_more})))
}

async fn act(
    action: Action,
    State(state): SharedState,
    parameters: Parameters,
    request: Request,
) -> Result<Json<Value>, Problem> {
    let target = read_target(parameters, &action)?;
    let body = read_body(request, "the list of runs is larger than the limit of 2 MiB").await?;
    let (runs, mut refused, has_more) = match (target, body.trim().is_empty()) {
        (Some(target), true) => {
            let Chosen { runs, refused, has_more } = choose(&state, &target, &action).await?;
            (runs.into_iter().map(|(id, preview)| (id, preview.revision)).collect(), refused, has_more)
        }
        (None, false) => {
            let Previewed { runs } = serde_json::from_str(&body).map_err(|error| {
                Problem::bad_request(format!("the body must list `runs`, as a preview does: {error}"))
            })?;
            (runs.into_iter().map(|run| (run.id, run.revision)).collect(), Vec::new(), false)
        }
        (None, true) => return Err(no_filter()),
        (Some(_), false) => return Err(Problem::bad_request("give filters or a list of runs, and not both")),
    };
    let mut done = Vec::new();
    for (id, result) in operations::act_on_each(&state, runs, &action).await {
        match result {
            Ok(acted) => done.push(json!({"id": id, "status": acted.status})),
            Err(error) => refused.push(refusal(id, &error)),
        }
    }
    Ok(Json(json!({"count": done.len(), "runs": done, "refused": refused, "has_more": has_more})))
}

/// Returns `None` if the query has no filter, and does not ask for all runs either.
fn read_target(mut parameters: Parameters, action: &Action) -> Result<Option<Target>, Problem> {
    let filter = parameters.filter();
    let wants_all = parameters.parse("all", "`true` or `false`")?.unwrap_or(false);
    let resend = match action.kind() {
        ActionKind::Retry => parameters.parse("resend", "`true` or `false`")?,
        _ => None,
    };
    parameters.finish()?;
    if wants_all || !filter.is_empty() {
        Ok(Some(Target { filter, resend: resend.unwrap_or(false) }))
    } else if resend.is_some() {
        // A list of runs is acted on as it is, so `resend=false` would protect none of them.
        Err(Problem::bad_request("`resend` goes with a filter or `all=true`, and not with a list of runs"))
    } else {
        Ok(None)
    }
}

fn no_filter() -> Problem {
    Problem::bad_request("give a filter, such as `flow` or `status`; or `all=true` for every run")
}

async fn choose(state: &ServerState, target: &Target, action: &Action) -> Result<Chosen, Problem> {
    let query = target.filter.query(&state.store)?;
    let selection = state.store.select(query, action).await.map_err(Problem::for_operator)?;
    let mut refused = Vec::from_iter(selection.refused.iter().map(|(id, error)| refusal(*id, error)));
    let mut runs = selection.runs;
    if !target.resend {
        let in_doubt = runs.extract_if(.., |(_, preview)| !preview.unsafe_resends.is_empty());
        refused.extend(in_doubt.map(|(id, _)| {
            let reason = format!("run {id} would send a write again that may have been applied");
            json!({"id": id, "reason": reason, "is_final": true, "needs_resend": true})
        }));
    }
    Ok(Chosen { runs, refused, has_more: selection.has_more })
}

/// `is_final` is false if the store failed, so that the same action may yet succeed.
fn refusal(id: RunId, error: &StoreError) -> Value {
    let is_final = !matches!(error.kind(), StoreErrorKind::Unavailable | StoreErrorKind::ShutDown);
    json!({"id": id, "reason": error.to_string(), "is_final": is_final, "needs_resend": false})
}
