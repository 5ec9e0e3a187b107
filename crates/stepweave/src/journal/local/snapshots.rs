//! Shows a live run to those who ask its store.

use super::LocalLoop;
use crate::journal::executor::InFlightElsewhere;

impl LocalLoop<'_, '_> {
    pub(super) fn show_if_asked(&mut self) {
        if self.journal.is_asked_to_show() {
            self.loops_shown = Some(self.executor.driver.schedule.open_loops().collect());
            self.journal.show(self.executor.snapshot(InFlightElsewhere::None));
        }
    }

    /// A cancellation is decided on what the run has shown, so a run that nobody has looked at need not keep its store told.
    pub(super) fn pass_on_whether_cancel_is_heeded(&mut self) {
        let Some(loops) = &self.loops_shown else { return };
        let schedule = &self.executor.driver.schedule;
        let is_heeded = if schedule.is_committed() {
            self.executor.machine.has_sleepers() || loops.iter().any(|&id| schedule.is_open_loop(id))
        } else {
            // A commit that is under way may yet make the cancellation too late.
            !schedule.may_be_committed()
        };
        self.journal.set_heeds_cancel(is_heeded);
    }
}
