//! Questions about a run that is under way or stuck. None of them changes anything.

use super::node::{Halt, Phase, Rollback};
use super::{Effect, Node, NodeId, ROOT, Schedule, Shape};
use crate::status::Outcome;

impl<S> Node<S> {
    /// Whether the node has started and has not ended.
    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Open | Phase::Closing | Phase::Recovering)
    }

    /// Whether the node has failed, and its fallback is due or running.
    pub fn is_recovering(&self) -> bool {
        self.phase == Phase::Recovering
    }

    /// Whether the node's undo is due or running or, for a container, that of a step inside it.
    pub fn is_being_undone(&self) -> bool {
        self.rollback == Rollback::InProgress
    }

    pub fn is_rolled_back(&self) -> bool {
        self.rollback == Rollback::Done
    }

    /// Whether the node or a step inside it has taken effect, or may have.
    pub fn took_effect(&self) -> bool {
        self.took_effect
    }

    pub fn effect(&self) -> Effect {
        self.effect
    }
}

impl<S: Default> Schedule<'_, S> {
    /// Whether the run has failed or was cancelled before its point of no return.
    pub fn is_rolling_back(&self) -> bool {
        let root = &self.nodes[ROOT];
        let has_failed = matches!(root.halt, Some(Halt::Failure | Halt::Cancellation))
            || matches!(root.outcome, Outcome::Failed | Outcome::Cancelled);
        has_failed && !self.committed
    }

    /// Whether a cancellation is stopping the run, or is waiting for a commit or for a loop's round to end.
    pub fn is_cancelling(&self) -> bool {
        let is_open = |&id: &NodeId| self.is_open_loop(id);
        self.cancel_pending
            || self.nodes[ROOT].halt == Some(Halt::Cancellation)
            || self.rare.as_ref().is_some_and(|rare| rare.cancelled_loops.iter().any(is_open))
    }

    /// Whether the node is a loop that is under way, but for reminders and those among `on_failure` steps.
    pub fn is_open_loop(&self, id: NodeId) -> bool {
        matches!(self.nodes[id].phase, Phase::Open | Phase::Closing)
            && matches!(self.shape(id), Shape::Loop { is_background: false, .. })
            && !self.is_in_handlers(id)
    }

    /// Whether a retry of this stuck run would run the node again.
    pub fn is_redone(&self, id: NodeId) -> bool {
        let has_failed = |id: NodeId| matches!(self.nodes[id].outcome, Outcome::Failed | Outcome::Cancelled);
        self.committed && self.ancestors(id).all(has_failed)
    }
}
