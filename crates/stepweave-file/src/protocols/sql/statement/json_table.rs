//! Finds a statement's `json_table` calls, and what each of their columns reads.

use std::ops::Range;

use super::tokens::Token;
use super::{is_one_of, is_symbol};

const TIME_TYPES: &[&str] = &["datetime", "timestamp", "date", "time"];
const EXACT_TYPES: &[&str] =
    &["decimal", "dec", "numeric", "fixed", "char", "varchar", "tinytext", "text", "mediumtext", "longtext"];

pub(in crate::protocols::sql) struct JsonTable {
    /// The index of the parameter that is the whole document, if one is.
    pub document: Option<usize>,
    /// The columns that hold values from the document, at any depth.
    pub columns: Vec<JsonColumn>,
}

pub(in crate::protocols::sql) struct JsonColumn {
    /// In lower case.
    pub name: String,
    /// Leads from the document's root to the column's values.
    pub path: Vec<PathStep>,
    pub kind: ColumnKind,
    /// The index of the token after the column, unless the column says what to do `on error`.
    pub(super) unguarded_end: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::protocols::sql) enum ColumnKind {
    Time,
    /// Text or a decimal, which can keep every digit of a number.
    Exact,
    /// May read anything at or below its path: a `json` column, or one whose path is not understood to its end.
    Subtree,
    Other,
}

/// `None` stands for any field or any item.
#[derive(Clone)]
pub(in crate::protocols::sql) enum PathStep {
    /// The name is in lower case.
    Field(Option<String>),
    Item(Option<usize>),
}

#[derive(Clone, Default)]
struct Path {
    steps: Vec<PathStep>,
    /// The rest has syntax that is not read here, such as `**`.
    is_partial: bool,
}

pub(super) fn find(tokens: &[Token]) -> Vec<JsonTable> {
    let calls = (1..tokens.len())
        .filter(|&open| tokens[open] == Token::Symbol('(') && tokens[open - 1].word() == Some("json_table"));
    calls.filter_map(|open| table(tokens, open)).collect()
}

fn table(tokens: &[Token], open: usize) -> Option<JsonTable> {
    let arguments = items(tokens, open);
    let [first, .., last] = &arguments[..] else { return None };
    let is_parameter = match &tokens[first.clone()] {
        [Token::Value] => true,
        [cast, _, Token::Value, _, json, _] => cast.word() == Some("cast") && json.word() == Some("json"),
        _ => false,
    };
    let parameters_before = tokens[..open].iter().filter(|token| **token == Token::Value).count();
    let mut columns = Vec::new();
    // A list of what is still to read, since nesting in a file must not be able to exhaust the stack.
    let mut lists = vec![(first.end..last.end, Path::default())];
    while let Some((list, outer)) = lists.pop() {
        let opens_columns =
            |&index: &usize| tokens[index].word() == Some("columns") && is_symbol(tokens.get(index + 1), "(");
        let keyword = list.clone().find(opens_columns)?;
        let rows = outer.join(tokens[list.start..keyword].iter().find_map(quoted));
        for item in items(tokens, keyword + 1) {
            match &tokens[item.clone()] {
                [nested, next, ..]
                    if nested.word() == Some("nested")
                        && (next.word() == Some("path") || quoted(next).is_some()) =>
                {
                    lists.push((item, rows.clone()));
                }
                definition => columns.extend(column(definition, item.end, &rows)),
            }
        }
    }
    Some(JsonTable { document: is_parameter.then_some(parameters_before), columns })
}

/// Gives `None` for a column that holds no value of the document: `for ordinality`, and `exists`.
fn column(definition: &[Token], end: usize, rows: &Path) -> Option<JsonColumn> {
    let [Token::Word(name) | Token::Quoted(name), rest @ ..] = definition else { return None };
    if rest.iter().any(|token| is_one_of(Some(token), &["ordinality", "exists"])) {
        return None;
    }
    let path = rows.join(rest.iter().skip_while(|token| token.word() != Some("path")).find_map(quoted));
    let kind = match rest.first() {
        type_name if path.is_partial || is_one_of(type_name, &["json"]) => ColumnKind::Subtree,
        type_name if is_one_of(type_name, TIME_TYPES) => ColumnKind::Time,
        type_name if is_one_of(type_name, EXACT_TYPES) => ColumnKind::Exact,
        _ => ColumnKind::Other,
    };
    let is_guarded =
        rest.windows(2).any(|pair| pair[0].word() == Some("on") && pair[1].word() == Some("error"));
    Some(JsonColumn {
        name: name.clone(),
        path: path.steps,
        kind,
        unguarded_end: (!is_guarded).then_some(end),
    })
}

/// What the commas divide between the bracket at `open` and its match. It is empty if there is no match.
fn items(tokens: &[Token], open: usize) -> Vec<Range<usize>> {
    let (mut items, mut start, mut depth) = (Vec::new(), open + 1, 0);
    for (index, token) in tokens.iter().enumerate().skip(start) {
        match token {
            Token::Symbol('(' | '[') => depth += 1,
            Token::Symbol(')' | ']') if depth > 0 => depth -= 1,
            Token::Symbol(symbol @ (',' | ')')) if depth == 0 => {
                items.push(start..index);
                start = index + 1;
                if *symbol == ')' {
                    return items;
                }
            }
            _ => {}
        }
    }
    Vec::new()
}

fn quoted(token: &Token) -> Option<&str> {
    if let Token::Quoted(text) = token { Some(text) } else { None }
}

impl Path {
    /// This path, followed by one such as `$.user."seen at"[0]`.
    fn join(&self, text: Option<&str>) -> Self {
        let mut steps = self.steps.clone();
        let mut rest = text.filter(|_| !self.is_partial).and_then(|text| text.trim().strip_prefix('$'));
        while let Some((step, after)) = rest.and_then(first_step) {
            steps.push(step);
            rest = Some(after);
        }
        Self { steps, is_partial: rest != Some("") }
    }
}

/// The step at the start of a path, and the text after it.
fn first_step(path: &str) -> Option<(PathStep, &str)> {
    if let Some(item) = path.trim_start().strip_prefix('[') {
        let (index, rest) = item.split_once(']')?;
        return Some((PathStep::Item(index.trim().parse().ok()), rest));
    }
    let field = path.trim_start().strip_prefix('.')?.trim_start();
    if let Some(rest) = field.strip_prefix('*') {
        return Some((PathStep::Field(None), rest));
    }
    let (name, rest) = match field.strip_prefix('"') {
        Some(name) => name.split_once('"')?,
        None => field.split_at(field.find(['.', '[', '*', ' ']).unwrap_or(field.len())),
    };
    (!name.contains(['\\', '\''])).then(|| (PathStep::Field(Some(name.into())), rest))
}
