//! Binds values as MySQL's parameters.

use std::sync::atomic::Ordering;

use chrono::{DateTime, Datelike, FixedOffset, Timelike};
use mysql_async::Value as MySqlValue;
use stepweave_expr::Value;

use crate::protocols::sql::statement::{Encoded, Parameter, ParameterContext, Statement};

/// The most digits, and the most decimal places, that a `DECIMAL` has.
const MAX_DIGITS: usize = 65;
const MAX_PLACES: usize = 30;

/// The statement with its placeholders, and their values. `as_times` are the indices of parameters to bind as times,
/// besides those that are known to take one.
pub(super) fn bind(statement: &Statement, values: &[Value], as_times: &[usize]) -> (String, Vec<MySqlValue>) {
    bind_with(statement, values, |index, item| {
        convert(item, as_times.contains(&index) || is_known_time(&statement.parameters[index]))
    })
}

/// The statement with its placeholders, but with `sql` in place of one of them.
pub(super) fn substituting(statement: &Statement, values: &[Value], replaced: usize, sql: &str) -> String {
    let (text, _) = bind_with(statement, values, |index, item| {
        if index == replaced { (sql.into(), MySqlValue::NULL) } else { convert(item, false) }
    });
    text
}

fn bind_with(
    statement: &Statement,
    values: &[Value],
    convert: impl Fn(usize, &Value) -> (String, MySqlValue),
) -> (String, Vec<MySqlValue>) {
    let (mut text, mut bound) = (String::new(), Vec::new());
    for (index, (parameter, value)) in statement.parameters.iter().zip(values).enumerate() {
        let (placeholders, items): (Vec<_>, Vec<_>) =
            items(parameter, value).iter().map(|item| convert(index, item)).unzip();
        text += &parameter.before;
        text += &match parameter.place {
            ParameterContext::List { is_negated } => {
                let list = if items.is_empty() {
                    "SELECT NULL FROM DUAL WHERE FALSE".into()
                } else {
                    placeholders.join(", ")
                };
                format!(" {}IN ({list})", if is_negated { "NOT " } else { "" })
            }
            _ => placeholders.concat(),
        };
        bound.extend(items);
    }
    (text + &statement.end, bound)
}

/// The indices of the parameters that look like times, but may be meant as text.
pub(super) fn undecided_times(statement: &Statement, values: &[Value]) -> Vec<usize> {
    let is_undecided = |parameter, value| {
        items(parameter, value).iter().any(|item| time(item).is_some()) && !is_known_time(parameter)
    };
    (0..values.len()).filter(|&index| is_undecided(&statement.parameters[index], &values[index])).collect()
}

/// MySQL has no arrays, so each item of a list after `in` is a parameter.
fn items<'a>(parameter: &Parameter, value: &'a Value) -> &'a [Value] {
    match (parameter.place, value) {
        (ParameterContext::List { .. }, Value::List(items)) => items,
        _ => std::slice::from_ref(value),
    }
}

fn is_known_time(parameter: &Parameter) -> bool {
    parameter.encoded == Some(Encoded::Time) || parameter.takes_time.load(Ordering::Relaxed)
}

pub(super) fn has_offset(value: &Value) -> bool {
    time(value).is_some_and(|time| time.offset().local_minus_utc() != 0)
}

pub(super) fn time(value: &Value) -> Option<DateTime<FixedOffset>> {
    if let Value::Text(text) = value { DateTime::parse_from_rfc3339(text).ok() } else { None }
}

/// A value's placeholder, and what is bound to it.
fn convert(value: &Value, takes_time: bool) -> (String, MySqlValue) {
    let bound = match value {
        Value::Null => MySqlValue::NULL,
        Value::Bool(flag) => MySqlValue::Int(i64::from(*flag)),
        Value::Int(int) if let Ok(int) = i64::try_from(*int) => MySqlValue::Int(int),
        Value::Int(int) if let Ok(int) = u64::try_from(*int) => MySqlValue::UInt(int),
        Value::Int(_) | Value::Decimal(_) => return number(&value.to_text()),
        // The driver sends bytes as if they were text in the connection's character set.
        Value::Bytes(bytes) => return ("CAST(? AS BINARY)".into(), MySqlValue::Bytes(bytes.to_vec())),
        _ if takes_time && let Some(time) = time(value) => {
            let utc = time.naive_utc();
            let [month, day, hour, minute, second] =
                [utc.month(), utc.day(), utc.hour(), utc.minute(), utc.second()].map(|part| part as u8);
            let microseconds = (utc.nanosecond() / 1000).min(999_999);
            MySqlValue::Date(utc.year() as u16, month, day, hour, minute, second, microseconds)
        }
        _ => MySqlValue::Bytes(value.to_text().as_bytes().to_vec()),
    };
    ("?".into(), bound)
}

/// The driver can send a decimal only as text, with which the server would calculate in floating point.
fn number(written: &str) -> (String, MySqlValue) {
    let (mantissa, exponent) = written.split_once(['e', 'E']).unwrap_or((written, "0"));
    let (whole, fraction) = mantissa.trim_start_matches('-').split_once('.').unwrap_or((mantissa, ""));
    let exponent = exponent.parse::<i32>().map_or(i64::from(i32::MAX), i64::from);
    let places = (fraction.len() as i64 - exponent).max(0) as usize;
    let digits = (whole.trim_start_matches(['-', '0']).len() as i64 + exponent).max(0) as usize + places;
    let placeholder = if digits <= MAX_DIGITS && places <= MAX_PLACES {
        format!("CAST(? AS DECIMAL({}, {places}))", digits.max(1))
    } else {
        "?".into()
    };
    (placeholder, MySqlValue::Bytes(written.into()))
}
