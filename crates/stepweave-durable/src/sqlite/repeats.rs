//! Notes the request id of a request that repeats a key, since that id may be all that its sender can quote.

use rusqlite::params;
use stepweave::RunId;

use super::transaction::Transaction;
use crate::trace::TraceContext;

/// A client that repeats a request for ever must not make the store grow, or sync, for ever.
const MAX_REPEATS: i64 = 32;

impl Transaction<'_> {
    pub fn note_repeat(&self, run: RunId, request: &TraceContext) -> rusqlite::Result<()> {
        let Some(request_id) = request.request_id() else { return Ok(()) };
        let sql = "INSERT OR IGNORE INTO request_ids SELECT number >> 14, ?, number, 1 FROM runs WHERE id = ?
                       AND (SELECT count(*) FROM request_ids INDEXED BY repeats_by_run WHERE run = number AND is_repeat) < ?";
        self.execute(sql, params![request_id, run.to_string(), MAX_REPEATS])
    }
}
