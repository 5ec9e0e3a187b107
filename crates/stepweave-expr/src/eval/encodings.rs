//! The functions that write a value as text, or read one from text or bytes.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{percent_decode_str, percent_encode};

use super::collections::names_in;
use super::{Budget, standard, xml};
use crate::error::EvalError;
use crate::escape::PERCENT_ENCODED;
use crate::value::Value;

/// Parsing a byte costs about as much as copying this many.
const PARSE_COST_PER_BYTE: usize = 4;

/// Parsing one more JSON text costs about this many operations.
const LINE_COST: usize = 5;

/// Calls the function `name`. Returns `None` if it does not take arguments of these types.
pub(super) fn call(name: &str, arguments: &[Value], budget: &mut Budget) -> Result<Option<Value>, EvalError> {
    use Value::{Bool, Bytes, Decimal, Int, Text};
    // Every result is at least about as large as the first argument.
    let size = arguments.first().map_or(0, Value::json_size);
    budget.reserve_bytes(size)?;
    Ok(Some(match (name, arguments) {
        ("parseJson", [json @ (Text(_) | Bytes(_))]) => {
            budget.scan(size.saturating_mul(PARSE_COST_PER_BYTE))?;
            Value::parse(json_text(name, &json.to_bytes())?).map_err(|error| failed(name, error))?
        }
        ("parseJsonLines", [lines @ (Text(_) | Bytes(_))]) => {
            budget.scan(size.saturating_mul(PARSE_COST_PER_BYTE))?;
            parse_json_lines(json_text(name, &lines.to_bytes())?, budget)?
        }
        ("parseXml", [document @ (Text(_) | Bytes(_)), rest @ ..]) => {
            budget.scan(size.saturating_mul(PARSE_COST_PER_BYTE))?;
            let lists = match rest {
                [names] => names_in(names, budget)?
                    .ok_or_else(|| EvalError::new("`parseXml` needs a list of names, each a string"))?,
                _ => Default::default(),
            };
            xml::parse(document, &lists, budget)?
        }
        ("toJson", [value]) => {
            let data = standard::to_data(value.clone(), budget)?;
            budget.check(data.to_string().into())?
        }
        ("base64.encode", [data @ (Text(_) | Bytes(_))]) => {
            budget.reserve_bytes(size / 3)?;
            BASE64_STANDARD.encode(data.to_bytes()).into()
        }
        ("base64url.encode", [data @ (Text(_) | Bytes(_))]) => {
            budget.reserve_bytes(size / 3)?;
            BASE64_URL_SAFE_NO_PAD.encode(data.to_bytes()).into()
        }
        ("base64url.decode", [Text(text)]) => {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('='));
            Value::bytes(bytes.map_err(|_| failed(name, "the string is not URL-safe base64"))?)
        }
        ("hex", [data @ (Text(_) | Bytes(_))]) => {
            budget.reserve_bytes(size)?;
            hex::encode(data.to_bytes()).into()
        }
        ("hex.decode", [Text(text)]) => Value::bytes(
            hex::decode(&**text)
                .map_err(|_| failed(name, "the string is not pairs of hexadecimal digits"))?,
        ),
        ("urlEncode", [data @ (Text(_) | Bytes(_) | Int(_) | Decimal(_) | Bool(_))]) => {
            let bytes = data.to_bytes();
            let encoded = percent_encode(&bytes, PERCENT_ENCODED);
            budget.reserve_bytes(encoded.clone().map(str::len).sum::<usize>() - bytes.len())?;
            encoded.to_string().into()
        }
        ("urlDecode", [Text(text)]) => {
            let decoded = percent_decode_str(text).decode_utf8();
            Text(decoded.map_err(|_| failed(name, "what it decodes is not UTF-8 text"))?.into())
        }
        _ => return Ok(None),
    }))
}

fn parse_json_lines(text: &str, budget: &mut Budget) -> Result<Value, EvalError> {
    let mut values = Vec::new();
    for (index, line) in text.lines().enumerate() {
        budget.spend(1)?;
        if line.trim_ascii().is_empty() {
            continue;
        }
        budget.spend(LINE_COST)?;
        budget.reserve_values(4)?;
        values.push(Value::parse(line).map_err(|error| {
            let reason = error.to_string().replace(" at line 1 column ", " at column ");
            failed("parseJsonLines", format!("in line {}, {reason}", index + 1))
        })?);
    }
    budget.check(Value::list(values))
}

/// The text of JSON, which is UTF-8, without any byte order mark.
fn json_text<'a>(function: &str, bytes: &'a [u8]) -> Result<&'a str, EvalError> {
    Ok(utf8(function, bytes)?.trim_start_matches('\u{feff}'))
}

pub(super) fn utf8<'a>(function: &str, bytes: &'a [u8]) -> Result<&'a str, EvalError> {
    str::from_utf8(bytes).map_err(|error| {
        failed(function, format!("the bytes are not UTF-8 text, from offset {}", error.valid_up_to()))
    })
}

pub(super) fn failed(function: &str, reason: impl std::fmt::Display) -> EvalError {
    EvalError::new(format!("`{function}` failed: {reason}"))
}
