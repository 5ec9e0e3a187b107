//! The metrics of schedules.
//!
//! Missed ticks have a time as well as a count. Most are found just after a start, before the first scrape, where
//! Prometheus cannot see a counter rise.

use std::time::{SystemTime, UNIX_EPOCH};

use super::state::TickOutcome;

const TICKS: &str = "stepweave_schedule_ticks_total";
const NEXT_TICK: &str = "stepweave_schedule_next_tick_timestamp_seconds";
const LAST_SUCCESS: &str = "stepweave_schedule_last_success_timestamp_seconds";
const LAST_MISS: &str = "stepweave_schedule_last_miss_timestamp_seconds";

/// Gives a schedule its series. The next tick is set here too, so that it falls behind if the store cannot be read.
pub fn register(flow: &str, next_tick: Option<SystemTime>) {
    metrics::describe_counter!(TICKS, "Ticks of schedules, by whether they got a run, and if not, why.");
    metrics::describe_gauge!(NEXT_TICK, "When the first tick is due that has not been dealt with.");
    metrics::describe_gauge!(LAST_SUCCESS, "When the latest tick was due whose run succeeded.");
    metrics::describe_gauge!(LAST_MISS, "When this server last found that ticks had been missed.");
    for outcome in [TickOutcome::Started, TickOutcome::Overlapped, TickOutcome::Missed] {
        ticks(flow, outcome).increment(0);
    }
    gauge(LAST_MISS, flow).increment(0);
    gauge(NEXT_TICK, flow).set(seconds(next_tick));
}

pub fn count_ticks(flow: &str, outcome: TickOutcome, count: usize, now: SystemTime) {
    ticks(flow, outcome).increment(count as u64);
    if outcome == TickOutcome::Missed {
        gauge(LAST_MISS, flow).set(seconds(Some(now)));
    }
}

pub fn set_times(flow: &str, next_tick: Option<SystemTime>, last_success: Option<SystemTime>) {
    gauge(NEXT_TICK, flow).set(seconds(next_tick));
    gauge(LAST_SUCCESS, flow).set(seconds(last_success));
}

fn ticks(flow: &str, outcome: TickOutcome) -> metrics::Counter {
    metrics::counter!(TICKS, "flow" => flow.to_owned(), "outcome" => outcome.as_str())
}

fn gauge(name: &'static str, flow: &str) -> metrics::Gauge {
    metrics::gauge!(name, "flow" => flow.to_owned())
}

/// No time is NaN, with which every comparison in an alert is false.
fn seconds(time: Option<SystemTime>) -> f64 {
    time.map_or(f64::NAN, |time| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64())
}
