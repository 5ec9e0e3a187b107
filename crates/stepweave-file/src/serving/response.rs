//! What a file says about the response to its caller.

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use stepweave::StepError;
use stepweave_expr::Value;

use crate::failure::Failure;
use crate::headers::{MediaType, encode_text, xml_encoding};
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

    /// Whether text and bytes are sent as they are, which they are if the response's type is not JSON.
    fn is_unquoted(&self) -> bool {
        self.headers.contains_key(CONTENT_TYPE)
            && !MediaType::of(&self.headers).is_some_and(|media_type| media_type.is_json())
    }

    fn new(head: Option<&Head>, body: Json, has_public_message: bool) -> Option<Self> {
        head.map(|head| Self { status: head.status, headers: head.headers.clone(), body, has_public_message })
    }
}

/// The body of the response to a run that has succeeded. A large one shares the output's memory where it can.
pub struct OutputBody<'a> {
    output: &'a Value,
    form: Form<'a>,
}

enum Form<'a> {
    /// The output is the body as it is: JSON that came as text, or else text or bytes.
    Shared,
    Json,
    Base64(&'a str),
    InCharset(&'a str, MediaType<'a>),
}

impl<'a> OutputBody<'a> {
    /// `response` is the file's, if it has one.
    pub fn new(output: &'a Json, response: Option<&'a CallerResponse>) -> Self {
        let output = &output.value;
        let form = match (output, response.filter(|response| response.is_unquoted())) {
            (Value::Bytes(_), Some(_)) => Form::Shared,
            // A stored output is plain JSON. Its saved response says whether it was bytes.
            (Value::Text(text), Some(response)) if matches!(response.body.value, Value::Bytes(_)) => {
                Form::Base64(text)
            }
            (Value::Text(text), Some(response)) => {
                let names_other_charset = |media_type: &MediaType<'_>| {
                    let label = media_type.charset().or_else(|| xml_encoding(text.as_bytes()));
                    label.is_some_and(|label| !label.eq_ignore_ascii_case("utf-8"))
                };
                let media_type = MediaType::of(&response.headers).filter(names_other_charset);
                media_type.map_or(Form::Shared, |media_type| Form::InCharset(text, media_type))
            }
            _ if output.raw_json().is_some() => Form::Shared,
            _ => Form::Json,
        };
        Self { output, form }
    }

    /// About how many bytes [`into_bytes`](Self::into_bytes) allocates.
    pub fn copied_size(&self) -> usize {
        match self.form {
            Form::Shared => 0,
            Form::Json => self.output.json_size(),
            Form::Base64(text) | Form::InCharset(text, _) => 2 * text.len(),
        }
    }

    /// Whether the bytes keep a charge to the budget for memory alive, and so need no other.
    pub fn is_counted(&self) -> bool {
        matches!(self.form, Form::Shared) && self.output.unheld_memory() == 0
    }

    /// The bytes to send.
    pub fn into_bytes(self) -> Bytes {
        match self.form {
            Form::Shared => Bytes::from_owner(SharedBytes(self.output.clone())),
            Form::Base64(text) if let Some(bytes) = Value::from_base64(text) => {
                Bytes::from_owner(SharedBytes(bytes))
            }
            Form::Json | Form::Base64(_) => self.output.to_json().into(),
            Form::InCharset(text, media_type) => {
                encode_text(text.to_owned(), &media_type).unwrap_or_else(|_| text.as_bytes().to_vec()).into()
            }
        }
    }
}

struct SharedBytes(Value);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        match &self.0 {
            Value::Bytes(bytes) => bytes,
            Value::Text(text) => text.as_bytes(),
            json => json.raw_json().unwrap_or_default().as_bytes(),
        }
    }
}

/// About how many bytes a value takes as JSON.
pub fn json_size(json: &Json) -> usize {
    json.value.json_size()
}
