//! The little that must be known of an expression's text before it is parsed.

use std::sync::Arc;

use super::Vocabulary;

/// Where the `}` that closes an expression stands in `text`, which follows a `${`.
pub(crate) fn closing_brace(text: &str) -> Option<usize> {
    let (mut at, mut depth) = (0, 0);
    loop {
        at += text[at..].find(['{', '}', '\'', '"'])?;
        match text.as_bytes()[at] {
            b'}' if depth == 0 => return Some(at),
            b'}' => (depth, at) = (depth - 1, at + 1),
            b'{' => (depth, at) = (depth + 1, at + 1),
            _ => at = string_end(text, at)?,
        }
    }
}

/// Just past the string whose opening quote is at `start`.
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

/// An expression in which names that CEL cannot spell, such as `库存` and `check-stock`, have stand-ins.
pub(super) struct Respelt {
    pub text: String,
    prefix: String,
    originals: Vec<Arc<str>>,
}

impl Respelt {
    pub fn new(text: &str, vocabulary: &Vocabulary) -> Self {
        let mut prefix = String::from("_n");
        while text.contains(&prefix) {
            prefix.push('n');
        }
        let mut respelt = Self { text: String::new(), prefix, originals: Vec::new() };
        let (mut at, mut previous) = (0, "");
        while let Some(first) = text[at..].chars().next() {
            let rest = &text[at..];
            let end = if first == '\'' || first == '"' {
                string_end(text, at).unwrap_or(text.len())
            } else if is_word_part(first) {
                let is_field = text[..at].ends_with('.') || text[..at].ends_with(".?");
                let owner = Some(previous)
                    .filter(|owner| is_field && text[..at].trim_end_matches(['.', '?']).ends_with(owner));
                previous = &rest[..word_length(rest, owner, vocabulary)];
                // After a name, a digit begins a field and not a fraction.
                let is_named =
                    owner.is_some_and(|owner| owner.starts_with(|first: char| !first.is_ascii_digit()));
                let is_keyword = matches!(previous, "in" | "true" | "false" | "null");
                respelt.push_word(previous, (is_field && is_keyword) || (is_named && first.is_ascii_digit()));
                at += previous.len();
                continue;
            } else {
                at + first.len_utf8()
            };
            respelt.text.push_str(&text[at..end]);
            at = end;
        }
        respelt
    }

    pub fn original(&self, word: &str) -> Arc<str> {
        let index = word.strip_prefix(&self.prefix).and_then(|index| index.parse::<usize>().ok());
        index.and_then(|index| self.originals.get(index).cloned()).unwrap_or_else(|| word.into())
    }

    fn push_word(&mut self, word: &str, would_be_misread: bool) {
        if word.is_ascii() && !word.contains('-') && !would_be_misread {
            return self.text.push_str(word);
        }
        self.text.push_str(&format!("{}{}", self.prefix, self.originals.len()));
        self.originals.push(word.into());
    }
}

pub(crate) fn is_word_part(character: char) -> bool {
    // Combining marks, which many scripts need, are not alphanumeric.
    character.is_alphanumeric() || character == '_' || ('\u{300}'..='\u{36f}').contains(&character)
}

/// A hyphen is a minus sign, unless it makes the name of a step, an input or a header.
fn word_length(text: &str, owner: Option<&str>, vocabulary: &Vocabulary) -> usize {
    let plain = text.find(|character| !is_word_part(character)).unwrap_or(text.len());
    let is_known = |word: &str| match owner {
        Some("steps" | "info") => vocabulary.steps.contains_key(word),
        Some("input") => vocabulary.inputs.contains(word),
        _ => false,
    };
    if !matches!(owner, Some("steps" | "info" | "input" | "headers")) {
        return plain;
    }
    let hyphenated =
        text.find(|character| !is_word_part(character) && character != '-').unwrap_or(text.len());
    let hyphenated = text[..hyphenated].trim_end_matches('-');
    let ends = hyphenated.match_indices('-').map(|(end, _)| end).chain([hyphenated.len()]);
    ends.rev().find(|&end| is_known(&text[..end])).unwrap_or(hyphenated.len())
}
