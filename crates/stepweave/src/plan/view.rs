//! Resolves a step's handles to the values in a run. A handle is relative to its flow, which may be nested or run many
//! times.

use std::any::Any;

use super::Record;
use crate::error::StepError;
use crate::schedule::{NodeId, ROOT, Shape};
use crate::status::Outcome;
use crate::value::{Data, peek};

/// Where a handle's value comes from. Steps are named by their position in their flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Input,
    Step(usize),
    /// The step at this position if the one before it was skipped, and otherwise that one.
    Either(usize),
    /// An `on_failure` step.
    Handler(usize),
    /// An element of the list that the step at this position fans out over.
    Item(usize),
    /// A round of the loop that has this id.
    Round(usize),
    /// The error that `on_failure` steps see.
    Failure,
}

/// The values that one step can see. It is public only so that the sealed [`Needs`](crate::Needs) can name it.
pub struct View<'a> {
    pub(crate) record: Record<'a>,
    /// The step that is reading.
    pub(crate) node: NodeId,
    /// The flow against which the step's handles are resolved.
    flow: NodeId,
    /// The group of `on_failure` steps that the step is in, or [`ROOT`] if it is in none.
    handlers: NodeId,
    /// The error that a fallback is given.
    pub(crate) error: Option<&'a StepError>,
}

impl<'a> View<'a> {
    /// The view from a step of the flow that it was added to.
    #[inline(always)]
    pub(crate) fn around(record: Record<'a>, node: NodeId) -> Self {
        let mut flow = record.nodes[node].parent();
        let mut handlers = ROOT;
        while flow != ROOT {
            match record.shape(flow) {
                Shape::Flow { .. } => break,
                Shape::Handlers { .. } => handlers = flow,
                Shape::FanOut { .. } | Shape::Loop { .. } | Shape::Leaf => {}
            }
            flow = record.nodes[flow].parent();
        }
        Self { record, node, flow, handlers, error: None }
    }

    /// A faster [`around`](Self::around), for a direct child of the root.
    #[inline(always)]
    pub(crate) fn in_run(record: Record<'a>, node: NodeId) -> Self {
        Self { record, node, flow: ROOT, handlers: ROOT, error: None }
    }

    /// The view from a flow's output of that flow's own steps.
    pub(crate) fn inside(record: Record<'a>, flow: NodeId) -> Self {
        Self { record, node: flow, flow, handlers: ROOT, error: None }
    }

    pub(crate) fn with_error(self, error: &'a StepError) -> Self {
        Self { error: Some(error), ..self }
    }

    /// The node that produces the value of `source`, if a step produces it.
    #[inline]
    pub(crate) fn step(&self, source: Source) -> Option<NodeId> {
        match source {
            Source::Step(position) => Some(self.record.nodes[self.flow].children().start + position),
            Source::Handler(position) => Some(self.record.nodes[self.handlers].children().start + position),
            Source::Either(position) => Some(self.branch_taken(position)),
            Source::Input | Source::Item(_) | Source::Round(_) | Source::Failure => None,
        }
    }

    #[cold]
    fn branch_taken(&self, position: usize) -> NodeId {
        let second = self.record.nodes[self.flow].children().start + position;
        if self.record.nodes[second - 1].outcome == Outcome::Skipped { second } else { second - 1 }
    }

    /// The value of `source`, if it has one. For a fan-out's item, this is the whole list.
    #[inline]
    pub(crate) fn value(&self, source: Source) -> Option<&'a dyn Any> {
        let nodes = self.record.nodes;
        peek(match source {
            Source::Input if self.flow == ROOT => return Some(self.record.input),
            Source::Input => nodes[self.flow].data.input(),
            Source::Item(_) => nodes[nodes[self.item_node()].parent()].data.input(),
            Source::Failure => nodes[self.handlers].data.input(),
            Source::Round(_) => return None,
            Source::Step(_) | Source::Either(_) | Source::Handler(_) => &nodes[self.step(source)?].data.value,
        })
    }

    pub(crate) fn item<E: Data>(&self, source: Source) -> E {
        typed::<Vec<E>>(self.value(source))[self.record.position(self.item_node())].clone()
    }

    /// The item of a fan-out that is reading: the step itself, or the loop that it is a round of.
    fn item_node(&self) -> NodeId {
        let is_item = |&id: &NodeId| self.record.nodes[id].round_number().is_none();
        self.record.ancestors(self.node).find(is_item).unwrap_or(self.node)
    }

    /// The node and the number of the round that `source` stands for.
    pub(crate) fn round(&self, source: Source) -> (NodeId, u32) {
        let record = self.record;
        let of_source = |id: NodeId| {
            let number = record.nodes[id].round_number()?;
            let rounds = record.def(record.nodes[id].parent()).as_loop()?;
            (Source::Round(rounds.id) == source).then_some((id, number))
        };
        record.ancestors(self.node).find_map(of_source).expect("a round's handle is used only in that round")
    }
}

/// Restores a value's type. This cannot fail, because handles are typed and the builder checks where each is used.
pub(crate) fn typed<T: Data>(value: Option<&dyn Any>) -> &T {
    value.and_then(|value| value.downcast_ref()).expect("a handle's value has the handle's type")
}
