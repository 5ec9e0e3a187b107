//! Reads values in PostgreSQL's binary format, which no setting of the session affects.

use std::error::Error;
use std::fmt::Write;
use std::net::IpAddr;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use stepweave_expr::Value;
use tokio_postgres::types::{FromSql, Kind, Type};

use crate::protocols::sql::client::convert::{decimal, float, json, text, timestamp};
use crate::protocols::sql::error::ColumnError;

const MALFORMED: ColumnError = ColumnError::Invalid("data");
const OUT_OF_RANGE: ColumnError = ColumnError::Invalid("as a date");

/// The origin of dates and times.
const EPOCH: NaiveDateTime =
    NaiveDate::from_ymd_opt(2000, 1, 1).expect("it is a date").and_time(NaiveTime::MIN);
const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;
/// The most that an array can have.
const MAX_DIMENSIONS: i32 = 6;

/// A column's value of any type, as it came.
pub(super) struct Raw<'a>(pub &'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

type Decode = fn(Input<'_>) -> Result<Value, ColumnError>;

/// How to read one type. It is chosen before the statement runs, so an unknown type fails whatever the rows hold.
pub(super) enum Decoder {
    Scalar(Decode),
    Array(Box<Self>),
    Composite(Vec<(String, Self)>),
}

impl Decoder {
    pub fn of(column: &Type) -> Result<Self, ColumnError> {
        let as_text: Decode = |input| Ok(text(input.0)?.into());
        let decode: Decode = match (column, column.kind()) {
            (_, Kind::Domain(base)) => return Self::of(base),
            (_, Kind::Array(element)) => return Ok(Self::Array(Box::new(Self::of(element)?))),
            (_, Kind::Composite(fields)) => {
                let fields = fields.iter().map(|field| Ok((field.name().into(), Self::of(field.type_())?)));
                return fields.collect::<Result<_, _>>().map(Self::Composite);
            }
            (_, Kind::Enum(_)) => as_text,
            (&Type::TEXT | &Type::VARCHAR | &Type::BPCHAR | &Type::NAME | &Type::CHAR | &Type::XML, _) => {
                as_text
            }
            _ if column.name() == "citext" => as_text,
            (&Type::VOID, _) => |_| Ok(Value::Null),
            (&Type::BOOL, _) => |mut input| Ok(Value::Bool(input.take()? != [0])),
            (&Type::INT2, _) => |mut input| Ok(Value::Int(input.i16()?.into())),
            (&Type::INT4, _) => |mut input| Ok(Value::Int(input.i32()?.into())),
            (&Type::INT8, _) => |mut input| Ok(Value::Int(input.i64()?.into())),
            (&Type::OID, _) => |mut input| Ok(Value::Int(u32::from_be_bytes(input.take()?).into())),
            (&Type::FLOAT4, _) => |mut input| Ok(float(f32::from_be_bytes(input.take()?))),
            (&Type::FLOAT8, _) => |mut input| Ok(float(f64::from_be_bytes(input.take()?))),
            (&Type::NUMERIC, _) => numeric,
            (&Type::BYTEA, _) => |input| Ok(Value::bytes(input.0)),
            (&Type::JSON, _) => |input| json(input.0),
            // A version comes before the text.
            (&Type::JSONB, _) => |input| json(input.0.strip_prefix(&[1]).ok_or(MALFORMED)?),
            (&Type::UUID, _) => uuid,
            (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, _) => date_and_time,
            (&Type::DATE, _) => date,
            (&Type::TIME, _) => |mut input| Ok(time_of_day(input.i64()?).into()),
            (&Type::TIMETZ, _) => time_with_offset,
            (&Type::INTERVAL, _) => interval,
            (&Type::INET | &Type::CIDR, _) => network,
            _ => return Err(ColumnError::UnknownType(column.name().into())),
        };
        Ok(Self::Scalar(decode))
    }

    pub fn decode(&self, bytes: Option<&[u8]>) -> Result<Value, ColumnError> {
        let Some(mut input) = bytes.map(Input) else { return Ok(Value::Null) };
        match self {
            Self::Scalar(decode) => decode(input),
            Self::Array(element) => {
                let dimensions @ 0..=MAX_DIMENSIONS = input.i32()? else { return Err(MALFORMED) };
                let _flags_and_type = input.take::<8>()?;
                let mut lengths = Vec::new();
                for _ in 0..dimensions {
                    lengths.push(input.i32()?);
                    let _lower_bound = input.i32()?;
                }
                if lengths.is_empty() || lengths.iter().any(|&length| length <= 0) {
                    return Ok(Value::list([]));
                }
                element.nested_lists(&lengths, &mut input)
            }
            Self::Composite(fields) => {
                let _count = input.i32()?;
                let mut values = Vec::new();
                for (name, field) in fields {
                    let _type = input.i32()?;
                    values.push((name.as_str(), field.decode(input.field()?)?));
                }
                Ok(Value::object(values))
            }
        }
    }

    fn nested_lists(&self, lengths: &[i32], input: &mut Input<'_>) -> Result<Value, ColumnError> {
        let Some((&length, inner)) = lengths.split_first() else { return self.decode(input.field()?) };
        (0..length).map(|_| self.nested_lists(inner, input)).collect::<Result<Vec<_>, _>>().map(Value::list)
    }
}

/// The bytes of a value that have not been read yet.
pub(super) struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], ColumnError> {
        let (first, rest) = self.0.split_first_chunk().ok_or(MALFORMED)?;
        self.0 = rest;
        Ok(*first)
    }

    fn i16(&mut self) -> Result<i16, ColumnError> {
        self.take().map(i16::from_be_bytes)
    }

    fn i32(&mut self) -> Result<i32, ColumnError> {
        self.take().map(i32::from_be_bytes)
    }

    fn i64(&mut self) -> Result<i64, ColumnError> {
        self.take().map(i64::from_be_bytes)
    }

    /// A length and that many bytes. A negative length is null.
    fn field(&mut self) -> Result<Option<&'a [u8]>, ColumnError> {
        let Ok(length) = usize::try_from(self.i32()?) else { return Ok(None) };
        self.0.split_off(..length).map(Some).ok_or(MALFORMED)
    }
}

/// A numeric is a list of digits in base 10,000. `weight` is the power of the first, and `scale` counts decimal places.
fn numeric(mut input: Input<'_>) -> Result<Value, ColumnError> {
    let (count, weight) = (input.i16()? as u16, i32::from(input.i16()?));
    let (sign, scale) = (input.i16()? as u16, input.i16()? as u16);
    let mut written = match sign {
        0x0000 => String::new(),
        0x4000 => "-".into(),
        0xC000 => return Ok("NaN".into()),
        0xD000 => return Ok("Infinity".into()),
        0xF000 => return Ok("-Infinity".into()),
        _ => return Err(MALFORMED),
    };
    let digits = (0..count).map(|_| input.i16()).collect::<Result<Vec<_>, _>>()?;
    let digit = |power: i32| usize::try_from(weight - power).ok().and_then(|at| digits.get(at)).unwrap_or(&0);
    written += &digit(weight.max(0)).to_string();
    for power in (0..weight).rev() {
        write!(written, "{:04}", digit(power)).expect("a string takes any text");
    }
    if scale > 0 {
        written.push('.');
        let end = written.len() + usize::from(scale);
        for place in 1..=scale.div_ceil(4) {
            write!(written, "{:04}", digit(-i32::from(place))).expect("a string takes any text");
        }
        written.truncate(end);
    }
    decimal(&written)
}

fn uuid(mut input: Input<'_>) -> Result<Value, ColumnError> {
    let hex = format!("{:032x}", u128::from_be_bytes(input.take()?));
    Ok([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").into())
}

fn date_and_time(mut input: Input<'_>) -> Result<Value, ColumnError> {
    match input.i64()? {
        i64::MAX => Ok("infinity".into()),
        i64::MIN => Ok("-infinity".into()),
        since => EPOCH.checked_add_signed(TimeDelta::microseconds(since)).map(timestamp).ok_or(OUT_OF_RANGE),
    }
}

fn date(mut input: Input<'_>) -> Result<Value, ColumnError> {
    match input.i32()? {
        i32::MAX => Ok("infinity".into()),
        i32::MIN => Ok("-infinity".into()),
        days => {
            let date = EPOCH.date().checked_add_signed(TimeDelta::days(days.into())).ok_or(OUT_OF_RANGE)?;
            Ok(date.to_string().into())
        }
    }
}

fn time_of_day(microseconds: i64) -> String {
    match microseconds {
        MICROSECONDS_PER_DAY => "24:00:00".into(),
        _ => (NaiveTime::MIN + TimeDelta::microseconds(microseconds)).to_string(),
    }
}

fn time_with_offset(mut input: Input<'_>) -> Result<Value, ColumnError> {
    let (time, seconds_west) = (time_of_day(input.i64()?), input.i32()?);
    let (sign, minutes) = (if seconds_west > 0 { '-' } else { '+' }, seconds_west.unsigned_abs() / 60);
    Ok(format!("{time}{sign}{:02}:{:02}", minutes / 60, minutes % 60).into())
}

/// As ISO 8601 writes a duration, since a month and a day have no fixed length.
fn interval(mut input: Input<'_>) -> Result<Value, ColumnError> {
    let (microseconds, days, months) = (input.i64()?, i64::from(input.i32()?), i64::from(input.i32()?));
    let part = |amount: i64, unit: char| if amount == 0 { String::new() } else { format!("{amount}{unit}") };
    let date = part(months / 12, 'Y') + &part(months % 12, 'M') + &part(days, 'D');
    let minutes = microseconds / 60_000_000;
    let mut time = part(minutes / 60, 'H') + &part(minutes % 60, 'M');
    let rest = microseconds % 60_000_000;
    if rest != 0 || (date.is_empty() && time.is_empty()) {
        // Eight digits at most, which a float prints exactly.
        time += &format!("{}S", rest as f64 / 1e6);
    }
    Ok(format!("P{date}{}{time}", if time.is_empty() { "" } else { "T" }).into())
}

fn network(mut input: Input<'_>) -> Result<Value, ColumnError> {
    let [_family, prefix, is_cidr, length] = input.take()?;
    let address = match length {
        4 => IpAddr::from(input.take::<4>()?),
        16 => IpAddr::from(input.take::<16>()?),
        _ => return Err(MALFORMED),
    };
    let is_host = is_cidr == 0 && prefix == length * 8;
    Ok(if is_host { address.to_string() } else { format!("{address}/{prefix}") }.into())
}
