//! Gives each activity to a remote executor that has replayed its run's journal.
//!
//! A short journal comes with the activity, and its executor lasts only as long as that. A long journal is fetched
//! by query, and its executor is cached for the run's next activity here, so that no entry is fetched or read twice.
//!
//! Each executor has an account with the memory budget, which holds its journal and its values until it is dropped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use stepweave::unstable::heavy::{Owner, movable};
use stepweave::unstable::journal::{
    ActionKind, Assignment, Entry, ExecutorInbox, ExecutorRequest, Exit, Mode, QueuedFor, SavedRun,
};
use stepweave::unstable::memory::{Account, MemoryError, Reservation, Wait, until_pressure};
use stepweave::{MemoryBudget, RunId};
use stepweave_durable::unstable::backend::{Definition, Invocation, Programs, ResumeError, RunOutcome};
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{ActivityTask, lock, results};
use crate::client::{QueryError, TemporalClient};
use crate::format::{
    self, ActivityInput, ActivityResult, Generation, JournalRange, PayloadError, RunSpec, time_of,
};
use crate::seal::{DecryptError, Keyring, is_sealed};

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// While work waits for memory, idle executors are dropped this often.
const EVICTION_INTERVAL_UNDER_PRESSURE: Duration = Duration::from_millis(50);

/// A cached executor, which is locked while it is brought up to date.
type CacheSlot = Arc<tokio::sync::Mutex<Option<ExecutorHandle>>>;

pub struct Executors {
    pub keyring: Keyring,
    pub programs: Arc<Programs>,
    pub memory: MemoryBudget,
    /// Each slot is kept with the time of its last use.
    cache: Mutex<HashMap<CacheKey, (CacheSlot, Instant)>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct CacheKey {
    /// Temporal's own id of the workflow's execution.
    workflow_run_id: String,
    generation: Generation,
}

/// A handle to a remote executor, which runs on a task of its own. Dropping the last handle stops it.
#[derive(Clone)]
struct ExecutorHandle {
    id: RunId,
    is_sealed: bool,
    requests: mpsc::UnboundedSender<ExecutorRequest>,
    /// How many entries it has been sent.
    journal_len: usize,
    /// The memory of the run's input and of those entries.
    memory: Arc<Mutex<Reservation>>,
    exit: Shared<BoxFuture<'static, Result<Exit<RunOutcome>, ResumeError>>>,
}

/// Why this process cannot carry out an activity.
#[derive(Debug, thiserror::Error)]
enum ActivityError {
    #[error(transparent)]
    Payload(#[from] PayloadError),
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(transparent)]
    Decrypt(#[from] DecryptError),
    #[error(transparent)]
    Resume(#[from] ResumeError),
    #[error("its journal cannot be replayed: {0}")]
    Memory(#[from] MemoryError),
    #[error("a step was handed out before the run got stuck or was retried")]
    GenerationOver,
    #[error("a step was handed out when it was not due")]
    NotDue,
    #[error("it has not ended")]
    NotEnded,
}

impl From<ActivityError> for ActivityResult {
    fn from(error: ActivityError) -> Self {
        match error {
            ActivityError::Memory(MemoryError::Busy { .. }) => Self::Postponed,
            error => Self::Declined(error.to_string()),
        }
    }
}

impl Executors {
    pub fn new(keyring: Keyring, programs: Arc<Programs>, memory: MemoryBudget) -> Self {
        Self { keyring, programs, memory, cache: Mutex::default() }
    }

    /// Drops the executors that have been idle for a while, and all that are idle while memory is short. It never returns.
    pub async fn evict_idle(&self) {
        loop {
            let is_short = timeout(IDLE_TIMEOUT / 3, until_pressure(&self.memory)).await.is_ok();
            let idle_timeout = if is_short { Duration::ZERO } else { IDLE_TIMEOUT };
            lock(&self.cache)
                .retain(|_, (slot, used)| Arc::strong_count(slot) > 1 || used.elapsed() < idle_timeout);
            sleep(EVICTION_INTERVAL_UNDER_PRESSURE).await;
        }
    }

    /// Drops the executors of a run that has been parked.
    pub fn evict(&self, execution: &WorkflowExecution) {
        lock(&self.cache).retain(|key, _| key.workflow_run_id != execution.run_id);
    }

    /// A slot is not evicted while the caller holds it.
    fn cache_slot(&self, key: CacheKey) -> CacheSlot {
        let mut cache = lock(&self.cache);
        let (slot, used) = cache.entry(key).or_insert_with(|| (CacheSlot::default(), Instant::now()));
        *used = Instant::now();
        Arc::clone(slot)
    }

    /// Carries out an activity that Temporal handed out at `started`.
    pub async fn execute(
        &self,
        client: &TemporalClient,
        task: &ActivityTask,
        started: Instant,
        withdrawn: oneshot::Receiver<()>,
    ) -> ActivityResult {
        let ActivityInput { assignment, generation, journal_len, inlined, suspect: _ } =
            match format::read_first(task.input.as_ref()) {
                Ok(input) => input,
                Err(error) => return ActivityError::from(error).into(),
            };
        // The run's age is taken from Temporal's clock, so that every process counts a deadline alike.
        let started_time = task.started_time.and_then(|time| SystemTime::try_from(time).ok());
        let age = started_time.and_then(|time| time.duration_since(time_of(generation.started_at)).ok());
        let spawn = |spec| self.spawn(spec, generation, age.unwrap_or_default() + started.elapsed());

        let execution = task.workflow_execution.clone().unwrap_or_default();
        let key = CacheKey { workflow_run_id: execution.run_id.clone(), generation };
        let slot;
        let executor = match inlined {
            Some((spec, journal)) => match spawn(spec) {
                Ok(mut executor) => self.feed_entries(&mut executor, journal).await.map(|()| executor),
                Err(error) => Err(error),
            },
            None => {
                slot = self.cache_slot(key.clone());
                let range = JournalRange { generation: generation.number, from: 0, to: journal_len };
                self.catch_up(client, &slot, &execution, range, spawn).await
            }
        };
        let concludes = assignment.kind == ActionKind::Conclude;
        let result = match executor {
            Ok(executor) => self.assign(executor, assignment, withdrawn).await,
            Err(error) => error.into(),
        };
        if concludes || !matches!(result, ActivityResult::Done { .. }) {
            lock(&self.cache).remove(&key);
        }
        result
    }

    async fn assign(
        &self,
        executor: ExecutorHandle,
        assignment: Assignment,
        withdrawn: oneshot::Receiver<()>,
    ) -> ActivityResult {
        let concludes = assignment.kind == ActionKind::Conclude;
        let (answer, answered) = oneshot::channel();
        let _ = executor.requests.send(ExecutorRequest::Execute { assignment, withdrawn, answer });
        let Ok(entries) = answered.await else {
            // Unless the executor has failed, the step was handed out again, and the next heartbeat ends this wait.
            let error = executor.outcome().await.err();
            return ActivityResult::Abandoned(error.map(|error| error.to_string()).unwrap_or_default());
        };
        let outcome = if concludes { executor.outcome().await } else { Err(ActivityError::NotDue) };
        match outcome {
            Err(error) if entries.is_empty() => error.into(),
            // If closing the run leaves more to do, there is no outcome yet, and the run is concluded again later.
            outcome => {
                let seal = |text: &mut String| {
                    if executor.is_sealed {
                        self.keyring.seal(executor.id, text);
                    }
                };
                results::done(entries, outcome.ok(), seal)
            }
        }
    }

    /// Gives the executor in `slot`, spawning it if need be, once it has been sent the journal up to the range's end.
    async fn catch_up(
        &self,
        client: &TemporalClient,
        slot: &CacheSlot,
        execution: &WorkflowExecution,
        range: JournalRange,
        spawn: impl FnOnce(RunSpec) -> Result<ExecutorHandle, ActivityError>,
    ) -> Result<ExecutorHandle, ActivityError> {
        let mut slot = slot.lock().await;
        let executor = match &mut *slot {
            Some(executor) => executor,
            None => slot.insert(spawn(client.query(execution, "case", &()).await?)?),
        };
        while executor.journal_len < range.to {
            let missing = JournalRange { from: executor.journal_len, ..range };
            let entries: Vec<_> = client.query(execution, "journal", &missing).await?;
            if entries.is_empty() {
                return Err(ActivityError::GenerationOver);
            }
            self.feed_entries(executor, entries).await?;
        }
        Ok(executor.clone())
    }

    fn spawn(
        &self,
        spec: RunSpec,
        generation: Generation,
        age: Duration,
    ) -> Result<ExecutorHandle, ActivityError> {
        let RunSpec { id, flow, kind, definition, mut input, mut private, trace } = spec;
        let is_sealed = is_sealed(&input);
        self.keyring.open(id, &mut input)?;
        if let Some(private) = &mut private {
            self.keyring.open(id, private)?;
        }
        let program = self.programs.find(&Definition::new(&kind, &flow, &definition))?;
        // The workflow has rewritten the journal already. This entry only says from when the deadline counts.
        let entries = vec![Entry::retried(Duration::from_micros(generation.after))];
        let saved = SavedRun { run_id: id, started_at: time_of(generation.started_at), age, entries };
        let account = Account::new(&self.memory);
        let memory =
            Arc::new(Mutex::new(account.charge(input.len() + private.as_ref().map_or(0, String::len))));
        let options = trace
            .options()
            .value(account)
            .value(QueuedFor(Duration::from_micros(generation.queued.unwrap_or(0))));
        let invocation = Invocation { input, private, options, saved };
        let (requests, received) = mpsc::unbounded_channel();
        let inbox = ExecutorInbox { requests: received, check_size: |text| Ok(format::check_size(text)?) };
        let task = tokio::spawn(movable(Owner::named(&flow), async move {
            program.run(invocation, Mode::Remote(inbox)).await
        }));
        let exit = AbortOnDropHandle::new(task).map(|exit| exit.unwrap_or(Err(ResumeError::Panicked)));
        Ok(ExecutorHandle { id, is_sealed, requests, journal_len: 0, memory, exit: exit.boxed().shared() })
    }

    /// Waits for the memory that the entries' values will take, and sends them.
    async fn feed_entries(
        &self,
        executor: &mut ExecutorHandle,
        mut entries: Vec<Entry>,
    ) -> Result<(), ActivityError> {
        let texts: usize = entries.iter_mut().flat_map(Entry::texts_mut).map(|text| text.len()).sum();
        let bytes = texts + size_of_val(&*entries);
        let account = lock(&executor.memory).account().clone();
        let reserved = account.reserve(bytes, Wait::until(None)).await?;
        lock(&executor.memory).charge(bytes);
        drop(reserved);
        if executor.is_sealed {
            for text in entries.iter_mut().flat_map(Entry::texts_mut) {
                self.keyring.open(executor.id, text)?;
            }
        }
        executor.journal_len += entries.len();
        // If the executor has exited, whoever gives it an assignment learns why.
        let _ = executor.requests.send(ExecutorRequest::Replay(entries));
        Ok(())
    }
}

impl ExecutorHandle {
    /// Waits for the executor to exit.
    async fn outcome(&self) -> Result<RunOutcome, ActivityError> {
        match self.exit.clone().await? {
            Exit::Ended(outcome) => Ok(outcome),
            Exit::Detached | Exit::Suspended(_) => Err(ActivityError::NotEnded),
        }
    }
}
