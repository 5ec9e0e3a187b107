//! Logs, traces and counts the steps and undos of a run.

use std::time::Duration;

use tracing::Span;

use super::driver::Driver;
use crate::context::{Context, Role};
use crate::moment::Moment;
use crate::plan::Record;
use crate::policy::Progress;
use crate::schedule::{NodeId, ROOT, Shape};
use crate::status::{Outcome, UndoStatus};
use crate::telemetry::logs::Completion;
use crate::telemetry::{self, spans};

impl Driver<'_> {
    /// Opens the run's span and has every step announced. Call this only if there is a subscriber or a recorder.
    #[cold]
    pub fn enable_telemetry(&mut self) {
        self.schedule.announce_every_end();
        let is_embedded = self.run.embedding.is_some();
        if !is_embedded && let Some(meters) = self.run.meters() {
            meters.runs();
        }
        if telemetry::is_subscribed() {
            let span = if is_embedded { Span::current() } else { spans::run(self.run) };
            self.traced = !span.is_disabled();
            self.tracks_attempts |= self.traced;
            self.fast_path &= !self.traced;
            self.schedule.data_mut(ROOT).detail_mut().span = Some(span);
        }
    }

    #[cold]
    pub fn open_span(&mut self, id: NodeId) {
        let record = self.record();
        if id != ROOT && !matches!(record.shape(id), Shape::Handlers { .. }) {
            let span = spans::step(&record.context(id), record.label(id), &record.span(id));
            self.schedule.data_mut(id).detail_mut().span = Some(span);
        }
    }

    /// Whether all that there is to announce is that the node's one attempt succeeded, and that no log is kept of that.
    #[inline(always)]
    pub fn is_only_counted(&self, id: NodeId) -> bool {
        let node = &self.schedule.nodes()[id];
        node.outcome == Outcome::Succeeded
            && node.data.began
            && node.data.detail.is_none()
            && !telemetry::is_subscribed()
    }

    /// The fast path of [`announce`](Self::announce), for a node that [is only counted](Self::is_only_counted).
    #[inline(never)]
    pub fn count_success(&self, id: NodeId) {
        let node = &self.schedule.nodes()[id];
        if let Some(meters) = self.run.step_meters(node.spec()) {
            let queued = self.plan.steps[node.spec()].policy.has_pool().then_some(Duration::ZERO);
            meters.ended(Outcome::Succeeded, node.data.ended.since(node.data.started), queued);
        }
    }

    /// Logs and counts a node that has ended, and closes its span.
    pub fn announce(&mut self, id: NodeId) {
        self.announce_as(id, self.schedule.nodes()[id].outcome);
    }

    #[inline(never)]
    pub fn announce_as(&mut self, id: NodeId, outcome: Outcome) {
        let span = self.schedule.data_mut(id).detail.as_mut().and_then(|detail| detail.span.take());
        let record = self.record();
        let node = &record.nodes[id];
        let elapsed = record.ended(id).since(node.data.started);
        let summary = record.progress(id).map(Progress::summary);
        let queued = summary.as_ref().map(|summary| summary.queued).unwrap_or_default();
        // A fan-out shares its metric series with its items, so it is counted itself only if it ended before it had
        // any.
        let has_items = matches!(record.shape(id), Shape::FanOut { .. })
            && (!node.children().is_empty() || outcome == Outcome::Succeeded);
        if !has_items && let Some(meters) = self.run.step_meters(node.spec()) {
            let has_pool =
                self.plan.steps[node.spec()].policy.has_pool() && (summary.is_some() || node.data.began);
            meters.ended(outcome, elapsed, has_pool.then_some(queued));
        }
        let is_absorbed = record.is_absorbed(id, outcome);
        if is_absorbed || telemetry::is_subscribed() {
            let (attempts, thread) = record.attempts(id, summary.as_ref(), self.thread.as_ref());
            let attempts = attempts + record.progress(id).map_or(0, attempts_before_pause);
            let cx = &record.context(id);
            let span = &span.unwrap_or_else(Span::none);
            let error = record.root_cause(id).map(|(_, error)| error);
            Completion { cx, span, started: node.data.started, elapsed, queued, attempts, thread, error }
                .step(outcome, is_absorbed);
        }
    }

    pub fn announce_undo(&mut self, id: NodeId, status: UndoStatus) {
        let span = self.schedule.data_mut(id).detail_mut().span.take().unwrap_or_else(Span::none);
        let record = self.record();
        if let Some(meters) = self.run.step_meters(record.nodes[id].spec()) {
            meters.undone(status);
        }
        let Some(detail) = &record.nodes[id].data.detail else { return };
        let times = detail.undo_times.clone().unwrap_or(Moment::START..Moment::START);
        Completion {
            cx: &Context { role: Role::Undo, ..record.context(id) },
            span: &span,
            started: times.start,
            elapsed: times.end.since(times.start),
            queued: Duration::ZERO,
            attempts: detail
                .undo_progress
                .as_ref()
                .map_or(0, |progress| progress.summary().attempts + attempts_before_pause(progress)),
            thread: Some(&std::thread::current()),
            error: detail.undo_error.as_ref(),
        }
        .undo();
    }
}

/// How many attempts a stored run made before its last long pause.
fn attempts_before_pause(progress: &Progress) -> u32 {
    progress.stored().map_or(0, |stored| stored.earlier_attempts)
}

impl Record<'_> {
    /// The node's own span if that is open, or else that of its nearest ancestor with an open span.
    pub(super) fn span(self, id: NodeId) -> Span {
        let open = |id: NodeId| self.nodes[id].data.detail.as_ref()?.span.clone();
        self.ancestors(id).find_map(open).unwrap_or_else(Span::none)
    }

    /// Whether the node failed and the run's error will not say so.
    fn is_absorbed(self, id: NodeId, outcome: Outcome) -> bool {
        let node = &self.nodes[id];
        match outcome {
            Outcome::Degraded => self.is_recovered(id),
            Outcome::Failed => matches!(self.shape(node.parent()), Shape::Handlers { .. }),
            _ => false,
        }
    }
}
