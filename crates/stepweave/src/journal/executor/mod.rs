//! The half of a journalled run that has the user's code and values.
//!
//! The [`Machine`] decides what is to be done. The executor does it with the in-memory [`Driver`]'s own methods
//! ([`work`]), and keeps each node's values in step with the entries ([`values`]). [`waits`] and [`pauses`] have what
//! it needs to go on with an action that has slept, and [`rounds`] takes a loop to its next round.

mod deferral;
mod memory;
mod notes;
mod pauses;
mod rounds;
mod snapshot;
mod values;
mod waits;
mod work;

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::Sleep;

use self::memory::MemoryWaits;
use self::pauses::LastPause;
pub(super) use self::snapshot::InFlightElsewhere;
use self::waits::LiveWait;
use super::codec::Codec;
use super::entry::{Delay, Event};
use super::machine::{Action, ActionKind, JournalCommand, Machine, Topology};
use crate::error::StepError;
use crate::heavy::is_deferred;
use crate::moment::Moment;
use crate::run::Driver;
use crate::schedule::{NodeId, ROOT};
use crate::telemetry;
use crate::value::{AnyValue, Data};

/// How a process's part in a run came to an end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Exit<T> {
    /// The run has ended, or is stuck.
    Ended(T),
    /// A local run can do nothing more in this process. Its entries are saved, and any process can resume it.
    Suspended(Suspension),
    /// A remote executor has stopped, and the run goes on under its coordinator.
    Detached,
}

/// Why a local run has left its task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Suspension {
    /// The store has refused to let a write or a wait begin, as when it is closing, or another run needs this one's
    /// memory. The run is to be queued again.
    Closing,
    /// Every live action waits or pauses, the first for more than [`LONGEST_PAUSE_IN_TASK`]. The run is to be resumed
    /// when it is due, is sent one of the signals, or is cancelled. Resuming it at any other time is harmless.
    ///
    /// [`LONGEST_PAUSE_IN_TASK`]: crate::policy::LONGEST_PAUSE_IN_TASK
    Parked {
        /// When the first action is due, counted from when the run began.
        wake_at: Option<Duration>,
        /// The names that its steps wait for.
        signals: Vec<String>,
    },
}

impl<T> Exit<T> {
    /// Converts the result of a run that has ended.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Exit<U> {
        match self {
            Self::Ended(result) => Exit::Ended(convert(result)),
            Self::Suspended(reason) => Exit::Suspended(reason),
            Self::Detached => Exit::Detached,
        }
    }

    /// Like [`map`](Self::map), for a conversion that can fail.
    pub fn try_map<U, E>(self, convert: impl FnOnce(T) -> Result<U, E>) -> Result<Exit<U>, E> {
        match self {
            Self::Ended(result) => convert(result).map(Exit::Ended),
            Self::Suspended(reason) => Ok(Exit::Suspended(reason)),
            Self::Detached => Ok(Exit::Detached),
        }
    }
}

/// An event that has just happened here, with the value or error that its text stands for.
pub(super) struct LiveEvent {
    pub node: NodeId,
    pub event: Event,
    pub value: Option<AnyValue>,
    pub error: Option<StepError>,
}

impl LiveEvent {
    pub fn new(node: NodeId, event: Event) -> Self {
        Self { node, event, value: None, error: None }
    }
}

pub(super) struct Executor<'p> {
    pub machine: Machine<'p>,
    /// Owns the schedule, whose nodes hold the values. The machine borrows the schedule for each call.
    pub driver: Driver<'p>,
    pub codec: &'p dyn Codec,
    /// Finds the run's output in the `Option` that the driver keeps it in.
    find_output: fn(&dyn Any) -> Option<&dyn Any>,
    /// When an operator retried the run, each time. The time limits of flows that opened earlier count from the last.
    retries: Vec<Moment>,
    /// The latest time of any entry so far, and of any `Resumed`.
    latest_entry_at: Moment,
    resumed_at: Moment,
    waits: HashMap<NodeId, LiveWait>,
    pauses: HashMap<NodeId, LastPause>,
    /// The loops that have decided on another round, and pause before it.
    delays: HashMap<NodeId, Delay>,
    /// While a local run is replayed, the paths of the steps whose end may answer a closing that was deferred.
    recorded_closings: HashSet<String>,
    memory_waits: MemoryWaits,
}

impl<'p> Executor<'p> {
    /// `O` is the type of the flow's output.
    pub fn new<O: Data>(
        mut driver: Driver<'p>,
        codec: &'p dyn Codec,
        topology: Topology,
        retries: Vec<Moment>,
    ) -> Self {
        driver.retried_at = retries.last().copied().unwrap_or(Moment::START);
        driver.is_journalled = true;
        driver.tracks_attempts = true;
        // Dropping a journalled run must not cancel it, since another process goes on with it.
        driver.finished = true;
        driver.schedule.data_mut(ROOT).limit = driver.expiry(ROOT);
        Self {
            machine: Machine::new(driver.plan, topology),
            memory_waits: MemoryWaits::of(&driver),
            driver,
            codec,
            find_output: |output| Some(output.downcast_ref::<Option<O>>()?.as_ref()?),
            retries,
            latest_entry_at: Moment::START,
            resumed_at: Moment::START,
            waits: HashMap::new(),
            pauses: HashMap::new(),
            delays: HashMap::new(),
            recorded_closings: HashSet::new(),
        }
    }

    /// Opens the run's span and turns on its metrics, if anything collects them.
    pub fn start_telemetry(&mut self) {
        if telemetry::is_subscribed() || self.driver.run.meters().is_some() {
            self.driver.enable_telemetry();
        }
    }

    /// Takes the machine's next command. `Opened`, `CloseNow`, `CancelNow` and `Announce` are carried out before they
    /// are returned.
    pub fn next_command(&mut self) -> Option<JournalCommand> {
        let command = self.machine.next_command(&mut self.driver.schedule)?;
        match command {
            JournalCommand::Opened(id) => {
                self.prepare_container(id, None).expect("these containers read nothing of the user's");
            }
            // A closing that is deferred ends at a time that only an entry can tell, so it is an action like a loop's.
            JournalCommand::CloseNow(id) => {
                let is_recorded = !self.recorded_closings.is_empty()
                    && self.recorded_closings.contains(&self.machine.path(&self.driver.schedule, id));
                if is_recorded {
                    return Some(JournalCommand::NewAction(id));
                }
                let closed = self.close_as_at_the_time(id);
                if closed.error.as_ref().is_some_and(is_deferred) {
                    return Some(JournalCommand::NewAction(id));
                }
                self.apply_unrecorded(closed);
            }
            JournalCommand::CancelNow(id) => {
                self.start_clock_if_unstarted(id);
                self.driver.jobs.stop(id);
                self.apply_unrecorded(LiveEvent::new(id, Event::Withdrawn));
            }
            JournalCommand::Announce(id) => {
                self.restart_deadlines_after_reminders(id);
                if !self.driver.is_replaying {
                    self.driver.announce(id);
                }
            }
            JournalCommand::NewAction(id)
                if self.driver.plan.has_waits && self.machine.kind(id) == Some(ActionKind::Fallback) =>
            {
                self.restart_deadlines_after_reminders(id);
            }
            JournalCommand::NewAction(_) | JournalCommand::Withdraw(_) => {}
        }
        Some(command)
    }

    /// A local run's closings are worked out again in each replay. A flow that had expired when it closed must close
    /// in the same way after a later retry, whatever time that retry gives the flows that are still open.
    fn close_as_at_the_time(&mut self, id: NodeId) -> LiveEvent {
        let last_retry = self.driver.retried_at;
        if self.driver.is_replaying {
            let now = self.driver.now();
            self.driver.retried_at =
                self.retries.iter().copied().rfind(|&at| at <= now).unwrap_or(Moment::START);
        }
        let closed = self.close(id);
        self.driver.retried_at = last_retry;
        closed
    }

    /// Takes all of the machine's commands, for a caller that finds the unanswered actions in the machine afterwards.
    pub fn drain_commands(&mut self) {
        while self.next_command().is_some() {}
    }

    /// Polls the running actions until one ends or runs out of time.
    pub fn poll_running(&mut self, cx: &mut task::Context<'_>) -> Poll<LiveEvent> {
        // Time is looked at first, so that work is never polled once its time has run out.
        while self.machine.next_due().is_some()
            && let Some(id) = self.machine.handle_timeout(self.driver.now())
        {
            if self.make_up_for_memory(id) {
                continue;
            } else if let Some(ended) = self.driver.time_out(id) {
                return Poll::Ready(self.event_of(ended));
            }
            // A commit that has been sent gets more time.
            if let Some(later) = self.driver.jobs.limit(id) {
                self.machine.set_due(id, later);
            }
        }
        while let Poll::Ready(ended) = self.driver.jobs.poll_next(cx) {
            if let Some(event) = self.event_of_any(ended, cx) {
                return Poll::Ready(event);
            }
        }
        self.fail_needless_deferral().map_or(Poll::Pending, Poll::Ready)
    }

    /// Sleeps until the machine's next time limit, or until `wake_at` if that is earlier.
    pub fn poll_timer(
        &self,
        cx: &mut task::Context<'_>,
        mut timer: Pin<&mut Option<Sleep>>,
        wake_at: Option<Moment>,
    ) -> Poll<()> {
        let due = self.machine.next_due().into_iter().chain(wake_at).min();
        let due = due.and_then(|due| due.instant(self.driver.run.origin));
        if timer.as_ref().as_pin_ref().map(|timer| timer.deadline()) != due {
            timer.set(due.map(tokio::time::sleep_until));
        }
        match timer.as_pin_mut() {
            // A busy step may have spent the task's budget, and a timer then refuses to be set.
            Some(timer) => Pin::new(&mut unconstrained(timer)).poll(cx),
            None => Poll::Pending,
        }
    }

    fn with_clock_at<T>(&mut self, moment: Moment, call: impl FnOnce(&mut Driver<'p>) -> T) -> T {
        let now = self.driver.clock.replace(moment);
        let result = call(&mut self.driver);
        self.driver.clock = now;
        result
    }

    /// Gives a start time to a step whose first event is about to be applied.
    fn start_clock_if_unstarted(&mut self, id: NodeId) {
        if self.machine.action(id).is_some_and(Action::is_unstarted) {
            self.driver.start_clock(id);
        }
    }

    /// Gives a container its time limit and its input. Returns the length of a fan-out's list.
    fn prepare_container(&mut self, id: NodeId, input: Option<AnyValue>) -> Result<usize, StepError> {
        let now = self.driver.now();
        self.driver.clock = Some(now.max(self.driver.retried_at));
        self.driver.start_clock(id);
        self.driver.clock = Some(now);
        self.driver.schedule.data_mut(id).started = now;
        self.driver.store_input(id, input)
    }
}
