//! The workflow of which every run is an instance. It runs none of the user's code, so it replays on any process.
//!
//! Stored histories are replayed through it: whatever changes the commands that it gives, or their order, must be
//! put behind `patched`. A patch adds to each history that takes it, so a change to every run depends instead on what its
//! workflow was started with.

mod actions;
mod continuation;
mod generation;
mod history_budget;
mod inbox;
mod inspect;
mod outages;
mod publish;
mod record;
mod suspects;
mod timer;
mod turn;

use std::error::Error;
use std::pin::{Pin, pin};
use std::time::Duration;

use futures_util::future::select;
use stepweave::unstable::journal::{Assignment, Coordinator, Entry, Graph};
use stepweave::unstable::memory::{Account, Reservation};
use stepweave_durable::RunStatus;
use stepweave_durable::unstable::backend::RunOutcome;
use temporalio_common::data_converters::RawValue;
use temporalio_common::search_attributes::SearchAttributeUpdate;
use temporalio_sdk::workflows::{workflow, workflow_methods};
use temporalio_sdk::{
    ActivityExecutionError, ApplicationFailure, CancellableFuture, SyncWorkflowContext, WaitConditionOptions,
    WorkflowCancellationToken, WorkflowContext, WorkflowContextView, WorkflowResult,
};

pub use self::continuation::FETCH_TIMEOUT;
use self::history_budget::{HistoryBudget, HistorySize};
use self::inbox::Inbox;
use self::outages::OutageWatch;
use self::publish::{publish, publish_success};
pub(crate) use self::record::RecordWorkflow;
use crate::format::{
    self, CarriedState, Continued, Decision, Generation, InspectPage, InspectRequest, JournalRange,
    LARGEST_PAYLOAD, RunMemo, RunSpec, SentAction, SentSignal, SignalOutline, SignalRejection, WorkflowInput,
};

/// After this long without a heartbeat, Temporal takes an activity for lost, and its step is handed out again or undone.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// Temporal takes this many updates for an execution. Each signal and action is one, and one must be left for a discard.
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
    /// How many microseconds after the first generation the latest one began.
    generation_after: u64,
    /// That of a stuck run is rewritten only when the run is retried.
    journal: Vec<Entry>,
    inbox: Inbox,
    /// What the workflow takes of the process's memory budget, for as long as the SDK keeps it.
    memory: Option<Reservation>,
    missing_attributes: Vec<SearchAttributeUpdate>,
    /// A cancellation would end nothing, as when the run is being concluded or is past its point of no return.
    ignores_cancel: bool,
    /// What actions have added to the history since its budget was last told.
    uncounted_bytes: usize,
    /// How much resolutions may still add to the history of the stuck run.
    room_when_stuck: HistorySize,
    /// The action for which the run has been set aside.
    culprit: Option<Assignment>,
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
    /// The memo may not say so.
    has_succeeded: bool,
    is_history_full: bool,
    is_stuck: bool,
    /// The run is stuck only because no process could resume it, so its waits go on after a retry.
    could_not_resume: bool,
    can_be_retried: bool,
    decision: Option<Decision>,
    restore: Restore,
    /// The [`CarriedState`] that the next execution fetches, if it is too large for that one's input.
    state_for_next_execution: Vec<u8>,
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
    Continues(Generation, CarriedState),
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
        let missing_attributes = publish::missing_attributes(ctx, &input);
        ctx.state_mut(|state| {
            state.spec = Some(input.spec.clone());
            state.missing_attributes = missing_attributes;
            state.update_budgets(&mut budget);
        });
        let mut memo = RunMemo::initial(&input);
        loop {
            let exit = match input.continued.take() {
                Some(continued) => resume_continued(ctx, &input, *continued, &mut memo, &mut budget).await,
                None if memo.status == RunStatus::Running => {
                    begin_admitted(ctx, &input, &mut memo, &mut budget).await
                }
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
            if status == RunStatus::Succeeded {
                publish_success(ctx, &mut memo);
                return Ok(status);
            }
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
            ctx.state_mut(|state| {
                state.update_budgets(&mut budget);
                state.rewrite_journal_for_retry(&input.graph);
            });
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

    /// Cancels the run with no record. Version 1 sent this, and it serves when the workflow can take no more updates.
    #[signal(name = "cancel")]
    fn cancel(&mut self, _: &mut SyncWorkflowContext<Self>) {
        self.cancel_requested = true;
    }

    #[signal(name = "index")]
    fn index(&mut self, ctx: &mut SyncWorkflowContext<Self>) {
        self.publish_missing(ctx);
    }

    #[update_validator(decide)]
    fn may_decide(
        &self,
        _: &WorkflowContextView,
        decision: &Decision,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(self.judge_decision(*decision)?)
    }

    /// Only the histories of version 1 have this update.
    #[update(name = "decide")]
    fn decide(&mut self, _: &mut SyncWorkflowContext<Self>, decision: Decision) {
        self.updates += 1;
        self.take_decision(decision);
    }

    #[update_validator(act)]
    fn may_act(
        &self,
        view: &WorkflowContextView,
        action: &SentAction,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(self.judge_action(view, action)?)
    }

    #[update(name = "act")]
    fn act(&mut self, ctx: &mut SyncWorkflowContext<Self>, action: SentAction) {
        self.updates += 1;
        self.take_action(ctx, action);
    }

    /// Handlers run before the workflow's own code. So a signal wins over a timer that has fired, but has not been acted on.
    #[update_validator(add_signal)]
    fn may_add_signal(
        &self,
        view: &WorkflowContextView,
        signal: &SentSignal,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(self.judge_signal(view, &signal.outline())?)
    }

    #[update(name = "signal")]
    fn add_signal(&mut self, _: &mut SyncWorkflowContext<Self>, signal: SentSignal) {
        self.updates += 1;
        self.inbox.add(signal);
    }

    #[query(name = "check-signal")]
    fn check_signal(&self, view: &WorkflowContextView, signal: SignalOutline) -> Option<SignalRejection> {
        self.judge_signal(view, &signal).err()
    }

    /// A workflow that has closed takes no update, but still answers this.
    #[query(name = "digest")]
    fn digest(&self, _: &WorkflowContextView, name: String) -> Option<String> {
        self.inbox.digest(&name)
    }

    #[query(name = "state")]
    fn state_part(&self, _: &WorkflowContextView, part: usize) -> RawValue {
        let part = self.state_for_next_execution.chunks(LARGEST_PAYLOAD).nth(part).unwrap_or_default();
        RawValue::new(vec![format::binary_payload(part.to_vec())])
    }

    #[query(name = "case")]
    fn spec(&self, _: &WorkflowContextView) -> Option<RunSpec> {
        self.spec.clone()
    }

    /// Gives no entry if the generation is over.
    #[query(name = "journal")]
    fn journal(&self, _: &WorkflowContextView, range: JournalRange) -> Vec<Entry> {
        if range.generation == self.generation { self.entries(range.from, range.to) } else { Vec::new() }
    }

    #[query(name = "may-cancel-stuck")]
    fn check_cancel(&self, _: &WorkflowContextView) -> bool {
        self.may_cancel_stuck()
    }

    #[query(name = "inspect")]
    fn inspect(&self, view: &WorkflowContextView, request: InspectRequest) -> Option<InspectPage> {
        self.inspect_page(view, request)
    }
}

impl StoredRunWorkflow {
    /// A workflow whose memory is charged to `account`.
    pub(crate) fn charged_to(account: &Account) -> Self {
        Self { memory: Some(account.reservation()), ..Self::default() }
    }

    fn is_restoring(&self, view: &WorkflowContextView) -> bool {
        view.continued_from_run_id().is_some() && self.restore == Restore::Pending
    }

    fn judge_signal(
        &self,
        view: &WorkflowContextView,
        signal: &SignalOutline,
    ) -> Result<(), SignalRejection> {
        if self.is_restoring(view) {
            return Err(SignalRejection::Restoring);
        }
        let can_go_on = !self.is_stuck
            || (self.could_not_resume && self.can_be_retried && self.restore != Restore::Failed);
        let is_open = can_go_on && !self.cancel_requested && self.decision != Some(Decision::Discard);
        self.inbox.judge(signal, is_open)?;
        let is_full = self.is_history_full || self.updates >= MAX_UPDATES_FOR_SIGNALS;
        if is_full { Err(SignalRejection::HistoryFull) } else { Ok(()) }
    }

    /// Tells the history's budget what actions have added, and the process's memory budget what the workflow holds.
    fn update_budgets(&mut self, budget: &mut HistoryBudget) {
        budget.add_result(std::mem::take(&mut self.uncounted_bytes));
        if let Some(memory) = &mut self.memory {
            memory.resize(budget.bytes_in_memory());
        }
    }

    /// A journal that cannot be replayed is left as it is, and gets the run stuck again.
    fn rewrite_journal_for_retry(&mut self, graph: &Graph) {
        if let Ok(coordinator) = Coordinator::new(graph, &self.journal) {
            self.journal = coordinator.into_retried(std::mem::take(&mut self.journal));
        }
    }
}

/// Runs the first generation of a run that was given its slot when it was submitted.
async fn begin_admitted(
    ctx: &Context,
    input: &WorkflowInput,
    memo: &mut RunMemo,
    budget: &mut HistoryBudget,
) -> Exit {
    if ctx.state(|state| state.is_withdrawn) {
        return Exit::ByWorkflow(RunOutcome::withdrawn());
    }
    let started_at = workflow_start(ctx);
    memo.started_at = Some(started_at);
    let generation = Generation { number: 0, started_at, after: 0, queued: None };
    generation::run(ctx, input, generation, OutageWatch::default(), memo, budget).await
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
    generation::run(ctx, input, generation, OutageWatch::default(), memo, budget).await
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
async fn resume_continued(
    ctx: &Context,
    input: &WorkflowInput,
    continued: Continued,
    memo: &mut RunMemo,
    budget: &mut HistoryBudget,
) -> Exit {
    *memo = continued.memo;
    ctx.state_mut(|state| state.generation = continued.generation.number);
    match continuation::restore(ctx, continued.state, budget).await {
        Ok(outages) => {
            let age =
                Duration::from_micros(workflow_start(ctx).saturating_sub(continued.generation.started_at));
            let watch = OutageWatch::restore(outages, age);
            generation::run(ctx, input, continued.generation, watch, memo, budget).await
        }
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
    let room = budget.room_for_resolutions(ctx.history_length());
    ctx.state_mut(|state| {
        state.generation += 1;
        state.room_when_stuck = room;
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

/// Microseconds since 1970, by Temporal's clock.
fn now(ctx: &Context) -> u64 {
    ctx.workflow_time().map_or(0, format::micros)
}

/// When this execution of the workflow was started, in the same unit as [`now`].
fn workflow_start(ctx: &Context) -> u64 {
    ctx.info().start_time().map_or_else(|| now(ctx), format::micros)
}
