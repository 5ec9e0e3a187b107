//! The first page: every flow at a glance.

use axum::extract::State;
use axum::response::Html;
use maud::{Markup, html};
use stepweave::Status;
use stepweave_draw::html::untrusted;
use stepweave_draw::text::format_duration;
use stepweave_file::unstable::serving::ServedFile;

use super::cells::{WINDOW_LABEL, count, dash, duration, flow_link, percent, share};
use super::frame::{Frame, section};
use super::{alerts, pools_and_breakers, runs};
use crate::catalog::triggers_of;
use crate::extract::SharedState;
use crate::state::ServerState;

/// Failed and degraded runs are limited separately, so that a flow which often degrades cannot hide every failure.
const RUNS_PER_STATUS: usize = 6;

pub async fn page(State(state): SharedState) -> Html<String> {
    let catalog = state.catalog.current();
    let recent = state.activity.recent(None);
    let latest = |wanted: &'static [Status]| {
        recent.iter().filter(|run| wanted.contains(&run.status)).take(RUNS_PER_STATUS)
    };
    let unsuccessful =
        Vec::from_iter(latest(&[Status::Failed, Status::Stuck]).chain(latest(&[Status::Degraded])).cloned());
    let flows = html! {
        table.list #flows {
            thead { tr {
                th { "Flow" } th { "Route" } th.time { "Runs a minute" } th.time { "In flight" }
                th.time { "Median" } th.time { "95%" } th.time { "Degraded" } th.time { "Failed" }
                th.time { "Turned away" } th { "Slowest step" } th { "Times out most" }
            } }
            tbody { @for file in catalog.flows() { (row(&state, file)) } }
        }
    };
    let content = html! {
        (alerts::alerts(&state, None).await)
        (section("Flows", WINDOW_LABEL, flows))
        (pools_and_breakers::tables(&state, &catalog.generation.pools(), &catalog.generation.breakers()))
        (runs::unfinished(&state, None).await)
        (runs::waiting(&state, None).await)
        (section("Runs that went wrong", "the latest failed, then degraded", runs::table(&unsuccessful, true)))
    };
    Frame { title: "Flows", flow: None, is_live: true }.render(&state, content).await
}

fn row(state: &ServerState, file: &ServedFile) -> Markup {
    let name = file.flow.name();
    let stats = state.activity.stats(name);
    html! {
        tr {
            td.strong { (flow_link(name)) }
            td.route { (untrusted(&triggers_of(file))) }
            td.time { @if stats.runs() > 0 { (format!("{:.0}", stats.runs_per_minute().ceil())) } @else { (dash()) } }
            td.time { (count(state.admission.in_flight_of(name), "")) }
            td.time { (duration(stats.durations.quantile(0.5))) }
            td.time { (duration(stats.durations.quantile(0.95))) }
            td.time { (share(stats.degraded, stats.runs(), "warning")) }
            td.time { (share(stats.failed, stats.runs(), "bad")) }
            td.time { (count(stats.rejected, "bad")) }
            td { @match stats.slowest() {
                Some((step, p95)) => { (untrusted(step)) " " span.minor { (format_duration(p95)) } }
                None => (dash()),
            } }
            td { @match stats.most_timed_out() {
                Some((name, step)) => { (untrusted(name)) " " span.colored.warning { (percent(step.timeouts, step.durations.count())) } }
                None => (dash()),
            } }
        }
    }
}
