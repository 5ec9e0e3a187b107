//! A file's text, and how spans map to its lines.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use stepweave_expr::{Span, format_size, is_identifier_char};

/// The text of a file, in which every line break is `\n`.
///
/// A flow file may include one other file, that of its services. The spans of the included file begin past the end of
/// the flow's own text, so a span alone says which file it is in.
#[derive(Debug)]
pub(crate) struct Source {
    pub path: PathBuf,
    pub text: String,
    line_starts: Vec<usize>,
    included: OnceLock<Arc<Source>>,
}

impl Source {
    pub fn new(path: &Path, text: &str) -> Self {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path: path.to_owned(), text, line_starts, included: OnceLock::new() }
    }

    pub fn read(path: &Path, max_size: usize) -> Result<Self, ReadError> {
        Ok(Self::new(path, &read_text(File::open(path)?, max_size, "file-size")?))
    }

    /// Includes `other`, and gives the offset by which its spans must be shifted.
    pub fn include(&self, other: Arc<Self>) -> usize {
        self.included.get_or_init(|| other);
        self.included_offset()
    }

    pub fn included(&self) -> Option<&Arc<Self>> {
        self.included.get()
    }

    /// If `span` is in the included file, gives that file and the span within it.
    pub fn in_included(&self, span: Span) -> Option<(&Arc<Self>, Span)> {
        let offset = self.included_offset();
        let start = span.start.checked_sub(offset)?;
        Some((self.included()?, Span { start, end: span.end.saturating_sub(offset) }))
    }

    fn included_offset(&self) -> usize {
        self.text.len() + 1
    }

    fn text_at(&self, span: Span) -> Option<&str> {
        match self.in_included(span) {
            Some((included, span)) => included.text_at(span),
            None => self.text.get(span.start..span.end),
        }
    }

    /// The number of the line that holds a byte offset, counting from 1.
    pub fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    /// The byte range of a line, without its line break.
    pub fn line_range(&self, line: usize) -> Range<usize> {
        self.line_starts[line - 1]..self.line_starts.get(line).map_or(self.text.len(), |next| next - 1)
    }

    pub fn line(&self, line: usize) -> &str {
        &self.text[self.line_range(line)]
    }

    /// The span of `part` within `span`. If YAML's quoting or folding has changed its text, this gives all of `span`.
    pub fn narrow(&self, span: Span, part: &str) -> Span {
        let found = self.text_at(span).and_then(|text| text.find(part));
        found.map_or(span, |at| Span { start: span.start + at, end: span.start + at + part.len() })
    }

    /// Like [`narrow`](Self::narrow), but skips longer words that contain `word`.
    pub fn narrow_to_word(&self, span: Span, word: &str) -> Span {
        let text = self.text_at(span).unwrap_or_default();
        let stands_alone = |&at: &usize| {
            !text[..at].ends_with(is_identifier_char)
                && !text[at + word.len()..].starts_with(is_identifier_char)
        };
        let found = text.match_indices(word).map(|(at, _)| at).find(stands_alone);
        found.map_or(span, |at| Span { start: span.start + at, end: span.start + at + word.len() })
    }

    /// How a message names the location of a span, such as `order.yaml:17`.
    pub fn location(&self, span: Span) -> String {
        if let Some((included, span)) = self.in_included(span) {
            return included.location(span);
        }
        let name = self.path.file_name().unwrap_or_default().display();
        format!("{name}:{}", self.line_of(span.start))
    }
}

/// Why a text cannot be read. The message continues "cannot read FILE: ".
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Opening or reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The text exceeds a limit.
    #[error("it is larger than the {limit} limit of {}", format_size(*max_size))]
    TooLarge {
        /// The name of the limit.
        limit: &'static str,
        /// The limit, in bytes.
        max_size: usize,
    },
    /// The bytes are not text.
    #[error("line {line} is not UTF-8 text; save it as UTF-8")]
    NotUtf8 {
        /// The first line that is not, counting from 1.
        line: usize,
    },
}

/// Reads a text of at most `max_size` bytes, in UTF-8 or in the encoding that its byte-order mark names. `limit` names
/// `max_size` in the error.
///
/// # Errors
///
/// If reading fails, or the bytes are too many or are not text.
pub fn read_text(reader: impl Read, max_size: usize, limit: &'static str) -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    reader.take((max_size as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() > max_size {
        return Err(ReadError::TooLarge { limit, max_size });
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count() + 1;
        return Err(ReadError::NotUtf8 { line });
    }
    Ok(text.into_owned())
}
