//! Requests and replies as flow tests see them.

use stepweave_expr::Value;

use super::error::{DatabaseError, SqlError};
use super::interpret::is_transient_status;
use super::query::{QueryResult, Returned, SqlReply, SqlRequest};
use crate::connector::MockReply;

pub(super) const FIELDS: &[&str] = &["sql", "params"];

/// The standard's SQLSTATE for an error of no particular kind.
const GENERAL_ERROR: &str = "HY000";

/// `params` lists the values of all the statements.
pub(super) fn request(request: &SqlRequest) -> Value {
    Value::object([
        ("sql", request.query.text().into()),
        ("params", Value::list(request.values.iter().flatten().cloned())),
    ])
}

pub(super) fn reply(MockReply { status, code, count, body, .. }: MockReply) -> SqlReply {
    let status = status.filter(|&status| status >= 400);
    if status.is_some() || code.is_some() {
        let message = match body.field("message").unwrap_or(&body) {
            Value::Null => "its mock says so".into(),
            message => message.to_text(),
        };
        let mut error = DatabaseError::new(code.as_deref().unwrap_or(GENERAL_ERROR), &message);
        if let Some(status) = status {
            error.status = status;
            error.is_transient |= code.is_none() && is_transient_status(status);
        }
        let details = ["detail", "constraint", "number"].map(|name| (name, body.field(name).cloned().into()));
        error.details = details.into();
        return Err(SqlError::from(error).into());
    }
    let returned = match body {
        Value::Null => None,
        Value::List(ref rows) => Some(Returned { count: rows.len() as u64, rows: body }),
        row => Some(Returned { count: 1, rows: Value::list([row]) }),
    };
    let changed = count.or(returned.as_ref().map(|returned| returned.count)).unwrap_or(1);
    Ok(QueryResult { returned, changed: vec![changed] })
}
