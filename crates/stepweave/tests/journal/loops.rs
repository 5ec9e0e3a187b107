//! Loops in a journal: where a run goes on, what its journal keeps, and what a coordinator makes of a short one.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task;
use std::time::{Duration, SystemTime};

use stepweave::unstable::compiler::{Next, loop_deciding};
use stepweave::unstable::journal::{
    Coordinator, Entry, ExecutorInbox, ExecutorRequest, Exit, Graph, Journal, Mode, SavedRun, Suspension,
    run_journalled, shorten_journal,
};
use stepweave::unstable::trace::new_run_id;
use stepweave::{Flow, Handle, Loop, Needs, Round, Run, RunOptions, Status, Step, StepError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, advance, sleep, sleep_until};

use crate::Numbers;

const MINUTE: Duration = Duration::from_secs(60);

/// Saves each entry at once.
#[derive(Default)]
struct Disk {
    entries: Vec<Entry>,
    appended: usize,
    longest: usize,
}

impl Journal for Disk {
    fn append(&mut self, entry: Entry) {
        self.entries.push(serde_json::from_str(&serde_json::to_string(&entry).unwrap()).unwrap());
        self.appended += 1;
        self.longest = self.longest.max(self.entries.len());
    }

    fn poll_saved(&mut self, _: &mut task::Context<'_>) -> usize {
        self.appended
    }

    fn rewrite(&mut self, entries: Vec<Entry>) {
        self.entries = entries;
    }
}

struct Stored {
    flow: Flow<u64, u64>,
    began: Instant,
    disk: Disk,
    parked: u32,
}

impl Stored {
    fn new(flow: &Flow<u64, u64>, entries: &[Entry]) -> Self {
        let disk = Disk { entries: entries.to_vec(), ..Disk::default() };
        Self { flow: flow.clone(), began: Instant::now(), disk, parked: 0 }
    }

    fn saved_run(&self, entries: Vec<Entry>) -> SavedRun {
        SavedRun { run_id: new_run_id(), started_at: SystemTime::now(), age: self.began.elapsed(), entries }
    }

    async fn go_on(&mut self, options: RunOptions) -> Exit<Run<u64>> {
        self.disk.appended = 0;
        let saved = self.saved_run(self.disk.entries.clone());
        run_journalled(&self.flow, 0, options, saved, &Numbers, Mode::Local(&mut self.disk)).await.unwrap()
    }

    /// Shortens the journal whenever the run parks.
    async fn finish(&mut self) -> Run<u64> {
        loop {
            match self.go_on(RunOptions::new()).await {
                Exit::Ended(run) => return run,
                Exit::Suspended(Suspension::Parked { wake_at: Some(due), .. }) => {
                    sleep_until(self.began + due).await
                }
                _ => panic!("nothing would wake the run"),
            }
            self.parked += 1;
            self.disk.entries = shorten_journal(std::mem::take(&mut self.disk.entries));
        }
    }

    /// Each action gets a new coordinator and a new executor, and the shortest journal.
    async fn finish_distributed(&mut self) -> Run<u64> {
        let graph: Graph =
            serde_json::from_value(serde_json::to_value(Graph::of(&self.flow)).unwrap()).unwrap();
        loop {
            self.disk.entries = shorten_journal(std::mem::take(&mut self.disk.entries));
            let mut coordinator = Coordinator::new(&graph, &self.disk.entries).unwrap();
            coordinator.set_age(self.began.elapsed());
            coordinator.handle_timeouts();
            coordinator.take_withdrawn();
            coordinator.take_entries().into_iter().for_each(|entry| self.disk.append(entry));
            let Some(dispatch) = coordinator.next_dispatch() else {
                sleep_until(self.began + coordinator.next_due().unwrap()).await;
                continue;
            };
            coordinator.dispatched(dispatch.id);
            let (sender, requests) = mpsc::unbounded_channel();
            let (answer, answered) = oneshot::channel();
            let (_stop, withdrawn) = oneshot::channel();
            sender
                .send(ExecutorRequest::Execute { assignment: dispatch.assignment, withdrawn, answer })
                .unwrap();
            let mode = Mode::Remote(ExecutorInbox { requests, check_size: |_| Ok(()) });
            let saved = self.saved_run(self.disk.entries.clone());
            let executor = run_journalled(&self.flow, 0, RunOptions::new(), saved, &Numbers, mode);
            let (exit, answer) =
                tokio::join!(executor, async move { (answered.await.unwrap(), drop(sender)).0 });
            coordinator.answered(dispatch.id, answer);
            coordinator.take_entries().into_iter().for_each(|entry| self.disk.append(entry));
            if let Exit::Ended(run) = exit.unwrap() {
                return run;
            }
        }
    }

    async fn finish_in(&mut self, is_distributed: bool) -> Run<u64> {
        if is_distributed { self.finish_distributed().await } else { self.finish().await }
    }
}

#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<String>>>);

impl Calls {
    fn note(&self, call: String) {
        self.0.lock().unwrap().push(call);
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn count(round: Handle<Round<u64>>) -> Step<Round<u64>, u64> {
    Step::new("count", round, async |_, round| Ok(round.previous.unwrap_or(0) + 1))
}

fn flow_of(step: Step<(), u64>, deadline: Duration) -> Flow<u64, u64> {
    let (mut flow, _) = Flow::builder::<u64>("loop");
    let value = flow.add(step);
    flow.deadline(deadline).build(value).unwrap()
}

/// Reads a page and writes its rows, round by round. The rows of the pages in `undoable` have an undo.
fn sync(calls: &Calls, pages: u64, undoable: &'static [u64]) -> Step<(), u64> {
    let (mut page, cursor) = Flow::builder::<u64>("page");
    let [reads, writes, locks, undos] = [(); 4].map(|()| calls.clone());
    let read = page.step("read", cursor, async move |cx, cursor| {
        reads.note(cx.step().to_owned());
        Ok(cursor + 1)
    });
    page.for_each(read.map(|page| vec![page; page as usize % 3]), |row| {
        let write = async move |cx: stepweave::Context, row| {
            writes.note(cx.step().to_owned());
            Ok(row)
        };
        Step::new("rows", row, write).idempotent()
    });
    let lock = Step::new("lock", read, async move |cx, page| {
        locks.note(cx.step().to_owned());
        Ok(page)
    });
    let lock = lock.idempotent().undo(async move |_, page, _| {
        undos.note(format!("undo {page}"));
        Ok(())
    });
    page.add(lock.when(read.map(move |page| undoable.contains(&page))));
    let page = page.build(read).unwrap();
    Loop::until(move |&page| page == pages)
        .max_rounds(u32::MAX)
        .keep_last(|round| Step::nested("sync", round.map(|round| round.previous.unwrap_or(0)), &page))
}

fn rows(run: &Run<u64>) -> Vec<String> {
    let row = |step: &stepweave::StepReport| {
        format!("{} {} {:?} {:?}", step.name, step.outcome, step.undo, step.rounds)
    };
    Vec::from_iter(run.report().steps.iter().map(row))
}

#[tokio::test(start_paused = true)]
async fn from_any_entry_of_a_whole_or_a_short_journal_a_loop_repeats_nothing_finished_and_undoes_its_rounds()
{
    let calls = Calls::default();
    let (mut flow, _) = Flow::builder::<u64>("nightly");
    let pages = flow.add(sync(&calls, 6, &[2, 5]));
    let last = flow.step("last", pages, async |_, _| Err::<u64, _>(StepError::from("down")));
    let flow = flow.build(last).unwrap();
    let in_memory = flow.run(0).await;
    let all_calls = calls.take();
    assert!(all_calls.ends_with(&["undo 5".into(), "undo 2".into()]));
    for is_distributed in [false, true] {
        assert_eq!(rows(&Stored::new(&flow, &[]).finish_in(is_distributed).await), rows(&in_memory));
        assert_eq!(BTreeSet::from_iter(calls.take()), BTreeSet::from_iter(all_calls.clone()));
    }

    let mut whole = Stored::new(&flow, &[]);
    let _ = whole.finish().await;
    calls.take();
    for length in 0..whole.disk.entries.len() {
        let saved = &whole.disk.entries[..length];
        let has_finished = |call: &String| {
            let mut entries = saved.iter().map(|entry| serde_json::to_value(entry).unwrap());
            entries.any(|entry| entry["step"] == **call && entry["event"].get("succeeded").is_some())
        };
        let is_work = |call: &String| !call.starts_with("undo");
        let expected = BTreeSet::from_iter(
            all_calls.iter().filter(|call| is_work(call) && !has_finished(call)).cloned(),
        );
        for entries in [saved.to_vec(), shorten_journal(saved.to_vec())] {
            assert_eq!(rows(&Stored::new(&flow, &entries).finish().await), rows(&in_memory), "at {length}");
            assert_eq!(
                BTreeSet::from_iter(calls.take().into_iter().filter(is_work)),
                expected,
                "at {length}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_journal_of_a_loop_that_keeps_its_last_value_stays_short() {
    let flow = flow_of(sync(&Calls::default(), 600, &[]), MINUTE);
    let mut stored = Stored::new(&flow, &[]);
    assert_eq!(stored.finish().await.into_result().unwrap(), 600);
    assert!(stored.disk.appended > 4000 && stored.disk.longest < 600, "{}", stored.disk.longest);
    let replayed = stored.finish().await;
    assert_eq!((replayed.result().ok(), replayed.report().steps[0].rounds_dropped), (Some(&600), 599));
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_parks_the_run_and_keeps_the_memo() {
    let rounds = loop_deciding((), |(), round| {
        let memo = format!("{}{}", round.memo, round.value);
        Ok(if memo == "1234" { Next::Done } else { Next::Again { pause: MINUTE, memo } })
    });
    let flow = flow_of(rounds.max_rounds(9).keep_last(count), 5 * MINUTE);
    for is_distributed in [false, true] {
        let mut stored = Stored::new(&flow, &[]);
        let run = stored.finish_in(is_distributed).await;
        assert_eq!((run.result().ok(), run.report().elapsed), (Some(&4), 3 * MINUTE));
        assert_eq!(stored.parked, if is_distributed { 0 } else { 3 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_counts_towards_the_deadline_but_an_outage_neither_fails_it_nor_cuts_it_short() {
    let flow = flow_of(Loop::until(|&count| count == 2).every(3 * MINUTE).keep_last(count), 2 * MINUTE);
    for is_distributed in [false, true] {
        let run = Stored::new(&flow, &[]).finish_in(is_distributed).await;
        assert_eq!(run.report().elapsed, 2 * MINUTE);
        assert_eq!(
            run.into_result().unwrap_err().to_string(),
            "step `count` failed: the run's deadline of 2m passed"
        );
    }
    let mut stored = Stored::new(&flow, &[]);
    assert!(matches!(stored.go_on(RunOptions::new()).await, Exit::Suspended(_)));
    advance(2 * MINUTE + MINUTE / 2).await;
    let run = stored.finish().await;
    assert_eq!((run.result().ok(), run.report().elapsed), (Some(&2), 3 * MINUTE));
}

#[tokio::test(start_paused = true)]
async fn a_wait_in_a_dropped_round_still_begins_the_deadline_afresh() {
    let (mut round, cursor) = Flow::builder::<u64>("round");
    round.add(Step::sleep("wait", 60 * MINUTE).when(cursor.map(|cursor| cursor == 0)));
    let round = round.build(cursor.map(|cursor| cursor + 1)).unwrap();
    let rounds = Loop::until(|&count| count == 4)
        .every(MINUTE)
        .keep_last(|given| Step::nested("poll", given.map(|given| given.previous.unwrap_or(0)), &round));
    let flow = flow_of(rounds, 5 * MINUTE);
    for is_distributed in [false, true] {
        let run = Stored::new(&flow, &[]).finish_in(is_distributed).await;
        assert_eq!((run.result().ok(), run.report().elapsed), (Some(&4), 63 * MINUTE));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retried_loop_goes_on_from_the_round_that_failed() {
    static IS_DOWN: AtomicBool = AtomicBool::new(true);
    let calls = Calls::default();
    let noted = calls.clone();
    let pay = async move |cx: stepweave::Context, round: Round<u64>| {
        noted.note(cx.step().to_owned());
        if round.number == 3 && IS_DOWN.swap(false, Ordering::Relaxed) {
            return Err(StepError::from("down").no_effect());
        }
        Ok(round.previous.unwrap_or(0) + 1)
    };
    let rounds = Loop::until(|&count| count == 5)
        .every(MINUTE)
        .keep_last(|round| Step::new("pay", round, pay).commit());
    let mut stored = Stored::new(&flow_of(rounds, MINUTE / 2), &[]);
    assert_eq!(stored.finish().await.status(), Status::Stuck);
    stored.disk.entries.push(Entry::retried(stored.began.elapsed()));
    assert_eq!(stored.finish().await.into_result().unwrap(), 5);
    assert_eq!(calls.take(), ["pay/0", "pay/1", "pay/2", "pay/3", "pay/3", "pay/4"]);
}

#[tokio::test(start_paused = true)]
async fn past_a_commit_a_cancellation_ends_a_loop_whatever_its_pause() {
    for pause in [Duration::from_secs(1), MINUTE] {
        let rounds = Loop::until(|&count| count == 3).every(pause).keep_last(|round| count(round).commit());
        let mut stored = Stored::new(&flow_of(rounds, MINUTE), &[]);
        let mut exit = stored.go_on(RunOptions::new().cancel_on(sleep(Duration::from_millis(10)))).await;
        if matches!(exit, Exit::Suspended(_)) {
            exit = stored.go_on(RunOptions::new().cancel_on(async {})).await;
        }
        assert!(matches!(exit, Exit::Ended(run) if run.status() == Status::Stuck), "{pause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_return_ends_a_pause_and_is_replayed() {
    let (mut flow, _) = Flow::builder::<u64>("early");
    let polls = flow.add(Loop::until(|_| false).every(MINUTE).keep_last(count));
    let wait = flow.add(Step::sleep("wait", 2 * MINUTE + MINUTE / 2));
    flow.add(Step::returning("done", wait.map(|()| 77_u64)));
    let flow = flow.build(polls).unwrap();
    let in_memory = flow.run(0).await;
    for is_distributed in [false, true] {
        let mut stored = Stored::new(&flow, &[]);
        for _ in 0..2 {
            let run = stored.finish_in(is_distributed).await;
            assert_eq!((run.result().ok(), rows(&run)), (Some(&77), rows(&in_memory)));
        }
    }
}
