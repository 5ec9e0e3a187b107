//! Runs a flow in memory. The [`Driver`] carries out the schedule's commands; journalled runs use its methods too.

mod breakers;
mod brief;
mod cache;
mod commands;
mod critical_path;
mod deadlines;
mod deferral;
mod doubts;
mod driver;
mod finished;
mod jobs;
mod large;
mod limits;
mod options;
mod recovery;
mod report;
mod report_so_far;
mod rounds;
mod snapshot;
mod start;
mod telemetry;
mod tries;
mod wait;
mod writes;

use std::future::{poll_fn, ready};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tracing::Instrument;

pub(crate) use self::commands::STILL_RUNNING;
pub(crate) use self::deferral::Resumption;
use self::driver::FinalState;
pub(crate) use self::driver::{Driver, ITERATIONS_PER_POLL};
pub(crate) use self::finished::FinishedRun;
pub use self::finished::Run;
pub(crate) use self::jobs::{DeferredAction, JobResult};
pub use self::large::BYTES_PER_ITEM;
pub(crate) use self::large::FIRST_SHRUNK_NODE;
pub(crate) use self::options::{CancelSignal, RunSettings, has_fired};
pub use self::options::{RunOptions, embedded_in, monitored_by, starting_at, trace_id_of, value_of};
pub(crate) use self::report::attempt_reports;
pub(crate) use self::snapshot::Activity;
pub use self::wait::WaitObserver;
use self::writes::left_no_writes;
pub use self::writes::{Writes, writes_of};
use crate::context::{FlowInfo, InnerRun, RunInfo};
use crate::heavy::{BYTES_PER_REPORTED_STEP, Lane, Offloaded, Owner, offload};
use crate::moment::Moment;
use crate::plan::Plan;
use crate::schedule::ROOT;
use crate::status::Status;
use crate::telemetry::is_subscribed;
use crate::value::Data;

/// Runs a flow to its end. This is a single future, because each layer of `async` costs something at every wake.
#[expect(clippy::manual_async_fn, reason = "it spawns itself, so it must say that it is `Send`")]
pub(crate) fn execute<I: Data, O: Data>(
    start: Start,
    input: I,
    options: RunOptions,
) -> impl Future<Output = Run<O>> + Send {
    async move {
        let is_begun = matches!(start, Start::Begun(_));
        let (run, limit, mut cancel) = start.begin(options);
        if Plan::of(&run.flow).writes_or_outlives_caller && !is_begun {
            return execute_guarded(run, input, limit, cancel).await;
        }
        let mut output = None::<O>;
        let final_state = {
            let mut driver = Driver::new(&run, &input, &mut output);
            driver.schedule.data_mut(ROOT).limit = limit;
            driver.caller_limit = limit;
            if is_begun {
                // Time has passed since the run began, if its Tokio task had to wait for a thread.
                driver.clock = None;
            }
            if is_subscribed() || run.meters().is_some() {
                driver.enable_telemetry();
            }
            let mut timer = pin!(None);
            // The closure owns what it can, as a reference would add to the size of every run.
            let polled = &mut driver;
            let status = poll_fn(move |cx| {
                if cancel.take_if(|signal| has_fired(signal, cx)).is_some() {
                    polled.cancel();
                }
                polled.poll(cx, timer.as_mut())
            })
            .await;
            driver.take_final_state(status)
        };
        let concluding = match lane_to_conclude(&run, final_state.nodes.len()) {
            None => return Run::new(FinishedRun::conclude(run, final_state), output),
            Some(lane) => conclude_elsewhere(lane, run, final_state, |finished| Run::new(finished, output)),
        };
        concluding.await
    }
}

/// Concluding a run assembles its report if a hook or an outer run takes that, which is heavy for a large run.
#[inline(always)]
fn lane_to_conclude(run: &RunInfo, nodes: usize) -> Option<Lane> {
    Lane::for_bytes(nodes.saturating_mul(BYTES_PER_REPORTED_STEP))
        .filter(|_| run.embedding.is_some() || !Plan::of(&run.flow).hooks.is_empty())
}

#[cold]
fn conclude_elsewhere<T: Send + 'static>(
    lane: Lane,
    run: Arc<RunInfo>,
    final_state: FinalState,
    then: impl FnOnce(FinishedRun) -> T + Send + 'static,
) -> Offloaded<T> {
    let owner = Owner::named(&run.flow.name);
    let span = tracing::Span::current();
    offload(owner, lane, move |_| span.in_scope(|| then(FinishedRun::conclude(run, final_state))))
        .never_abandoned()
}

/// Whether [`execute`] begins a run or is handed one.
pub(crate) enum Start {
    New(Arc<FlowInfo>),
    /// [`execute_guarded`] has begun the run.
    Begun(Arc<RunInfo>),
}

impl Start {
    /// Returns only what the run's future must keep: the run, the caller's time limit, and the cancel signal.
    #[inline(always)]
    fn begin(self, options: RunOptions) -> (Arc<RunInfo>, Moment, Option<CancelSignal>) {
        let RunSettings { trace_id, deadline, cancel, values, embedding, monitor } = options.into_settings();
        let run = match self {
            Self::New(flow) => RunInfo::begin(flow, trace_id, values, embedding),
            Self::Begun(run) => run,
        };
        if let Some(monitor) = monitor {
            run.set_monitor(monitor);
        }
        let limit = deadline.map_or(Moment::NEVER, |deadline| Moment::of(deadline, run.origin));
        (run, limit, cancel)
    }
}

/// Runs a flow that writes, or that may have work to finish after its caller has left.
///
/// A flow that writes is registered with the attempts around it, which must not repeat it. A flow that outlives its
/// caller is spawned: dropping the returned future cancels the run, which goes on to undo what it did.
#[inline(never)]
fn execute_guarded<I: Data, O: Data>(
    run: Arc<RunInfo>,
    input: I,
    limit: Moment,
    mut cancel: Option<CancelSignal>,
) -> BoxFuture<'static, Run<O>> {
    let plan = Plan::of(&run.flow);
    let inner_run = match InnerRun::begin(&run, plan.writes) {
        Ok(inner_run) => inner_run,
        Err(refusal) => {
            return Box::pin(ready(Run::new(FinishedRun::without_steps(run, Status::Failed, refusal), None)));
        }
    };
    let execute = |options: RunOptions| {
        let options = match limit.instant(run.origin) {
            Some(deadline) => options.deadline(deadline),
            None => options,
        };
        execute(Start::Begun(Arc::clone(&run)), input, options).inspect(move |ended| {
            if left_no_writes(ended) {
                inner_run.left_no_writes();
            }
        })
    };
    if !plan.outlives_caller {
        let mut options = RunOptions::new();
        if cancel.is_some() {
            options.settings().cancel = cancel;
        }
        return Box::pin(execute(options));
    }
    // The caller's future holds the sender, so dropping that future cancels the run.
    let (caller_guard, mut caller_left) = oneshot::channel::<()>();
    let cancel = poll_fn(move |cx| {
        let is_cancelled = cancel.as_mut().is_some_and(|signal| has_fired(signal, cx))
            || Pin::new(&mut caller_left).poll(cx).is_ready();
        if is_cancelled { Poll::Ready(()) } else { Poll::Pending }
    });
    let running = plan.spawned_runs.subscribe();
    let work = execute(RunOptions::new().cancel_on(cancel)).inspect(move |_| drop(running));
    let task = tokio::spawn(work.in_current_span());
    Box::pin(async move {
        let _caller_guard = caller_guard;
        task.await.unwrap_or_else(|_| Run::new(FinishedRun::lost(run), None))
    })
}

impl Drop for Driver<'_> {
    /// A run that its caller polls has nothing to undo, so it is cancelled on the spot. A spawned run is dropped only
    /// by a runtime that is shutting down.
    #[inline]
    fn drop(&mut self) {
        if self.finished || std::thread::panicking() {
            return;
        }
        if self.plan.outlives_caller {
            return self.log_lost_run();
        }
        self.abandon();
    }
}

impl Driver<'_> {
    #[cold]
    fn abandon(&mut self) {
        self.cancel();
        let status = loop {
            if let Some(status) = self.advance(&mut task::Context::from_waker(Waker::noop())) {
                break status;
            }
            // A flow that has returned is not cancelled, and nothing can wait for its output here.
            self.cancel_any_deferral();
        };
        let (run, final_state) = (Arc::clone(self.run), self.take_final_state(status));
        match lane_to_conclude(&run, final_state.nodes.len()) {
            None => drop(FinishedRun::conclude(run, final_state)),
            Some(lane) => drop(conclude_elsewhere(lane, run, final_state, drop)),
        }
    }
}
