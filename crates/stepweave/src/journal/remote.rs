//! Carries out a [coordinator](super::Coordinator)'s assignments, in any process that has the flow.
//!
//! A remote executor replays the coordinator's journal through a machine of its own, which gives it the values. That
//! machine gets only the coordinator's entries, in their order. So whatever an assignment notes in its node is
//! cleared when the assignment ends, and comes back through the journal if the coordinator accepts the answer.
//!
//! There is no wait for a journal here. The coordinator has saved every earlier entry before it hands an action out,
//! and records the action as begun if it is lost.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{self, Poll};

use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Sleep;

use super::codec::SizeCheck;
use super::coordinator::Assignment;
use super::entry::{Entry, Event};
use super::error::ReplayError;
use super::executor::{Executor, Exit, LiveEvent};
use super::machine::{ActionKind, ActionState, MachineState, Sent, Stage, Transition, nodes_dropped_by};
use crate::error::StepError;
use crate::heavy::{is_yield_due, yield_run};
use crate::policy::DEFAULT_UNDO_TIMEOUT;
use crate::run::{DeferredAction, Driver, ITERATIONS_PER_POLL};
use crate::schedule::{Effect, Ending, NodeId, ROOT, Shape};
use crate::status::{Outcome, Status};

/// A message to a remote executor.
pub enum ExecutorRequest {
    /// Replay the next entries of the journal.
    Replay(Vec<Entry>),
    /// Carry out an assignment. The executor must have replayed all that the journal held when it was handed out.
    Execute {
        /// What to do.
        assignment: Assignment,
        /// Says that the run no longer needs the action. Work that may take effect goes on all the same.
        withdrawn: oneshot::Receiver<()>,
        /// Takes the entries, which are none if the action is not due. Dropping the other end stops the work.
        answer: oneshot::Sender<Vec<Entry>>,
    },
}

/// Connects a remote executor to its coordinator.
pub struct ExecutorInbox {
    /// When this closes, the executor drops its work and [exits](Exit::Detached).
    pub requests: mpsc::UnboundedReceiver<ExecutorRequest>,
    /// Refuses a value's text that is too large for the coordinator. The error's text must complete a sentence that
    /// begins with "it".
    pub check_size: SizeCheck,
}

/// Serves requests until one concludes the run, or there are no more.
pub(super) async fn run(
    executor: &mut Executor<'_>,
    entries: Vec<Entry>,
    requests: mpsc::UnboundedReceiver<ExecutorRequest>,
) -> Result<Exit<Status>, ReplayError> {
    executor.replay(entries)?;
    let mut run = RemoteLoop { executor, in_progress: BTreeMap::new(), concluding: None, requests };
    let mut timer = pin!(None);
    poll_fn(|cx| run.poll(cx, timer.as_mut())).await
}

struct RemoteLoop<'a, 'p> {
    executor: &'a mut Executor<'p>,
    in_progress: BTreeMap<NodeId, InProgress>,
    /// Takes the answer to a `Conclude` that waits for the run's deferred output.
    concluding: Option<oneshot::Sender<Vec<Entry>>>,
    requests: mpsc::UnboundedReceiver<ExecutorRequest>,
}

/// An assignment that is being carried out.
struct InProgress {
    assigned: ActionKind,
    /// What is running. A `Start` that fails may go on to its `Fallback`.
    running: ActionKind,
    /// The answer so far.
    entries: Vec<Entry>,
    /// `None` once it has fired or closed.
    withdrawn: Option<oneshot::Receiver<()>>,
    is_withdrawn: bool,
    answer: oneshot::Sender<Vec<Entry>>,
}

impl InProgress {
    /// Gives true only once.
    fn poll_withdrawn(&mut self, cx: &mut task::Context<'_>) -> bool {
        let Some(withdrawn) = &mut self.withdrawn else { return false };
        let Poll::Ready(signal) = Pin::new(withdrawn).poll(cx) else { return false };
        self.withdrawn = None;
        self.is_withdrawn = signal.is_ok();
        self.is_withdrawn
    }
}

impl RemoteLoop<'_, '_> {
    fn poll(
        &mut self,
        cx: &mut task::Context<'_>,
        mut timer: Pin<&mut Option<Sleep>>,
    ) -> Poll<Result<Exit<Status>, ReplayError>> {
        self.executor.driver.jobs.mark_all_unpolled();
        for _ in (0..ITERATIONS_PER_POLL).take_while(|&iteration| !is_yield_due(iteration)) {
            self.executor.driver.clock = None;
            if let Some(id) = self.find_in_progress(|work| work.answer.poll_closed(cx).is_ready()) {
                self.drop_assignment(id);
            } else if let Some(id) = self.find_in_progress(|work| work.poll_withdrawn(cx)) {
                if let Some(event) = self.withdraw(id) {
                    self.add_to_answer(event, cx);
                }
            } else if self.concluding.as_mut().is_some_and(|answer| answer.poll_closed(cx).is_ready()) {
                return Poll::Ready(Ok(Exit::Detached));
            } else if let Poll::Ready(request) = self.requests.poll_recv(cx) {
                match request {
                    None => return Poll::Ready(Ok(Exit::Detached)),
                    Some(ExecutorRequest::Replay(entries)) => self.replay(entries)?,
                    Some(ExecutorRequest::Execute { assignment, answer, .. })
                        if assignment.kind == ActionKind::Conclude =>
                    {
                        if let Some(exit) = self.close_run(answer, cx) {
                            return Poll::Ready(Ok(exit));
                        }
                    }
                    Some(ExecutorRequest::Execute { assignment, withdrawn, answer }) => {
                        self.execute(&assignment, withdrawn, answer, cx);
                    }
                }
            } else if let Poll::Ready(event) = self.executor.poll_running(cx) {
                if let Some(answer) = self.concluding.take_if(|_| event.node == ROOT) {
                    return Poll::Ready(Ok(self.conclude(Some(event), answer)));
                }
                let is_start = matches!(event.event, Event::Began);
                if let Some(event) = if is_start { self.begin_work(event.node, cx) } else { Some(event) } {
                    self.add_to_answer(event, cx);
                }
            } else if self.executor.poll_timer(cx, timer.as_mut(), None).is_pending() {
                self.executor.driver.jobs.rotate();
                return Poll::Pending;
            }
        }
        yield_run(cx);
        Poll::Pending
    }

    fn find_in_progress(&mut self, mut is_match: impl FnMut(&mut InProgress) -> bool) -> Option<NodeId> {
        self.in_progress.iter_mut().find_map(|(&id, work)| is_match(work).then_some(id))
    }

    fn replay(&mut self, entries: Vec<Entry>) -> Result<(), ReplayError> {
        // If the journal has news of a step that is still in progress here, the coordinator has given this process up.
        for entry in &entries {
            self.find_and_drop_assignment(&entry.step);
        }
        self.executor.replay(entries)?;
        Ok(())
    }

    fn execute(
        &mut self,
        Assignment { step, kind }: &Assignment,
        mut withdrawn: oneshot::Receiver<()>,
        answer: oneshot::Sender<Vec<Entry>>,
        cx: &mut task::Context<'_>,
    ) {
        let Some(id) =
            self.find_and_drop_assignment(step).filter(|&id| self.executor.machine.kind(id) == Some(*kind))
        else {
            let _ = answer.send(Vec::new());
            return;
        };
        self.start_telemetry();
        let signal = withdrawn.try_recv();
        let work = InProgress {
            assigned: *kind,
            running: *kind,
            entries: Vec::from_iter(self.restart_if_held_up(id)),
            withdrawn: (signal == Err(TryRecvError::Empty)).then_some(withdrawn),
            is_withdrawn: signal.is_ok(),
            answer,
        };
        self.in_progress.insert(id, work);
        let event = match kind {
            ActionKind::Start => self.start(id, cx),
            ActionKind::Fallback if signal.is_ok() => self.withdraw(id),
            ActionKind::Fallback | ActionKind::Undo => self.executor.launch_or_defer(id, *kind, cx),
            ActionKind::Close | ActionKind::Conclude => {
                self.executor.launch_or_defer(id, ActionKind::Close, cx)
            }
        };
        if let Some(event) = event {
            self.add_to_answer(event, cx);
        }
    }

    /// Begins the run's time limits afresh if an action was lost with its process, or has reached this one late. Gives
    /// the entry that tells the other executors.
    fn restart_if_held_up(&mut self, id: NodeId) -> Option<Entry> {
        let executor = &mut *self.executor;
        let action = executor.machine.action(id)?;
        let is_held_up = action.sent == Sent::Maybe || executor.is_late(action.ready_at);
        if !is_held_up || !executor.has_limits_to_restart() {
            return None;
        }
        executor.restart_limits();
        Some(executor.entry(ROOT, Event::Resumed, None))
    }

    /// The run has a span in this process for as long as some part of it is in progress here.
    fn start_telemetry(&mut self) {
        if self.in_progress.is_empty() {
            self.executor.start_telemetry();
        }
    }

    fn start(&mut self, id: NodeId, cx: &mut task::Context<'_>) -> Option<LiveEvent> {
        let action = self.executor.machine.action(id)?;
        if self.executor.driver.traced && self.is_leaf(id) {
            self.executor.driver.open_span(id);
        }
        if action.stage == Stage::Woken {
            return Some(self.executor.end_wait(id));
        }
        // The condition is evaluated even after a `Began`, since an executor that was lost may not have got that far.
        if action.stage == Stage::New {
            let first_started = self.executor.driver.schedule.data_mut(id).started;
            let event = self.executor.start(id);
            if action.sent != Sent::No {
                self.executor.driver.schedule.data_mut(id).started = first_started;
            }
            if !matches!(event.event, Event::Began) {
                return self.executor.unless_deferred(DeferredAction::Start, event);
            }
        }
        self.begin_work(id, cx)
    }

    /// Launches the work of a step whose condition holds.
    fn begin_work(&mut self, id: NodeId, cx: &mut task::Context<'_>) -> Option<LiveEvent> {
        let action = self.executor.machine.action(id)?;
        let work = self.in_progress.get(&id)?;
        if action.is_withdrawn || work.is_withdrawn {
            return self.executor.withdraw(id);
        }
        if action.sent != Sent::Maybe {
            self.add_to_answer(LiveEvent::new(id, Event::Began), cx);
        }
        self.executor.launch_or_defer(id, ActionKind::Start, cx)
    }

    fn withdraw(&mut self, id: NodeId) -> Option<LiveEvent> {
        let driver = &mut self.executor.driver;
        let effect = driver.plan.specs[driver.schedule.nodes()[id].spec()].effect;
        if self.in_progress.get(&id)?.running == ActionKind::Start && effect != Effect::None {
            return self.executor.withdraw(id);
        }
        driver.jobs.stop(id);
        Some(LiveEvent::new(id, Event::Withdrawn))
    }

    /// Adds an event to its assignment's answer. If the event completes the action or puts it to sleep, this goes on to
    /// the step's fallback, or sends the answer.
    fn add_to_answer(
        &mut self,
        LiveEvent { node: id, event, error, .. }: LiveEvent,
        cx: &mut task::Context<'_>,
    ) {
        let is_leaf = self.is_leaf(id);
        let Some(work) = self.in_progress.get_mut(&id) else { return };
        let executor = &mut *self.executor;
        let transition =
            executor.machine.transition(&executor.driver.schedule, id, Some(work.running), &event);
        let dropped = nodes_dropped_by(&executor.driver.schedule, id, &event);
        announce_containers(&mut executor.driver, dropped.into_iter());
        work.entries.push(executor.entry(id, event, error.as_ref()));
        match transition {
            Some(Transition::Sleep { .. }) => return self.send_answer(id),
            Some(transition) if !transition.completes_action() => return,
            _ => {}
        }
        let mut fallback_error = None;
        match (work.assigned, work.running, error) {
            (ActionKind::Undo, _, error) => executor.record_undo(id, error),
            (_, ActionKind::Fallback, error) => fallback_error = error,
            (ActionKind::Start | ActionKind::Close, _, Some(error)) => {
                executor.driver.record_failure(id, error)
            }
            _ => {}
        }
        if let Some(Transition::End(ending)) = transition {
            let falls_back = work.running == ActionKind::Start
                && matches!(ending, Ending::Failed { .. })
                && !work.is_withdrawn
                && executor.driver.schedule.may_recover(id)
                && executor.machine.allows_fallback(&executor.driver.schedule, id);
            // A fallback that writes gets an assignment of its own, so that its loss can be told from the work's.
            if falls_back && !executor.driver.def(id).fallback_writes() {
                work.running = ActionKind::Fallback;
                if let Some(event) = executor.launch_or_defer(id, ActionKind::Fallback, cx) {
                    self.add_to_answer(event, cx);
                }
                return;
            }
            if is_leaf && !falls_back {
                let outcome = outcome_of(work.running, ending);
                self.announce(id, outcome, fallback_error);
            }
        }
        self.send_answer(id);
    }

    /// Logs and counts a step that has ended here. Every other process will only replay its end.
    fn announce(&mut self, id: NodeId, outcome: Outcome, fallback_error: Option<StepError>) {
        let driver = &mut self.executor.driver;
        let now = driver.now();
        let data = driver.schedule.data_mut(id);
        data.ended = now;
        let detail = data.detail_mut();
        let work_error = detail.error.clone();
        detail.error = fallback_error.or_else(|| work_error.clone());
        detail.recovered = outcome == Outcome::Degraded && detail.error.is_some();
        driver.announce_as(id, outcome);
        // If the answer is lost, the fallback is run again, and needs the work's error.
        let detail = driver.schedule.data_mut(id).detail_mut();
        detail.error = work_error;
        detail.recovered = false;
    }

    fn send_answer(&mut self, id: NodeId) {
        let record = self.executor.driver.record();
        let def = record.def(id);
        // The run's failure waits for this answer, so the hour of a stored undo would be too long.
        let undo_timeout = def.undo_timeout.unwrap_or(DEFAULT_UNDO_TIMEOUT);
        let overrun = if def.undo.is_some() { record.overrun(id) } else { None };
        let Some(InProgress { mut entries, answer, .. }) = self.drop_assignment(id) else { return };
        let Some(overrun) = overrun else {
            let _ = answer.send(entries);
            return;
        };
        // The step's work is still on a thread. Its undo may go to another process, which could not wait for that.
        tokio::spawn(async move {
            if tokio::time::timeout(undo_timeout, overrun).await.is_err() {
                entries.iter_mut().for_each(Entry::mark_still_running);
            }
            let _ = answer.send(entries);
        });
    }

    fn find_and_drop_assignment(&mut self, path: &str) -> Option<NodeId> {
        let id = self.executor.machine.find(&self.executor.driver.schedule, path)?;
        self.drop_assignment(id);
        Some(id)
    }

    /// Stops the node's assignment, if it has one, and leaves the node as the journal has it.
    fn drop_assignment(&mut self, id: NodeId) -> Option<InProgress> {
        let work = self.in_progress.remove(&id)?;
        self.executor.machine.set_state(id, ActionState::Queued);
        let driver = &mut self.executor.driver;
        driver.jobs.stop(id);
        let data = driver.schedule.data_mut(id);
        data.began = false;
        let detail = data.detail_mut();
        detail.span = None;
        detail.progress = None;
        detail.undo_progress = None;
        match work.assigned {
            ActionKind::Start | ActionKind::Close | ActionKind::Conclude => {
                detail.error = None;
                detail.failed_at = None;
                detail.recovered = false;
            }
            ActionKind::Undo => {
                detail.undo_error = None;
                detail.undo_times = None;
            }
            ActionKind::Fallback => {}
        }
        if self.in_progress.is_empty() {
            driver.schedule.data_mut(ROOT).detail_mut().span = None;
        }
        Some(work)
    }

    /// Closes the run if that is due, and concludes it. Gives `None` if its output is deferred.
    fn close_run(
        &mut self,
        answer: oneshot::Sender<Vec<Entry>>,
        cx: &mut task::Context<'_>,
    ) -> Option<Exit<Status>> {
        self.start_telemetry();
        if self.executor.machine.kind(ROOT) != Some(ActionKind::Close) {
            return Some(self.conclude(None, answer));
        }
        self.executor.driver.jobs.stop(ROOT);
        let Some(closed) = self.executor.launch_or_defer(ROOT, ActionKind::Close, cx) else {
            self.concluding = Some(answer);
            return None;
        };
        Some(self.conclude(Some(closed), answer))
    }

    /// Ends the run, unless its closing leaves more to do.
    ///
    /// The closing is applied here without the coordinator, since nothing else is in progress and this executor stops.
    fn conclude(&mut self, closed: Option<LiveEvent>, answer: oneshot::Sender<Vec<Entry>>) -> Exit<Status> {
        let mut entries = Vec::new();
        // The journal may have moved on while a deferred output was computed.
        if let Some(closed) = closed.filter(|_| self.executor.machine.kind(ROOT) == Some(ActionKind::Close)) {
            entries.push(self.executor.apply(closed));
            self.executor.drain_commands();
        }
        if self.executor.machine.is_stuck() {
            let ended = self.executor.driver.now();
            entries.push(self.executor.entry_of_try(ended));
        }
        let _ = answer.send(entries);
        let MachineState::Ended(status) = self.executor.machine.state() else { return Exit::Detached };
        let driver = &mut self.executor.driver;
        let nodes = 1..driver.schedule.nodes().len();
        announce_containers(driver, nodes);
        Exit::Ended(status)
    }

    fn is_leaf(&self, id: NodeId) -> bool {
        matches!(self.executor.driver.schedule.shape(id), Shape::Leaf)
    }
}

/// A container ends in no one assignment, so it is logged and counted when its run ends or its round is dropped.
fn announce_containers(driver: &mut Driver<'_>, nodes: impl Iterator<Item = NodeId>) {
    for id in nodes {
        let is_container = !matches!(driver.schedule.shape(id), Shape::Leaf | Shape::Handlers { .. });
        if is_container && driver.schedule.nodes()[id].has_ended() {
            driver.announce(id);
        }
    }
}

/// The outcome that the schedule will give a leaf whose action has this ending.
fn outcome_of(kind: ActionKind, ending: Ending) -> Outcome {
    match ending {
        Ending::Succeeded if kind == ActionKind::Fallback => Outcome::Degraded,
        Ending::Succeeded => Outcome::Succeeded,
        Ending::SucceededDegraded => Outcome::Degraded,
        Ending::Skipped => Outcome::Skipped,
        Ending::Cancelled => Outcome::Cancelled,
        Ending::Failed { .. } => Outcome::Failed,
    }
}
