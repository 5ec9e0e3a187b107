//! What an expression names, and how carefully.

use std::sync::Arc;

use super::{Expr, Expression, Name, Operator};
use crate::value::Value;

/// One mention of a name.
#[derive(Debug)]
pub(crate) struct Use<'a> {
    pub expression: &'a Expression,
    pub name: &'a Name,
    pub words: &'a str,
    /// The field that is read from it in a way that fails if it has none.
    pub field: Option<Arc<str>>,
    /// It is only tested, or it is given a default.
    pub tested: bool,
    /// The conditions under which it is reached.
    conditions: Vec<&'a Expr>,
}

impl Use<'_> {
    /// Whether a condition around it asks about this step, or repeats that step's own condition.
    pub fn is_guarded(&self, step: usize, own_condition: Option<&Expression>) -> bool {
        self.conditions.iter().any(|condition| {
            let mut uses = Vec::new();
            collect(self.expression, condition, Manner::default(), &mut Vec::new(), &mut uses);
            uses.iter().any(|found| found.name.step() == Some(step))
                || own_condition.is_some_and(|own| implies(condition, &own.root))
        })
    }
}

impl Expression {
    pub fn uses(&self) -> Vec<Use<'_>> {
        let mut uses = Vec::new();
        collect(self, &self.root, Manner::default(), &mut Vec::new(), &mut uses);
        uses
    }

    /// Whether `other` must be true when this is.
    pub fn implies(&self, other: &Self) -> bool {
        implies(&self.root, &other.root)
    }
}

fn implies(expr: &Expr, other: &Expr) -> bool {
    let by_a_part = matches!(expr, Expr::Logic { decided_by: false, operands } if operands.iter().any(|part| implies(part, other)));
    by_a_part || expr == other
}

#[derive(Default, Clone)]
struct Manner {
    field: Option<Arc<str>>,
    tested: bool,
}

fn collect<'a>(
    expression: &'a Expression,
    expr: &'a Expr,
    manner: Manner,
    conditions: &mut Vec<&'a Expr>,
    uses: &mut Vec<Use<'a>>,
) {
    let tested = Manner { field: None, tested: true };
    let plain = Manner::default;
    let mut visit = |expr, manner, condition: Option<&'a Expr>| {
        conditions.extend(condition);
        collect(expression, expr, manner, conditions, uses);
        conditions.truncate(conditions.len() - usize::from(condition.is_some()));
    };
    match expr {
        Expr::Literal(_) | Expr::Local(..) => {}
        Expr::Name(name, words) => {
            let Manner { field, tested } = manner;
            uses.push(Use { expression, name, words, field, tested, conditions: conditions.clone() });
        }
        Expr::Index { of, key, optional } => {
            let field = if let Expr::Literal(key) = &**key { key.to_text().into() } else { "".into() };
            visit(of, if *optional { tested } else { Manner { field: Some(field), tested: false } }, None);
            visit(key, plain(), None);
        }
        Expr::Has { of, .. } => visit(of, tested, None),
        Expr::List(elements) => elements.iter().for_each(|element| visit(&element.expr, plain(), None)),
        Expr::Object(entries) => {
            entries
                .iter()
                .flat_map(|(key, element)| [key, &element.expr])
                .for_each(|part| visit(part, plain(), None));
        }
        Expr::Binary(operator, operands) => {
            let is_null_test = matches!(operator, Operator::Equal | Operator::NotEqual)
                && operands.contains(&Expr::Literal(Value::Null));
            operands
                .iter()
                .for_each(|operand| visit(operand, Manner { field: None, tested: is_null_test }, None));
        }
        Expr::Logic { operands, .. } => {
            visit(&operands[0], plain(), None);
            visit(&operands[1], plain(), Some(&operands[0]));
        }
        Expr::Choice(parts) => {
            visit(&parts[0], plain(), None);
            parts[1..].iter().for_each(|branch| visit(branch, plain(), Some(&parts[0])));
        }
        Expr::Loop { range, filter, body, .. } => {
            // A filter is how the items of a fan-out that degraded are dealt with.
            visit(range, Manner { field: Some("".into()), tested: filter.is_some() }, None);
            filter.iter().chain([body]).for_each(|part| visit(part, plain(), None));
        }
        Expr::Call { function, arguments } => {
            let gives_default = matches!(function.name, "@present" | "hasValue" | "or" | "orValue");
            for (index, argument) in arguments.iter().enumerate() {
                visit(argument, Manner { field: None, tested: gives_default && index == 0 }, None);
            }
        }
    }
}
