//! The shape of a flow: all that the schedule knows about it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// An index into a flow's specs. One spec may run many times, once for each item of a fan-out or round of a loop.
pub(crate) type SpecId = usize;

/// One step as it was declared. Spec 0 is the flow itself.
#[derive(Debug, Clone)]
pub(crate) struct Spec {
    pub shape: Shape,
    /// The siblings that must end first, by their position among the parent's children.
    pub needs: Vec<usize>,
    /// The reverse of `needs`.
    pub dependents: Vec<usize>,
    /// The step is optional or has a fallback.
    pub can_degrade: bool,
    pub effect: Effect,
    /// The step is a commit, and its fallback can write. That fallback is then a commit too.
    pub fallback_commits: bool,
}

/// Whether a step has children, and which. This is a stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Shape {
    /// A step that does work of its own.
    Leaf,
    /// The whole flow, or a nested one.
    Flow { steps: Range<SpecId>, handlers: Option<SpecId> },
    /// A flow's `on_failure` steps.
    Handlers { steps: Range<SpecId> },
    /// A step that runs `item` once for each element of a list.
    FanOut { item: SpecId, concurrency: usize, max_failures: usize },
    /// A step that runs `round` again and again, one round at a time.
    Loop {
        round: SpecId,
        /// An ended round that is not needed for anything is dropped when the next one opens.
        keeps_last: bool,
        /// The loop runs beside its flow's real work until that returns, so its degrading does not degrade the flow.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_background: bool,
    },
}

/// What follows from a step's work, apart from its value. This is a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Effect {
    None,
    Undoable,
    Commit,
    /// A write that is left to end once it is in flight, though it has no undo.
    Uninterruptible,
    /// The step's success ends its flow.
    Return,
}

impl Effect {
    /// Whether the step's success bears on a rollback.
    pub fn is_undoable_or_commit(self) -> bool {
        matches!(self, Self::Undoable | Self::Commit)
    }
}

/// Fills in `dependents` for one parent's children.
pub(crate) fn link_dependents(siblings: &mut [Spec]) {
    for position in 0..siblings.len() {
        for need in siblings[position].needs.clone() {
            siblings[need].dependents.push(position);
        }
    }
}
