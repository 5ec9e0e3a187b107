//! Writes a run's state where clients look for it: in search attributes, and in the memo.

use stepweave_durable::RunStatus;
use temporalio_common::search_attributes::{SearchAttributeKey, SearchAttributeUpdate};
use temporalio_sdk::{MemoValue, SyncWorkflowContext};

use super::{Context, StoredRunWorkflow, now};
use crate::format::{
    self, KEY_ATTRIBUTE, LATEST_TIME, RUN_MEMO, RunMemo, STATUS_ATTRIBUTE, WAKE_ATTRIBUTE, WorkflowInput,
};

/// Sets the run's status, and publishes it with the rest of the memo.
pub fn publish(ctx: &Context, memo: &mut RunMemo, status: RunStatus) {
    memo.status = status;
    memo.ended_at = status.has_ended().then(|| now(ctx));
    if status != RunStatus::Waiting {
        memo.waiting = None;
    }
    let mut attributes = ctx.state(|state| state.missing_attributes.clone());
    attributes.push(status_attribute(status));
    if let Some(waiting) = &memo.waiting {
        let wakes_at = format::timestamp(waiting.until.unwrap_or(LATEST_TIME));
        attributes.push(SearchAttributeKey::datetime(WAKE_ATTRIBUTE).value_set(wakes_at));
    }
    ctx.upsert_search_attributes(attributes);
    ctx.upsert_memo([(RUN_MEMO, Some(MemoValue::new(memo.clone())))]).expect("a memo is plain data");
}

/// Publishes that the run has succeeded, just before its workflow completes. That leaves the [memo](RunMemo) as it is, unless
/// version 1 started the workflow.
pub fn publish_success(ctx: &Context, memo: &mut RunMemo) {
    ctx.state_mut(|state| state.has_succeeded = true);
    if ctx.state(|state| state.missing_attributes.is_empty()) {
        ctx.upsert_search_attributes([status_attribute(RunStatus::Succeeded)]);
    } else {
        publish(ctx, memo, RunStatus::Succeeded);
    }
}

fn status_attribute(status: RunStatus) -> SearchAttributeUpdate {
    SearchAttributeKey::keyword(STATUS_ATTRIBUTE).value_set(status.to_string())
}

/// The attributes that a workflow which version 1 started does not have. A replay cannot tell whether they have been
/// published since, so they go with each status.
pub fn missing_attributes(ctx: &Context, input: &WorkflowInput) -> Vec<SearchAttributeUpdate> {
    if ctx.search_attributes().raw_payload(KEY_ATTRIBUTE).is_some() {
        return Vec::new();
    }
    let set = |(name, hash): (&'static str, String)| SearchAttributeKey::keyword(name).value_set(hash);
    format::lookup_attributes(input).map(set).into()
}

impl StoredRunWorkflow {
    /// Publishes what version 1 did not, for a run whose status may not change for a long time.
    pub(super) fn publish_missing(&self, ctx: &SyncWorkflowContext<Self>) {
        let memo = format::read::<RunMemo>(ctx.memo().raw_value(RUN_MEMO));
        if let (Some(spec), Ok(memo), false) = (&self.spec, memo, self.missing_attributes.is_empty()) {
            ctx.upsert_search_attributes(self.missing_attributes.clone());
            let memo = RunMemo { request_id: spec.request_id(), ..memo };
            ctx.upsert_memo([(RUN_MEMO, Some(MemoValue::new(memo)))]).expect("a memo is plain data");
        }
    }
}
