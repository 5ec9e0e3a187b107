//! The table of runs whose reports are in memory.

use std::sync::Arc;

use maud::{Markup, html};
use stepweave::{Outcome, Report, Status};
use stepweave_draw::text::{format_duration, time_taken};

use super::cells::{flow_link, reason, relative, run_link, status};
use super::table::Cell::{Labelled, Number, Plain, Wide};
use super::table::{Row, table};
use crate::state::ServerState;

/// Lists these runs, and keeps their reports so that the links work.
pub fn recent_table(state: &ServerState, reports: &[Arc<Report>], has_flow_column: bool) -> Markup {
    state.activity.keep_shown(reports);
    table(reports.iter().map(|report| {
        let mut row = Row::new(report.run_id).cell(Plain, "Run", run_link(report.run_id));
        if has_flow_column {
            row = row.cell(Plain, "Flow", flow_link(&report.flow));
        }
        let took = html! {
            (format_duration(time_taken(report)))
            @if let Some(last) = report.tries.last() { span.minor { " in " (last.number) " tries" } }
        };
        let row = match report.status {
            Status::Stuck => row.changing(Plain, "Status", status(report.status.into())),
            _ => row.cell(Plain, "Status", status(report.status.into())),
        };
        row.cell(Labelled, "Ended", relative(report.started_at + report.elapsed))
            .cell(Number, "Took", took)
            .cell(Wide, "Why", first_error(report))
    }))
}

/// Shows the run's error or, if it has none, the error of its first degraded step.
fn first_error(report: &Report) -> Markup {
    let mut degraded = report.steps.iter().filter(|step| step.outcome == Outcome::Degraded);
    let first = match &report.error {
        Some(error) => Some((error.step.as_deref(), error)),
        None => degraded.find_map(|step| Some((Some(&*step.name), step.error.as_ref()?))),
    };
    html! { @if let Some((step, error)) = first { (reason(step, &error.message)) } }
}
