//! Joins a call to its transport, and makes its attempts: render, send, interpret, and mask any error.
//!
//! The stages are generic, and only a whole attempt is behind `dyn`. An attempt therefore costs one boxed future.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Extensions, HeaderName};
use stepweave::unstable::compiler::{SecretErrors, pin_in_place};
use stepweave::unstable::memory::postponed;
use stepweave::unstable::trace::is_exporting;
use stepweave::{Context, StepError};
use tracing::{Instrument, Span};

use super::error::MAX_PHRASE_BYTES;
use super::stages::{interpret_reply, render_request, settle_unread};
use super::{Attempt, CallDefinition, CallEffect, CallError, Connector, Mocks, RequestPart, Role, Transport};
use crate::digest::Digester;
use crate::headers::{is_trace_context, is_tracing};
use crate::json::{Head, Json};
use crate::scope::{FileConfig, Scope};

/// Each connector's [`Clients`](Connector::Clients), by type.
#[derive(Clone, Default)]
pub(crate) struct SharedClients(Extensions);

impl SharedClients {
    pub fn of<T: Clone + Default + Send + Sync + 'static>(&mut self) -> &mut T {
        self.0.get_or_insert_default()
    }
}

/// What a call is given when its file is loaded.
pub(crate) struct LinkOptions<'a> {
    pub config: &'a FileConfig,
    /// The flow's `forward_headers`.
    pub forward_headers: &'a [HeaderName],
    pub role: Role,
    /// Whether anything may read the call's value.
    pub is_value_used: bool,
    pub clients: &'a mut SharedClients,
    /// In a flow test, the mocks that replace every transport.
    pub mocks: Option<&'a Mocks>,
}

/// Why a call cannot be made in this environment. It becomes a problem of the file.
#[derive(Debug)]
pub(crate) struct LinkError {
    pub span: stepweave_expr::Span,
    pub message: String,
    pub help: &'static str,
}

/// A call that is ready to be made.
pub(crate) trait LinkedCall: Send + Sync {
    /// Makes one attempt. Its error is free of secrets.
    fn attempt<'a>(&'a self, cx: &'a Context, scope: &'a Scope) -> BoxFuture<'a, Result<Json, StepError>>;

    /// Renders the request, and adds it to the key of a `cache`.
    fn add_to_cache_key(&self, key: &mut Digester, cx: &Context, scope: &Scope) -> Result<(), StepError>;
}

/// A [`Connector`] with its types erased.
pub(super) trait AnyConnector: CallDefinition {
    fn link(
        self: Arc<Self>,
        effect: CallEffect,
        options: LinkOptions<'_>,
    ) -> Result<Box<dyn LinkedCall>, LinkError>;
}

impl<C: Connector> AnyConnector for C {
    fn link(
        self: Arc<Self>,
        effect: CallEffect,
        options: LinkOptions<'_>,
    ) -> Result<Box<dyn LinkedCall>, LinkError> {
        let LinkOptions { config, forward_headers, role, is_value_used, clients, mocks } = options;
        let endpoint = Arc::new(self.endpoint(config, self.forward_headers().unwrap_or(forward_headers))?);
        if let Some(transport) = mocks.cloned() {
            return Ok(Box::new(Linked {
                connector: self,
                endpoint,
                transport,
                effect,
                role,
                is_value_used,
            }));
        }
        let transport = self.transport(&endpoint, clients.of())?;
        Ok(Box::new(Linked { connector: self, endpoint, transport, effect, role, is_value_used }))
    }
}

struct Linked<C: Connector, T> {
    connector: Arc<C>,
    endpoint: Arc<C::Endpoint>,
    transport: T,
    effect: CallEffect,
    role: Role,
    is_value_used: bool,
}

impl<C: Connector, T: Transport<C>> LinkedCall for Linked<C, T> {
    fn attempt<'a>(&'a self, cx: &'a Context, scope: &'a Scope) -> BoxFuture<'a, Result<Json, StepError>> {
        let span = if is_exporting() { self.connector.open_span(&self.endpoint) } else { Span::none() };
        let own_span = span.clone();
        let call = || async move {
            let attempt = Attempt { cx, scope, effect: self.effect, role: self.role };
            let account = scope.account();
            let waited = account.waited();
            let (request, _hold) = render_request(&self.connector, &self.endpoint, &attempt).await?;
            let later = postponed(cx, account, waited);
            let attempt = Attempt { cx: later.as_deref().unwrap_or(cx), ..attempt };
            let sent = self.transport.send(&request, &attempt).await;
            let later = postponed(cx, account, waited);
            let attempt = Attempt { cx: later.as_deref().unwrap_or(cx), ..attempt };
            let result = match sent {
                Ok(reply) if self.connector.needs_follow_up(&reply) => {
                    Box::pin(self.connector.follow_up(&request, reply, &self.transport, &attempt)).await
                }
                Ok(reply) => interpret_reply(&self.connector, &request, reply, &attempt).await,
                Err(error) => Err(Box::new(error.into())),
            };
            match result.or_else(|error| settle_unread(error, &*self.connector, self.is_value_used)) {
                Ok(reply) if own_span.is_disabled() => Ok(reply),
                result => {
                    Box::pin(conclude(&self.connector, request, result, own_span.clone(), &attempt)).await
                }
            }
        };
        if span.is_disabled() { pin_in_place(call) } else { Box::pin(call().instrument(span)) }
    }

    fn add_to_cache_key(&self, key: &mut Digester, cx: &Context, scope: &Scope) -> Result<(), StepError> {
        let attempt = Attempt { cx, scope, effect: self.effect, role: self.role };
        let request =
            self.connector.render(&self.endpoint, &attempt).map_err(|error| scope.permanent_error(error))?;
        C::add_to_cache_key(&request, key);
        // A connector leaves out tracing headers, but one that the file writes may say anything, such as who is asking.
        for part in self.connector.request_parts() {
            if let RequestPart::Header(name, value) = part
                && is_tracing(name)
                && !is_trace_context(name)
            {
                key.add(name);
                key.add(value.render(scope).map_err(|error| scope.permanent_error(error))?.to_string());
            }
        }
        Ok(())
    }
}

/// Closes the call's span, and masks its error. Both need the request's secrets, whose expressions may be heavy.
async fn conclude<C: Connector>(
    connector: &Arc<C>,
    request: C::Request,
    result: Result<Json, Box<CallError>>,
    span: Span,
    attempt: &Attempt<'_>,
) -> Result<Json, StepError> {
    let head = match &result {
        Ok(reply) => reply.head.as_deref(),
        Err(error) => error.head.as_ref(),
    };
    let status = head.map(|head| head.status);
    let is_traced = !span.is_disabled();
    if is_traced && let Some(error_type) = error_type(head) {
        span.record("error.type", error_type).record("otel.status_code", "error");
    }
    let with = (Arc::clone(connector), request, result);
    let masking = attempt.scope.compute(
        &with,
        || attempt.work_limits_with_reply(),
        move |scope, (connector, request, result)| {
            let (name, secrets) = (C::describe(request), sent_secrets(&**connector, request, scope));
            // A login's URL may hold a token that no masker knows yet.
            let is_named = is_traced && scope.snapshot.cx.value::<SecretErrors>().is_none();
            let span_name = is_named.then(|| {
                let mut masker = scope.masker().into_owned();
                secrets.iter().for_each(|secret| masker.add(secret));
                masker.mask_and_truncate(&name, MAX_PHRASE_BYTES)
            });
            (span_name, result.clone().map_err(|error| error.into_masked(&name, &secrets, scope)))
        },
    );
    let masked = masking.await;
    let (span_name, result) = masked.unwrap_or_else(|stopped| {
        (
            None,
            with.2.map_err(|error| {
                error.bare(stopped.summary()).into_masked(connector.verb(), &[], attempt.scope)
            }),
        )
    });
    if is_traced {
        C::close_span(&span, span_name.as_deref().unwrap_or(connector.verb()), status);
    }
    result
}

/// A span's `error.type`: the protocol's own code, such as a SQLSTATE, or else the status. It is `None` for a success.
fn error_type(head: Option<&Head>) -> Option<String> {
    let Some(head) = head else { return Some("no_reply".into()) };
    (head.status >= 400).then(|| head.code().map_or_else(|| head.status.to_string(), str::to_owned))
}

fn sent_secrets<C: Connector>(connector: &C, request: &C::Request, scope: &Scope) -> Vec<String> {
    let mut secrets = C::encoded_credentials(request);
    for part in connector.request_parts() {
        secrets.extend(part.secrets(scope));
    }
    secrets
}
