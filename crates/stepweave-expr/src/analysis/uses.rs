//! Finds the names that an expression uses, and how it reads them. A file's dependencies and its warnings about missing
//! values come from these.

use std::sync::Arc;

use super::Guard;
use crate::tree::{Expr, Expression, Name, Operator};
use crate::value::Value;

/// One level of a path into a value: a field's name or an index. `None` means any field or item.
pub type PathKey = Option<Arc<str>>;

/// One occurrence of a name in an expression.
#[derive(Debug)]
pub struct Use<'a> {
    /// The expression that the name occurs in.
    pub expression: &'a Expression,
    /// The name.
    pub name: &'a Name,
    /// The text that spelt the name, such as `steps.user`.
    pub text: &'a str,
    /// The fields and items that are read from the name in a way that fails if they are missing.
    pub required_path: Vec<PathKey>,
    /// All the fields and items that are read from the name, including optional ones.
    pub full_path: Vec<PathKey>,
    /// Whether the value is only tested for null, or is given a default.
    pub is_tested: bool,
    /// Whether the occurrence is inside an argument of `hmac` or of a digest.
    pub is_digested: bool,
    /// The literal strings that the value is compared with.
    pub compared_with: Vec<&'a str>,
    /// The conditions under which this occurrence is evaluated.
    pub guards: Vec<Guard<'a>>,
}

/// An occurrence of a name or of a loop's variable.
pub(super) struct Occurrence<'a> {
    pub root: &'a Expr,
    pub access: Access<'a>,
    is_digested: bool,
    guards: Vec<Guard<'a>>,
}

/// How a value is read. The fields mean what those of [`Use`] do.
#[derive(Default, Clone)]
pub(super) struct Access<'a> {
    pub required_path: Vec<PathKey>,
    pub full_path: Vec<PathKey>,
    is_tested: bool,
    compared_with: Vec<&'a str>,
}

impl Access<'_> {
    fn tested(is_tested: bool) -> Self {
        Self { is_tested, ..Self::default() }
    }
}

impl Expression {
    /// Every occurrence of a name in the expression.
    pub fn uses(&self) -> Vec<Use<'_>> {
        let mut uses = Vec::new();
        for Occurrence { root, access, is_digested, guards } in occurrences(&self.root) {
            if let Expr::Name(name, text) = root {
                let Access { required_path, full_path, is_tested, compared_with } = access;
                uses.push(Use {
                    expression: self,
                    name,
                    text,
                    required_path,
                    full_path,
                    is_tested,
                    is_digested,
                    compared_with,
                    guards,
                });
            }
        }
        uses
    }
}

pub(super) fn occurrences(expr: &Expr) -> Vec<Occurrence<'_>> {
    let mut visitor = Visitor::default();
    visitor.visit_plain(expr);
    visitor.found
}

#[derive(Default)]
struct Visitor<'a> {
    /// The conditions around the node that is being visited.
    guards: Vec<Guard<'a>>,
    /// How many variables are in scope at that node.
    locals: usize,
    /// Whether that node is inside an argument of `hmac` or of a digest.
    is_digested: bool,
    found: Vec<Occurrence<'a>>,
}

impl<'a> Visitor<'a> {
    fn visit_plain(&mut self, expr: &'a Expr) {
        self.visit(expr, Access::default());
    }

    fn visit_guarded(&mut self, expr: &'a Expr, condition: &'a Expr, expected: bool) {
        self.guards.push(Guard { condition, expected });
        self.visit_plain(expr);
        self.guards.pop();
    }

    /// Visits `expr`, whose value its parents read as `access` says.
    fn visit(&mut self, expr: &'a Expr, mut access: Access<'a>) {
        match expr {
            Expr::Literal(_) => {}
            Expr::Name(..) | Expr::Local(..) => {
                let (is_digested, guards) = (self.is_digested, self.guards.clone());
                self.found.push(Occurrence { root: expr, access, is_digested, guards });
            }
            Expr::Index { target, key, optional } => {
                let field = match &**key {
                    Expr::Literal(key) if let Some(int) = key.as_int() => Some(int.to_string().into()),
                    Expr::Literal(key) => Some(key.to_text().into()),
                    _ => None,
                };
                access.required_path.insert(0, field.clone());
                access.full_path.insert(0, field);
                let access = if *optional {
                    Access { required_path: Vec::new(), is_tested: true, ..access }
                } else {
                    Access { is_tested: false, ..access }
                };
                self.visit(target, access);
                self.visit_plain(key);
            }
            Expr::Has { target, field } => self
                .visit(target, Access { full_path: vec![Some(Arc::clone(field))], ..Access::tested(true) }),
            Expr::List(elements) => {
                for element in elements {
                    self.visit_plain(&element.expr);
                }
            }
            Expr::Object(entries) => {
                for (key, element) in entries {
                    self.visit_plain(key);
                    self.visit_plain(&element.expr);
                }
            }
            Expr::Binary(operator, operands) => {
                let is_equality = matches!(operator, Operator::Equal | Operator::NotEqual);
                let [left, right] = &**operands;
                for (operand, other) in [(left, right), (right, left)] {
                    let compared_with = match other {
                        Expr::List(elements) if *operator == Operator::In => {
                            elements.iter().filter_map(|element| literal_text(&element.expr)).collect()
                        }
                        Expr::Literal(Value::Text(literal)) if is_equality => vec![&**literal],
                        _ => Vec::new(),
                    };
                    let is_null_test = is_equality && *other == Expr::Literal(Value::Null);
                    self.visit(operand, Access { compared_with, ..Access::tested(is_null_test) });
                }
            }
            Expr::Logic { short_circuit_on, operands } => {
                self.visit_plain(&operands[0]);
                self.visit_guarded(&operands[1], &operands[0], !short_circuit_on);
            }
            Expr::Conditional(parts) => {
                self.visit_plain(&parts[0]);
                self.visit_guarded(&parts[1], &parts[0], true);
                self.visit_guarded(&parts[2], &parts[0], false);
            }
            Expr::OrElse(operands) => {
                self.visit(&operands[0], Access::tested(true));
                self.visit_plain(&operands[1]);
            }
            Expr::Loop { has_key, range, filter, body, .. } => {
                self.visit_loop(*has_key, range, filter.as_deref(), body);
            }
            Expr::Bind { value, body, optional } => self.visit_binding(value, body, *optional),
            Expr::Call { function, arguments } if function.name == "@header" => {
                let full_path =
                    vec![literal_text(&arguments[1]).map(|name| name.to_ascii_lowercase().into())];
                self.visit(&arguments[0], Access { full_path, ..Access::default() });
                self.visit_plain(&arguments[1]);
            }
            Expr::Call { function, arguments } => {
                let is_test = matches!(
                    function.name,
                    "@optional" | "hasValue" | "optional.ofNonZeroValue" | "secureEquals"
                );
                let was_digested = self.is_digested;
                self.is_digested |=
                    matches!(function.name, "hmac" | "sha256" | "sha384" | "sha512" | "sha1" | "md5");
                for argument in arguments {
                    self.visit(argument, Access::tested(is_test));
                }
                self.is_digested = was_digested;
            }
        }
    }

    /// Visits a loop. What its body reads from the variable without a guard counts as read from every item of the list.
    fn visit_loop(&mut self, has_key: bool, range: &'a Expr, filter: Option<&'a Expr>, body: &'a Expr) {
        // A filter counts as a test, because it is how a file drops the items of a fan-out that degraded.
        let items = Access { required_path: vec![None], is_tested: filter.is_some(), ..Access::default() };
        self.visit(range, items.clone());
        let first = self.found.len();
        let outer = self.locals;
        let depth = outer + usize::from(has_key);
        self.locals = depth + 1;
        match filter {
            Some(filter) => {
                self.visit_plain(filter);
                self.visit_guarded(body, filter, true);
            }
            None => self.visit_plain(body),
        }
        self.locals = outer;
        if !matches!(range, Expr::Name(..)) {
            return;
        }
        let reads = self.found[first..].iter().filter(|found| {
            matches!(found.root, Expr::Local(local, _) if *local == depth)
                && !found.access.required_path.is_empty()
                && found.guards.len() == self.guards.len()
        });
        let paths: Vec<_> = reads.map(|found| [&[None], &found.access.required_path[..]].concat()).collect();
        for required_path in paths {
            self.visit(range, Access { required_path, ..items.clone() });
        }
    }

    /// Visits a binding. If its value is a name, what the body reads from the variable counts as read from that name.
    fn visit_binding(&mut self, value: &'a Expr, body: &'a Expr, optional: bool) {
        let first = self.found.len();
        let depth = self.locals;
        self.locals += 1;
        self.visit_plain(body);
        self.locals -= 1;
        let is_variable =
            |found: &&Occurrence<'_>| matches!(found.root, Expr::Local(local, _) if *local == depth);
        let reads: Vec<_> = self.found[first..]
            .iter()
            .filter(is_variable)
            .map(|found| (found.access.clone(), found.guards.len() > self.guards.len()))
            .collect();
        if reads.is_empty() || !matches!(value, Expr::Name(..)) {
            return self.visit(value, Access::tested(optional));
        }
        for (mut access, is_guarded) in reads {
            // A guard in the body speaks of the variable, so it cannot be matched with the name.
            if optional || is_guarded {
                access = Access { required_path: Vec::new(), is_tested: true, ..access };
            }
            self.visit(value, access);
        }
    }
}

fn literal_text(expr: &Expr) -> Option<&str> {
    if let Expr::Literal(Value::Text(text)) = expr { Some(text) } else { None }
}
