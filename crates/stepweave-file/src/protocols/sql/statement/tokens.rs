//! Splits a statement into tokens, so that no value lands inside a literal, a quoted name or a comment.

use super::mistake::{Mistake, MistakeKind};
use crate::protocols::sql::address::Dialect;

/// Stands for an expression in a statement's text.
pub(in crate::protocols::sql) const MARKER: char = '\0';

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Token {
    /// A keyword, a name or a number, in lower case.
    Word(String),
    /// What is between the quotes of a literal or a name, in lower case.
    Quoted(String),
    Symbol(char),
    Value,
}

impl Token {
    pub fn word(&self) -> Option<&str> {
        if let Self::Word(word) = self { Some(word) } else { None }
    }
}

/// The tokens outside comments, each with its offset.
pub(super) fn tokenize(text: &str, dialect: Dialect) -> Result<Vec<(Token, usize)>, Mistake> {
    let is_mysql = dialect == Dialect::MySql;
    let mut tokens = Vec::new();
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let (before, rest) = text.split_at(at);
        let after_first = &rest[first.len_utf8()..];
        let mistake = |kind| Mistake { kind, at };
        // Checks a literal or a comment, whose length is `None` if it is never closed.
        let enclosed =
            |length: Option<usize>, kind| match (rest[..length.unwrap_or(rest.len())].find(MARKER), length) {
                (_, None) => Err(mistake(MistakeKind::Unclosed)),
                (Some(offset), _) => Err(Mistake { kind, at: at + offset }),
                (None, Some(length)) => Ok(length),
            };

        let (token, length) = if first.is_whitespace() {
            if !first.is_ascii() {
                return Err(mistake(MistakeKind::OddSpace(first)));
            }
            (None, first.len_utf8())
        } else if begins_line_comment(rest, dialect) {
            let end = rest.find(|next| next == '\n' || (next == '\r' && !is_mysql));
            (None, enclosed(end.or(Some(rest.len())), MistakeKind::InComment)?)
        } else if rest.starts_with("/*") {
            (None, enclosed(block_comment_length(rest, dialect), MistakeKind::InComment)?)
        } else if matches!(first, '\'' | '"' | '`') {
            let follows_e =
                matches!(tokens.last(), Some((Token::Word(word), start)) if word == "e" && start + 1 == at);
            let has_escapes = if is_mysql { first != '`' } else { first == '\'' && follows_e };
            let length = enclosed(quoted_length(rest, has_escapes), MistakeKind::InQuotes)?;
            (Some(Token::Quoted(rest[1..length - 1].to_lowercase())), length)
        } else if let Some(tag) = dollar_quote(rest) {
            let length = rest[tag.len()..].find(tag).map(|inside| inside + 2 * tag.len());
            (Some(Token::Quoted(String::new())), enclosed(length, MistakeKind::InQuotes)?)
        } else if is_placeholder(first, after_first, dialect) {
            return Err(mistake(MistakeKind::OwnPlaceholder));
        } else if first == MARKER {
            let joins = |neighbour| is_word_char(neighbour) || matches!(neighbour, '.' | '@' | MARKER);
            if before.ends_with(joins) || after_first.starts_with(joins) {
                // `<@`, `@@` and the like are operators of PostgreSQL.
                let touches_operator = !is_mysql && (before.ends_with('@') || after_first.starts_with('@'));
                if !touches_operator {
                    return Err(mistake(MistakeKind::InName));
                }
            }
            (Some(Token::Value), 1)
        } else if is_word_char(first) {
            let length = rest.find(|next| !is_word_char(next)).unwrap_or(rest.len());
            (Some(Token::Word(rest[..length].to_lowercase())), length)
        } else {
            (Some(Token::Symbol(first)), first.len_utf8())
        };
        tokens.extend(token.map(|token| (token, at)));
        at += length;
    }
    Ok(tokens)
}

fn is_word_char(character: char) -> bool {
    character.is_ascii_alphanumeric()
        || matches!(character, '_' | '$')
        || !(character.is_ascii() || character.is_whitespace())
}

fn begins_line_comment(text: &str, dialect: Dialect) -> bool {
    match (dialect, text.strip_prefix("--")) {
        (Dialect::Postgres, after) => after.is_some(),
        (Dialect::MySql, Some(after)) => after.is_empty() || after.starts_with(char::is_whitespace),
        (Dialect::MySql, None) => text.starts_with('#'),
    }
}

/// Only PostgreSQL's comments nest.
fn block_comment_length(text: &str, dialect: Dialect) -> Option<usize> {
    let (bytes, mut at, mut depth) = (text.as_bytes(), 2, 1);
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"*/" => (depth, at) = (depth - 1, at + 2),
            b"/*" if dialect == Dialect::Postgres => (depth, at) = (depth + 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

/// The length of the quoted text at the start of `text`, with both quotes.
fn quoted_length(text: &str, has_escapes: bool) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 1);
    loop {
        match *bytes.get(at)? {
            b'\\' if has_escapes => at += 2,
            byte if byte != bytes[0] => at += 1,
            quote if bytes.get(at + 1) == Some(&quote) => at += 2,
            _ => return Some(at + 1),
        }
    }
}

/// The `$$` or `$tag$` at the start of `text`.
fn dollar_quote(text: &str) -> Option<&str> {
    let rest =
        text.strip_prefix('$').filter(|rest| !rest.starts_with(|first: char| first.is_ascii_digit()))?;
    let length = rest.find(|next| next == '$' || !is_word_char(next))?;
    rest[length..].starts_with('$').then(|| &text[..length + 2])
}

/// Whether the driver or the server would take this for a parameter. MySQL's driver also takes `:name`.
fn is_placeholder(first: char, after: &str, dialect: Dialect) -> bool {
    match (dialect, first) {
        (Dialect::Postgres, '$') => after.starts_with(|next: char| next.is_ascii_digit()),
        (Dialect::MySql, '?') => true,
        (Dialect::MySql, ':') => after.starts_with(|next: char| next.is_ascii_lowercase() || next == '_'),
        _ => false,
    }
}
