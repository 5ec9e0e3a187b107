//! The span of one SQL call, with the attributes that OpenTelemetry's conventions give a database's client.

use tracing::field::Empty;
use tracing::{Span, info_span};

use super::address::{Address, Dialect};
use super::query::Query;

/// The query's text has placeholders, and never a value.
pub(super) fn open(query: &Query, address: Option<&Address>) -> Span {
    let system = address.map(|address| match address.dialect {
        Dialect::Postgres => "postgresql",
        Dialect::MySql => "mysql",
    });
    let database = address.and_then(|address| address.database.as_deref());
    info_span!(
        target: "stepweave::span",
        "call",
        otel.name = database.or(system),
        otel.kind = "client",
        db.system.name = system,
        db.namespace = database,
        db.query.text = query.text(),
        server.address = address.map(|address| address.host.as_str()),
        server.port = address.map(|address| i64::from(address.port)),
        error.type = Empty,
        otel.status_code = Empty,
    )
}
