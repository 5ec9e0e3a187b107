//! Classifies MySQL's errors. Many of them share a SQLSTATE, and differ only in MySQL's own number.

use mysql_async::{DriverError, Error, IoError, ServerError};
use stepweave_expr::Value;

use crate::protocols::sql::client::tls::{NO_TLS, with_hint};
use crate::protocols::sql::error::{DatabaseError, SqlError};

/// "Data truncated for column", which does not quote the value.
pub(super) const TRUNCATED: u16 = 1265;

pub(super) fn sql_error(error: Error) -> SqlError {
    match error {
        Error::Server(error) => database_error(&error).into(),
        Error::Io(IoError::Io(error)) if is_packet_too_large(&error) => {
            SqlError::Unusable("has a value or a row that is larger than the limit of a reply".into())
        }
        Error::Io(IoError::Io(error)) => SqlError::Lost(with_hint(error.to_string())),
        Error::Io(IoError::Tls(error)) => SqlError::Unreachable(error.to_string()),
        Error::Driver(DriverError::NoClientSslFlagFromServer) => SqlError::Unreachable(NO_TLS.into()),
        Error::Driver(DriverError::ConnectionClosed) => SqlError::Lost("it was closed".into()),
        Error::Driver(error) => SqlError::Unusable(format!("was refused by the driver: {error}")),
        error => SqlError::Unusable(format!("was refused by the driver: {error}")),
    }
}

/// The driver does not export the type of this error.
fn is_packet_too_large(error: &std::io::Error) -> bool {
    error.get_ref().is_some_and(|cause| format!("{cause:?}") == "PacketTooLarge")
}

fn database_error(error: &ServerError) -> DatabaseError {
    let mut converted = DatabaseError::new(&error.state, &error.message);
    converted.details = vec![("number", error.code.into())];
    (converted.status, converted.is_transient) = match error.code {
        // A lock could not be had in time, or a row has changed since the transaction's snapshot.
        1020 | 1205 | 3572 => (409, true),
        // Too many connections, a server that is read-only for now, or a statement that ran too long.
        1040 | 1203 | 1226 | 1290 | 1836 | 3024 => (503, true),
        // A value that is missing, too large or of the wrong type, or that fails a check.
        1048 | 1153 | 1265 | 1364 | 1366 | 3819 | 4025 | 4178 | 4179 => (422, false),
        // No privilege.
        1044 | 1142 | 1143 | 1227 => (403, false),
        _ => (converted.status, converted.is_transient),
    };
    converted
}

/// MySQL's own number for an error that the server has sent.
pub(super) fn number_of(error: &SqlError) -> Option<u16> {
    let SqlError::Database(error) = error else { return None };
    let Some((_, Value::Int(number))) = error.details.first() else { return None };
    u16::try_from(*number).ok()
}
