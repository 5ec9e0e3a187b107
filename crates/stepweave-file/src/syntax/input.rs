//! A flow's declared input, and the check of a run's input against it.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use stepweave_expr::{Value, suggest};

use super::keys;
use crate::reader::{Reader, key_names};
use crate::yaml::{Entry, NodeKind};

#[derive(Debug)]
pub(crate) struct InputField {
    /// The field's type, which is one of [`keys::TYPES`].
    pub kind: &'static str,
    pub default: Option<Value>,
    pub optional: bool,
}

/// Why a value does not fit an input field. The message follows the field's name.
#[derive(Debug, thiserror::Error)]
enum FieldError {
    #[error("must be an integer of at most 64 bits")]
    IntegerTooLarge,
    #[error("must be bytes, which are written as base64 with its padding")]
    NotBase64,
    #[error("must be {}, but it is {found}", with_article(.expected))]
    WrongType { expected: &'static str, found: &'static str },
}

impl InputField {
    pub fn is_required(&self) -> bool {
        self.default.is_none() && !self.optional
    }

    /// Gives the value as the flow sees it, in which an integer that was written `1.0` is `1`.
    fn check(&self, value: &Value) -> Result<Value, FieldError> {
        match (self.kind, value) {
            ("integer", _) if value.is_number() && !value.is_fraction() => {
                let fits = |&int: &i128| i64::try_from(int).is_ok() || u64::try_from(int).is_ok();
                let int = value.as_int().filter(fits).ok_or(FieldError::IntegerTooLarge)?;
                Ok(Value::Int(int))
            }
            ("bytes", Value::Text(text)) => Value::from_base64(text).ok_or(FieldError::NotBase64),
            ("string", Value::Text(_))
            | ("bytes", Value::Bytes(_))
            | ("number", Value::Int(_) | Value::Decimal(_))
            | ("boolean", Value::Bool(_))
            | ("list", Value::List(_))
            | ("object", Value::Object(_)) => Ok(value.clone()),
            (expected, _) => Err(FieldError::WrongType { expected, found: value.kind() }),
        }
    }
}

fn with_article(kind: &str) -> String {
    if kind == "bytes" {
        return "bytes, as base64".into();
    }
    format!("{} {kind}", if kind.starts_with(['i', 'o']) { "an" } else { "a" })
}

impl Reader<'_> {
    pub(super) fn input_field(&mut self, entry: &Entry) -> InputField {
        let mut field = InputField { kind: "string", default: None, optional: false };
        if !matches!(entry.node.kind, NodeKind::Map(_)) {
            field.kind = self.word(entry, keys::TYPES, "type").unwrap_or(field.kind);
            return field;
        }
        let table = self.table(entry, key_names(keys::INPUT));
        field.optional = self.flag(table.get("optional")).unwrap_or(false);
        let Some(kind) = table.get("type") else {
            self.error(entry.key_span, format!("input `{}` needs a `type`", entry.key));
            return field;
        };
        let Some(kind) = self.word(kind, keys::TYPES, "type") else { return field };
        field.kind = kind;
        match table.get("default").map(|default| &default.node) {
            Some(node) if node.is_null() => field.optional = true,
            Some(node) if let Some(text) = node.text().filter(|_| kind == "string") => {
                if text.contains("${") {
                    self.error(node.span, "a default cannot hold an expression").help(format!(
                        "make it optional, and write `input.{}.orValue(…)` where it is used",
                        entry.key
                    ));
                }
                field.default = Some(text.into());
            }
            Some(node) => match field.check(&node.to_value()) {
                Ok(default) => field.default = Some(default),
                Err(reason) => {
                    self.error(node.span, format!("the default of `{}` {reason}", entry.key));
                }
            },
            None => {}
        }
        field
    }
}

/// Checks a run's input, and gives it in the declared order with defaults filled in. Null gets a field's default.
/// If there is none it is kept, since a backend may tell null from a field that is left out.
pub(crate) fn check_input(
    fields: &IndexMap<Arc<str>, InputField>,
    input: &Value,
) -> Result<Value, InputError> {
    let mut messages = Vec::new();
    match input {
        Value::Null => {}
        Value::Object(given) => {
            for name in given.keys().filter(|name| !fields.contains_key(*name)).take(20) {
                let help = suggest(name, fields.keys().map(|name| &**name));
                messages.push(format!("`{name:.60}` is not an input of this flow ({help})"));
            }
        }
        other => return Err(InputError(format!("the input must be an object, but it is {}", other.kind()))),
    }
    let mut checked = Vec::with_capacity(fields.len());
    for (name, field) in fields {
        let given = input.field(name).filter(|value| !value.is_null());
        match given.or(field.default.as_ref()).map(|value| field.check(value)) {
            Some(Ok(value)) => checked.push((Arc::clone(name), value)),
            Some(Err(reason)) => messages.push(format!("input `{name}` {reason}")),
            None if field.optional => {
                checked.extend(input.field(name).map(|null| (Arc::clone(name), null.clone())))
            }
            None => {
                messages.push(format!("input `{name}` is missing (it must be {})", with_article(field.kind)))
            }
        }
    }
    if messages.is_empty() { Ok(Value::object(checked)) } else { Err(InputError(messages.join("; "))) }
}

/// An input without its null fields.
pub(crate) fn without_nulls(input: &Value) -> Value {
    let Value::Object(fields) = input else { return input.clone() };
    Value::object(
        fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (Arc::clone(name), value.clone())),
    )
}

/// An input that is not what a file declares. Its message names each field at fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InputError(pub(crate) String);

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for InputError {}
