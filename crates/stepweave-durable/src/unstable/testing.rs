//! The seam for tests: it replaces a store's clock, and cuts or fails a SQLite store's commits.

use std::path::Path;
use std::time::SystemTime;

use crate::builder::{BackendChoice, StoreBuilder};
use crate::clock::Clock;
use crate::error::StoreError;
use crate::query::Query;
pub use crate::sqlite::CommitHook;

/// Makes the store read the time of day from `now`. On Temporal, the times of runs still come from the cluster.
pub fn with_clock(
    mut builder: StoreBuilder,
    now: impl Fn() -> SystemTime + Send + Sync + 'static,
) -> StoreBuilder {
    builder.clock = Clock::new(now);
    builder
}

/// Makes a SQLite store call `hook` around each commit. Other backends ignore it.
pub fn with_commit_hook(mut builder: StoreBuilder, hook: impl CommitHook + 'static) -> StoreBuilder {
    if let BackendChoice::Sqlite(file) = &mut builder.backend {
        file.commit_hook = Some(Box::new(hook));
    }
    builder
}

/// How many of SQLite's instructions it takes to find a query's first page, and to count its runs, in a closed store.
///
/// # Errors
///
/// As [`Store::list`](crate::Store::list).
pub fn query_cost(store: &Path, query: Query) -> Result<[u64; 2], StoreError> {
    crate::sqlite::instructions(store, &query.into_request()?)
}

/// The programs of a store that has no Rust flows and the default loader.
#[cfg(feature = "files")]
pub fn default_programs() -> crate::program::Programs {
    crate::program::Programs(vec![std::sync::Arc::new(crate::file_source::FileSource::default())])
}
