//! What keeps runs and carries them out. It deals in whole runs, so that a cluster can stand in for a file.

use std::time::Duration;

use futures_util::future::BoxFuture;
use stepweave::RunId;

use crate::error::StoreError;
use crate::program::Definition;
use crate::query::{Page, Query};
use crate::stored::StoredRun;
use crate::submit::Trace;

pub(crate) type Answer<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Each does what its namesake on [`Store`](crate::Store) says.
pub(crate) trait Backend: Send + Sync {
    fn submit(&self, run: NewRun) -> Answer<'_, RunId>;
    fn get(&self, id: RunId) -> Answer<'_, StoredRun>;
    fn wait(&self, id: RunId) -> Answer<'_, StoredRun>;
    fn cancel(&self, id: RunId) -> Answer<'_, RunId>;
    fn retry(&self, id: RunId) -> Answer<'_, RunId>;
    fn discard(&self, id: RunId) -> Answer<'_, RunId>;
    fn list(&self, query: Query) -> Answer<'_, Page>;
    fn health(&self) -> Answer<'_, ()>;
    fn shutdown(&self, grace: Duration) -> BoxFuture<'_, ()>;
}

pub(crate) struct NewRun {
    pub id: RunId,
    pub definition: Definition,
    pub key: Option<Key>,
    pub input: String,
    /// Kept only until the run owes nothing.
    pub private: Option<String>,
    pub trace: Trace,
}

pub(crate) struct Key {
    pub text: String,
    /// This and the next are hashes.
    pub caller: [u8; 32],
    /// As it was given, and with its defaults.
    pub input: [[u8; 32]; 2],
}
