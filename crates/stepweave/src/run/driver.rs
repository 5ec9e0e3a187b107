//! Drives a schedule in memory: polls its jobs and keeps its one timer.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use tokio::time::Sleep;

use super::jobs::Jobs;
use super::{Record, Slot};
use crate::context::RunInfo;
use crate::flow::AnyValue;
use crate::moment::Moment;
use crate::report::Status;
use crate::schedule::{Command, Node, ROOT, Schedule};

/// Steps that never wait must not keep other tasks off the thread.
const TURNS_BEFORE_YIELDING: u32 = 256;

pub(super) struct Driver<'p> {
    pub run: &'p Arc<RunInfo>,
    pub schedule: Schedule<'p>,
    pub slots: Vec<Slot>,
    pub jobs: Jobs<'p>,
    /// The last reading of the clock, until users' code has run again.
    pub clock: Option<Moment>,
    /// When the timer is set to fire. It is moved earlier at once, but later only when it has fired.
    alarm: Moment,
    pub finished: bool,
}

/// What is left of a run when it has ended.
pub(super) struct Remains {
    pub nodes: Vec<Node>,
    pub slots: Vec<Slot>,
    pub status: Status,
    pub ended: Moment,
}

impl<'p> Driver<'p> {
    pub fn new(run: &'p Arc<RunInfo>, input: AnyValue, limit: Moment) -> Self {
        let mut slots = Vec::with_capacity(run.plan.specs.len());
        slots.push(Slot { input: Some(input), limit, ..Slot::default() });
        Self {
            run,
            schedule: Schedule::new(&run.plan.specs),
            slots,
            jobs: Jobs::default(),
            clock: Some(Moment::START),
            alarm: Moment::NEVER,
            finished: false,
        }
    }

    pub fn record(&self) -> Record<'_> {
        Record { run: self.run, nodes: self.schedule.nodes(), slots: &self.slots }
    }

    pub fn now(&mut self) -> Moment {
        *self.clock.get_or_insert_with(|| self.run.now())
    }

    pub fn poll(&mut self, cx: &mut task::Context<'_>, mut timer: Pin<&mut Option<Sleep>>) -> Poll<Remains> {
        self.jobs.woke();
        let polled = loop {
            // Time is looked at first, so that work is never polled once its timer has fired.
            if self.alarm != Moment::NEVER
                && timer.as_ref().as_pin_ref().is_some_and(|timer| timer.is_elapsed())
            {
                self.expire_jobs();
            }
            match self.advance(cx) {
                Some(status) => break Poll::Ready(self.remains(status)),
                None if self.set_alarm(cx, timer.as_mut()).is_pending() => break Poll::Pending,
                None => {}
            }
        };
        self.clock = None;
        polled
    }

    /// Obeys the schedule and polls jobs until neither has more to say. The schedule goes first, so that a
    /// job which a failure has doomed is stopped before it can be polled again.
    pub fn advance(&mut self, cx: &mut task::Context<'_>) -> Option<Status> {
        for _ in 0..TURNS_BEFORE_YIELDING {
            match self.schedule.next() {
                Some(Command::Finish(status)) => return Some(status),
                Some(command) => self.obey(command, cx),
                None => match self.jobs.poll_next(cx) {
                    Poll::Ready(ended) => self.job_ended(ended),
                    Poll::Pending => return None,
                },
            }
        }
        cx.waker().wake_by_ref();
        None
    }

    pub fn remains(&mut self, status: Status) -> Remains {
        self.finished = true;
        let ended = self.now();
        self.slots[ROOT].ended = ended;
        Remains { nodes: self.schedule.take_nodes(), slots: std::mem::take(&mut self.slots), status, ended }
    }

    fn expire_jobs(&mut self) {
        self.clock = None;
        let now = self.now().max(std::mem::replace(&mut self.alarm, Moment::NEVER));
        while let Some((limit, node)) = self.jobs.earliest()
            && limit <= now
        {
            self.time_out(node);
        }
    }

    /// Ready if the alarm has gone off already.
    fn set_alarm(&mut self, cx: &mut task::Context<'_>, mut timer: Pin<&mut Option<Sleep>>) -> Poll<()> {
        if let Some((limit, _)) = self.jobs.earliest()
            && limit < self.alarm
            && let Some(instant) = limit.instant(self.run.origin)
        {
            self.alarm = limit;
            timer.set(Some(tokio::time::sleep_until(instant)));
        }
        match timer.as_pin_mut() {
            Some(timer) if self.alarm != Moment::NEVER => timer.poll(cx),
            _ => Poll::Pending,
        }
    }
}
