//! Starts a node: checks its condition, and then begins its work or opens it as a container.

use std::sync::Arc;
use std::task;
use std::thread::{self, ThreadId};

use futures_util::TryFutureExt;
use tracing::Instrument;

use super::driver::Driver;
use super::jobs::{DeferredAction, Job};
use crate::context::{Context, Role, begin_attempt};
use crate::error::{ErrorKind, StepError, catch_panic};
use crate::moment::Moment;
use crate::plan::{Body, Offered, Plan, PlannedStep, View, Work};
use crate::policy::{BoundWork, Breaker, FailedAttempt, FirstAttemptError, Offer, Progress};
use crate::schedule::{Ending, NodeId, ROOT};
use crate::status::Status;
use crate::value::{AnyValue, erase, into_future, wrap_future};

impl<'p> Driver<'p> {
    /// Starts a node. The first arm is the fast path for plain steps, which looks up as little as it can.
    #[inline(always)]
    pub fn start(&mut self, id: NodeId, cx: &mut task::Context<'_>) {
        // A breaker judges a call by the time that it had, and a sibling may have computed since the clock was read.
        if self.plan.steps[self.schedule.nodes()[id].spec()].policy.breaker.is_some() {
            self.clock = None;
        }
        let (step, is_in_time) = self.start_clock(id);
        match &step.def.body {
            Body::Work(work) if step.fast_path && is_in_time && self.fast_path => {
                let node = &self.schedule.nodes()[id];
                let spec = node.spec();
                let limit = node.data.limit;
                match work.call(&View::in_run(self.record(), id), Context::new(self.run, spec, limit)) {
                    Ok(work) => {
                        self.record_thread(id);
                        self.launch(Job::new(id, Role::Work, limit, work), cx);
                    }
                    Err(error) => self.fail(id, error, false),
                }
            }
            _ if id == ROOT => self.schedule.opened(ROOT, 0),
            _ => self.start_slow(id, cx),
        }
    }

    #[inline(never)]
    fn start_slow(&mut self, id: NodeId, cx: &mut task::Context<'_>) {
        if self.traced {
            self.open_span(id);
        }
        self.start_or_fail(id, cx);
    }

    pub(super) fn start_or_fail(&mut self, id: NodeId, cx: &mut task::Context<'_>) {
        if let Err(error) = self.try_start(id, cx) {
            self.fail_unless_deferred(id, DeferredAction::Start, error);
        }
    }

    /// Skips, begins or opens the node. An error means that no work began.
    fn try_start(&mut self, id: NodeId, cx: &mut task::Context<'_>) -> Result<(), StepError> {
        if self.def(id).condition.is_some() && !self.condition_holds(id)? {
            self.end(id, Ending::Skipped);
        } else if let Body::Work(work) = &self.def(id).body {
            self.start_work(id, &**work, cx)?;
        } else if matches!(self.def(id).body, Body::Wait(_)) {
            let job = self.wait_job(id)?;
            self.launch(job, cx);
        } else {
            let input = self.read_input(id)?;
            let items = self.store_input(id, input)?;
            self.schedule.opened(id, items);
        }
        Ok(())
    }

    pub fn condition_holds(&self, id: NodeId) -> Result<bool, StepError> {
        let Some(condition) = &self.def(id).condition else { return Ok(true) };
        self.read(id, condition)
    }

    /// Reads a nested flow's input, or a fan-out's list.
    pub fn read_input(&self, id: NodeId) -> Result<Option<AnyValue>, StepError> {
        match &self.def(id).body {
            Body::Flow { input: Some(input), .. } => self.read(id, input).map(Some),
            Body::FanOut(fan_out) => self.read(id, &fan_out.list).map(Some),
            Body::Work(_)
            | Body::Wait(_)
            | Body::Flow { input: None, .. }
            | Body::Loop(_)
            | Body::Handlers => Ok(None),
        }
    }

    /// Stores the input that a container's children will read, and returns the length of a fan-out's list.
    #[inline(always)]
    pub fn store_input(&mut self, id: NodeId, input: Option<AnyValue>) -> Result<usize, StepError> {
        let (input, items) = match (&self.def(id).body, input) {
            (Body::FanOut(fan_out), Some(list)) => {
                let (list, items) = self.read(id, |view| (fan_out.items)(view, list))?;
                (self.reserve_items(id, list, items)?, items)
            }
            (_, Some(input)) => (input, 0),
            (Body::Handlers, None) => {
                let flow = self.schedule.nodes()[id].parent();
                let status = if flow == ROOT { self.schedule.status() } else { Status::Failed };
                self.schedule.data_mut(id).limit = Moment::NEVER;
                self.schedule.data_mut(flow).detail_mut().handlers = Some(id);
                (erase(self.record().error(flow, status)), 0)
            }
            (_, None) => return Ok(0),
        };
        self.schedule.data_mut(id).detail_mut().input = Some(input);
        Ok(items)
    }

    /// Makes the job for a step's work, unless its time has run out already. An error means that no work began.
    pub fn work_job_unless_expired(&mut self, id: NodeId) -> Result<Job, StepError> {
        let step = &self.plan.steps[self.schedule.nodes()[id].spec()];
        let data = self.schedule.data_mut(id);
        // A commit that an earlier process may have sent counts as sent, so the deadline does not apply to it.
        if let Some(detail) = data.detail.as_mut().filter(|detail| detail.follows_unknown_outcome) {
            data.limit = detail.limit_once_sent.take().unwrap_or(data.limit);
        }
        match &step.def.body {
            // A step that returns only works out the flow's output, which no time limit applies to.
            Body::Work(work) if data.started < data.limit || step.def.returns.is_some() => {
                self.work_job(id, step, &**work)
            }
            _ => Err(StepError::of_kind(ErrorKind::Timeout, self.record().timeout_message(id, id))),
        }
    }

    /// Begins a step's work, without [`Policy::run`](crate::policy::Policy::run) if it can.
    #[inline(always)]
    fn start_work(
        &mut self,
        id: NodeId,
        work: &dyn Work,
        cx: &mut task::Context<'_>,
    ) -> Result<(), StepError> {
        let node = &self.schedule.nodes()[id];
        let step = &self.plan.steps[node.spec()];
        let (now, limit) = (node.data.started, node.data.limit);
        // With no record, an attempt is taken to begin with its step, which it does not if its input was deferred.
        let is_direct =
            step.has_direct_attempt && !self.tracks_attempts && self.clock == Some(now) && now < limit;
        let admitted = step.policy.breaker.as_ref().map(Breaker::admit_if_closed);
        if !is_direct || admitted == Some(None) {
            return self.start_under_policy(id, cx);
        }
        let view = View::around(self.record(), id);
        let work = if step.has_no_policy {
            work.call(&view, view.record.context(id))?
        } else {
            match work.offer(&view, &Offer { policy: &step.policy, waker: cx.waker() })? {
                Offered::Begun(work) => {
                    self.schedule.data_mut(id).breaker_epoch = admitted.flatten();
                    work
                }
                Offered::NotAdmitted(work) => self.with_record(id, work, None),
            }
        };
        self.record_thread(id);
        self.launch(Job::new(id, Role::Work, limit, work), cx);
        Ok(())
    }

    #[inline(never)]
    fn start_under_policy(&mut self, id: NodeId, cx: &mut task::Context<'_>) -> Result<(), StepError> {
        let job = self.work_job_unless_expired(id)?;
        self.launch(job, cx);
        Ok(())
    }

    /// Has a step's policy carry on from a direct first attempt that failed.
    #[cold]
    pub(super) fn follow_failed_attempt(
        &mut self,
        id: NodeId,
        (failure, work): (FirstAttemptError, BoundWork),
        cx: &mut task::Context<'_>,
    ) {
        let data = self.schedule.data_mut(id);
        let limit = data.limit;
        let failed = FailedAttempt { failure, began: data.started, breaker_epoch: data.breaker_epoch.take() };
        let work = self.with_record(id, work, Some(Box::new(failed)));
        self.launch(Job::new(id, Role::Work, limit, work), cx);
    }

    /// Puts work that was offered a direct attempt under its policy after all.
    #[inline(never)]
    fn with_record(&mut self, id: NodeId, work: BoundWork, first: Option<Box<FailedAttempt>>) -> AnyValue {
        let progress = self.new_progress(id);
        self.bound_under_policy(id, work, self.record().context(id), progress, first)
    }

    /// Gives a step its record of attempts.
    fn new_progress(&mut self, id: NodeId) -> Arc<Progress> {
        let data = self.schedule.data_mut(id);
        let limit = data.limit;
        let detail = data.detail_mut();
        let progress = Progress::of_step(detail.follows_unknown_outcome, Some(limit));
        Arc::clone(detail.progress.insert(Arc::new(progress)))
    }

    #[inline(always)]
    fn work_job(&mut self, id: NodeId, step: &PlannedStep, work: &dyn Work) -> Result<Job, StepError> {
        let mut context = self.record().context(id);
        let limit = context.limit;
        let work = if step.has_no_policy && !self.tracks_attempts {
            work.call(&View::around(self.record(), id), context)?
        } else {
            let detail = self.schedule.data_mut(id).detail_mut();
            context.follows_unknown_outcome = detail.follows_unknown_outcome;
            context.limit = detail.limit_once_sent.unwrap_or(limit);
            let progress = self.new_progress(id);
            match &step.def.cache {
                None => self.under_policy(id, work, context, progress)?,
                Some(cache) => self.under_cache(id, &**cache, work, context, progress)?,
            }
        };
        self.record_thread(id);
        Ok(Job::new(id, Role::Work, limit, work))
    }

    /// Records that the node's work began. Its thread is stored only if it is not that of the run's first step.
    #[inline(always)]
    fn record_thread(&mut self, id: NodeId) {
        thread_local!(static OWN: ThreadId = thread::current().id());
        self.schedule.data_mut(id).began = true;
        if self.thread.get_or_insert_with(thread::current).id() != OWN.with(|own| *own) {
            self.schedule.data_mut(id).detail_mut().thread = Some(thread::current());
        }
    }

    /// Wraps a step's work or undo in its policy.
    #[inline(never)]
    pub fn under_policy(
        &self,
        id: NodeId,
        work: &dyn Work,
        context: Context,
        progress: Arc<Progress>,
    ) -> Result<AnyValue, StepError> {
        let work = self.read(id, |view| work.bind(view))?;
        Ok(self.bound_under_policy(id, work, context, progress, None))
    }

    /// `first` is an attempt that has failed already.
    fn bound_under_policy(
        &self,
        id: NodeId,
        work: BoundWork,
        context: Context,
        progress: Arc<Progress>,
        first: Option<Box<FailedAttempt>>,
    ) -> AnyValue {
        let flow = Arc::clone(&self.run.flow);
        let is_journalled = self.is_journalled;
        let work = wrap_future(async move {
            let step = &Plan::of(&flow).steps[context.spec];
            let policy = if context.role == Role::Undo { &step.def.undo_policy } else { &step.policy };
            let encloses = is_journalled || policy.may_call_twice() || step.policy.marks_errors();
            let marked = move |cx| {
                let access = policy.access;
                let classifier = step.policy.classifier.clone();
                begin_attempt(cx, encloses, |cx| into_future(work(cx)))
                    .map_err(move |error| access.mark_error(classifier.as_ref(), error))
            };
            let attempts = match first {
                Some(first) => policy.run_after(*first, context, progress, marked),
                None => policy.run(context, progress, marked),
            };
            attempts.await
        });
        self.in_span(id, work)
    }

    /// Makes work run in its step's span.
    pub fn in_span(&self, id: NodeId, work: AnyValue) -> AnyValue {
        if self.traced { wrap_future(into_future(work).instrument(self.record().span(id))) } else { work }
    }

    /// Runs a user's reader against the node's view, and turns a panic into an error.
    pub(super) fn read<T>(
        &self,
        id: NodeId,
        reader: impl FnOnce(&View<'_>) -> Result<T, StepError>,
    ) -> Result<T, StepError> {
        catch_panic(|| reader(&View::around(self.record(), id))).flatten()
    }
}
