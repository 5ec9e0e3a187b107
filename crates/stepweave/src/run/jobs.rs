//! The futures that a run has in flight. A *job* is the future of one node's work, fallback or undo.
//!
//! The first few jobs share the run's waker and are all polled whenever it wakes, which is cheapest for a small graph.
//! Any more get a waker each, so that a wake costs the same however wide the graph is.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{self, Poll, Wake, Waker};

use tokio::sync::mpsc;
use tokio::task::coop::has_budget_remaining;

use crate::context::Role;
use crate::error::{StepError, catch_panic};
use crate::moment::Moment;
use crate::schedule::{Index32, NodeId};
use crate::value::AnyValue;

/// A bit set of indices into `Jobs::few`.
type IndexSet = u8;

const POLLED_TOGETHER: usize = IndexSet::BITS as usize;

/// A node has at most one job at a time.
pub(crate) struct Job {
    node: Index32,
    role: Role,
    pub limit: Moment,
    work: AnyValue,
}

pub(crate) struct JobResult {
    pub node: NodeId,
    pub role: Role,
    pub result: Result<AnyValue, StepError>,
}

/// What was being done for a node when a value that it needs was deferred.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeferredAction {
    Start,
    /// Launching a step's work, which a journalled run does apart from starting the step.
    Launch,
    Fallback,
    Close,
}

impl Job {
    #[inline(always)]
    pub fn new(node: NodeId, role: Role, limit: Moment, work: AnyValue) -> Self {
        Self { node: node as Index32, role, limit, work }
    }

    fn node(&self) -> NodeId {
        self.node as NodeId
    }

    #[inline(always)]
    fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), StepError>> {
        catch_panic(|| self.work.as_mut().poll_value(cx)).unwrap_or_else(|panic| Poll::Ready(Err(panic)))
    }

    #[inline(always)]
    fn end(self, result: Result<(), StepError>) -> JobResult {
        let node = self.node();
        let role = self.role;
        let result = match result {
            Ok(()) => Ok(self.work),
            Err(error) => {
                drop_work(self.work);
                Err(error)
            }
        };
        JobResult { node, role, result }
    }
}

/// Drops a future, which runs users' destructors. If one panics, the panic hook has reported that already.
#[cold]
fn drop_work(work: AnyValue) {
    let _ = catch_panic(|| drop(work));
}

#[derive(Default)]
pub(crate) struct Jobs {
    /// The jobs that share the run's waker.
    few: [Option<Job>; POLLED_TOGETHER],
    occupied: IndexSet,
    /// The jobs in `few` that have not been polled since the run last woke.
    unpolled: IndexSet,
    /// Polling begins at this index of `few`, goes on to `many`, and then wraps round.
    first: u32,
    many: Option<Box<ManyJobs>>,
}

/// The jobs that did not fit in `Jobs::few`. Each one's waker sends its node through the channel.
struct ManyJobs {
    jobs: HashMap<NodeId, (Job, Arc<JobWaker>)>,
    limits: BTreeSet<(Moment, NodeId)>,
    /// The nodes whose jobs only wait for a deferred value.
    deferred: BTreeMap<NodeId, DeferredAction>,
    wake: mpsc::UnboundedSender<NodeId>,
    woken: mpsc::UnboundedReceiver<NodeId>,
}

impl ManyJobs {
    fn new() -> Box<Self> {
        let (wake, woken) = mpsc::unbounded_channel();
        Box::new(Self {
            jobs: HashMap::new(),
            limits: BTreeSet::new(),
            deferred: BTreeMap::new(),
            wake,
            woken,
        })
    }

    fn waker_for(&self, node: NodeId) -> Arc<JobWaker> {
        Arc::new(JobWaker { node, queued: AtomicBool::new(false), wake: self.wake.clone() })
    }

    fn take(&mut self, node: NodeId) -> Option<Job> {
        let (job, _) = self.jobs.remove(&node)?;
        self.limits.remove(&(job.limit, node));
        self.deferred.remove(&node);
        Some(job)
    }
}

struct JobWaker {
    node: NodeId,
    /// Set while the job is in the channel, so that it is there only once.
    queued: AtomicBool,
    wake: mpsc::UnboundedSender<NodeId>,
}

impl Wake for JobWaker {
    fn wake(self: Arc<Self>) {
        if !self.queued.swap(true, Ordering::AcqRel) {
            // The run may have ended already.
            let _ = self.wake.send(self.node);
        }
    }
}

impl JobWaker {
    fn poll(self: &Arc<Self>, job: &mut Job) -> Poll<Result<(), StepError>> {
        self.queued.swap(false, Ordering::AcqRel);
        job.poll(&mut task::Context::from_waker(&Waker::from(Arc::clone(self))))
    }
}

impl Jobs {
    /// Polls a new job once, and keeps it if it is still pending.
    #[inline(always)]
    pub fn launch(&mut self, mut job: Job, cx: &mut task::Context<'_>) -> Poll<JobResult> {
        let index = self.occupied.trailing_ones() as usize;
        let Some(free) = self.few.get_mut(index) else {
            return self.launch_among_many(job.node(), job.role, job.limit, job.work);
        };
        if let Poll::Ready(result) = job.poll(cx) {
            return Poll::Ready(job.end(result));
        }
        *free = Some(job);
        self.occupied |= 1 << index;
        Poll::Pending
    }

    /// This takes the job's fields one by one, so that the fast path in `launch` need not build a `Job` in memory.
    #[inline(never)]
    fn launch_among_many(
        &mut self,
        node: NodeId,
        role: Role,
        limit: Moment,
        work: AnyValue,
    ) -> Poll<JobResult> {
        let mut job = Job::new(node, role, limit, work);
        let many = self.many.get_or_insert_with(ManyJobs::new);
        let waker = many.waker_for(node);
        if let Poll::Ready(result) = waker.poll(&mut job) {
            return Poll::Ready(job.end(result));
        }
        many.limits.insert((job.limit, job.node()));
        many.jobs.insert(job.node(), (job, waker));
        Poll::Pending
    }

    /// Adds the job that waits for a node's deferred value. Only [`poll_next`](Self::poll_next) polls such a job.
    pub fn defer(&mut self, job: Job, action: DeferredAction) {
        let many = self.many.get_or_insert_with(ManyJobs::new);
        let waker = many.waker_for(job.node());
        waker.wake_by_ref();
        many.deferred.insert(job.node(), action);
        many.jobs.insert(job.node(), (job, waker));
    }

    pub fn deferred(&self) -> impl Iterator<Item = (NodeId, DeferredAction)> {
        self.many.iter().flat_map(|many| &many.deferred).map(|(&node, &action)| (node, action))
    }

    pub fn is_deferred(&self, node: NodeId) -> bool {
        self.many.as_ref().is_some_and(|many| many.deferred.contains_key(&node))
    }

    pub fn mark_all_unpolled(&mut self) {
        self.unpolled = self.occupied;
    }

    /// Lets another job be polled first next time if the Tokio task's budget has run out, so that one busy job cannot
    /// starve those after it.
    #[inline(always)]
    pub fn rotate(&mut self) {
        // Clearing the lowest bit leaves something only if two or more are set.
        let has_several = self.occupied & self.occupied.wrapping_sub(1) != 0 || self.many.is_some();
        if has_several && !has_budget_remaining() {
            self.first = (self.first + 1) % (IndexSet::BITS + 1);
        }
    }

    /// Whether [`poll_few`](Self::poll_few) does all that [`poll_next`](Self::poll_next) would.
    #[inline(always)]
    pub fn are_few(&self) -> bool {
        self.first == 0 && self.many.is_none()
    }

    #[inline(always)]
    pub fn poll_few(&mut self, cx: &mut task::Context<'_>) -> Poll<JobResult> {
        self.poll_among(IndexSet::MAX, cx)
    }

    /// Polls jobs that may have been woken, until one ends.
    #[inline(never)]
    pub fn poll_next(&mut self, cx: &mut task::Context<'_>) -> Poll<JobResult> {
        let mut polled = self.poll_among(IndexSet::MAX.unbounded_shl(self.first), cx);
        if polled.is_pending() {
            polled = self.poll_many(cx);
        }
        if polled.is_pending() { self.poll_few(cx) } else { polled }
    }

    #[inline(always)]
    fn poll_among(&mut self, among: IndexSet, cx: &mut task::Context<'_>) -> Poll<JobResult> {
        while self.unpolled & among != 0 {
            let index = (self.unpolled & among).trailing_zeros() as usize;
            self.unpolled &= !(1 << index);
            if let Some(job) = &mut self.few[index]
                && let Poll::Ready(result) = job.poll(cx)
                && let Some(job) = self.take_at(index)
            {
                return Poll::Ready(job.end(result));
            }
        }
        Poll::Pending
    }

    fn poll_many(&mut self, cx: &mut task::Context<'_>) -> Poll<JobResult> {
        // Tokio's budget makes the channel yield, so a job that keeps waking itself cannot hold the thread.
        while let Some(many) = &mut self.many
            && let Poll::Ready(Some(node)) = many.woken.poll_recv(cx)
        {
            if let Some((job, waker)) = many.jobs.get_mut(&node)
                && let Poll::Ready(result) = waker.poll(job)
                && let Some(job) = many.take(node)
            {
                return Poll::Ready(job.end(result));
            }
        }
        Poll::Pending
    }

    /// Drops the node's job, if it has one, and returns its role.
    pub fn stop(&mut self, node: NodeId) -> Option<Role> {
        let is_of_node = |job: &Option<Job>| job.as_ref().is_some_and(|job| job.node() == node);
        let job = if let Some(index) = self.few.iter().position(is_of_node) {
            self.take_at(index)?
        } else {
            self.many.as_mut()?.take(node)?
        };
        drop_work(job.work);
        Some(job.role)
    }

    fn get(&self, node: NodeId) -> Option<&Job> {
        let of_many = || self.many.as_ref()?.jobs.get(&node).map(|(job, _)| job);
        self.few.iter().flatten().find(|job| job.node() == node).or_else(of_many)
    }

    pub fn role(&self, node: NodeId) -> Option<Role> {
        self.get(node).map(|job| job.role)
    }

    pub fn limit(&self, node: NodeId) -> Option<Moment> {
        self.get(node).map(|job| job.limit)
    }

    /// Gives a job a later time limit.
    pub fn extend(&mut self, node: NodeId, limit: Moment) {
        if let Some(job) = self.few.iter_mut().flatten().find(|job| job.node() == node) {
            job.limit = limit;
        } else if let Some(many) = &mut self.many
            && let Some((job, _)) = many.jobs.get_mut(&node)
        {
            many.limits.remove(&(std::mem::replace(&mut job.limit, limit), node));
            many.limits.insert((limit, node));
        }
    }

    #[inline(always)]
    fn take_at(&mut self, index: usize) -> Option<Job> {
        self.occupied &= !(1 << index);
        self.unpolled &= self.occupied;
        self.few[index].take()
    }

    /// The time limit and the node of the job whose time runs out first.
    pub fn earliest(&self) -> Option<(Moment, NodeId)> {
        let of_many = self.many.as_ref().and_then(|many| many.limits.first().copied());
        self.few.iter().flatten().map(|job| (job.limit, job.node())).chain(of_many).min()
    }
}
