//! A run that has ended.

use std::fmt;
use std::sync::{Arc, OnceLock};

use tracing::Span;

use super::driver::FinalState;
use crate::context::RunInfo;
use crate::error::{ErrorKind, RunError, StepError, catch_panic};
use crate::moment::Moment;
use crate::plan::{Plan, Record};
use crate::report::Report;
use crate::schedule::ROOT;
use crate::signal::Signals;
use crate::status::Status;
use crate::telemetry::{is_subscribed, logs, spans};

/// A run that has ended: its result, and its report whether or not it failed.
#[must_use = "a run may have failed"]
pub struct Run<O> {
    result: Result<O, RunError>,
    finished: FinishedRun,
}

/// The part of a run that does not depend on its output's type.
pub(crate) struct FinishedRun {
    run: Arc<RunInfo>,
    final_state: FinalState,
    error: Option<RunError>,
    report: OnceLock<Arc<Report>>,
}

impl FinishedRun {
    /// Works out the run's error, logs and counts the run, and calls its `on_end` hooks.
    #[inline(always)]
    pub fn conclude(run: Arc<RunInfo>, final_state: FinalState) -> Self {
        let mut finished = Self { run, final_state, error: None, report: OnceLock::new() };
        let status = finished.final_state.status;
        if !matches!(status, Status::Succeeded | Status::Degraded) {
            finished.error = Some(finished.record().error(ROOT, status));
        }
        if finished.final_state.has_telemetry || finished.error.is_some() || finished.run.embedding.is_some()
        {
            finished.announce();
        }
        let plan = Plan::of(&finished.run.flow);
        if plan.has_waits
            && let Some(signals) = finished.run.value::<Signals>()
        {
            signals.run_ended();
        }
        for hook in &plan.hooks {
            if let Err(panic) = catch_panic(|| hook(finished.report())) {
                logs::hook_panicked(&finished.record().context(ROOT), &panic);
            }
        }
        finished
    }

    /// Logs and counts the run. An embedded run is added to its outer run's report instead.
    #[inline(never)]
    fn announce(&mut self) {
        let span = self.final_state.nodes[ROOT].data.detail.as_mut().and_then(|detail| detail.span.take());
        let span = span.unwrap_or_else(Span::none);
        let status = self.final_state.status;
        if let Some(embedding) = &self.run.embedding {
            return embedding
                .record_run(status, Report::steps_of(self.record(), self.final_state.thread.as_ref()));
        }
        let elapsed = self.final_state.ended.since(Moment::START);
        if let Some(meters) = self.run.meters() {
            meters.run_ended(status, elapsed);
        }
        if self.error.is_some() || is_subscribed() {
            let cx = self.record().context(ROOT);
            logs::run_ended(&cx, &span, status, elapsed, self.error.as_ref());
            let failure = self.error.as_ref().filter(|_| status != Status::Cancelled);
            spans::close(&cx, &span, status.as_str(), failure.map(RunError::cause));
        }
    }

    /// Stands for a run whose Tokio task was dropped by a runtime that shut down.
    pub fn lost(run: Arc<RunInfo>) -> Self {
        Self::without_steps(
            run,
            Status::Stuck,
            StepError::of_kind(ErrorKind::Cancelled, "the runtime shut down"),
        )
    }

    pub fn without_steps(run: Arc<RunInfo>, status: Status, cause: StepError) -> Self {
        let final_state =
            FinalState { nodes: Vec::new(), thread: None, status, ended: run.now(), has_telemetry: false };
        let error = RunError::new(status, None, cause, None);
        Self { run, final_state, error: Some(error), report: OnceLock::new() }
    }

    fn record(&self) -> Record<'_> {
        Record { run: &self.run, plan: Plan::of(&self.run.flow), nodes: &self.final_state.nodes, input: &() }
    }

    fn report(&self) -> &Arc<Report> {
        let FinalState { status, ended, .. } = self.final_state;
        self.report.get_or_init(|| {
            Arc::new(Report::assemble(
                self.record(),
                status,
                self.error.as_ref(),
                ended,
                self.final_state.thread.as_ref(),
            ))
        })
    }
}

impl<O> Run<O> {
    #[inline]
    pub(crate) fn new(finished: FinishedRun, output: Option<O>) -> Self {
        let result = match &finished.error {
            Some(error) => Err(error.clone()),
            None => Ok(output.expect("a flow that ended well has its output")),
        };
        Self { result, finished }
    }

    pub(super) fn record(&self) -> Record<'_> {
        self.finished.record()
    }

    /// How the run ended.
    pub fn status(&self) -> Status {
        self.finished.final_state.status
    }

    /// The flow's output, if the run succeeded or degraded.
    pub fn result(&self) -> Result<&O, &RunError> {
        self.result.as_ref()
    }

    /// Like [`result`](Self::result), but takes the output and discards the report.
    pub fn into_result(self) -> Result<O, RunError> {
        self.result
    }

    /// What each step did. The report is assembled when it is first asked for.
    pub fn report(&self) -> &Report {
        self.finished.report()
    }
}

impl<O: fmt::Debug> fmt::Debug for Run<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("status", &self.status())
            .field("result", &self.result)
            .finish_non_exhaustive()
    }
}
