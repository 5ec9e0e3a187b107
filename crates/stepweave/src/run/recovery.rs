//! What follows a failure: fallbacks and undos.

use std::sync::Arc;
use std::task;

use super::driver::Driver;
use super::jobs::{Job, Purpose};
use crate::context::Context;
use crate::error::{StepError, contain};
use crate::flow::{AnyValue, View};
use crate::report::UndoStatus;
use crate::schedule::{Ending, NodeId};
use crate::telemetry::spans;

impl Driver<'_> {
    pub fn recover(&mut self, id: NodeId, cx: &mut task::Context<'_>) {
        let record = self.record();
        let (Some(fallback), Some((_, error))) = (&self.def(id).fallback, record.blame(id)) else {
            return self.degrade(id, None);
        };
        let limit = record.nodes[record.nodes[id].parent].slot.limit;
        let (view, context) =
            (View::around(record, id).with_error(error), Context { limit, ..record.context(id) });
        match contain(|| record.span(id).in_scope(|| fallback.call(&view, context))).flatten() {
            Ok(work) => {
                let work = self.in_span(id, work);
                self.launch(Job { node: id, purpose: Purpose::Fallback, limit, work }, cx);
            }
            Err(error) => self.fallback_failed(id, error),
        }
    }

    pub fn degrade(&mut self, id: NodeId, value: Option<AnyValue>) {
        self.schedule.slot(id).detail().made_up_for = true;
        self.succeed(id, value);
    }

    pub fn fallback_failed(&mut self, id: NodeId, error: StepError) {
        let original = self.record().blame(id).map(|(_, original)| original.clone());
        let declined = original.as_ref().is_some_and(|original| original.has_same_source(&error));
        if !declined {
            let detail = self.schedule.slot(id).detail();
            (detail.error, detail.original_error) = (Some(error), original);
        }
        if self.def(id).optional {
            self.degrade(id, None);
        } else {
            self.end(id, Ending::Failed { unknown: false });
        }
    }

    pub fn undo(&mut self, id: NodeId, cx: &mut task::Context<'_>) {
        let (def, now) = (self.def(id), self.now());
        let work = def.undo.as_deref().expect("only a step with an undo is undone");
        let (limit, record) = (now.after(Some(def.undo_timeout)), self.record());
        let context = Context { limit, undoing: true, ..record.context(id) };
        let around = record.span(record.nodes[id].parent);
        let span = self.traced.then(|| spans::undo(&context, record.label(id), &around));
        let detail = self.schedule.slot(id).detail();
        (detail.undo_times, detail.span) = (Some(now..now), span);
        let progress = Arc::clone(detail.undo_progress.insert(Arc::default()));
        match self.under_policy(id, work, context, progress) {
            Ok(work) => self.launch(Job { node: id, purpose: Purpose::Undo, limit, work }, cx),
            Err(error) => self.undo_ended(id, Some(error)),
        }
    }

    pub fn undo_ended(&mut self, id: NodeId, error: Option<StepError>) {
        let status = if error.is_none() { UndoStatus::Done } else { UndoStatus::Failed };
        self.schedule.undone(id, error.is_none());
        let now = self.now();
        let detail = self.schedule.slot(id).detail();
        detail.undo_times = detail.undo_times.take().map(|times| times.start..now);
        detail.undo_error = error;
        self.announce_undo(id, status);
    }
}
