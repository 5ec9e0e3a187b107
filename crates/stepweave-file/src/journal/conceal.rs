//! Keeps the values of `env` out of stored JSON, wherever a step or a backend has put them.
//!
//! Each is replaced by its name and a short checksum, between two bytes that JSON text cannot hold.

use std::borrow::Cow;

use crate::scope::Setting;

const MARK: char = '\u{1}';

/// A shorter value, such as `5` or `eu`, is also part of much that is no secret.
const SHORTEST: usize = 8;

pub(super) fn conceal(json: &str, setting: &Setting) -> String {
    let values = setting.env.iter().map(|(name, value)| (name, value.to_text()));
    let mut secrets: Vec<_> =
        values.filter(|(_, value)| value.trim().len() >= SHORTEST && !is_origin(value)).collect();
    secrets.sort_by(|one, other| (other.1.len(), other.0).cmp(&(one.1.len(), one.0)));
    let mut text = Cow::Borrowed(json);
    for (name, value) in secrets {
        for (index, spelling) in
            spellings(&value).iter().enumerate().filter(|(_, spelling)| json.contains(*spelling))
        {
            let stand_in = format!("{MARK}{index}:{:04x}:{name}{MARK}", checksum(&value));
            // Every second piece is a stand-in already.
            let pieces = text.split(MARK).enumerate();
            let pieces =
                pieces.map(
                    |(place, piece)| {
                        if place % 2 == 0 { piece.replace(spelling, &stand_in) } else { piece.into() }
                    },
                );
            text = Vec::from_iter(pieces).join(&MARK.to_string()).into();
        }
    }
    text.into_owned()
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
        let mut fields = piece.splitn(3, ':');
        let [index, sum, name] = [(); 3].map(|()| fields.next().unwrap_or_default());
        let value = env(name).filter(|value| format!("{:04x}", checksum(value)) == sum);
        let spelt =
            value.zip(index.parse().ok()).and_then(|(value, index)| spellings(&value).into_iter().nth(index));
        spelt.map_or_else(|| instead(name), Ok)
    };
    text.split(MARK).enumerate().map(piece).collect()
}

/// Stand-ins refer to these by their place.
fn spellings(value: &str) -> [String; 4] {
    let quoted = serde_json::Value::from(value.trim()).to_string();
    let plain = &quoted[1..quoted.len() - 1];
    let html_safe = plain.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
    let encoded =
        percent_encoding::utf8_percent_encode(value.trim(), percent_encoding::NON_ALPHANUMERIC).to_string();
    let encoded = [("%2D", "-"), ("%2E", "."), ("%5F", "_"), ("%7E", "~")]
        .iter()
        .fold(encoded, |text, (code, unreserved)| text.replace(code, unreserved));
    [plain.to_owned(), plain.replace('/', "\\/"), html_safe, encoded]
}

/// Enough to notice a change, and too little to give a value away.
fn checksum(value: &str) -> u16 {
    value.trim().bytes().fold(0, |sum: u16, byte| sum.wrapping_mul(251).wrapping_add(byte.into()))
}

fn is_origin(value: &str) -> bool {
    url::Url::parse(value)
        .is_ok_and(|url| url.origin().ascii_serialization() == value.trim().trim_end_matches('/'))
}
