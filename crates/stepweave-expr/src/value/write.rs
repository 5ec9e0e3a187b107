//! Writes values as JSON text.

use std::borrow::Cow;
use std::{fmt, io};

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::ser::{Error, Serialize, SerializeSeq, Serializer};
use serde_json::value::RawValue;

use super::Value;
use super::read::BYTES_PER_OPERATION;
use super::scan::parts;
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
            Self::Int(int) if let Ok(small) = i64::try_from(*int) => small.to_string().into(),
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
        self.try_to_json().unwrap_or_else(|_| self.kind().into())
    }

    fn try_to_json(&self) -> io::Result<String> {
        // An integer counts for four bytes of `json_size`, and may take more.
        let mut length = Length(self.json_size() + 64);
        if self.json_size() >= LARGE_JSON {
            length = Length(0);
            self.write_json(&mut length)?;
            scratch(length.0);
        }
        let mut json = Vec::with_capacity(length.0);
        self.write_json(&mut json)?;
        String::from_utf8(json).map_err(io::Error::other)
    }

    /// Writes what [`Serialize`] gives. That must validate JSON text again before it may pass it through.
    fn write_json(&self, out: &mut impl io::Write) -> io::Result<()> {
        let separator = |index| if index == 0 { &b""[..] } else { b"," };
        match self {
            _ if let Some(json) = self.raw_json() => {
                checkpoint_bytes(json.len());
                out.write_all(json.as_bytes())
            }
            Self::Decimal(_) => out.write_all(self.to_text().as_bytes()),
            Self::List(items) => {
                checkpoint(2 * items.len());
                out.write_all(b"[")?;
                for (index, item) in items.iter().enumerate() {
                    out.write_all(separator(index))?;
                    item.write_json(out)?;
                }
                out.write_all(b"]")
            }
            Self::Object(fields) => {
                checkpoint(4 * fields.len());
                out.write_all(b"{")?;
                for (index, (key, value)) in fields.iter().enumerate() {
                    out.write_all(separator(index))?;
                    serde_json::to_writer(&mut *out, &**key)?;
                    out.write_all(b":")?;
                    value.write_json(out)?;
                }
                out.write_all(b"}")
            }
            _ => Ok(serde_json::to_writer(out, self)?),
        }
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
            _ if self.is_raw() => checkpoint(self.json_size() / BYTES_PER_OPERATION),
            Self::List(list) => checkpoint(2 * list.len()),
            Self::Object(object) => checkpoint(4 * object.len()),
            _ => checkpoint_bytes(self.json_size()),
        }
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Int(int) => serializer.serialize_i128(*int),
            Self::Decimal(decimal) => serialize_text(&decimal.to_text(), serializer),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Bytes(bytes) => serializer.collect_str(&Base64Display::new(bytes, &BASE64_STANDARD)),
            Self::List(list) if let Some(raw) = &list.raw => serialize_text(raw, serializer),
            Self::Object(object) if let Some(raw) = &object.raw => serialize_text(raw, serializer),
            Self::List(list) => serializer.collect_seq(list.iter()),
            Self::Object(object) => serializer.collect_map(object.iter().map(|(key, value)| (&**key, value))),
            Self::Cel(_) => Err(S::Error::custom("it is not data")),
        }
    }
}

/// A `RawValue` is the only way to give `serde_json` text as it is, such as a number that is no integer or float.
fn serialize_text<S: Serializer>(json: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serde_json::from_str::<&RawValue>(json).map_err(S::Error::custom)?.serialize(serializer)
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
                for item in parts(raw) {
                    let value = &Value::from_raw(item, self.value.depth() - 1);
                    items.serialize_element(&Reformatted { value, with_integers: self.with_integers })?;
                }
                items.end()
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
