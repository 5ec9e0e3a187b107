//! Finds text that is valid YAML, but does not mean what its author meant.

use std::sync::Arc;

use serde::de::IgnoredAny;
use stepweave_expr::Span;

use super::Node;
use crate::json::describe_json_error;
use crate::problem::Problem;
use crate::source::Source;

/// Checks a `.json` file strictly. YAML would read broken JSON, such as a missing comma, as other data.
pub(super) fn check_json(source: &Arc<Source>) -> Option<Problem> {
    let is_json = source.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    if !is_json || source.text.trim().is_empty() {
        return None;
    }
    let error = serde_json::from_str::<IgnoredAny>(&source.text).err()?;
    let line = source.line_range(error.line().clamp(1, source.line_of(source.text.len())));
    let start = source.text.floor_char_boundary(line.end.min(line.start + error.column().saturating_sub(1)));
    let span = Span { start, end: source.text.ceil_char_boundary(start + 1) };
    let mut problem =
        Problem::new(source, span, format!("this is not valid JSON: {}", describe_json_error(&error)));
    problem.help("a .json file is read strictly; for comments and the like, name it .yaml");
    Some(problem)
}

/// Checks what follows the unquoted scalar at `value`: YAML reads `Order #${id}` as `Order` and a comment.
pub(super) fn check_plain_scalar(source: &Arc<Source>, value: Span) -> Option<Problem> {
    let word = comment_at(source, value.end)?;
    source.text[word.start..word.end].contains("${").then(|| accidental_comment(source, word))
}

/// Checks a map's entry for a key that begins with a lookalike of a space, and for a value that is null by accident.
pub(super) fn check_entry(source: &Arc<Source>, key: &Node, value: &Node) -> Option<Problem> {
    let name = key.text()?;
    let written = source.text.get(key.span.start..key.span.end)?;
    if let Some(blank) = written.chars().next().filter(|&first| first.is_whitespace() && !first.is_ascii()) {
        let mut problem =
            Problem::new(source, key.span, format!("this key begins with U+{:04X}", u32::from(blank)));
        problem.help("it only looks like a space; indent with plain spaces");
        return Some(problem);
    }
    if !value.is_null() {
        return None;
    }
    let after = source.text[key.span.end..].trim_start();
    if after.starts_with(':') {
        // As in `channel: #alerts`.
        let word = comment_at(source, source.text.len() - after.len() + 1)?;
        let is_word = source.text[word.start + 1..word.end].starts_with(|first: char| first != '#');
        return is_word.then(|| accidental_comment(source, word));
    }
    let mut problem =
        Problem::new(source, key.span, format!("YAML reads `{name:.60}` as a key with no value"));
    problem.help(match name.split_once(':') {
        Some((name, value)) => format!("put a space after the colon: `{name:.60}: {value:.60}`"),
        None => "inside `{…}`, quote text that holds a comma; for a null, write `name: null`".into(),
    });
    Some(problem)
}

/// The first word of the comment that comes next on this line, with its `#`.
fn comment_at(source: &Source, at: usize) -> Option<Span> {
    let rest = source.text.get(at..)?.trim_start_matches([' ', '\t']);
    let start = source.text.len() - rest.len();
    if !rest.starts_with('#') {
        return None;
    }
    let length = rest.find(char::is_whitespace).unwrap_or(rest.len());
    Some(Span { start, end: start + length })
}

fn accidental_comment(source: &Arc<Source>, word: Span) -> Problem {
    let mut problem =
        Problem::new(source, word, "YAML reads this as a comment, and leaves it out of the value");
    problem.help("quote the whole value; or, if it is a comment, put a space after the `#`");
    problem
}

/// Explains a syntax error at `at`, if its line has an unquoted cron pattern that begins with `*` or `@`.
pub(super) fn check_unquoted_cron(source: &Arc<Source>, at: usize) -> Option<Problem> {
    let line = source.line_range(source.line_of(at));
    let text = &source.text[line.clone()];
    let (_, rest) = text.split_once("cron:").or_else(|| text.split_once("schedule:"))?;
    let rest = rest.trim_start();
    let end = [", ", "}", " #"].iter().filter_map(|end| rest.find(end)).min().unwrap_or(rest.len());
    let pattern = rest[..end].trim_end();
    let reading = match pattern.as_bytes() {
        [b'*', b' ' | b'/' | b',', ..] => "reads a value that begins with `*` as an alias",
        [b'@', ..] => "lets no value begin with `@`",
        _ => return None,
    };
    let start = line.end - rest.len();
    let span = Span { start, end: start + pattern.len() };
    let mut problem =
        Problem::new(source, span, format!("this cron pattern needs quotes, since YAML {reading}"));
    problem.help(format!("write `cron: \"{pattern:.60}\"`"));
    Some(problem)
}

/// Help for text with a character that looks like a space or a colon. Word processors and input methods insert these.
pub(crate) fn lookalike_hint(text: &str) -> Option<String> {
    let character = text
        .chars()
        .find(|&character| character == '：' || (character.is_whitespace() && !character.is_ascii()))?;
    Some(format!("U+{:04X} there only looks like YAML's space or colon", u32::from(character)))
}
