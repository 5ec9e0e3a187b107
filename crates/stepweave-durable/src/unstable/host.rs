//! The seam for a program that hosts a store: what the server and the command need beyond its public methods.

use std::time::{Duration, SystemTime};

use stepweave::RunId;

use crate::backend::RunRecord;
pub use crate::backend::{Fetched, Record};
pub use crate::caller::CallerGuard;
use crate::error::StoreError;
pub use crate::error::public_message;
#[cfg(feature = "files")]
pub use crate::files::{signals, submit_for_caller};
pub use crate::status::RUN_STATUSES;
use crate::store::Store;
use crate::stored::StoredRun;
pub use crate::stored::attachment_of;
#[cfg(feature = "files")]
pub use crate::ticks::submit_tick;

/// Like [`Store::get`], but gives only the size of a large run, for a caller that then reserves memory and gets it.
///
/// # Errors
///
/// As [`Store::get`].
pub async fn get_unless_large(store: &Store, id: RunId) -> Result<Fetched<StoredRun>, StoreError> {
    parse(store, store.backend.get_unless_large(id).await?).await
}

/// The same for [`Store::wait_while_active`].
///
/// # Errors
///
/// As [`Store::wait`].
pub async fn wait_unless_large(store: &Store, id: RunId) -> Result<Fetched<StoredRun>, StoreError> {
    parse(store, store.backend.wait_unless_large(id).await?).await
}

async fn parse(store: &Store, fetched: Fetched<RunRecord>) -> Result<Fetched<StoredRun>, StoreError> {
    Ok(match fetched {
        Fetched::Run(record) => Fetched::Run(store.parse(record).await?),
        Fetched::Large(bytes) => Fetched::Large(bytes),
    })
}

/// Retries a stuck run, but does not resend a write that may have been applied and is not safe to repeat. If the run
/// has such a write, it becomes stuck again.
///
/// # Errors
///
/// As [`Store::retry`], and on a backend that cannot hold such writes back.
pub async fn retry_without_resending(store: &Store, id: RunId) -> Result<(), StoreError> {
    store.backend.retry_without_resending(id).await
}

/// Shuts a store down as soon as no step's write is in flight, or after `grace`. No new write begins meanwhile.
pub async fn suspend(store: &Store, grace: Duration) {
    store.backend.suspend(grace).await;
}

/// Tells a store that senders of signals can no longer reach this process, which is about to stop. From then on no wait
/// for a signal times out here, and the next process counts the time as an outage.
pub fn stop_listening(store: &Store) {
    store.backend.stop_listening();
}

/// The time of day, by the store's clock.
pub fn now(store: &Store) -> SystemTime {
    store.clock.now()
}

/// Reads the latest version of a record, if it was ever written.
///
/// # Errors
///
/// If the store cannot be read.
pub async fn read_record(store: &Store, name: &str) -> Result<Option<Record>, StoreError> {
    store.backend.read_record(name.into()).await
}

/// Stores `text` as the next version of a record that is at `version`, which is 0 for a new record. Returns false, and
/// changes nothing, if the record is at another version.
///
/// # Errors
///
/// If the store cannot be written. The swap may have been made even so.
pub async fn swap_record(store: &Store, name: &str, version: u64, text: String) -> Result<bool, StoreError> {
    store.backend.swap_record(name.into(), version, text).await
}
