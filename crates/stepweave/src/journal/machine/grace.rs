//! Gives a wait for a signal more time when an outage of ours may have kept its sender out.
//!
//! A sender that got no answer tries again, and one that backs off waits about as long as it has been failing. So a
//! wait lasts as long after an outage as it had lost to it, but no longer than its own timeout or [`LONGEST_GRACE`].
//! A timer needs no sender, and `expires` is a promise to the run's caller, so neither moves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Machine, Stage};
use crate::journal::entry::{Entry, Event, due_micros, moment_of};
use crate::moment::Moment;
use crate::schedule::{NodeId, Schedule};

/// The longest that a wait for a signal is kept open after an outage.
pub const LONGEST_GRACE: Duration = Duration::from_hours(1);

/// A time in which a run could be sent no signal. Both ends count from when the run began. This is a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    /// The last time at which a signal is known to have been possible.
    pub began: Duration,
    /// When signals could be sent again.
    pub ended: Duration,
}

/// What bounds the grace of one wait.
#[derive(Clone, Copy)]
pub(super) struct SignalTimeout {
    began: Moment,
    longest_grace: Duration,
    expires_at: Moment,
    began_past_commit: bool,
    /// The first grace sets this, so that restart after restart cannot keep the wait open for ever.
    last_outage_at: Moment,
}

impl SignalTimeout {
    /// The due time after `outages`, which are in order. An outage that has been counted before changes nothing.
    fn extend(&mut self, mut due: Moment, outages: &[Outage]) -> Moment {
        for outage in outages {
            let [began, ended] = [outage.began, outage.ended].map(|time| Moment::START.after(Some(time)));
            let lost = ended.since(began.max(self.began));
            let until = ended.after(Some(lost.min(self.longest_grace)));
            if began <= due.min(self.last_outage_at) && until > due {
                due = until;
                self.last_outage_at = self.last_outage_at.min(ended.after(Some(self.longest_grace)));
            }
        }
        due
    }
}

impl Machine<'_> {
    /// Keeps what a `Waiting` or an `Extended` entry says of the timeout of a wait for a signal.
    pub(super) fn note_timeout(&mut self, id: NodeId, entry: &Entry, is_committed: bool) {
        match entry.event {
            Event::Waiting { signal: Some(_), until_us: Some(until_us), past_commit, expires_us, .. } => {
                let own_due = moment_of(past_commit.map_or(until_us, |later| later.until_us));
                let timeout = SignalTimeout {
                    began: entry.at(),
                    longest_grace: own_due.since(entry.at()).min(LONGEST_GRACE),
                    expires_at: expires_us.map_or(Moment::NEVER, moment_of),
                    began_past_commit: is_committed,
                    last_outage_at: Moment::NEVER,
                };
                self.signals.timeouts.insert(id, timeout);
            }
            Event::Extended { last_outage_us, .. } => {
                if let Some(timeout) = self.signals.timeouts.get_mut(&id) {
                    timeout.last_outage_at = moment_of(last_outage_us);
                }
            }
            _ => {}
        }
    }

    /// The waits for signals that are asleep, and due by `now`.
    pub fn overdue_signal_waits(&self, now: Moment) -> Vec<NodeId> {
        let due = self.sleepers.iter().take_while(|&&(due, _)| due <= now).map(|&(_, id)| id);
        due.filter(|id| self.signals.timeouts.contains_key(id)).collect()
    }

    /// When the first wait for a signal that is asleep times out.
    pub fn next_signal_timeout(&self) -> Option<Moment> {
        self.sleepers.iter().find(|(_, id)| self.signals.timeouts.contains_key(id)).map(|&(due, _)| due)
    }

    /// The event that extends an overdue wait, if `outages` leave it any time after `now`.
    pub fn extension<S: Default>(
        &self,
        schedule: &Schedule<'_, S>,
        id: NodeId,
        now: Moment,
        outages: &[Outage],
    ) -> Option<Event> {
        let mut timeout = *self.signals.timeouts.get(&id)?;
        let due = timeout.extend(self.action(id)?.ready_at, outages).min(self.expiry_of_wait(schedule, id));
        (due > now).then(|| Event::Extended {
            until_us: due_micros(due),
            last_outage_us: due_micros(timeout.last_outage_at),
        })
    }

    /// Keeps an overdue wait asleep until `until`, or until it expires. No entry records this, so the next process finds
    /// the wait overdue.
    pub fn postpone<S: Default>(&mut self, schedule: &Schedule<'_, S>, id: NodeId, until: Moment) {
        self.sleep(id, Stage::Waiting, until.min(self.expiry_of_wait(schedule, id)));
    }

    /// `expires` ends at the point of no return, except for a flow that began after it.
    fn expiry_of_wait<S: Default>(&self, schedule: &Schedule<'_, S>, id: NodeId) -> Moment {
        let applies = |timeout: &&SignalTimeout| timeout.began_past_commit || !schedule.is_committed();
        self.signals.timeouts.get(&id).filter(applies).map_or(Moment::NEVER, |timeout| timeout.expires_at)
    }
}
