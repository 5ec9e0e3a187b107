//! Loops: opens one round at a time, and drops the rounds that nothing needs.
//!
//! A loop that keeps only its last value drops each round as it opens the next, and reuses the round's nodes. A journal
//! may then lose that round's entries, so the schedule must come to the same state whether or not it is told of a
//! dropped round. A round is therefore kept if it has something to undo, or if it is *pinned*, because it changed state
//! outside itself:
//!
//! - it was the loop's first round to take effect, or its first to degrade;
//! - it has a commit that ended before any had succeeded;
//! - a step in it was rolled back alone;
//! - a flow in it failed, and has `on_failure` steps to run.

use super::node::Phase;
use super::{Index32, Node, NodeId, ROOT, Schedule, Shape, all_children};

/// Blocks of nodes that dropped rounds have given up.
///
/// Inside a loop that drops rounds, every block's length is a power of two. So fan-outs of many lengths reuse a few blocks.
#[derive(Debug, Default)]
pub(super) struct FreeBlocks {
    /// The first node of each block, by the logarithm of the block's length.
    by_size: Vec<Vec<Index32>>,
}

impl FreeBlocks {
    fn that_fit(&mut self, length: usize) -> &mut Vec<Index32> {
        let size = length.next_power_of_two().ilog2() as usize;
        if self.by_size.len() <= size {
            self.by_size.resize_with(size + 1, Vec::new);
        }
        &mut self.by_size[size]
    }
}

impl<S: Default> Schedule<'_, S> {
    /// Answers a loop's `Close` by opening another round. `dropped` is its [`nodes_to_drop`](Self::nodes_to_drop), or empty.
    ///
    /// `number` is the [next one](Self::next_round), or a later one if a journal has lost the rounds in between.
    pub fn open_round(&mut self, id: NodeId, number: u32, dropped: &[NodeId]) -> NodeId {
        let &Shape::Loop { round: spec, keeps_last, .. } = self.shape(id) else {
            unreachable!("only a loop has rounds")
        };
        if keeps_last {
            self.rare.get_or_insert_default();
        }
        let mut earlier = self.latest_round(id);
        if let Some(&round) = dropped.first() {
            earlier = self.nodes[round].earlier_round();
            self.free(dropped);
        }
        let round = self.add_nodes(id, std::iter::once(spec));
        self.nodes[round].make_round(number, earlier);
        let inherited = self.inherited_halt(id);
        let node = &mut self.nodes[id];
        node.set_children(round..round + 1);
        node.released = 1;
        node.phase = Phase::Open;
        node.halt = inherited;
        self.release(round, id);
        round
    }

    pub fn latest_round(&self, id: NodeId) -> Option<NodeId> {
        self.nodes[id].children().next()
    }

    /// The number of the round that this loop would open next.
    pub fn next_round(&self, id: NodeId) -> u32 {
        let latest = self.latest_round(id).and_then(|round| self.nodes[round].round_number());
        latest.map_or(0, |number| number.saturating_add(1))
    }

    /// The nodes that this loop's next round can drop: its latest round first, and then all that is in it.
    pub fn nodes_to_drop(&self, id: NodeId) -> Vec<NodeId> {
        let is_droppable = |&round: &NodeId| {
            let round = &self.nodes[round];
            self.drops_rounds(id) && !round.is_pinned && (!round.took_effect || self.commit_succeeded)
        };
        // An operator's retry must know which `on_failure` steps were sent.
        let latest = self.latest_round(id).filter(|_| !self.is_in_handlers(id));
        let mut dropped = Vec::from_iter(latest.filter(is_droppable));
        let mut next = 0;
        while let Some(&node) = dropped.get(next) {
            dropped.extend(all_children(&self.nodes, node));
            next += 1;
        }
        dropped
    }

    /// The loops that are under way, but for reminders and those among `on_failure` steps.
    pub fn open_loops(&self) -> impl Iterator<Item = NodeId> {
        (0..self.nodes.len()).filter(|&id| self.is_open_loop(id))
    }

    pub(super) fn note_cancelled_loops(&mut self) {
        for id in Vec::from_iter(self.open_loops()) {
            self.rare.get_or_insert_default().cancelled_loops.insert(id);
        }
    }

    /// Whether this loop was under way when the run was cancelled past its point of no return.
    pub fn is_cancelled_loop(&self, id: NodeId) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.cancelled_loops.contains(&id))
    }

    /// Keeps every round around this node from being dropped.
    pub(super) fn pin(&mut self, mut id: NodeId) {
        while id != ROOT {
            self.nodes[id].is_pinned = true;
            id = self.nodes[id].parent();
        }
    }

    /// Makes contiguous nodes of these specs under `parent`, and returns the first.
    #[inline(always)]
    pub(super) fn add_nodes(
        &mut self,
        parent: NodeId,
        specs: impl ExactSizeIterator<Item = usize>,
    ) -> NodeId {
        let all_specs = self.specs;
        let nodes = specs.map(|spec| Node::new(spec, &all_specs[spec], parent));
        if self.rare.is_some()
            && let Some(first) = self.reusable_block(parent, nodes.len())
        {
            for (id, node) in (first..).zip(nodes) {
                self.nodes[id] = node;
            }
            return first;
        }
        let first = self.nodes.len();
        self.nodes.extend(nodes);
        first
    }

    /// Finds room for the children of `parent`, if they may be freed later.
    #[cold]
    fn reusable_block(&mut self, parent: NodeId, length: usize) -> Option<NodeId> {
        if length == 0 || !self.ancestors(parent).any(|id| self.drops_rounds(id)) {
            return None;
        }
        if let Some(first) = self.rare.as_mut()?.free.that_fit(length).pop() {
            return Some(first as NodeId);
        }
        let first = self.nodes.len();
        let root = &self.specs[0];
        self.nodes.resize_with(first + length.next_power_of_two(), || Node::new(0, root, ROOT));
        Some(first)
    }

    /// A free node is left as a flow that never started and is nobody's child, so that a scan of all nodes can ignore it.
    fn free(&mut self, dropped: &[NodeId]) {
        let free = &mut self.rare.get_or_insert_default().free;
        for &id in dropped {
            let node = &self.nodes[id];
            if node.round_number().is_some() {
                free.that_fit(1).push(id as Index32);
            }
            let children = node.children();
            if !children.is_empty() && !matches!(self.specs[node.spec()].shape, Shape::Loop { .. }) {
                free.that_fit(children.len()).push(children.start as Index32);
            }
            self.nodes[id] = Node::new(0, &self.specs[0], ROOT);
        }
    }

    fn drops_rounds(&self, id: NodeId) -> bool {
        matches!(self.shape(id), Shape::Loop { keeps_last: true, .. })
    }
}
