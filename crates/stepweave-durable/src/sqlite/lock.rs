//! Gives a store's file one owner, while that owner has several connections to it.
//!
//! On Unix, every connection uses SQLite's `unix-excl` VFS. The first takes a POSIX lock that keeps other processes out
//! until the last is closed, and they share the log's index in memory. A POSIX lock belongs to the whole process, so:
//!
//! 1. It does not keep out a second `Store` of this process. A list of the files that are owned does.
//! 2. Closing any descriptor of the file gives it up. So nothing else opens the file while it has an owner.
//! 3. A read-only connection would replace it with a shared lock. So readers open the file for writing too.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

#[cfg(unix)]
type FileId = (u64, u64);
#[cfg(not(unix))]
type FileId = PathBuf;

static OWNED: Mutex<BTreeSet<FileId>> = Mutex::new(BTreeSet::new());

/// The right to open connections to a file. It must be dropped after them.
pub(super) struct Owner {
    /// The file's canonical path.
    pub path: PathBuf,
    id: FileId,
    /// On Unix this is the store's file, which is held open so that no new file gets its inode while that is listed.
    /// Elsewhere it is a file beside the store, whose lock keeps other processes out.
    held: Option<File>,
}

impl Owner {
    /// Gives `None` if the file has an owner already.
    pub fn claim(path: &Path) -> io::Result<Option<Self>> {
        let path = fs::canonicalize(path)?;
        let mut owned = owned();
        let id = file_id(&path)?;
        if owned.contains(&id) {
            return Ok(None);
        }
        let held = if cfg!(unix) { File::open(&path)? } else { File::create(with_suffix(&path, "-lock"))? };
        if !cfg!(unix) && held.try_lock().is_err() {
            return Ok(None);
        }
        owned.insert(FileId::clone(&id));
        Ok(Some(Self { path, id, held: Some(held) }))
    }

    /// The first statement on the connection fails as busy if another process has the file.
    pub fn connect(&self) -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = if cfg!(unix) {
            Connection::open_with_flags_and_vfs(&self.path, flags, c"unix-excl")?
        } else {
            Connection::open_with_flags(&self.path, flags)?
        };
        db.busy_timeout(Duration::ZERO)?;
        Ok(db)
    }

    pub fn wal_path(&self) -> PathBuf {
        with_suffix(&self.path, "-wal")
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // The file is closed before it can have another owner, whose lock that would give up.
        let mut owned = owned();
        self.held = None;
        owned.remove(&self.id);
    }
}

#[cfg(unix)]
fn file_id(path: &Path) -> io::Result<FileId> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}

#[cfg(not(unix))]
fn file_id(path: &Path) -> io::Result<FileId> {
    Ok(path.into())
}

/// Makes an empty file that only its owner can read, unless the file exists.
pub(super) fn create_if_missing(path: &Path) -> io::Result<()> {
    // No other store of this process can claim the new file until it is closed here.
    let _owned = owned();
    if fs::metadata(path).is_err() {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.append(true).create(true).open(path)?;
    }
    Ok(())
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn owned() -> MutexGuard<'static, BTreeSet<FileId>> {
    OWNED.lock().unwrap_or_else(PoisonError::into_inner)
}
