//! Headers, which a run's caller, its calls and its `response` all have: as values, and from templates.

mod charset;
mod content;
mod decode;
mod disposition;
mod format;
mod kinds;
mod links;
mod media_type;
mod parameters;
mod retry_after;

use std::fmt;
use std::sync::Arc;

use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderName, HeaderValue};
use stepweave::RunOptions;
use stepweave_expr::{EvalError, Lookup, Name, PathKey, Template, Use, Value};

pub(crate) use self::charset::{Charset, encode_text, xml_encoding};
use self::content::RequestContent;
pub(crate) use self::decode::{ReadAs, decode_text};
pub(crate) use self::disposition::Disposition;
pub(crate) use self::format::Format;
pub(crate) use self::kinds::{
    is_about_delivery, is_about_signature, is_credential_header, is_proof_of_identity,
    is_set_for_each_attempt, is_trace_context, is_tracing,
};
pub(crate) use self::links::links_value;
pub(crate) use self::media_type::MediaType;
pub(crate) use self::retry_after::retry_after;

pub(crate) const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// The headers of the request that a run serves, with its [body](crate::FlowFile::with_body) and its
/// [token's claims](crate::FlowFile::authenticate) if the file uses those.
#[derive(Clone, Default)]
pub struct RequestHeaders(pub(crate) HeaderMap, Option<Arc<RequestContent>>);

impl RequestHeaders {
    /// Options for a run that serves this request.
    ///
    /// The run joins the trace of its `traceparent` and passes its `x-request-id` on. The file can read the
    /// headers as `request.headers`, and pass them on with `forward_headers`.
    pub fn into_options(self) -> RunOptions {
        let (traceparent, request_id) = self.trace();
        let mut options = RunOptions::new();
        if let Some(traceparent) = traceparent {
            options = options.traceparent(traceparent);
        }
        if let Some(request_id) = request_id {
            options = options.request_id(request_id);
        }
        options.value(self)
    }

    /// The request's `traceparent` and `x-request-id`. A header that is repeated counts as absent.
    pub(crate) fn trace(&self) -> (Option<&str>, Option<&str>) {
        let only = |name| {
            let mut values = self.0.get_all(name).iter();
            match (values.next(), values.next()) {
                (Some(value), None) => value.to_str().ok(),
                _ => None,
            }
        };
        (only(TRACEPARENT), only(REQUEST_ID))
    }
}

impl From<HeaderMap> for RequestHeaders {
    fn from(headers: HeaderMap) -> Self {
        Self(headers, None)
    }
}

/// Shows only the headers' names, since their values may be secret.
impl fmt::Debug for RequestHeaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// Headers as expressions see them: names are in lower case, and a repeated header's values are joined with commas.
/// `set-cookie` is always a list, because a cookie's date has a comma in it.
pub(crate) fn headers_value(headers: Option<&HeaderMap>) -> Value {
    to_value(headers, |name| name == SET_COOKIE)
}

/// Headers as a run that version 1 stored sees them, with `set-cookie` joined like any other.
pub(crate) fn joined_headers_value(headers: Option<&HeaderMap>) -> Value {
    to_value(headers, |_| false)
}

fn to_value(headers: Option<&HeaderMap>, is_list: fn(&HeaderName) -> bool) -> Value {
    let Some(headers) = headers else { return Value::object::<&str>([]) };
    Value::object(headers.keys().map(|name| {
        let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let value = if is_list(name) {
            Value::list(values.map(|value| value.as_ref().into()))
        } else {
            values.collect::<Vec<_>>().join(", ").into()
        };
        (name.as_str(), value)
    }))
}

/// Each template replaces any header of its name.
pub(crate) fn render_headers(
    templates: &[(HeaderName, Template)],
    scope: &dyn Lookup,
    headers: &mut HeaderMap,
) -> Result<(), EvalError> {
    for (name, _) in templates {
        headers.remove(name);
    }
    for (name, template) in templates {
        for_each_header_value(template, scope, |text| append_header(headers, name, text))?;
    }
    Ok(())
}

/// Renders one header: null leaves it out, and a list repeats it. What is sent and what is masked both come from here.
pub(crate) fn for_each_header_value(
    template: &Template,
    scope: &dyn Lookup,
    mut visit: impl FnMut(&str) -> Result<(), EvalError>,
) -> Result<(), EvalError> {
    let value = template.render_non_null("a header", scope)?;
    let values = if let Value::List(items) = &value { items } else { std::slice::from_ref(&value) };
    values.iter().filter(|value| !value.is_null()).try_for_each(|value| visit(&value.to_text()))
}

pub(crate) fn append_header(headers: &mut HeaderMap, name: &HeaderName, text: &str) -> Result<(), EvalError> {
    let value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| {
        EvalError::new(format!(
            "the value of the header `{name}` holds a line break or another control character"
        ))
    })?;
    headers.try_append(name, value).map_err(|_| EvalError::new("there are too many headers"))?;
    Ok(())
}

/// The name of each header that these uses of `request` read, or `None` for a use that could read any.
pub(crate) fn headers_in<'a>(uses: impl Iterator<Item = Use<'a>>) -> Vec<PathKey> {
    let of_request = uses.filter(|found| matches!(found.name, Name::Request));
    of_request.map(|found| found.full_path.get(1).cloned().flatten()).collect()
}
