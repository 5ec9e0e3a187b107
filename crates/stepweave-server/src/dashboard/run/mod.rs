//! The page of one run: where it is or how it ended, what was done to it, and what can be.

mod progress;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use stepweave::{Report, RunId, Status};
use stepweave_draw::RowLimits;
use stepweave_draw::html::ReportParts;
use stepweave_draw::text::time_phrase;
use stepweave_durable::{ActionKind, Inspection, RunStatus};

use super::buttons::buttons;
use super::cells::{flow_link, moment, relative, sentence, status_color, text};
use super::error_pages::{malformed_run_id, unreadable_run};
use super::page::{Page, section};
use super::search::only_match;
use super::table::Cell::{Plain, Wide};
use super::table::{Row, table};
use crate::extract::SharedState;
use crate::state::ServerState;

const ACTIONS: [ActionKind; 5] =
    [ActionKind::Resolve, ActionKind::Retry, ActionKind::Signal, ActionKind::Cancel, ActionKind::Discard];

pub async fn page(State(state): SharedState, id: Result<Path<String>, PathRejection>) -> Response {
    let Ok(Path(id)) = id else { return malformed_run_id().render(&state).await };
    if let Some(id) = RunId::parse(&id) {
        return draw(&state, id).await.render(&state).await;
    }
    // Lists show only the first digits of an id, so those may be what was typed.
    match only_match(&state, &id).await {
        Some(id) => Redirect::to(&format!("/runs/{id}")).into_response(),
        None => malformed_run_id().render(&state).await,
    }
}

pub async fn draw(state: &ServerState, id: RunId) -> Page {
    let error = match state.store.inspect(id).await {
        Ok(run) => return Page::new(format!("{} {}", run.flow, run.status), stored(&run)),
        Err(error) => error,
    };
    // Only the store knows whether a run is still stuck.
    let Some(report) = state.activity.find(id).filter(|report| report.status != Status::Stuck) else {
        return unreadable_run(&error);
    };
    state.activity.keep_shown(std::slice::from_ref(&report));
    Page::new(format!("{} {}", report.flow, report.status), in_memory(&report))
}

fn title(flow: &str, status: RunStatus, subtitle: Markup) -> Markup {
    let color = status_color(status);
    html! {
        h1 {
            (flow_link(flow)) " " span.badge.(color.class()) { (color.symbol()) " " (status) } " "
            span.subtitle { (subtitle) }
        }
    }
}

fn in_memory(report: &Report) -> Markup {
    let ReportParts { findings, facts, charts } = ReportParts::new(report, RowLimits::PAGE);
    html! {
        header.page-header { div.title { (title(&report.flow, report.status.into(), html! { (time_phrase(report)) })) } }
        (findings)
        dl { (facts) }
        (charts)
    }
}

fn stored(run: &Inspection) -> Markup {
    // The report so far of a run that has not begun would say that it began just now.
    let report = run.report().filter(|report| run.started_at.is_some() || report.status != Status::Running);
    let parts = report.map(|report| ReportParts::new(report, RowLimits::PAGE));
    let subtitle = html! {
        @match (run.status, run.ended_at, report) {
            (RunStatus::Stuck, Some(stuck_at), _) => (relative(stuck_at)),
            (RunStatus::Discarded, ..) | (.., None) => { "accepted " (relative(run.submitted_at)) }
            (.., Some(report)) => (time_phrase(report)),
        }
    };
    html! {
        header.page-header { div.title { (title(&run.flow, run.status, subtitle)) } (buttons(run, &ACTIONS)) }
        @if run.status == RunStatus::Discarded {
            p.finding.warning #discarded { strong { "It was discarded, " } "and will not be retried. What it left behind was not undone." }
        }
        (progress::findings(run))
        @match (&parts, &run.error) {
            (Some(parts), _) => (parts.findings),
            (None, Some(error)) => p.finding.bad #run-error { (text(&error.to_string())) },
            (None, None) => {}
        }
        (progress::sections(run))
        dl {
            @if let Some(key) = &run.key { div #key { dt { "Key" } dd.id { (text(key)) } } }
            div #accepted { dt { "Accepted" } dd { (moment(run.submitted_at)) } }
            @match &parts {
                Some(parts) => (parts.facts),
                None => {
                    div #run-id { dt { "Run" } dd.id { (run.id) } }
                    @if let Some(id) = &run.request_id { div #request-id { dt { "Request" } dd.id { (text(id)) } } }
                }
            }
        }
        (actions_taken(run))
        @if let Some(parts) = &parts { (parts.charts) }
    }
}

fn actions_taken(run: &Inspection) -> Markup {
    let Some(first) = run.actions().first() else { return html! {} };
    let rows = run.actions().iter().map(|action| {
        Row::new(action.number).cell(Plain, "When", moment(action.at)).cell(
            Wide,
            "What",
            sentence(&action.to_string()),
        )
    });
    let remark = html! { @if first.number > 1 { (first.number - 1) " earlier ones are not kept" } };
    section("actions-taken", "Actions taken", remark, table(rows))
}
