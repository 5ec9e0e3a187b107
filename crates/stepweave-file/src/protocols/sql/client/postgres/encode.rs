//! Binds values as PostgreSQL's parameters. They go as text, which the server reads as whatever type it expects.

use std::borrow::Cow;
use std::error::Error;

use bytes::BytesMut;
use chrono::DateTime;
use stepweave_expr::Value;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::protocols::sql::statement::{Encoded, ParameterContext, Statement};

/// The statement with its placeholders, and the type of each. The server infers those that are `UNKNOWN`.
pub(super) fn text_and_types(statement: &Statement, values: &[Value]) -> (String, Vec<Type>) {
    let (mut text, mut types) = (String::new(), Vec::new());
    for (parameter, value) in statement.parameters.iter().zip(values) {
        types.push(if parameter.place == ParameterContext::Untyped {
            own_type(value)
        } else {
            Type::UNKNOWN
        });
        let number = types.len();
        text += &parameter.before;
        text += &match parameter.place {
            ParameterContext::List { is_negated: false } => format!(" = ANY(${number})"),
            ParameterContext::List { is_negated: true } => format!(" <> ALL(${number})"),
            _ => format!("${number}"),
        };
    }
    (text + &statement.end, types)
}

fn own_type(value: &Value) -> Type {
    match value {
        Value::Bool(_) => Type::BOOL,
        Value::Int(int) if i64::try_from(*int).is_ok() => Type::INT8,
        Value::Int(_) | Value::Decimal(_) => Type::NUMERIC,
        Value::Bytes(_) => Type::BYTEA,
        Value::List(_) | Value::Object(_) => Type::JSONB,
        _ => Type::TEXT,
    }
}

pub(super) fn parameters(statement: &Statement, values: &[Value]) -> Vec<Bound> {
    let pairs = statement.parameters.iter().zip(values);
    let bound = pairs.map(|(parameter, value)| Bound {
        value: match (parameter.place, value) {
            (ParameterContext::List { .. }, value) if !matches!(value, Value::List(_)) => {
                Value::list([value.clone()])
            }
            _ => value.clone(),
        },
        is_json_text: parameter.encoded == Some(Encoded::Json),
    });
    bound.collect()
}

pub(super) struct Bound {
    value: Value,
    is_json_text: bool,
}

/// The driver logs its parameters, which may be secret.
impl std::fmt::Debug for Bound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.value.kind())
    }
}

impl ToSql for Bound {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match &self.value {
            Value::Null => return Ok(IsNull::Yes),
            value if *base(wanted) == Type::BYTEA => out.extend_from_slice(&value.to_bytes()),
            Value::Text(json) if self.is_json_text => out.extend_from_slice(json.as_bytes()),
            value => out.extend_from_slice(literal(value, wanted).as_bytes()),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, wanted: &Type) -> Format {
        if *base(wanted) == Type::BYTEA { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

/// The type under any domains.
fn base(wanted: &Type) -> &Type {
    if let Kind::Domain(inner) = wanted.kind() { base(inner) } else { wanted }
}

/// A value that is not null, as the server reads a `wanted`.
fn literal<'a>(value: &'a Value, wanted: &Type) -> Cow<'a, str> {
    let wanted = base(wanted);
    match (wanted, wanted.kind(), value) {
        (&Type::JSON | &Type::JSONB, ..) => value.to_string().into(),
        (_, Kind::Array(element), Value::List(items)) => array(items, element).into(),
        (&Type::BYTEA, ..) => {
            let hex: String = value.to_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
            format!("\\x{hex}").into()
        }
        // `3.0` is an integer, but the server reads none with a point.
        (&Type::INT2 | &Type::INT4 | &Type::INT8, ..) if let Some(int) = value.as_int() => {
            int.to_string().into()
        }
        // The server would drop the offset, and so shift the time.
        (&Type::TIMESTAMP, _, Value::Text(text)) if let Ok(time) = DateTime::parse_from_rfc3339(text) => {
            time.naive_utc().to_string().into()
        }
        _ => value.to_text(),
    }
}

fn array(items: &[Value], element: &Type) -> String {
    let holds_json = matches!(base(element), &Type::JSON | &Type::JSONB);
    let written = items.iter().map(|item| match item {
        Value::Null => "NULL".into(),
        Value::List(inner) if !holds_json => array(inner, element),
        _ => format!("\"{}\"", literal(item, element).replace('\\', "\\\\").replace('"', "\\\"")),
    });
    format!("{{{}}}", written.collect::<Vec<_>>().join(","))
}
