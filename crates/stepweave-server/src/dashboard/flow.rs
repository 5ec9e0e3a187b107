//! The page of one flow: its headline figures, graph, steps and recent runs.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde::Deserialize;
use stepweave::Status;
use stepweave_draw::html::untrusted;
use stepweave_draw::text::{counted, format_duration};
use stepweave_durable::unstable::host::now;
use stepweave_file::unstable::serving::{DeclaredPool, ServedFile};

use super::cells::{WINDOW_LABEL, count, duration, percent, share};
use super::frame::{Frame, section};
use super::{alerts, graph, pools_and_breakers, runs};
use crate::activity::{FlowStats, StepStats};
use crate::catalog::triggers_of;
use crate::extract::SharedState;
use crate::state::ServerState;

const MAX_RUNS: usize = 20;
const MAX_STEPS: usize = 300;
const TABS: [&str; 4] = ["latest", "slowest", "degraded", "failed"];

#[derive(Deserialize)]
pub struct PageQuery {
    /// Which of the [`TABS`] of recent runs is open.
    runs: Option<String>,
}

pub async fn page(
    State(state): SharedState,
    Path(name): Path<String>,
    Query(query): Query<PageQuery>,
) -> Response {
    let catalog = state.catalog.current();
    let frame = Frame { title: &name, flow: Some(&name), is_live: true };
    let Some(file) = catalog.named(&name) else {
        let content =
            html! { p.finding.warning { "No flow named " code { (untrusted(&name)) } " is being served." } };
        return (StatusCode::NOT_FOUND, frame.render(&state, content).await).into_response();
    };
    let stats = state.activity.stats(&name);
    let mut pools = catalog.generation.pools();
    pools.retain(|declared| file.pools.contains(declared.pool.name()));
    let mut breakers = catalog.generation.breakers();
    breakers.retain(|breaker| file.breakers.contains(breaker.name()));
    let content = html! {
        header {
            h1 { bdi { (untrusted(&name)) } " " span.subtitle { (untrusted(&triggers_of(file))) } }
            p.minor {
                @if let Some(description) = &file.description { bdi { (untrusted(description)) } " · " }
                @if let Some(schedule) = &file.schedule && let Some(tick) = schedule.timing.next_after(now(&state.store)) {
                    "next run at " (schedule.timing.show(tick)) " · "
                }
                "deadline " (format_duration(file.deadline)) " · "
                @if let Some(expires) = file.expires { "expires after " (humantime::format_duration(expires)) " · " }
                (untrusted(&file.path.to_string_lossy()))
            }
        }
        (alerts::alerts(&state, Some(&name)).await)
        (cards(&state, &stats, &pools))
        (section("Graph", "coloured by the last 5 minutes", graph::graph(file, &stats)))
        (section("Steps", WINDOW_LABEL, steps(file, &stats)))
        (pools_and_breakers::tables(&state, &pools, &breakers))
        (runs::unfinished(&state, Some(&name)).await)
        (runs::waiting(&state, Some(&name)).await)
        (recent(&state, &name, query.runs.as_deref().unwrap_or(TABS[0])))
    };
    frame.render(&state, content).await.into_response()
}

/// The cards that answer an operator's first questions about a flow.
fn cards(state: &ServerState, stats: &FlowStats, pools: &[DeclaredPool]) -> Markup {
    let card = |question: &str, color: &str, answer: &str, detail: String| {
        html! { div.card.(color) { h2 { (question) } p.answer { bdi { (untrusted(answer)) } } p.minor { (untrusted(&detail)) } } }
    };
    let growth =
        |pool: &DeclaredPool| pools_and_breakers::growth(&state.activity.queue_lengths(pool.pool.name()));
    let growing = pools.iter().filter_map(|pool| Some((growth(pool)?, pool.pool.name()))).max();
    let queued: usize = pools.iter().map(|declared| declared.pool.stats().queued).sum();
    let overrunning: usize = pools.iter().map(|declared| declared.pool.stats().overrunning).sum();
    let runs = stats.runs();
    let no_runs = || format!("no runs in {WINDOW_LABEL}");
    html! {
        div.cards #questions {
            @let question = "Slowest branch";
            @match stats.slowest() {
                Some((step, p95)) => (card(question, "", step, format!("95% within {}", format_duration(p95)))),
                None => (card(question, "faint", "–", no_runs())),
            }
            @let question = "Times out most";
            @match stats.most_timed_out() {
                Some((name, step)) => (card(question, "warning", name, format!("{} of {}", step.timeouts, counted(step.durations.count(), "call")))),
                None if runs == 0 => (card(question, "faint", "–", no_runs())),
                None => (card(question, "good", "none", "no step has timed out".into())),
            }
            @let color = match (stats.failed, stats.degraded) { (0, 0) => "good", (0, _) => "warning", _ => "bad" };
            @match runs {
                0 => (card("Degraded runs", "faint", "–", no_runs())),
                _ => (card("Degraded runs", color, &percent(stats.degraded, runs), format!("of {}; {} failed", counted(runs, "run"), percent(stats.failed, runs)))),
            }
            @let question = "Queue building up";
            @match (growing, queued) {
                (Some((growth, pool)), _) => (card(question, "bad", pool, format!("up {growth} within a minute"))),
                (None, 0) if pools.is_empty() => (card(question, "good", "no", "it uses no pool".into())),
                (None, 0) => (card(question, "good", "no", "nothing is waiting".into())),
                (None, _) => (card(question, "warning", "no", format!("{queued} waiting, and not growing"))),
            }
            @let question = "Running past a timeout";
            @match overrunning {
                0 => (card(question, "good", "none", "timed-out calls were stopped".into())),
                _ => (card(question, "bad", &overrunning.to_string(), "told to stop, and still running".into())),
            }
        }
    }
}

/// The table of steps, in the file's order. Each step is followed by the steps inside it.
fn steps(file: &ServedFile, stats: &FlowStats) -> Markup {
    struct StepRow<'a> {
        name: &'a str,
        policy: &'a str,
        step: &'a StepStats,
    }

    let never_run = StepStats::default();
    let mut rows = Vec::new();
    for step in &file.steps {
        let own = stats.steps.get(&step.name).unwrap_or(&never_run);
        rows.push(StepRow { name: &step.name, policy: &step.policy, step: own });
        let prefix = format!("{}/", step.name);
        let inner = stats.steps.range(prefix.clone()..).take_while(|(name, _)| name.starts_with(&prefix));
        rows.extend(inner.map(|(name, step)| StepRow { name, policy: "", step }));
    }
    rows.truncate(MAX_STEPS);
    let longest =
        stats.steps.values().filter_map(|step| step.durations.quantile(0.95)).max().unwrap_or_default();
    let bar_width = |step: &StepStats, share| {
        let part = step.durations.quantile(share).unwrap_or_default().div_duration_f64(longest);
        format!("width:{:.1}%", if part.is_finite() { part * 100.0 } else { 0.0 })
    };
    html! {
        table.list #steps {
            thead { tr {
                th { "Step" } th { "Limits" } th.time { "Calls" } th.time { "Median" } th.time { "95%" } th.wide {}
                th.time { "Queued, 95%" } th.time { "Timeouts" } th.time { "Extra calls" }
                th.time { "Degraded" } th.time { "Failed" } th.time { "On critical path" }
            } }
            tbody { @for StepRow { name, policy, step } in rows { tr {
                @let calls = step.durations.count();
                td.strong[!name.contains('/')] { bdi { (untrusted(name)) } }
                td.minor { (untrusted(policy)) }
                td.time { (count(calls, "")) }
                td.time { (duration(step.durations.quantile(0.5))) }
                td.time { (duration(step.durations.quantile(0.95))) }
                td.wide { div.spread { i style=(bar_width(step, 0.95)) {} i.median style=(bar_width(step, 0.5)) {} } }
                td.time { (duration(step.queued.quantile(0.95).filter(|queued| !queued.is_zero()))) }
                td.time { (count(step.timeouts, "warning")) }
                td.time { (count(step.retries, "")) }
                td.time { (share(step.degraded, calls, "warning")) }
                td.time { (share(step.failed, calls, "bad")) }
                td.time { (share(step.on_critical_path.min(stats.runs()), stats.runs(), "")) }
            } } }
        }
    }
}

fn recent(state: &ServerState, flow: &str, chosen: &str) -> Markup {
    let mut reports = state.activity.recent(Some(flow));
    match chosen {
        "slowest" => reports.sort_by_key(|report| std::cmp::Reverse(report.elapsed)),
        "degraded" => reports.retain(|report| report.status == Status::Degraded),
        "failed" => reports.retain(|report| matches!(report.status, Status::Failed | Status::Stuck)),
        _ => {}
    }
    reports.truncate(MAX_RUNS);
    html! {
        section #recent {
            div.heading {
                h2 { "Runs" }
                p.tabs { @for tab in TABS { a href={ "?runs=" (tab) "#recent" } aria-current=[(tab == chosen).then_some("page")] { (tab) } } }
            }
            div.panel { (runs::table(&reports, false)) }
        }
    }
}
