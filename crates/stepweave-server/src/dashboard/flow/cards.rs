//! The cards that answer an operator's first questions about a flow.

use maud::{Markup, html};
use stepweave_draw::text::{counted, format_duration};
use stepweave_file::unstable::serving::DeclaredPool;

use crate::activity::{FlowStats, Queue, Trend};
use crate::dashboard::cells::{WINDOW_LABEL, percent, text};
use crate::dashboard::queues::History;
use crate::state::ServerState;

struct Answer {
    color: &'static str,
    headline: String,
    detail: String,
}

fn answer(color: &'static str, headline: impl Into<String>, detail: impl Into<String>) -> Answer {
    Answer { color, headline: headline.into(), detail: detail.into() }
}

/// `backlog` is `None` if the store could not be read.
pub fn cards(
    state: &ServerState,
    stats: &FlowStats,
    pools: &[DeclaredPool],
    backlog: Option<&History>,
) -> Markup {
    let of_pools = Vec::from_iter(pools.iter().map(|pool| History::of_pool(state, pool)));
    let cards = [
        ("Slowest branch", slowest(stats)),
        ("Times out most", most_timed_out(stats)),
        ("Degraded runs", degraded(stats)),
        ("Queue building up", queue(&of_pools, backlog)),
        ("Running past a timeout", overrunning(pools)),
    ];
    html! {
        div.cards #questions { @for (question, Answer { color, headline, detail }) in cards {
            div.card.(color) { h2 { (question) } p.answer { (text(&headline)) } p.minor { (text(&detail)) } }
        } }
    }
}

fn no_runs() -> Answer {
    answer("faint", "–", format!("no run ended in {WINDOW_LABEL}"))
}

fn slowest(stats: &FlowStats) -> Answer {
    match stats.slowest() {
        Some((step, p95)) => answer("", step, format!("95% within {}", format_duration(p95))),
        None if stats.runs() == 0 => no_runs(),
        None => answer("faint", "–", "no step has run to its end"),
    }
}

fn most_timed_out(stats: &FlowStats) -> Answer {
    match stats.most_timed_out() {
        Some((name, step)) => {
            answer("warning", name, format!("in {} of {}", step.timeouts, counted(step.calls, "call")))
        }
        None if stats.runs() == 0 => no_runs(),
        None => answer("good", "none", "no step has timed out"),
    }
}

fn degraded(stats: &FlowStats) -> Answer {
    let runs = stats.runs();
    let color = match (stats.failed, stats.degraded, stats.cancelled) {
        _ if runs == 0 => return no_runs(),
        (1.., ..) => "bad",
        (0, 1.., _) => "warning",
        (0, 0, 1..) => "faint",
        (0, 0, 0) => "good",
    };
    let mut detail = format!("of {}; {} failed", counted(runs, "run"), percent(stats.failed, runs));
    if stats.cancelled > 0 {
        detail += &format!(", {} cancelled", percent(stats.cancelled, runs));
    }
    answer(color, percent(stats.degraded, runs), detail)
}

fn queue(pools: &[History], backlog: Option<&History>) -> Answer {
    let worst = pools.iter().chain(backlog).max_by_key(|history| (history.trend(), history.present()));
    let length = worst.map_or_else(String::new, |worst| match &worst.queue {
        Queue::Pool(name) => format!("{} in the pool {name}", worst.present()),
        Queue::Backlog(_) => format!("{} in the backlog", worst.present()),
    });
    match worst.map_or(Trend::Empty, History::trend) {
        Trend::Growing(growth) => answer("bad", "yes", format!("{length}, up {growth} within a minute")),
        Trend::Burst => answer("warning", "maybe", format!("{length}, all in the last seconds")),
        _ if backlog.is_none() => answer("faint", "–", "the backlog cannot be read"),
        Trend::Steady => answer("warning", "no", format!("{length}, and not growing")),
        Trend::Shrinking => answer("warning", "no", format!("{length}, and shrinking")),
        Trend::Empty => answer("good", "no", "nothing is queued"),
    }
}

fn overrunning(pools: &[DeclaredPool]) -> Answer {
    match pools.iter().map(|declared| declared.pool.stats().overrunning).sum::<usize>() {
        0 => answer("good", "none", "timed-out calls were stopped"),
        calls => answer("bad", calls.to_string(), "told to stop, and still running"),
    }
}
