//! Reads the `Content-Disposition` of a part of a multipart form.

use std::borrow::Cow;

use encoding_rs::{Encoding, WINDOWS_1252};
use http::HeaderMap;
use http::header::CONTENT_DISPOSITION;
use percent_encoding::percent_decode_str;

use super::parameters::parameters;

#[derive(Default)]
pub(crate) struct Disposition {
    pub name: Option<String>,
    pub filename: Option<String>,
}

impl Disposition {
    pub fn of(headers: &HeaderMap) -> Self {
        let Some(value) = headers.get(CONTENT_DISPOSITION) else { return Self::default() };
        let text = utf_8_or_latin_1(value.as_bytes());
        Self { name: text_parameter(&text, "name"), filename: text_parameter(&text, "filename") }
    }
}

/// The value of `name*`, which says what its encoding is (RFC 8187), or else of `name`.
fn text_parameter(text: &str, name: &str) -> Option<String> {
    let find = |name: &str| {
        let mut pairs = parameters(text).filter_map(|parameter| parameter.split_once('='));
        let (_, value) = pairs.find(|(key, _)| key.trim_end().eq_ignore_ascii_case(name))?;
        Some(unquote(value.trim_start()))
    };
    find(&format!("{name}*")).map(|value| decode_extended(&value)).or_else(|| find(name))
}

/// Only a quote and a backslash count as escaped, because browsers send the backslashes of a name as they are.
fn unquote(value: &str) -> String {
    let Some(quoted) = value.strip_prefix('"') else { return value.into() };
    let mut characters = quoted.strip_suffix('"').unwrap_or(quoted).chars().peekable();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        let escaped = characters.next_if(|next| character == '\\' && matches!(next, '"' | '\\'));
        text.push(escaped.unwrap_or(character));
    }
    text
}

/// Decodes `charset'language'text`.
fn decode_extended(value: &str) -> String {
    let (charset, encoded) = match Vec::from_iter(value.splitn(3, '\''))[..] {
        [charset, _, encoded] => (charset, encoded),
        _ => ("", value),
    };
    let bytes = Vec::from_iter(percent_decode_str(encoded));
    match Encoding::for_label_no_replacement(charset.as_bytes()) {
        Some(encoding) => encoding.decode_without_bom_handling(&bytes).0.into_owned(),
        None => utf_8_or_latin_1(&bytes).into_owned(),
    }
}

fn utf_8_or_latin_1(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}
