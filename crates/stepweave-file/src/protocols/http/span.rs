//! The span of one HTTP call, with the attributes that OpenTelemetry's conventions give a client's.

use http::Method;
use tracing::field::Empty;
use tracing::{Span, info_span};
use url::Url;

/// `origin` is the step's, which no link or redirect leaves.
pub(super) fn open(method: &Method, origin: &Url) -> Span {
    info_span!(
        target: "stepweave::span",
        "call",
        otel.name = method.as_str(),
        otel.kind = "client",
        http.request.method = method.as_str(),
        server.address = origin.host_str().map(|host| host.trim_matches(['[', ']'])),
        server.port = origin.port_or_known_default().map(i64::from),
        url.full = Empty,
        http.response.status_code = Empty,
        error.type = Empty,
        otel.status_code = Empty,
    )
}

/// `request` is the masked name of the request: its method, and its URL without credentials or query.
pub(super) fn close(span: &Span, request: &str, status: Option<u16>) {
    span.record("url.full", request.split_once(' ').map(|(_, url)| url));
    span.record("http.response.status_code", status.map(i64::from));
}
