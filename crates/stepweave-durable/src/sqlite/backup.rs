//! Copies one snapshot of a store to a new file, which is a store itself and has no log.
//!
//! The copy is written under another name, synced, and then given its own. So a file of that name is always whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tempfile::NamedTempFile;

use super::damage::{damaged, is_corrupt};
use super::file;
use super::lock::with_suffix;
use super::readers::Readers;
use crate::error::{StoreError, StoreErrorKind};

/// Follows the store's name in that of the copy which is left beside it.
pub const BACKUP_SUFFIX: &str = "-backup";
const PARTIAL_SUFFIX: &str = ".partial";
/// SQLite takes a file with one of these suffixes for a part of the database that has the rest of its name.
const SQLITE_SUFFIXES: [&str; 3] = ["-wal", "-journal", "-shm"];
/// The copy is synced as it grows. One large sync at its end would hold up the store's own.
const SYNC_INTERVAL: Duration = Duration::from_millis(20);
/// The log cannot be reset during a backup. The backup fails once the log is larger than this, and than twice the store.
const MAX_WAL_BYTES: u64 = 1 << 30;
/// Each checkpoint copies what was committed during the one before, which is less each time.
const CHECKPOINTS: usize = 3;

#[derive(Debug, thiserror::Error)]
enum BackupError {
    #[error("{} exists, and a backup replaces no file", .0.display())]
    Exists(PathBuf),
    #[error("it must name a file, and not one that ends in -wal, -journal or -shm")]
    BadName,
    #[error("the store was closed meanwhile")]
    Abandoned,
    #[error("the store was written faster than it could be copied; try again when it is less busy")]
    LogTooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

/// A backup that is being written. Only its owner can read it, and dropping it deletes it.
#[derive(Debug)]
pub struct PartialBackup {
    partial: NamedTempFile,
    path: PathBuf,
    may_replace: bool,
}

impl PartialBackup {
    /// Begins the backup that is to be at `path`.
    ///
    /// # Errors
    ///
    /// If there is a file at `path`, or its folder cannot be written.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        Self::try_create(path).map_err(|error| error.about(path))
    }

    /// The file to write.
    pub fn file(&self) -> &File {
        self.partial.as_file()
    }

    /// Syncs the backup, and gives it its name.
    ///
    /// # Errors
    ///
    /// If a file has taken that name meanwhile, or the disk fails.
    pub fn finish(self) -> Result<(), StoreError> {
        let path = self.path.clone();
        self.try_finish().map_err(|error| error.about(&path))
    }

    /// Makes a copy that was left beside its store the backup, and removes it from there.
    ///
    /// # Errors
    ///
    /// As [`finish`](Self::finish), and if the copy cannot be read or removed.
    pub fn move_from(self, copy: &Path) -> Result<(), StoreError> {
        let path = self.path.clone();
        self.try_move_from(copy).map_err(|error| error.about(&path))
    }

    fn try_move_from(self, copy: &Path) -> Result<(), BackupError> {
        // Unlike a rename, a link replaces no file. It fails across file systems.
        if fs::hard_link(copy, &self.path).is_ok() {
            sync_folder_of(&self.path);
            let _ = fs::remove_file(copy);
            return Ok(());
        }
        let mut source = File::open(copy)?;
        fs::remove_file(copy)?;
        io::copy(&mut source, &mut self.file())?;
        self.try_finish()
    }

    fn try_create(path: &Path) -> Result<Self, BackupError> {
        let path = std::path::absolute(path)?;
        let mut taken = std::iter::once("").chain(SQLITE_SUFFIXES).map(|suffix| with_suffix(&path, suffix));
        if let Some(taken) = taken.find(|path| path.symlink_metadata().is_ok()) {
            return Err(BackupError::Exists(taken));
        }
        let text = path.to_string_lossy();
        if SQLITE_SUFFIXES.iter().any(|suffix| text.ends_with(suffix))
            || text.ends_with(std::path::is_separator)
        {
            return Err(BackupError::BadName);
        }
        let partial = partial_file(&path, 6)?;
        Ok(Self { partial, path, may_replace: false })
    }

    /// This copy has fixed names, so that neither repeated requests nor crashes can fill the store's disk.
    fn beside(store: &Path) -> Result<Self, StoreError> {
        remove_partial_beside(store);
        let path = with_suffix(store, BACKUP_SUFFIX);
        let partial = partial_file(&path, 0).map_err(|error| error.about(&path))?;
        Ok(Self { partial, path, may_replace: true })
    }

    fn try_finish(self) -> Result<(), BackupError> {
        let Self { partial, path, may_replace } = self;
        partial.as_file().sync_all()?;
        let renamed = if may_replace { partial.persist(&path) } else { partial.persist_noclobber(&path) };
        match renamed {
            Ok(_) => {}
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(BackupError::Exists(path));
            }
            Err(failure) => return Err(failure.error.into()),
        }
        sync_folder_of(&path);
        Ok(())
    }

    /// Stops early with the error that `give_up` returns, which it asks now and then.
    fn copy(
        &self,
        db: &Connection,
        give_up: impl Fn() -> Option<BackupError> + Send,
    ) -> Result<(), StoreError> {
        let name = ValueRef::Text(self.partial.path().as_os_str().as_encoded_bytes());
        let (interrupt, file) = (db.get_interrupt_handle(), self.file());
        let (copying, ended) = mpsc::channel::<()>();
        let watch = move || {
            let mut failure = None;
            while ended.recv_timeout(SYNC_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                failure = failure.or_else(&give_up).or_else(|| file.sync_data().err().map(BackupError::Io));
                if failure.is_some() {
                    interrupt.interrupt();
                }
            }
            failure
        };
        let copied = std::thread::scope(|scope| -> Result<(), BackupError> {
            let watcher =
                std::thread::Builder::new().name("stepweave-backup".into()).spawn_scoped(scope, watch)?;
            let copied = db.execute("VACUUM INTO ?", [name]);
            drop(copying);
            match watcher.join().ok().flatten() {
                Some(failure) => Err(failure),
                None => Ok(copied.map(drop)?),
            }
        });
        copied.map_err(|error| {
            let _ = fs::remove_file(with_suffix(self.partial.path(), "-journal"));
            error.about(&self.path)
        })
    }
}

/// Backs up an open store, on a reader's thread. Without a path, the copy is left beside the store. Returns its path.
pub(super) fn back_up_open_store(
    db: &Connection,
    readers: &Readers,
    store: &Path,
    path: Option<&Path>,
    is_abandoned: &(dyn Fn() -> bool + Sync),
) -> Result<PathBuf, StoreError> {
    let backup = path.map_or_else(|| PartialBackup::beside(store), PartialBackup::create)?;
    let size = |path: &Path| fs::metadata(path).map_or(0, |metadata| metadata.len());
    let (wal, max_wal_bytes) = (with_suffix(store, "-wal"), MAX_WAL_BYTES.max(2 * size(store)));
    let give_up = || match is_abandoned() {
        true => Some(BackupError::Abandoned),
        false => (size(&wal) > max_wal_bytes).then_some(BackupError::LogTooLarge),
    };
    readers.set_backing_up(true);
    // If this fails, so does the copy.
    let _ = db.pragma_update(None, "query_only", false);
    let copied = backup.copy(db, give_up);
    for _ in 0..CHECKPOINTS {
        let _ = db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
    }
    let _ = db.pragma_update(None, "query_only", true);
    readers.set_backing_up(false);
    copied?;
    let path = backup.path.clone();
    backup.finish().map(|()| path)
}

/// Backs up a store that is not in use, and leaves it as it is, whatever its version. This blocks.
///
/// # Errors
///
/// As [`Store::check`](crate::Store::check) for the store, and as [`Store::backup`](crate::Store::backup) for the copy.
pub fn back_up_file(store: &Path, path: &Path) -> Result<(), StoreError> {
    let opened = file::inspect(store).map_err(|error| error.about("back up", store))?;
    let backup = PartialBackup::create(path)?;
    backup.copy(&opened.db, || None)?;
    backup.finish()
}

/// Removes what a crash has left of a copy beside the store.
pub(super) fn remove_partial_beside(store: &Path) {
    for suffix in ["", "-journal"] {
        let _ = fs::remove_file(with_suffix(store, &[BACKUP_SUFFIX, PARTIAL_SUFFIX, suffix].concat()));
    }
}

/// Not every system can do this.
fn sync_folder_of(path: &Path) {
    let _ = path.parent().map(|folder| File::open(folder)?.sync_all());
}

fn partial_file(path: &Path, random_letters: usize) -> Result<NamedTempFile, BackupError> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(BackupError::BadName)?;
    let mut builder = tempfile::Builder::new();
    Ok(builder.prefix(name).rand_bytes(random_letters).suffix(PARTIAL_SUFFIX).tempfile_in(folder)?)
}

impl BackupError {
    fn about(self, path: &Path) -> StoreError {
        let kind = match &self {
            Self::Sqlite(error) if is_corrupt(error) => return damaged("the store", error),
            Self::Exists(_) | Self::BadName => StoreErrorKind::Invalid,
            Self::Abandoned => StoreErrorKind::ShutDown,
            Self::LogTooLarge | Self::Io(_) | Self::Sqlite(_) => StoreErrorKind::Unavailable,
        };
        StoreError::new(kind, format!("cannot write the backup {}: {self}", path.display()))
    }
}
