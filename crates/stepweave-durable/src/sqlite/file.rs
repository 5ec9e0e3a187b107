//! Opens the file: takes its lock, makes sure that it is a sound store, and brings its format up to date.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE as NO_CHECKPOINT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::error::{StoreError, StoreErrorKind};

/// Marks a SQLite file as a store. In ASCII it is `StWv`.
const APPLICATION_ID: i32 = 0x5374_5776;

/// The migration at index `n` takes a store from version `n` to `n + 1`. A released migration never changes.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql"), include_str!("v2.sql")];

const SQLITE_HEADER_BYTES: u64 = 100;

#[derive(Debug, thiserror::Error)]
enum OpenError {
    #[error("it is not a stepweave store")]
    NotAStore,
    #[error("it is in use; one process has a store open at a time")]
    InUse,
    #[error("it has format version {version}, and this release reads up to {latest}; upgrade stepweave")]
    TooNew { version: usize, latest: usize },
    #[error("it is damaged ({symptom}); restore it from a backup")]
    Damaged { symptom: String },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
}

pub(super) fn open(path: &Path) -> Result<Connection, StoreError> {
    try_open(path, MIGRATIONS).map_err(|error| {
        let kind = match error {
            OpenError::NotAStore => StoreErrorKind::NotAStore,
            OpenError::InUse => StoreErrorKind::InUse,
            OpenError::TooNew { .. } => StoreErrorKind::TooNew,
            OpenError::Damaged { .. } => StoreErrorKind::Damaged,
            OpenError::Io(_) | OpenError::Sqlite(_) => StoreErrorKind::Unavailable,
        };
        StoreError::new(kind, format!("cannot open the store {}: {error}", path.display()))
    })
}

fn try_open(path: &Path, migrations: &[&str]) -> Result<Connection, OpenError> {
    // SQLite gives some relative names, such as `:memory:`, a special meaning.
    let path = std::path::absolute(path)?;
    let metadata = fs::metadata(&path).or_else(|_| create(&path))?;
    if !metadata.is_file() || (1..SQLITE_HEADER_BYTES).contains(&metadata.len()) {
        return Err(OpenError::NotAStore);
    }
    let wal = with_suffix(&fs::canonicalize(&path)?, "-wal");
    let has_wal = wal.exists();
    let mut db = Connection::open_with_flags(
        &path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    db.busy_timeout(Duration::ZERO)?;
    // Closing a file that is refused must not checkpoint its write-ahead log, which would change the file.
    db.set_db_config(NO_CHECKPOINT_ON_CLOSE, has_wal)?;
    db.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    let version = check(&db, migrations)?;
    // SQLite reads the missing end of a page as zeros. If there is a log, it may hold that page whole.
    let page_size: u32 = db.pragma_query_value(None, "page_size", |row| row.get(0))?;
    if !has_wal && metadata.len() % u64::from(page_size) != 0 {
        return Err(damaged("it has been cut short"));
    }

    restrict_to_owner(&path)?;
    db.set_db_config(NO_CHECKPOINT_ON_CLOSE, false)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY;",
    )?;
    db.set_prepared_statement_cache_capacity(128);
    let migration = db.transaction_with_behavior(rusqlite::TransactionBehavior::Exclusive)?;
    if version < migrations.len() {
        migrations[version..].iter().try_for_each(|statements| migration.execute_batch(statements))?;
        migration.pragma_update(None, "application_id", APPLICATION_ID)?;
        migration.pragma_update(None, "user_version", migrations.len() as i64)?;
    }
    migration.commit()?;
    restrict_to_owner(&wal)?;
    Ok(db)
}

/// Checks that the file is a sound store, and returns its format version, which is 0 for a new file.
fn check(db: &Connection, migrations: &[&str]) -> Result<usize, OpenError> {
    let latest = migrations.len();
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let application = pragma("application_id")?;
    let version = pragma("user_version")?;
    if (application, version, pragma("schema_version")?) == (0, 0, 0) {
        return Ok(0);
    }
    let (APPLICATION_ID, Ok(version)) = (application, usize::try_from(version)) else {
        return Err(OpenError::NotAStore);
    };
    if version > latest {
        return Err(OpenError::TooNew { version, latest });
    }
    let integrity: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if integrity != "ok" {
        return Err(damaged(integrity.lines().last().unwrap_or_default()));
    }
    let expected = Connection::open_in_memory()?;
    migrations[..version].iter().try_for_each(|statements| expected.execute_batch(statements))?;
    let found = schema_objects(db)?;
    match schema_objects(&expected)?.iter().find(|object| !found.contains(object)) {
        Some(object) => Err(damaged(format!("it lacks the {object}"))),
        None => Ok(version),
    }
}

fn schema_objects(db: &Connection) -> rusqlite::Result<Vec<String>> {
    db.prepare("SELECT type || ' ' || name FROM sqlite_schema")?.query_map([], |row| row.get(0))?.collect()
}

fn create(path: &Path) -> io::Result<fs::Metadata> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true).create(true).open(path)?.metadata()
}

/// A store holds callers' credentials, and its file may have been copied here with wider permissions.
#[cfg_attr(not(unix), expect(unused_variables, reason = "there, a file takes its folder's permissions"))]
fn restrict_to_owner(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    if let Ok(metadata) = fs::metadata(path) {
        use std::os::unix::fs::PermissionsExt;
        let mode = metadata.permissions().mode();
        if mode & 0o077 != 0 {
            fs::set_permissions(path, fs::Permissions::from_mode(mode & !0o077))?;
        }
    }
    Ok(())
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn damaged(symptom: impl ToString) -> OpenError {
    OpenError::Damaged { symptom: symptom.to_string() }
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::InUse,
            Some(ErrorCode::NotADatabase) => Self::NotAStore,
            Some(ErrorCode::DatabaseCorrupt) => damaged(error),
            _ => Self::Sqlite(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_run_once_each_and_all_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let (first, second) = ("CREATE TABLE t (n); INSERT INTO t VALUES (1)", "UPDATE t SET n = n + 10");
        let read = |migrations: &[&str]| {
            try_open(&path, migrations)
                .ok()?
                .query_row("SELECT n FROM t", [], |row| row.get::<_, i32>(0))
                .ok()
        };
        assert_eq!(read(&[first]), Some(1));
        assert_eq!(read(&[first, second, "NONSENSE"]), None);
        assert_eq!(read(&[first]), Some(1));
        assert_eq!((read(&[first, second]), read(&[first, second])), (Some(11), Some(11)));
    }
}
