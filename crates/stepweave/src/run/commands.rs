//! Carries out the schedule's commands, and tells it how each ended.

use std::task::{self, Poll};

use super::driver::Driver;
use super::jobs::{DeferredAction, Job, JobResult};
use super::large::FIRST_SHRUNK_NODE;
use crate::context::Role;
use crate::error::{ErrorKind, StepError, catch_panic};
use crate::plan::{Body, Record, StepDef, View};
use crate::policy::{FirstAttemptError, Progress};
use crate::schedule::{Command, Effect, Ending, NodeId, ROOT};
use crate::value::AnyValue;

pub(crate) const STILL_RUNNING: &str = "the step's own work was still running on its thread, or as a flow of its \
                                        own, when the undo's time ran out";

impl<'p> Driver<'p> {
    /// Carries out any command that [`advance`](Self::advance) has no fast path for.
    #[inline(never)]
    pub fn execute_command(&mut self, command: Command, cx: &mut task::Context<'_>) {
        let (node, role, job) = match command {
            Command::Close(id) if self.def(id).as_loop().is_some() => return self.continue_loop(id, cx),
            Command::Close(id) => return self.close(id),
            Command::Announce(id) => {
                self.restart_deadlines_after_reminders(id);
                return self.announce(id);
            }
            Command::Withdraw(id) if !self.withdraw(id) => return,
            Command::Cancel(id) | Command::Withdraw(id) => return self.cancel_step(id),
            Command::Fallback(id) => {
                self.restart_deadlines_after_reminders(id);
                match self.fallback_job_unless_expired(id) {
                    Some(job) => (id, Role::Fallback, job),
                    None => return self.degrade(id, None),
                }
            }
            Command::Undo(id) => (id, Role::Undo, self.undo_job(id)),
            Command::Start(_) | Command::Finish(_) => unreachable!("the driver deals with these itself"),
        };
        match job {
            Ok(job) => self.launch(job, cx),
            Err(error) => self.job_ended_slow(node, role, Err(error), cx),
        }
    }

    /// Cancels the run, because the caller no longer wants it.
    #[cold]
    pub fn cancel(&mut self) {
        let commits: Vec<_> = self.schedule.running_commits().collect();
        let are_idle = self.commits_are_idle(&commits);
        self.schedule.cancel(are_idle);
    }

    /// Whether none of `commits` is in flight or may have taken effect. A lone commit is also withdrawn, so that it
    /// makes no further attempt.
    pub fn commits_are_idle(&self, commits: &[NodeId]) -> bool {
        let is_idle = if commits.len() == 1 { Progress::withdraw } else { Progress::is_idle };
        commits.iter().all(|&id| self.jobs.is_deferred(id) || self.record().progress(id).is_some_and(is_idle))
    }

    /// Keeps a running write from making needless attempts. Returns whether it can be stopped at once.
    ///
    /// A reminder is never undone, so no attempt is made to resolve its unknown outcome.
    pub fn withdraw(&self, id: NodeId) -> bool {
        if self.jobs.is_deferred(id) {
            return true;
        }
        let is_reminder = self.plan.specs[self.schedule.nodes()[id].spec()].effect == Effect::Uninterruptible;
        self.record().progress(id).is_some_and(if is_reminder {
            Progress::give_up
        } else {
            Progress::withdraw
        })
    }

    pub fn cancel_step(&mut self, id: NodeId) {
        self.stop_job(id);
        self.end(id, Ending::Cancelled);
    }

    /// Drops the node's job, if it has one, and returns its role.
    fn stop_job(&mut self, id: NodeId) -> Option<Role> {
        let role = self.jobs.stop(id)?;
        self.report_stop_to_breaker(id);
        Some(role)
    }

    #[inline(always)]
    pub fn close(&mut self, id: NodeId) {
        match catch_panic(|| self.compute_value(id)).flatten() {
            Ok(value) => self.succeed(id, value),
            Err(error) => self.fail_unless_deferred(id, DeferredAction::Close, error),
        }
    }

    /// Computes a container's value. The root's is written to `self.output`, so the result for the root is `None`.
    #[inline(always)]
    pub fn compute_value(&mut self, id: NodeId) -> Result<Option<AnyValue>, StepError> {
        let def = self.def(id);
        if let Some(expires) = def.expires() {
            self.check_not_expired(id, expires)?;
        }
        let nodes = self.schedule.nodes();
        let view = View::inside(Record { run: self.run, plan: self.plan, nodes, input: self.input }, id);
        match &def.body {
            Body::Flow { flow_def, .. } if id == ROOT => {
                flow_def.output.put(&view, self.output).map(|()| None)
            }
            Body::Flow { flow_def, .. } => flow_def.output.value(&view).map(Some),
            Body::FanOut(fan_out) => Ok(Some((fan_out.collect)(&nodes[nodes[id].children()]))),
            Body::Loop(_) => Ok(Some(self.loop_value(id))),
            Body::Work(_) | Body::Wait(_) | Body::Handlers => unreachable!("these have no value to work out"),
        }
    }

    #[inline(always)]
    pub fn launch(&mut self, job: Job, cx: &mut task::Context<'_>) {
        let limit = job.limit;
        match self.jobs.launch(job, cx) {
            Poll::Ready(JobResult { node, role, result }) => {
                self.clock = None;
                self.job_ended_slow(node, role, result, cx);
            }
            Poll::Pending => self.next_limit = self.next_limit.min(limit),
        }
    }

    #[inline(always)]
    pub fn job_ended(&mut self, ended: JobResult, cx: &mut task::Context<'_>) {
        self.clock = None;
        match ended {
            JobResult { node, role: Role::Work, result: Ok(value) }
                if self.run.embedded_runs().is_none() && !self.plan.has_waits_or_loops =>
            {
                self.report_success_to_breaker(node);
                self.succeed(node, Some(value));
            }
            JobResult { node, role, result } => self.job_ended_slow(node, role, result, cx),
        }
    }

    #[inline(never)]
    fn job_ended_slow(
        &mut self,
        id: NodeId,
        role: Role,
        result: Result<AnyValue, StepError>,
        cx: &mut task::Context<'_>,
    ) {
        if role == Role::Work && matches!(self.def(id).body, Body::Wait(_)) {
            self.restart_deadlines(id);
            if result.is_ok() {
                self.note_signal_taken(id);
            }
        }
        if role == Role::Work && result.is_ok() {
            self.report_success_to_breaker(id);
        }
        match (role, result) {
            (Role::Work, Ok(_)) if self.def(id).as_loop().is_some() => self.open_next_round(id),
            (Role::Work, Ok(value)) if self.embedded_run_degraded(id) => self.succeed_degraded(id, value),
            (Role::Work, Ok(value)) => self.succeed(id, Some(value)),
            (Role::Work, Err(error)) if let Some(failed) = FirstAttemptError::take_from(&error) => {
                self.follow_failed_attempt(id, failed, cx);
            }
            (Role::Work, Err(error)) => {
                self.report_failure_to_breaker(id, &error);
                let (error, outcome_unknown) = self.summarize_failure(id, error);
                self.fail(id, error, outcome_unknown);
            }
            (Role::Fallback, Ok(value)) => {
                self.schedule.fallback_took_effect(id, true);
                self.degrade(id, Some(value));
            }
            (Role::Fallback, Err(error)) if self.defer(id, DeferredAction::Fallback, &error) => {}
            (Role::Fallback, Err(error)) => self.fallback_failed(id, error),
            (Role::Undo, result) => self.undo_ended(id, result.err()),
        }
    }

    /// Turns the last error of work that began into an error that stands for all its attempts. Also returns whether the
    /// outcome is unknown.
    pub fn summarize_failure(&self, id: NodeId, error: StepError) -> (StepError, bool) {
        let Some(summary) = self.record().progress(id).map(Progress::summary) else {
            let outcome_unknown = error.is_outcome_unknown();
            return (error, outcome_unknown);
        };
        let error = if summary.has_sent { error.after_sent_attempt() } else { error };
        (error, summary.outcome_unknown())
    }

    /// Whether a run that is embedded in this step has degraded.
    pub fn embedded_run_degraded(&self, id: NodeId) -> bool {
        self.run
            .embedded_runs()
            .is_some_and(|embedded_runs| embedded_runs.degraded_in(&self.record().full_path(id)))
    }

    /// Stops a job whose time has run out, and returns its timeout, or the value of a wait that is due. Returns
    /// `None` for a commit that has been sent, a loop's pause or a wait that gets more time.
    pub fn time_out(&mut self, id: NodeId) -> Option<JobResult> {
        if self.jobs.role(id)? == Role::Work
            && (self.extend_commit(id) || self.extend_pause(id) || self.extend_wait(id))
        {
            return None;
        }
        let role = self.stop_job(id)?;
        if role == Role::Work
            && let Some(result) = self.result_of_stopped_wait(id)
        {
            return Some(JobResult { node: id, role, result });
        }
        let record = self.record();
        let detail = record.nodes[id].data.detail.as_deref();
        let (message, progress) = match role {
            Role::Work => (record.timeout_message(id, id), record.progress(id)),
            Role::Fallback => (self.fallback_timeout_message(id), None),
            Role::Undo if record.overrun(id).is_some() => (STILL_RUNNING.into(), None),
            Role::Undo => (
                StepError::timed_out(self.undo_timeout(id)).to_string(),
                detail.and_then(|detail| detail.undo_progress.as_deref()),
            ),
        };
        let message = match progress {
            Some(progress) => progress.summary().explain(message),
            None => message,
        };
        Some(JobResult { node: id, role, result: Err(StepError::of_kind(ErrorKind::Timeout, message)) })
    }

    #[inline(always)]
    pub fn succeed(&mut self, id: NodeId, value: Option<AnyValue>) {
        let now = self.now();
        let data = self.schedule.data_mut(id);
        data.value = value;
        data.ended = now;
        if id >= FIRST_SHRUNK_NODE {
            self.shrink_node(id);
        }
        self.schedule.ended(id, Ending::Succeeded);
    }

    pub fn succeed_degraded(&mut self, id: NodeId, value: AnyValue) {
        self.schedule.data_mut(id).value = Some(value);
        self.end(id, Ending::SucceededDegraded);
    }

    #[cold]
    pub fn fail(&mut self, id: NodeId, error: StepError, outcome_unknown: bool) {
        self.record_failure(id, error.with_outcome_unknown(outcome_unknown));
        self.end(id, Ending::Failed { outcome_unknown });
    }

    pub fn record_failure(&mut self, id: NodeId, error: StepError) {
        if let Some(meters) = self.run.step_meters(self.schedule.nodes()[id].spec())
            && !self.is_replaying
        {
            meters.failed(error.kind());
        }
        let now = self.now();
        let detail = self.schedule.data_mut(id).detail_mut();
        detail.error = Some(error);
        detail.failed_at = Some(now);
    }

    pub fn end(&mut self, id: NodeId, ending: Ending) {
        self.schedule.data_mut(id).ended = self.now();
        self.schedule.ended(id, ending);
    }

    pub fn def(&self, id: NodeId) -> &'p StepDef {
        &self.plan.steps[self.schedule.nodes()[id].spec()].def
    }
}
