//! Parses JSON text into values, lazily: a large reply of which one field is used is never parsed in full.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::footprint::Shape;
use super::{Fields, Lazy, Parsed, Raw, Value};
use crate::interrupt::{checkpoint, checkpoint_bytes};
use crate::limits::MAX_DEPTH;
use crate::memory::{SMALL, hold, reserve_memory};

/// Parsing this many bytes takes about as long as one operation of an expression.
pub(super) const BYTES_PER_OPERATION: usize = 8;

/// A list takes many times its text once it is parsed. So one of this size is scanned for its length or for one item,
/// this many times.
const LARGE_LIST: usize = 64 << 10;
const MOST_SEARCHES_OF_LIST: u8 = 8;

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
        let Scanned { has_whitespace, depth } = scan(raw.get());
        if depth > max_depth {
            return Err(JsonError::TooDeep { limit: max_depth });
        }
        if has_whitespace {
            return Ok(Self::from_compacted(raw.get().as_bytes().to_vec(), depth));
        }
        Ok(Self::from_raw(raw, depth))
    }

    /// Like [`parse_within`](Self::parse_within) for a list or an object, whose value takes over the text's memory.
    ///
    /// # Errors
    ///
    /// Any other text is given back as it was.
    pub fn parse_in_place(json: Vec<u8>, max_depth: usize) -> Result<Self, Vec<u8>> {
        let Ok(raw) = serde_json::from_slice::<&RawValue>(&json) else { return Err(json) };
        let Scanned { has_whitespace, depth } = scan(raw.get());
        if depth == 0 || depth > max_depth {
            return Err(json);
        }
        let is_compact = !has_whitespace && raw.get().len() == json.len();
        Ok(if is_compact { Self::from_text(json, depth) } else { Self::from_compacted(json, depth) })
    }

    fn from_compacted(mut json: Vec<u8>, depth: usize) -> Self {
        strip_whitespace(&mut json);
        Self::from_text(json, depth)
    }

    /// `json` is a list or an object that is valid and compact.
    fn from_text(json: Vec<u8>, depth: usize) -> Self {
        let is_list = json.starts_with(b"[");
        let raw = Raw::Own(RawValue::from_string(String::from_utf8(json).expect(CHECKED)).expect(CHECKED));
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
        let raw = serde_json::from_str(text).ok()?;
        Some(Self::from_raw(raw, 0))
    }

    /// Like [`field`](Self::field). Often only one field of a reply is used, so the first access finds its field in the
    /// text, and builds none of the others.
    pub(crate) fn extract_field(&self, name: &str) -> Option<Self> {
        if let Self::Object(object) = self
            && let Some(raw) = object.text_to_search(1)
        {
            let found = serde_json::Deserializer::from_str(raw.get())
                .deserialize_map(FieldFinder(name))
                .expect(CHECKED);
            return found.map(|raw| Self::extracted(raw, self.depth() - 1));
        }
        self.field(name).cloned()
    }

    /// The item at `index`, if the value is a list that has it. The first few reads of a large list build no other item.
    pub(crate) fn extract_item(&self, index: usize) -> Option<Self> {
        let Self::List(list) = self else { return None };
        let Some(raw) = list.text_to_search_if_large() else { return list.get(index).cloned() };
        let (mut at, mut found) = (0, None);
        for_each_item(raw, |item| {
            found = found.or((at == index).then_some(item));
            at += 1;
        });
        found.map(|raw| Self::extracted(raw, self.depth() - 1))
    }

    /// The length of a list. The first few times, that of a large one is found without building its items.
    pub(crate) fn count_items(&self) -> usize {
        let Self::List(list) = self else { return 0 };
        list.text_to_search_if_large().map_or_else(|| list.len(), |raw| Shape::of_text(raw.get()).length)
    }

    fn extracted(raw: &RawValue, depth: usize) -> Self {
        reserve_memory(raw.get().len());
        Self::from_raw(raw, depth)
    }

    pub(super) fn from_raw(raw: &RawValue, depth: usize) -> Self {
        let json = raw.get();
        checkpoint(2 + json.len() / 64);
        match json.as_bytes().first() {
            Some(b'{') => Self::Object(Lazy::from_raw(Raw::Own(raw.to_owned()), depth)),
            Some(b'[') => Self::List(Lazy::from_raw(Raw::Own(raw.to_owned()), depth)),
            Some(b'"') => Self::Text(reparse::<LenientText>(raw).0),
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'n') | None => Self::Null,
            Some(_) => Self::from_raw_number(raw),
        }
    }
}

impl<T: Contents> Lazy<T> {
    /// The text, unless it has been parsed, or has been searched `most` times.
    fn text_to_search(&self, most: u8) -> Option<&RawValue> {
        let searches = self.searches.load(Ordering::Relaxed);
        let raw = self.raw.as_deref().filter(|_| searches < most && self.parsed.get().is_none())?;
        checkpoint(raw.get().len() / BYTES_PER_OPERATION);
        self.searches.store(searches + 1, Ordering::Relaxed);
        Some(raw)
    }

    #[inline]
    fn text_to_search_if_large(&self) -> Option<&RawValue> {
        if self.extent.json_size < LARGE_LIST { None } else { self.text_to_search(MOST_SEARCHES_OF_LIST) }
    }
}

/// The result of [`scan`].
struct Scanned {
    /// Whether there is whitespace between its tokens.
    has_whitespace: bool,
    depth: usize,
}

/// Passes over valid JSON once.
fn scan(json: &str) -> Scanned {
    let bytes = json.as_bytes();
    let mut scanned = Scanned { has_whitespace: false, depth: 0 };
    let mut at = 0;
    let mut depth = 0;
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => at = end_of_string(bytes, at),
            b'[' | b'{' => {
                depth += 1;
                scanned.depth = scanned.depth.max(depth);
            }
            b']' | b'}' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => scanned.has_whitespace = true,
            _ => {}
        }
    }
    scanned
}

/// The index after a string's closing quote, given that after its opening one.
#[inline]
pub(super) fn end_of_string(json: &[u8], mut at: usize) -> usize {
    while json[at] != b'"' {
        at += if json[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}

/// Removes the whitespace between the tokens of valid JSON.
fn strip_whitespace(json: &mut Vec<u8>) {
    let (mut at, mut kept) = (0, 0);
    while let Some(&byte) = json.get(at) {
        if byte == b'"' {
            let end = end_of_string(json, at + 1);
            json.copy_within(at..end, kept);
            (at, kept) = (end, kept + end - at);
        } else {
            json[kept] = byte;
            kept += usize::from(!byte.is_ascii_whitespace());
            at += 1;
        }
    }
    json.truncate(kept);
}

/// The parsed form of a list or an object.
pub trait Contents: Default + Send + 'static {
    /// `length` is how many parts there are, or 0 if that is not known.
    fn parse(raw: &RawValue, depth: usize, length: usize) -> Self;

    /// The parts, and how many keys they have.
    fn parts(&self) -> (impl Iterator<Item = &Value>, usize);
}

impl<T: Contents> Parsed<T> {
    /// Parses one level. A large one is measured first, so that its memory can be refused before it is taken.
    pub(super) fn of(raw: &RawValue, depth: usize) -> Self {
        let json = raw.get();
        if json.len() >= SMALL {
            let shape = Shape::of_text(json);
            let _hold = hold(shape.parsed_size(json));
            return Self { contents: T::parse(raw, depth, shape.length), _hold };
        }
        let contents = T::parse(raw, depth, 0);
        let shape = {
            let (parts, keys) = contents.parts();
            Shape::of_parts(parts, keys)
        };
        Self { _hold: hold(shape.parsed_size(json)), contents }
    }
}

impl Contents for Vec<Value> {
    fn parse(raw: &RawValue, depth: usize, length: usize) -> Self {
        let mut items = Self::with_capacity(length);
        for_each_item(raw, |item| items.push(Value::from_raw(item, depth - 1)));
        items
    }

    fn parts(&self) -> (impl Iterator<Item = &Value>, usize) {
        (self.iter(), 0)
    }
}

impl Contents for Fields {
    fn parse(raw: &RawValue, depth: usize, length: usize) -> Self {
        let parser = FieldParser { fields: Self::with_capacity(length), depth: depth - 1 };
        serde_json::Deserializer::from_str(raw.get()).deserialize_map(parser).expect(CHECKED)
    }

    fn parts(&self) -> (impl Iterator<Item = &Value>, usize) {
        (self.values(), self.len())
    }
}

/// Calls `visit` with the text of each item of a list.
pub(super) fn for_each_item<'a>(list: &'a RawValue, visit: impl FnMut(&'a RawValue)) {
    struct Items<F>(F);

    impl<'de, F: FnMut(&'de RawValue)> Visitor<'de> for Items<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
            while let Some(item) = items.next_element()? {
                (self.0)(item);
            }
            Ok(())
        }
    }

    serde_json::Deserializer::from_str(list.get()).deserialize_seq(Items(visit)).expect(CHECKED);
}

struct FieldParser {
    fields: Fields,
    depth: usize,
}

impl<'de> Visitor<'de> for FieldParser {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Fields, A::Error> {
        while let Some((key, value)) = fields.next_entry::<LenientText, &RawValue>()? {
            self.fields.insert(key.0, Value::from_raw(value, self.depth));
        }
        Ok(self.fields)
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
        assert_eq!(
            Value::parse(json).unwrap().extract_field("b").unwrap().to_string(),
            r#"[{"c":"\\\" }"}]"#
        );
    }
}
