//! Turns the errors of `tokio-postgres` into ours.

use std::error::Error as _;

use tokio_postgres::error::DbError;

use crate::protocols::sql::client::tls::{NO_TLS, with_hint};
use crate::protocols::sql::error::{DatabaseError, SqlError};

pub(super) fn sql_error(error: &tokio_postgres::Error) -> SqlError {
    if let Some(error) = error.as_db_error() {
        return database_error(error).into();
    }
    match error.source() {
        Some(cause) if cause.to_string() == "server does not support TLS" => {
            SqlError::Unreachable(NO_TLS.into())
        }
        Some(cause) if cause.is::<std::io::Error>() => SqlError::Lost(with_hint(cause.to_string())),
        Some(cause) => SqlError::Unusable(format!("{error}: {cause}")),
        None if error.is_closed() => SqlError::Lost("it was closed".into()),
        // `COPY … STDIN` and `COPY … STDOUT` end here.
        None => SqlError::Unusable(format!("got an {error}")),
    }
}

fn database_error(error: &DbError) -> DatabaseError {
    let mut converted = DatabaseError::new(error.code().code(), error.message());
    // These list the whole failing row, with columns that the statement never named.
    let detail = error.detail().filter(|_| !matches!(error.code().code(), "23502" | "23514" | "44000"));
    converted.details = vec![("detail", detail.into()), ("constraint", error.constraint().into())];
    // The server could not tell the type of a parameter, or choose an operator for it.
    if matches!(&*converted.code, "42P18" | "42725") {
        converted.message += " (give the value a type, as in `${…}::integer`)";
    }
    converted
}
