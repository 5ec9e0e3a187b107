//! Writes values as JSON text.

use std::borrow::Cow;
use std::{fmt, io};

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::ser::{Error, Serialize, SerializeSeq, Serializer};

use super::Value;
use super::read::for_each_item;
use crate::interrupt::{checkpoint, checkpoint_bytes};
use crate::memory::scratch;

/// Larger JSON is measured before it is written, so that its string need not grow.
const LARGE_JSON: usize = 64 << 10;

impl Value {
    /// The value as it appears when it is interpolated into text: its JSON, without the quotes around a string or
    /// around the base64 of bytes.
    pub fn to_text(&self) -> Cow<'_, str> {
        // Whoever asks for the text passes over it.
        checkpoint_bytes(self.json_size());
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            Self::Decimal(decimal) => decimal.to_text(),
            Self::Bytes(bytes) => {
                scratch(self.json_size());
                Cow::Owned(BASE64_STANDARD.encode(bytes))
            }
            _ => Cow::Owned(self.to_json()),
        }
    }

    /// The value as JSON on one line. It is what `to_string` gives, in one allocation.
    pub fn to_json(&self) -> String {
        let written =
            if self.json_size() < LARGE_JSON { serde_json::to_string(self) } else { self.to_large_json() };
        written.unwrap_or_else(|_| self.kind().into())
    }

    fn to_large_json(&self) -> serde_json::Result<String> {
        let mut length = Length(0);
        serde_json::to_writer(&mut length, self)?;
        scratch(length.0);
        let mut json = Vec::with_capacity(length.0);
        serde_json::to_writer(&mut json, self)?;
        String::from_utf8(json).map_err(Error::custom)
    }

    /// The value as JSON in which whole numbers such as `1999.00` are written as integers.
    pub fn to_json_with_integers(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Reformatted { value: self, with_integers: true })
    }
}

/// Counts what is written to it.
struct Length(usize);

impl io::Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
            // Each item is dropped once it is written, where parsing the list would keep them all.
            Value::List(list) if let (Some(raw), None) = (&list.raw, list.parsed.get()) => {
                let mut items = serializer.serialize_seq(None)?;
                let mut written = Ok(());
                for_each_item(raw, |item| {
                    if written.is_ok() {
                        let value = &Value::from_raw(item, self.value.depth() - 1);
                        written = items
                            .serialize_element(&Reformatted { value, with_integers: self.with_integers });
                    }
                });
                written.and_then(|()| items.end())
            }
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
        if !f.alternate() {
            return f.pad(&self.to_json());
        }
        let json = serde_json::to_string_pretty(&Reformatted { value: self, with_integers: false });
        f.pad(json.as_deref().unwrap_or(self.kind()))
    }
}
