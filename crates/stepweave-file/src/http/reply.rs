//! Reads a reply, and decodes its body.

use std::error::Error;
use std::io;
use std::pin::pin;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Response};
use http_body::Body;
use http_body_util::BodyExt;
use mime::Mime;

use crate::json::Head;
use crate::limits::size;
use crate::value::Value;

pub(crate) struct Incoming {
    pub head: Head,
    pub body: Result<Vec<u8>, Trouble>,
}

#[derive(Clone)]
pub(crate) enum Trouble {
    /// Nothing was sent.
    Unreachable(String),
    /// The connection broke after the request may have been sent.
    Lost(String),
    /// Asking again would give the same.
    Unusable(String),
}

impl Trouble {
    pub(super) fn of(error: &(dyn Error + 'static), was_connecting: bool) -> Self {
        if was_connecting { Self::Unreachable(root_cause(error)) } else { Self::Lost(root_cause(error)) }
    }
}

pub(super) async fn receive<B>(reply: Response<B>, limit: usize) -> Incoming
where
    B: Body<Data = Bytes, Error = Box<dyn Error + Send + Sync>>,
{
    let (parts, body) = reply.into_parts();
    let head = Head { status: parts.status.as_u16(), headers: parts.headers };
    let too_large = || Trouble::Unusable(format!("is larger than the reply-size limit of {}", size(limit)));
    let declared =
        head.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if !matches!(head.status, 204 | 304) && declared.is_some_and(|length| length > limit as u64) {
        return Incoming { head, body: Err(too_large()) };
    }
    let whole = async {
        let (mut body, mut whole) = (pin!(body), Vec::new());
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(|error| unreadable(&*error))?.into_data().unwrap_or_default();
            if whole.len() + chunk.len() > limit {
                return Err(too_large());
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole)
    };
    Incoming { head, body: whole.await }
}

/// A decoder's error comes bare, while one of the connection is wrapped by the HTTP library.
fn unreadable(error: &(dyn Error + 'static)) -> Trouble {
    let bare = error.downcast_ref::<reqwest::Error>().and_then(Error::source).unwrap_or(error);
    match bare.downcast_ref::<io::Error>() {
        Some(fault) if fault.kind() != io::ErrorKind::UnexpectedEof => {
            Trouble::Unusable(format!("is not compressed as its `Content-Encoding` says: {fault}"))
        }
        _ => Trouble::Lost(root_cause(error)),
    }
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

pub(super) fn decode(headers: &HeaderMap, body: &[u8]) -> Result<Value, Trouble> {
    if let Some(coding) = compression(headers).filter(|_| !body.is_empty()) {
        return Err(Trouble::Unusable(format!(
            "is compressed as `{coding}`; only `gzip`, `deflate`, `br` and `zstd`, as asked for, are read"
        )));
    }
    let mime = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse::<Mime>().ok());
    let charset = mime
        .as_ref()
        .and_then(|mime| Encoding::for_label(mime.get_param(mime::CHARSET)?.as_str().as_bytes()));
    let (text, encoding, malformed) = charset.unwrap_or(UTF_8).decode(body);
    let is_json = mime.map(|mime| mime.subtype() == mime::JSON || mime.suffix() == Some(mime::JSON));
    match is_json {
        _ if malformed => Err(Trouble::Unusable(format!("is not {} text", encoding.name()))),
        _ if text.is_empty() => Ok(Value::Null),
        Some(true) if text.trim().is_empty() => Ok(Value::Null),
        Some(true) => {
            Value::parse(&text).map_err(|error| Trouble::Unusable(format!("is not usable JSON: {error}")))
        }
        Some(false) => Ok(text.as_ref().into()),
        None => Ok(Value::parse(&text).unwrap_or_else(|_| text.as_ref().into())),
    }
}

/// The client removes the header of what it has decompressed. Some servers put a charset or `none` there.
fn compression(headers: &HeaderMap) -> Option<&str> {
    let is_compression = |coding: &&str| {
        let coding = coding.to_ascii_lowercase();
        ["zip", "deflate", "br", "zstd", "compress", "lz", "xz", "snappy"]
            .iter()
            .any(|part| coding.contains(part))
    };
    headers.get_all(CONTENT_ENCODING).iter().filter_map(|value| value.to_str().ok()).find(is_compression)
}
