//! Finds the writes of a stuck run whose outcomes are unknown, and that an operator can resolve.
//!
//! Those are the writes that bear on what the run does next:
//!
//! | The step | May be in doubt |
//! |---|---|
//! | is run again by a retry | its work, and its fallback |
//! | has an undo that failed or is owed | its work, and that undo |
//!
//! A step that degraded with an unknown outcome is not among them, since the run has gone on without its value.

use smallvec::SmallVec;

use super::driver::Driver;
use super::writes::Writes;
use crate::context::Role;
use crate::error::StepError;
use crate::plan::{Body, NodeDetail, OperatorNotes};
use crate::report::{Doubt, ErrorReport};
use crate::schedule::NodeId;
use crate::status::{Outcome, StepPart, UndoStatus};

impl Driver<'_> {
    /// The parts of a stuck run's step that may have been applied, and that no operator has settled.
    pub fn parts_in_doubt(&self, id: NodeId) -> SmallVec<[StepPart; 2]> {
        let record = self.record();
        let node = &record.nodes[id];
        let def = record.def(id);
        let (Some(detail), Body::Work(_)) = (node.data.detail.as_deref(), &def.body) else {
            return SmallVec::new();
        };
        let no_notes = OperatorNotes::default();
        let notes = record.notes(id).unwrap_or(&no_notes);
        let is_unknown = |error: Option<&StepError>| error.is_some_and(StepError::is_outcome_unknown);
        let parts = if matches!(node.undo, Some(UndoStatus::Failed | UndoStatus::Owed)) {
            // To give the work its value is to ask for the undo, so one that may be repeated needs no more.
            let is_undo_settled = notes.undo.is_some()
                || notes.is_undone()
                || (notes.is_work_newly_resolved && def.undo_policy.is_repeatable());
            let is_work_settled = notes.work.is_some() || notes.undo.is_some();
            [
                (StepPart::Work, is_unknown(detail.error_of_work()) && !is_work_settled),
                (StepPart::Undo, is_unknown(detail.undo_error.as_ref()) && !is_undo_settled),
            ]
        } else if self.schedule.is_redone(id) && !notes.has_succeeded() {
            let may_have_written = def.access().is_write() && record.writes(id) == Writes::MayHaveApplied;
            let may_have_fallen_back = def.fallback_writes() && has_fallback_in_doubt(detail, node.outcome);
            [
                (StepPart::Work, may_have_written && notes.work.is_none()),
                (StepPart::Fallback, may_have_fallen_back && notes.fallback.is_none()),
            ]
        } else {
            return SmallVec::new();
        };
        parts.into_iter().filter(|&(_, is_in_doubt)| is_in_doubt).map(|(part, _)| part).collect()
    }

    /// The part that a step's bare path stands for, or `None` if mistaking one for the other could cost money.
    ///
    /// An undo that may be repeated never needs to be resolved, so the path then means the work.
    pub fn part_meant_by_path(&self, id: NodeId) -> Option<StepPart> {
        match self.parts_in_doubt(id)[..] {
            [only] => Some(only),
            [StepPart::Work, StepPart::Undo] if self.def(id).undo_policy.is_repeatable() => {
                Some(StepPart::Work)
            }
            _ => None,
        }
    }

    pub fn doubt(&self, id: NodeId, part: StepPart) -> Doubt {
        let record = self.record();
        let step = record.path(id);
        let planned = &self.plan.steps[record.nodes[id].spec()];
        let (role, policy) = match part {
            StepPart::Work => (Role::Work, &planned.policy),
            StepPart::Fallback => (Role::Fallback, &planned.policy),
            StepPart::Undo => (Role::Undo, &planned.def.undo_policy),
        };
        let is_bare = part == StepPart::Work && self.part_meant_by_path(id) == Some(part);
        Doubt {
            resolve_as: if is_bare { step.clone() } else { format!("{step}/{part}") },
            idempotency_key: self.run.ids().0.key_for(&step, role as u8),
            is_resent_by_retry: part != StepPart::Work || record.nodes[id].undo.is_none(),
            is_repeatable: policy.is_repeatable(),
            error: self.error_of_part(id, part).map(ErrorReport::brief),
            step,
            part,
        }
    }

    fn error_of_part(&self, id: NodeId, part: StepPart) -> Option<&StepError> {
        let detail = self.schedule.nodes()[id].data.detail.as_deref()?;
        match part {
            StepPart::Work => detail.error_of_work(),
            StepPart::Fallback => detail.error.as_ref().filter(|_| detail.original_error.is_some()),
            StepPart::Undo => detail.undo_error.as_ref(),
        }
    }
}

/// Whether a fallback was stopped midway, or failed with an error that does not say that nothing changed.
pub(super) fn has_fallback_in_doubt(detail: &NodeDetail, outcome: Outcome) -> bool {
    match (&detail.error, &detail.original_error) {
        (Some(own), Some(_)) => own.clone().unknown_unless_marked().is_outcome_unknown(),
        (Some(_), None) => outcome == Outcome::Cancelled,
        (None, _) => false,
    }
}
