//! Adds to a namespace the search attributes by which runs are found.

use std::time::Duration;

use stepweave::unstable::trace::new_run_id;
use stepweave_durable::StoreError;
use stepweave_durable::unstable::backend::errors::{invalid, unavailable};
use temporalio_client::grpc::{OperatorService, WorkflowService};
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::common::v1::WorkflowType;
use temporalio_common::protos::temporal::api::enums::v1::IndexedValueType;
use temporalio_common::protos::temporal::api::operatorservice::v1::AddSearchAttributesRequest;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    StartWorkflowExecutionRequest, TerminateWorkflowExecutionRequest,
};
use tokio::time::sleep;

use super::{NOT_SET_UP, TemporalClient, latest_execution, task_queue};
use crate::format::{ATTRIBUTES, timestamp};

/// Temporal 1.31 on SQL gives a name two columns if two clients add it at once, and searches then miss runs. So
/// only the process that starts this workflow adds any. No worker runs the workflow, so the lock lasts until it times out.
/// A release that adds attributes gives it a new name, so that an upgrade does not wait for the last release's lock.
const LOCK_WORKFLOW: &str = "stepweave-setup-2";
/// Long enough for every node of a cluster to learn of the new attributes.
const LOCK_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_POLLS: u32 = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

type Attribute = (&'static str, IndexedValueType);

impl TemporalClient {
    pub(super) async fn ensure_attributes(&self) -> Result<(), StoreError> {
        for _ in 0..MAX_POLLS {
            let missing = self.missing_attributes().await?;
            if missing.is_empty() {
                return Ok(());
            } else if self.take_lock().await? {
                self.add_attributes(&missing).await?;
            }
            sleep(POLL_INTERVAL).await;
        }
        Err(unavailable(NOT_SET_UP, "its search attributes are being added"))
    }

    async fn missing_attributes(&self) -> Result<Vec<Attribute>, StoreError> {
        let mut missing = Vec::new();
        if !self.has_attributes(&ATTRIBUTES).await? {
            for attribute in ATTRIBUTES {
                if !self.has_attributes(&[attribute]).await? {
                    missing.push(attribute);
                }
            }
        }
        Ok(missing)
    }

    /// Tests attributes by searching with them. Listing them would need an operator's rights.
    async fn has_attributes(&self, attributes: &[Attribute]) -> Result<bool, StoreError> {
        let terms = attributes.iter().map(|(name, kind)| match kind {
            IndexedValueType::Int => format!("{name} = 0"),
            IndexedValueType::Datetime => format!("{name} = '{}'", timestamp(0)),
            _ => format!("{name} = 'nothing'"),
        });
        match self.count(Vec::from_iter(terms).join(" AND ")).await {
            Ok(_) => Ok(true),
            Err(status) if status.code() == Code::InvalidArgument => Ok(false),
            Err(status) => Err(self.store_error(status)),
        }
    }

    async fn take_lock(&self) -> Result<bool, StoreError> {
        let request = StartWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_id: LOCK_WORKFLOW.into(),
            workflow_type: Some(WorkflowType { name: LOCK_WORKFLOW.into() }),
            task_queue: task_queue(format!("{LOCK_WORKFLOW}/nobody")),
            workflow_execution_timeout: LOCK_TIMEOUT.try_into().ok(),
            identity: self.identity(),
            request_id: new_run_id().to_string(),
            ..Default::default()
        };
        match self.call(WorkflowService::start_workflow_execution, request).await {
            Ok(_) => Ok(true),
            Err(status) if status.code() == Code::AlreadyExists => Ok(false),
            Err(status) => Err(self.store_error(status)),
        }
    }

    async fn add_attributes(&self, attributes: &[Attribute]) -> Result<(), StoreError> {
        let search_attributes =
            attributes.iter().map(|&(name, kind)| (name.to_owned(), kind.into())).collect();
        let request = AddSearchAttributesRequest { namespace: self.namespace(), search_attributes };
        let Err(status) = self.call(OperatorService::add_search_attributes, request).await else {
            return Ok(());
        };
        if !matches!(status.code(), Code::PermissionDenied | Code::Unimplemented | Code::InvalidArgument) {
            return Err(self.store_error(status));
        }
        // The lock is released, so that the next process to start gets this error too and does not wait.
        let unlock = TerminateWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_execution: Some(latest_execution(LOCK_WORKFLOW.into())),
            ..Default::default()
        };
        let _ = self.call(WorkflowService::terminate_workflow_execution, unlock).await;
        let names = Vec::from_iter(attributes.iter().map(|(name, kind)| format!("{name} ({kind:?})")));
        Err(invalid(format!(
            "namespace `{}` needs the search attributes {}, and they could not be added: {}",
            self.address.namespace,
            names.join(", "),
            status.message()
        )))
    }
}
