//! The callers who wait for runs to end, or to park.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::SystemTime;

use stepweave::RunId;

use super::outbox::Outbox;
use super::reply::Reply;
use super::request::Until;
use crate::backend::{Fetched, RunRecord};
use crate::error::StoreError;

#[derive(Default)]
pub(super) struct Waiters(HashMap<RunId, Vec<Waiter>>);

struct Waiter {
    until: Until,
    reply: Reply<Fetched<RunRecord>>,
}

impl Waiters {
    /// Replies at once if the run has got far enough already.
    pub fn add(&mut self, run: RunRecord, until: Until, reply: Reply<Fetched<RunRecord>>, now: SystemTime) {
        if has_reached(&run, until, now) {
            return reply.send(Ok(Fetched::Run(run)));
        }
        self.add_to_active(run.summary.id, until, reply);
    }

    /// The run must have neither ended nor parked.
    pub fn add_to_active(&mut self, id: RunId, until: Until, reply: Reply<Fetched<RunRecord>>) {
        let waiters = self.0.entry(id).or_default();
        // Callers that gave up are removed before the list grows, so that polling a long run does not leak.
        if waiters.len() == waiters.capacity() {
            waiters.retain(|waiter| !waiter.reply.is_closed());
        }
        waiters.push(Waiter { until, reply });
    }

    /// Replies to those waiters of a run that have waited long enough. The run may have been retried or woken in the
    /// very commit that ended or parked it, and they then go on waiting.
    pub fn notify(
        &mut self,
        id: RunId,
        now: SystemTime,
        outbox: &mut Outbox,
        read: impl FnOnce() -> Result<Fetched<RunRecord>, StoreError>,
    ) {
        let Entry::Occupied(mut waiters) = self.0.entry(id) else { return };
        let run = read();
        let is_done = |waiter: &mut Waiter| match &run {
            Ok(Fetched::Run(run)) => has_reached(run, waiter.until, now),
            Ok(Fetched::Large(_)) | Err(_) => true,
        };
        let done = Vec::from_iter(waiters.get_mut().extract_if(.., is_done));
        for (run, waiter) in std::iter::repeat_n(run, done.len()).zip(done) {
            outbox.reply(waiter.reply, run);
        }
        if waiters.get().is_empty() {
            waiters.remove();
        }
    }

    /// Tells every waiter that its run cannot get any further.
    pub fn fail_all(&mut self, error: &StoreError) {
        for waiter in self.0.drain().flat_map(|(_, waiters)| waiters) {
            waiter.reply.send(Err(error.clone()));
        }
    }

    /// Forgets the callers that gave up, since a parked run may not end for months.
    pub fn remove_abandoned(&mut self) {
        self.0.retain(|_, waiters| {
            waiters.retain(|waiter| !waiter.reply.is_closed());
            !waiters.is_empty()
        });
    }
}

fn has_reached(run: &RunRecord, until: Until, now: SystemTime) -> bool {
    // A parked run that is due only lacks a slot.
    let is_asleep =
        run.summary.waiting.as_ref().is_some_and(|waiting| waiting.until.is_none_or(|time| time > now));
    run.summary.status.has_ended() || (until == Until::EndedOrWaiting && is_asleep)
}
