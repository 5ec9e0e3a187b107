//! Finds the runs that a key, a request id, the start of an id or a wake time names. Only indexes are read.

use rusqlite::ToSql;

use super::search::{Numbers, Search, contains, highest_first};
use crate::query::ListRequest;
use crate::sqlite::columns::{NEVER, RunNumber, to_micros};
use crate::sqlite::lookup::BLOCK_BITS;

impl Search<'_> {
    pub fn naming_conditions(&self) -> usize {
        let ListRequest { key, request_id, id_prefix, search, due_by, .. } = self.request;
        [key, request_id, id_prefix, search].into_iter().flatten().count() + usize::from(due_by.is_some())
    }

    /// The runs that every naming condition names, or `None` if there is no such condition. Each condition gives only
    /// its highest `limit`.
    pub fn named(&self, numbers: &Numbers, limit: usize) -> rusqlite::Result<Option<Vec<RunNumber>>> {
        let mut named = self.named_without_request_ids(numbers, limit)?;
        if let Some(id) = &self.request.request_id {
            intersect(&mut named, self.by_request_id(id, numbers, limit)?);
        }
        if let Some(text) = &self.request.search {
            let mut runs = [self.by_key(text, numbers)?, self.by_request_id(text, numbers, limit)?].concat();
            if let Some(digits) = self.request.searched_id_prefix() {
                runs.extend(self.by_id_prefix(&digits, numbers)?);
            }
            intersect(&mut named, highest_first(runs, limit));
        }
        Ok(named)
    }

    /// Like [`named`](Self::named), with only the conditions whose indexes cover unindexed runs too.
    pub fn named_without_request_ids(
        &self,
        numbers: &Numbers,
        limit: usize,
    ) -> rusqlite::Result<Option<Vec<RunNumber>>> {
        let mut named = None;
        if let Some(key) = &self.request.key {
            intersect(&mut named, highest_first(self.by_key(key, numbers)?, limit));
        }
        if let Some(digits) = &self.request.id_prefix {
            intersect(&mut named, highest_first(self.by_id_prefix(digits, numbers)?, limit));
        }
        if let Some(time) = self.request.due_by {
            let sql = "SELECT run FROM parked INDEXED BY parked_by_wake_time
                       WHERE flow = :flow AND wake_at <= :value AND +run BETWEEN :low AND :high";
            let runs = self.in_each_flow(sql, &to_micros(time).min(NEVER - 1), numbers)?;
            intersect(&mut named, highest_first(runs, limit));
        }
        Ok(named)
    }

    fn by_key(&self, key: &str, numbers: &Numbers) -> rusqlite::Result<Vec<RunNumber>> {
        let sql = "SELECT number FROM runs INDEXED BY runs_by_key
                       WHERE flow = :flow AND key = :value AND +number BETWEEN :low AND :high
                   UNION ALL
                   SELECT run FROM freed_keys WHERE key = :value AND flow = :flow AND run BETWEEN :low AND :high";
        self.in_each_flow(sql, &key, numbers)
    }

    fn by_id_prefix(&self, digits: &str, numbers: &Numbers) -> rusqlite::Result<Vec<RunNumber>> {
        // `g` comes after every hexadecimal digit.
        let sql = "SELECT number FROM runs WHERE id >= :value AND id < :value || 'g' AND +number BETWEEN :low AND :high";
        self.numbers(sql, numbers, &[(":value", &digits)], usize::MAX)
    }

    fn by_request_id(&self, id: &str, numbers: &Numbers, limit: usize) -> rusqlite::Result<Vec<RunNumber>> {
        const NEXT_BLOCK: &str = "SELECT max(block) FROM request_ids WHERE block < :block";
        const RUNS: &str = "SELECT run FROM request_ids
            WHERE block = :block AND request_id = :value AND run BETWEEN :low AND :high ORDER BY run DESC";
        let mut found = Vec::new();
        let mut block = (numbers.end() >> BLOCK_BITS) + 1;
        while found.len() < limit
            && let Some(next) = self.value::<i64>(NEXT_BLOCK, &[(":block", &block)])?
            && next < block
        {
            block = next;
            found.extend(self.numbers(
                RUNS,
                numbers,
                &[(":block", &block), (":value", &id)],
                limit - found.len(),
            )?);
        }
        Ok(found)
    }

    /// Runs a statement for the query's flow, or else for each flow that has runs, since its index begins with the flow.
    fn in_each_flow(
        &self,
        sql: &str,
        value: &dyn ToSql,
        numbers: &Numbers,
    ) -> rusqlite::Result<Vec<RunNumber>> {
        if self.request.flow.is_some() {
            return self.numbers(sql, numbers, &[(":value", value)], usize::MAX);
        }
        let mut found = Vec::new();
        let mut next: Option<String> = self.value("SELECT min(flow) FROM runs", &[])?;
        while let Some(flow) = next {
            found.extend(self.numbers(sql, numbers, &[(":flow", &flow), (":value", value)], usize::MAX)?);
            next = self.value("SELECT min(flow) FROM runs WHERE flow > :flow", &[(":flow", &flow)])?;
            // A damaged index must not make this loop endless.
            next = next.filter(|next| *next > flow);
        }
        Ok(found)
    }
}

fn intersect(named: &mut Option<Vec<RunNumber>>, runs: Vec<RunNumber>) {
    match named {
        Some(named) => named.retain(|run| contains(&runs, *run)),
        None => *named = Some(runs),
    }
}
