//! The routes of the admin API that act on one stored run. Each has a twin that ends in `/preview`, which takes the same
//! request and changes nothing.

use std::sync::Arc;

use axum::extract::rejection::StringRejection;
use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use stepweave_durable::{Action, ActionKind, Resolution};

use super::parameters::Parameters;
use crate::extract::{RunIdParam, SharedState};
use crate::operations;
use crate::problem::Problem;
use crate::state::ServerState;

#[derive(Clone, Copy)]
enum Verb {
    Retry,
    Cancel,
    Discard,
    Signal,
    Resolve,
}

pub fn routes() -> Router<Arc<ServerState>> {
    let mut router = Router::new();
    for (name, verb) in [
        ("retry", Verb::Retry),
        ("cancel", Verb::Cancel),
        ("discard", Verb::Discard),
        ("signal", Verb::Signal),
        ("resolve", Verb::Resolve),
    ] {
        router = router
            .route(
                &format!("/api/stored/{{id}}/{name}"),
                post(move |state, id, parameters, request| act(verb, state, id, parameters, request)),
            )
            .route(
                &format!("/api/stored/{{id}}/{name}/preview"),
                post(move |state, id, parameters, request| preview(verb, state, id, parameters, request)),
            );
    }
    router
}

async fn preview(
    verb: Verb,
    State(state): SharedState,
    RunIdParam(id): RunIdParam,
    parameters: Parameters,
    request: Request,
) -> Result<Response, Problem> {
    let action = read_action(verb, parameters, request).await?;
    Ok(Json(state.store.preview(id, &action).await.map_err(Problem::for_operator)?).into_response())
}

async fn act(
    verb: Verb,
    State(state): SharedState,
    RunIdParam(id): RunIdParam,
    mut parameters: Parameters,
    request: Request,
) -> Result<Response, Problem> {
    let revision = parameters.take("revision");
    let action = read_action(verb, parameters, request).await?;
    let acted =
        operations::act(&state, id, &action, revision.as_deref()).await.map_err(Problem::for_operator)?;
    Ok(match action.kind() {
        // These are complete once they are on disk. After the others, the run has work to do.
        ActionKind::Discard | ActionKind::Signal => StatusCode::NO_CONTENT.into_response(),
        _ => (StatusCode::ACCEPTED, Json(acted)).into_response(),
    })
}

/// A signal's name and a step's path are in the query, since they may be any text, and clients rewrite some segments of
/// a path. A value is the whole body, so that its numbers keep their digits.
async fn read_action(verb: Verb, mut parameters: Parameters, request: Request) -> Result<Action, Problem> {
    let missing = |what: &str| Problem::bad_request(format!("the query must have {what}"));
    match verb {
        Verb::Retry => parameters.finish().map(|()| Action::Retry),
        Verb::Cancel => parameters.finish().map(|()| Action::Cancel),
        Verb::Discard => parameters.finish().map(|()| Action::Discard),
        Verb::Signal => {
            let name = parameters.take("name");
            parameters.finish()?;
            let name = name.ok_or_else(|| missing("the signal's `name`"))?;
            let json = read_body(request, "the signal's value is larger than the limit of 256 KiB").await?;
            Ok(Action::Signal { name, json })
        }
        Verb::Resolve => {
            let step = parameters.take("step");
            let applied = parameters.parse("applied", "`true` or `false`")?;
            parameters.finish()?;
            let step = step.ok_or_else(|| missing("the `step` to resolve"))?;
            let applied = applied.ok_or_else(|| missing("`applied=true` or `applied=false`"))?;
            let json = read_body(request, "the step's value is larger than the limit of 256 KiB").await?;
            let resolution = match (applied, json.trim().is_empty()) {
                (true, false) => Resolution::Applied(json),
                (false, true) => Resolution::NotApplied,
                (true, true) => {
                    return Err(Problem::bad_request("the body must be the step's value, as JSON"));
                }
                (false, false) => {
                    return Err(Problem::bad_request(
                        "a write that was not applied has no value, so send no body",
                    ));
                }
            };
            Ok(Action::Resolve { step, resolution })
        }
    }
}

/// Reads as much as axum allows by default, which is 2 MiB.
pub async fn read_body(request: Request, if_too_large: &str) -> Result<String, Problem> {
    String::from_request(request, &()).await.map_err(|error: StringRejection| match error.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => Problem::invalid(status, if_too_large),
        status => Problem::invalid(status, error.body_text()),
    })
}
