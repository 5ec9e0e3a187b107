//! Collects a statement's rows within the size limit, and has the conversions that both drivers need.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::NaiveDateTime;
use serde::Serialize;
use stepweave_expr::{MAX_DEPTH, Value};

use super::error::{ColumnError, SqlError};
use super::query::{Returned, Rows};
use crate::json::Json;

/// About what a value costs in memory beyond its contents, in a row that is not kept as text.
const VALUE_OVERHEAD: usize = 64;

/// Rows are kept as JSON text, which takes a fraction of the memory of their values, and is what a journal gives back.
pub(super) struct RowSet {
    wanted: Rows,
    limit: usize,
    /// `None` for a statement that has no columns.
    names: Option<Vec<Arc<str>>>,
    count: u64,
    json: Vec<u8>,
    /// The rows that hold bytes, which JSON would turn into strings, by their index. `json` has null for them.
    with_bytes: Vec<(usize, Value)>,
    size_with_bytes: usize,
}

impl RowSet {
    pub fn new(wanted: Rows, limit: usize) -> Self {
        Self {
            wanted,
            limit,
            names: None,
            count: 0,
            json: vec![b'['],
            with_bytes: Vec::new(),
            size_with_bytes: 0,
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
        *self = Self {
            names: Some(names).filter(|names| !names.is_empty()),
            ..Self::new(self.wanted, self.limit)
        };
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
            self.json.push(b',');
        }
        serde_json::to_writer(&mut self.json, &row).expect("a row is data");
        if self.json.len() + self.size_with_bytes > self.limit {
            return Err(SqlError::TooLarge(self.limit));
        }
        Ok(())
    }

    /// Gives `None` for a statement that has no columns.
    pub fn finish(mut self) -> Result<Option<Returned>, SqlError> {
        if self.names.is_none() {
            return Ok(None);
        }
        self.json.push(b']');
        let json = str::from_utf8(&self.json).expect("JSON is UTF-8");
        // A JSON column may be as deep as any reply, and lies inside a row and an array.
        let mut rows = Value::parse_within(json, 2 * MAX_DEPTH)
            .map_err(|error| SqlError::Unusable(format!("got a result that cannot be used: {error}")))?;
        if !self.with_bytes.is_empty()
            && let Value::List(list) = &rows
        {
            let mut list = list.to_vec();
            for (index, row) in self.with_bytes {
                list[index] = row;
            }
            rows = Value::list(list);
        }
        Ok(Some(Returned { rows, count: self.count }))
    }
}

pub(super) fn text(bytes: &[u8]) -> Result<&str, ColumnError> {
    str::from_utf8(bytes).map_err(|_| ColumnError::Invalid("UTF-8"))
}

pub(super) fn json(bytes: &[u8]) -> Result<Value, ColumnError> {
    Value::parse(text(bytes)?).map_err(|error| ColumnError::Json(error.to_string()))
}

pub(super) fn decimal(digits: &str) -> Result<Value, ColumnError> {
    Value::parse_number(digits).ok_or(ColumnError::Invalid("as a number"))
}

/// The shortest decimal that reads back as the same float. What JSON has no number for is a string.
pub(super) fn float<F: Into<f64> + Serialize + Copy>(float: F) -> Value {
    match float.into() {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        wide if wide.is_nan() => "NaN".into(),
        _ => Json::from_serialize(&float).expect("a finite float is JSON").value,
    }
}

/// A time in UTC, as RFC 3339 writes it.
pub(super) fn timestamp(time: NaiveDateTime) -> Value {
    format!("{}T{}Z", time.date(), time.time()).into()
}
