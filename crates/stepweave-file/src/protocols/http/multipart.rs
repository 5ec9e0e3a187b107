//! Writes `multipart/form-data`, as RFC 7578 has it.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::HeaderValue;
use stepweave_expr::{Budget, EvalError, Lookup, Value};

use super::form::for_each_field;
use crate::headers::{Charset, MediaType, encode_text};

const FILE_FIELDS: [&str; 3] = ["content", "filename", "type"];

pub(super) struct Multipart {
    pub content_type: HeaderValue,
    pub body: Vec<u8>,
}

/// Writes the fields of `object`. `declared` is the `Content-Type` that the file gives, which gets the boundary.
pub(super) fn encode_multipart(
    object: &Value,
    declared: Option<&MediaType<'_>>,
    scope: &dyn Lookup,
) -> Result<Multipart, EvalError> {
    let charset = Charset::of(declared)?;
    let mut budget = Budget::new(scope.eval_limits());
    let mut parts = Vec::new();
    for_each_field(object, "multipart", is_file, scope, &mut |name, value| {
        let Some(part) = part(name, value, charset)? else { return Ok(()) };
        budget.reserve_bytes(part.len())?;
        parts.push(part);
        Ok(())
    })?;
    let boundary = boundary(&parts);
    let mut body = Vec::new();
    for part in parts {
        for piece in [b"--", boundary.as_bytes(), b"\r\n", &part, b"\r\n"] {
            body.extend_from_slice(piece);
        }
    }
    body.extend_from_slice(format!("--{boundary}--\r\n").as_bytes());

    let mut content_type = vec![declared.map_or("multipart/form-data", |declared| &declared.essence)];
    let is_boundary = |parameter: &str| parameter.to_ascii_lowercase().starts_with("boundary");
    content_type.extend(declared.into_iter().flat_map(MediaType::parameters).filter(|own| !is_boundary(own)));
    let content_type = format!("{}; boundary={boundary}", content_type.join("; "));
    let content_type = HeaderValue::try_from(content_type).expect("its parts are those of a header");
    Ok(Multipart { content_type, body })
}

/// Tells a file from an object that happens to have a `content`, such as a comment with its author.
fn is_file(value: &Value) -> bool {
    let (Value::Object(fields), Some(content)) = (value, value.field("content")) else { return false };
    matches!(content, Value::Bytes(_))
        || fields.contains_key("filename")
        || fields.keys().all(|key| FILE_FIELDS.contains(&&**key))
}

/// One part's headers and content. A file whose content is null is left out, as any null is.
fn part(name: &str, value: &Value, charset: Charset) -> Result<Option<Vec<u8>>, EvalError> {
    if let Value::Object(fields) = value
        && let Some(unknown) = fields.keys().find(|key| !FILE_FIELDS.contains(&&***key))
    {
        return Err(EvalError::new(format!(
            "the file `{name}` has the field `{unknown}`, but a file has only `content`, `filename` and `type`"
        )));
    }
    let content = value.field("content").unwrap_or(value);
    let text_of = |field| value.field(field).filter(|text| !text.is_null()).map(Value::to_text);
    let (mut filename, mut content_type) = (text_of("filename"), text_of("type"));
    let default_type = match content {
        Value::Null => return Ok(None),
        Value::Bytes(_) => {
            // Servers decode a part with no file name as text.
            filename.get_or_insert(name.into());
            Some("application/octet-stream")
        }
        Value::List(_) | Value::Object(_) => Some("application/json"),
        _ => filename.as_ref().map(|_| "text/plain"),
    };
    content_type = content_type.or(default_type.map(Into::into));

    let mut head = format!("Content-Disposition: form-data; name={}", quoted(name));
    if let Some(filename) = &filename {
        head += &format!("; filename={}", quoted(filename));
    }
    if let Some(content_type) = &content_type {
        if content_type.contains(char::is_control) {
            return Err(EvalError::new(format!(
                "the `type` of the file `{name}` holds a line break or another control character"
            )));
        }
        head += &format!("\r\nContent-Type: {content_type}");
    }
    head += "\r\n\r\n";
    let mut part = charset.encode(&head)?.into_owned();
    match (content, content_type.as_deref().and_then(MediaType::parse)) {
        (Value::Bytes(bytes), _) => part.extend_from_slice(bytes),
        (_, Some(media_type)) => part.extend(encode_text(content.to_text().into_owned(), &media_type)?),
        (_, None) => part.extend_from_slice(&charset.encode(&content.to_text())?),
    }
    Ok(Some(part))
}

/// Quotes a name as browsers do. A backslash is doubled, since many parsers would let it escape the closing quote.
fn quoted(name: &str) -> String {
    let escaped = name.replace('\\', "\\\\").replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
    format!("\"{escaped}\"")
}

/// A boundary that is in no part. It follows from the parts, so that a retry sends the very same body under its key.
fn boundary(parts: &[Vec<u8>]) -> String {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    loop {
        let boundary = format!("stepweave-{:016x}", hasher.finish());
        let pattern = regex::bytes::Regex::new(&boundary).expect("a boundary has no special character");
        if !parts.iter().any(|part| pattern.is_match(part)) {
            return boundary;
        }
        hasher.write_u8(0);
    }
}
