//! Flattens objects into named values, and encodes those as `name=value` pairs for queries and forms.

use percent_encoding::percent_encode;
use stepweave_expr::{Budget, EvalError, Lookup, PERCENT_ENCODED, Value};

use crate::headers::Charset;

/// `key` is the step's key that the object was given under, for the error.
pub(super) fn encode_form(
    object: &Value,
    key: &str,
    charset: Charset,
    scope: &dyn Lookup,
) -> Result<String, EvalError> {
    let mut text = String::new();
    let mut push_pair = |name: &str, value: &Value| {
        if !text.is_empty() {
            text.push('&');
        }
        text.extend(percent_encode(&charset.encode(name)?, PERCENT_ENCODED));
        text.push('=');
        text.extend(percent_encode(&charset.encode(&value.to_text())?, PERCENT_ENCODED));
        Ok(())
    };
    for_each_field(object, key, |_| false, scope, &mut push_pair)?;
    Ok(text)
}

type Visit<'a> = &'a mut dyn FnMut(&str, &Value) -> Result<(), EvalError>;

/// Visits the values of an object: a list repeats its name, an object nests as `a[b]`, and null is left out. An
/// object that `is_whole` accepts is one value.
pub(super) fn for_each_field(
    object: &Value,
    key: &str,
    is_whole: fn(&Value) -> bool,
    scope: &dyn Lookup,
    visit: Visit<'_>,
) -> Result<(), EvalError> {
    match object {
        Value::Null => Ok(()),
        Value::Object(fields) => {
            let mut flattener = Flattener { budget: Budget::new(scope.eval_limits()), is_whole, visit };
            fields.iter().try_for_each(|(name, value)| flattener.field(name, value))
        }
        other => Err(EvalError::new(format!("`{key}` must be an object, but it is {}", other.kind()))),
    }
}

struct Flattener<'a> {
    budget: Budget,
    is_whole: fn(&Value) -> bool,
    visit: Visit<'a>,
}

impl Flattener<'_> {
    fn field(&mut self, name: &str, value: &Value) -> Result<(), EvalError> {
        // A long name is written again for each item under it, so the text can be far larger than the object.
        self.budget.reserve_bytes(name.len())?;
        match value {
            Value::Null => Ok(()),
            Value::Object(fields) if !(self.is_whole)(value) => {
                fields.iter().try_for_each(|(key, field)| self.field(&format!("{name}[{key}]"), field))
            }
            Value::List(items) => items.iter().enumerate().try_for_each(|(index, item)| match item {
                Value::Object(_) | Value::List(_) if !(self.is_whole)(item) => {
                    self.field(&format!("{name}[{index}]"), item)
                }
                _ => self.field(name, item),
            }),
            _ => (self.visit)(name, value),
        }
    }
}
