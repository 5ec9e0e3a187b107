//! Turns a reply's body into a value: JSON, text or bytes.

use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use stepweave_expr::{Value, checkpoint_bytes, reserve_memory};

use crate::connector::TransportError;
use crate::headers::{Format, MediaType, ReadAs, decode_text};
use crate::json::Head;

/// Decodes a body as `read_as` says, or else by its `Content-Type`. A body with neither is JSON if it parses as JSON.
///
/// Bytes are never a value in a run that version 1 stored.
pub(super) fn decode(
    head: &Head,
    body: &[u8],
    read_as: Option<ReadAs>,
    is_version_1: bool,
) -> Result<Value, TransportError> {
    checkpoint_bytes(body.len());
    reserve_memory(body.len());
    if let Some(coding) = compression(&head.headers).filter(|_| !body.is_empty()) {
        return Err(TransportError::Unusable(format!(
            "is compressed as `{coding}`; only `gzip`, `deflate`, `br` and `zstd`, as asked for, are read"
        )));
    }
    let media_type = MediaType::of(&head.headers);
    // An empty 200 of a binary type is an empty file. With any other status, it is the lack of a body.
    let is_file =
        |media_type: &MediaType<'_>| media_type.is_binary() && (head.status == 200 || !body.is_empty());
    let read_as = read_as.or(match &media_type {
        Some(media_type) if media_type.is_json() => Some(ReadAs::Json),
        Some(media_type) if !is_version_1 && is_file(media_type) => Some(ReadAs::Bytes),
        _ => None,
    });
    if read_as == Some(ReadAs::Bytes) {
        return Ok(Value::bytes(body));
    }
    let wanted = read_as.or(is_version_1.then_some(ReadAs::Text));
    let text = match decode_text(media_type.as_ref(), body, wanted) {
        Ok(text) => text,
        Err(encoding) if wanted.is_some() => {
            return Err(TransportError::Unusable(format!("is not {} text", encoding.name())));
        }
        Err(_) => return Ok(Value::bytes(body)),
    };
    match read_as {
        Some(ReadAs::Json) if text.trim().is_empty() => Ok(Value::Null),
        Some(ReadAs::Json) => Value::parse(&text)
            .map_err(|error| TransportError::Unusable(format!("is not usable JSON: {error}"))),
        None if text.is_empty() && (is_version_1 || !has_no_lines(head, media_type.as_ref())) => {
            Ok(Value::Null)
        }
        None if media_type.is_none() => Ok(Value::parse(&text).unwrap_or_else(|_| text.as_ref().into())),
        _ => Ok(text.as_ref().into()),
    }
}

/// Whether an empty body is JSON Lines with no rows, and not the lack of a body.
fn has_no_lines(head: &Head, media_type: Option<&MediaType<'_>>) -> bool {
    head.status == 200
        && media_type.is_some_and(|media_type| Format::of(&media_type.essence).is_json_or_lines())
}

/// Finds a compression that is still on the body, since the client removes the header of what it decompresses.
/// Other values do not count: some servers put a charset or `none` there.
fn compression(headers: &HeaderMap) -> Option<&str> {
    let is_compression = |coding: &&str| {
        let coding = coding.to_ascii_lowercase();
        ["zip", "deflate", "br", "zstd", "compress", "lz", "xz", "snappy"]
            .iter()
            .any(|part| coding.contains(part))
    };
    headers.get_all(CONTENT_ENCODING).iter().filter_map(|value| value.to_str().ok()).find(is_compression)
}
