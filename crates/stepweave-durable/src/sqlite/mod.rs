//! The backend that keeps runs in one SQLite file.
//!
//! One thread, the [`Writer`], makes every change and every decision about keys and queues, so none of them can
//! race. Callers and running runs send it [`Request`]s. It commits together all that arrived while the previous commit
//! was being synced, and replies only once that is on disk. Callers' reads go to the [`Readers`].

mod actions;
mod backup;
mod charges;
mod check;
mod claim;
mod columns;
mod damage;
mod database;
mod expiry;
mod feedback;
mod file;
mod find;
mod gate;
mod inbox;
mod indexing;
mod inspect;
mod journal_writer;
mod lateness;
mod load;
mod lock;
mod lookup;
mod notes;
mod outbox;
mod parking;
mod preparation;
mod queues;
mod readers;
mod reads;
mod reply;
mod request;
mod runner;
mod snapshot_requests;
mod submission;
mod suspects;
mod task;
mod transaction;
mod uptime;
mod waiters;
mod wal;
mod writer;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use rusqlite::Connection;
use stepweave::{MemoryBudget, RunId};
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;

pub use self::backup::{BACKUP_SUFFIX, PartialBackup, back_up_file};
pub(crate) use self::check::check_file;
use self::damage::unreadable;
pub(crate) use self::find::instructions;
use self::gate::WriteGate;
use self::readers::{CloseOnDrop, Readers};
use self::reply::Reply;
use self::request::{Applied, Change, Request, RunChange, Until};
use self::runner::Runner;
use self::uptime::OutageLog;
pub use self::writer::CommitHook;
use self::writer::Writer;
use crate::backend::{
    Backend, BackendSetup, Fetched, NewAction, NewRun, Record, RunRecord, RunSnapshot, StoreFuture,
};
use crate::error::{StoreError, StoreErrorKind, errors};
use crate::key::KeyName;
use crate::program::Definition;
use crate::query::{ListRequest, Page};
use crate::signal::{NewSignal, Verdict};

/// The settings that only a SQLite store has.
pub(crate) struct SqliteFile {
    pub path: PathBuf,
    /// If there is no file, it is made only when something is first stored.
    pub is_made_on_demand: bool,
    pub commit_hook: Option<Box<dyn CommitHook>>,
}

pub(crate) struct SqliteBackend {
    requests: mpsc::Sender<Request>,
    readers: Readers,
    /// Backups take turns, so that they leave the other readers free.
    backup_turn: Arc<Mutex<()>>,
    write_gate: WriteGate,
}

impl SqliteBackend {
    pub async fn open(
        file: SqliteFile,
        setup: BackendSetup,
        memory: MemoryBudget,
    ) -> Result<Self, StoreError> {
        let BackendSetup { config, programs, clock } = setup;
        let (requests, receiver) = mpsc::channel();
        // Dropping the backend closes the store, so dropping this future does too.
        let backend = Self {
            requests,
            readers: Readers::default(),
            backup_turn: Arc::default(),
            write_gate: WriteGate::default(),
        };
        let runner = Runner {
            runtime: tokio::runtime::Handle::current(),
            programs,
            clock: clock.clone(),
            requests: backend.requests.clone(),
            write_gate: backend.write_gate.clone(),
            outages: OutageLog::default(),
            readers: backend.readers.clone(),
            memory,
        };
        let (reply, opened) = oneshot::channel();
        let readers = CloseOnDrop(backend.readers.clone());
        let thread = move || {
            let readers = readers;
            match Writer::open(file, config, clock, runner, &readers.0) {
                Ok(writer) => {
                    let _ = reply.send(Ok(()));
                    writer.serve(&receiver);
                }
                Err(error) => {
                    let _ = reply.send(Err(error));
                }
            }
        };
        std::thread::Builder::new().name("stepweave-store".into()).spawn(thread).map_err(|error| {
            StoreError::new(StoreErrorKind::Unavailable, format!("cannot start the store's thread: {error}"))
        })?;
        opened.await.unwrap_or_else(|_| Err(errors::shut_down()))?;
        Ok(backend)
    }

    /// Sends a request to the writer, and waits for its reply.
    async fn request<T>(&self, with_reply: impl FnOnce(Reply<T>) -> Request) -> Result<T, StoreError> {
        let (reply, replied) = Reply::channel();
        // If the writer has exited, the reply's sender is dropped with the request.
        let _ = self.requests.send(with_reply(reply));
        replied.await.unwrap_or_else(|_| Err(errors::shut_down()))
    }

    /// Runs a query on a reader's thread. It is given one snapshot of the store, and the store's salt.
    fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection, &[u8]) -> Result<T, StoreError> + Send + 'static,
    ) -> StoreFuture<'_, T> {
        self.readers.read(|db| query(db, &reads::salt(db).map_err(unreadable)?)).boxed()
    }

    async fn wait_until(&self, id: RunId, until: Until) -> Result<RunRecord, StoreError> {
        loop {
            if let Fetched::Run(run) = self.request(|reply| Request::Wait(id, until, reply)).await? {
                return Ok(run);
            }
            // A stuck run may have been retried since the writer looked.
            let run = self.get(id).await?;
            if run.summary.status.has_ended() {
                return Ok(run);
            }
        }
    }

    async fn back_up(&self, path: Option<PathBuf>) -> Result<PathBuf, StoreError> {
        let turn = Arc::clone(&self.backup_turn).lock_owned().await;
        let store = self.request(Request::Path).await?.ok_or_else(|| {
            StoreError::new(
                StoreErrorKind::NotFound,
                "there is nothing to back up, since no run has been stored",
            )
        })?;
        let readers = self.readers.clone();
        let job = move |db: &Connection, is_abandoned: &(dyn Fn() -> bool + Sync)| {
            let _turn = turn;
            backup::back_up_open_store(db, &readers, &store, path.as_deref(), is_abandoned)
        };
        self.readers.run(job).await
    }

    async fn change(&self, change: Change) -> Result<Applied, StoreError> {
        self.request(|reply| Request::Change(change, reply)).await
    }

    fn change_run(&self, id: RunId, change: RunChange) -> StoreFuture<'_, ()> {
        self.change(Change::Run(id, change)).map_ok(|_| ()).boxed()
    }

    async fn add_run(&self, run: NewRun, caller_waits: bool) -> Result<RunId, StoreError> {
        match self.change(Change::Submit { run: Box::new(run), caller_waits }).await? {
            Applied::Submitted(id) => Ok(id),
            Applied::Done | Applied::Stale | Applied::Judged(_) => {
                unreachable!("a submission gives the id of a run")
            }
        }
    }

    /// Closes the file, and waits until the tasks of all runs have stopped.
    async fn close(&self) {
        if let Ok(aborted_tasks) = self.request(Request::Close).await {
            join_all(aborted_tasks).await;
        }
    }
}

impl Backend for SqliteBackend {
    fn submit(&self, run: NewRun) -> StoreFuture<'_, RunId> {
        self.add_run(run, false).boxed()
    }

    fn submit_for_caller(&self, run: NewRun) -> StoreFuture<'_, RunId> {
        self.add_run(run, true).boxed()
    }

    fn keep(&self, id: RunId) -> StoreFuture<'_, ()> {
        self.change_run(id, RunChange::Keep)
    }

    fn withdraw(&self, id: RunId) {
        let _ = self.requests.send(Request::Withdraw(id));
    }

    fn get(&self, id: RunId) -> StoreFuture<'_, RunRecord> {
        self.read(move |db, _| reads::get(db, id))
    }

    fn wait(&self, id: RunId) -> StoreFuture<'_, RunRecord> {
        self.wait_until(id, Until::Ended).boxed()
    }

    fn wait_while_active(&self, id: RunId) -> StoreFuture<'_, RunRecord> {
        self.wait_until(id, Until::EndedOrWaiting).boxed()
    }

    fn get_unless_large(&self, id: RunId) -> StoreFuture<'_, Fetched<RunRecord>> {
        self.read(move |db, _| reads::get_unless_large(db, id))
    }

    fn wait_unless_large(&self, id: RunId) -> StoreFuture<'_, Fetched<RunRecord>> {
        self.request(move |reply| Request::Wait(id, Until::EndedOrWaiting, reply)).boxed()
    }

    fn find_by_key(&self, flow: String, name: KeyName) -> StoreFuture<'_, Option<RunId>> {
        self.read(move |db, salt| reads::find_by_key(db, salt, &flow, &name))
    }

    fn definition(&self, id: RunId) -> StoreFuture<'_, Option<Definition>> {
        self.read(move |db, _| reads::definition(db, id))
    }

    fn signal(&self, id: RunId, signal: NewSignal) -> StoreFuture<'_, ()> {
        self.change_run(id, RunChange::Signal(signal))
    }

    fn read_record(&self, name: String) -> StoreFuture<'_, Option<Record>> {
        self.read(move |db, _| reads::record(db, &name))
    }

    fn swap_record(&self, name: String, version: u64, text: String) -> StoreFuture<'_, bool> {
        let swap = self.change(Change::SwapRecord { name, version, text });
        swap.map_ok(|applied| !matches!(applied, Applied::Stale)).boxed()
    }

    fn inspect(&self, id: RunId, max_journal_bytes: usize) -> StoreFuture<'_, RunSnapshot> {
        self.read_snapshot(id, max_journal_bytes).boxed()
    }

    fn act(&self, id: RunId, action: NewAction) -> StoreFuture<'_, bool> {
        let acted = self.change(Change::Run(id, RunChange::Act(Box::new(action))));
        acted.map_ok(|applied| !matches!(applied, Applied::Stale)).boxed()
    }

    fn check_signal(&self, id: RunId, signal: NewSignal) -> StoreFuture<'_, Verdict> {
        let checked = self.change(Change::Run(id, RunChange::CheckSignal(signal)));
        checked
            .map_ok(|applied| if let Applied::Judged(verdict) = applied { verdict } else { Verdict::New })
            .boxed()
    }

    fn check_cancel_of_set_aside(&self, id: RunId) -> StoreFuture<'_, ()> {
        self.change_run(id, RunChange::CheckCancelOfSetAside)
    }

    fn list(&self, request: ListRequest) -> StoreFuture<'_, Page> {
        find::list(&self.readers, request).boxed()
    }

    fn count(&self, request: ListRequest) -> StoreFuture<'_, u64> {
        find::count(&self.readers, request).boxed()
    }

    fn make_file(&self) -> StoreFuture<'_, ()> {
        self.request(Request::MakeFile).boxed()
    }

    fn backup(&self, path: Option<PathBuf>) -> StoreFuture<'_, PathBuf> {
        self.back_up(path).boxed()
    }

    fn health(&self) -> StoreFuture<'_, ()> {
        self.request(Request::Health).boxed()
    }

    fn shutdown(&self, grace: Duration) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let mut drained = std::pin::pin!(self.request(Request::Drain));
            if timeout(grace / 2, &mut drained).await.is_err() {
                // A write that began this late could be cut off, and its outcome would then be unknown.
                self.write_gate.close();
                let _ = timeout(grace / 2, drained).await;
            }
            self.close().await;
        })
    }

    fn stop_listening(&self) {
        let _ = self.requests.send(Request::StopListening);
    }

    fn suspend(&self, grace: Duration) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            self.write_gate.close();
            let _ = timeout(grace, self.write_gate.wait_for_writes()).await;
            self.close().await;
        })
    }
}

impl Drop for SqliteBackend {
    fn drop(&mut self) {
        let (reply, _) = Reply::channel();
        let _ = self.requests.send(Request::Close(reply));
    }
}
