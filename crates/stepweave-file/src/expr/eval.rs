//! Works out an expression's value.

use std::sync::Arc;

use super::functions::Workspace;
use super::lists::sorted_by_key;
use super::{Budget, Element, Expr, Lookup, LoopKind, standard};
use crate::problem::suggest;
use crate::value::{Fields, Value};

pub(super) fn evaluate(expr: &Expr, scope: &dyn Lookup) -> Result<Value, String> {
    let workspace = Workspace { budget: Budget::new(scope.limits()), patterns: Default::default() };
    let mut evaluator = Evaluator { scope, workspace, locals: Vec::new(), built_with_special: false };
    let value = evaluator.value(expr)?;
    evaluator.plain(value)
}

struct Evaluator<'a> {
    scope: &'a dyn Lookup,
    workspace: Workspace<'a>,
    locals: Vec<Value>,
    /// Some list or object may hold a value that is not data.
    built_with_special: bool,
}

impl Evaluator<'_> {
    fn value(&mut self, expr: &Expr) -> Result<Value, String> {
        self.workspace.budget.spend(1)?;
        let value = match expr {
            Expr::Literal(value) => value.clone(),
            Expr::Name(name, _) => self.scope.get(name),
            Expr::Local(depth, _) => self.locals[*depth].clone(),
            Expr::Index { of, key, optional } => self.index(of, key, *optional)?,
            Expr::Has { of, field } => match self.value(of)? {
                Value::Optional(value) => {
                    Value::Bool(value.is_some_and(|value| value.field(field).is_some()))
                }
                value => Value::Bool(value.field(field).is_some()),
            },
            Expr::List(elements) => self.list(elements)?,
            Expr::Object(entries) => self.object(entries)?,
            Expr::Binary(operator, operands) => {
                let (left, right) = (self.value(&operands[0])?, self.value(&operands[1])?);
                operator.apply(&left, &right, &mut self.workspace.budget)?
            }
            Expr::Logic { decided_by, operands } => {
                self.decide(*decided_by, operands.iter(), |evaluator, operand| evaluator.truth(operand))?
            }
            Expr::Choice(parts) => {
                let chosen = if self.truth(&parts[0])? { &parts[1] } else { &parts[2] };
                self.value(chosen)?
            }
            Expr::Loop { kind, range, filter, body } => {
                self.loop_over(*kind, range, filter.as_deref(), body)?
            }
            Expr::Call { function, arguments } => {
                let arguments =
                    arguments.iter().map(|argument| self.value(argument)).collect::<Result<Vec<_>, _>>()?;
                function.call(&arguments, &mut self.workspace)?
            }
        };
        self.built_with_special |= matches!(value, Value::Cel(_) | Value::Optional(_));
        Ok(value)
    }

    fn truth(&mut self, expr: &Expr) -> Result<bool, String> {
        match self.value(expr)? {
            Value::Bool(flag) => Ok(flag),
            other => Err(format!("{} is {}, where true or false is needed", describe(expr), other.kind())),
        }
    }

    /// As CEL has it, an operand that decides the result outweighs an error in another.
    fn decide<T>(
        &mut self,
        decided_by: bool,
        operands: impl Iterator<Item = T>,
        mut test: impl FnMut(&mut Self, T) -> Result<bool, String>,
    ) -> Result<Value, String> {
        let mut first_error = None;
        for operand in operands {
            match test(self, operand) {
                Ok(flag) if flag == decided_by => return Ok(Value::Bool(flag)),
                Ok(_) => {}
                Err(error) => {
                    // Wording an error is slow, and a limit that has been passed must not be outweighed.
                    self.workspace.budget.spend(200)?;
                    self.workspace.budget.reserve_bytes(0)?;
                    first_error.get_or_insert(error);
                }
            }
        }
        first_error.map_or(Ok(Value::Bool(!decided_by)), Err)
    }

    fn index(&mut self, of: &Expr, key: &Expr, optional: bool) -> Result<Value, String> {
        let (whole, optional) = match self.value(of)? {
            Value::Optional(whole) => (whole.map(Arc::unwrap_or_clone).unwrap_or_default(), true),
            whole => (whole, optional),
        };
        let key = self.value(key)?;
        let found = match (&whole, &key) {
            (Value::List(items), _) => {
                key.as_int().and_then(|index| items.get(usize::try_from(index).ok()?)).cloned()
            }
            (_, Value::Text(_) | Value::Int(_) | Value::Bool(_)) => whole.pick(&key.to_text()),
            _ => None,
        };
        if optional {
            // Backends say "nothing" with null as often as by leaving a field out.
            return Ok(Value::Optional(found.filter(|value| !value.is_null()).map(Arc::new)));
        }
        found.ok_or_else(|| {
            let (of, key) = (describe(of), key.to_text());
            match &whole {
                Value::Object(fields) if fields.is_empty() => {
                    format!("{of} is empty, so it has no field `{key}`")
                }
                Value::Object(fields) => {
                    format!(
                        "{of} has no field `{key}` ({})",
                        suggest(&key, fields.keys().take(50).map(|key| &**key))
                    )
                }
                Value::List(items) => format!("{of} is a list of {}, so it has no item `{key}`", items.len()),
                other => format!("{of} is {}, so it has no field `{key}`", other.kind()),
            }
        })
    }

    fn element(&mut self, element: &Element) -> Result<Option<Value>, String> {
        Ok(match self.value(&element.expr)? {
            Value::Optional(value) if element.optional => value.map(Arc::unwrap_or_clone),
            value => Some(value),
        })
    }

    fn list(&mut self, elements: &[Element]) -> Result<Value, String> {
        self.workspace.budget.reserve_values(elements.len() + 2)?;
        let items = elements.iter().filter_map(|element| self.element(element).transpose());
        let list = Value::list(items.collect::<Result<Vec<_>, _>>()?);
        self.workspace.budget.admit(list)
    }

    fn object(&mut self, entries: &[(Expr, Element)]) -> Result<Value, String> {
        self.workspace.budget.reserve_values(2 * entries.len() + 4)?;
        let mut fields = Fields::with_capacity(entries.len());
        for (key, element) in entries {
            let key = match self.value(key)? {
                Value::Text(text) => text,
                key @ (Value::Int(_) | Value::Bool(_)) => key.to_text().into(),
                other => return Err(format!("{} cannot be an object's key", other.kind())),
            };
            self.workspace.budget.scan(key.len())?;
            if let Some(value) = self.element(element)?
                && fields.insert(Arc::clone(&key), value).is_some()
            {
                return Err(format!("the key `{key}` is given twice"));
            }
        }
        self.workspace.budget.admit(Value::object(fields))
    }

    fn loop_over(
        &mut self,
        kind: LoopKind,
        range: &Expr,
        filter: Option<&Expr>,
        body: &Expr,
    ) -> Result<Value, String> {
        let whole = self.value(range)?;
        let items: Box<dyn Iterator<Item = Value>> = match &whole {
            Value::List(items) => Box::new(items.iter().cloned()),
            Value::Object(fields) => Box::new(fields.keys().cloned().map(Value::Text)),
            other => return Err(format!("{} is {}, where a list is needed", describe(range), other.kind())),
        };
        if let LoopKind::All | LoopKind::Exists = kind {
            let test = |evaluator: &mut Self, item| evaluator.with(item, |evaluator| evaluator.truth(body));
            return self.decide(kind == LoopKind::Exists, items, test);
        }
        let (mut kept, mut keys) = (Vec::new(), Vec::new());
        for item in items {
            let result = self.with(item.clone(), |evaluator| match (kind, filter) {
                (LoopKind::ExistsOne, _) => Ok(evaluator.truth(body)?.then_some(Value::Null)),
                (_, Some(filter)) if !evaluator.truth(filter)? => Ok(None),
                _ => evaluator.value(body).map(Some),
            })?;
            let Some(result) = result else { continue };
            self.workspace.budget.reserve_values(1)?;
            if kind == LoopKind::SortBy { keys.push((result, item)) } else { kept.push(result) }
        }
        match kind {
            LoopKind::ExistsOne => Ok(Value::Bool(kept.len() == 1)),
            LoopKind::SortBy => sorted_by_key(keys, &mut self.workspace.budget),
            _ => self.workspace.budget.admit(Value::list(kept)),
        }
    }

    fn with<T>(&mut self, local: Value, inside: impl FnOnce(&mut Self) -> T) -> T {
        self.locals.push(local);
        let result = inside(self);
        self.locals.pop();
        result
    }

    /// Turns timestamps, durations and bytes into strings, and optionals into their value or null.
    fn plain(&mut self, value: Value) -> Result<Value, String> {
        if !self.built_with_special || value.is_raw() {
            return Ok(value);
        }
        self.workspace.budget.spend(1)?;
        Ok(match value {
            Value::Optional(value) => self.plain(value.map(Arc::unwrap_or_clone).unwrap_or_default())?,
            Value::Cel(special) => standard::to_text(special, &mut self.workspace.budget)?,
            Value::List(items) => {
                Value::list(items.iter().map(|item| self.plain(item.clone())).collect::<Result<Vec<_>, _>>()?)
            }
            Value::Object(fields) => {
                let fields =
                    fields.iter().map(|(key, value)| Ok((Arc::clone(key), self.plain(value.clone())?)));
                Value::object(fields.collect::<Result<Vec<_>, String>>()?)
            }
            data => data,
        })
    }
}

fn describe(expr: &Expr) -> String {
    path(expr).map_or("a value".into(), |path| format!("`{path}`"))
}

fn path(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Name(_, words) | Expr::Local(_, words) => Some(words.to_string()),
        Expr::Index { of, key, .. } => match &**key {
            Expr::Literal(Value::Text(field)) => Some(format!("{}.{field}", path(of)?)),
            Expr::Literal(index) => Some(format!("{}[{index}]", path(of)?)),
            key => Some(format!("{}[{}]", path(of)?, path(key)?)),
        },
        _ => None,
    }
}
