//! The stored format of what a run uses of its request. A store erases it once the run has ended.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};
use stepweave_expr::{PathKey, Value};

use super::saved_value::{decode_headers, encode_headers};
use super::{RestoreError, StoredFile};
use crate::headers::RequestHeaders;
use crate::json::Json;
use crate::syntax::InputError;

/// The claims that differ between two tokens for the same user.
const CLAIMS_OF_ONE_TOKEN: [&str; 12] =
    ["exp", "iat", "nbf", "jti", "uti", "aio", "rh", "sid", "nonce", "at_hash", "auth_time", "session_state"];

/// A request that has only headers is stored as their bare list.
#[derive(Serialize, Deserialize)]
struct SavedContent {
    headers: Vec<(String, String)>,
    /// The body as it came, in base64. `request.body` is read from it again.
    raw: Option<Json>,
    claims: Option<Json>,
}

impl StoredFile {
    /// An input as JSON, which another thread can save.
    ///
    /// # Errors
    ///
    /// If JSON cannot hold it.
    pub fn owned_input(input: &impl Serialize) -> Result<Json, InputError> {
        Json::from_serialize(input).map_err(|error| InputError(format!("the input is not JSON: {error}")))
    }

    /// The file's `deadline`, or the default.
    pub fn deadline(&self) -> Duration {
        self.0.loaded.definition().deadline_or_default()
    }

    /// Gives `None` if the run uses nothing of the request.
    pub(super) fn save_headers_and_content(
        &self,
        request: &RequestHeaders,
        is_used: impl Fn(&HeaderName) -> bool,
    ) -> Option<String> {
        let uses = &self.0.loaded.request_uses;
        let headers =
            encode_headers(&request.0, |name| is_used(name) || (uses.reads_body() && name == CONTENT_TYPE));
        let Some(content) = request.content().filter(|_| uses.reads_body() || !uses.claims.is_empty()) else {
            return (!headers.is_empty()).then(|| serde_json::json!(headers).to_string());
        };
        let saved = SavedContent {
            headers,
            raw: uses.reads_body().then(|| content.raw.clone().into()),
            claims: (!uses.claims.is_empty()).then(|| content.claims.clone().into()),
        };
        let json = serde_json::to_string(&saved).expect("a request is data");
        Some(self.secrets().conceal_value(json, &content.raw))
    }

    /// `revealed` is the text of [`save_headers_and_content`](Self::save_headers_and_content), without stand-ins.
    pub(super) fn restore_request(&self, revealed: &str) -> Result<RequestHeaders, RestoreError> {
        let damaged = || RestoreError::Damaged("its headers are damaged".into());
        if revealed.starts_with('[') {
            let pairs: Vec<_> = serde_json::from_str(revealed).map_err(|_| damaged())?;
            return Ok(decode_headers(&pairs)?.into());
        }
        let saved: SavedContent = serde_json::from_str(revealed).map_err(|_| damaged())?;
        let headers: HeaderMap = decode_headers(&saved.headers)?;
        let mut request = RequestHeaders::from(headers);
        if let Some(raw) = saved.raw {
            let raw = Value::from_base64(&raw.value.to_text()).ok_or_else(damaged)?;
            request = self.0.with_body(request, &raw.to_bytes()).map_err(|_| damaged())?;
        }
        request.content_mut().claims = saved.claims.unwrap_or_default().value;
        Ok(request)
    }

    /// What a second request with the same key must share besides its input, or `None` if the flow reads nothing more.
    ///
    /// That is what the files read of the body and the claims, since a webhook's redelivery may differ elsewhere. A
    /// token's subject counts too unless `caller` says whose key it is, so that no user gets another's answer.
    /// Its issuer always counts, because a subject is unique only within its issuer.
    pub(super) fn identifying_content(&self, request: &RequestHeaders, has_caller: bool) -> Option<Value> {
        let uses = &self.0.loaded.request_uses;
        let content = request.content()?;
        let mut parts = Vec::from_iter(uses.body.iter().map(|path| read_part(&content.body, path)));
        if uses.uses_raw_as_data || (uses.reads_raw && uses.body.is_empty()) {
            parts.push(content.raw.clone());
        }
        if let Value::Object(claims) = &content.claims {
            let lasting = claims.iter().filter(|(name, _)| !CLAIMS_OF_ONE_TOKEN.contains(&&***name));
            let lasting = Value::object(lasting.map(|(name, value)| (name.clone(), value.clone())));
            // A claim that the flow asks for counts even if it is of one token, as the session to end is.
            let read = |path: &Vec<PathKey>| {
                read_part(if path.is_empty() { &lasting } else { &content.claims }, path)
            };
            parts.extend(uses.claims.iter().map(read));
            parts.push(read_part(&lasting, &[Some("iss".into())]));
            if !has_caller {
                let has_subject = lasting
                    .field("sub")
                    .is_some_and(|sub| !sub.is_null() && !sub.to_text().trim().is_empty());
                parts.push(if has_subject { read_part(&lasting, &[Some("sub".into())]) } else { lasting });
            }
        }
        let mut parts = Vec::from_iter(parts.into_iter().map(|part| (part.to_string(), part)));
        // The order of a file's expressions, and how often one occurs, may change while a key is stored.
        parts.sort_by(|(one, _), (other, _)| one.cmp(other));
        parts.dedup_by(|(one, _), (other, _)| one == other);
        Some(Value::list(parts.into_iter().map(|(_, part)| part)))
    }
}

/// The fields of `path` that are known before the run, and the value that they lead to.
fn read_part(whole: &Value, path: &[PathKey]) -> Value {
    let mut names = Vec::new();
    let mut part = whole;
    for name in path.iter().map_while(Option::as_ref) {
        if !matches!(part, Value::Object(_)) {
            break;
        }
        names.push(Value::from(&**name));
        part = part.field(name).unwrap_or(&Value::Null);
    }
    Value::list([Value::list(names), part.clone()])
}
