//! Reads the escapes in a text, so that a secret is found whichever of its characters are escaped.
//!
//! Each JSON, URL or HTML encoder escapes a different set of characters, so no list of spellings covers them all.

use std::ops::Range;

use stepweave_expr::checkpoint;

/// The length of the longest escape that is read, `&#x10FFFF;`.
pub(super) const LONGEST_ESCAPE: usize = 10;

/// A text in which the escapes of JSON, URLs and HTML have been replaced by their characters.
pub(super) struct Unescaped {
    pub text: String,
    escape_ends: Vec<Offsets>,
}

/// One position, as an offset in each of the two texts.
struct Offsets {
    unescaped: usize,
    original: usize,
}

impl Unescaped {
    /// Returns `None` if the text has no escapes.
    pub fn new(original: &str) -> Option<Self> {
        checkpoint(original.len() / 16);
        let mut text = String::new();
        let mut escape_ends = Vec::new();
        let mut copied = 0;
        for (at, _) in original.match_indices(['\\', '%', '&']) {
            checkpoint(1);
            let Some((character, length)) = read_escape(&original[at..]) else { continue };
            text.push_str(&original[copied..at]);
            text.push(character);
            copied = at + length;
            escape_ends.push(Offsets { unescaped: text.len(), original: copied });
        }
        if escape_ends.is_empty() {
            return None;
        }
        text.push_str(&original[copied..]);
        Some(Self { text, escape_ends })
    }

    /// Converts a range of the unescaped text to one of the original.
    pub fn original_range(&self, range: Range<usize>) -> Range<usize> {
        self.original_offset(range.start)..self.original_offset(range.end)
    }

    fn original_offset(&self, offset: usize) -> usize {
        let escapes_before = self.escape_ends.partition_point(|end| end.unescaped <= offset);
        match self.escape_ends[..escapes_before].last() {
            Some(end) => end.original + (offset - end.unescaped),
            None => offset,
        }
    }
}

/// Reads the escape at the start of `text`, and returns its character and its length.
fn read_escape(text: &str) -> Option<(char, usize)> {
    let from_code = |digits: &str, radix| char::from_u32(u32::from_str_radix(digits, radix).ok()?);
    if let Some(rest) = text.strip_prefix("\\u") {
        return Some((from_code(rest.get(..4)?, 16)?, 6));
    }
    if let Some(rest) = text.strip_prefix('%') {
        return Some((from_code(rest.get(..2)?, 16).filter(char::is_ascii)?, 3));
    }
    let (name, _) = text[..text.floor_char_boundary(LONGEST_ESCAPE)].strip_prefix('&')?.split_once(';')?;
    let character = match name {
        "amp" => '&',
        "lt" => '<',
        "gt" => '>',
        "quot" => '"',
        "apos" => '\'',
        _ if let Some(digits) = name.strip_prefix("#x") => from_code(digits, 16)?,
        _ => from_code(name.strip_prefix('#')?, 10)?,
    };
    Some((character, name.len() + 2))
}
