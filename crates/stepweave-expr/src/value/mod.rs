//! The data that flows handle: JSON that keeps its key order and every digit, and bytes. It is cheap to clone.

mod bytes;
mod decimal;
mod digits;
mod footprint;
mod free;
mod read;
mod scan;
mod write;

use std::cmp::Ordering;
use std::ops::Deref;
use std::sync::atomic::AtomicU8;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;

pub use self::decimal::Decimal;
pub(crate) use self::decimal::{MAX_SMALL_SCALE, power_of_ten};
pub(crate) use self::digits::{Digits, MAX_DIGITS};
pub use self::read::JsonError;
use crate::interrupt::{checkpoint, checkpoint_bytes};
use crate::memory::Hold;

/// The fields of an object, in order.
pub type Fields = IndexMap<Arc<str>, Value>;

/// Up to this many fields, a linear search costs less than hashing the name.
const FEW_FIELDS: usize = 8;

/// A JSON value, or bytes. Cloning one copies a pointer at most.
#[derive(Debug, Clone, Default)]
pub enum Value {
    /// JSON's `null`.
    #[default]
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// An integer, wide enough for both signed and unsigned 64-bit ids.
    Int(i128),
    /// Every other number, with its digits as they were written.
    Decimal(Decimal),
    /// A string.
    Text(Arc<str>),
    /// Bytes. In JSON, and wherever else they must be text, they are written as base64.
    Bytes(Arc<[u8]>),
    /// A list, which dereferences to its items.
    List(Arc<Lazy<Vec<Value>>>),
    /// An object, which dereferences to its [`Fields`].
    Object(Arc<Lazy<Fields>>),
    /// A timestamp or a duration. It exists only while an expression is evaluated.
    Cel(Arc<cel::Value>),
}

/// The contents of a list or object. Contents that came as JSON are parsed one level at a time, on first access, and
/// are written out as they came.
#[derive(Debug)]
pub struct Lazy<T: read::Contents> {
    /// The compact JSON text, if the contents were read and not built.
    raw: Option<Raw>,
    parsed: OnceLock<Parsed<T>>,
    /// How often the text has been scanned for one part. After a few times, parsing it costs less.
    searches: AtomicU8,
    extent: Extent,
    /// Counts the text, or the contents if they were built.
    hold: Option<Hold>,
}

#[derive(Debug)]
enum Raw {
    Own(Box<str>),
    /// The text of [unparsed copies](Value::unparsed_copy).
    Shared(Arc<Box<str>>),
}

impl Deref for Raw {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        match self {
            Self::Own(text) => text,
            Self::Shared(text) => text,
        }
    }
}

#[derive(Debug, Default)]
struct Parsed<T> {
    contents: T,
    /// Counts the contents, if they were parsed from the text.
    _hold: Option<Hold>,
}

/// The size and depth of a list or object, which are recorded so that checking a limit never walks a value.
#[derive(Debug)]
struct Extent {
    json_size: usize,
    depth: u32,
    has_bytes: bool,
}

impl Extent {
    /// The extent of `[]` or `{}`.
    const EMPTY: Self = Self { json_size: 2, depth: 1, has_bytes: false };

    /// Counts one item or field, with its comma. `key_size` is zero for an item.
    #[inline]
    fn add(&mut self, key_size: usize, value: &Value) {
        self.json_size = self.json_size.saturating_add(value.json_size()).saturating_add(key_size + 1);
        self.depth = self.depth.max(value.depth() as u32 + 1);
        self.has_bytes |= value.has_bytes();
    }
}

impl<T: read::Contents> Lazy<T> {
    fn from_parsed(contents: T, extent: Extent) -> Arc<Self> {
        let parsed = Parsed { contents, _hold: None }.into();
        Arc::new(Self { raw: None, parsed, searches: AtomicU8::new(0), extent, hold: None })
    }

    #[inline(never)]
    fn parse(&self) -> &Parsed<T> {
        // This comes before the lock, on which a runtime's thread must not wait for a heavy thread.
        checkpoint(self.extent.json_size / read::BYTES_PER_OPERATION);
        self.parsed.get_or_init(|| {
            self.raw.as_deref().map(|raw| Parsed::of(raw, self.extent.depth as usize)).unwrap_or_default()
        })
    }

    fn from_raw(raw: Raw, depth: usize) -> Arc<Self> {
        Arc::new(Self {
            extent: Extent { json_size: raw.len(), depth: depth as u32, has_bytes: false },
            raw: Some(raw),
            parsed: OnceLock::new(),
            searches: AtomicU8::new(0),
            hold: None,
        })
    }

    fn unparsed_copy(&self) -> Option<Arc<Self>> {
        let text = match self.raw.as_ref()? {
            Raw::Shared(text) => Arc::clone(text),
            Raw::Own(text) => {
                checkpoint_bytes(text.len());
                Arc::new(text.clone())
            }
        };
        Some(Self::from_raw(Raw::Shared(text), self.extent.depth as usize))
    }
}

impl<T: read::Contents> Deref for Lazy<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.parsed.get().unwrap_or_else(|| self.parse()).contents
    }
}

impl Value {
    /// Builds a list.
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        let items: Vec<_> = items.into_iter().collect();
        let mut extent = Extent::EMPTY;
        for item in &items {
            extent.add(0, item);
        }
        Self::List(Lazy::from_parsed(items, extent))
    }

    /// Builds an object. If a key is repeated, its last value wins.
    pub fn object<K: Into<Arc<str>>>(fields: impl IntoIterator<Item = (K, Self)>) -> Self {
        let fields: Fields = fields.into_iter().map(|(key, value)| (key.into(), value)).collect();
        let mut extent = Extent::EMPTY;
        for (key, value) in &fields {
            extent.add(key.len() + r#""":"#.len(), value);
        }
        Self::Object(Lazy::from_parsed(fields, extent))
    }

    /// Whether the value is `null`.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Whether the value is a list or object that was read from JSON text, and so holds only data.
    pub(crate) fn is_raw(&self) -> bool {
        matches!(self, Self::List(list) if list.raw.is_some())
            || matches!(self, Self::Object(object) if object.raw.is_some())
    }

    /// An equal list or object that is not parsed, if this was read from JSON text. It shares nothing with this one,
    /// except that copies of a copy share its text.
    pub fn unparsed_copy(&self) -> Option<Self> {
        match self {
            Self::List(list) => list.unparsed_copy().map(Self::List),
            Self::Object(object) => object.unparsed_copy().map(Self::Object),
            _ => None,
        }
    }

    /// The compact text of a list or object that was read from JSON text.
    pub fn raw_json(&self) -> Option<&str> {
        let raw = match self {
            Self::List(list) => &list.raw,
            Self::Object(object) => &object.raw,
            _ => return None,
        };
        raw.as_deref()
    }

    /// The field `name`, if the value is an object that has it.
    #[inline]
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Object(fields) = self else { return None };
        let fields: &Fields = fields;
        if fields.len() > FEW_FIELDS {
            return fields.get(name);
        }
        fields.iter().find(|(key, _)| ***key == *name).map(|(_, value)| value)
    }

    /// Whether the value is a number with neither a point nor an exponent.
    pub(crate) fn is_written_as_integer(&self) -> bool {
        match self {
            Self::Int(_) => true,
            Self::Decimal(decimal) => decimal.is_written_as_integer(),
            _ => false,
        }
    }

    /// About how many bytes the value takes as JSON. Values share their parts, so this can far exceed their memory.
    #[inline]
    pub fn json_size(&self) -> usize {
        match self {
            Self::Text(text) => text.len() + 2,
            Self::Decimal(decimal) => decimal.json_size(),
            Self::List(list) => list.extent.json_size,
            Self::Object(object) => object.extent.json_size,
            Self::Bytes(bytes) => bytes.len().div_ceil(3) * 4 + 2,
            _ => 4,
        }
    }

    /// An upper bound on how deeply the value nests.
    #[inline]
    pub(crate) fn depth(&self) -> usize {
        match self {
            Self::List(list) => list.extent.depth as usize,
            Self::Object(object) => object.extent.depth as usize,
            _ => 0,
        }
    }

    /// The value's type as a message names it, such as "a list".
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Decimal(decimal) if decimal.is_written_as_integer() => "an integer",
            Self::Decimal(_) => "a decimal number",
            Self::Text(_) => "a string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "a list",
            Self::Object(_) => "an object",
            Self::Cel(time) if matches!(**time, cel::Value::Timestamp(_)) => "a timestamp",
            Self::Cel(_) => "a duration",
        }
    }

    /// Orders two values. Returns `None` if their types have no order between them.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => Some(left.cmp(right)),
            (Self::Int(_) | Self::Decimal(_), _) => self.compare_numbers(other),
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            (Self::Bool(left), Self::Bool(right)) => Some(left.cmp(right)),
            (Self::Bytes(left), Self::Bytes(right)) => Some(left.cmp(right)),
            (Self::Cel(left), Self::Cel(right)) => left.partial_cmp(right),
            _ => None,
        }
    }
}

/// Numbers are equal by value, and objects whatever their order.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::List(left), Self::List(right)) => Arc::ptr_eq(left, right) || ***left == ***right,
            (Self::Object(left), Self::Object(right)) => Arc::ptr_eq(left, right) || ***left == ***right,
            (Self::Decimal(left), Self::Decimal(right)) if left.has_same_text(right) => true,
            (Self::Cel(left), Self::Cel(right)) => left == right,
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }
}

impl From<&str> for Value {
    #[inline]
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    #[inline]
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<usize> for Value {
    #[inline]
    fn from(number: usize) -> Self {
        Self::Int(number as i128)
    }
}

impl From<u16> for Value {
    #[inline]
    fn from(number: u16) -> Self {
        Self::Int(number.into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
