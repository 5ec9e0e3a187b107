//! The span of one request, with the attributes that OpenTelemetry's conventions give a server's.

use axum::extract::Request;
use axum::http::{HeaderName, Method, StatusCode};
use stepweave::unstable::trace::{is_exporting, join_remote_trace};
use tracing::field::Empty;
use tracing::{Span, info_span};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

/// Opens the span, if spans are exported. The request's `traceparent` then names it, which makes it the parent of the
/// run's span, even in a later process.
pub fn open(request: &mut Request) -> Span {
    if !is_exporting() {
        return Span::none();
    }
    // Anyone can make up a method, and a tracing backend indexes these values.
    let usual = [
        Method::GET,
        Method::HEAD,
        Method::POST,
        Method::PUT,
        Method::PATCH,
        Method::DELETE,
        Method::OPTIONS,
    ];
    let method = Some(request.method()).filter(|method| usual.contains(method)).map(Method::as_str);
    let span = info_span!(
        target: "stepweave::span",
        parent: None,
        "request",
        otel.name = method.unwrap_or("HTTP"),
        otel.kind = "server",
        http.request.method = method.unwrap_or("_OTHER"),
        url.scheme = "http",
        url.path = request.uri().path(),
        http.route = Empty,
        http.response.status_code = Empty,
        error.type = Empty,
        otel.status_code = Empty,
    );
    let mut given = request.headers().get_all(TRACEPARENT).iter();
    let parent = given.next().filter(|_| given.next().is_none()).and_then(|value| value.to_str().ok());
    if let Some(own) = join_remote_trace(&span, parent) {
        request.headers_mut().insert(TRACEPARENT, own.parse().expect("digits can stand in a header"));
    }
    span
}

/// Names the span after the route that matched, such as `GET /users/{id}`.
pub fn name(span: &Span, route: impl FnOnce() -> String) {
    if !span.is_disabled() {
        let route = route();
        span.record("otel.name", &route).record("http.route", route.split_once(' ').map(|(_, path)| path));
    }
}

pub fn close(span: &Span, status: StatusCode) {
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.record("error.type", status.as_str()).record("otel.status_code", "error");
    }
}
