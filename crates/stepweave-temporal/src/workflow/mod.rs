//! The workflow of which every run is an instance. It runs none of the user's code, so it replays on any process.
//!
//! Stored histories are replayed through it: whatever changes the commands that it gives, or their order, must be
//! put behind `patched`.

mod continuation;
mod generation;
mod history_budget;
mod inbox;
mod record;
mod timer;
mod turn;

use std::error::Error;
use std::pin::{Pin, pin};
use std::time::Duration;

use futures_util::future::select;
use stepweave::unstable::journal::Entry;
use stepweave_durable::RunStatus;
use stepweave_durable::unstable::backend::RunOutcome;
use temporalio_common::data_converters::RawValue;
use temporalio_common::search_attributes::SearchAttributeKey;
use temporalio_sdk::workflows::{workflow, workflow_methods};
use temporalio_sdk::{
    ActivityExecutionError, ApplicationFailure, CancellableFuture, MemoValue, SyncWorkflowContext,
    WaitConditionOptions, WorkflowCancellationToken, WorkflowContext, WorkflowContextView, WorkflowResult,
};

pub use self::continuation::FETCH_TIMEOUT;
use self::history_budget::HistoryBudget;
use self::inbox::Inbox;
pub(crate) use self::record::RecordWorkflow;
use crate::format::{
    self, Continued, Decision, Generation, JournalRange, LARGEST_PAYLOAD, LARGEST_VALUE, RunMemo, RunSpec,
    RunState, SentSignal, SignalRejection, WorkflowInput,
};

/// After this long without a heartbeat, Temporal takes an activity for lost, and its step is handed out again or undone.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// Temporal takes this many updates for an execution. Each signal and retry is one, and one must be left for a discard.
const MAX_UPDATES: u32 = 2000;
/// Signals are refused from this many updates on, which leaves the rest for an operator.
const MAX_UPDATES_FOR_SIGNALS: u32 = 1900;
const MAX_GENERATIONS: u32 = 1000;

type Context = WorkflowContext<StoredRunWorkflow>;
type Completion = Result<RawValue, ActivityExecutionError>;
type Activity<'a> = Pin<Box<dyn CancellableFuture<Output = Completion> + 'a>>;

/// The state that the workflow shares with its signal, update and query handlers.
#[workflow]
#[derive(Default)]
pub(crate) struct StoredRunWorkflow {
    spec: Option<RunSpec>,
    generation: u32,
    journal: Vec<Entry>,
    inbox: Inbox,
    /// A cancellation has come, and the run has yet to act on it.
    cancel_requested: bool,
    /// A cancellation through Temporal itself stays in force for good, and must not cancel a later retry too.
    has_seen_workflow_cancel: bool,
    /// The run's caller has left, so it is not to begin.
    is_withdrawn: bool,
    /// How many updates this execution has accepted.
    updates: u32,
    /// An executor has answered an action in this execution.
    has_progressed: bool,
    is_history_full: bool,
    is_stuck: bool,
    /// The run is stuck only because no process could resume it, so its waits go on after a retry.
    could_not_resume: bool,
    can_be_retried: bool,
    decision: Option<Decision>,
    restore: Restore,
    /// The [`RunState`] that the next execution fetches, if it is too large for that one's input.
    left_state: Vec<u8>,
}

/// Whether an execution that continues another has that one's journal and signals.
#[derive(Default, PartialEq)]
enum Restore {
    #[default]
    Pending,
    Done,
    Failed,
}

/// How this execution's part in a generation has ended.
enum Exit {
    /// An executor has concluded the run, and has logged and counted it. The outcome is its activity's result.
    ByActivity(RunOutcome),
    /// The workflow concludes the run, because that was cancelled in its queue or cannot go on.
    ByWorkflow(RunOutcome),
    /// The generation goes on in a new execution.
    Continues(Generation, RunState),
}

#[workflow_methods]
impl StoredRunWorkflow {
    #[run(name = "stepweave-run-1")]
    pub(crate) async fn run(
        ctx: &mut WorkflowContext<Self>,
        input: WorkflowInput,
    ) -> WorkflowResult<RunStatus> {
        let mut budget = HistoryBudget::new(&input);
        let mut input = input;
        ctx.state_mut(|state| state.spec = Some(input.spec.clone()));
        let mut memo = RunMemo::queued(&input);
        loop {
            let exit = match input.continued.take() {
                Some(continued) => go_on(ctx, &input, *continued, &mut memo, &mut budget).await,
                None => begin(ctx, &input, &mut memo, &mut budget).await,
            };
            let RunOutcome { status, error, frees_key, report, .. } = match exit {
                Exit::ByActivity(outcome) => {
                    memo.concluded_before = Some(ctx.history_length());
                    outcome
                }
                Exit::ByWorkflow(outcome) => {
                    if !ctx.is_replaying() {
                        outcome.log_and_count(memo.id, &memo.flow, Some(&input.spec.trace));
                    }
                    outcome
                }
                Exit::Continues(generation, state) => {
                    match continuation::continue_as_new(ctx, input, memo, generation, state)? {}
                }
            };
            memo.error = error;
            if frees_key {
                memo.key = None;
            }
            publish(ctx, &mut memo, status);
            if frees_key && input.key.is_some() {
                // Temporal gives the id of a workflow that failed to just one of those who ask for it.
                let reason = "the run failed before it wrote anything, and gives its key up";
                return Err(ApplicationFailure::non_retryable(std::io::Error::other(reason)).into());
            }
            if status != RunStatus::Stuck {
                return Ok(status);
            }
            ctx.state_mut(|state| state.could_not_resume = report.is_none());
            if wait_for_decision(ctx, &budget).await == Decision::Discard {
                publish(ctx, &mut memo, RunStatus::Discarded);
                return Ok(RunStatus::Discarded);
            }
            memo.error = None;
            memo.concluded_before = None;
            memo.generation += 1;
            publish(ctx, &mut memo, RunStatus::Queued);
        }
    }

    #[signal(name = "withdraw")]
    fn withdraw(&mut self, _: &mut SyncWorkflowContext<Self>) {
        self.is_withdrawn = true;
    }

    #[signal(name = "cancel")]
    fn cancel(&mut self, _: &mut SyncWorkflowContext<Self>) {
        self.cancel_requested = true;
    }

    #[update_validator(decide)]
    fn may_decide(
        &self,
        _: &WorkflowContextView,
        decision: &Decision,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        if !self.is_stuck {
            Err("is not stuck".into())
        } else if *decision == Decision::Retry && self.restore == Restore::Failed {
            Err("has lost its journal; it can only be discarded".into())
        } else if *decision == Decision::Retry && (!self.can_be_retried || self.updates + 1 >= MAX_UPDATES) {
            Err("has no room left in its history for a retry; it can only be discarded".into())
        } else {
            Ok(())
        }
    }

    #[update(name = "decide")]
    fn decide(&mut self, _: &mut SyncWorkflowContext<Self>, decision: Decision) {
        self.updates += 1;
        self.decision = Some(decision);
        self.is_stuck = false;
        self.cancel_requested = false;
        self.inbox.reopen();
    }

    /// Handlers run before the workflow's own code. So a signal wins over a timer that has fired, but has not been acted on.
    #[update_validator(add_signal)]
    fn may_add_signal(
        &self,
        view: &WorkflowContextView,
        signal: &SentSignal,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        if view.continued_from_run_id().is_some() && self.restore == Restore::Pending {
            return Err(SignalRejection::Restoring.into());
        }
        let can_go_on = !self.is_stuck
            || (self.could_not_resume && self.can_be_retried && self.restore != Restore::Failed);
        let is_open = can_go_on && !self.cancel_requested && self.decision != Some(Decision::Discard);
        self.inbox.judge(signal, is_open)?;
        let is_full = self.is_history_full || self.updates >= MAX_UPDATES_FOR_SIGNALS;
        if is_full { Err(SignalRejection::HistoryFull.into()) } else { Ok(()) }
    }

    #[update(name = "signal")]
    fn add_signal(&mut self, _: &mut SyncWorkflowContext<Self>, signal: SentSignal) {
        self.updates += 1;
        self.inbox.add(signal);
    }

    /// A workflow that has closed takes no update, but still answers this.
    #[query(name = "digest")]
    fn digest(&self, _: &WorkflowContextView, name: String) -> Option<String> {
        self.inbox.digest(&name)
    }

    #[query(name = "state")]
    fn state_part(&self, _: &WorkflowContextView, part: usize) -> RawValue {
        let part = self.left_state.chunks(LARGEST_PAYLOAD).nth(part).unwrap_or_default();
        RawValue::new(vec![format::binary_payload(part.to_vec())])
    }

    #[query(name = "case")]
    fn spec(&self, _: &WorkflowContextView) -> Option<RunSpec> {
        self.spec.clone()
    }

    /// Gives as much of the range as fits in a payload. That is at least one entry, unless the generation is over.
    #[query(name = "journal")]
    fn journal(&self, _: &WorkflowContextView, range: JournalRange) -> Vec<Entry> {
        if range.generation != self.generation {
            return Vec::new();
        }
        let mut size = 0;
        let fitting = self.journal.get(range.from..range.to).unwrap_or_default().iter().take_while(|entry| {
            let is_first = size == 0;
            size += format::size_of(entry);
            is_first || size <= LARGEST_VALUE
        });
        fitting.cloned().collect()
    }
}

/// Runs a generation from its place in the queue.
async fn begin(ctx: &Context, input: &WorkflowInput, memo: &mut RunMemo, budget: &mut HistoryBudget) -> Exit {
    if let Some(outcome) = turn::wait_in_queue(ctx, memo).await {
        return Exit::ByWorkflow(outcome);
    }
    let started_at = *memo.started_at.get_or_insert(now(ctx));
    publish(ctx, memo, RunStatus::Running);
    let generation = Generation {
        number: ctx.state(|state| state.generation),
        started_at,
        after: now(ctx).saturating_sub(started_at),
        queued: time_in_queue(ctx, memo),
    };
    generation::run(ctx, input, generation, memo, budget).await
}

/// The time that the run's `expires` has lost to the queue, in microseconds.
///
/// It adds to the size of each activity's input, which a replay of version 1 must not do. The patch that says so is an
/// event of the history, so a run that began promptly goes without.
fn time_in_queue(ctx: &Context, memo: &RunMemo) -> Option<u64> {
    const SHORTEST: u64 = 1_000_000;
    let queued = memo.started_at?.saturating_sub(format::micros(ctx.info().start_time()?));
    (memo.generation == 0 && queued >= SHORTEST && ctx.patched("time-in-queue")).then_some(queued)
}

/// Runs a generation from where the previous execution left it.
async fn go_on(
    ctx: &Context,
    input: &WorkflowInput,
    continued: Continued,
    memo: &mut RunMemo,
    budget: &mut HistoryBudget,
) -> Exit {
    *memo = continued.memo;
    ctx.state_mut(|state| state.generation = continued.generation.number);
    match continuation::restore(ctx, continued.state, budget).await {
        Ok(()) => generation::run(ctx, input, continued.generation, memo, budget).await,
        Err(lost) => Exit::ByWorkflow(RunOutcome::cannot_resume(lost)),
    }
}

/// Completes at the next cancellation of the run, by our own signal or through Temporal.
async fn cancellation(ctx: &Context) {
    let through_temporal = async {
        if ctx.state(|state| state.has_seen_workflow_cancel) {
            std::future::pending::<()>().await;
        }
        ctx.cancelled().await;
        ctx.state_mut(|state| state.has_seen_workflow_cancel = true);
    };
    select(pin!(wait_until(ctx, |state| state.cancel_requested)), pin!(through_temporal)).await;
    ctx.state_mut(|state| state.cancel_requested = false);
}

/// Waits for an operator to retry or discard the stuck run.
async fn wait_for_decision(ctx: &Context, budget: &HistoryBudget) -> Decision {
    let has_budget = budget.allows_retry(ctx.history_length());
    ctx.state_mut(|state| {
        state.generation += 1;
        state.is_stuck = true;
        state.can_be_retried = has_budget && state.generation < MAX_GENERATIONS;
    });
    wait_until(ctx, |state| state.decision.is_some()).await;
    let was_cancelled = ctx.cancellation_token().is_cancelled();
    ctx.state_mut(|state| {
        state.has_seen_workflow_cancel = was_cancelled;
        state.decision.take().expect("it was waited for")
    })
}

async fn wait_until(ctx: &Context, condition: fn(&StoredRunWorkflow) -> bool) {
    let never_cancelled =
        WaitConditionOptions::builder().cancellation_token(WorkflowCancellationToken::new());
    let _ = ctx.wait_condition_with_options(condition, never_cancelled.build()).await;
}

/// Sets the run's status, and writes it where clients look: in a search attribute, and in the memo.
fn publish(ctx: &Context, memo: &mut RunMemo, status: RunStatus) {
    memo.status = status;
    memo.ended_at = status.has_ended().then(|| now(ctx));
    if status != RunStatus::Waiting {
        memo.waiting = None;
    }
    ctx.upsert_search_attributes([
        SearchAttributeKey::keyword(format::STATUS_ATTRIBUTE).value_set(status.to_string())
    ]);
    publish_memo(ctx, memo);
}

fn publish_memo(ctx: &Context, memo: &RunMemo) {
    ctx.upsert_memo([(format::RUN_MEMO, Some(MemoValue::new(memo.clone())))]).expect("a memo is plain data");
}

/// Microseconds since 1970, by Temporal's clock.
fn now(ctx: &Context) -> u64 {
    ctx.workflow_time().map_or(0, format::micros)
}
