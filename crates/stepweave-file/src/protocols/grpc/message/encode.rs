//! Makes a message of a value. Nothing is dropped, rounded to an integer or wrapped around in silence.

use std::collections::HashMap;
use std::fmt::Display;

use prost_reflect::{
    DynamicMessage, EnumDescriptor, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value as Proto,
};
use stepweave_expr::{Value, suggest};

use super::decode_base64;
use super::mismatch::Mismatch;
use super::well_known::WellKnown;

/// How deeply messages may nest. Protobuf's parsers refuse more.
const MAX_NESTING: usize = 100;

pub(crate) fn from_value(descriptor: &MessageDescriptor, value: &Value) -> Result<DynamicMessage, Mismatch> {
    message(descriptor, value, 0)
}

/// The field that a body calls `name`, which is the proto's own name or its name in JSON.
pub(super) fn find_field(descriptor: &MessageDescriptor, name: &str) -> Result<FieldDescriptor, Mismatch> {
    let field = descriptor.get_field_by_name(name).or_else(|| descriptor.get_field_by_json_name(name));
    field.ok_or_else(|| Mismatch::unknown_field(descriptor, name))
}

pub(super) fn message(
    descriptor: &MessageDescriptor,
    value: &Value,
    depth: usize,
) -> Result<DynamicMessage, Mismatch> {
    if depth >= MAX_NESTING {
        return Err(Mismatch::new(format!("nests more than {MAX_NESTING} messages deep")));
    }
    let expanded = WellKnown::of(descriptor).map(|kind| kind.expand(descriptor, value, depth)).transpose()?;
    let Value::Object(fields) = expanded.as_ref().unwrap_or(value) else {
        return Err(Mismatch::expected(&format!("an object, for a `{}`", descriptor.full_name()), value));
    };
    let mut message = DynamicMessage::new(descriptor.clone());
    for (name, value) in fields.iter() {
        let found = find_field(descriptor, name)?;
        if value.is_null() && !takes_null(&found) {
            continue;
        }
        let mut rivals =
            found.containing_oneof().map_or_else(|| vec![found.clone()], |oneof| oneof.fields().collect());
        rivals.retain(|rival| message.has_field(rival));
        if let Some(rival) = rivals.first() {
            return Err(conflict(rival, name));
        }
        // The fields of a well-known type are not the file's, so they stay out of the path.
        let place = |mismatch: Mismatch| {
            if expanded.is_some() { mismatch } else { mismatch.within(&format!(".{name}")) }
        };
        message.set_field(&found, field(&found, value, depth).map_err(place)?);
    }
    match descriptor.fields().find(|field| field.is_required() && !message.has_field(field)) {
        Some(missing) => Err(Mismatch::new(format!("needs the field `{}`", missing.name()))),
        None => Ok(message),
    }
}

pub(super) fn conflict(earlier: &FieldDescriptor, name: &str) -> Mismatch {
    Mismatch::new(format!("has both `{}` and `{name}`, and may have only one of them", earlier.name()))
}

/// Null leaves any other field unset.
fn takes_null(field: &FieldDescriptor) -> bool {
    !field.is_list() && field.kind().as_message().and_then(WellKnown::of) == Some(WellKnown::Value)
}

pub(super) fn field(field: &FieldDescriptor, value: &Value, depth: usize) -> Result<Proto, Mismatch> {
    match (field.kind(), value) {
        (Kind::Message(entry), Value::Object(entries)) if field.is_map() => {
            let (key_kind, value_kind) =
                (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
            let mut map = HashMap::with_capacity(entries.len());
            for (key, value) in entries.iter() {
                let value = single(&value_kind, value, depth + 1)
                    .map_err(|mismatch| mismatch.within(&format!(".{key:.60}")))?;
                map.insert(map_key(&key_kind, key)?, value);
            }
            Ok(Proto::Map(map))
        }
        _ if field.is_map() => Err(Mismatch::expected("an object", value)),
        (kind, Value::List(items)) if field.is_list() => {
            let item = |(index, item)| {
                single(&kind, item, depth).map_err(|mismatch| mismatch.within(&format!("[{index}]")))
            };
            items.iter().enumerate().map(item).collect::<Result<_, _>>().map(Proto::List)
        }
        _ if field.is_list() => Err(Mismatch::expected("a list", value)),
        (kind, _) => single(&kind, value, depth),
    }
}

pub(super) fn map_key(kind: &Kind, key: &str) -> Result<MapKey, Mismatch> {
    let value = match (kind, key) {
        (Kind::Bool, "true" | "false") => Value::Bool(key == "true"),
        _ => key.into(),
    };
    let key = single(kind, &value, 0).ok().and_then(Proto::into_map_key);
    key.ok_or_else(|| Mismatch::new(format!("has a key that is not of the type `{kind:?}`")))
}

/// Converts the value of a field that is not repeated, or one item of a field that is.
pub(super) fn single(kind: &Kind, value: &Value, depth: usize) -> Result<Proto, Mismatch> {
    Ok(match (kind, value) {
        (Kind::Message(descriptor), _) => Proto::Message(message(descriptor, value, depth + 1)?),
        (Kind::Enum(descriptor), _) => Proto::EnumNumber(enum_number(descriptor, value)?),
        (Kind::Int32 | Kind::Sint32 | Kind::Sfixed32, _) => Proto::I32(integer(value, i32::MIN, i32::MAX)?),
        (Kind::Int64 | Kind::Sint64 | Kind::Sfixed64, _) => Proto::I64(integer(value, i64::MIN, i64::MAX)?),
        (Kind::Uint32 | Kind::Fixed32, _) => Proto::U32(integer(value, 0, u32::MAX)?),
        (Kind::Uint64 | Kind::Fixed64, _) => Proto::U64(integer(value, 0, u64::MAX)?),
        (Kind::Float, _) => Proto::F32(float(value, f32::is_finite)?),
        (Kind::Double, _) => Proto::F64(float(value, f64::is_finite)?),
        (Kind::Bool, Value::Bool(flag)) => Proto::Bool(*flag),
        (Kind::Bool, _) => return Err(Mismatch::expected("`true` or `false`", value)),
        (Kind::String, Value::Text(_) | Value::Int(_) | Value::Decimal(_)) => {
            Proto::String(value.to_text().into_owned())
        }
        (Kind::String, _) => return Err(Mismatch::expected("a string", value)),
        (Kind::Bytes, Value::Bytes(bytes)) => Proto::Bytes(bytes.to_vec().into()),
        (Kind::Bytes, Value::Text(text)) => match decode_base64(text.as_bytes()) {
            Some(bytes) => Proto::Bytes(bytes.into()),
            None => {
                let mismatch = Mismatch::new("must be bytes, but it is a string that is not base64");
                return Err(mismatch.with_help("to send text as its UTF-8, write `bytes(…)`"));
            }
        },
        (Kind::Bytes, _) => return Err(Mismatch::expected("bytes", value)),
    })
}

/// A number, or a string that is one, which is how JSON APIs write a 64-bit id.
fn number(value: &Value) -> Option<Value> {
    match value {
        Value::Text(text) => Value::parse_number(text),
        _ => Some(value.clone()).filter(Value::is_number),
    }
}

fn integer<T: TryFrom<i128> + Display>(value: &Value, least: T, most: T) -> Result<T, Mismatch> {
    let Some(number) = number(value) else { return Err(Mismatch::expected("an integer", value)) };
    if number.is_fraction() {
        return Err(Mismatch::new("must be an integer, but it has a fraction"));
    }
    let fitting = number.as_int().and_then(|integer| T::try_from(integer).ok());
    fitting.ok_or_else(|| Mismatch::new(format!("must be from {least} to {most}")))
}

fn float<T: std::str::FromStr + Copy>(value: &Value, is_finite: fn(T) -> bool) -> Result<T, Mismatch> {
    if let Value::Text(word) = value
        && let ("NaN" | "Infinity" | "-Infinity", Ok(special)) = (&**word, word.parse())
    {
        return Ok(special);
    }
    let Some(number) = number(value) else { return Err(Mismatch::expected("a number", value)) };
    let fitting = number.to_text().parse().ok().filter(|&float| is_finite(float));
    fitting.ok_or_else(|| Mismatch::new("is too large for its type"))
}

fn enum_number(descriptor: &EnumDescriptor, value: &Value) -> Result<i32, Mismatch> {
    match value {
        Value::Text(name) => {
            descriptor.get_value_by_name(name).map(|found| found.number()).ok_or_else(|| {
                let known: Vec<_> = descriptor.values().collect();
                Mismatch::new(format!("is not a name in the enum `{}`", descriptor.full_name()))
                    .with_help(suggest(name, known.iter().map(|known| known.name())))
            })
        }
        _ if value.is_number() => integer(value, i32::MIN, i32::MAX),
        _ => Err(Mismatch::expected(&format!("a name in the enum `{}`", descriptor.full_name()), value)),
    }
}
