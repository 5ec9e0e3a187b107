//! The public methods that back a SQLite store up and check it.

use std::path::{Path, PathBuf};

use tokio::sync::oneshot;

use crate::error::{StoreError, StoreErrorKind};
use crate::sqlite::check_file;
use crate::store::Store;

impl Store {
    /// Copies a SQLite store to a new file, while its runs go on. The copy is a store itself. It has every change that
    /// was acknowledged before this call, and is as a crash at one moment would have left it.
    ///
    /// Only its owner can read the copy, since it holds the headers of unfinished runs. There is no file at `path`
    /// until the copy is whole and on disk. Dropping the future stops the backup.
    ///
    /// # Errors
    ///
    /// If there is a file at `path` already, the copy cannot be written, the store is damaged or is shut down
    /// meanwhile, or the store is not on SQLite.
    pub async fn backup(&self, path: impl AsRef<Path>) -> Result<(), StoreError> {
        self.backend.backup(Some(path.as_ref().into())).await.map(drop)
    }

    /// Reads all of a SQLite store that is not in use, checks it, and returns how many runs it has. The file is not
    /// changed, and may be of an earlier release. To check a store that is in use, check a [backup](Self::backup) of it.
    ///
    /// # Errors
    ///
    /// Of the kind [`Damaged`](StoreErrorKind::Damaged), with the first fault that was found. Also if the file is
    /// missing, is in use, is not a store or is from a later release.
    pub async fn check(path: impl Into<PathBuf>) -> Result<u64, StoreError> {
        let (path, (reply, replied)) = (path.into(), oneshot::channel());
        let failed = |cause: &dyn std::fmt::Display| {
            StoreError::new(StoreErrorKind::Unavailable, format!("the check's thread has failed: {cause}"))
        };
        let thread = std::thread::Builder::new().name("stepweave-check".into());
        thread.spawn(move || reply.send(check_file(&path))).map_err(|error| failed(&error))?;
        replied.await.map_err(|error| failed(&error))?
    }
}
