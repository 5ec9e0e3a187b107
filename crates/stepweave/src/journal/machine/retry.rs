//! A stuck run is retried by removing from its journal the entries that made it stuck, and replaying the rest.

use std::collections::HashSet;

use super::table::{StuckNode, after_retry};
use crate::journal::dropped_rounds::of_dropped_rounds;
use crate::journal::entry::{Entry, Event};
use crate::schedule::{NodeId, Schedule};
use crate::status::Outcome;

/// The journal from which a stuck run goes on. `schedule` has had all of `entries`, and `nodes` has the node of each.
///
/// This leaves out the undos that failed, the `on_failure` steps and, past the point of no return, the failures that
/// nothing made up for. [`after_retry`] has the rule for each kind of entry.
pub(in crate::journal) fn entries_after_retry<S: Default>(
    schedule: &Schedule<'_, S>,
    entries: Vec<Entry>,
    nodes: &[NodeId],
    resends: bool,
) -> Vec<Entry> {
    // The nodes of a dropped round have gone to other steps since, so they say nothing of its entries.
    let is_dropped = of_dropped_rounds(&entries);
    let kept = entries.into_iter().zip(nodes).zip(is_dropped).filter(|(_, is_dropped)| !is_dropped);
    let entries = Vec::from_iter(kept.map(|((entry, &id), _)| (entry, id)));
    let mut without_effect = HashSet::new();
    let mut failed_undos = HashSet::new();
    for &(ref entry, id) in &entries {
        match entry.event {
            Event::Withdrawn
            | Event::Failed { outcome_unknown: false, .. }
            | Event::Aborted { outcome_unknown: false, .. } => without_effect.insert(id),
            Event::UndoFailed { .. } => failed_undos.insert(id),
            _ => continue,
        };
    }
    let rewrite = |(entry, id): (Entry, NodeId)| {
        let node = StuckNode {
            is_on_failure: schedule.is_in_handlers(id),
            is_redone: is_redone(schedule, id),
            took_no_effect: without_effect.contains(&id),
            has_failed_undo: failed_undos.contains(&id),
        };
        after_retry(node, entry, resends)
    };
    entries.into_iter().filter_map(rewrite).collect()
}

/// Whether a retry of this stuck run would run the node again.
pub(super) fn is_redone<S: Default>(schedule: &Schedule<'_, S>, id: NodeId) -> bool {
    let has_failed =
        |id: NodeId| matches!(schedule.nodes()[id].outcome, Outcome::Failed | Outcome::Cancelled);
    schedule.is_committed() && schedule.ancestors(id).all(has_failed)
}
