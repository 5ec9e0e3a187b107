//! Writes times for people: in UTC to the second, and how far off they are.

use stepweave_draw::text::from_now;

/// Shortens a time that the admin API gave. A text that is no time is left as it is.
pub fn to_second(timestamp: &str) -> String {
    humantime::parse_rfc3339(timestamp)
        .map_or_else(|_| timestamp.into(), |time| humantime::format_rfc3339_seconds(time).to_string())
}

/// As in `2026-03-01T09:30:00Z (5 min ago)`.
pub fn with_distance(timestamp: &str) -> String {
    match humantime::parse_rfc3339(timestamp) {
        Ok(time) => format!("{} ({})", to_second(timestamp), from_now(time)),
        Err(_) => timestamp.into(),
    }
}
