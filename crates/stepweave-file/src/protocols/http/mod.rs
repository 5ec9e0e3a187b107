//! The HTTP connector: `get`, `post`, `put`, `patch` and `delete`.
//!
//! `parse` reads a call's keys, `request` renders it, `client` sends it, and `interpret` says what the reply means.

mod client;
mod compression;
mod form;
mod interpret;
mod parse;
mod reply;
mod request;
mod url;

use ::url::Position;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Method};
use stepweave_expr::{EvalError, Part, Template, Value, VisibleNames};

pub(crate) use self::client::{Client, Clients};
pub(crate) use self::reply::HttpReply;
use self::request::{Endpoint, HttpRequest};
use self::url::{UrlTemplate, check_base};
use crate::connector::{
    Attempt, CallDefinition, CallEffect, CallError, CallKeys, Connector, FailWhen, LinkError, MockReply,
    RequestPart,
};
use crate::headers::{Format, headers_value};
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
    headers: Vec<(HeaderName, Template)>,
    body: Option<Body>,
    accept_status: Vec<u16>,
    fail_when: Option<FailWhen>,
    pass_status: Vec<u16>,
    idempotency_key: Option<Template>,
    forward_headers: Option<Vec<HeaderName>>,
}

#[derive(Debug)]
enum Body {
    /// The key `body`, which is written as its `Content-Type` says, and by default as JSON.
    Content(Template),
    Form(Template),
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
        parts.extend(self.headers.iter().map(|(name, value)| RequestPart::Header(name, value)));
        match &self.body {
            Some(Body::Content(body)) => parts.push(match Format::declared(&self.headers) {
                Some(Format::Json) => RequestPart::Fields(body),
                Some(Format::Structured(syntax)) => RequestPart::Document(body, Some(syntax)),
                Some(Format::Other) => RequestPart::Opaque(body),
                None => RequestPart::Document(body, None),
            }),
            Some(Body::Form(form)) => parts.push(RequestPart::Fields(form)),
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
    const MOCK_FIELDS: &'static [&'static str] = &["method", "url", "path", "headers", "body"];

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
        clients.for_origin(url).map_err(|error| LinkError {
            span: self.url.span,
            message: format!("cannot set up {}: {error}", url.scheme().to_uppercase()),
            help: "install the system's CA certificates, or set SSL_CERT_FILE",
        })
    }

    fn render(&self, endpoint: &Endpoint, attempt: &Attempt<'_>) -> Result<HttpRequest, EvalError> {
        request::render(self, endpoint, attempt)
    }

    fn interpret(&self, reply: HttpReply, attempt: &Attempt<'_>) -> Result<Json, Box<CallError>> {
        interpret::interpret(self, reply, attempt)
    }

    /// Leaves out the URL's credentials and its query.
    fn describe(HttpRequest { method, url, .. }: &HttpRequest) -> String {
        format!("{method} {}{}", url.origin().ascii_serialization(), url.path())
    }

    fn encoded_credentials(request: &HttpRequest) -> Vec<String> {
        match request.basic_credentials() {
            Some(header) => vec![String::from_utf8_lossy(header.as_bytes()).into_owned()],
            None => Vec::new(),
        }
    }

    fn mock_request(request: &HttpRequest) -> Value {
        let body = request.body.as_ref().map(|body| {
            let text = String::from_utf8_lossy(body);
            Value::parse(&text).unwrap_or_else(|_| text.as_ref().into())
        });
        Value::object([
            ("method", request.method.as_str().into()),
            ("url", request.url.as_str().into()),
            ("path", request.url[Position::BeforePath..].into()),
            ("headers", headers_value(Some(&request.headers))),
            ("body", body.into()),
        ])
    }

    fn mock_reply(MockReply { status, mut headers, body }: MockReply) -> HttpReply {
        let content_type = if matches!(body, Value::Text(_)) { "text/plain" } else { "application/json" };
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        let body = if body.is_null() { Vec::new() } else { body.to_text().into_owned().into() };
        HttpReply { head: Head { status: status.unwrap_or(200), headers }, body: Ok(body) }
    }
}
