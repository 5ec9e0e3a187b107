//! Reads the fields of a form, URL-encoded or multipart.

use std::convert::Infallible;

use bytes::Bytes;
use encoding_rs::Encoding;
use futures_util::{FutureExt, stream};
use indexmap::IndexMap;
use percent_encoding::percent_decode;
use stepweave_expr::Value;

use super::body::BodyError;
use crate::headers::{Disposition, MediaType, decode_text};

/// A field costs far more memory than the two bytes that it takes to send one.
const MAX_FIELDS: usize = 10_000;

pub(crate) struct Field {
    pub name: String,
    pub value: FieldValue,
    /// The bytes that were sent, if the field is a part of a multipart form.
    pub content: Option<Bytes>,
}

pub(crate) enum FieldValue {
    Text(String),
    File { filename: Option<String>, media_type: Option<String> },
}

pub(super) fn url_encoded(encoding: &'static Encoding, body: &[u8]) -> Result<Vec<Field>, BodyError> {
    let decode = |part: &[u8]| {
        let spaced = Vec::from_iter(part.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }));
        let bytes = Vec::from_iter(percent_decode(&spaced));
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes);
        text.map(String::from).ok_or(BodyError::NotText(encoding.name()))
    };
    let mut fields = Vec::new();
    // A form that was saved as a file ends in a line break.
    for pair in body.trim_ascii_end().split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()) {
        let mut parts = pair.splitn(2, |&byte| byte == b'=');
        let name = decode(parts.next().unwrap_or_default())?;
        let value = FieldValue::Text(decode(parts.next().unwrap_or_default())?);
        add(&mut fields, Field { name, value, content: None })?;
    }
    Ok(fields)
}

pub(super) fn multipart(media_type: &MediaType<'_>, body: &[u8]) -> Result<Vec<Field>, BodyError> {
    let whole = stream::iter([Ok::<_, Infallible>(Bytes::copy_from_slice(body))]);
    let mut parts =
        multer::Multipart::new(whole, media_type.parameter("boundary").ok_or(multer::Error::NoBoundary)?);
    let read = async {
        let mut fields = Vec::new();
        while let Some(part) = parts.next_field().await? {
            let Disposition { name, filename } = Disposition::of(part.headers());
            let media_type = part.content_type().map(ToString::to_string);
            let content = part.bytes().await?;
            let text = if filename.is_none() { text_of_part(media_type.as_deref(), &content) } else { None };
            let value = match text {
                Some(text) => FieldValue::Text(text),
                // A browser sends this for a file input in which no file was chosen.
                None if filename.as_deref() == Some("") && content.is_empty() => continue,
                None => FieldValue::File { filename, media_type },
            };
            add(&mut fields, Field { name: name.unwrap_or_default(), value, content: Some(content) })?;
        }
        Ok(fields)
    };
    // The whole body is there, so the parser waits only if some of it is missing.
    read.now_or_never().unwrap_or(Err(multer::Error::IncompleteStream.into()))
}

/// Only the part's own type says what its encoding is. An XML declaration does not, since it may have been pasted into a box.
fn text_of_part(media_type: Option<&str>, content: &[u8]) -> Option<String> {
    let has_charset = |media_type: &MediaType<'_>| {
        media_type.charset().is_some_and(|label| Encoding::for_label(label.as_bytes()).is_some())
    };
    match media_type.and_then(MediaType::parse) {
        Some(known) if known.is_binary() => None,
        Some(known) if has_charset(&known) => decode_text(Some(&known), content, None).ok().map(String::from),
        _ => str::from_utf8(content).ok().map(String::from),
    }
}

fn add(fields: &mut Vec<Field>, field: Field) -> Result<(), BodyError> {
    if fields.len() == MAX_FIELDS {
        return Err(BodyError::TooManyFields(MAX_FIELDS));
    }
    fields.push(field);
    Ok(())
}

/// An object in which a repeated name has a list. A file has the shape that a step's `multipart` takes.
pub(super) fn to_value(fields: Vec<Field>) -> Value {
    let mut by_name = IndexMap::<_, Vec<_>>::new();
    for Field { name, value, content } in fields {
        by_name.entry(name).or_default().push(match value {
            FieldValue::Text(text) => text.into(),
            FieldValue::File { filename, media_type } => Value::object([
                ("content", Value::bytes(&*content.unwrap_or_default())),
                ("filename", filename.into()),
                ("type", media_type.into()),
            ]),
        });
    }
    Value::object(by_name.into_iter().map(|(name, values)| match <[Value; 1]>::try_from(values) {
        Ok([only]) => (name, only),
        Err(several) => (name, Value::list(several)),
    }))
}
