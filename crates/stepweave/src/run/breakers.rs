//! Tells breakers of [direct first attempts](crate::policy::FirstAttempt) that succeed or are stopped.
//!
//! The driver has the step's policy at hand and reads the clock anyway, so the attempt need hold neither.

use super::driver::Driver;
use crate::error::StepError;
use crate::moment::Moment;
use crate::policy::{CallOutcome, CallTiming};
use crate::schedule::NodeId;

impl Driver<'_> {
    /// Call this when a node's work has succeeded.
    #[inline(always)]
    pub(super) fn report_success_to_breaker(&mut self, id: NodeId) {
        if self.awaits_report(id) {
            let now = self.now();
            self.report_to_breaker(id, CallOutcome::Success, now);
        }
    }

    /// Call this when a node's work has failed with no handover to its policy, as it does if its destructor panics.
    pub(super) fn report_failure_to_breaker(&mut self, id: NodeId, error: &StepError) {
        if self.awaits_report(id) {
            let now = self.now();
            self.report_to_breaker(id, CallOutcome::of(Some(error)), now);
        }
    }

    /// Call this when a node's job has been stopped.
    pub(super) fn report_stop_to_breaker(&mut self, id: NodeId) {
        if self.awaits_report(id) {
            let (cx, now) = (&self.record().context(id), self.run.now());
            let timing = CallTiming { cx, began: self.schedule.nodes()[id].data.started, own_limit: None };
            self.report_to_breaker(id, timing.outcome_if_stopped(now), now);
        }
    }

    #[inline(always)]
    fn awaits_report(&self, id: NodeId) -> bool {
        self.schedule.nodes()[id].data.breaker_epoch.is_some()
    }

    #[inline(never)]
    fn report_to_breaker(&mut self, id: NodeId, outcome: CallOutcome, now: Moment) {
        if let Some(epoch) = self.schedule.data_mut(id).breaker_epoch.take()
            && let Some(breaker) = &self.plan.steps[self.schedule.nodes()[id].spec()].policy.breaker
            && let Some(now) = now.instant(self.run.origin)
        {
            breaker.report(epoch, outcome, now);
        }
    }
}
