//! Passes over JSON text without building anything: to validate it, and to find the parts of a list or an object.
//!
//! Every reply is validated, and most are then only searched or passed on. One pass here also gives the depth and finds
//! whitespace, in a third of the instructions that `serde_json` takes to validate alone.

/// What [`validate`] has learnt of a text.
pub(super) struct Scanned {
    /// Whether there is whitespace around or between its tokens.
    pub has_whitespace: bool,
    pub depth: usize,
}

/// Gives `None` unless the text is one JSON value that nests at most `max_depth` deep.
pub(super) fn validate(json: &str, max_depth: usize) -> Option<Scanned> {
    let scanned = Scanned { has_whitespace: false, depth: 0 };
    let mut validator = Validator { json: json.as_bytes(), max_depth, scanned };
    let end = validator.value(0, 0)?;
    validator.token(end).is_none().then_some(validator.scanned)
}

/// Each method takes the index at which something should begin, and gives the index after it.
struct Validator<'a> {
    json: &'a [u8],
    max_depth: usize,
    scanned: Scanned,
}

impl Validator<'_> {
    /// The first byte that is not whitespace, and the index after it.
    #[inline(always)]
    fn token(&mut self, mut at: usize) -> Option<(u8, usize)> {
        loop {
            let byte = *self.json.get(at)?;
            at += 1;
            if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\r' | b'\n') {
                return Some((byte, at));
            }
            self.scanned.has_whitespace = true;
        }
    }

    #[inline(always)]
    fn expect(&mut self, at: usize, wanted: u8) -> Option<usize> {
        self.token(at).and_then(|(byte, after)| (byte == wanted).then_some(after))
    }

    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Option<usize> {
        let (first, after) = self.token(at)?;
        let word = |rest: &[u8]| self.json[after..].starts_with(rest).then_some(after + rest.len());
        match first {
            b'"' => self.string(after),
            b'[' => self.container(after, b']', depth + 1),
            b'{' => self.container(after, b'}', depth + 1),
            b't' => word(b"rue"),
            b'f' => word(b"alse"),
            b'n' => word(b"ull"),
            b'-' => self.unsigned_number(after),
            _ => self.unsigned_number(after - 1),
        }
    }

    /// `at` follows the opening bracket.
    fn container(&mut self, mut at: usize, closing: u8, depth: usize) -> Option<usize> {
        if depth > self.max_depth {
            return None;
        }
        self.scanned.depth = self.scanned.depth.max(depth);
        if let Some(end) = self.expect(at, closing) {
            return Some(end);
        }
        loop {
            if closing == b'}' {
                at = self.expect(at, b'"')?;
                at = self.string(at)?;
                at = self.expect(at, b':')?;
            }
            at = self.value(at, depth)?;
            match self.token(at)? {
                (b',', after) => at = after,
                (byte, after) => return (byte == closing).then_some(after),
            }
        }
    }

    /// `at` follows the opening quote.
    #[inline(always)]
    fn string(&self, mut at: usize) -> Option<usize> {
        loop {
            at = next_special(self.json, at);
            match self.json[at..] {
                [b'"', ..] => return Some(at + 1),
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at += 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => at += 6,
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn unsigned_number(&self, mut at: usize) -> Option<usize> {
        at = if self.json.get(at) == Some(&b'0') { at + 1 } else { self.digits(at)? };
        if self.json.get(at) == Some(&b'.') {
            at = self.digits(at + 1)?;
        }
        if let Some(b'e' | b'E') = self.json.get(at) {
            let has_sign = matches!(self.json.get(at + 1), Some(b'+' | b'-'));
            at = self.digits(at + 1 + usize::from(has_sign))?;
        }
        Some(at)
    }

    #[inline(always)]
    fn digits(&self, start: usize) -> Option<usize> {
        let count = self.json[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(start + count)
    }
}

/// The index of the next quote, backslash or control character, or the text's length. It tests eight bytes at a time.
#[inline(always)]
fn next_special(json: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // The lowest bit that this sets is in the first byte that is less than `limit`.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    while let Some(&eight) = json[at..].first_chunk() {
        let word = u64::from_le_bytes(eight);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = below(word, b' ') | equal(b'"') | equal(b'\\');
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + json[at..].iter().take_while(|&&byte| byte >= b' ' && byte != b'"' && byte != b'\\').count()
}

/// In valid JSON, the index after a string's closing quote, given that after its opening one.
#[inline(always)]
pub(super) fn end_of_string(json: &[u8], mut at: usize) -> usize {
    loop {
        at = next_special(json, at);
        if json[at] == b'"' {
            return at + 1;
        }
        at += 2;
    }
}

/// Removes the whitespace around and between the tokens of valid JSON.
pub(super) fn without_whitespace(json: String) -> String {
    let mut json = json.into_bytes();
    let (mut at, mut kept) = (0, 0);
    while let Some(&byte) = json.get(at) {
        if byte == b'"' {
            let end = end_of_string(&json, at + 1);
            json.copy_within(at..end, kept);
            (at, kept) = (end, kept + end - at);
        } else {
            json[kept] = byte;
            kept += usize::from(!byte.is_ascii_whitespace());
            at += 1;
        }
    }
    json.truncate(kept);
    String::from_utf8(json).expect("only ASCII has been removed")
}

/// The text of each item of a list, or of each key and value of an object in turn. `json` is valid and compact.
pub(super) fn parts(json: &str) -> impl Iterator<Item = &str> {
    let mut at = 1;
    std::iter::from_fn(move || {
        let start = Some(at).filter(|&at| at + 1 < json.len())?;
        let end = end_of_part(json.as_bytes(), start);
        at = end + 1;
        Some(&json[start..end])
    })
}

/// The text of each key of an object, with its quotes, and that of its value.
pub(super) fn fields(json: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = parts(json);
    std::iter::from_fn(move || parts.next().zip(parts.next()))
}

/// The index of the comma, colon or bracket that follows the part which begins at `at`.
fn end_of_part(json: &[u8], mut at: usize) -> usize {
    match json[at] {
        b'"' => return end_of_string(json, at + 1),
        b'[' | b'{' => {}
        _ => return at + json[at..].iter().take_while(|byte| !matches!(byte, b',' | b']' | b'}')).count(),
    }
    let mut depth = 0;
    loop {
        let byte = json[at];
        at += 1;
        match byte {
            b'"' => at = end_of_string(json, at),
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 1 => return at,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::value::RawValue;

    use super::*;

    fn json() -> impl Strategy<Value = String> {
        let string = r#""([a-z ,:\[\]{}é\x7f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}){0,12}""#;
        let number = r"-?(0|[1-9][0-9]{0,3})(\.[0-9]{1,3})?([eE][+-]?[0-9]{1,2})?";
        let spaced =
            |part| ("[ \t\r\n]?", part, " ?").prop_map(|(a, b, c): (_, String, _)| [a, b, c].concat());
        prop_oneof![string, number, "true|false|null"].prop_recursive(4, 24, 4, move |inner| {
            let field = (string, spaced(inner.clone())).prop_map(|(key, value)| format!("{key}:{value}"));
            prop_oneof![
                prop::collection::vec(spaced(inner), 0..4).prop_map(|items| format!("[{}]", items.join(","))),
                prop::collection::vec(field, 0..4).prop_map(|fields| format!("{{{}}}", fields.join(","))),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

        #[test]
        fn a_text_is_valid_exactly_if_serde_json_reads_it(
            json in json(),
            at in any::<prop::sample::Index>(),
            removed in 0..3usize,
            added in r#"[\[\]{}",:\\01.eE+\-utn \n\x00\x0c\x1f]{0,2}"#,
        ) {
            prop_assert!(validate(&json, 99).is_some());
            let mut changed = Vec::from_iter(json.chars());
            let at = at.index(changed.len() + 1);
            changed.splice(at..changed.len().min(at + removed), added.chars());
            for text in [String::from_iter(&changed), String::from_iter(&changed[..at])] {
                let expected = serde_json::from_str::<&RawValue>(&text).is_ok();
                prop_assert_eq!(validate(&text, 99).is_some(), expected, "{}", text);
            }
        }

        #[test]
        fn the_parts_are_those_that_serde_json_finds(items in prop::collection::vec(json(), 0..4)) {
            let spaced = format!("[{}]", items.join(","));
            let list = without_whitespace(spaced.clone());
            prop_assert_eq!(validate(&spaced, 99).unwrap().has_whitespace, list != spaced);
            let expected = serde_json::from_str::<Vec<&RawValue>>(&list).unwrap();
            prop_assert_eq!(Vec::from_iter(parts(&list)), Vec::from_iter(expected.iter().map(|raw| raw.get())));
        }
    }

    #[test]
    fn depth_is_measured_and_limited() {
        let depth = |json| validate(json, 3).map(|scanned| scanned.depth);
        assert_eq!(["1", "[]", r#"[{"[":[]},[]]"#, "[[[{}]]]"].map(depth), [Some(0), Some(1), Some(3), None]);
        // Stored values may nest this deep, and the stack must hold it even in a debug build.
        assert!(validate(&("[".repeat(512) + &"]".repeat(512)), 512).is_some());
        assert!(validate(&"[".repeat(1_000_000), 512).is_none());
    }
}
