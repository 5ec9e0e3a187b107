//! Executes a stored run on a task of its own, from wherever its journal ends.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use rusqlite::Connection;
use stepweave::unstable::heavy::{Owner, handle_bytes, movable};
use stepweave::unstable::journal::{Exit, Mode, QueuedFor, SavedRun, Suspension};
use stepweave::{MemoryBudget, RunId};
use tokio::task::JoinHandle;

use super::columns::from_micros;
use super::feedback::Feedback;
use super::gate::WriteGate;
use super::journal_writer::JournalWriter;
use super::load::{Loaded, NewRow, RunRow, unreadable_json};
use super::outbox::Outbox;
use super::preparation::{Preparation, Prepared};
use super::readers::Readers;
use super::request::{Progress, Request};
use super::task::Task;
use super::transaction::ClaimedRun;
use super::uptime::OutageLog;
use crate::clock::Clock;
use crate::outcome::RunOutcome;
use crate::program::{Invocation, Programs, ResumeError};
use crate::status::RunStatus;
use crate::trace::TraceContext;

pub(super) struct Runner {
    pub runtime: tokio::runtime::Handle,
    pub programs: Arc<Programs>,
    pub clock: Clock,
    pub requests: mpsc::Sender<Request>,
    pub write_gate: WriteGate,
    pub outages: OutageLog,
    pub readers: Readers,
    pub memory: MemoryBudget,
}

pub(super) struct RunHandle {
    task: Task,
    pub feedback: Arc<Feedback>,
}

impl RunHandle {
    /// Stops the run where it is, as a crash would, with nothing undone.
    pub fn abort(self) -> Option<JoinHandle<()>> {
        self.task.abort()
    }
}

impl Runner {
    /// Ends a run without reading it.
    pub fn set_aside(&self, ClaimedRun { run, id, flow }: ClaimedRun, outcome: RunOutcome) {
        outcome.log_and_count(id, &flow, None);
        let _ = self.requests.send(Request::Progress(Progress::End { run, id, flow, outcome }));
    }

    /// Reads the run's row on the writer's thread, unless that is `new`, and spawns its task. The task's last message says
    /// that the run has ended, is parked or is suspended.
    pub fn start(
        &self,
        db: &Connection,
        ClaimedRun { run, id, flow }: ClaimedRun,
        new: Option<NewRow>,
        is_watched: bool,
        outbox: &mut Outbox,
    ) -> RunHandle {
        let feedback = Arc::<Feedback>::default();
        let mut journal = JournalWriter::new(self, run, Arc::clone(&feedback), is_watched);
        let row = match new {
            Some(new) => Ok(RunRow::new(run, new, journal.account())),
            None => RunRow::read(db, run, journal.account()),
        };
        if row.as_ref().is_ok_and(|row| row.cancel_wanted) {
            // This comes before the task is spawned, so that the run begins no further step.
            feedback.cancel();
        }
        let preparation = Preparation {
            run,
            id,
            readers: self.readers.clone(),
            programs: Arc::clone(&self.programs),
            account: journal.account().clone(),
            feedback: Arc::clone(&feedback),
        };
        let clock = self.clock.clone();
        let owner = Owner::named(&flow);
        let task = outbox.spawn(movable(owner, async move {
            let trace = row.as_ref().map(|row| row.trace.clone()).unwrap_or_default();
            let execution =
                async { execute(preparation.prepare(row).await?, id, &clock, &mut journal).await };
            let result = AssertUnwindSafe(execution).catch_unwind().await;
            let outcome = match result.unwrap_or(Err(ResumeError::Panicked)) {
                Ok(Exit::Ended(outcome)) => outcome,
                Ok(Exit::Suspended(Suspension::Parked { wake_at, signals })) => {
                    journal.flush();
                    let claimed = ClaimedRun { run, id, flow };
                    return journal.send(Progress::Parked { claimed, wake_after: wake_at, signals });
                }
                Ok(Exit::Suspended(Suspension::Closing) | Exit::Detached) => {
                    journal.flush();
                    let claimed = ClaimedRun { run, id, flow };
                    return journal
                        .send(Progress::Suspended { claimed, resumes_at_once: !journal.is_store_closing() });
                }
                Err(error) => {
                    let stuck = RunOutcome::cannot_resume(error);
                    stuck.log_and_count(id, &flow, serde_json::from_str(&trace).ok().as_ref());
                    stuck
                }
            };
            // The journal of a run that is not stuck is deleted as the run ends, so its tail need not be written.
            if outcome.status == RunStatus::Stuck {
                journal.flush();
            }
            journal.charge_outcome(&outcome);
            journal.send(Progress::End { run, id, flow, outcome });
        }));
        RunHandle { task, feedback }
    }
}

async fn execute(
    Prepared { row, program, loaded }: Prepared,
    run_id: RunId,
    clock: &Clock,
    journal: &mut JournalWriter,
) -> Result<Exit<RunOutcome>, ResumeError> {
    let Loaded { input, private, entries, reservation } = loaded;
    journal.resume(&row, reservation);
    handle_bytes(row.size.request + row.size.journal).await;
    let options = serde_json::from_str::<TraceContext>(&row.trace).map_err(unreadable_json)?.options();
    let started_at = from_micros(row.started_at);
    let queued = started_at.duration_since(from_micros(row.submitted_at)).unwrap_or_default();
    let options = options.value(QueuedFor(queued)).value(journal.account().clone());
    drop(row);
    let saved = SavedRun { run_id, started_at, age: clock.elapsed_since(started_at), entries };
    program.run(Invocation { input, private, options, saved }, Mode::Local(journal)).await
}
