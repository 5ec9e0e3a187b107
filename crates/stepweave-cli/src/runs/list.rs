//! `stepweave runs list`.

use std::io::{self, IsTerminal};

use stepweave_draw::text::{clipped, printable};
use unicode_width::UnicodeWidthStr;

use super::api::{Api, StoredRun, Waiting, shell_word};
use crate::args::ListArgs;
use crate::exit::{CommandError, Exit};
use crate::times::{to_second, with_distance};
use crate::{json_output, stderr, stdout, terminal};

const KEY_COLUMNS: usize = 36;
const DETAIL_COLUMNS: usize = 80;
const MIN_DETAIL_COLUMNS: usize = 16;
/// A terminal that is narrower than this gets only the first digits of each id, which every command takes.
const FULL_ID_WIDTH: usize = 150;
const SHORT_ID_DIGITS: usize = 12;

pub async fn list(api: &Api, args: &ListArgs) -> Result<Exit, CommandError> {
    let (page, json) = api.list(&args.filter, args.limit, args.after.as_deref()).await?;
    if api.wants_json {
        json_output::print(&json)?;
    } else if page.runs.is_empty() {
        stderr::info("There are no such runs.\n");
    } else {
        stdout::styled(table(&page.runs, io::stdout().is_terminal().then(terminal::width)))?;
        if let Some(cursor) = page.next {
            let (shown, count, cursor) = (page.runs.len(), page.count, shell_word(&cursor, "CURSOR"));
            stderr::info(format_args!(
                "These are {shown} of {count} runs. There are more: add --after {cursor}\n"
            ));
        }
    }
    Ok(Exit::Done)
}

/// `width` is that of the terminal to fit, if there is one.
pub fn table(runs: &[StoredRun], width: Option<usize>) -> String {
    let mut rows = vec![["ID", "FLOW", "STATUS", "SUBMITTED", "KEY", "DETAIL"].map(String::from)];
    for run in runs {
        let mut id = run.id.to_string();
        if width.is_some_and(|width| width < FULL_ID_WIDTH) {
            id.truncate(SHORT_ID_DIGITS);
        }
        let submitted = if width.is_some() { to_second(&run.submitted_at) } else { run.submitted_at.clone() };
        let key = clipped(&printable(run.key.as_deref().unwrap_or("-")), KEY_COLUMNS);
        let error = run.error.as_ref().map(|error| error.message.clone());
        let detail = run.waiting.as_ref().map(describe_wait).or(error).unwrap_or_default();
        rows.push([id, printable(&run.flow), run.status.to_string(), submitted, key, printable(&detail)]);
    }
    let taken: usize = (0..5).filter_map(|column| rows.iter().map(|row| row[column].width() + 2).max()).sum();
    let columns = width.map_or(DETAIL_COLUMNS, |width| width.saturating_sub(taken).max(MIN_DETAIL_COLUMNS));
    for [.., detail] in &mut rows {
        *detail = clipped(detail, columns);
    }
    terminal::table(&rows)
}

pub fn describe_wait(waiting: &Waiting) -> String {
    let until = waiting.until.as_deref().map(with_distance);
    let awaited = match (&waiting.signals[..], &until) {
        (_, Some(until)) if waiting.is_due() => return format!("is due since {until}, and waits for a slot"),
        ([], Some(until)) => return format!("waits until {until}"),
        ([], None) => return "waits".into(),
        ([name], _) => format!("the signal `{name}`"),
        (names, _) => format!("the signals `{}`", names.join("`, `")),
    };
    format!("waits for {awaited}{}", until.map(|until| format!("; it wakes at {until}")).unwrap_or_default())
}
