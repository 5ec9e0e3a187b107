//! The times that operators read and write.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::DateTime;

/// The nearest time that RFC 3339 can write, whose last is in the year 9999.
pub fn writable_time(time: SystemTime) -> SystemTime {
    time.clamp(UNIX_EPOCH, UNIX_EPOCH + Duration::from_secs(253_402_300_799))
}

/// A text that is neither a time, a date nor an age.
#[derive(Debug, thiserror::Error)]
#[error(
    "write a time with its zone, such as 2026-03-01T09:30:00Z or 2026-03-01T09:30:00+01:00; a date, which begins at \
     midnight UTC; or an age such as 30m, 2h or 7d"
)]
pub struct InvalidTime;

/// Parses a time in RFC 3339, a date, or an age, which counts back from `now`.
///
/// # Errors
///
/// If it is none of those. A time of day with no zone is refused, since the wrong guess would pick the wrong runs.
pub fn parse_time(text: &str, now: SystemTime) -> Result<SystemTime, InvalidTime> {
    let text = text.trim();
    let rfc_3339 = |text: &str| DateTime::parse_from_rfc3339(text).ok().map(SystemTime::from);
    // A `+` that was not encoded in a URL's query arrives as a space.
    let with_plus = || rfc_3339(&text.rsplit_once(' ').map(|(time, offset)| format!("{time}+{offset}"))?);
    let date = || rfc_3339(&format!("{text}T00:00:00Z"));
    let age = || Some(now.checked_sub(humantime::parse_duration(text).ok()?).unwrap_or(UNIX_EPOCH));
    let time = rfc_3339(text).or_else(with_plus).or_else(date).or_else(age).ok_or(InvalidTime)?;
    Ok(time.max(UNIX_EPOCH))
}
