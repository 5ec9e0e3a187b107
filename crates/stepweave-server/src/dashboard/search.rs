//! The search box's target, which finds stored runs and those whose reports are in memory.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Redirect;
use stepweave::{Report, RunId};
use stepweave_durable::Query;

use super::params::{Params, address};
use crate::extract::SharedState;
use crate::state::ServerState;

/// As in the store's search, a shorter text is not looked for at the start of ids.
const MIN_ID_DIGITS: usize = 4;

/// Opens the one run that matches, or else the list of those that do.
pub async fn search(State(state): SharedState, params: Params) -> Redirect {
    let text = params.get("q").unwrap_or_default().trim();
    if text.is_empty() {
        return Redirect::to("/runs");
    }
    match only_match(&state, text).await {
        Some(id) => Redirect::to(&format!("/runs/{id}")),
        None => Redirect::to(&address("/runs", [("q", text)])),
    }
}

pub async fn only_match(state: &ServerState, text: &str) -> Option<RunId> {
    let stored = state.store.list(Query::new().search(text).limit(2)).await.ok()?.runs;
    let in_memory = in_memory(state, text);
    let mut ids = stored.iter().map(|run| run.id).chain(in_memory.iter().map(|report| report.run_id));
    let first = ids.next()?;
    let is_only = ids.all(|id| id == first);
    if is_only {
        state.activity.keep_shown(&in_memory);
    }
    is_only.then_some(first)
}

/// The reports in memory that match as a stored run would. A run that is not stored has no key.
pub fn in_memory(state: &ServerState, text: &str) -> Vec<Arc<Report>> {
    let digits = text.to_ascii_lowercase();
    state.activity.matching(|report| {
        let has_request_id = match &report.request_id {
            Some(id) => id == text,
            None => report.trace_id.to_string() == text,
        };
        has_request_id || (digits.len() >= MIN_ID_DIGITS && report.run_id.to_string().starts_with(&digits))
    })
}
