//! Entries name a step by its path, such as `orders/3/charge`, and the schedule names it by its node.

use std::fmt::Write;

use super::Machine;
use crate::schedule::{NodeId, ROOT, Schedule, Shape, position};

impl Machine<'_> {
    /// The node that has this path, if the run has come to it.
    pub fn find<S: Default>(&mut self, schedule: &Schedule<'_, S>, path: &str) -> Option<NodeId> {
        self.index_started_nodes(schedule);
        if path.is_empty() { Some(ROOT) } else { self.by_path.get(path).copied() }
    }

    fn index_started_nodes<S: Default>(&mut self, schedule: &Schedule<'_, S>) {
        for id in std::mem::take(&mut self.unindexed) {
            self.by_path.insert(self.path(schedule, id), id);
        }
    }

    /// Removes all that is known of nodes which are about to be freed, since other steps will get their ids.
    pub(super) fn forget_nodes<S: Default>(&mut self, schedule: &Schedule<'_, S>, nodes: &[NodeId]) {
        if !nodes.is_empty() {
            self.index_started_nodes(schedule);
        }
        for &id in nodes {
            self.by_path.remove(&self.path(schedule, id));
            self.still_running.remove(&id);
        }
    }

    /// A node's path is its parent's, followed by an item's or a round's number, or by what its label adds to its parent's.
    pub fn path<S: Default>(&self, schedule: &Schedule<'_, S>, id: NodeId) -> String {
        if id == ROOT {
            return String::new();
        }
        let nodes = schedule.nodes();
        let parent = nodes[id].parent();
        let mut path = self.path(schedule, parent);
        if matches!(schedule.shape(parent), Shape::FanOut { .. } | Shape::Loop { .. }) {
            write!(path, "/{}", position(nodes, id)).expect("a string takes any text");
        } else {
            let parent_label = self.steps.label(nodes[parent].spec());
            path.push_str(&self.steps.label(nodes[id].spec())[parent_label.len()..]);
        }
        path
    }
}
