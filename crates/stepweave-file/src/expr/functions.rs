//! Every function that an expression can call. `f(a, b)` and `a.f(b)` mean the same.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use cel::common::ast::operators::{LOGICAL_NOT, NEGATE};
use regex::Regex;

use super::lists::{extreme, on_list, range};
use super::operators::{decimal, too_large};
use super::{Budget, Operator, standard};
use crate::value::{Fields, Value};

const PATTERN_COST: usize = 20_000;

#[derive(Debug, PartialEq)]
pub(super) struct Function {
    pub name: &'static str,
    /// Counting a method's target.
    pub arguments: RangeInclusive<usize>,
    pub usage: &'static str,
}

/// What lasts for one evaluation.
pub(super) struct Workspace<'a> {
    pub budget: Budget<'a>,
    pub patterns: HashMap<Arc<str>, Regex>,
}

const fn function(name: &'static str, arguments: RangeInclusive<usize>, usage: &'static str) -> Function {
    Function { name, arguments, usage }
}

/// Those with no usage cannot be written by name.
static FUNCTIONS: &[Function] = &[
    function(LOGICAL_NOT, 1..=1, ""),
    function(NEGATE, 1..=1, ""),
    function("@present", 1..=1, ""),
    function("@header", 2..=2, ""),
    function("sum", 1..=1, "sum(list)"),
    function("round", 1..=2, "round(number, places)"),
    function("merge", 1..=usize::MAX, "merge(object, object)"),
    function("flatten", 1..=1, "flatten(list)"),
    function("chunk", 2..=2, "chunk(list, size)"),
    function("range", 1..=3, "range(start, end, step)"),
    function("min", 1..=usize::MAX, "min(list)"),
    function("max", 1..=usize::MAX, "max(list)"),
    function("size", 1..=1, "size(value)"),
    function("slice", 3..=3, "list.slice(start, end)"),
    function("reverse", 1..=1, "list.reverse()"),
    function("sort", 1..=1, "list.sort()"),
    function("distinct", 1..=1, "list.distinct()"),
    function("join", 1..=2, "list.join(separator)"),
    function("hasValue", 1..=1, "optional.hasValue()"),
    function("value", 1..=1, "optional.value()"),
    function("or", 2..=2, "optional.or(other)"),
    function("orValue", 2..=2, "optional.orValue(default)"),
    function("type", 1..=1, "type(value)"),
    function("dyn", 1..=1, "dyn(value)"),
    function("int", 1..=1, "int(value)"),
    function("uint", 1..=1, "uint(value)"),
    function("double", 1..=1, "double(value)"),
    function("string", 1..=1, "string(value)"),
    function("bool", 1..=1, "bool(value)"),
    function("bytes", 1..=1, "bytes(string)"),
    function("timestamp", 1..=1, "timestamp(string)"),
    function("duration", 1..=1, "duration(string)"),
    function("base64.encode", 1..=1, "base64.encode(bytes)"),
    function("base64.decode", 1..=1, "base64.decode(string)"),
    function("contains", 2..=2, "string.contains(part)"),
    function("startsWith", 2..=2, "string.startsWith(part)"),
    function("endsWith", 2..=2, "string.endsWith(part)"),
    function("matches", 2..=2, "string.matches(pattern)"),
    function("indexOf", 2..=3, "string.indexOf(part)"),
    function("lastIndexOf", 2..=3, "string.lastIndexOf(part)"),
    function("charAt", 2..=2, "string.charAt(index)"),
    function("substring", 2..=3, "string.substring(start, end)"),
    function("replace", 3..=4, "string.replace(old, new)"),
    function("split", 2..=3, "string.split(separator)"),
    function("trim", 1..=1, "string.trim()"),
    function("lowerAscii", 1..=1, "string.lowerAscii()"),
    function("upperAscii", 1..=1, "string.upperAscii()"),
    function("getFullYear", 1..=2, "time.getFullYear(zone)"),
    function("getMonth", 1..=2, "time.getMonth(zone)"),
    function("getDate", 1..=2, "time.getDate(zone)"),
    function("getDayOfMonth", 1..=2, "time.getDayOfMonth(zone)"),
    function("getDayOfWeek", 1..=2, "time.getDayOfWeek(zone)"),
    function("getDayOfYear", 1..=2, "time.getDayOfYear(zone)"),
    function("getHours", 1..=2, "time.getHours(zone)"),
    function("getMinutes", 1..=2, "time.getMinutes(zone)"),
    function("getSeconds", 1..=2, "time.getSeconds(zone)"),
    function("getMilliseconds", 1..=2, "time.getMilliseconds(zone)"),
];

impl Function {
    pub fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.name == name)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        FUNCTIONS.iter().filter(|function| !function.usage.is_empty()).map(|function| function.name)
    }

    pub fn call(&self, arguments: &[Value], workspace: &mut Workspace<'_>) -> Result<Value, String> {
        use Value::{Bool, Decimal, Int, List, Object, Optional, Text};
        let budget = &mut workspace.budget;
        Ok(match (self.name, arguments) {
            (LOGICAL_NOT, [Bool(flag)]) => Bool(!flag),
            (NEGATE, [number @ (Int(_) | Decimal(..))]) => {
                Operator::Subtract.apply(&Int(0), number, budget)?
            }
            ("@present", [value]) => Optional((!value.is_null()).then(|| Arc::new(value.clone()))),
            ("@header", [headers, name]) => headers.field(&name.to_text()).cloned().unwrap_or_default(),
            ("hasValue", [value]) => Bool(present(value).is_some()),
            ("value", [value]) => present(value).ok_or("an optional has no value")?.clone(),
            ("or", [value, other]) => if present(value).is_some() { value } else { other }.clone(),
            ("orValue", [value, default]) => present(value).unwrap_or(default).clone(),
            ("dyn", [value])
            | ("int" | "round", [value @ Int(_)])
            | ("round", [value @ Int(_), Int(0..)]) => value.clone(),
            ("uint", [value @ Int(0..)]) => value.clone(),
            ("int", [Text(digits)]) if let Ok(int) = digits.parse() => Int(int),
            ("string", [value @ (Int(_) | Decimal(..) | List(_) | Object(_))]) => {
                budget.reserve_bytes(value.weight())?;
                serde_json::to_string(value).map_err(|_| standard::refusal("string", arguments))?.into()
            }
            ("type", [value]) => type_name(value).into(),
            ("size", [List(items)]) => items.len().into(),
            ("size", [Object(fields)]) => fields.len().into(),
            ("round", [Decimal(number, _)]) => round_to_int(*number)?,
            ("round", [Decimal(number, _), Int(places @ 0..=15)]) => round(*number, *places)?,
            ("range", _)
                if let Some(bounds) = arguments.iter().map(Value::as_int).collect::<Option<Vec<_>>>() =>
            {
                range(&bounds, budget)?
            }
            ("merge", [List(objects)]) => merge(objects, budget)?,
            ("merge", objects) => merge(objects, budget)?,
            ("min" | "max", [List(items)]) => extreme(self.name, items, budget)?,
            ("min" | "max", items) => extreme(self.name, items, budget)?,
            ("contains", [list @ List(_), item]) => Operator::In.apply(item, list, budget)?,
            (_, [List(items), rest @ ..]) => {
                budget.reserve_values(items.len())?;
                on_list(self.name, items, rest, budget)?
                    .ok_or_else(|| standard::refusal(self.name, arguments))?
            }
            ("matches", [Text(text), Text(pattern)]) => matches(text, pattern, workspace)?,
            ("base64.encode", [text @ Text(_)]) => {
                let bytes = standard::call("bytes", false, std::slice::from_ref(text), budget)?;
                standard::call(self.name, false, &[bytes], budget)?
            }
            _ => {
                anticipate(self.name, arguments, budget)?;
                let is_method = !self.usage.is_empty() && !self.usage.starts_with(&format!("{}(", self.name));
                standard::call(self.name, is_method, arguments, budget)?
            }
        })
    }
}

/// Charges beforehand for the standard functions whose cost can far exceed their arguments' size.
fn anticipate(name: &str, arguments: &[Value], budget: &mut Budget<'_>) -> Result<(), String> {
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

/// Null counts as absent, so that `steps.skipped.orValue(0)` does what it seems to.
fn present(value: &Value) -> Option<&Value> {
    match value {
        Value::Optional(value) => value.as_deref(),
        Value::Null => None,
        value => Some(value),
    }
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null_type",
        Value::Bool(_) => "bool",
        Value::Int(_) => "int",
        Value::Decimal(..) => "double",
        Value::Object(_) => "map",
        other => other.kind().rsplit(' ').next().unwrap_or_default(),
    }
}

fn round_to_int(number: f64) -> Result<Value, String> {
    (number.abs() < i128::MAX as f64).then(|| Value::Int(number.round() as i128)).ok_or_else(too_large)
}

/// Shifts the point in the decimal digits, so that 1.005 rounds up as it does on paper.
fn round(number: f64, places: i128) -> Result<Value, String> {
    let shift =
        |number: f64, places: i128| format!("{number}e{places}").parse::<f64>().map_err(|_| too_large());
    decimal(shift(shift(number, places)?.round(), -places)?)
}

/// Later objects win. Null, the value of a skipped step, adds nothing.
fn merge(objects: &[Value], budget: &mut Budget<'_>) -> Result<Value, String> {
    budget.spend(objects.len())?;
    let mut merged = Fields::new();
    for object in objects.iter().filter_map(present) {
        let Value::Object(fields) = object else {
            return Err(format!("`merge` takes objects, but was given {}", object.kind()));
        };
        budget.reserve_values(2 * fields.len())?;
        merged.extend(fields.iter().map(|(key, value)| (Arc::clone(key), value.clone())));
    }
    budget.admit(Value::object(merged))
}

fn matches(text: &str, pattern: &Arc<str>, workspace: &mut Workspace<'_>) -> Result<Value, String> {
    workspace.budget.scan(text.len().saturating_mul(pattern.len()))?;
    if !workspace.patterns.contains_key(pattern) {
        workspace.budget.spend(PATTERN_COST)?;
        let regex = Regex::new(pattern).map_err(|error| {
            let reason = error.to_string();
            format!("`{pattern}` is not a pattern: {}", reason.rsplit("error: ").next().unwrap_or_default())
        })?;
        // Patterns may come from data, and each can be large.
        if workspace.patterns.len() >= 8 {
            workspace.patterns.clear();
        }
        workspace.patterns.insert(Arc::clone(pattern), regex);
    }
    Ok(Value::Bool(workspace.patterns[pattern].is_match(text)))
}
