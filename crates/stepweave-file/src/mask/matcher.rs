//! Finds the spellings of secrets in a text.

use std::ops::Range;

use indexmap::IndexMap;
use stepweave_expr::{checkpoint, checkpoint_bytes};

/// A list of texts to search for, each with a `T` that says what to do with it.
#[derive(Debug, Clone, Default)]
pub(super) struct Matcher<T = ()> {
    patterns: IndexMap<String, T>,
}

pub(super) struct Match<'a, T> {
    pub range: Range<usize>,
    pub data: &'a T,
}

impl Matcher {
    pub fn add_all(&mut self, other: &Self) {
        self.patterns.extend(other.patterns.clone());
    }
}

impl<T> Matcher<T> {
    /// Adds a pattern, unless it is there already. Most secrets are the same in several spellings.
    pub fn add(&mut self, pattern: String, data: T) {
        self.patterns.entry(pattern).or_insert(data);
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn longest_pattern(&self) -> usize {
        self.patterns.keys().map(String::len).max().unwrap_or(0)
    }

    /// The occurrences of every pattern, in no particular order. Those of different patterns may overlap.
    pub fn find_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.patterns.keys().flat_map(|pattern| occurrences(pattern, text, 0..text.len()))
    }

    /// Occurrences that do not overlap, in the order of the text. A pattern that was added earlier takes precedence.
    pub fn find_disjoint(&self, text: &str) -> Vec<Match<'_, T>> {
        let mut matches: Vec<Match<'_, T>> = Vec::new();
        for (pattern, data) in &self.patterns {
            checkpoint_bytes(text.len());
            if !text.contains(pattern) {
                continue;
            }
            let matches_in = |gap| occurrences(pattern, text, gap).map(|range| Match { range, data });
            let mut gap_start = 0;
            for earlier in std::mem::take(&mut matches) {
                matches.extend(matches_in(gap_start..earlier.range.start));
                gap_start = earlier.range.end;
                matches.push(earlier);
            }
            matches.extend(matches_in(gap_start..text.len()));
        }
        matches
    }
}

/// Where `pattern` occurs in the part of `text` that is `within`.
fn occurrences<'a>(
    pattern: &'a str,
    text: &'a str,
    within: Range<usize>,
) -> impl Iterator<Item = Range<usize>> + 'a {
    checkpoint(2 + within.len() / 32);
    let offset = within.start;
    text[within].match_indices(pattern).map(move |(at, _)| offset + at..offset + at + pattern.len())
}

/// Bytes as a text to search, with the same offsets: each byte that is not UTF-8 becomes a NUL, which no secret has.
pub(super) fn searchable(bytes: &[u8]) -> String {
    checkpoint_bytes(bytes.len());
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '\0'));
    }
    text
}
