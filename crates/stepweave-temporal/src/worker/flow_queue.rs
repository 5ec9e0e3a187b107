//! Limits how many runs of a flow this process admits at once, and how many may wait.
//!
//! A process that has a slot to spare gives it to a run that is submitted there. Any other run's first activity is its
//! *turn*, on a task queue of its flow's own. A process takes a turn only when it has a free slot, and completes it at
//! once. Either way it holds the slot until the run has ended or is parked, wherever its steps are done.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stepweave::RunId;
use stepweave_durable::unstable::backend::StoreConfig;
use stepweave_durable::unstable::backend::errors::{full, shut_down};
use stepweave_durable::{RunStatus, StoreError};
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

use super::{Worker, lock, name_of};
use crate::client::{RunExecution, Submission, Submitted, TemporalClient};
use crate::format::{RunMemo, WAKE, read_first, turn_queue, workflow_id};

const TURN_POLLERS: usize = 2;
/// After this long, a count is too old to refuse a run by.
const COUNT_MAX_AGE: Duration = Duration::from_secs(1);
/// How long it may take for a new run to show in Temporal's counts.
const COUNT_LAG: Duration = Duration::from_secs(3);

pub struct FlowQueue {
    flow: String,
    config: StoreConfig,
    slots: Arc<Semaphore>,
    counts: Mutex<Counts>,
    /// Held while a submission asks Temporal for a count, so that the others share its answer.
    recounting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Counts {
    /// The last count of queued runs, adjusted by those that this process has added and admitted since.
    queued: isize,
    counted_at: Option<Instant>,
    /// When this process added the runs that a count may not show yet.
    added_at: VecDeque<Instant>,
    /// The slots of this process that runs hold, by their workflows' ids. A run that is parked and woken quickly may be
    /// given a second before its first is known to be free.
    running: HashMap<String, Vec<Slot>>,
    /// How many slots `running` holds.
    slots_held: usize,
    /// How many slots have ever been given, which numbers them.
    slots_given: u64,
    /// The submissions that hold a [`BacklogPermit`].
    reserved: usize,
}

struct Slot {
    /// The [number](RunMemo::turn) of the turn that got this slot.
    turn: u32,
    number: u64,
    _permit: OwnedSemaphorePermit,
}

/// Frees a [`Slot`] when it is dropped, unless that has been freed already.
struct SlotGuard {
    queue: Arc<FlowQueue>,
    workflow_id: String,
    turn: u32,
    number: u64,
}

/// A place in a flow's queue for a run that is being submitted. Dropping it gives the place back.
struct BacklogPermit<'a>(&'a FlowQueue);

impl Worker {
    /// The queue of a flow. From the first call on, this process admits the flow's runs.
    pub fn flow_queue(self: &Arc<Self>, flow: &str) -> Arc<FlowQueue> {
        let mut queues = lock(&self.flow_queues);
        Arc::clone(queues.entry(flow.to_owned()).or_insert_with(|| {
            let queue = Arc::new(FlowQueue {
                flow: flow.to_owned(),
                config: self.config,
                slots: Arc::new(Semaphore::new(self.config.in_flight.min(Semaphore::MAX_PERMITS))),
                counts: Mutex::default(),
                recounting: tokio::sync::Mutex::default(),
            });
            for _ in 0..TURN_POLLERS {
                self.spawn_until(&self.draining, Arc::clone(self).poll_turns(Arc::clone(&queue)));
            }
            queue
        }))
    }

    /// Starts a run in a slot of this process, or else in its flow's queue.
    pub async fn submit(self: &Arc<Self>, run: Submission) -> Result<RunId, StoreError> {
        let (client, keyring) = (&self.client, &self.executors.keyring);
        let queue = self.flow_queue(&run.input.spec.flow);
        let reservation = match queue.reserve(client).await {
            Ok(reservation) => reservation,
            // A repeat of an earlier request needs no place in the queue.
            Err(error) => return client.find_repeated_run(&run, keyring).await?.ok_or(error),
        };
        let (id, has_key) = (run.input.spec.id, run.input.key.is_some());
        // The semaphore is fair, so a slot is spare only if each poller has one. Runs that wait are therefore not starved.
        let submitted = if let Ok(permit) = Arc::clone(&queue.slots).try_acquire_owned() {
            let workflow_id = workflow_id(&client.address.task_queue, id);
            let slot = queue.give_slot(&mut lock(&queue.counts), permit, workflow_id, 0);
            drop(reservation);
            let (answer, answered) = oneshot::channel();
            self.runtime.spawn(self.admitted_runs.track_future(Arc::clone(self).admit(run, slot, answer)));
            answered.await.unwrap_or_else(|_| Err(shut_down()))
        } else {
            let submitted = client.submit(run, keyring).await;
            if let Ok(Submitted::New(..)) = submitted {
                reservation.commit();
            }
            submitted.map(|submitted| submitted.id())
        };
        // The workflow may have been started all the same, and its caller has no way to find it.
        if submitted.is_err() && !has_key {
            self.withdraw(id);
        }
        submitted
    }

    /// Starts a run that has its slot. This is a task of its own, so that the run keeps the slot if its caller leaves.
    async fn admit(
        self: Arc<Self>,
        mut run: Submission,
        slot: SlotGuard,
        answer: oneshot::Sender<Result<RunId, StoreError>>,
    ) {
        run.input.is_admitted = true;
        let id = run.input.spec.id;
        let submitted = self.client.submit(run, &self.executors.keyring).await;
        let _ = answer.send(submitted.as_ref().map(Submitted::id).map_err(StoreError::clone));
        let hold_slot = async {
            let execution = match submitted {
                Ok(Submitted::New(_, execution)) => Some(execution),
                Ok(Submitted::Repeat(_)) => None,
                Err(_) => self.client.find_if_started(id).await,
            };
            if let Some(execution) = execution {
                self.hold(slot, execution).await;
            }
        };
        self.stopped.run_until_cancelled(hold_slot).await;
    }

    async fn poll_turns(self: Arc<Self>, queue: Arc<FlowQueue>) {
        let task_queue = turn_queue(&self.client.address.task_queue, &queue.flow);
        while let Ok(permit) = Arc::clone(&queue.slots).acquire_owned().await {
            let (task, _) = self.next_task(&task_queue).await;
            let turn = read_first(task.input.as_ref()).unwrap_or_default();
            let execution = task.workflow_execution.clone().unwrap_or_default();
            let slot = {
                let mut counts = lock(&queue.counts);
                // A run that wakes had no place in the backlog.
                counts.queued -= isize::from(name_of(&task) != Some(WAKE));
                queue.give_slot(&mut counts, permit, execution.workflow_id.clone(), turn)
            };
            let worker = Arc::clone(&self);
            let hold_slot = async move {
                if worker.complete(&task, None).await {
                    worker.hold(slot, execution).await;
                }
            };
            self.spawn_until(&self.stopped, self.admitted_runs.track_future(hold_slot));
        }
    }

    /// Holds a run's slot until its turn is over.
    async fn hold(self: &Arc<Self>, slot: SlotGuard, execution: WorkflowExecution) {
        // A run can be parked and woken, or get stuck and be retried, between two looks. It then needs this slot again.
        let is_over = |run: &RunMemo| run.status.has_ended() || run.turn() > slot.turn;
        if let Some(run) = self.client.wait_until(execution, is_over).await {
            self.release_if_waiting(&run);
        }
    }

    /// Frees what this process holds for a run, as soon as anything here has seen that it was parked.
    pub fn release_if_waiting(self: &Arc<Self>, run: &RunExecution) {
        if run.memo.status == RunStatus::Waiting {
            self.flow_queue(&run.memo.flow)
                .free_slots(&run.execution.workflow_id, |slot| slot.turn < run.memo.turn());
            self.executors.evict(&run.execution);
        }
    }
}

impl FlowQueue {
    /// Reserves a place for a new run. A queue that looks full is counted again before the run is refused.
    async fn reserve(&self, client: &TemporalClient) -> Result<BacklogPermit<'_>, StoreError> {
        if let Some(reservation) = self.try_reserve() {
            return Ok(reservation);
        }
        let _recounting = self.recounting.lock().await;
        if lock(&self.counts).counted_at.is_none_or(|at| at.elapsed() > COUNT_MAX_AGE) {
            self.recount(client).await?;
        }
        self.try_reserve().ok_or_else(|| full(&self.flow, self.config.in_flight, self.config.backlog))
    }

    /// Asks Temporal how many runs are queued, including those of other processes.
    pub async fn recount(&self, client: &TemporalClient) -> Result<usize, StoreError> {
        let queued = client.count_runs(&self.flow, RunStatus::Queued).await;
        let queued = queued.map_err(|status| client.store_error(status))?;
        let mut counts = lock(&self.counts);
        counts.forget_old_additions();
        let not_yet_shown = counts.queued.min(counts.added_at.len().cast_signed());
        counts.queued = not_yet_shown.max(queued.cast_signed());
        counts.counted_at = Some(Instant::now());
        Ok(queued)
    }

    fn give_slot(
        self: &Arc<Self>,
        counts: &mut Counts,
        permit: OwnedSemaphorePermit,
        workflow_id: String,
        turn: u32,
    ) -> SlotGuard {
        counts.slots_held += 1;
        counts.slots_given += 1;
        let number = counts.slots_given;
        counts.running.entry(workflow_id.clone()).or_default().push(Slot { turn, number, _permit: permit });
        SlotGuard { queue: Arc::clone(self), workflow_id, turn, number }
    }

    fn free_slots(&self, workflow_id: &str, is_free: impl Fn(&Slot) -> bool) {
        let counts = &mut *lock(&self.counts);
        let Some(slots) = counts.running.get_mut(workflow_id) else { return };
        counts.slots_held -= slots.extract_if(.., |slot| is_free(slot)).count();
        if slots.is_empty() {
            counts.running.remove(workflow_id);
        }
    }

    fn try_reserve(&self) -> Option<BacklogPermit<'_>> {
        let mut counts = lock(&self.counts);
        let taken = (counts.slots_held + counts.reserved).saturating_add_signed(counts.queued);
        if taken >= self.config.in_flight.saturating_add(self.config.backlog) {
            return None;
        }
        counts.reserved += 1;
        Some(BacklogPermit(self))
    }
}

impl Counts {
    fn forget_old_additions(&mut self) {
        while self.added_at.pop_front_if(|at| at.elapsed() > COUNT_LAG).is_some() {}
    }
}

impl BacklogPermit<'_> {
    /// Counts the run as queued, once Temporal has accepted it.
    fn commit(self) {
        let mut counts = lock(&self.0.counts);
        counts.queued += 1;
        counts.forget_old_additions();
        counts.added_at.push_back(Instant::now());
    }
}

impl Drop for BacklogPermit<'_> {
    fn drop(&mut self) {
        lock(&self.0.counts).reserved -= 1;
    }
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        self.queue.free_slots(&self.workflow_id, |slot| slot.number == self.number);
    }
}
