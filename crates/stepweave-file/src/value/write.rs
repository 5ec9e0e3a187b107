//! Values to JSON text.

use std::borrow::Cow;
use std::fmt;

use serde::ser::{Error, Serialize, Serializer};

use super::Value;

impl Value {
    /// As it stands in joined text: a string without its quotes, and anything else as JSON.
    pub fn to_text(&self) -> Cow<'_, str> {
        if let Self::Text(text) = self { Cow::Borrowed(text) } else { Cow::Owned(self.to_string()) }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Int(int) => serializer.serialize_i128(*int),
            Self::Decimal(_, Some(digits)) => digits.serialize(serializer),
            Self::Decimal(decimal, None) => serializer.serialize_f64(*decimal),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(list) if let Some(raw) = &list.raw => raw.serialize(serializer),
            Self::Object(object) if let Some(raw) = &object.raw => raw.serialize(serializer),
            Self::List(list) => serializer.collect_seq(list.iter()),
            Self::Object(object) => serializer.collect_map(object.iter().map(|(key, value)| (&**key, value))),
            Self::Cel(_) | Self::Optional(_) => Err(S::Error::custom("it is not data")),
        }
    }
}

/// Writes raw parts afresh, so that they can be indented.
struct Opened<'a>(&'a Value);

impl Serialize for Opened<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::List(list) => serializer.collect_seq(list.iter().map(Opened)),
            Value::Object(object) => {
                serializer.collect_map(object.iter().map(|(key, value)| (&**key, Opened(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

/// JSON on one line, or indented with `{:#}`.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = if f.alternate() {
            serde_json::to_string_pretty(&Opened(self))
        } else {
            serde_json::to_string(self)
        };
        f.pad(json.as_deref().unwrap_or(self.kind()))
    }
}
