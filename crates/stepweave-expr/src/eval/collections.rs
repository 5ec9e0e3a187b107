//! The functions that select from an object or a list, and those that treat lists as sets.

use std::collections::HashSet;
use std::sync::Arc;

use super::Budget;
use super::lists::canonical_text;
use crate::error::EvalError;
use crate::value::Value;

/// Hashing a value's text costs about this many operations, apart from its length.
const HASH_COST: usize = 4;

/// Calls the function `name`. Returns `None` if it does not take arguments of these types.
pub(super) fn call(name: &str, arguments: &[Value], budget: &mut Budget) -> Result<Option<Value>, EvalError> {
    use Value::{Bool, List, Object};
    Ok(Some(match (name, arguments) {
        ("pick" | "omit", [Object(fields), names]) => {
            let Some(names) = names_in(names, budget)? else {
                return Err(EvalError::new(format!("`{name}` needs a list of names, each a string")));
            };
            budget.reserve_values(2 * fields.len())?;
            budget.scan(fields.keys().map(|key| key.len()).sum())?;
            let kept = fields.iter().filter(|(key, _)| names.contains(&***key) == (name == "pick"));
            Value::object(kept.map(|(key, field)| (Arc::clone(key), field.clone())))
        }
        ("first", [List(items)]) => items.first().cloned().into(),
        ("last", [List(items)]) => items.last().cloned().into(),
        ("sets.contains", [List(all), List(some)]) => {
            Bool(set(all, budget)?.is_superset(&set(some, budget)?))
        }
        ("sets.equivalent", [List(left), List(right)]) => Bool(set(left, budget)? == set(right, budget)?),
        ("sets.intersects", [List(left), List(right)]) => {
            Bool(!set(left, budget)?.is_disjoint(&set(right, budget)?))
        }
        ("optional.ofNonZeroValue", [value]) if is_zero(value) => Value::Null,
        ("optional.ofNonZeroValue", [value]) => value.clone(),
        ("optional.unwrap", [List(items)]) => {
            budget.reserve_values(items.len())?;
            Value::list(items.iter().filter(|item| !item.is_null()).cloned())
        }
        _ => return Ok(None),
    }))
}

/// The strings in a list of names, or one name alone. Returns `None` for any other value.
pub(super) fn names_in<'a>(
    names: &'a Value,
    budget: &mut Budget,
) -> Result<Option<HashSet<&'a str>>, EvalError> {
    let items = if let Value::List(items) = names { items.as_slice() } else { std::slice::from_ref(names) };
    budget.spend(HASH_COST * items.len())?;
    budget.scan(names.json_size())?;
    Ok(items.iter().map(|item| if let Value::Text(name) = item { Some(&**name) } else { None }).collect())
}

fn set(items: &[Value], budget: &mut Budget) -> Result<HashSet<String>, EvalError> {
    budget.spend(HASH_COST * items.len())?;
    budget.reserve_bytes(items.iter().map(|item| item.json_size() + size_of::<String>()).sum())?;
    Ok(items.iter().map(canonical_text).collect())
}

/// Whether a value is the zero of its type, as CEL defines it.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Int(_) | Value::Decimal(_) => value.as_int() == Some(0),
        Value::Text(text) => text.is_empty(),
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Cel(time) => matches!(**time, cel::Value::Duration(duration) if duration.is_zero()),
    }
}
