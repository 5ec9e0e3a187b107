//! The same flows, with a coordinator and three executors that keep being lost.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use stepweave::unstable::journal::{
    ActionKind, Coordinator, Entry, ExecutorInbox, ExecutorRequest, Exit, Graph, Mode, ReplayError, SavedRun,
    SignalChange, run_journalled,
};
use stepweave::{Run, RunOptions, Status};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::flows::{Dice, World};
use crate::{Numbers, Stored, assert_is_mended, assert_nothing_is_left, ends, reach, seeds};

struct Executor {
    requests: mpsc::UnboundedSender<ExecutorRequest>,
    journal_len: usize,
    task: JoinHandle<Result<Exit<Run<u64>>, ReplayError>>,
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct Cluster {
    pub stored: Stored,
    journal: Vec<Entry>,
    /// The journal as it was when the run last ended.
    pub written: Vec<Entry>,
    retried_at: Duration,
    /// How many more executors and answers may be lost.
    pub losses: u64,
    /// When every process is down.
    pub outage: Option<Range<Instant>>,
}

impl Cluster {
    pub fn without_losses(stored: Stored, journal: Vec<Entry>) -> Self {
        Self { stored, journal, written: Vec::new(), retried_at: Duration::ZERO, losses: 0, outage: None }
    }

    fn spawn_executor(&self) -> Executor {
        let Stored { flow, run_id, began, .. } = &self.stored;
        let (flow, (requests, received)) = (flow.clone(), mpsc::unbounded_channel());
        let entries = vec![Entry::retried(self.retried_at)];
        let saved =
            SavedRun { run_id: *run_id, started_at: SystemTime::now(), age: began.elapsed(), entries };
        let mode = Mode::Remote(ExecutorInbox { requests: received, check_size: |_| Ok(()) });
        let task = async move { run_journalled(&flow, 0, RunOptions::new(), saved, &Numbers, mode).await };
        Executor { requests, journal_len: 0, task: tokio::spawn(task) }
    }

    /// If it ends stuck, the journal is left as a retry would make it.
    async fn coordinate(&mut self, dice: &mut Dice) -> Run<u64> {
        let graph = through_json(&Graph::of(&self.stored.flow));
        let mut coordinator = Coordinator::new(&graph, &self.journal).unwrap();
        let (mut executors, mut answers) = ([None, None, None], FuturesUnordered::new());
        let mut stops = BTreeMap::<_, oneshot::Sender<()>>::new();
        loop {
            coordinator.set_age(self.stored.began.elapsed());
            self.deliver_signals(&mut coordinator);
            coordinator.handle_timeouts();
            for id in coordinator.take_withdrawn() {
                stops.remove(&id).map(|stop| stop.send(()));
            }
            self.deliver_signals(&mut coordinator);
            self.journal.extend(coordinator.take_entries());
            self.stored
                .forbid_finished(self.journal.iter().map(|entry| serde_json::to_value(entry).unwrap()));
            while let Some(dispatch) = coordinator.next_dispatch() {
                assert!(dispatch.failed_dispatches < 50, "{:?} is never answered", dispatch.assignment);
                coordinator.dispatched(dispatch.id);
                let [is_replaced, is_given_up] = [(); 2].map(|()| self.losses > 0 && dice.below(8) == 0);
                self.losses -= u64::from(is_replaced || is_given_up);
                let place = &mut executors[dice.below(3) as usize];
                if is_replaced {
                    *place = None;
                }
                let executor: &mut Executor = place.get_or_insert_with(|| self.spawn_executor());
                let ((stop, withdrawn), (answer, answered)) = (oneshot::channel(), oneshot::channel());
                let concludes = dispatch.assignment.kind == ActionKind::Conclude;
                let entries = through_json(&self.journal[executor.journal_len..].to_vec());
                executor.journal_len = self.journal.len();
                for request in [
                    ExecutorRequest::Replay(entries),
                    ExecutorRequest::Execute { assignment: dispatch.assignment, withdrawn, answer },
                ] {
                    executor.requests.send(request).unwrap();
                }
                stops.insert(dispatch.id, stop);
                let (concluder, delay) =
                    (place.take_if(|_| concludes), Duration::from_millis(1 + dice.below(5)));
                let patience = Duration::from_millis(if is_given_up { dice.below(30) } else { 1 << 30 });
                answers.push(async move {
                    let answer = timeout(patience, answered).await.ok().and_then(Result::ok);
                    sleep(delay).await;
                    (dispatch.id, answer, concluder)
                });
            }
            assert!(!answers.is_empty() || coordinator.is_asleep(), "the coordinator waits for nothing");
            self.stored.parks.fetch_add(coordinator.is_parked().into(), Ordering::SeqCst);
            let signals = coordinator.awaited_signals();
            let (id, answer, concluder) = tokio::select! {
                biased;
                () = reach(self.outage.as_ref().map(|outage| outage.start)) => {
                    executors = [None, None, None];
                    sleep_until(self.outage.take().unwrap().end).await;
                    continue;
                }
                () = reach(self.stored.cancel_at) => {
                    self.stored.cancel_at = None;
                    coordinator.set_age(self.stored.began.elapsed());
                    coordinator.cancel();
                    continue;
                }
                Some(next) = answers.next() => next,
                () = self.stored.inbox.any_of(&signals) => continue,
                () = reach(coordinator.next_due().map(|due| self.stored.began + due)) => continue,
            };
            let faults =
                executors.iter_mut().flatten().filter_map(|executor| (&mut executor.task).now_or_never());
            assert_eq!(Vec::from_iter(faults.map(|fault| fault.unwrap().unwrap_err().to_string())), [""; 0]);
            let Some(answer) = answer else {
                coordinator.lost(id, || true);
                continue;
            };
            let was_empty = answer.is_empty();
            coordinator.answered(id, answer);
            if let Some(mut concluder) = concluder
                && let Exit::Ended(run) = (&mut concluder.task).await.unwrap().unwrap()
            {
                self.journal.extend(coordinator.take_entries());
                self.written.clone_from(&self.journal);
                self.stored.inbox.change(SignalChange::CloseAll);
                if run.status() == Status::Stuck {
                    self.journal = coordinator.into_retried(std::mem::take(&mut self.journal));
                    (self.retried_at, self.stored.cancel_at) = (self.stored.began.elapsed(), None);
                }
                return run;
            }
            assert!(!was_empty, "an executor did not expect its assignment");
        }
    }

    fn deliver_signals(&self, coordinator: &mut Coordinator<'_>) {
        for change in coordinator.take_signal_changes() {
            self.stored.inbox.change(change);
        }
        while let Some(signal) = self.stored.inbox.take() {
            coordinator.signal(&signal.name, &signal.value);
        }
    }

    pub async fn finish(&mut self, dice: &mut Dice) -> Run<u64> {
        timeout(Duration::from_secs(365 * 24 * 3600), self.coordinate(dice)).await.expect("the run hangs")
    }
}

fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

fn cluster(dice: &mut Dice, losses: u64) -> Cluster {
    Cluster { losses, ..Cluster::without_losses(Stored::new(dice), Vec::new()) }
}

#[tokio::test(start_paused = true)]
async fn however_often_executors_are_lost_a_run_repeats_nothing_finished_and_leaves_nothing_behind() {
    let mut seen = HashSet::new();
    for seed in seeds() {
        let dice = &mut Dice(seed);
        let mut cluster = cluster(dice, 12);
        let mut run = cluster.finish(dice).await;
        seen.insert(run.status());
        if run.status() == Status::Stuck && dice.below(2) == 0 {
            run = cluster.finish(dice).await;
        }
        if run.status() == Status::Stuck {
            cluster.stored.world.mend();
            run = cluster.finish(dice).await;
            assert_is_mended(&run, seed);
        }
        assert_nothing_is_left(&cluster.stored.world, &run, seed);
        if run.status() != Status::Stuck {
            // One that took no part must tell the same story as the one that concluded it.
            let replayed = cluster.finish(dice).await;
            let attempts =
                |run: &Run<u64>| Vec::from_iter(run.report().steps.iter().map(|step| step.attempts));
            assert_eq!((ends(&replayed), attempts(&replayed)), (ends(&run), attempts(&run)), "seed {seed}");
        }
    }
    assert_eq!(seen.len(), 5, "every status comes up");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_allows_no_repeat_is_not_handed_out_to_be_sent_again() {
    for seed in seeds() {
        let dice = &mut Dice(seed);
        let stored = Stored::in_world(dice, World::without_keys());
        let mut cluster = Cluster { losses: 12, ..Cluster::without_losses(stored, Vec::new()) };
        let mut run = cluster.finish(dice).await;
        if run.status() == Status::Stuck {
            cluster.stored.world.expect_repeats();
            run = cluster.finish(dice).await;
        }
        assert_nothing_is_left(&cluster.stored.world, &run, seed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_in_which_nothing_races_ends_as_it_does_in_memory() {
    let mut compared = 0;
    for seed in seeds() {
        let in_memory = Stored::new(&mut Dice(seed)).flow.run(0).await;
        let dice = &mut Dice(seed);
        let mut cluster = cluster(dice, 0);
        cluster.stored.cancel_at = None;
        let run = cluster.finish(dice).await;
        let has_raced = |run: &Run<u64>| {
            let steps = &run.report().steps;
            let errors = steps.iter().filter_map(|step| step.error.as_ref());
            run.result().is_err()
                || errors.into_iter().any(|error| error.step.is_some() || error.message.contains("passed"))
        };
        if !has_raced(&in_memory) && !has_raced(&run) && !cluster.stored.world.has_paid() {
            assert_eq!(
                (ends(&run), run.result().ok()),
                (ends(&in_memory), in_memory.result().ok()),
                "seed {seed}"
            );
            compared += 1;
        }
    }
    assert!(compared > seeds().end / 4, "{compared}");
}

#[tokio::test(start_paused = true)]
async fn a_step_that_is_withdrawn_before_it_begins_is_not_sent() {
    let (mut flow, input) = stepweave::Flow::builder::<u64>("one");
    let write = stepweave::Step::new("write", input, async |_, input| Ok(input)).undo(async |_, _, _| Ok(()));
    let (write, mut cluster) = (flow.add(write), cluster(&mut Dice(0), 0));
    cluster.stored.flow = flow.build(write).unwrap();
    let (graph, executor) = (Graph::of(&cluster.stored.flow), cluster.spawn_executor());
    let assignment = Coordinator::new(&graph, &[]).unwrap().next_dispatch().unwrap().assignment;
    let ((stop, withdrawn), (answer, answered)) = (oneshot::channel(), oneshot::channel());
    stop.send(()).unwrap();
    executor.requests.send(ExecutorRequest::Execute { assignment, withdrawn, answer }).unwrap();
    assert_eq!(serde_json::to_value(answered.await.unwrap()).unwrap()[0]["event"], "withdrawn");
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_is_withdrawn_before_it_begins_is_not_run() {
    let (mut flow, input) = stepweave::Flow::builder::<u64>("one");
    let step = flow.add(stepweave::Step::new("step", input, async |_, input| Ok(input)).fallback(|_| 7));
    let mut cluster = cluster(&mut Dice(0), 0);
    cluster.stored.flow = flow.build(step).unwrap();
    let (graph, executor) = (Graph::of(&cluster.stored.flow), cluster.spawn_executor());
    let mut coordinator = Coordinator::new(&graph, &[]).unwrap();
    coordinator.fail(coordinator.next_dispatch().unwrap().id, "full".into());
    let assignment = coordinator.next_dispatch().unwrap().assignment;
    assert_eq!(assignment.kind, ActionKind::Fallback);

    let ((stop, withdrawn), (answer, answered)) = (oneshot::channel(), oneshot::channel());
    stop.send(()).unwrap();
    executor.requests.send(ExecutorRequest::Replay(coordinator.take_entries())).unwrap();
    executor.requests.send(ExecutorRequest::Execute { assignment, withdrawn, answer }).unwrap();
    assert_eq!(serde_json::to_value(answered.await.unwrap()).unwrap()[0]["event"], "withdrawn");
}

#[test]
fn a_coordinators_own_entries_are_written_as_version_1_wrote_them() {
    let (mut flow, input) = stepweave::Flow::builder::<u64>("one");
    let only = flow.step("only", input, async |_, input| Ok(input));
    let graph = Graph::of(&flow.build(only).unwrap());
    let mut coordinator = Coordinator::new(&graph, &[]).unwrap();
    let id = coordinator.next_dispatch().unwrap().id;
    coordinator.dispatched(id);
    coordinator.lost(id, || unreachable!("version 1 recorded lost work too"));
    coordinator.fail(id, "full".into());
    assert_eq!(
        serde_json::to_string(&coordinator.take_entries()).unwrap(),
        r#"[{"at_us":0,"step":"only","event":"began"},{"at_us":0,"step":"only","event":{"failed":{"error":{"kind":"failed","message":"full"},"outcome_unknown":true}}}]"#
    );
}

/// Plays a run's answers to a coordinator, lets its sleep end, and cancels the run before anything is handed out again.
/// Gives what is handed out next, and the events that follow the cancellation.
fn cancelled_when_due(
    flow: &stepweave::Flow<u64, u64>,
    answers: &[serde_json::Value],
) -> (ActionKind, String) {
    let graph = Graph::of(flow);
    let mut coordinator = Coordinator::new(&graph, &[]).unwrap();
    for event in answers {
        let dispatch = coordinator.next_dispatch().unwrap();
        let entry = json!({"v": 2, "at_us": 0, "step": dispatch.assignment.step, "event": event});
        coordinator.dispatched(dispatch.id);
        coordinator.answered(dispatch.id, vec![serde_json::from_value(entry).unwrap()]);
    }
    coordinator.set_age(coordinator.next_due().unwrap());
    coordinator.handle_timeouts();
    assert!(!coordinator.is_asleep() && coordinator.heeds_second_cancel());
    coordinator.take_entries();
    coordinator.cancel();
    assert!(coordinator.take_withdrawn().is_empty());
    let entries = serde_json::to_string(&coordinator.take_entries()).unwrap();
    (coordinator.next_dispatch().unwrap().assignment.kind, entries)
}

#[test]
fn a_cancel_ends_a_pause_or_a_wait_that_is_due_and_has_not_been_handed_out() {
    let (mut flow, input) = stepweave::Flow::builder::<u64>("settlement");
    let pay = flow.add(stepweave::Step::new("pay", input, async |_, input| Ok(input)).commit());
    flow.add(stepweave::Step::sleep("settle", Duration::from_secs(60)).after(pay));
    let flow = flow.build(pay).unwrap();
    let paused = |outcome_unknown: bool| {
        let error = json!({"kind": "failed", "message": "busy"});
        json!({"paused": {
            "until_us": 60_000_000, "attempt": 1, "used_us": 0, "error": error, "outcome_unknown": outcome_unknown,
        }})
    };
    let waiting = vec![json!({"succeeded": {"value": "1"}}), json!({"waiting": {"until_us": 60_000_000}})];
    for (answers, ending) in
        [(vec![paused(false)], "withdrawn"), (vec![paused(true)], "aborted"), (waiting, "aborted")]
    {
        let (next, entries) = cancelled_when_due(&flow, &answers);
        assert!(next == ActionKind::Conclude && entries.contains(ending), "{next:?} after {entries}");
    }
}
