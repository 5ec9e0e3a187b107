//! Retries, cancels or discards the runs that match a filter.
//!
//! The form carries the runs that were previewed, each with its revision. So a run that has come to match since, or that has
//! moved on, is left alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use axum::http::StatusCode;
use maud::{Markup, html};
use stepweave::RunId;
use stepweave_draw::text::counted;
use stepweave_durable::{Action, ActionKind, Preview, Selection};

use super::wording::{button_class, past_tense, refusal};
use crate::dashboard::buttons::verb;
use crate::dashboard::cells::{code, run_link, sentence, text, time_of_day};
use crate::dashboard::error_pages::error_page;
use crate::dashboard::page::Page;
use crate::dashboard::params::{Params, address};
use crate::dashboard::stored_runs;
use crate::operations::{self, RunFilter};
use crate::problem::status_of;
use crate::state::ServerState;

const MAX_GROUPS: usize = 10;
const MAX_RUNS_PER_GROUP: usize = 3;

pub async fn confirm(state: &ServerState, action: &Action, params: Params) -> Page {
    let filter = params.filter();
    let unusable = |message: &str| error_page("These runs cannot be listed", text(message));
    let query = match filter.query(&state.store) {
        Ok(_) if filter.is_empty() => {
            return unusable("Choose a filter first.").status(StatusCode::BAD_REQUEST);
        }
        Ok(query) => query,
        Err(error) => return unusable(&error.to_string()).status(StatusCode::BAD_REQUEST),
    };
    let selection = match state.store.select(query, action).await {
        Ok(selection) => selection,
        Err(error) => return unusable(&error.to_string()).status(status_of(&error)),
    };
    let kind = action.kind();
    let title = format!("{} the runs that match?", verb(kind));
    let content = html! {
        div #confirm {
            h1 { (title) }
            p.subject {
                @for (name, value) in filter.pairs() { span { span.minor { (name) " " } (code(value)) } }
                span.minor { "as of " (time_of_day(SystemTime::now())) }
            }
            (form(kind, &filter, &selection))
            p #back { a href=(address("/runs", filter.pairs())) { "← Back to the runs" } }
        }
    };
    Page::new(title, content).snapshot()
}

fn form(kind: ActionKind, filter: &RunFilter, selection: &Selection) -> Markup {
    let (safe, risky): (Vec<_>, Vec<_>) =
        selection.runs.iter().partition(|(_, preview)| preview.unsafe_resends.is_empty());
    let described = |runs: &[&(RunId, Preview)]| {
        grouped(runs.iter().map(|(id, preview)| (*id, preview.to_string())), sentence)
    };
    let encoded = |runs: &[&(RunId, Preview)]| {
        let pairs = Vec::from_iter(runs.iter().map(|(id, preview)| (id, &preview.revision)));
        serde_json::to_string(&pairs).expect("ids and revisions are plain data")
    };
    html! {
        form.panel.confirm #action method="post" action={ "/bulk/" (kind) } {
            @for (name, value) in filter.pairs() { input type="hidden" name=(name) value=(value); }
            input type="hidden" name="runs" value=(encoded(&safe));
            @if !safe.is_empty() { h3 { "What this will do" } (described(&safe)) }
            @if !risky.is_empty() {
                div.finding.bad.unsafe-resends {
                    strong { (counted(risky.len(), "run")) " would send a write again that may have been applied." }
                    " Such a run is left out, unless you tick the box."
                    (described(&risky))
                    label.check { input type="checkbox" name="runs" value=(encoded(&risky)) required[safe.is_empty()]; "Send those writes again all the same" }
                }
            }
            @if !selection.refused.is_empty() {
                h3 { "Left alone" }
                (grouped(selection.refused.iter().map(|(id, error)| (*id, refusal(*id, error))), text))
            }
            @if selection.has_more { p.finding.warning { "More runs match than can be taken at once. Do this again for the rest." } }
            @if selection.runs.is_empty() { p.finding.warning.refusal { "This applies to no run that matches." } }
            @else {
                p.minor { "A run that has moved on since this preview is left alone." }
                button class=(button_class(kind, safe.is_empty())) {
                    (verb(kind)) " " span.if-unchecked { (counted(safe.len(), "run")) }
                    @if !risky.is_empty() { span.if-checked { (counted(selection.runs.len(), "run")) } }
                }
            }
        }
    }
}

pub async fn act(state: &Arc<ServerState>, action: Action, form: Params) -> Page {
    let mut runs: Vec<(RunId, String)> = Vec::new();
    for (_, encoded) in form.0.iter().filter(|(name, _)| name == "runs") {
        let Ok(decoded) = serde_json::from_str::<Vec<(RunId, String)>>(encoded) else {
            let page = error_page("Nothing was done", html! { "The form's list of runs cannot be read." });
            return page.status(StatusCode::BAD_REQUEST).snapshot();
        };
        runs.extend(decoded);
    }
    let (kind, acting) = (action.kind(), Arc::clone(state));
    // On a task of its own, the work is not left half done if the browser leaves.
    let results = tokio::spawn(async move { operations::act_on_each(&acting, runs, &action).await });
    let Ok(results) = results.await else {
        let page =
            error_page("The action was cut off", html! { "It may have been taken on some of the runs." });
        return page.status(StatusCode::SERVICE_UNAVAILABLE).snapshot();
    };
    let refused = Vec::from_iter(
        results.iter().filter_map(|(id, result)| Some((*id, refusal(*id, result.as_ref().err()?)))),
    );
    // A store that could not be reached may have recorded the action all the same.
    let is_unsure = results
        .iter()
        .any(|(_, result)| result.as_ref().is_err_and(|error| status_of(error).is_server_error()));
    let done = results.len() - refused.len();
    let notice = html! {
        div.finding.(if refused.is_empty() { "good" } else { "warning" }) {
            strong {
                (counted(done, "run")) @if done == 1 { " was " } @else { " were " } (past_tense(kind))
                " at " (time_of_day(SystemTime::now())) "."
            }
            @if !refused.is_empty() {
                @if is_unsure { " It is not known to have been done for the others:" } @else { " It was refused for the others:" }
                (grouped(refused.into_iter(), text))
            }
        }
    };
    let filter = form.filter();
    stored_runs::draw(state, &filter, None).await.after_action(address("/runs", filter.pairs()), notice)
}

/// Lists each text once, the commonest first, with how many runs have it and links to a few.
fn grouped(runs: impl Iterator<Item = (RunId, String)>, show: fn(&str) -> Markup) -> Markup {
    let mut groups = BTreeMap::<String, Vec<RunId>>::new();
    for (id, words) in runs {
        groups.entry(words).or_default().push(id);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, ids)| Reverse(ids.len()));
    let others: usize = groups.iter().skip(MAX_GROUPS).map(|(_, ids)| ids.len()).sum();
    html! {
        ul.effects {
            @for (words, ids) in groups.iter().take(MAX_GROUPS) { li {
                strong { (counted(ids.len(), "run")) ": " } (show(words))
                span.examples {
                    @for &id in ids.iter().take(MAX_RUNS_PER_GROUP) { (run_link(id)) " " }
                    @if ids.len() > MAX_RUNS_PER_GROUP { "…" }
                }
            } }
            @if others > 0 { li { "and " (counted(others, "run")) " of other kinds" } }
        }
    }
}
