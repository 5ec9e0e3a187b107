//! Decides what starts, what stops, what is undone and how a run ends.
//!
//! This is a state machine with no clock, no I/O and no async, so that every driver orders and undoes steps in the same
//! way. A *node* is one instance of a step, and a *container* is a node with children: a flow, a fan-out, a loop, or a
//! flow's group of `on_failure` steps.
//!
//! A driver takes commands from [`Schedule::next`] and answers each, at once or later:
//!
//! | Command | Answer |
//! |---|---|
//! | `Start` | `ended`; for a container, `opened` unless it is skipped or cannot open |
//! | `Close` | `ended`; for a loop that goes on, `open_round` |
//! | `Fallback` | `ended`, after `fallback_took_effect` if it did |
//! | `Cancel`, `Withdraw` | `ended` |
//! | `Undo` | `undone` |
//! | `Announce` | none |
//!
//! Invariants:
//! 1. A container's `active` counts the children that were released and have not ended. The container ends only at
//!    zero, so nothing but undos runs inside a container that has ended.
//! 2. Halting takes effect at once in every open descendant, so no step starts after a failure or a return
//!    that halts it.
//! 3. Only a node that has ended is rolled back. With 1, an undo never overlaps the work that it undoes.
//! 4. No rollback begins once `committed` is set.

mod forward;
mod graph;
mod node;
mod queries;
mod queue;
mod rollback;
mod rounds;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub(crate) use self::graph::{Effect, Shape, Spec, SpecId, link_dependents};
use self::node::{Halt, Phase};
pub(crate) use self::node::{Index32, Node, NodeId, ROOT, all_children, ancestors, position};
use self::queue::{WorkItem, WorkQueue};
use self::rounds::FreeBlocks;
use crate::status::{Outcome, Status};

/// What the schedule tells its driver to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Command {
    /// Check the node's condition, and then begin its work or open it.
    Start(NodeId),
    /// Compute a container's value. All its children have ended without failing it.
    ///
    /// A loop gets this before each round too, and may take its time to answer.
    Close(NodeId),
    /// Try the node's fallback.
    Fallback(NodeId),
    /// Stop the node's work or fallback, or a loop that is between rounds.
    Cancel(NodeId),
    /// Stop a write, but only if no attempt is in flight or may have taken effect.
    Withdraw(NodeId),
    Undo(NodeId),
    /// Log and count the node's outcome. A plain success is announced only after [`Schedule::announce_every_end`].
    Announce(NodeId),
    Finish(Status),
}

/// How a command ended, as the driver reports it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The work, the container's value or the fallback succeeded.
    Succeeded,
    /// The work succeeded, but a run embedded in it degraded.
    SucceededDegraded,
    Skipped,
    /// With `outcome_unknown`, the work may have taken effect all the same.
    Failed {
        outcome_unknown: bool,
    },
    Cancelled,
}

/// The state of one run. `S` is the data that the driver keeps for each node.
#[derive(Debug)]
pub(crate) struct Schedule<'g, S> {
    specs: &'g [Spec],
    nodes: Vec<Node<S>>,
    queue: WorkQueue,
    /// How many things must end before the run can: the root node, undos, and groups of `on_failure` steps.
    outstanding: u32,
    /// Set once anything has been halted or cancelled. Until then, a released step starts without further checks.
    is_interrupted: bool,
    commits_running: u32,
    /// How many commits' fallbacks have been asked for, and have not ended. Each is left to end.
    fallback_commits_running: u32,
    /// A commit has succeeded or has an unknown outcome, so the run is past its point of no return.
    committed: bool,
    /// A commit has succeeded. Unlike an unknown outcome, that stands even if an operator retries the run.
    commit_succeeded: bool,
    /// A cancellation is waiting for a running commit to end.
    cancel_pending: bool,
    rare: Option<Box<RareState>>,
    undo_failed: bool,
    root_failure_recorded: bool,
    announces_every_end: bool,
}

/// What few runs need, boxed to keep the others small.
#[derive(Debug, Default)]
struct RareState {
    /// Steps that became ready while a cancellation was pending.
    held: Vec<NodeId>,
    /// Failed flows whose `on_failure` steps start once everything else has ended.
    failed_flows: Vec<NodeId>,
    free: FreeBlocks,
    /// The loops that were under way when the run was cancelled past its point of no return.
    cancelled_loops: BTreeSet<NodeId>,
}

impl<'g, S: Default> Schedule<'g, S> {
    #[inline(always)]
    pub fn new(specs: &'g [Spec]) -> Self {
        let mut nodes = Vec::with_capacity(specs.len());
        nodes.push(Node::new(0, &specs[0], ROOT));
        let mut queue = WorkQueue::default();
        queue.push(WorkItem::Start, ROOT);
        Self {
            specs,
            nodes,
            queue,
            outstanding: 1,
            is_interrupted: false,
            commits_running: 0,
            fallback_commits_running: 0,
            committed: false,
            commit_succeeded: false,
            cancel_pending: false,
            rare: None,
            undo_failed: false,
            root_failure_recorded: false,
            announces_every_end: false,
        }
    }

    pub fn announce_every_end(&mut self) {
        self.announces_every_end = true;
    }

    pub fn announces_every_end(&self) -> bool {
        self.announces_every_end
    }

    pub fn nodes(&self) -> &[Node<S>] {
        &self.nodes
    }

    #[inline(always)]
    pub fn data_mut(&mut self, id: NodeId) -> &mut S {
        &mut self.nodes[id].data
    }

    pub fn take_nodes(&mut self) -> Vec<Node<S>> {
        std::mem::take(&mut self.nodes)
    }

    /// Returns the next command, or `None` until the driver answers an earlier one.
    #[inline(always)]
    pub fn next(&mut self) -> Option<Command> {
        while let Some((item, id)) = self.queue.pop() {
            let command = match item {
                WorkItem::Start => self.start(id),
                WorkItem::Announce => Some(Command::Announce(id)),
                _ => self.process(item, id),
            };
            if command.is_some() {
                return command;
            }
        }
        if self.outstanding == 0 { self.finish_run() } else { None }
    }

    #[inline(never)]
    fn process(&mut self, item: WorkItem, id: NodeId) -> Option<Command> {
        match item {
            WorkItem::Start => self.start(id),
            WorkItem::ChildrenEnded => self.children_ended(id),
            WorkItem::Recover => self.recover(id),
            WorkItem::Stop => self.stop(id),
            WorkItem::RollBack => self.roll_back(id),
            WorkItem::Announce => Some(Command::Announce(id)),
        }
    }

    /// Cancels the run. `commits_are_idle` says that no running commit is in flight or may have taken effect.
    ///
    /// Past the point of no return a cancellation is ignored. So while a commit may be going through, the cancellation
    /// waits: nothing is stopped and nothing starts.
    pub fn cancel(&mut self, commits_are_idle: bool) {
        self.is_interrupted = true;
        let must_wait = (self.commits_running > 0 && !commits_are_idle) || self.fallback_commits_running > 0;
        self.cancel_pending = must_wait && !self.committed;
        if !must_wait && !self.committed && self.nodes[ROOT].phase != Phase::Ended {
            self.halt(ROOT, Halt::Cancellation);
        }
        if self.committed {
            self.note_cancelled_loops();
        }
        if !self.cancel_pending
            && let Some(rare) = &mut self.rare
        {
            for id in std::mem::take(&mut rare.held) {
                self.requeue_held(id);
            }
        }
    }

    /// The commits that a cancellation would have to wait for.
    pub fn running_commits(&self) -> impl Iterator<Item = NodeId> {
        let is_running_commit =
            |&id: &NodeId| self.nodes[id].phase == Phase::Running && self.spec(id).effect == Effect::Commit;
        let count = if self.committed { 0 } else { self.commits_running as usize };
        (0..self.nodes.len()).filter(is_running_commit).take(count)
    }

    /// Whether the run starts no further step, but for undos and `on_failure` steps.
    pub fn is_ending(&self) -> bool {
        self.nodes[ROOT].halt.is_some() || self.nodes[ROOT].phase == Phase::Ended
    }

    pub fn is_committed(&self) -> bool {
        self.committed
    }

    /// Whether the run is past its point of no return, or has started a commit that may take it there.
    pub fn may_be_committed(&self) -> bool {
        self.committed || self.commits_running > 0 || self.fallback_commits_running > 0
    }

    /// Starts any `on_failure` steps that are due, or else ends the run.
    #[inline(never)]
    fn finish_run(&mut self) -> Option<Command> {
        let status = self.status();
        if status == Status::Stuck {
            self.record_failed_flow(ROOT);
        }
        let Some(rare) = self.rare.as_mut().filter(|rare| !rare.failed_flows.is_empty()) else {
            return Some(Command::Finish(status));
        };
        for flow in std::mem::take(&mut rare.failed_flows) {
            if let Shape::Flow { handlers: Some(handlers), .. } = self.spec(flow).shape {
                self.outstanding += 1;
                self.queue.push(WorkItem::Start, self.nodes.len());
                self.nodes.push(Node::new(handlers, &self.specs[handlers], flow));
            }
        }
        self.next()
    }

    /// Makes the flow's `on_failure` steps due, if it has any. The root's are due only once.
    fn record_failed_flow(&mut self, id: NodeId) {
        let already_recorded = id == ROOT && std::mem::replace(&mut self.root_failure_recorded, true);
        if !already_recorded && matches!(self.spec(id).shape, Shape::Flow { handlers: Some(_), .. }) {
            self.rare.get_or_insert_default().failed_flows.push(id);
            self.pin(id);
        }
    }

    pub fn status(&self) -> Status {
        match self.nodes[ROOT].outcome {
            _ if self.undo_failed => Status::Stuck,
            Outcome::Succeeded => Status::Succeeded,
            Outcome::Degraded => Status::Degraded,
            _ if self.committed => Status::Stuck,
            Outcome::Cancelled => Status::Cancelled,
            _ => Status::Failed,
        }
    }

    pub fn shape(&self, id: NodeId) -> &'g Shape {
        &self.spec(id).shape
    }

    pub fn ancestors(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        ancestors(&self.nodes, id)
    }

    /// Whether the node is an `on_failure` step, or is inside one.
    pub fn is_in_handlers(&self, id: NodeId) -> bool {
        self.ancestors(id).any(|id| matches!(self.shape(id), Shape::Handlers { .. }))
    }

    fn spec(&self, id: NodeId) -> &'g Spec {
        &self.specs[self.nodes[id].spec()]
    }
}
