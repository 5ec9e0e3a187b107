//! The futures that a run has in flight.
//!
//! The first few share the run's waker and are all polled whenever it wakes, which is the cheapest way for a
//! small graph. Any more get a waker each, so that a wake costs the same however wide the graph is.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{self, Poll, Wake, Waker};

use smallvec::SmallVec;
use tokio::sync::mpsc;

use crate::error::{StepError, contain};
use crate::flow::{AnyValue, StepFuture};
use crate::moment::Moment;
use crate::schedule::NodeId;

const POLLED_TOGETHER: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Work,
    Fallback,
    Undo,
}

/// A node has at most one job at a time.
pub(super) struct Job<'p> {
    pub node: NodeId,
    pub purpose: Purpose,
    pub limit: Moment,
    pub future: StepFuture<'p>,
}

pub(super) struct Ended {
    pub node: NodeId,
    pub purpose: Purpose,
    pub result: Result<AnyValue, StepError>,
}

impl Job<'_> {
    fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<Ended> {
        let result =
            contain(|| self.future.as_mut().poll(cx)).unwrap_or_else(|panic| Poll::Ready(Err(panic)));
        result.map(|result| Ended { node: self.node, purpose: self.purpose, result })
    }

    /// Dropping a future runs users' destructors. The panic hook has already reported one that panics.
    pub fn stop(self) {
        drop(contain(|| drop(self)));
    }
}

#[derive(Default)]
pub(super) struct Jobs<'p> {
    few: SmallVec<[Job<'p>; 4]>,
    /// How many at the front of `few` have not been polled since the run last woke.
    unpolled: usize,
    many: Option<Box<Many<'p>>>,
}

struct Many<'p> {
    jobs: HashMap<NodeId, (Job<'p>, Arc<JobWaker>)>,
    limits: BTreeSet<(Moment, NodeId)>,
    wake: mpsc::UnboundedSender<NodeId>,
    woken: mpsc::UnboundedReceiver<NodeId>,
}

struct JobWaker {
    node: NodeId,
    /// Keeps the channel to one entry for each job.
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
    fn poll(self: &Arc<Self>, job: &mut Job<'_>) -> Poll<Ended> {
        self.queued.swap(false, Ordering::AcqRel);
        job.poll(&mut task::Context::from_waker(&Waker::from(Arc::clone(self))))
    }
}

impl<'p> Jobs<'p> {
    /// Polls a new job, and keeps it unless that ends it.
    pub fn launch(&mut self, mut job: Job<'p>, cx: &mut task::Context<'_>) -> Poll<Ended> {
        if self.few.len() < POLLED_TOGETHER {
            let polled = job.poll(cx);
            if polled.is_ready() {
                job.stop()
            } else {
                self.few.push(job)
            }
            return polled;
        }
        let many = self.many.get_or_insert_with(|| {
            let (wake, woken) = mpsc::unbounded_channel();
            Box::new(Many { jobs: HashMap::new(), limits: BTreeSet::new(), wake, woken })
        });
        let waker =
            Arc::new(JobWaker { node: job.node, queued: AtomicBool::new(false), wake: many.wake.clone() });
        let polled = waker.poll(&mut job);
        if polled.is_ready() {
            job.stop();
        } else {
            many.limits.insert((job.limit, job.node));
            many.jobs.insert(job.node, (job, waker));
        }
        polled
    }

    pub fn woke(&mut self) {
        self.unpolled = self.few.len();
    }

    /// Polls jobs that may have been woken, until one ends.
    pub fn poll_next(&mut self, cx: &mut task::Context<'_>) -> Poll<Ended> {
        while self.unpolled > 0 {
            self.unpolled -= 1;
            if let Poll::Ready(ended) = self.few[0].poll(cx) {
                self.few.remove(0).stop();
                return Poll::Ready(ended);
            }
            self.few.rotate_left(1);
        }
        // Tokio's budget makes the channel yield, so a job that keeps waking itself cannot hold the thread.
        while let Some(many) = &mut self.many
            && let Poll::Ready(Some(node)) = many.woken.poll_recv(cx)
        {
            if let Some((job, waker)) = many.jobs.get_mut(&node)
                && let Poll::Ready(ended) = waker.poll(job)
            {
                self.stop(node);
                return Poll::Ready(ended);
            }
        }
        Poll::Pending
    }

    pub fn stop(&mut self, node: NodeId) -> Option<Purpose> {
        let job = if let Some(index) = self.few.iter().position(|job| job.node == node) {
            self.unpolled -= usize::from(index < self.unpolled);
            self.few.remove(index)
        } else {
            let many = self.many.as_mut()?;
            let (job, _) = many.jobs.remove(&node)?;
            many.limits.remove(&(job.limit, node));
            job
        };
        let purpose = job.purpose;
        job.stop();
        Some(purpose)
    }

    /// The job whose time runs out first.
    pub fn earliest(&self) -> Option<(Moment, NodeId)> {
        let of_many = self.many.as_ref().and_then(|many| many.limits.first().copied());
        self.few.iter().map(|job| (job.limit, job.node)).chain(of_many).min()
    }
}
