//! Prints what the admin API has answered, for `--json`.

use crate::exit::CommandError;
use crate::stdout;
use crate::terminal::escape_unprintable;

/// Prints JSON on one line. Line breaks and tabs can only be between its values.
pub fn print(json: &str) -> Result<(), CommandError> {
    stdout::raw(escape_unprintable(json.replace(['\n', '\r', '\t'], " ")) + "\n")
}
