//! Waits for a condition, an input or an output that is [computed elsewhere](crate::heavy::defer). No entry records
//! the wait: the action stays unanswered, and a crash meanwhile only has it begun again.

use std::task;

use super::{Executor, LiveEvent};
use crate::context::Role;
use crate::error::{ErrorKind, StepError};
use crate::heavy::with_computed;
use crate::journal::machine::{ActionKind, ActionState};
use crate::run::{DeferredAction, JobResult, Resumption};
use crate::schedule::{NodeId, Shape};

impl Executor<'_> {
    /// Gives the event back, unless its error says that a value is deferred. The action is then running, and
    /// [`poll_running`](Self::poll_running) gives its event later, which may be `Began`.
    pub fn unless_deferred(&mut self, action: DeferredAction, event: LiveEvent) -> Option<LiveEvent> {
        if !event.error.as_ref().is_some_and(|error| self.driver.defer(event.node, action, error)) {
            return Some(event);
        }
        self.machine.set_state(event.node, ActionState::Running);
        None
    }

    /// Like [`launch`](Self::launch), but waits for a value that is deferred.
    pub fn launch_or_defer(
        &mut self,
        id: NodeId,
        kind: ActionKind,
        cx: &mut task::Context<'_>,
    ) -> Option<LiveEvent> {
        let event = self.launch(id, kind, cx)?;
        match kind {
            ActionKind::Start => self.unless_deferred(DeferredAction::Launch, event),
            ActionKind::Fallback => self.unless_deferred(DeferredAction::Fallback, event),
            ActionKind::Close => self.unless_deferred(DeferredAction::Close, event),
            ActionKind::Undo | ActionKind::Conclude => Some(event),
        }
    }

    /// The event of any job that has ended, or `None` if its action goes on.
    pub(super) fn event_of_any(&mut self, ended: JobResult, cx: &mut task::Context<'_>) -> Option<LiveEvent> {
        let Some(Resumption { action, computed }) = Resumption::of(&ended) else {
            return Some(self.event_of(ended));
        };
        let id = ended.node;
        self.driver.clock = None;
        match computed {
            Ok(computed) => with_computed(computed, || match action {
                DeferredAction::Start => {
                    let event = self.start_again(id);
                    self.unless_deferred(action, event)
                }
                DeferredAction::Launch => self.launch_or_defer(id, ActionKind::Start, cx),
                DeferredAction::Fallback => self.launch_or_defer(id, ActionKind::Fallback, cx),
                DeferredAction::Close => self.launch_or_defer(id, ActionKind::Close, cx),
            }),
            Err(error) if action == DeferredAction::Fallback => {
                Some(self.event_of(JobResult { node: id, role: Role::Fallback, result: Err(error) }))
            }
            Err(error) => Some(self.failure(id, error, false)),
        }
    }

    /// Starts a step as at the time when it first started, so that it keeps its time limit.
    fn start_again(&mut self, id: NodeId) -> LiveEvent {
        self.driver.clock = Some(self.driver.schedule.nodes()[id].data.started);
        let event = self.start(id);
        self.driver.clock = None;
        event
    }

    /// Ends a container whose deferred input is no longer needed, if there is one. The machine withdraws only leaves
    /// and loops.
    pub(super) fn fail_needless_deferral(&mut self) -> Option<LiveEvent> {
        let schedule = &self.driver.schedule;
        let (id, _) = self.driver.jobs.deferred().find(|&(id, action)| {
            action == DeferredAction::Start
                && !matches!(schedule.shape(id), Shape::Leaf)
                && schedule.is_needless(id)
        })?;
        self.driver.jobs.stop(id);
        let error = StepError::of_kind(ErrorKind::Cancelled, "it was cancelled before it began");
        Some(self.failure(id, error, false))
    }
}
