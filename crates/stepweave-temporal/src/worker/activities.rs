//! Takes activities, and works on each only for as long as Temporal is known to get this process's heartbeats.
//!
//! Temporal hands a step out again, or has it undone, once its heartbeats stop. The first process must have stopped
//! by then, or the two could overlap.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::workflowservice::v1::RecordActivityTaskHeartbeatRequest;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::suspects::Trial;
use super::{ActivityTask, HANDOVER_TIMEOUT, Worker, name_of};
use crate::format::{self, ActivityResult, SuspectState};
use crate::workflow::HEARTBEAT_TIMEOUT;

/// An activity is stopped here this long after its last acknowledged heartbeat, which is within [`HEARTBEAT_TIMEOUT`].
const LEASE: Duration = Duration::from_secs(8);
/// This is also how soon a step learns that it has been withdrawn.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A task that comes later than this after its poll was sent may have been on its way for all that time.
const SURELY_FRESH: Duration = Duration::from_secs(2);
/// A poll that is dropped just as Temporal answers it loses a task, and a busy queue answers within this.
const LAST_POLL: Duration = Duration::from_millis(500);
/// Without this pause, a process that can do nothing would use up all the dispatches that a step has.
const PAUSE_BEFORE_DECLINING: Duration = Duration::from_millis(250);

impl Worker {
    pub(super) async fn poll_activities(self: Arc<Self>) {
        while let Some((task, polled_at)) = self.next_activity(&self.client.address.task_queue).await {
            let worker = Arc::clone(&self);
            match format::read_first(task.input.as_ref()) {
                Ok(internal) => {
                    let work = self.activities.track_future(worker.run_internal(task, internal));
                    self.spawn_until(&self.stopped, work);
                }
                Err(_) => drop(self.activities.spawn(worker.run_activity(task, polled_at, None))),
            }
        }
    }

    /// Like [`next_task`](Self::next_task), but gives `None` once the process takes no more activities.
    pub(super) async fn next_activity(&self, queue: &str) -> Option<(ActivityTask, Instant)> {
        if self.refusing_activities.is_cancelled() {
            return None;
        }
        let stop_polling = async {
            self.refusing_activities.cancelled().await;
            sleep(LAST_POLL).await;
        };
        tokio::select! {
            task = self.next_task(queue) => Some(task),
            () = stop_polling => None,
        }
    }

    pub(super) async fn run_activity(
        self: Arc<Self>,
        task: ActivityTask,
        polled_at: Instant,
        trial: Option<Arc<Trial>>,
    ) {
        let started = self.started_at(&task, polled_at);
        let (withdraw, withdrawn) = oneshot::channel();
        let (confirm, confirmed) = oneshot::channel();
        let execute = async {
            if trial.is_none() {
                let _ = confirmed.await;
            } else if self.refusing_activities.run_until_cancelled(confirmed).await.is_none() {
                return ActivityResult::Postponed;
            }
            let result = self.executors.execute(&self.client, &task, started, withdrawn).await;
            if let ActivityResult::Declined(error) = &result {
                let what = "this process cannot do a step, and leaves it to another";
                tracing::warn!(target: "stepweave::store", step = name_of(&task), error, "{what}");
            }
            if matches!(result, ActivityResult::Declined(_) | ActivityResult::Postponed) {
                sleep(PAUSE_BEFORE_DECLINING).await;
            }
            result
        };
        let execute_and_complete = async {
            let result = self.stopped.run_until_cancelled(execute).await;
            self.complete(&task, format::payloads(&result.unwrap_or(ActivityResult::HandedBack))).await;
        };
        let handover_timeout = async {
            self.stopped.cancelled().await;
            sleep(HANDOVER_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            () = self.hold_lease(&task, polled_at, trial.as_deref(), confirm, withdraw) => {}
            () = handover_timeout => {}
            () = execute_and_complete => {}
        }
    }

    /// Sends heartbeats, and returns when the task is no longer this process's.
    ///
    /// `confirm` fires once the task is known to be this process's, and `withdraw` when the workflow cancels it. A
    /// suspect is confirmed only once Temporal has heard that it begins.
    async fn hold_lease(
        &self,
        task: &ActivityTask,
        polled_at: Instant,
        trial: Option<&Trial>,
        confirm: oneshot::Sender<()>,
        withdraw: oneshot::Sender<()>,
    ) {
        let request = RecordActivityTaskHeartbeatRequest {
            namespace: self.client.namespace(),
            identity: self.client.identity(),
            task_token: task.task_token.clone(),
            ..Default::default()
        };
        let mut confirm = Some(confirm);
        let mut withdraw = Some(withdraw);
        let mut lease_began = Instant::now();
        let mut pause = Duration::ZERO;
        // A fresh task needs no heartbeat to confirm it.
        if trial.is_none() && polled_at.elapsed() < SURELY_FRESH {
            lease_began = polled_at;
            pause = HEARTBEAT_INTERVAL;
            fire(&mut confirm);
        }
        loop {
            let heartbeat = async {
                sleep(std::mem::replace(&mut pause, HEARTBEAT_INTERVAL)).await;
                let state = trial.map(Trial::state);
                let details = state.as_ref().and_then(format::payloads);
                let request = RecordActivityTaskHeartbeatRequest { details, ..request.clone() };
                let call = self.client.call(WorkflowService::record_activity_task_heartbeat, request);
                (Instant::now(), state, timeout(LEASE / 3, call).await)
            };
            let Ok((sent_at, state, response)) = timeout_at(lease_began + LEASE, heartbeat).await else {
                let what = "a step was given up, as Temporal has not heard from this process; it is handed out again";
                return tracing::warn!(target: "stepweave::store", step = name_of(task), "{what}");
            };
            match response {
                Ok(Ok(response)) => {
                    lease_began = sent_at;
                    if response.cancel_requested {
                        fire(&mut withdraw);
                    }
                    if sent_at.elapsed() < LEASE && state != Some(SuspectState::HeldBack) {
                        fire(&mut confirm);
                    }
                }
                Ok(Err(status)) if status.code() == Code::NotFound => return,
                // The next heartbeat may still get through before the lease ends.
                Ok(Err(_)) | Err(_) => {}
            }
        }
    }

    /// When Temporal handed the task out. This machine's clock may differ from Temporal's, so the two are compared
    /// only if much time may have passed.
    fn started_at(&self, task: &ActivityTask, polled_at: Instant) -> Instant {
        let in_transit = match task.started_time.map(SystemTime::try_from) {
            Some(Ok(time)) if polled_at.elapsed() >= SURELY_FRESH => self.client.clock.elapsed_since(time),
            _ => Duration::ZERO,
        };
        Instant::now() - in_transit.min(polled_at.elapsed()).min(HEARTBEAT_TIMEOUT)
    }
}

/// Sends a signal, unless it has been sent already.
fn fire(signal: &mut Option<oneshot::Sender<()>>) {
    if let Some(signal) = signal.take() {
        let _ = signal.send(());
    }
}
