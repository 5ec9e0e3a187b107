//! The record of a policy's attempts. It lives outside the policy's future, so a timeout that drops the future loses
//! nothing.

use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::watch;
use tokio::time::Instant;

use super::StoredRetry;
use crate::context::{Context, Interrupt, ThreadStart};
use crate::error::StepError;
use crate::meters::StepMeters;
use crate::moment::Moment;
use crate::status::{CacheUse, Outcome};
use crate::sync::Mutex;

/// If there are more attempts than this, the log keeps the first ones and the last.
pub(crate) const ATTEMPTS_LOGGED: usize = 100;

#[derive(Default)]
pub(crate) struct Progress {
    summary: Mutex<AttemptSummary>,
    log: Mutex<SmallVec<[AttemptRecord; 1]>>,
    /// A task's own metrics. A step's metrics are found through its context.
    pub task_meters: Option<Arc<StepMeters>>,
    /// After this moment, an attempt may begin only to resolve an unknown outcome.
    begin_by: Option<Moment>,
    stored: OnceLock<Box<StoredRetry>>,
}

/// An attempt that has ended.
#[derive(Clone)]
pub(crate) struct AttemptRecord {
    pub number: u32,
    pub requested: Moment,
    /// When and where the work began, or `None` if the attempt was refused or was dropped in a queue.
    pub began: Option<(Moment, Thread)>,
    pub ended: Moment,
    pub outcome: Outcome,
    /// `None` also for an attempt that failed by being cut off, because only its step knows whose time limit passed.
    pub error: Option<StepError>,
}

/// What is known of all the attempts together.
#[derive(Debug, Clone, Default)]
pub(crate) struct AttemptSummary {
    /// How many attempts really began their work.
    pub attempts: u32,
    /// The time during which an attempt waited for a pool and no other was in flight.
    pub queued: Duration,
    pub last_error: Option<StepError>,
    /// Where the work ran, if not on the thread that started it.
    pub thread: Option<Thread>,
    /// An attempt has failed after it reached its backend, or may have.
    pub has_sent: bool,
    /// When the last pause between two attempts ends, if the policy's future has slept through one.
    pub paused_until: Moment,
    cache_use: Option<CacheUse>,
    in_flight: u32,
    waiting: u32,
    queued_since: Option<Instant>,
    earlier_outcome_unknown: bool,
    succeeded: bool,
    /// Set by [`Progress::withdraw`].
    withdrawn: bool,
    /// Set by [`Progress::give_up`].
    given_up: bool,
    /// Each attempt that is on a pool's thread holds a receiver.
    on_threads: Option<watch::Sender<()>>,
}

impl AttemptSummary {
    /// Whether work that failed or was dropped just now may have taken effect.
    pub fn outcome_unknown(&self) -> bool {
        self.earlier_outcome_unknown || self.succeeded || self.in_flight > 0
    }

    /// Whether one attempt is in flight, and no other may have taken effect.
    pub fn has_lone_attempt(&self) -> bool {
        self.in_flight == 1 && !self.earlier_outcome_unknown && !self.succeeded
    }

    /// Whether an attempt waits for a pool, and no other is in flight.
    pub fn is_queued(&self) -> bool {
        self.queued_since.is_some()
    }

    /// Adds the last attempt's error to the message of a timeout or a refusal, which would otherwise hide it.
    pub fn explain(&self, message: String) -> String {
        match &self.last_error {
            Some(earlier) => format!("{message}; an earlier attempt failed with: {earlier}"),
            None => message,
        }
    }

    fn may_begin(&self) -> bool {
        !self.given_up && (!self.withdrawn || self.earlier_outcome_unknown)
    }

    fn begin(&mut self) {
        self.attempts += 1;
        self.in_flight += 1;
    }

    fn update_queue_time(&mut self) {
        if self.waiting > 0 && self.in_flight == 0 {
            self.queued_since.get_or_insert_with(Instant::now);
        } else if let Some(since) = self.queued_since.take() {
            self.queued += since.elapsed();
        }
    }
}

impl Progress {
    pub fn of_task(meters: Option<Arc<StepMeters>>) -> Self {
        Self { task_meters: meters, ..Self::default() }
    }

    /// The progress of a step or its undo. `follows_unknown_outcome` says that an earlier process may have sent it.
    pub fn of_step(follows_unknown_outcome: bool, begin_by: Option<Moment>) -> Self {
        let summary =
            AttemptSummary { earlier_outcome_unknown: follows_unknown_outcome, ..AttemptSummary::default() };
        Self { summary: Mutex::new(summary), begin_by, ..Self::default() }
    }

    /// Has long pauses left to a journal. `last_error` is that of the attempt before the last such pause. Call this
    /// before the policy's future is first polled.
    pub fn store(&self, stored: StoredRetry, last_error: Option<StepError>) {
        self.stored.get_or_init(|| Box::new(stored));
        if let Some(error) = last_error {
            let mut summary = self.summary.lock();
            summary.has_sent = !error.sent_nothing();
            summary.last_error = Some(error);
        }
    }

    pub fn stored(&self) -> Option<&StoredRetry> {
        self.stored.get().map(|stored| &**stored)
    }

    /// For how long an undo that [slows down](StoredRetry::slows_down) has been failing.
    pub(super) fn outage(&self, cx: &Context) -> Option<Duration> {
        self.stored().filter(|stored| stored.slows_down).map(|stored| cx.run.now().since(stored.since))
    }

    /// The time within which another attempt must begin.
    pub(super) fn time_left_to_begin(&self, cx: &Context) -> Option<Duration> {
        match self.begin_by {
            Some(limit) if limit < cx.limit && self.is_idle() => Some(limit.since(cx.run.now())),
            _ => cx.remaining(),
        }
    }

    /// A thread holds the receiver for as long as it works on an attempt, even if nobody waits for that attempt any
    /// more.
    pub(super) fn occupy_thread(&self) -> watch::Receiver<()> {
        self.summary.lock().on_threads.get_or_insert_default().subscribe()
    }

    /// Returns a channel that closes once no attempt is running on a thread.
    pub fn on_threads(&self) -> Option<watch::Sender<()>> {
        self.summary.lock().on_threads.clone()
    }

    pub fn log(&self) -> SmallVec<[AttemptRecord; 1]> {
        self.log.lock().clone()
    }

    /// The log numbers its attempts from 1. A report puts them after those that the journal has.
    pub(super) fn log_attempt(&self, mut attempt: AttemptRecord) {
        attempt.number -= self.stored().map_or(0, |stored| stored.earlier_attempts);
        let mut log = self.log.lock();
        let replaced = (log.len() == ATTEMPTS_LOGGED).then(|| log.pop());
        log.push(attempt);
        // The replaced record holds the user's error, so it is dropped outside the lock.
        drop(log);
        drop(replaced);
    }

    pub(super) fn note_pause(&self, until: Moment) {
        self.summary.lock().paused_until = until;
    }

    pub fn note_cache(&self, usage: CacheUse) {
        self.summary.lock().cache_use = Some(usage);
    }

    pub fn cache_use(&self) -> Option<CacheUse> {
        self.summary.lock().cache_use
    }

    pub fn summary(&self) -> AttemptSummary {
        self.summary.lock().clone()
    }

    /// Whether no attempt is in flight and none may have taken effect.
    pub fn is_idle(&self) -> bool {
        !self.summary.lock().outcome_unknown()
    }

    /// Marks the last attempt's error if any attempt may have taken effect, because that error stands for them all.
    pub(super) fn mark_if_outcome_unknown(&self, error: StepError) -> StepError {
        if self.is_idle() { error } else { error.outcome_unknown() }
    }

    /// Keeps further attempts from beginning, on any thread, except to resolve an unknown outcome. Returns whether the
    /// work [is idle](Self::is_idle), in which case it can be cancelled safely.
    pub fn withdraw(&self) -> bool {
        let mut summary = self.summary.lock();
        summary.withdrawn = true;
        !summary.outcome_unknown()
    }

    /// Like [`withdraw`](Self::withdraw), but leaves an unknown outcome unresolved. Returns whether no attempt is in flight
    /// or has succeeded.
    pub fn give_up(&self) -> bool {
        let mut summary = self.summary.lock();
        summary.given_up = true;
        summary.in_flight == 0 && !summary.succeeded
    }

    pub(super) fn may_retry(&self) -> bool {
        self.summary.lock().may_begin()
    }

    pub fn waiting(&self) -> QueueTimer<'_> {
        self.update(|summary| summary.waiting += 1);
        QueueTimer(self)
    }

    /// Whether `error` is a refusal that would hide the real error of an earlier attempt.
    pub(super) fn would_be_hidden_by(&self, error: &StepError) -> bool {
        error.is_refusal() && self.summary.lock().last_error.as_ref().is_some_and(|last| !last.is_refusal())
    }

    pub(super) fn has_begun(&self) -> bool {
        self.summary.lock().attempts > 0
    }

    pub(super) fn attempt_began(&self) {
        self.update(AttemptSummary::begin);
    }

    /// Records that a pool's thread begins an attempt. If this returns false, the thread must not begin the work.
    ///
    /// An attempt that is dropped raises `interrupt` before anybody reads the summary. Checking the interrupt under the
    /// lock means that the reader finds either an attempt that began or one that never will.
    pub(super) fn try_begin_on_thread(&self, interrupt: &Interrupt, now: Moment, limit: Moment) -> bool {
        self.update(|summary| {
            let wanted = summary.may_begin() && !interrupt.is_raised();
            if wanted {
                interrupt.thread_start.get_or_init(|| ThreadStart {
                    at: now,
                    limit,
                    thread: std::thread::current(),
                });
                summary.thread = Some(std::thread::current());
                summary.begin();
            }
            wanted
        })
    }

    pub(super) fn attempt_ended(&self, error: Option<&StepError>) {
        // The error that this replaces is the user's, so it is dropped outside the lock.
        let _replaced = self.update(|summary| {
            summary.in_flight -= 1;
            summary.succeeded |= error.is_none();
            let error = error?;
            summary.has_sent |= !error.sent_nothing();
            summary.earlier_outcome_unknown &= !error.is_not_applied();
            summary.earlier_outcome_unknown |= error.is_outcome_unknown();
            summary.last_error.replace(error.clone())
        });
    }

    /// Records a refusal, which never replaces the error of an earlier attempt.
    pub(super) fn attempt_refused(&self, error: &StepError) {
        self.summary.lock().last_error.get_or_insert_with(|| error.clone());
    }

    fn update<T>(&self, update: impl FnOnce(&mut AttemptSummary) -> T) -> T {
        let mut summary = self.summary.lock();
        let result = update(&mut summary);
        summary.update_queue_time();
        result
    }
}

/// Counts an attempt as waiting for a pool until this is dropped.
pub(crate) struct QueueTimer<'a>(&'a Progress);

impl Drop for QueueTimer<'_> {
    fn drop(&mut self) {
        self.0.update(|summary| summary.waiting -= 1);
    }
}
