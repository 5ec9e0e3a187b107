//! The thread that owns the file. It batches writes into one commit, and acts on them only once they are on disk.

mod commit;
mod opening;
mod timing;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use stepweave::RunId;
use tokio::task::JoinHandle;

use self::commit::CommitFailure;
pub use self::commit::CommitHook;
use super::columns::{RunNumber, from_micros};
use super::database::Database;
use super::expiry::Sweeper;
use super::inspect::SnapshotSource;
use super::lateness::Lateness;
use super::load::NewRow;
use super::outbox::Outbox;
use super::queues::Queues;
use super::reads;
use super::reply::Reply;
use super::request::{Applied, Change, Progress, Request, RunChange, Until};
use super::runner::{RunHandle, Runner};
use super::suspects::Suspects;
use super::transaction::ClaimedRun;
use super::uptime::Uptime;
use super::waiters::Waiters;
use crate::backend::{Fetched, RunRecord, StoreConfig};
use crate::clock::Clock;
use crate::error::{StoreError, errors};

const MAX_REQUESTS_PER_COMMIT: usize = 4096;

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
    /// The ids of the same runs.
    running_ids: HashSet<RunId>,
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

impl Writer {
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
                    Request::MakeFile(reply) => reply.send(self.make_file()),
                    Request::Path(reply) => reply.send(Ok(self.db.file().map(PathBuf::from))),
                    Request::Wait(id, until, reply) => self.wait(id, until, reply),
                    Request::Show(run, reply) => reply.send(Ok(self.ask_to_show(run))),
                    Request::Health(reply) => reply.send(self.health()),
                    Request::Drain(reply) => {
                        self.begin_draining();
                        self.drain_waiters.push(reply);
                    }
                    Request::Close(reply) => return reply.send(Ok(self.close())),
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
                    reply.send(Ok(()));
                }
            }
        }
    }

    /// Notes for the next process that this one is alive, and starts the suspects whose turn has come.
    fn heartbeat(&mut self) {
        let next_timer = self.queues.next_wake(usize::MAX).map(from_micros);
        self.uptime.heartbeat(&self.db, !self.running.is_empty(), next_timer);
        self.suspects.heartbeat(&self.db);
        self.start_runs(Vec::new(), HashMap::new(), &mut Outbox::new(&self.runner.runtime));
    }

    fn start_runs(
        &mut self,
        claimed: Vec<ClaimedRun>,
        mut new_rows: HashMap<RunNumber, NewRow>,
        outbox: &mut Outbox,
    ) {
        for claimed in self.suspects.admit(&self.db, claimed) {
            let run = claimed.run;
            if let Some(outcome) = self.suspects.take_verdict(&self.db, run) {
                self.runner.set_aside(claimed, outcome);
            } else {
                self.running_ids.insert(claimed.id);
                let is_watched = self.suspects.is_watched(run);
                self.running.insert(
                    run,
                    self.runner.start(&self.db, claimed, new_rows.remove(&run), is_watched, outbox),
                );
            }
        }
    }

    fn begin_draining(&mut self) {
        self.is_draining = true;
        self.uptime.stop(&self.db);
        self.suspects.stop(&self.db);
    }

    /// Once writes are refused, a run that started would only be suspended.
    fn may_start_runs(&self) -> bool {
        !self.is_draining && !self.runner.write_gate.is_closed()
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

    fn ask_to_show(&self, run: RunNumber) -> SnapshotSource {
        match self.running.get(&run) {
            Some(handle) => handle.feedback.ask_to_show(),
            None if self.suspects.is_watched(run) => SnapshotSource::Suspected,
            None => SnapshotSource::NoTask,
        }
    }

    fn accept_change(&mut self, change: Change, reply: Reply<Applied>) {
        // A store that is draining takes no new work, but the runs that it has can still be told things.
        let is_new_work = match &change {
            Change::Run(_, RunChange::Act(action)) => action.change.is_for_stuck_run(),
            change => matches!(change, Change::Submit { .. }),
        };
        match self.health() {
            Err(error) if is_new_work || self.failure.is_some() => reply.send(Err(error)),
            _ if let Err(error) = self.make_file_for(&change) => reply.send(Err(error)),
            _ => {
                if matches!(change, Change::Submit { .. }) {
                    self.sweeper.note_submission();
                }
                self.has_had_waiting_callers |= matches!(change, Change::Submit { caller_waits: true, .. });
                self.pending_changes.push(PendingChange { change, reply: Some(reply) });
            }
        }
    }

    fn wait(&mut self, id: RunId, until: Until, reply: Reply<Fetched<RunRecord>>) {
        if self.failure.is_none() && self.running_ids.contains(&id) {
            return self.waiters.add_to_active(id, until, reply);
        }
        let run = match (reads::get_unless_large(&self.db, id), self.corruption()) {
            (Ok(Fetched::Run(run)), Some(error)) if !run.summary.status.has_ended() => {
                return reply.send(Err(error.clone()));
            }
            (Ok(Fetched::Run(run)), _) => run,
            (large_or_failed, _) => return reply.send(large_or_failed),
        };
        if !self.config.recover && !run.summary.status.has_ended() {
            self.pending_changes.push(PendingChange::of_writer(id, RunChange::Resume));
        }
        self.waiters.add(run, until, reply, self.clock.now());
    }

    /// Aborts the running runs, commits what is pending, and closes the file. Returns the aborted tasks.
    fn close(mut self) -> Vec<JoinHandle<()>> {
        self.db.readers.close();
        let aborted = self.running.drain().filter_map(|(_, handle)| handle.abort()).collect();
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
