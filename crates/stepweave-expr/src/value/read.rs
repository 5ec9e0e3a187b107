//! Parses JSON text into values, lazily: a large reply of which one field is used is never parsed in full.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Fields, Lazy, Value};
use crate::interrupt::{checkpoint, checkpoint_bytes};
use crate::limits::MAX_DEPTH;

/// Parsing this many bytes takes about as long as one operation of an expression.
pub(super) const BYTES_PER_OPERATION: usize = 8;

const CHECKED: &str = "the whole text was checked, and its first byte gives its kind";

/// Why a text cannot be parsed as a [`Value`].
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    /// The text is not JSON.
    #[error(transparent)]
    Syntax(#[from] serde_json::Error),
    /// The text is JSON, but nests too deeply.
    #[error("its lists and objects nest more than {limit} deep")]
    TooDeep {
        /// The greatest depth that was allowed.
        limit: usize,
    },
}

impl Value {
    /// Validates the whole text, which may nest up to [`MAX_DEPTH`] deep, but parses only its top level.
    pub fn parse(json: &str) -> Result<Self, JsonError> {
        Self::parse_within(json, MAX_DEPTH)
    }

    /// Like [`parse`](Self::parse), with another limit on the depth.
    pub fn parse_within(json: &str, max_depth: usize) -> Result<Self, JsonError> {
        checkpoint(json.len() / BYTES_PER_OPERATION);
        let raw: &RawValue = serde_json::from_str(json)?;
        checkpoint_bytes(json.len());
        let Scanned { compacted, depth } = scan(raw.get());
        if depth > max_depth {
            return Err(JsonError::TooDeep { limit: max_depth });
        }
        match compacted {
            Some(compacted) => Ok(Self::from_raw(&RawValue::from_string(compacted)?, depth)),
            None => Ok(Self::from_raw(raw, depth)),
        }
    }

    /// Parses a number in JSON's syntax, and keeps its digits.
    pub fn parse_number(text: &str) -> Option<Self> {
        if !text.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            return None;
        }
        let raw = serde_json::from_str(text).ok()?;
        Some(Self::from_raw(raw, 0))
    }

    /// Like [`field`](Self::field). Often only one field of a reply is used, so the first access finds its field in the
    /// text, and builds none of the others.
    pub(crate) fn extract_field(&self, name: &str) -> Option<Self> {
        if let Self::Object(object) = self
            && let (Some(raw), None) = (&object.raw, object.parsed.get())
            && !object.was_searched.load(Ordering::Relaxed)
        {
            checkpoint(raw.get().len() / BYTES_PER_OPERATION);
            object.was_searched.store(true, Ordering::Relaxed);
            let found = serde_json::Deserializer::from_str(raw.get())
                .deserialize_map(FieldFinder(name))
                .expect(CHECKED);
            return found.map(|raw| Self::from_raw(raw, object.extent.depth as usize - 1));
        }
        self.field(name).cloned()
    }

    fn from_raw(raw: &RawValue, depth: usize) -> Self {
        let json = raw.get();
        checkpoint(2 + json.len() / 64);
        match json.as_bytes().first() {
            Some(b'{') => Self::Object(Lazy::from_raw(raw, depth)),
            Some(b'[') => Self::List(Lazy::from_raw(raw, depth)),
            Some(b'"') => Self::Text(reparse::<LenientText>(raw).0),
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'n') | None => Self::Null,
            Some(_) => Self::from_raw_number(raw),
        }
    }
}

/// The result of [`scan`].
struct Scanned {
    /// The text without the whitespace between its tokens, or `None` if it had none.
    compacted: Option<String>,
    depth: usize,
}

/// Measures the depth of valid JSON and strips its whitespace, in one pass.
fn scan(json: &str) -> Scanned {
    let bytes = json.as_bytes();
    let mut compacted: Option<String> = None;
    let mut copied_until = 0;
    let mut at = 0;
    let mut depth = 0;
    let mut max_depth = 0;
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => {
                while bytes[at] != b'"' {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
                at += 1;
            }
            b'[' | b'{' => {
                depth += 1;
                max_depth = max_depth.max(depth);
            }
            b']' | b'}' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                compacted.get_or_insert_default().push_str(&json[copied_until..at - 1]);
                copied_until = at;
            }
            _ => {}
        }
    }
    Scanned { compacted: compacted.map(|start| start + &json[copied_until..]), depth: max_depth }
}

/// The parsed form of a list or an object.
pub trait Contents: Default + Send + 'static {
    fn parse(raw: &RawValue, depth: usize) -> Self;
}

impl Contents for Vec<Value> {
    fn parse(raw: &RawValue, depth: usize) -> Self {
        reparse::<Vec<&RawValue>>(raw).into_iter().map(|item| Value::from_raw(item, depth - 1)).collect()
    }
}

impl Contents for Fields {
    fn parse(raw: &RawValue, depth: usize) -> Self {
        let fields = reparse::<IndexMap<LenientText, &RawValue>>(raw);
        fields.into_iter().map(|(key, value)| (key.0, Value::from_raw(value, depth - 1))).collect()
    }
}

/// Parses part of a text that has been validated.
fn reparse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> T {
    serde_json::from_str(raw.get()).expect(CHECKED)
}

/// Finds the last field with this name in an object, which is the one that parsing keeps.
struct FieldFinder<'a>(&'a str);

impl<'de> Visitor<'de> for FieldFinder<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((key, value)) = fields.next_entry::<&RawValue, &RawValue>()? {
            let raw_key = &key.get()[1..key.get().len() - 1];
            let is_wanted = if raw_key.contains('\\') {
                *reparse::<LenientText>(key).0 == *self.0
            } else {
                raw_key == self.0
            };
            if is_wanted {
                found = Some(value);
            }
        }
        Ok(found)
    }
}

/// A string in which half of a surrogate pair becomes U+FFFD. JavaScript cuts strings in the middle of a pair, and the
/// result is valid JSON but not valid Unicode.
#[derive(PartialEq, Eq, Hash)]
struct LenientText(Arc<str>);

impl<'de> Deserialize<'de> for LenientText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;

        impl Visitor<'_> for Bytes {
            type Value = LenientText;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<LenientText, E> {
                Ok(LenientText(String::from_utf8_lossy(bytes).into()))
            }
        }

        deserializer.deserialize_bytes(Bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::Value;

    #[test]
    fn an_extracted_field_is_the_one_that_parsing_finds() {
        let json = r#"{"a": 1, "\u0062": [ {"c": "\\\" }"} ], "a": 2.50, "\ud83d": null, "": {}}"#;
        for name in ["a", "b", "c", "\\u0062", "\u{fffd}\u{fffd}\u{fffd}", ""] {
            let [picked, parsed] = [(); 2].map(|()| Value::parse(json).unwrap());
            assert_eq!(
                picked.extract_field(name).map(|value| value.to_string()),
                parsed.field(name).map(Value::to_string)
            );
        }
        assert_eq!(
            Value::parse(json).unwrap().extract_field("b").unwrap().to_string(),
            r#"[{"c":"\\\" }"}]"#
        );
    }
}
