//! Bytes in values, and how they are found again in JSON, which writes them as base64.
//!
//! No string marks itself as bytes, since a backend could send the same mark. A store keeps a *layout* beside the JSON.

use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Value;
use crate::interrupt::checkpoint_bytes;

impl Value {
    /// Builds bytes.
    pub fn bytes(bytes: impl Into<Arc<[u8]>>) -> Self {
        Self::Bytes(bytes.into())
    }

    /// The bytes that a string of base64 stands for.
    pub fn from_base64(text: &str) -> Option<Self> {
        checkpoint_bytes(text.len());
        BASE64_STANDARD.decode(text).ok().map(Self::bytes)
    }

    /// The value as a whole body: bytes as they are, and anything else as the UTF-8 of its [text](Self::to_text).
    pub fn to_bytes(&self) -> Cow<'_, [u8]> {
        if let Self::Bytes(bytes) = self {
            checkpoint_bytes(bytes.len());
            return Cow::Borrowed(bytes);
        }
        match self.to_text() {
            Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
            Cow::Owned(text) => Cow::Owned(text.into_bytes()),
        }
    }

    /// Whether the value is bytes, or holds some at any depth. This does not walk the value.
    #[inline]
    pub fn has_bytes(&self) -> bool {
        match self {
            Self::Bytes(_) => true,
            Self::List(list) => list.extent.has_bytes,
            Self::Object(object) => object.extent.has_bytes,
            _ => false,
        }
    }

    /// Calls `visit` with all the bytes in the value.
    pub fn for_each_bytes(&self, visit: &mut impl FnMut(&[u8])) {
        match self {
            Self::Bytes(bytes) => visit(bytes),
            Self::List(items) if self.has_bytes() => items.iter().for_each(|item| item.for_each_bytes(visit)),
            Self::Object(fields) if self.has_bytes() => {
                fields.values().for_each(|field| field.for_each_bytes(visit));
            }
            _ => {}
        }
    }

    /// Says where the value has bytes, if it has any: `true` for bytes, and for a list or an object the layouts of its
    /// parts, by index or name. So the layout of `[1, {'a': b'x'}]` is `{"1": {"a": true}}`. This is a stored format.
    pub fn bytes_layout(&self) -> Option<Self> {
        if !self.has_bytes() {
            return None;
        }
        Some(match self {
            Self::List(items) => {
                Self::object(items.iter().enumerate().filter_map(|(index, item)| {
                    item.bytes_layout().map(|layout| (index.to_string(), layout))
                }))
            }
            Self::Object(fields) => Self::object(
                fields.iter().filter_map(|(name, field)| Some((Arc::clone(name), field.bytes_layout()?))),
            ),
            _ => Self::Bool(true),
        })
    }

    /// Turns the strings that a [layout](Self::bytes_layout) names back into bytes. A string that is not base64, as when
    /// a credential in it has become `***`, gives the bytes of its text.
    pub fn with_bytes_at(&self, layout: &Self) -> Self {
        let restore = |key: &str, part: &Self| match layout.field(key) {
            Some(layout) => part.with_bytes_at(layout),
            None => part.clone(),
        };
        match (self, layout) {
            (Self::Text(text), Self::Bool(true)) => {
                Self::from_base64(text).unwrap_or_else(|| Self::bytes(text.as_bytes()))
            }
            (Self::List(items), Self::Object(_)) => {
                Self::list(items.iter().enumerate().map(|(index, item)| restore(&index.to_string(), item)))
            }
            (Self::Object(fields), Self::Object(_)) => {
                Self::object(fields.iter().map(|(name, field)| (Arc::clone(name), restore(name, field))))
            }
            _ => self.clone(),
        }
    }

    /// The value with base64 strings in place of its bytes.
    pub fn without_bytes(&self) -> Self {
        match self {
            Self::Bytes(_) => Self::Text(self.to_text().into()),
            Self::List(items) if self.has_bytes() => Self::list(items.iter().map(Self::without_bytes)),
            Self::Object(fields) if self.has_bytes() => {
                Self::object(fields.iter().map(|(name, field)| (Arc::clone(name), field.without_bytes())))
            }
            _ => self.clone(),
        }
    }
}
