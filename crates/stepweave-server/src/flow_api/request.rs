//! Reads and checks the parts of a request other than its route: its id, key, preferences and body.

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::{CONNECTION, CONTENT_ENCODING};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use stepweave::unstable::trace::{is_request_id, new_trace_id};

use crate::catalog::Parameters;
use crate::problem::{Problem, count_refusal};
use crate::state::Limits;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// Returns the request's id. If it has none, or one that a run would not accept, a new id is put in its headers.
pub fn ensure_request_id(headers: &mut HeaderMap) -> HeaderValue {
    let given = headers.get(REQUEST_ID).filter(|id| id.to_str().is_ok_and(is_request_id)).cloned();
    let id =
        given.unwrap_or_else(|| new_trace_id().to_string().parse().expect("digits can stand in a header"));
    headers.insert(REQUEST_ID, id.clone());
    id
}

/// How the caller wants its request to be run and answered.
pub struct Delivery {
    pub key: Option<String>,
    pub prefers_async: bool,
}

impl Delivery {
    pub fn of(headers: &HeaderMap) -> Result<Self, Problem> {
        Ok(Self { key: idempotency_key(headers)?, prefers_async: prefers_async(headers) })
    }
}

/// Reads `Idempotency-Key`. The standard puts the key in quotes and many clients do not, so both forms are accepted.
fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let invalid = |reason| Problem::bad_request(format!("`Idempotency-Key` {reason}"));
    let mut found = None;
    for value in headers.get_all("idempotency-key") {
        let text = value.to_str().map_err(|_| invalid("must be printable ASCII"))?;
        let key = match text.strip_prefix('"') {
            Some(rest) => {
                unquote(rest).ok_or_else(|| invalid("begins with a quote, but is not one quoted string"))?
            }
            None => text.to_owned(),
        };
        if *found.get_or_insert_with(|| key.clone()) != key {
            return Err(invalid("is given more than once, with different values"));
        }
    }
    Ok(found)
}

/// Reads a structured field's string (RFC 9651), from after its opening quote.
fn unquote(rest: &str) -> Option<String> {
    let mut characters = rest.chars();
    let mut text = String::new();
    loop {
        match characters.next()? {
            '"' => return characters.as_str().is_empty().then_some(text),
            '\\' => text.push(characters.next().filter(|escaped| matches!(escaped, '"' | '\\'))?),
            character => text.push(character),
        }
    }
}

/// Refuses a parameter that holds a dot segment. A proxy may decode `/admin/..%2Fopen` and apply its rules for `/open`,
/// yet pass the path on as it came.
pub fn check_parameters(parameters: &Parameters<'_>) -> Result<(), Problem> {
    let has_dot_segment =
        |value: &[u8]| value.split(|byte| b"/\\".contains(byte)).any(|part| matches!(part, b"." | b".."));
    match parameters.iter().find(|(_, value)| has_dot_segment(value)) {
        Some((name, _)) => {
            Err(Problem::bad_request(format!("input `{name}` cannot have a segment `.` or `..` in the path")))
        }
        None => Ok(()),
    }
}

fn prefers_async(headers: &HeaderMap) -> bool {
    let lines = headers.get_all("prefer").into_iter().filter_map(|line| line.to_str().ok());
    lines
        .flat_map(|line| line.split([',', ';']))
        .any(|preference| preference.trim().eq_ignore_ascii_case("respond-async"))
}

/// Nothing is read until the future is polled.
pub fn read_body(
    headers: &HeaderMap,
    body: Body,
    limits: Limits,
) -> impl Future<Output = Result<Bytes, Problem>> + use<> {
    let is_compressed = headers
        .get(CONTENT_ENCODING)
        .is_some_and(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity"));
    read_whole(body, is_compressed, limits)
}

async fn read_whole(body: Body, is_compressed: bool, limits: Limits) -> Result<Bytes, Problem> {
    let too_large = || {
        count_refusal("too_large");
        let limit = bytesize::ByteSize(limits.body_size as u64).display().iec();
        Problem::invalid(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than the limit of {limit}"),
        )
        .header(CONNECTION, "close")
    };
    if body.is_end_stream() {
        return Ok(Bytes::new());
    } else if body.size_hint().lower() > limits.body_size as u64 {
        return Err(too_large());
    } else if is_compressed {
        return Err(Problem::invalid(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must not be compressed"));
    }
    match tokio::time::timeout(limits.read_timeout, Limited::new(body, limits.body_size).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(Problem::bad_request(format!("the body cannot be read: {error}"))),
        Err(_) => Err(Problem::too_slow(limits.read_timeout)),
    }
}
