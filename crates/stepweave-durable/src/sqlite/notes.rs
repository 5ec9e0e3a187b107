//! Records that a process leaves for the next one, about its own life.
//!
//! They are written between transactions and without a sync. So they outlast the process, cost next to nothing, and
//! reach the disk with the next commit. Losing one loses nothing of any run, so a failure to write one is ignored.

use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::columns::to_json;

/// A note that is missing, or is not what this release writes, reads as its default.
pub(super) fn read<T: DeserializeOwned + Default>(db: &Connection, name: &str) -> rusqlite::Result<T> {
    let text: Option<String> =
        db.query_row("SELECT text FROM records WHERE name = ?", [name], |row| row.get(0)).optional()?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
}

pub(super) fn write(db: &Connection, name: &str, note: &impl Serialize) {
    if db.execute_batch("PRAGMA synchronous = NORMAL").is_err() {
        return;
    }
    let sql = "INSERT INTO records VALUES (?1, 1, ?2) ON CONFLICT DO UPDATE SET text = ?2";
    let _ = db.prepare_cached(sql).and_then(|mut statement| statement.execute([name, &to_json(note)]));
    db.execute_batch("PRAGMA synchronous = FULL").expect("this is allowed wherever the other setting was");
}
