//! Keeps the write-ahead log short, without ever making the writer wait for a reader.
//!
//! SQLite reuses the log only at a moment when no read is under way, which a stream of overlapping reads never gives. So
//! when the log is due to be truncated, new reads wait until those under way have ended. Commits go on meanwhile.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::readers::Readers;

/// The log is truncated this long after a write, which removes the last copy of any erased data.
const TRUNCATE_AFTER: Duration = Duration::from_secs(2);
/// A larger log is truncated at once, since opening the store after a crash reads all of it.
const MAX_BYTES: u64 = 32 << 20;
/// How long new reads wait for a slow one, and how long they then go on before the next try.
const MAX_PAUSE: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// Four times SQLite's default. Most commits change the same pages again, and a checkpoint writes each only once.
const CHECKPOINT_PAGES: u32 = 4000;
/// A log that is reset keeps this much of its file, which is a little more than those pages take.
const KEPT_BYTES: u32 = 20 << 20;

/// Sets up the writer's connection.
pub(super) fn configure(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}; PRAGMA journal_size_limit = {KEPT_BYTES}"
    ))
}

pub(super) struct Wal {
    path: PathBuf,
    readers: Readers,
    truncate_at: Option<Instant>,
    next_try: Instant,
    paused_at: Option<Instant>,
    is_backing_up: bool,
}

impl Wal {
    pub fn new(path: PathBuf, readers: Readers) -> Self {
        let now = Instant::now();
        let truncate_at = Some(now + TRUNCATE_AFTER);
        Self { path, readers, truncate_at, next_try: now, paused_at: None, is_backing_up: false }
    }

    pub fn note_write(&mut self) {
        let is_large = fs::metadata(&self.path).is_ok_and(|metadata| metadata.len() > MAX_BYTES);
        let due = Instant::now() + if is_large { Duration::ZERO } else { TRUNCATE_AFTER };
        self.truncate_at = Some(self.truncate_at.map_or(due, |earlier| earlier.min(due)));
    }

    /// When [`maintain`](Self::maintain) next has something to do.
    pub fn due_at(&self) -> Option<Instant> {
        self.truncate_at.map(|time| time.max(self.next_try))
    }

    /// On a full disk the log is not truncated, since it might not get its space back.
    pub fn maintain(&mut self, db: &Connection, is_writable: bool) {
        if self.is_backing_up != self.readers.is_backing_up() {
            self.is_backing_up = !self.is_backing_up;
            // What gathers in the log during a backup is checkpointed by the backup's thread.
            let pages = if self.is_backing_up { 0 } else { CHECKPOINT_PAGES };
            let _ = db.pragma_update(None, "wal_autocheckpoint", pages);
        }
        let now = Instant::now();
        if self.due_at().is_none_or(|time| time > now) {
            return;
        }
        let paused_at = *self.paused_at.get_or_insert(now);
        if !is_writable || self.is_backing_up || now > paused_at + MAX_PAUSE {
            self.next_try = now + MAX_PAUSE;
        } else if self.readers.pause() {
            self.truncate_at = None;
            // If this fails, the log merely stays as it is.
            let _ = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        } else {
            self.next_try = now + POLL_INTERVAL;
            return;
        }
        self.paused_at = None;
        self.readers.resume();
    }
}
