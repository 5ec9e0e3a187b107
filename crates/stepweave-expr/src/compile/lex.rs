//! Scans an expression's text before it is parsed: to find its end, and to replace what CEL's parser would misread.

use std::sync::Arc;

use super::Declarations;

/// The offset of the `}` that closes an expression in `text`, which follows a `${`.
pub(crate) fn closing_brace(text: &str) -> Option<usize> {
    let mut at = 0;
    let mut depth = 0;
    loop {
        at += text[at..].find(['{', '}', '\'', '"'])?;
        match text.as_bytes()[at] {
            b'}' if depth == 0 => return Some(at),
            b'}' => depth -= 1,
            b'{' => depth += 1,
            _ => {
                at = string_end(text, at)?;
                continue;
            }
        }
        at += 1;
    }
}

/// The offset just past the string whose opening quote is at `start`.
fn string_end(text: &str, start: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let is_raw = text[..start].trim_end_matches(['b', 'B']).ends_with(['r', 'R']);
    let quotes = [bytes[start]; 3];
    let quotes = &quotes[..if bytes[start..].starts_with(&quotes) { 3 } else { 1 }];
    let mut at = start + quotes.len();
    while !bytes.get(at..)?.starts_with(quotes) {
        at += if *bytes.get(at)? == b'\\' && !is_raw { 2 } else { 1 };
    }
    Some(at + quotes.len())
}

/// An expression's text in which the names that CEL cannot spell, such as `库存`, `check-stock` and a field in
/// backticks, are replaced by placeholders.
///
/// So are the numbers that the parser would round or refuse. The first becomes `0.0`, the next `1.0`, and so on.
pub(super) struct Preprocessed {
    pub text: String,
    /// The start of each placeholder for a name. The original text does not contain it.
    prefix: String,
    /// The replaced names, by the number in their placeholders.
    originals: Vec<Arc<str>>,
    /// The replaced numbers, by the values of their placeholders.
    numbers: Vec<String>,
}

impl Preprocessed {
    pub fn new(text: &str, declarations: &Declarations) -> Self {
        let mut prefix = String::from("_n");
        while text.contains(&prefix) {
            prefix.push('n');
        }
        let mut preprocessed =
            Self { text: String::new(), prefix, originals: Vec::new(), numbers: Vec::new() };
        let mut at = 0;
        let mut previous = "";
        while let Some(first) = text[at..].chars().next() {
            let rest = &text[at..];
            let is_field = text[..at].ends_with('.') || text[..at].ends_with(".?");
            let end = if first == '\'' || first == '"' {
                string_end(text, at).unwrap_or(text.len())
            } else if rest.starts_with("//") {
                rest.find('\n').map_or(text.len(), |length| at + length)
            } else if is_field
                && let Some((field, _)) = rest.strip_prefix('`').and_then(|quoted| quoted.split_once('`'))
            {
                preprocessed.push_word(field, true);
                at += field.len() + 2;
                previous = "";
                continue;
            } else if !is_field
                && !text[..at].ends_with(is_identifier_char)
                && let Some(number) = inexact_number(rest)
            {
                preprocessed.text.push_str(&format!("{}.0 ", preprocessed.numbers.len()));
                preprocessed.numbers.push(number.into());
                at += number.len();
                previous = number;
                continue;
            } else if is_identifier_char(first) {
                let parent = Some(previous)
                    .filter(|parent| is_field && text[..at].trim_end_matches(['.', '?']).ends_with(parent));
                previous = &rest[..word_length(rest, parent, declarations)];
                // After a name, a digit begins a field and not a fraction.
                let is_named =
                    parent.is_some_and(|parent| parent.starts_with(|first: char| !first.is_ascii_digit()));
                let is_keyword = matches!(previous, "in" | "true" | "false" | "null");
                preprocessed
                    .push_word(previous, (is_field && is_keyword) || (is_named && first.is_ascii_digit()));
                at += previous.len();
                continue;
            } else {
                at + first.len_utf8()
            };
            preprocessed.text.push_str(&text[at..end]);
            at = end;
        }
        preprocessed
    }

    /// The name that `word` is a placeholder for, or else `word` itself.
    pub fn original(&self, word: &str) -> Arc<str> {
        let index = word.strip_prefix(&self.prefix).and_then(|index| index.parse::<usize>().ok());
        index.and_then(|index| self.originals.get(index).cloned()).unwrap_or_else(|| word.into())
    }

    /// The text of the number that was replaced, with any minus sign that the parser has put on its placeholder.
    pub fn original_number(&self, placeholder: f64) -> String {
        let sign = if placeholder.is_sign_negative() { "-" } else { "" };
        self.numbers
            .get(placeholder.abs() as usize)
            .map(|number| format!("{sign}{number}"))
            .unwrap_or_default()
    }

    /// The parser's message, with the original text in place of any placeholder that it quotes.
    pub fn restore(&self, message: &str) -> String {
        let restore = |quoted: &str| match quoted.strip_suffix(".0").and_then(|index| index.parse().ok()) {
            Some(placeholder) => self.original_number(placeholder),
            None => self.original(quoted).to_string(),
        };
        message.split('\'').map(restore).collect::<Vec<_>>().join("'")
    }

    fn push_word(&mut self, word: &str, would_be_misread: bool) {
        if word.is_ascii() && !word.contains('-') && !would_be_misread {
            self.text.push_str(word);
            return;
        }
        self.text.push_str(&format!("{}{}", self.prefix, self.originals.len()));
        self.originals.push(word.into());
    }
}

/// The number at the start of `text`, if it has a point or an exponent, or is too large for the parser's integers.
fn inexact_number(text: &str) -> Option<&str> {
    let whole = after_digits(text).unwrap_or(text);
    let fraction = whole.strip_prefix('.').and_then(after_digits).unwrap_or(whole);
    if fraction.len() == text.len() {
        return None;
    }
    let exponent =
        fraction.strip_prefix(['e', 'E']).map(|rest| rest.strip_prefix(['+', '-']).unwrap_or(rest));
    let rest = exponent.and_then(after_digits).unwrap_or(fraction);
    let number = &text[..text.len() - rest.len()];
    let is_uint = rest.len() == whole.len() && rest.starts_with(['u', 'U']);
    (number.parse::<i64>().is_err() && !is_uint).then_some(number)
}

/// The rest of `text` after its leading digits, or `None` if it has none.
fn after_digits(text: &str) -> Option<&str> {
    Some(text.trim_start_matches(|next: char| next.is_ascii_digit())).filter(|rest| rest.len() < text.len())
}

/// Whether a character can be part of a name, in any script.
pub fn is_identifier_char(character: char) -> bool {
    // Combining marks, which many scripts need, are not alphanumeric.
    character.is_alphanumeric() || character == '_' || ('\u{300}'..='\u{36f}').contains(&character)
}

/// The length of the identifier at the start of `text`. A hyphen is a minus sign, unless it is in the name of a step,
/// an input, a header or a link's relation.
fn word_length(text: &str, parent: Option<&str>, declarations: &Declarations) -> usize {
    let plain = text.find(|character| !is_identifier_char(character)).unwrap_or(text.len());
    let is_known = |word: &str| match parent {
        Some("steps" | "info") => declarations.steps.contains_key(word),
        Some("input") => declarations.inputs.contains(word),
        _ => false,
    };
    if !matches!(parent, Some("steps" | "info" | "input" | "headers" | "links")) {
        return plain;
    }
    let hyphenated =
        text.find(|character| !is_identifier_char(character) && character != '-').unwrap_or(text.len());
    let hyphenated = text[..hyphenated].trim_end_matches('-');
    let ends = hyphenated.match_indices('-').map(|(end, _)| end).chain([hyphenated.len()]);
    ends.rev().find(|&end| is_known(&text[..end])).unwrap_or(hyphenated.len())
}
