//! Carries out the activities that serve a workflow itself. They run none of the user's code, and may be repeated.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::common::v1::{Payloads, WorkflowExecution};
use tokio::time::{sleep, timeout};

use super::{ActivityTask, PAUSE_AFTER_FAILURE, Worker};
use crate::format::InternalActivity;
use crate::workflow::FETCH_TIMEOUT;

impl Worker {
    pub(super) async fn run_internal(self: Arc<Self>, task: ActivityTask, activity: InternalActivity) {
        let result = match activity {
            InternalActivity::Pause(micros) => {
                sleep(Duration::from_micros(micros).saturating_sub(time_in_queue(&task).unwrap_or_default()))
                    .await;
                None
            }
            InternalActivity::FetchState { run_id, part } => {
                let previous =
                    WorkflowExecution { run_id, ..task.workflow_execution.clone().unwrap_or_default() };
                // After this long, Temporal hands the activity out again.
                let Ok(part) = timeout(FETCH_TIMEOUT, self.fetch_state(&previous, part)).await else {
                    let what =
                        "the journal of a run that continues as new cannot be read, and is asked for again";
                    return tracing::warn!(target: "stepweave::store", workflow = previous.workflow_id, "{what}");
                };
                part
            }
        };
        self.complete(&task, result).await;
    }

    /// Returns `None` if the execution has been deleted.
    async fn fetch_state(&self, execution: &WorkflowExecution, part: usize) -> Option<Payloads> {
        loop {
            match self.client.query_payloads(FETCH_TIMEOUT, execution, "state", &part).await {
                Ok(part) => return part,
                Err(status) if status.code() == Code::NotFound => return None,
                Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
            }
        }
    }
}

fn time_in_queue(task: &ActivityTask) -> Option<Duration> {
    let scheduled = SystemTime::try_from(task.scheduled_time?).ok()?;
    SystemTime::try_from(task.started_time?).ok()?.duration_since(scheduled).ok()
}
