//! Asks the operator before an action.

use std::io::{self, BufRead, IsTerminal, Read};

use crate::exit::{CommandError, Exit};
use crate::stderr;

/// No answer is this long, and standard input may have no line break at all.
const MAX_ANSWER_SIZE: u64 = 1024;

/// Whether somebody sees a question, and can answer it.
pub fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Reads the answer from standard input, which may be a pipe. Anything but yes is no.
pub fn ask(question: &str) -> Result<(), CommandError> {
    stderr::info(format_args!("{question} [y/N] "));
    let mut answer = String::new();
    // An answer that cannot be read counts as none.
    let _ = io::stdin().lock().take(MAX_ANSWER_SIZE).read_line(&mut answer);
    // Only a terminal echoes the line break.
    if !is_attended() || !answer.ends_with('\n') {
        stderr::info("\n");
    }
    let reason = match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => return Ok(()),
        _ if answer.is_empty() => {
            "nothing was done, as there was no answer; add --yes to go ahead without one"
        }
        _ => "nothing was done",
    };
    Err(CommandError::refused(reason).with_exit(Exit::Unconfirmed))
}
