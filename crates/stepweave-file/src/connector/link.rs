//! Joins a call to its transport, and makes its attempts: render, send, interpret, and mask any error.
//!
//! The stages are generic, and only a whole attempt is behind `dyn`. An attempt therefore costs one boxed future.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Extensions, HeaderName};
use stepweave::{Context, StepError};
use stepweave_expr::Span;

use super::{Attempt, CallDefinition, CallEffect, CallError, Connector, Mocks, Role, Transport};
use crate::json::Json;
use crate::scope::{FileConfig, Scope};

/// Each connector's [`Clients`](Connector::Clients), by type.
#[derive(Clone, Default)]
pub(crate) struct SharedClients(Extensions);

/// What a call is given when its file is loaded.
pub(crate) struct LinkOptions<'a> {
    pub config: &'a FileConfig,
    /// The flow's `forward_headers`.
    pub forward_headers: &'a [HeaderName],
    pub role: Role,
    pub clients: &'a mut SharedClients,
    /// In a flow test, the mocks that replace every transport.
    pub mocks: Option<&'a Mocks>,
}

/// Why a call cannot be made in this environment. It becomes a problem of the file.
#[derive(Debug)]
pub(crate) struct LinkError {
    pub span: Span,
    pub message: String,
    pub help: &'static str,
}

/// A call that is ready to be made.
pub(crate) trait LinkedCall: Send + Sync {
    /// Makes one attempt. Its error is free of secrets.
    fn attempt<'a>(&'a self, cx: &'a Context, scope: &'a Scope) -> BoxFuture<'a, Result<Json, StepError>>;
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
        let LinkOptions { config, forward_headers, role, clients, mocks } = options;
        let endpoint = self.endpoint(config, self.forward_headers().unwrap_or(forward_headers))?;
        if let Some(transport) = mocks.cloned() {
            return Ok(Box::new(Linked { connector: self, endpoint, transport, effect, role }));
        }
        let transport = self.transport(&endpoint, clients.0.get_or_insert_default())?;
        Ok(Box::new(Linked { connector: self, endpoint, transport, effect, role }))
    }
}

struct Linked<C: Connector, T> {
    connector: Arc<C>,
    endpoint: C::Endpoint,
    transport: T,
    effect: CallEffect,
    role: Role,
}

impl<C: Connector, T: Transport<C>> LinkedCall for Linked<C, T> {
    fn attempt<'a>(&'a self, cx: &'a Context, scope: &'a Scope) -> BoxFuture<'a, Result<Json, StepError>> {
        Box::pin(async move {
            let attempt = Attempt { cx, scope, effect: self.effect, role: self.role };
            let request = self
                .connector
                .render(&self.endpoint, &attempt)
                .map_err(|error| scope.permanent_error(error))?;
            let result = match self.transport.send(&request, &attempt).await {
                Ok(reply) if self.connector.needs_follow_up(&reply) => {
                    Box::pin(self.connector.follow_up(&request, reply, &self.transport, &attempt)).await
                }
                Ok(reply) => self.connector.interpret(&request, reply, &attempt),
                Err(error) => Err(Box::new(error.into())),
            };
            result.map_err(|error| self.masked(*error, &request, scope))
        })
    }
}

impl<C: Connector, T> Linked<C, T> {
    fn masked(&self, error: CallError, request: &C::Request, scope: &Scope) -> StepError {
        let mut sent_secrets = C::encoded_credentials(request);
        for part in self.connector.request_parts() {
            sent_secrets.extend(part.secrets(scope));
        }
        error.into_masked(&C::describe(request), &sent_secrets, scope)
    }
}
