//! Pages for operators. They are drawn on the server, and a small script fetches them again to keep them true.

// What every page is made of.
mod cells;
mod error_pages;
mod page;
mod params;
mod table;

// Sections that several pages share.
mod alerts;
mod buttons;
mod queues;
mod recent_runs;
mod schedules;
mod unfinished_runs;

// The pages.
mod actions;
mod flow;
mod overview;
mod run;
mod search;
mod stored_runs;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use maud::html;

pub use self::error_pages::unknown_path;
use self::page::Page;
use crate::extract::SharedState;
use crate::state::ServerState;

pub fn routes() -> Router<Arc<ServerState>> {
    let script = |text: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, "text/javascript; charset=utf-8")], text) })
    };
    Router::new()
        .route("/", get(overview::page))
        .route("/flows/{name}", get(flow::page))
        .route("/runs", get(stored_runs::page))
        .route("/runs/{id}", get(run::page))
        .route("/search", get(search::search))
        .merge(actions::routes())
        .route("/frame", get(async |State(state): SharedState| Page::new("", html! {}).render(&state).await))
        .route("/live.js", script(include_str!("live.js")))
        .route("/morph.js", script(include_str!("morph.js")))
        .method_not_allowed_fallback(error_pages::wrong_method)
}
