//! The SQL connector: `sql`, on PostgreSQL and MySQL.
//!
//! `parse` reads a call's keys, `statement` finds where its values go, `client` runs it as one transaction, and
//! `interpret` says what the reply means. Only the drivers in `client` depend on cargo features, so any build can check
//! and test a file.

// Some of what the drivers share is of no use in a build that lacks one.
#![cfg_attr(not(all(feature = "postgres", feature = "mysql")), allow(dead_code))]

mod address;
mod client;
mod error;
mod interpret;
mod mock;
mod parse;
mod query;
mod rows;
mod span;
mod statement;

use std::sync::Arc;

use http::HeaderName;
use stepweave_expr::{EvalError, Part, Template, Value, VisibleNames};

use self::address::{Address, AddressError};
pub use self::client::finish_cancellations;
use self::client::{Client, Pools};
use self::query::{Query, SqlReply, SqlRequest};
use crate::connector::{
    Attempt, CallDefinition, CallEffect, CallError, CallKeys, Connector, FailWhen, LinkError, MockReply,
    RequestPart,
};
use crate::json::Json;
use crate::reader::{KeySpec, Reader, Spanned};
use crate::scope::FileConfig;

#[derive(Debug)]
pub(crate) struct SqlCall {
    /// The service's `url`.
    url: Spanned<Vec<Part>>,
    /// The service's `connections`.
    connections: u32,
    query: Arc<Query>,
    /// Whether a statement binds `key`.
    uses_key: bool,
    idempotency_key: Option<Template>,
    pass_status: Vec<u16>,
}

/// The service's URL with its variables filled in. Only a real transport reports an error in it, so that a flow test
/// needs no database's URL.
pub(crate) struct DatabaseUrl(Result<Address, AddressError>);

impl CallDefinition for SqlCall {
    /// Even a `SELECT` may call a function that writes.
    fn effect(&self) -> CallEffect {
        CallEffect::Write
    }

    fn verb(&self) -> &str {
        "SQL call"
    }

    fn request_parts(&self) -> Vec<RequestPart<'_>> {
        let mut parts = vec![RequestPart::Address { parts: &self.url.value, span: self.url.span }];
        let values = self.query.statements.iter().flat_map(|statement| &statement.values);
        parts.extend(values.map(|value| RequestPart::Opaque(&value.template)));
        parts.extend(self.idempotency_key.as_ref().map(RequestPart::IdempotencyKey));
        parts
    }

    fn fail_when(&self) -> Option<&FailWhen> {
        self.query.fail_when.as_ref()
    }

    fn forward_headers(&self) -> Option<&[HeaderName]> {
        Some(&[])
    }
}

impl Connector for SqlCall {
    const ACTIONS: &'static [KeySpec] = parse::ACTIONS;
    const OPTIONS: &'static [KeySpec] = parse::OPTIONS;
    const SCHEMES: &'static [&'static str] = &["postgres", "postgresql", "mysql", "mariadb"];
    const MOCK_FIELDS: &'static [&'static str] = mock::FIELDS;

    type Endpoint = DatabaseUrl;
    type Clients = Pools;
    type Transport = Client;
    type Request = SqlRequest;
    type Reply = SqlReply;

    fn parse(reader: &mut Reader<'_>, keys: CallKeys<'_>, names: VisibleNames<'_>) -> Self {
        parse::call(reader, keys, names)
    }

    fn endpoint(&self, config: &FileConfig, _: &[HeaderName]) -> Result<DatabaseUrl, LinkError> {
        let env = |name: &str| config.env.get(name).map(|value| value.to_text().into_owned());
        Ok(DatabaseUrl(Address::parse(&address::fill_in(&self.url.value, |name| {
            env(name).unwrap_or_default()
        }))))
    }

    fn transport(&self, DatabaseUrl(url): &DatabaseUrl, pools: &mut Pools) -> Result<Client, LinkError> {
        let span = self.url.span;
        let address = url.as_ref().map_err(|error| LinkError {
            span,
            message: error.to_string(),
            help: error.help(),
        })?;
        let statements = self.query.statements.iter().map(|source| source.analyse(address.dialect));
        let statements = statements.collect::<Result<_, _>>()?;
        let pool = pools.for_address(address.clone(), self.connections).map_err(|error| LinkError {
            span,
            message: error.to_string(),
            help: error.help(),
        })?;
        Ok(Client::new(pool, statements))
    }

    fn render(&self, _: &DatabaseUrl, attempt: &Attempt<'_>) -> Result<SqlRequest, EvalError> {
        if !self.uses_key {
            return SqlRequest::render(&self.query, attempt.scope);
        }
        SqlRequest::render(&self.query, &attempt.scope_with_key(self.idempotency_key.as_ref())?)
    }

    fn interpret(
        &self,
        _: &SqlRequest,
        reply: &mut SqlReply,
        attempt: &Attempt<'_>,
    ) -> Result<Json, Box<CallError>> {
        interpret::interpret(self, reply, attempt)
    }

    fn describe(request: &SqlRequest) -> String {
        format!("SQL on `{}`", request.query.service)
    }

    fn open_span(&self, DatabaseUrl(url): &DatabaseUrl) -> tracing::Span {
        span::open(&self.query, url.as_ref().ok())
    }

    fn mock_request(request: &SqlRequest) -> Value {
        mock::request(request)
    }

    fn mock_reply(reply: MockReply) -> SqlReply {
        mock::reply(reply)
    }
}
