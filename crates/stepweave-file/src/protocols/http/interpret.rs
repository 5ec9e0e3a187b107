//! Says whether a reply is a success, whether to retry, and whether the write may have been applied.

use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode};
use stepweave_expr::{Lookup, Value};

use super::HttpCall;
use super::decode::decode;
use super::reply::{HttpReply, ReplyBody};
use super::request::HttpRequest;
use crate::connector::{Attempt, CallError, ErrorClass, Rejection, Role, TransportError};
use crate::headers::{MediaType, retry_after};
use crate::json::{Head, Json};

/// A message shows far less. The rest lets a secret that begins in what is shown be found and masked.
const MOST_QUOTED_BYTES: usize = 64 << 10;

pub(super) fn interpret(
    call: &HttpCall,
    request: &HttpRequest,
    reply: &mut HttpReply,
    attempt: &Attempt<'_>,
) -> Result<Json, Box<CallError>> {
    let HttpReply { head, body, .. } = reply;
    let is_accepted = |status| call.accept_status.contains(&status);
    let is_2xx = (200..300).contains(&head.status);
    // Nothing reads an undo's value, and an accepted status says all that matters.
    let needs_body =
        is_2xx && !is_accepted(head.status) && (attempt.role == Role::Work || call.fail_when.is_some());
    let is_version_1 = attempt.scope.is_version_1();
    let decoded = match &*body {
        Ok(ReplyBody::Json(value)) => Ok(value.clone()),
        // `read_as` describes what the call asks for, and an error page is something else.
        Ok(bytes) => decode(head, bytes, call.read_as.filter(|_| is_2xx), is_version_1),
        Err(error) => Err(error.clone()),
    };
    let value = match (decoded, &*body) {
        (Ok(value), _) => value,
        (Err(error @ TransportError::Rejected(_)), _) => return Err(Box::new(error.into())),
        (Err(error), _) if needs_body => return Err(unusable(error, take(head))),
        (Err(_), Ok(bytes)) if is_version_1 || str::from_utf8(bytes).is_ok() => {
            String::from_utf8_lossy(bytes).as_ref().into()
        }
        (Err(_), Ok(bytes)) => Value::bytes(&bytes[..]),
        (Err(_), Err(_)) => Value::Null,
    };
    let Json { value, hold, .. } = Json::kept(value);
    let failed = |head: Head, description, body: Value, quote: Option<String>| {
        let quote = quote.or_else(|| quote_bytes(&head, &body));
        Box::new(CallError {
            class: classify(head.status, &call.method, attempt),
            description,
            body: Some(body),
            hold: hold.clone(),
            quote,
            retry_after: retry_after(&head.headers),
            meant_for_caller: call.pass_status.contains(&head.status),
            head: Some(head),
        })
    };
    if !is_2xx && !is_accepted(head.status) {
        let note = if (300..400).contains(&head.status) { " (redirects are not followed)" } else { "" };
        let description = format!("answered {}{note}", status_line(head.status));
        return Err(failed(take(head), description, value, None));
    }
    if let Some(rule) = &call.fail_when {
        match rule.apply(&value, attempt.scope) {
            Ok(None) => {}
            Ok(Some(Rejection { status, .. })) if is_accepted(status) => head.status = status,
            Ok(Some(Rejection { status, message })) => {
                let description =
                    format!("answered {}, which `fail_when` counts as {}", head.status, status_line(status));
                return Err(failed(Head { status, ..take(head) }, description, value, message));
            }
            // A service's rule reads the service's usual body, which these replies cannot have.
            Err(_) if rule.is_default && (head.status == 204 || matches!(value, Value::Bytes(_))) => {}
            Err(error) => return Err(unusable(error, take(head))),
        }
    }
    if call.link.is_some() {
        head.path = Some(request.url.path().into());
    }
    Ok(Json { head: Some(Arc::new(take(head))), hold, ..value.into() })
}

/// Moves the head out of a reply, which then cannot be interpreted again.
fn take(head: &mut Head) -> Head {
    std::mem::replace(head, Head::new(head.status, HeaderMap::new()))
}

pub(super) fn without_body(reply: &HttpReply) -> Option<HttpReply> {
    let unread = TransportError::Unusable("could not be read".into());
    (reply.head.status >= 300).then(|| HttpReply { head: reply.head.clone(), body: Err(unread) })
}

/// What a message shows of a body that is bytes, whose base64 would say nothing.
fn quote_bytes(head: &Head, body: &Value) -> Option<String> {
    let Value::Bytes(bytes) = body else { return None };
    let is_text = MediaType::of(&head.headers).is_some_and(|media_type| media_type.is_text());
    Some(if is_text || str::from_utf8(bytes).is_ok() {
        String::from_utf8_lossy(&bytes[..bytes.len().min(MOST_QUOTED_BYTES)]).into_owned()
    } else {
        format!("({} bytes)", bytes.len())
    })
}

fn unusable(error: TransportError, head: Head) -> Box<CallError> {
    Box::new(CallError { head: Some(head), ..error.into() })
}

fn classify(status: u16, method: &Method, attempt: &Attempt<'_>) -> ErrorClass {
    match status {
        404 | 410 if attempt.role == Role::Undo && method == Method::DELETE => ErrorClass::NothingToUndo,
        // 307 and 308 ask for the same request elsewhere. Other redirects are also how a form answers a write that
        // has succeeded.
        307 | 308 => ErrorClass::Refused,
        300..400 if attempt.is_write() => ErrorClass::PermanentUnknownOutcome,
        _ => classify_status(status, attempt),
    }
}

/// What a status from 400 up means, whatever the request was.
pub(crate) fn classify_status(status: u16, attempt: &Attempt<'_>) -> ErrorClass {
    match status {
        408 | 429 => ErrorClass::NoEffect,
        // A backend answers 409 while it is still handling the earlier attempt with this key.
        409 if attempt.cx.follows_unknown_outcome() && attempt.is_write() => ErrorClass::UnknownOutcome,
        501 => ErrorClass::PermanentUnknownOutcome,
        // This includes 503, which a backend may answer after it has applied the write.
        500.. => ErrorClass::UnknownOutcome,
        _ => ErrorClass::Refused,
    }
}

pub(crate) fn status_line(status: u16) -> String {
    match StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()) {
        Some(reason) => format!("{status} {reason}"),
        None => status.to_string(),
    }
}
