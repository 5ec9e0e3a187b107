//! Carries out the schedule's commands, and tells it how each ended.

use std::sync::Arc;
use std::task::{self, Poll};

use super::Slot;
use super::driver::Driver;
use super::jobs::{Ended, Job, Purpose};
use crate::context::Context;
use crate::error::{ErrorKind, StepError, contain};
use crate::flow::{AnyValue, Body, StepDef, StepFuture, View, Work};
use crate::moment::Moment;
use crate::policy::{Policy, Progress, Tally};
use crate::report::Status;
use crate::schedule::{Command, Ending, NodeId, ROOT, Shape};
use crate::telemetry;

impl<'p> Driver<'p> {
    pub fn obey(&mut self, command: Command, cx: &mut task::Context<'_>) {
        self.make_slots();
        match command {
            Command::Start(id) => {
                if let Err(error) = self.start(id, cx) {
                    self.fail(id, error, false);
                }
            }
            Command::Close(id) => match contain(|| self.gather(id)).flatten() {
                Ok(value) => self.succeed(id, Some(value)),
                Err(error) => self.fail(id, error, false),
            },
            Command::Recover(id) => self.recover(id, cx),
            Command::Withdraw(id) if !self.progress(id, Purpose::Work).is_some_and(Progress::withdraw) => {}
            Command::Cancel(id) | Command::Withdraw(id) => {
                self.jobs.stop(id);
                self.end(id, Ending::Cancelled);
            }
            Command::Undo(id) => self.undo(id, cx),
            Command::Finish(_) => unreachable!("the driver stops at `Finish`"),
        }
    }

    pub fn job_ended(&mut self, Ended { node: id, purpose, result }: Ended) {
        self.clock = None;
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

    /// An error means that no work began.
    fn start(&mut self, id: NodeId, cx: &mut task::Context<'_>) -> Result<(), StepError> {
        let (def, now, parent) = (self.def(id), self.now(), self.schedule.nodes()[id].parent);
        let inherited =
            if matches!(def.body, Body::Handlers) { Moment::NEVER } else { self.slots[parent].limit };
        let limit = inherited.min(now.after(def.time_limit()));
        (self.slots[id].started, self.slots[id].limit) = (now, limit);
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
            Body::Work(work) => return self.begin_work(id, &**work, cx),
            Body::Flow { input: None, .. } => {}
            Body::Flow { input: Some(input), .. } => self.slots[id].input = Some(self.read(id, input)?),
            Body::Handlers => {
                let status = if parent == ROOT { self.schedule.status() } else { Status::Failed };
                self.slots[id].input = Some(Box::new(self.record().error(parent, status)));
                self.slots[parent].detail().handlers = Some(id);
            }
            Body::FanOut(fan_out) => {
                let (list, length) = self.read(id, &fan_out.list)?;
                (self.slots[id].input, items) = (Some(list), length);
            }
        }
        self.schedule.opened(id, items);
        self.make_slots();
        Ok(())
    }

    fn begin_work(
        &mut self,
        id: NodeId,
        work: &'p dyn Work,
        cx: &mut task::Context<'_>,
    ) -> Result<(), StepError> {
        let context = self.record().context(id);
        let policy = &self.run.plan.steps[context.spec].policy;
        let future = if policy.is_empty() {
            // A panic here may come from the body, so it is the job's error: the work began.
            let view = View::around(self.record(), id);
            contain(|| work.call(&view, context))
                .unwrap_or_else(|panic| Ok(Box::pin(std::future::ready(Err(panic)))))?
        } else {
            let progress = Arc::clone(self.slots[id].detail().progress.insert(Arc::default()));
            self.under_policy(id, work, policy, context, progress)?
        };
        self.slots[id].thread = Some(std::thread::current());
        self.launch(Job { node: id, purpose: Purpose::Work, limit: self.slots[id].limit, future }, cx);
        Ok(())
    }

    fn under_policy(
        &self,
        id: NodeId,
        work: &'p dyn Work,
        policy: &'p Policy,
        context: Context,
        progress: Arc<Progress>,
    ) -> Result<StepFuture<'p>, StepError> {
        let attempt = self.read(id, |view| work.bind(view))?;
        Ok(policy.run(context, progress, attempt))
    }

    fn gather(&self, id: NodeId) -> Result<AnyValue, StepError> {
        match &self.def(id).body {
            Body::Flow { blueprint, .. } => (blueprint.output)(&View::inside(self.record(), id)),
            Body::FanOut(fan_out) => {
                Ok((fan_out.collect)(&self.slots[self.schedule.nodes()[id].children.clone()]))
            }
            Body::Work(_) | Body::Handlers => unreachable!("only flows and fan-outs close"),
        }
    }

    fn recover(&mut self, id: NodeId, cx: &mut task::Context<'_>) {
        let record = self.record();
        let (Some(fallback), Some((_, error))) = (&self.def(id).fallback, record.blame(id)) else {
            return self.degrade(id, None);
        };
        let limit = self.slots[record.nodes[id].parent].limit;
        let view = View::around(record, id).with_error(error);
        match contain(|| fallback.call(&view, Context { limit, ..record.context(id) })).flatten() {
            Ok(future) => self.launch(Job { node: id, purpose: Purpose::Fallback, limit, future }, cx),
            Err(error) => self.fallback_failed(id, error),
        }
    }

    fn fallback_failed(&mut self, id: NodeId, error: StepError) {
        let original = self.record().blame(id).map(|(_, original)| original.clone());
        let declined = original.as_ref().is_some_and(|original| original.has_same_source(&error));
        if !declined {
            let detail = self.slots[id].detail();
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
        let detail = self.slots[id].detail();
        detail.undo_span = Some(now..now);
        let progress = Arc::clone(detail.undo_progress.insert(Arc::default()));
        let context = Context { limit, undoing: true, ..self.record().context(id) };
        match self.under_policy(id, work, &def.undo_policy, context, progress) {
            Ok(future) => self.launch(Job { node: id, purpose: Purpose::Undo, limit, future }, cx),
            Err(error) => self.undo_ended(id, Some(error)),
        }
    }

    fn undo_ended(&mut self, id: NodeId, error: Option<StepError>) {
        if let Some(error) = &error {
            telemetry::warn(&self.record().context(id), error, "an undo failed, so the run is stuck");
        }
        self.schedule.undone(id, error.is_none());
        let now = self.now();
        let detail = self.slots[id].detail();
        detail.undo_span = detail.undo_span.take().map(|span| span.start..now);
        detail.undo_error = error;
    }

    fn launch(&mut self, job: Job<'p>, cx: &mut task::Context<'_>) {
        if let Poll::Ready(ended) = self.jobs.launch(job, cx) {
            self.job_ended(ended);
        }
    }

    fn succeed(&mut self, id: NodeId, value: Option<AnyValue>) {
        self.slots[id].value = value;
        self.end(id, Ending::Succeeded);
    }

    fn degrade(&mut self, id: NodeId, value: Option<AnyValue>) {
        let record = self.record();
        if let Some((_, error)) = record.blame(id) {
            telemetry::warn(&record.context(id), error, "a step degraded");
        }
        self.succeed(id, value);
    }

    fn fail(&mut self, id: NodeId, error: StepError, unknown: bool) {
        let record = self.record();
        let plan = &self.run.plan;
        telemetry::step_failed(&plan.name, &plan.steps[record.nodes[id].spec].label, &error);
        let def = self.def(id);
        let in_handlers = record.lineage(id).any(|id| matches!(record.shape(id), Shape::Handlers { .. }));
        if in_handlers && !def.optional && def.fallback.is_none() {
            telemetry::warn(&record.context(id), &error, "an on_failure step failed");
        }
        self.slots[id].detail().error = Some(error);
        self.end(id, Ending::Failed { unknown });
    }

    fn end(&mut self, id: NodeId, ending: Ending) {
        self.slots[id].ended = self.now();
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
        let detail = self.slots[id].detail.as_ref()?;
        match purpose {
            Purpose::Work => detail.progress.as_deref(),
            Purpose::Undo => detail.undo_progress.as_deref(),
            Purpose::Fallback => None,
        }
    }

    fn def(&self, id: NodeId) -> &'p StepDef {
        &self.run.plan.steps[self.schedule.nodes()[id].spec].def
    }

    fn make_slots(&mut self) {
        if self.slots.len() < self.schedule.nodes().len() {
            self.slots.resize_with(self.schedule.nodes().len(), Slot::default);
        }
    }
}
