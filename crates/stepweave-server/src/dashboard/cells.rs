//! Formats numbers, times and names for the cells of the dashboard's tables.

use std::time::{Duration, SystemTime};

use maud::{Markup, html};
use stepweave_draw::html::untrusted;
use stepweave_draw::text::format_duration;

use crate::catalog::percent_encoded;

pub const WINDOW_LABEL: &str = "the last 5 minutes";

pub fn flow_link(name: &str) -> Markup {
    html! { a href={ "/flows/" (percent_encoded(name)) } { bdi { (untrusted(name)) } } }
}

/// Fills a cell that has no value.
pub fn dash() -> Markup {
    html! { span.none { "–" } }
}

pub fn duration(duration: Option<Duration>) -> Markup {
    duration.map_or_else(dash, |duration| html! { (format_duration(duration)) })
}

/// Shows a count in the style class `color`. Zero is shown as a dash, so that other counts stand out.
pub fn count(count: usize, color: &str) -> Markup {
    if count == 0 {
        dash()
    } else {
        html! { span.colored.(color) { (count) } }
    }
}

pub fn percent(part: usize, whole: usize) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        _ if part == 0 => "0%".into(),
        ..0.1 => "<0.1%".into(),
        share @ ..10.0 => format!("{share:.1}%"),
        share => format!("{:.0}%", share.floor()),
    }
}

/// Shows a percentage, styled like a [`count`].
pub fn share(part: usize, whole: usize, color: &str) -> Markup {
    if part == 0 {
        dash()
    } else {
        html! { span.colored.(color) title={ (part) " of " (whole) } { (percent(part, whole)) } }
    }
}

pub fn time_of_day(time: SystemTime) -> String {
    let stamp = humantime::format_rfc3339_seconds(time).to_string();
    format!("{} UTC", stamp.split(['T', 'Z']).nth(1).unwrap_or_default())
}

pub fn ago(time: SystemTime) -> Markup {
    html! { time title=(humantime::format_rfc3339_seconds(time)) { (roughly(time.elapsed().unwrap_or_default())) " ago" } }
}

pub fn from_now(time: SystemTime) -> Markup {
    let left = time.duration_since(SystemTime::now()).unwrap_or_default();
    html! { time title=(humantime::format_rfc3339_seconds(time)) { "in " (roughly(left)) } }
}

fn roughly(duration: Duration) -> String {
    let (amount, unit) = match duration.as_secs() {
        seconds @ ..90 => (seconds, "s"),
        seconds @ ..5400 => (seconds / 60, "min"),
        seconds @ ..172_800 => (seconds / 3600, "h"),
        seconds => (seconds / 86_400, "days"),
    };
    format!("{amount} {unit}")
}
