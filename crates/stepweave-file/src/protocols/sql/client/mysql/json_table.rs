//! Keeps a `json_table` from altering values in silence.
//!
//! | Left alone | So |
//! |---|---|
//! | MySQL gives null for a value that its column cannot hold | the statement has `ERROR ON ERROR` on each column |
//! | MariaDB cuts such a value to fit, and only warns, even with that clause | a warning about a column is an error |
//! | MariaDB drops a time's offset, and MySQL refuses its `Z` | times are sent in UTC, with no zone |
//! | MySQL reads a fraction as a double | numbers for decimals and text are sent as strings |

use std::borrow::Cow;

use mysql_async::{Error, ServerError};
use stepweave_expr::Value;

use super::encode::time;
use super::error::{TRUNCATED, sql_error};
use super::session::Session;
use crate::protocols::sql::error::SqlError;
use crate::protocols::sql::statement::{ColumnKind, PathStep, Statement};

/// MariaDB lists only 64 warnings by default, and counts a note about rounding among them. MySQL skips the comment.
const LIST_ALL_WARNINGS: &str = "/*M! SET sql_notes = 0, max_error_count = 65535 */";
const MOST_WARNINGS: usize = 65_535;

/// "Out of range value", "Data truncated", and two forms of "Incorrect value". Each names its column.
const ALTERED_VALUE: [u16; 4] = [1264, TRUNCATED, 1292, 1366];
/// The SQLSTATE "data exception".
const DATA_EXCEPTION: &str = "22000";

const ZONE_HINT: &str =
    "a time may have a zone only if the document is one expression, and only time columns read it";

/// A column that may read a value or a part of it, with the rest of its path from that value.
type ColumnPath<'a> = (&'a [PathStep], ColumnKind);

/// Readies the session for the statement, and gives the values to bind.
pub(super) async fn prepare<'a>(
    session: &mut Session,
    statement: &Statement,
    values: &'a [Value],
) -> Result<Cow<'a, [Value]>, SqlError> {
    let mut bound = Cow::Borrowed(values);
    for table in &statement.json_tables {
        let Some(index) = table.document else { continue };
        let document = match &values[index] {
            Value::Text(json) => Value::parse(json).unwrap_or_default(),
            document => document.clone(),
        };
        let columns = Vec::from_iter(table.columns.iter().map(|column| (&column.path[..], column.kind)));
        if let Some(document @ (Value::List(_) | Value::Object(_))) = adapt(&document, &columns)? {
            bound.to_mut()[index] = document;
        }
    }
    if !statement.json_tables.is_empty() {
        session.command(LIST_ALL_WARNINGS).await?;
    }
    Ok(bound)
}

/// Fails if the server has warned that a column altered a value in the statement that has just run.
pub(super) async fn check_warnings(session: &mut Session, statement: &Statement) -> Result<(), SqlError> {
    if statement.json_tables.is_empty() {
        return Ok(());
    }
    let mut warnings = session.warnings().await?;
    let is_complete = warnings.len() < MOST_WARNINGS;
    warnings.retain(|warning| !warning.is_note && ALTERED_VALUE.contains(&warning.number));
    for warning in warnings {
        let lower_case = warning.message.to_lowercase();
        let is_named = |name: &str| {
            ['\'', '`'].iter().any(|quote| lower_case.contains(&format!("{quote}{name}{quote}")))
        };
        let mut columns = statement.json_tables.iter().flat_map(|table| &table.columns);
        if let Some(column) = columns.find(|column| is_named(&column.name)) {
            let message = match column.kind {
                ColumnKind::Time => format!("{} ({ZONE_HINT})", warning.message),
                _ => warning.message,
            };
            return Err(data_exception(warning.number, message));
        }
    }
    if is_complete {
        return Ok(());
    }
    Err(SqlError::Unusable(
        "drew too many warnings to tell whether `json_table` altered a value; send fewer rows".into(),
    ))
}

fn data_exception(code: u16, message: String) -> SqlError {
    sql_error(Error::Server(ServerError { code, message, state: DATA_EXCEPTION.into() }))
}

/// The value in a form that its readers take exactly, or `None` if it has that form already.
fn adapt(value: &Value, columns: &[ColumnPath<'_>]) -> Result<Option<Value>, SqlError> {
    if columns.is_empty() {
        return Ok(None);
    }
    match value {
        Value::List(items) => {
            let mut changed: Option<Vec<Value>> = None;
            for (index, item) in items.iter().enumerate() {
                let leads_here = |step: &PathStep| matches!(step, PathStep::Item(wanted) if wanted.is_none_or(|wanted| wanted == index));
                if let Some(item) = adapt(item, &descend(columns.iter().copied(), leads_here))? {
                    changed.get_or_insert_with(|| items.to_vec())[index] = item;
                }
            }
            Ok(changed.map(Value::list))
        }
        Value::Object(fields) => {
            let mut changed: Option<Vec<(&str, Value)>> = None;
            for (index, (name, field)) in fields.iter().enumerate() {
                let name = name.to_lowercase();
                let leads_here = |step: &PathStep| matches!(step, PathStep::Field(wanted) if wanted.as_ref().is_none_or(|wanted| *wanted == name));
                if let Some(field) = adapt(field, &descend(columns.iter().map(unwrapped), leads_here))? {
                    let copy = || fields.iter().map(|(name, field)| (&**name, field.clone())).collect();
                    changed.get_or_insert_with(copy)[index].1 = field;
                }
            }
            Ok(changed.map(Value::object))
        }
        scalar => {
            let arrived = columns.iter().map(unwrapped).filter(|(path, _)| path.is_empty());
            adapt_scalar(scalar, &Vec::from_iter(arrived.map(|(_, kind)| kind)))
        }
    }
}

/// The readers of one part of a list or an object.
fn descend<'a>(
    columns: impl Iterator<Item = ColumnPath<'a>>,
    leads_there: impl Fn(&PathStep) -> bool,
) -> Vec<ColumnPath<'a>> {
    let follow = |(path, kind): ColumnPath<'a>| match path {
        [] => (kind == ColumnKind::Subtree).then_some((path, kind)),
        [step, rest @ ..] => leads_there(step).then_some((rest, kind)),
    };
    columns.filter_map(follow).collect()
}

/// A path may take a value that is no list for a list of one.
fn unwrapped<'a>(&(mut path, kind): &ColumnPath<'a>) -> ColumnPath<'a> {
    while let [PathStep::Item(None | Some(0)), rest @ ..] = path {
        path = rest;
    }
    (path, kind)
}

/// A value that columns of different kinds read must stay as it is, since a new form would alter it for one of them.
fn adapt_scalar(value: &Value, kinds: &[ColumnKind]) -> Result<Option<Value>, SqlError> {
    let is_only_for = |wanted| !kinds.is_empty() && kinds.iter().all(|kind| *kind == wanted);
    if is_only_for(ColumnKind::Time) {
        return Ok(
            time(value).map(|time| time.naive_utc().format("%Y-%m-%d %H:%M:%S%.6f").to_string().into())
        );
    }
    let becomes_double = match value {
        Value::Int(int) => i64::try_from(*int).is_err() && u64::try_from(*int).is_err(),
        value => matches!(value, Value::Decimal(_)),
    };
    if !becomes_double || !kinds.contains(&ColumnKind::Exact) {
        return Ok(None);
    }
    let written = value.to_text();
    if is_only_for(ColumnKind::Exact) {
        Ok(Some((&*written).into()))
    } else if written.parse::<f64>().is_ok_and(|double| digits(&format!("{double:e}")) == digits(&written)) {
        Ok(None)
    } else {
        let message = "a number has more digits than a double keeps, and columns of different types read it in \
                       `json_table`; give it as a string";
        Err(data_exception(TRUNCATED, message.into()))
    }
}

/// The significant digits of a number.
fn digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').into()
}
