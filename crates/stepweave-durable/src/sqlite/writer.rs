//! The thread that owns the file. It batches writes into one commit, and acts on them only once they are on disk.
//!
//! If a commit fails, as on a full disk, callers' changes are refused. The progress of running runs is kept and tried
//! again, so those runs wait and lose nothing. Once a commit has found the file corrupt, nothing more is written to it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use stepweave::RunId;
use tokio::task::JoinHandle;

use super::SqliteFile;
use super::columns::{RunNumber, from_micros};
use super::damage::{damaged, is_corrupt, is_damage};
use super::database::Database;
use super::expiry::{Sweeper, Swept};
use super::indexing::{index_old_runs, unindexed_up_to};
use super::lateness::Lateness;
use super::look::Showing;
use super::queues::Queues;
use super::readers::Readers;
use super::reads::{self, unreadable};
use super::request::{Applied, Change, Progress, Reply, Request, RunChange, Until, respond};
use super::runner::{RunHandle, Runner};
use super::suspects::Suspects;
use super::transaction::{ClaimedRun, Effects, Transaction};
use super::uptime::Uptime;
use super::waiters::Waiters;
use crate::backend::{Fetched, RunRecord, StoreConfig};
use crate::clock::Clock;
use crate::error::{StoreError, StoreErrorKind, errors};
use crate::outcome::RunOutcome;

const MAX_REQUESTS_PER_COMMIT: usize = 4096;
const COMMIT_RETRY_PAUSE: Duration = Duration::from_millis(200);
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
    db: Database,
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
    has_failed_to_make_file: bool,
    sweeper: Sweeper,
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
    is_corrupt: bool,
    retry_at: Instant,
}

/// The result of a transaction that committed.
struct Committed {
    queues: Queues,
    effects: Effects,
    /// One for each pending change, in the same order.
    results: Vec<Result<Applied, StoreError>>,
    swept: Option<Swept>,
}

/// What the writer reads when it opens a file.
struct Loaded {
    salt: Vec<u8>,
    process: i64,
    queues: Queues,
    uptime: Uptime,
    suspects: Suspects,
    withdrawals: Vec<PendingChange>,
}

impl Loaded {
    /// Also starts the indexing of any runs that an earlier release has left.
    fn from(db: &Database, config: StoreConfig, runner: &Runner) -> Result<Self, StoreError> {
        let read = || {
            let queues = Queues::read(db, config.recover)?;
            let (salt, process) =
                db.query_row("SELECT salt, random() FROM store", [], |row| row.try_into())?;
            let abandoned = reads::runs_of_lost_callers(db)?.into_iter();
            let withdrawals = abandoned.map(|id| PendingChange::of_writer(id, RunChange::Withdraw)).collect();
            let has_runs = !queues.by_flow.is_empty();
            let uptime =
                Uptime::open(db, runner.outages.clone(), runner.clock.clone(), config.recover, has_runs)?;
            let suspects = Suspects::open(db)?;
            if unindexed_up_to(db)? > 0 {
                runner.runtime.spawn(index_old_runs(db.readers.clone(), runner.requests.clone()));
            }
            queues.publish_gauges(None);
            Ok(Self { salt, process, queues, uptime, suspects, withdrawals })
        };
        read().map_err(unreadable)
    }
}

impl Writer {
    pub fn open(
        file: SqliteFile,
        config: StoreConfig,
        clock: Clock,
        runner: Runner,
        readers: &Readers,
    ) -> Result<Self, StoreError> {
        let SqliteFile { path, is_made_on_demand, commit_hook } = file;
        let open = if is_made_on_demand { Database::open_if_present } else { Database::open };
        let db = open(&path, readers)?;
        let Loaded { salt, process, queues, uptime, suspects, withdrawals } =
            Loaded::from(&db, config, &runner)?;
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
            pending_changes: withdrawals,
            running: HashMap::new(),
            waiters: Waiters::default(),
            lateness: Lateness::new(),
            has_had_waiting_callers: false,
            is_draining: false,
            drain_waiters: Vec::new(),
            failure: None,
            has_failed_to_make_file: false,
            sweeper: Sweeper::new(config.retention),
        })
    }

    /// Moves a store that is made on demand to its file. Another process may have made that since, and left runs in it.
    fn make_file(&mut self) -> Result<(), StoreError> {
        if self.db.file().is_none() {
            let db = Database::open(&self.path, &self.db.readers)?;
            let withdrawals;
            Loaded {
                salt: self.salt,
                process: self.process,
                queues: self.queues,
                uptime: self.uptime,
                suspects: self.suspects,
                withdrawals,
            } = Loaded::from(&db, self.config, &self.runner)?;
            self.db = db;
            self.pending_changes.extend(withdrawals);
            // This makes a commit due, which starts any such runs.
            self.sweeper = Sweeper::new(self.config.retention);
        }
        Ok(())
    }

    /// Handles requests until the store is closed.
    pub fn serve(mut self, requests: &Receiver<Request>) {
        // The first commit deletes expired runs, and starts the runs that an earlier process left.
        self.commit();
        self.db.readers.resume();
        loop {
            let mut next =
                requests.recv_timeout(self.next_wake().saturating_duration_since(Instant::now())).ok();
            self.db.maintain_wal(self.failure.is_none());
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
                    Request::MakeFile(reply) => respond(reply, self.make_file()),
                    Request::Path(reply) => respond(reply, Ok(self.db.file().map(PathBuf::from))),
                    Request::Wait(id, until, reply) => self.wait(id, until, reply),
                    Request::Show(run, reply) => respond(reply, Ok(self.ask_to_show(run))),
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
        let times = [timer, sample, self.db.wal_due_at()].into_iter().chain(heartbeats);
        times.flatten().fold(self.sweeper.due_at, Instant::min)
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
                    || self.sweeper.is_due()
                    || self.time_to_next_run() == Some(Duration::ZERO)
            }
        }
    }

    fn has_pending_writes(&self) -> bool {
        !self.pending_progress.is_empty() || !self.pending_changes.is_empty()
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

    fn ask_to_show(&self, run: RunNumber) -> Showing {
        match self.running.get(&run) {
            Some(handle) => handle.feedback.ask_to_show(),
            None if self.suspects.is_watched(run) => Showing::Suspected,
            None => Showing::NoTask,
        }
    }

    fn accept_change(&mut self, change: Change, reply: Reply<Applied>) {
        // A store that is draining takes no new work, but the runs that it has can still be told things.
        let is_new_work = match &change {
            Change::Run(_, RunChange::Act(action)) => action.change.is_for_stuck_run(),
            change => matches!(change, Change::Submit { .. }),
        };
        match self.health() {
            Err(error) if is_new_work || self.failure.is_some() => respond(reply, Err(error)),
            _ if let Err(error) = self.make_file_for(&change) => respond(reply, Err(error)),
            _ => {
                if matches!(change, Change::Submit { .. }) {
                    self.sweeper.note_submission();
                }
                self.has_had_waiting_callers |= matches!(change, Change::Submit { caller_waits: true, .. });
                self.pending_changes.push(PendingChange { change, reply: Some(reply) });
            }
        }
    }

    /// Only a new run or a record needs a file. Any other change is to a run, and finds none.
    fn make_file_for(&mut self, change: &Change) -> Result<(), StoreError> {
        if !matches!(change, Change::Submit { .. } | Change::SwapRecord { .. }) {
            return Ok(());
        }
        self.make_file().inspect_err(|error| {
            if !std::mem::replace(&mut self.has_failed_to_make_file, true) {
                let message = "requests that need the store are refused until it can be opened";
                tracing::error!(target: "stepweave::store", error = error.to_string(), "{message}");
            }
        })
    }

    /// The error of the commit that found the file corrupt, if one has.
    fn corruption(&self) -> Option<&StoreError> {
        self.failure.as_ref().filter(|failure| failure.is_corrupt).map(|failure| &failure.error)
    }

    fn wait(&mut self, id: RunId, until: Until, reply: Reply<Fetched<RunRecord>>) {
        let run = match (reads::get_unless_large(&self.db, id), self.corruption()) {
            (Ok(Fetched::Run(run)), Some(error)) if !run.summary.status.has_ended() => {
                return respond(reply, Err(error.clone()));
            }
            (Ok(Fetched::Run(run)), _) => run,
            (large_or_failed, _) => return respond(reply, large_or_failed),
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
            running: &self.running,
            queues: self.queues.clone(),
            effects: Effects::default(),
        };
        let swept = self.sweeper.is_due().then(|| transaction.delete_expired(&self.sweeper)).transpose()?;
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
            self.db.note_write();
        }
        Ok(Committed { queues, effects, results, swept })
    }

    fn after_commit(&mut self, Committed { queues, effects, results, swept }: Committed) {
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
        if let Some(swept) = swept {
            if !swept.has_more {
                self.waiters.remove_abandoned();
            }
            self.sweeper.after_commit(swept);
        }
        for (id, flow) in effects.cancelled_in_queue {
            RunOutcome::cancelled_in_queue().log_and_count(id, &flow, None);
        }
        for (run, signal) in effects.signals {
            if let Some(handle) = self.running.get(&run) {
                handle.feedback.deliver(signal);
            }
        }
        // A run hears of its cancellation first, so that it does not launch a commit whose entry was saved along with that.
        for run in effects.cancelled {
            if let Some(handle) = self.running.get(&run) {
                handle.feedback.cancel();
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
        for (pending, result) in self.pending_changes.drain(..).zip(results) {
            if let Some(reply) = pending.reply {
                respond(reply, result);
            }
        }
        for id in effects.stopped {
            self.waiters.notify(id, self.clock.now(), || reads::get_unless_large(&self.db, id));
        }
        self.start_runs(effects.claimed);
    }

    fn after_failed_commit(&mut self, cause: &rusqlite::Error) {
        let store = format!("the store {}", self.path.display());
        let error = match self.corruption() {
            Some(error) => error.clone(),
            None if is_damage(cause) => damaged(store, cause),
            None => StoreError::new(StoreErrorKind::Unavailable, format!("cannot write to {store}: {cause}")),
        };
        let is_corrupt = is_corrupt(cause) || self.corruption().is_some();
        if is_corrupt {
            // Every later write then fails, the writer's own notes included.
            let _ = self.db.pragma_update(None, "query_only", true);
            self.waiters.fail_all(&error);
        }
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
        let _ = self.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        self.failure =
            Some(CommitFailure { error, is_corrupt, retry_at: Instant::now() + COMMIT_RETRY_PAUSE });
    }

    /// Aborts the running runs, commits what is pending, and closes the file. Returns the aborted tasks.
    fn close(mut self) -> Vec<JoinHandle<()>> {
        self.db.readers.close();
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
