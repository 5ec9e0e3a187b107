//! Renders a call into the request of one attempt.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use percent_encoding::percent_decode_str;
use stepweave_expr::{EvalError, Template};
use url::{Position, Url};

use super::HttpCall;
use super::body::RenderedBody;
use super::credentials::add_credentials;
use super::form::encode_form;
use super::link::{Destination, render_link};
use super::url::UrlTemplate;
use crate::connector::Attempt;
use crate::digest::Digester;
use crate::headers::{Charset, REQUEST_ID, TRACEPARENT, append_header, is_tracing, render_headers};

/// Room for the headers of a typical request.
const HEADER_CAPACITY: usize = 6;
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
pub(super) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// What a call takes from its environment and its flow.
pub(crate) struct Endpoint {
    pub(super) url: UrlTemplate,
    pub(super) forward_headers: Vec<HeaderName>,
}

/// A request as the file defines it. The client adds the headers that concern only its delivery.
#[derive(Clone)]
pub(crate) struct HttpRequest {
    pub method: Method,
    pub url: Url,
    /// The query to send, if it is not that of `url`: a link's or a redirect's as it was given, or one with credentials.
    pub given_query: Option<Box<str>>,
    pub headers: HeaderMap,
    pub body: Option<RenderedBody>,
}

impl HttpRequest {
    pub fn path_and_query(&self) -> Cow<'_, str> {
        match &self.given_query {
            Some(query) => format!("{}?{query}", self.url.path()).into(),
            None => self.url[Position::BeforePath..Position::AfterQuery].into(),
        }
    }

    /// Adds the whole request, byte for byte, except for its tracing headers.
    pub(super) fn add_to(&self, digest: &mut Digester) {
        digest.add(self.method.as_str());
        digest.add(self.url.as_str());
        digest.add(&*self.path_and_query());
        digest.add(self.body.as_ref().map_or(&[][..], |body| &body.bytes));
        let mut headers = Vec::from_iter(self.headers.iter().filter(|(name, _)| !is_tracing(name)));
        headers.sort_by_key(|&(name, _)| name.as_str());
        for (name, value) in headers {
            digest.add(name);
            digest.add(value);
        }
    }

    /// The `Authorization` header for the URL's user and password, if it has any.
    pub fn basic_credentials(&self) -> Option<HeaderValue> {
        if self.url.username().is_empty() && self.url.password().is_none() {
            return None;
        }
        let pair = format!("{}:{}", self.url.username(), self.url.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>());
        let mut header = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
        header.set_sensitive(true);
        Some(header)
    }
}

pub(super) fn render(
    call: &HttpCall,
    endpoint: &Endpoint,
    attempt: &Attempt<'_>,
) -> Result<HttpRequest, EvalError> {
    let scope = attempt.scope;
    let Destination { url, given_query } = match render_link(call, endpoint, scope)? {
        Some(linked) => linked,
        None => {
            let query = match &call.query {
                Some(query) => encode_form(
                    &query.render_escaped(Some("a query"), scope)?,
                    "query",
                    Charset::UTF_8,
                    scope,
                )?,
                None => String::new(),
            };
            Destination { url: endpoint.url.render(&call.url.value, &query, scope)?, given_query: None }
        }
    };
    let mut headers = HeaderMap::with_capacity(HEADER_CAPACITY);
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.8"));
    let key = call.idempotency_key.as_ref();
    add_call_headers(&mut headers, &call.headers, key, &endpoint.forward_headers, attempt)?;
    let body = call.body.as_ref().map(|body| body.render(&mut headers, scope)).transpose()?;
    let mut request = HttpRequest { method: call.method.clone(), url, given_query, headers, body };
    if let Some(credentials) = scope.credentials() {
        add_credentials(&mut request, call, credentials);
    }
    Ok(request)
}

/// Adds the trace and the idempotency key. The caller's `forwarded` headers replace those, and the call's `own` replace
/// both.
pub(crate) fn add_call_headers(
    headers: &mut HeaderMap,
    own: &[(HeaderName, Template)],
    idempotency_key: Option<&Template>,
    forwarded: &[HeaderName],
    attempt: &Attempt<'_>,
) -> Result<(), EvalError> {
    let Attempt { cx, scope, .. } = attempt;
    let incoming = scope.request_headers().map(|headers| &headers.0);
    for (name, text) in [(TRACEPARENT, cx.traceparent()), (REQUEST_ID, cx.request_id())] {
        headers.append(name, HeaderValue::try_from(text).expect("ids are printable ASCII"));
    }
    // A `tracestate` means something only within the trace that it came with.
    if let Some(incoming) = incoming
        && let Some(traceparent) = incoming.get(TRACEPARENT)
        && traceparent.as_bytes().get(3..35) == Some(cx.trace_id().to_string().as_bytes())
    {
        copy_header(&TRACESTATE, incoming, headers);
    }
    if attempt.is_write() || idempotency_key.is_some() {
        append_header(headers, &IDEMPOTENCY_KEY, &attempt.idempotency_key(idempotency_key)?)?;
    }
    if let Some(incoming) = incoming {
        for name in forwarded.iter().filter(|&name| incoming.contains_key(name)) {
            headers.remove(name);
            copy_header(name, incoming, headers);
        }
    }
    render_headers(own, *scope, headers)
}

fn copy_header(name: &HeaderName, from: &HeaderMap, to: &mut HeaderMap) {
    for value in from.get_all(name) {
        to.append(name, value.clone());
    }
}
