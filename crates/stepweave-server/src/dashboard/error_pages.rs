//! The pages for what does not exist, or cannot be read.

use axum::extract::State;
use axum::http::header::ACCEPT;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use stepweave_durable::{StoreError, StoreErrorKind};

use super::cells::{code, text};
use super::page::Page;
use crate::extract::SharedState;
use crate::problem::{Problem, status_of};

/// Answers any path of the admin address that has no route: with a page, unless the client is a program.
pub async fn unknown_path(
    State(state): SharedState,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let wants_json = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok());
    let wants_json = wants_json.is_some_and(|accept| accept.contains("json") && !accept.contains("html"));
    if wants_json || !method.is_safe() || uri.path().split('/').nth(1) == Some("api") {
        return Problem::not_found("there is no such page; flows are served on the other address")
            .into_response();
    }
    let detail = html! { "Nothing is at " (code(uri.path())) ". Flows are served on the other address." };
    not_found("No such page", detail).render(&state).await
}

pub async fn wrong_method(State(state): SharedState, method: Method) -> Response {
    let detail = if method.is_safe() {
        html! { "This address takes an action, so it cannot be opened. Nothing was done." }
    } else {
        html! { "This page takes no " (method) " request. Flows are served on the other address." }
    };
    error_page("Not a page", detail).status(StatusCode::METHOD_NOT_ALLOWED).render(&state).await
}

pub fn not_found(title: &str, detail: Markup) -> Page {
    error_page(title, detail).status(StatusCode::NOT_FOUND)
}

pub fn malformed_run_id() -> Page {
    not_found("No such run", html! { "A run's id is 32 hexadecimal digits." })
}

/// The page for a run that the store did not give.
pub fn unreadable_run(error: &StoreError) -> Page {
    if error.kind() == StoreErrorKind::NotFound {
        let detail = html! {
            "A stored run is deleted once its retention is over. Any other is kept only in memory, until newer ones take "
            "its place or the server stops."
        };
        return not_found("No such run", detail);
    }
    error_page("This run cannot be shown", text(&error.to_string())).status(status_of(error))
}

pub fn error_page(title: &str, detail: Markup) -> Page {
    let content = html! {
        div #error-page {
            h1 { (title) }
            p { (detail) }
            p { "Search for a run above, or go to " a href="/" { "the overview" } " or " a href="/runs" { "the stored runs" } "." }
        }
    };
    Page::new(title, content)
}
