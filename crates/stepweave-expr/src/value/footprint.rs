//! How much memory values take, and the [`Hold`]s that they keep for it.
//!
//! A list or an object has one hold for itself, and another for the contents that are parsed out of its text. Strings
//! and bytes have none, and count for the list or object that they are in.

use std::collections::HashMap;
use std::sync::Arc;

use super::read::Contents;
use super::scan::end_of_string;
use super::{Decimal, Fields, Lazy, Value};
use crate::interrupt::checkpoint;
use crate::memory::{Hold, SMALL};

/// What an allocator and an `Arc` add to each allocation, on average.
const OVERHEAD: usize = 32;
const CONTAINER: usize = size_of::<Lazy<Fields>>() + OVERHEAD;
const ITEM: usize = size_of::<Value>();
/// An entry of the map, and its place in the index.
const FIELD: usize = size_of::<(usize, Arc<str>, Value)>() + 16;

/// What one level of JSON text holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    pub length: usize,
    /// The lists and objects, and the numbers with an exponent, which are about as large.
    containers: usize,
    /// The strings, with an object's keys.
    strings: usize,
}

impl Shape {
    /// Scans a list or an object that is valid and compact.
    pub fn of_text(json: &str) -> Self {
        let bytes = json.as_bytes();
        let mut shape = Self { length: usize::from(bytes.len() > 2), ..Self::default() };
        let (mut at, mut depth) = (0, 0);
        while let Some(&byte) = bytes.get(at) {
            at += 1;
            match byte {
                b'"' => {
                    at = end_of_string(bytes, at);
                    shape.strings += usize::from(depth == 1);
                }
                b'[' | b'{' => {
                    shape.containers += usize::from(depth == 1);
                    depth += 1;
                }
                b']' | b'}' => depth -= 1,
                b',' if depth == 1 => shape.length += 1,
                b'e' | b'E' if depth == 1 && bytes[at - 2].is_ascii_digit() => shape.containers += 1,
                _ => {}
            }
        }
        shape
    }

    pub fn of_parts<'a>(parts: impl Iterator<Item = &'a Value>, keys: usize) -> Self {
        let mut shape = Self { strings: keys, ..Self::default() };
        for part in parts {
            shape.length += 1;
            match part {
                Value::List(_) | Value::Object(_) | Value::Decimal(Decimal::Verbatim(_)) => {
                    shape.containers += 1
                }
                Value::Text(_) => shape.strings += 1,
                _ => {}
            }
        }
        shape
    }

    /// The memory of the level once it is parsed. Each part has a copy of its own text.
    pub fn parsed_size(self, json: &str) -> usize {
        let each = if json.starts_with('{') { FIELD } else { ITEM };
        json.len() + self.length * each + self.containers * CONTAINER + self.strings * OVERHEAD
    }
}

impl Value {
    /// The memory that only this value keeps alive, and that no hold counts. Of a value that has just been computed,
    /// that is what the computing has added.
    pub fn new_memory(&self) -> usize {
        Measure { references: Some(HashMap::new()) }.value(self)
    }

    /// The memory that no hold counts, whoever shares it. A part that occurs twice counts twice.
    pub fn unheld_memory(&self) -> usize {
        Measure { references: None }.value(self)
    }

    /// Makes the value keep `hold` for as long as it lives. The hold is given back if the value has no place for it:
    /// it is no list or object, is shared, or has one already.
    pub fn keep(&mut self, hold: Hold) -> Option<Hold> {
        let place = match self {
            Self::List(list) => Arc::get_mut(list).map(|list| &mut list.hold),
            Self::Object(object) => Arc::get_mut(object).map(|object| &mut object.hold),
            _ => None,
        };
        match place {
            Some(place @ None) => place.replace(hold),
            _ => Some(hold),
        }
    }
}

struct Measure {
    /// If shared parts are left out, how often each large one has been met.
    references: Option<HashMap<usize, usize>>,
}

impl Measure {
    fn value(&mut self, value: &Value) -> usize {
        let size = value.json_size();
        match value {
            Value::Text(text) if self.counts(text, size) => text.len() + OVERHEAD,
            Value::Bytes(bytes) if self.counts(bytes, size) => bytes.len() + OVERHEAD,
            Value::Decimal(Decimal::Verbatim(number)) if self.counts(number, size) => 2 * size + CONTAINER,
            Value::List(list) if self.counts(list, size) => self.lazy(list, |measure, items| {
                items.capacity() * ITEM + items.iter().map(|item| measure.value(item)).sum::<usize>()
            }),
            Value::Object(object) if self.counts(object, size) => self.lazy(object, |measure, fields| {
                let field = |(key, field): (&Arc<str>, &Value)| {
                    let of_key = if Arc::strong_count(key) == 1 { key.len() + OVERHEAD } else { 0 };
                    of_key + measure.value(field)
                };
                fields.capacity() * FIELD + fields.iter().map(field).sum::<usize>()
            }),
            _ => 0,
        }
    }

    fn lazy<T: Contents>(&mut self, lazy: &Lazy<T>, built: impl FnOnce(&mut Self, &T) -> usize) -> usize {
        match (&lazy.raw, lazy.parsed.get()) {
            (Some(_), _) if lazy.hold.is_some() => 0,
            (Some(raw), _) => CONTAINER + raw.len(),
            // Its hold does not count the parts that it shared when it was built.
            (None, Some(_)) if lazy.hold.is_some() && self.references.is_some() => 0,
            (None, Some(parsed)) => {
                checkpoint(parsed.contents.parts().0.size_hint().0 / 2);
                CONTAINER + built(self, &parsed.contents)
            }
            (None, None) => CONTAINER,
        }
    }

    /// A shared part counts when the last reference to it turns out to be in this value too.
    fn counts<T: ?Sized>(&mut self, part: &Arc<T>, size: usize) -> bool {
        let Some(references) = &mut self.references else { return true };
        let owners = Arc::strong_count(part);
        if owners == 1 || size < SMALL {
            return owners == 1;
        }
        let met = references.entry(Arc::as_ptr(part).addr()).or_default();
        *met += 1;
        *met == owners
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_finds_the_shape_that_parsing_does() {
        let counts = |shape: Shape| (shape.length, shape.containers, shape.strings);
        for json in ["[]", "[1]", r#"[true,1e5,"a,\"[",{"b":[1,2]},[],null]"#] {
            let Ok(Value::List(items)) = Value::parse(json) else { panic!("{json} is a list") };
            assert_eq!(counts(Shape::of_text(json)), counts(Shape::of_parts(items.iter(), 0)), "{json}");
        }
        assert_eq!(counts(Shape::of_text(r#"{"a":"b","c":{"d":1}}"#)), (2, 1, 3));
    }

    #[test]
    fn a_part_is_new_only_if_nothing_else_has_it() {
        let text = Value::from("x".repeat(100_000));
        let twice = Value::list([text.clone(), text.clone()]);
        assert!(twice.new_memory() < 1000 && twice.unheld_memory() > 200_000);
        drop(text);
        assert!((100_000..101_000).contains(&twice.new_memory()));
    }
}
