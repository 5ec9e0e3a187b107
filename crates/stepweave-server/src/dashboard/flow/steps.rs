//! The table of a flow's steps, in the file's order. Each step is followed by the steps inside it.

use std::time::Duration;

use maud::{Markup, html};
use stepweave_file::unstable::serving::ServedFile;

use crate::activity::{FlowStats, StepStats};
use crate::dashboard::cells::{count, duration, share, text};
use crate::dashboard::table::Cell::{Number, Plain, Wide};
use crate::dashboard::table::{Row, empty, table};

const MAX_STEPS: usize = 300;

pub fn steps(file: &ServedFile, stats: &FlowStats) -> Markup {
    if file.steps.is_empty() {
        return empty("This flow has no steps.");
    }
    let never_run = StepStats::default();
    let longest =
        stats.steps.values().filter_map(|step| step.durations.percentile(95)).max().unwrap_or_default();
    let mut rows = Vec::new();
    for step in &file.steps {
        rows.push((&*step.name, &*step.policy, stats.steps.get(&step.name).unwrap_or(&never_run)));
        let prefix = format!("{}/", step.name);
        let inner = stats.steps.range(prefix.clone()..).take_while(|(name, _)| name.starts_with(&prefix));
        rows.extend(inner.map(|(name, step)| (&**name, "", step)));
    }
    table(rows.into_iter().take(MAX_STEPS).map(|(name, policy, step)| {
        Row::new(name)
            .cell(Plain, "Step", html! { span.strong[!name.contains('/')] { (text(name)) } })
            .cell(Plain, "Limits", html! { span.minor.limits { (text(policy)) } })
            .cell(Number, "Calls", count(step.calls, ""))
            .cell(Number, "Median", duration(step.durations.percentile(50)))
            .cell(Number, "95%", duration(step.durations.percentile(95)))
            .cell(Wide, "", spread(step, longest))
            .cell(
                Number,
                "Queued, 95%",
                duration(step.queued.percentile(95).filter(|queued| !queued.is_zero())),
            )
            .cell(Number, "Timed out", count(step.timeouts, "warning"))
            .cell(Number, "Retries", count(step.retries, ""))
            .cell(Number, "Degraded", share(step.degraded, step.listed, "warning"))
            .cell(Number, "Failed", share(step.failed, step.listed, "bad"))
            .cell(Number, "Cancelled", share(step.cancelled, step.listed, "faint"))
            .cell(Number, "Critical", share(step.on_critical_path.min(stats.runs()), stats.runs(), ""))
    }))
}

/// Bars for the step's median and its 95th percentile, as parts of `longest`.
fn spread(step: &StepStats, longest: Duration) -> Markup {
    let width = |percent| {
        let part = step.durations.percentile(percent).unwrap_or_default().div_duration_f64(longest);
        format!("width:{:.1}%", if part.is_finite() { part * 100.0 } else { 0.0 })
    };
    html! { div.spread { i style=(width(95)) {} i.median style=(width(50)) {} } }
}
