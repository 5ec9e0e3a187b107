//! Finds the fields of its document that a `json_table` reads as times.

use super::tokens::Token;
use super::{is_one_of, is_symbol};

/// The names, in lower case, of the fields that go into `datetime` and `timestamp` columns, if the value between `before`
/// and `after` is the document of a `json_table`. The empty name stands for the items of a document that is a list.
pub(super) fn time_fields(before: &[Token], after: &[Token]) -> Vec<String> {
    let mut fields = Vec::new();
    let [.., function, Token::Symbol('(')] = before else { return fields };
    if function.word() != Some("json_table") {
        return fields;
    }
    // For each open bracket, the field that holds the rows there.
    let mut rows = vec![""];
    for (index, token) in after.iter().enumerate() {
        let Some(&row) = rows.last() else { break };
        match (&after[..index], token) {
            ([.., Token::Quoted(path), columns], Token::Symbol('('))
                if is_one_of(Some(columns), &["columns"]) =>
            {
                rows.push(last_field(path).unwrap_or(row));
            }
            (_, Token::Symbol('(')) => rows.push(row),
            (_, Token::Symbol(')')) => rows.truncate(rows.len() - 1),
            ([column @ .., keyword], Token::Quoted(path))
                if keyword.word() == Some("path") && is_time(column) =>
            {
                fields.push(last_field(path).unwrap_or(row).to_owned());
            }
            _ => {}
        }
    }
    fields
}

/// Whether the tokens end in a type such as `datetime` or `timestamp(3)`.
fn is_time(column: &[Token]) -> bool {
    let precision = if is_symbol(column.last(), ")") { 3 } else { 0 };
    is_one_of(column.iter().nth_back(precision), &["datetime", "timestamp"])
}

/// The last name in a path such as `$.user."seen at"[0]`.
fn last_field(path: &str) -> Option<&str> {
    let (_, last) = path.rsplit_once('.')?;
    Some(last.split('[').next()?.trim().trim_matches('"'))
}
