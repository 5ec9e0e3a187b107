//! The gRPC connector: `grpc`, for unary methods.
//!
//! `parse` reads a call's keys, `request` renders it, `channel` sends it over the HTTP client, and `interpret` says what
//! the reply means. `message` converts between values and protobuf, by the descriptors of the call's service.

mod address;
mod channel;
mod code;
mod details;
mod interpret;
mod message;
mod mock;
mod parse;
mod reply;
mod request;
mod span;

use std::sync::Arc;

use http::HeaderName;
use prost_reflect::MethodDescriptor;
use prost_reflect::prost_types::method_options::IdempotencyLevel;
use stepweave_expr::{EvalError, Part, PathKey, Template, Value, VisibleNames};
use url::Url;

use self::address::AddressError;
use self::channel::Channel;
use self::code::{ABORTED, Code};
use self::reply::GrpcReply;
use self::request::GrpcRequest;
use super::http::Clients;
use crate::connector::{
    Attempt, CallDefinition, CallEffect, CallError, CallKeys, Connector, FailWhen, LinkError, MockReply,
    RequestPart, UnknownField,
};
use crate::digest::{Digest, Digester};
use crate::json::Json;
use crate::reader::{KeySpec, Reader, Spanned};
use crate::scope::FileConfig;

#[derive(Debug)]
pub(crate) struct GrpcCall {
    /// The service's `url`.
    url: Spanned<Vec<Part>>,
    service: Arc<str>,
    /// `None` if the method is unknown, which has been reported.
    method: Option<MethodDescriptor>,
    /// Stands for the service's proto files in a cache's key, since a reply's value depends on them.
    descriptors: Digest,
    headers: Vec<(HeaderName, Template)>,
    body: Option<Template>,
    /// Whether the body has `key`.
    uses_key: bool,
    accept_status: Vec<u16>,
    /// The codes that `accept_status` gives by name.
    accept_codes: Vec<Code>,
    fail_when: Option<FailWhen>,
    pass_status: Vec<u16>,
    idempotency_key: Option<Template>,
    forward_headers: Option<Vec<HeaderName>>,
}

/// What a call takes from its environment and its flow.
pub(crate) struct Endpoint {
    /// The server, as an HTTP URL. Only a real transport reports an error in it, so that a flow test needs no address.
    origin: Result<Url, AddressError>,
    forward_headers: Vec<HeaderName>,
}

impl GrpcCall {
    /// Whoever accepts 409 means that the thing exists already. `ABORTED` says that the write was rolled back.
    fn accepts(&self, code: Code) -> bool {
        self.accept_codes.contains(&code) || (self.accept_status.contains(&code.status) && code != ABORTED)
    }

    fn method(&self) -> &MethodDescriptor {
        self.method.as_ref().expect("a file with an unknown method is never linked")
    }
}

/// A method as a step and a request's path name it, such as `shop.Pricing/Quote`.
fn method_name(method: &MethodDescriptor) -> String {
    format!("{}/{}", method.parent_service().full_name(), method.name())
}

impl CallDefinition for GrpcCall {
    fn effect(&self) -> CallEffect {
        let options = self.method.as_ref().map(MethodDescriptor::options);
        let level =
            options.and_then(|options| options.get_field_by_name("idempotency_level")?.as_enum_number());
        match level.and_then(|level| IdempotencyLevel::try_from(level).ok()) {
            Some(IdempotencyLevel::NoSideEffects) => CallEffect::Read,
            Some(IdempotencyLevel::Idempotent) => CallEffect::IdempotentWrite,
            Some(IdempotencyLevel::IdempotencyUnknown) | None => CallEffect::Write,
        }
    }

    fn verb(&self) -> &str {
        "gRPC call"
    }

    fn request_parts(&self) -> Vec<RequestPart<'_>> {
        let mut parts = vec![RequestPart::Address { parts: &self.url.value, span: self.url.span }];
        parts.extend(self.headers.iter().map(|(name, value)| RequestPart::Header(name, value)));
        parts.extend(self.body.as_ref().map(RequestPart::Fields));
        parts.extend(self.idempotency_key.as_ref().map(RequestPart::IdempotencyKey));
        parts
    }

    fn fail_when(&self) -> Option<&FailWhen> {
        self.fail_when.as_ref()
    }

    fn forward_headers(&self) -> Option<&[HeaderName]> {
        self.forward_headers.as_deref()
    }

    fn accepts_auth(&self) -> bool {
        true
    }

    fn may_be_login(&self) -> bool {
        true
    }

    fn unknown_reply_field(&self, path: &[PathKey]) -> Option<UnknownField> {
        // The value of an accepted status is the error's body.
        let accepts_errors = !self.accept_status.is_empty() || !self.accept_codes.is_empty();
        if accepts_errors && reply::ERROR_FIELDS.contains(&path.first()?.as_deref()?) {
            return None;
        }
        message::unknown_field(&self.method.as_ref()?.output(), path)
    }
}

impl Connector for GrpcCall {
    const ACTIONS: &'static [KeySpec] = parse::ACTIONS;
    const OPTIONS: &'static [KeySpec] = parse::OPTIONS;
    const SCHEMES: &'static [&'static str] = &["grpc", "grpcs"];
    const MOCK_FIELDS: &'static [&'static str] = mock::FIELDS;

    type Endpoint = Endpoint;
    type Clients = Clients;
    type Transport = Channel;
    type Request = GrpcRequest;
    type Reply = GrpcReply;

    fn parse(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> Self {
        parse::call(reader, keys, names)
    }

    fn endpoint(&self, config: &FileConfig, forward_headers: &[HeaderName]) -> Result<Endpoint, LinkError> {
        let text = |part: &Part| match part {
            Part::Text(text) => Some(text.clone()),
            Part::Expression(variable) => {
                Some(config.env.get(variable.as_env()?)?.to_text().trim().to_owned())
            }
        };
        let url: String = self.url.value.iter().filter_map(text).collect();
        Ok(Endpoint { origin: address::parse(&url), forward_headers: forward_headers.to_vec() })
    }

    fn transport(&self, endpoint: &Endpoint, clients: &mut Clients) -> Result<Channel, LinkError> {
        let span = self.url.span;
        let mut url = (endpoint.origin.clone()).map_err(|error| LinkError {
            span,
            message: error.to_string(),
            help: address::HELP,
        })?;
        let client = clients.for_grpc(&url).map_err(|error| LinkError {
            span,
            message: format!("cannot set up gRPC: {error}"),
            help: "install the system's CA certificates, or set SSL_CERT_FILE",
        })?;
        url.set_path(&method_name(self.method()));
        Ok(Channel { client, url })
    }

    fn render(&self, endpoint: &Endpoint, attempt: &Attempt<'_>) -> Result<GrpcRequest, EvalError> {
        request::render(self, endpoint, attempt)
    }

    fn interpret(
        &self,
        _: &GrpcRequest,
        reply: &mut GrpcReply,
        attempt: &Attempt<'_>,
    ) -> Result<Json, Box<CallError>> {
        interpret::interpret(self, reply, attempt)
    }

    fn describe(request: &GrpcRequest) -> String {
        format!("gRPC {} on `{}`", method_name(&request.method), request.service)
    }

    fn add_to_cache_key(request: &GrpcRequest, key: &mut Digester) {
        request.add_to(key);
    }

    fn open_span(&self, endpoint: &Endpoint) -> tracing::Span {
        span::open(self.method(), endpoint.origin.as_ref().ok())
    }

    fn mock_request(request: &GrpcRequest) -> Value {
        mock::request(request)
    }

    fn mock_reply(reply: MockReply) -> GrpcReply {
        mock::reply(reply)
    }
}
