//! What a stored run records of the times that it was stuck, and of what its operators found.

use std::any::Any;

use super::{NodeData, Record};
use crate::moment::Moment;
use crate::report::TryReport;
use crate::schedule::NodeId;
use crate::status::{Resolved, StepPart};
use crate::value::{AnyValue, peek};

/// How many earlier tries a run keeps: the first, and the latest ones.
const MAX_EARLIER_TRIES: usize = 19;

#[derive(Default)]
pub(crate) struct OperatorNotes {
    pub work: Option<Resolved>,
    pub fallback: Option<Resolved>,
    pub undo: Option<Resolved>,
    /// The run has not gone on since the work was resolved.
    pub is_work_newly_resolved: bool,
    /// The value of work that was applied after all, although its step stays failed. It is for the undo.
    pub value: Option<AnyValue>,
    /// On the root: the tries that left the run stuck, and when the present one began.
    pub earlier_tries: Vec<TryReport>,
    pub retried_at: Moment,
}

impl OperatorNotes {
    pub fn resolve(&mut self, part: StepPart, resolved: Resolved, is_new: bool) {
        match part {
            StepPart::Work => {
                self.work = Some(resolved);
                self.is_work_newly_resolved = is_new;
            }
            StepPart::Fallback => self.fallback = Some(resolved),
            // An undo that was not applied has been sent again since, so that says nothing of it any more.
            StepPart::Undo => self.undo = Some(resolved).filter(|_| is_new || resolved == Resolved::Applied),
        }
    }

    /// Whether the step has a value that an operator gave, so that it is not run again.
    pub fn has_succeeded(&self) -> bool {
        self.work == Some(Resolved::Applied) || self.fallback == Some(Resolved::Applied)
    }

    /// Whether the step needs no undo, or its undo is known to have been applied.
    pub fn is_undone(&self) -> bool {
        self.work == Some(Resolved::NotApplied) || self.undo == Some(Resolved::Applied)
    }

    pub fn add_try(&mut self, ended: TryReport) {
        if self.earlier_tries.len() == MAX_EARLIER_TRIES {
            self.earlier_tries.remove(1);
        }
        self.earlier_tries.push(ended);
    }
}

impl NodeData {
    pub fn notes_mut(&mut self) -> &mut OperatorNotes {
        self.detail_mut().notes.get_or_insert_default()
    }
}

impl<'a> Record<'a> {
    pub fn notes(self, id: NodeId) -> Option<&'a OperatorNotes> {
        self.nodes.get(id)?.data.detail.as_ref()?.notes.as_deref()
    }

    /// The value that an operator has given to a step that failed with an unknown outcome.
    pub fn resolved_value(self, id: NodeId) -> Option<&'a dyn Any> {
        peek(&self.notes(id)?.value)
    }
}
