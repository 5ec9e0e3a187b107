//! Decides when a step's time runs out.
//!
//! A step usually has the earlier of its own limit and its container's. There are two exceptions. A write always has
//! some limit. The deadline does not cut off a commit that has been sent, or any step after it.

use std::time::Duration;

use super::driver::Driver;
use crate::moment::Moment;
use crate::plan::{Body, PlannedStep};
use crate::policy::Progress;
use crate::schedule::NodeId;

/// The timeout of a write that no limit applies to. It is also the least time given to a step that has no timeout and
/// that the deadline no longer bounds.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

impl<'p> Driver<'p> {
    /// Records the node's start and sets its time limit. Returns its step, and whether any time is left.
    #[inline(always)]
    pub fn start_clock(&mut self, id: NodeId) -> (&'p PlannedStep, bool) {
        let now = self.now();
        let nodes = self.schedule.nodes();
        let step = &self.plan.steps[nodes[id].spec()];
        let mut limit = nodes[nodes[id].parent()].data.limit.min(now.later_by(step.time_limit));
        if step.policy.access.is_write() || self.schedule.is_committed() {
            limit = self.limit_for_writes(id, limit);
        }
        let data = self.schedule.data_mut(id);
        data.started = now;
        data.limit = limit;
        (step, now < limit)
    }

    /// The limit of a write, or of any step past a commit. `usual` is the limit that another step would get.
    #[cold]
    fn limit_for_writes(&mut self, id: NodeId, usual: Moment) -> Moment {
        let now = self.now();
        let def = self.def(id);
        let own = now.after(def.time_limit());
        if self.schedule.is_committed() {
            let detail = self.schedule.data_mut(id).detail_mut();
            detail.began_past_commit = true;
            detail.limit_once_sent = None;
            let is_leaf = matches!(def.body, Body::Work(_));
            return if is_leaf {
                self.limit_without_deadline(id, own)
            } else {
                self.limit_around(id).min(own)
            };
        }
        if def.commit {
            self.schedule.data_mut(id).detail_mut().limit_once_sent =
                Some(self.limit_without_deadline(id, own));
        }
        // A flow expires after days, which is no limit for one call.
        let has_no_limit = def.timeout.is_none() && usual >= self.expiry(id);
        if has_no_limit { usual.min(now.after(Some(DEFAULT_TIMEOUT))) } else { usual }
    }

    /// The limit that a node inherits past a commit. Only a container that opened after the commit imposes one.
    pub(super) fn limit_around(&self, id: NodeId) -> Moment {
        let nodes = self.schedule.nodes();
        let parent = nodes[id].parent();
        if self.began_past_commit(parent) { nodes[parent].data.limit } else { Moment::NEVER }
    }

    pub(super) fn began_past_commit(&self, id: NodeId) -> bool {
        self.schedule.nodes()[id].data.detail.as_ref().is_some_and(|detail| detail.began_past_commit)
    }

    /// The limit of work that the deadline must not cut off: a commit that has been sent, and all that follows it.
    pub fn limit_without_deadline(&mut self, id: NodeId, own: Moment) -> Moment {
        let limit = self.limit_around(id).min(own);
        if limit != Moment::NEVER {
            return limit;
        }
        let least = self.now().after(Some(DEFAULT_TIMEOUT));
        let expiry = self.expiry(id);
        let nodes = self.schedule.nodes();
        let around = self.schedule.ancestors(nodes[id].parent()).map(|around| nodes[around].data.limit);
        match around.filter(|&limit| limit < expiry).min() {
            Some(deadline) => deadline.max(least),
            None if self.def(id).access().is_write() => least,
            None => Moment::NEVER,
        }
    }

    /// Gives a commit the rest of its own time if it has been sent when the deadline passes. Returns false for any
    /// other job.
    pub fn extend_commit(&mut self, id: NodeId) -> bool {
        let data = self.schedule.data_mut(id);
        let later = data.detail.as_mut().and_then(|detail| detail.limit_once_sent.take());
        let Some(later) = later.filter(|&later| later > data.limit) else { return false };
        if self.record().progress(id).is_none_or(Progress::withdraw) {
            return false;
        }
        self.schedule.data_mut(id).limit = later;
        self.jobs.extend(id, later);
        true
    }
}
