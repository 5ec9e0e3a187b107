//! The page of one flow: its headline figures, graph, steps and recent runs.

mod cards;
mod graph;
mod steps;

use std::cmp::Reverse;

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
use super::cells::{WINDOW_LABEL, code, text};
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
    let names = [&*name];
    let (unfinished, backlogs, schedule) = tokio::join!(
        UnfinishedRuns::read(&state.store, Some(&name)),
        History::of_backlogs(&state, &names),
        status_of(&state.store, file),
    );
    let tab = TABS.into_iter().find(|&tab| params.get("runs") == Some(tab)).unwrap_or(TABS[0]);
    let content = html! {
        header.page-header {
            div.title { (title(&state, file)) }
            a.button.secondary href=(stored_runs) { "Stored runs" }
        }
        (alerts(&state, unfinished.as_ref().err()).await)
        (cards::cards(&state, &stats, &pools, &backlogs))
        @if let Ok(unfinished) = &unfinished { (unfinished.trouble()) }
        (schedule_section(schedule.map(Vec::from_iter)))
        (section("graph", "Graph", "coloured by the last 5 minutes", graph::graph(file, &stats)))
        (section("steps", "Steps", WINDOW_LABEL, steps::steps(file, &stats)))
        (backlog_section(&backlogs))
        (pools_and_breakers(&state, &pools, &breakers))
        @if let Ok(unfinished) = &unfinished { (unfinished.under_way()) }
        (recent(&state, &name, tab).await)
    };
    Page::new(&name, content).render(&state).await
}

fn title(state: &ServerState, file: &ServedFile) -> Markup {
    html! {
        h1 { (text(file.flow.name())) " " span.subtitle { (text(&triggers_of(file))) } }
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
    let mut shown = Vec::new();
    for report in reports.into_iter().take(MAX_RUNS) {
        if is_still_true(state, &report).await {
            shown.push(report);
        }
    }
    let tabs = html! {
        span.tabs { @for tab in TABS { a href={ "?runs=" (tab) "#recent" } aria-current=[(tab == chosen).then_some("page")] { (tab) } } }
    };
    let content = if shown.is_empty() { empty("None lately.") } else { recent_table(state, &shown, false) };
    section("recent", "Recent runs", tabs, content)
}

/// Another server that shares the store may have retried or discarded a run that was stuck here.
async fn is_still_true(state: &ServerState, report: &Report) -> bool {
    if report.status != Status::Stuck {
        return true;
    }
    let still_stuck = Query::new().status(RunStatus::Stuck).id_prefix(report.run_id.to_string());
    !state.store.count(still_stuck).await.is_ok_and(|count| count == 0)
}
