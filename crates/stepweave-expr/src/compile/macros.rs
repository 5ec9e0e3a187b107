//! Lowers the calls that are not plain functions: loops and bindings, which declare variables, and `format`.

use std::sync::Arc;

use cel::common::ast::{self, IdedExpr};

use super::lower::Lowering;
use crate::error::CompileError;
use crate::eval::format::{FormatError, Piece, take_piece};
use crate::tree::{Element, Expr, LoopKind};
use crate::value::Value;

/// The macros that follow a value, each with an example of its arguments.
const MACROS: &[(&str, &str)] = &[
    ("map", "x, x.price"),
    ("filter", "x, x.price > 0"),
    ("all", "x, x.price > 0"),
    ("exists", "x, x.price > 0"),
    ("exists_one", "x, x.price > 0"),
    ("existsOne", "x, x.price > 0"),
    ("sortBy", "x, x.price"),
    ("transformList", "i, x, i * x.price"),
    ("transformMap", "key, x, x.price"),
    ("transformMapEntry", "i, x, {x.id: x}"),
    ("optMap", "x, x + 1"),
    ("optFlatMap", "x, x.?price"),
];

pub(super) fn macro_names() -> impl Iterator<Item = &'static str> {
    MACROS.iter().map(|(name, _)| *name)
}

pub(super) fn is_macro(name: &str) -> bool {
    macro_names().any(|known| known == name)
}

impl Lowering<'_> {
    /// Lowers `target.name(arguments)`, whose first one or two arguments are variables.
    pub(super) fn expand(&mut self, name: &str, target: &IdedExpr, arguments: &[IdedExpr]) -> Expr {
        let target = Box::new(self.expr(target));
        let (kind, variables) = match (name, arguments.len()) {
            ("optMap" | "optFlatMap", 2) => {
                let Some([body]) = self.in_scope(&arguments[..1], [&arguments[1]]) else {
                    return self.report_bad_macro(name);
                };
                return Expr::Bind { value: target, body, optional: true };
            }
            ("map", 2 | 3) | ("filter", 2) => (LoopKind::Map, 1),
            ("sortBy", 2) => (LoopKind::SortBy, 1),
            ("all", count @ (2 | 3)) => (LoopKind::All, count - 1),
            ("exists", count @ (2 | 3)) => (LoopKind::Exists, count - 1),
            ("exists_one" | "existsOne", count @ (2 | 3)) => (LoopKind::ExistsOne, count - 1),
            ("transformList", 3 | 4) => (LoopKind::Map, 2),
            ("transformMap", 3 | 4) => (LoopKind::MapValues, 2),
            ("transformMapEntry", 3 | 4) => (LoopKind::MapEntries, 2),
            _ => return self.report_bad_macro(name),
        };
        let (variables, expressions) = arguments.split_at(variables);
        let lowered = match expressions {
            [filter] if name == "filter" => {
                self.in_scope(variables, [filter, &variables[0]]).map(|[filter, item]| (Some(filter), item))
            }
            [filter, body] => {
                self.in_scope(variables, [filter, body]).map(|[filter, body]| (Some(filter), body))
            }
            _ => self.in_scope(variables, [&expressions[0]]).map(|[body]| (None, body)),
        };
        match lowered {
            Some((filter, body)) => {
                Expr::Loop { kind, has_key: variables.len() == 2, range: target, filter, body }
            }
            None => self.report_bad_macro(name),
        }
    }

    /// Lowers `cel.bind(arguments)`.
    pub(super) fn bind(&mut self, arguments: &[IdedExpr]) -> Expr {
        if let [_, value, body] = arguments {
            let value = Box::new(self.expr(value));
            if let Some([body]) = self.in_scope(&arguments[..1], [body]) {
                return Expr::Bind { value, body, optional: false };
            }
        }
        let error = CompileError::new("cel.bind", "`cel.bind` takes a variable, its value and an expression");
        self.report(error.with_help("as in `cel.bind(n, input.a + 1, n * n)`"))
    }

    /// Lowers expressions that can see the `variables`. Returns `None` unless those are different plain names.
    fn in_scope<const N: usize>(
        &mut self,
        variables: &[IdedExpr],
        trees: [&IdedExpr; N],
    ) -> Option<[Box<Expr>; N]> {
        let names = variables.iter().map(|variable| match &variable.expr {
            ast::Expr::Ident(name) => Some(self.preprocessed.original(name)),
            _ => None,
        });
        let names: Vec<_> = names.collect::<Option<_>>()?;
        if matches!(&names[..], [key, item] if key == item) {
            return None;
        }
        let outer = self.locals.len();
        self.locals.extend(names);
        let lowered = trees.map(|tree| Box::new(self.expr(tree)));
        self.locals.truncate(outer);
        Some(lowered)
    }

    fn report_bad_macro(&mut self, name: &str) -> Expr {
        let variables = if name.starts_with("transform") { "two variables" } else { "a variable" };
        let target = if name.starts_with("opt") { "value" } else { "list" };
        let example = MACROS.iter().find(|(known, _)| *known == name).map_or("", |(_, example)| example);
        let error = CompileError::new(name, format!("`{name}` takes {variables} and an expression"));
        self.report(error.with_help(format!("as in `{target}.{name}({example})`")))
    }

    /// Lowers a `format` whose string is quoted to a `join` of that string's text and its formatted values. So a bad
    /// clause is found when the file is loaded, and in `'<a>%s</a>'` the tags are structure and the value is escaped.
    pub(super) fn format(&mut self, template: &str, values: &Expr) -> Expr {
        let element = |expr| Element { expr, optional: false };
        let list = Expr::Local(self.locals.len(), Arc::from("the values of format"));
        let mut rest = template;
        let mut parts = Vec::new();
        let mut clauses = 0usize;
        loop {
            parts.push(element(match take_piece(&mut rest) {
                Ok(Some(Piece::Text(text))) => Expr::Literal(text.into()),
                Ok(Some(Piece::Clause(clause, ..))) => {
                    let key = Box::new(Expr::Literal(Value::from(clauses)));
                    let value = Expr::Index { target: Box::new(list.clone()), key, optional: false };
                    clauses += 1;
                    self.builtin(
                        "format",
                        vec![Expr::Literal(clause.into()), Expr::List(vec![element(value)])],
                    )
                }
                Ok(None) => break,
                Err(error) => return self.report(CompileError::new("format", error.to_string())),
            }));
        }
        if matches!(values, Expr::List(values) if values.len() < clauses) {
            return self.report(CompileError::new("format", FormatError::TooFewValues.to_string()));
        }
        let body = Box::new(self.builtin("join", vec![Expr::List(parts)]));
        Expr::Bind { value: Box::new(values.clone()), body, optional: false }
    }
}
