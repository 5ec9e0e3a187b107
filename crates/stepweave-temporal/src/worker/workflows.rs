//! Runs the SDK's worker, which executes the workflows. Its futures are not `Send`, so it gets a thread of its own.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use stepweave::MemoryStats;
use stepweave::unstable::memory::Account;
use stepweave_durable::StoreError;
use stepweave_durable::unstable::backend::errors::unavailable;
use temporalio_client::{Client, ClientOptions};
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::{PollerBehavior, RuntimeOptions};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio::time::{sleep, timeout};

use super::{HANDOVER_TIMEOUT, Worker};
use crate::client::error_chain;
use crate::workflow::{RecordWorkflow, StoredRunWorkflow};

/// How long a workflow waits for the process that had it last, which may be gone.
const STICKY_TIMEOUT: Duration = Duration::from_secs(2);
const WORKFLOW_POLLERS: usize = 10;
const PAUSE_BEFORE_RESTART: Duration = Duration::from_millis(1500);
/// The worker is started afresh for want of memory at most this often, since running workflows must then be replayed.
const MIN_TIME_BETWEEN_FLUSHES: Duration = Duration::from_secs(5);
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(250);

impl Worker {
    pub(super) fn start_workflows(self: &Arc<Self>) -> Result<(), StoreError> {
        let worker = Arc::clone(self);
        let is_running = self.workflows.token();
        let (started, has_started) = std::sync::mpsc::channel();
        let work = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = started.send(Ok(()));
                runtime.block_on(worker.keep_workflows_running());
                runtime.shutdown_background();
                drop(is_running);
            }
            Err(error) => {
                let _ = started.send(Err(error));
            }
        };
        let cannot_start = |error| unavailable("the store's thread cannot be started", error);
        std::thread::Builder::new().name("stepweave-temporal".into()).spawn(work).map_err(cannot_start)?;
        has_started.recv().map_err(std::io::Error::other).flatten().map_err(cannot_start)
    }

    async fn keep_workflows_running(&self) {
        while self.stopped.run_until_cancelled(self.client.until_healthy()).await.is_some() {
            if let Err(error) = self.run_workflows().await {
                self.stopped.run_until_cancelled(sleep(PAUSE_BEFORE_RESTART)).await;
                // An outage stops the worker too, and is logged once by the health check.
                if self.client.health().is_ok() {
                    tracing::warn!(target: "stepweave::store", error = error_chain(&*error), "Temporal's worker stopped, and is started again");
                }
            }
        }
    }

    /// Runs the SDK's worker until this process stops, Temporal becomes unreachable, or its workflows hold too much memory.
    ///
    /// The worker has a connection of its own, so that it depends on no other runtime. After an outage it is started
    /// afresh, since it would otherwise back off for longer than a run's deadline.
    async fn run_workflows(&self) -> Result<(), Box<dyn Error>> {
        let runtime =
            Runtime::from_current_tokio(RuntimeOptions::builder().heartbeat_interval(None).build()?)?;
        let Some(connection) = self.stopped.run_until_cancelled(self.client.connect()).await else {
            return Ok(());
        };
        let connection = connection?;
        let client = Client::new(connection.clone(), ClientOptions::new(self.client.namespace()).build())?;
        let release = concat!("stepweave-", env!("CARGO_PKG_VERSION")).to_owned();
        let cached = Account::new(&self.executors.memory);
        let account = cached.clone();
        let options = WorkerOptions::new(&self.client.address.task_queue)
            .deployment_options(WorkerDeploymentOptions::from_build_id(release))
            .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(WORKFLOW_POLLERS))
            .sticky_queue_schedule_to_start_timeout(STICKY_TIMEOUT)
            .register_workflow_with_factory(move || StoredRunWorkflow::charged_to(&account))?
            .register_workflow::<RecordWorkflow>()?;
        let mut worker = temporalio_sdk::Worker::new(&runtime, client, options.build())?;
        let shut_down = worker.shutdown_handle();
        let mut running = pin!(worker.run());
        self.client.worker_connection.send_replace(Some(connection));
        let ended = tokio::select! {
            ended = &mut running => Some(ended),
            () = self.stopped.cancelled() => None,
            () = self.client.until_unhealthy() => None,
            () = until_too_large(&cached) => None,
        };
        self.client.worker_connection.send_replace(None);
        if let Some(ended) = ended {
            return Ok(ended?);
        }
        shut_down();
        let _ = timeout(HANDOVER_TIMEOUT, running).await;
        Ok(())
    }
}

/// Completes when memory is short, and the workflows that the SDK has cached hold enough of it to matter. The SDK bounds
/// only their number, and drops them only with its worker.
async fn until_too_large(cached: &Account) {
    let budget = cached.budget();
    sleep(MIN_TIME_BETWEEN_FLUSHES).await;
    loop {
        let MemoryStats { used, waiting, .. } = budget.stats();
        if cached.held() >= budget.limit() / 16 && (waiting > 0 || used >= budget.limit() / 4 * 3) {
            return;
        }
        sleep(MEMORY_CHECK_INTERVAL).await;
    }
}
