//! Chooses how to answer one query, and runs its statements.
//!
//! Conditions are of two kinds. Keys, ids and wake times [name](super::names) runs, usually few. Flow, status and time
//! select from [the listing](super::listing). Every list of numbers here is in descending order.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::time::Duration;

use rusqlite::types::FromSql;
use rusqlite::{Connection, Row, StatementStatus, ToSql};

use crate::query::ListRequest;
use crate::sqlite::columns::{RunNumber, to_micros};
use crate::sqlite::indexing::unindexed_up_to;
use crate::sqlite::lookup::BLOCK_BITS;
use crate::status::RunStatus;

/// Up to this many named runs are each looked up to test the other conditions. More are compared with the listing.
const MAX_LOOKUPS: usize = 4096;
/// How many numbers of unindexed runs one read scans.
const SLICE: i64 = 4096;

pub(super) type Numbers = RangeInclusive<RunNumber>;

pub(super) struct Search<'a> {
    db: &'a Connection,
    pub request: &'a ListRequest,
    since: i64,
    until: i64,
    instructions: Cell<u64>,
}

impl<'a> Search<'a> {
    pub fn new(db: &'a Connection, request: &'a ListRequest) -> Self {
        let since = request.since.map_or(i64::MIN, to_micros);
        // Stored times are rounded down, so the end of the range is rounded up.
        let until = request.until.and_then(|time| time.checked_add(Duration::from_nanos(999)));
        Self { db, request, since, until: until.map_or(i64::MAX, to_micros), instructions: Cell::new(0) }
    }

    /// Finds up to `wanted` runs, from the number `highest` down. Also returns the highest number that is left to a
    /// further read, or 0.
    pub fn find(&self, highest: RunNumber, wanted: usize) -> rusqlite::Result<(Vec<RunNumber>, RunNumber)> {
        let unindexed = unindexed_up_to(self.db)?;
        if highest > unindexed {
            return Ok((self.find_indexed(unindexed + 1..=highest, wanted)?, unindexed));
        }
        if let Some(named) = self.named_without_request_ids(&(1..=highest), usize::MAX)? {
            return Ok((self.look_up(named, wanted)?, 0));
        }
        let last = self.value("SELECT max(number) FROM runs WHERE number <= :run", &[(":run", &highest)])?;
        let last: RunNumber = last.unwrap_or(0);
        let rest = (last - SLICE).max(0);
        Ok((self.scan(&(rest + 1..=last), wanted)?, rest))
    }

    /// Like [`find`](Self::find), but counts the runs.
    pub fn count(&self, highest: RunNumber) -> rusqlite::Result<(u64, RunNumber)> {
        if highest == RunNumber::MAX && self.naming_conditions() == 0 {
            let unindexed = unindexed_up_to(self.db)?;
            if unindexed > 0 && self.row_conditions().is_empty() {
                // SQLite counts the entries of its smallest index, which is far less than the rows.
                let runs = self.value::<i64>("SELECT count(*) FROM runs", &[])?;
                return Ok((runs.map_or(0, i64::cast_unsigned), 0));
            }
            return Ok((self.count_listed()?, unindexed));
        }
        self.find(highest, usize::MAX).map(|(numbers, rest)| (numbers.len() as u64, rest))
    }

    pub fn instructions(&self) -> u64 {
        self.instructions.get()
    }

    fn find_indexed(&self, numbers: Numbers, wanted: usize) -> rusqlite::Result<Vec<RunNumber>> {
        let ListRequest { flow, status, since, until, .. } = self.request;
        let has_times = since.is_some() || until.is_some();
        let selects = has_times || flow.is_some() || status.is_some();
        let limit = if !selects && self.naming_conditions() == 1 { wanted } else { usize::MAX };
        match self.named(&numbers, limit)? {
            // `runs` has an index for a flow and one for a status.
            None if !has_times && (flow.is_none() || status.is_none()) => self.scan(&numbers, wanted),
            None => self.listed(&numbers, wanted, None),
            Some(named) if !selects => Ok(named.into_iter().take(wanted).collect()),
            Some(named) if named.len() <= MAX_LOOKUPS => self.look_up(named, wanted),
            Some(named) => self.listed(&(named[named.len() - 1]..=named[0]), wanted, Some(&named)),
        }
    }

    /// Searches a range of `runs` with its own indexes. The rows are read only for conditions other than flow and status.
    fn scan(&self, numbers: &Numbers, wanted: usize) -> rusqlite::Result<Vec<RunNumber>> {
        let select = |index: &str, conditions: &str| {
            format!("SELECT number FROM runs {index} WHERE number BETWEEN :low AND :high {conditions}")
        };
        let conditions = self.row_conditions();
        let sql = match (self.request.status, &self.request.flow) {
            (Some(_), Some(_)) if conditions == self.flow_and_status() => {
                let of_status = select("INDEXED BY runs_by_status", "AND status = :status");
                format!("{of_status} INTERSECT {}", select("INDEXED BY runs_by_flow", "AND flow = :flow"))
            }
            (Some(_), _) => select("INDEXED BY runs_by_status", &conditions),
            (None, Some(_)) => select("INDEXED BY runs_by_flow", &conditions),
            (None, None) => select("NOT INDEXED", &conditions),
        };
        self.numbers(&format!("{sql} ORDER BY number DESC"), numbers, &[], wanted)
    }

    /// Keeps the runs whose rows meet the query.
    fn look_up(&self, numbers: Vec<RunNumber>, wanted: usize) -> rusqlite::Result<Vec<RunNumber>> {
        let sql =
            format!("SELECT number FROM runs NOT INDEXED WHERE number = :run {}", self.row_conditions());
        let mut found = Vec::new();
        for number in numbers {
            found.extend(self.value::<RunNumber>(&sql, &[(":run", &number)])?);
            if found.len() == wanted {
                break;
            }
        }
        Ok(found)
    }

    /// The conditions on a row of `runs`, each with `AND` before it. A key, an id and a wake time are left out, since
    /// their indexes cover every run.
    fn row_conditions(&self) -> String {
        let has_request_id = |text: &str| {
            format!(
                "({text} = (SELECT request_id FROM own_request_ids WHERE run = runs.number) OR EXISTS (
                     SELECT 1 FROM request_ids WHERE block = number >> {BLOCK_BITS} AND request_id = {text} AND run = number))"
            )
        };
        let mut sql = self.flow_and_status();
        if self.request.since.is_some() || self.request.until.is_some() {
            sql += " AND submitted_at >= :since AND submitted_at < :until";
        }
        if self.request.request_id.is_some() {
            sql += &format!(" AND {}", has_request_id(":request_id"));
        }
        if self.request.search.is_some() {
            // `freed_key` is stored after the large columns, so it is read only where there can be one.
            let has_key =
                "key = :search OR (key IS NULL AND caller_hash IS NOT NULL AND freed_key = :search)";
            let has_id = "substr(id, 1, length(:searched_id)) = :searched_id";
            sql += &format!(" AND ({has_key} OR {has_id} OR {})", has_request_id(":search"));
        }
        sql
    }

    /// One condition for all cases, such as `:flow IS NULL OR flow = :flow`, would keep the indexes from being used.
    pub fn flow_and_status(&self) -> String {
        let flow = if self.request.flow.is_some() { " AND flow = :flow" } else { "" };
        let status = if self.request.status.is_some() { " AND status = :status" } else { "" };
        [flow, status].concat()
    }

    /// The first column of up to `wanted` rows. The statement gets the range as `:low` and `:high`.
    pub fn numbers(
        &self,
        sql: &str,
        range: &Numbers,
        values: &[(&str, &dyn ToSql)],
        wanted: usize,
    ) -> rusqlite::Result<Vec<RunNumber>> {
        let range: [(&str, &dyn ToSql); 2] = [(":low", range.start()), (":high", range.end())];
        let mut found = Vec::new();
        self.for_each_row(sql, &[&range, values].concat(), |row| {
            found.push(row.get(0)?);
            Ok(found.len() < wanted)
        })?;
        Ok(found)
    }

    /// The first column of the first row, unless that is null or missing.
    pub fn value<T: FromSql>(&self, sql: &str, values: &[(&str, &dyn ToSql)]) -> rusqlite::Result<Option<T>> {
        let mut value = None;
        self.for_each_row(sql, values, |row| {
            value = row.get(0)?;
            Ok(false)
        })?;
        Ok(value)
    }

    /// Calls `take` with each row, until it returns false. A parameter that is not among `values` is the query's own.
    pub fn for_each_row(
        &self,
        sql: &str,
        values: &[(&str, &dyn ToSql)],
        mut take: impl FnMut(&Row<'_>) -> rusqlite::Result<bool>,
    ) -> rusqlite::Result<()> {
        let ListRequest { flow, status, request_id, search, .. } = self.request;
        let own: [(&str, &dyn ToSql); 7] = [
            (":flow", flow),
            (":status", &status.map(RunStatus::as_str)),
            (":since", &self.since),
            (":until", &self.until),
            (":request_id", request_id),
            (":search", search),
            (":searched_id", &self.request.searched_id_prefix()),
        ];
        let mut statement = self.db.prepare_cached(sql)?;
        for index in 1..=statement.parameter_count() {
            let name = statement.parameter_name(index).unwrap_or_default();
            let value = values.iter().chain(&own).find(|(known, _)| *known == name);
            let (_, value) = value.ok_or_else(|| rusqlite::Error::InvalidParameterName(name.into()))?;
            statement.raw_bind_parameter(index, value)?;
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()?
            && take(row)?
        {}
        drop(rows);
        let instructions = statement.reset_status(StatementStatus::VmStep).cast_unsigned();
        self.instructions.set(self.instructions.get() + u64::from(instructions));
        Ok(())
    }
}

/// Sorts numbers from several statements, and keeps the highest.
pub(super) fn highest_first(mut numbers: Vec<RunNumber>, limit: usize) -> Vec<RunNumber> {
    numbers.sort_unstable_by(|a, b| b.cmp(a));
    numbers.dedup();
    numbers.truncate(limit);
    numbers
}

pub(super) fn contains(descending: &[RunNumber], number: RunNumber) -> bool {
    descending.binary_search_by(|other| number.cmp(other)).is_ok()
}
