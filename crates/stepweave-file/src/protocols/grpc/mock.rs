//! Requests and replies as flow tests see them.

use stepweave_expr::{Value, suggest};

use super::code::{CODES, Code};
use super::method_name;
use super::reply::{Content, Details, GrpcReply, Status};
use super::request::GrpcRequest;
use crate::connector::{MockReply, TransportError};
use crate::headers::headers_value;

pub(super) const FIELDS: &[&str] = &["method", "headers", "body"];

pub(super) fn request(request: &GrpcRequest) -> Value {
    Value::object([
        ("method", method_name(&request.method).into()),
        ("headers", headers_value(Some(&request.metadata))),
        ("body", request.body.clone()),
    ])
}

pub(super) fn reply(MockReply { status, code, headers, body, .. }: MockReply) -> GrpcReply {
    let content = match (code.as_deref(), status) {
        (Some("OK"), _) | (None, None | Some(..300)) => Content::Mocked(body),
        (None, Some(status)) => failed(Code::nearest(status), &body),
        (Some(name), _) => match CODES.into_iter().find(|code| code.name == name) {
            Some(code) => failed(code, &body),
            None => {
                let help = suggest(name, CODES.map(|code| code.name));
                Content::Unusable(TransportError::Unusable(format!(
                    "its mock cannot give: no code is `{name}`; {help}"
                )))
            }
        },
    };
    GrpcReply { metadata: headers, content }
}

/// The mock's `reply` is the message, or an object with a `message` and `details`.
fn failed(code: Code, body: &Value) -> Content {
    let message = match body {
        Value::Object(_) => body.field("message"),
        _ => Some(body).filter(|body| !body.is_null()),
    };
    let mut status =
        Status::new(code, message.map(|message| message.to_text().into_owned()).unwrap_or_default());
    if let Some(details) = body.field("details") {
        status.details = Details::Mocked(details.clone());
    }
    Content::Failed(status)
}
