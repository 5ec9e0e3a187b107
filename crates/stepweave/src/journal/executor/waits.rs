//! Begins and ends waits, and begins time limits afresh when the run has lost time through no fault of its own.

use std::time::Duration;

use super::{Executor, LiveEvent};
use crate::error::StepError;
use crate::journal::codec::load_value;
use crate::journal::entry::{Event, WaitEnd, due_micros, moment_of};
use crate::moment::Moment;
use crate::plan::{BegunWait, Body};
use crate::run::Driver;
use crate::schedule::{NodeId, Shape};
use crate::value::AnyValue;

/// An action that is taken up more than this long after it was ready has been held up by an outage or a queue.
const LATE: Duration = Duration::from_secs(1);

/// A wait that has begun and not ended. Its node has what it waits for.
pub(super) struct LiveWait {
    /// The text of the signal that has woken it.
    signal: Option<String>,
}

impl<'p> Executor<'p> {
    pub fn is_wait(&self, id: NodeId) -> bool {
        matches!(self.driver.def(id).body, Body::Wait(_))
    }

    pub(super) fn begin_wait(&mut self, id: NodeId) -> Result<Event, StepError> {
        let BegunWait { due, signal, times_out, past_commit, .. } = self.driver.begin_wait(id)?;
        let past_commit =
            past_commit.map(|(due, times_out)| WaitEnd { until_us: due_micros(due), times_out });
        let expiry = if signal.is_some() { self.driver.expiry_of_wait(id) } else { Moment::NEVER };
        Ok(Event::Waiting {
            until_us: (due != Moment::NEVER).then(|| due_micros(due)),
            signal,
            times_out,
            past_commit,
            expires_us: (expiry != Moment::NEVER).then(|| due_micros(expiry)),
        })
    }

    /// Keeps what a `Waiting`, an `Extended` or a `Woke` entry says of its wait.
    pub(super) fn note_wait(&mut self, id: NodeId, event: &Event) {
        match event {
            Event::Waiting { until_us, signal, times_out, past_commit, expires_us: _ } => {
                let begun = BegunWait {
                    due: until_us.map_or(Moment::NEVER, moment_of),
                    signal: signal.clone(),
                    times_out: *times_out,
                    past_commit: past_commit.map(|later| (moment_of(later.until_us), later.times_out)),
                    outlives_expiry: false,
                };
                self.driver.schedule.data_mut(id).detail_mut().wait = Some(Box::new(begun));
                self.waits.insert(id, LiveWait { signal: None });
            }
            &Event::Extended { until_us, .. } => {
                // A wait that was due when its flow expired is extended only past the point of no return.
                self.driver.outlive_expiry(id);
                if let Some(wait) = &mut self.driver.schedule.data_mut(id).detail_mut().wait {
                    wait.due = moment_of(until_us);
                }
            }
            Event::Woke { value: signal @ Some(_) } => {
                self.waits.insert(id, LiveWait { signal: signal.clone() });
                self.driver.note_signal_taken(id);
            }
            Event::Woke { value: None } => {
                let now = self.driver.now();
                let later = self.driver.begun_wait(id).and_then(|wait| wait.past_commit);
                if self.driver.schedule.is_committed() && later.is_some_and(|(due, _)| due <= now) {
                    self.driver.outlive_expiry(id);
                }
            }
            _ => {}
        }
    }

    /// The event that ends a wait which has woken.
    pub fn end_wait(&mut self, id: NodeId) -> LiveEvent {
        // A remote executor goes on to the step's fallback without applying the event.
        self.restart_deadlines(id);
        match self.result_of_wait(id) {
            Ok(value) => LiveEvent { value: Some(value), ..LiveEvent::new(id, Event::WaitEnded) },
            Err(error) => self.failure(id, error, false),
        }
    }

    pub(super) fn result_of_wait(&self, id: NodeId) -> Result<AnyValue, StepError> {
        let begun = self.driver.begun_wait(id).expect("a wait begins before it wakes");
        let Some(text) = &self.waits[&id].signal else { return self.driver.result_at_due(id, begun) };
        let name = begun.signal.as_deref().unwrap_or_default();
        if text.is_empty() {
            let message = format!("the signal `{name}` was taken by a round that its loop has dropped");
            return Err(StepError::from(message).permanent());
        }
        // The store checks a signal when it is sent, unless the run's program is not deployed there.
        load_value(self.codec, self.driver.def(id).value_type, text).map_err(|reason| {
            StepError::from(format!("the signal `{name}` cannot be read: {reason}")).permanent()
        })
    }

    /// Whether an action that was ready at this time has been held up since, and no restart has made up for that.
    pub fn is_late(&mut self, ready_at: Moment) -> bool {
        self.driver.now().since(ready_at.max(self.resumed_at).max(self.driver.retried_at)) > LATE
    }

    /// Whether any container has a time limit that a restart would renew.
    pub fn has_limits_to_restart(&self) -> bool {
        let plan = self.driver.plan;
        let mut steps = plan.specs.iter().zip(&plan.steps);
        steps.any(|(spec, step)| !matches!(spec.shape, Shape::Leaf) && step.time_limit != Moment::NEVER)
    }

    pub fn restart_limits(&mut self) {
        self.at_latest_entry(Driver::restart_limits);
    }

    pub(super) fn restart_deadlines(&mut self, wait: NodeId) {
        self.at_latest_entry(|driver| driver.restart_deadlines(wait));
    }

    pub(super) fn restart_deadlines_after_reminders(&mut self, id: NodeId) {
        if self.driver.def(id).has_reminders {
            self.at_latest_entry(|driver| driver.restart_deadlines_after_reminders(id));
        }
    }

    /// A distributed run's entries are not in the order of their times. Counting from the latest so far keeps an
    /// entry that arrives late from shortening a limit.
    fn at_latest_entry(&mut self, restart: impl FnOnce(&mut Driver<'p>)) {
        let latest = self.driver.now().max(self.latest_entry_at);
        self.with_clock_at(latest, restart);
    }
}
