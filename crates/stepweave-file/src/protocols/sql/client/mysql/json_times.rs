//! Keeps the instant of the times in the document of a `json_table`.
//!
//! MariaDB reads `09:00:00+02:00` there as nine o'clock in UTC, and only warns. MySQL applies the offset.

use std::borrow::Cow;

use chrono::SecondsFormat;
use mysql_async::prelude::Queryable;
use stepweave_expr::Value;

use super::encode::{has_offset, time};
use super::error::sql_error;
use super::session::Session;
use crate::protocols::sql::error::SqlError;
use crate::protocols::sql::statement::Statement;

/// MySQL skips the comment.
const IS_MARIADB: &str = "SELECT 0 /*M! + 1 */";

/// The values to bind. For MariaDB, the times that a `json_table` will read are moved to UTC.
pub(super) async fn with_times_in_utc<'a>(
    session: &mut Session,
    statement: &Statement,
    values: &'a [Value],
) -> Result<Cow<'a, [Value]>, SqlError> {
    let mut moved = Cow::Borrowed(values);
    let parameters = statement.parameters.iter().enumerate();
    for (index, parameter) in parameters.filter(|(_, parameter)| !parameter.time_fields.is_empty()) {
        let document = match &values[index] {
            Value::Text(json) => Value::parse(json).unwrap_or_default(),
            document => document.clone(),
        };
        if let Some(document) = in_utc(&document, "", &parameter.time_fields) {
            moved.to_mut()[index] = document;
        }
    }
    if matches!(moved, Cow::Owned(_))
        && session.connection.query_first(IS_MARIADB).await.map_err(sql_error)? == Some(1_u8)
    {
        return Ok(moved);
    }
    Ok(Cow::Borrowed(values))
}

/// `name` is that of the nearest field that holds `value`. Gives `None` if there is nothing to change.
fn in_utc(value: &Value, name: &str, time_fields: &[String]) -> Option<Value> {
    match value {
        Value::List(items) => {
            let moved = Vec::from_iter(items.iter().map(|item| in_utc(item, name, time_fields)));
            moved.iter().any(Option::is_some).then(|| {
                Value::list(
                    items.iter().zip(moved).map(|(item, moved)| moved.unwrap_or_else(|| item.clone())),
                )
            })
        }
        Value::Object(fields) => {
            let moved = Vec::from_iter(fields.iter().map(|(name, field)| in_utc(field, name, time_fields)));
            moved.iter().any(Option::is_some).then(|| {
                let pairs = fields.iter().zip(moved);
                Value::object(
                    pairs.map(|((name, field), moved)| (&**name, moved.unwrap_or_else(|| field.clone()))),
                )
            })
        }
        _ if has_offset(value) && time_fields.contains(&name.to_lowercase()) => {
            Some(time(value)?.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true).into())
        }
        _ => None,
    }
}
