//! Error responses, in the format `application/problem+json`.

use std::time::Duration;

use axum::http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use stepweave::{ErrorKind, RunId};
use stepweave_durable::{RunStatus, StoreError, StoreErrorKind};
use stepweave_file::Json;
use stepweave_file::unstable::serving::json_size;

pub const MEDIA_TYPE: &str = "application/problem+json";
/// The `kind` of a problem that the request itself caused.
pub const INVALID: &str = "invalid";

/// An error response. Its fields are boxed to keep a `Result` small.
#[derive(Serialize)]
pub struct Problem(Box<ProblemFields>);

#[derive(Serialize)]
pub struct ProblemFields {
    title: &'static str,
    status: u16,
    detail: String,
    pub step: Option<String>,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_status: Option<RunStatus>,
    /// The body of a backend's reply, if the flow passes that reply's status on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Json>,
    #[serde(skip)]
    pub headers: HeaderMap,
}

impl Problem {
    pub fn new(status: StatusCode, kind: &'static str, detail: impl Into<String>) -> Self {
        Self(Box::new(ProblemFields {
            title: status.canonical_reason().unwrap_or("Error"),
            status: status.as_u16(),
            detail: detail.into(),
            step: None,
            kind,
            run_id: None,
            run_status: None,
            body: None,
            headers: HeaderMap::new(),
        }))
    }

    pub fn invalid(status: StatusCode, detail: impl Into<String>) -> Self {
        Self::new(status, INVALID, detail)
    }

    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::invalid(StatusCode::BAD_REQUEST, detail)
    }

    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::invalid(StatusCode::NOT_FOUND, detail)
    }

    pub fn try_later(kind: ErrorKind, detail: impl Into<String>) -> Self {
        Self::try_after(Duration::ZERO, kind, detail)
    }

    /// A 503 with `Retry-After`. The pause is rounded up to at least one second, since 0 would invite a busy loop.
    pub fn try_after(pause: Duration, kind: ErrorKind, detail: impl Into<String>) -> Self {
        let seconds = (pause.as_secs_f64().ceil() as u64).max(1);
        Self::new(StatusCode::SERVICE_UNAVAILABLE, kind.as_str(), detail)
            .header_value(RETRY_AFTER, seconds.into())
    }

    /// Unlike a flow's caller, an operator is told why the store has failed.
    pub fn for_operator(error: StoreError) -> Self {
        match error.kind() {
            StoreErrorKind::Unavailable | StoreErrorKind::ShutDown | StoreErrorKind::Damaged => {
                Self::try_later(ErrorKind::Rejected, error.to_string())
            }
            _ => error.into(),
        }
    }

    pub fn too_slow(limit: Duration) -> Self {
        count_refusal("too_slow");
        let detail = format!("the request did not arrive within {}", humantime::format_duration(limit));
        Self::new(StatusCode::REQUEST_TIMEOUT, ErrorKind::Timeout.as_str(), detail)
            .header(CONNECTION, "close")
    }

    pub fn header(self, name: HeaderName, value: &'static str) -> Self {
        self.header_value(name, HeaderValue::from_static(value))
    }

    pub fn header_value(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers.append(name, value);
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut ProblemFields)) -> Self {
        change(&mut self.0);
        self
    }

    /// Whether the problem passes on a backend's own reply.
    pub fn is_passed_on(&self) -> bool {
        self.0.body.is_some()
    }

    /// About how many bytes writing it out allocates, in a string that doubles as it grows.
    pub fn copied_size(&self) -> usize {
        self.0.body.as_ref().map_or(0, json_size).saturating_mul(2)
    }

    /// The whole HTTP/1.1 response as text, for a connection on which hyper has no complete request to answer.
    pub fn to_raw_response(&self) -> String {
        let ProblemFields { status, title, .. } = &*self.0;
        let body = self.to_json();
        let head =
            format!("content-type: {MEDIA_TYPE}\r\ncontent-length: {}\r\nconnection: close", body.len());
        format!("HTTP/1.1 {status} {title}\r\n{head}\r\n\r\n{body}")
    }

    fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a problem is plain data")
    }
}

pub fn count_refusal(reason: &'static str) {
    metrics::counter!("stepweave_requests_refused_total", "reason" => reason).increment(1);
}

/// The status for an error of the store. It is 503 unless the request itself is at fault.
pub fn status_of(error: &StoreError) -> StatusCode {
    match error.kind() {
        StoreErrorKind::Invalid => StatusCode::BAD_REQUEST,
        StoreErrorKind::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
        StoreErrorKind::NotFound => StatusCode::NOT_FOUND,
        StoreErrorKind::WrongStatus | StoreErrorKind::SignalConflict => StatusCode::CONFLICT,
        StoreErrorKind::SignalTooLate => StatusCode::GONE,
        StoreErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        StoreErrorKind::InboxFull => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        let status = status_of(&error);
        match error.kind() {
            _ if status.is_client_error() => Self::invalid(status, error.to_string()),
            StoreErrorKind::KeyUnverified => Self::try_later(ErrorKind::Rejected, error.to_string()),
            StoreErrorKind::Full => {
                count_refusal("backlog");
                Self::try_later(ErrorKind::Rejected, "too many runs are queued")
            }
            // The other errors name the store's file, so callers do not get them. The log and the dashboard do.
            _ => {
                count_refusal("store");
                Self::try_later(ErrorKind::Rejected, "the store of runs is not available")
            }
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = self.to_json();
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::BAD_GATEWAY);
        (status, self.0.headers, [(CONTENT_TYPE, MEDIA_TYPE)], body).into_response()
    }
}
