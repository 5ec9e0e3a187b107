//! Carries out the schedule's commands, and tells it how each ended.

use std::sync::Arc;
use std::task::{self, Poll};
use std::thread::{self, ThreadId};

use tracing::Instrument;

use super::driver::Driver;
use super::jobs::{Ended, Job, Purpose};
use super::{Record, Slot};
use crate::context::Context;
use crate::error::{ErrorKind, StepError, contain};
use crate::flow::{AnyValue, Body, PlannedStep, StepDef, View, Work, hold, hold_boxed, settle};
use crate::moment::Moment;
use crate::policy::{Progress, Tally};
use crate::report::Status;
use crate::schedule::{Command, Ending, Node, NodeId, ROOT};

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
            Command::Announce(id) => self.announce(id),
            Command::Start(_) | Command::Finish(_) => unreachable!("the driver deals with these itself"),
        }
    }

    #[inline(always)]
    pub fn job_ended(&mut self, ended: Ended) {
        self.clock = None;
        match ended {
            Ended { node, purpose: Purpose::Work, result: Ok(value) } if self.run.parts.get().is_none() => {
                self.succeed(node, Some(value))
            }
            other => self.job_ended_otherwise(other),
        }
    }

    #[inline(never)]
    fn job_ended_otherwise(&mut self, Ended { node: id, purpose, result }: Ended) {
        match (purpose, result) {
            (Purpose::Work, Ok(value)) => self.succeed_with_parts(id, value),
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
        if self.traced {
            self.open_span(id);
        }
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
        let work = if step.is_plain && !self.traced {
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
    pub fn under_policy(
        &self,
        id: NodeId,
        work: &dyn Work,
        context: Context,
        progress: Arc<Progress>,
    ) -> Result<AnyValue, StepError> {
        let (attempt, plan) = (self.read(id, |view| work.bind(view))?, Arc::clone(&self.run.plan));
        let work = hold_boxed(async move {
            let step = &plan.steps[context.spec];
            let policy = if context.undoing { &step.def.undo_policy } else { &step.policy };
            policy.run(context, progress, attempt).await
        });
        Ok(self.in_span(id, work))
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

    /// Makes work run in its step's span.
    pub fn in_span(&self, id: NodeId, work: AnyValue) -> AnyValue {
        if self.traced { hold_boxed(settle(work).instrument(self.record().span(id))) } else { work }
    }

    #[inline(always)]
    pub fn launch(&mut self, job: Job, cx: &mut task::Context<'_>) {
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
    pub fn succeed(&mut self, id: NodeId, value: Option<AnyValue>) {
        let now = self.now();
        let slot = self.schedule.slot(id);
        (slot.value, slot.ended) = (value, now);
        self.schedule.ended(id, Ending::Succeeded);
    }

    /// For a step whose work is a run of its own.
    fn succeed_with_parts(&mut self, id: NodeId, value: AnyValue) {
        if self.run.parts.get().is_some_and(|parts| parts.degraded_in(&self.record().whole_path(id))) {
            self.schedule.slot(id).value = Some(value);
            self.end(id, Ending::SucceededInPart);
        } else {
            self.succeed(id, Some(value));
        }
    }

    #[cold]
    fn fail(&mut self, id: NodeId, error: StepError, unknown: bool) {
        let meters = self.run.step_meters(self.schedule.nodes()[id].spec);
        meters.into_iter().for_each(|meters| meters.failed(error.kind()));
        let now = self.now();
        let detail = self.schedule.slot(id).detail();
        (detail.error, detail.failed_at) = (Some(error), Some(now));
        self.end(id, Ending::Failed { unknown });
    }

    pub fn end(&mut self, id: NodeId, ending: Ending) {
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

    pub fn def(&self, id: NodeId) -> &'p StepDef {
        &self.run.plan.steps[self.schedule.nodes()[id].spec].def
    }
}
