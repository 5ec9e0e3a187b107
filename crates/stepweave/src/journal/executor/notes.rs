//! Keeps what the entries about operators say: their resolutions, and the tries that left the run stuck.

use super::Executor;
use crate::journal::entry::{Entry, Event};
use crate::moment::Moment;
use crate::schedule::{NodeId, ROOT};
use crate::status::StepPart;
use crate::value::AnyValue;

impl Executor<'_> {
    /// `value` is that of a resolution which does not end its step.
    pub(super) fn note(&mut self, id: NodeId, entry: &Entry, value: Option<AnyValue>) {
        let retried_at = self.driver.retried_at;
        match &entry.event {
            Event::Resolved(resolution) => {
                let notes = self.driver.schedule.data_mut(id).notes_mut();
                notes.resolve(resolution.part, resolution.resolved(), !entry.before_retry);
                if resolution.part == StepPart::Work {
                    notes.value = value;
                }
            }
            Event::Tried(ended) => {
                let notes = self.driver.schedule.data_mut(ROOT).notes_mut();
                notes.add_try((**ended).clone());
                notes.retried_at = retried_at;
            }
            _ => {}
        }
    }

    /// The entry that sums up a try which has left the run stuck at `ended`. The try has its own times, so the entry
    /// bears none, and can stand anywhere in a journal.
    pub fn entry_of_try(&self, ended: Moment) -> Entry {
        let has_error = self.machine.is_stuck();
        Entry::new(
            Moment::START,
            String::new(),
            Event::Tried(Box::new(self.driver.describe_try(ended, has_error))),
        )
    }
}
