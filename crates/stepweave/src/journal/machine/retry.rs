//! A stuck run is retried by removing from its journal the entries that made it stuck, and replaying the rest.

use std::collections::HashSet;

use super::resolutions::NewResolutions;
use super::table::{StuckNode, after_retry};
use crate::journal::dropped_rounds::of_dropped_rounds;
use crate::journal::entry::{Entry, Event};
use crate::schedule::{NodeId, Schedule};
use crate::status::{Resolved, StepPart};

/// The journal from which a stuck run goes on. `schedule` has had all of `entries`, and `nodes` has the node of each.
///
/// This leaves out the undos that failed, the `on_failure` steps and, past the point of no return, the failures that
/// nothing made up for. [`after_retry`] has the rule for each kind of entry, and [`NewResolutions`] that for what operators have resolved.
pub(in crate::journal) fn entries_after_retry<S: Default>(
    schedule: &Schedule<'_, S>,
    entries: Vec<Entry>,
    nodes: &[NodeId],
    resends: bool,
) -> Vec<Entry> {
    // The nodes of a dropped round have gone to other steps since, so they say nothing of its entries.
    let is_dropped = of_dropped_rounds(&entries);
    let kept = entries.into_iter().zip(nodes).zip(is_dropped).filter(|(_, is_dropped)| !is_dropped);
    let mut entries = Vec::from_iter(kept.map(|((entry, &id), _)| (entry, id)));
    let resolutions = NewResolutions::take_from(&mut entries);
    let resends = resends && !resolutions.are_complete;
    let mut without_effect = HashSet::new();
    let mut failed_undos = HashSet::new();
    let mut fallbacks_in_doubt = HashSet::new();
    for &(ref entry, id) in &entries {
        match &entry.event {
            Event::Withdrawn
            | Event::Failed { outcome_unknown: false, .. }
            | Event::Aborted { outcome_unknown: false, .. } => without_effect.insert(id),
            Event::Resolved(earlier) if earlier.part == StepPart::Work && earlier.error.is_some() => {
                without_effect.insert(id)
            }
            Event::UndoFailed { .. } => failed_undos.insert(id),
            Event::FallbackFailed { outcome_unknown: true, .. } => fallbacks_in_doubt.insert(id),
            _ => continue,
        };
    }
    let rewrite = |(entry, id): (Entry, NodeId)| {
        let findings = resolutions.of(id);
        // If the work were run again and succeeded, both it and its fallback might stand.
        let resends_fallback =
            fallbacks_in_doubt.contains(&id) && without_effect.contains(&id) && findings.fallback.is_none();
        let node = StuckNode {
            is_on_failure: schedule.is_in_handlers(id),
            is_redone: schedule.is_redone(id),
            took_no_effect: without_effect.contains(&id)
                || (findings.work == Some(Resolved::NotApplied) && !resolutions.are_complete),
            has_failed_undo: failed_undos.contains(&id),
            keeps_failure: resolutions.answers_fallback(id) || resends_fallback,
            findings,
        };
        after_retry(node, entry, resends)
    };
    let mut retried = Vec::from_iter(entries.into_iter().filter_map(rewrite));
    retried.extend(resolutions.into_answers(schedule));
    retried
}
