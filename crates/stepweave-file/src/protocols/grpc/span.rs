//! The span of one gRPC call, with the attributes that OpenTelemetry's conventions give an RPC's client.

use prost_reflect::MethodDescriptor;
use tracing::field::Empty;
use tracing::{Span, info_span};
use url::Url;

use super::method_name;

pub(super) fn open(method: &MethodDescriptor, origin: Option<&Url>) -> Span {
    info_span!(
        target: "stepweave::span",
        "call",
        otel.name = method_name(method),
        otel.kind = "client",
        rpc.system = "grpc",
        rpc.service = method.parent_service().full_name(),
        rpc.method = method.name(),
        server.address = origin.and_then(Url::host_str).map(|host| host.trim_matches(['[', ']'])),
        server.port = origin.and_then(Url::port_or_known_default).map(i64::from),
        rpc.grpc.status_code = Empty,
        error.type = Empty,
        otel.status_code = Empty,
    )
}

/// A reply is interpreted inside its call's span. No other span has this field.
pub(super) fn record_code(number: u8) {
    Span::current().record("rpc.grpc.status_code", i64::from(number));
}
