//! The trait behind a store, which keeps runs and executes them. It deals in whole runs, so that a Temporal cluster can
//! stand in for a SQLite file.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use stepweave::RunId;

use crate::clock::Clock;
use crate::error::StoreError;
use crate::key::{Key, KeyName};
use crate::program::{Definition, Programs};
use crate::query::{ListRequest, Page};
use crate::signal::NewSignal;
use crate::stored::RunSummary;
use crate::trace::TraceContext;

/// What a backend's methods return.
pub type StoreFuture<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Opens a backend. It is called inside a Tokio runtime.
pub type OpenBackend = Box<dyn FnOnce(BackendSetup) -> StoreFuture<'static, Arc<dyn Backend>> + Send>;

/// Everything that a backend is handed when it is opened.
pub struct BackendSetup {
    /// The user's settings.
    pub config: StoreConfig,
    /// Where the backend finds the program of each run.
    pub programs: Arc<Programs>,
    /// The only wall clock that the backend may read.
    pub clock: Clock,
}

/// The settings of a [`StoreBuilder`](crate::StoreBuilder), whose methods of the same names describe them.
#[derive(Clone, Copy)]
pub struct StoreConfig {
    /// How many runs of each flow execute at once.
    pub in_flight: usize,
    /// How many more runs of each flow may be queued.
    pub backlog: usize,
    /// How long an ended run is kept, if the user said.
    pub retention: Option<Duration>,
    /// Whether opening the store resumes its unfinished runs.
    pub recover: bool,
}

/// Keeps runs and executes them. The method of the same name on [`Store`](crate::Store) has each method's contract.
pub trait Backend: Send + Sync {
    /// Stores a new run and returns its id, or returns the id of the run that it repeats.
    fn submit(&self, run: NewRun) -> StoreFuture<'_, RunId>;

    /// Reads a run as it is now.
    fn get(&self, id: RunId) -> StoreFuture<'_, RunRecord>;

    /// Reads a run once it has ended.
    fn wait(&self, id: RunId) -> StoreFuture<'_, RunRecord>;

    /// Reads a run once it has ended or is waiting.
    fn wait_while_active(&self, id: RunId) -> StoreFuture<'_, RunRecord>;

    /// Like [`submit`](Self::submit), for a run that has no key and whose caller waits for its answer. A backend that
    /// can tell that the caller's process has crashed [withdraws](Self::withdraw) the run then.
    fn submit_for_caller(&self, run: NewRun) -> StoreFuture<'_, RunId> {
        self.submit(run)
    }

    /// Notes that the caller of [such a run](Self::submit_for_caller) is given its id, so that a crash does not withdraw it.
    fn keep(&self, _: RunId) -> StoreFuture<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Ends a run as [withdrawn](crate::outcome::RunOutcome::withdrawn), unless it has begun.
    ///
    /// This is called from `Drop`, so it must not block. The run's submission may have been dropped midway.
    fn withdraw(&self, id: RunId);

    /// Finds the run that holds a key, or else the last one that gave it up.
    fn find_by_key(&self, flow: String, name: KeyName) -> StoreFuture<'_, Option<RunId>>;

    /// Reads what a run began with. That may be `None` only if the run can never go on, not even by a retry.
    fn definition(&self, id: RunId) -> StoreFuture<'_, Option<Definition>>;

    /// Adds a signal to a run's inbox, if [`judge_signal`](crate::signal::judge_signal) allows. The run may have ended.
    fn signal(&self, id: RunId, signal: NewSignal) -> StoreFuture<'_, ()>;

    /// Reads the latest version of a record, if it was ever written.
    fn read_record(&self, name: String) -> StoreFuture<'_, Option<Record>>;

    /// Stores `text` as the next version of a record that is at `version`, which is 0 for a new record. Returns false,
    /// and changes nothing, if the record is at another version.
    fn swap_record(&self, name: String, version: u64, text: String) -> StoreFuture<'_, bool>;

    /// Records that a run is to be cancelled.
    fn cancel(&self, id: RunId) -> StoreFuture<'_, ()>;

    /// Queues a stuck run again.
    fn retry(&self, id: RunId) -> StoreFuture<'_, ()>;

    /// Gives up on a stuck run.
    fn discard(&self, id: RunId) -> StoreFuture<'_, ()>;

    /// Reads one page of runs, newest first.
    fn list(&self, request: ListRequest) -> StoreFuture<'_, Page>;

    /// Fails while new runs cannot be accepted.
    fn health(&self) -> StoreFuture<'_, ()>;

    /// Gives running runs `grace` to end, and then stops.
    fn shutdown(&self, grace: Duration) -> BoxFuture<'_, ()>;

    /// See [`host::retry_without_resending`](crate::unstable::host::retry_without_resending).
    fn retry_without_resending(&self, _: RunId) -> StoreFuture<'_, ()> {
        Box::pin(async {
            Err(StoreError::invalid("this kind of store sends every failed step again at a retry"))
        })
    }

    /// See [`host::suspend`](crate::unstable::host::suspend).
    fn suspend(&self, grace: Duration) -> BoxFuture<'_, ()> {
        self.shutdown(grace)
    }
}

/// A small named text that never expires, such as a schedule's last tick. It is replaced by compare-and-swap, so that
/// several processes can share it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// How many times the record has been written.
    pub version: u64,
    /// What was written last. Only its writer interprets it.
    pub text: String,
}

/// A run that is being submitted.
pub struct NewRun {
    /// A random id, which the backend may use or replace.
    pub id: RunId,
    /// The program to run.
    pub definition: Definition,
    /// The idempotency key, if there is one.
    pub key: Option<Key>,
    /// The input, as text that only the program interprets.
    pub input: String,
    /// More text for the program, which may hold the caller's credentials. It must be erased once the run has ended
    /// and is not stuck, or else be encrypted.
    pub private: Option<String>,
    /// Whether `private` holds anything more than tracing ids.
    pub holds_secrets: bool,
    /// The trace that the run belongs to.
    pub trace: TraceContext,
}

/// A run as a backend reads it. The report is still text, so that the caller's task pays for parsing it.
#[derive(Clone)]
pub struct RunRecord {
    /// What a listing shows of the run.
    pub summary: RunSummary,
    /// The `output` of the run's outcome.
    pub output: Option<String>,
    /// The `attachment` of the run's outcome.
    pub attachment: Option<String>,
    /// The `report` of the run's outcome.
    pub report: Option<String>,
}
