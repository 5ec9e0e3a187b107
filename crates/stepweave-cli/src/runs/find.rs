//! Finds the run that the first digits of an id stand for.

use stepweave::RunId;
use stepweave_draw::text::counted;

use super::api::{Api, StoredRun};
use super::list::table;
use crate::args::FilterArgs;
use crate::exit::CommandError;
use crate::stderr;

const MAX_CANDIDATES: u16 = 10;

/// Unless exactly one run can be meant, this lists the candidates and refuses.
pub async fn find(api: &Api, digits: &str) -> Result<RunId, CommandError> {
    if let Some(id) = RunId::parse(digits) {
        return Ok(id);
    }
    let list = async |filter: FilterArgs| api.list(&filter, MAX_CANDIDATES, None).await.map(|(page, _)| page);
    let by_id = list(FilterArgs { id_prefix: Some(digits.into()), ..FilterArgs::default() }).await?;
    // An order's number is made of digits too, and among many runs it is likely to begin the id of an unrelated one.
    let mut by_key = list(FilterArgs { key: Some(digits.into()), ..FilterArgs::default() }).await?.runs;
    by_key.retain(|run| by_id.runs.iter().all(|other| other.id != run.id));
    let count = by_id.count;
    let reason = match (&by_id.runs[..], by_key.is_empty()) {
        ([run], true) if by_id.next.is_none() => return Ok(run.id),
        ([], true) => format!("there is no run whose id begins with {digits}"),
        ([], false) => {
            format!("there is no run whose id begins with {digits}, but it is a key; give an id from above")
        }
        (_, false) => format!("{digits} is both a key and the start of an id; give an id from above"),
        (_, true) => {
            format!("{digits} is ambiguous: it begins the ids of {}; give more digits", counted(count, "run"))
        }
    };
    let candidates: Vec<StoredRun> = by_key.into_iter().chain(by_id.runs).collect();
    if !candidates.is_empty() {
        stderr::info(table(&candidates, None));
    }
    Err(CommandError::refused(reason))
}
