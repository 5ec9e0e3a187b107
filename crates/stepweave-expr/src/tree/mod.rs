//! The compiled form of an expression, which the other modules build, evaluate and analyse.

mod function;
mod name;
mod operator;

use std::sync::Arc;

pub(crate) use self::function::{Function, Library};
pub use self::name::{ERROR_KINDS, Name, OUTCOMES};
pub(crate) use self::operator::Operator;
use crate::span::Span;
use crate::value::Value;

/// A compiled CEL expression.
#[derive(Debug)]
pub struct Expression {
    pub(crate) root: Expr,
    /// Where the expression is in its file.
    pub span: Span,
    /// How messages name the expression, such as `` `${a + 1}` (order.yaml:17) ``.
    pub display_name: String,
}

/// A node of an expression's tree.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Expr {
    Literal(Value),
    /// A name, with the text that spelt it.
    Name(Name, Arc<str>),
    /// A variable of a loop or a binding, identified by how many variables are in scope before it, with its name.
    Local(usize, Arc<str>),
    /// `target.key` or `target[key]`. `optional` is set for `target.?key` and for every access that follows it, which
    /// give null for a missing field.
    Index {
        target: Box<Expr>,
        key: Box<Expr>,
        optional: bool,
    },
    /// `has(target.field)`.
    Has {
        target: Box<Expr>,
        field: Arc<str>,
    },
    List(Vec<Element>),
    Object(Vec<(Expr, Element)>),
    Binary(Operator, Box<[Expr; 2]>),
    /// `&&`, which short-circuits on a false operand, or `||`, which does on a true one.
    Logic {
        short_circuit_on: bool,
        operands: Box<[Expr; 2]>,
    },
    /// `a ? b : c`.
    Conditional(Box<[Expr; 3]>),
    /// `a.orValue(b)` or `a.or(b)`: the second is evaluated only if the first is null.
    OrElse(Box<[Expr; 2]>),
    /// A comprehension such as `range.map(x, body)`. CEL's `filter` is a `Map` whose body is its variable.
    Loop {
        kind: LoopKind,
        /// Whether the loop has two variables: an index or a key, and then the item.
        has_key: bool,
        range: Box<Expr>,
        filter: Option<Box<Expr>>,
        body: Box<Expr>,
    },
    /// `cel.bind(x, value, body)`. With `optional` it is `value.optMap(x, body)`, which is null if the value is.
    Bind {
        value: Box<Expr>,
        body: Box<Expr>,
        optional: bool,
    },
    Call {
        function: &'static Function,
        arguments: Vec<Expr>,
    },
}

/// An item of a list literal, or a field's value in an object literal.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Element {
    pub expr: Expr,
    /// Set for `[?a]` and `{?"k": a}`, which leave out a null.
    pub optional: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LoopKind {
    Map,
    All,
    Exists,
    ExistsOne,
    SortBy,
    /// `transformMap`: the body gives each key's new value.
    MapValues,
    /// `transformMapEntry`: the body gives objects, which are joined.
    MapEntries,
}

impl Expr {
    /// Whether a field of this expression's value is read as if with `.?`.
    pub fn is_optional(&self) -> bool {
        match self {
            Self::Index { optional, .. } => *optional,
            Self::Call { function, .. } => {
                matches!(function.name, "@optional" | "optional.ofNonZeroValue" | "first" | "last")
            }
            Self::Bind { body, optional, .. } => *optional || body.is_optional(),
            Self::OrElse(operands) => operands[1].is_optional(),
            Self::Conditional(parts) => parts[1..].iter().any(Self::is_optional),
            _ => false,
        }
    }
}

impl Expression {
    /// The name, if the expression is just a name.
    pub fn as_name(&self) -> Option<&Name> {
        if let Expr::Name(name, _) = &self.root { Some(name) } else { None }
    }

    /// The name whose being null makes the expression null, if the expression only reads fields of it: `a` in `a` or in
    /// `a.?b.c`.
    pub fn null_source(&self) -> Option<&Name> {
        let mut expr = &self.root;
        loop {
            match expr {
                Expr::Name(name, _) => return Some(name),
                Expr::Index { target, optional: true, .. } => expr = target,
                Expr::Call { function, arguments } if function.name == "@optional" => expr = &arguments[0],
                _ => return None,
            }
        }
    }

    /// Whether the expression is just a call of this function.
    pub(crate) fn is_call_of(&self, name: &str) -> bool {
        matches!(&self.root, Expr::Call { function, .. } if function.name == name)
    }

    /// Whether the expression is just `urlEncode(…)`, whose text must not be encoded again for a URL.
    pub fn is_url_encoded(&self) -> bool {
        self.is_call_of("urlEncode")
    }

    /// The variable's name, if the expression is just `env.NAME`.
    pub fn as_env(&self) -> Option<&str> {
        if let Expr::Name(Name::Env(name), _) = &self.root { Some(name) } else { None }
    }
}
