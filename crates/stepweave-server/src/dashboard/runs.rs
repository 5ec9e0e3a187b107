//! Lists of runs, and one run's page.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use stepweave::{Outcome, Report, RunId};
use stepweave_draw::html::{report_body, untrusted};
use stepweave_draw::text::{clipped, format_duration};
use stepweave_draw::{RowLimits, StatusColor};
use stepweave_durable::{Query, RunStatus, StoreError, StoreErrorKind, StoredRun, Waiting};

use super::cells::{ago, flow_link, from_now};
use super::frame::{Frame, section};
use crate::extract::{RunIdParam, SharedState};
use crate::state::{FoundRun, ServerState};

const MAX_UNFINISHED: usize = 5;
/// Counting stops at this many unfinished runs of one status.
const MAX_COUNTED: usize = 1000;
const MAX_SIGNALS: usize = 5;
const MAX_REASON_COLUMNS: usize = 200;

/// A query for the stored runs with this status, of one flow or of all flows.
pub fn query_for(flow: Option<&str>, status: RunStatus) -> Query {
    let query = Query::new().status(status);
    match flow {
        Some(flow) => query.flow(flow),
        None => query,
    }
}

pub fn run_link(id: RunId) -> Markup {
    html! { a.run href={ "/runs/" (id) } { (id.to_string()[..8]) } }
}

pub fn retry_button(run: &StoredRun) -> Markup {
    let label =
        if run.in_doubt().is_empty() { "Retry" } else { "Send again, though it may have gone through" };
    button(run.id, "retry", label)
}

fn button(id: RunId, action: &str, label: &str) -> Markup {
    html! { form method="post" action={ "/runs/" (id) "/" (action) } { button { (label) } } }
}

pub fn table(reports: &[Arc<Report>], has_flow_column: bool) -> Markup {
    if reports.is_empty() {
        return html! { p.empty { "None since the server started." } };
    }
    html! {
        table.list.runs {
            thead { tr { th { "Run" } @if has_flow_column { th { "Flow" } } th { "Ended" } th { "Status" } th.time { "Took" } th.wide { "Why" } } }
            tbody { @for report in reports { tr {
                @let color = StatusColor::of_run(report.status);
                td { (run_link(report.run_id)) }
                @if has_flow_column { td { (flow_link(&report.flow)) } }
                td { (ago(report.started_at + report.elapsed)) }
                td.colored.(color.class()) { (color.symbol()) " " (report.status) }
                td.time { (format_duration(report.elapsed)) }
                td.wide { (first_error(report)) }
            } } }
        }
    }
}

/// Shows the run's error or, if it has none, the error of its first degraded step.
fn first_error(report: &Report) -> Markup {
    let mut degraded = report.steps.iter().filter(|step| step.outcome == Outcome::Degraded);
    let first = match &report.error {
        Some(error) => Some((error.step.as_deref(), error)),
        None => degraded.find_map(|step| Some((Some(&*step.name), step.error.as_ref()?))),
    };
    html! {
        @if let Some((step, error)) = first {
            @if let Some(step) = step { strong { (untrusted(step)) } " " }
            bdi.minor { (clipped(&untrusted(&error.message), MAX_REASON_COLUMNS)) }
        }
    }
}

/// Lists the oldest stored runs that have not ended. A run is left out for its first few seconds.
pub async fn unfinished(state: &ServerState, flow: Option<&str>) -> Markup {
    let mut runs = Vec::new();
    for status in [RunStatus::Running, RunStatus::Queued] {
        if let Ok(page) = state.store.list(query_for(flow, status).limit(MAX_COUNTED)).await {
            runs.extend(page.runs);
        }
    }
    let queued = runs.iter().filter(|run| run.status == RunStatus::Queued).count();
    let remark = format!("{} running, {} queued", at_least(runs.len() - queued), at_least(queued));
    runs.retain(|run| run.submitted_at.elapsed().is_ok_and(|age| age.as_secs() >= 5));
    runs.sort_by_key(|run| run.submitted_at);
    let table = html! {
        table.list #unfinished {
            thead { tr { th { "Run" } th { "Flow" } th { "Accepted" } th.wide { "Status" } } }
            tbody { @for run in runs.iter().take(MAX_UNFINISHED) {
                tr { td { (run_link(run.id)) } td { (flow_link(&run.flow)) } td { (ago(run.submitted_at)) } td.wide { (run.status) } }
            } }
        }
    };
    html! { @if !runs.is_empty() { (section("Stored runs under way", &remark, table)) } }
}

/// Lists the newest parked runs. They are apart from the runs under way, since a long wait is no sign of trouble.
pub async fn waiting(state: &ServerState, flow: Option<&str>) -> Markup {
    let page = state.store.list(query_for(flow, RunStatus::Waiting).limit(MAX_COUNTED)).await;
    let runs = page.map(|page| page.runs).unwrap_or_default();
    let remark = match runs.len() {
        count @ ..=MAX_UNFINISHED => format!("{count} waiting"),
        count => {
            format!("the newest of {}; `stepweave runs list --status waiting` has them all", at_least(count))
        }
    };
    let table = html! {
        table.list #waiting {
            thead { tr { th { "Run" } th { "Flow" } th { "Accepted" } th.wide { "Waits for" } } }
            tbody { @for run in runs.iter().take(MAX_UNFINISHED) { tr {
                td { (run_link(run.id)) } td { (flow_link(&run.flow)) } td { (ago(run.submitted_at)) }
                td.wide { @if let Some(waiting) = &run.waiting { (awaited(waiting)) } }
            } } }
        }
    };
    html! { @if !runs.is_empty() { (section("Waiting runs", &remark, table)) } }
}

fn awaited(waiting: &Waiting) -> Markup {
    html! {
        @match waiting.signals.len() { 0 => "a timer, or to retry a step or an undo", 1 => "the signal ", _ => "the signals " }
        @for (index, name) in waiting.signals.iter().take(MAX_SIGNALS).enumerate() {
            @if index > 0 { ", " }
            code { bdi { (untrusted(name)) } }
        }
        @if waiting.signals.len() > MAX_SIGNALS { " and others" }
        @if let Some(until) = waiting.until { "; it wakes " (from_now(until)) }
    }
}

fn at_least(count: usize) -> String {
    format!("{count}{}", if count >= MAX_COUNTED { " or more" } else { "" })
}

pub async fn page(State(state): SharedState, RunIdParam(id): RunIdParam) -> Response {
    let found = match state.find_run(id).await {
        Ok(found) => found,
        Err(error) => return error_page(&state, &error).await,
    };
    let (flow, status) = match &found {
        FoundRun::Stored(run) => (&run.flow, run.status),
        FoundRun::Recent(report) => (&report.flow, report.status.into()),
    };
    let page = html! {
        @if let FoundRun::Stored(run) = &found { (controls(run)) }
        @if let Some(report) = found.report() { (report_body(report, RowLimits::PAGE)) }
    };
    let frame = Frame { title: &format!("{flow} {status}"), flow: Some(flow), is_live: !status.has_ended() };
    frame.render(&state, page).await.into_response()
}

fn controls(run: &StoredRun) -> Markup {
    html! {
        div.controls {
            @if run.status == RunStatus::Stuck { (retry_button(run)) }
            @if !run.status.has_ended() { (button(run.id, "cancel", "Cancel and undo")) }
        }
        @if run.status == RunStatus::Discarded { p.finding.warning { "It was discarded, and will not be retried." } }
        @if run.report().is_none() {
            h1 {
                bdi { (untrusted(&run.flow)) } " "
                span.badge.(if run.status.has_ended() { "bad" } else { "undo" }) { (run.status) } " "
                span.subtitle { "accepted " (ago(run.submitted_at)) }
            }
            @if let Some(waiting) = &run.waiting { p #waits-for { "It waits for " (awaited(waiting)) "." } }
            @match &run.error {
                Some(error) => p.finding.bad { bdi { (untrusted(&error.to_string())) } },
                None => p.minor { "Its waterfall appears here when it ends." },
            }
        }
    }
}

pub async fn retry(State(state): SharedState, RunIdParam(id): RunIdParam) -> Response {
    redirect_to_run(&state, id, state.store.retry(id).await).await
}

pub async fn cancel(State(state): SharedState, RunIdParam(id): RunIdParam) -> Response {
    redirect_to_run(&state, id, state.store.cancel(id).await).await
}

/// A wrong status is no error here: somebody else acted on the run first, and its page shows the result.
async fn redirect_to_run(state: &ServerState, id: RunId, outcome: Result<(), StoreError>) -> Response {
    match outcome {
        Err(error) if error.kind() != StoreErrorKind::WrongStatus => error_page(state, &error).await,
        _ => Redirect::to(&format!("/runs/{id}")).into_response(),
    }
}

async fn error_page(state: &ServerState, error: &StoreError) -> Response {
    let (status, note) = match error.kind() {
        StoreErrorKind::NotFound => (
            StatusCode::NOT_FOUND,
            ". A run that is not stored is kept only until newer ones take its place.",
        ),
        _ => (StatusCode::SERVICE_UNAVAILABLE, ""),
    };
    let page = html! { p.finding.warning { "That cannot be shown or done: " (untrusted(&error.to_string())) (note) } };
    (status, Frame { title: "Run", flow: None, is_live: false }.render(state, page).await).into_response()
}
