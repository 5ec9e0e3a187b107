//! The first page: what needs an operator, and every flow at a glance.

use axum::extract::State;
use axum::response::Response;
use bytesize::ByteSize;
use maud::{Markup, html};
use stepweave::{MemoryBudget, Status};
use stepweave_draw::text::format_duration;
use stepweave_durable::RunStatus;
use stepweave_file::unstable::serving::ServedFile;

use super::alerts::alerts;
use super::cells::{
    WINDOW_LABEL, count, dash, duration, flow_link, percent, runs_address, sentence, share, text,
};
use super::page::{Page, section};
use super::queues::{History, backlog_section, pools_and_breakers};
use super::recent_runs::recent_table;
use super::schedules::schedule_section;
use super::table::Cell::{Labelled, Number, Plain};
use super::table::{Row, empty, table};
use super::unfinished_runs::{UnfinishedRuns, late_address};
use crate::catalog::triggers_of;
use crate::extract::SharedState;
use crate::schedules::statuses;
use crate::state::ServerState;

/// Failed and degraded runs are limited separately, so that a flow which often degrades cannot hide every failure.
const RUNS_PER_STATUS: usize = 5;

pub async fn page(State(state): SharedState) -> Response {
    let catalog = state.catalog.current();
    let (unfinished, schedules) = tokio::join!(UnfinishedRuns::read(&state.store, None), statuses(&state));
    let backlogs = catalog.flows().iter().map(|file| History::of_sampled_backlog(&state, file.flow.name()));
    let backlogs = Vec::from_iter(backlogs);
    let content = html! {
        h1.unseen { "Overview" }
        (alerts(&state, unfinished.as_ref().err()).await)
        div.cards #totals {
            @if let Ok(unfinished) = &unfinished { (run_cards(unfinished)) }
            (memory_card(&state.memory))
        }
        @if let Ok(unfinished) = &unfinished { (unfinished.trouble()) }
        (section("flows", "Flows", WINDOW_LABEL, table(catalog.flows().iter().map(|file| flow_row(&state, file)))))
        @if let Ok(unfinished) = &unfinished { (backlog_section(&backlogs)) (unfinished.under_way()) }
        (schedule_section(schedules))
        (pools_and_breakers(&state, &catalog.generation.pools(), &catalog.generation.breakers()))
        (went_wrong(&state))
        footer {
            a href="/openapi.json" { "OpenAPI" }
            @if state.metrics.is_some() { a href="/metrics" { "Metrics" } }
        }
    };
    Page::new("Overview", content).tab("/").render(&state).await
}

fn run_cards(runs: &UnfinishedRuns<'_>) -> Markup {
    let card = |id: &str, title: &str, count: u64, color: &str, address: String| {
        html! {
            a.card.(if count == 0 { "faint" } else { color }) id=(id) href=(address) { h2 { (title) } p.answer { (count) } }
        }
    };
    let with = |status| runs_address(None, status);
    html! {
        (card("total-stuck", "Stuck", runs.stuck.count, "bad", with(RunStatus::Stuck)))
        (card("total-late", "Late timers", runs.late.count, "bad", late_address(None)))
        (card("total-running", "Running", runs.running.count, "active", with(RunStatus::Running)))
        (card("total-queued", "Queued", runs.queued.count, "warning", with(RunStatus::Queued)))
        (card("total-waiting", "Waiting", runs.waiting.count, "active", with(RunStatus::Waiting)))
    }
}

fn memory_card(budget: &MemoryBudget) -> Markup {
    let stats = budget.stats();
    let color = match stats.waiting {
        1.. => "bad",
        0 if stats.used > budget.limit() / 4 * 3 => "warning",
        0 => "faint",
    };
    html! {
        div.card.(color) #memory {
            h2 { "Memory budget" }
            p.answer { (percent(stats.used, budget.limit())) " " span.minor { "of " (ByteSize(budget.limit() as u64)) } }
            @if stats.waiting > 0 || stats.rejected > 0 {
                p.minor { (stats.waiting) " waiting; " (stats.rejected) " refused in all" }
            }
        }
    }
}

fn flow_row(state: &ServerState, file: &ServedFile) -> Row {
    let name = file.flow.name();
    let stats = state.activity.stats(name);
    let slowest =
        stats.slowest().map(|(step, p95)| html! { (text(step)) " " span.minor { (format_duration(p95)) } });
    let timed_out = stats.most_timed_out();
    let timed_out = timed_out
        .map(|(name, step)| html! { (text(name)) " " (share(step.timeouts, step.calls, "warning")) });
    Row::new(name)
        .cell(Plain, "Flow", html! { strong { (flow_link(name)) } })
        .cell(Plain, "Route", html! { span.route { (sentence(&triggers_of(file))) } })
        .cell(Number, "Runs", count(stats.runs(), ""))
        .cell(Number, "In flight", count(state.admission.in_flight_of(name), ""))
        .cell(Number, "Median", duration(stats.durations.percentile(50)))
        .cell(Number, "95%", duration(stats.durations.percentile(95)))
        .cell(Number, "Degraded", share(stats.degraded, stats.runs(), "warning"))
        .cell(Number, "Failed", share(stats.failed, stats.runs(), "bad"))
        .cell(Number, "Turned away", count(stats.rejected, "bad"))
        .cell(Labelled, "Slowest step", slowest.unwrap_or_else(dash))
        .cell(Labelled, "Times out most", timed_out.unwrap_or_else(dash))
}

/// Stuck runs are left out, since they have a section of their own.
fn went_wrong(state: &ServerState) -> Markup {
    let recent = state.activity.recent(None);
    let latest = |wanted| recent.iter().filter(move |run| run.status == wanted).take(RUNS_PER_STATUS);
    let reports = Vec::from_iter(latest(Status::Failed).chain(latest(Status::Degraded)).cloned());
    let content =
        if reports.is_empty() { empty("None lately.") } else { recent_table(state, &reports, true) };
    section("went-wrong", "Runs that failed or degraded", "the latest of each, except stuck ones", content)
}
