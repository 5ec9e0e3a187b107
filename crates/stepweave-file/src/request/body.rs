//! Decodes a request's body by its `Content-Type`.

use encoding_rs::{Encoding, UTF_8};
use http::HeaderMap;
use stepweave_expr::{JsonError, Value};

use super::form::{self, Field};
use crate::headers::{MediaType, ReadAs, decode_text};
use crate::syntax::InputError;

const FORM: &str = "application/x-www-form-urlencoded";

pub(crate) enum Body {
    Value(Value),
    /// The fields of a form, URL-encoded or multipart, in the order in which they were sent.
    Form(Vec<Field>),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("the body is not {0} text")]
    NotText(&'static str),
    #[error("the body's charset `{0:.40}` is not known")]
    UnknownCharset(String),
    #[error("the body is not JSON: {0}")]
    NotJson(#[from] JsonError),
    #[error("the body is not a multipart form: {0}")]
    NotMultipart(#[from] multer::Error),
    #[error("the form has more than the limit of {0} fields")]
    TooManyFields(usize),
}

impl From<BodyError> for InputError {
    fn from(error: BodyError) -> Self {
        Self(error.to_string())
    }
}

impl Body {
    /// Reads a body that is a flow's input: a form if its type says so, and otherwise JSON. Clients label JSON
    /// carelessly, so JSON in UTF-8 is read as that under any label.
    pub fn of_input(headers: &HeaderMap, bytes: &[u8]) -> Result<Self, BodyError> {
        let media_type = MediaType::of(headers);
        match form_of(media_type.as_ref(), bytes) {
            Some(Ok(fields)) => Ok(Self::Form(fields)),
            Some(Err(error)) => json(None, bytes).map(Self::Value).map_err(|_| error),
            None => json(None, bytes).or_else(|_| json(media_type.as_ref(), bytes)).map(Self::Value),
        }
    }

    /// The value of `request.body`. A body that is not text stays bytes.
    pub fn decode(headers: &HeaderMap, bytes: &[u8]) -> Result<Value, BodyError> {
        let media_type = MediaType::of(headers);
        if let Some(fields) = form_of(media_type.as_ref(), bytes) {
            return fields.map(form::to_value);
        }
        let text_or_bytes = || match decode_text(media_type.as_ref(), bytes, None) {
            Ok(text) => text.as_ref().into(),
            Err(_) => Value::bytes(bytes),
        };
        match &media_type {
            _ if bytes.is_empty() => Ok(Value::Null),
            Some(known) if known.is_json() => json(Some(known), bytes),
            Some(known) if known.essence == FORM => match json(Some(known), bytes) {
                Err(_) if !begins_as_json(bytes) => url_encoded(known, bytes).map(form::to_value),
                parsed => parsed,
            },
            Some(known) if known.is_binary() => Ok(Value::bytes(bytes)),
            Some(_) => Ok(text_or_bytes()),
            None => Ok(json(None, bytes).unwrap_or_else(|_| text_or_bytes())),
        }
    }
}

/// Gives `None` if the body is no form. `curl -d` labels JSON as a form, so the body itself decides that.
fn form_of(media_type: Option<&MediaType<'_>>, bytes: &[u8]) -> Option<Result<Vec<Field>, BodyError>> {
    let media_type = media_type.filter(|_| !bytes.is_empty())?;
    match &*media_type.essence {
        "multipart/form-data" => Some(form::multipart(media_type, bytes)),
        FORM if bytes.contains(&b'=') && !begins_as_json(bytes) => Some(url_encoded(media_type, bytes)),
        _ => None,
    }
}

/// A shell on Windows leaves the quotes around JSON in place, which must be an error and not a form.
fn begins_as_json(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_some()
        || matches!(bytes.trim_ascii_start(), [b'{' | b'[', ..] | [b'\'' | b'"', b'{' | b'[', ..])
}

fn url_encoded(media_type: &MediaType<'_>, bytes: &[u8]) -> Result<Vec<Field>, BodyError> {
    let encoding = match media_type.charset() {
        Some(label) => {
            Encoding::for_label(label.as_bytes()).ok_or_else(|| BodyError::UnknownCharset(label.into()))?
        }
        None => UTF_8,
    };
    form::url_encoded(encoding, bytes)
}

fn json(media_type: Option<&MediaType<'_>>, bytes: &[u8]) -> Result<Value, BodyError> {
    let text = decode_text(media_type, bytes, Some(ReadAs::Json));
    let text = text.map_err(|encoding| BodyError::NotText(encoding.name()))?;
    if text.trim().is_empty() { Ok(Value::Null) } else { Ok(Value::parse(&text)?) }
}
