//! Renders a call's `body`, `form` or `multipart` into bytes, as its `Content-Type` says.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use stepweave_expr::{EvalError, Lookup, Syntax, Template, Value, reserve_memory};

use super::form::encode_form;
use super::multipart::{Multipart, encode_multipart};
use crate::headers::{Charset, Format, MediaType, encode_text};
use crate::scope::Scope;

pub(super) const NEEDS_MULTIPART_TYPE: &str = "`multipart` needs a multipart `Content-Type`, or none";
pub(super) const BODY_HAS_NO_PARTS: &str =
    "a `body` has no parts, but the `Content-Type` says it is multipart";

#[derive(Debug)]
pub(super) enum Body {
    /// The key `body`, which is written as its `Content-Type` says, and by default as JSON.
    Content(Template),
    Form(Template),
    Multipart(Template),
}

#[derive(Clone)]
pub(crate) struct RenderedBody {
    pub bytes: Bytes,
    /// What a body that is not text was made from, for a flow test to compare: bytes, or the fields of a multipart form.
    pub source: Option<Box<Value>>,
}

impl RenderedBody {
    fn text(encoded: impl Into<Bytes>) -> Self {
        Self { bytes: encoded.into(), source: None }
    }
}

impl Body {
    /// Also sets the `Content-Type`, unless the file has.
    pub fn render(&self, headers: &mut HeaderMap, scope: &Scope) -> Result<RenderedBody, EvalError> {
        let declared = MediaType::of(headers);
        // A run that version 1 stored must repeat a write with the body that it first sent.
        let obeyed = declared.as_ref().filter(|_| !scope.is_version_1());
        let is_multipart = obeyed.is_some_and(MediaType::is_multipart);
        let (body, default_type) = match self {
            Self::Content(content) => {
                let format = match headers.get(CONTENT_TYPE) {
                    Some(content_type) => Format::of(content_type.to_str().unwrap_or_default()),
                    None => Format::Json,
                };
                render_content(content, format, obeyed, scope)?
            }
            Self::Form(form) if !is_multipart => {
                let text =
                    encode_form(&form.render_escaped(None, scope)?, "form", Charset::of(obeyed)?, scope)?;
                (RenderedBody::text(text), "application/x-www-form-urlencoded")
            }
            Self::Multipart(_) if obeyed.is_some() && !is_multipart => {
                return Err(EvalError::new(NEEDS_MULTIPART_TYPE));
            }
            Self::Form(fields) | Self::Multipart(fields) => {
                let fields = fields.render_escaped(None, scope)?;
                let Multipart { content_type, body } = encode_multipart(&fields, obeyed, scope)?;
                headers.insert(CONTENT_TYPE, content_type);
                return Ok(RenderedBody { bytes: body.into(), source: Some(Box::new(fields)) });
            }
        };
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(default_type));
        Ok(body)
    }
}

/// Gives the body, and its type if the file gives none.
fn render_content(
    content: &Template,
    format: Format,
    media_type: Option<&MediaType<'_>>,
    scope: &Scope,
) -> Result<(RenderedBody, &'static str), EvalError> {
    let value = match format {
        _ if scope.is_version_1() => content.render(scope)?,
        // A backend may be sent a whole document from any source. Only a browser needs more care.
        Format::Structured(syntax) => content.render_text(syntax, scope, &|_| true)?,
        Format::Json => content.render_escaped(None, scope)?,
        Format::Other => content.render(scope)?,
    };
    if format != Format::Json && !matches!(value, Value::Bytes(_)) {
        reserve_memory(value.json_size());
    }
    let text = match (format, value) {
        (_, Value::Bytes(bytes)) => {
            // Text that was made bytes, as to sign it, is still text to a flow test.
            let is_text = media_type.is_some_and(MediaType::is_text);
            let source = (!is_text).then(|| Box::new(Value::Bytes(Arc::clone(&bytes))));
            return Ok((
                RenderedBody { bytes: Bytes::from_owner(bytes), source },
                "application/octet-stream",
            ));
        }
        (Format::Json, value) => value.to_json(),
        (Format::Structured(Syntax::JsonLines), Value::List(items)) => {
            items.iter().map(|item| format!("{item}\n")).collect()
        }
        (_, Value::List(_) | Value::Object(_)) if media_type.is_some_and(MediaType::is_multipart) => {
            return Err(EvalError::new(format!("{BODY_HAS_NO_PARTS}; write `multipart` in place of `body`")));
        }
        (_, value) => value.to_text().into_owned(),
    };
    let Some(media_type) = media_type else { return Ok((RenderedBody::text(text), "application/json")) };
    if format == Format::Structured(Syntax::Form) {
        check_form_text(content, &text, media_type)?;
    }
    Ok((RenderedBody::text(encode_text(text, media_type)?), "application/json"))
}

/// A value that is filled into the text of a form is percent-encoded as UTF-8, which another charset would garble.
fn check_form_text(content: &Template, text: &str, media_type: &MediaType<'_>) -> Result<(), EvalError> {
    let only_names_a_value = content.as_expression().is_some_and(|whole| whole.as_references().is_some());
    let fills_in_values = !matches!(content, Template::Constant(_)) && !only_names_a_value;
    if fills_in_values
        && !Charset::of(Some(media_type))?.is_utf_8()
        && percent_encoding::percent_decode_str(text).any(|byte| !byte.is_ascii())
    {
        return Err(EvalError::new(
            "a form that is written as text can have only the charset UTF-8; write `form` in place of `body`",
        ));
    }
    Ok(())
}
