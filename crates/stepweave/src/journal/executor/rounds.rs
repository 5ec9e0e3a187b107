//! Takes a loop from one round to the next. Each decision is an entry, so a replay never asks for it again.

use super::{Executor, LiveEvent};
use crate::error::{ErrorKind, StepError};
use crate::journal::codec::{save_error, save_value};
use crate::journal::entry::{Delay, Event, RoundStart, due_micros, moment_of};
use crate::moment::Moment;
use crate::plan::Next;
use crate::policy::LONGEST_PAUSE_IN_TASK;
use crate::schedule::NodeId;
use crate::value::AnyValue;

impl Executor<'_> {
    /// Answers a loop's `Close` with a pause or another round. Gives `None` if the loop is done.
    ///
    /// This notes nothing in the loop's state, since a coordinator may not accept the answer.
    pub(super) fn continue_loop(&mut self, id: NodeId) -> Result<Option<LiveEvent>, StepError> {
        let (not_before, memo) = match self.delays.get(&id).cloned() {
            Some(delay) => {
                self.driver.check_loop_has_time(id)?;
                (delay.not_before_us.map(moment_of), delay.memo)
            }
            None => match self.driver.decide(id)? {
                Next::Done => return Ok(None),
                Next::Again { pause, memo } => {
                    let not_before = (!pause.is_zero()).then(|| self.driver.now().after(Some(pause)));
                    (not_before, Some(memo).filter(|memo| !memo.is_empty()))
                }
            },
        };
        if self.driver.schedule.is_cancelled_loop(id) {
            return Ok(Some(self.abort_loop(id)));
        }
        let now = self.driver.now();
        match not_before.filter(|&not_before| now < not_before) {
            Some(not_before) => Ok(Some(self.delay(id, not_before, memo))),
            None => self.start_round(id, memo).map(Some),
        }
    }

    /// No deadline bounds a loop past the point of no return, so an operator must be able to end it.
    fn abort_loop(&self, id: NodeId) -> LiveEvent {
        let message = "the run was cancelled while this step repeated, and is past its point of no return";
        let error = StepError::of_kind(ErrorKind::Cancelled, message).no_effect();
        let event = Event::Aborted { error: save_error(self.codec, &error), outcome_unknown: false };
        LiveEvent { error: Some(error), ..LiveEvent::new(id, event) }
    }

    /// A pause that would pass the loop's time limit wakes at that limit, which may have begun afresh by then.
    fn delay(&mut self, id: NodeId, not_before: Moment, memo: Option<String>) -> LiveEvent {
        let limit = self.driver.schedule.nodes()[id].data.limit;
        let delay = Delay {
            until_us: due_micros(not_before.min(limit)),
            not_before_us: (limit < not_before).then(|| due_micros(not_before)),
            is_long: not_before.since(self.driver.now()) > LONGEST_PAUSE_IN_TASK,
            memo,
        };
        LiveEvent::new(id, Event::Delayed(delay))
    }

    fn start_round(&self, id: NodeId, memo: Option<String>) -> Result<LiveEvent, StepError> {
        let value = self.driver.copy_of_latest_value(id);
        let previous =
            value.as_ref().map(|value| save_value(self.codec, value, "round's value")).transpose()?;
        let state = self.driver.record().loop_state(id);
        let waited_at = state.and_then(|state| state.waited_at);
        let micros = |at: Moment| u64::try_from(at.since(Moment::START).as_micros()).unwrap_or(u64::MAX);
        let start = RoundStart {
            number: self.driver.schedule.next_round(id),
            drops_previous: !self.driver.schedule.nodes_to_drop(id).is_empty(),
            waited_us: waited_at.filter(|_| previous.is_some()).map(micros),
            previous,
            memo,
            taken: state.filter(|state| !state.taken.is_empty()).map(|state| Box::new(state.taken.clone())),
        };
        Ok(LiveEvent { value, ..LiveEvent::new(id, Event::Round(start)) })
    }

    /// Gives a round that has just opened what it needs of the rounds before it, whose entries may be gone.
    pub(super) fn note_round(&mut self, id: NodeId, start: &RoundStart, previous: Option<AnyValue>) {
        let state = self.driver.loop_state_mut(id);
        state.memo = start.memo.clone().unwrap_or_default();
        state.taken = start.taken.as_deref().cloned().unwrap_or_default();
        let replayed = state.waited_at;
        if let Some(waited_at) = start.waited_us.map(moment_of).filter(|&at| Some(at) > replayed) {
            self.driver.restore_end_of_wait(id, waited_at);
        }
        if let Some(round) = self.driver.schedule.latest_round(id) {
            self.driver.round_opened(round, previous);
        }
    }
}
