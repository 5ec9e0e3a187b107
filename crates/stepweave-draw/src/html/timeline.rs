//! The page's waterfall: a table with a bar for each row.

use maud::{Markup, html};

use super::ruler::Ruler;
use super::{key_of, untrusted};
use crate::axis::Axis;
use crate::rows::{Phase, Row, Section, phases_in};
use crate::text::format_duration;
use crate::tree::Tree;

pub fn timeline(tree: &Tree<'_>, rows: &[Row]) -> Markup {
    let axis = Axis::new(tree);
    let ruler = Ruler::new(&axis);
    html! {
        section #timeline {
            div.heading {
                h2 { "Timeline" }
                p.legend {
                    @if rows.iter().any(|row| row.is_critical) { span { b.mark { "◆" } " critical path" } }
                    @for phase in phases_in(rows) { span { i.(phase_class(phase)) {} (phase.label()) } }
                    @if !axis.is_to_scale() { span { i.shortened {} "time shortened" } }
                }
            }
            div.panel { table.timeline style={ "--ruler:" (ruler.background) } {
                thead { tr {
                    th { "Step" }
                    th.axis { div { (ruler.labels) } }
                    th.time { "Took" }
                    th { "Outcome" }
                } }
                @for section in rows.chunk_by(|one, next| one.section == next.section) {
                    tbody data-key=(key_of(section[0].section)) {
                        @if let Some(title) = title(section[0].section, tree) { tr.section { th colspan="4" { (title) } } }
                        @for row in section { (table_row(tree, row, &axis)) }
                    }
                }
            } }
        }
    }
}

fn title(section: Section, tree: &Tree<'_>) -> Option<&'static str> {
    match section {
        Section::Tries => Some("Tries"),
        Section::Steps => (!tree.report.tries.is_empty()).then_some("Steps"),
        Section::Undo => Some("Undo"),
        Section::OnFailure => Some("On failure"),
    }
}

fn table_row(tree: &Tree<'_>, row: &Row, axis: &Axis) -> Markup {
    let percent = |time| 100.0 * axis.position(time);
    let tooltip = row.step.map(|id| tree.nodes[id].step).map(|step| match &step.thread {
        Some(thread) => untrusted(&format!("{}, on thread {thread}", step.name)),
        None => untrusted(&step.name),
    });
    html! {
        tr.(row.color.class()).minor[row.is_minor].critical[row.is_critical] id=[row.step.map(|id| format!("step-{id}"))]
            data-key=(key_of((row.depth, row.step.map_or(&row.name, |id| &tree.nodes[id].step.name)))) {
            th scope="row" title=[tooltip] {
                div.name style={ "--depth:" (row.depth.min(8)) } {
                    b.mark { @if row.is_critical { "◆" } }
                    bdi { (untrusted(&row.name)) }
                }
            }
            td.bars {
                div.track {
                    @for (phase, interval) in &row.phases {
                        @let (start, end) = (percent(interval.start), percent(interval.end));
                        i.(phase_class(*phase))
                            style=(format!("left:{start:.3}%;width:{:.3}%", end - start))
                            title={ (phase.label()) ": " (format_duration(interval.end - interval.start)) ", from " (format_duration(interval.start)) } {}
                    }
                }
                @for error in &row.errors { p.error { (untrusted(error)) } }
            }
            td.time { @if let Some(interval) = &row.interval { (format_duration(interval.end - interval.start)) } }
            td.outcome {
                span.colored { @if !row.is_minor { (row.color.symbol()) " " } (row.outcome) }
                @for remark in &row.remarks { " " span.remark { (remark) } }
            }
        }
    }
}

fn phase_class(phase: Phase) -> &'static str {
    match phase {
        Phase::Inside => "inside",
        Phase::Waiting => "waiting",
        Phase::Paused => "paused",
        Phase::Queued => "queued",
        Phase::Unsuccessful => "unsuccessful",
        Phase::InFlight => "in-flight",
        Phase::Ran => "ran",
    }
}
