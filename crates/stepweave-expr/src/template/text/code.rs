//! The writer for languages that have JSON's literals: JSON Lines, GraphQL and JavaScript.
//!
//! Inside quotes, a value becomes part of that string. Elsewhere it is a literal of its own.

use super::{EscapeError, Writer};
use crate::analysis::Encoding;
use crate::limits::MAX_DEPTH;
use crate::value::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    JsonLines,
    GraphQl,
    JavaScript,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LexerState {
    Code,
    String { quote: char },
    AfterBackslash { quote: char },
    LineComment,
    BlockComment,
}

/// Follows source text far enough to tell what is inside a string.
pub(super) struct Lexer {
    language: Language,
    state: LexerState,
    previous: char,
    /// How many brackets are open.
    depth: usize,
}

impl Lexer {
    pub fn new(language: Language) -> Self {
        Self { language, state: LexerState::Code, previous: ' ', depth: 0 }
    }

    pub fn advance(&mut self, character: char) {
        let is_script = self.language == Language::JavaScript;
        let state = match (self.state, self.previous, character) {
            (LexerState::Code, _, '"') => LexerState::String { quote: '"' },
            (LexerState::Code, _, quote @ ('\'' | '`')) if is_script => LexerState::String { quote },
            (LexerState::Code, '/', '/') if is_script => LexerState::LineComment,
            (LexerState::Code, '/', '*') if is_script => LexerState::BlockComment,
            (LexerState::Code, _, '#') if self.language == Language::GraphQl => LexerState::LineComment,
            (LexerState::String { quote }, _, '\\') => LexerState::AfterBackslash { quote },
            (LexerState::String { quote }, ..) if character == quote => LexerState::Code,
            (LexerState::AfterBackslash { quote }, ..) => LexerState::String { quote },
            (LexerState::LineComment, _, '\n') | (LexerState::BlockComment, '*', '/') => LexerState::Code,
            (state, ..) => state,
        };
        match (state, character) {
            (LexerState::Code, '{' | '[') => self.depth += 1,
            (LexerState::Code, '}' | ']') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        // A character that opens or closes a comment cannot also begin the next delimiter, as the `*` of `/*/` shows.
        self.previous = if state == self.state { character } else { ' ' };
        self.state = state;
    }

    /// The value to write for an encoded text. Where a JSON value goes, the text of `toJson` stands for that value.
    pub fn decoded(&self, encoding: Encoding, text: &Value) -> Value {
        let takes_json = match self.language {
            // A string that is a whole line is read as JSON anyway.
            Language::JsonLines => self.depth > 0,
            Language::JavaScript => true,
            Language::GraphQl => false,
        };
        if encoding == Encoding::Json
            && takes_json
            && self.state == LexerState::Code
            && let Ok(value) = Value::parse_within(&text.to_text(), 4 * MAX_DEPTH)
        {
            return value;
        }
        text.clone()
    }

    /// The value as it must be written at the current position.
    pub fn escape(&mut self, value: &Value) -> Result<String, EscapeError> {
        self.previous = ' ';
        let json = match (self.state, value) {
            (LexerState::AfterBackslash { .. }, _) => {
                return Err(EscapeError::AfterBackslash);
            }
            // A string that stands for a whole line is that line's JSON, as `string(record)` is.
            (LexerState::Code, Value::Text(line))
                if self.language == Language::JsonLines && self.depth == 0 =>
            {
                Value::parse(line).unwrap_or_else(|_| value.clone()).to_string()
            }
            (LexerState::Code, _) => value.to_string(),
            _ => Value::from(&*value.to_text()).to_string(),
        };
        let json = if self.language == Language::JavaScript { escape_punctuation(&json) } else { json };
        Ok(if self.state == LexerState::Code { json } else { json[1..json.len() - 1].to_owned() })
    }
}

/// Escapes the punctuation in JSON's strings. They then cannot end a `<script>`, an attribute or a string in other
/// quotes, and cannot be run as code even where a regular expression has misled the lexer.
fn escape_punctuation(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    let mut in_string = false;
    let unicode_escape = |character: char| format!("\\u{:04x}", u32::from(character));
    let mut characters = json.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => {
                in_string = !in_string;
                escaped.push('"');
            }
            '\\' => match characters.next() {
                Some(mark @ ('"' | '\\' | '/')) => escaped.push_str(&unicode_escape(mark)),
                Some(letter) => escaped.extend(['\\', letter]),
                None => escaped.push('\\'),
            },
            '.' | ',' | '_' | '-' => escaped.push(character),
            '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => escaped.push_str(&unicode_escape(character)),
            _ if in_string && character.is_ascii_punctuation() => {
                escaped.push_str(&unicode_escape(character))
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

pub(super) struct Code {
    text: String,
    lexer: Lexer,
}

impl Code {
    pub fn new(language: Language) -> Self {
        Self { text: String::new(), lexer: Lexer::new(language) }
    }
}

impl Writer for Code {
    fn is_structure(&self, literal: &str) -> bool {
        let opens_call = self.lexer.language != Language::JsonLines && literal.contains('(');
        self.lexer.state == LexerState::Code && (opens_call || literal.contains(['{', '"', '\n']))
    }

    fn structure(&mut self, text: &str) {
        for character in text.chars() {
            self.lexer.advance(character);
        }
        self.text.push_str(text);
    }

    fn data(&mut self, value: &Value) -> Result<(), EscapeError> {
        self.text.push_str(&self.lexer.escape(value)?);
        Ok(())
    }

    fn encoded(&mut self, encoding: Encoding, text: &Value) -> Result<(), EscapeError> {
        self.data(&self.lexer.decoded(encoding, text))
    }

    fn finish(self: Box<Self>) -> String {
        self.text
    }
}
