//! Tells the store where a local run stands once its journal is replayed.

use std::future::poll_fn;

use super::LocalLoop;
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
}
