//! Turns a coordinator's actions into activities and its due times into a timer, until the run has ended or is stuck.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use stepweave::unstable::journal::{
    ActionId, ActionKind, Assignment, Coordinator, Dispatch, Entry, FanOutSize, clip, shorten_journal,
};
use stepweave_durable::RunStatus;
use stepweave_durable::unstable::backend::RunOutcome;
use temporalio_common::data_converters::RawValue;
use temporalio_common::{RetryPolicy, UntypedActivity};
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, WorkflowCancellationToken,
};

use super::continuation::{Advice, Continuation, Load, is_worthwhile};
use super::history_budget::{HistoryBudget, Usage};
use super::outages::OutageWatch;
use super::suspects::{Loss, Suspects};
use super::timer::Timer;
use super::turn::Turn;
use super::{Activity, Completion, Context, Exit, HEARTBEAT_TIMEOUT, cancellation, now, wait_until};
use crate::client::error_chain;
use crate::format::{
    self, ActivityInput, ActivityResult, CarriedState, Generation, RunMemo, Suspect, WorkflowInput,
};

/// A step that no process can do, or that never reaches one, must not be handed out for ever.
const MAX_DISPATCHES: u32 = 16;
/// The worker enforces a step's time limits, and missed heartbeats reveal a lost worker.
const NO_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
const LONGEST_NAME: usize = 90;

/// Why no further action can be handed out.
#[derive(Debug, thiserror::Error)]
enum Blocked {
    #[error("the run's history is at Temporal's limit")]
    HistoryFull,
    #[error("{last_failure} (tried {MAX_DISPATCHES} times)")]
    TooManyDispatches { last_failure: String },
    #[error("its schedule has nothing to do")]
    NothingToDo,
    #[error("{deaths} processes died")]
    KillsProcesses { deaths: u32, culprit: Assignment, is_cleanup: bool },
}

struct Dispatcher<'a> {
    ctx: &'a Context,
    input: &'a WorkflowInput,
    generation: Generation,
    memo: &'a mut RunMemo,
    budget: &'a mut HistoryBudget,
    coordinator: Coordinator<'a>,
    turn: Turn<'a>,
    timer: Timer<'a>,
    continuation: Continuation,
    outage_watch: OutageWatch,
    suspects: Suspects,
    /// The action that concludes the run, while it is in flight.
    concluding: Option<ActionId>,
    /// These are kept in the order in which they began, since a replay must poll them in the same order.
    in_flight: Vec<(ActionId, Activity<'a>)>,
    /// The size of the run's spec and journal, which an activity's input may inline.
    inline_bytes: usize,
    /// Why an action was last declined or lost.
    last_failure: String,
    blocked: Option<Blocked>,
    was_cancelled: bool,
}

/// What has happened since the dispatcher last looked, apart from what the coordinator and the inbox can tell.
#[derive(Default)]
struct Events {
    is_cancelled: bool,
    completed: Vec<(ActionId, Completion)>,
}

/// Runs one generation: from the run's start, or an operator's retry, until the run ends or is stuck.
pub async fn run(
    ctx: &Context,
    input: &WorkflowInput,
    generation: Generation,
    outage_watch: OutageWatch,
    memo: &mut RunMemo,
    budget: &mut HistoryBudget,
) -> Exit {
    ctx.state_mut(|state| state.generation_after = generation.after);
    // Version 1 left no markers at a retry, and the journal's size decides how many steps run at once.
    let has_markers = ctx.state(|state| state.journal.iter().any(Entry::is_retry_marker));
    if has_markers && !ctx.patched(&format!("notes-of-retry-{}", generation.number)) {
        ctx.state_mut(|state| {
            let journal = std::mem::take(&mut state.journal);
            state.journal = journal.into_iter().filter_map(Entry::without_retry_marker).collect();
        });
    }
    let coordinator = match ctx.state(|state| Coordinator::new(&input.graph, &state.journal)) {
        Ok(coordinator) => coordinator,
        Err(error) => return Exit::ByWorkflow(RunOutcome::cannot_resume(error)),
    };
    let mut dispatcher = Dispatcher {
        ctx,
        input,
        generation,
        turn: Turn::of(memo),
        memo,
        budget,
        coordinator,
        timer: Timer::default(),
        continuation: Continuation::default(),
        outage_watch,
        suspects: Suspects::new(ctx.state_mut(|state| state.culprit.take())),
        concluding: None,
        in_flight: Vec::new(),
        inline_bytes: ctx.state(|state| format::size_of(&(&input.spec, &state.journal))),
        last_failure: String::new(),
        blocked: None,
        was_cancelled: false,
    };
    let exit = dispatcher.run().await;
    dispatcher.timer.set(ctx, None, Duration::ZERO);
    if let Exit::ByActivity(outcome) | Exit::ByWorkflow(outcome) = &exit
        && outcome.status == RunStatus::Stuck
    {
        dispatcher.exchange_signals();
        dispatcher.write_journal();
    }
    exit
}

impl Dispatcher<'_> {
    async fn run(&mut self) -> Exit {
        let mut is_first = true;
        loop {
            let events = self.next_events(std::mem::take(&mut is_first)).await;
            let age = Duration::from_micros(now(self.ctx).saturating_sub(self.generation.started_at));
            self.coordinator.set_age(age);
            self.outage_watch.observe(age);
            if let Some(outcome) = self.handle_events(events) {
                return Exit::ByActivity(outcome);
            }
            self.stop_withdrawn();
            let advice = self.advise();
            if let Advice::Try { is_urgent } = advice
                && let Some(state) = self.state_to_carry(is_urgent)
            {
                return Exit::Continues(self.generation, state);
            }
            if advice != Advice::Drain && matches!(self.turn, Turn::Held) {
                self.dispatch_all();
            }
            self.exchange_signals();
            if self.in_flight.is_empty() {
                let is_live = self.coordinator.is_asleep() || self.coordinator.next_dispatch().is_some();
                if let Some(blocked) = self.blocked.take().or((!is_live).then_some(Blocked::NothingToDo)) {
                    return Exit::ByWorkflow(self.give_up(blocked));
                }
            }
            self.turn.update(self.ctx, self.memo, self.budget, &self.coordinator);
            let (next_due, signal_timeout) =
                (self.coordinator.next_due(), self.coordinator.next_signal_timeout());
            self.timer.set(self.ctx, self.outage_watch.next_wake(age, next_due, signal_timeout), age);
            let ignores_cancel = self.concluding.is_some() || !self.coordinator.heeds_cancel();
            self.ctx.state_mut(|state| state.ignores_cancel = ignores_cancel);
        }
    }

    /// The outcome of a run for which no further action can be handed out.
    fn give_up(&self, blocked: Blocked) -> RunOutcome {
        let Blocked::KillsProcesses { deaths, culprit, is_cleanup } = blocked else {
            return RunOutcome::cannot_resume(blocked);
        };
        let place = format!("in `{}`", activity_name(culprit.kind, &culprit.step));
        self.ctx.state_mut(|state| {
            state.culprit = Some(culprit);
            state.ignores_cancel = is_cleanup || !self.coordinator.heeds_cancel();
        });
        RunOutcome::set_aside(deaths, Some(&place))
    }

    /// Waits for an event of the history. Temporal also wakes a workflow for an update that it rejects, and a replay does
    /// not see that, so nothing may be decided at any other time.
    async fn next_events(&mut self, is_first: bool) -> Events {
        let mut cancelled = pin!(cancellation(self.ctx));
        let mut signalled = pin!(wait_until(self.ctx, |state| state.inbox.has_arrivals()));
        poll_fn(|cx| {
            let mut events =
                Events { is_cancelled: cancelled.as_mut().poll(cx).is_ready(), ..Events::default() };
            self.in_flight.retain_mut(|(id, activity)| match activity.as_mut().poll(cx) {
                Poll::Ready(completion) => {
                    events.completed.push((*id, completion));
                    false
                }
                Poll::Pending => true,
            });
            let others = [
                signalled.as_mut().poll(cx),
                self.timer.poll(cx),
                self.turn.poll_granted(self.ctx, self.memo, self.budget, cx),
            ];
            let has_news =
                events.is_cancelled || !events.completed.is_empty() || others.iter().any(Poll::is_ready);
            if is_first || has_news { Poll::Ready(events) } else { Poll::Pending }
        })
        .await
    }

    /// Gives the run's outcome if an activity has concluded the run.
    fn handle_events(&mut self, Events { is_cancelled, completed }: Events) -> Option<RunOutcome> {
        // Their senders have been told that these signals were in time, so they come before all else.
        self.exchange_signals();
        // A second cancellation can only matter to a run that waits or loops past its point of no return.
        if is_cancelled && (!self.was_cancelled || self.coordinator.heeds_second_cancel()) {
            self.was_cancelled = true;
            self.coordinator.cancel();
        }
        for (id, completion) in completed {
            if let Some(outcome) = self.handle_completion(id, completion) {
                return Some(outcome);
            }
        }
        self.exchange_signals();
        self.coordinator.extend_signal_waits(&self.outage_watch.outages);
        self.coordinator.handle_timeouts();
        self.exchange_signals();
        None
    }

    fn exchange_signals(&mut self) {
        let events = self.ctx.history_length();
        self.ctx.state_mut(|state| {
            self.budget.add_result(state.inbox.exchange(&mut self.coordinator));
            state.update_budgets(self.budget);
            state.is_history_full = !self.budget.allows_signal(events);
        });
    }

    /// Says whether the run is to continue as new.
    fn advise(&mut self) -> Advice {
        // A turn is an activity too, and none other starts until it is granted.
        if self.blocked.is_some() || matches!(self.turn, Turn::Requested(_)) {
            return Advice::GoOn;
        }
        let (updates, has_progressed) = self.ctx.state(|state| (state.updates, state.has_progressed));
        let next = self.coordinator.next_dispatch();
        let is_idle = self.in_flight.is_empty();
        // An execution that is full before it has got anywhere would be followed by another just like it.
        let is_full = is_idle
            && has_progressed
            && next
                .as_ref()
                .is_some_and(|next| self.budget.activities_left(self.usage(next.is_cleanup)) == 0);
        if !is_full && next.is_some_and(|next| next.assignment.kind == ActionKind::Conclude) {
            return Advice::GoOn;
        }
        let size = self.budget.size(self.ctx.history_length());
        let load =
            Load { size, updates, is_suggested: self.ctx.continue_as_new_suggested(), is_full, is_idle };
        self.continuation.advise(load, || self.ctx.patched("continue-as-new"))
    }

    /// What the run would continue as new with, or `None` if that would gain too little.
    fn state_to_carry(&mut self, is_urgent: bool) -> Option<CarriedState> {
        self.exchange_signals();
        self.write_journal();
        let mut state = self.ctx.state(|state| CarriedState {
            journal: shorten_journal(state.journal.clone()),
            signals: state.inbox.saved(),
            outages: self.outage_watch.outages.clone(),
        });
        let history = self.budget.size(self.ctx.history_length());
        is_worthwhile(self.input, &mut state, history, is_urgent).then_some(state)
    }

    /// Gives the run's outcome if this activity has concluded the run.
    fn handle_completion(&mut self, id: ActionId, completion: Completion) -> Option<RunOutcome> {
        self.concluding.take_if(|concluding| *concluding == id);
        let result = match completion {
            Ok(RawValue { payloads, .. }) => {
                self.budget.add_result(payloads.iter().map(|payload| payload.data.len()).sum());
                format::read(payloads.first())
                    .unwrap_or_else(|error| ActivityResult::Abandoned(error.to_string()))
            }
            // No process had taken the activity. One that has taken it answers in full, even when told to stop.
            Err(ActivityExecutionError::Cancelled(_)) => {
                self.coordinator.requeue(id);
                return None;
            }
            Err(error) => match self.suspects.note_loss(id, &error) {
                Loss::FailedDispatch => {
                    ActivityResult::Abandoned(format!("a step's process was lost: {}", error_chain(&error)))
                }
                Loss::LostAsSuspect => ActivityResult::HandedBack,
                Loss::NeverBegan => ActivityResult::Postponed,
            },
        };
        match result {
            ActivityResult::Done { entries, outcome } => {
                self.ctx.state_mut(|state| state.has_progressed = true);
                self.accept_answer(id, entries);
                return outcome.map(|outcome| *outcome);
            }
            ActivityResult::Declined(reason) => {
                self.last_failure = reason;
                self.coordinator.declined(id);
            }
            ActivityResult::Abandoned(reason) => {
                self.last_failure = reason;
                self.coordinator.lost(id, || self.ctx.patched("lost-undos"));
            }
            ActivityResult::HandedBack => self.coordinator.handed_back(id),
            ActivityResult::Postponed => self.coordinator.requeue(id),
        }
        None
    }

    /// A fan-out that could not fit in the history fails before any of its items begins.
    fn accept_answer(&mut self, id: ActionId, entries: Vec<Entry>) {
        if let Some(FanOutSize { items, actions_per_item }) = self.coordinator.fan_out_size(id, &entries) {
            // The space that is kept for the activities in flight will soon be free again.
            let usage = Usage { activities_in_flight: 0, ..self.usage(self.coordinator.is_on_failure(id)) };
            let most = self.budget.activities_left(usage) / actions_per_item;
            if items > most {
                let message = format!(
                    "a fan-out of {items} items would pass Temporal's limit on a run's history; {most} would fit"
                );
                return self.coordinator.fail(id, message);
            }
        }
        self.coordinator.answered(id, entries);
    }

    /// Cancels the activities that the run no longer needs.
    fn stop_withdrawn(&mut self) {
        for withdrawn in self.coordinator.take_withdrawn() {
            if let Some((_, activity)) = self.in_flight.iter().find(|(id, _)| *id == withdrawn) {
                activity.cancel();
            }
        }
        self.write_journal();
    }

    /// Starts as many activities as the history has space for.
    fn dispatch_all(&mut self) {
        loop {
            self.stop_withdrawn();
            if self.blocked.is_some() {
                return;
            }
            let Some(dispatch) = self.coordinator.next_dispatch() else { return };
            // Version 1 treated a lost action as it did a declined one.
            let losses = Some(self.suspects.losses(&dispatch));
            let suspect = losses.filter(|losses| losses.is_suspect() && self.ctx.patched("suspects"));
            if let Some(losses) = suspect.filter(|losses| losses.is_culprit()) {
                self.blocked = Some(Blocked::KillsProcesses {
                    deaths: losses.deaths,
                    culprit: dispatch.assignment,
                    is_cleanup: dispatch.is_cleanup,
                });
            } else if dispatch.failed_dispatches >= MAX_DISPATCHES {
                let mut last_failure = std::mem::take(&mut self.last_failure);
                clip(&mut last_failure, format::LONGEST_ERROR);
                self.blocked = Some(Blocked::TooManyDispatches { last_failure });
            } else if self.budget.activities_left(self.usage(dispatch.is_cleanup)) > 0 {
                self.start_activity(dispatch, suspect.map(|losses| losses.as_suspect(&self.input.spec)));
            } else if !self.in_flight.is_empty() {
                return;
            } else if dispatch.is_cleanup {
                self.blocked = Some(Blocked::HistoryFull);
            } else {
                self.coordinator.fail(dispatch.id, Blocked::HistoryFull.to_string());
            }
        }
    }

    fn start_activity(
        &mut self,
        Dispatch { id, assignment, label, .. }: Dispatch<'_>,
        suspect: Option<Suspect>,
    ) {
        if assignment.kind == ActionKind::Conclude {
            self.concluding = Some(id);
        }
        let task_queue = suspect.is_some().then(|| format::suspect_queue(self.ctx.task_queue()));
        let name = activity_name(assignment.kind, label);
        let summary = activity_name(assignment.kind, &assignment.step);
        let inlines = self.budget.try_inline(self.inline_bytes);
        let input = self.ctx.state(|state| ActivityInput {
            assignment,
            generation: self.generation,
            journal_len: state.journal.len(),
            inlined: inlines.then(|| (self.input.spec.clone(), state.journal.clone())),
            suspect,
        });
        let input = format::payload(&input);
        self.budget.add_activity(input.data.len());
        // An activity gets one attempt. If Temporal cancelled one between two attempts, it would not say that it had
        // begun. So an activity that is lost comes back here, to be recorded and handed out again.
        let options = ActivityOptions::with_start_to_close_timeout(NO_TIMEOUT)
            .maybe_task_queue(task_queue)
            .heartbeat_timeout(HEARTBEAT_TIMEOUT)
            .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
            .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
            .cancellation_token(WorkflowCancellationToken::new())
            .maybe_summary((summary != name).then_some(summary))
            .do_not_eagerly_execute(true)
            .build();
        let activity =
            self.ctx.execute_activity(UntypedActivity::new(name), RawValue::new(vec![input]), options);
        self.coordinator.dispatched(id);
        self.in_flight.push((id, Box::pin(activity)));
    }

    fn write_journal(&mut self) {
        let entries = self.coordinator.take_entries();
        if !entries.is_empty() {
            self.inline_bytes += format::size_of(&entries);
            self.ctx.state_mut(|state| state.journal.extend(entries));
        }
    }

    fn usage(&self, is_cleanup: bool) -> Usage {
        Usage {
            events: self.ctx.history_length(),
            activities_in_flight: self.in_flight.len(),
            undos_owed: self.coordinator.undos_owed(),
            is_cleanup,
        }
    }
}

/// The name under which Temporal shows an action.
fn activity_name(kind: ActionKind, step: &str) -> String {
    let mut name = match kind {
        ActionKind::Start => step.to_owned(),
        ActionKind::Fallback => format!("{step} (fallback)"),
        ActionKind::Undo => format!("{step} (undo)"),
        ActionKind::Close => format!("{step} (result)"),
        ActionKind::Conclude => "(result)".to_owned(),
    };
    clip(&mut name, LONGEST_NAME);
    name
}
