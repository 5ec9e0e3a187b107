//! Evaluates the expressions that have variables of their own: loops and bindings.

use std::sync::Arc;

use super::lists::sorted_by_key;
use super::{Budget, Evaluator, describe};
use crate::error::EvalError;
use crate::tree::{Expr, LoopKind};
use crate::value::{Fields, Value};

/// One turn of a loop: the index or key, if the loop has a variable for it, and the item.
type Turn = (Option<Value>, Value);

impl Evaluator<'_> {
    pub(super) fn loop_over(
        &mut self,
        kind: LoopKind,
        has_key: bool,
        range: &Expr,
        filter: Option<&Expr>,
        body: &Expr,
    ) -> Result<Value, EvalError> {
        let collection = self.value(range)?;
        let turns = turns(&collection, has_key).ok_or_else(|| {
            EvalError::new(format!("{} is {}, where a list is needed", describe(range), collection.kind()))
        })?;
        if let LoopKind::All | LoopKind::Exists = kind {
            let test =
                |evaluator: &mut Self, turn| evaluator.with_locals(turn, |evaluator| evaluator.boolean(body));
            return self.short_circuit(kind == LoopKind::Exists, turns, test);
        }
        let mut results = Vec::new();
        let mut pairs = Vec::new();
        for turn in turns {
            let result = self.with_locals(turn.clone(), |evaluator| match (kind, filter) {
                (LoopKind::ExistsOne, _) => Ok(evaluator.boolean(body)?.then_some(Value::Null)),
                (_, Some(filter)) if !evaluator.boolean(filter)? => Ok(None),
                _ => evaluator.value(body).map(Some),
            })?;
            let Some(result) = result else { continue };
            self.state.budget.reserve_values(1)?;
            match (kind, turn) {
                (LoopKind::SortBy, (_, item)) => pairs.push((result, item)),
                (LoopKind::MapValues, (Some(key), _)) => pairs.push((key, result)),
                _ => results.push(result),
            }
        }
        let budget = &mut self.state.budget;
        match kind {
            LoopKind::ExistsOne => Ok(Value::Bool(results.len() == 1)),
            LoopKind::SortBy => sorted_by_key(pairs, budget),
            LoopKind::MapValues => {
                budget
                    .reserve_bytes(pairs.iter().map(|(key, _)| key.json_size() + size_of::<Value>()).sum())?;
                budget.check(Value::object(pairs.iter().map(|(key, value)| (key.to_text(), value.clone()))))
            }
            LoopKind::MapEntries => join_entries(&results, budget),
            _ => budget.check(Value::list(results)),
        }
    }

    pub(super) fn bind(&mut self, value: &Expr, body: &Expr, optional: bool) -> Result<Value, EvalError> {
        match self.value(value)? {
            Value::Null if optional => Ok(Value::Null),
            value => self.with_locals((None, value), |evaluator| evaluator.value(body)),
        }
    }

    fn with_locals<T>(&mut self, (key, item): Turn, inside: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.locals.len();
        if let Some(key) = key {
            self.locals.push(key);
        }
        self.locals.push(item);
        let result = inside(self);
        self.locals.truncate(outer);
        result
    }
}

/// The turns of a loop over a list or an object. With one variable, an object's items are its keys.
fn turns(collection: &Value, has_key: bool) -> Option<Box<dyn Iterator<Item = Turn> + '_>> {
    Some(match collection {
        Value::List(items) => Box::new(
            items.iter().enumerate().map(move |(index, item)| (has_key.then(|| index.into()), item.clone())),
        ),
        Value::Object(fields) if has_key => {
            Box::new(fields.iter().map(|(key, field)| (Some(Value::Text(Arc::clone(key))), field.clone())))
        }
        Value::Object(fields) => Box::new(fields.keys().map(|key| (None, Value::Text(Arc::clone(key))))),
        _ => return None,
    })
}

/// Joins the objects that the body of `transformMapEntry` gave. A repeated key would lose a value, so it is an error.
fn join_entries(objects: &[Value], budget: &mut Budget) -> Result<Value, EvalError> {
    let mut joined = Fields::new();
    for object in objects {
        let Value::Object(fields) = object else {
            return Err(EvalError::new(format!(
                "`transformMapEntry` needs an object for each item, but got {}",
                object.kind()
            )));
        };
        budget.reserve_values(2 * fields.len())?;
        for (key, value) in fields.iter() {
            budget.scan(key.len())?;
            if joined.insert(Arc::clone(key), value.clone()).is_some() {
                return Err(EvalError::new(format!("the key `{key}` is given twice")));
            }
        }
    }
    budget.check(Value::object(joined))
}
