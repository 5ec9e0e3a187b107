//! Reads the values of MySQL's binary protocol.

use chrono::NaiveDate;
use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::{Column, Value as MySqlValue};
use stepweave_expr::Value;

use crate::protocols::sql::client::convert::{decimal, float, json, text, timestamp};
use crate::protocols::sql::error::ColumnError;

/// The character set of columns that hold bytes.
const BINARY: u16 = 63;

/// Whether a column looks as MariaDB's JSON does: a long text of some table, with a binary collation.
pub(super) fn may_be_json(column: &Column) -> bool {
    column.flags().contains(ColumnFlags::BLOB_FLAG | ColumnFlags::BINARY_FLAG)
        && column.character_set() != BINARY
        && !column.org_table_ref().is_empty()
}

/// What a column's values mean, where the driver's value does not say.
#[derive(Clone, Copy)]
pub(super) enum Decoder {
    Plain,
    /// `BOOLEAN` is `TINYINT(1)`.
    Boolean,
    Bits {
        length: u32,
    },
    Decimal,
    Date,
    Text,
    Bytes,
    Json,
}

impl Decoder {
    pub fn of(column: &Column, is_json: bool) -> Result<Self, ColumnError> {
        use ColumnType::*;
        Ok(match column.column_type() {
            MYSQL_TYPE_TINY if column.column_length() == 1 => Self::Boolean,
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG
            | MYSQL_TYPE_YEAR | MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE | MYSQL_TYPE_NULL | MYSQL_TYPE_TIME
            | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Self::Plain,
            MYSQL_TYPE_BIT => Self::Bits { length: column.column_length() },
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => Self::Decimal,
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Self::Date,
            MYSQL_TYPE_JSON => Self::Json,
            MYSQL_TYPE_STRING
            | MYSQL_TYPE_VAR_STRING
            | MYSQL_TYPE_VARCHAR
            | MYSQL_TYPE_ENUM
            | MYSQL_TYPE_SET
            | MYSQL_TYPE_TINY_BLOB
            | MYSQL_TYPE_BLOB
            | MYSQL_TYPE_MEDIUM_BLOB
            | MYSQL_TYPE_LONG_BLOB => match column.character_set() {
                _ if is_json => Self::Json,
                BINARY => Self::Bytes,
                _ => Self::Text,
            },
            other => {
                let name = format!("{other:?}").trim_start_matches("MYSQL_TYPE_").to_lowercase();
                return Err(ColumnError::UnknownType(name));
            }
        })
    }

    pub fn decode(self, value: &MySqlValue) -> Result<Value, ColumnError> {
        Ok(match (self, value) {
            // MySQL's "zero date" stands for no date.
            (_, MySqlValue::NULL | MySqlValue::Date(0, 0, 0, ..)) => Value::Null,
            (Self::Boolean, MySqlValue::Int(flag @ (0 | 1))) => Value::Bool(*flag == 1),
            (_, MySqlValue::Int(int)) => Value::Int((*int).into()),
            (_, MySqlValue::UInt(int)) => Value::Int((*int).into()),
            (_, MySqlValue::Float(number)) => float(*number),
            (_, MySqlValue::Double(number)) => float(*number),
            (_, &MySqlValue::Date(year, month, day, hour, minute, second, microseconds)) => {
                let date = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into());
                let time = date
                    .and_then(|date| {
                        date.and_hms_micro_opt(hour.into(), minute.into(), second.into(), microseconds)
                    })
                    .ok_or(ColumnError::Invalid("as a date"))?;
                if matches!(self, Self::Date) { time.date().to_string().into() } else { timestamp(time) }
            }
            (_, &MySqlValue::Time(is_negative, days, hours, minutes, seconds, microseconds)) => {
                let (sign, hours) =
                    (if is_negative { "-" } else { "" }, u64::from(days) * 24 + u64::from(hours));
                let fraction = format!(".{microseconds:06}");
                let fraction = fraction.trim_end_matches("000").trim_end_matches('.');
                format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}").into()
            }
            (Self::Bits { length: 1 }, MySqlValue::Bytes(bits)) => {
                Value::Bool(bits.iter().any(|&byte| byte != 0))
            }
            (Self::Bits { .. }, MySqlValue::Bytes(bits)) => {
                Value::Int(bits.iter().fold(0, |int, &byte| int << 8 | i128::from(byte)))
            }
            (Self::Decimal, MySqlValue::Bytes(digits)) => decimal(without_zerofill(text(digits)?))?,
            (Self::Json, MySqlValue::Bytes(bytes)) => json(bytes)?,
            (Self::Bytes, MySqlValue::Bytes(bytes)) => Value::bytes(&bytes[..]),
            (_, MySqlValue::Bytes(bytes)) => text(bytes)?.into(),
        })
    }
}

fn without_zerofill(mut digits: &str) -> &str {
    while let [b'0', b'0'..=b'9', ..] = digits.as_bytes() {
        digits = &digits[1..];
    }
    digits
}
