//! Works out again the time limits of containers that are open.
//!
//! A container has up to three limits of its own:
//!
//! | Limit | Bounds waits | Begins afresh |
//! |---|---|---|
//! | a flow's deadline | no | when a wait inside it ends, and after a restart |
//! | a step's timeout | yes | after a restart |
//! | a flow's `expires` | yes | only at an operator's retry |
//!
//! Work that is already running keeps the limit that it began with.

use std::time::Duration;

use super::driver::Driver;
use crate::error::{ErrorKind, StepError};
use crate::moment::Moment;
use crate::plan::{Body, NodeData};
use crate::schedule::{NodeId, ROOT};
use crate::status::Outcome;

/// A time limit that bounds waits, and so is not a deadline.
#[derive(Clone, Copy)]
pub(super) enum HardLimit {
    Timeout(NodeId, Duration),
    Expiry(NodeId, Duration),
    /// The time by which the run's caller wants it to end.
    Caller,
}

impl Driver<'_> {
    /// Begins afresh the deadlines of the flows around a wait that has just ended.
    pub fn restart_deadlines(&mut self, wait: NodeId) {
        let around: Vec<_> = self.schedule.ancestors(wait).skip(1).collect();
        for &id in around.iter().rev() {
            self.restart_deadline(id);
            if self.def(id).as_loop().is_some() {
                self.loop_state_mut(id).waited_at = Some(self.now());
            }
        }
    }

    /// Begins afresh the deadline and the timeout of every open container, since the time that has passed was lost to
    /// a restart or an outage of ours.
    pub fn restart_limits(&mut self) {
        self.restarted_at = self.now();
        for id in self.open_containers() {
            self.restart_deadline(id);
        }
    }

    /// Makes up for a wait that ended `at` in a round of this loop, and whose entries the journal has lost.
    ///
    /// Which containers opened after that wait, and so inherited its later deadline, is not known. So every open one gets it.
    pub fn restore_end_of_wait(&mut self, rounds: NodeId, at: Moment) {
        let clock = self.clock;
        for id in self.open_containers() {
            let NodeData { started, limit, .. } = self.schedule.nodes()[id].data;
            self.clock = Some(at.max(started));
            self.restart_deadline(id);
            let data = self.schedule.data_mut(id);
            data.limit = data.limit.max(limit);
        }
        self.clock = clock;
        let around =
            Vec::from_iter(self.schedule.ancestors(rounds).filter(|&id| self.def(id).as_loop().is_some()));
        for id in around {
            let state = self.loop_state_mut(id);
            state.waited_at = state.waited_at.max(Some(at));
        }
    }

    /// The containers that have not ended, each before those inside it.
    fn open_containers(&self) -> Vec<NodeId> {
        let nodes = self.schedule.nodes();
        // A loop has no children until its first round.
        let has_opened = |&id: &NodeId| !nodes[id].children().is_empty() || self.def(id).as_loop().is_some();
        let mut open = Vec::new();
        let mut unvisited = vec![ROOT];
        while let Some(id) = unvisited.pop() {
            if nodes[id].outcome == Outcome::NotStarted {
                open.push(id);
            }
            unvisited.extend(self.record().all_children(id).filter(has_opened));
            unvisited.extend(nodes[id].data.detail.as_ref().and_then(|detail| detail.handlers));
        }
        open
    }

    /// Works out a container's limit, with its deadline counted from now. Its parent's limit must be up to date.
    fn restart_deadline(&mut self, id: NodeId) {
        let def = self.def(id);
        if matches!(def.body, Body::Handlers) {
            return;
        }
        let deadline = self.now().max(self.retried_at).after(def.flow().and_then(|flow| flow.deadline));
        let nodes = self.schedule.nodes();
        let inherited = match id {
            ROOT => self.caller_limit,
            _ if self.began_past_commit(id) => self.limit_around(id),
            _ => nodes[nodes[id].parent()].data.limit,
        };
        let limit = inherited.min(deadline).min(self.timeout_at(id)).min(self.expires_at(id));
        self.schedule.data_mut(id).limit = limit;
    }

    pub(super) fn timeout_at(&self, id: NodeId) -> Moment {
        let started = self.schedule.nodes()[id].data.started;
        started.max(self.restarted_at).max(self.retried_at).after(self.def(id).timeout)
    }

    fn expires_at(&self, id: NodeId) -> Moment {
        self.schedule.nodes()[id].data.started.max(self.retried_at).after(self.def(id).expires())
    }

    /// When the first of the flows around a node expires.
    pub(super) fn expiry(&self, id: NodeId) -> Moment {
        self.schedule.ancestors(id).map(|around| self.expires_at(around)).min().unwrap_or(Moment::NEVER)
    }

    /// The first limit to pass of those that bound a wait. Past a commit, only what began after it still counts.
    pub(super) fn hard_limit(&self, wait: NodeId) -> (Moment, HardLimit) {
        let is_committed = self.schedule.is_committed();
        let mut first = (if is_committed { Moment::NEVER } else { self.caller_limit }, HardLimit::Caller);
        for id in self.schedule.ancestors(wait) {
            if is_committed && id != wait && !self.began_past_commit(id) {
                break;
            }
            let def = self.def(id);
            if let Some(timeout) = def.timeout
                && self.timeout_at(id) < first.0
            {
                first = (self.timeout_at(id), HardLimit::Timeout(id, timeout));
            }
            if let Some(expires) = def.expires()
                && self.expires_at(id) < first.0
            {
                first = (self.expires_at(id), HardLimit::Expiry(id, expires));
            }
        }
        first
    }

    /// Fails a flow that is closing after it expired, if its steps absorbed their timeouts. Otherwise a fallback that
    /// was meant for a wait's own timeout would decide the output.
    #[cold]
    pub(super) fn check_not_expired(&mut self, id: NodeId, expires: Duration) -> Result<(), StepError> {
        let now = self.now();
        let expires_at = self.expires_at(id);
        let nodes = self.schedule.nodes();
        let was_cut_short = |child: NodeId| {
            nodes[child].outcome == Outcome::Degraded && self.record().ended(child) >= expires_at
        };
        let applies = !self.schedule.is_committed() || self.began_past_commit(id);
        if applies && now >= expires_at && nodes[id].children().any(was_cut_short) {
            return Err(StepError::of_kind(ErrorKind::Timeout, self.record().expiry_message(id, expires)));
        }
        Ok(())
    }
}
