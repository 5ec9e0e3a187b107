//! Turns what both drivers read from a column into a value.

use chrono::NaiveDateTime;
use serde::Serialize;
use stepweave_expr::Value;

use crate::json::Json;
use crate::protocols::sql::error::ColumnError;

pub(super) fn text(bytes: &[u8]) -> Result<&str, ColumnError> {
    str::from_utf8(bytes).map_err(|_| ColumnError::Invalid("UTF-8"))
}

pub(super) fn json(bytes: &[u8]) -> Result<Value, ColumnError> {
    Value::parse(text(bytes)?).map_err(|error| ColumnError::Json(error.to_string()))
}

pub(super) fn decimal(digits: &str) -> Result<Value, ColumnError> {
    Value::parse_number(digits).ok_or(ColumnError::Invalid("as a number"))
}

/// The shortest decimal that reads back as the same float. What JSON has no number for is a string.
pub(super) fn float<F: Into<f64> + Serialize + Copy>(float: F) -> Value {
    match float.into() {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        wide if wide.is_nan() => "NaN".into(),
        _ => Json::from_serialize(&float).expect("a finite float is JSON").value,
    }
}

/// A time in UTC, as RFC 3339 writes it.
pub(super) fn timestamp(time: NaiveDateTime) -> Value {
    format!("{}T{}Z", time.date(), time.time()).into()
}
