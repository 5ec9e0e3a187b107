//! Writers for text whose values lie between separators: forms, CSV and TSV.

use super::{EscapeError, Writer};
use crate::analysis::Encoding;
use crate::escape::percent_encode;
use crate::value::Value;

#[derive(Default)]
pub(super) struct Form(String);

impl Writer for Form {
    fn is_structure(&self, literal: &str) -> bool {
        literal.contains('=')
    }

    fn structure(&mut self, text: &str) {
        self.0.push_str(text);
    }

    fn data(&mut self, value: &Value) -> Result<(), EscapeError> {
        self.0.extend(percent_encode(&value.to_text()));
        Ok(())
    }

    fn encoded(&mut self, encoding: Encoding, text: &Value) -> Result<(), EscapeError> {
        if encoding != Encoding::Url {
            return self.data(text);
        }
        self.0.push_str(&text.to_text());
        Ok(())
    }

    fn finish(self: Box<Self>) -> String {
        self.0
    }
}

#[derive(Default)]
pub(super) struct Tsv(String);

const TSV_SEPARATORS: [char; 3] = ['\t', '\r', '\n'];

impl Writer for Tsv {
    fn is_structure(&self, literal: &str) -> bool {
        literal.contains(TSV_SEPARATORS)
    }

    fn structure(&mut self, text: &str) {
        self.0.push_str(text);
    }

    fn data(&mut self, value: &Value) -> Result<(), EscapeError> {
        let text = value.to_text();
        if text.contains(TSV_SEPARATORS) {
            return Err(EscapeError::TsvSeparator);
        }
        self.0.push_str(&text);
        Ok(())
    }

    fn finish(self: Box<Self>) -> String {
        self.0
    }
}

/// Quotes a field as RFC 4180 does, if a value in it makes that necessary.
#[derive(Default)]
pub(super) struct Csv {
    text: String,
    /// The first of [`CSV_SEPARATORS`] that the file writes.
    separator: Option<char>,
    field_start: usize,
    in_quotes: bool,
    /// Whether the current field has a value outside the file's own quotes.
    has_bare_value: bool,
}

const CSV_SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

impl Csv {
    fn end_field(&mut self) {
        let needs_quotes = ['"', '\r', '\n', self.separator.unwrap_or(',')];
        if std::mem::take(&mut self.has_bare_value) && self.text[self.field_start..].contains(needs_quotes) {
            let field = self.text.split_off(self.field_start);
            self.text.extend(["\"", &field.replace('"', "\"\""), "\""]);
        }
    }
}

impl Writer for Csv {
    fn is_structure(&self, literal: &str) -> bool {
        let separates = match self.separator {
            Some(separator) => literal.contains(separator),
            None => literal.contains(CSV_SEPARATORS),
        };
        !self.in_quotes && (separates || literal.contains('\n'))
    }

    fn structure(&mut self, text: &str) {
        for character in text.chars() {
            if character == '"' && !self.has_bare_value {
                self.in_quotes = !self.in_quotes;
            } else if !self.in_quotes {
                if CSV_SEPARATORS.contains(&character) {
                    self.separator.get_or_insert(character);
                }
                if matches!(character, '\r' | '\n') || self.separator == Some(character) {
                    self.end_field();
                    self.field_start = self.text.len() + 1;
                }
            }
            self.text.push(character);
        }
    }

    fn data(&mut self, value: &Value) -> Result<(), EscapeError> {
        if self.in_quotes {
            self.text.push_str(&value.to_text().replace('"', "\"\""));
        } else {
            self.text.push_str(&value.to_text());
            self.has_bare_value = true;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> String {
        self.end_field();
        self.text
    }
}
