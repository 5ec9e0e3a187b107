//! The span of one request, with the attributes that OpenTelemetry's conventions give a server's.

use axum::extract::Request;
use axum::http::{HeaderName, Method, StatusCode};
use stepweave::unstable::trace::{is_exporting, join_remote_trace};
use tracing::field::Empty;
use tracing::{Span, info_span};

use crate::catalog::{Catalog, LiveCatalog, RUN_ROUTE, Target, route_of};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

/// Opens the span, if spans are exported. The request's `traceparent` then names it, which makes it the parent of the
/// run's span, even in a later process.
pub fn open(catalog: &LiveCatalog, request: &mut Request) -> Span {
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
    let route = matching_route(&catalog.current(), request);
    let name = match &route {
        Some(route) => format!("{} {route}", request.method()),
        None => method.unwrap_or("HTTP").to_owned(),
    };
    let span = info_span!(
        target: "stepweave::span",
        parent: None,
        "request",
        otel.name = name,
        otel.kind = "server",
        http.request.method = method.unwrap_or("_OTHER"),
        url.scheme = "http",
        url.path = request.uri().path(),
        http.route = route,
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

/// The path of the route that matches, such as `/users/{id}`. A span cannot be renamed once it has an id.
fn matching_route(catalog: &Catalog, request: &Request) -> Option<String> {
    let route = match catalog.routes.find(request.method().as_str(), request.uri().path()).ok()? {
        (Target::Flow(index), _) => route_of(&catalog.flows()[index])?,
        _ => RUN_ROUTE.to_owned(),
    };
    route.split_once(' ').map(|(_, path)| path.to_owned())
}

pub fn close(span: &Span, status: StatusCode) {
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.record("error.type", status.as_str()).record("otel.status_code", "error");
    }
}
