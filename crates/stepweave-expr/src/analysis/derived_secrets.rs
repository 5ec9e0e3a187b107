//! Finds the text that an expression computes from a secret, such as its base64, so that it can be masked too.

use super::uses::{Occurrence, occurrences};
use crate::eval::{self, Lookup};
use crate::tree::{Expr, Expression, Function, Library, Name};
use crate::value::Value;

/// The core functions whose result can give away their first argument without containing its spelling.
const TRANSFORMING_FUNCTIONS: &[&str] =
    &["base64.decode", "bytes", "string", "strings.quote", "replace", "reverse", "substring", "split"];

impl Expression {
    /// The strings and bytes that come of encoding, cutting, signing with or otherwise transforming a value of `env` or a
    /// request's header. The rest of the expression's value is not secret.
    pub fn derived_secrets(&self, scope: &dyn Lookup) -> Vec<Value> {
        let mut finder = Finder { scope, bindings: Vec::new(), derived: Vec::new() };
        finder.visit(&self.root);
        finder.derived
    }
}

struct Finder<'a> {
    scope: &'a dyn Lookup,
    /// The values of the bindings around the node that is being visited, outermost first.
    bindings: Vec<Binding<'a>>,
    derived: Vec<Value>,
}

struct Binding<'a> {
    value: &'a Expr,
    is_secret: bool,
}

impl<'a> Finder<'a> {
    fn visit(&mut self, expr: &'a Expr) {
        match expr {
            Expr::Call { function, arguments } => {
                if transformed(function, arguments).iter().any(|argument| self.holds_secret(argument))
                    && let Ok(value) = eval::evaluate(&self.with_bindings(expr), self.scope)
                {
                    // The text that `bytes` is given has no new spelling. Only its base64 is one.
                    if function.name == "bytes" { self.derived.push(value) } else { self.add(&value) }
                }
                self.visit_all(arguments);
            }
            Expr::Bind { value, body, .. } => {
                self.visit(value);
                self.bindings.push(Binding { value, is_secret: self.holds_secret(value) });
                self.visit(body);
                self.bindings.pop();
            }
            Expr::Index { target, .. } => self.visit(target),
            // A loop's body cannot be evaluated apart from the loop.
            Expr::Loop { range, .. } => self.visit(range),
            Expr::List(elements) => self.visit_all(elements.iter().map(|element| &element.expr)),
            Expr::Object(entries) => self.visit_all(entries.iter().map(|(_, element)| &element.expr)),
            Expr::Binary(_, operands) | Expr::OrElse(operands) => self.visit_all(&**operands),
            Expr::Conditional(parts) => self.visit_all(&parts[1..]),
            Expr::Literal(_) | Expr::Name(..) | Expr::Local(..) | Expr::Has { .. } | Expr::Logic { .. } => {}
        }
    }

    fn visit_all(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        for expr in exprs {
            self.visit(expr);
        }
    }

    fn holds_secret(&self, expr: &Expr) -> bool {
        occurrences(expr).iter().any(|Occurrence { root, access, .. }| match root {
            Expr::Name(Name::Env(_), _) => true,
            // A request's body is data.
            Expr::Name(Name::Request, _) => {
                access.full_path.first().and_then(Option::as_deref).is_none_or(|field| field == "headers")
            }
            Expr::Local(depth, _) => self.bindings.get(*depth).is_some_and(|binding| binding.is_secret),
            _ => false,
        })
    }

    /// The expression inside the bindings that are around it, so that it can be evaluated alone.
    fn with_bindings(&self, expr: &Expr) -> Expr {
        let mut bound = expr.clone();
        for binding in self.bindings.iter().rev() {
            bound =
                Expr::Bind { value: Box::new(binding.value.clone()), body: Box::new(bound), optional: false };
        }
        bound
    }

    fn add(&mut self, value: &Value) {
        match value {
            Value::List(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.add(field)),
            Value::Text(_) => self.derived.push(value.clone()),
            Value::Bytes(bytes) => {
                self.derived.push(value.clone());
                self.derived.extend(str::from_utf8(bytes).ok().map(Value::from));
            }
            _ => {}
        }
    }
}

/// The arguments that a function's result can give away.
fn transformed<'a>(function: &Function, arguments: &'a [Expr]) -> &'a [Expr] {
    match (function.library, arguments) {
        // JSON's spelling of a secret is masked anyway, and so is what any clause but `%x` writes.
        (Library::Encodings, _) if function.name == "toJson" => &[],
        (Library::Format, [Expr::Literal(clause), _]) if !clause.to_text().ends_with(['x', 'X']) => &[],
        (Library::Digests | Library::Encodings | Library::Format, _) => arguments,
        _ if TRANSFORMING_FUNCTIONS.contains(&function.name) => &arguments[..1],
        _ => &[],
    }
}
