//! The seam for what the server and the command do with the file of a SQLite store.

use std::path::PathBuf;

use crate::builder::{BackendChoice, StoreBuilder};
use crate::error::StoreError;
pub use crate::sqlite::{BACKUP_SUFFIX, PartialBackup, back_up_file};
use crate::store::Store;

/// The type of an HTTP body that is a backup.
pub const BACKUP_MEDIA_TYPE: &str = "application/vnd.sqlite3";

/// If a SQLite store has no file yet, makes that only when something is first stored. Other backends ignore this.
pub fn made_on_demand(mut builder: StoreBuilder) -> StoreBuilder {
    if let BackendChoice::Sqlite(file) = &mut builder.backend {
        file.is_made_on_demand = true;
    }
    builder
}

/// Makes the file of a store that is [made on demand](made_on_demand), unless that has been done.
///
/// # Errors
///
/// As [`StoreBuilder::open`].
pub async fn make_file(store: &Store) -> Result<(), StoreError> {
    store.backend.make_file().await
}

/// Like [`Store::backup`], to the store's own path with [`BACKUP_SUFFIX`], which is returned. It replaces the last such copy.
///
/// # Errors
///
/// As [`Store::backup`].
pub async fn back_up_beside(store: &Store) -> Result<PathBuf, StoreError> {
    store.backend.backup(None).await
}
