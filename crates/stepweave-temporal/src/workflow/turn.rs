//! A run works only while it has its *turn*: a slot of some process. It gives the slot up when it parks, and asks for
//! another when it wakes. A new run asks for its first only if the process that took it had none to spare.

use std::pin::pin;
use std::task::{self, Poll};
use std::time::Duration;

use futures_util::future::{Either, select};
use stepweave::unstable::journal::Coordinator;
use stepweave_durable::RunStatus;
use stepweave_durable::unstable::backend::{RunOutcome, new_waiting};
use temporalio_common::data_converters::RawValue;
use temporalio_common::{Priority, RetryPolicy, UntypedActivity};
use temporalio_sdk::{ActivityOptions, WorkflowCancellationToken};

use super::history_budget::HistoryBudget;
use super::{Activity, Context, cancellation, now, publish, wait_until};
use crate::format::{self, RunMemo, TURN, WAKE, WaitingMemo, time_of};

/// A process completes a turn as soon as it takes one, so a turn that takes longer was lost on its way.
const TURN_TIMEOUT: Duration = Duration::from_secs(3);
/// Runs that wake go ahead of new ones, which have Temporal's default of 3.
const WAKE_PRIORITY: u32 = 1;

/// The turn of a run that has begun.
pub enum Turn<'a> {
    Held,
    GivenUp,
    Requested(Activity<'a>),
}

impl<'a> Turn<'a> {
    pub fn of(memo: &RunMemo) -> Self {
        if memo.status == RunStatus::Waiting { Self::GivenUp } else { Self::Held }
    }

    /// Is ready once, when a requested turn is granted.
    pub fn poll_granted(
        &mut self,
        ctx: &Context,
        memo: &mut RunMemo,
        budget: &mut HistoryBudget,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        let Self::Requested(request) = self else { return Poll::Pending };
        let _ = task::ready!(request.as_mut().poll(cx));
        *self = Self::Held;
        publish(ctx, memo, RunStatus::Running);
        budget.add_memo(memo);
        Poll::Ready(())
    }

    /// Parks the run if it has nothing to do for a while, or wakes it if it has.
    pub fn update(
        &mut self,
        ctx: &'a Context,
        memo: &mut RunMemo,
        budget: &mut HistoryBudget,
        coordinator: &Coordinator<'_>,
    ) {
        match self {
            Self::Held if coordinator.is_parked() => {
                *self = Self::GivenUp;
                memo.parks += 1;
                memo.waiting = Some(waiting_for(coordinator, memo));
                publish(ctx, memo, RunStatus::Waiting);
                budget.add_memo(memo);
            }
            Self::GivenUp => {
                let mut waiting = waiting_for(coordinator, memo);
                if coordinator.next_dispatch().is_some() {
                    *self = Self::Requested(request(ctx, memo));
                    budget.add_activity(0);
                    waiting.until = Some(now(ctx));
                    waiting.is_due = true;
                }
                if memo.waiting.as_ref() != Some(&waiting) {
                    memo.waiting = Some(waiting);
                    publish(ctx, memo, RunStatus::Waiting);
                    budget.add_memo(memo);
                }
            }
            Self::Held | Self::Requested(_) => {}
        }
    }
}

fn waiting_for(coordinator: &Coordinator<'_>, memo: &RunMemo) -> WaitingMemo {
    let until = coordinator.next_due().and_then(|due| time_of(memo.started_at?).checked_add(due));
    let signals = new_waiting(until, coordinator.awaited_signals()).signals;
    WaitingMemo { until: until.map(format::micros), signals, is_due: false }
}

/// Waits until some process has a free slot for a queued run. Gives the run's outcome instead, if it is cancelled or
/// withdrawn before it has ever begun.
pub async fn wait_in_queue(ctx: &Context, memo: &RunMemo) -> Option<RunOutcome> {
    let mut turn = request(ctx, memo);
    if memo.started_at.is_some() {
        // A retried run may have steps to undo, so it needs its turn even to be cancelled.
        let _ = turn.await;
        return None;
    }
    let cancelled = pin!(cancellation(ctx));
    let withdrawn = pin!(wait_until(ctx, |state| state.is_withdrawn));
    let outcome = match select(select(cancelled, withdrawn), turn.as_mut()).await {
        Either::Left((Either::Left(_), _)) => RunOutcome::cancelled_in_queue(),
        Either::Left((Either::Right(_), _)) => RunOutcome::withdrawn(),
        Either::Right(_) => return None,
    };
    turn.cancel();
    Some(outcome)
}

fn request<'a>(ctx: &'a Context, memo: &RunMemo) -> Activity<'a> {
    let wakes = memo.status == RunStatus::Waiting;
    let retry = RetryPolicy::builder().initial_interval(Duration::from_millis(100)).backoff_coefficient(1.0);
    let options = ActivityOptions::with_start_to_close_timeout(TURN_TIMEOUT)
        .task_queue(format::turn_queue(ctx.task_queue(), &memo.flow))
        .summary(format!("wait for a turn of {}", format::tag(&memo.flow)))
        .retry_policy(retry.build())
        .maybe_priority(wakes.then(|| Priority::builder().priority_key(WAKE_PRIORITY).build()))
        .cancellation_token(WorkflowCancellationToken::new())
        .build();
    let number = RawValue::new(vec![format::payload(&memo.turn())]);
    Box::pin(ctx.execute_activity(UntypedActivity::new(if wakes { WAKE } else { TURN }), number, options))
}
