//! This process's share of the work: workflows, activities, and the turns that admit runs.
//!
//! Workflows run on Temporal's SDK. Activities are polled for through its client, because a step must know whether
//! its heartbeats arrive, and because their names and task queues come from flows that are loaded later.

mod activities;
mod executors;
mod flow_queue;
mod internal;
mod results;
mod run_counts;
mod suspects;
mod workflows;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stepweave::{MemoryBudget, RunId};
use stepweave_durable::StoreError;
use stepweave_durable::unstable::backend::{Programs, StoreConfig};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::common::v1::Payloads;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    PollActivityTaskQueueRequest, PollActivityTaskQueueResponse, RespondActivityTaskCompletedRequest,
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::executors::Executors;
use self::flow_queue::FlowQueue;
use crate::client::{TemporalClient, task_queue};
use crate::seal::Keyring;

const ACTIVITY_POLLERS: usize = 8;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// How long a stopping process has to tell Temporal what it leaves undone, so that another need not wait for a timeout.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);

type ActivityTask = PollActivityTaskQueueResponse;

/// A shutdown has three stages: `draining`, `refusing_activities` and `stopped`. Each token cancels those before it.
pub struct Worker {
    pub client: TemporalClient,
    pub executors: Executors,
    /// The process takes no more runs.
    pub draining: CancellationToken,
    /// The process takes no more activities.
    refusing_activities: CancellationToken,
    /// The process gives back the activities that it has.
    pub stopped: CancellationToken,
    config: StoreConfig,
    flow_queues: Mutex<HashMap<String, Arc<FlowQueue>>>,
    /// A task for each run that holds one of this process's slots.
    admitted_runs: TaskTracker,
    activities: TaskTracker,
    workflows: TaskTracker,
    runtime: tokio::runtime::Handle,
    started: Instant,
}

impl Worker {
    pub fn start(
        client: TemporalClient,
        keyring: Keyring,
        programs: Arc<Programs>,
        memory: MemoryBudget,
        config: StoreConfig,
    ) -> Result<Arc<Self>, StoreError> {
        let stopped = CancellationToken::new();
        let refusing_activities = stopped.child_token();
        let worker = Arc::new(Self {
            client,
            executors: Executors::new(keyring, programs, memory),
            draining: refusing_activities.child_token(),
            refusing_activities,
            stopped,
            config,
            flow_queues: Mutex::default(),
            admitted_runs: TaskTracker::new(),
            activities: TaskTracker::new(),
            workflows: TaskTracker::new(),
            runtime: tokio::runtime::Handle::current(),
            started: Instant::now(),
        });
        worker.start_workflows()?;
        for flow in worker.executors.programs.flow_names() {
            worker.flow_queue(flow);
        }
        for _ in 0..ACTIVITY_POLLERS {
            let poller = Arc::clone(&worker).poll_activities();
            worker.spawn_until(&worker.stopped, worker.activities.track_future(poller));
        }
        let suspects = worker.activities.track_future(Arc::clone(&worker).poll_suspects());
        worker.spawn_until(&worker.stopped, suspects);
        let own = Arc::clone(&worker);
        worker.spawn_until(&worker.stopped, async move {
            tokio::join!(
                own.client.monitor_health(),
                own.client.index_runs_of_version_1(),
                own.monitor_run_counts(),
                own.executors.evict_idle(),
            );
        });
        Ok(worker)
    }

    pub async fn shutdown(&self, grace: Duration) {
        self.draining.cancel();
        let finish = async {
            // An activity that was taken in the second half would be cut off, and its write's outcome lost.
            let _ = timeout(grace / 2, close_and_wait(&self.admitted_runs)).await;
            self.refusing_activities.cancel();
            close_and_wait(&self.activities).await;
        };
        let _ = timeout(grace, finish).await;
        self.stopped.cancel();
        let hand_over =
            async { tokio::join!(close_and_wait(&self.activities), close_and_wait(&self.workflows)) };
        let _ = timeout(HANDOVER_TIMEOUT * 2, hand_over).await;
    }

    /// Withdraws a run in the background.
    pub fn withdraw(self: &Arc<Self>, id: RunId) {
        let worker = Arc::clone(self);
        self.spawn_until(&self.stopped, async move { worker.client.withdraw(id).await });
    }

    fn spawn_until(&self, end: &CancellationToken, work: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(end.clone().run_until_cancelled_owned(work));
    }

    /// Waits for a task from this queue. Also gives when the poll that got it was sent.
    async fn next_task(&self, queue: &str) -> (ActivityTask, Instant) {
        let request = PollActivityTaskQueueRequest {
            namespace: self.client.namespace(),
            identity: self.client.identity(),
            task_queue: task_queue(queue.into()),
            ..Default::default()
        };
        loop {
            self.client.until_healthy().await;
            let polled_at = Instant::now();
            let poll = self.client.long_poll(WorkflowService::poll_activity_task_queue, request.clone());
            let polled = tokio::select! {
                polled = poll => polled,
                // A poll of a deleted namespace stays open for a minute, and gets nothing from a new one of that name.
                () = self.client.until_namespace_is_gone() => continue,
            };
            match polled {
                Ok(task) if !task.task_token.is_empty() => return (task, polled_at),
                Ok(_) => {}
                Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
            }
        }
    }

    /// Sends a task's result until Temporal takes it. Gives false if Temporal no longer wants it.
    async fn complete(&self, task: &ActivityTask, result: Option<Payloads>) -> bool {
        let request = RespondActivityTaskCompletedRequest {
            namespace: self.client.namespace(),
            identity: self.client.identity(),
            task_token: task.task_token.clone(),
            result,
            ..Default::default()
        };
        loop {
            match self.client.call(WorkflowService::respond_activity_task_completed, request.clone()).await {
                Ok(_) => return true,
                Err(status) if matches!(status.code(), Code::NotFound | Code::InvalidArgument) => {
                    return false;
                }
                Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
            }
        }
    }
}

async fn close_and_wait(tasks: &TaskTracker) {
    tasks.close();
    tasks.wait().await;
}

fn name_of(task: &ActivityTask) -> Option<&str> {
    task.activity_type.as_ref().map(|kind| &*kind.name)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
