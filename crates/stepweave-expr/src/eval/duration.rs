//! Reads a duration such as `1h30m`. The `cel` crate's reader ignores whatever follows the first part that it cannot
//! read, and loses nanoseconds to floating point.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;

use super::scaled::Rounding;
use super::{Budget, numbers};
use crate::error::EvalError;
use crate::limits::EvalLimits;
use crate::tree::Operator;
use crate::value::Value;

const SECOND: i128 = 1_000_000_000;

/// Each unit's length in nanoseconds. The micro sign and the Greek letter mu look alike, and both are in use.
const UNITS: &[(&str, i128)] = &[
    ("d", 24 * 3600 * SECOND),
    ("h", 3600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1000),
    ("\u{b5}s", 1000),
    ("\u{3bc}s", 1000),
    ("ns", 1),
];

/// Reading one number and its unit costs about this many operations.
const PART_COST: usize = 20;

const MALFORMED: &str = "`duration` failed: write numbers with the units `d`, `h`, `m`, `s`, `ms`, `us` or `ns`, \
    as in `1h30m` or `1.5s`";

/// Reads a duration as the function `duration` does. One that is negative is zero.
///
/// # Errors
///
/// With a message that says what is wanted.
pub fn parse_duration(text: &str) -> Result<Duration, EvalError> {
    Ok(read(text, &mut Budget::new(EvalLimits::default()))?.to_std().unwrap_or_default())
}

pub(super) fn parse(text: &str, budget: &mut Budget) -> Result<Value, EvalError> {
    Ok(Value::Cel(Arc::new(cel::Value::Duration(read(text, budget)?))))
}

fn read(text: &str, budget: &mut Budget) -> Result<TimeDelta, EvalError> {
    budget.scan(text.len())?;
    let text = text.trim();
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut total = Value::Int(0);
    if rest != "0" {
        loop {
            budget.spend(PART_COST)?;
            let number = take(&mut rest, |next| next.is_ascii_digit() || next == '.');
            let unit = take(&mut rest, char::is_alphabetic);
            let number = numbers::parse(number).ok_or_else(|| EvalError::new(MALFORMED))?;
            let (_, nanos) =
                UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(|| EvalError::new(MALFORMED))?;
            let part = numbers::calculate(Operator::Multiply, &number, &Value::Int(*nanos), budget)?;
            total = numbers::calculate(Operator::Add, &total, &part, budget)?;
            if rest.is_empty() {
                break;
            }
        }
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let total = numbers::Rescale::AtMost(0, Rounding::TowardZero).apply(&total, budget)?;
    let nanos = total.as_int().and_then(|nanos| i64::try_from(sign * nanos).ok());
    let nanos =
        nanos.ok_or_else(|| EvalError::new("`duration` failed: a duration is at most 292 years long"))?;
    Ok(TimeDelta::nanoseconds(nanos))
}

/// Takes the characters that `belongs` accepts from the start of `rest`, and any blanks after them.
fn take<'a>(rest: &mut &'a str, belongs: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|next| !belongs(next)).unwrap_or(rest.len()));
    *rest = after.trim_start();
    taken
}
