//! Rollback: undoes effects in reverse dependency order.
//!
//! A rollback visits every child of a container, whether or not it ran, because the order passes through steps that
//! have nothing to undo. A node that degrades is rolled back alone, and may be visited again by its parent's rollback.
//! The parent then takes the first result, by way of `parent_waits`.
//!
//! A loop's rounds are rolled back one at a time, last first.

use super::node::Rollback;
use super::{Command, Index32, NodeId, Schedule, Shape, WorkItem};
use crate::status::UndoStatus;

impl<S: Default> Schedule<'_, S> {
    /// Reports that a node's undo has ended.
    pub fn undone(&mut self, id: NodeId, succeeded: bool) {
        self.outstanding -= 1;
        self.undo_failed |= !succeeded;
        let node = &mut self.nodes[id];
        node.undo = Some(if succeeded { UndoStatus::Done } else { UndoStatus::Failed });
        node.blocked |= !succeeded;
        self.rolled_back(id);
    }

    pub(super) fn roll_back(&mut self, id: NodeId) -> Option<Command> {
        let shape = &self.spec(id).shape;
        let node = &mut self.nodes[id];
        match (node.rollback, shape) {
            (Rollback::InProgress, _) => {}
            (Rollback::Done, _) => self.rolled_back(id),
            _ if !node.took_effect => self.rolled_back(id),
            (_, Shape::Leaf) if node.blocked => {
                node.undo = Some(UndoStatus::Owed);
                self.rolled_back(id);
            }
            (_, Shape::Leaf) => {
                node.rollback = Rollback::InProgress;
                self.outstanding += 1;
                return Some(Command::Undo(id));
            }
            (_, Shape::Loop { .. }) => {
                node.rollback = Rollback::InProgress;
                let blocked = node.blocked;
                self.roll_back_round(id, self.latest_round(id), blocked);
            }
            _ => self.roll_back_children(id),
        }
        None
    }

    fn roll_back_children(&mut self, id: NodeId) {
        let concurrency_limit = match self.spec(id).shape {
            Shape::FanOut { concurrency, .. } => concurrency,
            _ => usize::MAX,
        };
        let node = &mut self.nodes[id];
        let children = node.children();
        let blocked = node.blocked;
        node.rollback = Rollback::InProgress;
        node.active = children.len() as Index32;
        node.released = children.len().min(concurrency_limit) as Index32;
        for (rank, child) in children.rev().enumerate() {
            let waiting_for = self.spec(child).dependents.len();
            self.nodes[child].blocked |= blocked;
            self.nodes[child].waiting_for = waiting_for as Index32;
            if waiting_for == 0 && rank < concurrency_limit {
                self.queue_rollback(child);
            }
        }
    }

    /// Goes on with a loop's rollback at this round. With no round left, the loop is rolled back.
    ///
    /// `blocked` comes from the round after it, and not from the loop. A loop that degraded is rolled back for its own
    /// sake, and an undo that fails outside it meanwhile does not stop that.
    fn roll_back_round(&mut self, id: NodeId, round: Option<NodeId>, blocked: bool) {
        let Some(round) = round else { return self.rolled_back(id) };
        self.nodes[round].blocked |= blocked;
        self.queue_rollback(round);
    }

    fn queue_rollback(&mut self, id: NodeId) {
        self.nodes[id].parent_waits = true;
        self.queue.push(WorkItem::RollBack, id);
    }

    /// Marks a node as rolled back. If its parent's rollback waits for it, that moves on to the node's dependencies and
    /// to the next item of a fan-out, or to the round before it.
    fn rolled_back(&mut self, id: NodeId) {
        let node = &mut self.nodes[id];
        node.rollback = Rollback::Done;
        if !std::mem::take(&mut node.parent_waits) {
            return;
        }
        let parent = node.parent();
        let blocked = node.blocked;
        if node.round_number().is_some() {
            let earlier = node.earlier_round();
            self.nodes[parent].blocked |= blocked;
            return self.roll_back_round(parent, earlier, blocked);
        }
        let siblings = self.nodes[parent].children();
        for position in &self.spec(id).needs {
            let earlier = siblings.start + position;
            self.nodes[earlier].blocked |= blocked;
            self.nodes[earlier].waiting_for -= 1;
            if self.nodes[earlier].waiting_for == 0 {
                self.queue_rollback(earlier);
            }
        }
        if (self.nodes[parent].released as usize) < siblings.len() {
            self.nodes[parent].released += 1;
            self.queue_rollback(siblings.end - self.nodes[parent].released as usize);
        }
        self.nodes[parent].blocked |= blocked;
        self.nodes[parent].active -= 1;
        if self.nodes[parent].active == 0 {
            self.rolled_back(parent);
        }
    }
}
