//! The page of all stored runs, with its filters and its pages.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use maud::{Markup, html};
use stepweave_draw::text::counted;
use stepweave_durable::unstable::host::RUN_STATUSES;
use stepweave_durable::{ActionKind, Query, RunStatus, RunSummary, StoreError};

use super::buttons::verb;
use super::cells::{awaited, flow_link, reason, relative, run_link, status, text};
use super::page::{Page, section};
use super::params::{Params, address};
use super::recent_runs::recent_table;
use super::search::in_memory;
use super::table::Cell::{Labelled, Plain, Wide};
use super::table::{Row, empty, table};
use super::unfinished_runs::key;
use crate::extract::SharedState;
use crate::operations::{self, RunFilter};
use crate::problem::status_of;
use crate::state::ServerState;

const RUNS_PER_PAGE: usize = 50;
const SUGGESTED_AGES: [&str; 4] = ["15m", "1h", "1d", "7d"];

pub async fn page(State(state): SharedState, params: Params) -> Response {
    draw(&state, &params.filter(), params.get("after")).await.render(&state).await
}

/// `after` is the cursor of the page before.
pub async fn draw(state: &ServerState, filter: &RunFilter, after: Option<&str>) -> Page {
    let results = match filter.query(&state.store) {
        Ok(query) => {
            results(state, filter, query, after).await.map_err(|error| (status_of(&error), error.to_string()))
        }
        Err(error) => Err((StatusCode::BAD_REQUEST, error.to_string())),
    };
    let content = html! {
        h1 { "Stored runs" }
        (filter_form(state, filter))
        @match &results {
            Ok(results) => (results),
            Err((_, message)) => p.finding.bad #filter-error { strong { "These runs cannot be listed: " } (text(message)) },
        }
    };
    Page::new("Stored runs", content)
        .tab("/runs")
        .status(results.map_or_else(|(status, _)| status, |_| StatusCode::OK))
}

fn filter_form(state: &ServerState, filter: &RunFilter) -> Markup {
    let catalog = state.catalog.current();
    // The store may hold runs of a flow that is no longer served.
    let flows = BTreeSet::from_iter(
        catalog.flows().iter().map(|file| file.flow.name()).chain(filter.flow.as_deref()),
    );
    let choice = |label: &str, name: &str, options: &[&str], chosen: &Option<String>| {
        html! {
            label { (label) select name=(name) {
                option value="" { "any" }
                @for &option in options { option value=(option) selected[chosen.as_deref() == Some(option)] { (option) } }
            } }
        }
    };
    let field = |label: &str, name: &str, value: &Option<String>| {
        html! { label.grows { (label) input name=(name) value=[value] autocomplete="off" autocapitalize="off" spellcheck="false"; } }
    };
    let time = |label: &str, name: &str, value: &Option<String>| {
        html! { label { (label) input name=(name) value=[value] list="ages" placeholder="2h, or a date" autocapitalize="off"; } }
    };
    // Only a link sets these, so each has a field only while it is set.
    let seldom_used = [
        ("Key", "key", &filter.key),
        ("Request id", "request_id", &filter.request_id),
        ("Run id", "id", &filter.id),
        ("Due by", "due_by", &filter.due_by),
    ];
    html! {
        form #filters action="/runs" {
            (field("Key, request id or run id", "q", &filter.q))
            @for (label, name, value) in seldom_used {
                @if value.is_some() { (field(label, name, value)) }
            }
            (choice("Flow", "flow", &Vec::from_iter(flows), &filter.flow))
            (choice("Status", "status", &RUN_STATUSES.map(RunStatus::as_str), &filter.status))
            (time("Accepted since", "since", &filter.since))
            (time("Until", "until", &filter.until))
            datalist #ages { @for age in SUGGESTED_AGES { option value=(age) {} } }
            span.buttons { button { "Filter" } @if !filter.is_empty() { a.button.secondary href="/runs" { "Clear" } } }
        }
    }
}

async fn results(
    state: &ServerState,
    filter: &RunFilter,
    query: Query,
    after: Option<&str>,
) -> Result<Markup, StoreError> {
    let (page, total) = operations::list(&state.store, query.clone().limit(RUNS_PER_PAGE), after).await?;
    let all_matches = (after.is_none() && page.next.is_none()).then_some(&page.runs[..]);
    let buttons = bulk_buttons(state, filter, &query, all_matches).await?;
    let rows = match &page.runs[..] {
        [] if after.is_some() => empty("There are no older runs."),
        [] if filter.is_empty() => empty(
            "None yet. A run is stored if it has a key, an undo, a commit or a wait, or runs in the background.",
        ),
        [] => empty("No stored run matches."),
        runs => table(runs.iter().map(row)),
    };
    let older = page
        .next
        .as_deref()
        .map(|cursor| address("/runs", filter.pairs().into_iter().chain([("after", cursor)])));
    Ok(html! {
        section #stored {
            div.heading { h2 { (counted(total as usize, "run")) @if total > 1 { span.minor { ", the newest first" } } } (buttons) }
            div.panel { (rows) }
            p.buttons #paging {
                @if after.is_some() { a.button.secondary #newest href=(address("/runs", filter.pairs())) { "← Newest" } }
                @if let Some(older) = older { a.button.secondary #older href=(older) rel="next" { "Older →" } }
            }
        }
        @if after.is_none() { (matches_in_memory(state, filter, &page.runs)) }
    })
}

fn row(run: &RunSummary) -> Row {
    let detail = html! {
        @if let Some(waiting) = &run.waiting { "waits for " (awaited(waiting)) }
        @else if let Some(error) = &run.error { (reason(error.step.as_deref(), &error.message)) }
    };
    Row::new(run.id)
        .cell(Plain, "Run", run_link(run.id))
        .cell(Plain, "Flow", flow_link(&run.flow))
        .changing(Plain, "Status", status(run.status))
        .cell(Labelled, "Key", key(run))
        .cell(Labelled, "Accepted", relative(run.submitted_at))
        .changing(Wide, "Detail", detail)
}

/// Offers each action that may apply to a run which matches. With no filter there is none, lest one click be about all runs.
async fn bulk_buttons(
    state: &ServerState,
    filter: &RunFilter,
    query: &Query,
    all_matches: Option<&[RunSummary]>,
) -> Result<Markup, StoreError> {
    if filter.is_empty() {
        return Ok(html! {});
    }
    let mut kinds = Vec::new();
    for status in [RunStatus::Stuck, RunStatus::Queued, RunStatus::Running, RunStatus::Waiting] {
        let has_match = match (all_matches, &filter.status) {
            (Some(runs), _) => runs.iter().any(|run| run.status == status),
            (None, Some(only)) => only == status.as_str(),
            (None, None) => state.store.count(query.clone().status(status)).await? > 0,
        };
        if has_match {
            let applying: &[_] = if status == RunStatus::Stuck {
                &[ActionKind::Retry, ActionKind::Discard]
            } else {
                &[ActionKind::Cancel]
            };
            kinds.extend_from_slice(applying);
        }
    }
    kinds.dedup();
    Ok(html! {
        span.buttons #bulk { @for kind in kinds {
            a.action.secondary href=(address(&format!("/bulk/{kind}"), filter.pairs())) { (verb(kind)) " all…" }
        } }
    })
}

/// A plain search also finds runs that are not stored, while their reports are in memory.
fn matches_in_memory(state: &ServerState, filter: &RunFilter, stored: &[RunSummary]) -> Markup {
    let [("q", text)] = filter.pairs()[..] else { return html! {} };
    let mut reports = in_memory(state, text);
    reports.retain(|report| stored.iter().all(|run| run.id != report.run_id));
    reports.truncate(RUNS_PER_PAGE);
    html! {
        @if !reports.is_empty() {
            (section("in-memory", "Recent runs that match", "kept in memory for a while", recent_table(state, &reports, true)))
        }
    }
}
