//! Turns a reply into a step's value, or into an error that says whether a write may have been applied.

use std::error::Error;
use std::sync::Arc;

use http::HeaderMap;
use prost_reflect::MessageDescriptor;
use stepweave_expr::Value;

use super::code::{ABORTED, RESOURCE_EXHAUSTED};
use super::reply::{Content, Details, ERROR_FIELDS, GrpcReply, Status};
use super::{GrpcCall, details, message, span};
use crate::connector::{Attempt, CallError, ErrorClass, Rejection, Role, TransportError};
use crate::json::{Detail, Head, Json};
use crate::protocols::http::{classify_status, status_line};

pub(super) fn interpret(
    call: &GrpcCall,
    reply: &mut GrpcReply,
    attempt: &Attempt<'_>,
) -> Result<Json, Box<CallError>> {
    let GrpcReply { metadata, content, .. } = reply;
    let output = call.method().output();
    let unusable = |error: TransportError| Box::new(CallError::from(error));
    let limit = attempt.scope.limits().reply_size;
    let value = match content.clone() {
        Content::Failed(status) => return failed(call, status, metadata.clone(), attempt),
        Content::Unusable(error) => return Err(unusable(error)),
        Content::Message(bytes) => {
            message::decode(output, bytes, None, limit).map_err(|error| error.to_string())
        }
        Content::Mocked(value) => {
            mocked_value(&output, value, limit).map_err(|error| format!("its mock cannot give: {error}"))
        }
    };
    span::record_code(0);
    let value = match value {
        Ok(value) => value,
        // Nothing reads an undo's value.
        Err(_) if attempt.role == Role::Undo && call.fail_when.is_none() => Value::Null,
        Err(complaint) => return Err(unusable(TransportError::Unusable(complaint))),
    };

    let Json { value, hold, .. } = Json::kept(value);

    let rejection = call.fail_when.as_ref().map(|rule| rule.apply(&value, attempt.scope));
    let status = match rejection.transpose().map_err(unusable)?.flatten() {
        None => 200,
        Some(Rejection { status, .. }) if call.accept_status.contains(&status) => status,
        Some(Rejection { status, message }) => {
            let description = format!("answered OK, which `fail_when` counts as {}", status_line(status));
            return Err(Box::new(CallError {
                head: Some(Head::new(status, std::mem::take(metadata))),
                body: Some(value),
                hold,
                quote: message,
                meant_for_caller: call.pass_status.contains(&status),
                ..CallError::new(classify_status(status, attempt), description)
            }));
        }
    };
    Ok(Json { head: Some(Arc::new(Head::new(status, std::mem::take(metadata)))), hold, ..value.into() })
}

/// What a mock's reply would be if a server had sent it.
fn mocked_value(output: &MessageDescriptor, value: Value, limit: usize) -> Result<Value, Box<dyn Error>> {
    let value = if value.is_null() { Value::object::<&str>([]) } else { value };
    let message = message::from_value(output, &value).map_err(|mismatch| mismatch.within("reply"))?;
    Ok(message::to_value(&message, limit)?)
}

fn failed(
    call: &GrpcCall,
    status: Status,
    metadata: HeaderMap,
    attempt: &Attempt<'_>,
) -> Result<Json, Box<CallError>> {
    let Status { code, message, details, pushback, forbids_retry } = status;
    span::record_code(code.number);
    let details = match details {
        Details::Encoded(bytes) => {
            details::decode(bytes, call.method().parent_pool(), attempt.scope.limits().reply_size)
        }
        Details::Mocked(details) => details,
    };
    let retry_after = pushback.or_else(|| details::retry_delay(&details));
    let body =
        Value::object(ERROR_FIELDS.into_iter().zip([code.name.into(), message.as_str().into(), details]));
    let head =
        Head { headers: metadata, ..Head::with_detail(code.status, Some(Detail::Code(code.name.into()))) };
    if call.accepts(code) {
        return Ok(Json { head: Some(Arc::new(head)), ..body.into() });
    }
    let class = match code {
        _ if forbids_retry && code.class == ErrorClass::UnknownOutcome => ErrorClass::PermanentUnknownOutcome,
        // A server that names a pause has turned the call away.
        RESOURCE_EXHAUSTED if retry_after.is_some() => ErrorClass::NoEffect,
        // The conflict may be with the earlier attempt, which is still being handled.
        ABORTED if !forbids_retry => classify_status(code.status, attempt),
        _ => code.class,
    };
    Err(Box::new(CallError {
        head: Some(head),
        body: Some(body),
        quote: Some(message),
        retry_after,
        meant_for_caller: call.pass_status.contains(&code.status),
        ..CallError::new(class, format!("answered {}", code.name))
    }))
}
