//! What a statement's text says: where its values go, and what kind of statement it is.
//!
//! This is no parser. It goes by the tokens next to each value, and leaves the grammar to the database.

mod json_table;
mod mistake;
mod tokens;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::AtomicBool;

use stepweave_expr::{Span, Template};

pub(super) use self::json_table::JsonTable;
#[cfg(feature = "mysql")]
pub(super) use self::json_table::{ColumnKind, PathStep};
use self::mistake::{Mistake, MistakeKind};
pub(super) use self::tokens::MARKER;
use self::tokens::{Token, tokenize};
use super::address::Dialect;
use crate::connector::LinkError;

const QUERIES: &[&str] = &["select", "values", "table", "show", "explain", "describe", "desc"];
const CHANGES: &[&str] = &["insert", "update", "delete", "merge", "replace"];

/// PostgreSQL's functions that take any type, and so give none to a parameter.
const TAKE_ANY_TYPE: &[&str] = &[
    "concat",
    "concat_ws",
    "format",
    "json_build_array",
    "json_build_object",
    "jsonb_build_array",
    "jsonb_build_object",
    "to_json",
    "to_jsonb",
];

/// MySQL's functions that give JSON, which MariaDB sends as plain text.
const GIVE_JSON: &[&str] = &[
    "json_array",
    "json_array_append",
    "json_arrayagg",
    "json_extract",
    "json_insert",
    "json_keys",
    "json_merge_patch",
    "json_merge_preserve",
    "json_object",
    "json_objectagg",
    "json_query",
    "json_remove",
    "json_replace",
    "json_set",
];

/// A statement as its file writes it.
#[derive(Debug)]
pub(super) struct StatementSource {
    /// Has a [`MARKER`] for each of `values`.
    pub text: String,
    pub values: Vec<SourceValue>,
    pub span: Span,
}

#[derive(Debug)]
pub(super) struct SourceValue {
    pub template: Template,
    pub encoded: Option<Encoded>,
    pub span: Span,
}

/// What an expression's string stands for, if the function that makes it says so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoded {
    Json,
    Time,
}

impl Encoded {
    pub fn by(code: &str) -> Option<Self> {
        match code.split_once('(')?.0.trim() {
            "toJson" => Some(Self::Json),
            "timestamp" => Some(Self::Time),
            _ => None,
        }
    }
}

/// A statement for one dialect.
pub(super) struct Statement {
    /// The keyword that says what it does, such as `select`, after any `WITH`.
    pub verb: String,
    pub parameters: Vec<Parameter>,
    /// The text after the last parameter.
    pub end: String,
    /// The names, in lower case, that it gives to the results of functions that give JSON.
    pub json_aliases: Vec<String>,
    /// The calls of `json_table` that it makes.
    pub json_tables: Vec<JsonTable>,
    /// Its distinct words in lower case, among which are the names of its tables.
    pub words: BTreeSet<String>,
}

pub(super) struct Parameter {
    /// The text since the parameter before.
    pub before: String,
    pub place: ParameterContext,
    pub encoded: Option<Encoded>,
    /// Set once MySQL has shown that it wants a time here.
    pub takes_time: AtomicBool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ParameterContext {
    Ordinary,
    /// Nothing around the value gives it a type, as in `select ${…}` and `${…} is null`.
    Untyped,
    /// The value is compared by order, as in `at > ${…}`, or with `<=>`.
    Ordered,
    /// The value is the whole list of `in (${…})`. The parameter stands for all that text, and for a `not` before it.
    List {
        is_negated: bool,
    },
}

impl Statement {
    /// Whether the count that the database reports is of rows read, and not of rows changed.
    pub fn is_query(&self) -> bool {
        QUERIES.contains(&&*self.verb)
    }

    pub fn changes_rows(&self) -> bool {
        CHANGES.contains(&&*self.verb)
    }
}

impl StatementSource {
    pub fn analyse(&self, dialect: Dialect) -> Result<Statement, LinkError> {
        self.read(dialect).map_err(|Mistake { kind, at }| {
            let index = self.text[..at].matches(MARKER).count();
            let span = if self.text[at..].starts_with(MARKER) { self.values[index].span } else { self.span };
            LinkError { span, message: kind.to_string(), help: kind.help() }
        })
    }

    fn read(&self, dialect: Dialect) -> Result<Statement, Mistake> {
        let (mut tokens, offsets): (Vec<_>, Vec<_>) = tokenize(&self.text, dialect)?.into_iter().unzip();
        let mut end = self.text.len();
        while tokens.pop_if(|last| *last == Token::Symbol(';')).is_some() {
            end = offsets[tokens.len()];
        }
        let verb = verb(&tokens).map_err(|kind| Mistake { kind, at: 0 })?;

        let json_tables = if only_defines(verb, &tokens) { Vec::new() } else { json_table::find(&tokens) };
        let columns = json_tables.iter().flat_map(|table| &table.columns);
        let unguarded =
            BTreeSet::from_iter(columns.filter_map(|column| Some(offsets[column.unguarded_end?])));

        let (mut parameters, mut json_aliases) = (Vec::new(), Vec::new());
        let mut levels = vec![Level::default()];
        let mut copied_to = 0;
        for (index, token) in tokens.iter().enumerate() {
            let (before, after) = (&tokens[..index], &tokens[index + 1..]);
            let depth = levels.len() - 1;
            match token {
                Token::Symbol('(' | '[') => levels.push(Level {
                    function: before.last().and_then(Token::word).unwrap_or_default(),
                    is_in_columns: false,
                }),
                Token::Symbol(')' | ']') if depth > 0 => {
                    let closed = levels.pop().unwrap_or_default();
                    if GIVE_JSON.contains(&closed.function) {
                        json_aliases.extend(alias(after));
                    }
                }
                // The body of a function or a trigger has semicolons of its own.
                Token::Symbol(';') if verb != "create" => {
                    return Err(Mistake { kind: MistakeKind::Several, at: offsets[index] });
                }
                // The columns of `insert … select` take the types of the table's.
                Token::Word(word) if word == "select" => {
                    levels[depth].is_in_columns = depth > 0 || verb != "insert";
                }
                Token::Word(word) if word == "returning" => levels[depth].is_in_columns = true,
                Token::Word(word) if word == "from" => levels[depth].is_in_columns = false,
                Token::Value => {
                    if stands_for_name(before, after, depth) {
                        return Err(Mistake { kind: MistakeKind::InName, at: offsets[index] });
                    }
                    let place = place(before, after, &levels[depth]);
                    let (first, last) = match place {
                        ParameterContext::List { is_negated } => {
                            (index - 2 - usize::from(is_negated), index + 1)
                        }
                        _ => (index, index),
                    };
                    parameters.push(Parameter {
                        before: self.guarded(copied_to..offsets[first], &unguarded),
                        place,
                        encoded: self.values[parameters.len()].encoded,
                        takes_time: AtomicBool::new(false),
                    });
                    copied_to = offsets[last] + 1;
                }
                _ => {}
            }
        }
        let words = tokens.iter().filter_map(|token| match token {
            Token::Word(word) | Token::Quoted(word) => Some(word.clone()),
            Token::Symbol(_) | Token::Value => None,
        });
        let end = self.guarded(copied_to..end, &unguarded);
        Ok(Statement {
            verb: verb.into(),
            parameters,
            end,
            json_aliases,
            json_tables,
            words: words.collect(),
        })
    }

    /// A part of the text, with `ERROR ON ERROR` at those of the offsets that are in it. Without that clause, a column
    /// of a `json_table` gives null for a value that it cannot hold.
    fn guarded(&self, part: Range<usize>, offsets: &BTreeSet<usize>) -> String {
        let mut text = self.text[part.clone()].to_owned();
        for offset in offsets.range(part.clone()).rev() {
            text.insert_str(offset - part.start, " ERROR ON ERROR");
        }
        text
    }
}

/// The statement as a whole, or one pair of brackets in it.
#[derive(Default)]
struct Level<'a> {
    /// The word before the bracket.
    function: &'a str,
    /// Whether the tokens are now those between `select` and `from`.
    is_in_columns: bool,
}

fn is_one_of(token: Option<&Token>, words: &[&str]) -> bool {
    token.and_then(Token::word).is_some_and(|word| words.contains(&word))
}

fn is_symbol(token: Option<&Token>, symbols: &str) -> bool {
    matches!(token, Some(Token::Symbol(symbol)) if symbols.contains(*symbol))
}

fn verb(tokens: &[Token]) -> Result<&str, MistakeKind> {
    let first = match tokens.iter().find(|token| **token != Token::Symbol('(')) {
        Some(Token::Word(word)) => word.as_str(),
        Some(Token::Value) => return Err(MistakeKind::InName),
        _ => return Err(MistakeKind::Empty),
    };
    let has_word = |word| tokens.iter().take(4).any(|token| token.word() == Some(word));
    match first {
        "begin" | "start" | "commit" | "end" | "abort" | "xa" | "use" => Err(MistakeKind::Control),
        "rollback" if !has_word("to") => Err(MistakeKind::Control),
        "prepare" if has_word("transaction") => Err(MistakeKind::Control),
        "set" if has_word("transaction") && has_word("write") => Err(MistakeKind::Control),
        "set" if has_word("autocommit") => Err(MistakeKind::Control),
        "with" => {
            let mut depth = 0;
            let mut outermost = tokens.iter().filter(|token| {
                depth += i32::from(**token == Token::Symbol('(')) - i32::from(**token == Token::Symbol(')'));
                depth == 0
            });
            let main =
                outermost.find(|token| is_one_of(Some(token), CHANGES) || token.word() == Some("select"));
            Ok(main.and_then(Token::word).unwrap_or("select"))
        }
        _ => Ok(first),
    }
}

/// Whether the statement stores SQL for others to run, as in a view or a routine, which must stay as it is written.
fn only_defines(verb: &str, tokens: &[Token]) -> bool {
    matches!(verb, "create" | "alter") && !tokens.iter().take(5).any(|token| token.word() == Some("table"))
}

/// Whether a value stands where a table or a column is meant. `order by` would take it, and sort nothing.
fn stands_for_name(before: &[Token], after: &[Token], depth: usize) -> bool {
    let mut earlier = before.iter().rev();
    let (previous, second_last) = (earlier.next(), earlier.next());
    let ends_item = after.is_empty()
        || is_symbol(after.first(), ",)")
        || is_one_of(after.first(), &["asc", "desc", "nulls", "limit", "offset", "having", "order"])
        || after.first() == Some(&Token::Value);
    is_one_of(previous, &["join", "into", "update", "table"])
        || (is_one_of(previous, &["from"]) && depth == 0 && !is_one_of(second_last, &["distinct"]))
        || (is_one_of(previous, &["by"]) && ends_item)
}

fn place(before: &[Token], after: &[Token], level: &Level<'_>) -> ParameterContext {
    let back = |steps: usize| before.len().checked_sub(steps).map(|index| &before[index]);
    let next = after.first();
    if is_one_of(back(2), &["in"]) && is_symbol(back(1), "(") && is_symbol(next, ")") {
        return ParameterContext::List { is_negated: is_one_of(back(3), &["not"]) };
    }
    let begins_item = is_symbol(back(1), "(,") || is_one_of(back(1), &["select", "returning"]);
    let ends_item = next.is_none() || is_symbol(next, ",)") || is_one_of(next, &["as", "from", "where"]);
    let takes_any_type = level.is_in_columns || TAKE_ANY_TYPE.contains(&level.function);
    let is_operand = matches!(back(1), Some(Token::Symbol(symbol)) if !"(,".contains(*symbol));
    let is_tested_for_null =
        is_one_of(next, &["is"]) && after.iter().take(3).any(|token| token.word() == Some("null"));
    if (begins_item && ends_item && takes_any_type) || (is_tested_for_null && !is_operand) {
        return ParameterContext::Untyped;
    }
    // `<>` tests for equality. So does `<=>`, but MariaDB searches an index for it without a complaint, as for a range.
    let follows_order = is_symbol(back(1), "<") || (is_symbol(back(1), ">") && !is_symbol(back(2), "<"));
    let precedes_order = is_symbol(next, ">") || (is_symbol(next, "<") && !is_symbol(after.get(1), ">"));
    let is_ordered = follows_order
        || (is_symbol(back(1), "=") && is_symbol(back(2), "<>"))
        || precedes_order
        || [back(1), back(3), next].into_iter().any(|token| is_one_of(token, &["between"]));
    if is_ordered { ParameterContext::Ordered } else { ParameterContext::Ordinary }
}

/// The name that `tokens` give to the column before them.
fn alias(tokens: &[Token]) -> Option<String> {
    match tokens.get(usize::from(is_one_of(tokens.first(), &["as"])))? {
        Token::Word(name) | Token::Quoted(name) => Some(name.clone()),
        Token::Symbol(_) | Token::Value => None,
    }
}
