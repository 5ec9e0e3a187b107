//! Acting on runs. A `GET` says what an action will do, and a `POST` does it and says what came of it.
//!
//! The admin address's guard refuses a `POST` from another site's page.

mod bulk;
mod confirm;
mod single;
mod wording;

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, State};
use axum::routing::{get, post};
use maud::html;
use stepweave::RunId;
use stepweave_durable::{Action, ActionKind};

use super::error_pages::{error_page, malformed_run_id};
use super::page::Page;
use super::params::Params;
use crate::extract::SharedState;
use crate::state::ServerState;

type IdParam = Result<Path<RunId>, PathRejection>;
type FormBody = Result<Bytes, BytesRejection>;

pub fn routes() -> Router<Arc<ServerState>> {
    let mut router = Router::new();
    for kind in
        [ActionKind::Retry, ActionKind::Cancel, ActionKind::Discard, ActionKind::Signal, ActionKind::Resolve]
    {
        let confirm = move |State(state): SharedState, id: IdParam, params: Params| async move {
            let page = match id {
                Ok(Path(id)) => confirm::page(&state, id, kind, params.get("target"), "").await,
                Err(_) => malformed_run_id(),
            };
            page.render(&state).await
        };
        let act = move |State(state): SharedState, id: IdParam, body: FormBody| async move {
            let page = match (id, body) {
                (Ok(Path(id)), Ok(body)) => single::act(&state, id, kind, &Params::parse(&body)).await,
                (Err(_), _) => malformed_run_id(),
                (_, Err(error)) => unreadable_form(&error),
            };
            page.render(&state).await
        };
        router = router
            .route(&format!("/runs/{{id}}/confirm/{kind}"), get(confirm))
            .route(&format!("/runs/{{id}}/{kind}"), post(act));
    }
    for action in [Action::Retry, Action::Cancel, Action::Discard] {
        let path = format!("/bulk/{}", action.kind());
        let previewed = action.clone();
        let confirm = move |State(state): SharedState, params: Params| async move {
            bulk::confirm(&state, &previewed, params).await.render(&state).await
        };
        let act = move |State(state): SharedState, body: FormBody| async move {
            let page = match body {
                Ok(body) => bulk::act(&state, action, Params::parse(&body)).await,
                Err(error) => unreadable_form(&error),
            };
            page.render(&state).await
        };
        router = router.route(&path, get(confirm).post(act));
    }
    router
}

fn unreadable_form(error: &BytesRejection) -> Page {
    error_page("Nothing was done", html! { "The form cannot be read. " (error.body_text()) "." })
        .status(error.status())
        .snapshot()
}
