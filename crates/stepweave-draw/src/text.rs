//! Formats durations and counts for people to read, and makes untrusted text safe to show.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use stepweave::{Outcome, Report, Status};
use unicode_width::UnicodeWidthStr;

/// Formats a duration in one unit that suits its size, such as `0.4 ms` or `12.5 s`.
pub fn format_duration(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds >= 172_800.0 => format!("{:.1} d", seconds / 86_400.0),
        seconds if seconds >= 36_000.0 => format!("{:.0} h", seconds / 3600.0),
        seconds if seconds >= 600.0 => format!("{:.0} min", seconds / 60.0),
        seconds if seconds >= 10.0 => format!("{seconds:.1} s"),
        seconds if seconds >= 0.01 => format!("{:.0} ms", seconds * 1000.0),
        seconds => format!("{:.1} ms", seconds * 1000.0),
    }
}

/// Formats a duration as a whole number of one unit, such as `45 s` or `3 days`.
pub fn roughly(duration: Duration) -> String {
    let (unit_seconds, unit) = match duration.as_secs() {
        ..90 => (1.0, "s"),
        90..5400 => (60.0, "min"),
        5400..172_800 => (3600.0, "h"),
        _ => (86_400.0, "days"),
    };
    format!("{:.0} {unit}", duration.as_secs_f64() / unit_seconds)
}

/// How far off a time is, such as `5 min ago` or `in 3 days`.
pub fn from_now(time: SystemTime) -> String {
    match time.elapsed() {
        Ok(age) => format!("{} ago", roughly(age)),
        Err(ahead) => format!("in {}", roughly(ahead.duration())),
    }
}

/// How long a run took, without the time for which it was stuck between its tries.
pub fn time_taken(report: &Report) -> Duration {
    if report.tries.is_empty() {
        return report.elapsed;
    }
    report.tries.iter().fold(Duration::ZERO, |sum, each| sum.saturating_add(each.elapsed))
}

/// The words that follow a run's status, such as `in 40 ms`, `in 2.0 d over 3 tries` or `12.5 s so far`.
pub fn time_phrase(report: &Report) -> String {
    let time = format_duration(time_taken(report));
    match (report.status, report.tries.last()) {
        (Status::Running, None) => format!("{time} so far"),
        (Status::Running, Some(last)) => format!("{time} so far, in try {}", last.number),
        (_, None) => format!("in {time}"),
        (_, Some(last)) => format!("in {time} over {} tries", last.number),
    }
}

/// Joins a count and its noun, as in `1 step` and `2 steps`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn outcome_label(outcome: Outcome) -> &'static str {
    if outcome == Outcome::NotStarted { "not started" } else { outcome.as_str() }
}

/// Counts equal labels, the commonest first, as in `["98 succeeded", "2 failed"]`.
pub(crate) fn count_labels(labels: impl Iterator<Item = &'static str>) -> Vec<String> {
    let mut counts = BTreeMap::new();
    for label in labels {
        *counts.entry(label).or_insert(0_usize) += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts.iter().map(|(label, count)| format!("{count} {label}")).collect()
}

/// Whether this is a control character, a line separator, or a mark that changes the direction of text.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Puts untrusted text on one line, with spaces in place of the characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.trim_end().replace(is_unprintable, " ")
}

/// Cuts text to at most this many columns, and ends it with `…` if anything was cut.
pub fn clipped(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    // Prefixes are measured whole, as an emoji's width is not the sum of its characters' widths.
    let ends = text.char_indices().map(|(end, _)| end).take(columns.saturating_mul(8));
    let ends = Vec::from_iter(ends);
    let fitting = ends.partition_point(|&end| text[..end].width() < columns);
    let end = fitting.checked_sub(1).map_or(0, |last| ends[last]);
    format!("{}…", &text[..end])
}

/// Cuts or pads text to exactly this many columns.
pub fn fitted(text: &str, columns: usize) -> String {
    let text = clipped(text, columns);
    format!("{text}{:1$}", "", columns.saturating_sub(text.width()))
}

/// Breaks text into lines of at most this many columns.
pub fn wrapped(text: &str, columns: usize) -> Vec<String> {
    textwrap::wrap(text, columns).into_iter().map(Into::into).collect()
}
