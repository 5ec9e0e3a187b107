//! Turns a transaction's result into a step's value, or into an error that says whether it may have been applied.

use std::sync::Arc;

use stepweave::unstable::memory::MemoryError;
use stepweave_expr::Value;

use super::SqlCall;
use super::error::{SqlError, SqlFailure};
use super::query::{Rows, SqlReply};
use crate::connector::{Attempt, CallError, ErrorClass};
use crate::json::{Detail, Head, Json};
use crate::memory::keep_shared;

/// The standard's SQLSTATEs for "no data" and "cardinality violation".
const NO_ROW: &str = "02000";
const TOO_MANY_ROWS: &str = "21000";

pub(super) fn interpret(
    call: &SqlCall,
    reply: &SqlReply,
    attempt: &Attempt<'_>,
) -> Result<Json, Box<CallError>> {
    let result = reply.as_ref().map_err(|failure| call_error(call, failure.clone()))?;
    let mut value = call.query.judge(result, attempt).map_err(|error| call_error(call, error.into()))?;
    // A single row outlives the list that it was taken from.
    let hold = if call.query.rows == Rows::All { None } else { keep_shared(&mut value) };
    let count = if attempt.is_write() { result.changed.iter().sum() } else { 0 };
    let head = Head::with_detail(200, Some(Detail::Count(count)));
    Ok(Json { head: Some(Arc::new(head)), hold, ..value.into() })
}

fn call_error(call: &SqlCall, SqlFailure { error, progress }: SqlFailure) -> Box<CallError> {
    let class = match (progress.may_have_committed, is_transient(&error)) {
        (may_be_applied, _) if matches!(error, SqlError::TimedOut) => ErrorClass::Timeout { may_be_applied },
        (false, true) if matches!(error, SqlError::Memory(_) | SqlError::NoDescriptor) => {
            ErrorClass::Rejected
        }
        (false, true) => ErrorClass::NoEffect,
        (false, false) => ErrorClass::Refused,
        (true, true) => ErrorClass::UnknownOutcome,
        (true, false) => ErrorClass::PermanentUnknownOutcome,
    };
    let mut description = match progress.statement.filter(|_| call.query.statements.len() > 1) {
        Some(index) => format!("(statement {}) {error}", index + 1),
        None => error.to_string(),
    };
    if progress.may_have_committed {
        description.insert_str(0, "may have been committed, but ");
    }
    let mut failed = CallError::new(class, description);

    let (status, code, body) = match error {
        SqlError::Database(error) => {
            failed.quote = Some(String::new());
            // A detail may quote other rows, which are not for a server's caller.
            let is_passed_on = call.pass_status.contains(&error.status);
            let details = error.details.into_iter().map(|(name, value)| {
                (name, if is_passed_on && name == "detail" { Value::Null } else { value })
            });
            let fields = std::iter::once(("message", error.message.into())).chain(details);
            (error.status, Some(error.code), Value::object(fields))
        }
        SqlError::NotOneRow(count) => {
            failed.quote = Some(String::new());
            let (status, code, message) = match count {
                0 => (404, NO_ROW, "not found"),
                _ => (409, TOO_MANY_ROWS, "more than one was found"),
            };
            (status, Some(code.into()), Value::object([("message", message.into())]))
        }
        SqlError::Rejected { status, message, value } => {
            failed.quote = message;
            (status, None, value)
        }
        _ => return Box::new(failed),
    };
    Box::new(CallError {
        head: Some(Head::with_detail(status, code.map(Detail::Code))),
        body: Some(body),
        meant_for_caller: call.pass_status.contains(&status),
        ..failed
    })
}

fn is_transient(error: &SqlError) -> bool {
    match error {
        SqlError::Unreachable(_) | SqlError::Lost(_) | SqlError::TimedOut | SqlError::NoDescriptor => true,
        SqlError::Memory(error) => matches!(error, MemoryError::Busy { .. }),
        SqlError::Database(error) => error.is_transient,
        SqlError::Rejected { status, .. } => is_transient_status(*status),
        SqlError::TooLarge(_) | SqlError::Column { .. } | SqlError::Unusable(_) => false,
        SqlError::Irreversible | SqlError::NotOneRow(_) => false,
    }
}

/// Whether an HTTP call with this status would be retried.
pub(super) fn is_transient_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500 | 502..)
}
