//! The functions that take or make a list.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::{Budget, numbers, standard};
use crate::error::EvalError;
use crate::tree::Operator;
use crate::value::{Digits, Value};

/// Calls the function `name` on a list. Returns `None` if it does not take a list with these other arguments.
pub(super) fn call_on_list(
    name: &str,
    items: &[Value],
    rest: &[Value],
    budget: &mut Budget,
) -> Result<Option<Value>, EvalError> {
    let count = |value: &Value| value.as_int().and_then(|int| usize::try_from(int).ok());
    Ok(Some(match (name, rest) {
        ("sum", []) => {
            if let Some(other) = items.iter().find(|item| !item.is_number()) {
                return Err(EvalError::new(format!(
                    "`sum` adds numbers, but the list holds {}",
                    other.kind()
                )));
            }
            let mut sum = Value::Int(0);
            for item in items {
                sum = numbers::calculate(Operator::Add, &sum, item, budget)?;
            }
            sum
        }
        ("flatten", []) => flatten(items, 1, budget)?,
        ("flatten", [Value::Int(depth)]) => {
            let depth = u128::try_from(*depth)
                .map_err(|_| EvalError::new("`flatten` needs a depth of at least 0"))?;
            flatten(items, depth, budget)?
        }
        ("chunk", [size]) => {
            let size = count(size)
                .filter(|&size| size > 0)
                .ok_or_else(|| EvalError::new("`chunk` needs a size of at least 1"))?;
            budget.check(Value::list(items.chunks(size).map(|chunk| Value::list(chunk.iter().cloned()))))?
        }
        ("slice", [start, end]) if let (Some(start), Some(end)) = (count(start), count(end)) => {
            Value::list(items.iter().take(end).skip(start).cloned())
        }
        ("reverse", []) => Value::list(items.iter().rev().cloned()),
        ("sort", []) => {
            sorted_by_key(items.iter().map(|item| (item.clone(), item.clone())).collect(), budget)?
        }
        ("distinct", []) => {
            budget.reserve_bytes(items.iter().map(Value::json_size).sum())?;
            let mut seen = HashSet::new();
            Value::list(items.iter().filter(|item| seen.insert(canonical_text(item))).cloned())
        }
        ("join", [] | [Value::Text(_)]) => {
            let separator = rest.first().map(Value::to_text).unwrap_or_default();
            budget.reserve_bytes(items.iter().map(|item| item.json_size() + separator.len()).sum())?;
            let items = items.iter().map(|item| standard::to_data(item.clone(), budget));
            let items = items.collect::<Result<Vec<_>, _>>()?;
            items.iter().map(Value::to_text).collect::<Vec<_>>().join(&separator).into()
        }
        _ => return Ok(None),
    }))
}

fn flatten(items: &[Value], depth: u128, budget: &mut Budget) -> Result<Value, EvalError> {
    fn append(
        flat: &mut Vec<Value>,
        items: &[Value],
        depth: u128,
        budget: &mut Budget,
    ) -> Result<(), EvalError> {
        for item in items {
            match item {
                Value::List(inner) if depth > 0 => {
                    budget.reserve_values(inner.len())?;
                    append(flat, inner, depth - 1, budget)?;
                }
                _ => flat.push(item.clone()),
            }
        }
        Ok(())
    }
    let mut flat = Vec::new();
    append(&mut flat, items, depth, budget)?;
    Ok(Value::list(flat))
}

/// A text that is the same for equal values.
pub(super) fn canonical_text(value: &Value) -> String {
    match value {
        Value::List(items) => format!("[{}]", items.iter().map(canonical_text).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let mut fields: Vec<_> =
                fields.iter().map(|(key, value)| format!("{key:?}:{}", canonical_text(value))).collect();
            fields.sort_unstable();
            format!("{{{}}}", fields.join(","))
        }
        Value::Int(int) => int.to_string(),
        Value::Decimal(_) if let Some(int) = value.as_int() => int.to_string(),
        Value::Decimal(_) if let Some(text) = value.with_digits(Digits::canonical_text) => text,
        Value::Bytes(_) => format!("b{value}"),
        Value::Cel(_) => format!("{value:?}"),
        other => other.to_string(),
    }
}

/// `range(end)`, `range(start, end)` or `range(start, end, step)`.
pub(super) fn range(bounds: &[i128], budget: &mut Budget) -> Result<Value, EvalError> {
    let (start, end) = if let [end] = bounds { (0, *end) } else { (bounds[0], bounds[1]) };
    let step = bounds.get(2).copied().unwrap_or(1);
    if step == 0 {
        return Err(EvalError::new("`range` needs a step other than 0"));
    }
    let length =
        if (end > start) == (step > 0) { end.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 };
    let length = usize::try_from(length).unwrap_or(usize::MAX);
    budget.reserve_values(length)?;
    Ok(Value::list(
        std::iter::successors(Some(start), |at| at.checked_add(step)).take(length).map(Value::Int),
    ))
}

pub(super) fn min_or_max(name: &str, items: &[Value], budget: &mut Budget) -> Result<Value, EvalError> {
    budget.spend(items.len())?;
    check_order(items.iter(), budget)?;
    let order = |a: &&Value, b: &&Value| a.compare(b).unwrap_or(Ordering::Equal);
    let found = if name == "min" { items.iter().min_by(order) } else { items.iter().max_by(order) };
    found.cloned().ok_or_else(|| EvalError::new(format!("an empty list has no `{name}`")))
}

/// Sorts pairs of a key and an item, and returns the items.
pub(super) fn sorted_by_key(mut pairs: Vec<(Value, Value)>, budget: &mut Budget) -> Result<Value, EvalError> {
    budget.spend(pairs.len() * pairs.len().max(2).ilog2() as usize / 2)?;
    check_order(pairs.iter().map(|(key, _)| key), budget)?;
    pairs.sort_by(|(left, _), (right, _)| left.compare(right).unwrap_or(Ordering::Equal));
    Ok(Value::list(pairs.into_iter().map(|(_, item)| item)))
}

/// Checks that all the values can be ordered, since a sort cannot report an error.
fn check_order<'a>(values: impl Iterator<Item = &'a Value>, budget: &mut Budget) -> Result<(), EvalError> {
    let mut first = None;
    for value in values {
        budget.scan(value.json_size())?;
        let first = *first.get_or_insert(value);
        if first.compare(value).is_none() {
            if first.is_number() && value.is_number() {
                return Err(numbers::out_of_range());
            }
            return Err(EvalError::new(format!(
                "there is no order between {} and {}",
                first.kind(),
                value.kind()
            )));
        }
    }
    Ok(())
}
