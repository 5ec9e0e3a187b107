//! Finds out which parameters take times.
//!
//! A time in a flow is a string in RFC 3339. MySQL reads no such string as a time, and MariaDB does not say what type a
//! parameter has. Binding every such string as a time would alter those that go into text columns. So they are bound as
//! text, and if the server complains of them, the statement is rolled back to a savepoint and tried with times. A
//! parameter that takes a time is remembered, so only a call's first attempt pays for this.

use std::sync::atomic::Ordering;

use mysql_async::prelude::Queryable;
use stepweave_expr::Value;

use super::encode::{has_offset, substituting, undecided_times};
use super::error::{TRUNCATED, number_of, sql_error};
use super::session::Session;
use crate::protocols::sql::error::SqlError;
use crate::protocols::sql::rows::RowSet;
use crate::protocols::sql::statement::{ParameterContext, Statement};

/// "Data truncated", and two forms of "Incorrect datetime value".
const COMPLAINTS: [u16; 3] = [TRUNCATED, 1292, 1525];

/// MariaDB's "Illegal parameter data types for operation".
const ILLEGAL_TYPES: u16 = 4078;

/// Takes the place of one value, to show whether a complaint is about that parameter or about an equal one.
const PROBE: &str = "1987-06-05T04:03:02Z";

/// The number and the message of each complaint about one run of a statement.
struct Complaints(Vec<(u16, String)>);

impl Complaints {
    fn quote(&self, value: &Value) -> bool {
        match value {
            Value::List(items) => items.iter().any(|item| self.quote(item)),
            _ => self.0.iter().any(|(_, message)| message.contains(&*value.to_text())),
        }
    }

    fn truncations(&self) -> usize {
        self.0.iter().filter(|(number, _)| *number == TRUNCATED).count()
    }
}

pub(super) async fn run_finding_times(
    session: &mut Session,
    statement: &Statement,
    values: &[Value],
    rows: &mut RowSet,
) -> Result<u64, SqlError> {
    find_compared_times(session, statement, values).await?;
    let mut undecided = undecided_times(statement, values);
    // An error hides the complaints that would follow it, so this may take several rounds.
    while !undecided.is_empty() {
        session.command("SAVEPOINT stepweave_times").await?;
        let result = session.run(statement, values, &[], rows).await;
        let complaints = complaints(session, &result).await?;
        if complaints.truncations() == 0 && !undecided.iter().any(|&index| complaints.quote(&values[index])) {
            return result;
        }
        roll_back(session).await?;

        let mut found = Vec::new();
        for &index in &undecided {
            let takes_time = if !complaints.quote(&values[index]) {
                complaints.truncations() > 0
                    && trial(session, statement, values, &[index], rows).await?.truncations()
                        < complaints.truncations()
            } else if undecided.len() > 1 {
                let mut probed = values.to_vec();
                probed[index] = PROBE.into();
                trial(session, statement, &probed, &found, rows).await?.quote(&probed[index])
            } else {
                true
            };
            found.extend(takes_time.then_some(index));
        }
        if found.is_empty() {
            break;
        }
        for index in found {
            statement.parameters[index].takes_time.store(true, Ordering::Relaxed);
        }
        undecided = undecided_times(statement, values);
    }
    session.run(statement, values, &[], rows).await
}

/// Finds the times that are compared by order, of which MariaDB may drop the offset without a complaint.
///
/// It lets a geometry be compared with text, and not with a time. It checks that while it prepares a statement, so nothing runs.
async fn find_compared_times(
    session: &mut Session,
    statement: &Statement,
    values: &[Value],
) -> Result<(), SqlError> {
    for index in undecided_times(statement, values) {
        let parameter = &statement.parameters[index];
        if parameter.place != ParameterContext::Ordered || !has_offset(&values[index]) {
            continue;
        }
        match session.connection.prep(substituting(statement, values, index, "POINT(0, 0)")).await {
            Err(mysql_async::Error::Server(error)) if error.code == ILLEGAL_TYPES => {
                parameter.takes_time.store(true, Ordering::Relaxed);
            }
            Ok(_) | Err(mysql_async::Error::Server(_)) => {}
            Err(error) => return Err(sql_error(error)),
        }
    }
    Ok(())
}

/// Runs the statement, and rolls it back.
async fn trial(
    session: &mut Session,
    statement: &Statement,
    values: &[Value],
    as_times: &[usize],
    rows: &mut RowSet,
) -> Result<Complaints, SqlError> {
    let result = session.run(statement, values, as_times, rows).await;
    let complaints = complaints(session, &result).await?;
    roll_back(session).await?;
    Ok(complaints)
}

/// The complaints about the statement that has just run. An error that may have ended the transaction is passed on.
async fn complaints(session: &mut Session, result: &Result<u64, SqlError>) -> Result<Complaints, SqlError> {
    let mut messages = match result {
        Ok(_) if session.connection.get_warnings() == 0 => Vec::new(),
        Ok(_) => {
            session.warnings().await?.into_iter().map(|warning| (warning.number, warning.message)).collect()
        }
        Err(error @ SqlError::Database(sent)) if !sent.is_transient => {
            vec![(number_of(error).unwrap_or_default(), sent.message.clone())]
        }
        Err(error) => return Err(error.clone()),
    };
    messages.retain(|(number, _)| COMPLAINTS.contains(number));
    Ok(Complaints(messages))
}

async fn roll_back(session: &mut Session) -> Result<(), SqlError> {
    session.command("ROLLBACK TO SAVEPOINT stepweave_times").await?;
    if session.connection.get_warnings() == 0 {
        return Ok(());
    }
    Err(SqlError::Irreversible)
}
