//! Drives a schedule in memory: polls its jobs and keeps its one timer.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::thread::Thread;

use tokio::task::coop::unconstrained;
use tokio::time::Sleep;

use super::jobs::Jobs;
use crate::context::RunInfo;
use crate::heavy::{is_yield_due, yield_run};
use crate::moment::Moment;
use crate::plan::{NodeData, Plan, Record};
use crate::schedule::{Command, Node, ROOT, Schedule};
use crate::status::Status;
use crate::waker_id::WakerId;

/// A run yields after this many commands and job results, so that steps which never wait cannot starve other tasks.
pub(crate) const ITERATIONS_PER_POLL: u32 = 256;

pub(crate) struct Driver<'p> {
    pub run: &'p Arc<RunInfo>,
    pub plan: &'p Plan,
    /// The run is not embedded in another and is not traced, so plain steps can take the fast path in `start`.
    pub fast_path: bool,
    pub schedule: Schedule<'p, NodeData>,
    pub jobs: Jobs,
    pub input: &'p (dyn Any + Send + Sync),
    /// Where the run's output goes: an `Option` of the output's type.
    pub output: &'p mut (dyn Any + Send),
    /// The last reading of the clock. Reading it is costly, so this is reused until users' code has run again.
    pub clock: Option<Moment>,
    /// When the timer is set to fire. It is moved earlier at once, but later only when it has fired.
    timer_due: Moment,
    /// The waker that the timer holds, so that the timer is polled again only for a new one.
    timer_waker: Option<WakerId>,
    /// No job's time runs out before this.
    pub next_limit: Moment,
    /// The time by which the caller wants the run to end.
    pub caller_limit: Moment,
    /// When the time limits last began afresh, after a restart or an outage.
    pub restarted_at: Moment,
    /// When an operator last retried the run. No time limit counts from before this.
    pub retried_at: Moment,
    /// The thread on which the first step began.
    pub thread: Option<Thread>,
    /// The steps get `tracing` spans.
    pub traced: bool,
    /// Even work with no policy goes through `Policy::run`, to get an attempt's span and log.
    pub tracks_attempts: bool,
    /// Any step may be run again by another process.
    pub is_journalled: bool,
    /// The events being applied happened earlier, and have been logged and counted already.
    pub is_replaying: bool,
    /// Dropping the driver does not cancel the run.
    pub finished: bool,
}

/// What the driver keeps of a run that has ended, for its report.
pub(crate) struct FinalState {
    pub nodes: Vec<Node<NodeData>>,
    pub thread: Option<Thread>,
    pub status: Status,
    pub ended: Moment,
    pub has_telemetry: bool,
}

impl<'p> Driver<'p> {
    #[inline(always)]
    pub fn new(
        run: &'p Arc<RunInfo>,
        input: &'p (dyn Any + Send + Sync),
        output: &'p mut (dyn Any + Send),
    ) -> Self {
        let plan = Plan::of(&run.flow);
        Self {
            run,
            plan,
            fast_path: run.embedding.is_none(),
            schedule: Schedule::new(&plan.specs),
            input,
            output,
            jobs: Jobs::default(),
            clock: Some(Moment::START),
            timer_due: Moment::NEVER,
            timer_waker: None,
            next_limit: Moment::NEVER,
            caller_limit: Moment::NEVER,
            restarted_at: Moment::START,
            retried_at: Moment::START,
            thread: None,
            traced: false,
            tracks_attempts: false,
            is_journalled: false,
            is_replaying: false,
            finished: false,
        }
    }

    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        Record { run: self.run, plan: self.plan, nodes: self.schedule.nodes(), input: self.input }
    }

    #[inline(always)]
    pub fn now(&mut self) -> Moment {
        *self.clock.get_or_insert_with(|| self.run.now())
    }

    pub fn poll(&mut self, cx: &mut task::Context<'_>, mut timer: Pin<&mut Option<Sleep>>) -> Poll<Status> {
        self.jobs.mark_all_unpolled();
        let polled = loop {
            // The timer is checked first, so that work is never polled once its time has run out.
            if self.timer_due != Moment::NEVER
                && timer.as_ref().as_pin_ref().is_some_and(|timer| timer.is_elapsed())
            {
                self.expire_jobs(cx);
            }
            match self.advance(cx) {
                Some(status) => return Poll::Ready(status),
                None if self.arm_timer(cx, timer.as_mut()).is_pending() => break Poll::Pending,
                None => {}
            }
        };
        self.clock = None;
        self.jobs.rotate();
        if let Some(monitor) = self.run.monitor() {
            self.serve_monitor(monitor, cx);
        }
        polled
    }

    /// Carries out commands and polls jobs until the run ends or has to wait. Commands come first, so that a job which
    /// a failure has halted is stopped before it can be polled again.
    #[inline(always)]
    pub fn advance(&mut self, cx: &mut task::Context<'_>) -> Option<Status> {
        for iteration in 0..ITERATIONS_PER_POLL {
            if is_yield_due(iteration) {
                break;
            }
            match self.schedule.next() {
                Some(Command::Finish(status)) => return Some(status),
                Some(Command::Start(id)) => self.start(id, cx),
                Some(Command::Close(ROOT)) => self.close(ROOT),
                Some(Command::Announce(id)) if self.is_only_counted(id) => self.count_success(id),
                Some(command) => self.execute_command(command, cx),
                // This arm is separate so that the usual case passes its values in registers.
                None if self.jobs.are_few() => match self.jobs.poll_few(cx) {
                    Poll::Ready(ended) => self.job_ended(ended, cx),
                    Poll::Pending => return None,
                },
                None => match self.jobs.poll_next(cx) {
                    Poll::Ready(ended) => self.any_job_ended(ended, cx),
                    Poll::Pending if self.cancel_needless_deferral() => {}
                    Poll::Pending => return None,
                },
            }
        }
        yield_run(cx);
        None
    }

    #[inline]
    pub fn take_final_state(&mut self, status: Status) -> FinalState {
        self.finished = true;
        if let Some(monitor) = self.run.monitor() {
            monitor.close();
        }
        let ended = self.now();
        self.schedule.data_mut(ROOT).ended = ended;
        let has_telemetry = self.schedule.announces_every_end();
        FinalState {
            nodes: self.schedule.take_nodes(),
            thread: self.thread.take(),
            status,
            ended,
            has_telemetry,
        }
    }

    /// Times out every job whose limit has passed.
    #[cold]
    fn expire_jobs(&mut self, cx: &mut task::Context<'_>) {
        self.clock = None;
        let now = self.now().max(std::mem::replace(&mut self.timer_due, Moment::NEVER));
        while let Some((limit, node)) = self.jobs.earliest()
            && limit <= now
        {
            if let Some(ended) = self.time_out(node) {
                self.job_ended(ended, cx);
            }
        }
        self.next_limit = self.jobs.earliest().map_or(Moment::NEVER, |(limit, _)| limit);
    }

    /// Sets the timer for the earliest time limit. Returns `Ready` if that has passed already.
    fn arm_timer(&mut self, cx: &mut task::Context<'_>, mut timer: Pin<&mut Option<Sleep>>) -> Poll<()> {
        if self.next_limit < self.timer_due
            && let Some(instant) = self.next_limit.instant(self.run.origin)
        {
            self.timer_due = self.next_limit;
            self.timer_waker = None;
            timer.set(Some(tokio::time::sleep_until(instant)));
        }
        let waker = Some(WakerId::of(cx.waker()));
        match timer.as_pin_mut() {
            Some(timer) if self.timer_due != Moment::NEVER && self.timer_waker != waker => {
                self.timer_waker = waker;
                // A busy step may have spent the task's budget, and a timer then refuses to be set.
                Pin::new(&mut unconstrained(timer)).poll(cx)
            }
            _ => Poll::Pending,
        }
    }
}
