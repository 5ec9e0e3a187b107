//! One step of one run.

use std::ops::Range;

use super::{Effect, Spec, SpecId};
use crate::report::{Outcome, UndoStatus};

/// An index into a run's nodes. A parent's children are contiguous.
pub(crate) type NodeId = usize;

/// The flow itself. It is its own parent.
pub(crate) const ROOT: NodeId = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Waiting,
    Running,
    /// A container whose children exist and have not all ended.
    Open,
    Closing,
    Recovering,
    Ended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unwinding {
    Idle,
    Busy,
    Done,
}

#[derive(Debug)]
pub(crate) struct Node<S> {
    /// The driver's own data. The schedule never looks at it.
    pub slot: S,
    pub spec: SpecId,
    pub parent: NodeId,
    pub children: Range<NodeId>,
    /// [`ROOT`] if there is none. An `Option` here makes every new node slower to write.
    pub(super) cause: NodeId,
    pub outcome: Outcome,
    pub undo: Option<UndoStatus>,
    pub(super) effect: Effect,
    pub(super) phase: Phase,
    /// Siblings still to end before this one starts or, in a rollback, is undone.
    pub(super) waiting: usize,
    /// Children under way or, in a rollback, not yet dealt with.
    pub(super) active: usize,
    /// How many children its concurrency has let through: for a flow, all of them.
    pub(super) released: usize,
    /// How many children were given to their fallback.
    pub(super) tolerated: usize,
    /// Something inside degraded.
    pub(super) degraded: bool,
    /// No more of its children start.
    pub(super) halted: bool,
    /// It, or something inside it, has or may have taken effect.
    pub(super) took_effect: bool,
    pub(super) unwinding: Unwinding,
    /// Its parent's rollback waits to hear from it.
    pub(super) awaited: bool,
    /// An undo failed in it or after it, so the steps before it must stay as they are.
    pub(super) blocked: bool,
}

impl<S: Default> Node<S> {
    /// The child whose failure made this container fail.
    pub fn cause(&self) -> Option<NodeId> {
        Some(self.cause).filter(|&child| child != ROOT)
    }

    #[inline(always)]
    pub(super) fn new(id: SpecId, spec: &Spec, parent: NodeId) -> Self {
        Self {
            slot: S::default(),
            spec: id,
            parent,
            children: 0..0,
            cause: ROOT,
            outcome: Outcome::NotStarted,
            undo: None,
            phase: Phase::Waiting,
            effect: spec.effect,
            waiting: spec.needs.len(),
            active: 0,
            released: 0,
            tolerated: 0,
            degraded: false,
            halted: false,
            took_effect: false,
            unwinding: Unwinding::Idle,
            awaited: false,
            blocked: false,
        }
    }
}

/// It, its parent, and so on up to the run itself.
pub(crate) fn lineage<S>(nodes: &[Node<S>], id: NodeId) -> impl Iterator<Item = NodeId> {
    std::iter::successors(Some(id), move |&id| (id != ROOT).then(|| nodes[id].parent))
}
