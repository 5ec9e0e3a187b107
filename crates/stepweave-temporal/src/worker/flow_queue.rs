//! Limits how many runs of a flow this process admits at once, and how many may wait.
//!
//! A run's first activity is its *turn*, on a task queue of its flow's own. A process takes a turn only when it has a
//! free slot. It completes the turn at once, and holds the slot until the run has ended or is parked, wherever its
//! steps are done.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stepweave_durable::unstable::backend::StoreConfig;
use stepweave_durable::unstable::backend::errors::full;
use stepweave_durable::{RunStatus, StoreError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::{ActivityTask, Worker, lock, name_of};
use crate::client::{RunExecution, TemporalClient};
use crate::format::{RunMemo, WAKE, read_first, turn_queue};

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
    /// The submissions that hold a [`Reservation`].
    reserved: usize,
}

struct Slot {
    /// The [number](RunMemo::turn) of the turn that got this slot.
    turn: u32,
    task_token: Vec<u8>,
    _permit: OwnedSemaphorePermit,
}

/// A place in a flow's queue for a run that is being submitted. Dropping it gives the place back.
pub struct Reservation<'a>(&'a FlowQueue);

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

    async fn poll_turns(self: Arc<Self>, queue: Arc<FlowQueue>) {
        let task_queue = turn_queue(&self.client.address.task_queue, &queue.flow);
        while let Ok(permit) = Arc::clone(&queue.slots).acquire_owned().await {
            let (task, _) = self.next_task(&task_queue).await;
            let turn = read_first(task.input.as_ref()).unwrap_or_default();
            let workflow_id = task.workflow_execution.clone().unwrap_or_default().workflow_id;
            {
                let mut counts = lock(&queue.counts);
                // A run that wakes had no place in the backlog.
                counts.queued -= isize::from(name_of(&task) != Some(WAKE));
                counts.slots_held += 1;
                let slot = Slot { turn, task_token: task.task_token.clone(), _permit: permit };
                counts.running.entry(workflow_id.clone()).or_default().push(slot);
            }
            let worker = Arc::clone(&self);
            let queue = Arc::clone(&queue);
            let hold_slot = async move {
                worker.admit(&task, turn).await;
                queue.free_slots(&workflow_id, |slot| slot.task_token == task.task_token);
            };
            self.spawn_until(&self.stopped, self.admitted_runs.track_future(hold_slot));
        }
    }

    /// Completes a run's turn, and waits until that turn is over.
    async fn admit(self: &Arc<Self>, task: &ActivityTask, turn: u32) {
        if self.complete(task, None).await {
            // A run can be parked and woken, or get stuck and be retried, between two looks. It then needs this slot again.
            let is_over = |run: &RunMemo| run.status.has_ended() || run.turn() > turn;
            let execution = task.workflow_execution.clone().unwrap_or_default();
            if let Some(run) = self.client.wait_until(execution, is_over).await {
                self.release_if_waiting(&run);
            }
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
    pub async fn reserve(&self, client: &TemporalClient) -> Result<Reservation<'_>, StoreError> {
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

    fn free_slots(&self, workflow_id: &str, is_free: impl Fn(&Slot) -> bool) {
        let counts = &mut *lock(&self.counts);
        let Some(slots) = counts.running.get_mut(workflow_id) else { return };
        counts.slots_held -= slots.extract_if(.., |slot| is_free(slot)).count();
        if slots.is_empty() {
            counts.running.remove(workflow_id);
        }
    }

    fn try_reserve(&self) -> Option<Reservation<'_>> {
        let mut counts = lock(&self.counts);
        let taken = (counts.slots_held + counts.reserved).saturating_add_signed(counts.queued);
        if taken >= self.config.in_flight.saturating_add(self.config.backlog) {
            return None;
        }
        counts.reserved += 1;
        Some(Reservation(self))
    }
}

impl Counts {
    fn forget_old_additions(&mut self) {
        while self.added_at.pop_front_if(|at| at.elapsed() > COUNT_LAG).is_some() {}
    }
}

impl Reservation<'_> {
    /// Counts the run as queued, once Temporal has accepted it.
    pub fn commit(self) {
        let mut counts = lock(&self.0.counts);
        counts.queued += 1;
        counts.forget_old_additions();
        counts.added_at.push_back(Instant::now());
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        lock(&self.0.counts).reserved -= 1;
    }
}
