//! The top of the page: how the run ended, why, and what is left to do.

use std::collections::HashMap;

use maud::{Markup, html};
use stepweave::{ErrorKind, ErrorReport, Outcome, Report, Status, StepReport, UndoStatus};

use super::{step_names, untrusted};
use crate::color::StatusColor;
use crate::step_path::pattern;
use crate::text::{count_labels, counted, outcome_label, time_phrase};
use crate::tree::Tree;

const MAX_FINDINGS: usize = 6;

pub fn heading(report: &Report) -> Markup {
    let color = StatusColor::of_run(report.status);
    html! {
        header {
            h1 {
                bdi { (untrusted(&report.flow)) } " "
                span.badge.(color.class()) { (color.symbol()) " " (report.status) } " "
                span.subtitle { (time_phrase(report)) }
            }
        }
    }
}

pub fn facts(tree: &Tree<'_>) -> Markup {
    let report = tree.report;
    let leaves = tree.nodes.iter().filter(|node| node.children.is_empty());
    let mut outcomes = count_labels(leaves.map(|node| outcome_label(node.step.outcome)));
    let omitted: u64 = report.steps.iter().map(|step| u64::from(step.children_omitted)).sum();
    if omitted > 0 {
        outcomes.push(format!("{omitted} not listed"));
    }
    let critical_path = Vec::from_iter(report.critical_path.iter().map(String::as_str));
    html! {
        div #step-counts { dt { "Steps" } dd { (outcomes.join(", ")) } }
        @if report.status != Status::Running {
            div #critical-path { dt { "Critical path" } dd { (step_names(&critical_path, " → ")) } }
        }
        div #started { dt { "Started" } dd { (humantime::format_rfc3339_millis(report.started_at)) } }
        div #run-id { dt { "Run" } dd.id { (report.run_id) } }
        div #trace-id { dt { "Trace" } dd.id { (report.trace_id) } }
        @if let Some(id) = &report.request_id { div #request-id { dt { "Request" } dd.id { (untrusted(id)) } } }
    }
}

/// Lists what went wrong, the worst first.
pub fn findings(report: &Report) -> Markup {
    let steps = || report.steps.iter();
    let not_undone = steps().filter(|step| matches!(step.undo, Some(UndoStatus::Failed | UndoStatus::Owed)));
    let not_undone = Vec::from_iter(not_undone.rev().map(|step| step.name.as_str()));
    let undone = steps().filter(|step| step.undo == Some(UndoStatus::Done)).count();
    let failed_undos = steps().filter_map(|step| Some((&*step.name, step.undo_error.as_ref()?)));
    let failed_handlers = steps().filter(|step| step.on_failure && step.outcome == Outcome::Failed);
    let degraded = steps().filter(|step| step.outcome == Outcome::Degraded);
    html! {
        @if report.status == Status::Stuck {
            p.finding.bad #left-behind {
                strong { "This run left effects behind. " }
                @if not_undone.is_empty() {
                    "It was past its point of no return, so nothing was undone."
                } @else {
                    "Still to be undone: " (step_names(&not_undone, ", "))
                }
            }
        }
        @if let Some(error) = &report.error {
            p.finding.bad #run-error {
                strong { @if let Some(step) = &error.step { code { (untrusted(step)) } " failed" } @else { "The run stopped" } }
                (cause(error))
                @if undone > 0 { span.aside { (counted(undone, "step")) " undone" } }
            }
        }
        (grouped(failed_undos, StatusColor::Bad, "could not be undone"))
        (grouped(failed_handlers.filter_map(own_error), StatusColor::Bad, "failed afterwards"))
        (grouped(degraded.filter_map(own_error), StatusColor::Warning, "degraded"))
    }
}

/// The step's name and its error, unless the error came from a step inside it.
fn own_error(step: &StepReport) -> Option<(&str, &ErrorReport)> {
    let error = step.error.as_ref().filter(|error| error.step.is_none())?;
    Some((&step.name, error))
}

/// Lists steps' errors. The items of one fan-out that failed with the same kind of error make one finding.
fn grouped<'a>(
    errors: impl Iterator<Item = (&'a str, &'a ErrorReport)>,
    color: StatusColor,
    what_happened: &str,
) -> Markup {
    struct Group<'a> {
        first_step: &'a str,
        error: &'a ErrorReport,
        others: usize,
    }

    let mut groups = Vec::new();
    let mut index_of = HashMap::new();
    for (step, error) in errors {
        let index = *index_of.entry((pattern(step), error.kind.as_str())).or_insert(groups.len());
        if index == groups.len() {
            groups.push(Group { first_step: step, error, others: 0 });
        } else {
            groups[index].others += 1;
        }
    }
    html! {
        @for group in groups.iter().take(MAX_FINDINGS) {
            p.finding.(color.class()) {
                strong {
                    code { (untrusted(group.first_step)) }
                    @if group.others > 0 { " and " (group.others) " like it" }
                    " " (what_happened)
                }
                (cause(group.error))
            }
        }
        @if groups.len() > MAX_FINDINGS {
            p.finding.(color.class()) { (groups.len() - MAX_FINDINGS) " more " (what_happened) }
        }
    }
}

fn cause(error: &ErrorReport) -> Markup {
    html! {
        ": " bdi { (untrusted(&error.message)) }
        @if error.kind != ErrorKind::Failed { span.aside { (error.kind.as_str()) } }
    }
}
