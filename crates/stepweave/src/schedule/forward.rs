//! Forward progress: releases steps as their dependencies end, and halts what a failure or a return makes pointless.

use super::node::{Halt, Phase};
use super::{Command, Effect, Ending, Index32, NodeId, ROOT, Schedule, Shape, Spec, WorkItem};
use crate::status::Outcome;

impl<S: Default> Schedule<'_, S> {
    /// Reports that a container has started, and creates its children. `items` is the length of a fan-out's list.
    pub fn opened(&mut self, id: NodeId, items: usize) {
        let children = match &self.spec(id).shape {
            Shape::Flow { steps, .. } | Shape::Handlers { steps } => {
                self.nodes[id].released = steps.len() as Index32;
                let first = self.add_nodes(id, steps.clone());
                for (child, spec) in (first..).zip(&self.specs[steps.clone()]) {
                    if spec.needs.is_empty() {
                        self.release(child, id);
                    }
                }
                first..first + steps.len()
            }
            &Shape::FanOut { item, concurrency, .. } => {
                let first = self.add_nodes(id, std::iter::repeat_n(item, items));
                let released = items.min(concurrency);
                self.nodes[id].released = released as Index32;
                for child in first..first + released {
                    self.release(child, id);
                }
                first..first + items
            }
            // Each round, the first too, answers a `Close`.
            Shape::Loop { .. } => 0..0,
            Shape::Leaf => unreachable!("only containers open"),
        };
        let inherited = self.inherited_halt(id);
        let node = &mut self.nodes[id];
        node.set_children(children);
        node.phase = Phase::Open;
        node.halt = node.halt.or(inherited);
        if node.active == 0 {
            self.queue.push(WorkItem::ChildrenEnded, id);
        }
    }

    /// Reports how a node's work, fallback or closing ended.
    #[inline(always)]
    pub fn ended(&mut self, id: NodeId, ending: Ending) {
        let node = &mut self.nodes[id];
        let spec = &self.specs[node.spec()];
        let parent = node.parent();
        // The fast path for most steps: this is `finish`, without the cases that cannot arise.
        if ending == Ending::Succeeded && node.phase == Phase::Running && node.effect == Effect::None {
            node.phase = Phase::Ended;
            node.outcome = Outcome::Succeeded;
            if self.announces_every_end {
                self.queue.push(WorkItem::Announce, id);
            }
            self.release_dependents(spec, parent);
            self.remove_active_child(parent);
        } else if ending == Ending::Succeeded && id == ROOT && !node.degraded {
            // The fast path for the end of most runs.
            node.phase = Phase::Ended;
            node.outcome = Outcome::Succeeded;
            self.outstanding -= 1;
        } else {
            self.ended_slow(id, ending);
        }
    }

    #[inline(never)]
    fn ended_slow(&mut self, id: NodeId, ending: Ending) {
        let phase = self.nodes[id].phase;
        let effect = if phase == Phase::Running { self.spec(id).effect } else { Effect::None };
        if effect.is_undoable_or_commit()
            && matches!(
                ending,
                Ending::Succeeded | Ending::SucceededDegraded | Ending::Failed { outcome_unknown: true }
            )
        {
            if effect == Effect::Commit {
                self.commit(id, !matches!(ending, Ending::Failed { .. }));
            }
            self.record_effect(id);
        }
        match ending {
            Ending::Succeeded if effect == Effect::Return => self.return_from_flow(id),
            Ending::Succeeded if phase == Phase::Recovering => self.degrade(id),
            Ending::Succeeded if self.nodes[id].degraded => self.finish(id, Outcome::Degraded),
            Ending::Succeeded => self.finish(id, Outcome::Succeeded),
            Ending::SucceededDegraded => self.finish(id, Outcome::Degraded),
            Ending::Skipped => self.finish(id, Outcome::Skipped),
            Ending::Cancelled => self.finish(id, Outcome::Cancelled),
            Ending::Failed { .. } => self.fail(id),
        }
        if effect == Effect::Commit {
            self.commits_running -= 1;
        } else if phase == Phase::Recovering && self.spec(id).fallback_commits {
            self.fallback_commits_running -= 1;
        } else {
            return;
        }
        if self.cancel_pending {
            self.cancel(false);
        }
    }

    /// Reports that a node's fallback has succeeded, or else has failed with an unknown outcome.
    pub fn fallback_took_effect(&mut self, id: NodeId, succeeded: bool) {
        if self.spec(id).fallback_commits {
            self.commit(id, succeeded);
            self.record_effect(id);
        }
    }

    /// Takes the run past its point of no return.
    fn commit(&mut self, id: NodeId, succeeded: bool) {
        if !self.commit_succeeded {
            self.committed = true;
            self.commit_succeeded = succeeded;
            self.pin(id);
        }
    }

    /// Halts the flow of a returning step that has succeeded, unless something else has halted it first.
    fn return_from_flow(&mut self, id: NodeId) {
        if self.is_parent_halted(id) {
            return self.finish(id, Outcome::Cancelled);
        }
        let flow = self.nodes[id].parent();
        self.nodes[flow].set_cause(id);
        self.halt(flow, Halt::Return);
        self.finish(id, Outcome::Succeeded);
    }

    #[inline(always)]
    pub(super) fn start(&mut self, id: NodeId) -> Option<Command> {
        if self.is_interrupted && !self.may_start(id) {
            return None;
        }
        let node = &mut self.nodes[id];
        node.phase = Phase::Running;
        self.commits_running += u32::from(node.effect == Effect::Commit);
        Some(Command::Start(id))
    }

    #[cold]
    fn may_start(&mut self, id: NodeId) -> bool {
        if self.is_parent_halted(id) {
            self.remove_active_child(self.nodes[id].parent());
            return false;
        }
        if self.cancel_pending {
            self.nodes[id].phase = Phase::Held;
            self.rare.get_or_insert_default().held.push(id);
            return false;
        }
        true
    }

    /// Queues a held step again. It then starts, or is dropped if its parent has been halted.
    pub(super) fn requeue_held(&mut self, id: NodeId) {
        if self.nodes[id].phase == Phase::Held {
            self.nodes[id].phase = Phase::Waiting;
            self.queue.push(WorkItem::Start, id);
        }
    }

    /// Decides what becomes of a container once none of its children is active.
    pub(super) fn children_ended(&mut self, id: NodeId) -> Option<Command> {
        if self.nodes[id].is_halted_by_return() {
            self.skip_unstarted_children(id);
        }
        let node = &self.nodes[id];
        if self.is_handlers(id) {
            self.nodes[id].phase = Phase::Ended;
            self.outstanding -= 1;
        } else if node.cause().is_some() {
            self.fail(id);
        } else if node.halt.is_some() && node.returned_by().is_none() {
            self.finish(id, Outcome::Cancelled);
        } else {
            self.nodes[id].phase = Phase::Closing;
            return Some(Command::Close(id));
        }
        None
    }

    #[cold]
    fn skip_unstarted_children(&mut self, id: NodeId) {
        for child in self.nodes[id].children() {
            if !self.nodes[child].has_ended() {
                self.nodes[child].outcome = Outcome::Skipped;
            }
        }
    }

    pub(super) fn recover(&mut self, id: NodeId) -> Option<Command> {
        if self.is_parent_halted(id) {
            self.finish(id, Outcome::Failed);
            return None;
        }
        self.fallback_commits_running += u32::from(self.spec(id).fallback_commits);
        Some(Command::Fallback(id))
    }

    pub(super) fn stop(&self, id: NodeId) -> Option<Command> {
        let spec = self.spec(id);
        match (self.nodes[id].phase, &spec.shape, spec.effect) {
            (Phase::Recovering, ..) if spec.fallback_commits => None,
            (Phase::Recovering, ..)
            | (Phase::Running, Shape::Leaf, Effect::None | Effect::Return)
            | (Phase::Closing, Shape::Loop { .. }, _) => Some(Command::Cancel(id)),
            (Phase::Running, Shape::Leaf, _) => Some(Command::Withdraw(id)),
            _ => None,
        }
    }

    /// Keeps a container's remaining children from starting, and stops those that are running, at every depth.
    pub(super) fn halt(&mut self, id: NodeId, reason: Halt) {
        self.is_interrupted = true;
        if self.nodes[id].halt.is_some() {
            return;
        }
        self.nodes[id].halt = Some(reason);
        for child in self.nodes[id].children() {
            match self.nodes[child].phase {
                Phase::Open => self.halt(child, reason),
                Phase::Held => self.requeue_held(child),
                Phase::Running | Phase::Recovering | Phase::Closing => self.queue.push(WorkItem::Stop, child),
                Phase::Waiting | Phase::Ended => {}
            }
        }
    }

    fn fail(&mut self, id: NodeId) {
        let phase = self.nodes[id].phase;
        let parent = self.nodes[id].parent();
        if matches!(phase, Phase::Open | Phase::Closing) {
            self.record_failed_flow(id);
        }
        let parent_halted = self.is_parent_halted(id);
        if !parent_halted && phase != Phase::Recovering && self.can_recover(id) {
            if matches!(self.shape(parent), Shape::FanOut { .. }) {
                self.nodes[parent].recovered_children += 1;
            }
            self.nodes[id].phase = Phase::Recovering;
            self.queue.push(WorkItem::Recover, id);
            return;
        }
        if !parent_halted {
            self.propagate_failure(id);
        }
        self.finish(id, Outcome::Failed);
    }

    /// Whether the node's fallback would be tried if the node failed now.
    pub fn may_recover(&self, id: NodeId) -> bool {
        !self.is_parent_halted(id) && self.can_recover(id)
    }

    fn can_recover(&self, id: NodeId) -> bool {
        let parent = self.nodes[id].parent();
        let within_allowance = match self.spec(parent).shape {
            Shape::FanOut { max_failures, .. } => {
                (self.nodes[parent].recovered_children as usize) < max_failures
            }
            _ => true,
        };
        self.spec(id).can_degrade && within_allowance && !self.has_irreversible_effects(id)
    }

    /// Whether the node is a container with effects that can no longer be undone. A fallback must not hide its failure.
    fn has_irreversible_effects(&self, id: NodeId) -> bool {
        self.committed && self.nodes[id].took_effect && !matches!(self.spec(id).shape, Shape::Leaf)
    }

    fn degrade(&mut self, id: NodeId) {
        if self.has_irreversible_effects(id) {
            return self.fail(id);
        }
        self.finish(id, Outcome::Degraded);
    }

    /// Halts every container around the failed step, up to the nearest one that is optional or has a fallback.
    fn propagate_failure(&mut self, failed: NodeId) {
        let mut top = failed;
        while top != ROOT && !self.is_handlers(self.nodes[top].parent()) {
            let parent = self.nodes[top].parent();
            self.nodes[parent].set_cause(top);
            top = parent;
            if self.can_recover(top) {
                break;
            }
        }
        if top != failed {
            self.halt(top, Halt::Failure);
        }
    }

    /// Gives a node its final outcome, and queues whatever follows from that.
    fn finish(&mut self, id: NodeId, outcome: Outcome) {
        let is_cut_short = outcome == Outcome::Cancelled && self.inherited_halt(id) == Some(Halt::Return);
        let outcome = if is_cut_short { Outcome::Skipped } else { outcome };
        let node = &mut self.nodes[id];
        let is_recovered = node.phase == Phase::Recovering && outcome == Outcome::Degraded;
        node.phase = Phase::Ended;
        node.outcome = outcome;
        let parent = node.parent();
        let went_well = outcome.lets_dependents_run();
        if id == ROOT {
            self.outstanding -= 1;
            if !went_well && !self.committed {
                self.queue.push(WorkItem::RollBack, ROOT);
            }
            return;
        }
        self.queue.push(WorkItem::Announce, id);
        if is_recovered && self.nodes[id].took_effect && !self.committed {
            self.queue.push(WorkItem::RollBack, id);
            self.pin(id);
        }
        if outcome == Outcome::Degraded && !matches!(self.shape(id), Shape::Loop { is_background: true, .. })
        {
            let is_first = !std::mem::replace(&mut self.nodes[parent].degraded, true);
            self.nodes[id].is_pinned |= is_first;
        }
        if went_well {
            self.release_dependents(self.spec(id), parent);
        }
        self.remove_active_child(parent);
    }

    /// Releases the next item of a fan-out, and each sibling whose last dependency has just ended.
    #[inline(always)]
    fn release_dependents(&mut self, ended: &Spec, parent: NodeId) {
        let group = &mut self.nodes[parent];
        if group.halt.is_some() {
            return;
        }
        let first = group.children().start;
        let next_item = first + group.released as usize;
        if next_item < group.children().end {
            group.released += 1;
            self.release(next_item, parent);
        }
        for position in &ended.dependents {
            let waiting_for = &mut self.nodes[first + position].waiting_for;
            *waiting_for -= 1;
            if *waiting_for == 0 {
                self.release(first + position, parent);
            }
        }
    }

    #[inline(always)]
    pub(super) fn release(&mut self, id: NodeId, parent: NodeId) {
        self.nodes[parent].active += 1;
        self.queue.push(WorkItem::Start, id);
    }

    #[inline(always)]
    fn remove_active_child(&mut self, parent: NodeId) {
        self.nodes[parent].active -= 1;
        if self.nodes[parent].active == 0 {
            self.queue.push(WorkItem::ChildrenEnded, parent);
        }
    }

    /// Sets `took_effect` on the node and on all its ancestors.
    fn record_effect(&mut self, mut id: NodeId) {
        while !std::mem::replace(&mut self.nodes[id].took_effect, true) {
            let parent = self.nodes[id].parent();
            let is_first = !self.nodes[parent].took_effect;
            self.nodes[id].is_pinned |= is_first;
            id = parent;
        }
    }

    /// Why the node's parent has been halted, if it has. That does not stop `on_failure` steps, which run because of it.
    #[inline(always)]
    pub(super) fn inherited_halt(&self, id: NodeId) -> Option<Halt> {
        self.nodes[self.nodes[id].parent()].halt.filter(|_| id != ROOT && !self.is_handlers(id))
    }

    /// Whether the run has no more use for a node that has not ended.
    pub fn is_needless(&self, id: NodeId) -> bool {
        self.is_parent_halted(id) || (id == ROOT && self.nodes[ROOT].halt == Some(Halt::Cancellation))
    }

    #[inline(always)]
    fn is_parent_halted(&self, id: NodeId) -> bool {
        self.inherited_halt(id).is_some()
    }

    fn is_handlers(&self, id: NodeId) -> bool {
        matches!(self.spec(id).shape, Shape::Handlers { .. })
    }
}
