//! Continues a long run as new, so that it outlasts the limits on one history.
//!
//! The next execution gets the run's shortened journal and its signals. An activity cannot be taken along, so a run
//! continues only while it has none in flight.

use std::convert::Infallible;
use std::time::Duration;

use stepweave::unstable::journal::Entry;
use temporalio_common::data_converters::RawValue;
use temporalio_common::{MemoValues, RetryPolicy, UntypedActivity};
use temporalio_sdk::{ActivityOptions, ContinueAsNewOptions, WorkflowCancellationToken, WorkflowResult};

use super::history_budget::{HistoryBudget, HistorySize};
use super::inbox::Inbox;
use super::{Context, Restore};
use crate::format::{
    self, Carried, Continued, Generation, INPUT_MEMO, InternalActivity, LARGEST_PAYLOAD, RUN_MEMO, RunMemo,
    RunState, WorkflowInput, size_of,
};

/// A run continues at this size even if Temporal has not suggested it, which it does by default at a fifth of this.
const LONG_HISTORY: HistorySize = HistorySize { events: 20_000, bytes: 20 << 20 };
/// The most bytes of journal and signals that a run takes along. Any more would leave the next history too little room.
const LARGEST_STATE: usize = 12 << 20;
/// Fetching a part replays the previous execution's whole history.
pub const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

/// Decides when a run tries to continue as new.
#[derive(Default)]
pub struct Continuation {
    /// The history's size when a try became due.
    due_since: Option<HistorySize>,
    /// The history's size when a try last found too little to gain.
    last_try: Option<HistorySize>,
}

#[derive(PartialEq)]
pub enum Advice {
    GoOn,
    /// Start no more activities, so that a moment comes with none in flight.
    Drain,
    Try,
}

/// The journal and signals of a run that has continued as new are not to be had.
#[derive(Debug, thiserror::Error)]
#[error("its workflow continued as new, and the execution that held its journal has been deleted")]
pub struct StateLost;

impl Continuation {
    pub fn advise(&mut self, ctx: &Context, size: HistorySize, is_idle: bool) -> Advice {
        let is_long = ctx.continue_as_new_suggested() || size.reaches(LONG_HISTORY);
        // A try reads the whole journal, so tries grow further apart.
        let has_grown = self.last_try.is_none_or(|last| size.reaches(last.percent(125)));
        if !is_long || !has_grown || !ctx.patched("continue-as-new") {
            return Advice::GoOn;
        }
        let due_since = *self.due_since.get_or_insert(size);
        if is_idle {
            *self = Self { due_since: None, last_try: Some(size) };
            Advice::Try
        } else if size.reaches(due_since.percent(200)) {
            Advice::Drain
        } else {
            Advice::GoOn
        }
    }
}

/// Whether a run that took this state along would have a much shorter history.
pub fn is_worthwhile(input: &WorkflowInput, state: &mut RunState, history: HistorySize) -> bool {
    // The texts alone are far quicker to measure, and often settle it.
    let texts: usize = state.journal.iter_mut().flat_map(Entry::texts_mut).map(|text| text.len()).sum();
    let gains = |bytes: usize| {
        let halves_bytes = 2 * (size_of(input) + bytes) <= history.bytes;
        bytes <= LARGEST_STATE && (halves_bytes || history.events >= LONG_HISTORY.events)
    };
    gains(texts) && gains(size_of(state))
}

/// Ends this execution, by returning the error with which the SDK continues a workflow.
pub fn continue_as_new(
    ctx: &Context,
    input: WorkflowInput,
    mut memo: RunMemo,
    generation: Generation,
    state: RunState,
) -> WorkflowResult<Infallible> {
    memo.submitted_at = memo.submitted_at.or_else(|| ctx.info().start_time().map(format::micros));
    let text = format::payload(&state).data;
    let state = if size_of(&input) + text.len() <= LARGEST_PAYLOAD {
        Carried::Inline(state)
    } else {
        let parts = text.len().div_ceil(LARGEST_PAYLOAD);
        ctx.state_mut(|workflow| workflow.left_state = text);
        Carried::InParts(parts)
    };
    // The SDK would hand on the memo that this execution started with.
    let hashes: Option<[String; 2]> = format::read(ctx.memo().raw_value(INPUT_MEMO)).unwrap_or_default();
    let mut memos = MemoValues::new();
    memos.insert(RUN_MEMO, memo.clone()).insert(INPUT_MEMO, hashes);
    let continued = Some(Box::new(Continued { memo, generation, state }));
    ctx.continue_as_new(
        WorkflowInput { continued, ..input },
        ContinueAsNewOptions::builder().memo(memos).build(),
    )
}

/// Puts back what the previous execution left.
pub async fn restore(ctx: &Context, carried: Carried, budget: &mut HistoryBudget) -> Result<(), StateLost> {
    let state = match carried {
        Carried::Inline(state) => Ok(state),
        Carried::InParts(parts) => fetch(ctx, parts, budget).await,
    };
    ctx.state_mut(|workflow| {
        workflow.restore = Restore::Failed;
        let RunState { journal, signals } = state?;
        workflow.journal = journal;
        workflow.inbox = Inbox::restore(signals);
        workflow.restore = Restore::Done;
        Ok(())
    })
}

async fn fetch(ctx: &Context, parts: usize, budget: &mut HistoryBudget) -> Result<RunState, StateLost> {
    let run_id = ctx.info().continued_from_run_id().ok_or(StateLost)?.to_owned();
    let mut text = Vec::new();
    for part in 0..parts {
        let options = ActivityOptions::with_start_to_close_timeout(FETCH_TIMEOUT)
            .retry_policy(RetryPolicy::builder().backoff_coefficient(1.0).build())
            .cancellation_token(WorkflowCancellationToken::new())
            .do_not_eagerly_execute(true)
            .build();
        let input = format::payload(&InternalActivity::FetchState { run_id: run_id.clone(), part });
        budget.add_activity(input.data.len());
        let fetch =
            ctx.execute_activity(UntypedActivity::new("(journal)"), RawValue::new(vec![input]), options);
        let RawValue { payloads, .. } = fetch.await.map_err(|_| StateLost)?;
        text.extend(payloads.into_iter().flat_map(|payload| payload.data));
    }
    budget.add_result(text.len());
    serde_json::from_slice(&text).map_err(|_| StateLost)
}
