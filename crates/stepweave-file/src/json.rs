//! [`Json`], the stable wrapper around the expression crate's [`Value`].

use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use http::HeaderMap;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::ser::Formatter;
use serde_json::value::RawValue;
use stepweave_expr::{Hold, MAX_DEPTH, USE_INT_HINT, Value};

use crate::memory::keep;

/// A text of this size becomes a value without being copied again.
const LARGE_TEXT: usize = 256 << 10;

/// A JSON value that keeps its key order and every digit. It is cheap to clone.
///
/// It prints as JSON, indented with `{:#}`. Its serde traits work with `serde_json` only. Bytes that a flow puts in
/// it are strings of base64.
#[derive(Clone, Default)]
pub struct Json {
    pub(crate) value: Value,
    /// The status and headers of a call's reply, or of the `response` of a flow whose output this is.
    pub(crate) head: Option<Arc<Head>>,
    /// Whether the file built the value from `env` alone, including a credential that is an ordinary word. Such a word
    /// is concealed in stored data only where it cannot have come from a caller or a backend.
    pub(crate) holds_word_credential: bool,
    /// Counts the value's memory, if the value cannot do that itself.
    pub(crate) hold: Option<Hold>,
}

/// The status and headers that come with a value.
#[derive(Clone)]
pub(crate) struct Head {
    pub status: u16,
    pub headers: HeaderMap,
    /// The path that answered a call with a `link`. The next round's link may be relative to it.
    pub path: Option<Box<str>>,
    /// This is behind a pointer because HTTP has none.
    pub detail: Option<Box<Detail>>,
}

/// What a protocol other than HTTP says besides a status.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Detail {
    /// `info.NAME.count`: how many rows a call changed.
    Count(u64),
    /// `error.code`, such as a SQLSTATE.
    Code(String),
}

impl Head {
    pub fn new(status: u16, headers: HeaderMap) -> Self {
        Self { status, headers, path: None, detail: None }
    }

    pub fn with_detail(status: u16, detail: Option<Detail>) -> Self {
        Self { detail: detail.map(Box::new), ..Self::new(status, HeaderMap::new()) }
    }

    pub fn count(&self) -> Option<u64> {
        if let Detail::Count(count) = self.detail.as_deref()? { Some(*count) } else { None }
    }

    pub fn code(&self) -> Option<&str> {
        if let Detail::Code(code) = self.detail.as_deref()? { Some(code) } else { None }
    }
}

impl Json {
    /// The result of the current work, whose new memory is counted for as long as it lives.
    pub(crate) fn kept(mut value: Value) -> Self {
        Self { hold: keep(&mut value), ..value.into() }
    }

    /// Converts the value to a type of your own. A whole number fits an integer type even if it has decimal places, as
    /// `1999.00` does.
    ///
    /// # Errors
    ///
    /// If the value does not have that type's shape.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.to_string())
            .or_else(|_| serde_json::from_str(&self.value.to_json_with_integers()?))
    }

    pub(crate) fn from_serialize(value: &impl Serialize) -> serde_json::Result<Self> {
        let mut json = Vec::with_capacity(128);
        value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, PlainFloats))?;
        str::from_utf8(&json).map_err(Error::custom)?.parse()
    }
}

/// Writes `0.000001` where `serde_json` writes `1e-6`, because a number's text is passed on into URLs and forms.
struct PlainFloats;

impl Formatter for PlainFloats {
    fn write_f32<W: ?Sized + io::Write>(&mut self, writer: &mut W, float: f32) -> io::Result<()> {
        write_float(writer, float, float.into())
    }

    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, float: f64) -> io::Result<()> {
        write_float(writer, float, float)
    }
}

/// Writes `float`, whose value is `value`, with an exponent only if it is very large or very small.
fn write_float<W: ?Sized + io::Write>(
    writer: &mut W,
    float: impl fmt::Display + fmt::LowerExp,
    value: f64,
) -> io::Result<()> {
    if value != 0.0 && !(1e-30..1e30).contains(&value.abs()) {
        write!(writer, "{float:e}")
    } else if value.fract() == 0.0 {
        write!(writer, "{float}.0")
    } else {
        write!(writer, "{float}")
    }
}

/// The error's message without its line and column, and with a hint if a fraction was given for an integer.
pub(crate) fn describe_json_error(error: &serde_json::Error) -> String {
    let whole = error.to_string();
    let reason = whole.rsplit_once(" at line ").map_or(&*whole, |(reason, _)| reason);
    let wanted =
        reason.strip_prefix("invalid type: floating point").and_then(|rest| rest.rsplit_once("expected "));
    let wants_integer = wanted.is_some_and(|(_, kind)| kind.starts_with(['i', 'u']) && !kind.contains(' '));
    if wants_integer { format!("{reason} ({USE_INT_HINT})") } else { reason.to_owned() }
}

// Hidden, because `Value` is not part of the stable API.
#[doc(hidden)]
impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self { value, ..Self::default() }
    }
}

impl FromStr for Json {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        Value::parse(json).map(Self::from).map_err(Error::custom)
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.value.without_bytes() == other.value.without_bytes()
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A flow may have wrapped the deepest input in values of its own, and whatever it stored must be read back.
        let text = Box::<RawValue>::deserialize(deserializer)?;
        if text.get().len() < LARGE_TEXT {
            return Value::parse_within(text.get(), 4 * MAX_DEPTH).map(Self::from).map_err(Error::custom);
        }
        let parsed = Value::parse_in_place(Box::<str>::from(text).into_string().into_bytes(), 4 * MAX_DEPTH);
        let parsed =
            parsed.or_else(|text| Value::parse_within(&String::from_utf8_lossy(&text), 4 * MAX_DEPTH));
        parsed.map(Self::from).map_err(Error::custom)
    }
}
