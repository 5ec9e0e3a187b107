//! Lists and counts runs. The order is that of their numbers, highest first, and a cursor is the number of a page's last
//! run. So a page is not shifted by runs that come or go, nor by a clock that is set back.
//!
//! A query on an indexed store is one read. Runs that are [not indexed yet](super::indexing) are scanned, a slice in
//! each further read, so the answer is the same and only takes longer.

mod listing;
mod names;
mod search;

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;

use self::search::Search;
use super::columns::RunNumber;
use super::damage::{damaged, unreadable};
use super::readers::Readers;
use super::reads;
use crate::error::{StoreError, errors};
use crate::query::{ListRequest, Page};
use crate::stored::RunSummary;

pub(super) async fn list(readers: &Readers, request: ListRequest) -> Result<Page, StoreError> {
    let mut highest = match &request.after {
        Some(cursor) => cursor.parse::<RunNumber>().map_err(|_| errors::bad_cursor())?.saturating_sub(1),
        None => RunNumber::MAX,
    };
    let limit = request.limit;
    let request = Arc::new(request);
    let mut runs = Vec::new();
    // One extra run shows whether there is a next page.
    while highest > 0 && runs.len() <= limit {
        let (request, wanted) = (Arc::clone(&request), limit + 1 - runs.len());
        let (found, rest) = readers.read(move |db| read_runs(db, &request, highest, wanted)).await?;
        runs.extend(found);
        highest = rest;
    }
    let next = (runs.len() > limit).then(|| runs[limit - 1].0.to_string());
    Ok(Page { runs: runs.into_iter().take(limit).map(|(_, run)| run).collect(), next })
}

pub(super) async fn count(readers: &Readers, request: ListRequest) -> Result<u64, StoreError> {
    let request = Arc::new(request);
    let (mut total, mut highest) = (0, RunNumber::MAX);
    while highest > 0 {
        let request = Arc::clone(&request);
        let read = move |db: &Connection| Search::new(db, &request).count(highest).map_err(unreadable);
        let (runs, rest) = readers.read(read).await?;
        total += runs;
        highest = rest;
    }
    Ok(total)
}

fn read_runs(
    db: &Connection,
    request: &ListRequest,
    highest: RunNumber,
    wanted: usize,
) -> Result<(Vec<(RunNumber, RunSummary)>, RunNumber), StoreError> {
    let (numbers, rest) = Search::new(db, request).find(highest, wanted).map_err(unreadable)?;
    let mut runs = Vec::with_capacity(numbers.len());
    for number in numbers {
        let run = reads::summary_by_number(db, number).map_err(unreadable)?;
        let has_other_status = request.status.is_some_and(|status| status != run.status);
        if has_other_status || request.flow.as_ref().is_some_and(|flow| *flow != run.flow) {
            return Err(damaged("the store", format_args!("an index is wrong about run {}", run.id)));
        }
        runs.push((number, run));
    }
    Ok((runs, rest))
}

/// How many of SQLite's instructions it takes to find a query's first page, and to count its runs.
pub(crate) fn instructions(path: &Path, request: &ListRequest) -> Result<[u64; 2], StoreError> {
    let db = Connection::open(path).map_err(unreadable)?;
    let (listing, counting) = (Search::new(&db, request), Search::new(&db, request));
    listing.find(RunNumber::MAX, request.limit + 1).map_err(unreadable)?;
    counting.count(RunNumber::MAX).map_err(unreadable)?;
    Ok([listing.instructions(), counting.instructions()])
}
