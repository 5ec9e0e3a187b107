//! Writes times for people: in UTC to the second, and how far off they are.

use std::time::{Duration, SystemTime};

/// Shortens a time that the admin API gave. A text that is no time is left as it is.
pub fn to_second(timestamp: &str) -> String {
    humantime::parse_rfc3339(timestamp)
        .map_or_else(|_| timestamp.into(), |time| humantime::format_rfc3339_seconds(time).to_string())
}

/// As in `2026-03-01T09:30:00Z (5 min ago)`.
pub fn with_distance(timestamp: &str) -> String {
    match humantime::parse_rfc3339(timestamp) {
        Ok(time) => format!("{} ({})", to_second(timestamp), distance(time)),
        Err(_) => timestamp.into(),
    }
}

/// As in `5 min ago` or `in 3 d`.
pub fn distance(time: SystemTime) -> String {
    match time.elapsed() {
        Ok(age) => format!("{} ago", rounded(age)),
        Err(ahead) => format!("in {}", rounded(ahead.duration())),
    }
}

/// A whole number of the largest unit that fits twice.
pub fn rounded(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "s"));
    format!("{:.0} {unit}", seconds / size)
}
