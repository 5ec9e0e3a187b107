//! The stored format of a step's value or failure, and of headers.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use stepweave_expr::Value;

use super::error::RestoreError;
use crate::failure::Failure;
use crate::json::{Detail, Head, Json};
use crate::mask::Secrets;

/// A value with any status and headers that came with it, or a [`Failure`] without its message, which the journal
/// holds itself.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SavedValue {
    /// The value, or the failure's body.
    value: Json,
    #[serde(rename = "data", default, skip_serializing_if = "Option::is_none")]
    body_for_expressions: Option<Json>,
    /// Which strings of the two fields above are the base64 of bytes: the [layout](Value::bytes_layout) of `contents`.
    #[serde(rename = "bytes", default, skip_serializing_if = "Option::is_none")]
    bytes_layout: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    path: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    detail: Option<Box<Detail>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    meant_for_caller: bool,
    #[serde(rename = "in_own_words", default, skip_serializing_if = "std::ops::Not::not")]
    has_public_message: bool,
    #[serde(rename = "signal", default, skip_serializing_if = "std::ops::Not::not")]
    is_signal: bool,
}

impl SavedValue {
    pub(super) fn new(value: &Value, head: Option<&Head>) -> Self {
        let mut saved = Self { value: value.clone().into(), ..Self::default() };
        if let Some(head) = head {
            saved.status = Some(head.status);
            saved.headers = encode_headers(&head.headers, |_| true);
            saved.path.clone_from(&head.path);
            saved.detail.clone_from(&head.detail);
        }
        saved
    }

    pub(super) fn from_signal(value: &Value) -> Self {
        Self { is_signal: true, ..Self::new(value, None) }
    }

    pub(super) fn from_failure(failure: &Failure) -> Self {
        Self {
            body_for_expressions: failure.body_for_expressions.clone().map(Json::from),
            meant_for_caller: failure.meant_for_caller,
            has_public_message: failure.has_public_message,
            ..Self::new(&failure.body, failure.head.as_deref())
        }
    }

    /// The text to store, with stand-ins for its credentials.
    pub(super) fn conceal(self, secrets: &Secrets) -> String {
        let (json, contents) = self.into_json();
        secrets.conceal_value(json, &contents)
    }

    /// Like [`conceal`](Self::conceal), including the credentials that are ordinary words.
    pub(super) fn conceal_with_words(self, secrets: &Secrets) -> String {
        let (json, contents) = self.into_json();
        secrets.conceal_with_words(json, &contents)
    }

    /// The JSON, and a value that holds any bytes that are in it.
    fn into_json(mut self) -> (String, Value) {
        let has_bytes =
            self.body_for_expressions.iter().chain([&self.value]).any(|json| json.value.has_bytes());
        let contents = if has_bytes { self.contents() } else { Value::Null };
        self.bytes_layout = contents.bytes_layout().map(Json::from);
        (serde_json::to_string(&self).expect("a step's value is data"), contents)
    }

    fn contents(&self) -> Value {
        let data = self.body_for_expressions.as_ref().map(|body| body.value.clone());
        Value::object([("value", self.value.value.clone()), ("data", data.into())])
    }

    /// Parses stored JSON whose stand-ins have been replaced.
    pub fn parse(json: &str) -> Result<Self, RestoreError> {
        let mut saved: Self =
            serde_json::from_str(json).map_err(|error| RestoreError::Damaged(error.to_string()))?;
        if let Some(layout) = saved.bytes_layout.take() {
            for (name, json) in
                [("value", Some(&mut saved.value)), ("data", saved.body_for_expressions.as_mut())]
            {
                if let (Some(json), Some(layout)) = (json, layout.value.field(name)) {
                    json.value = json.value.with_bytes_at(layout);
                }
            }
        }
        Ok(saved)
    }

    /// Whether the value came from a backend or a signal, and was not made by the file.
    pub(super) fn is_foreign(&self) -> bool {
        self.status.is_some() || self.is_signal
    }

    pub(super) fn into_value(self) -> Result<Json, RestoreError> {
        Ok(Json { head: self.head()?, ..self.value })
    }

    pub fn into_failure(self, message: &str) -> Result<Failure, RestoreError> {
        Ok(Failure {
            message: message.into(),
            head: self.head()?,
            body: self.value.value,
            body_for_expressions: self.body_for_expressions.map(|body| body.value),
            meant_for_caller: self.meant_for_caller,
            has_public_message: self.has_public_message,
            ..Failure::default()
        })
    }

    fn head(&self) -> Result<Option<Arc<Head>>, RestoreError> {
        let headers = decode_headers(&self.headers)?;
        let (path, detail) = (self.path.clone(), self.detail.clone());
        Ok(self.status.map(|status| Arc::new(Head { status, headers, path, detail })))
    }
}

/// The headers that `is_wanted` accepts, as names and values. A value is decoded as Latin-1, so any bytes survive.
pub(super) fn encode_headers(
    headers: &HeaderMap,
    is_wanted: impl Fn(&HeaderName) -> bool,
) -> Vec<(String, String)> {
    let wanted = headers.iter().filter(|(name, _)| is_wanted(name));
    wanted
        .map(|(name, value)| (name.to_string(), encoding_rs::mem::decode_latin1(value.as_bytes()).into()))
        .collect()
}

pub(super) fn decode_headers(pairs: &[(String, String)]) -> Result<HeaderMap, RestoreError> {
    let decode = |(name, value): &(String, String)| {
        let bytes: Vec<u8> = value.chars().map(u8::try_from).collect::<Result<_, _>>().ok()?;
        Some((HeaderName::try_from(name).ok()?, HeaderValue::from_bytes(&bytes).ok()?))
    };
    pairs
        .iter()
        .map(decode)
        .collect::<Option<_>>()
        .ok_or_else(|| RestoreError::Damaged("a header is damaged".into()))
}
