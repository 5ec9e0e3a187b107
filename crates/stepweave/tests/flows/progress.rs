//! Looking at a run in memory before it has ended.

use std::time::Duration;

use stepweave::unstable::progress::{Monitor, Snapshot, monitored_by};
use stepweave::{
    Data, Flow, Loop, Needs, Outcome, RunOptions, Status, Step, StepError, StepState, UndoStatus,
};
use tokio::time::sleep;

use crate::support::*;

/// The run as it is after this many milliseconds.
async fn snapshot_at<O: Data>(flow: &Flow<(), O>, options: RunOptions, millis: u64) -> Snapshot {
    let monitor = Monitor::new();
    let look = async {
        sleep(ms(millis)).await;
        monitor.snapshot().await
    };
    tokio::select! {
        run = flow.run_with((), monitored_by(options, &monitor)) => panic!("the run has ended as {}", run.status()),
        snapshot = look => snapshot.unwrap(),
    }
}

fn clauses(snapshot: &Snapshot) -> Vec<String> {
    snapshot.progress.steps.iter().map(ToString::to_string).collect()
}

#[tokio::test(start_paused = true)]
async fn the_report_so_far_has_what_has_ended_what_runs_and_what_is_to_come() {
    let (mut flow, _) = Flow::builder::<()>("order");
    let first = flow.step("first", (), |_, ()| after(10, 1));
    let second = flow.step("second", first, |_, _| after(100, 2));
    let third = flow.step("third", second, |_, _| after(10, 3));
    let snapshot = snapshot_at(&flow.build(third).unwrap(), RunOptions::new(), 40).await;
    let report = &snapshot.report;
    assert_eq!((report.status, report.elapsed), (Status::Running, ms(40)));
    let steps = Vec::from_iter(report.steps.iter().map(|step| (step.outcome, step.started, step.elapsed)));
    assert_eq!(
        steps,
        [
            (Outcome::Succeeded, Some(ms(0)), ms(10)),
            (Outcome::Running, Some(ms(10)), ms(30)),
            (Outcome::NotStarted, None, ms(0))
        ]
    );
    let attempts =
        Vec::from_iter(report.steps[1].attempt_log.iter().map(|attempt| (attempt.outcome, attempt.ran)));
    assert_eq!(attempts, [(Outcome::Running, ms(30))]);
    assert_eq!(clauses(&snapshot), ["`second` is running"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_pauses_shows_its_attempt_its_error_and_its_next_retry() {
    let (mut flow, _) = Flow::builder::<()>("order");
    let busy = async |cx: stepweave::Context, ()| match cx.attempt() {
        1 => Err(StepError::from("busy").with_retry_after(ms(2000))),
        _ => after(1000, 1).await,
    };
    let step = flow.add(Step::new("stock", (), busy).retry(3));
    let flow = flow.build(step).unwrap();

    let snapshot = snapshot_at(&flow, RunOptions::new(), 500).await;
    let step = &snapshot.progress.steps[0];
    assert_eq!((step.state, step.attempt), (StepState::Retrying, 1));
    assert_eq!(step.last_error.as_ref().unwrap().message, "busy");
    let pause = step.next_retry.unwrap().duration_since(snapshot.report.started_at).unwrap();
    assert!((ms(2000)..ms(2500)).contains(&pause), "{pause:?}");

    let snapshot = snapshot_at(&flow, RunOptions::new(), 2600).await;
    assert_eq!(clauses(&snapshot), ["`stock` is at attempt 2; the last error was: busy"]);
    assert!(snapshot.report.steps[0].attempt_log[1].started >= ms(2000));
}

#[tokio::test(start_paused = true)]
async fn a_wait_and_a_loop_say_when_they_go_on() {
    let (mut flow, _) = Flow::builder::<()>("poll");
    flow.add(Step::sleep("nap", Duration::from_secs(60)));
    let rounds =
        Loop::until(|_| false).every(ms(1000)).keep_last(|_| Step::new("ask", (), |_, ()| after(0, 1)));
    let rounds = flow.add(rounds);
    let snapshot = snapshot_at(&flow.build(rounds).unwrap(), RunOptions::new(), 2500).await;
    let until = |index: usize| {
        let step = &snapshot.progress.steps[index];
        (step.state, step.rounds, step.until.unwrap().duration_since(snapshot.report.started_at).unwrap())
    };
    assert_eq!(
        [0, 1].map(until),
        [(StepState::Waiting, None, ms(60_000)), (StepState::Waiting, Some(3), ms(3000))]
    );
    assert_eq!(
        (snapshot.report.steps[0].outcome, snapshot.report.steps[0].is_wait),
        (Outcome::Waiting, true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_large_fan_out_is_counted_and_only_some_of_it_is_listed() {
    let (mut flow, _) = Flow::builder::<()>("wide");
    let items = flow.for_each(().map(|()| Vec::from_iter(0..20_000_u32)), |item| {
        let work = async |_, item: u32| if item == 7 { Err("no".into()) } else { after(10, item).await };
        Step::new("item", item, work).optional().concurrency(5000)
    });
    let snapshot = snapshot_at(&flow.build(items).unwrap(), RunOptions::new(), 15).await;
    assert_eq!(clauses(&snapshot)[0], "`item` has done 5001 of 20000 items, of which 1 failed");
    assert_eq!((snapshot.progress.steps.len(), snapshot.progress.steps_omitted), (100, 4901));
    assert_eq!((snapshot.report.steps.len(), snapshot.report.steps[0].children_omitted), (101, 19_900));
    assert_eq!(snapshot.report.steps[1].name, "item/7");
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_shows_the_write_that_it_waits_for_and_then_the_undo() {
    let (mut flow, _) = Flow::builder::<()>("order");
    let lock = flow.add(Step::new("lock", (), |_, ()| after(100, 1)).undo(|_, (), _| after(100, ())));
    let flow = flow.build(lock).unwrap();
    let cancelled = || RunOptions::new().cancel_on(sleep(ms(10)));

    let progress = snapshot_at(&flow, cancelled(), 50).await.progress;
    assert_eq!(progress.cancellation.unwrap().to_string(), "the cancellation waits for `lock` to end");

    let snapshot = snapshot_at(&flow, cancelled(), 150).await;
    assert_eq!(
        (clauses(&snapshot), snapshot.progress.is_rolling_back),
        (vec!["the undo of `lock` is running".into()], true)
    );
    let step = &snapshot.report.steps[0];
    assert_eq!(
        (step.undo, step.undo_started, step.undo_elapsed),
        (Some(UndoStatus::Running), Some(ms(100)), Some(ms(50)))
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_that_has_ended_or_was_dropped_has_no_snapshot() {
    let (mut flow, _) = Flow::builder::<()>("short");
    let step = flow.step("step", (), |_, ()| after(10, 1));
    let flow = flow.build(step).unwrap();
    let (ended, dropped) = (Monitor::new(), Monitor::new());
    let _run = flow.run_with((), monitored_by(RunOptions::new(), &ended)).await;
    drop(flow.run_with((), monitored_by(RunOptions::new(), &dropped)));
    assert!(ended.snapshot().await.is_none() && dropped.snapshot().await.is_none());
}
