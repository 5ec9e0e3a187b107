//! Tells a damaged file from one that cannot be used for the moment. Opening a large store does not read all of it, so
//! any statement may be the first to meet damage.

use std::fmt::Display;

use rusqlite::{Error, ErrorCode};

use crate::error::{StoreError, StoreErrorKind};

/// Whether SQLite's own structures are broken, so that a further write could do more harm.
pub(super) fn is_corrupt(error: &Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// Whether the file is corrupt, or a row is missing or holds what the store never writes.
pub(super) fn is_damage(error: &Error) -> bool {
    is_corrupt(error)
        || matches!(
            error,
            Error::QueryReturnedNoRows
                | Error::FromSqlConversionFailure(..)
                | Error::InvalidColumnType(..)
                | Error::IntegralValueOutOfRange(..)
                | Error::Utf8Error(..)
        )
}

/// `store` names the store, as the subject of a sentence.
pub(super) fn damaged(store: impl Display, symptom: impl Display) -> StoreError {
    let message =
        format!("{store} is damaged ({symptom}); see `stepweave store check`, and restore it from a backup");
    StoreError::new(StoreErrorKind::Damaged, message)
}

pub(super) fn unreadable(error: Error) -> StoreError {
    if is_damage(&error) {
        return damaged("the store", error);
    }
    StoreError::new(StoreErrorKind::Unavailable, format!("the store cannot be read: {error}"))
}
