//! Makes a value of a message. It has every field: protobuf does not send those that have their default.

use std::fmt::{Display, LowerExp};

use bytes::Bytes;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage,
    Value as Proto, prost,
};
use stepweave_expr::{MAX_DEPTH, Value, checkpoint, format_size, reserve_memory};

use super::count::count_values;
use super::well_known::{TYPE_FIELD, WellKnown, packed_type};

/// About what a field takes in JSON, besides its name.
const FIELD_SIZE: usize = 8;

/// A reply may have one field or item for this many bytes of the reply-size limit.
const BYTES_PER_VALUE: usize = 16;

/// About what a field or an item takes in a parsed message and in its value together.
const MEMORY_PER_VALUE: usize = 160;

/// Fields that a reply does not send take memory too, which is reserved for this many at a time.
const FIELDS_PER_RESERVATION: usize = 256;

/// The messages continue "got a reply that".
#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("is larger than the reply-size limit of {}, once its fields are named", format_size(*.0))]
    TooLarge(usize),
    #[error("nests more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("has more than the {} values that the reply-size limit of {} allows", .0 / BYTES_PER_VALUE, format_size(*.0))]
    TooMany(usize),
    #[error("is not a `{0}`: {1}")]
    Malformed(String, prost::DecodeError),
}

/// `more_types` is searched first for the type of an `Any`.
pub(crate) fn decode(
    descriptor: MessageDescriptor,
    bytes: Bytes,
    more_types: Option<&DescriptorPool>,
    limit: usize,
) -> Result<Value, DecodeError> {
    let mut decoder = Decoder { more_types, limit, size: 0, values: 0, fields: 0 };
    let message = decoder.parse(descriptor, bytes)?;
    decoder.message(&message, 1)
}

pub(crate) fn to_value(message: &DynamicMessage, limit: usize) -> Result<Value, DecodeError> {
    Decoder { more_types: None, limit, size: 0, values: 0, fields: 0 }.message(message, 1)
}

struct Decoder<'a> {
    more_types: Option<&'a DescriptorPool>,
    limit: usize,
    /// The size of the fields so far. Two bytes of a reply can stand for a message with any number of them.
    size: usize,
    /// How many fields and items have been parsed, including those inside an `Any`.
    values: usize,
    /// How many fields have been given a value.
    fields: usize,
}

impl Decoder<'_> {
    fn parse(&mut self, descriptor: MessageDescriptor, bytes: Bytes) -> Result<DynamicMessage, DecodeError> {
        checkpoint(bytes.len() / 8);
        let values = count_values(&descriptor, &bytes);
        self.values += values;
        if self.values > self.limit / BYTES_PER_VALUE {
            return Err(DecodeError::TooMany(self.limit));
        }
        checkpoint(4 * values);
        reserve_memory(2 * bytes.len() + values * MEMORY_PER_VALUE);
        DynamicMessage::decode(descriptor.clone(), bytes)
            .map_err(|error| DecodeError::Malformed(descriptor.full_name().into(), error))
    }

    fn message(&mut self, message: &DynamicMessage, depth: usize) -> Result<Value, DecodeError> {
        if depth >= MAX_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        let descriptor = message.descriptor();
        let well_known = WellKnown::of(&descriptor);
        if well_known == Some(WellKnown::Any) {
            return self.any(message, depth);
        }
        let mut fields = Vec::with_capacity(descriptor.fields().len());
        for field in descriptor.fields() {
            checkpoint(6);
            self.fields += 1;
            if self.fields.is_multiple_of(FIELDS_PER_RESERVATION) {
                reserve_memory(FIELDS_PER_RESERVATION * MEMORY_PER_VALUE);
            }
            let is_absent = is_absent(message, &field);
            // A `Value` has one of its fields, and its result has none.
            if is_absent && well_known.is_some() {
                continue;
            }
            self.size += field.name().len() + FIELD_SIZE;
            if self.size > self.limit {
                return Err(DecodeError::TooLarge(self.limit));
            }
            let value = if is_absent {
                Value::Null
            } else {
                self.value(&message.get_field(&field), &field.kind(), depth)?
            };
            fields.push((field.name().to_owned(), value));
        }
        let plain = Value::object(fields);
        Ok(well_known.and_then(|kind| kind.contract(&plain)).unwrap_or(plain))
    }

    /// The fields of the message inside, after its `@type`. One of an unknown type is left as bytes, in `value`.
    fn any(&mut self, any: &DynamicMessage, depth: usize) -> Result<Value, DecodeError> {
        let (url, bytes) = (any.get_field_by_name("type_url"), any.get_field_by_name("value"));
        let url = url.as_deref().and_then(Proto::as_str).unwrap_or_default();
        let bytes = bytes.as_deref().and_then(Proto::as_bytes).cloned().unwrap_or_default();
        let descriptor = any.descriptor();
        let packed = self
            .more_types
            .into_iter()
            .chain([descriptor.parent_pool()])
            .find_map(|pool| packed_type(pool, url));
        let packed = match packed.map(|packed| self.parse(packed, bytes.clone())) {
            None | Some(Err(DecodeError::Malformed(..))) => None,
            Some(parsed) => Some(parsed?),
        };
        let mut fields = vec![(TYPE_FIELD.into(), url.into())];
        match packed {
            Some(packed) => match self.message(&packed, depth + 1)? {
                Value::Object(own) if WellKnown::of(&packed.descriptor()).is_none() => {
                    fields.extend(own.iter().map(|(name, value)| (name.clone(), value.clone())));
                }
                value => fields.push(("value".into(), value)),
            },
            None => fields.push(("value".into(), Value::bytes(&bytes[..]))),
        }
        Ok(Value::object::<std::sync::Arc<str>>(fields))
    }

    fn value(&mut self, value: &Proto, kind: &Kind, depth: usize) -> Result<Value, DecodeError> {
        checkpoint(2);
        Ok(match value {
            Proto::Bool(flag) => Value::Bool(*flag),
            Proto::I32(integer) => Value::Int((*integer).into()),
            Proto::I64(integer) => Value::Int((*integer).into()),
            Proto::U32(integer) => Value::Int((*integer).into()),
            Proto::U64(integer) => Value::Int((*integer).into()),
            Proto::F32(number) => float(*number),
            Proto::F64(number) => float(*number),
            Proto::String(text) => text.as_str().into(),
            Proto::Bytes(bytes) => Value::bytes(&bytes[..]),
            Proto::EnumNumber(number) => match kind.as_enum() {
                Some(names) if names.full_name() == "google.protobuf.NullValue" => Value::Null,
                Some(names) if let Some(known) = names.get_value(*number) => known.name().into(),
                _ => Value::Int((*number).into()),
            },
            Proto::Message(message) => self.message(message, depth + 1)?,
            Proto::List(items) => {
                let items = items.iter().map(|item| self.value(item, kind, depth + 1));
                Value::list(items.collect::<Result<Vec<_>, _>>()?)
            }
            Proto::Map(entries) => {
                let kind = kind
                    .as_message()
                    .map_or_else(|| kind.clone(), |entry| entry.map_entry_value_field().kind());
                // A map has no order on the wire, and equal replies must give equal text.
                let mut entries: Vec<_> = entries.iter().collect();
                entries.sort_unstable_by_key(|&(key, _)| key);
                let entries = entries
                    .into_iter()
                    .map(|(key, value)| Ok((key_text(key), self.value(value, &kind, depth + 1)?)));
                Value::object(entries.collect::<Result<Vec<_>, DecodeError>>()?)
            }
        })
    }
}

/// Whether a field is null: it is unset, protobuf tells that from its default, and the proto names no default.
fn is_absent(message: &DynamicMessage, field: &FieldDescriptor) -> bool {
    let has_default =
        field.field_descriptor_proto().default_value.is_some() && field.containing_oneof().is_none();
    field.supports_presence() && !message.has_field(field) && !has_default
}

/// The shortest decimal that is read back as the same float. What is no number is a string, as in protobuf's JSON.
fn float<T: Display + LowerExp + Into<f64> + Copy>(number: T) -> Value {
    let wide: f64 = number.into();
    let is_plain = wide == 0.0 || (1e-30..=1e30).contains(&wide.abs());
    let text = if is_plain { number.to_string() } else { format!("{number:e}") };
    Value::parse_number(&text).unwrap_or_else(|| text.replace("inf", "Infinity").into())
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}
