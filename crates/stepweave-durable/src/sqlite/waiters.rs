//! The callers who wait for runs to end, or to park.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::SystemTime;

use stepweave::RunId;

use super::request::{Reply, Until, respond};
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
            return respond(reply, Ok(Fetched::Run(run)));
        }
        let waiters = self.0.entry(run.summary.id).or_default();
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
        read: impl FnOnce() -> Result<Fetched<RunRecord>, StoreError>,
    ) {
        let Entry::Occupied(mut waiters) = self.0.entry(id) else { return };
        let run = read();
        let is_done = |waiter: &mut Waiter| match &run {
            Ok(Fetched::Run(run)) => has_reached(run, waiter.until, now),
            Ok(Fetched::Large(_)) | Err(_) => true,
        };
        for waiter in waiters.get_mut().extract_if(.., is_done) {
            respond(waiter.reply, run.clone());
        }
        if waiters.get().is_empty() {
            waiters.remove();
        }
    }

    /// Tells every waiter that its run cannot get any further.
    pub fn fail_all(&mut self, error: &StoreError) {
        for waiter in self.0.drain().flat_map(|(_, waiters)| waiters) {
            respond(waiter.reply, Err(error.clone()));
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
