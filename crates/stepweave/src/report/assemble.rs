//! Turns what a run recorded into a report. Runs that nobody asks about never pay for this.

use std::thread::Thread;
use std::time::{Duration, SystemTime};

use super::critical_path::critical_path;
use super::{ErrorReport, Outcome, Report, Status, StepReport};
use crate::error::RunError;
use crate::moment::Moment;
use crate::run::Record;
use crate::schedule::{NodeId, ROOT};

impl Report {
    pub(crate) fn assemble(
        record: Record<'_>,
        status: Status,
        error: Option<&RunError>,
        ended: Moment,
        first_thread: Option<&Thread>,
    ) -> Self {
        let (run_id, trace_id) = record.run.ids();
        let mut steps = Vec::with_capacity(record.nodes.len());
        if !record.nodes.is_empty() {
            list_steps(record, ROOT, false, first_thread, &mut steps);
        }
        let since_epoch = record.run.started_at().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self {
            flow: record.run.plan.name.clone(),
            run_id,
            trace_id,
            status,
            started_at: SystemTime::UNIX_EPOCH + whole_micros(since_epoch),
            elapsed: between(Moment::START, ended),
            critical_path: critical_path(record),
            error: error.map(|error| ErrorReport::new(error.step().map(str::to_owned), error.cause())),
            steps,
        }
    }
}

fn list_steps(
    record: Record<'_>,
    parent: NodeId,
    on_failure: bool,
    first_thread: Option<&Thread>,
    steps: &mut Vec<StepReport>,
) {
    for id in record.nodes[parent].children.clone() {
        steps.push(describe(record, id, on_failure, first_thread));
        list_steps(record, id, on_failure, first_thread, steps);
    }
    if let Some(handlers) = record.nodes[parent].slot.detail.as_ref().and_then(|detail| detail.handlers) {
        list_steps(record, handlers, true, first_thread, steps);
    }
}

fn describe(record: Record<'_>, id: NodeId, on_failure: bool, first_thread: Option<&Thread>) -> StepReport {
    let (node, slot) = (&record.nodes[id], &record.nodes[id].slot);
    let detail = slot.detail.as_deref();
    let tally = detail.and_then(|detail| detail.progress.as_ref()).map(|progress| progress.tally());
    let undo_span = detail.and_then(|detail| detail.undo_span.clone());
    let attempts = tally.as_ref().map_or(u32::from(slot.began), |tally| tally.attempts);
    let thread = tally
        .as_ref()
        .and_then(|tally| tally.thread.as_ref())
        .or(detail.and_then(|detail| detail.thread.as_ref()))
        .or(first_thread);
    let own = |error| ErrorReport::new(None, error);
    StepReport {
        name: record.path(id),
        outcome: node.outcome,
        started: (node.outcome != Outcome::NotStarted).then(|| between(Moment::START, slot.started)),
        queued: whole_micros(tally.as_ref().map(|tally| tally.queued).unwrap_or_default()),
        elapsed: between(slot.started, record.ended(id)),
        attempts,
        thread: thread.filter(|_| attempts > 0).map(thread_name),
        error: record
            .blame(id)
            .map(|(culprit, error)| ErrorReport::new((culprit != id).then(|| record.path(culprit)), error)),
        original_error: detail.and_then(|detail| detail.original_error.as_ref()).map(own),
        undo: node.undo,
        undo_started: undo_span.as_ref().map(|span| between(Moment::START, span.start)),
        undo_elapsed: undo_span.as_ref().map(|span| between(span.start, span.end)),
        undo_error: detail.and_then(|detail| detail.undo_error.as_ref()).map(own),
        on_failure,
    }
}

fn thread_name(thread: &Thread) -> String {
    thread.name().map_or_else(|| format!("{:?}", thread.id()), str::to_owned)
}

fn between(start: Moment, end: Moment) -> Duration {
    whole_micros(end.since(start))
}

/// A saved report keeps microseconds, so rounding here makes it read back equal.
fn whole_micros(duration: Duration) -> Duration {
    Duration::new(duration.as_secs(), duration.subsec_micros() * 1000)
}
