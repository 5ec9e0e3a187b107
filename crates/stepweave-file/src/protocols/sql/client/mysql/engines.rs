//! Finds out whether a statement may change a table that has no transactions, such as MyISAM's.
//!
//! The server says so at a rollback. But a statement that times out or loses its connection gets no answer to one.

use std::collections::HashMap;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::error::sql_error;
use crate::protocols::sql::error::SqlError;
use crate::protocols::sql::statement::Statement;

/// Takes a statement's words, joined by commas, as `:words`. A view or a trigger may lead to any table of its database.
const MAY_REACH_SUCH_A_TABLE: &str = "
    SELECT 1 FROM information_schema.tables
    WHERE FIND_IN_SET(LOWER(table_name), :words)
        AND (table_schema = DATABASE() OR FIND_IN_SET(LOWER(table_schema), :words))
        AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO')
    UNION ALL
    SELECT 1 FROM information_schema.tables
    WHERE table_schema = DATABASE()
        AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO')
        AND (EXISTS (SELECT 1 FROM information_schema.views
                WHERE table_schema = DATABASE() AND FIND_IN_SET(LOWER(table_name), :words))
            OR EXISTS (SELECT 1 FROM information_schema.triggers
                WHERE event_object_schema = DATABASE() AND FIND_IN_SET(LOWER(event_object_table), :words)))
    LIMIT 1";

/// What one connection has found out, by the words of each statement.
#[derive(Default)]
pub(super) struct Engines(HashMap<String, bool>);

impl Engines {
    pub async fn lack_transactions(
        &mut self,
        connection: &mut Conn,
        statement: &Statement,
    ) -> Result<bool, SqlError> {
        let words = Vec::from_iter(statement.words.iter().map(String::as_str)).join(",");
        if let Some(&known) = self.0.get(&words) {
            return Ok(known);
        }
        let parameters = vec![("words", words.as_str())];
        let found = match connection.exec_first::<u8, _, _>(MAY_REACH_SUCH_A_TABLE, parameters).await {
            Ok(row) => row.is_some(),
            // A server that will not say may have such tables.
            Err(mysql_async::Error::Server(error)) if error.state.starts_with("42") => true,
            Err(error) => return Err(sql_error(error)),
        };
        self.0.insert(words, found);
        Ok(found)
    }
}
