//! The writer for XML and HTML. It tokenizes the file's own markup, because text, attributes, comments and scripts each
//! need a different escaping.

use url::Url;

use super::code::{Language, Lexer};
use super::{EscapeError, Writer};
use crate::analysis::Encoding;
use crate::escape::escape_markup_with;
use crate::value::Value;

/// The attributes whose URL a browser would run, if it were a script.
const LINKS: &[&str] = &["href", "src", "action", "formaction", "data"];

/// A kind of markup.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// XML that a program reads.
    Xml,
    /// XML whose scripts a browser runs: XHTML and SVG.
    Xhtml,
    /// HTML.
    Html,
}

/// Whether text holds a tag, or the start of one. `a < b` and `Ann <ann@example.com>` do not.
pub fn has_tag(text: &str) -> bool {
    text.split('<').skip(1).any(|rest| {
        let after_name = rest.trim_start_matches(is_name_part).chars().next();
        rest.starts_with(['/', '!', '?'])
            || (rest.starts_with(|first: char| first.is_alphabetic() || first == '_')
                && after_name.is_none_or(|next| next.is_whitespace() || matches!(next, '>' | '/')))
    })
}

fn is_name_part(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-' | '.' | ':')
}

/// Where in the markup the text so far ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Text,
    TagName,
    /// Between attributes.
    Tag,
    AttributeName,
    BeforeValue,
    Value {
        quote: Option<char>,
    },
    Comment,
    /// A CDATA section. If the file writes tags in it, it carries a document of its own, as in many SOAP calls.
    Cdata {
        has_tags: bool,
    },
    Script,
    Style,
}

pub(super) struct Markup {
    dialect: Dialect,
    text: String,
    position: Position,
    /// The name of the latest tag, in lower case.
    tag: String,
    /// The name of the latest attribute, in lower case.
    attribute: String,
    /// The latest attribute's value so far, as a parser will read it.
    value: String,
    /// Follows the code in a `<script>`, or in an attribute such as `onclick`.
    script: Lexer,
}

impl Markup {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            text: String::new(),
            position: Position::Text,
            tag: String::new(),
            attribute: String::new(),
            value: String::new(),
            script: Lexer::new(Language::JavaScript),
        }
    }

    fn is_xml(&self) -> bool {
        self.dialect != Dialect::Html
    }

    fn is_for_browsers(&self) -> bool {
        self.dialect != Dialect::Xml
    }

    /// The position after a character of structure, which has already been appended to `text`.
    fn next_position(&mut self, character: char) -> Position {
        let is_blank = character.is_ascii_whitespace();
        match self.position {
            Position::Text | Position::TagName if character == '<' => {
                self.tag.clear();
                Position::TagName
            }
            Position::Comment if self.text.ends_with("-->") => Position::Text,
            Position::Cdata { .. } if self.text.ends_with("]]>") => Position::Text,
            Position::Script | Position::Style if self.ends_with_closing_tag() => {
                self.tag.insert(0, '/');
                Position::TagName
            }
            Position::Script => {
                self.script.advance(character);
                Position::Script
            }
            position @ (Position::Text | Position::Comment | Position::Cdata { .. } | Position::Style) => {
                position
            }
            Position::Value { quote: Some(quote) } if character == quote => Position::Tag,
            Position::Value { quote: Some(quote) } => self.add_to_value(character, Some(quote)),
            _ if character == '>' => self.end_tag(),
            Position::TagName => self.add_to_tag_name(character),
            Position::Value { quote: None } if is_blank => Position::Tag,
            Position::BeforeValue if is_blank => Position::BeforeValue,
            Position::BeforeValue if matches!(character, '"' | '\'') => {
                Position::Value { quote: Some(character) }
            }
            Position::BeforeValue | Position::Value { quote: None } => self.add_to_value(character, None),
            Position::Tag | Position::AttributeName if character == '=' => {
                self.value.clear();
                self.script = Lexer::new(Language::JavaScript);
                Position::BeforeValue
            }
            Position::Tag | Position::AttributeName if is_blank || character == '/' => Position::Tag,
            Position::Tag | Position::AttributeName => {
                if self.position == Position::Tag {
                    self.attribute.clear();
                }
                self.attribute.push(character.to_ascii_lowercase());
                Position::AttributeName
            }
        }
    }

    fn add_to_tag_name(&mut self, character: char) -> Position {
        if self.tag.is_empty() {
            if !character.is_alphabetic() && !matches!(character, '/' | '!' | '?' | '_' | ':') {
                return Position::Text;
            }
        } else if character.is_ascii_whitespace() || character == '/' {
            return Position::Tag;
        }
        self.tag.push(character.to_ascii_lowercase());
        match self.tag.as_str() {
            "!--" => Position::Comment,
            "![cdata[" if self.is_xml() => Position::Cdata { has_tags: false },
            _ => Position::TagName,
        }
    }

    fn add_to_value(&mut self, character: char, quote: Option<char>) -> Position {
        self.value.push(character);
        self.script.advance(character);
        Position::Value { quote }
    }

    fn end_tag(&mut self) -> Position {
        let is_empty = self.is_xml() && self.text.ends_with("/>");
        if !self.is_for_browsers() || is_empty || self.tag.starts_with('/') {
            return Position::Text;
        }
        self.script = Lexer::new(Language::JavaScript);
        match local_name(&self.tag) {
            "script" => Position::Script,
            "style" => Position::Style,
            _ => Position::Text,
        }
    }

    fn ends_with_closing_tag(&self) -> bool {
        let start = self.text.len().saturating_sub(self.tag.len());
        let (before, name) = self.text.as_bytes().split_at(start);
        before.ends_with(b"</") && name.eq_ignore_ascii_case(self.tag.as_bytes())
    }

    /// Appends a value where a tag's or an attribute's name goes. A name cannot be escaped, and for a browser even a
    /// well-formed one such as `onload` is code.
    fn name(&mut self, text: &str) -> Result<(), EscapeError> {
        if self.is_for_browsers() && !text.chars().all(|character| character.is_ascii_digit()) {
            return Err(EscapeError::NotANumberInTag);
        } else if !text.chars().all(is_name_part) {
            return Err(EscapeError::NotANameInTag);
        }
        self.structure(text);
        Ok(())
    }

    fn attribute_value(&mut self, value: &Value, quote: Option<char>) -> Result<(), EscapeError> {
        let mut text = value.to_text();
        if self.is_for_browsers() {
            match local_name(&self.attribute) {
                name @ ("style" | "srcdoc") => check_plain(&text, &format!("the attribute `{name}`"))?,
                name if name.starts_with("on") => text = self.script.escape(value)?.into(),
                name if LINKS.contains(&name) => {
                    self.value.push_str(&text);
                    if Url::parse(&self.value).is_ok_and(|url| url.scheme() == "javascript") {
                        return Err(EscapeError::ScriptUrl { attribute: name.into() });
                    }
                }
                _ => {}
            }
        }
        if self.position == Position::BeforeValue && text.is_empty() {
            // The next attribute would be taken for the value.
            self.structure("\"\"");
            return Ok(());
        }
        // XML reads a tab or a line break in an attribute as a space.
        let escaped = escape_markup_with(&text, |character| match character {
            '\t' | '\n' | '\r' | '\x0c' => true,
            ' ' | '=' | '`' => quote.is_none(),
            _ => false,
        });
        self.text.push_str(&escaped);
        self.position = Position::Value { quote };
        Ok(())
    }

    /// Appends text to a CDATA section. CDATA has no escapes, so the section is closed and opened again around what it
    /// cannot hold.
    fn cdata(&mut self, text: &str) {
        for character in text.chars() {
            match character {
                '>' if self.text.ends_with("]]") => self.text.push_str("]]><![CDATA[>"),
                '\r' => self.text.push_str("]]>&#13;<![CDATA["),
                _ => self.text.push(character),
            }
        }
        if text.ends_with(']') {
            self.text.push_str("]]><![CDATA[");
        }
    }
}

impl Writer for Markup {
    fn is_structure(&self, literal: &str) -> bool {
        match self.position {
            Position::Text | Position::Cdata { .. } => has_tag(literal),
            Position::TagName | Position::Tag | Position::AttributeName => true,
            // An optional attribute may follow an unquoted value.
            Position::Value { quote: None } => literal.starts_with(' '),
            _ => false,
        }
    }

    fn structure(&mut self, text: &str) {
        for character in text.chars() {
            self.text.push(character);
            self.position = self.next_position(character);
        }
        if let Position::Cdata { has_tags } = &mut self.position {
            *has_tags |= text.rsplit("<![CDATA[").next().is_some_and(has_tag);
        }
    }

    fn data(&mut self, value: &Value) -> Result<(), EscapeError> {
        let text = value.to_text();
        if self.is_xml()
            && let Some(character) = text.chars().find(|&character| !is_xml_character(character))
        {
            return Err(EscapeError::NotXmlCharacter(character));
        }
        // XML reads a carriage return as a line feed.
        let is_xml = self.is_xml();
        let as_text = || escape_markup_with(&text, |character| is_xml && character == '\r');
        match self.position {
            Position::Text => self.text.push_str(&as_text()),
            Position::TagName | Position::Tag | Position::AttributeName => self.name(&text)?,
            Position::BeforeValue => self.attribute_value(value, None)?,
            Position::Value { quote } => self.attribute_value(value, quote)?,
            Position::Comment => {
                // Two hyphens in a row end a comment, also with one that stands beside the value.
                let could_end = text.contains("--") || text.starts_with('-') || text.ends_with('-');
                self.text.push_str(&escape_markup_with(&text, |character| could_end && character == '-'));
            }
            Position::Cdata { has_tags: true } => self.cdata(&as_text()),
            Position::Cdata { has_tags: false } => self.cdata(&text),
            Position::Script => self.text.push_str(&self.script.escape(value)?),
            Position::Style => {
                check_plain(&text, "`<style>`")?;
                self.text.push_str(&text);
            }
        }
        Ok(())
    }

    fn encoded(&mut self, encoding: Encoding, text: &Value) -> Result<(), EscapeError> {
        match self.position {
            Position::Script => self.data(&self.script.decoded(encoding, text)),
            _ => self.data(text),
        }
    }

    fn finish(self: Box<Self>) -> String {
        self.text
    }
}

fn local_name(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

/// Whether a character matches the production `Char` of XML 1.0. Not even a character reference can represent any
/// other.
fn is_xml_character(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

/// Refuses punctuation at a position whose language has no single way of escaping it.
fn check_plain(text: &str, position: &str) -> Result<(), EscapeError> {
    if text.chars().all(|character| character.is_alphanumeric() || " #%.,_-".contains(character)) {
        return Ok(());
    }
    Err(EscapeError::NotPlainText { position: position.into() })
}
