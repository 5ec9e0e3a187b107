//! Keeps each node's value, error and attempts in step with the entries that the machine accepts.
//!
//! A live event comes with its value. For a replayed entry, the value is first read back from its text.

use std::collections::HashSet;
use std::error::Error;
use std::time::Duration;

use super::{Executor, LiveEvent};
use crate::context::Role;
use crate::error::{StepError, catch_panic};
use crate::heavy::without_deferring;
use crate::journal::codec::{load_error, load_value};
use crate::journal::entry::{AttemptInfo, Entry, Event};
use crate::journal::error::{IllegalEntry, Mismatch, ReplayError};
use crate::journal::machine::{ActionKind, Origin, Transition, nodes_dropped_by};
use crate::moment::Moment;
use crate::report::AttemptReport;
use crate::run::{FIRST_SHRUNK_NODE, attempt_reports};
use crate::schedule::{Ending, NodeId};
use crate::status::{Outcome, UndoStatus};
use crate::value::AnyValue;

const ANSWERS_ITS_ACTION: &str = "a live event answers its node's action";

impl Executor<'_> {
    /// The entry that records a live event.
    pub fn entry(&mut self, id: NodeId, event: Event, error: Option<&StepError>) -> Entry {
        let path = self.machine.path(&self.driver.schedule, id);
        let mut entry = Entry::new(self.driver.now(), path, event);
        let record = self.driver.record();
        debug_assert_eq!(entry.step, record.path(id), "the journal and the report must name a step alike");
        entry.attempts = match entry.event.attempts() {
            AttemptInfo::Listed(role) => attempt_reports(record, id, role == Role::Undo, error),
            AttemptInfo::ListedIfKnown => attempt_reports(record, id, false, error),
            AttemptInfo::Added(role) => {
                let mut attempts = attempt_reports(record, id, role == Role::Undo, error);
                self.keep_unlisted(id, &mut attempts);
                attempts
            }
            AttemptInfo::Nothing | AttemptInfo::Begun(_) | AttemptInfo::NeverMade => Vec::new(),
        };
        if matches!(entry.event, Event::Succeeded { .. } | Event::Failed { .. } | Event::Degraded { .. }) {
            entry.cache = self.driver.record().cache_use(id);
        }
        entry
    }

    /// Applies a live event, and gives its entry. The caller must then take the machine's commands.
    pub fn apply(&mut self, LiveEvent { node, event, value, error }: LiveEvent) -> Entry {
        let entry = self.entry(node, event, error.as_ref());
        self.apply_entry(node, &entry, Origin::ThisExecutor, value, error).expect(ANSWERS_ITS_ACTION);
        entry
    }

    /// Applies a live event that no journal gets, so that its entry needs no path or attempts.
    pub(super) fn apply_unrecorded(&mut self, LiveEvent { node, event, value, error }: LiveEvent) {
        let entry = Entry::new(self.driver.now(), String::new(), event);
        self.apply_entry(node, &entry, Origin::ThisExecutor, value, error).expect(ANSWERS_ITS_ACTION);
    }

    /// Applies stored entries, and gives the node of each. It can be called again with the entries that follow.
    pub fn replay(&mut self, entries: Vec<Entry>) -> Result<Vec<NodeId>, ReplayError> {
        let ends = entries.iter().filter(|entry| matches!(entry.event, Event::Closed | Event::Failed { .. }));
        self.recorded_closings = ends.map(|entry| entry.step.clone()).collect();
        let nodes = without_deferring(|| self.apply_stored(entries));
        self.recorded_closings = HashSet::new();
        nodes
    }

    fn apply_stored(&mut self, entries: Vec<Entry>) -> Result<Vec<NodeId>, ReplayError> {
        let mut nodes = Vec::with_capacity(entries.len());
        self.driver.is_replaying = true;
        self.drain_commands();
        for mut entry in entries {
            let id = self.machine.check(&self.driver.schedule, &entry)?;
            self.driver.clock = Some(entry.at());
            self.start_clock_if_unstarted(id);
            self.restore_attempts(id, &mut entry);
            let value = self.restore_value(id, &mut entry)?;
            let error = self.restore_error(&mut entry)?;
            self.apply_entry(id, &entry, Origin::Elsewhere, value, error)?;
            self.drain_commands();
            nodes.push(id);
        }
        self.machine.forget_signal_changes();
        self.driver.clock = None;
        self.driver.is_replaying = false;
        Ok(nodes)
    }

    /// Live and replayed entries both come through here.
    fn apply_entry(
        &mut self,
        id: NodeId,
        entry: &Entry,
        origin: Origin,
        value: Option<AnyValue>,
        error: Option<StepError>,
    ) -> Result<(), IllegalEntry> {
        let is_fallback = self.machine.kind(id) == Some(ActionKind::Fallback);
        self.latest_entry_at = self.latest_entry_at.max(entry.at());
        self.driver.forget_nodes(&nodes_dropped_by(&self.driver.schedule, id, &entry.event));
        let transition = self.machine.apply(&mut self.driver.schedule, id, entry, origin)?;
        if transition.completes_action() {
            self.pauses.remove(&id);
            self.delays.remove(&id);
        }
        match transition {
            Transition::End(ending) => {
                if self.waits.remove(&id).is_some() && ending != Ending::Cancelled {
                    self.restart_deadlines(id);
                }
                match (error, ending) {
                    (Some(error), _) if is_fallback => self.driver.record_fallback_failure(id, error),
                    (Some(error), Ending::Failed { outcome_unknown }) => {
                        self.driver.record_failure(id, error.with_outcome_unknown(outcome_unknown));
                    }
                    _ => {}
                }
                let now = self.driver.now();
                let data = self.driver.schedule.data_mut(id);
                data.ended = now;
                data.value = value;
                if is_fallback && ending == Ending::Succeeded {
                    data.detail_mut().recovered = true;
                }
                self.note(id, entry, None);
                if id >= FIRST_SHRUNK_NODE && ending == Ending::Succeeded {
                    self.driver.shrink_node(id);
                }
            }
            Transition::EndUndo { .. } => self.record_undo(id, error),
            Transition::Sleep { .. } | Transition::Wake { .. } => match (&entry.event, error) {
                (Event::Paused(pause), Some(error)) => {
                    self.note_pause(id, Role::Work, pause, &entry.attempts, error);
                }
                (Event::UndoPaused(pause), Some(error)) => {
                    self.note_pause(id, Role::Undo, pause, &entry.attempts, error);
                }
                (Event::Delayed(delay), _) => {
                    self.delays.insert(id, delay.clone());
                }
                (event, _) => self.note_wait(id, event),
            },
            Transition::OpenRound { .. } => {
                if let Event::Round(start) = &entry.event {
                    self.note_round(id, start, value);
                }
            }
            Transition::Restart => {
                self.resumed_at = self.resumed_at.max(entry.at());
                self.restart_limits();
            }
            Transition::Note => self.note(id, entry, value),
            Transition::Begin
            | Transition::Open { .. }
            | Transition::Cancel { .. }
            | Transition::RememberUndoSent
            | Transition::RememberUndone
            | Transition::RememberSentOnFailure => {}
        }
        Ok(())
    }

    /// Notes how an undo ended, and logs that unless it is being replayed.
    pub fn record_undo(&mut self, id: NodeId, error: Option<StepError>) {
        let status = if error.is_none() { UndoStatus::Done } else { UndoStatus::Failed };
        self.driver.record_undo(id, error);
        if !self.driver.is_replaying {
            self.driver.announce_undo(id, status);
        }
    }

    /// Moves an entry's attempts to its node, for the report. Those of a pause are added when it is applied.
    fn restore_attempts(&mut self, id: NodeId, entry: &mut Entry) {
        if matches!(entry.event.attempts(), AttemptInfo::Added(_)) {
            return;
        }
        let at = entry.at();
        let attempts = std::mem::take(&mut entry.attempts);
        let data = self.driver.schedule.data_mut(id);
        if entry.cache.is_some() {
            data.detail_mut().cache_use = entry.cache;
        }
        match entry.event.attempts() {
            AttemptInfo::Nothing | AttemptInfo::Added(_) => {}
            AttemptInfo::Begun(Role::Undo) => {
                push_interrupted(&mut data.detail_mut().earlier_undo_attempts, at)
            }
            AttemptInfo::Begun(_) => push_interrupted(&mut data.detail_mut().earlier_attempts, at),
            AttemptInfo::Listed(Role::Undo) => {
                let began = attempts.first().map_or(at, |first| Moment::START.after(Some(first.started)));
                let detail = data.detail_mut();
                detail.undo_times = Some(began..at);
                detail.earlier_undo_attempts = attempts;
            }
            AttemptInfo::ListedIfKnown if attempts.is_empty() => {}
            AttemptInfo::Listed(_) | AttemptInfo::ListedIfKnown | AttemptInfo::NeverMade => {
                data.detail_mut().earlier_attempts = attempts;
            }
        }
    }

    /// Gives the value with which an entry ends its node, or that it hands to a round. A container that
    /// the entry opens gets its input back.
    fn restore_value(&mut self, id: NodeId, entry: &mut Entry) -> Result<Option<AnyValue>, ReplayError> {
        let Entry { step, event, .. } = entry;
        if let Event::Opened { items, .. } = *event {
            self.reopen(id, step, items, event.contents_mut().input.as_deref())?;
        } else if let Event::Round(start) = event {
            let (Some(text), Some(value_type)) = (&start.previous, self.driver.def(id).journalled_input)
            else {
                return Ok(None);
            };
            return load_value(self.codec, value_type, text)
                .map(Some)
                .map_err(|reason| unreadable(step, "value", reason));
        } else if let Event::Closed = event {
            let value = catch_panic(|| self.driver.compute_value(id)).flatten();
            return value.map_err(|error| mismatch(step, Mismatch::CannotClose(error)));
        } else if let Event::WaitEnded = event {
            let value = self.result_of_wait(id);
            return value.map(Some).map_err(|error| unreadable(step, "value", error.to_string().into()));
        } else if matches!(event, Event::Waiting { .. }) && !self.is_wait(id) {
            return Err(mismatch(step, Mismatch::NotReached));
        }
        let Some(text) = event.contents_mut().value else { return Ok(None) };
        let value = load_value(self.codec, self.driver.def(id).value_type, text);
        value.map(Some).map_err(|reason| unreadable(step, "value", reason))
    }

    fn reopen(
        &mut self,
        id: NodeId,
        step: &str,
        recorded: usize,
        text: Option<&String>,
    ) -> Result<(), ReplayError> {
        let cannot_open = |error| mismatch(step, Mismatch::CannotOpen(error));
        let input = match (text, self.driver.def(id).journalled_input) {
            (Some(text), Some(input_type)) => Some(
                load_value(self.codec, input_type, text)
                    .map_err(|reason| unreadable(step, "list", reason))?,
            ),
            _ => self.driver.read_input(id).map_err(cannot_open)?,
        };
        let found = self.prepare_container(id, input).map_err(cannot_open)?;
        if found == recorded { Ok(()) } else { Err(mismatch(step, Mismatch::ItemCount { recorded, found })) }
    }

    fn restore_error(&self, entry: &mut Entry) -> Result<Option<StepError>, ReplayError> {
        let Some(error) = entry.event.contents_mut().error else { return Ok(None) };
        load_error(self.codec, error).map(Some).map_err(|reason| unreadable(&entry.step, "value", reason))
    }
}

fn mismatch(step: &str, mismatch: Mismatch) -> ReplayError {
    ReplayError::Mismatch { step: step.to_owned(), mismatch }
}

fn unreadable(step: &str, what: &'static str, reason: Box<dyn Error + Send + Sync>) -> ReplayError {
    ReplayError::UnreadableValue { step: step.to_owned(), what, reason: reason.into() }
}

/// Adds an attempt that stands for whatever a process did before it stopped.
fn push_interrupted(attempts: &mut Vec<AttemptReport>, at: Moment) {
    attempts.push(AttemptReport {
        number: attempts.last().map_or(1, |last| last.number.saturating_add(1)),
        outcome: Outcome::Cancelled,
        started: at.since(Moment::START),
        queued: Duration::ZERO,
        ran: Duration::ZERO,
        thread: Some("(an earlier process)".into()),
        error: None,
    });
}
