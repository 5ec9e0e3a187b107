//! Reads the text of a body, a reply's or a request's, in whatever encoding it names.

use std::borrow::Cow;
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use regex::bytes::Regex;
use stepweave_expr::reserve_memory;

use super::{Format, MediaType, xml_encoding};

/// How far into a page a browser looks for its charset.
const HTML_PRESCAN_BYTES: usize = 1024;

/// What kind of value a body becomes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadAs {
    Json,
    Text,
    Bytes,
}

/// Decodes text by its byte-order mark, its type's charset, what it says of itself, or else as UTF-8. The error is the
/// encoding that it should have been in.
pub(crate) fn decode_text<'a>(
    media_type: Option<&MediaType<'_>>,
    body: &'a [u8],
    wanted: Option<ReadAs>,
) -> Result<Cow<'a, str>, &'static Encoding> {
    let labelled = media_type.and_then(|media_type| charset(media_type, body, wanted));
    // Binary data may begin as UTF-16 does, and almost any bytes are valid UTF-16.
    let is_text = wanted.is_some() || labelled.is_some() || media_type.is_some_and(MediaType::is_text);
    let attempt = |encoding: &'static Encoding| {
        let marked = Encoding::for_bom(body).filter(|&(marked, _)| is_text || marked == UTF_8);
        let (encoding, mark_length) = marked.unwrap_or((encoding, 0));
        if encoding != UTF_8 {
            // One byte may become three, in the decoded text and again in its value.
            reserve_memory(5 * body.len());
        }
        encoding.decode_without_bom_handling_and_without_replacement(&body[mark_length..]).ok_or(encoding)
    };
    // A label that could be read as ASCII is not in UTF-16, whatever it says.
    let own_encoding =
        |label: &[u8]| Encoding::for_label_no_replacement(label).map(Encoding::output_encoding);
    let in_xml = xml_encoding(body).and_then(|label| own_encoding(label.as_bytes()));
    attempt(labelled.or(in_xml).unwrap_or(UTF_8)).or_else(|expected| {
        let is_html = media_type.is_some_and(|media_type| media_type.essence == "text/html");
        let in_html = html_charset(body).filter(|_| is_html).and_then(own_encoding);
        let second = if labelled.is_none() && in_xml.is_some() { Some(UTF_8) } else { in_xml.or(in_html) };
        second.and_then(|encoding| attempt(encoding).ok()).ok_or(expected)
    })
}

/// The charset of the `Content-Type`, if it applies.
///
/// JSON is UTF-8 whatever its label says (RFC 8259, sections 8.1 and 11), and many servers add `iso-8859-1` to every
/// type. Only a label that can be no such default is believed: one like GBK, or one on bytes that are not UTF-8.
fn charset(media_type: &MediaType<'_>, body: &[u8], wanted: Option<ReadAs>) -> Option<&'static Encoding> {
    let declared = Encoding::for_label(media_type.charset()?.as_bytes())?;
    let is_mislabelled = declared.is_single_byte()
        && (wanted == Some(ReadAs::Json) || Format::of(&media_type.essence).is_json_or_lines())
        && str::from_utf8(body).is_ok();
    (!is_mislabelled).then_some(declared)
}

fn html_charset(page: &[u8]) -> Option<&[u8]> {
    static META: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)<meta\s[^>]*?charset\s*=\s*["']?([\w.:-]+)"#).expect("the pattern is valid")
    });
    Some(META.captures(&page[..page.len().min(HTML_PRESCAN_BYTES)])?.get(1)?.as_bytes())
}
