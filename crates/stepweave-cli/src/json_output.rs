//! Prints what the admin API has answered, for `--json`.

use stepweave_draw::text::is_unprintable;

use crate::exit::CommandError;
use crate::stdout;

/// Prints compact JSON on one line. JSON lets some characters that a terminal obeys stand as they are, so they are
/// escaped here, which leaves the data the same.
pub fn print(json: &str) -> Result<(), CommandError> {
    let mut line = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        match character {
            // These can only be between values.
            '\n' | '\r' | '\t' => line.push(' '),
            _ if is_unprintable(character) => line += &format!("\\u{:04x}", u32::from(character)),
            _ => line.push(character),
        }
    }
    stdout::raw(line + "\n")
}
