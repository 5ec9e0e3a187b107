//! Writes values as JSON text.

use std::borrow::Cow;
use std::fmt;

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::ser::{Error, Serialize, Serializer};

use super::Value;
use crate::interrupt::{checkpoint, checkpoint_bytes};

impl Value {
    /// The value as it appears when it is interpolated into text: its JSON, without the quotes around a string or
    /// around the base64 of bytes.
    pub fn to_text(&self) -> Cow<'_, str> {
        // Whoever asks for the text passes over it.
        checkpoint_bytes(self.json_size());
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            Self::Decimal(decimal) => decimal.to_text(),
            Self::Bytes(bytes) => Cow::Owned(BASE64_STANDARD.encode(bytes)),
            _ => Cow::Owned(self.to_string()),
        }
    }

    /// The value as JSON in which whole numbers such as `1999.00` are written as integers.
    pub fn to_json_with_integers(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Reformatted { value: self, with_integers: true })
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::List(list) if list.raw.is_none() => checkpoint(2 * list.len()),
            Self::Object(object) if object.raw.is_none() => checkpoint(4 * object.len()),
            _ => checkpoint_bytes(self.json_size()),
        }
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Int(int) => serializer.serialize_i128(*int),
            Self::Decimal(decimal) => decimal.serialize(serializer),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Bytes(bytes) => serializer.collect_str(&Base64Display::new(bytes, &BASE64_STANDARD)),
            Self::List(list) if let Some(raw) = &list.raw => raw.serialize(serializer),
            Self::Object(object) if let Some(raw) = &object.raw => raw.serialize(serializer),
            Self::List(list) => serializer.collect_seq(list.iter()),
            Self::Object(object) => serializer.collect_map(object.iter().map(|(key, value)| (&**key, value))),
            Self::Cel(_) => Err(S::Error::custom("it is not data")),
        }
    }
}

/// Serializes a value without reusing its original text, so that it can be indented or have its numbers changed.
#[derive(Clone, Copy)]
struct Reformatted<'a> {
    value: &'a Value,
    with_integers: bool,
}

impl Serialize for Reformatted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let reformat = |value| Self { value, ..*self };
        match self.value {
            Value::List(list) => serializer.collect_seq(list.iter().map(reformat)),
            Value::Object(object) => {
                serializer.collect_map(object.iter().map(|(key, value)| (&**key, reformat(value))))
            }
            number
                if self.with_integers
                    && let Some(int) = number.as_int() =>
            {
                serializer.serialize_i128(int)
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

/// JSON on one line, or indented with `{:#}`.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = if f.alternate() {
            serde_json::to_string_pretty(&Reformatted { value: self, with_integers: false })
        } else {
            serde_json::to_string(self)
        };
        f.pad(json.as_deref().unwrap_or(self.kind()))
    }
}
