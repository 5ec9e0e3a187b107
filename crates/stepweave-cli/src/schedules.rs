//! `stepweave schedules`: a server's schedules with their last and next ticks, through its admin address.

use reqwest::Method;
use serde::Deserialize;
use stepweave::RunId;
use stepweave_draw::text::printable;

use crate::admin_client::AdminClient;
use crate::args::AdminArgs;
use crate::exit::{CommandError, Exit};
use crate::terminal::{STRONG, labelled};
use crate::times::with_distance;
use crate::{json_output, stderr, stdout};

#[derive(Deserialize)]
struct Schedules {
    schedules: Vec<Schedule>,
}

#[derive(Deserialize)]
struct Schedule {
    flow: String,
    timing: String,
    next_tick: Option<String>,
    last_tick: Option<LastTick>,
    last_run: Option<LastRun>,
    last_success_at: Option<String>,
    queued: usize,
}

#[derive(Deserialize)]
struct LastTick {
    at: String,
    outcome: String,
}

#[derive(Deserialize)]
struct LastRun {
    id: RunId,
    status: Option<String>,
}

pub async fn schedules(AdminArgs { admin, json }: AdminArgs) -> Result<Exit, CommandError> {
    let admin = AdminClient::new(&admin)?;
    let text = admin.send(admin.request(Method::GET, "api/schedules")).await?;
    let Schedules { schedules } = admin.parse(&text)?;
    if json {
        json_output::print(&text)?;
    } else if schedules.is_empty() {
        stderr::info("No flow that the server has loaded has a schedule.\n");
    } else {
        stdout::styled(Vec::from_iter(schedules.iter().map(describe)).join("\n"))?;
    }
    Ok(Exit::Done)
}

fn describe(schedule: &Schedule) -> String {
    let time = |time: &Option<String>| time.as_deref().map_or_else(|| "none".into(), with_distance);
    let last_tick = schedule.last_tick.as_ref().map(|LastTick { at, outcome }| {
        let outcome = match outcome.as_str() {
            "overlapped" => "no run, as an earlier one had not ended",
            "missed" => "no run, as it was missed",
            "queued" => "queued behind an earlier run",
            other => other,
        };
        format!("{}: {outcome}", with_distance(at))
    });
    let mut facts = vec![
        ("Next tick", time(&schedule.next_tick)),
        ("Last tick", last_tick.unwrap_or_else(|| "none".into())),
    ];
    if let Some(LastRun { id, status }) = &schedule.last_run {
        facts.push(("Last run", format!("{id}: {}", status.as_deref().unwrap_or("no longer stored"))));
    }
    facts.push(("Last success", time(&schedule.last_success_at)));
    if schedule.queued > 0 {
        facts.push(("Queued ticks", schedule.queued.to_string()));
    }
    let heading = printable(&format!("{}: {}", schedule.flow, schedule.timing));
    format!("{STRONG}{heading}{STRONG:#}\n{}", labelled(&facts))
}
