//! Implements the store's backend on Temporal, with the client for calls and the worker for limits and shutdown.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use stepweave::RunId;
use stepweave_durable::unstable::actions::{NewAction, RunChange, RunSnapshot};
use stepweave_durable::unstable::backend::errors::{cancelled_stuck, invalid, not_found, shut_down};
use stepweave_durable::unstable::backend::{
    Backend, BackendSetup, Definition, KeyName, ListRequest, NewRun, NewSignal, Record, RunRecord,
    StoreFuture, Verdict,
};
use stepweave_durable::{Page, RunStatus, StoreError};

use crate::address::Address;
use crate::client::{Delivery, RunExecution, TemporalClient};
use crate::format::RunMemo;
use crate::seal::Keyring;
use crate::worker::Worker;

pub struct TemporalBackend {
    worker: Arc<Worker>,
}

impl TemporalBackend {
    pub async fn open(
        address: String,
        keys: Option<String>,
        setup: BackendSetup,
    ) -> Result<Arc<dyn Backend>, StoreError> {
        let BackendSetup { config, programs, clock } = setup;
        let memory = stepweave::MemoryBudget::default();
        if config.retention.is_some() {
            return Err(invalid(
                "on Temporal, runs are kept for as long as the namespace says; set the retention there",
            ));
        } else if !config.recover {
            return Err(invalid(
                "on Temporal, every process shares all the runs, so `recover(false)` cannot be kept",
            ));
        }
        let client = TemporalClient::new(Address::parse(&address)?, clock)?;
        let keyring = Keyring::parse(keys.as_deref())?;
        client.check_at_open().await?;
        Ok(Arc::new(Self { worker: Worker::start(client, keyring, programs, memory, config)? }))
    }

    /// Fails at once while Temporal is known to be unreachable, so that the caller does not wait for a timeout.
    fn client(&self) -> Result<&TemporalClient, StoreError> {
        if self.worker.stopped.is_cancelled() {
            return Err(shut_down());
        }
        self.worker.client.health()?;
        Ok(&self.worker.client)
    }

    /// Like [`client`](Self::client), but also fails once a shutdown has begun.
    fn client_for_new_work(&self) -> Result<&TemporalClient, StoreError> {
        if self.worker.draining.is_cancelled() { Err(shut_down()) } else { self.client() }
    }

    fn keyring(&self) -> &Keyring {
        &self.worker.executors.keyring
    }

    async fn find(&self, id: RunId) -> Result<RunExecution, StoreError> {
        let run = self.client()?.find(id).await?;
        self.worker.release_if_waiting(&run);
        Ok(run)
    }

    async fn deliver(&self, id: RunId, signal: NewSignal, delivery: Delivery) -> Result<Verdict, StoreError> {
        self.client()?.signal(self.find(id).await?, signal, delivery, self.keyring()).await
    }

    /// Reads a run once `condition` holds for it.
    async fn read_when(&self, id: RunId, condition: fn(&RunMemo) -> bool) -> Result<RunRecord, StoreError> {
        let client = &self.worker.client;
        let mut run = self.find(id).await?;
        if !condition(&run.memo) {
            let waited = client.wait_until(run.execution.clone(), condition);
            run = match self.worker.stopped.run_until_cancelled(waited).await {
                Some(run) => run.ok_or_else(|| not_found(id))?,
                // The store has shut down, perhaps just because this run ended, so it is read one last time.
                None => match client.find(id).await {
                    Ok(run) if condition(&run.memo) => run,
                    _ => return Err(shut_down()),
                },
            };
            self.worker.release_if_waiting(&run);
        }
        client.read(run, self.keyring()).await
    }
}

impl Backend for TemporalBackend {
    fn submit(&self, run: NewRun) -> StoreFuture<'_, RunId> {
        Box::pin(async move {
            let client = self.client_for_new_work()?;
            let submission = client.prepare_run(run, &self.worker.executors.programs, self.keyring())?;
            self.worker.submit(submission).await
        })
    }

    fn get(&self, id: RunId) -> StoreFuture<'_, RunRecord> {
        Box::pin(self.read_when(id, |_| true))
    }

    fn wait(&self, id: RunId) -> StoreFuture<'_, RunRecord> {
        Box::pin(self.read_when(id, |run| run.status.has_ended()))
    }

    fn wait_while_active(&self, id: RunId) -> StoreFuture<'_, RunRecord> {
        Box::pin(self.read_when(id, |run| run.status.has_ended() || run.is_parked()))
    }

    fn withdraw(&self, id: RunId) {
        self.worker.withdraw(id);
    }

    fn find_by_key(&self, flow: String, name: KeyName) -> StoreFuture<'_, Option<RunId>> {
        Box::pin(async move { Ok(self.client()?.find_by_key(&flow, &name).await?.map(|run| run.memo.id)) })
    }

    fn definition(&self, id: RunId) -> StoreFuture<'_, Option<Definition>> {
        Box::pin(async move { self.client()?.definition(self.find(id).await?, self.keyring()).await })
    }

    fn signal(&self, id: RunId, signal: NewSignal) -> StoreFuture<'_, ()> {
        Box::pin(async move { self.deliver(id, signal, Delivery::Send).await.map(|_verdict| ()) })
    }

    fn check_signal(&self, id: RunId, signal: NewSignal) -> StoreFuture<'_, Verdict> {
        Box::pin(self.deliver(id, signal, Delivery::Check))
    }

    fn read_record(&self, name: String) -> StoreFuture<'_, Option<Record>> {
        Box::pin(async move { self.client()?.read_record(&name).await })
    }

    fn swap_record(&self, name: String, version: u64, text: String) -> StoreFuture<'_, bool> {
        Box::pin(async move { self.client()?.swap_record(&name, version, text).await })
    }

    fn inspect(&self, id: RunId, max_journal_bytes: usize) -> StoreFuture<'_, RunSnapshot> {
        Box::pin(async move {
            self.client()?.inspect(self.find(id).await?, max_journal_bytes, self.keyring()).await
        })
    }

    fn act(&self, id: RunId, action: NewAction) -> StoreFuture<'_, bool> {
        Box::pin(async move {
            let is_for_open_run = matches!(action.change, RunChange::Cancel | RunChange::Signal(_));
            let client = if is_for_open_run { self.client() } else { self.client_for_new_work() }?;
            let run = self.find(id).await?;
            // A stuck run that goes on is queued again, so this process must be polling the queue of its flow.
            if run.memo.status == RunStatus::Stuck {
                self.worker.flow_queue(&run.memo.flow);
            }
            client.act(run, action, self.keyring()).await
        })
    }

    fn check_cancel_of_set_aside(&self, id: RunId) -> StoreFuture<'_, ()> {
        Box::pin(async move {
            let run = self.find(id).await?;
            let may_cancel: bool = self.client()?.query(&run.execution, "may-cancel-stuck", &()).await?;
            if may_cancel { Ok(()) } else { Err(cancelled_stuck(id)) }
        })
    }

    fn list(&self, request: ListRequest) -> StoreFuture<'_, Page> {
        Box::pin(async move { self.client()?.list(request, self.keyring()).await })
    }

    fn count(&self, request: ListRequest) -> StoreFuture<'_, u64> {
        Box::pin(async move {
            let client = self.client()?;
            client
                .count_matching(request)
                .await
                .map(|runs| runs as u64)
                .map_err(|status| client.store_error(status))
        })
    }

    fn health(&self) -> StoreFuture<'_, ()> {
        Box::pin(async move { self.client_for_new_work().map(|_client| ()) })
    }

    fn shutdown(&self, grace: Duration) -> BoxFuture<'_, ()> {
        Box::pin(self.worker.shutdown(grace))
    }
}

impl Drop for TemporalBackend {
    fn drop(&mut self) {
        self.worker.stopped.cancel();
    }
}
