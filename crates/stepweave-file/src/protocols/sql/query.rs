//! A call's transaction, one attempt's values for it, and the judgement of its result.

use std::sync::Arc;

use stepweave_expr::{EvalError, Value};

use super::error::{SqlError, SqlFailure};
use super::statement::{MARKER, StatementSource};
use crate::connector::{Attempt, FailWhen};
use crate::scope::Scope;

/// The key `rows`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rows {
    All,
    One,
    First,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

impl Isolation {
    pub fn as_sql(self) -> &'static str {
        match self {
            Self::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
            Self::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
            Self::Serializable => "ISOLATION LEVEL SERIALIZABLE",
        }
    }
}

#[derive(Debug)]
pub(super) struct Query {
    /// The name of the service.
    pub service: Arc<str>,
    pub statements: Vec<StatementSource>,
    pub rows: Rows,
    pub isolation: Option<Isolation>,
    pub fail_when: Option<FailWhen>,
}

#[derive(Clone)]
pub(crate) struct SqlRequest {
    pub(super) query: Arc<Query>,
    /// The values of each statement.
    pub(super) values: Vec<Vec<Value>>,
}

impl SqlRequest {
    pub(super) fn render(query: &Arc<Query>, scope: &Scope) -> Result<Self, EvalError> {
        let render = |statement: &StatementSource| {
            statement.values.iter().map(|value| value.template.render(scope)).collect::<Result<_, _>>()
        };
        let values = query.statements.iter().map(render).collect::<Result<_, _>>()?;
        Ok(Self { query: Arc::clone(query), values })
    }
}

pub(super) type SqlReply = Result<QueryResult, SqlFailure>;

/// What the statements of a transaction gave.
#[derive(Clone, Default)]
pub(crate) struct QueryResult {
    /// The result of the last statement that has columns.
    pub(super) returned: Option<Returned>,
    /// How many rows each statement changed.
    pub(super) changed: Vec<u64>,
}

#[derive(Clone)]
pub(super) struct Returned {
    /// A list of rows. Unless the call asks for all, it may hold only the first.
    pub rows: Value,
    pub count: u64,
}

impl Query {
    /// The statements with a `?` for each value, joined by semicolons.
    pub fn text(&self) -> String {
        let texts = self.statements.iter().map(|statement| statement.text.trim().replace(MARKER, "?"));
        texts.collect::<Vec<_>>().join("; ")
    }

    /// Applies `rows` and `fail_when`, and gives the step's value. A write is committed only if this accepts it.
    pub fn judge(&self, result: &QueryResult, attempt: &Attempt<'_>) -> Result<Value, SqlError> {
        if self.rows == Rows::One {
            let wrong_count = match &result.returned {
                Some(returned) => Some(returned.count).filter(|&count| count != 1),
                None if attempt.is_write() => result.changed.iter().copied().find(|&count| count != 1),
                None => Some(0),
            };
            if let Some(count) = wrong_count {
                return Err(SqlError::NotOneRow(count));
            }
        }
        let value = match (self.rows, result.returned.as_ref().map(|returned| &returned.rows)) {
            (Rows::All, rows) => rows.cloned().unwrap_or_else(|| Value::list([])),
            (_, Some(Value::List(rows))) => rows.first().cloned().into(),
            _ => Value::Null,
        };
        let Some(rule) = &self.fail_when else { return Ok(value) };
        match rule.apply(&value, attempt.scope) {
            Ok(None) => Ok(value),
            Ok(Some(rejection)) => {
                Err(SqlError::Rejected { status: rejection.status, message: rejection.message, value })
            }
            Err(error) => Err(SqlError::Unusable(error.to_string())),
        }
    }
}
