//! Takes activities, and holds each for as long as Temporal is known to hear from this process.

use std::sync::Arc;
use std::time::Duration;

use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::workflowservice::v1::RecordActivityTaskHeartbeatRequest;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{LAST_WORDS, Task, Worker};
use crate::format::{self, Reply};

/// After this long without a heartbeat, Temporal takes a step for lost, and it is handed out again or undone.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// So it is stopped here before that can happen.
const LEASE: Duration = Duration::from_secs(8);
/// It is also how soon a step hears that it is to stop.
const BETWEEN_HEARTBEATS: Duration = Duration::from_secs(1);

impl Worker {
    pub(super) async fn take_steps(self: Arc<Self>) {
        loop {
            let task = self.next_task(&self.link.address.task_queue).await;
            self.steps.spawn(Arc::clone(&self).carry_out(task, Instant::now()));
        }
    }

    async fn carry_out(self: Arc<Self>, task: Task, received: Instant) {
        let (stop, unwanted) = oneshot::channel();
        let work = async {
            let reply = self
                .stopped
                .run_until_cancelled(self.performers.perform(&self.link, &task, received, unwanted))
                .await;
            let reply = reply.unwrap_or_else(|| Reply::Abandoned("a step's process shut down".into()));
            self.complete(&task, format::payloads(&reply)).await;
        };
        let out_of_time = async {
            self.stopped.cancelled().await;
            sleep(LAST_WORDS).await;
        };
        tokio::select! {
            biased;
            () = self.hold(&task, received, stop) => {}
            () = out_of_time => {}
            () = work => {}
        }
    }

    /// Ends when the task is no longer this process's.
    async fn hold(&self, task: &Task, received: Instant, stop: oneshot::Sender<()>) {
        let (namespace, identity, task_token) =
            (self.link.namespace(), self.link.identity(), task.task_token.clone());
        let request =
            RecordActivityTaskHeartbeatRequest { namespace, identity, task_token, ..Default::default() };
        let (mut heard, mut stop) = (received, Some(stop));
        loop {
            let beat = async {
                sleep(BETWEEN_HEARTBEATS).await;
                let call = self.link.call(WorkflowService::record_activity_task_heartbeat, request.clone());
                (Instant::now(), timeout(LEASE / 3, call).await)
            };
            match timeout_at(heard + LEASE, beat).await {
                Ok((sent, Ok(Ok(answer)))) => {
                    heard = sent;
                    stop.take_if(|_| answer.cancel_requested).map(|stop| stop.send(()));
                }
                Ok((_, Ok(Err(status)))) if status.code() == Code::NotFound => return,
                Ok(_) => {}
                Err(_) => {
                    let step = task.activity_type.as_ref().map(|kind| &kind.name);
                    let what = "a step was given up, as Temporal has not heard from this process; it is handed out again";
                    return tracing::warn!(target: "stepweave::store", step, "{what}");
                }
            }
        }
    }
}
