//! Evaluation.
//!
//! The `cel` crate parses expressions and supplies the standard functions, but they are evaluated here, on our own
//! values. That keeps key order and digits, makes decimals exact, bounds the work, and reads a field of a large reply
//! without converting the rest.

mod automaton;
mod budget;
mod collections;
mod digests;
mod duration;
mod encodings;
pub(crate) mod format;
mod functions;
mod keys;
mod lists;
mod loops;
mod math;
mod network;
pub(crate) mod numbers;
mod operators;
mod pattern;
mod scaled;
mod standard;
mod timestamp;
mod xml;

use std::sync::Arc;

pub use self::budget::Budget;
pub use self::duration::parse_duration;
use self::functions::EvalState;
pub use self::numbers::USE_INT_HINT;
use self::pattern::PatternCache;
pub use self::timestamp::{TimestampError, parse_timestamp};
use crate::error::EvalError;
use crate::limits::EvalLimits;
use crate::suggest::suggest;
use crate::tree::{Element, Expr, Expression, Name, Operator};
use crate::value::{Fields, Value};

/// Building an error's message costs about this many operations.
const ERROR_COST: usize = 200;

/// Gives the names in an expression their values, for one run.
pub trait Lookup {
    /// The value of a name, or null if it has none.
    fn get(&self, name: &Name) -> Value;
    /// The limits on each evaluation.
    fn eval_limits(&self) -> EvalLimits;

    /// Whether version 1 stored this run. In version 1, `/` dropped the remainder of two integers, no text was
    /// escaped, and a result's bytes became base64.
    fn is_version_1(&self) -> bool {
        false
    }
}

impl Expression {
    /// Evaluates the expression to plain data, with no [`Value::Cel`] in it. An error's message names the expression.
    pub fn evaluate(&self, scope: &dyn Lookup) -> Result<Value, EvalError> {
        evaluate(&self.root, scope).map_err(|error| error.in_expression(&self.display_name))
    }
}

/// Evaluates a tree, or part of one, with a fresh budget.
pub(crate) fn evaluate(expr: &Expr, scope: &dyn Lookup) -> Result<Value, EvalError> {
    let state = EvalState { budget: Budget::new(scope.eval_limits()), patterns: PatternCache::default() };
    let mut evaluator = Evaluator { scope, state, locals: Vec::new(), may_hold_cel_value: false };
    let mut value = evaluator.value(expr)?;
    if evaluator.may_hold_cel_value {
        value = standard::to_data(value, &mut evaluator.state.budget)?;
    }
    Ok(if value.has_bytes() && scope.is_version_1() { value.without_bytes() } else { value })
}

struct Evaluator<'a> {
    scope: &'a dyn Lookup,
    state: EvalState,
    /// The current values of the variables in scope, outermost first.
    locals: Vec<Value>,
    /// Whether a timestamp or a duration has been computed, which the result must not hold.
    may_hold_cel_value: bool,
}

impl Evaluator<'_> {
    fn value(&mut self, expr: &Expr) -> Result<Value, EvalError> {
        self.state.budget.spend(1)?;
        let value = match expr {
            Expr::Literal(value) => value.clone(),
            Expr::Name(name, _) => self.scope.get(name),
            Expr::Local(depth, _) => self.locals[*depth].clone(),
            Expr::Index { target, key, optional } => self.index(target, key, *optional)?,
            Expr::Has { target, field } => Value::Bool(self.value(target)?.field(field).is_some()),
            Expr::List(elements) => self.list(elements)?,
            Expr::Object(entries) => self.object(entries)?,
            Expr::Binary(Operator::Divide, operands) if self.scope.is_version_1() => {
                match (self.value(&operands[0])?, self.value(&operands[1])?) {
                    (Value::Int(left), Value::Int(right)) if let Some(quotient) = left.checked_div(right) => {
                        Value::Int(quotient)
                    }
                    (left, right) => Operator::Divide.apply(&left, &right, &mut self.state.budget)?,
                }
            }
            Expr::Binary(operator, operands) => {
                let left = self.value(&operands[0])?;
                match &operands[1] {
                    // A literal is the commonest right operand, and needs no copy.
                    Expr::Literal(right) => operator.apply(&left, right, &mut self.state.budget)?,
                    right => operator.apply(&left, &self.value(right)?, &mut self.state.budget)?,
                }
            }
            Expr::Logic { short_circuit_on, operands } => {
                self.short_circuit(*short_circuit_on, operands.iter(), |evaluator, operand| {
                    evaluator.boolean(operand)
                })?
            }
            Expr::Conditional(parts) => {
                let chosen = if self.boolean(&parts[0])? { &parts[1] } else { &parts[2] };
                self.value(chosen)?
            }
            Expr::OrElse(operands) => match self.value(&operands[0])? {
                Value::Null => self.value(&operands[1])?,
                value => value,
            },
            Expr::Loop { kind, has_key, range, filter, body } => {
                self.loop_over(*kind, *has_key, range, filter.as_deref(), body)?
            }
            Expr::Bind { value, body, optional } => self.bind(value, body, *optional)?,
            Expr::Call { function, arguments } if let [only] = &arguments[..] => {
                function.call(&mut [self.value(only)?], &mut self.state)?
            }
            Expr::Call { function, arguments } => {
                let mut arguments =
                    arguments.iter().map(|argument| self.value(argument)).collect::<Result<Vec<_>, _>>()?;
                function.call(&mut arguments, &mut self.state)?
            }
        };
        self.may_hold_cel_value |= matches!(value, Value::Cel(_));
        Ok(value)
    }

    fn boolean(&mut self, expr: &Expr) -> Result<bool, EvalError> {
        match self.value(expr)? {
            Value::Bool(flag) => Ok(flag),
            other => Err(EvalError::new(format!(
                "{} is {}, where true or false is needed",
                describe(expr),
                other.kind()
            ))),
        }
    }

    /// Evaluates `&&`, `||`, `all` or `exists`. As in CEL, an operand that decides the result overrides an error in
    /// another operand.
    fn short_circuit<T>(
        &mut self,
        short_circuit_on: bool,
        operands: impl Iterator<Item = T>,
        mut test: impl FnMut(&mut Self, T) -> Result<bool, EvalError>,
    ) -> Result<Value, EvalError> {
        let mut first_error = None;
        for operand in operands {
            match test(self, operand) {
                Ok(flag) if flag == short_circuit_on => return Ok(Value::Bool(flag)),
                Ok(_) => {}
                Err(error) => {
                    // Both calls fail if a limit has been passed, so that no later operand overrides that error.
                    self.state.budget.spend(ERROR_COST)?;
                    self.state.budget.reserve_bytes(0)?;
                    first_error.get_or_insert(error);
                }
            }
        }
        match first_error {
            Some(error) => Err(error),
            None => Ok(Value::Bool(!short_circuit_on)),
        }
    }

    fn index(&mut self, target: &Expr, key: &Expr, optional: bool) -> Result<Value, EvalError> {
        let collection = self.value(target)?;
        let key = self.value(key)?;
        let found = match &collection {
            Value::List(_) if key.is_number() => {
                let index = numbers::integer(&key, || format!("an index of {}", describe(target)))?;
                usize::try_from(index).ok().and_then(|index| collection.extract_item(index))
            }
            Value::Object(_) => keys::look_up(&collection, &key, &mut self.state.budget)?,
            _ => None,
        };
        if optional {
            return Ok(found.unwrap_or_default());
        }
        found.ok_or_else(|| missing(target, &collection, &key))
    }

    /// Evaluates an element of a literal. Returns `None` for an optional one that is null.
    fn element(&mut self, element: &Element) -> Result<Option<Value>, EvalError> {
        let value = self.value(&element.expr)?;
        Ok(if element.optional && value.is_null() { None } else { Some(value) })
    }

    fn list(&mut self, elements: &[Element]) -> Result<Value, EvalError> {
        self.state.budget.reserve_values(elements.len() + 2)?;
        let items = elements.iter().filter_map(|element| self.element(element).transpose());
        let list = Value::list(items.collect::<Result<Vec<_>, _>>()?);
        self.state.budget.check(list)
    }

    fn object(&mut self, entries: &[(Expr, Element)]) -> Result<Value, EvalError> {
        self.state.budget.reserve_values(2 * entries.len() + 4)?;
        let mut fields = Fields::with_capacity(entries.len());
        for (key, element) in entries {
            let key = keys::new_key(self.value(key)?, &mut self.state.budget)?;
            self.state.budget.scan(key.len())?;
            if let Some(value) = self.element(element)?
                && fields.insert(Arc::clone(&key), value).is_some()
            {
                return Err(EvalError::new(format!("the key `{key}` is given twice")));
            }
        }
        self.state.budget.check(Value::object(fields))
    }
}

/// The error for a `key` that is not in `collection`, which is the value of `target`.
#[cold]
fn missing(target: &Expr, collection: &Value, key: &Value) -> EvalError {
    let target = describe(target);
    let is_fraction = key.is_fraction();
    let key = key.to_text();
    EvalError::new(match collection {
        Value::Object(_) if is_fraction => format!("{target} has no field `{key}` ({USE_INT_HINT})"),
        Value::Object(fields) if fields.is_empty() => {
            format!("{target} is empty, so it has no field `{key}`")
        }
        Value::Object(fields) => {
            let help = suggest(&key, fields.keys().take(50).map(|key| &**key));
            format!("{target} has no field `{key}` ({help})")
        }
        Value::List(items) => format!("{target} is a list of {}, so it has no item `{key}`", items.len()),
        other => format!("{target} is {}, so it has no field `{key}`", other.kind()),
    })
}

/// Names an expression in a message.
fn describe(expr: &Expr) -> String {
    path(expr).map_or("a value".into(), |path| format!("`{path}`"))
}

/// The text of an expression that only reads fields and items of a name, such as `steps.a.rows[0]`.
fn path(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Name(_, text) | Expr::Local(_, text) => Some(text.to_string()),
        Expr::Index { target, key, .. } => match &**key {
            Expr::Literal(Value::Text(field)) => Some(format!("{}.{field}", path(target)?)),
            Expr::Literal(index) => Some(format!("{}[{index}]", path(target)?)),
            key => Some(format!("{}[{}]", path(target)?, path(key)?)),
        },
        _ => None,
    }
}
