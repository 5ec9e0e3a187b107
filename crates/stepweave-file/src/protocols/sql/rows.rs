//! Collects a statement's rows within the size limit and the budget for memory.

use std::collections::HashSet;
use std::sync::Arc;

use stepweave::unstable::heavy::{Lane, Owner, offload};
use stepweave::unstable::memory::{Reservation, Wait};
use stepweave_expr::{Hold, MAX_DEPTH, Value};

use super::error::{ColumnError, SqlError};
use super::query::{Returned, Rows};
use crate::connector::Attempt;
use crate::memory::{Buffer, HeldBytes};

/// About what a value costs in memory beyond its contents, in a row that is not kept as text.
const VALUE_OVERHEAD: usize = 64;

/// After this much JSON, the rows are counted against the budget, and the task yields to other work.
const BATCH_SIZE: usize = 64 << 10;

/// Rows are kept as JSON text, which takes a fraction of the memory of their values, and is what a journal gives back.
pub(super) struct RowSet {
    wanted: Rows,
    limit: usize,
    /// `None` for a statement that has no columns.
    names: Option<Vec<Arc<str>>>,
    count: u64,
    /// The JSON of the earlier batches, and of the current one.
    json: Buffer,
    batch: Vec<u8>,
    wait: Wait,
    owner: Owner,
    /// The rows that hold bytes, which JSON would turn into strings, by their index. `json` has null for them.
    with_bytes: Vec<(usize, Value)>,
    size_with_bytes: usize,
    memory_with_bytes: Reservation,
}

impl RowSet {
    pub fn new(wanted: Rows, attempt: &Attempt<'_>) -> Self {
        // Nothing has been committed yet, so a write is owed no more than a read.
        let (account, wait) = (attempt.scope.account(), Wait::within(attempt.cx));
        Self {
            wanted,
            limit: attempt.scope.limits().reply_size,
            names: None,
            count: 0,
            json: Buffer::new(account.reservation(), wait),
            batch: vec![b'['],
            wait,
            owner: Owner::named(attempt.cx.flow()),
            with_bytes: Vec::new(),
            size_with_bytes: 0,
            memory_with_bytes: account.reservation(),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Begins a result with these columns, in place of any earlier one.
    pub fn begin(&mut self, names: impl Iterator<Item = Arc<str>>) -> Result<(), SqlError> {
        let names: Vec<_> = names.collect();
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
            return Err(ColumnError::Duplicate.in_column(name));
        }
        self.names = Some(names).filter(|names| !names.is_empty());
        (self.count, self.size_with_bytes) = (0, 0);
        self.json = Buffer::new(self.memory_with_bytes.account().reservation(), self.wait);
        self.batch.truncate(0);
        self.batch.push(b'[');
        self.with_bytes.clear();
        self.memory_with_bytes.shrink_to(0);
        Ok(())
    }

    /// Counts the rows so far against the budget, if they make a batch. Call it after each row.
    pub async fn make_room(&mut self) -> Result<(), SqlError> {
        if self.batch.len() + self.size_with_bytes - self.memory_with_bytes.bytes() >= BATCH_SIZE {
            self.end_batch().await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn end_batch(&mut self) -> Result<(), SqlError> {
        self.json.push(&std::mem::take(&mut self.batch)).await?;
        let uncounted = self.size_with_bytes - self.memory_with_bytes.bytes();
        self.memory_with_bytes.grow(uncounted, self.wait).await?;
        self.memory_with_bytes.shrink_to(self.size_with_bytes);
        Ok(())
    }

    /// Adds a row. `decode` gives the value of the column at an index.
    pub fn push(
        &mut self,
        mut decode: impl FnMut(usize) -> Result<Value, ColumnError>,
    ) -> Result<(), SqlError> {
        let index = self.count as usize;
        self.count += 1;
        if index > 0 && self.wanted != Rows::All {
            return Ok(());
        }
        let names = self.names.as_deref().unwrap_or_default();
        let mut fields = Vec::with_capacity(names.len());
        for (column, name) in names.iter().enumerate() {
            fields.push((Arc::clone(name), decode(column).map_err(|error| error.in_column(name))?));
        }
        let mut row = Value::object(fields);
        if row.has_bytes() {
            self.size_with_bytes += row.json_size() + (names.len() + 2) * VALUE_OVERHEAD;
            self.with_bytes.push((index, std::mem::take(&mut row)));
        }
        if index > 0 {
            self.batch.push(b',');
        }
        serde_json::to_writer(&mut self.batch, &row).expect("a row is data");
        if self.json.length() + self.batch.len() + self.size_with_bytes > self.limit {
            return Err(SqlError::TooLarge(self.limit));
        }
        Ok(())
    }

    /// Gives `None` for a statement that has no columns.
    pub async fn finish(mut self) -> Result<Option<Returned>, SqlError> {
        if self.names.is_none() {
            return Ok(None);
        }
        self.batch.push(b']');
        if self.json.length() == 0 {
            self.json.expect(self.batch.len()).await?;
        }
        self.end_batch().await?;
        let Self { json, with_bytes, memory_with_bytes, owner, count, .. } = self;
        let json = json.finish().await?;
        let rows = match Lane::for_bytes(json.len()) {
            Some(lane) => {
                offload(owner, lane, move |_| parse_rows(json, with_bytes, memory_with_bytes)).await
            }
            None => parse_rows(json, with_bytes, memory_with_bytes),
        };
        Ok(Some(Returned { rows: rows?, count }))
    }
}

fn parse_rows(
    HeldBytes { bytes, mut reservation }: HeldBytes,
    with_bytes: Vec<(usize, Value)>,
    _memory_with_bytes: Reservation,
) -> Result<Value, SqlError> {
    // A JSON column may be as deep as any reply, and lies inside a row and an array.
    let mut rows = Value::parse_in_place(bytes, 2 * MAX_DEPTH)
        .map_err(|_| SqlError::Unusable("got a result that cannot be used: it nests too deeply".into()))?;
    if !with_bytes.is_empty()
        && let Value::List(list) = &rows
    {
        let mut list = list.to_vec();
        for (index, row) in with_bytes {
            list[index] = row;
        }
        rows = Value::list(list);
        reservation.resize(rows.unheld_memory());
    }
    rows.keep(Hold::new(reservation));
    Ok(rows)
}
