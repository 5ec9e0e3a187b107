//! The state of one instance of a step in one run.

use std::ops::Range;

use super::{Effect, Spec, SpecId};
use crate::status::{Outcome, UndoStatus};

/// An index into a run's nodes. A parent's children are contiguous, except for a loop's rounds.
pub(crate) type NodeId = usize;

/// A node index or count as it is stored. A run in flight is mostly its nodes, and this makes them a quarter smaller.
pub(crate) type Index32 = u32;

/// The node of the flow itself, which is its own parent.
pub(crate) const ROOT: NodeId = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Waiting,
    /// The node is ready, but may not start while a cancellation is pending.
    Held,
    Running,
    /// A container whose children exist and have not all ended.
    Open,
    /// A container whose value the driver is computing, or a loop that is between rounds.
    Closing,
    /// The node has failed, and its fallback is due or running.
    Recovering,
    Ended,
}

/// Why no more of a container's children may start. The first reason stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    Failure,
    Cancellation,
    Return,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rollback {
    NotStarted,
    InProgress,
    Done,
}

#[derive(Debug)]
pub(crate) struct Node<S> {
    /// The driver's own data. The schedule never looks at it.
    pub data: S,
    spec: Index32,
    parent: Index32,
    /// For a loop, this is the latest round alone. Each round links to the one before it.
    children: Range<Index32>,
    /// The child whose failure or return halted this container, or [`ROOT`] for none. An `Option` would make every new
    /// node slower to write.
    cause: Index32,
    pub outcome: Outcome,
    pub undo: Option<UndoStatus>,
    pub(super) effect: Effect,
    pub(super) phase: Phase,
    /// How many siblings must end before this node starts. In a rollback, how many must be rolled back before it is.
    ///
    /// A round waits for no sibling, and keeps its number here.
    pub(super) waiting_for: Index32,
    /// How many children were released and have not ended. In a rollback, how many are not yet rolled back.
    pub(super) active: Index32,
    /// How many children the concurrency limit has let through. For a flow, that is all of them.
    pub(super) released: Index32,
    /// How many of a fan-out's items have failed and gone to their fallback, for `max_failures`.
    ///
    /// A round is never a fan-out, and keeps its link to the round before it here.
    pub(super) recovered_children: Index32,
    /// A descendant has degraded.
    pub(super) degraded: bool,
    pub(super) halt: Option<Halt>,
    is_round: bool,
    /// If this node is a round, it must not be dropped.
    pub(super) is_pinned: bool,
    /// This node or a descendant has taken effect, or may have.
    pub(super) took_effect: bool,
    pub(super) rollback: Rollback,
    /// The parent's rollback is waiting for this node's.
    pub(super) parent_waits: bool,
    /// An undo failed inside this node or in a step after it, so the steps before it must not be undone.
    pub(super) blocked: bool,
}

impl<S> Node<S> {
    pub fn spec(&self) -> SpecId {
        self.spec as SpecId
    }

    pub fn parent(&self) -> NodeId {
        self.parent as NodeId
    }

    pub fn children(&self) -> Range<NodeId> {
        self.children.start as NodeId..self.children.end as NodeId
    }

    /// This is the only checked conversion to [`Index32`]: if the last child's index fits, so does every other index
    /// and count.
    pub(super) fn set_children(&mut self, children: Range<NodeId>) {
        let end = Index32::try_from(children.end).expect("no memory holds that many nodes");
        self.children = children.start as Index32..end;
    }

    /// The child whose failure made this container fail.
    pub fn cause(&self) -> Option<NodeId> {
        Some(self.cause as NodeId).filter(|&child| child != ROOT && !self.is_halted_by_return())
    }

    /// The child that ended this flow early.
    pub fn returned_by(&self) -> Option<NodeId> {
        Some(self.cause as NodeId).filter(|&child| child != ROOT && self.is_halted_by_return())
    }

    /// Whether this container, or a flow around it, has returned.
    pub fn is_halted_by_return(&self) -> bool {
        self.halt == Some(Halt::Return)
    }

    /// Whether the node started and has ended. A step that a return skipped has an outcome without having started.
    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    /// The node's number, from 0, if it is a round of a loop.
    pub fn round_number(&self) -> Option<u32> {
        self.is_round.then_some(self.waiting_for)
    }

    /// The latest round before this one that has not been dropped.
    pub fn earlier_round(&self) -> Option<NodeId> {
        Some(self.recovered_children as NodeId).filter(|&earlier| self.is_round && earlier != ROOT)
    }

    pub(super) fn make_round(&mut self, number: u32, earlier: Option<NodeId>) {
        self.is_round = true;
        self.waiting_for = number;
        self.recovered_children = earlier.unwrap_or(ROOT) as Index32;
    }

    pub(super) fn set_cause(&mut self, child: NodeId) {
        self.cause = child as Index32;
    }
}

impl<S: Default> Node<S> {
    #[inline(always)]
    pub(super) fn new(id: SpecId, spec: &Spec, parent: NodeId) -> Self {
        Self {
            data: S::default(),
            spec: id as Index32,
            parent: parent as Index32,
            children: 0..0,
            cause: ROOT as Index32,
            outcome: Outcome::NotStarted,
            undo: None,
            phase: Phase::Waiting,
            effect: spec.effect,
            waiting_for: spec.needs.len() as Index32,
            active: 0,
            released: 0,
            recovered_children: 0,
            degraded: false,
            halt: None,
            is_round: false,
            is_pinned: false,
            took_effect: false,
            rollback: Rollback::NotStarted,
            parent_waits: false,
            blocked: false,
        }
    }
}

/// Iterates over the node itself, its parent, and so on up to the root.
pub(crate) fn ancestors<S>(nodes: &[Node<S>], id: NodeId) -> impl Iterator<Item = NodeId> {
    std::iter::successors(Some(id), move |&id| (id != ROOT).then(|| nodes[id].parent()))
}

/// Iterates over a container's children in order. Unlike [`Node::children`], this has all the rounds that a loop has kept.
pub(crate) fn all_children<S>(nodes: &[Node<S>], id: NodeId) -> impl Iterator<Item = NodeId> + use<S> {
    let children = nodes[id].children();
    let before_latest = children.clone().next().and_then(|first| nodes[first].earlier_round());
    let earlier: Vec<_> =
        std::iter::successors(before_latest, |&round| nodes[round].earlier_round()).collect();
    earlier.into_iter().rev().chain(children)
}

/// A node's position among its siblings. For a round, that is its number.
pub(crate) fn position<S>(nodes: &[Node<S>], id: NodeId) -> usize {
    match nodes[id].round_number() {
        Some(number) => number as usize,
        None => id - nodes[nodes[id].parent()].children().start,
    }
}
