//! What a file says about the response to its caller.

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use stepweave::StepError;
use stepweave_expr::Value;

use crate::failure::Failure;
use crate::headers::{MediaType, encode_text};
use crate::json::{Head, Json};
use crate::stored::SavedValue;

/// The parts of a response that a file decides: by its `response`, by a `fail` step, or by passing on the status of a
/// backend's reply.
pub struct CallerResponse {
    /// The HTTP status.
    pub status: u16,
    /// The headers to send.
    pub headers: HeaderMap,
    /// The body of a failure. A success's body is the run's output.
    pub body: Json,
    /// Whether the caller may see the error's message, as it may a `fail` step's.
    pub has_public_message: bool,
}

impl CallerResponse {
    /// The response for a run's output, if its file has a `response`.
    pub fn from_output(output: &Json) -> Option<Self> {
        Self::new(output.head.as_deref(), Json::default(), false)
    }

    /// The response for a run's error, if the file means its caller to see that error.
    pub fn from_error(error: &StepError) -> Option<Self> {
        let failure = Failure::for_caller(error)?;
        Self::new(failure.head.as_deref(), failure.body(), failure.has_public_message)
    }

    /// The response of a stored run, from the revealed text of its saved response or failure.
    pub fn parse(stored: &str) -> Option<Self> {
        let saved = SavedValue::parse(stored).and_then(|saved| saved.into_failure("")).ok()?;
        Self::new(saved.head.as_deref(), saved.body(), saved.has_public_message)
    }

    /// The body to send for a run's `output`, if that is text or bytes and the response's type is not JSON.
    pub fn unquoted_body(&self, output: &Json) -> Option<Vec<u8>> {
        let media_type = MediaType::of(&self.headers);
        if media_type.as_ref().is_some_and(MediaType::is_json) || !self.headers.contains_key(CONTENT_TYPE) {
            return None;
        }
        match (&output.value, &self.body.value) {
            (Value::Bytes(bytes), _) => Some(bytes.to_vec()),
            // A stored output is plain JSON. Its saved response says whether it was bytes.
            (Value::Text(text), Value::Bytes(_)) => Some(Value::from_base64(text)?.to_bytes().into_owned()),
            (Value::Text(text), _) => {
                let encoded =
                    media_type.and_then(|media_type| encode_text(text.to_string(), &media_type).ok());
                Some(encoded.unwrap_or_else(|| text.as_bytes().to_vec()))
            }
            _ => None,
        }
    }

    fn new(head: Option<&Head>, body: Json, has_public_message: bool) -> Option<Self> {
        head.map(|head| Self { status: head.status, headers: head.headers.clone(), body, has_public_message })
    }
}
