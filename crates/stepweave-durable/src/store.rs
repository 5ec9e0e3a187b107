//! The handle through which runs are submitted, read and controlled.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stepweave::unstable::heavy::move_once_for;
use stepweave::{RunId, Signal};
use tokio::sync::Semaphore;

use crate::action::{ActionKind, ActionRecord, mark_resolved};
use crate::backend::{Backend, NewAction, NewRun, RunChange, RunRecord};
use crate::caller::CallerGuard;
use crate::clock::Clock;
use crate::delivery::deliver;
use crate::error::{StoreError, StoreErrorKind};
use crate::program::{Programs, SignalValue};
use crate::query::{Page, Query};
use crate::recipient::Recipient;
use crate::stored::StoredRun;
use crate::submit::Submit;
use crate::typed::Registered;
use crate::value::{self, ValueError};

/// Keeps runs on disk and finishes them in the background. Clones are the same store.
///
/// Dropping the last clone stops its runs where they are, as a crash would. The next process resumes them.
#[derive(Clone)]
#[must_use = "dropping a store stops its runs"]
pub struct Store {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) programs: Arc<Programs>,
    pub(crate) clock: Clock,
    pub(crate) inspections: Arc<Semaphore>,
    pub(crate) memory: stepweave::MemoryBudget,
    #[cfg(feature = "files")]
    pub(crate) files: Arc<crate::file_source::FileSource>,
}

impl Store {
    /// Accepts a run, and gives its id once it is on disk. If its [key](Submit::key) has a run already, that
    /// run's id is given instead.
    ///
    /// Dropping the future cancels a run that has no key and is still queued, since nobody has its id.
    ///
    /// # Errors
    ///
    /// If the key was used with another input, the backlog is full, or the disk cannot be written. Nothing has
    /// run then.
    pub async fn submit<I>(
        &self,
        flow: &Registered<I>,
        input: &I,
        submit: Submit,
    ) -> Result<RunId, StoreError>
    where
        I: Serialize + DeserializeOwned,
    {
        CallerGuard::submit(&self.backend, self.new_run(flow, input, submit)?).await
    }

    /// Submits a run and waits for it to end, for a caller who needs the answer and not the id.
    ///
    /// Dropping the future cancels a run that has no key and is still queued. A run that has begun goes on.
    ///
    /// # Errors
    ///
    /// As [`submit`](Self::submit). If the store is shut down first, the error names the run, which the next process
    /// carries on.
    pub async fn run<I>(
        &self,
        flow: &Registered<I>,
        input: &I,
        submit: Submit,
    ) -> Result<StoredRun, StoreError>
    where
        I: Serialize + DeserializeOwned,
    {
        self.submit_and_wait(self.new_run(flow, input, submit)?).await
    }

    /// Returns a run as it is now.
    ///
    /// # Errors
    ///
    /// If there is no such run.
    pub async fn get(&self, id: RunId) -> Result<StoredRun, StoreError> {
        self.parse(self.backend.get(id).await?).await
    }

    /// Returns a run once it has ended and its outcome is on disk. Dropping the future does nothing to the run.
    ///
    /// # Errors
    ///
    /// If there is no such run, or the store is shut down first.
    pub async fn wait(&self, id: RunId) -> Result<StoredRun, StoreError> {
        self.parse(self.backend.wait(id).await?).await
    }

    /// Like [`wait`](Self::wait), but also returns a run that is [waiting](crate::RunStatus::Waiting), which may take days.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait).
    pub async fn wait_while_active(&self, id: RunId) -> Result<StoredRun, StoreError> {
        self.parse(self.backend.wait_while_active(id).await?).await
    }

    /// Sends a signal to a run, and returns the run's id once the signal is on disk.
    ///
    /// A signal that comes before its wait is kept for it. Sending the same value again succeeds and changes nothing,
    /// also after the run has ended.
    ///
    /// # Errors
    ///
    /// If there is no such run, its flow never waits for this signal, it has another value for it, the wait is over, or
    /// the value is too large. Nothing has changed then.
    pub async fn signal<T>(
        &self,
        to: impl Into<Recipient>,
        signal: &Signal<T>,
        value: &T,
    ) -> Result<RunId, StoreError>
    where
        T: Serialize + DeserializeOwned,
    {
        let unstorable = |error: ValueError| {
            let kind = match error {
                ValueError::TooLarge(_) => StoreErrorKind::TooLarge,
                _ => StoreErrorKind::Invalid,
            };
            let name = signal.name().escape_debug();
            StoreError::new(kind, format!("the value of the signal `{name}` cannot be stored: {error}"))
        };
        let typed = value::save(value).map_err(unstorable)?;
        let json = serde_json::to_string(value).map_err(ValueError::Unwritable).map_err(unstorable)?;
        let value = SignalValue { json: &json, typed: Some(&typed) };
        deliver(&*self.backend, &self.programs, to.into(), signal.name(), value).await
    }

    /// Like [`signal`](Self::signal), for a value that is given as JSON.
    ///
    /// # Errors
    ///
    /// As [`signal`](Self::signal), and if the text is not JSON, or not of the type that a Rust flow waits for.
    pub async fn signal_json(
        &self,
        to: impl Into<Recipient>,
        name: &str,
        json: &str,
    ) -> Result<RunId, StoreError> {
        deliver(&*self.backend, &self.programs, to.into(), name, SignalValue { json, typed: None }).await
    }

    /// Asks for a run to be cancelled and undone, and returns once the request is on disk. A run that has ended is not
    /// affected. Nor is one that is past its point of no return, unless it waits: its waits then fail, and it is stuck.
    /// To be told whether a cancellation has any effect, use [`act`](Self::act).
    ///
    /// # Errors
    ///
    /// If there is no such run, or the disk cannot be written.
    pub async fn cancel(&self, id: RunId) -> Result<(), StoreError> {
        self.act_unguarded(id, ActionKind::Cancel, RunChange::Cancel).await
    }

    /// Queues a stuck run again, with a fresh deadline. It tries the undos that failed or, past its point of no
    /// return, the steps that failed, with the same keys.
    ///
    /// # Errors
    ///
    /// If there is no such run, it is not stuck, or the disk cannot be written.
    pub async fn retry(&self, id: RunId) -> Result<(), StoreError> {
        self.act_unguarded(id, ActionKind::Retry, RunChange::Retry { resolution: None, resends: true }).await
    }

    /// Gives up on a stuck run, once the effects that it left behind have been put right some other way. Its input, headers and
    /// journal are erased, and it expires like any other run.
    ///
    /// # Errors
    ///
    /// As [`retry`](Self::retry).
    pub async fn discard(&self, id: RunId) -> Result<(), StoreError> {
        self.act_unguarded(id, ActionKind::Discard, RunChange::Discard).await?;
        tracing::warn!(target: "stepweave::store", run_id = %id, "a stuck run was discarded");
        Ok(())
    }

    /// Returns one page of runs, newest first.
    ///
    /// # Errors
    ///
    /// If the query's cursor is not one that a page gave, or its [`id_prefix`](Query::id_prefix) cannot begin an id.
    pub async fn list(&self, query: Query) -> Result<Page, StoreError> {
        self.backend.list(query.into_request()?).await
    }

    /// Counts the runs that a query matches. Its limit and its cursor are ignored.
    ///
    /// # Errors
    ///
    /// If the query's [`id_prefix`](Query::id_prefix) cannot begin an id.
    pub async fn count(&self, query: Query) -> Result<u64, StoreError> {
        let mut request = query.into_request()?;
        request.after = None;
        self.backend.count(request).await
    }

    /// Checks that the store can accept runs, as a readiness probe needs to.
    ///
    /// # Errors
    ///
    /// While the store cannot be written, or is shutting down.
    pub async fn health(&self) -> Result<(), StoreError> {
        self.backend.health().await
    }

    /// Accepts and starts no more runs, and gives those under way `grace` to end. No write begins in the second
    /// half of `grace`, so that none is cut off. Runs that are left are stopped where they are, for the next process to
    /// resume. When this returns, the file is closed.
    pub async fn shutdown(&self, grace: Duration) {
        self.backend.shutdown(grace).await;
    }

    fn new_run<I>(&self, flow: &Registered<I>, input: &I, mut submit: Submit) -> Result<NewRun, StoreError>
    where
        I: Serialize + DeserializeOwned,
    {
        let definition = flow.definition.clone();
        if self.programs.find(&definition).is_err() {
            return Err(StoreError::invalid(format!(
                "flow `{}` was registered with another store",
                definition.flow
            )));
        }
        let unstorable =
            |error: ValueError| StoreError::invalid(format!("the input cannot be stored: {error}"));
        let saved = value::save(input).map_err(unstorable)?;
        let json = serde_json::to_string(input).map_err(ValueError::Unwritable).map_err(unstorable)?;
        let key = submit.take_key(&json);
        submit.into_run(key, definition, saved)
    }

    pub(crate) async fn submit_and_wait(&self, run: NewRun) -> Result<StoredRun, StoreError> {
        let caller = CallerGuard::submit_for_caller(&self.backend, run).await?;
        match self.wait(caller.id()).await {
            Ok(run) => {
                caller.release();
                Ok(run)
            }
            Err(error) => {
                let id = caller.keep().await;
                Err(StoreError::new(error.kind(), format!("run {id} was accepted, but {error}")))
            }
        }
    }

    /// A server that asks for a large run parses it, and answers with it, off the runtime's threads.
    pub(crate) async fn parse(&self, record: RunRecord) -> Result<StoredRun, StoreError> {
        let size =
            [&record.output, &record.attachment, &record.report].into_iter().flatten().map(String::len).sum();
        move_once_for(&record.summary.flow, size).await;
        parse_record(&self.programs, record)
    }

    /// Takes an action without looking at the run first.
    async fn act_unguarded(&self, id: RunId, kind: ActionKind, change: RunChange) -> Result<(), StoreError> {
        self.backend.act(id, NewAction { change, record: ActionRecord::new(kind), guard: None }).await?;
        Ok(())
    }
}

pub(crate) fn parse_record(programs: &Programs, record: RunRecord) -> Result<StoredRun, StoreError> {
    let RunRecord { summary, output, attachment, report, actions } = record;
    let mut report = report.as_deref().map(serde_json::from_str).transpose().map_err(|error| {
        let message = format!("the report of run {} is damaged: {error}", summary.id);
        StoreError::new(StoreErrorKind::Damaged, message)
    })?;
    if let Some(report) = &mut report {
        mark_resolved(report, &actions);
    }
    Ok(StoredRun {
        summary,
        output: output.map(|text| programs.restore_secrets(text)),
        attachment: attachment.map(|text| programs.restore_secrets(text)),
        report,
        actions,
    })
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
