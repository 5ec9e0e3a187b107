//! Turns a long retry pause into an entry, and goes on from that entry with the next attempt.

use std::sync::OnceLock;
use std::time::Duration;

use super::{Executor, LiveEvent};
use crate::context::{Context, Role};
use crate::error::StepError;
use crate::journal::codec::save_error;
use crate::journal::entry::{Event, Pause, add_attempts, due_micros};
use crate::journal::machine::Sent;
use crate::moment::Moment;
use crate::policy::{DEFAULT_UNDO_TIMEOUT, Progress, StoredRetry};
use crate::report::AttemptReport;
use crate::schedule::NodeId;
use crate::telemetry::logs;

/// The last pause of an action that has not ended.
pub(super) struct LastPause {
    pub pause: Pause,
    pub error: StepError,
    /// The number of the last attempt that an entry has listed.
    listed: u32,
}

impl Executor<'_> {
    pub(super) fn progress(&self, id: NodeId, role: Role) -> Option<&Progress> {
        let detail = self.driver.schedule.nodes()[id].data.detail.as_ref()?;
        match role {
            Role::Work => detail.progress.as_deref(),
            Role::Undo => detail.undo_progress.as_deref(),
            Role::Fallback => None,
        }
    }

    /// From when the own timeout of an action that is about to be launched counts. Earlier attempts and their pauses
    /// have used some of it, but waiting for the journal and downtime have not.
    pub(super) fn own_clock_start(&mut self, id: NodeId) -> Moment {
        let used = self.pauses.get(&id).map_or(0, |last| last.pause.used_us);
        let age = self.driver.now().since(Moment::START);
        Moment::START.after(Some(age.saturating_sub(Duration::from_micros(used))))
    }

    /// Tells the policy of a job that has just been made where earlier attempts left off, and to journal long pauses.
    pub(super) fn link_retry(&self, id: NodeId, role: Role, since: Moment) {
        let Some(progress) = self.progress(id, role) else { return };
        let last = self.pauses.get(&id);
        let is_undo = role == Role::Undo;
        let has_default_timeout = is_undo && self.driver.def(id).undo_timeout.is_none();
        let stored = StoredRetry {
            earlier_attempts: last.map_or(0, |last| last.pause.attempt),
            follows_unknown_outcome: last.is_some_and(|last| last.pause.follows_unknown_outcome),
            since,
            slows_down: is_undo && self.driver.undo_timeout(id) > DEFAULT_UNDO_TIMEOUT,
            // Otherwise one call that is never answered would take the whole hour.
            attempt_timeout: has_default_timeout.then_some(DEFAULT_UNDO_TIMEOUT),
            pause: OnceLock::new(),
        };
        progress.store(stored, last.map(|last| last.error.clone()));
    }

    /// The event for a job that has ended with `error`, if it ended only to pause.
    pub(super) fn pause_event(&mut self, id: NodeId, role: Role, error: &StepError) -> Option<LiveEvent> {
        let now = self.driver.now();
        let progress = self.progress(id, role)?;
        let stored = progress.stored()?;
        let long = *stored.pause.get()?;
        let summary = progress.summary();
        // A refusal does not replace the error of an attempt that was sent.
        let error = summary.last_error.as_ref().unwrap_or(error).clone();
        let error = if summary.has_sent { error.after_sent_attempt() } else { error };
        logs::paused(
            &Context { role, ..self.driver.record().context(id) },
            long.attempt,
            long.length,
            &error,
        );
        let until = now.after(Some(long.length));
        let pause = Pause {
            until_us: due_micros(until),
            attempt: long.attempt,
            used_us: u64::try_from(until.since(stored.since).as_micros()).unwrap_or(u64::MAX),
            error: save_error(self.codec, &error),
            outcome_unknown: summary.outcome_unknown(),
            follows_unknown_outcome: long.follows_unknown_outcome,
            was_cut_off: self.was_cut_off(id),
        };
        let event = if role == Role::Undo { Event::UndoPaused(pause) } else { Event::Paused(pause) };
        Some(LiveEvent { error: Some(error), ..LiveEvent::new(id, event) })
    }

    /// Whether some attempt of the node's action was in flight when its process stopped.
    pub(super) fn was_cut_off(&self, id: NodeId) -> bool {
        self.machine.action(id).is_some_and(|action| action.sent == Sent::Maybe)
            || self.pauses.get(&id).is_some_and(|last| last.pause.was_cut_off)
    }

    /// Leaves only those of an action's attempts that no pause has listed.
    pub(super) fn keep_unlisted(&self, id: NodeId, attempts: &mut Vec<AttemptReport>) {
        let listed = self.pauses.get(&id).map_or(0, |last| last.listed);
        attempts.retain(|attempt| attempt.number > listed);
    }

    /// Keeps what a pause's entry says, in place of the record of the future that it has ended.
    pub(super) fn note_pause(
        &mut self,
        id: NodeId,
        role: Role,
        pause: &Pause,
        added: &[AttemptReport],
        error: StepError,
    ) {
        let data = self.driver.schedule.data_mut(id);
        data.began &= role == Role::Undo;
        let detail = data.detail_mut();
        let (progress, attempts) = match role {
            Role::Undo => (&mut detail.undo_progress, &mut detail.earlier_undo_attempts),
            _ => (&mut detail.progress, &mut detail.earlier_attempts),
        };
        *progress = None;
        add_attempts(attempts, added.to_vec());
        let listed = attempts.last().map_or(0, |last| last.number);
        self.pauses.insert(id, LastPause { pause: pause.clone(), error, listed });
    }
}
