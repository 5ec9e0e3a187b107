//! The settings that a caller can give to one run.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::SystemTime;

use sync_wrapper::SyncWrapper;
use tokio::time::Instant;

use super::brief::WholeReport;
use crate::context::{
    CallerValues, Context, Embedding, Monitor, Monitored, QueuedFor, RequestId, StartedAt, TraceParent,
};
use crate::error::catch_panic;
use crate::ids::TraceId;
use crate::signal::Signals;

pub(crate) type CancelSignal = SyncWrapper<Pin<Box<dyn Future<Output = ()> + Send>>>;

/// Polls a cancel signal. A signal that panics counts as fired.
pub(crate) fn has_fired(signal: &mut CancelSignal, cx: &mut task::Context<'_>) -> bool {
    !matches!(catch_panic(|| signal.get_mut().as_mut().poll(cx)), Ok(Poll::Pending))
}

/// Settings for one run; see [`Flow::run_with`](crate::Flow::run_with).
///
/// ```
/// # use stepweave::{Flow, RunOptions};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// struct Tenant(&'static str);
///
/// let (mut flow, _) = Flow::builder::<()>("whoami");
/// let who = flow.step("who", (), async |cx, ()| Ok((cx.value::<Tenant>().ok_or("no tenant")?.0, cx.request_id())));
///
/// let options = RunOptions::new().request_id("r-17").value(Tenant("acme"));
/// let run = flow.build(who)?.run_with((), options).await;
/// assert_eq!(run.into_result()?, ("acme", "r-17".to_owned()));
/// # Ok(())
/// # }
/// ```
#[derive(Default)]
#[must_use]
pub struct RunOptions(Option<Box<RunSettings>>);

/// [`RunOptions`] boxes these, because a run's future reserves space for its options for as long as it lives.
#[derive(Default)]
pub(crate) struct RunSettings {
    pub trace_id: Option<TraceId>,
    pub deadline: Option<Instant>,
    pub cancel: Option<CancelSignal>,
    pub values: CallerValues,
    pub embedding: Option<Arc<Embedding>>,
    pub monitor: Option<Monitored>,
}

impl RunOptions {
    /// Makes options with no settings: the run has a random trace id, and only the flow's own deadline.
    pub fn new() -> Self {
        Self::default()
    }

    /// The id of the request that the run serves.
    pub fn trace_id(mut self, trace_id: TraceId) -> Self {
        self.settings().trace_id = Some(trace_id);
        self
    }

    /// Joins the trace of a request, given its W3C `traceparent` header; see [`Context::traceparent`].
    ///
    /// A malformed header is ignored, as that standard asks, and the run begins a trace of its own.
    pub fn traceparent(self, header: &str) -> Self {
        match TraceParent::parse(header) {
            Some(parent) => self.trace_id(parent.trace_id).value(parent),
            None => self,
        }
    }

    /// The caller's own id for the request, such as its `x-request-id` header. It is logged and reported; see also
    /// [`Context::request_id`].
    ///
    /// The id is ignored unless it is 1 to 200 printable ASCII characters.
    pub fn request_id(self, id: &str) -> Self {
        match RequestId::parse(id) {
            Some(id) => self.value(id),
            None => self,
        }
    }

    /// Ends the run by this time, if that is before the flow's own deadline. The standard library's `Instant`
    /// becomes Tokio's with `.into()`.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        let own = &mut self.settings().deadline;
        *own = Some(own.map_or(deadline, |earlier| earlier.min(deadline)));
        self
    }

    /// Cancels the run when `signal` completes. Unlike dropping the run, this waits for any undo and gives
    /// the report.
    pub fn cancel_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.settings().cancel = Some(SyncWrapper::new(Box::pin(async move {
            signal.await;
        })));
        self
    }

    /// Lists every item and round in the report of a flow file's run. Otherwise one with over 20,000 steps and items has
    /// only the first and those that failed, and [counts the others](crate::StepReport::children_omitted).
    pub fn whole_report(self) -> Self {
        self.value(WholeReport)
    }

    /// Makes a value of the caller's, such as a tenant, available as [`Context::value`]. There is one of each
    /// type.
    pub fn value<T: Any + Send + Sync>(mut self, value: T) -> Self {
        self.settings().values.push(Arc::new(value));
        self
    }

    /// Gives the run an inbox, through which its [`signal`](crate::Step::signal) steps get their values. Each run needs
    /// one of its own. A stored run uses its store's.
    pub fn signals(self, signals: &Signals) -> Self {
        self.value(signals.clone())
    }

    /// Takes the trace id, time limit and values of the step that starts this run.
    ///
    /// The run is still a separate one, with its own idempotency keys and report, and a later failure of the outer run
    /// does not undo it. For that, use [`Step::nested`](crate::Step::nested).
    pub fn within(mut self, cx: &Context) -> Self {
        let inherited =
            cx.caller_values().iter().filter(|value| !value.is::<Signals>() && !value.is::<QueuedFor>());
        self.settings().values.splice(..0, inherited.cloned());
        self.settings().trace_id.get_or_insert_with(|| cx.trace_id());
        match cx.deadline() {
            Some(deadline) => self.deadline(deadline),
            None => self,
        }
    }

    pub(crate) fn settings(&mut self) -> &mut RunSettings {
        self.0.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn into_settings(self) -> RunSettings {
        self.0.map_or_else(RunSettings::default, |settings| *settings)
    }
}

/// Makes options that embed a run in the step whose context is `cx`. The run shares the outer run's id, so its
/// idempotency keys survive a retry of that step, and its steps are reported as part of the outer run.
///
/// `round` is the number of the round, if the step is a loop.
pub fn embedded_in(cx: &Context, round: Option<usize>) -> RunOptions {
    let mut options = RunOptions::new().within(cx);
    options.settings().embedding = Some(Arc::new(Embedding { outer: cx.clone(), round }));
    options
}

/// Makes a run believe that it began at `time` on the wall clock, so that a test of it does not depend on the date.
pub fn starting_at(options: RunOptions, time: SystemTime) -> RunOptions {
    options.value(StartedAt(time))
}

/// Lets `monitor` look at the run in memory that gets these options.
pub fn monitored_by(mut options: RunOptions, monitor: &Monitor) -> RunOptions {
    options.settings().monitor = Some(Monitored(monitor.clone()));
    options
}

/// The value of this type that these options give a run, if any.
pub fn value_of<T: Any>(options: &RunOptions) -> Option<&T> {
    options.0.as_ref()?.values.iter().rev().find_map(|value| value.downcast_ref())
}

/// The trace id that these options give a run, if any.
pub fn trace_id_of(options: &RunOptions) -> Option<TraceId> {
    options.0.as_ref()?.trace_id
}

impl fmt::Debug for RunOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunOptions")
            .field("trace_id", &trace_id_of(self))
            .field("deadline", &self.0.as_ref().and_then(|settings| settings.deadline))
            .finish_non_exhaustive()
    }
}
