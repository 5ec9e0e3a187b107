//! Works out what a run has changed, or may have changed, outside the process.

use super::Run;
use super::doubts::has_fallback_in_doubt;
use super::driver::Driver;
use crate::access::Access;
use crate::error::StepError;
use crate::plan::{Body, NodeDetail, PlannedStep, Record};
use crate::policy::Progress;
use crate::schedule::{NodeId, ROOT, Shape};
use crate::status::{Outcome, Status, UndoStatus};
use crate::telemetry::logs;

/// How far a run's writes got. Its `on_failure` steps do not count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writes {
    /// No write reached a backend.
    NoneSent,
    /// Every write that reached a backend was definitely refused.
    Refused,
    /// A write has taken effect, or may have, whether or not it was undone since.
    MayHaveApplied,
}

/// Says how far the writes of a run got. A step that does not say whether it writes counts as a write.
pub fn writes_of<O>(run: &Run<O>) -> Writes {
    let record = run.record();
    let is_handler = |id| record.ancestors(id).any(|id| matches!(record.shape(id), Shape::Handlers { .. }));
    let steps = (0..record.nodes.len()).filter(|&id| !is_handler(id));
    steps
        .map(|id| {
            record.writes(id).max(record.writes_of_fallback(id)).max(record.writes_of_dropped_rounds(id))
        })
        .max()
        .unwrap_or(Writes::MayHaveApplied)
}

/// Whether the run failed or was cancelled, and each write that it may have made was undone.
pub(super) fn left_no_writes<O>(run: &Run<O>) -> bool {
    let record = run.record();
    let has_lasting_write = |id: NodeId| {
        let node = &record.nodes[id];
        let of_work = record.writes(id) == Writes::MayHaveApplied && node.undo != Some(UndoStatus::Done);
        if record.rounds_dropped(id) > 0 {
            return record.plan.subtree(node.spec()).any(PlannedStep::writes_once);
        }
        record.plan.steps[node.spec()].writes_once()
            && (of_work || record.writes_of_fallback(id) == Writes::MayHaveApplied)
    };
    matches!(run.status(), Status::Failed | Status::Cancelled)
        && !(0..record.nodes.len()).any(has_lasting_write)
}

impl Record<'_> {
    /// Returns a future that waits for work which this step gave up on but which is still running, on a thread or as an
    /// inner run. Returns `None` if there is no such work.
    pub fn overrun(self, id: NodeId) -> Option<impl Future<Output = ()> + Send + use<>> {
        let own = self.progress(id).and_then(Progress::on_threads);
        let started =
            self.run.existing_claims().and_then(|claims| claims.unfinished(self.context(id).step()));
        let running: Vec<_> = [own, started].into_iter().flatten().filter(|work| !work.is_closed()).collect();
        (!running.is_empty()).then_some(async move {
            for work in running {
                work.closed().await;
            }
        })
    }

    /// How far the node's own work got, without its fallback.
    pub(super) fn writes(self, id: NodeId) -> Writes {
        let def = self.def(id);
        let node = &self.nodes[id];
        if !matches!(def.body, Body::Work(_)) || def.access() == Access::Read {
            return Writes::NoneSent;
        }
        let detail = node.data.detail.as_deref();
        let began_here = match self.progress(id) {
            Some(progress) => progress.summary().attempts > 0,
            None => node.data.began,
        };
        let began_earlier = detail
            .is_some_and(|detail| detail.earlier_attempts.iter().any(|attempt| attempt.thread.is_some()));
        let has_begun = began_here || began_earlier;
        match detail.and_then(NodeDetail::error_of_work) {
            Some(error) if error.is_outcome_unknown() => Writes::MayHaveApplied,
            _ if !has_begun || (node.outcome == Outcome::Skipped && !self.is_skipped_by_return(id)) => {
                Writes::NoneSent
            }
            Some(error) if error.sent_nothing() => Writes::NoneSent,
            Some(error) if error.is_permanent() || def.access().is_write() => Writes::Refused,
            Some(_) => Writes::MayHaveApplied,
            // A step with an undo or a commit is cancelled only while it has done nothing.
            None if node.outcome == Outcome::Cancelled && (def.commit || def.undo.is_some()) => {
                Writes::NoneSent
            }
            None => Writes::MayHaveApplied,
        }
    }

    fn writes_of_fallback(self, id: NodeId) -> Writes {
        let has_run = self.is_recovered(id)
            || self.nodes[id].data.detail.as_ref().is_some_and(|detail| detail.original_error.is_some());
        if has_run && self.def(id).fallback_may_write() { Writes::MayHaveApplied } else { Writes::NoneSent }
    }

    /// Nothing is known of the rounds that a loop has dropped, so each step in them that can write may have.
    fn writes_of_dropped_rounds(self, id: NodeId) -> Writes {
        let can_write = |step: &PlannedStep| {
            (matches!(step.def.body, Body::Work(_)) && step.def.access() != Access::Read)
                || step.def.fallback_may_write()
        };
        match self.shape(id) {
            &Shape::Loop { round, .. }
                if self.rounds_dropped(id) > 0 && self.plan.subtree(round).any(can_write) =>
            {
                Writes::MayHaveApplied
            }
            _ => Writes::NoneSent,
        }
    }

    /// Whether the run is past its point of no return.
    pub fn is_committed(self) -> bool {
        let has_written =
            |id: NodeId| self.nodes[id].took_effect() || self.writes(id) == Writes::MayHaveApplied;
        (0..self.nodes.len()).any(|id| self.def(id).commit && has_written(id))
    }

    /// Whether retrying the stuck run would send this node's work, fallback or undo again, although it may have been applied and
    /// its policy allows no repeat.
    pub fn is_unsafe_to_repeat(self, id: NodeId, is_committed: bool) -> bool {
        let step = &self.plan.steps[self.nodes[id].spec()];
        let node = &self.nodes[id];
        let Some(detail) = &node.data.detail else { return false };
        match node.undo {
            Some(UndoStatus::Failed) => {
                detail.undo_error.as_ref().is_some_and(StepError::is_outcome_unknown)
                    && !step.def.undo_policy.is_repeatable()
                    && !self.notes(id).is_some_and(|notes| notes.undo.is_some() || notes.is_undone())
            }
            Some(_) => false,
            None => {
                let notes = self.notes(id);
                let of_work = self.writes(id) == Writes::MayHaveApplied
                    && notes.is_none_or(|notes| notes.work.is_none());
                let of_fallback = step.def.fallback_writes()
                    && has_fallback_in_doubt(detail, node.outcome)
                    && notes.is_none_or(|notes| notes.fallback.is_none());
                is_committed
                    && matches!(node.outcome, Outcome::Failed | Outcome::Cancelled)
                    && !step.policy.is_repeatable()
                    && (of_work || of_fallback)
            }
        }
    }
}

impl Driver<'_> {
    /// Logs each write that a run leaves behind when its runtime drops it.
    #[cold]
    pub fn log_lost_run(&self) {
        let record = self.record();
        logs::run_lost(&record.context(ROOT));
        for (id, node) in record.nodes.iter().enumerate() {
            if record.def(id).access().is_write()
                && record.writes(id) == Writes::MayHaveApplied
                && node.undo != Some(UndoStatus::Done)
            {
                let cx = record.context(id);
                let is_undo_owed = record.def(id).undo.is_some() && !self.schedule.is_committed();
                tracing::error!(
                    target: "stepweave::run",
                    flow = cx.flow(),
                    step = cx.step(),
                    run_id = %cx.run_id(),
                    trace_id = %cx.trace_id(),
                    idempotency_key = cx.step_key(),
                    "{}",
                    if is_undo_owed { "a lost run owes this step's undo" } else { "a lost run had sent this write" }
                );
            }
        }
    }
}
