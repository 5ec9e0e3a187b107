//! Opens the file: takes its lock, makes sure that it is a store, and brings its format up to date. None of that takes
//! longer as the store grows.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rusqlite::config::DbConfig::{self, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE as NO_CHECKPOINT_ON_CLOSE};
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, TransactionBehavior};

use super::damage::is_damage;
use super::lock::{Owner, create_if_missing};
use super::wal;
use crate::error::{StoreError, StoreErrorKind};

/// Marks a SQLite file as a store. In ASCII it is `StWv`.
const APPLICATION_ID: i32 = 0x5374_5776;

/// The migration at index `n` takes a store from version `n` to `n + 1`. A released migration never changes.
///
/// A migration must not read every run, as `CREATE INDEX` on `runs` or `journal` would.
const MIGRATIONS: &[&str] =
    &[include_str!("v1.sql"), concat!(include_str!("v2.sql"), include_str!("v2_find.sql"))];

/// A store of up to this many pages, which is 4 MiB, has all of them checked as it is opened.
const MAX_PAGES_CHECKED: u32 = 1024;
/// The store's own connections lock each other out only for moments, while one of them repairs the log's index.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const CACHED_STATEMENTS: usize = 128;
const SQLITE_HEADER_BYTES: u64 = 100;

#[derive(Debug, thiserror::Error)]
pub(super) enum OpenError {
    #[error("it is not a stepweave store")]
    NotAStore,
    #[error("it is in use; one process has a store open at a time")]
    InUse,
    #[error("it has format version {version}, and this release reads up to {latest}; upgrade stepweave")]
    TooNew { version: usize, latest: usize },
    #[error("it is damaged ({symptom}); restore it from a backup")]
    Damaged { symptom: String },
    #[error("it cannot be written, or its folder cannot")]
    ReadOnly,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
}

impl OpenError {
    /// `verb` is what could not be done to the store.
    pub fn about(self, verb: &str, path: &Path) -> StoreError {
        let kind = match self {
            Self::NotAStore => StoreErrorKind::NotAStore,
            Self::InUse => StoreErrorKind::InUse,
            Self::TooNew { .. } => StoreErrorKind::TooNew,
            Self::Damaged { .. } => StoreErrorKind::Damaged,
            Self::ReadOnly | Self::Io(_) | Self::Sqlite(_) => StoreErrorKind::Unavailable,
        };
        let message = match self {
            Self::Damaged { symptom } if verb == "check" => {
                format!("the store {} is damaged ({symptom}); restore it from a backup", path.display())
            }
            error => format!("cannot {verb} the store {}: {error}", path.display()),
        };
        StoreError::new(kind, message)
    }
}

/// A store that is open, and is still as it was found. The connection is closed before its owner lets go.
pub(super) struct Inspected {
    pub db: Connection,
    /// It is 0 for an empty file.
    pub version: usize,
    owner: Owner,
}

/// Opens a store for use, making it if there is none. Returns the writer's connection, and those of the readers.
pub(super) fn open(path: &Path, readers: usize) -> Result<(Owner, Connection, Vec<Connection>), StoreError> {
    let opened = try_open(path, MIGRATIONS).and_then(|opened| {
        // The readers connect now, since the path may later lead to another file.
        let readers = (0..readers).map(|_| connect_reader(&opened.owner)).collect::<Result<_, _>>()?;
        Ok((opened.owner, opened.db, readers))
    });
    opened.map_err(|error| error.about("open", path))
}

/// Opens a store only to read it. It need not be writable, and is not changed.
pub(super) fn inspect(path: &Path) -> Result<Inspected, OpenError> {
    let owner = claim(path)?;
    let (db, version) = match connect_and_check(&owner, MIGRATIONS) {
        // Without a log the store is not in use, and all of it is in the one file.
        Err(OpenError::ReadOnly | OpenError::Sqlite(_)) if !owner.wal_path().exists() => {
            let db = connect_immutable(&owner.path)?;
            let version = check(&db, &owner, false, MIGRATIONS)?;
            (db, version)
        }
        other => other?,
    };
    if version == 0 {
        return Err(OpenError::NotAStore);
    }
    Ok(Inspected { db, version, owner })
}

/// A store with no runs, in memory.
pub(super) fn empty_store() -> rusqlite::Result<Connection> {
    migrated_in_memory(MIGRATIONS)
}

fn try_open(path: &Path, migrations: &[&str]) -> Result<Inspected, OpenError> {
    create_if_missing(path)?;
    let owner = claim(path)?;
    let (mut db, version) = connect_and_check(&owner, migrations)?;
    restrict_to_owner(&owner.path)?;
    db.set_db_config(NO_CHECKPOINT_ON_CLOSE, false)?;
    configure(&db)?;
    wal::configure(&db)?;
    db.execute_batch("PRAGMA secure_delete = ON")?;
    // A transaction that began as a read would fail at a busy lock, and not wait.
    db.set_transaction_behavior(TransactionBehavior::Immediate);
    let migration = db.transaction()?;
    if version < migrations.len() {
        migrations[version..].iter().try_for_each(|statements| migration.execute_batch(statements))?;
        migration.pragma_update(None, "application_id", APPLICATION_ID)?;
        migration.pragma_update(None, "user_version", migrations.len() as i64)?;
    }
    migration.commit()?;
    if (1..migrations.len()).contains(&version) {
        let message = "the store's format was brought up to date, so earlier releases will refuse it";
        tracing::info!(target: "stepweave::store", from = version, to = migrations.len(), "{message}");
    }
    restrict_to_owner(&owner.wal_path())?;
    Ok(Inspected { db, version, owner })
}

fn claim(path: &Path) -> Result<Owner, OpenError> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || (1..SQLITE_HEADER_BYTES).contains(&metadata.len()) {
        return Err(OpenError::NotAStore);
    }
    Owner::claim(path)?.ok_or(OpenError::InUse)
}

fn connect_and_check(owner: &Owner, migrations: &[&str]) -> Result<(Connection, usize), OpenError> {
    let has_wal = owner.wal_path().exists();
    let db = owner.connect()?;
    // SQLite falls back to reading a file that it cannot write, and then takes no exclusive lock.
    if db.is_readonly(MAIN_DB)? {
        return Err(OpenError::ReadOnly);
    }
    // Closing a file that is refused must not checkpoint its write-ahead log, which would change the file.
    db.set_db_config(NO_CHECKPOINT_ON_CLOSE, has_wal)?;
    let version = check(&db, owner, has_wal, migrations)?;
    Ok((db, version))
}

fn connect_reader(owner: &Owner) -> rusqlite::Result<Connection> {
    let db = owner.connect()?;
    configure(&db)?;
    db.pragma_update(None, "query_only", true)?;
    // The first read opens the log.
    db.query_row("SELECT 1 FROM store", [], |_| Ok(()))?;
    Ok(db)
}

/// Such a connection takes no lock, and makes no file.
fn connect_immutable(path: &Path) -> rusqlite::Result<Connection> {
    let escaped = path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02X}"));
    let uri = format!("file:{}?immutable=1", String::from_iter(escaped));
    Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)
}

fn configure(db: &Connection) -> rusqlite::Result<()> {
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // Otherwise SQLite may plan a statement again whenever its values change.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON",
    )
}

/// Checks that the file is a store with all its parts, and returns its format version, which is 0 for a new file.
fn check(db: &Connection, owner: &Owner, has_wal: bool, migrations: &[&str]) -> Result<usize, OpenError> {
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
    if pragma("page_count")?.cast_unsigned() <= MAX_PAGES_CHECKED {
        check_pages(db, "quick_check")?;
    }
    // SQLite reads the missing end of a page as zeros. If there is a log, it may hold that page whole.
    if !has_wal && fs::metadata(&owner.path)?.len() % u64::from(pragma("page_size")?.cast_unsigned()) != 0 {
        return Err(damaged("it has been cut short"));
    }
    let expected = migrated_in_memory(&migrations[..version])?;
    let found = schema_objects(db)?;
    match schema_objects(&expected)?.iter().find(|object| !found.contains(object)) {
        Some(object) => Err(damaged(format!("it lacks the {object}"))),
        None => Ok(version),
    }
}

/// Runs one of SQLite's checks of the whole file.
pub(super) fn check_pages(db: &Connection, pragma: &str) -> Result<(), OpenError> {
    let verdict: String = db.query_row(&format!("PRAGMA {pragma}(1)"), [], |row| row.get(0))?;
    if verdict == "ok" { Ok(()) } else { Err(damaged(verdict.lines().last().unwrap_or_default())) }
}

fn migrated_in_memory(migrations: &[&str]) -> rusqlite::Result<Connection> {
    let db = Connection::open_in_memory()?;
    migrations.iter().try_for_each(|statements| db.execute_batch(statements))?;
    Ok(db)
}

fn schema_objects(db: &Connection) -> rusqlite::Result<Vec<String>> {
    db.prepare("SELECT type || ' ' || name FROM sqlite_schema")?.query_map([], |row| row.get(0))?.collect()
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

pub(super) fn damaged(symptom: impl ToString) -> OpenError {
    OpenError::Damaged { symptom: symptom.to_string() }
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::InUse,
            Some(ErrorCode::NotADatabase) => Self::NotAStore,
            Some(ErrorCode::ReadOnly) => Self::ReadOnly,
            _ if is_damage(&error) => damaged(error),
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
                .db
                .query_row("SELECT n FROM t", [], |row| row.get::<_, i32>(0))
                .ok()
        };
        assert_eq!(read(&[first]), Some(1));
        assert_eq!(read(&[first, second, "NONSENSE"]), None);
        assert_eq!(read(&[first]), Some(1));
        assert_eq!((read(&[first, second]), read(&[first, second])), (Some(11), Some(11)));
    }
}
