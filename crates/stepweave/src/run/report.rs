//! Turns what a run recorded into a report. Runs that nobody asks about never pay for this.

use std::thread::Thread;
use std::time::{Duration, SystemTime};

use super::brief::omitted_nodes;
use super::critical_path::critical_path;
use super::driver::Driver;
use super::tries::tries_of;
use crate::error::{RunError, StepError};
use crate::moment::Moment;
use crate::plan::{NodeDetail, Record};
use crate::policy::{AttemptRecord, Progress};
use crate::report::{AttemptReport, ErrorReport, Report, StepReport, thread_name};
use crate::schedule::{NodeId, ROOT};
use crate::status::{Outcome, Resolved, Status, UndoStatus};

impl Report {
    pub(crate) fn assemble(
        record: Record<'_>,
        status: Status,
        error: Option<&RunError>,
        ended: Moment,
        first_thread: Option<&Thread>,
    ) -> Self {
        let error = error.map(|error| ErrorReport::new(error.step().map(str::to_owned), error.cause()));
        Self {
            critical_path: critical_path(record),
            steps: Self::steps_of(record, first_thread),
            ..Self::without_steps(record, status, error, ended)
        }
    }

    pub(super) fn without_steps(
        record: Record<'_>,
        status: Status,
        error: Option<ErrorReport>,
        ended: Moment,
    ) -> Self {
        let (run_id, trace_id) = record.run.ids();
        let elapsed = between(Moment::START, ended);
        let since_epoch = record.run.started_at().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self {
            flow: record.run.flow_name().to_owned(),
            run_id,
            trace_id,
            request_id: record.run.request_id().map(str::to_owned),
            status,
            started_at: SystemTime::UNIX_EPOCH + whole_micros(since_epoch),
            elapsed,
            critical_path: Vec::new(),
            tries: tries_of(record, elapsed, error.as_ref()),
            error,
            steps: Vec::new(),
        }
    }

    /// The reports of a run's steps. For an embedded run, paths and times are relative to the outermost run.
    pub(crate) fn steps_of(record: Record<'_>, first_thread: Option<&Thread>) -> Vec<StepReport> {
        let runs = std::iter::successors(Some(record.run), |run| {
            run.embedding.as_ref().map(|embedding| &embedding.outer.run)
        });
        let outermost = runs.last().unwrap_or(record.run);
        let offset = Moment::of(record.run.origin, outermost.origin);
        let omitted = omitted_nodes(record);
        let mut steps =
            Vec::with_capacity(record.nodes.len() - omitted.iter().filter(|&&is_omitted| is_omitted).count());
        if !record.nodes.is_empty() {
            Assembler { record, first_thread, offset, is_committed: record.is_committed() }
                .list_steps(ROOT, false, &omitted, &mut steps);
        }
        steps
    }
}

#[derive(Clone, Copy)]
pub(super) struct Assembler<'a> {
    record: Record<'a>,
    first_thread: Option<&'a Thread>,
    /// When this run began, counted from the start of the outermost run.
    offset: Moment,
    is_committed: bool,
}

impl<'a> Assembler<'a> {
    /// For a run that its driver still has.
    pub fn of(driver: &'a Driver<'_>) -> Self {
        Self {
            record: driver.record(),
            first_thread: driver.thread.as_ref(),
            offset: Moment::START,
            is_committed: driver.schedule.is_committed(),
        }
    }

    fn list_steps(self, parent: NodeId, on_failure: bool, omitted: &[bool], steps: &mut Vec<StepReport>) {
        let Record { nodes, run, .. } = self.record;
        let is_omitted = |&id: &NodeId| omitted.get(id) == Some(&true);
        for id in self.record.all_children(parent).filter(|id| !is_omitted(id)) {
            let step = steps.push_mut(self.describe(id, on_failure));
            if !omitted.is_empty() {
                step.children_omitted = self.record.all_children(id).filter(is_omitted).count() as u32;
            }
            if let Some(embedded_runs) = run.embedded_runs() {
                let inner = embedded_runs.steps_of(&step.name);
                if step.outcome == Outcome::Degraded && step.error.is_none() {
                    step.error = inner.iter().find_map(cause_of_degrading);
                }
                steps.extend(
                    inner
                        .into_iter()
                        .map(|inner| StepReport { on_failure: on_failure || inner.on_failure, ..inner }),
                );
            }
            self.list_steps(id, on_failure, omitted, steps);
        }
        if let Some(handlers) = nodes[parent].data.detail.as_ref().and_then(|detail| detail.handlers) {
            self.list_steps(handlers, true, omitted, steps);
        }
    }

    pub fn describe(self, id: NodeId, on_failure: bool) -> StepReport {
        let record = self.record;
        let node = &record.nodes[id];
        let data = &node.data;
        let detail = data.detail.as_deref();
        let summary = record.progress(id).map(Progress::summary);
        let undo_times = detail.and_then(|detail| detail.undo_times.clone());
        let (attempts, thread) = record.attempts(id, summary.as_ref(), self.first_thread);
        let first_sibling = record.nodes[node.parent()].children().start;
        let needs = &record.plan.specs[node.spec()].needs;
        let root_cause = record.root_cause(id);
        let undo_error = detail.and_then(|detail| detail.undo_error.as_ref());
        let attempt_log = match thread {
            Some(thread) if summary.is_none() => vec![self.only_attempt(id, thread)],
            _ => self.attempt_log(id, false, detail.and_then(NodeDetail::error_of_work)),
        };
        let earlier = detail.map_or(&[][..], |detail| &detail.earlier_attempts);
        let earlier_threads = || earlier.iter().filter_map(|attempt| attempt.thread.as_ref());
        // A log of very many attempts leaves some out, and their numbers with them.
        let unlisted = earlier.last().map_or(0, |last| last.number.saturating_sub(earlier.len() as u32));
        let queued_here = summary.as_ref().map_or(Duration::ZERO, |summary| summary.queued);
        let queued_earlier: Duration = earlier.iter().map(|attempt| attempt.queued).sum();
        let undo_attempt_log = self.attempt_log(id, true, undo_error);
        let has_last_undo_failed =
            undo_attempt_log.last().is_some_and(|last| last.outcome == Outcome::Failed);
        let notes = record.notes(id);
        // The schedule counts a write that was not applied after all as undone.
        let undo = node.undo.filter(|_| notes.is_none_or(|notes| notes.work != Some(Resolved::NotApplied)));
        let undo_resolved = notes.and_then(|notes| notes.undo);
        StepReport {
            name: record.full_path(id),
            needs: needs.iter().map(|position| record.full_path(first_sibling + position)).collect(),
            outcome: node.outcome,
            started: node.has_ended().then(|| self.at(data.started)),
            queued: whole_micros(queued_here + queued_earlier),
            elapsed: between(data.started, record.ended(id)),
            attempts: attempts + earlier_threads().count() as u32 + unlisted,
            attempt_log,
            cache: record.cache_use(id),
            rounds: record.rounds_begun(id),
            rounds_dropped: record.rounds_dropped(id),
            children_omitted: 0,
            is_wait: record.def(id).is_wait(),
            returned: record.nodes[node.parent()].returned_by() == Some(id),
            thread: thread.map(thread_name).or_else(|| earlier_threads().next_back().cloned()),
            error: root_cause.map(|(failed_step, error)| {
                ErrorReport::new((failed_step != id).then(|| record.full_path(failed_step)), error)
            }),
            original_error: detail.and_then(|detail| detail.original_error.as_ref()).map(own_error),
            undo,
            undo_started: undo_times.as_ref().map(|times| self.at(times.start)),
            undo_elapsed: undo_times.as_ref().map(|times| between(times.start, times.end)),
            undo_attempt_log,
            undo_found_nothing: undo == Some(UndoStatus::Done)
                && has_last_undo_failed
                && undo_resolved.is_none(),
            unsafe_to_repeat: record.is_unsafe_to_repeat(id, self.is_committed),
            undo_error: undo_error.map(own_error),
            resolved: notes.and_then(|notes| notes.work.or(notes.fallback)),
            undo_resolved,
            on_failure,
        }
    }

    /// The attempts of a node's work or of its undo, with those from a journal first. `last_error` explains an attempt
    /// that a time limit cut off, which recorded no error itself.
    fn attempt_log(self, id: NodeId, of_undo: bool, last_error: Option<&StepError>) -> Vec<AttemptReport> {
        let Some(detail) = &self.record.nodes[id].data.detail else { return Vec::new() };
        let (earlier, progress) = if of_undo {
            (&detail.earlier_undo_attempts, &detail.undo_progress)
        } else {
            (&detail.earlier_attempts, &detail.progress)
        };
        let last_number = earlier.last().map_or(0, |last| last.number);
        let mut log = earlier.clone();
        if let Some(progress) = progress {
            for mut attempt in progress.log() {
                attempt.number = last_number.saturating_add(attempt.number);
                if attempt.outcome == Outcome::Failed && attempt.error.is_none() {
                    attempt.error = last_error.cloned();
                }
                log.push(self.attempt(attempt));
            }
        }
        // Attempts are logged as they end, and a hedge's second call can end before its first.
        log.sort_by_key(|attempt| attempt.number);
        log
    }

    /// Reconstructs the single attempt of work that has no policy, and so kept no log.
    fn only_attempt(self, id: NodeId, thread: &Thread) -> AttemptReport {
        let node = &self.record.nodes[id];
        let detail = node.data.detail.as_deref();
        let error = detail.and_then(NodeDetail::error_of_work);
        let outcome = match node.outcome {
            _ if error.is_some() => Outcome::Failed,
            Outcome::Cancelled | Outcome::Skipped => Outcome::Cancelled,
            _ => Outcome::Succeeded,
        };
        let requested = node.data.started;
        let ended = detail.and_then(|detail| detail.failed_at).unwrap_or(node.data.ended);
        self.attempt(AttemptRecord {
            number: 1,
            requested,
            began: Some((requested, thread.clone())),
            ended,
            outcome,
            error: error.cloned(),
        })
    }

    fn attempt(self, attempt: AttemptRecord) -> AttemptReport {
        let began = attempt.began.as_ref().map_or(attempt.ended, |&(began, _)| began);
        AttemptReport {
            number: attempt.number,
            outcome: attempt.outcome,
            started: self.at(attempt.requested),
            queued: between(attempt.requested, began),
            ran: between(began, attempt.ended),
            thread: attempt.began.map(|(_, thread)| thread_name(&thread)),
            error: attempt.error.as_ref().map(own_error),
        }
    }

    fn at(self, moment: Moment) -> Duration {
        between(Moment::START, moment.later_by(self.offset))
    }
}

/// The attempts of a node's work or of its undo so far, for a journal entry.
pub(crate) fn attempt_reports(
    record: Record<'_>,
    id: NodeId,
    of_undo: bool,
    last_error: Option<&StepError>,
) -> Vec<AttemptReport> {
    Assembler { record, first_thread: None, offset: Moment::START, is_committed: false }
        .attempt_log(id, of_undo, last_error)
}

fn own_error(error: &StepError) -> ErrorReport {
    ErrorReport::new(None, error)
}

fn cause_of_degrading(step: &StepReport) -> Option<ErrorReport> {
    let error = step.error.clone().filter(|_| step.outcome == Outcome::Degraded)?;
    Some(ErrorReport { step: error.step.or_else(|| Some(step.name.clone())), ..error })
}

pub(super) fn between(start: Moment, end: Moment) -> Duration {
    whole_micros(end.since(start))
}

/// A saved report keeps microseconds, so rounding here makes it read back equal.
fn whole_micros(duration: Duration) -> Duration {
    Duration::new(duration.as_secs(), duration.subsec_micros() * 1000)
}
