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
use super::jobs::Job;
use crate::error::{ErrorKind, StepError};
use crate::moment::Moment;
use crate::plan::{Body, NodeData};
use crate::schedule::{NodeId, ROOT};
use crate::status::Outcome;

/// A wait that is due sooner than this takes no time. A journal rounds its times, so zero would not do.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

/// A time limit that bounds waits, and so is not a deadline.
#[derive(Clone, Copy)]
pub(super) enum HardLimit {
    Timeout(NodeId, Duration),
    Expiry(NodeId, Duration),
    /// The time by which the run's caller wants it to end.
    Caller,
}

/// Whether `expires` is among the limits of a wait. It ends at the point of no return.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expiry {
    Counts,
    HasEnded,
}

impl Driver<'_> {
    /// Begins afresh the deadlines of the flows around a wait that has just ended.
    ///
    /// A wait that was due as it began does not do so again and again for the flows around a loop, since nothing
    /// would bound a loop of such waits.
    pub fn restart_deadlines(&mut self, wait: NodeId) {
        let mut around: Vec<_> = self.schedule.ancestors(wait).skip(1).collect();
        let spinning_loop =
            around.iter().position(|&id| self.has_waited_before(id)).filter(|_| self.is_instant(wait));
        around.truncate(spinning_loop.unwrap_or(around.len()));
        for &id in around.iter().rev() {
            self.restart_deadline(id);
            if self.def(id).as_loop().is_some() && spinning_loop.is_none() {
                self.loop_state_mut(id).waited_at = Some(self.now());
            }
        }
    }

    /// Whether the node is a loop past its first round, in which a wait has begun the deadlines afresh.
    fn has_waited_before(&self, id: NodeId) -> bool {
        self.record().loop_state(id).is_some_and(|state| state.waited_at.is_some())
            && self.schedule.next_round(id) > 1
    }

    fn is_instant(&self, wait: NodeId) -> bool {
        let started = self.schedule.nodes()[wait].data.started;
        self.begun_wait(wait).is_some_and(|begun| begun.due.since(started) < SHORTEST_WAIT)
    }

    /// Call this when a step has its outcome or is about to fall back. A reminder that was in flight may have kept a
    /// step open long after its wait ended, so the deadlines begin afresh once more.
    #[inline]
    pub fn restart_deadlines_after_reminders(&mut self, id: NodeId) {
        if !self.plan.has_waits || !self.def(id).has_reminders || self.record().is_recovered(id) {
            return;
        }
        let nodes = self.schedule.nodes();
        let has_waited = |&child: &NodeId| {
            self.begun_wait(child).is_some()
                && matches!(nodes[child].outcome, Outcome::Succeeded | Outcome::Failed)
        };
        if let Some(wait) = nodes[id].children().find(has_waited) {
            self.restart_deadlines(wait);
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
        let def = self.def(id);
        let restarted_at = if matches!(def.body, Body::Wait(_)) { Moment::START } else { self.restarted_at };
        self.schedule.nodes()[id].data.started.max(restarted_at).max(self.retried_at).after(def.timeout)
    }

    fn expires_at(&self, id: NodeId) -> Moment {
        if self.retried_at > self.schedule.nodes()[id].data.started {
            return self.retried_at.after(self.def(id).expires());
        }
        self.record().expires_at(id)
    }

    /// When the first of the flows around a node expires.
    pub fn expiry(&self, id: NodeId) -> Moment {
        self.schedule.ancestors(id).map(|around| self.expires_at(around)).min().unwrap_or(Moment::NEVER)
    }

    /// Like [`expiry`](Self::expiry), for a wait that has just begun. Past a commit, only a flow that began after it counts.
    pub fn expiry_of_wait(&self, wait: NodeId) -> Moment {
        let is_committed = self.began_past_commit(wait);
        let around =
            self.schedule.ancestors(wait).take_while(|&id| !is_committed || self.began_past_commit(id));
        around.map(|id| self.expires_at(id)).min().unwrap_or(Moment::NEVER)
    }

    /// The first limit to pass of those that bound a wait. Past a commit, only what began after it still counts.
    pub(super) fn hard_limit(&self, wait: NodeId, expiry: Expiry) -> (Moment, HardLimit) {
        let is_committed = self.began_past_commit(wait);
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
                && expiry == Expiry::Counts
                && self.expires_at(id) < first.0
            {
                first = (self.expires_at(id), HardLimit::Expiry(id, expires));
            }
        }
        first
    }

    /// Makes the job for a failed node's fallback, which declines the failure if a flow around the node has expired.
    pub fn fallback_job_unless_expired(&mut self, id: NodeId) -> Option<Result<Job, StepError>> {
        let expiry = self.expiry(self.schedule.nodes()[id].parent());
        let has_expired = expiry != Moment::NEVER
            && self.now() >= expiry
            && !self.schedule.is_committed()
            && !self.schedule.is_in_handlers(id);
        if has_expired && self.def(id).fallback.is_some() {
            return self.record().root_cause(id).map(|(_, error)| Err(error.clone()));
        }
        self.fallback_job(id)
    }

    /// Fails a flow that is closing, if one of its steps outlasted its expiry. That step may be optional, or a wait
    /// whose signal was taken late.
    #[cold]
    pub(super) fn check_not_expired(&self, id: NodeId, expires: Duration) -> Result<(), StepError> {
        let expires_at = self.expires_at(id);
        let outlasted = |child: NodeId| self.record().ended(child) >= expires_at;
        let applies = !self.schedule.is_committed() || self.began_past_commit(id);
        if applies && self.schedule.nodes()[id].children().any(outlasted) {
            return Err(StepError::of_kind(ErrorKind::Timeout, self.record().expiry_message(id, expires)));
        }
        Ok(())
    }
}
