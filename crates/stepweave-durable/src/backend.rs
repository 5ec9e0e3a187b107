//! The trait behind a store, which keeps runs and executes them. It deals in whole runs, so that a Temporal cluster can
//! stand in for a SQLite file.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use stepweave::RunId;
use stepweave::unstable::journal::Entry;
use stepweave::unstable::progress::Snapshot;

use crate::action::{ActionKind, ActionRecord};
use crate::clock::Clock;
use crate::error::StoreError;
use crate::key::{Key, KeyName};
use crate::program::{Definition, Programs};
use crate::query::{ListRequest, Page};
use crate::signal::{NewSignal, Verdict};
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

    /// Like [`get`](Self::get), but a backend whose runs can be large gives only the size of such a run.
    fn get_unless_large(&self, id: RunId) -> StoreFuture<'_, Fetched<RunRecord>> {
        Box::pin(async move { self.get(id).await.map(Fetched::Run) })
    }

    /// The same for [`wait_while_active`](Self::wait_while_active).
    fn wait_unless_large(&self, id: RunId) -> StoreFuture<'_, Fetched<RunRecord>> {
        Box::pin(async move { self.wait_while_active(id).await.map(Fetched::Run) })
    }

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

    /// Reads a run with all that is needed to say where it is. It changes nothing, and wakes no run.
    ///
    /// Of a journal that is larger than `max_journal_bytes`, it gives only as much of the end as fits.
    fn inspect(&self, id: RunId, _max_journal_bytes: usize) -> StoreFuture<'_, RunSnapshot> {
        Box::pin(async move {
            Ok(RunSnapshot { record: self.get(id).await?, is_cancel_wanted: false, position: 0, state: None })
        })
    }

    /// Takes an action and [records](crate::action::record_action) it on the run, both or neither. Returns false, and
    /// changes nothing, if the action's [`Guard`] does not hold. Each [`RunChange`] says when it is refused.
    fn act(&self, id: RunId, action: NewAction) -> StoreFuture<'_, bool> {
        Box::pin(async move {
            match action.change {
                RunChange::Cancel => self.cancel(id).await?,
                RunChange::Retry { resolution: None, resends: true } => self.retry(id).await?,
                RunChange::Retry { resolution: None, .. } => {
                    return Err(StoreError::invalid(
                        "this kind of store sends every failed step again at a retry",
                    ));
                }
                RunChange::Discard => self.discard(id).await?,
                RunChange::Signal(signal) => self.signal(id, signal).await?,
                RunChange::Retry { .. } | RunChange::Resolve(_) => {
                    return Err(StoreError::invalid("this kind of store cannot resolve a step"));
                }
            }
            Ok(true)
        })
    }

    /// Judges a signal as [`signal`](Self::signal) would, and changes nothing. A backend that cannot tell says that it is new.
    fn check_signal(&self, _: RunId, _: NewSignal) -> StoreFuture<'_, Verdict> {
        Box::pin(async { Ok(Verdict::New) })
    }

    /// Fails as a cancellation would of this run, which was [set aside](crate::RunFailure::is_set_aside). It changes nothing.
    fn check_cancel_of_set_aside(&self, id: RunId) -> StoreFuture<'_, ()> {
        Box::pin(async move { Err(crate::error::errors::cancelled_stuck(id)) })
    }

    /// Records that a run is to be cancelled.
    fn cancel(&self, _: RunId) -> StoreFuture<'_, ()> {
        unreachable!("only the default `act` calls this")
    }

    /// Queues a stuck run again.
    fn retry(&self, _: RunId) -> StoreFuture<'_, ()> {
        unreachable!("only the default `act` calls this")
    }

    /// Gives up on a stuck run.
    fn discard(&self, _: RunId) -> StoreFuture<'_, ()> {
        unreachable!("only the default `act` calls this")
    }

    /// Reads one page of runs, newest first.
    fn list(&self, request: ListRequest) -> StoreFuture<'_, Page>;

    /// Counts the runs that a request matches. It has no cursor, and its limit means nothing.
    fn count(&self, mut request: ListRequest) -> StoreFuture<'_, u64> {
        Box::pin(async move {
            let mut runs = 0;
            loop {
                let page = self.list(request.clone()).await?;
                runs += page.runs.len() as u64;
                request.after = page.next;
                if request.after.is_none() {
                    return Ok(runs);
                }
            }
        })
    }

    /// See [`file::make_file`](crate::unstable::file::make_file).
    fn make_file(&self) -> StoreFuture<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Copies the store to a new file, or without a path to one beside it. Returns the copy's path.
    fn backup(&self, _: Option<PathBuf>) -> StoreFuture<'_, PathBuf> {
        Box::pin(async {
            Err(StoreError::invalid(
                "this store is not a file; back it up with the tools of the service that keeps it",
            ))
        })
    }

    /// Fails while new runs cannot be accepted.
    fn health(&self) -> StoreFuture<'_, ()>;

    /// Gives running runs `grace` to end, and then stops.
    fn shutdown(&self, grace: Duration) -> BoxFuture<'_, ()>;

    /// See [`host::retry_without_resending`](crate::unstable::host::retry_without_resending).
    fn retry_without_resending(&self, id: RunId) -> StoreFuture<'_, ()> {
        let change = RunChange::Retry { resolution: None, resends: false };
        let acted =
            self.act(id, NewAction { change, record: ActionRecord::new(ActionKind::Retry), guard: None });
        Box::pin(async { acted.await.map(drop) })
    }

    /// See [`host::stop_listening`](crate::unstable::host::stop_listening).
    fn stop_listening(&self) {}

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

/// A run, unless it is so large that its reader should first have the memory for it.
#[derive(Clone)]
pub enum Fetched<T> {
    /// The run.
    Run(T),
    /// The run has ended, and its outcome has this many bytes.
    Large(usize),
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
    /// The actions that were taken on the run, oldest first.
    pub actions: Vec<ActionRecord>,
}

/// A run, with what a backend has of its progress. The parts are of one moment, as nearly as the backend can tell.
pub struct RunSnapshot {
    /// What [`Backend::get`] gives.
    pub record: RunRecord,
    /// The run has been asked to cancel, and its journal may not say so yet.
    pub is_cancel_wanted: bool,
    /// Anything that the backend wants back in a [`Guard`].
    pub position: u64,
    /// `None` if the run has ended and is not stuck.
    pub state: Option<RunState>,
}

/// Where the progress of a run comes from.
pub enum RunState {
    /// The run's own task has described it.
    Live(Box<Snapshot>),
    /// The run is to be replayed.
    Saved(Box<SavedState>),
}

/// What is stored of a run, in the clear.
#[derive(Clone)]
pub struct SavedState {
    /// The run's program.
    pub definition: Definition,
    /// See [`NewRun::input`].
    pub input: String,
    /// See [`NewRun::private`].
    pub private: Option<String>,
    /// The trace that the run belongs to.
    pub trace: TraceContext,
    /// The journal. That of a stuck run is as it was when the run got stuck, with each [`RunChange::Resolve`] since.
    pub entries: Vec<Entry>,
    /// Why `entries` is not the whole journal, if it is not. It is a clause, such as `its journal is damaged`.
    pub incomplete: Option<String>,
    /// The size of the whole journal, with the run's input.
    pub bytes: usize,
    /// An inspection that allows for `bytes` would give the whole journal, and this one has not.
    pub is_cut: bool,
    /// A coordinator wrote the journal. So an action that is due counts as in flight while the run's status is
    /// `running`, although it has no entry yet.
    pub is_distributed: bool,
}

/// An action that has been checked, and is ready for a backend.
pub struct NewAction {
    /// What to do.
    pub change: RunChange,
    /// What to record, if the change is made.
    pub record: ActionRecord,
    /// What must still hold. It is checked before anything that would refuse the change.
    pub guard: Option<Guard>,
}

/// What an action does to a run.
pub enum RunChange {
    /// Cancels the run. Without a guard, this succeeds for a run that has ended or is stuck, and records nothing.
    Cancel,
    /// Queues a stuck run again. It is refused with [`not_stuck`](crate::error::errors::not_stuck) for any other.
    Retry {
        /// An entry to append to the journal first.
        resolution: Option<Entry>,
        /// Whether a write that may have been applied is sent again although its policy does not allow that.
        resends: bool,
    },
    /// Appends an entry to the journal of a stuck run, which stays stuck. It is refused as a retry is.
    Resolve(Entry),
    /// Gives up on a stuck run. It is refused as a retry is.
    Discard,
    /// As [`Backend::signal`]. A signal that the run has already is not recorded.
    Signal(NewSignal),
}

impl RunChange {
    /// Whether the change applies only to a stuck run.
    pub fn is_for_stuck_run(&self) -> bool {
        matches!(self, Self::Retry { .. } | Self::Resolve(_) | Self::Discard)
    }
}

/// Says that a run is still as it was at a [`RunSnapshot`].
///
/// It holds if no action has been taken since. For a cancellation, the run must also not have ended or got stuck, and must not
/// have come to be past its point of no return with no wait, pause or loop to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Guard {
    /// The look's [`actions_taken`](crate::action::actions_taken).
    pub actions_taken: u32,
    /// The look's `position`.
    pub position: u64,
}
