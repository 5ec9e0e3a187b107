//! Parses JSON text into values, lazily: a large reply of which one field is used is never parsed in full.

use std::borrow::Cow;
use std::fmt;
use std::sync::atomic::Ordering;

use serde::de::{Deserializer, IgnoredAny, Visitor};

use super::footprint::Shape;
use super::scan::{Scanned, fields, parts, validate, without_whitespace};
use super::{Fields, Lazy, Parsed, Raw, Value};
use crate::interrupt::checkpoint;
use crate::limits::MAX_DEPTH;
use crate::memory::{SMALL, hold, reserve_memory};

/// Parsing this many bytes takes about as long as one operation of an expression.
pub(super) const BYTES_PER_OPERATION: usize = 8;

/// A list takes many times its text once it is parsed. So one of this size is scanned for its length or for one item,
/// this many times.
const LARGE_LIST: usize = 64 << 10;
const MOST_SEARCHES_OF_LIST: u8 = 8;

const WHITESPACE: [char; 4] = [' ', '\t', '\r', '\n'];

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
        let trimmed = json.trim_matches(WHITESPACE);
        match validate(trimmed, max_depth) {
            Some(Scanned { has_whitespace: false, depth }) => Ok(Self::from_raw(trimmed, depth)),
            Some(Scanned { depth, .. }) => Ok(Self::from_text(without_whitespace(trimmed.into()), depth)),
            None => {
                // `serde_json` says what is wrong, and where.
                serde_json::from_str::<IgnoredAny>(json)?;
                Err(JsonError::TooDeep { limit: max_depth })
            }
        }
    }

    /// Like [`parse_within`](Self::parse_within) for a list or an object, whose value takes over the text's memory.
    ///
    /// # Errors
    ///
    /// Any other text is given back as it was.
    pub fn parse_in_place(json: Vec<u8>, max_depth: usize) -> Result<Self, Vec<u8>> {
        let json = String::from_utf8(json).map_err(|error| error.into_bytes())?;
        match validate(&json, max_depth) {
            None | Some(Scanned { depth: 0, .. }) => Err(json.into_bytes()),
            Some(Scanned { has_whitespace: true, depth }) => {
                Ok(Self::from_text(without_whitespace(json), depth))
            }
            Some(Scanned { depth, .. }) => Ok(Self::from_text(json, depth)),
        }
    }

    /// `json` is a list or an object that is valid and compact.
    fn from_text(json: String, depth: usize) -> Self {
        let is_list = json.starts_with('[');
        let raw = Raw::Own(json.into());
        if is_list {
            Self::List(Lazy::from_raw(raw, depth))
        } else {
            Self::Object(Lazy::from_raw(raw, depth))
        }
    }

    /// Parses a number in JSON's syntax, and keeps its digits.
    pub fn parse_number(text: &str) -> Option<Self> {
        if !text.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            return None;
        }
        validate(text, 0).map(|_| Self::from_raw(text.trim_matches(WHITESPACE), 0))
    }

    /// Like [`field`](Self::field). Often only one field of a reply is used, so the first access finds its field in the
    /// text, and builds none of the others.
    pub(crate) fn extract_field(&self, name: &str) -> Option<Self> {
        if let Self::Object(object) = self
            && let Some(raw) = object.text_to_search(1)
        {
            return find_field(raw, name).map(|raw| Self::extracted(raw, self.depth() - 1));
        }
        self.field(name).cloned()
    }

    /// The item at `index`, if the value is a list that has it. The first few reads of a large list build no other item.
    pub(crate) fn extract_item(&self, index: usize) -> Option<Self> {
        let Self::List(list) = self else { return None };
        let Some(raw) = list.text_to_search_if_large() else { return list.get(index).cloned() };
        parts(raw).nth(index).map(|raw| Self::extracted(raw, self.depth() - 1))
    }

    /// The length of a list. The first few times, that of a large one is found without building its items.
    pub(crate) fn count_items(&self) -> usize {
        let Self::List(list) = self else { return 0 };
        list.text_to_search_if_large().map_or_else(|| list.len(), |raw| parts(raw).count())
    }

    fn extracted(json: &str, depth: usize) -> Self {
        reserve_memory(json.len());
        Self::from_raw(json, depth)
    }

    /// `json` is valid and compact.
    pub(super) fn from_raw(json: &str, depth: usize) -> Self {
        checkpoint(2 + json.len() / 64);
        match json.as_bytes().first() {
            Some(b'{' | b'[') => Self::from_text(json.into(), depth),
            Some(b'"') => Self::Text(unquoted(json).into()),
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'n') | None => Self::Null,
            Some(_) => Self::from_raw_number(json),
        }
    }
}

impl<T: Contents> Lazy<T> {
    /// The text, unless it has been parsed, or has been searched `most` times.
    fn text_to_search(&self, most: u8) -> Option<&str> {
        let searches = self.searches.load(Ordering::Relaxed);
        let raw = self.raw.as_deref().filter(|_| searches < most && self.parsed.get().is_none())?;
        checkpoint(raw.len() / BYTES_PER_OPERATION);
        self.searches.store(searches + 1, Ordering::Relaxed);
        Some(raw)
    }

    #[inline]
    fn text_to_search_if_large(&self) -> Option<&str> {
        if self.extent.json_size < LARGE_LIST { None } else { self.text_to_search(MOST_SEARCHES_OF_LIST) }
    }
}

/// The parsed form of a list or an object.
pub trait Contents: Default + Send + 'static {
    /// `length` is how many parts there are, or 0 if that is not known.
    fn parse(json: &str, depth: usize, length: usize) -> Self;

    /// The parts, and how many keys they have.
    fn parts(&self) -> (impl Iterator<Item = &Value>, usize);
}

impl<T: Contents> Parsed<T> {
    /// Parses one level. A large one is measured first, so that its memory can be refused before it is taken.
    pub(super) fn of(json: &str, depth: usize) -> Self {
        if json.len() >= SMALL {
            let shape = Shape::of_text(json);
            let _hold = hold(shape.parsed_size(json));
            return Self { contents: T::parse(json, depth, shape.length), _hold };
        }
        let contents = T::parse(json, depth, 0);
        let shape = {
            let (parts, keys) = contents.parts();
            Shape::of_parts(parts, keys)
        };
        Self { _hold: hold(shape.parsed_size(json)), contents }
    }
}

impl Contents for Vec<Value> {
    fn parse(json: &str, depth: usize, length: usize) -> Self {
        let mut items = Self::with_capacity(length);
        items.extend(parts(json).map(|item| Value::from_raw(item, depth - 1)));
        items
    }

    fn parts(&self) -> (impl Iterator<Item = &Value>, usize) {
        (self.iter(), 0)
    }
}

impl Contents for Fields {
    fn parse(json: &str, depth: usize, length: usize) -> Self {
        let mut parsed = Self::with_capacity(length);
        for (key, value) in fields(json) {
            parsed.insert(unquoted(key).into(), Value::from_raw(value, depth - 1));
        }
        parsed
    }

    fn parts(&self) -> (impl Iterator<Item = &Value>, usize) {
        (self.values(), self.len())
    }
}

/// The text of a valid JSON string, in which half of a surrogate pair becomes U+FFFD. JavaScript cuts strings in the
/// middle of a pair, and the result is valid JSON but not valid Unicode.
fn unquoted(json: &str) -> Cow<'_, str> {
    struct Lenient;

    impl Visitor<'_> for Lenient {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into())
        }
    }

    if !json.as_bytes().contains(&b'\\') {
        return json[1..json.len() - 1].into();
    }
    serde_json::Deserializer::from_str(json)
        .deserialize_bytes(Lenient)
        .expect("the text is a valid string")
        .into()
}

/// The text of a field of an object that is valid and compact. Of a repeated key, this is the last, as in parsing.
fn find_field<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    let mut matches = fields(object).filter(|(key, _)| unquoted(key) == name).map(|(_, value)| value);
    let first = matches.next()?;
    let rest = &object[first.as_ptr().addr() - object.as_ptr().addr() + first.len()..];
    // Searching the text is several times faster than passing over its fields. Only an escape can spell the name otherwise.
    let may_repeat = rest.contains(name) || rest.contains('\\');
    Some(if may_repeat { matches.last().unwrap_or(first) } else { first })
}

#[cfg(test)]
mod tests {
    use super::Value;

    #[test]
    fn a_text_that_is_parsed_in_place_gives_the_same_value_or_is_given_back() {
        for json in [" [1, \"a \\\" b\\\\\", {\"c\":\n null}]\r\n", "{\"a\":[]}", "[1]\n"] {
            let in_place = Value::parse_in_place(json.into(), 2).unwrap();
            let expected = serde_json::from_str::<serde_json::Value>(json).unwrap().to_string();
            assert_eq!([in_place.to_string(), Value::parse(json).unwrap().to_string()], [&*expected; 2]);
        }
        for other in [&b"[1, "[..], b" 7 ", b"[[ [1]]]", b"[\"\xff\"]", b""] {
            assert_eq!(Value::parse_in_place(other.into(), 2).unwrap_err(), other);
        }
    }

    #[test]
    fn a_large_list_gives_the_same_items_before_and_after_it_is_parsed() {
        let list = Value::parse(&Value::list((0..20_000usize).map(|n| Value::list([n.into()]))).to_string())
            .unwrap();
        for _ in 0..5 {
            assert_eq!(list.count_items(), 20_000);
            assert_eq!(list.extract_item(19_999).unwrap().to_string(), "[19999]");
            assert!(list.extract_item(20_000).is_none());
        }
    }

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
        for json in
            [r#"{"a":1,"a":2}"#, r#"{"a":1,"\u0061":2}"#, r#"{"a":2,"b":{"a":1}}"#, r#"{"b":1,"a":2}"#]
        {
            assert_eq!(Value::parse(json).unwrap().extract_field("a").unwrap().to_string(), "2", "{json}");
        }
        assert_eq!(
            Value::parse(json).unwrap().extract_field("b").unwrap().to_string(),
            r#"[{"c":"\\\" }"}]"#
        );
    }
}
