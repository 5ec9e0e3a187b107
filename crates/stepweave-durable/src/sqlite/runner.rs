//! Executes a stored run on a task of its own, from wherever its journal ends.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use rusqlite::{Connection, ErrorCode};
use stepweave::RunId;
use stepweave::unstable::heavy::{Owner, handle_bytes, movable, move_once};
use stepweave::unstable::journal::{Exit, Mode, QueuedFor, SavedRun, Suspension};
use tokio::task::JoinHandle;

use super::columns::{RunNumber, from_micros};
use super::feedback::Feedback;
use super::gate::WriteGate;
use super::journal_writer::JournalWriter;
use super::request::{Progress, Request};
use super::transaction::ClaimedRun;
use super::uptime::OutageLog;
use crate::clock::Clock;
use crate::outcome::RunOutcome;
use crate::program::{Definition, Invocation, Programs, ResumeError};
use crate::status::RunStatus;
use crate::trace::TraceContext;

/// A flow's files are compiled again after a restart or a reload, which takes milliseconds from this many bytes on.
const LARGE_DEFINITION: usize = 16 << 10;

pub(super) struct Runner {
    pub runtime: tokio::runtime::Handle,
    pub programs: Arc<Programs>,
    pub clock: Clock,
    pub requests: mpsc::Sender<Request>,
    pub write_gate: WriteGate,
    pub outages: OutageLog,
}

pub(super) struct RunHandle {
    task: JoinHandle<()>,
    pub feedback: Arc<Feedback>,
}

impl RunHandle {
    /// Stops the run where it is, as a crash would, with nothing undone.
    pub fn abort(self) -> JoinHandle<()> {
        self.task.abort();
        self.task
    }
}

/// What the file holds of a run that is about to be executed.
struct RunRow {
    definition: Definition,
    cancel_wanted: bool,
    submitted_at: i64,
    started_at: i64,
    trace: String,
    private: Option<String>,
    input: String,
    journal: Vec<JournalPart>,
}

struct JournalPart {
    number: i64,
    entries: String,
}

impl Runner {
    /// Ends a run without reading it.
    pub fn set_aside(&self, ClaimedRun { run, id, flow }: ClaimedRun, outcome: RunOutcome) {
        outcome.log_and_count(id, &flow, None);
        let _ = self.requests.send(Request::Progress(Progress::End { run, id, flow, outcome }));
    }

    /// Reads the run on the writer's thread, and spawns its task. The task's last message says that the run has
    /// ended, is parked or is suspended.
    pub fn start(
        &self,
        db: &Connection,
        ClaimedRun { run, id, flow }: ClaimedRun,
        is_watched: bool,
    ) -> RunHandle {
        let row = RunRow::read(db, run);
        let feedback = Arc::<Feedback>::default();
        if row.as_ref().is_ok_and(|row| row.cancel_wanted) {
            // This comes before the task is spawned, so that the run begins no further step.
            feedback.cancel();
        }
        let mut journal = JournalWriter::new(self, run, Arc::clone(&feedback), is_watched);
        let programs = Arc::clone(&self.programs);
        let clock = self.clock.clone();
        let owner = Owner::named(&flow);
        let task = self.runtime.spawn(movable(owner, async move {
            let trace = row.as_ref().map(|row| row.trace.clone()).unwrap_or_default();
            let execution = async {
                let row = row.map_err(|error| unreadable_row(&error))?;
                row.execute(id, &programs, &clock, &mut journal).await
            };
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
            journal.send(Progress::End { run, id, flow, outcome });
        }));
        RunHandle { task, feedback }
    }
}

impl RunRow {
    fn read(db: &Connection, run: RunNumber) -> rusqlite::Result<Self> {
        let journal = db
            .prepare_cached("SELECT part, entries FROM journal WHERE run = ? ORDER BY part")?
            .query_map([run], |row| Ok(JournalPart { number: row.get(0)?, entries: row.get(1)? }))?
            .collect::<Result<_, _>>()?;
        let sql =
            "SELECT kind, flow, text, hash, cancel_wanted, submitted_at, started_at, trace, private, input
                   FROM runs JOIN definitions ON hash = definition WHERE number = ?";
        db.prepare_cached(sql)?.query_row([run], |row| {
            let (kind, flow, text, hash, cancel_wanted, submitted_at, started_at, trace, private, input) =
                row.try_into()?;
            let definition = Definition { kind, flow, text, hash };
            Ok(Self { definition, cancel_wanted, submitted_at, started_at, trace, private, input, journal })
        })
    }

    fn last_part(&self) -> i64 {
        self.journal.last().map_or(0, |part| part.number)
    }

    async fn execute(
        self,
        run_id: RunId,
        programs: &Programs,
        clock: &Clock,
        journal: &mut JournalWriter,
    ) -> Result<Exit<RunOutcome>, ResumeError> {
        journal.resume(self.started_at, self.last_part());
        let journal_size: usize = self.journal.iter().map(|part| part.entries.len()).sum();
        handle_bytes(journal_size + self.input.len() + self.private.as_ref().map_or(0, String::len)).await;
        if self.definition.text.len() > LARGE_DEFINITION {
            move_once().await;
        }
        let program = programs.find(&self.definition)?;
        let lines = self.journal.iter().flat_map(|part| part.entries.lines());
        let entries = lines.map(serde_json::from_str).collect::<Result<_, _>>().map_err(unreadable_json)?;
        // The text may be large, and would otherwise be held for as long as the run lasts.
        drop(self.journal);
        let options = serde_json::from_str::<TraceContext>(&self.trace).map_err(unreadable_json)?.options();
        let started_at = from_micros(self.started_at);
        let queued = started_at.duration_since(from_micros(self.submitted_at)).unwrap_or_default();
        let options = options.value(QueuedFor(queued));
        let saved = SavedRun { run_id, started_at, age: clock.elapsed_since(started_at), entries };
        let invocation = Invocation { input: self.input, private: self.private, options, saved };
        program.run(invocation, Mode::Local(journal)).await
    }
}

fn unreadable_row(error: &rusqlite::Error) -> ResumeError {
    let message = format!("it cannot be read: {error}");
    match error.sqlite_error_code() {
        // An error with no code is a missing row, or a column of the wrong type.
        None | Some(ErrorCode::DatabaseCorrupt) => ResumeError::Damaged(message),
        Some(_) => ResumeError::Unavailable(message),
    }
}

/// Valid JSON of an unknown shape was written by a later release.
fn unreadable_json(error: serde_json::Error) -> ResumeError {
    ResumeError::unreadable(format!("its journal is damaged: {error}"), !error.is_data())
}

#[cfg(test)]
mod tests {
    use stepweave::unstable::journal::Entry;

    use super::*;

    #[test]
    fn only_what_no_deployment_or_retry_could_read_is_damaged() {
        let entry = |json| unreadable_json(serde_json::from_str::<Entry>(json).unwrap_err());
        assert!(matches!(entry(r#"{"at_us":1,"event":"of_a_later_release"}"#), ResumeError::NotDeployed(_)));
        assert!(matches!(entry(r#"{"at_us":1,"ev"#), ResumeError::Damaged(_)));
        let io_error =
            rusqlite::Error::SqliteFailure(rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_IOERR), None);
        assert!(matches!(unreadable_row(&io_error), ResumeError::Unavailable(_)));
        assert!(matches!(unreadable_row(&rusqlite::Error::QueryReturnedNoRows), ResumeError::Damaged(_)));
    }
}
