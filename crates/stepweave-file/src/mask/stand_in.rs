//! Replaces the credentials in stored JSON with stand-ins, and puts them back when the JSON is read.
//!
//! A stand-in is `SPELLING:EXTENT::CHECKSUM:VARIABLE`, between two U+0001 characters, which JSON text cannot hold. The
//! extent is `whole` or `part`. Version 1 stored `SPELLING:START:END:CHECKSUM:VARIABLE`, for any variable, with the
//! checksum of the whole value. Both are stored formats.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::ops::Range;

use stepweave_expr::Value;

use super::Secrets;
use super::credentials::{concealed_parts, is_credential_variable, is_ordinary_word};
use super::in_bytes;
use super::masker::MASK;
use super::matcher::{Match, Matcher};
use super::spelling::Spelling;

pub(super) const DELIMITER: char = '\u{1}';

/// What [`Secrets::reveal`] does with a credential whose variable has changed since it was stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rotated {
    /// Writes `***`.
    Mask,
    /// Writes the variable's new value where its whole value was, and `***` where a part was.
    Renew,
}

/// Version 1 stored a stand-in for a variable that has changed since, and that was probably data and not a credential.
/// Neither its new value nor `***` would be right.
#[derive(Debug, thiserror::Error)]
#[error("it holds the value of `env.{name}`, which has changed")]
pub struct VariableChanged {
    name: String,
}

impl Secrets {
    /// Replaces each credential in `json` with a stand-in, apart from those that are ordinary words. `value` is what is
    /// written in `json`, and its bytes are searched too.
    pub fn conceal_value(&self, json: String, value: &Value) -> String {
        replace_in_value(json, value, self.stand_ins())
    }

    /// Whether a text holds a credential that must not be stored.
    pub fn would_conceal(&self, text: &str) -> bool {
        let value = Value::from(text);
        let json = value.to_string();
        self.conceal_value(json.clone(), &value) != json
    }

    /// Like [`conceal_value`](Self::conceal_value), ordinary words included. It is for a value that a file built from
    /// `env` alone, where such a word cannot occur by chance.
    pub fn conceal_with_words(&self, json: String, value: &Value) -> String {
        let stand_ins = self.stand_ins_with_words.get_or_init(|| {
            let mut words = Vec::new();
            for name in &self.word_credentials {
                words.extend(stand_ins_for(&self.variables[name].value, name, "whole"));
            }
            words.sort_by_key(|(pattern, _)| Reverse(pattern.len()));
            let mut stand_ins = self.stand_ins().clone();
            for (pattern, stand_in) in words {
                stand_ins.add(pattern, stand_in);
            }
            stand_ins
        });
        replace_in_value(json, value, stand_ins)
    }

    fn stand_ins(&self) -> &Matcher<String> {
        self.stand_ins.get_or_init(|| {
            let mut secrets = Vec::new();
            for (name, variable) in &self.variables {
                for secret in concealed_parts(&variable.value, variable.is_credential) {
                    let extent = if secret == variable.value { "whole" } else { "part" };
                    secrets.push((secret, stand_ins_for(secret, name, extent)));
                }
            }
            // Longer secrets take precedence, since they may hold shorter ones.
            secrets.sort_by_key(|(secret, _)| Reverse(secret.len()));
            let mut stand_ins = Matcher::default();
            for (pattern, stand_in) in secrets.into_iter().flat_map(|(_, stand_ins)| stand_ins) {
                stand_ins.add(pattern, stand_in);
            }
            stand_ins
        })
    }

    /// Puts the credentials back into stored JSON, for a run that goes on.
    pub fn reveal(&self, stored: &str, rotated: Rotated) -> Result<String, VariableChanged> {
        replace_stand_ins(stored, |stand_in| {
            let variable = self.variables.get(stand_in.variable);
            let value = variable.map(|variable| &*variable.value);
            if let Some(original) = value.and_then(|value| stand_in.original(value)) {
                return Ok(Some(original));
            }
            let is_credential = is_credential_variable(stand_in.variable)
                || variable.is_some_and(|variable| variable.is_credential);
            match stand_in.extent {
                Extent::Version1(_) if !is_credential || value.is_some_and(is_ordinary_word) => {
                    Err(VariableChanged { name: stand_in.variable.into() })
                }
                Extent::Whole if rotated == Rotated::Renew => {
                    Ok(value.and_then(|value| stand_in.spell(value)))
                }
                _ => Ok(None),
            }
        })
    }
}

/// Puts the credentials back into the stored JSON of a run that has ended, whose file need not be loaded. One that
/// `env` no longer gives becomes `***`.
pub(crate) fn reveal_or_mask(stored: &str, env: impl Fn(&str) -> Option<String>) -> String {
    let Ok(revealed) = replace_stand_ins::<Infallible>(stored, |stand_in| {
        Ok(env(stand_in.variable).and_then(|value| stand_in.original(value.trim())))
    });
    revealed
}

pub(crate) fn has_stand_ins(stored: &str) -> bool {
    stored.contains(DELIMITER)
}

/// Each stored spelling of a secret, with its stand-in.
fn stand_ins_for(secret: &str, variable: &str, extent: &str) -> Vec<(String, String)> {
    let checksum = checksum(secret);
    let with_stand_in = |(index, spelling): (usize, Spelling)| {
        (spelling.spell(secret), format!("{DELIMITER}{index}:{extent}::{checksum}:{variable}{DELIMITER}"))
    };
    Spelling::STORED.into_iter().enumerate().map(with_stand_in).collect()
}

fn replace_in_value(json: String, value: &Value, stand_ins: &Matcher<String>) -> String {
    let Some(json_with_stand_ins) = in_bytes::conceal(&json, value, stand_ins) else {
        return replace(json, stand_ins);
    };
    let parts = json_with_stand_ins.split(in_bytes::DELIMITER).enumerate();
    let parts =
        parts.map(|(index, part)| if index % 2 == 0 { replace(part.into(), stand_ins) } else { part.into() });
    Vec::from_iter(parts).join(in_bytes::DELIMITER)
}

fn replace(json: String, stand_ins: &Matcher<String>) -> String {
    let matches = stand_ins.find_disjoint(&json);
    if matches.is_empty() {
        return json;
    }
    let mut concealed = String::with_capacity(json.len());
    let mut copied = 0;
    for Match { range, data: stand_in } in matches {
        concealed.push_str(&json[copied..range.start]);
        concealed.push_str(stand_in);
        copied = range.end;
    }
    concealed + &json[copied..]
}

/// Replaces each stand-in with the text that `resolve` gives for it, or with `***` if it gives none.
fn replace_stand_ins<E>(
    stored: &str,
    resolve: impl Fn(StandIn<'_>) -> Result<Option<String>, E>,
) -> Result<String, E> {
    let mut revealed = String::with_capacity(stored.len());
    // JSON and concealed bytes alternate, and in each of them plain text and stand-ins do.
    for (index, part) in stored.split(in_bytes::DELIMITER).enumerate() {
        if index % 2 == 1 {
            revealed.push_str(&in_bytes::reveal(part, |stand_in| resolve(StandIn::parse(stand_in)))?);
            continue;
        }
        for (index, piece) in part.split(DELIMITER).enumerate() {
            if index % 2 == 0 {
                revealed.push_str(piece);
            } else if let Some(secret) = resolve(StandIn::parse(piece))? {
                revealed.push_str(&secret);
            } else {
                revealed.push(DELIMITER);
            }
        }
    }
    Ok(mask_delimiters(revealed))
}

/// A stand-in as it was read. A field that is damaged is `None`, and the stand-in then counts as changed.
struct StandIn<'a> {
    spelling: Option<Spelling>,
    extent: Extent,
    checksum: &'a str,
    variable: &'a str,
}

/// How much of its variable's value a stand-in replaced.
enum Extent {
    Whole,
    /// One of the value's [`concealed_parts`], which the checksum identifies.
    Part,
    /// This range of bytes.
    Version1(Option<Range<usize>>),
}

impl<'a> StandIn<'a> {
    fn parse(text: &'a str) -> Self {
        let mut fields = text.splitn(5, ':');
        let mut field = || fields.next().unwrap_or_default();
        let spelling = field().parse().ok().and_then(|index: usize| Spelling::STORED.get(index).copied());
        let extent = match (field(), field()) {
            ("whole", "") => Extent::Whole,
            (_, "") => Extent::Part,
            (start, end) => match (start.parse(), end.parse()) {
                (Ok(start), Ok(end)) => Extent::Version1(Some(start..end)),
                _ => Extent::Version1(None),
            },
        };
        Self { spelling, extent, checksum: field(), variable: field() }
    }

    fn spell(&self, secret: &str) -> Option<String> {
        Some(self.spelling?.spell(secret.trim()))
    }

    /// The text that the stand-in replaced, if the variable's `value` still holds it.
    fn original(&self, value: &str) -> Option<String> {
        if let Extent::Version1(range) = &self.extent {
            return if checksum(value) == self.checksum {
                self.spell(value.get(range.clone()?)?)
            } else {
                None
            };
        }
        let mut candidates = concealed_parts(value, true);
        candidates.push(value);
        self.spell(candidates.into_iter().find(|secret| checksum(secret) == self.checksum)?)
    }
}

/// Sixteen bits in hex: enough to notice that a secret has changed, and too little to give it away.
fn checksum(secret: &str) -> String {
    let sum = secret.bytes().fold(0u16, |sum, byte| sum.wrapping_mul(251).wrapping_add(byte.into()));
    format!("{sum:04x}")
}

/// Turns each delimiter, which marks a credential that could not be revealed, into `***`. A number that holds one
/// becomes the string `"***"`, so that the text is still JSON.
fn mask_delimiters(json: String) -> String {
    if !json.contains(DELIMITER) {
        return json;
    }
    let is_in_number =
        |character: char| matches!(character, '0'..='9' | '+' | '-' | '.' | 'e' | 'E' | DELIMITER);
    let mut masked = String::new();
    let mut in_string = false;
    let mut characters = json.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            DELIMITER if in_string => masked.push_str(MASK),
            DELIMITER => {
                masked.truncate(masked.trim_end_matches(is_in_number).len());
                while characters.next_if(|&next| is_in_number(next)).is_some() {}
                masked.extend(["\"", MASK, "\""]);
            }
            '\\' => {
                masked.push('\\');
                if let Some(escaped) = characters.next() {
                    masked.push(escaped);
                }
            }
            '"' => {
                in_string = !in_string;
                masked.push('"');
            }
            _ => masked.push(character),
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    fn credentials(variables: &[(&str, &str)]) -> Secrets {
        let mut secrets = Secrets::default();
        for (name, value) in variables {
            secrets.add_variable(&(*name).into(), value, true);
        }
        secrets
    }

    #[test]
    fn each_spelling_has_its_stored_stand_in_and_is_put_back() {
        let secrets = credentials(&[("KEY", "a/b&c-1234\n")]);
        let json = r#"["a/b&c-1234","a\/b&c-1234","a/b\u0026c-1234","?k=a%2Fb%26c-1234"]"#;
        let stored = secrets.conceal_value(json.into(), &Value::Null);
        assert_eq!(
            stored.replace(DELIMITER, "|"),
            r#"["|0:whole::7eae:KEY|","|1:whole::7eae:KEY|","|2:whole::7eae:KEY|","?k=|3:whole::7eae:KEY|"]"#
        );
        assert_eq!(secrets.reveal(&stored, Rotated::Mask).unwrap(), json);
    }

    #[test]
    fn a_longer_secret_takes_precedence_and_only_a_whole_one_is_renewed() {
        let stored = credentials(&[("AUTH", "Bearer old-token-0001")])
            .conceal_value(r#"["Bearer old-token-0001","old-token-0001"]"#.into(), &Value::Null);
        assert_eq!(stored.replace(DELIMITER, "|"), r#"["|0:whole::4eae:AUTH|","|0:part::e323:AUTH|"]"#);
        let rotated = credentials(&[("AUTH", "Bearer new-token-0002")]);
        assert_eq!(rotated.reveal(&stored, Rotated::Mask).unwrap(), r#"["***","***"]"#);
        assert_eq!(rotated.reveal(&stored, Rotated::Renew).unwrap(), r#"["Bearer new-token-0002","***"]"#);
    }

    #[test]
    fn an_ordinary_word_is_concealed_only_on_request() {
        let secrets = credentials(&[("PASS", "postgres"), ("KEY", "postgres-1234")]);
        let json = r#"["postgres","postgres-1234"]"#;
        assert_eq!(
            secrets.conceal_value(json.into(), &Value::Null).replace(DELIMITER, "|"),
            r#"["postgres","|0:whole::cff6:KEY|"]"#
        );
        assert_eq!(
            secrets.conceal_with_words(json.into(), &Value::Null).replace(DELIMITER, "|"),
            r#"["|0:whole::74ed:PASS|","|0:whole::cff6:KEY|"]"#
        );
    }

    #[test]
    fn a_credential_in_bytes_is_concealed_and_they_stay_base64() {
        let value = |key: &str| {
            let bytes = Value::bytes([b"\xff", key.as_bytes(), b"\0\xfe"].concat());
            Value::list([bytes, Value::bytes(*b"other"), key.into()])
        };
        let (old, new) = (r#"a"b/c-1234"#, "a-longer-key-5678");
        let secrets = credentials(&[("KEY", old)]);
        let stored = secrets.conceal_value(value(old).to_string(), &value(old));
        assert_eq!(
            stored.replace(DELIMITER, "|").replace(in_bytes::DELIMITER, "^").replace(&checksum(old), "SUM"),
            r#"["^/w==|4:whole::SUM:KEY|AP4=^","b3RoZXI=","|0:whole::SUM:KEY|"]"#
        );
        assert_eq!(secrets.reveal(&stored, Rotated::Mask).unwrap(), value(old).to_string());
        let rotated = credentials(&[("KEY", new)]);
        assert_eq!(rotated.reveal(&stored, Rotated::Renew).unwrap(), value(new).to_string());
        assert_eq!(rotated.reveal(&stored, Rotated::Mask).unwrap(), value("***").to_string());
    }

    #[test]
    fn what_is_masked_is_still_json() {
        let stored = r#"{"a":-9X.5,"b":["\"X\"",X]}"#.replace('X', "\u{1}0:0:8:abcd:ACCOUNT\u{1}");
        assert_eq!(reveal_or_mask(&stored, |_| None), r#"{"a":"***","b":["\"***\"","***"]}"#);
    }
}
