//! Finds the chain of steps that a run waited for: making any other step faster would not have helped.

use crate::plan::Record;
use crate::schedule::{NodeId, ROOT, Shape};
use crate::status::Outcome;

pub(super) fn critical_path(record: Record<'_>) -> Vec<String> {
    let mut path = Vec::new();
    if !record.nodes.is_empty() {
        trace_back(record, ROOT, &mut path);
    }
    path.reverse();
    path
}

/// Pushes the critical steps inside `container`, last first. It begins at the child that failed, returned or ended
/// last, and follows the dependency that ended last. A loop stands for all its rounds.
fn trace_back(record: Record<'_>, container: NodeId, path: &mut Vec<String>) {
    let siblings = record.nodes[container].children();
    let mut next = decisive_child(record, container);
    while let Some(id) = next {
        let node = &record.nodes[id];
        if !node.children().is_empty() && !matches!(record.shape(id), Shape::Loop { .. }) {
            trace_back(record, id, path);
        } else if node.outcome != Outcome::Skipped {
            path.push(record.path(id));
        }
        let needs = &record.plan.specs[node.spec()].needs;
        next = last_to_end(record, needs.iter().map(|position| siblings.start + position));
    }
}

/// The child that failed, returned or ended last.
pub(super) fn decisive_child(record: Record<'_>, container: NodeId) -> Option<NodeId> {
    let node = &record.nodes[container];
    node.cause().or(node.returned_by()).or_else(|| last_to_end(record, node.children()))
}

fn last_to_end(record: Record<'_>, ids: impl Iterator<Item = NodeId>) -> Option<NodeId> {
    ids.filter(|&id| record.nodes[id].has_ended()).max_by_key(|&id| record.ended(id))
}
