//! Reads and checks the parts of a request other than its route: its id, key, preferences and body.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::header::{CONNECTION, CONTENT_ENCODING};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use stepweave::unstable::memory::{Account, Wait};
use stepweave::unstable::trace::{is_request_id, new_trace_id};
use stepweave_file::unstable::serving::{Buffer, HeldBytes};
use tokio::time::{Instant, timeout_at};

use super::memory;
use crate::catalog::Parameters;
use crate::problem::{Problem, count_refusal};
use crate::state::Limits;

/// A longer time limit is cut to this, since clocks cannot count much further.
const LONGEST_READ: Duration = Duration::from_secs(365 * 24 * 60 * 60);

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const PREFER: HeaderName = HeaderName::from_static("prefer");
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// Returns the request's id. If it has none, or one that a run would not accept, a new id is put in its headers.
pub fn ensure_request_id(headers: &mut HeaderMap) -> HeaderValue {
    let given = headers.get(REQUEST_ID).filter(|id| id.to_str().is_ok_and(is_request_id)).cloned();
    let id =
        given.unwrap_or_else(|| new_trace_id().to_string().try_into().expect("digits can stand in a header"));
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
    for value in headers.get_all(IDEMPOTENCY_KEY) {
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
    let lines = headers.get_all(PREFER).into_iter().filter_map(|line| line.to_str().ok());
    lines
        .flat_map(|line| line.split([',', ';']))
        .any(|preference| preference.trim().eq_ignore_ascii_case("respond-async"))
}

/// Gives `None` for a request that has no body. Nothing is read until the future is polled.
pub fn read_body<'a>(
    headers: &HeaderMap,
    body: Body,
    limits: Limits,
    account: &'a Account,
) -> Option<BoxFuture<'a, Result<HeldBytes, Problem>>> {
    if body.is_end_stream() {
        return None;
    }
    let is_compressed = headers
        .get(CONTENT_ENCODING)
        .is_some_and(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity"));
    Some(Box::pin(read_whole(body, is_compressed, limits, account)))
}

async fn read_whole(
    mut body: Body,
    is_compressed: bool,
    limits: Limits,
    account: &Account,
) -> Result<HeldBytes, Problem> {
    let too_large = || {
        count_refusal("too_large");
        let limit = bytesize::ByteSize(limits.body_size as u64).display().iec();
        Problem::invalid(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than the limit of {limit}"),
        )
        .header(CONNECTION, "close")
    };
    if body.size_hint().lower() > limits.body_size as u64 {
        return Err(too_large());
    } else if is_compressed {
        return Err(Problem::invalid(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must not be compressed"));
    }
    let deadline = Instant::now() + limits.read_timeout.min(LONGEST_READ);
    let mut buffer = Buffer::new(account.reservation(), Wait::until(Some(deadline)));
    let refused = |error| memory::refusal(error).header(CONNECTION, "close");
    let reading = async {
        if let Some(length) = body.size_hint().exact() {
            buffer.expect(length as usize).await.map_err(refused)?;
        }
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|error| Problem::bad_request(format!("the body cannot be read: {error}")))?;
            let Some(chunk) = frame.data_ref() else { continue };
            if buffer.length() + chunk.len() > limits.body_size {
                return Err(too_large());
            }
            buffer.push(chunk).await.map_err(refused)?;
        }
        buffer.finish().await.map_err(refused)
    };
    timeout_at(deadline, reading).await.unwrap_or_else(|_| Err(Problem::too_slow(limits.read_timeout)))
}
