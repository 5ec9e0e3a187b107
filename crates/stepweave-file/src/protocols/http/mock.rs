//! Requests and replies as flow tests see them.

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use stepweave_expr::Value;
use url::Position;

use super::reply::HttpReply;
use super::request::HttpRequest;
use crate::connector::{MockReply, TransportError};
use crate::headers::{MediaType, decode_text, encode_text, headers_value};
use crate::json::Head;

pub(super) const FIELDS: &[&str] = &["method", "url", "path", "headers", "body"];

pub(super) fn request(request: &HttpRequest) -> Value {
    let body = request.body.as_ref().map(|body| {
        if let Some(source) = &body.source {
            return Value::clone(source);
        }
        match decode_text(MediaType::of(&request.headers).as_ref(), &body.bytes, None) {
            Ok(text) => Value::parse(&text).unwrap_or_else(|_| text.as_ref().into()),
            Err(_) => Value::bytes(&body.bytes[..]),
        }
    });
    let path = request.path_and_query();
    Value::object([
        ("method", request.method.as_str().into()),
        ("url", format!("{}{path}", &request.url[..Position::BeforePath]).into()),
        ("path", path.as_ref().into()),
        ("headers", headers_value(Some(&request.headers))),
        ("body", body.into()),
    ])
}

pub(super) fn reply(MockReply { status, mut headers, body, .. }: MockReply) -> HttpReply {
    let default_type = match body {
        Value::Text(_) => "text/plain",
        Value::Bytes(_) => "application/octet-stream",
        _ => "application/json",
    };
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(default_type));
    let body = match (&body, MediaType::of(&headers)) {
        (Value::Null, _) => Ok(Vec::new()),
        (Value::Bytes(_), _) | (_, None) => Ok(body.to_bytes().into_owned()),
        (_, Some(media_type)) => encode_text(body.to_text().into_owned(), &media_type)
            .map_err(|error| TransportError::Unusable(format!("its mock cannot write: {error}"))),
    };
    HttpReply { head: Head::new(status.unwrap_or(200), headers), body: body.map(Into::into) }
}
