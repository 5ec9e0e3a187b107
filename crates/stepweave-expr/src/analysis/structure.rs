//! Tells the structure that an expression writes from the data that it fills in.
//!
//! In `'<a>' + input.name + '</a>'` the quoted strings are structure, and the name is data. Joining them would lose
//! the difference, so a copy of the tree is rewritten to give its fragments unjoined, and that is evaluated.

use std::sync::Arc;

use super::PathKey;
use crate::error::EvalError;
use crate::eval::{self, Lookup};
use crate::tree::{Element, Expr, Expression, LoopKind, Name, Operator};
use crate::value::Value;

// A rewritten expression evaluates to a string of data, to a list of such results, or to an object with these fields.
const STRUCTURE: &str = "structure";
const DATA: &str = "data";
const XML_ESCAPED: &str = "escaped";
const JSON: &str = "json";
const URL_ENCODED: &str = "url";
const ITEMS: &str = "items";
const SEPARATOR: &str = "separator";

/// A piece of the text that an expression evaluates to.
#[derive(Clone, Copy)]
pub(crate) enum Fragment<'a> {
    /// A quoted string, or the argument of `raw`.
    Structure(&'a Value),
    /// Any other value, which must be escaped.
    Data(&'a Value),
    /// The argument of `escapeXml`.
    XmlEscaped(&'a Value),
    /// The result of a function that has already encoded it.
    Encoded(Encoding, &'a Value),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    /// By `toJson`.
    Json,
    /// By `urlEncode`.
    Url,
}

/// A named value: a name, and the fields and items that are read from it.
pub struct Reference<'a> {
    /// The name.
    pub name: &'a Name,
    /// The text that spelt the name, such as `steps.user`.
    pub text: &'a str,
    /// The fields and items that are read from the name.
    pub path: Vec<PathKey>,
}

type Sink<'a> = dyn FnMut(Fragment<'_>) -> Result<(), EvalError> + 'a;

impl Expression {
    /// Whether part of the expression's text can come from `raw`, from `escapeXml`, or from a quoted string that
    /// `is_structure` accepts.
    pub fn has_structure(&self, is_structure: &dyn Fn(&str) -> bool) -> bool {
        has_structure(&self.root, is_structure)
    }

    /// The encoding that the expression's text already has, if the expression is just a call that encodes.
    pub(crate) fn encoding(&self) -> Option<Encoding> {
        encoding_of(&self.root)
    }

    /// Appends the quoted strings that go into the expression's text, with a `placeholder` for each other value.
    pub(crate) fn write_literals(&self, text: &mut String, placeholder: char) {
        let mut pending = vec![&self.root];
        while let Some(expr) = pending.pop() {
            match (expr, operands(expr)) {
                (Expr::Literal(Value::Text(literal)), _) => text.push_str(literal),
                (Expr::Literal(_), _) => {}
                (_, operands) if operands.is_empty() => text.push(placeholder),
                (_, operands) => pending.extend(operands.into_iter().rev()),
            }
        }
    }

    /// Evaluates the expression, and gives `sink` the fragments of its text in order.
    pub(crate) fn for_each_fragment(&self, scope: &dyn Lookup, sink: &mut Sink<'_>) -> Result<(), EvalError> {
        let fragments = eval::evaluate(&fragments_of(&self.root, 0), scope);
        emit(&fragments.map_err(|error| error.in_expression(&self.display_name))?, sink)
    }

    /// The named values that the expression can evaluate to, if all it does is choose among named values and constants.
    pub fn as_references(&self) -> Option<Vec<Reference<'_>>> {
        references(&self.root)
    }

    /// The named values that go into the expression's text unchanged, apart from those in `raw` and `escapeXml`.
    pub fn interpolated_references(&self) -> Vec<Reference<'_>> {
        let mut found = Vec::new();
        let mut pending = vec![&self.root];
        while let Some(expr) = pending.pop() {
            match references(expr) {
                Some(references) => found.extend(references),
                None => pending.extend(operands(expr)),
            }
        }
        found
    }
}

fn as_call(expr: &Expr) -> Option<(&str, &[Expr])> {
    if let Expr::Call { function, arguments } = expr { Some((function.name, arguments)) } else { None }
}

fn encoding_of(expr: &Expr) -> Option<Encoding> {
    match as_call(expr)? {
        ("toJson", _) => Some(Encoding::Json),
        ("urlEncode", _) => Some(Encoding::Url),
        _ => None,
    }
}

/// The subexpressions whose text goes into that of `expr` unchanged.
fn operands(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Binary(Operator::Add, operands) | Expr::OrElse(operands) => operands.iter().collect(),
        Expr::Conditional(parts) => parts[1..].iter().collect(),
        Expr::List(elements) => elements.iter().map(|element| &element.expr).collect(),
        Expr::Loop { kind: LoopKind::Map, body, .. } | Expr::Bind { body, .. } => vec![body],
        _ if let Some(("join", arguments)) = as_call(expr) => arguments.iter().collect(),
        _ => Vec::new(),
    }
}

fn has_structure(expr: &Expr, is_structure: &dyn Fn(&str) -> bool) -> bool {
    match expr {
        Expr::Literal(Value::Text(literal)) => is_structure(literal),
        _ if let Some(("raw" | "escapeXml", _)) = as_call(expr) => true,
        _ => operands(expr).into_iter().any(|operand| has_structure(operand, is_structure)),
    }
}

fn references(expr: &Expr) -> Option<Vec<Reference<'_>>> {
    match expr {
        Expr::Literal(_) => Some(Vec::new()),
        Expr::Name(name, text) => Some(vec![Reference { name, text, path: Vec::new() }]),
        Expr::Index { target, key, .. } => {
            let key = if let Expr::Literal(key) = &**key { Some(Arc::from(key.to_text())) } else { None };
            let mut references = references(target)?;
            for reference in &mut references {
                reference.path.push(key.clone());
            }
            Some(references)
        }
        Expr::Conditional(parts) => references_of_all(&parts[1..]),
        Expr::OrElse(alternatives) => references_of_all(&**alternatives),
        _ if let Some(("value" | "@optional", arguments)) = as_call(expr) => references_of_all(arguments),
        _ => None,
    }
}

fn references_of_all(alternatives: &[Expr]) -> Option<Vec<Reference<'_>>> {
    let each = alternatives.iter().map(references).collect::<Option<Vec<_>>>()?;
    Some(each.into_iter().flatten().collect())
}

/// Rewrites an expression that gives text into one that gives its fragments. `locals` is how many variables it can see.
fn fragments_of(expr: &Expr, locals: usize) -> Expr {
    match (expr, as_call(expr)) {
        (Expr::Literal(literal @ Value::Text(_)), _) => {
            Expr::Literal(Value::object([(STRUCTURE, literal.clone())]))
        }
        (_, Some(("raw", [text]))) => object([(STRUCTURE, text.clone())]),
        (_, Some(("escapeXml", [text]))) => object([(XML_ESCAPED, text.clone())]),
        _ if encoding_of(expr) == Some(Encoding::Json) => object([(JSON, expr.clone())]),
        _ if encoding_of(expr) == Some(Encoding::Url) => object([(URL_ENCODED, expr.clone())]),
        (Expr::Bind { value, body, optional }, _) => Expr::Bind {
            value: value.clone(),
            body: Box::new(fragments_of(body, locals + 1)),
            optional: *optional,
        },
        (Expr::Binary(Operator::Add, operands), _) if has_structure(expr, &|_| true) => Expr::List(
            operands.iter().map(|operand| element(fragments_of_operand(operand, locals))).collect(),
        ),
        (Expr::Conditional(parts), _) => Expr::Conditional(Box::new([
            parts[0].clone(),
            fragments_of(&parts[1], locals),
            fragments_of(&parts[2], locals),
        ])),
        (Expr::OrElse(alternatives), _) if has_structure(expr, &|_| true) => {
            let [first, second] = &**alternatives;
            let is_null =
                Expr::Binary(Operator::Equal, Box::new([first.clone(), Expr::Literal(Value::Null)]));
            Expr::Conditional(Box::new([is_null, fragments_of(second, locals), fragments_of(first, locals)]))
        }
        (_, Some(("join", [list]))) => fragments_of_items(list, locals),
        (_, Some(("join", [list, separator]))) => object([
            (ITEMS, fragments_of_items(list, locals)),
            (SEPARATOR, fragments_of_operand(separator, locals)),
        ]),
        _ => object([(DATA, expr.clone())]),
    }
}

/// Rewrites an operand of `+`. Data is added to an empty string, so that a value that is not a string fails as it would
/// in the original.
fn fragments_of_operand(expr: &Expr, locals: usize) -> Expr {
    if has_structure(expr, &|_| true) || encoding_of(expr).is_some() {
        fragments_of(expr, locals)
    } else {
        Expr::Binary(Operator::Add, Box::new([Expr::Literal("".into()), expr.clone()]))
    }
}

/// Rewrites an expression that gives a list of texts into one that gives the fragments of each.
fn fragments_of_items(list: &Expr, locals: usize) -> Expr {
    let each = |has_key, range: &Expr, filter, body: &Expr| Expr::Loop {
        kind: LoopKind::Map,
        has_key,
        range: Box::new(range.clone()),
        filter,
        body: Box::new(fragments_of(body, locals + 1 + usize::from(has_key))),
    };
    match list {
        Expr::Loop { kind: LoopKind::Map, has_key, range, filter, body } => {
            each(*has_key, range, filter.clone(), body)
        }
        Expr::List(elements) if elements.iter().all(|element| !element.optional) => {
            Expr::List(elements.iter().map(|item| element(fragments_of(&item.expr, locals))).collect())
        }
        Expr::Binary(Operator::Add, lists) => Expr::Binary(
            Operator::Add,
            Box::new(lists.each_ref().map(|list| fragments_of_items(list, locals))),
        ),
        Expr::Conditional(parts) => {
            let [yes, no] = [&parts[1], &parts[2]].map(|list| fragments_of_items(list, locals));
            Expr::Conditional(Box::new([parts[0].clone(), yes, no]))
        }
        _ => each(false, list, None, &Expr::Local(locals, "item".into())),
    }
}

fn element(expr: Expr) -> Element {
    Element { expr, optional: false }
}

fn object<const N: usize>(fields: [(&str, Expr); N]) -> Expr {
    Expr::Object(fields.into_iter().map(|(key, expr)| (Expr::Literal(key.into()), element(expr))).collect())
}

/// Gives `sink` the fragments in the value of a rewritten expression.
fn emit(fragments: &Value, sink: &mut Sink<'_>) -> Result<(), EvalError> {
    if let Value::List(parts) = fragments {
        parts.iter().try_for_each(|part| emit(part, sink))
    } else if let Some(structure) = fragments.field(STRUCTURE) {
        sink(Fragment::Structure(structure))
    } else if let Some(text) = fragments.field(XML_ESCAPED) {
        sink(Fragment::XmlEscaped(text))
    } else if let Some(json) = fragments.field(JSON) {
        sink(Fragment::Encoded(Encoding::Json, json))
    } else if let Some(text) = fragments.field(URL_ENCODED) {
        sink(Fragment::Encoded(Encoding::Url, text))
    } else if let (Some(Value::List(items)), Some(separator)) =
        (fragments.field(ITEMS), fragments.field(SEPARATOR))
    {
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                emit(separator, sink)?;
            }
            emit(item, sink)?;
        }
        Ok(())
    } else {
        sink(Fragment::Data(fragments.field(DATA).unwrap_or(fragments)))
    }
}
