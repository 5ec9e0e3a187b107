//! Steps that end their flow early.

use super::{Plan, PlannedStep, Record, StepDef};
use crate::schedule::{NodeId, Shape, SpecId};
use crate::status::Outcome;

/// Where a flow's output comes from when a step ends the flow early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Return {
    /// The step's value is the output.
    WithValue,
    /// The flow's usual output is read, and copes with the steps that were skipped.
    WithUsualOutput,
}

impl StepDef {
    pub(super) fn problem_of_return(&self) -> Option<&'static str> {
        if self.access().is_write() {
            Some("a step that returns changes nothing, so it cannot write, have an undo or be a commit")
        } else if self.optional || self.fallback.is_some() {
            Some("a step that returns cannot be optional or have a fallback")
        } else {
            None
        }
    }
}

impl Plan {
    /// A step and all the steps inside it, apart from `on_failure` steps.
    pub fn subtree(&self, id: SpecId) -> impl Iterator<Item = &PlannedStep> {
        let mut unvisited = vec![id];
        std::iter::from_fn(move || {
            let id = unvisited.pop()?;
            match &self.specs[id].shape {
                Shape::Flow { steps, .. } | Shape::Handlers { steps } => {
                    unvisited.extend(steps.clone().rev())
                }
                &Shape::FanOut { item: inner, .. } | &Shape::Loop { round: inner, .. } => {
                    unvisited.push(inner)
                }
                Shape::Leaf => {}
            }
            Some(&self.steps[id])
        })
    }

    /// Names a write that is neither before nor after a step that returns, if there is one. Timing alone would decide
    /// whether that write happens. A nested flow's own returns were checked when it was built.
    pub(super) fn write_beside_return(&self) -> Option<String> {
        let Shape::Flow { steps, .. } = &self.specs[0].shape else { return None };
        let mut returns = steps.clone().filter(|&id| self.steps[id].def.returns.is_some()).peekable();
        returns.peek()?;
        let is_write = |step: &&PlannedStep| step.def.access().is_write() && !step.in_background;
        let writes: Vec<_> = steps.clone().map(|id| self.subtree(id).find(is_write)).collect();
        if writes.iter().all(Option::is_none) {
            return None;
        }
        let specs = &self.specs[steps.clone()];
        returns.find_map(|id| {
            // A step's needs have earlier positions, so one pass in each direction finds all that is ordered.
            let position = id - steps.start;
            let mut is_ordered = vec![false; specs.len()];
            is_ordered[position] = true;
            for later in position + 1..specs.len() {
                is_ordered[later] = specs[later].needs.iter().any(|&need| is_ordered[need]);
            }
            for earlier in (0..position).rev() {
                let mut dependents = specs[earlier].dependents.iter();
                is_ordered[earlier] = dependents.any(|&other| other <= position && is_ordered[other]);
            }
            let write = writes.iter().zip(is_ordered).find_map(|(write, is_ordered)| write.filter(|_| !is_ordered))?;
            Some(format!(
                "step `{}` writes, and is neither before nor after `{}`, which returns: order the two with `after`",
                write.label, self.steps[id].label
            ))
        })
    }
}

impl Record<'_> {
    /// Whether the node was skipped in a flow that returned. It then has no value, whatever its handle's type says.
    pub fn is_skipped_by_return(self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        node.outcome == Outcome::Skipped && self.nodes[node.parent()].is_halted_by_return()
    }
}
