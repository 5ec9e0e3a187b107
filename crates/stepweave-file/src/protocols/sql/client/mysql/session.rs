//! Runs statements on one connection.

use std::collections::HashMap;

use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn};
use stepweave_expr::Value;

use super::decode::{Decoder, may_be_json};
use super::encode::bind;
use super::engines::Engines;
use super::error::sql_error;
use super::kill::Identity;
use crate::protocols::sql::error::{ColumnError, SqlError};
use crate::protocols::sql::rows::RowSet;
use crate::protocols::sql::statement::Statement;

/// MySQL's answer to such statements as `CREATE TRIGGER`, none of which gives rows.
const CANNOT_BE_PREPARED: u16 = 1295;

/// In MariaDB, `JSON` stands for a text column with this check.
const IS_JSON: &str = "SELECT 1 FROM information_schema.check_constraints \
    WHERE constraint_schema = ? AND table_name = ? AND check_clause = CONCAT('json_valid(`', ?, '`)')";

pub(super) struct Session {
    pub connection: Conn,
    pub identity: Option<Identity>,
    /// Whether the connection has broken.
    pub is_lost: bool,
    pub engines: Engines,
    /// Whether a column is JSON, by its schema, its table and its name.
    json_columns: HashMap<[Vec<u8>; 3], bool>,
}

pub(super) struct Warning {
    /// A note is milder than a warning, as for a decimal that was rounded.
    pub is_note: bool,
    pub number: u16,
    pub message: String,
}

impl Session {
    pub fn new(connection: Conn, identity: Option<Identity>) -> Self {
        Self {
            connection,
            identity,
            is_lost: false,
            engines: Engines::default(),
            json_columns: HashMap::new(),
        }
    }

    pub async fn command(&mut self, sql: &str) -> Result<(), SqlError> {
        let result = self.connection.query_drop(sql).await.map_err(sql_error);
        self.is_lost = matches!(result, Err(SqlError::Lost(_)));
        result
    }

    /// The warnings of the last statement. Asking does not clear them.
    pub async fn warnings(&mut self) -> Result<Vec<Warning>, SqlError> {
        let read = |(level, number, message): (String, u16, Vec<u8>)| Warning {
            is_note: level == "Note",
            number,
            message: String::from_utf8_lossy(&message).into(),
        };
        self.connection.query_map("SHOW WARNINGS", read).await.map_err(sql_error)
    }

    /// Runs a statement once, and gives the count of rows that it changed. `as_times` are the indices of parameters to
    /// bind as times, besides those that are known to take one.
    pub async fn run(
        &mut self,
        statement: &Statement,
        values: &[Value],
        as_times: &[usize],
        rows: &mut RowSet,
    ) -> Result<u64, SqlError> {
        let (text, parameters) = bind(statement, values, as_times);
        let prepared = match self.connection.prep(&text).await {
            Err(mysql_async::Error::Server(error))
                if error.code == CANNOT_BE_PREPARED && values.is_empty() =>
            {
                return self.command(&text).await.map(|()| 0);
            }
            prepared => prepared.map_err(sql_error)?,
        };
        // Nothing can be looked up while rows arrive.
        for column in prepared.columns().iter().filter(|column| may_be_json(column)) {
            self.look_up_json(column).await?;
        }

        let mut result = self.connection.exec_iter(&prepared, parameters).await.map_err(sql_error)?;
        let columns = result.columns().unwrap_or_default();
        rows.begin(columns.iter().map(|column| column.name_str().into()))?;
        let mut decoders = Vec::new();
        for column in columns.iter() {
            let name = column.name_str();
            let is_json = statement.json_aliases.contains(&name.to_lowercase())
                || (may_be_json(column) && self.json_columns.get(&origin(column)) == Some(&true));
            decoders.push(Decoder::of(column, is_json).map_err(|error| error.in_column(&name))?);
        }
        while let Some(row) = result.next().await.map_err(sql_error)? {
            rows.push(|index| {
                decoders[index].decode(row.as_ref(index).ok_or(ColumnError::Invalid("data"))?)
            })?;
            drop(row);
            rows.make_room().await?;
        }
        // A procedure may give further results, and an error after any of them.
        result.drop_result().await.map_err(sql_error)?;

        Ok(match self.rows_matched() {
            _ if !columns.is_empty() && statement.changes_rows() => rows.count(),
            Some(matched) if statement.verb == "update" => matched,
            _ => self.connection.affected_rows(),
        })
    }

    /// The first number in "Rows matched: 1  Changed: 0". As in PostgreSQL, a row that is updated counts even if it had
    /// those values already. The flag `CLIENT_FOUND_ROWS` would also count a duplicate that an insert leaves alone.
    fn rows_matched(&self) -> Option<u64> {
        self.connection
            .info()
            .split(|next: char| !next.is_ascii_digit())
            .find_map(|digits| digits.parse().ok())
    }

    async fn look_up_json(&mut self, column: &Column) -> Result<(), SqlError> {
        let origin = origin(column);
        if !self.json_columns.contains_key(&origin) {
            let is_json = match self.connection.exec_first::<u8, _, _>(IS_JSON, origin.to_vec()).await {
                Ok(found) => found.is_some(),
                // MySQL has other columns in that table, and a type of its own for JSON.
                Err(mysql_async::Error::Server(error)) if error.state.starts_with("42") => false,
                Err(error) => return Err(sql_error(error)),
            };
            self.json_columns.insert(origin, is_json);
        }
        Ok(())
    }
}

fn origin(column: &Column) -> [Vec<u8>; 3] {
    [column.schema_ref(), column.org_table_ref(), column.org_name_ref()].map(<[u8]>::to_vec)
}
