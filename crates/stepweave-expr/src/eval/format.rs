//! `format`, of CEL's strings extension. The `cel` crate's would pass exact decimals through binary floating point.

use num_traits::{Signed, Zero};

use super::encodings::{failed, utf8};
use super::numbers::{self, Rescale};
use super::scaled::{Rounding, Scaled, Units};
use super::{Budget, standard};
use crate::error::EvalError;
use crate::value::Value;

const DEFAULT_PRECISION: u32 = 6;
const MAX_PRECISION: u32 = 100;

/// Writing one value costs about this many operations.
const VALUE_COST: usize = 5;

/// A piece of a format string.
pub(crate) enum Piece<'a> {
    Text(&'a str),
    /// A clause such as `%.2f`: its text, its last letter and its precision.
    Clause(&'a str, char, u32),
}

/// Why a format string is not valid, or does not fit its values.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FormatError {
    #[error(
        "`{0}` is not a clause; write `%s`, `%d`, `%f`, `%.2f`, `%e`, `%x`, `%X`, `%o`, `%b`, or `%%` for a percent sign"
    )]
    NotAClause(String),
    #[error("a precision is at most {MAX_PRECISION}")]
    TooPrecise,
    #[error("the string has more clauses than the list has values")]
    TooFewValues,
}

/// Takes the first piece from a format string, unless it is empty.
pub(crate) fn take_piece<'a>(rest: &mut &'a str) -> Result<Option<Piece<'a>>, FormatError> {
    let text = *rest;
    let Some(clause) = text.strip_prefix('%') else {
        let (literal, after) = text.split_at(text.find('%').unwrap_or(text.len()));
        *rest = after;
        return Ok((!literal.is_empty()).then_some(Piece::Text(literal)));
    };
    if let Some(after) = clause.strip_prefix('%') {
        *rest = after;
        return Ok(Some(Piece::Text("%")));
    }
    let (precision, after) = match clause.strip_prefix('.') {
        Some(digits) if digits.starts_with(|first: char| first.is_ascii_digit()) => {
            let after = digits.trim_start_matches(|next: char| next.is_ascii_digit());
            let precision = digits[..digits.len() - after.len()].parse().ok();
            (precision.filter(|&precision| precision <= MAX_PRECISION).ok_or(FormatError::TooPrecise)?, after)
        }
        _ => (DEFAULT_PRECISION, clause),
    };
    let mut characters = after.chars();
    let letter = characters.next();
    *rest = characters.as_str();
    let clause = &text[..text.len() - rest.len()];
    match letter {
        Some(letter @ ('s' | 'd' | 'f' | 'e' | 'x' | 'X' | 'o' | 'b')) => {
            Ok(Some(Piece::Clause(clause, letter, precision)))
        }
        _ => Err(FormatError::NotAClause(clause.into())),
    }
}

/// Calls `format`. Returns `None` if it does not take arguments of these types.
pub(super) fn call(arguments: &[Value], budget: &mut Budget) -> Result<Option<Value>, EvalError> {
    let [Value::Text(template), Value::List(values)] = arguments else { return Ok(None) };
    budget.reserve_bytes(template.len())?;
    let mut rest = &**template;
    let mut values = values.iter();
    let mut text = String::new();
    while let Some(piece) = take_piece(&mut rest).map_err(|error| failed("format", error))? {
        match piece {
            Piece::Text(literal) => text.push_str(literal),
            Piece::Clause(clause, letter, precision) => {
                let value = values.next().ok_or_else(|| failed("format", FormatError::TooFewValues))?;
                budget.spend(VALUE_COST)?;
                budget.reserve_bytes(value.json_size().saturating_mul(2) + precision as usize)?;
                let written = write(letter, precision, value, budget)?.ok_or_else(|| {
                    failed("format", format!("`{clause}` does not apply to {}", value.kind()))
                })?;
                text.push_str(&written);
            }
        }
    }
    Ok(Some(text.into()))
}

/// Writes a value by a clause. Returns `None` if the clause does not take a value of that type.
fn write(
    letter: char,
    precision: u32,
    value: &Value,
    budget: &mut Budget,
) -> Result<Option<String>, EvalError> {
    Ok(Some(match (letter, value) {
        ('s', _) => plain(value, budget)?,
        ('d', _) if value.is_number() => Rescale::Fewest.apply(value, budget)?.to_text().into(),
        ('f', _) if value.is_number() => {
            let rounded = Rescale::AtMost(precision, Rounding::HalfToEven).apply(value, budget)?;
            Rescale::AtLeast(precision).apply(&rounded, budget)?.to_text().into()
        }
        ('e', _) if value.is_number() => scientific(value, precision, budget)?,
        ('b', Value::Bool(flag)) => u8::from(*flag).to_string(),
        ('x', Value::Text(_) | Value::Bytes(_)) => hex::encode(value.to_bytes()),
        ('X', Value::Text(_) | Value::Bytes(_)) => hex::encode_upper(value.to_bytes()),
        _ => {
            let Some(int) = value.as_int() else { return Ok(None) };
            let sign = if int < 0 { "-" } else { "" };
            let size = int.unsigned_abs();
            match letter {
                'b' => format!("{sign}{size:b}"),
                'o' => format!("{sign}{size:o}"),
                'x' => format!("{sign}{size:x}"),
                _ => format!("{sign}{size:X}"),
            }
        }
    }))
}

/// Writes a value by `%s`: nothing is quoted, and an object's keys are sorted.
fn plain(value: &Value, budget: &mut Budget) -> Result<String, EvalError> {
    budget.spend(VALUE_COST)?;
    let text = match value {
        Value::Bytes(bytes) => utf8("format", bytes)?.into(),
        Value::List(items) => {
            let items = items.iter().map(|item| plain(item, budget)).collect::<Result<Vec<_>, _>>()?;
            format!("[{}]", items.join(", "))
        }
        Value::Object(fields) => {
            let mut fields = Vec::from_iter(fields.iter());
            fields.sort_unstable_by_key(|&(key, _)| key);
            let fields =
                fields.into_iter().map(|(key, field)| Ok(format!("{key}: {}", plain(field, budget)?)));
            format!("{{{}}}", fields.collect::<Result<Vec<_>, EvalError>>()?.join(", "))
        }
        _ => standard::to_data(value.clone(), budget)?.to_text().into_owned(),
    };
    budget.scan(text.len())?;
    Ok(text)
}

/// Writes a number as in `1.052033e+03`.
fn scientific(number: &Value, precision: u32, budget: &mut Budget) -> Result<String, EvalError> {
    let Scaled { units, scale } = numbers::big(number, budget)?;
    let leading_place = units.abs().digit_count() - 1;
    let mut exponent = if units.is_zero() { 0 } else { i64::from(leading_place) - i64::from(scale) };
    let mantissa = Scaled { units, scale: leading_place }.round(precision, Rounding::HalfToEven);
    let mut mantissa =
        mantissa.and_then(|mantissa| mantissa.padded(precision)).ok_or_else(numbers::out_of_range)?;
    // 9.99 may have been rounded up to 10.0.
    if mantissa.units.abs().digit_count() > precision + 1 {
        mantissa.units /= 10;
        exponent += 1;
    }
    Ok(format!("{}e{exponent:+03}", numbers::from_big(mantissa, budget)?))
}
