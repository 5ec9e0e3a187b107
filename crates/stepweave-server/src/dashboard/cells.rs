//! Formats numbers, times and names for the dashboard.

use std::time::{Duration, SystemTime};

use maud::{Markup, html};
use stepweave::RunId;
use stepweave_draw::StatusColor;
use stepweave_draw::html::untrusted;
use stepweave_draw::text::{clipped, format_duration, from_now};
use stepweave_durable::{RunStatus, Waiting};

use super::params::address;
use crate::catalog::percent_encoded;
use crate::operations::writable_time;

pub const WINDOW_LABEL: &str = "the last 5 minutes";
const MAX_SIGNALS: usize = 5;
const MAX_REASON_COLUMNS: usize = 300;

/// Shows a user's text, in its own direction of writing.
pub fn text(text: &str) -> Markup {
    html! { bdi { (untrusted(text)) } }
}

pub fn code(name: &str) -> Markup {
    html! { code { (text(name)) } }
}

/// Shows one of the store's sentences, in which names stand between backticks. It is not for errors, which quote anything.
pub fn sentence(sentence: &str) -> Markup {
    let sentence = untrusted(sentence);
    if !sentence.matches('`').count().is_multiple_of(2) {
        return text(&sentence);
    }
    html! { @for (index, part) in sentence.split('`').enumerate() { @if index % 2 == 0 { (part) } @else { (code(part)) } } }
}

/// Shows the start of an error, after the step that is to blame.
pub fn reason(step: Option<&str>, message: &str) -> Markup {
    html! {
        span.reason {
            @if let Some(step) = step { strong { (text(step)) } " " }
            bdi.minor { (clipped(&untrusted(message), MAX_REASON_COLUMNS)) }
        }
    }
}

pub fn flow_link(name: &str) -> Markup {
    html! { a.flow href={ "/flows/" (percent_encoded(name)) } { (text(name)) } }
}

pub fn run_link(id: RunId) -> Markup {
    html! { a.run href={ "/runs/" (id) } { (id.to_string()[..8]) } }
}

/// The address of the stored runs with this status, of one flow or of all.
pub fn runs_address(flow: Option<&str>, status: RunStatus) -> String {
    address("/runs", flow.map(|flow| ("flow", flow)).into_iter().chain([("status", status.as_str())]))
}

pub fn status_color(status: RunStatus) -> StatusColor {
    match status {
        RunStatus::Succeeded => StatusColor::Good,
        RunStatus::Degraded => StatusColor::Warning,
        RunStatus::Failed | RunStatus::Stuck => StatusColor::Bad,
        _ if status.has_ended() => StatusColor::Faint,
        _ => StatusColor::Active,
    }
}

pub fn status(status: RunStatus) -> Markup {
    let color = status_color(status);
    html! { span.colored.(color.class()) { (color.symbol()) " " (status) } }
}

/// Says what a parked run waits for, and when it wakes.
pub fn awaited(waiting: &Waiting) -> Markup {
    html! {
        @match waiting.signals.len() { 0 => "a timer or a retry", 1 => "the signal ", _ => "the signals " }
        @for (index, name) in waiting.signals.iter().take(MAX_SIGNALS).enumerate() {
            @if index > 0 { ", " }
            (code(name))
        }
        @if waiting.signals.len() > MAX_SIGNALS { " and others" }
        @match waiting.until {
            Some(until) if until > SystemTime::now() => { "; it wakes " (relative(until)) }
            Some(until) => { "; it was due " (relative(until)) }
            None => {}
        }
    }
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

/// Only none is 0%, and only all is 100%.
pub fn percent(part: usize, whole: usize) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        _ if part == 0 => "0%".into(),
        _ if part >= whole => "100%".into(),
        ..0.1 => "<0.1%".into(),
        share @ ..9.95 => format!("{share:.1}%"),
        share @ ..99.5 => format!("{share:.0}%"),
        _ => ">99%".into(),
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

fn rfc3339(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(writable_time(time)).to_string()
}

pub fn time_of_day(time: SystemTime) -> String {
    format!("{} UTC", rfc3339(time).split(['T', 'Z']).nth(1).unwrap_or_default())
}

/// Shows a time as `5 min ago` or `in 3 days`.
pub fn relative(time: SystemTime) -> Markup {
    html! { time datetime=(rfc3339(time)) title=(rfc3339(time)) { (from_now(time)) } }
}

/// Shows a time both from now and in full, for where a tooltip is not enough.
pub fn moment(time: SystemTime) -> Markup {
    html! { (relative(time)) " " span.minor.stamp { (rfc3339(time).replace('T', " ").replace('Z', " UTC")) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_rounded_but_never_to_none_or_all() {
        let shares = [(0, 9), (1, 5000), (1, 100), (33, 293), (2, 3), (999, 1000), (7, 7)];
        let shown = ["0%", "<0.1%", "1.0%", "11%", "67%", ">99%", "100%"];
        assert_eq!(shares.map(|(part, whole)| percent(part, whole)), shown);
    }

    #[test]
    fn any_time_can_be_shown() {
        let in_three_days = SystemTime::now() + Duration::from_secs(3 * 86_400 - 5);
        assert!(relative(in_three_days).into_string().contains(">in 3 days<"));
        assert!(
            moment(SystemTime::now() + Duration::from_secs(1 << 40)).into_string().contains("9999-12-31")
        );
    }
}
