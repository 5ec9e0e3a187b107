//! CEL expressions.
//!
//! The `cel` crate parses them and supplies the standard functions. They are evaluated here, on our own
//! values, because that is what keeps key order and digits, lets integers mix with decimals, bounds the work,
//! and reads a field of a large reply without converting the rest.

mod budget;
mod derived;
mod eval;
mod functions;
mod guard;
mod lex;
mod lists;
mod lower;
mod names;
mod operators;
mod standard;
#[cfg(test)]
mod tests;
mod uses;

use std::sync::Arc;

pub(crate) use self::budget::Budget;
use self::functions::Function;
pub(crate) use self::guard::{Guard, Supposed};
pub(crate) use self::lex::{closing_brace, is_word_part};
pub(crate) use self::names::{KINDS, Name, Names, OUTCOMES, Vocabulary};
use self::operators::Operator;
pub(crate) use self::uses::{Key, Use};
use crate::limits::Limits;
use crate::source::Span;
use crate::value::Value;

/// What an expression's names stand for in one run.
pub(crate) trait Lookup {
    fn get(&self, name: &Name) -> Value;
    fn limits(&self) -> &Limits;
}

#[derive(Debug)]
pub(crate) struct Expression {
    root: Expr,
    pub span: Span,
    /// Such as `` `${a + 1}` (order.yaml:17) ``.
    pub label: String,
}

/// Why an expression cannot be used.
#[derive(Debug)]
pub(crate) struct Mistake {
    /// The part of its text to point at.
    pub part: String,
    pub message: String,
    pub help: Option<String>,
}

#[derive(Debug, PartialEq)]
enum Expr {
    Literal(Value),
    /// With the words that named it.
    Name(Name, Arc<str>),
    /// A loop's variable, by how many loops are outside that loop.
    Local(usize, Arc<str>),
    /// `of.key` or `of[key]`; `optional` for `of.?key`.
    Index {
        of: Box<Expr>,
        key: Box<Expr>,
        optional: bool,
    },
    Has {
        of: Box<Expr>,
        field: Arc<str>,
    },
    List(Vec<Element>),
    Object(Vec<(Expr, Element)>),
    Binary(Operator, Box<[Expr; 2]>),
    /// `&&` is decided by a false operand, and `||` by a true one.
    Logic {
        decided_by: bool,
        operands: Box<[Expr; 2]>,
    },
    Choice(Box<[Expr; 3]>),
    Loop {
        kind: LoopKind,
        range: Box<Expr>,
        filter: Option<Box<Expr>>,
        body: Box<Expr>,
    },
    Call {
        function: &'static Function,
        arguments: Vec<Expr>,
    },
}

/// `optional` for `[?a]` and `{?"k": a}`, which leave out what is absent.
#[derive(Debug, PartialEq)]
struct Element {
    expr: Expr,
    optional: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LoopKind {
    Map,
    All,
    Exists,
    ExistsOne,
    SortBy,
}

impl Expression {
    /// `text` is what stands between `${` and `}`.
    pub fn compile(text: &str, names: Names<'_>, span: Span, place: &str) -> Result<Self, Vec<Mistake>> {
        let root = lower::compile(text, names)?;
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let cut = if words.chars().count() > 80 { "…" } else { "" };
        Ok(Self { root, span, label: format!("`${{{words:.80}{cut}}}` ({place})") })
    }

    /// The result is plain data. An error says which expression it is from.
    pub fn evaluate(&self, scope: &dyn Lookup) -> Result<Value, String> {
        eval::evaluate(&self.root, scope).map_err(|error| format!("{error}, in {}", self.label))
    }

    /// The variable, if the expression is just `env.NAME`.
    pub fn as_env(&self) -> Option<&str> {
        if let Expr::Name(Name::Env(name), _) = &self.root { Some(name) } else { None }
    }
}
