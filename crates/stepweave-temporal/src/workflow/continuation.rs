//! Continues a long run as new, so that it outlasts the limits on one history.
//!
//! The next execution gets the run's shortened journal and its signals. An activity cannot be taken along, so a run
//! continues only while it has none in flight.

use std::convert::Infallible;
use std::time::Duration;

use stepweave::unstable::journal::{Entry, Outage};
use temporalio_common::data_converters::RawValue;
use temporalio_common::search_attributes::SearchAttributeKey;
use temporalio_common::{MemoValues, RetryPolicy, UntypedActivity};
use temporalio_sdk::{ActivityOptions, ContinueAsNewOptions, WorkflowCancellationToken, WorkflowResult};

use super::history_budget::{HistoryBudget, HistorySize};
use super::inbox::Inbox;
use super::{Context, Restore, actions};
use crate::format::{
    self, ACTIONS_MEMO, Carried, CarriedState, Continued, Generation, INPUT_MEMO, InternalActivity,
    LARGEST_PAYLOAD, RUN_MEMO, RunMemo, SUBMITTED_ATTRIBUTE, WorkflowInput, size_of,
};

/// A run continues at this size even if Temporal has not suggested it, which it does by default at a fifth of this.
const LONG_HISTORY: HistorySize = HistorySize { events: 20_000, bytes: 20 << 20 };
/// A run continues once it has taken this many updates, well before it would have to refuse signals.
const MANY_UPDATES: u32 = 1500;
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
    /// A try has failed although there were many updates, so the state is too large and draining would be in vain.
    has_tried_for_updates: bool,
}

/// How near an execution is to its limits.
#[derive(Clone, Copy)]
pub struct Load {
    pub size: HistorySize,
    pub updates: u32,
    /// Temporal suggests continuing as new.
    pub is_suggested: bool,
    /// The history has no space for the next activity, and a new one might.
    pub is_full: bool,
    /// No activity is in flight.
    pub is_idle: bool,
}

#[derive(Debug, PartialEq)]
pub enum Advice {
    GoOn,
    /// Start no more activities, so that a moment comes with none in flight.
    Drain,
    /// Continue if that is [worthwhile](is_worthwhile).
    Try {
        is_urgent: bool,
    },
}

/// The journal and signals of a run that has continued as new are not to be had.
#[derive(Debug, thiserror::Error)]
#[error("its workflow continued as new, and the execution that held its journal has been deleted")]
pub struct StateLost;

impl Continuation {
    /// `is_allowed` is asked only when the advice depends on it, since it may add a patch to the history.
    pub fn advise(&mut self, load: Load, is_allowed: impl FnOnce() -> bool) -> Advice {
        let Load { size, updates, is_suggested, is_full, is_idle } = load;
        let has_many_updates = updates >= MANY_UPDATES;
        let cannot_wait = is_full || (has_many_updates && !self.has_tried_for_updates);
        let is_long = is_suggested || has_many_updates || size.reaches(LONG_HISTORY);
        // A try reads the whole journal, so tries grow further apart.
        let has_grown = self.last_try.is_none_or(|last| size.reaches(last.percent(125)));
        let is_due = cannot_wait || (is_long && has_grown);
        if !is_due || !is_allowed() {
            return Advice::GoOn;
        }
        let due_since = *self.due_since.get_or_insert(size);
        if is_idle {
            *self = Self { due_since: None, last_try: Some(size), has_tried_for_updates: has_many_updates };
            Advice::Try { is_urgent: is_full || has_many_updates }
        } else if cannot_wait || size.reaches(due_since.percent(200)) {
            Advice::Drain
        } else {
            Advice::GoOn
        }
    }
}

/// Whether this state can be taken along, and the run either must continue or would have a much shorter history.
pub fn is_worthwhile(
    input: &WorkflowInput,
    state: &mut CarriedState,
    history: HistorySize,
    is_urgent: bool,
) -> bool {
    // The texts alone are far quicker to measure, and often settle it.
    let texts: usize = state.journal.iter_mut().flat_map(Entry::texts_mut).map(|text| text.len()).sum();
    let gains = |bytes: usize| {
        let halves_bytes = 2 * (size_of(input) + bytes) <= history.bytes;
        bytes <= LARGEST_STATE && (is_urgent || halves_bytes || history.events >= LONG_HISTORY.events)
    };
    gains(texts) && gains(size_of(state))
}

/// Ends this execution, by returning the error with which the SDK continues a workflow.
pub fn continue_as_new(
    ctx: &Context,
    input: WorkflowInput,
    mut memo: RunMemo,
    generation: Generation,
    state: CarriedState,
) -> WorkflowResult<Infallible> {
    memo.submitted_at = memo.submitted_at.or_else(|| ctx.info().start_time().map(format::micros));
    let text = format::payload(&state).data;
    let state = if size_of(&input) + text.len() <= LARGEST_PAYLOAD {
        Carried::Inline(state)
    } else {
        let parts = text.len().div_ceil(LARGEST_PAYLOAD);
        ctx.state_mut(|workflow| workflow.state_for_next_execution = text);
        Carried::InParts(parts)
    };
    // The SDK would hand on the memo that this execution started with.
    let hashes: Option<[String; 2]> = format::read(ctx.memo().raw_value(INPUT_MEMO)).unwrap_or_default();
    let mut memos = MemoValues::new();
    memos.insert(RUN_MEMO, memo.clone()).insert(INPUT_MEMO, hashes);
    memos.insert(ACTIONS_MEMO, actions::records(&ctx.memo()));
    let mut attributes = ctx.search_attributes();
    let submitted_at = memo.submitted_at.unwrap_or(0).cast_signed();
    attributes.apply(SearchAttributeKey::int(SUBMITTED_ATTRIBUTE).value_set(submitted_at));
    let continued = Some(Box::new(Continued { memo, generation, state }));
    ctx.continue_as_new(
        WorkflowInput { continued, ..input },
        ContinueAsNewOptions::builder().memo(memos).search_attributes(attributes).build(),
    )
}

/// Puts back what the previous execution left, and gives the outages that it had seen.
pub async fn restore(
    ctx: &Context,
    carried: Carried,
    budget: &mut HistoryBudget,
) -> Result<Vec<Outage>, StateLost> {
    let state = match carried {
        Carried::Inline(state) => Ok(state),
        Carried::InParts(parts) => fetch(ctx, parts, budget).await,
    };
    ctx.state_mut(|workflow| {
        workflow.restore = Restore::Failed;
        let CarriedState { journal, signals, outages } = state?;
        workflow.journal = journal;
        workflow.inbox = Inbox::restore(signals);
        workflow.restore = Restore::Done;
        Ok(outages)
    })
}

async fn fetch(ctx: &Context, parts: usize, budget: &mut HistoryBudget) -> Result<CarriedState, StateLost> {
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

#[cfg(test)]
mod tests {
    use super::{Advice, Continuation, HistorySize, Load, MANY_UPDATES};

    const SUGGESTED: Load = Load {
        size: HistorySize { events: 5000, bytes: 1 << 20 },
        updates: 0,
        is_suggested: true,
        is_full: false,
        is_idle: true,
    };

    fn after_a_try_that_gained_too_little() -> Continuation {
        let mut continuation = Continuation::default();
        assert_eq!(continuation.advise(SUGGESTED, || true), Advice::Try { is_urgent: false });
        assert_eq!(continuation.advise(SUGGESTED, || true), Advice::GoOn);
        continuation
    }

    #[test]
    fn many_updates_drain_a_run_at_once_but_not_again_if_it_cannot_continue() {
        let mut continuation = after_a_try_that_gained_too_little();
        let idle = Load { updates: MANY_UPDATES, is_suggested: false, ..SUGGESTED };
        let busy = Load { is_idle: false, ..idle };
        let advice = [busy, idle, busy, idle].map(|load| continuation.advise(load, || true));
        assert_eq!(advice, [Advice::Drain, Advice::Try { is_urgent: true }, Advice::GoOn, Advice::GoOn]);
    }

    #[test]
    fn a_full_history_is_continued_between_two_tries_unless_it_is_of_version_1() {
        let mut continuation = after_a_try_that_gained_too_little();
        let full = Load { is_full: true, ..SUGGESTED };
        assert_eq!(continuation.advise(full, || false), Advice::GoOn);
        assert_eq!(continuation.advise(full, || true), Advice::Try { is_urgent: true });
    }
}
