//! The table of schedules, with the last and the next tick of each.

use maud::{Markup, html};
use stepweave_durable::StoreError;

use super::cells::{dash, flow_link, relative, run_link, sentence, status, text};
use super::page::section;
use super::table::Cell::{Labelled, Plain};
use super::table::{Row, table};
use crate::schedules::{ScheduleStatus, TickOutcome};

pub fn schedule_section(schedules: Result<Vec<ScheduleStatus>, StoreError>) -> Markup {
    let content = match schedules {
        Ok(schedules) if schedules.is_empty() => return html! {},
        Ok(schedules) => table(schedules.iter().map(row)),
        Err(error) => html! { p.empty { "They cannot be read: " (text(&error.to_string())) } },
    };
    section("schedules", "Schedules", "each in its own time zone", content)
}

fn row(schedule: &ScheduleStatus) -> Row {
    let timing = &schedule.schedule.timing;
    let tick =
        |time| html! { (relative(time)) " " span.minor.stamp { (timing.show(time).replace('T', " ")) } };
    let last_tick = schedule.last_tick.map_or_else(dash, |(time, outcome)| {
        html! {
            (tick(time)) " "
            @match outcome {
                TickOutcome::Started => {}
                TickOutcome::Queued => span.colored.warning { "▲ " (schedule.queued) " queued behind the last run" },
                TickOutcome::Overlapped => span.colored.warning { "▲ skipped: the last run had not ended" },
                TickOutcome::Missed => span.colored.bad { "✕ missed" },
            }
        }
    });
    let last_run = schedule.last_run.as_ref().map_or_else(dash, |run| match run.status {
        Some(run_status) => html! { (run_link(run.id)) " " (status(run_status)) },
        None => html! { span.minor { "deleted" } },
    });
    Row::new(&schedule.flow)
        .cell(Plain, "Flow", flow_link(&schedule.flow))
        .cell(Plain, "Schedule", sentence(&timing.to_string()))
        .cell(Labelled, "Last tick", last_tick)
        .cell(Labelled, "Last run", last_run)
        .cell(Labelled, "Last success", schedule.last_success.map_or_else(dash, relative))
        .cell(Labelled, "Next tick", schedule.next_tick.map_or_else(|| html! { "never" }, tick))
}
