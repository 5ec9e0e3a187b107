//! Reads and replaces the store's records, each of which is the memo of a workflow of its own.

use stepweave::unstable::trace::new_run_id;
use stepweave_durable::StoreError;
use stepweave_durable::unstable::backend::Record;
use stepweave_durable::unstable::backend::errors::unavailable;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::Code;
use temporalio_common::protos::temporal::api::common::v1::{Memo, WorkflowExecution, WorkflowType};
use temporalio_common::protos::temporal::api::workflowservice::v1::StartWorkflowExecutionRequest;

use super::workflow::Updated;
use super::{TemporalClient, latest_execution, payload_map, task_queue};
use crate::format::{self, RECORD_MEMO, RECORD_WORKFLOW, StoredRecord};

impl TemporalClient {
    pub async fn read_record(&self, name: &str) -> Result<Option<Record>, StoreError> {
        let Some(info) = self.describe_workflow(self.record_execution(name)).await? else { return Ok(None) };
        let memo = info.memo.unwrap_or_default();
        let StoredRecord { version, text } = format::read(memo.fields.get(RECORD_MEMO))
            .map_err(|error| unavailable("a record in Temporal cannot be read", error))?;
        Ok(Some(Record { version, text }))
    }

    pub async fn swap_record(&self, name: &str, version: u64, text: String) -> Result<bool, StoreError> {
        let next = StoredRecord { version: version.saturating_add(1), text };
        match self.update(self.record_execution(name), "swap", &next).await? {
            Updated::Accepted => Ok(true),
            Updated::Rejected(_) => Ok(false),
            // The record is new, or somebody has terminated its workflow, which then still has the last version.
            Updated::Closed => {
                let last = self.read_record(name).await?.map_or(0, |record| record.version);
                Ok(last == version && self.start_record(name, &next).await?)
            }
        }
    }

    /// Returns false if another process has started the workflow first.
    async fn start_record(&self, name: &str, record: &StoredRecord) -> Result<bool, StoreError> {
        let request = StartWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_id: self.record_execution(name).workflow_id,
            workflow_type: Some(WorkflowType { name: RECORD_WORKFLOW.into() }),
            task_queue: task_queue(self.address.task_queue.clone()),
            input: format::payloads(record),
            identity: self.identity(),
            request_id: new_run_id().to_string(),
            memo: Some(Memo { fields: payload_map([(RECORD_MEMO, format::payload(record))]) }),
            ..Default::default()
        };
        match self.call(WorkflowService::start_workflow_execution, request).await {
            Ok(_) => Ok(true),
            Err(status) if status.code() == Code::AlreadyExists => Ok(false),
            Err(status) => Err(self.store_error(status)),
        }
    }

    fn record_execution(&self, name: &str) -> WorkflowExecution {
        latest_execution(format::record_id(&self.address.task_queue, name))
    }
}
