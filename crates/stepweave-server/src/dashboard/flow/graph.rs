//! A flow's graph, coloured by how its steps have fared.

use maud::{Markup, html};
use stepweave_draw::StatusColor;
use stepweave_draw::html::layout::{BOX_HEIGHT, BOX_WIDTH, Layout, transitive_reduction};
use stepweave_draw::html::svg::{MAX_BOXES, NAME_COLUMNS, arrow, box_transform, canvas};
use stepweave_draw::html::untrusted;
use stepweave_draw::text::{clipped, counted, format_duration};
use stepweave_file::unstable::serving::{ServedFile, StepShape};

use crate::activity::{FlowStats, StepStats};
use crate::dashboard::cells::percent;

pub fn graph(file: &ServedFile, stats: &FlowStats) -> Markup {
    let steps = Vec::from_iter(file.steps.iter().filter(|step| !step.on_failure));
    let shown = &steps[..steps.len().min(MAX_BOXES)];
    let layout =
        Layout::new(&transitive_reduction(&Vec::from_iter(shown.iter().map(|step| step.needs.clone()))));
    let drawing = html! {
        @for edge in &layout.edges { (arrow(&layout, edge, false)) }
        @for (step, position) in shown.iter().zip(&layout.boxes) {
            g transform=(box_transform(position)) { (step_box(step, stats.steps.get(&step.name))) }
        }
    };
    html! {
        div.graphs {
            (canvas(&layout, drawing))
            @if steps.len() > shown.len() { p.remark { "Not drawn: " (counted(steps.len() - shown.len(), "more step")) } }
        }
    }
}

fn step_box(step: &StepShape, stats: Option<&StepStats>) -> Markup {
    let (color, summary) = stats.map_or((StatusColor::Faint, "not run lately".into()), summary);
    html! {
        g.node.(color.class()) {
            title { (untrusted(&step.name)) ": " (untrusted(&step.policy)) }
            rect width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="7" {}
            text.label x="10" y="20" { (clipped(&untrusted(&step.name), NAME_COLUMNS)) }
            text x="10" y="37" { (color.symbol()) " " (summary) }
        }
    }
}

/// The worst that has happened to the step. Only one that has succeeded whenever it began gets a tick.
fn summary(stats: &StepStats) -> (StatusColor, String) {
    let share = |part| percent(part, stats.listed);
    match stats.durations.percentile(95) {
        _ if stats.failed > 0 => (StatusColor::Bad, format!("{} failed", share(stats.failed))),
        _ if stats.failed_undos > 0 => {
            (StatusColor::Bad, format!("{} failed", counted(stats.failed_undos, "undo")))
        }
        _ if stats.degraded > 0 => (StatusColor::Warning, format!("{} degraded", share(stats.degraded))),
        _ if stats.cancelled > 0 => (StatusColor::Faint, format!("{} cancelled", share(stats.cancelled))),
        Some(p95) => (StatusColor::Good, format!("95% within {}", format_duration(p95))),
        None => (StatusColor::Faint, "not run lately".into()),
    }
}
