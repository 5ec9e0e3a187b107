//! The page of one flow: its headline figures, graph, steps and recent runs.

mod cards;
mod graph;
mod steps;

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::Response;
use maud::{Markup, html};
use stepweave::{Report, Status};
use stepweave_draw::text::{format_duration, time_taken};
use stepweave_durable::unstable::host::now;
use stepweave_durable::{Query, RunStatus};
use stepweave_file::unstable::serving::ServedFile;

use super::alerts::alerts;
use super::cells::{WINDOW_LABEL, code, sentence, text};
use super::error_pages::not_found;
use super::page::{Page, section};
use super::params::{Params, address};
use super::queues::{History, backlog_section, pools_and_breakers};
use super::recent_runs::recent_table;
use super::schedules::schedule_section;
use super::table::empty;
use super::unfinished_runs::UnfinishedRuns;
use crate::catalog::triggers_of;
use crate::extract::SharedState;
use crate::schedules::status_of;
use crate::state::ServerState;

const MAX_RUNS: usize = 20;
/// A recent run is listed as stuck only if it is among this many of the flow's newest stuck runs.
const MAX_STUCK_CHECKED: usize = 100;
const TABS: [&str; 4] = ["latest", "slowest", "degraded", "failed"];

pub async fn page(
    State(state): SharedState,
    name: Result<Path<String>, PathRejection>,
    params: Params,
) -> Response {
    let name = name.map(|Path(name)| name).unwrap_or_default();
    let catalog = state.catalog.current();
    let stored_runs = address("/runs", [("flow", &*name)]);
    let Some(file) = catalog.named(&name) else {
        let detail = html! {
            "No flow named " (code(&name)) " is being served. It may still have " a href=(stored_runs) { "stored runs" } "."
        };
        return not_found("No such flow", detail).render(&state).await;
    };
    let stats = state.activity.stats(&name);
    let mut pools = catalog.generation.pools();
    pools.retain(|declared| file.pools.contains(declared.pool.name()));
    let mut breakers = catalog.generation.breakers();
    breakers.retain(|breaker| file.breakers.contains(breaker.name()));
    let (unfinished, backlog, schedule) = tokio::join!(
        UnfinishedRuns::read(&state.store, Some(&name)),
        History::of_backlog(&state, &name),
        status_of(&state.store, file),
    );
    let tab = TABS.into_iter().find(|&tab| params.get("runs") == Some(tab)).unwrap_or(TABS[0]);
    let content = html! {
        header.page-header {
            div.title { (title(&state, file)) }
            a.button.secondary href=(stored_runs) { "Stored runs" }
        }
        (alerts(&state, unfinished.as_ref().err()).await)
        (cards::cards(&state, &stats, &pools, backlog.as_ref()))
        @if let Ok(unfinished) = &unfinished { (unfinished.trouble()) }
        (schedule_section(schedule.map(Vec::from_iter)))
        (section("graph", "Graph", "coloured by the last 5 minutes", graph::graph(file, &stats)))
        (section("steps", "Steps", WINDOW_LABEL, steps::steps(file, &stats)))
        (backlog_section(backlog.as_slice()))
        (pools_and_breakers(&state, &pools, &breakers))
        @if let Ok(unfinished) = &unfinished { (unfinished.under_way()) }
        (recent(&state, &name, tab).await)
    };
    Page::new(&name, content).render(&state).await
}

fn title(state: &ServerState, file: &ServedFile) -> Markup {
    html! {
        h1 { (text(file.flow.name())) " " span.subtitle { (sentence(&triggers_of(file))) } }
        p.minor {
            @if let Some(description) = &file.description { (text(description)) " · " }
            @if let Some(schedule) = &file.schedule && let Some(tick) = schedule.timing.next_after(now(&state.store)) {
                "next run at " (schedule.timing.show(tick)) " · "
            }
            "deadline " (format_duration(file.deadline)) " · "
            @if let Some(expires) = file.expires { "expires after " (humantime::format_duration(expires)) " · " }
            (text(&file.path.to_string_lossy()))
        }
    }
}

async fn recent(state: &ServerState, flow: &str, chosen: &str) -> Markup {
    let mut reports = state.activity.recent(Some(flow));
    match chosen {
        "slowest" => reports.sort_by_key(|report| Reverse(time_taken(report))),
        "degraded" => reports.retain(|report| report.status == Status::Degraded),
        "failed" => reports.retain(|report| matches!(report.status, Status::Failed | Status::Stuck)),
        _ => {}
    }
    reports.truncate(MAX_RUNS);
    drop_no_longer_stuck(state, flow, &mut reports).await;
    let tabs = html! {
        span.tabs { @for tab in TABS { a href={ "?runs=" (tab) "#recent" } aria-current=[(tab == chosen).then_some("page")] { (tab) } } }
    };
    let content =
        if reports.is_empty() { empty("None lately.") } else { recent_table(state, &reports, false) };
    section("recent", "Recent runs", tabs, content)
}

/// Another server that shares the store may have retried or discarded a run that was stuck here.
async fn drop_no_longer_stuck(state: &ServerState, flow: &str, reports: &mut Vec<Arc<Report>>) {
    if reports.iter().all(|report| report.status != Status::Stuck) {
        return;
    }
    let newest = Query::new().flow(flow).status(RunStatus::Stuck).limit(MAX_STUCK_CHECKED);
    let stuck = state.store.list(newest).await.map_or(Vec::new(), |page| page.runs);
    reports
        .retain(|report| report.status != Status::Stuck || stuck.iter().any(|run| run.id == report.run_id));
}
