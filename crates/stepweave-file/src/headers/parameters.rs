//! The `; name=value` parameters that follow a media type or a link.

/// Splits text at its first `separator` that is outside double quotes.
pub(super) fn split_unquoted(text: &str, separator: u8) -> (&str, &str) {
    let mut bytes = text.bytes().enumerate();
    let mut is_quoted = false;
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' if is_quoted => drop(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            _ if byte == separator && !is_quoted => return (&text[..at], &text[at + 1..]),
            _ => {}
        }
    }
    (text, "")
}

/// Each parameter as it is written, without the spaces around it.
pub(super) fn parameters(mut text: &str) -> impl Iterator<Item = &str> {
    let all = std::iter::from_fn(move || {
        let (first, rest) =
            Some(text).filter(|text| !text.is_empty()).map(|text| split_unquoted(text, b';'))?;
        text = rest;
        Some(first.trim())
    });
    all.filter(|parameter| !parameter.is_empty())
}

/// The value of the first parameter with this name, without its quotes.
pub(super) fn parameter<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = parameters(text).filter_map(|parameter| parameter.split_once('='));
    let (_, value) = pairs.find(|(key, _)| key.trim_end().eq_ignore_ascii_case(name))?;
    Some(value.trim_start().trim_matches(['"', '\'']))
}
