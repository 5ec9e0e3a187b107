//! Runs the SDK's worker, which executes the workflows. Its futures are not `Send`, so it gets a thread of its own.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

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
const PAUSE_BEFORE_RESTART: Duration = Duration::from_secs(1);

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
                tracing::warn!(target: "stepweave::store", error = error_chain(&*error), "Temporal's worker stopped, and is started again");
                self.stopped.run_until_cancelled(sleep(PAUSE_BEFORE_RESTART)).await;
            }
        }
    }

    /// Runs the SDK's worker until this process stops or Temporal becomes unreachable.
    ///
    /// The worker has a connection of its own, so that it depends on no other runtime. After an outage it is started
    /// afresh, since it would otherwise back off for longer than a run's deadline.
    async fn run_workflows(&self) -> Result<(), Box<dyn Error>> {
        let runtime =
            Runtime::from_current_tokio(RuntimeOptions::builder().heartbeat_interval(None).build()?)?;
        let Some(connection) = self.stopped.run_until_cancelled(self.client.connect()).await else {
            return Ok(());
        };
        let client = Client::new(connection?, ClientOptions::new(self.client.namespace()).build())?;
        let release = concat!("stepweave-", env!("CARGO_PKG_VERSION")).to_owned();
        let options = WorkerOptions::new(&self.client.address.task_queue)
            .deployment_options(WorkerDeploymentOptions::from_build_id(release))
            .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(WORKFLOW_POLLERS))
            .sticky_queue_schedule_to_start_timeout(STICKY_TIMEOUT)
            .register_workflow::<StoredRunWorkflow>()?
            .register_workflow::<RecordWorkflow>()?;
        let mut worker = temporalio_sdk::Worker::new(&runtime, client, options.build())?;
        let shut_down = worker.shutdown_handle();
        let mut running = pin!(worker.run());
        tokio::select! {
            ended = &mut running => return Ok(ended?),
            () = self.stopped.cancelled() => {}
            () = self.client.until_unhealthy() => {}
        }
        shut_down();
        let _ = timeout(HANDOVER_TIMEOUT, running).await;
        Ok(())
    }
}
