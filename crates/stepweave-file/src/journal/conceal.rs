//! Keeps the values of `env` out of stored JSON, wherever a step or a backend has put them.
//!
//! Each is replaced by its spelling, its place in the variable, a short checksum and the variable's name, between
//! two bytes that JSON text cannot hold.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;

use crate::http::encode;
use crate::scope::Setting;

const MARK: char = '\u{1}';

/// A shorter value, such as `5` or `eu`, is also part of much that is no secret.
const SHORTEST: usize = 8;

/// A part of a value that is shorter than this is more likely a word, such as `Bearer`, than a secret.
const SHORTEST_PART: usize = 12;

pub(super) fn conceal(json: &str, setting: &Setting) -> String {
    let stand_ins = setting.stand_ins.get_or_init(|| stand_ins(setting));
    let mut text = Cow::Borrowed(json);
    for (spelling, stand_in) in stand_ins.iter().filter(|(spelling, _)| json.contains(spelling)) {
        // Every second piece is a stand-in already.
        let replace = |(place, piece): (usize, &str)| {
            if place % 2 == 0 { piece.replace(spelling, stand_in) } else { piece.into() }
        };
        text = Vec::from_iter(text.split(MARK).enumerate().map(replace)).join(&MARK.to_string()).into();
    }
    text.into_owned()
}

/// The longest secrets come first, since they may hold shorter ones.
fn stand_ins(setting: &Setting) -> Vec<(String, String)> {
    let values = Vec::from_iter(setting.env.iter().map(|(name, value)| (name, value.to_text())));
    let mut secrets: Vec<_> = values
        .iter()
        .flat_map(|(name, value)| {
            secrets_in(value.trim()).into_iter().map(move |part| (name, value.trim(), part))
        })
        .collect();
    secrets.sort_by_key(|(name, _, part)| (Reverse(part.len()), *name));
    let mut found = Vec::new();
    for (name, value, Range { start, end }) in secrets {
        for (index, spelling) in spellings(&value[start..end]).into_iter().enumerate() {
            found.push((
                spelling,
                format!("{MARK}{index}:{start}:{end}:{:04x}:{name}{MARK}", checksum(value)),
            ));
        }
    }
    found
}

/// The whole value, and the parts that a backend may echo alone: the token of `Bearer token`, or a URL's password.
fn secrets_in(value: &str) -> Vec<Range<usize>> {
    if value.len() < SHORTEST || is_origin(value) {
        return Vec::new();
    }
    let url = url::Url::parse(value).ok().filter(url::Url::has_host);
    let host = url.as_ref().and_then(url::Url::host_str);
    let parts =
        value.split(|letter: char| letter.is_whitespace() || (host.is_some() && "/:@?&=#".contains(letter)));
    let parts =
        parts.filter(|part| (SHORTEST_PART..value.len()).contains(&part.len()) && Some(*part) != host);
    let range = |part: &str| value.find(part).map(|start| start..start + part.len());
    parts.chain([value]).filter_map(range).collect()
}

/// A value that is missing or has changed is given to `instead`, by name.
pub(crate) fn reveal(
    text: &str,
    env: impl Fn(&str) -> Option<String>,
    instead: impl Fn(&str) -> Result<String, String>,
) -> Result<String, String> {
    let piece = |(place, piece): (usize, &str)| {
        if place % 2 == 0 {
            return Ok(piece.to_owned());
        }
        let mut fields = piece.splitn(5, ':');
        let [index, start, end, sum, name] = [(); 5].map(|()| fields.next().unwrap_or_default());
        let value = env(name).filter(|value| format!("{:04x}", checksum(value)) == sum);
        let spelt = value.and_then(|value| {
            let part = value.trim().get(start.parse().ok()?..end.parse().ok()?)?;
            spellings(part).into_iter().nth(index.parse().ok()?)
        });
        spelt.map_or_else(|| instead(name), Ok)
    };
    text.split(MARK).enumerate().map(piece).collect()
}

/// A value that is missing or has changed becomes `***`, and a number that held it becomes that string.
pub(crate) fn reveal_or_mask(text: &str, env: impl Fn(&str) -> Option<String>) -> String {
    let revealed = reveal(text, env, |_| Ok(MARK.into())).unwrap_or_default();
    if !revealed.contains(MARK) {
        return revealed;
    }
    let is_of_number =
        |letter: &char| letter.is_ascii_digit() || "+-.eE".contains(*letter) || *letter == MARK;
    let (mut masked, mut in_string, mut letters) = (String::new(), false, revealed.chars().peekable());
    while let Some(letter) = letters.next() {
        match letter {
            MARK if in_string => masked += "***",
            MARK => {
                masked.truncate(masked.trim_end_matches(|letter| is_of_number(&letter)).len());
                while letters.next_if(is_of_number).is_some() {}
                masked += "\"***\"";
            }
            '\\' => masked.extend([letter].into_iter().chain(letters.next())),
            _ => {
                in_string ^= letter == '"';
                masked.push(letter);
            }
        }
    }
    masked
}

/// Stand-ins refer to these by their place.
fn spellings(value: &str) -> [String; 4] {
    let quoted = serde_json::Value::from(value.trim()).to_string();
    let plain = &quoted[1..quoted.len() - 1];
    let html_safe = plain.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
    [plain.to_owned(), plain.replace('/', "\\/"), html_safe, encode(value.trim()).to_string()]
}

/// Enough to notice a change, and too little to give a value away.
fn checksum(value: &str) -> u16 {
    value.trim().bytes().fold(0, |sum: u16, byte| sum.wrapping_mul(251).wrapping_add(byte.into()))
}

fn is_origin(value: &str) -> bool {
    url::Url::parse(value)
        .is_ok_and(|url| url.origin().ascii_serialization() == value.trim().trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_masked_is_still_json() {
        let stored = r#"{"a":-9X.5,"b":["\"X\"",X]}"#.replace('X', "\u{1}0:0:8:abcd:ACCOUNT\u{1}");
        assert_eq!(super::reveal_or_mask(&stored, |_| None), r#"{"a":"***","b":["\"***\"","***"]}"#);
    }
}
