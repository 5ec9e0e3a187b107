//! What a local run settles with its store before it goes on from its journal, and before it adds a value to that.

use std::future::poll_fn;

use super::LocalLoop;
use crate::access::Access;
use crate::journal::entry::Event;
use crate::journal::executor::LiveEvent;
use crate::journal::recovery::Position;
use crate::schedule::ROOT;

const MAX_STEPS_IN_POSITION: usize = 3;

impl LocalLoop<'_, '_> {
    /// Tells the store that the replay is over, and waits until it lets the run go on.
    pub(super) async fn report_replayed(&mut self) {
        let Self { executor, journal, queue, .. } = self;
        poll_fn(|cx| {
            let schedule = &executor.driver.schedule;
            journal.poll_replayed(cx, &|| {
                let steps = queue.iter().filter(|&&id| id != ROOT).take(MAX_STEPS_IN_POSITION);
                Position {
                    steps: steps.map(|&id| executor.machine.path(schedule, id)).collect(),
                    is_ending: schedule.is_ending(),
                    may_be_committed: schedule.may_be_committed(),
                }
            })
        })
        .await;
    }

    /// Turns a success into a failure if its value would make the journal too large ever to be replayed.
    pub(super) fn unless_too_large(&mut self, event: LiveEvent) -> LiveEvent {
        let Event::Succeeded { value, .. } = &event.event else { return event };
        let Err(refusal) = self.journal.check_room(value) else { return event };
        // The work has taken effect, so a write must be undone like one with an unknown outcome.
        let may_have_written = self.executor.driver.def(event.node).access() != Access::Read;
        let (error, _) = self.executor.driver.summarize_failure(event.node, refusal.into_step_error());
        self.executor.failure(event.node, error, may_have_written)
    }
}
