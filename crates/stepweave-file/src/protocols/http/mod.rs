//! The HTTP connector: `get`, `post`, `put`, `patch` and `delete`.
//!
//! `parse` reads a call's keys, `request` renders it, `client` sends it, and `interpret` says what the reply means.

mod body;
mod client;
mod compression;
mod credentials;
mod decode;
mod form;
mod interpret;
mod large_json;
mod link;
mod mock;
mod multipart;
mod oauth2;
mod parse;
mod redirect;
mod reply;
mod request;
mod span;
mod url;

use std::sync::Arc;

use http::{HeaderName, Method};
use stepweave_expr::{EvalError, Part, Template, Value, VisibleNames};

use self::body::Body;
pub(crate) use self::client::{Client, Clients};
pub(crate) use self::oauth2::{OAuth2Client, OAuth2Settings};
pub(crate) use self::reply::HttpReply;
use self::request::{Endpoint, HttpRequest};
use self::url::{UrlTemplate, check_base};
#[cfg(feature = "grpc")]
pub(super) use self::{
    compression::decompress,
    credentials::add_credential_headers,
    interpret::{classify_status, status_line},
    parse::{read_headers, read_statuses},
    reply::{Intake, ReplyBody},
    request::add_call_headers,
};
use crate::connector::{
    Attempt, CallDefinition, CallEffect, CallError, CallKeys, Connector, FailWhen, LinkError, MockReply,
    RequestPart, Transport,
};
use crate::digest::Digester;
use crate::headers::{Format, ReadAs};
use crate::json::{Head, Json};
use crate::reader::{KeySpec, Reader, Spanned};
use crate::scope::FileConfig;

#[derive(Debug)]
pub(crate) struct HttpCall {
    method: Method,
    /// The whole URL, with the span of what the call itself writes.
    url: Spanned<Vec<Part>>,
    /// How many of the URL's parts are its service's `url`, and where that is written.
    base: Option<Spanned<usize>>,
    query: Option<Template>,
    link: Option<Template>,
    follows_redirects: bool,
    headers: Vec<(HeaderName, Template)>,
    body: Option<Body>,
    read_as: Option<ReadAs>,
    accept_status: Vec<u16>,
    fail_when: Option<FailWhen>,
    pass_status: Vec<u16>,
    idempotency_key: Option<Template>,
    forward_headers: Option<Vec<HeaderName>>,
}

impl CallDefinition for HttpCall {
    fn effect(&self) -> CallEffect {
        match self.method {
            Method::GET => CallEffect::Read,
            Method::PUT | Method::DELETE => CallEffect::IdempotentWrite,
            _ => CallEffect::Write,
        }
    }

    fn verb(&self) -> &str {
        self.method.as_str()
    }

    fn request_parts(&self) -> Vec<RequestPart<'_>> {
        let mut parts = vec![RequestPart::Address { parts: &self.url.value, span: self.url.span }];
        if let Some(query) = &self.query {
            parts.push(RequestPart::Query(query));
        }
        parts.extend(self.link.as_ref().map(RequestPart::Opaque));
        parts.extend(self.headers.iter().map(|(name, value)| RequestPart::Header(name, value)));
        match &self.body {
            Some(Body::Content(body)) => parts.push(match Format::declared(&self.headers) {
                Some(Format::Json) => RequestPart::Fields(body),
                Some(Format::Structured(syntax)) => RequestPart::Document(body, Some(syntax)),
                Some(Format::Other) => RequestPart::Opaque(body),
                None => RequestPart::Document(body, None),
            }),
            Some(Body::Form(form) | Body::Multipart(form)) => parts.push(RequestPart::Fields(form)),
            None => {}
        }
        if let Some(key) = &self.idempotency_key {
            parts.push(RequestPart::IdempotencyKey(key));
        }
        parts
    }

    fn fail_when(&self) -> Option<&FailWhen> {
        self.fail_when.as_ref()
    }

    fn forward_headers(&self) -> Option<&[HeaderName]> {
        self.forward_headers.as_deref()
    }

    fn accepts_read_only(&self) -> bool {
        matches!(self.method, Method::GET | Method::POST)
    }

    fn accepts_auth(&self) -> bool {
        true
    }

    fn may_be_login(&self) -> bool {
        self.method == Method::POST
    }

    fn replies_with_document(&self) -> bool {
        true
    }
}

impl Connector for HttpCall {
    const ACTIONS: &'static [KeySpec] = parse::METHODS;
    const OPTIONS: &'static [KeySpec] = parse::OPTIONS;
    const SCHEMES: &'static [&'static str] = &["http", "https"];
    const MOCK_FIELDS: &'static [&'static str] = mock::FIELDS;

    type Endpoint = Endpoint;
    type Clients = Clients;
    type Transport = Client;
    type Request = HttpRequest;
    type Reply = HttpReply;

    fn parse(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> Self {
        parse::call(reader, keys, names)
    }

    fn endpoint(&self, config: &FileConfig, forward_headers: &[HeaderName]) -> Result<Endpoint, LinkError> {
        let env = |name: &str| {
            config.env.get(name).map(|value| value.to_text().trim().to_owned()).unwrap_or_default()
        };
        if let Some(base) = self.base {
            check_base(&self.url.value[..base.value], base.span, env)?;
        }
        let url = UrlTemplate::new(&self.url.value, self.url.span, env)?;
        Ok(Endpoint { url, forward_headers: forward_headers.to_vec() })
    }

    fn transport(&self, endpoint: &Endpoint, clients: &mut Clients) -> Result<Client, LinkError> {
        let url = &endpoint.url.start;
        clients.for_origin(url).map(|client| client.reading_as(self.read_as)).map_err(|error| LinkError {
            span: self.url.span,
            message: format!("cannot set up {}: {error}", url.scheme().to_uppercase()),
            help: "install the system's CA certificates, or set SSL_CERT_FILE",
        })
    }

    fn render(&self, endpoint: &Endpoint, attempt: &Attempt<'_>) -> Result<HttpRequest, EvalError> {
        request::render(self, endpoint, attempt)
    }

    fn interpret(
        &self,
        request: &HttpRequest,
        reply: &mut HttpReply,
        attempt: &Attempt<'_>,
    ) -> Result<Json, Box<CallError>> {
        interpret::interpret(self, request, reply, attempt)
    }

    fn without_body(reply: &HttpReply) -> Option<HttpReply> {
        interpret::without_body(reply)
    }

    fn head(reply: &HttpReply) -> Option<&Head> {
        Some(&reply.head)
    }

    fn needs_follow_up(&self, reply: &HttpReply) -> bool {
        redirect::is_followed(self, reply)
    }

    fn follow_up(
        self: &Arc<Self>,
        request: &HttpRequest,
        reply: HttpReply,
        transport: &impl Transport<Self>,
        attempt: &Attempt<'_>,
    ) -> impl Future<Output = Result<Json, Box<CallError>>> + Send {
        redirect::follow(self, request, reply, transport, attempt)
    }

    /// Leaves out the URL's credentials and its query.
    fn describe(HttpRequest { method, url, .. }: &HttpRequest) -> String {
        format!("{method} {}{}", url.origin().ascii_serialization(), url.path())
    }

    fn open_span(&self, endpoint: &Endpoint) -> tracing::Span {
        span::open(&self.method, &endpoint.url.start)
    }

    fn close_span(span: &tracing::Span, request: &str, status: Option<u16>) {
        span::close(span, request, status);
    }

    fn encoded_credentials(request: &HttpRequest) -> Vec<String> {
        match request.basic_credentials() {
            Some(header) => vec![String::from_utf8_lossy(header.as_bytes()).into_owned()],
            None => Vec::new(),
        }
    }

    fn add_to_cache_key(request: &HttpRequest, key: &mut Digester) {
        request.add_to(key);
    }

    fn mock_request(request: &HttpRequest) -> Value {
        mock::request(request)
    }

    fn mock_reply(reply: MockReply) -> HttpReply {
        mock::reply(reply)
    }
}
