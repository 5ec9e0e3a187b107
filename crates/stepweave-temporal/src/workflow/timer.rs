//! The one timer of a run, which is set for whatever is due first.

use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use temporalio_common::data_converters::RawValue;
use temporalio_common::{RetryPolicy, UntypedActivity};
use temporalio_sdk::{
    ActivityCancellationType, ActivityOptions, CancellableFuture, TimerOptions, TimerResult,
    WorkflowCancellationToken,
};

use super::{Activity, Context};
use crate::format::{self, InternalActivity};

/// Temporal may take a whole second to fire a shorter timer, so a process sleeps through such a pause instead.
const SHORTEST_TIMER: Duration = Duration::from_secs(1);
/// Temporal refuses a timer of over 100 years. One that fires early is set again.
const LONGEST_TIMER: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
/// A pause whose process is lost ends after this long.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Timer<'a> {
    /// The age of the run at which the sleep ends.
    set: Option<(Duration, Sleep<'a>)>,
}

enum Sleep<'a> {
    Timer(Pin<Box<dyn CancellableFuture<Output = TimerResult> + 'a>>),
    Pause(Activity<'a>),
}

impl<'a> Timer<'a> {
    /// Sets the timer for when the run is as old as `due`, in place of any other time.
    pub fn set(&mut self, ctx: &'a Context, due: Option<Duration>, age: Duration) {
        if self.set.as_ref().map(|(due, _)| *due) == due {
            return;
        }
        match self.set.take() {
            Some((_, Sleep::Timer(timer))) => timer.cancel(),
            Some((_, Sleep::Pause(pause))) => pause.cancel(),
            None => {}
        }
        self.set = due.map(|due| (due, sleep(ctx, due.saturating_sub(age))));
    }

    /// Is ready once, when the timer fires.
    pub fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        let fired = match &mut self.set {
            Some((_, Sleep::Timer(timer))) => timer.as_mut().poll(cx).map(drop),
            Some((_, Sleep::Pause(pause))) => pause.as_mut().poll(cx).map(drop),
            None => Poll::Pending,
        };
        if fired.is_ready() {
            self.set = None;
        }
        fired
    }
}

fn sleep(ctx: &Context, time: Duration) -> Sleep<'_> {
    if time >= SHORTEST_TIMER {
        let options = TimerOptions::builder(time.min(LONGEST_TIMER))
            .cancellation_token(WorkflowCancellationToken::new());
        return Sleep::Timer(Box::pin(ctx.timer(options.build())));
    }
    let options = ActivityOptions::with_start_to_close_timeout(PAUSE_TIMEOUT)
        .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
        .cancellation_type(ActivityCancellationType::TryCancel)
        .cancellation_token(WorkflowCancellationToken::new())
        .do_not_eagerly_execute(true)
        .build();
    let input = format::payload(&InternalActivity::Pause(time.as_micros() as u64));
    Sleep::Pause(Box::pin(ctx.execute_activity(
        UntypedActivity::new("(pause)"),
        RawValue::new(vec![input]),
        options,
    )))
}
