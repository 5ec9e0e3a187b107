//! An open store: the writer's connection, the readers' threads and the log.
//!
//! A store whose file is made only when it is needed begins as an empty database in memory. Every read, and every change
//! to a run, then gets its usual answer: there is no such run.

use std::ops::Deref;
use std::path::Path;
use std::time::Instant;
use std::{fs, io};

use rusqlite::Connection;

use super::backup::remove_partial_beside;
use super::damage::unreadable;
use super::file;
use super::lock::Owner;
use super::readers::{ReaderThreads, Readers};
use super::wal::Wal;
use crate::error::{StoreError, StoreErrorKind};

/// A backup takes one reader, and a large run another.
const READERS: usize = 3;

/// Dereferences to the writer's connection. The fields are dropped in order: the last connection to close checkpoints the
/// log and deletes it, and only then may the file have another owner.
pub(super) struct Database {
    pub readers: Readers,
    _reader_threads: ReaderThreads,
    db: Connection,
    wal: Option<Wal>,
    owner: Option<Owner>,
}

impl Database {
    pub fn open(path: &Path, readers: &Readers) -> Result<Self, StoreError> {
        let (owner, db, connections) = file::open(path, READERS)?;
        remove_partial_beside(&owner.path);
        let threads = start_threads(readers, connections)?;
        let wal = Some(Wal::new(owner.wal_path(), readers.clone()));
        Ok(Self { readers: readers.clone(), _reader_threads: threads, db, wal, owner: Some(owner) })
    }

    /// Like [`open`](Self::open), but makes no file. A path that cannot be looked at may hold a store, and so fails.
    pub fn open_if_present(path: &Path, readers: &Readers) -> Result<Self, StoreError> {
        if !fs::symlink_metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            return Self::open(path, readers);
        }
        let empty = || file::empty_store().map_err(unreadable);
        let threads = start_threads(readers, vec![empty()?])?;
        Ok(Self { readers: readers.clone(), _reader_threads: threads, db: empty()?, wal: None, owner: None })
    }

    /// The canonical path of the file, once there is one.
    pub fn file(&self) -> Option<&Path> {
        self.owner.as_ref().map(|owner| &*owner.path)
    }

    pub fn note_write(&mut self) {
        if let Some(wal) = &mut self.wal {
            wal.note_write();
        }
    }

    pub fn wal_due_at(&self) -> Option<Instant> {
        self.wal.as_ref()?.due_at()
    }

    pub fn maintain_wal(&mut self, is_writable: bool) {
        if let Some(wal) = &mut self.wal {
            wal.maintain(&self.db, is_writable);
        }
    }
}

impl Deref for Database {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.db
    }
}

fn start_threads(readers: &Readers, connections: Vec<Connection>) -> Result<ReaderThreads, StoreError> {
    readers.start_threads(connections).map_err(|error| {
        StoreError::new(StoreErrorKind::Unavailable, format!("cannot start the store's threads: {error}"))
    })
}
