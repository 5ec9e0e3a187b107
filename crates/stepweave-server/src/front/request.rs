//! What a request asks for, besides its route.

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::{CONNECTION, CONTENT_ENCODING};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use stepweave::__private::{is_request_id, new_ids};

use crate::problem::{Problem, count_refusal};
use crate::service::Limits;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// Gives the request's id, making one if it has none that a run would take.
pub fn identify(headers: &mut HeaderMap) -> HeaderValue {
    let given = headers.get(REQUEST_ID).filter(|id| id.to_str().is_ok_and(is_request_id)).cloned();
    let id = given.unwrap_or_else(|| new_ids().1.to_string().parse().expect("digits can stand in a header"));
    headers.insert(REQUEST_ID, id.clone());
    id
}

pub fn key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    match Vec::from_iter(headers.get_all("idempotency-key"))[..] {
        [] => Ok(None),
        [key] => key.to_str().map(|key| Some(key.to_owned())).map_err(|_| "must be printable ASCII"),
        _ => Err("is given more than once"),
    }
    .map_err(|fault| Problem::bad_request(format!("`Idempotency-Key` {fault}")))
}

pub fn prefers_async(headers: &HeaderMap) -> bool {
    let lines = headers.get_all("prefer").into_iter().filter_map(|line| line.to_str().ok());
    lines
        .flat_map(|line| line.split([',', ';']))
        .any(|wish| wish.trim().eq_ignore_ascii_case("respond-async"))
}

pub async fn read(headers: &HeaderMap, body: Body, limits: Limits) -> Result<Bytes, Problem> {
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
    } else if headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        return Err(Problem::invalid(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must not be compressed"));
    }
    match tokio::time::timeout(limits.read_time, Limited::new(body, limits.body_size).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(Problem::bad_request(format!("the body cannot be read: {error}"))),
        Err(_) => Err(Problem::too_slow(limits.read_time)),
    }
}
