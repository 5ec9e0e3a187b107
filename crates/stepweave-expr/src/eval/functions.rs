//! Dispatches a function call to its implementation, by the function's name and the types of its arguments.

use std::sync::Arc;

use cel::common::ast::operators::{LOGICAL_NOT, NEGATE};

use super::lists::{call_on_list, min_or_max, range};
use super::pattern::PatternCache;
use super::{
    Budget, collections, digests, duration, encodings, format, math, network, numbers, standard, timestamp,
};
use crate::error::EvalError;
use crate::escape::escape_markup;
use crate::tree::{Function, Library, Operator};
use crate::value::{Fields, Value};

/// The state that lasts for one evaluation.
pub(super) struct EvalState {
    pub budget: Budget,
    pub patterns: PatternCache,
}

impl Function {
    /// Calls the function. `or` and `orValue` never get here, since they may leave their second argument unevaluated.
    pub(super) fn call(&self, arguments: &mut [Value], state: &mut EvalState) -> Result<Value, EvalError> {
        use Value::{Bool, Bytes, Decimal, Int, List, Object, Text};
        let budget = &mut state.budget;
        for argument in arguments.iter_mut().skip(self.integers_from) {
            if let Decimal(_) = argument {
                *argument = Int(numbers::integer(argument, || format!("a number given to `{}`", self.name))?);
            }
        }
        let arguments = &*arguments;
        if self.library != Library::Core {
            return self.call_library(arguments, budget);
        }
        if let [number @ (Int(_) | Decimal(_)), rest @ ..] = arguments
            && let Some(result) = numbers::call_on_number(self.name, number, rest, budget)?
        {
            return Ok(result);
        }
        Ok(match (self.name, arguments) {
            (LOGICAL_NOT, [Bool(flag)]) => Bool(!flag),
            (NEGATE, [number @ (Int(_) | Decimal(_))]) => numbers::negate(number, budget)?,
            ("@header", [headers, name]) => {
                budget.scan(name.json_size())?;
                headers.field(&name.to_text().to_ascii_lowercase()).cloned().unwrap_or_default()
            }
            ("hasValue", [value]) => Bool(!value.is_null()),
            ("value", [Value::Null]) => return Err(EvalError::new("an optional has no value")),
            ("@optional" | "dyn" | "raw" | "value", [value]) => value.clone(),
            ("escapeXml", [value]) => escape_xml(value, budget)?,
            ("int" | "uint" | "double", [Text(text)]) => numbers::convert(self.name, text, budget)?,
            ("duration", [Text(text)]) => duration::parse(text, budget)?,
            ("timestamp", [Int(seconds)]) if *seconds > timestamp::LAST_SECOND.into() => {
                return Err(EvalError::new(
                    "`timestamp` failed: it takes seconds since 1970, and this number is past the year 9999 \
                     (for milliseconds, write `timestamp(int(x / 1000))`)",
                ));
            }
            ("timestamp", [Text(text)]) => timestamp::parse(text, None, budget)?,
            ("timestamp", [Text(text), Text(zone)]) => timestamp::parse(text, Some(zone), budget)?,
            ("string", [Bytes(bytes)]) => {
                budget.reserve_bytes(bytes.len())?;
                encodings::utf8("string", bytes)?.into()
            }
            ("string", [number @ Decimal(_)]) => {
                budget.reserve_bytes(number.json_size())?;
                Text(number.to_text().into())
            }
            ("string", [value @ (Int(_) | List(_) | Object(_))]) => {
                budget.reserve_bytes(value.json_size())?;
                serde_json::to_string(value).map_err(|_| standard::wrong_types("string", arguments))?.into()
            }
            ("size", [Bytes(bytes)]) => bytes.len().into(),
            ("type", [value]) => type_name(value).into(),
            ("size", [list @ List(_)]) => list.count_items().into(),
            ("size", [Object(fields)]) => fields.len().into(),
            ("range", _)
                if let Some(bounds) = arguments.iter().map(Value::as_int).collect::<Option<Vec<_>>>() =>
            {
                range(&bounds, budget)?
            }
            ("merge", [List(objects)]) => merge(objects, budget)?,
            ("merge", objects) => merge(objects, budget)?,
            ("min" | "max", [List(items)]) => min_or_max(self.name, items, budget)?,
            ("min" | "max", items) => min_or_max(self.name, items, budget)?,
            ("contains", [list @ List(_), item]) => Operator::In.apply(item, list, budget)?,
            (_, [List(items), rest @ ..]) => {
                budget.reserve_values(items.len())?;
                call_on_list(self.name, items, rest, budget)?
                    .ok_or_else(|| standard::wrong_types(self.name, arguments))?
            }
            ("matches", [Text(text), Text(pattern)]) => Bool(state.patterns.matches(text, pattern, budget)?),
            _ => {
                charge_in_advance(self.name, arguments, budget)?;
                let is_method = !self.usage.is_empty() && !self.usage.starts_with(&format!("{}(", self.name));
                standard::call(self.name, is_method, arguments, budget)?
            }
        })
    }

    #[inline(never)]
    fn call_library(&self, arguments: &[Value], budget: &mut Budget) -> Result<Value, EvalError> {
        let result = match self.library {
            Library::Core => None,
            Library::Collections => collections::call(self.name, arguments, budget)?,
            Library::Digests => digests::call(self.name, arguments, budget)?,
            Library::Encodings => encodings::call(self.name, arguments, budget)?,
            Library::Format => format::call(arguments, budget)?,
            Library::Math => math::call(self.name, arguments, budget)?,
            Library::Network => network::call(self.name, arguments, budget)?,
        };
        result.ok_or_else(|| standard::wrong_types(self.name, arguments))
    }
}

/// Charges for the standard functions whose cost can far exceed the size of their arguments, before they run.
fn charge_in_advance(name: &str, arguments: &[Value], budget: &mut Budget) -> Result<(), EvalError> {
    let [Value::Text(text), Value::Text(part), rest @ ..] = arguments else { return Ok(()) };
    match (name, rest) {
        ("replace", [Value::Text(new), ..]) => {
            budget.reserve_bytes(text.matches(&**part).count().saturating_mul(new.len()))
        }
        ("split", _) => budget.reserve_values(4 * text.matches(&**part).count()),
        ("indexOf" | "lastIndexOf", _) => budget.scan(text.len().saturating_mul(part.len())),
        _ => Ok(()),
    }
}

/// The result of `type(value)`.
fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null_type",
        Value::Bool(_) => "bool",
        number if number.is_written_as_integer() => "int",
        Value::Decimal(_) => "double",
        Value::Object(_) => "map",
        other => other.kind().rsplit(' ').next().unwrap_or_default(),
    }
}

/// Merges objects, with later ones winning. Null, the value of a skipped step, adds nothing.
fn merge(objects: &[Value], budget: &mut Budget) -> Result<Value, EvalError> {
    budget.spend(objects.len())?;
    let mut merged = Fields::new();
    for object in objects.iter().filter(|object| !object.is_null()) {
        let Value::Object(fields) = object else {
            return Err(EvalError::new(format!("`merge` takes objects, but was given {}", object.kind())));
        };
        budget.reserve_values(2 * fields.len())?;
        merged.extend(fields.iter().map(|(key, value)| (Arc::clone(key), value.clone())));
    }
    budget.check(Value::object(merged))
}

fn escape_xml(value: &Value, budget: &mut Budget) -> Result<Value, EvalError> {
    budget.reserve_bytes(value.json_size())?;
    let value = standard::to_data(value.clone(), budget)?;
    budget.check(escape_markup(&value.to_text()).into())
}
