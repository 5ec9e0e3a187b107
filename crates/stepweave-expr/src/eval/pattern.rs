//! The patterns of `matches`, which CEL defines by RE2.
//!
//! The `regex` crate reads nearly the same syntax, but its `\d`, `\w`, `\s` and `\b` cover all of Unicode, and it
//! gives a meaning to some text that RE2 takes literally. So a pattern is rewritten before it is compiled.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use regex::{Regex, RegexBuilder};

use super::Budget;
use super::automaton::{Automaton, LARGEST_PROGRAM};
use crate::error::EvalError;
use crate::interrupt::checkpoint;

/// What compiling a pattern counts for against the limit on an expression's work.
const COMPILE_COST: usize = 20_000;

/// About the operations that compiling takes, up to [`SMALL_PROGRAM`] and beyond it.
const SMALL_COMPILE_TIME: usize = 2_000;
const LARGE_COMPILE_TIME: usize = 1_000_000;

/// A search cannot be interrupted if both its compiled pattern and its text are this small, and need not be.
const SMALL_PROGRAM: usize = 64 << 10;
const SHORT_TEXT: usize = 512;

/// The cache is small because patterns may come from data, and each can be large.
const MAX_CACHED: usize = 8;
/// How many small patterns the process keeps.
const MAX_SHARED: usize = 32;

/// The patterns that one evaluation has compiled.
#[derive(Default)]
pub(super) struct PatternCache(Vec<Pattern>);

struct Pattern {
    source: Arc<str>,
    /// `None` if the pattern is not small.
    regex: Option<Arc<Regex>>,
    automaton: Option<Box<Automaton>>,
}

impl PatternCache {
    pub fn matches(
        &mut self,
        text: &str,
        pattern: &Arc<str>,
        budget: &mut Budget,
    ) -> Result<bool, EvalError> {
        budget.scan(text.len().max(1).saturating_mul(pattern.len()))?;
        if let Some(known) = self.0.iter_mut().find(|known| known.source == *pattern) {
            return known.is_match(text);
        }
        budget.spend_without_checkpoint(COMPILE_COST)?;
        budget.spend(pattern.len())?;
        if self.0.len() >= MAX_CACHED {
            self.0.clear();
        }
        self.0.push_mut(Pattern::new(pattern)?).is_match(text)
    }
}

/// Gives `None` if the pattern is not small. Compiling takes far longer than matching, so evaluations share the result.
fn small_regex(source: &Arc<str>) -> Result<Option<Arc<Regex>>, EvalError> {
    static SHARED: Mutex<VecDeque<(Arc<str>, Arc<Regex>)>> = Mutex::new(VecDeque::new());

    let shared = || SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, regex)) = shared().iter().find(|(known, _)| known == source) {
        return Ok(Some(Arc::clone(regex)));
    }
    checkpoint(SMALL_COMPILE_TIME + 8 * source.len());
    let built =
        RegexBuilder::new(&from_re2(source)).size_limit(SMALL_PROGRAM).dfa_size_limit(SMALL_PROGRAM).build();
    let regex = match built {
        Ok(regex) => Arc::new(regex),
        Err(regex::Error::CompiledTooBig(_)) => return Ok(None),
        Err(error) => return Err(not_a_pattern(source, &error)),
    };
    if source.len() <= SHORT_TEXT {
        let mut shared = shared();
        shared.truncate(MAX_SHARED - 1);
        shared.push_front((Arc::clone(source), Arc::clone(&regex)));
    }
    Ok(Some(regex))
}

impl Pattern {
    fn new(source: &Arc<str>) -> Result<Self, EvalError> {
        Ok(Self { source: Arc::clone(source), regex: small_regex(source)?, automaton: None })
    }

    fn is_match(&mut self, text: &str) -> Result<bool, EvalError> {
        if let Some(regex) = self.regex.as_ref().filter(|_| text.len() <= SHORT_TEXT) {
            return Ok(regex.is_match(text));
        }
        if self.automaton.is_none() {
            checkpoint(if self.regex.is_some() { SMALL_COMPILE_TIME } else { LARGE_COMPILE_TIME });
            self.automaton = Automaton::new(&from_re2(&self.source)).map(Box::new);
        }
        match &mut self.automaton {
            Some(automaton) => Ok(automaton.is_match(text)),
            None => Err(not_a_pattern(&self.source, &regex::Error::CompiledTooBig(LARGEST_PROGRAM))),
        }
    }
}

fn not_a_pattern(source: &str, error: &regex::Error) -> EvalError {
    let reason = error.to_string();
    EvalError::new(format!(
        "`{source}` is not a pattern: {}",
        reason.rsplit("error: ").next().unwrap_or_default()
    ))
}

/// Rewrites an RE2 pattern for the `regex` crate. Malformed parts are copied, so that the `regex` crate reports them.
fn from_re2(mut rest: &str) -> String {
    let mut rewritten = String::new();
    while let Some(token) = take_token(&mut rest) {
        match token {
            r"\b" | r"\B" => rewritten.extend(["(?-u:", token, ")"]),
            r"\Q" => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                rewritten.push_str(&regex::escape(quoted));
                rest = after;
            }
            "[" => rewrite_class(&mut rest, &mut rewritten),
            "{" if !begins_with_count(rest) => rewritten.push_str(r"\{"),
            _ => rewritten.push_str(rewrite_escape(token)),
        }
    }
    rewritten
}

/// Rewrites the character class whose `[` precedes `rest`. In RE2 classes do not nest, and `&&`, `--` and `~~` are not
/// operators.
fn rewrite_class(rest: &mut &str, rewritten: &mut String) {
    rewritten.push('[');
    if let Some(after) = rest.strip_prefix('^') {
        rewritten.push('^');
        *rest = after;
    }
    let mut is_first = true;
    while let Some(token) = take_token(rest) {
        if token == "]" && !is_first {
            return rewritten.push(']');
        }
        is_first = false;
        if token == "["
            && let Some(length) = named_class_length(rest)
        {
            rewritten.extend(["[", &rest[..length]]);
            *rest = &rest[length..];
            continue;
        }
        push_member(token, rewritten);
        let is_set =
            token.strip_prefix('\\').is_some_and(|name| name.starts_with(|c| "dDsSwWpP".contains(c)));
        if !is_set && rest.starts_with('-') && !rest.starts_with("-]") {
            *rest = &rest[1..];
            rewritten.push('-');
            push_member(take_token(rest).unwrap_or_default(), rewritten);
        }
    }
}

fn push_member(token: &str, rewritten: &mut String) {
    if matches!(token, "[" | "]" | "-" | "&" | "~" | "^") {
        rewritten.push('\\');
    }
    rewritten.push_str(rewrite_escape(token));
}

/// Rewrites an escape to a form that means the same inside a class and outside one.
fn rewrite_escape(token: &str) -> &str {
    match token {
        r"\d" => "[0-9]",
        r"\D" => "[^0-9]",
        r"\w" => "[0-9A-Za-z_]",
        r"\W" => "[^0-9A-Za-z_]",
        r"\s" => r"[\t\n\f\r\x20]",
        r"\S" => r"[^\t\n\f\r\x20]",
        r"\<" => "<",
        r"\>" => ">",
        other => other,
    }
}

/// Takes one character, or one escape such as `\d`, `\x41`, `\x{41}`, `\pL` or `\p{Greek}`, from the start of `rest`.
fn take_token<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let after = |characters| rest.char_indices().nth(characters).map_or(rest.len(), |(at, _)| at);
    let length = match rest.as_bytes() {
        [] => return None,
        [b'\\', b'x' | b'p' | b'P' | b'u' | b'U', b'{', ..] => rest.find('}').map_or(rest.len(), |at| at + 1),
        [b'\\', b'x', ..] => after(4),
        [b'\\', b'p' | b'P', ..] => after(3),
        [b'\\', ..] => after(2),
        _ => after(1),
    };
    let (token, after) = rest.split_at(length);
    *rest = after;
    Some(token)
}

/// Whether `rest`, which follows a `{`, begins like `2}`, `2,}` or `2,5}`.
fn begins_with_count(rest: &str) -> bool {
    let is_digit = |next: char| next.is_ascii_digit();
    let after = rest.trim_start_matches(is_digit);
    let end = after.strip_prefix(',').map_or(after, |most| most.trim_start_matches(is_digit));
    after.len() < rest.len() && end.starts_with('}')
}

/// The length of `:alpha:]` or `:^alpha:]` at the start of `rest`.
fn named_class_length(rest: &str) -> Option<usize> {
    let name = rest.strip_prefix(':')?;
    let after = name.trim_start_matches(|next: char| next == '^' || next.is_ascii_lowercase());
    Some(rest.len() - after.strip_prefix(":]")?.len())
}
