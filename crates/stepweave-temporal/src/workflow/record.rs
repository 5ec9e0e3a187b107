//! The workflow that holds one record, such as a schedule's last tick. It stays open, so that the namespace's retention
//! does not delete it, and it takes one update at a time, which makes a compare-and-swap.

use std::error::Error;

use temporalio_common::MemoValues;
use temporalio_sdk::workflows::{workflow, workflow_methods};
use temporalio_sdk::{
    ContinueAsNewOptions, MemoValue, SyncWorkflowContext, WaitConditionOptions, WorkflowCancellationToken,
    WorkflowContext, WorkflowContextView, WorkflowResult,
};

use crate::format::{RECORD_MEMO, StoredRecord};

/// The workflow continues as new after this many versions, which keeps its history short.
const VERSIONS_PER_EXECUTION: u64 = 100;

#[workflow]
pub(crate) struct RecordWorkflow {
    record: StoredRecord,
    first_version: u64,
}

#[workflow_methods]
impl RecordWorkflow {
    #[init]
    fn new(_: &WorkflowContextView, record: StoredRecord) -> Self {
        Self { first_version: record.version, record }
    }

    #[run(name = "stepweave-record-1")]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        let never_cancelled =
            WaitConditionOptions::builder().cancellation_token(WorkflowCancellationToken::new());
        let is_long = |state: &Self| state.record.version >= state.first_version + VERSIONS_PER_EXECUTION;
        let _ = ctx.wait_condition_with_options(is_long, never_cancelled.build()).await;
        let record = ctx.state(|state| state.record.clone());
        let mut memo = MemoValues::new();
        memo.insert(RECORD_MEMO, record.clone());
        match ctx.continue_as_new(record, ContinueAsNewOptions::builder().memo(memo).build())? {}
    }

    #[update_validator(swap)]
    fn may_swap(
        &self,
        _: &WorkflowContextView,
        next: &StoredRecord,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        if next.version == self.record.version + 1 { Ok(()) } else { Err("the record has changed".into()) }
    }

    #[update(name = "swap")]
    fn swap(&mut self, ctx: &mut SyncWorkflowContext<Self>, next: StoredRecord) {
        ctx.upsert_memo([(RECORD_MEMO, Some(MemoValue::new(next.clone())))]).expect("a record is plain data");
        self.record = next;
    }
}
