//! Carries out actions, and turns their results into events.

use std::task::{self, Poll};

use super::{Executor, LiveEvent};
use crate::access::Access;
use crate::context::{RepeatCause, Role};
use crate::error::{ErrorKind, StepError, catch_panic};
use crate::journal::codec::{load_error, save_error, save_value};
use crate::journal::entry::Event;
use crate::journal::machine::{ActionKind, ActionState, Sent, Stage};
use crate::plan::Body;
use crate::policy::Policy;
use crate::run::{JobResult, STILL_RUNNING};
use crate::schedule::{NodeId, ROOT};

const NOT_SENT_AGAIN: &str = "its process stopped while it was under way, so its outcome is unknown, and it has no \
                              retry that allows sending it again";
const SENT_ON_FAILURE: &str =
    "it was sent before the run was retried, and has no retry that allows sending it again";

impl<'p> Executor<'p> {
    /// The policy that says whether an action writes, and whether it may be repeated.
    pub fn policy(&self, id: NodeId, kind: ActionKind) -> Option<&'p Policy> {
        let step = &self.driver.plan.steps[self.driver.schedule.nodes()[id].spec()];
        match kind {
            ActionKind::Start => Some(&step.policy),
            ActionKind::Undo => Some(&step.def.undo_policy),
            ActionKind::Fallback => step.def.fallback_writes().then_some(&step.policy),
            ActionKind::Close | ActionKind::Conclude => None,
        }
    }

    /// Evaluates a step's condition, and opens it if it is a container or begins it if it is a wait. `Began` means that
    /// its work is to be launched.
    pub fn start(&mut self, id: NodeId) -> LiveEvent {
        self.driver.start_clock(id);
        match self.try_start(id) {
            Ok(event) => LiveEvent::new(id, event),
            Err(error) => self.failure(id, error, false),
        }
    }

    fn try_start(&mut self, id: NodeId) -> Result<Event, StepError> {
        let step = &self.driver.plan.steps[self.driver.schedule.nodes()[id].spec()];
        if !self.driver.condition_holds(id)? {
            return Ok(Event::Skipped);
        }
        let what = match step.def.body {
            Body::Work(_) => {
                if self.machine.was_sent_on_failure(&self.driver.schedule, id) && !step.policy.is_repeatable()
                {
                    return Err(StepError::from(SENT_ON_FAILURE).permanent());
                }
                return Ok(Event::Began);
            }
            Body::Wait(_) => return self.begin_wait(id),
            Body::FanOut(_) => "list",
            Body::Flow { .. } | Body::Loop(_) | Body::Handlers => "input",
        };
        let input = self.driver.read_input(id)?;
        let text = match &input {
            Some(input) if step.journalled_input.is_some() => Some(save_value(self.codec, input, what)?),
            _ => None,
        };
        Ok(Event::Opened { items: self.prepare_container(id, input)?, input: text })
    }

    /// Works out a container's value, unless it is a loop that goes on.
    pub fn close(&mut self, id: NodeId) -> LiveEvent {
        if self.driver.def(id).as_loop().is_some()
            && let Some(answer) = self.continue_loop(id).transpose()
        {
            return answer.unwrap_or_else(|error| self.failure(id, error, false));
        }
        let mut value = catch_panic(|| self.driver.compute_value(id)).flatten();
        if id == ROOT {
            value = value.and_then(|value| self.check_output().map(|()| value));
        }
        match value {
            Ok(value) => LiveEvent { value, ..LiveEvent::new(id, Event::Closed) },
            Err(error) => self.failure(id, error, false),
        }
    }

    /// An output that cannot be stored fails the run as it closes. Found out any later, it would be too late to undo the run.
    fn check_output(&self) -> Result<(), StepError> {
        let Some(output) = (self.find_output)(&*self.driver.output) else { return Ok(()) };
        match catch_panic(|| self.codec.save(output))? {
            Ok(_) => Ok(()),
            Err(reason) => Err(StepError::from(format!("its output cannot be stored: {reason}")).permanent()),
        }
    }

    /// Launches a step's work, fallback or undo. Gives its event if it ends at once.
    ///
    /// A write that an earlier process may have sent is sent again only if its policy allows repeats.
    pub fn launch(&mut self, id: NodeId, kind: ActionKind, cx: &mut task::Context<'_>) -> Option<LiveEvent> {
        let role = match kind {
            ActionKind::Start => Role::Work,
            ActionKind::Fallback => Role::Fallback,
            ActionKind::Undo => Role::Undo,
            ActionKind::Close => return Some(self.close(id)),
            ActionKind::Conclude => unreachable!("a run that has ended launches nothing"),
        };
        let action = self.machine.action(id)?;
        let sent = action.sent;
        let paused_in_doubt = action.stage == Stage::Paused { outcome_unknown: true };
        self.machine.set_state(id, ActionState::Running);
        let policy = self.policy(id, kind);
        if let Some(policy) = policy {
            let cut_off = || StepError::from(NOT_SENT_AGAIN).outcome_unknown();
            if sent == Sent::Maybe && !policy.may_repeat_after(&cut_off()) {
                let now = self.driver.now();
                self.driver.schedule.data_mut(id).detail_mut().undo_times =
                    (role == Role::Undo).then_some(now..now);
                return Some(self.event_of(JobResult { node: id, role, result: Err(cut_off()) }));
            }
            self.driver.schedule.data_mut(id).detail_mut().follows_unknown_outcome =
                paused_in_doubt || (sent != Sent::No && policy.access != Access::Read);
        }
        let repeat = match policy {
            None => Some(RepeatCause::Unrecorded),
            Some(_) => self.was_cut_off(id).then_some(RepeatCause::AfterCrash),
        };
        self.note_repeat(id, repeat);
        let now = self.driver.now();
        let since = self.own_clock_start(id);
        let job = match role {
            Role::Work => {
                let started = self.driver.schedule.data_mut(id).started;
                self.with_clock_at(since, |driver| driver.start_clock(id));
                self.driver.schedule.data_mut(id).started = now;
                let job = self.driver.work_job_unless_expired(id);
                self.driver.schedule.data_mut(id).started = started;
                match job {
                    Ok(job) => Ok(job),
                    Err(error) => return Some(self.failure(id, error, paused_in_doubt)),
                }
            }
            Role::Fallback => match self.driver.fallback_job_unless_expired(id) {
                Some(job) => job,
                None => return Some(LiveEvent::new(id, Event::Degraded { value: None })),
            },
            Role::Undo if self.machine.is_still_running(id) => {
                Err(StepError::of_kind(ErrorKind::Timeout, STILL_RUNNING))
            }
            Role::Undo => self.with_clock_at(since, |driver| driver.undo_job(id)),
        };
        let job = match job {
            Ok(job) => job,
            Err(error) => return Some(self.event_of(JobResult { node: id, role, result: Err(error) })),
        };
        if policy.is_some_and(|policy| policy.retry.is_some()) {
            self.link_retry(id, role, since);
        }
        let limit = job.limit;
        match self.driver.jobs.launch(job, cx) {
            Poll::Ready(ended) => Some(self.event_of(ended)),
            Poll::Pending => {
                self.machine.set_due(id, limit);
                self.memory_waits.launched(id);
                None
            }
        }
    }

    /// Records that this call may be a repeat. A repeat may not run an inner flow that writes, since that run would
    /// get new idempotency keys.
    fn note_repeat(&self, id: NodeId, repeat: Option<RepeatCause>) {
        let run = self.driver.run;
        if repeat.is_some() || run.existing_claims().is_some() {
            let path = self.driver.record().path(id);
            run.claims().set_repeat(&path, repeat);
            // A first attempt does this itself, and one that follows a long pause does not know to.
            if self.pauses.contains_key(&id) {
                run.claims().forget_attempts(&path);
            }
        }
    }

    /// Stops an action that the run no longer needs. Gives `None` if an attempt is in flight or in doubt, since the
    /// action must then be left to end. A write that is in doubt at a long pause fails there, and is undone.
    pub fn withdraw(&mut self, id: NodeId) -> Option<LiveEvent> {
        let action = self.machine.action(id)?;
        if action.state == ActionState::Running && !self.driver.withdraw(id) {
            return None;
        }
        self.start_clock_if_unstarted(id);
        self.driver.jobs.stop(id);
        if action.kind != ActionKind::Start || !action.is_in_doubt() {
            return Some(LiveEvent::new(id, Event::Withdrawn));
        }
        let error = match self.pauses.get(&id) {
            Some(last) if action.sent == Sent::No => last.error.clone(),
            _ => StepError::of_kind(ErrorKind::Cancelled, "it was cut off when its process stopped"),
        };
        Some(self.failure(id, error, true))
    }

    /// Ends a sleeping step of a run that is cancelled past its point of no return, unless it has ended already.
    pub fn abort(&self, id: NodeId) -> Option<LiveEvent> {
        let mut event = self.machine.abort(id)?;
        let error = event.contents_mut().error.and_then(|saved| load_error(self.codec, saved).ok());
        Some(LiveEvent { error, ..LiveEvent::new(id, event) })
    }

    /// The event that records how a job ended. A value that cannot be saved turns its success into a failure.
    pub(super) fn event_of(&mut self, JobResult { node: id, role, result }: JobResult) -> LiveEvent {
        self.driver.clock = None;
        self.memory_waits.ended(id);
        let value = match result {
            Ok(value) => value,
            Err(error) => {
                return self
                    .pause_event(id, role, &error)
                    .unwrap_or_else(|| self.event_of_error(id, role, error));
            }
        };
        let event = match role {
            Role::Work => match save_value(self.codec, &value, "value") {
                Ok(text) => Event::Succeeded { value: text, in_part: self.driver.embedded_run_degraded(id) },
                Err(error) => {
                    // The work has taken effect, so it must be undone like work with an unknown outcome.
                    let (error, _) = self.driver.summarize_failure(id, error);
                    return self.failure(id, error, true);
                }
            },
            Role::Fallback => match save_value(self.codec, &value, "value") {
                Ok(text) => Event::Degraded { value: Some(text) },
                Err(error) => return self.event_of_error(id, role, error),
            },
            Role::Undo => Event::Undone,
        };
        LiveEvent { value: Some(value), ..LiveEvent::new(id, event) }
    }

    fn event_of_error(&self, id: NodeId, role: Role, error: StepError) -> LiveEvent {
        match role {
            Role::Work => {
                let (error, outcome_unknown) = self.driver.summarize_failure(id, error);
                self.failure(id, error, outcome_unknown)
            }
            Role::Fallback => {
                // A refusal says nothing of a fallback that was sent before.
                let was_sent = self.driver.def(id).fallback_writes()
                    && self.machine.action(id).is_some_and(|action| action.sent != Sent::No);
                let error = self.driver.own_error_of_fallback(id, error).map(|error| {
                    if was_sent && !error.is_not_applied() { error.with_outcome_unknown(true) } else { error }
                });
                let outcome_unknown =
                    error.as_ref().is_some_and(|error| self.driver.leaves_fallback_in_doubt(id, error));
                let saved = error.as_ref().map(|error| save_error(self.codec, error));
                LiveEvent {
                    error,
                    ..LiveEvent::new(id, Event::FallbackFailed { error: saved, outcome_unknown })
                }
            }
            Role::Undo => {
                let saved = save_error(self.codec, &error);
                LiveEvent { error: Some(error), ..LiveEvent::new(id, Event::UndoFailed { error: saved }) }
            }
        }
    }

    /// The event for a step that has failed. If an earlier process may have sent its write, the outcome is unknown
    /// unless this error proves that no attempt was applied.
    pub fn failure(&self, id: NodeId, error: StepError, outcome_unknown: bool) -> LiveEvent {
        let was_cut_off = self.machine.action(id).is_some_and(|action| action.sent != Sent::No)
            && self.driver.def(id).access() != Access::Read;
        let outcome_unknown = outcome_unknown || (was_cut_off && !error.is_not_applied());
        let error = error.with_outcome_unknown(outcome_unknown);
        let event = Event::Failed { error: save_error(self.codec, &error), outcome_unknown };
        LiveEvent { error: Some(error), ..LiveEvent::new(id, event) }
    }
}
