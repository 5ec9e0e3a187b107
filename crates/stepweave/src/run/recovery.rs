//! Runs what follows a failure: fallbacks and undos.

use std::sync::Arc;
use std::time::Duration;

use super::driver::Driver;
use super::jobs::Job;
use crate::context::{Context, Role, enclosed_call};
use crate::error::StepError;
use crate::plan::View;
use crate::policy::{DEFAULT_UNDO_TIMEOUT, Progress, STORED_UNDO_TIMEOUT};
use crate::schedule::{Ending, NodeId, Shape};
use crate::status::UndoStatus;
use crate::telemetry::spans;
use crate::value::{AnyValue, erase, into_future, wrap_future};

impl Driver<'_> {
    /// Makes the job for a failed node's fallback. Returns `None` for a step that is optional and has no fallback.
    pub fn fallback_job(&mut self, id: NodeId) -> Option<Result<Job, StepError>> {
        let own_limit = self.now().after(self.own_fallback_limit(id));
        let limit = if self.schedule.is_committed() {
            self.limit_without_deadline(id, own_limit)
        } else {
            let nodes = self.schedule.nodes();
            nodes[nodes[id].parent()].data.limit.min(own_limit)
        };
        if let Some(value) = self.stale_value(id) {
            return Some(value.map(|value| Job::new(id, Role::Fallback, limit, value)));
        }
        let record = self.record();
        let (_, error) = record.root_cause(id)?;
        let Some(fallback) = &self.def(id).fallback else {
            // A required step gets here only for a stale value. It has none, and declines its error.
            return (!self.def(id).optional).then(|| Err(error.clone()));
        };
        let follows_unknown_outcome = self.def(id).fallback_writes()
            && record.nodes[id].data.detail.as_ref().is_some_and(|detail| detail.follows_unknown_outcome);
        let context = Context { limit, role: Role::Fallback, follows_unknown_outcome, ..record.context(id) };
        let call =
            |cx| record.span(id).in_scope(|| fallback.call(&View::around(record, id).with_error(error), cx));
        let work = if self.is_journalled || self.plan.steps[context.spec].policy.marks_errors() {
            enclosed_call(context, |cx| call(cx).map(into_future)).map(wrap_future)
        } else {
            call(context)
        };
        Some(work.map(|work| Job::new(id, Role::Fallback, limit, self.in_span(id, work))))
    }

    /// No deadline applies to an `on_failure` step, so its fallback gets the same timeout as the step. Other fallbacks
    /// have no limit of their own.
    fn own_fallback_limit(&self, id: NodeId) -> Option<Duration> {
        match self.record().shape(self.schedule.nodes()[id].parent()) {
            Shape::Handlers { .. } => self.def(id).timeout,
            _ => None,
        }
    }

    pub fn fallback_timeout_message(&self, id: NodeId) -> String {
        match self.own_fallback_limit(id) {
            Some(limit) => StepError::timed_out(limit).to_string(),
            None if self.schedule.is_committed() => "its fallback timed out".into(),
            None => self.record().timeout_message(id, self.schedule.nodes()[id].parent()),
        }
    }

    /// Ends a failed node as degraded, with its fallback's value or with none.
    pub fn degrade(&mut self, id: NodeId, value: Option<AnyValue>) {
        self.schedule.data_mut(id).detail_mut().recovered = true;
        self.succeed(id, value);
    }

    pub fn fallback_failed(&mut self, id: NodeId, error: StepError) {
        if let Some(error) = self.own_error_of_fallback(id, error) {
            if self.leaves_fallback_in_doubt(id, &error) {
                self.schedule.fallback_took_effect(id, false);
            }
            self.record_fallback_failure(id, error);
        }
        if self.def(id).optional {
            self.degrade(id, None);
        } else {
            self.end(id, Ending::Failed { outcome_unknown: false });
        }
    }

    /// The error of a failed fallback, or `None` if the fallback only declined the step's error by returning it.
    pub fn own_error_of_fallback(&self, id: NodeId, error: StepError) -> Option<StepError> {
        match self.record().root_cause(id) {
            Some((_, given)) if given.has_same_source(&error) => None,
            _ => Some(error),
        }
    }

    /// Whether a fallback that has failed with this error of its own may have written all the same.
    pub fn leaves_fallback_in_doubt(&self, id: NodeId, error: &StepError) -> bool {
        self.def(id).fallback_writes() && error.clone().unknown_unless_marked().is_outcome_unknown()
    }

    /// The fallback's error becomes the step's, and the one that it replaces is kept for the report.
    pub fn record_fallback_failure(&mut self, id: NodeId, error: StepError) {
        let original = self.record().root_cause(id).map(|(_, original)| original.clone());
        let detail = self.schedule.data_mut(id).detail_mut();
        detail.error = Some(error);
        detail.original_error = original;
    }

    /// The time that a node's undo has for all its attempts.
    pub fn undo_timeout(&self, id: NodeId) -> Duration {
        let default = if self.is_journalled { STORED_UNDO_TIMEOUT } else { DEFAULT_UNDO_TIMEOUT };
        self.def(id).undo_timeout.unwrap_or(default)
    }

    /// Makes the job for a node's undo. The undo first waits for any of the step's own work that is still running.
    pub fn undo_job(&mut self, id: NodeId) -> Result<Job, StepError> {
        let def = self.def(id);
        let now = self.now();
        let work = def.undo.as_deref().expect("only a step with an undo is undone");
        let limit = now.after(Some(self.undo_timeout(id)));
        let record = self.record();
        let mut context = Context { limit, role: Role::Undo, ..record.context(id) };
        let overrun = record.overrun(id);
        let parent_span = record.span(record.nodes[id].parent());
        let span = self.traced.then(|| spans::undo(&context, record.label(id), &parent_span));
        let detail = self.schedule.data_mut(id).detail_mut();
        detail.undo_times = Some(now..now);
        detail.span = span;
        context.follows_unknown_outcome = detail.follows_unknown_outcome;
        let progress = Progress::of_step(detail.follows_unknown_outcome, None);
        let progress = Arc::clone(detail.undo_progress.insert(Arc::new(progress)));
        // A step that failed is undone only because its outcome is unknown, unless an operator has found it applied.
        let is_write_unknown = detail.error_of_work().is_some()
            && detail.notes.as_ref().is_none_or(|notes| notes.value.is_none());
        let undo = into_future(self.under_policy(id, work, context, progress)?);
        let undo = wrap_future(async move {
            if let Some(overrun) = overrun {
                overrun.await;
            }
            // Finding nothing to undo is a success only if the write may never have happened, or if an earlier attempt
            // of this undo may have removed it.
            match undo.await {
                Err(error)
                    if error.found_nothing_to_undo() && (is_write_unknown || error.is_outcome_unknown()) =>
                {
                    Ok(erase(()))
                }
                ended => ended,
            }
        });
        Ok(Job::new(id, Role::Undo, limit, undo))
    }

    pub fn undo_ended(&mut self, id: NodeId, error: Option<StepError>) {
        let status = if error.is_none() { UndoStatus::Done } else { UndoStatus::Failed };
        self.schedule.undone(id, error.is_none());
        self.record_undo(id, error);
        self.announce_undo(id, status);
    }

    pub fn record_undo(&mut self, id: NodeId, error: Option<StepError>) {
        let now = self.now();
        let detail = self.schedule.data_mut(id).detail_mut();
        detail.undo_times = detail.undo_times.take().map(|times| times.start..now);
        detail.undo_error = error;
    }
}
