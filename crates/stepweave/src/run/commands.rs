//! Carries out the schedule's commands, and tells it how each ended.

use std::sync::Arc;
use std::task::{self, Poll};
use std::thread::{self, ThreadId};

use super::driver::Driver;
use super::jobs::{Ended, Job, Purpose};
use super::{Record, Slot};
use crate::context::Context;
use crate::error::{ErrorKind, StepError, contain};
use crate::flow::{AnyValue, Body, PlannedStep, StepDef, View, Work, hold, hold_boxed};
use crate::moment::Moment;
use crate::policy::{Progress, Tally};
use crate::report::Status;
use crate::schedule::{Command, Ending, Node, NodeId, ROOT, Shape};
use crate::telemetry;

impl<'p> Driver<'p> {
    #[inline(never)]
    pub fn obey(&mut self, command: Command, cx: &mut task::Context<'_>) {
        match command {
            Command::Close(id) => match contain(|| self.gather(id)).flatten() {
                Ok(value) => self.succeed(id, value),
                Err(error) => self.fail(id, error, false),
            },
            Command::Recover(id) => self.recover(id, cx),
            Command::Withdraw(id) if !self.progress(id, Purpose::Work).is_some_and(Progress::withdraw) => {}
            Command::Cancel(id) | Command::Withdraw(id) => {
                self.jobs.stop(id);
                self.end(id, Ending::Cancelled);
            }
            Command::Undo(id) => self.undo(id, cx),
            Command::Start(_) | Command::Finish(_) => unreachable!("the driver deals with these itself"),
        }
    }

    #[inline(always)]
    pub fn job_ended(&mut self, ended: Ended) {
        self.clock = None;
        match ended {
            Ended { node, purpose: Purpose::Work, result: Ok(value) } => self.succeed(node, Some(value)),
            other => self.job_ended_otherwise(other),
        }
    }

    #[inline(never)]
    fn job_ended_otherwise(&mut self, Ended { node: id, purpose, result }: Ended) {
        match (purpose, result) {
            (Purpose::Work, Ok(value)) => self.succeed(id, Some(value)),
            (Purpose::Work, Err(error)) => {
                let tally = self.tally(id, purpose);
                let unknown = tally.map_or(error.is_outcome_unknown(), |tally| tally.outcome_unknown());
                self.fail(id, error, unknown);
            }
            (Purpose::Fallback, Ok(value)) => self.degrade(id, Some(value)),
            (Purpose::Fallback, Err(error)) => self.fallback_failed(id, error),
            (Purpose::Undo, result) => self.undo_ended(id, result.err()),
        }
    }

    pub fn time_out(&mut self, id: NodeId) {
        let Some(purpose) = self.jobs.stop(id) else { return };
        let record = self.record();
        let mut message = match purpose {
            Purpose::Work => record.out_of_time(id, id),
            Purpose::Fallback => record.out_of_time(id, record.nodes[id].parent),
            Purpose::Undo => StepError::timed_out(self.def(id).undo_timeout).to_string(),
        };
        if let Some(tally) = self.tally(id, purpose) {
            message = tally.explain_timeout(message);
        }
        self.job_ended(Ended {
            node: id,
            purpose,
            result: Err(StepError::of_kind(ErrorKind::Timeout, message)),
        });
    }

    #[inline(always)]
    pub fn start(&mut self, id: NodeId, cx: &mut task::Context<'_>) {
        let Node { spec, parent, .. } = self.schedule.nodes()[id];
        let (step, now) = (&self.run.plan.steps[spec], self.now());
        let limit = self.schedule.slot(parent).limit.min(now.later_by(step.time_limit));
        let slot = self.schedule.slot(id);
        (slot.started, slot.limit) = (now, limit);
        let begun = match &step.def.body {
            Body::Work(work) if step.def.condition.is_none() && now < limit => {
                self.begin_work(id, step, &**work, cx)
            }
            _ => self.consider(id, step, cx),
        };
        if let Err(error) = begun {
            self.fail(id, error, false);
        }
    }

    /// Starts anything but work that can simply begin. An error means that no work began.
    #[inline(never)]
    fn consider(
        &mut self,
        id: NodeId,
        step: &'p PlannedStep,
        cx: &mut task::Context<'_>,
    ) -> Result<(), StepError> {
        let (def, parent) = (&*step.def, self.schedule.nodes()[id].parent);
        let Slot { started: now, limit, .. } = *self.schedule.slot(id);
        if let Some(condition) = &def.condition
            && !self.read(id, condition)?
        {
            self.end(id, Ending::Skipped);
            return Ok(());
        }
        let mut items = 0;
        match &def.body {
            Body::Work(_) if limit <= now => {
                return Err(StepError::of_kind(ErrorKind::Timeout, self.record().out_of_time(id, id)));
            }
            Body::Work(work) => return self.begin_work(id, step, &**work, cx),
            Body::Flow { input: None, .. } => {}
            Body::Flow { input: Some(input), .. } => {
                self.schedule.slot(id).detail().input = Some(self.read(id, input)?)
            }
            Body::Handlers => {
                let status = if parent == ROOT { self.schedule.status() } else { Status::Failed };
                self.schedule.slot(id).detail().input = Some(hold(self.record().error(parent, status)));
                self.schedule.slot(id).limit = Moment::NEVER;
                self.schedule.slot(parent).detail().handlers = Some(id);
            }
            Body::FanOut(fan_out) => {
                let (list, length) = self.read(id, &fan_out.list)?;
                (self.schedule.slot(id).detail().input, items) = (Some(list), length);
            }
        }
        self.schedule.opened(id, items);
        Ok(())
    }

    #[inline(always)]
    fn begin_work(
        &mut self,
        id: NodeId,
        step: &'p PlannedStep,
        work: &'p dyn Work,
        cx: &mut task::Context<'_>,
    ) -> Result<(), StepError> {
        let context = self.record().context(id);
        let limit = context.limit;
        let work = if step.is_plain {
            // A panic here may come from the body, so it is the job's error: the work began.
            let view = View::around(self.record(), id);
            contain(|| work.call(&view, context))
                .unwrap_or_else(|panic| Ok(hold_boxed(std::future::ready(Err(panic)))))?
        } else {
            let progress = Arc::clone(self.schedule.slot(id).detail().progress.insert(Arc::default()));
            self.under_policy(id, work, context, progress)?
        };
        self.note_thread(id);
        self.launch(Job { node: id, purpose: Purpose::Work, limit, work }, cx);
        Ok(())
    }

    #[inline(always)]
    fn note_thread(&mut self, id: NodeId) {
        thread_local!(static OWN: ThreadId = thread::current().id());
        self.schedule.slot(id).began = true;
        if self.thread.get_or_insert_with(thread::current).id() != OWN.with(|own| *own) {
            self.schedule.slot(id).detail().thread = Some(thread::current());
        }
    }

    #[inline(never)]
    fn under_policy(
        &self,
        id: NodeId,
        work: &dyn Work,
        context: Context,
        progress: Arc<Progress>,
    ) -> Result<AnyValue, StepError> {
        let (attempt, plan) = (self.read(id, |view| work.bind(view))?, Arc::clone(&self.run.plan));
        Ok(hold_boxed(async move {
            let step = &plan.steps[context.spec];
            let policy = if context.undoing { &step.def.undo_policy } else { &step.policy };
            policy.run(context, progress, attempt).await
        }))
    }

    /// The run's own output has a place of its own, and so no value.
    fn gather(&mut self, id: NodeId) -> Result<Option<AnyValue>, StepError> {
        let (def, nodes) = (self.def(id), self.schedule.nodes());
        let view = View::inside(Record { run: self.run, nodes, input: self.input }, id);
        match &def.body {
            Body::Flow { blueprint, .. } if id == ROOT => {
                blueprint.output.put(&view, self.output).map(|()| None)
            }
            Body::Flow { blueprint, .. } => blueprint.output.hold(&view).map(Some),
            Body::FanOut(fan_out) => Ok(Some((fan_out.collect)(&nodes[nodes[id].children.clone()]))),
            Body::Work(_) | Body::Handlers => unreachable!("only flows and fan-outs close"),
        }
    }

    fn recover(&mut self, id: NodeId, cx: &mut task::Context<'_>) {
        let record = self.record();
        let (Some(fallback), Some((_, error))) = (&self.def(id).fallback, record.blame(id)) else {
            return self.degrade(id, None);
        };
        let limit = record.nodes[record.nodes[id].parent].slot.limit;
        let view = View::around(record, id).with_error(error);
        match contain(|| fallback.call(&view, Context { limit, ..record.context(id) })).flatten() {
            Ok(work) => self.launch(Job { node: id, purpose: Purpose::Fallback, limit, work }, cx),
            Err(error) => self.fallback_failed(id, error),
        }
    }

    fn fallback_failed(&mut self, id: NodeId, error: StepError) {
        let original = self.record().blame(id).map(|(_, original)| original.clone());
        let declined = original.as_ref().is_some_and(|original| original.has_same_source(&error));
        if !declined {
            let detail = self.schedule.slot(id).detail();
            (detail.error, detail.original_error) = (Some(error), original);
        }
        if self.def(id).optional {
            self.degrade(id, None);
        } else {
            self.end(id, Ending::Failed { unknown: false });
        }
    }

    fn undo(&mut self, id: NodeId, cx: &mut task::Context<'_>) {
        let (def, now) = (self.def(id), self.now());
        let work = def.undo.as_deref().expect("only a step with an undo is undone");
        let limit = now.after(Some(def.undo_timeout));
        let detail = self.schedule.slot(id).detail();
        detail.undo_span = Some(now..now);
        let progress = Arc::clone(detail.undo_progress.insert(Arc::default()));
        let context = Context { limit, undoing: true, ..self.record().context(id) };
        match self.under_policy(id, work, context, progress) {
            Ok(work) => self.launch(Job { node: id, purpose: Purpose::Undo, limit, work }, cx),
            Err(error) => self.undo_ended(id, Some(error)),
        }
    }

    fn undo_ended(&mut self, id: NodeId, error: Option<StepError>) {
        if let Some(error) = &error {
            telemetry::warn(&self.record().context(id), error, "an undo failed, so the run is stuck");
        }
        self.schedule.undone(id, error.is_none());
        let now = self.now();
        let detail = self.schedule.slot(id).detail();
        detail.undo_span = detail.undo_span.take().map(|span| span.start..now);
        detail.undo_error = error;
    }

    #[inline(always)]
    fn launch(&mut self, job: Job, cx: &mut task::Context<'_>) {
        let limit = job.limit;
        match self.jobs.launch(job, cx) {
            Poll::Ready(ended) => {
                self.clock = None;
                self.job_ended_otherwise(ended);
            }
            Poll::Pending => self.next_limit = self.next_limit.min(limit),
        }
    }

    #[inline(always)]
    fn succeed(&mut self, id: NodeId, value: Option<AnyValue>) {
        let now = self.now();
        let slot = self.schedule.slot(id);
        (slot.value, slot.ended) = (value, now);
        self.schedule.ended(id, Ending::Succeeded);
    }

    fn degrade(&mut self, id: NodeId, value: Option<AnyValue>) {
        let record = self.record();
        if let Some((_, error)) = record.blame(id) {
            telemetry::warn(&record.context(id), error, "a step degraded");
        }
        self.succeed(id, value);
    }

    #[cold]
    fn fail(&mut self, id: NodeId, error: StepError, unknown: bool) {
        let record = self.record();
        let plan = &self.run.plan;
        telemetry::step_failed(&plan.name, &plan.steps[record.nodes[id].spec].label, &error);
        let def = self.def(id);
        let in_handlers = record.lineage(id).any(|id| matches!(record.shape(id), Shape::Handlers { .. }));
        if in_handlers && !def.optional && def.fallback.is_none() {
            telemetry::warn(&record.context(id), &error, "an on_failure step failed");
        }
        self.schedule.slot(id).detail().error = Some(error);
        self.end(id, Ending::Failed { unknown });
    }

    fn end(&mut self, id: NodeId, ending: Ending) {
        self.schedule.slot(id).ended = self.now();
        self.schedule.ended(id, ending);
    }

    fn read<T>(
        &self,
        id: NodeId,
        reader: impl FnOnce(&View<'_>) -> Result<T, StepError>,
    ) -> Result<T, StepError> {
        contain(|| reader(&View::around(self.record(), id))).flatten()
    }

    fn tally(&self, id: NodeId, purpose: Purpose) -> Option<Tally> {
        self.progress(id, purpose).map(Progress::tally)
    }

    fn progress(&self, id: NodeId, purpose: Purpose) -> Option<&Progress> {
        let detail = self.schedule.nodes()[id].slot.detail.as_ref()?;
        match purpose {
            Purpose::Work => detail.progress.as_deref(),
            Purpose::Undo => detail.undo_progress.as_deref(),
            Purpose::Fallback => None,
        }
    }

    fn def(&self, id: NodeId) -> &'p StepDef {
        &self.run.plan.steps[self.schedule.nodes()[id].spec].def
    }
}
