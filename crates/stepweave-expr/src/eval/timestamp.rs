//! Reads a timestamp in the forms that backends write. The `cel` crate reads only RFC 3339.

use std::sync::Arc;
use std::time::SystemTime;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Utc};
use chrono_tz::Tz;

use super::Budget;
use super::encodings::failed;
use crate::error::EvalError;
use crate::value::Value;

/// Reading a timestamp costs about this many operations.
const PARSE_COST: usize = 20;

/// The last second of the year 9999, counted from 1970.
pub(super) const LAST_SECOND: i64 = 253_402_300_799;

/// Why a text is not a timestamp.
#[derive(Debug, thiserror::Error)]
pub enum TimestampError {
    /// It has none of the forms that are read, or names a day or a time that no calendar has.
    #[error(
        "write a real date and time as in `2024-03-01T10:00:00Z`, `2024-03-01 10:00:00 +07:00`, `2024-03-01` or \
        `Fri, 01 Mar 2024 10:00:00 GMT`"
    )]
    Malformed,
    /// In UTC, its year is outside the range that CEL allows.
    #[error("its year must be from 1 to 9999")]
    OutOfRange,
    /// The zone that was given for it is not known.
    #[error("write its zone as in `Europe/Paris` or `+07:00`")]
    UnknownZone,
    /// It falls in the hour that the clocks of its zone skip.
    #[error("the clocks skip that time in that zone")]
    Skipped,
}

/// Reads a timestamp as the function `timestamp` does.
///
/// # Errors
///
/// With a message that says what is wanted, and does not quote the text.
pub fn parse_timestamp(text: &str) -> Result<SystemTime, TimestampError> {
    read(text, None).map(SystemTime::from)
}

/// `timestamp(text)` or `timestamp(text, zone)`.
pub(super) fn parse(text: &str, zone: Option<&str>, budget: &mut Budget) -> Result<Value, EvalError> {
    budget.spend(PARSE_COST)?;
    budget.scan(text.len() + zone.map_or(0, str::len))?;
    let time = read(text, zone).map_err(|error| failed("timestamp", error))?;
    Ok(Value::Cel(Arc::new(cel::Value::Timestamp(time.fixed_offset()))))
}

/// A text that has no offset of its own is in `zone`, or else in UTC.
fn read(text: &str, zone: Option<&str>) -> Result<DateTime<Utc>, TimestampError> {
    let text = text.trim();
    // A wrong zone must show at once, and not only when a text comes that has no offset.
    let zone = Zone::parse(zone.unwrap_or("UTC"))?;
    let time = match split_local_time(text) {
        Some((local, "")) => zone.instant_of(local).ok_or(TimestampError::Skipped)?,
        Some((local, offset)) => at_offset(local, offset).ok_or(TimestampError::Malformed)?,
        None => read_rfc_2822(text).ok_or(TimestampError::Malformed)?,
    };
    if (1..=9999).contains(&time.year()) { Ok(time) } else { Err(TimestampError::OutOfRange) }
}

/// Reads an ISO 8601 date with any time of day, and returns the text that follows too.
fn split_local_time(text: &str) -> Option<(NaiveDateTime, &str)> {
    // The parser would take `24-03-01` for a day in the year 24.
    if !text.as_bytes().get(..4)?.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
    if rest.is_empty() {
        return Some((date.and_time(NaiveTime::MIN), ""));
    }
    let rest = rest.strip_prefix(['T', 't', ' '])?;
    let time_as = |format| NaiveTime::parse_and_remainder(rest, format).ok();
    let (time, rest) = time_as("%H:%M:%S%.f").or_else(|| time_as("%H:%M"))?;
    Some((date.and_time(time), rest.trim_start()))
}

/// Reads the form of HTTP and email. Go and Python write its zone as `UTC`, which the RFC does not have.
fn read_rfc_2822(text: &str) -> Option<DateTime<Utc>> {
    let time = match text.strip_suffix(" UTC") {
        Some(local) => DateTime::parse_from_rfc2822(&format!("{local} GMT")),
        None => DateTime::parse_from_rfc2822(text),
    };
    // The parser would take every military zone, such as `A`, for UTC.
    let is_military = matches!(text.as_bytes(), [.., b' ', b'A'..=b'Y' | b'a'..=b'y']);
    Some(time.ok().filter(|_| !is_military)?.to_utc())
}

enum Zone {
    Offset(FixedOffset),
    Named(Tz),
}

impl Zone {
    fn parse(text: &str) -> Result<Self, TimestampError> {
        match parse_offset(text) {
            Some(offset) => Ok(Self::Offset(offset)),
            None => text.parse().map(Self::Named).map_err(|_| TimestampError::UnknownZone),
        }
    }

    fn instant_of(&self, local: NaiveDateTime) -> Option<DateTime<Utc>> {
        Some(match self {
            Self::Offset(offset) => offset.from_local_datetime(&local).earliest()?.to_utc(),
            Self::Named(zone) => zone.from_local_datetime(&local).earliest()?.to_utc(),
        })
    }
}

fn at_offset(local: NaiveDateTime, offset: &str) -> Option<DateTime<Utc>> {
    Zone::Offset(parse_offset(offset)?).instant_of(local)
}

/// Reads `Z`, `UTC`, `GMT`, `+07`, `+0700` or `+07:00`.
fn parse_offset(text: &str) -> Option<FixedOffset> {
    let (sign, digits) = match *text.as_bytes() {
        _ if matches!(text, "Z" | "z" | "UTC" | "GMT") => return FixedOffset::east_opt(0),
        [sign, h1, h2] => (sign, [h1, h2, b'0', b'0']),
        [sign, h1, h2, m1, m2] | [sign, h1, h2, b':', m1, m2] => (sign, [h1, h2, m1, m2]),
        _ => return None,
    };
    let [h1, h2, m1, m2] = digits.map(|digit| char::from(digit).to_digit(10));
    let minutes = (h1? * 10 + h2?) * 60 + m1.filter(|&tens| tens < 6)? * 10 + m2?;
    let seconds = minutes.cast_signed() * 60;
    match sign {
        b'+' => FixedOffset::east_opt(seconds),
        b'-' => FixedOffset::west_opt(seconds),
        _ => None,
    }
}
