//! Finds out where a run is: from its own task, or else by replaying its journal, or else from its entries alone.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use stepweave::unstable::journal::{
    Inspector, Mode, QueuedFor, SavedRun, progress_in_entries, progress_in_report,
};
use stepweave::unstable::progress::{AffectedSteps, Snapshot};
use stepweave::{RunId, RunProgress, Status};
use tokio::runtime::Handle;

use super::inspect::Purpose;
use crate::action::actions_taken;
use crate::backend::{Guard, RunSnapshot, RunState, SavedState};
use crate::clock::Clock;
use crate::error::{StoreError, errors};
use crate::program::{Invocation, Program, Programs, ResumeError};
use crate::status::RunStatus;
use crate::store::{Store, parse_record};
use crate::stored::{RunFailure, RunSummary, StoredRun};

/// A run as it was at one moment.
pub(super) struct View {
    /// Its report is the report so far, if it has not ended and that is known.
    pub run: StoredRun,
    pub guard: Guard,
    pub is_cancel_wanted: bool,
    /// Set if the run was set aside for killing its process: whether it can be cancelled all the same.
    pub may_cancel_set_aside: Option<Result<(), StoreError>>,
    pub progress: Option<RunProgress>,
    pub affected: Option<AffectedSteps>,
    /// See [`Inspection::incomplete`](crate::Inspection::incomplete).
    pub incomplete: Option<String>,
}

impl Store {
    pub(super) async fn view(&self, id: RunId) -> Result<View, StoreError> {
        let reading = self.with_snapshot(id, Purpose::Show, |reader, mut view, state| {
            match state {
                Some(RunState::Live(snapshot)) => view.set_snapshot(*snapshot),
                Some(RunState::Saved(saved)) => reader.read_saved(&mut view, *saved),
                None => {}
            }
            view.add_wanted_cancellation();
            Ok(view)
        });
        let mut view = reading.await?;
        if view.run.status == RunStatus::Stuck
            && view.run.error.as_ref().is_some_and(RunFailure::is_set_aside)
        {
            view.may_cancel_set_aside = Some(self.backend.check_cancel_of_set_aside(id).await);
        }
        Ok(view)
    }

    /// Inspects a run, and calls `then` off the runtime's threads with a view that has no progress yet.
    ///
    /// Only a few inspections are under way at once, which bounds the threads that they take, and their small journals.
    pub(super) async fn with_snapshot<T: Send + 'static>(
        &self,
        id: RunId,
        purpose: Purpose,
        then: impl FnOnce(&Reader, View, Option<RunState>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let permit = Arc::clone(&self.inspections).acquire_owned().await;
        let (RunSnapshot { record, is_cancel_wanted, position, state }, memory) =
            self.read_snapshot(id, purpose).await?;
        let reader = Reader { programs: Arc::clone(&self.programs), clock: self.clock.clone() };
        let work = tokio::task::spawn_blocking(move || {
            let _held = (permit, memory);
            let guard = Guard { actions_taken: actions_taken(&record.actions), position };
            let run = parse_record(&reader.programs, record)?;
            let view = View {
                run,
                guard,
                is_cancel_wanted,
                may_cancel_set_aside: None,
                progress: None,
                affected: None,
                incomplete: None,
            };
            then(&reader, view, state)
        });
        work.await.unwrap_or_else(|error| Err(errors::unavailable("the run cannot be read", error)))
    }
}

/// What a replay needs of a store. It holds no backend, so a replay keeps no store open.
pub(super) struct Reader {
    pub programs: Arc<Programs>,
    clock: Clock,
}

impl Reader {
    fn read_saved(&self, view: &mut View, saved: SavedState) {
        let is_stuck = view.run.status == RunStatus::Stuck;
        let is_running = view.run.status == RunStatus::Running;
        match view.run.report() {
            Some(report) => {
                let (progress, affected) = progress_in_report(report);
                (view.progress, view.affected) = (Some(progress), Some(affected));
            }
            None => {
                let started_at = view.run.started_at.unwrap_or(view.run.submitted_at);
                view.progress = Some(progress_in_entries(&saved.entries, started_at, is_running));
            }
        }
        // Whatever kept such a run from going on may be in its journal, and may even bring the process down.
        if is_stuck && view.run.report().is_none() {
            view.incomplete = Some("it could not be carried on, so it is not replayed".into());
        } else if saved.incomplete.is_some() {
            view.incomplete = saved.incomplete;
        } else {
            let inspector =
                Inspector { is_distributed: saved.is_distributed, is_running, ..Inspector::default() };
            let program = self.programs.find(&saved.definition);
            match program.and_then(|program| self.replay(&*program, &view.run, saved, inspector)) {
                Ok((snapshot, _)) if is_stuck && snapshot.report.status != Status::Stuck => {
                    view.incomplete = Some("its journal does not end as its report does".into());
                }
                Ok((snapshot, _)) => view.set_snapshot(snapshot),
                Err(error) => view.incomplete = Some(error.to_string()),
            }
        }
    }

    /// How long ago the run began.
    pub fn age(&self, run: &RunSummary) -> Duration {
        run.started_at.map_or(Duration::ZERO, |started_at| self.clock.elapsed_since(started_at))
    }

    /// Replays a journal, and blocks meanwhile.
    pub fn replay(
        &self,
        program: &dyn Program,
        run: &RunSummary,
        saved: SavedState,
        mut inspector: Inspector,
    ) -> Result<(Snapshot, Inspector), ResumeError> {
        let SavedState { input, private, trace, entries, .. } = saved;
        let started_at = run.started_at.unwrap_or_else(|| self.clock.now());
        let queued = started_at.duration_since(run.submitted_at).unwrap_or_default();
        let saved = SavedRun { run_id: run.id, started_at, age: self.age(run), entries };
        let invocation =
            Invocation { input, private, options: trace.options().value(QueuedFor(queued)), saved };
        let replay = || Handle::current().block_on(program.run(invocation, Mode::Inspect(&mut inspector)));
        catch_unwind(AssertUnwindSafe(replay)).unwrap_or(Err(ResumeError::Panicked))?;
        let snapshot = inspector.snapshot.take().expect("a replay that succeeds takes a snapshot");
        Ok((snapshot, inspector))
    }
}

impl View {
    /// A stuck run keeps the report that it ended with.
    fn set_snapshot(&mut self, Snapshot { mut report, progress, affected }: Snapshot) {
        if self.run.status != RunStatus::Stuck {
            report.status = Status::Running;
            self.run.report = Some(report);
        }
        self.progress = Some(progress);
        self.affected = Some(affected);
    }

    /// Shows a cancellation that the run has yet to take up.
    fn add_wanted_cancellation(&mut self) {
        let Some(progress) = &mut self.progress else { return };
        if self.run.status.has_ended() {
            progress.cancellation = None;
        } else if self.is_cancel_wanted {
            let waits_for_writes = self.affected.as_ref().filter(|_| !progress.is_past_commit);
            progress
                .cancellation
                .get_or_insert_with(|| waits_for_writes.map(AffectedSteps::cancellation).unwrap_or_default());
        }
    }
}
