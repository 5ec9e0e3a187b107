//! Reads a reply, and says whether it is a success, whether to retry, and whether the write may have happened.

use std::error::Error;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, Method, Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use mime::Mime;
use stepweave::StepError;

use crate::failure::Failure;
use crate::json::{Head, Json};
use crate::limits::size;
use crate::secrets::Secrets;
use crate::syntax::Request;
use crate::value::Value;

/// How much of a failing reply its error quotes.
const QUOTED_BYTES: usize = 200;
const QUOTED_URL_BYTES: usize = 300;

pub(crate) struct Incoming {
    pub head: Head,
    pub body: Result<Vec<u8>, Trouble>,
}

#[derive(Clone)]
pub(crate) enum Trouble {
    /// Nothing was sent.
    Unreachable(String),
    /// The connection broke after the request may have been sent.
    Lost(String),
    /// Asking again would give the same.
    Unusable(String),
}

impl Trouble {
    pub(super) fn of(error: &(dyn Error + 'static), was_connecting: bool) -> Self {
        if was_connecting { Self::Unreachable(root_cause(error)) } else { Self::Lost(root_cause(error)) }
    }
}

pub(super) async fn receive<B>(reply: Response<B>, limit: usize) -> Incoming
where
    B: Body<Data = Bytes, Error = Box<dyn Error + Send + Sync>>,
{
    let (parts, body) = reply.into_parts();
    let head = Head { status: parts.status.as_u16(), headers: parts.headers };
    let too_large = || Trouble::Unusable(format!("is larger than the reply-size limit of {}", size(limit)));
    let declared =
        head.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if !matches!(head.status, 204 | 304) && declared.is_some_and(|length| length > limit as u64) {
        return Incoming { head, body: Err(too_large()) };
    }
    let whole = async {
        let (mut body, mut whole) = (pin!(body), Vec::new());
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(|error| unreadable(&*error))?.into_data().unwrap_or_default();
            if whole.len() + chunk.len() > limit {
                return Err(too_large());
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole)
    };
    Incoming { head, body: whole.await }
}

/// A decoder's error comes bare, while one of the connection is wrapped by the HTTP library.
fn unreadable(error: &(dyn Error + 'static)) -> Trouble {
    let bare = error.downcast_ref::<reqwest::Error>().and_then(Error::source).unwrap_or(error);
    match bare.downcast_ref::<io::Error>() {
        Some(fault) if fault.kind() != io::ErrorKind::UnexpectedEof => {
            Trouble::Unusable(format!("is not compressed as its `Content-Encoding` says: {fault}"))
        }
        _ => Trouble::Lost(root_cause(error)),
    }
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

pub(super) struct Judge<'a> {
    pub request: &'a Request,
    pub is_undo: bool,
    /// These two are worked out only for a failure.
    pub target: &'a dyn Fn() -> String,
    pub secrets: &'a dyn Fn() -> Secrets,
}

impl Judge<'_> {
    pub fn judge(&self, incoming: Result<Incoming, Trouble>) -> Result<Json, StepError> {
        let Incoming { head, body } = incoming.map_err(|trouble| self.troubled(trouble, None))?;
        let (status, head) = (head.status, Arc::new(head));
        let is_gone = self.is_undo && self.request.method == Method::DELETE && matches!(status, 404 | 410);
        let is_accepted = is_gone || self.request.accept_status.contains(&status);
        let value = body.as_ref().map_err(Clone::clone).and_then(|body| decode(&head.headers, body));
        let lenient =
            || body.as_ref().map_or(Value::Null, |body| String::from_utf8_lossy(body).as_ref().into());
        match value {
            Ok(value) if is_accepted || (200..300).contains(&status) => Ok(Json { value, head: Some(head) }),
            // Nothing reads an undo's value, and an accepted status says all that matters.
            Err(_) if is_accepted || (self.is_undo && (200..300).contains(&status)) => {
                Ok(Json { value: lenient(), head: Some(head) })
            }
            Err(trouble) if (200..300).contains(&status) => Err(self.troubled(trouble, Some(head))),
            value => Err(self.refused(head, value.unwrap_or_else(|_| lenient()))),
        }
    }

    fn troubled(&self, trouble: Trouble, head: Option<Arc<Head>>) -> StepError {
        let error = |what: String| {
            StepError::from(Failure {
                message: self.message(&(self.secrets)(), &what, ""),
                head,
                ..Failure::default()
            })
        };
        match trouble {
            Trouble::Unreachable(cause) => error(format!("could not connect: {cause}")),
            Trouble::Lost(cause) => error(format!("got no whole reply: {cause}")).outcome_unknown(),
            Trouble::Unusable(fault) => {
                error(format!("got a reply that {fault}")).outcome_unknown().permanent()
            }
        }
    }

    fn refused(&self, mut head: Arc<Head>, body: Value) -> StepError {
        let status = head.status;
        let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        let note = if (300..400).contains(&status) { " (redirects are not followed)" } else { "" };
        let what = format!("answered {status} {}", reason.unwrap_or_default());
        let secrets = (self.secrets)();
        let body = secrets.scrub_value(&body);
        let quoted = if body.is_null() { "".into() } else { body.to_text() };
        let message = self.message(&secrets, &format!("{}{note}", what.trim_end()), &quoted);
        let pause = retry_after(&head.headers);
        let meant_for_caller = self.request.pass_status.contains(&status);
        // A challenge is passed on and stored, and some backends quote the token that they refused.
        for (_, challenge) in Arc::make_mut(&mut head)
            .headers
            .iter_mut()
            .filter(|(name, _)| *name == http::header::WWW_AUTHENTICATE)
        {
            let scrubbed =
                secrets.scrub(&String::from_utf8_lossy(challenge.as_bytes()), challenge.len()).parse();
            *challenge = scrubbed.unwrap_or(http::HeaderValue::from_static(""));
        }
        let mut error = StepError::from(Failure {
            message,
            head: Some(head),
            body: body.clone(),
            meant_for_caller,
            in_own_words: false,
        });
        error = pause.into_iter().fold(error, StepError::with_retry_after);
        error = if status >= 500 { error.outcome_unknown() } else { error };
        if matches!(status, 408 | 429 | 500 | 502..) { error } else { error.permanent() }
    }

    /// On one line, and with nothing that a terminal would obey.
    fn message(&self, secrets: &Secrets, what: &str, quoted: &str) -> String {
        let target = secrets.scrub(&(self.target)(), QUOTED_URL_BYTES);
        let separator = if quoted.trim().is_empty() { "" } else { ": " };
        let message = format!(
            "{target} {}{separator}{}",
            secrets.scrub(what, QUOTED_URL_BYTES),
            secrets.scrub(quoted, QUOTED_BYTES)
        );
        message
            .split(|character: char| character.is_whitespace() || character.is_control())
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    }
}

fn decode(headers: &HeaderMap, body: &[u8]) -> Result<Value, Trouble> {
    if let Some(coding) = compression(headers).filter(|_| !body.is_empty()) {
        return Err(Trouble::Unusable(format!(
            "is compressed as `{coding}`; only `gzip`, `deflate`, `br` and `zstd`, as asked for, are read"
        )));
    }
    let mime = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse::<Mime>().ok());
    let charset = mime
        .as_ref()
        .and_then(|mime| Encoding::for_label(mime.get_param(mime::CHARSET)?.as_str().as_bytes()));
    let (text, encoding, malformed) = charset.unwrap_or(UTF_8).decode(body);
    let is_json = mime.map(|mime| mime.subtype() == mime::JSON || mime.suffix() == Some(mime::JSON));
    match is_json {
        _ if malformed => Err(Trouble::Unusable(format!("is not {} text", encoding.name()))),
        _ if text.is_empty() => Ok(Value::Null),
        Some(true) if text.trim().is_empty() => Ok(Value::Null),
        Some(true) => {
            Value::parse(&text).map_err(|error| Trouble::Unusable(format!("is not usable JSON: {error}")))
        }
        Some(false) => Ok(text.as_ref().into()),
        None => Ok(Value::parse(&text).unwrap_or_else(|_| text.as_ref().into())),
    }
}

/// The client removes the header of what it has decompressed. Some servers put a charset or `none` there.
fn compression(headers: &HeaderMap) -> Option<&str> {
    let is_compression = |coding: &&str| {
        let coding = coding.to_ascii_lowercase();
        ["zip", "deflate", "br", "zstd", "compress", "lz", "xz", "snappy"]
            .iter()
            .any(|part| coding.contains(part))
    };
    headers.get_all(CONTENT_ENCODING).iter().filter_map(|value| value.to_str().ok()).find(is_compression)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let by_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(by_date)
}
