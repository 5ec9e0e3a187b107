//! Writes text in the charset that its `Content-Type`, or its XML declaration, names.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use regex::bytes::Regex;
use stepweave_expr::EvalError;

use super::{Format, MediaType};

/// The label in a declaration such as `<?xml version="1.0" encoding="GBK"?>`, if the document begins with one.
pub(crate) fn xml_encoding(document: &[u8]) -> Option<&str> {
    static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)^<\?xml\s[^>]*?encoding\s*=\s*["']([\w.:-]+)["']"#).expect("the pattern is valid")
    });
    let document = Some(document.trim_ascii_start()).filter(|start| start.starts_with(b"<?xml"))?;
    str::from_utf8(DECLARATION.captures(document)?.get(1)?.as_bytes()).ok()
}

#[derive(Clone, Copy)]
pub(crate) struct Charset {
    name: &'static str,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Utf8,
    Utf16 {
        is_big_endian: bool,
        has_mark: bool,
    },
    /// One byte for each character up to this one. Browsers, and so `encoding_rs`, take both ASCII and ISO-8859-1 to
    /// mean windows-1252, but backends do not.
    UpTo(char),
    Legacy(&'static Encoding),
}

impl Charset {
    pub const UTF_8: Self = Self { name: "UTF-8", form: Form::Utf8 };

    pub fn for_label(label: &str) -> Result<Self, EvalError> {
        let Some(encoding) = Encoding::for_label_no_replacement(label.as_bytes()) else {
            return Err(EvalError::new(format!(
                "text cannot be written in the unknown charset `{label:.40}`"
            )));
        };
        if encoding == UTF_8 {
            return Ok(Self::UTF_8);
        }
        let label = label.to_ascii_lowercase();
        let (name, form) = if label == "utf-16" {
            ("UTF-16", Form::Utf16 { is_big_endian: true, has_mark: true })
        } else if encoding == UTF_16BE || encoding == UTF_16LE {
            (encoding.name(), Form::Utf16 { is_big_endian: encoding == UTF_16BE, has_mark: false })
        } else if encoding != WINDOWS_1252 || label.contains("1252") {
            (encoding.name(), Form::Legacy(encoding))
        } else if label.contains("ascii") || label.starts_with("ansi") {
            ("US-ASCII", Form::UpTo('\u{7f}'))
        } else {
            ("ISO-8859-1", Form::UpTo('\u{ff}'))
        };
        Ok(Self { name, form })
    }

    /// The charset that a type names, which is UTF-8 by default.
    pub fn of(media_type: Option<&MediaType<'_>>) -> Result<Self, EvalError> {
        media_type.and_then(MediaType::charset).map_or(Ok(Self::UTF_8), Self::for_label)
    }

    pub fn is_utf_8(self) -> bool {
        self.form == Form::Utf8
    }

    /// Fails on a character that the charset lacks, where other encoders put in a `?`.
    pub fn encode(self, text: &str) -> Result<Cow<'_, [u8]>, EvalError> {
        self.try_encode(text).ok_or_else(|| {
            let is_lacking = |character: &char| self.try_encode(character.encode_utf8(&mut [0; 4])).is_none();
            let lacking = u32::from(text.chars().find(is_lacking).unwrap_or_default());
            EvalError::new(format!(
                "the body has the character U+{lacking:04X}, which {} cannot hold",
                self.name
            ))
        })
    }

    fn try_encode(self, text: &str) -> Option<Cow<'_, [u8]>> {
        match self.form {
            Form::Utf8 => Some(text.as_bytes().into()),
            Form::Utf16 { is_big_endian, has_mark } => {
                let units = has_mark.then_some(0xfeff).into_iter().chain(text.encode_utf16());
                Some(
                    units.flat_map(if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes }).collect(),
                )
            }
            Form::UpTo(last) => text
                .chars()
                .map(|character| u8::try_from(character).ok().filter(|_| character <= last))
                .collect(),
            Form::Legacy(encoding) => {
                // Reading it back also finds a character that became another, as `¥` becomes `\` in Shift_JIS.
                let (bytes, ..) = encoding.encode(text);
                let is_exact = encoding.decode_without_bom_handling(&bytes).0 == text;
                is_exact.then_some(bytes)
            }
        }
    }

    fn is_single_byte(self) -> bool {
        match self.form {
            Form::UpTo(_) => true,
            Form::Legacy(encoding) => encoding.is_single_byte(),
            Form::Utf8 | Form::Utf16 { .. } => false,
        }
    }
}

/// The bytes of a text body that has this type.
pub(crate) fn encode_text(text: String, media_type: &MediaType<'_>) -> Result<Vec<u8>, EvalError> {
    let Some(label) = media_type.charset().or_else(|| xml_encoding(text.as_bytes())) else {
        return Ok(text.into());
    };
    let charset = Charset::for_label(label)?;
    if charset.is_utf_8() {
        return Ok(text.into());
    }
    let is_json = Format::of(&media_type.essence).is_json_or_lines();
    // Some backends read JSON as its label says and others as UTF-8. Escapes mean the same to both.
    if is_json && (charset.is_single_byte() || charset.try_encode(&text).is_none()) {
        return Ok(charset.encode(&json_in_ascii(&text))?.into_owned());
    }
    Ok(charset.encode(&text)?.into_owned())
}

fn json_in_ascii(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}").expect("a string can always be written to"),
        }
    }
    ascii
}
