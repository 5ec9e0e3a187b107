//! The messages that a workflow takes: signals, updates and queries. These are Temporal's own signals, not a flow's.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stepweave::unstable::trace::new_run_id;
use stepweave_durable::StoreError;
use stepweave_durable::unstable::backend::errors::unavailable;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, Status};
use temporalio_common::protos::temporal::api::common::v1::{Payloads, WorkflowExecution};
use temporalio_common::protos::temporal::api::enums::v1::UpdateWorkflowExecutionLifecycleStage;
use temporalio_common::protos::temporal::api::query::v1::WorkflowQuery;
use temporalio_common::protos::temporal::api::update::v1 as update;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    QueryWorkflowRequest, SignalWorkflowExecutionRequest, UpdateWorkflowExecutionRequest,
};

use super::{CALL_TIMEOUT, TemporalClient, unreadable_run};
use crate::format::{self, PayloadError};

/// An update that goes to a process which has just been lost is handed to another after 10 s.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an update is sent again while its workflow has too many others.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) enum Updated {
    Accepted,
    /// The workflow has rejected the update with this message, and has not changed.
    Rejected(String),
    /// The execution has closed, or never existed.
    Closed,
}

/// Why a query of a workflow failed.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error(transparent)]
    Call(StoreError),
    #[error(transparent)]
    Payload(PayloadError),
}

impl From<QueryError> for StoreError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Call(error) => error,
            QueryError::Payload(error) => unreadable_run(error),
        }
    }
}

/// Reads the message of a rejected update. One that is not ours is Temporal's own refusal.
pub(super) fn read_rejection<T: DeserializeOwned>(message: String) -> Result<T, StoreError> {
    serde_json::from_str(&message).map_err(|_| unavailable("Temporal refuses a request", message))
}

impl TemporalClient {
    /// Calls one of a workflow's signal handlers. Returns false if the execution has closed, or never existed.
    pub(super) async fn notify(&self, execution: WorkflowExecution, name: &str) -> Result<bool, StoreError> {
        let request = SignalWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_execution: Some(execution),
            signal_name: name.into(),
            identity: self.identity(),
            request_id: new_run_id().to_string(),
            ..Default::default()
        };
        match self.call(WorkflowService::signal_workflow_execution, request).await {
            Ok(_) => Ok(true),
            Err(status) if status.code() == Code::NotFound => Ok(false),
            Err(status) => Err(self.store_error(status)),
        }
    }

    /// Calls one of a workflow's update handlers.
    pub(super) async fn update(
        &self,
        execution: WorkflowExecution,
        name: &str,
        argument: &impl Serialize,
    ) -> Result<Updated, StoreError> {
        let meta = Some(update::Meta { update_id: new_run_id().to_string(), identity: self.identity() });
        let input = Some(update::Input { name: name.into(), args: format::payloads(argument), header: None });
        let request = UpdateWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_execution: Some(execution),
            wait_policy: Some(update::WaitPolicy {
                lifecycle_stage: UpdateWorkflowExecutionLifecycleStage::Completed.into(),
            }),
            request: Some(update::Request { meta, input, ..Default::default() }),
            ..Default::default()
        };
        // Temporal lets a workflow have ten updates in flight, and a burst of signals may be more.
        let call = WorkflowService::update_workflow_execution;
        let response = self.call_when_free(BUSY_TIMEOUT, UPDATE_TIMEOUT, call, request).await;
        match response.map(|response| response.outcome.and_then(|outcome| outcome.value)) {
            Ok(Some(update::outcome::Value::Success(_))) => Ok(Updated::Accepted),
            Ok(Some(update::outcome::Value::Failure(failure))) => Ok(Updated::Rejected(failure.message)),
            Ok(None) => Err(self.store_error(Status::deadline_exceeded("the workflow did not answer"))),
            Err(status) if status.code() == Code::NotFound => Ok(Updated::Closed),
            Err(status) => Err(self.store_error(status)),
        }
    }

    /// Calls one of a workflow's query handlers.
    pub async fn query<T: DeserializeOwned>(
        &self,
        execution: &WorkflowExecution,
        name: &str,
        argument: &impl Serialize,
    ) -> Result<T, QueryError> {
        let result = self.query_payloads(CALL_TIMEOUT, execution, name, argument).await;
        let result = result.map_err(|status| QueryError::Call(self.store_error(status)))?;
        format::read_first(result.as_ref()).map_err(QueryError::Payload)
    }

    pub async fn query_payloads(
        &self,
        limit: Duration,
        execution: &WorkflowExecution,
        name: &str,
        argument: &impl Serialize,
    ) -> Result<Option<Payloads>, Status> {
        let query = Some(WorkflowQuery {
            query_type: name.into(),
            query_args: format::payloads(argument),
            header: None,
        });
        let request = QueryWorkflowRequest {
            namespace: self.namespace(),
            execution: Some(execution.clone()),
            query,
            ..Default::default()
        };
        Ok(self.call_when_free(limit, limit, WorkflowService::query_workflow, request).await?.query_result)
    }
}
