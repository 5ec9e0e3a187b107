//! Replaces secrets with `***` in the texts and values that people read.

use std::ops::Range;

use percent_encoding::percent_decode_str;
use stepweave_expr::{Value, checkpoint};
use url::{Position, Url};

use super::credentials::{is_ordinary_word, passwords_in};
use super::matcher::{Matcher, searchable};
use super::spelling::{BASE64_DIGITS, Spelling};
use super::unescape::{LONGEST_ESCAPE, Unescaped};

pub(crate) const MASK: &str = "***";

/// A secret of this many bytes is *distinct*: it is masked wherever it occurs. A shorter one, such as `5` or `eu`, is
/// also part of other words, and is masked only where it stands alone.
const SHORTEST_DISTINCT: usize = 6;

/// A set of secrets to mask.
#[derive(Debug, Clone, Default)]
pub(crate) struct Masker {
    secrets: Matcher,
    in_base64: Matcher,
    /// The origins of the URLs in `env`. They are left readable, since they tell an operator which backend failed.
    origins: Matcher,
}

impl Masker {
    /// Adds a secret and its long words: a backend may echo the token of `Bearer token`, or one cookie of several.
    pub fn add(&mut self, secret: &str) {
        for word in secret.split([' ', ';', ',', '=', '\n']) {
            if word.len() > SHORTEST_DISTINCT {
                self.add_spellings(word);
            }
        }
        self.add_spellings(secret.trim());
    }

    /// Adds a token that is masked in data too, where a word of it or a short one would be found by chance.
    pub fn add_token(&mut self, token: &str) {
        if token.len() >= SHORTEST_DISTINCT && !is_ordinary_word(token) {
            self.add_spellings(token);
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        self.secrets.add_all(&other.secrets);
        self.in_base64.add_all(&other.in_base64);
    }

    fn add_spellings(&mut self, secret: &str) {
        if secret.is_empty() {
            return;
        }
        for spelling in Spelling::MASKED {
            self.secrets.add(spelling.spell(secret), ());
        }
        if secret.len() >= SHORTEST_DISTINCT {
            for spelling in Spelling::MASKED_IF_DISTINCT {
                self.secrets.add(spelling.spell(secret), ());
            }
            for spelling in Spelling::BASE64 {
                self.in_base64.add(spelling.spell(secret), ());
            }
        }
    }

    /// Adds the value of a variable. Of a web URL, every part but the origin is secret.
    pub(super) fn add_env(&mut self, value: &str) {
        self.add_passwords_in(value);
        match Url::parse(value) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => self.add_url(&url),
            _ => self.add(value),
        }
    }

    pub(super) fn add_passwords_in(&mut self, value: &str) {
        for password in passwords_in(value) {
            self.add_url_part(password);
        }
    }

    fn add_url(&mut self, url: &Url) {
        self.origins.add(url.origin().ascii_serialization(), ());
        self.add_url_part(url[Position::BeforePath..].trim_matches('/'));
        self.add_url_part(url.username());
        self.add_url_part(url.password().unwrap_or_default());
        for segment in url.path().split('/') {
            if segment.len() >= 2 * SHORTEST_DISTINCT {
                self.add_url_part(segment);
            }
        }
        for pair in url.query().unwrap_or_default().split('&') {
            self.add_url_part(pair.rsplit_once('=').map_or(pair, |(_, value)| value));
        }
    }

    /// Adds a part of a URL as it is written, and as a backend reads it.
    fn add_url_part(&mut self, part: &str) {
        self.add(part);
        self.add(&percent_decode_str(part).decode_utf8_lossy());
    }

    /// Masks every secret in a text.
    pub fn mask(&self, text: &str) -> String {
        self.mask_and_truncate(text, text.len())
    }

    /// Masks the first `limit` bytes of a text, and ends it with `…` if there is more.
    ///
    /// A secret that begins before the limit is masked whole. Cutting the text first would leave its start readable.
    pub fn mask_and_truncate(&self, text: &str, limit: usize) -> String {
        let end = text.floor_char_boundary(limit);
        let longest = self.secrets.longest_pattern() * LONGEST_ESCAPE;
        let mut found = self.find(&text[..text.ceil_char_boundary(end + longest + 1)]);
        found.retain(|range| range.start < end);
        found.sort_by_key(|range| range.start);
        let mut masked = String::new();
        let mut copied = 0;
        for range in found {
            // Secrets that overlap share one mask.
            if range.start >= copied {
                masked.push_str(&text[copied..range.start]);
                masked.push_str(MASK);
            }
            copied = copied.max(range.end);
        }
        masked.push_str(&text[copied.min(end)..end]);
        if copied.max(end) < text.len() {
            masked.push('…');
        }
        masked
    }

    /// Masks every secret in a value's strings and bytes, and every distinct one in its keys and numbers. A short secret
    /// is in a key or a number by chance, and masking it there would change the value's shape.
    pub fn mask_value(&self, value: &Value) -> Value {
        if self.secrets.is_empty() {
            return value.clone();
        }
        checkpoint(4);
        let text = value.to_text();
        let masked = match value {
            Value::Int(_) | Value::Decimal(_) if self.has_distinct_secret(&text) => self.mask(&text).into(),
            Value::Text(_) => self.mask(&text).into(),
            Value::Bytes(bytes) => self.mask_bytes(bytes),
            // Without JSON escapes or bytes, a secret in any part of a list or object is in the text of the whole.
            _ if !value.has_bytes() && !text.contains('\\') && self.find(&text).is_empty() => {
                return value.clone();
            }
            Value::List(items) => Value::list(items.iter().map(|item| self.mask_value(item))),
            Value::Object(fields) => Value::object(fields.iter().map(|(key, field)| {
                let key = if self.has_distinct_secret(key) { self.mask(key).into() } else { key.clone() };
                (key, self.mask_value(field))
            })),
            _ => return value.clone(),
        };
        // A value that holds no secret keeps the text that it came with.
        if masked == *value { value.clone() } else { masked }
    }

    fn mask_bytes(&self, bytes: &[u8]) -> Value {
        let mut found = self.find(&searchable(bytes));
        found.sort_by_key(|range| range.start);
        let mut masked = Vec::with_capacity(bytes.len());
        let mut copied = 0;
        for range in found {
            if range.start >= copied {
                masked.extend_from_slice(&bytes[copied..range.start]);
                masked.extend_from_slice(MASK.as_bytes());
            }
            copied = copied.max(range.end);
        }
        masked.extend_from_slice(&bytes[copied..]);
        let masked = Value::bytes(masked);
        // Bytes are shown as base64, which is how a variable may hold a binary key.
        let shown = masked.to_text();
        if self.has_distinct_secret(&shown) { self.mask(&shown).into() } else { masked }
    }

    pub fn finds_any(&self, text: &str) -> bool {
        !self.find(text).is_empty()
    }

    fn has_distinct_secret(&self, text: &str) -> bool {
        self.find(text).iter().any(|range| range.len() >= SHORTEST_DISTINCT)
    }

    /// Finds the secrets in a text, both as it is and with its escapes read.
    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = self.find_spellings(text);
        if let Some(unescaped) = Unescaped::new(text) {
            for range in self.find_spellings(&unescaped.text) {
                found.push(unescaped.original_range(range));
            }
        }
        found
    }

    fn find_spellings(&self, text: &str) -> Vec<Range<usize>> {
        let mut origins: Vec<_> = self.origins.find_all(text).collect();
        origins.sort_by_key(|origin| (origin.start, origin.end));
        let is_in_origin = |range: &Range<usize>| {
            let origins_before = origins.partition_point(|origin| origin.start <= range.start);
            origins[..origins_before].last().is_some_and(|origin| range.end <= origin.end)
        };
        let is_in_word = |range: &Range<usize>| {
            text[..range.start].ends_with(char::is_alphanumeric)
                || text[range.end..].starts_with(char::is_alphanumeric)
        };
        let mut found: Vec<_> = self.secrets.find_all(text).collect();
        found
            .retain(|range| !is_in_origin(range) && (range.len() >= SHORTEST_DISTINCT || !is_in_word(range)));
        found.extend(self.in_base64.find_all(text).map(|range| with_adjacent_digits(text, range)));
        found
    }
}

/// Widens a match in base64 by the digit on each side, since those hold the secret's first and last bits.
fn with_adjacent_digits(text: &str, mut range: Range<usize>) -> Range<usize> {
    let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(|byte| BASE64_DIGITS.contains(byte));
    if range.start > 0 && is_digit(range.start - 1) {
        range.start -= 1;
    }
    if is_digit(range.end) {
        range.end += 1;
    }
    range
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(env: &[&str], text: &str, limit: usize) -> String {
        let mut masker = Masker::default();
        env.iter().for_each(|value| masker.add_env(value));
        masker.mask_and_truncate(text, limit)
    }

    #[test]
    fn a_secret_is_masked_however_it_is_spelt() {
        let echoed = r#"a/b "c" a\/b \"c\" a%2Fb%20%22c%22 a%2Fb+%22c%22"#;
        assert_eq!(mask(&[r#"a/b "c""#], echoed, 100), "*** *** *** ***");
    }

    #[test]
    fn a_secret_is_masked_whichever_of_its_characters_are_escaped() {
        let echoed = r"é\u0026b/cd! \u00e9&b%2fcd! é&amp;b&#x2F;cd&#33; 100% &c; \u12";
        assert_eq!(mask(&["é&b/cd!"], echoed, 100), r"*** *** *** 100% &c; \u12");
    }

    #[test]
    fn a_secret_that_looks_escaped_is_masked_in_every_spelling_that_is_stored() {
        let secret = "a&b%41/c";
        for spelling in Spelling::STORED {
            assert_eq!(mask(&[secret], &spelling.spell(secret), 100), "***", "{spelling:?}");
        }
    }

    #[test]
    fn a_secret_is_masked_wherever_it_begins_in_base64() {
        // Of `sesame`, `:sesame` and `a:sesame`.
        assert_eq!(mask(&["sesame"], "c2VzYW1l OnNlc2FtZQ== YTpzZXNhbWU=", 100), "*** O***== YT***=");
    }

    #[test]
    fn a_value_keeps_its_shape_and_its_digits() {
        let mut masker = Masker::default();
        ["5", "12345678", "sesame"].into_iter().for_each(|value| masker.add_env(value));
        let body = r#"{"left":5,"price":[1.10],"pin":12345678,"sesame":["bad \u0073esame",null]}"#;
        assert_eq!(
            masker.mask_value(&Value::parse(body).unwrap()).to_string(),
            r#"{"left":5,"price":[1.10],"pin":"***","***":["bad ***",null]}"#
        );
    }

    #[test]
    fn bytes_are_masked_as_text_is() {
        let mut masker = Masker::default();
        ["1234", "sesame", "//79/Pv6"].into_iter().for_each(|value| masker.add_env(value));
        let value = Value::list([
            Value::bytes(*b"\xffpin 1234\xfe"),
            Value::bytes(*b"\xff\xfe\xfd\xfc\xfb\xfa"),
            Value::bytes(*b"\0open%20sesame"),
        ]);
        let expected = [Value::bytes(*b"\xffpin ***\xfe"), "***".into(), Value::bytes(*b"\0open%20***")];
        assert_eq!(masker.mask_value(&value), Value::list(expected));
    }

    #[test]
    fn a_url_keeps_only_its_origin() {
        let url = "https://ann:hunter22@hooks.test:8443/services/T0123456789AB?sig=0a1b2c3d";
        let echoed = "https://hooks.test:8443/services/T0123456789AB?sig=0a1b2c3d: ann, hunter22, 0a1b2c3d";
        assert_eq!(mask(&[url], echoed, 200), "https://hooks.test:8443/***: ***, ***, ***");
    }

    #[test]
    fn a_short_value_is_masked_only_where_it_stands_alone() {
        assert_eq!(
            mask(&["5", "http://10.0.0.5"], "http://10.0.0.5/5 answered 500", 100),
            "http://10.0.0.5/*** answered 500"
        );
    }

    #[test]
    fn a_cut_never_leaves_the_start_of_a_secret() {
        assert_eq!(mask(&["s3cr3t-token"], "bad key s3cr3t-token given", 12), "bad key ***…");
    }
}
