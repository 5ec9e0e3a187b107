//! The tables of stored backlogs, pools and breakers, with the trend of each queue.

use maud::{Markup, html};
use stepweave::{Breaker, BreakerState};
use stepweave_file::unstable::serving::DeclaredPool;

use super::cells::{count, flow_link, text};
use super::page::section;
use super::table::Cell::{Labelled, Number, Plain, Wide};
use super::table::{Row, table};
use crate::activity::{MAX_SAMPLES, Queue, Trend, backlog};
use crate::state::ServerState;

const HISTORY_TITLE: &str = "Queue, over 5 minutes";

/// A queue's lengths over the last minutes, which end with its length at present.
pub struct History {
    pub queue: Queue,
    pub lengths: Vec<usize>,
}

impl History {
    pub fn of_pool(state: &ServerState, declared: &DeclaredPool) -> Self {
        Self::new(state, Queue::Pool(declared.pool.name().into()), declared.pool.stats().queued)
    }

    /// Gives `None` if the store cannot be read.
    pub async fn of_backlog(state: &ServerState, flow: &str) -> Option<Self> {
        Some(Self::new(state, Queue::Backlog(flow.into()), backlog(&state.store, flow).await.ok()?))
    }

    /// It ends with the last sample, which spares a page of many flows a query for each.
    pub fn of_sampled_backlog(state: &ServerState, flow: &str) -> Self {
        let queue = Queue::Backlog(flow.into());
        Self { lengths: state.activity.queues.samples(&queue), queue }
    }

    fn new(state: &ServerState, queue: Queue, present: usize) -> Self {
        let mut lengths = state.activity.queues.samples(&queue);
        lengths.push(present);
        Self { lengths, queue }
    }

    pub fn present(&self) -> usize {
        self.lengths.last().copied().unwrap_or(0)
    }

    pub fn trend(&self) -> Trend {
        Trend::of(&self.lengths)
    }

    fn name(&self) -> &str {
        let (Queue::Pool(name) | Queue::Backlog(name)) = &self.queue;
        name
    }

    fn draw(&self) -> Markup {
        html! {
            (sparkline(&self.lengths))
            @if let Trend::Growing(growth) = self.trend() { span.colored.warning { " ▲ up " (growth) } }
        }
    }
}

/// Lists the flows whose stored runs have lately had to wait for their turn.
pub fn backlog_section(backlogs: &[History]) -> Markup {
    let used = backlogs.iter().filter(|backlog| backlog.lengths.iter().any(|&length| length > 0));
    let rows = Vec::from_iter(used.map(|backlog| {
        Row::new(backlog.name())
            .cell(Plain, "Flow", flow_link(backlog.name()))
            .cell(Number, "Queued", backlog.present())
            .cell(Wide, HISTORY_TITLE, backlog.draw())
    }));
    html! { @if !rows.is_empty() { (section("backlogs", "Backlogs", "stored runs that wait for their turn", table(rows))) } }
}

pub fn pools_and_breakers(state: &ServerState, pools: &[DeclaredPool], breakers: &[Breaker]) -> Markup {
    html! {
        div.beside #pools-and-breakers {
            @if !pools.is_empty() { (section("pools", "Pools", "now", table(pools.iter().map(|pool| pool_row(state, pool))))) }
            @if !breakers.is_empty() { (section("breakers", "Breakers", "now", table(breakers.iter().map(breaker_row)))) }
        }
    }
}

fn pool_row(state: &ServerState, declared: &DeclaredPool) -> Row {
    let DeclaredPool { pool, limit, queue } = declared;
    let stats = pool.stats();
    let usage = |used: usize, capacity: &Option<u32>| {
        let is_full = used > 0 && capacity.is_some_and(|capacity| used >= capacity as usize);
        html! { span.colored.warning[is_full] { (used) } @if let Some(capacity) = capacity { span.minor { " of " (capacity) } } }
    };
    Row::new(pool.name())
        .cell(Plain, "Pool", html! { strong { (text(pool.name())) } })
        .cell(Number, "Active", usage(stats.active, limit))
        .cell(Number, "Queued", usage(stats.queued, queue))
        .cell(Labelled, HISTORY_TITLE, History::of_pool(state, declared).draw())
        .cell(Number, "Past their timeout", count(stats.overrunning, "bad"))
        .cell(Number, "Rejected in all", count(usize::try_from(stats.rejected).unwrap_or(usize::MAX), "bad"))
}

fn breaker_row(breaker: &Breaker) -> Row {
    let state = html! {
        @match breaker.state() {
            BreakerState::Closed => span.colored.good { "✓ closed" },
            BreakerState::Open => span.colored.bad { "✕ open: calls are refused" },
            _ => span.colored.warning { "▲ half open: probing" },
        }
    };
    Row::new(breaker.name())
        .cell(Plain, "Breaker", html! { strong { (text(breaker.name())) } })
        .cell(Plain, "State", state)
}

fn sparkline(lengths: &[usize]) -> Markup {
    const HEIGHT: f64 = 16.0;
    let peak = lengths.iter().copied().max().unwrap_or(0);
    let point = |(index, &length): (usize, &usize)| {
        let x = MAX_SAMPLES - lengths.len() + index;
        let y = 1.0 + HEIGHT - HEIGHT * length as f64 / peak.max(1) as f64;
        format!("{x},{y:.1}")
    };
    html! {
        svg.spark viewBox={ "0 0 " (MAX_SAMPLES) " " (HEIGHT + 2.0) } role="img" {
            title { "At most " (peak) " queued" }
            path d={ "M0 " (HEIGHT + 1.0) "H" (MAX_SAMPLES) } {}
            polyline.warning[peak > 0] points=(Vec::from_iter(lengths.iter().enumerate().map(point)).join(" ")) {}
        }
    }
}
