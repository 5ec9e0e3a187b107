//! The types of `google.protobuf` that have a form of their own, such as a string for a `Timestamp`.
//!
//! That form is expanded to the type's plain fields before it is encoded, and contracted from them once it is decoded.

use prost_reflect::prost::Message;
use prost_reflect::prost_types::{Duration, Timestamp};
use prost_reflect::{DescriptorPool, MessageDescriptor};
use stepweave_expr::{Value, parse_duration, parse_timestamp};

use super::encode;
use super::mismatch::Mismatch;

/// The field of an `Any` that names its type.
pub(super) const TYPE_FIELD: &str = "@type";

/// Ten thousand years, beyond which protobuf has no text for a time.
const MAX_SECONDS: u64 = 315_576_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WellKnown {
    Timestamp,
    Duration,
    FieldMask,
    Any,
    Value,
    /// A type that stands for its one field, which has this name: a wrapper such as `Int64Value`, a `Struct` or a
    /// `ListValue`.
    OneField(&'static str),
}

impl WellKnown {
    pub fn of(descriptor: &MessageDescriptor) -> Option<Self> {
        Some(match descriptor.full_name().strip_prefix("google.protobuf.")? {
            "Timestamp" => Self::Timestamp,
            "Duration" => Self::Duration,
            "FieldMask" => Self::FieldMask,
            "Any" => Self::Any,
            "Value" => Self::Value,
            "Struct" => Self::OneField("fields"),
            "ListValue" => Self::OneField("values"),
            "BoolValue" | "BytesValue" | "StringValue" | "FloatValue" | "DoubleValue" | "Int32Value"
            | "Int64Value" | "UInt32Value" | "UInt64Value" => Self::OneField("value"),
            _ => return None,
        })
    }

    /// Gives the plain fields for a value in the type's own form. `depth` is that of the message.
    pub fn expand(
        self,
        descriptor: &MessageDescriptor,
        value: &Value,
        depth: usize,
    ) -> Result<Value, Mismatch> {
        let one = |name: &str, value: Value| Value::object([(name, value)]);
        let time = |seconds: i64, nanos: i32| {
            Value::object([("seconds", Value::Int(seconds.into())), ("nanos", Value::Int(nanos.into()))])
        };
        match (self, value) {
            (Self::Value, _) => json_value(value),
            (Self::Any, _) => pack(descriptor.parent_pool(), value, depth),
            (Self::OneField("value"), Value::Object(_)) => Ok(value.clone()),
            (Self::OneField(name), _) if !value.is_null() => Ok(one(name, value.clone())),
            (Self::Timestamp | Self::Duration | Self::FieldMask, Value::Object(_)) => Ok(value.clone()),
            (Self::Timestamp, Value::Text(text)) => match parse_timestamp(text).map(Timestamp::from) {
                Ok(Timestamp { seconds, nanos }) => Ok(time(seconds, nanos)),
                Err(_) => Err(Mismatch::new("is not a time such as `2026-01-31T09:30:00Z`")),
            },
            (Self::Duration, Value::Text(text)) => match duration(text) {
                Some(Duration { seconds, nanos }) => Ok(time(seconds, nanos)),
                None => Err(Mismatch::new("is not a duration such as `1.5s` or `2m`")),
            },
            (Self::FieldMask, Value::List(_)) => Ok(one("paths", value.clone())),
            (Self::FieldMask, Value::Text(paths)) => {
                let paths = paths.split(',').map(str::trim).filter(|path| !path.is_empty());
                Ok(one("paths", Value::list(paths.map(|path| snake_case(path).into()))))
            }
            (Self::OneField(_), _) => Err(Mismatch::new("cannot be null")),
            _ => Err(Mismatch::expected(&format!("a string, for a `{}`", descriptor.full_name()), value)),
        }
    }

    /// Gives the type's own form for its plain fields, unless they are out of its range. An `Any` has none.
    pub fn contract(self, plain: &Value) -> Option<Value> {
        let time = || {
            let seconds = i64::try_from(plain.field("seconds")?.as_int()?).ok()?;
            let nanos = i32::try_from(plain.field("nanos")?.as_int()?).ok()?;
            (seconds.unsigned_abs() <= MAX_SECONDS).then_some((seconds, nanos))
        };
        match (self, plain) {
            (Self::Timestamp, _) => {
                time().map(|(seconds, nanos)| Timestamp { seconds, nanos }.to_string().into())
            }
            (Self::Duration, _) => {
                time().map(|(seconds, nanos)| Duration { seconds, nanos }.to_string().into())
            }
            (Self::OneField(name), _) => plain.field(name).cloned(),
            (Self::Value, Value::Object(fields)) => Some(fields.values().next().cloned().into()),
            (Self::FieldMask, _) => {
                let Value::List(paths) = plain.field("paths")? else { return None };
                Some(Vec::from_iter(paths.iter().map(Value::to_text)).join(",").into())
            }
            _ => None,
        }
    }
}

/// The message that an `Any`'s URL names.
pub(super) fn packed_type(pool: &DescriptorPool, url: &str) -> Option<MessageDescriptor> {
    pool.get_message_by_name(url.rsplit('/').next()?)
}

fn pack(pool: &DescriptorPool, value: &Value, depth: usize) -> Result<Value, Mismatch> {
    let (Value::Object(fields), Some(Value::Text(name))) = (value, value.field(TYPE_FIELD)) else {
        return Err(Mismatch::new("must be an object with a `@type`, for a `google.protobuf.Any`"));
    };
    let inner = value.field("value").cloned().unwrap_or_default();
    let bytes = match packed_type(pool, name) {
        Some(packed) => {
            let own = fields.iter().filter(|(name, _)| &***name != TYPE_FIELD);
            let own = Value::object(own.map(|(name, value)| (name.clone(), value.clone())));
            let packed_value = if WellKnown::of(&packed).is_some() { inner } else { own };
            Value::bytes(encode::message(&packed, &packed_value, depth + 1)?.encode_to_vec())
        }
        // This is how a reply gives one of an unknown type.
        None if fields.len() == 2 && matches!(inner, Value::Bytes(_)) => inner,
        None => {
            let mismatch = Mismatch::new("has a `@type` that the service's `proto` does not declare");
            return Err(mismatch.with_help("list the file that declares it under `proto` too"));
        }
    };
    let url = if name.contains('/') { name.to_string() } else { format!("type.googleapis.com/{name}") };
    Ok(Value::object([("type_url", url.into()), ("value", bytes)]))
}

fn json_value(value: &Value) -> Result<Value, Mismatch> {
    let field = match value {
        Value::Null => ("null_value", Value::Int(0)),
        Value::Bool(_) => ("bool_value", value.clone()),
        _ if value.as_int().is_some_and(loses_digits) => {
            let mismatch = Mismatch::new("would lose digits, as a `google.protobuf.Value` holds a double");
            return Err(mismatch.with_help("send it as a string"));
        }
        Value::Int(_) | Value::Decimal(_) => ("number_value", value.clone()),
        Value::List(_) => ("list_value", value.clone()),
        Value::Object(_) => ("struct_value", value.clone()),
        _ => ("string_value", value.to_text().as_ref().into()),
    };
    Ok(Value::object([field]))
}

/// A reply gives a double as its shortest decimal, which may therefore be sent on.
fn loses_digits(integer: i128) -> bool {
    let double = integer as f64;
    double as i128 != integer && double.to_string() != integer.to_string()
}

fn duration(text: &str) -> Option<Duration> {
    let magnitude = text.trim().strip_prefix('-');
    let Duration { seconds, nanos } = parse_duration(magnitude.unwrap_or(text)).ok()?.try_into().ok()?;
    Some(if magnitude.is_some() {
        Duration { seconds: -seconds, nanos: -nanos }
    } else {
        Duration { seconds, nanos }
    })
}

/// Protobuf's JSON writes a mask's paths in camel case.
fn snake_case(path: &str) -> String {
    let mut snake = String::with_capacity(path.len());
    for letter in path.chars() {
        if letter.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
