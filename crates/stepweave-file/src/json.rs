//! The public face of a value.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use http::HeaderMap;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::value::Value;

/// A JSON value that keeps its key order and every digit. It is cheap to clone.
///
/// It prints as JSON, indented with `{:#}`. Its serde traits work with `serde_json` only.
#[derive(Clone, Default)]
pub struct Json {
    pub(crate) value: Value,
    /// Set for the value of an HTTP step, and for the output of a flow that has a `response`.
    pub(crate) head: Option<Arc<Head>>,
}

#[derive(Clone)]
pub(crate) struct Head {
    pub status: u16,
    pub headers: HeaderMap,
}

impl Json {
    /// Converts it to a type of your own.
    ///
    /// # Errors
    ///
    /// If it does not have that type's shape.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.to_string())
    }

    pub(crate) fn of(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::to_string(value)?.parse()
    }
}

/// The error without its line and column.
pub(crate) fn reason_of(error: &serde_json::Error) -> String {
    let whole = error.to_string();
    whole.rsplit_once(" at line ").map_or(&*whole, |(reason, _)| reason).to_owned()
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self { value, head: None }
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
        self.value == other.value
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
        // A flow may have put the deepest input inside values of its own, and what it stored must be read back.
        let text = Box::<RawValue>::deserialize(deserializer)?;
        Value::parse_within(text.get(), 4 * crate::limits::MAX_DEPTH).map(Self::from).map_err(Error::custom)
    }
}
