//! The thread that owns the file. It batches writes into one commit, and acts on them only once they are on disk.
//!
//! If a commit fails, as on a full disk, callers' changes are refused. The progress of running runs is kept and tried
//! again, so those runs wait and lose nothing.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use stepweave::RunId;
use tokio::task::JoinHandle;

use super::columns::{RunNumber, from_micros};
use super::file;
use super::lateness::Lateness;
use super::queues::Queues;
use super::reads::{self, unreadable};
use super::request::{Applied, Change, Progress, Reply, Request, RunChange, Until, respond};
use super::runner::{RunHandle, Runner};
use super::suspects::Suspects;
use super::transaction::{ClaimedRun, Effects, Transaction};
use super::uptime::Uptime;
use super::waiters::Waiters;
use crate::backend::{RunRecord, StoreConfig};
use crate::clock::Clock;
use crate::error::{StoreError, StoreErrorKind, errors};
use crate::outcome::RunOutcome;

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_REQUESTS_PER_COMMIT: usize = 4096;
const COMMIT_RETRY_PAUSE: Duration = Duration::from_millis(200);
/// SQLite's write-ahead log is truncated this long after a write, which removes the last copy of any erased data.
const TRUNCATE_WAL_AFTER: Duration = Duration::from_secs(2);
const MIN_EXPIRY_INTERVAL: Duration = Duration::from_millis(100);
const MAX_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// Wake times are on the wall clock, and the thread sleeps on the monotonic one. The two part when the clock is set or the
/// machine is suspended. So while a run has a timer, the thread reads the wall clock this often, without touching the file.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Lets a test act around each commit. It is called on the store's thread.
pub trait CommitHook: Send {
    /// Returns a statement to run before the transaction, such as a `PRAGMA`.
    fn before(&mut self) -> Option<String> {
        None
    }

    /// Called when a commit has succeeded, before any caller or run learns of it.
    fn after(&mut self) {}
}

pub(super) struct Writer {
    db: Connection,
    path: PathBuf,
    config: StoreConfig,
    clock: Clock,
    commit_hook: Option<Box<dyn CommitHook>>,
    salt: Vec<u8>,
    /// A random number that stands for this process in the rows of parked runs.
    process: i64,
    runner: Runner,
    queues: Queues,
    uptime: Uptime,
    suspects: Suspects,
    pending_progress: Vec<Progress>,
    pending_changes: Vec<PendingChange>,
    running: HashMap<RunNumber, RunHandle>,
    waiters: Waiters,
    lateness: Lateness,
    /// Whether any run was submitted for a caller who waits for its answer.
    has_had_waiting_callers: bool,
    /// Whether a shutdown has begun, after which no run is accepted or started.
    is_draining: bool,
    drain_waiters: Vec<Reply<()>>,
    /// Set while the latest commit is one that failed.
    failure: Option<CommitFailure>,
    next_expiry: Instant,
    truncate_wal_at: Option<Instant>,
}

struct PendingChange {
    change: Change,
    /// `None` for a change that the writer made itself, which outlives a failed commit.
    reply: Option<Reply<Applied>>,
}

impl PendingChange {
    fn of_writer(id: RunId, change: RunChange) -> Self {
        Self { change: Change::Run(id, change), reply: None }
    }
}

struct CommitFailure {
    error: StoreError,
    retry_at: Instant,
}

/// The result of a transaction that committed.
struct Committed {
    queues: Queues,
    effects: Effects,
    /// One for each pending change, in the same order.
    results: Vec<Result<Applied, StoreError>>,
    next_expiry: Instant,
}

impl Writer {
    pub fn open(
        path: PathBuf,
        config: StoreConfig,
        clock: Clock,
        commit_hook: Option<Box<dyn CommitHook>>,
        runner: Runner,
    ) -> Result<Self, StoreError> {
        let db = file::open(&path)?;
        let queues = Queues::read(&db, config.recover).map_err(unreadable)?;
        queues.publish_gauges(None);
        let (salt, process) =
            db.query_row("SELECT salt, random() FROM store", [], |row| row.try_into()).map_err(unreadable)?;
        let abandoned = reads::runs_of_lost_callers(&db).map_err(unreadable)?.into_iter();
        let has_runs = !queues.by_flow.is_empty();
        let uptime = Uptime::open(&db, runner.outages.clone(), clock.clone(), config.recover, has_runs)
            .map_err(unreadable)?;
        let suspects = Suspects::open(&db).map_err(unreadable)?;
        Ok(Self {
            db,
            path,
            config,
            clock,
            commit_hook,
            salt,
            process,
            runner,
            queues,
            uptime,
            suspects,
            pending_progress: Vec::new(),
            pending_changes: abandoned.map(|id| PendingChange::of_writer(id, RunChange::Withdraw)).collect(),
            running: HashMap::new(),
            waiters: Waiters::default(),
            lateness: Lateness::new(),
            has_had_waiting_callers: false,
            is_draining: false,
            drain_waiters: Vec::new(),
            failure: None,
            next_expiry: Instant::now(),
            truncate_wal_at: Some(Instant::now() + TRUNCATE_WAL_AFTER),
        })
    }

    /// Handles requests until the store is closed.
    pub fn serve(mut self, requests: &Receiver<Request>) {
        // The first commit deletes expired runs, and starts the runs that an earlier process left.
        self.commit();
        loop {
            let mut next =
                requests.recv_timeout(self.next_wake().saturating_duration_since(Instant::now())).ok();
            self.truncate_wal_if_due();
            self.heartbeat();
            let mut batch = requests.try_iter().take(MAX_REQUESTS_PER_COMMIT);
            while let Some(request) = next.take().or_else(|| batch.next()) {
                match request {
                    Request::Change(change, reply) => self.accept_change(change, reply),
                    Request::Progress(progress) => self.pending_progress.push(progress),
                    Request::Replayed(run, position, feedback) => {
                        self.suspects.note_position(&self.db, run, position);
                        feedback.set_position_noted();
                    }
                    Request::StopListening => self.uptime.stop(&self.db),
                    Request::Withdraw(id) => {
                        self.pending_changes.push(PendingChange::of_writer(id, RunChange::Withdraw))
                    }
                    Request::Read(query) => query(&self.db, &self.salt),
                    Request::Wait(id, until, reply) => self.wait(id, until, reply),
                    Request::Health(reply) => respond(reply, self.health()),
                    Request::Drain(reply) => {
                        self.begin_draining();
                        self.drain_waiters.push(reply);
                    }
                    Request::Close(reply) => return respond(reply, Ok(self.close())),
                }
            }
            if self.is_commit_due() {
                self.commit();
            }
            if self.lateness.is_due() {
                let only_process = (!self.config.recover).then_some(self.process);
                self.lateness.sample(&self.db, &self.queues, only_process, self.clock.now());
            }
            // A suspended run keeps the store from draining, so that it can be cancelled until the grace is over.
            if self.running.is_empty() && self.queues.suspended.is_empty() {
                for reply in self.drain_waiters.drain(..) {
                    respond(reply, Ok(()));
                }
            }
        }
    }

    /// When the writer has work to do even if no request arrives.
    fn next_wake(&self) -> Instant {
        if let Some(failure) = &self.failure {
            return failure.retry_at;
        }
        let timer = self.time_to_next_run().map(|time| Instant::now() + time.min(CLOCK_CHECK_INTERVAL));
        let sample = self.lateness.next_sample(&self.queues);
        let heartbeats = [self.uptime.next_heartbeat(), self.suspects.next_wake()];
        let times = [timer, sample, self.truncate_wal_at].into_iter().chain(heartbeats);
        times.flatten().fold(self.next_expiry, Instant::min)
    }

    /// Notes for the next process that this one is alive, and starts the suspects whose turn has come.
    fn heartbeat(&mut self) {
        let next_timer = self.queues.next_wake(usize::MAX).map(from_micros);
        self.uptime.heartbeat(&self.db, !self.running.is_empty(), next_timer);
        self.suspects.heartbeat(&self.db);
        self.start_runs(Vec::new());
    }

    fn start_runs(&mut self, claimed: Vec<ClaimedRun>) {
        for claimed in self.suspects.admit(&self.db, claimed) {
            let run = claimed.run;
            if let Some(outcome) = self.suspects.take_verdict(&self.db, run) {
                self.runner.set_aside(claimed, outcome);
            } else {
                self.running.insert(run, self.runner.start(&self.db, claimed, self.suspects.is_watched(run)));
            }
        }
    }

    fn begin_draining(&mut self) {
        self.is_draining = true;
        self.uptime.stop(&self.db);
        self.suspects.stop(&self.db);
    }

    /// How long it is until a parked run is due that could start.
    fn time_to_next_run(&self) -> Option<Duration> {
        let wake_at = self.queues.next_wake(self.config.in_flight).filter(|_| self.may_start_runs())?;
        Some(from_micros(wake_at).duration_since(self.clock.now()).unwrap_or_default())
    }

    /// Once writes are refused, a run that started would only be suspended.
    fn may_start_runs(&self) -> bool {
        !self.is_draining && !self.runner.write_gate.is_closed()
    }

    fn is_commit_due(&self) -> bool {
        match &self.failure {
            Some(failure) => failure.retry_at <= Instant::now(),
            None => {
                self.has_pending_writes()
                    || self.next_expiry <= Instant::now()
                    || self.time_to_next_run() == Some(Duration::ZERO)
            }
        }
    }

    fn has_pending_writes(&self) -> bool {
        !self.pending_progress.is_empty() || !self.pending_changes.is_empty()
    }

    fn truncate_wal_if_due(&mut self) {
        if self.failure.is_none() && self.truncate_wal_at.is_some_and(|at| at <= Instant::now()) {
            self.truncate_wal_at = None;
            // If this fails, the log merely stays as it is.
            let _ = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
    }

    fn health(&self) -> Result<(), StoreError> {
        if self.is_draining {
            return Err(errors::shut_down());
        }
        match &self.failure {
            Some(failure) => Err(failure.error.clone()),
            None => Ok(()),
        }
    }

    fn accept_change(&mut self, change: Change, reply: Reply<Applied>) {
        // A store that is draining takes no new work, but the runs that it has can still be told things.
        let is_new_work = matches!(
            change,
            Change::Submit { .. } | Change::Run(_, RunChange::Retry(_) | RunChange::Discard)
        );
        match self.health() {
            Err(error) if is_new_work || self.failure.is_some() => respond(reply, Err(error)),
            _ => {
                self.has_had_waiting_callers |= matches!(change, Change::Submit { caller_waits: true, .. });
                self.pending_changes.push(PendingChange { change, reply: Some(reply) });
            }
        }
    }

    fn wait(&mut self, id: RunId, until: Until, reply: Reply<RunRecord>) {
        let run = match reads::get(&self.db, id) {
            Ok(run) => run,
            Err(error) => return respond(reply, Err(error)),
        };
        if !self.config.recover && !run.summary.status.has_ended() {
            self.pending_changes.push(PendingChange::of_writer(id, RunChange::Resume));
        }
        self.waiters.add(run, until, reply, self.clock.now());
    }

    fn commit(&mut self) {
        match self.try_commit() {
            Ok(committed) => self.after_commit(committed),
            Err(error) => self.after_failed_commit(&error),
        }
    }

    fn try_commit(&mut self) -> rusqlite::Result<Committed> {
        if let Some(statement) = self.commit_hook.as_mut().and_then(|hook| hook.before()) {
            self.db.execute_batch(&statement)?;
        }
        let rows_changed_before = self.db.total_changes();
        let db = self.db.unchecked_transaction()?;
        let mut transaction = Transaction {
            db: &db,
            config: self.config,
            salt: &self.salt,
            process: self.process,
            now: self.clock.now(),
            outages: &self.runner.outages,
            suspects: &self.suspects,
            queues: self.queues.clone(),
            effects: Effects::default(),
        };
        let mut next_expiry = self.next_expiry;
        if next_expiry <= Instant::now() {
            let retention = self.config.retention.unwrap_or(DEFAULT_RETENTION);
            let has_more = transaction.delete_expired(retention)?;
            if !has_more {
                next_expiry = Instant::now() + retention.clamp(MIN_EXPIRY_INTERVAL, MAX_EXPIRY_INTERVAL);
            }
        }
        for progress in &self.pending_progress {
            transaction.record_progress(progress)?;
        }
        let changes = self.pending_changes.iter();
        let results =
            changes.map(|pending| transaction.apply_change(&pending.change)).collect::<Result<_, _>>()?;
        if self.may_start_runs() {
            transaction.claim_runs()?;
        }
        if self.failure.is_some() {
            // A transaction that needs no new space would succeed on a disk that is still full, so this makes it need some.
            db.execute_batch(
                "INSERT INTO journal VALUES (0, 0, hex(zeroblob(32768))); DELETE FROM journal WHERE run = 0",
            )?;
        }
        let Transaction { queues, effects, .. } = transaction;
        db.commit()?;
        if self.db.total_changes() != rows_changed_before {
            self.truncate_wal_at.get_or_insert_with(|| Instant::now() + TRUNCATE_WAL_AFTER);
        }
        Ok(Committed { queues, effects, results, next_expiry })
    }

    fn after_commit(&mut self, Committed { queues, effects, results, next_expiry }: Committed) {
        if let Some(hook) = &mut self.commit_hook {
            hook.after();
        }
        if self.failure.take().is_some() {
            tracing::warn!(target: "stepweave::store", "the store can be written again");
            self.uptime.set_writable(&self.db);
        }
        self.suspects.note_progress(&self.db, &self.pending_progress);
        queues.publish_gauges(Some(&self.queues));
        self.queues = queues;
        self.queues.remove_empty();
        if self.next_expiry != next_expiry {
            self.next_expiry = next_expiry;
            self.waiters.remove_abandoned();
        }
        for (id, flow) in effects.cancelled_in_queue {
            RunOutcome::cancelled_in_queue().log_and_count(id, &flow, None);
        }
        for (run, signal) in effects.signals {
            if let Some(handle) = self.running.get(&run) {
                handle.feedback.deliver(signal);
            }
        }
        for progress in self.pending_progress.drain(..) {
            match progress {
                Progress::Batch { counts, feedback, .. } => feedback.set_saved(counts),
                Progress::End { run, .. }
                | Progress::Suspended { claimed: ClaimedRun { run, .. }, .. }
                | Progress::Parked { claimed: ClaimedRun { run, .. }, .. } => {
                    self.running.remove(&run);
                }
            }
        }
        for run in effects.cancelled {
            if let Some(handle) = self.running.get(&run) {
                handle.feedback.cancel();
            }
        }
        for (pending, result) in self.pending_changes.drain(..).zip(results) {
            if let Some(reply) = pending.reply {
                respond(reply, result);
            }
        }
        for id in effects.stopped {
            self.waiters.notify(id, self.clock.now(), || reads::get(&self.db, id));
        }
        self.start_runs(effects.claimed);
    }

    fn after_failed_commit(&mut self, cause: &rusqlite::Error) {
        let message = format!("cannot write to the store {}: {cause}", self.path.display());
        let error = StoreError::new(StoreErrorKind::Unavailable, message);
        if self.failure.is_none() {
            self.uptime.set_unwritable();
            tracing::error!(
                target: "stepweave::store",
                error = error.to_string(),
                "new runs are refused, and those under way wait until the store can be written"
            );
        }
        for progress in &self.pending_progress {
            if let Progress::Batch { feedback, .. } = progress {
                feedback.set_failed_to_save();
            }
        }
        self.pending_changes.retain_mut(|pending| {
            let Some(reply) = pending.reply.take() else { return true };
            respond(reply, Err(error.clone()));
            false
        });
        // Once the log is checkpointed into the file, the log's space can be used again.
        let _ = self.db.execute_batch("PRAGMA wal_checkpoint(RESTART)");
        self.failure = Some(CommitFailure { error, retry_at: Instant::now() + COMMIT_RETRY_PAUSE });
    }

    /// Aborts the running runs, commits what is pending, and closes the file. Returns the aborted tasks.
    fn close(mut self) -> Vec<JoinHandle<()>> {
        let aborted = self.running.drain().map(|(_, handle)| handle.abort()).collect();
        self.begin_draining();
        // No pending cancellation may restart a suspended run. The next process will see it.
        self.queues.suspended.clear();
        self.pending_progress.retain(|progress| !matches!(progress, Progress::Suspended { .. }));
        if self.has_had_waiting_callers {
            self.pending_changes.push(PendingChange { change: Change::KeepAll, reply: None });
        }
        if self.has_pending_writes() {
            self.commit();
        }
        aborted
    }
}
