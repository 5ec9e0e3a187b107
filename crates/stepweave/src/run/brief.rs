//! Chooses the items and rounds that the report of a very large run leaves out.
//!
//! A report takes more memory than the run that it describes, and a store copies it several times. So the report of a run
//! that is held to a budget lists only what somebody may look for.

use super::critical_path::decisive_child;
use crate::memory::Account;
use crate::plan::{NodeDetail, Record};
use crate::schedule::{NodeId, ROOT, Shape};

/// A run with no more nodes than this has a whole report.
const MAX_WHOLE_REPORT: usize = 20_000;
/// How many of each fan-out's or loop's first children are listed.
const MAX_FIRST_CHILDREN: usize = 1000;
/// How many steps are listed for having failed, and how many for being among the first.
const MAX_FOR_EACH_REASON: usize = MAX_WHOLE_REPORT / 2;

/// Among a run's values, it asks for a report that leaves nothing out.
pub(super) struct WholeReport;

/// For each node, whether the report leaves it out. The result is empty if the report is whole.
pub(super) fn omitted_nodes(record: Record<'_>) -> Vec<bool> {
    let Record { run, nodes, .. } = record;
    if nodes.len() <= MAX_WHOLE_REPORT
        || run.value::<Account>().is_none()
        || run.value::<WholeReport>().is_some()
    {
        return Vec::new();
    }
    let mut omitted = vec![true; nodes.len()];
    let mut failures = 0;
    for (id, node) in nodes.iter().enumerate() {
        let Some(detail) = node.data.detail.as_deref() else { continue };
        failures += usize::from(detail.error.is_some());
        if needs_operator(detail) || (detail.error.is_some() && failures <= MAX_FOR_EACH_REASON) {
            record.ancestors(id).for_each(|id| omitted[id] = false);
        }
    }
    let mut room = MAX_FOR_EACH_REASON;
    list_children(record, ROOT, &mut omitted, &mut room);
    omitted
}

fn needs_operator(detail: &NodeDetail) -> bool {
    detail.undo_error.is_some() || detail.error_of_work().is_some_and(|error| error.is_outcome_unknown())
}

/// Lists what is inside a node that is listed: all the steps of a flow, and the first children of a fan-out or a loop.
fn list_children(record: Record<'_>, id: NodeId, omitted: &mut [bool], room: &mut usize) {
    let is_numbered = matches!(record.shape(id), Shape::FanOut { .. } | Shape::Loop { .. });
    let decisive = decisive_child(record, id);
    for (position, child) in record.all_children(id).enumerate() {
        if !is_numbered
            || !omitted[child]
            || decisive == Some(child)
            || (position < MAX_FIRST_CHILDREN && *room > 0)
        {
            omitted[child] = false;
            *room = room.saturating_sub(1);
            list_children(record, child, omitted, room);
        }
    }
    if let Some(handlers) = record.nodes[id].data.detail.as_ref().and_then(|detail| detail.handlers) {
        list_children(record, handlers, omitted, room);
    }
}
