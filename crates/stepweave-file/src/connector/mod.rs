//! The connector seam: what a kind of call, such as HTTP, must say and do to become a kind of step.
//!
//! A connector knows one protocol. Ordering, `check`'s warnings, retries and the other policies, undo, mocks and
//! masking are written once, against this module, so a new connector gets them all. To add one, implement
//! [`CallDefinition`] and [`Connector`] in a folder of `protocols/`, and list it in `protocols/mod.rs`.
//!
//! A call goes through three stages:
//!
//! | When | Methods | Gives |
//! |---|---|---|
//! | The file is read, with no environment | [`parse`](Connector::parse) | a [`Call`], which `check` asks about through [`CallDefinition`] |
//! | The file is loaded | [`endpoint`](Connector::endpoint), [`transport`](Connector::transport) | a [`LinkedCall`] |
//! | Each attempt | [`render`](Connector::render), [`Transport::send`], [`interpret`](Connector::interpret) | a value or a [`CallError`] |
//!
//! Only the transport does I/O, and a flow test replaces it whole. It borrows the request, so a wrapper around it
//! can use the request as a cache key, or send it again.
//!
//! `render` and `interpret` are tried in place. If they turn out to be heavy, they are stopped part of the way through
//! and called again on another thread ([`crate::offload`]). So they must have no effects.
//!
//! The seam is private to this crate, because it hands out the YAML reader and the scope.

mod authorized;
mod call;
mod error;
mod fail_when;
mod link;
mod mock;
mod request_part;
mod stages;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use stepweave::Context;
use stepweave_expr::{EvalError, PathKey, Template, Value, VisibleNames};
use tokio::time::Instant;

pub(crate) use self::authorized::AuthorizedCall;
pub(crate) use self::call::{Call, CallKeys, Registration};
pub(crate) use self::error::{CallError, ErrorClass, TransportError};
pub(crate) use self::fail_when::{DEFAULT_FAIL_STATUS, FailWhen, Rejection};
pub(crate) use self::link::{LinkError, LinkOptions, LinkedCall, SharedClients};
pub(crate) use self::mock::{MockAnswer, MockReply, MockScript, MockTarget, Mocks, RecordedCall};
pub(crate) use self::request_part::RequestPart;
pub(crate) use self::stages::interpret_reply;
use crate::digest::Digester;
use crate::headers::is_tracing;
use crate::json::{Head, Json};
use crate::offload::WorkLimits;
use crate::reader::{KeySpec, Reader};
use crate::scope::{FileConfig, Scope};

/// What a call does to its backend. Unlike a Rust function, a connector cannot leave this unstated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallEffect {
    /// The call changes nothing.
    Read,
    /// The call writes, and may be sent again when its outcome is unknown.
    IdempotentWrite,
    /// The call writes, and must not reach its backend twice.
    Write,
}

/// What is known of one call from the file's text alone.
pub(crate) trait CallDefinition: Debug + Send + Sync + 'static {
    /// What the call does by its nature. The step's `read_only`, `undo` and `commit` are applied on top of this.
    ///
    /// There is no default, because a write that passed for a read would be hedged and sent again after a crash. The
    /// effect is decided before any expression is evaluated, so `parse` must refuse a verb that is computed.
    fn effect(&self) -> CallEffect;

    /// What messages and outlines call this kind of call, such as `GET`.
    fn verb(&self) -> &str;

    /// Every template that goes into the request. An expression that is left out here orders no step, gets no
    /// warnings, and sees null for the steps and variables that it names.
    fn request_parts(&self) -> Vec<RequestPart<'_>>;

    /// The call's `fail_when`, which [`Connector::interpret`] must apply. To offer it, list `FailWhen::KEY` among the
    /// options, and call `FailWhen::parse`.
    fn fail_when(&self) -> Option<&FailWhen> {
        None
    }

    /// The caller's headers that this call passes on in place of the flow's `forward_headers`.
    fn forward_headers(&self) -> Option<&[HeaderName]> {
        None
    }

    /// Whether the step may have the key `read_only`.
    fn accepts_read_only(&self) -> bool {
        true
    }

    /// Whether the call's service may have `auth`. [`Connector::render`] must then send `scope.credentials()`, and
    /// [`Connector::interpret`] must give the status 401 and a known outcome if the backend refuses them.
    fn accepts_auth(&self) -> bool {
        false
    }

    /// Whether a call of this kind can be a login, which a flow's retry may repeat after a 401 or a 403.
    fn may_be_login(&self) -> bool {
        false
    }

    /// The first name in `path` that no successful reply has, if the connector knows the type of its replies.
    fn unknown_reply_field(&self, _path: &[PathKey]) -> Option<UnknownField> {
        None
    }

    /// Whether the whole reply is a document that the backend made, which may go to a browser unescaped.
    fn replies_with_document(&self) -> bool {
        false
    }
}

/// A field that an expression reads, and that a reply's type lacks.
#[cfg_attr(not(feature = "grpc"), allow(dead_code))]
pub(crate) struct UnknownField {
    pub name: Arc<str>,
    /// The name of the type.
    pub owner: String,
    pub help: String,
}

/// One kind of call. A value of the type is one call, as a step or an undo defines it.
pub(crate) trait Connector: CallDefinition + Sized {
    /// The keys that make a step a call of this kind, such as `get`. No other kind of step may have one of them.
    const ACTIONS: &'static [KeySpec];
    /// The other keys that such a step may have, such as `query`. Connectors may share a key, which the JSON Schema
    /// then describes as the first of them does.
    const OPTIONS: &'static [KeySpec];
    /// The URL schemes of the services that such a call can name. To offer services, also list `Service::KEY` among the
    /// options. `parse` then reads the service's `url`, and any defaults for the connector's own keys.
    const SCHEMES: &'static [&'static str] = &[];
    /// The fields of [`mock_request`](Self::mock_request), which a flow test can expect of a call.
    const MOCK_FIELDS: &'static [&'static str];

    /// What is worked out once for each call when its file is loaded, such as a URL with `env` filled in.
    type Endpoint: Send + Sync + 'static;
    /// What all of a loader's calls of this kind share, such as connection pools.
    type Clients: Clone + Default + Send + Sync + 'static;
    /// Does the I/O.
    type Transport: Transport<Self>;
    /// One attempt's request, with its expressions evaluated.
    type Request: Clone + Send + Sync + 'static;
    /// What the backend answered, whether a success or an error.
    type Reply: Send + 'static;

    /// Reads a call. Mistakes go to the reader, and a file that has any is never linked.
    fn parse(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> Self;

    /// Fills in the environment. `forward_headers` is the flow's list, or the call's own if it has one.
    ///
    /// `config.env` holds the variables that the file names, and `Expression::as_env` recognises `${env.NAME}`.
    /// `protocols/http/url.rs` is an example.
    fn endpoint(
        &self,
        config: &FileConfig,
        forward_headers: &[HeaderName],
    ) -> Result<Self::Endpoint, LinkError>;

    /// Gives the transport to the real backend, without connecting to it. A flow test never calls this.
    fn transport(
        &self,
        endpoint: &Self::Endpoint,
        clients: &mut Self::Clients,
    ) -> Result<Self::Transport, LinkError>;

    /// Evaluates the call's expressions into a request. An error is permanent, and counts as having sent nothing.
    fn render(&self, endpoint: &Self::Endpoint, attempt: &Attempt<'_>) -> Result<Self::Request, EvalError>;

    /// Turns a reply into the step's value, or into an error that says whether a write may have been applied.
    ///
    /// It may be stopped whenever it reads or builds a value, so it must take nothing out of `reply` until it is done
    /// with those. That includes `Json::kept`, which counts the value's memory.
    fn interpret(
        &self,
        request: &Self::Request,
        reply: &mut Self::Reply,
        attempt: &Attempt<'_>,
    ) -> Result<Json, Box<CallError>>;

    /// The reply without its body, if the rest tells that a write has failed. It stands in for a reply that there is no
    /// time to read.
    fn without_body(_reply: &Self::Reply) -> Option<Self::Reply> {
        None
    }

    /// The head of a reply, if its status says whether the call has succeeded.
    fn head(_reply: &Self::Reply) -> Option<&Head> {
        None
    }

    /// Whether a reply asks for another request within the same attempt, as a redirect does.
    fn needs_follow_up(&self, _reply: &Self::Reply) -> bool {
        false
    }

    /// Takes the place of [`interpret`](Self::interpret) for such a reply, and sends what it asks for.
    fn follow_up(
        self: &Arc<Self>,
        request: &Self::Request,
        reply: Self::Reply,
        _transport: &impl Transport<Self>,
        attempt: &Attempt<'_>,
    ) -> impl Future<Output = Result<Json, Box<CallError>>> + Send {
        interpret_reply(self, request, reply, attempt)
    }

    /// Names a request at the start of an error's message, such as `GET https://shop/users/1`. The text is masked.
    fn describe(request: &Self::Request) -> String;

    /// Opens the span of one call, with the attributes that OpenTelemetry gives the protocol. It is asked for only
    /// while spans are exported. It must declare `error.type` and `otel.status_code`, which a failure sets.
    fn open_span(&self, _endpoint: &Self::Endpoint) -> tracing::Span {
        tracing::Span::none()
    }

    /// Records the protocol's own attributes of a call that has ended. `request` is the masked text of
    /// [`describe`](Self::describe), and `status` is `None` if no reply came.
    fn close_span(_span: &tracing::Span, _request: &str, _status: Option<u16>) {}

    /// Credentials that the connector itself has encoded, and which are therefore not found by the spelling of any
    /// [`RequestPart`]. They are masked in this request's error.
    fn encoded_credentials(_request: &Self::Request) -> Vec<String> {
        Vec::new()
    }

    /// Adds all of a request that its reply can depend on to the key of a `cache`, which has the call's settings and
    /// variables already. The default suits a connector whose [`mock_request`](Self::mock_request) leaves nothing out.
    fn add_to_cache_key(request: &Self::Request, key: &mut Digester) {
        let Value::Object(fields) = Self::mock_request(request) else { unreachable!("it is an object") };
        for (name, field) in fields.iter() {
            key.add(&**name);
            match field {
                Value::Object(headers) if &**name == "headers" => {
                    let differs_each_time = |name: &str| {
                        name == "grpc-timeout" || name.parse().is_ok_and(|name| is_tracing(&name))
                    };
                    let kept = headers.iter().filter(|(name, _)| !differs_each_time(name));
                    key.add(Value::object(kept.map(|(name, value)| (&**name, value.clone()))).to_string());
                }
                _ => key.add(field.to_string()),
            }
        }
    }

    /// A request as a flow test's `calls` sees it: an object of [`MOCK_FIELDS`](Self::MOCK_FIELDS).
    fn mock_request(request: &Self::Request) -> Value;

    /// The reply that a flow test's mock stands for.
    fn mock_reply(reply: MockReply) -> Self::Reply;
}

/// Carries a connector's requests to a backend.
pub(crate) trait Transport<C: Connector>: Send + Sync + 'static {
    /// Sends a request once, and reads a reply of at most the scope's `reply_size` limit.
    ///
    /// A timeout or a cancellation drops the future, and that must stop the work. If closing the connection does
    /// not stop it, as with a SQL query, hold a guard that cancels the work when it is dropped.
    fn send(
        &self,
        request: &C::Request,
        attempt: &Attempt<'_>,
    ) -> impl Future<Output = Result<C::Reply, TransportError>> + Send;
}

/// Whether a call is a step's work or its undo.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Work,
    Undo,
}

/// One attempt of a call.
pub(crate) struct Attempt<'a> {
    /// Has the attempt's deadline, trace and idempotency key.
    pub cx: &'a Context,
    pub scope: &'a Scope,
    /// The call's effect, with what its step says of it applied.
    pub effect: CallEffect,
    pub role: Role,
}

impl Attempt<'_> {
    pub fn is_write(&self) -> bool {
        self.effect != CallEffect::Read
    }

    /// How long work before the send may take. Only that of a write gives up by itself.
    pub fn work_limits(&self) -> WorkLimits {
        let give_up_at = self.cx.deadline().filter(|_| self.is_write()).map(shortly_before);
        WorkLimits { give_up_at, ..WorkLimits::within(self.cx) }
    }

    /// The same for work on the reply, whose memory a write is owed.
    pub fn work_limits_with_reply(&self) -> WorkLimits {
        if self.is_write() { self.work_limits().owed() } else { self.work_limits() }
    }

    /// The key to send: the value of the call's [`RequestPart::IdempotencyKey`], or else the engine's key.
    pub fn idempotency_key(&self, template: Option<&Template>) -> Result<String, EvalError> {
        let chosen = chosen_idempotency_key(template, self.scope)?;
        Ok(chosen.unwrap_or_else(|| self.cx.idempotency_key()))
    }

    /// The scope with that key as `key`. In an undo, `key` is already that of the step which is undone.
    pub fn scope_with_key(&self, template: Option<&Template>) -> Result<Scope, EvalError> {
        if self.role == Role::Undo {
            return Ok(self.scope.clone());
        }
        let key = self.idempotency_key(template)?;
        Ok(self.scope.clone().with(|extras| extras.key = key.into()))
    }
}

/// Renders the idempotency key that a file chooses. `None` means that the engine's key applies.
pub(crate) fn chosen_idempotency_key(
    template: Option<&Template>,
    scope: &Scope,
) -> Result<Option<String>, EvalError> {
    let Some(template) = template else { return Ok(None) };
    match template.render_non_null("an idempotency key", scope)? {
        Value::Null => Ok(None),
        key if key.to_text().is_empty() => Err(EvalError::new("the idempotency key is empty")),
        key => Ok(Some(key.to_text().into_owned())),
    }
}

/// When to give up on what must come before a send, such as a connection or a login. A write that its deadline cuts off
/// has an unknown outcome, while one that gives up first has failed for certain.
pub(crate) fn shortly_before(deadline: Instant) -> Instant {
    const MIN_MARGIN: Duration = Duration::from_millis(10);
    const MAX_MARGIN: Duration = Duration::from_millis(250);
    let now = Instant::now();
    let left = deadline.saturating_duration_since(now);
    now + left.saturating_sub((left / 10).clamp(MIN_MARGIN, MAX_MARGIN))
}
