//! Stores with many runs, which are written with SQL. Their numbers are far apart, so that they span many blocks.

use std::fs;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, params};
use stepweave::RunId;
use stepweave_durable::{RunStatus, StoreBuilder};

use crate::support::*;

/// What a query can ask of a run.
pub struct Row {
    pub id: RunId,
    pub flow: &'static str,
    pub status: RunStatus,
    pub key: String,
    pub request_id: String,
    pub submitted_at: SystemTime,
}

pub fn at(second: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000 + second)
}

/// The flow `orders` nearly always succeeds, and `refunds` is nearly always stuck. Half of all runs share a request id, and
/// the clock is set back once.
fn row(index: u64) -> Row {
    let (flow, status) = match (index % 3, index % 97) {
        (0, 0) => ("refunds", RunStatus::Succeeded),
        (0, _) => ("refunds", RunStatus::Stuck),
        (_, 0) => ("orders", RunStatus::Stuck),
        _ => ("orders", RunStatus::Succeeded),
    };
    let id = u128::from(index + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15_F39C_C060_5CED_C835);
    Row {
        id: RunId::parse(&format!("{id:032x}")).unwrap(),
        flow,
        status,
        key: format!("k{}", index / 3),
        request_id: if index.is_multiple_of(2) { "shared".into() } else { format!("r{index}") },
        submitted_at: at(if (400..420).contains(&index) { index - 300 } else { index }),
    }
}

/// Makes a store of this format version, and returns its runs, newest first.
pub async fn fill(place: &Place, version: u32, runs: u64, spacing: u64) -> Vec<Row> {
    if version == 1 {
        fs::write(place.path(), include_bytes!("saved/v1.db")).unwrap();
    } else {
        crash(&place.builder().open().await.unwrap()).await;
    }
    let mut db = Connection::open(place.path()).unwrap();
    let db = db.transaction().unwrap();
    db.execute_batch(
        "DELETE FROM runs; DELETE FROM journal; INSERT INTO definitions VALUES (x'01', 'rust', '')",
    )
    .unwrap();
    let sql = "INSERT INTO runs (number, id, flow, definition, status, key, caller_hash, submitted_at, ended_at, trace,
                   input, output)
               VALUES (?1, ?2, ?3, x'01', ?4, ?5, unhex(?2), ?6, ?6, ?7, '1', hex(zeroblob(100)))";
    let mut insert = db.prepare(sql).unwrap();
    let mut rows = Vec::from_iter((0..runs).map(row));
    for (number, Row { id, flow, status, key, request_id, submitted_at }) in
        (1..).step_by(spacing as usize).zip(&rows)
    {
        let micros = submitted_at.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_micros() as i64;
        let trace = format!(r#"{{"trace_id":"{id}","request_id":"{request_id}"}}"#);
        insert.execute(params![number, id.to_string(), flow, status.as_str(), key, micros, trace]).unwrap();
    }
    drop(insert);
    if version > 1 {
        index_all(&db);
    }
    db.commit().unwrap();
    rows.reverse();
    rows
}

/// Fills the tables by which runs are found, after `runs` has been changed with SQL.
pub fn index_all(db: &Connection) {
    let sql = "DELETE FROM listing; DELETE FROM run_counts; DELETE FROM request_ids;
        INSERT INTO listing SELECT status, flow, number, submitted_at FROM runs;
        INSERT INTO run_counts SELECT status, flow, number >> 14, definition, count(*), min(submitted_at), max(submitted_at)
            FROM runs GROUP BY 1, 2, 3, 4;
        INSERT INTO request_ids SELECT run >> 14, request_id, run, 0 FROM own_request_ids";
    db.execute_batch(sql).unwrap();
}

/// The runs are decades old.
pub fn keeping_all(place: &Place) -> StoreBuilder {
    place.builder().retention(Duration::MAX)
}

/// The one number that a statement selects from a closed store.
pub fn select(place: &Place, sql: &str) -> i64 {
    Connection::open(place.path()).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}
