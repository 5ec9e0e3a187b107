//! Stand-ins for the credentials inside bytes, which JSON's base64 would hide from a search.
//!
//! Such bytes are stored between two U+0002 characters, as pieces of base64 with a stand-in between each two. Revealing
//! them gives one string of base64 again. This is a stored format.

use std::collections::HashMap;

use stepweave_expr::Value;

use super::masker::MASK;
use super::matcher::{Match, Matcher, searchable};
use super::stand_in;

pub(super) const DELIMITER: &str = "\u{2}";

/// Conceals the credentials in the bytes of `value`, which is written in `json`. Returns `None` if there are none.
pub(super) fn conceal(json: &str, value: &Value, stand_ins: &Matcher<String>) -> Option<String> {
    let mut by_base64 = HashMap::new();
    value.for_each_bytes(&mut |bytes| {
        if let Some(concealed) = with_stand_ins(bytes, stand_ins) {
            by_base64.insert(base64(bytes), concealed);
        }
    });
    if by_base64.is_empty() {
        return None;
    }
    // A string that happens to equal the base64 is replaced too, and is revealed as it was.
    let pieces = json.split('"').map(|piece| by_base64.get(piece).map_or(piece, String::as_str));
    Some(Vec::from_iter(pieces).join("\""))
}

fn with_stand_ins(bytes: &[u8], stand_ins: &Matcher<String>) -> Option<String> {
    if stand_ins.is_empty() {
        return None;
    }
    let mut concealed = String::from(DELIMITER);
    let mut copied = 0;
    for Match { range, data: stand_in } in stand_ins.find_disjoint(&searchable(bytes)) {
        concealed.push_str(&base64(&bytes[copied..range.start]));
        concealed.push_str(stand_in);
        copied = range.end;
    }
    (copied > 0).then(|| concealed + &base64(&bytes[copied..]) + DELIMITER)
}

/// The base64 of concealed bytes. `resolve` gives the credential for a stand-in, or none if it is to be masked.
pub(super) fn reveal<E>(
    concealed: &str,
    resolve: impl Fn(&str) -> Result<Option<String>, E>,
) -> Result<String, E> {
    let mut bytes = Vec::new();
    for (index, piece) in concealed.split(stand_in::DELIMITER).enumerate() {
        let part = if index % 2 == 0 { Value::from_base64(piece) } else { resolve(piece)?.map(Value::from) };
        bytes.extend_from_slice(&part.unwrap_or_else(|| MASK.into()).to_bytes());
    }
    Ok(base64(&bytes))
}

fn base64(bytes: &[u8]) -> String {
    Value::bytes(bytes).to_text().into_owned()
}
