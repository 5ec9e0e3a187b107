//! What a server answered, and how that is read from an HTTP/2 reply.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode;
use stepweave_expr::Value;

use super::code::Code;
use super::message::decode_base64;
use crate::connector::TransportError;
use crate::json::Head;
use crate::protocols::http::{HttpReply, Intake, ReplyBody, decompress};

/// The fields of `error.body`.
pub(super) const ERROR_FIELDS: [&str; 3] = ["code", "message", "details"];

pub(crate) struct GrpcReply {
    /// The reply's headers and its trailers, without gRPC's own.
    pub(super) metadata: HeaderMap,
    pub(super) content: Content,
}

#[derive(Clone)]
pub(super) enum Content {
    Message(Bytes),
    /// A flow test's reply, which has yet to be checked against the method's.
    Mocked(Value),
    Failed(Status),
    Unusable(TransportError),
}

/// A status other than `OK`.
#[derive(Clone)]
pub(super) struct Status {
    pub code: Code,
    pub message: String,
    pub details: Details,
    /// The pause that the server asks for before another attempt.
    pub pushback: Option<Duration>,
    /// Whether the server asks for no further attempt, with a pushback that is negative or no number.
    pub forbids_retry: bool,
}

#[derive(Clone)]
pub(super) enum Details {
    /// A `google.rpc.Status`, which is empty if the server sent none.
    Encoded(Bytes),
    Mocked(Value),
}

impl Status {
    pub fn new(code: Code, message: String) -> Self {
        Self { code, message, details: Details::Encoded(Bytes::new()), pushback: None, forbids_retry: false }
    }
}

/// Reads a reply whose trailers have been appended to its headers.
pub(super) async fn read(reply: HttpReply, intake: Intake<'_>) -> Result<GrpcReply, TransportError> {
    let HttpReply { head: Head { status, headers, .. }, body } = reply;
    let content = match last(&headers, "grpc-status").map(Code::parse) {
        Some(Some(code)) => Content::Failed(read_status(code, &headers)),
        Some(None) => Content::Message(message(body?, headers.get("grpc-encoding"), intake).await?),
        None => {
            if status == 200 {
                body?;
            }
            let message = format!("the reply is HTTP's {status}, and has no gRPC status");
            Content::Failed(Status::new(Code::of_http_reply(status), message))
        }
    };
    // `grpc-message` may quote a secret, and only the error's message and body are masked.
    let metadata = headers.iter().filter(|(name, _)| !name.as_str().starts_with("grpc-"));
    Ok(GrpcReply { metadata: metadata.map(|(name, value)| (name.clone(), value.clone())).collect(), content })
}

fn last<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a [u8]> {
    headers.get_all(name).iter().next_back().map(HeaderValue::as_bytes)
}

fn read_status(code: Code, headers: &HeaderMap) -> Status {
    let message = percent_decode(last(headers, "grpc-message").unwrap_or_default()).decode_utf8_lossy();
    let details = last(headers, "grpc-status-details-bin").and_then(decode_base64).unwrap_or_default();
    let pushback = last(headers, "grpc-retry-pushback-ms");
    let millis = pushback.and_then(|text| str::from_utf8(text).ok()?.parse::<u32>().ok());
    Status {
        code,
        message: message.into_owned(),
        details: Details::Encoded(details.into()),
        pushback: millis.map(|millis| Duration::from_millis(millis.into())),
        forbids_retry: pushback.is_some() && millis.is_none(),
    }
}

/// Takes the one message out of a body. It follows a byte that says whether it is compressed, and its length.
async fn message(
    body: ReplyBody,
    encoding: Option<&HeaderValue>,
    intake: Intake<'_>,
) -> Result<Bytes, TransportError> {
    let unusable = |what: &str| Err(TransportError::Unusable(what.into()));
    let Some((&[is_compressed, ref length @ ..], message)) = body.split_first_chunk::<5>() else {
        return unusable("has the status OK, but no message");
    };
    let length = u32::from_be_bytes(*length) as usize;
    if message.len() < length {
        return unusable("has the status OK, but only a part of its message");
    } else if message.len() > length {
        return unusable("has more than one message");
    }
    let message = Bytes::from_owner(body).slice(5..);
    if is_compressed == 0 {
        return Ok(message);
    }
    let headers = encoding.map(|encoding| (CONTENT_ENCODING, encoding.clone())).into_iter().collect();
    let compressed = HttpReply { head: Head::new(200, headers), body: Ok(ReplyBody::Small(message)) };
    let plain = decompress(compressed, intake, None).await;
    // Decompressing removes the header.
    if encoding.is_none() || plain.head.headers.contains_key(CONTENT_ENCODING) {
        return unusable("is compressed in an unknown way");
    }
    plain.body.map(Bytes::from_owner)
}
