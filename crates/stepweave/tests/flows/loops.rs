use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use stepweave::unstable::compiler::{Next, Writes, loop_deciding, writes_of};
use stepweave::{Flow, Handle, Loop, Needs, Report, Round, RunOptions, Status, Step, StepError, UndoStatus};

use crate::support::*;

/// A round that takes 10 ms and gives its number.
fn counting(round: Handle<Round<u32>>) -> Step<Round<u32>, u32> {
    Step::new("count", round, |_, round| after(10, round.number))
}

fn up_to(last: u32) -> Loop<u32> {
    Loop::until(move |&number| number == last)
}

fn flow_of<T: stepweave::Data>(step: Step<(), T>) -> Flow<(), T> {
    let (mut flow, _) = Flow::builder::<()>("loop");
    let value = flow.add(step);
    flow.build(value).unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_round_sees_the_one_before_and_has_its_own_path_and_key() {
    let keys = Arc::new(Mutex::new(HashSet::new()));
    let seen = Arc::clone(&keys);
    let (mut flow, limit) = Flow::builder::<u32>("doubling");
    let values =
        Loop::until_with(limit, |limit, &value| Ok(value >= limit)).every(ms(100)).keep_all(|round| {
            Step::new("double", round, async move |cx, round| {
                seen.lock().unwrap().insert(cx.idempotency_key());
                after(10, round.previous.map_or(1, |previous| previous * 2)).await
            })
        });
    let values = flow.add(values);
    let run = flow.build(values).unwrap().run(4).await;
    assert_eq!((run.result().unwrap(), run.report().elapsed), (&vec![1, 2, 4], ms(230)));
    assert_eq!(
        outcomes(&run),
        "double succeeded, double/0 succeeded, double/1 succeeded, double/2 succeeded"
    );
    assert_eq!((run.report().steps[0].rounds, keys.lock().unwrap().len()), (Some(3), 3));
    assert_eq!(run.report().critical_path, ["double"]);
}

#[tokio::test(start_paused = true)]
async fn the_pause_can_come_from_the_latest_value() {
    let flow = flow_of(up_to(3).every_with(|&number| ms(1000 * u64::from(number))).keep_last(counting));
    assert_eq!(flow.run(()).await.report().elapsed, ms(3040));
}

#[tokio::test(start_paused = true)]
async fn a_loop_fails_once_it_has_run_its_most_rounds() {
    assert_eq!(flow_of(up_to(2).max_rounds(3).keep_last(counting)).run(()).await.into_result().unwrap(), 2);
    let run = flow_of(up_to(3).max_rounds(3).keep_last(counting)).run(()).await;
    assert_eq!(
        message(&run),
        "step `count` failed: it is not done after 3 rounds, which is its `max_rounds`"
    );
    let run = flow_of(up_to(u32::MAX).keep_all(counting)).run(()).await;
    assert_eq!(run.report().steps[0].rounds, Some(1000));
}

#[tokio::test(start_paused = true)]
async fn a_retry_starts_from_the_round_that_failed() {
    let flow = flow_of(up_to(2).keep_all(|round| {
        let body = async |cx: stepweave::Context, round: Round<u32>| {
            if round.number == 1 && cx.attempt() == 1 { Err("down".into()) } else { Ok(round.number) }
        };
        Step::new("page", round, body).retry(2)
    }));
    let run = flow.run(()).await;
    assert_eq!(Vec::from_iter(run.report().steps.iter().map(|step| step.attempts)), [0, 1, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_timeout_and_fallback_cover_all_rounds_and_pauses() {
    for (timeout, error) in [(115, "`count` timed out after 115ms"), (150, "timed out after 150ms")] {
        let step = up_to(99).every(ms(100)).keep_last(counting).timeout(ms(timeout)).fallback(|_| 77);
        let run = flow_of(step).run(()).await;
        assert_eq!((run.status(), run.result().unwrap()), (Status::Degraded, &77));
        assert_eq!(run.report().elapsed, ms(timeout));
        assert_eq!(run.report().steps[0].error.as_ref().unwrap().message, error);
    }
}

#[tokio::test(start_paused = true)]
async fn rounds_that_absorb_their_timeouts_do_not_outlast_the_deadline() {
    let (mut flow, _) = Flow::builder::<()>("late");
    flow.add(up_to(99).keep_last(|round| counting(round).fallback(|_| 0)));
    let run = flow.deadline(ms(25)).build(()).unwrap().run(()).await;
    assert_eq!(message(&run), "step `count` failed: the run's deadline of 25ms passed");
    assert_eq!(run.report().steps[0].rounds, Some(3));
}

#[tokio::test]
async fn rounds_that_never_wait_starve_neither_other_steps_nor_other_tasks_nor_the_deadline() {
    let stop = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&stop);
    let spin = |done: Loop<()>| done.keep_last(|_| Step::new("spin", (), async |_, ()| Ok(())));
    let (mut flow, _) = Flow::builder::<()>("spin");
    flow.add(spin(Loop::until(move |()| seen.load(Ordering::Relaxed))));
    flow.step("stop", (), async move |_, ()| {
        tokio::spawn(tokio::time::sleep(ms(1))).await?;
        stop.store(true, Ordering::Relaxed);
        Ok(())
    });
    assert_eq!(flow.build(()).unwrap().run(()).await.status(), Status::Succeeded);

    let (mut flow, _) = Flow::builder::<()>("spin");
    flow.add(spin(Loop::until(|()| false)));
    let run = flow.deadline(ms(5)).build(()).unwrap().run(()).await;
    assert!(message(&run).ends_with("the run's deadline of 5ms passed"));
}

#[tokio::test(start_paused = true)]
async fn a_failure_or_a_cancellation_ends_the_pause() {
    let (mut flow, _) = Flow::builder::<()>("stopped");
    flow.add(up_to(9).every(ms(1000)).keep_all(counting));
    flow.add(failing("other", (), 50));
    let flow = flow.build(()).unwrap();
    let run = flow.run(()).await;
    assert_eq!(outcomes(&run), "count cancelled, count/0 succeeded, other failed");
    let run = flow.run_with((), RunOptions::new().cancel_on(tokio::time::sleep(ms(20)))).await;
    assert_eq!((run.status(), run.report().elapsed), (Status::Cancelled, ms(20)));
}

#[tokio::test(start_paused = true)]
async fn rounds_are_undone_last_first_each_with_its_own_input() {
    for broken_undo in [None, Some(1)] {
        let events = Events::new();
        let noted = events.clone();
        let (mut flow, _) = Flow::builder::<()>("undo");
        let before = flow.add(events.write("before", (), 10));
        let rounds = up_to(2).keep_last(|round| {
            counting(round).undo(async move |_, round, value| {
                noted.note(format!("{:?}-{value:?}", round.previous));
                if Some(round.number) == broken_undo {
                    return Err(StepError::from("no").permanent());
                }
                after(10, ()).await
            })
        });
        let rounds = flow.add(rounds.after(before));
        flow.add(failing("last", rounds, 10));
        let run = flow.build(()).unwrap().run(()).await;
        let first_two = "before@10 Some(1)-Some(2)@50 Some(0)-Some(1)@60";
        if broken_undo.is_none() {
            assert_eq!(events.seen(), format!("{first_two} None-Some(0)@70 undo-before@90"));
        } else {
            assert_eq!((run.status(), events.seen().as_str()), (Status::Stuck, first_two));
            let undo_of = |name| run.report().step(name).unwrap().undo;
            assert_eq!([undo_of("count/0"), undo_of("before")], [Some(UndoStatus::Owed); 2]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_nested_round_is_undone_from_inside_and_only_rounds_with_something_to_undo_are_kept() {
    let events = Events::new();
    let (mut page, round) = Flow::builder::<Round<u32>>("page");
    let read = page.add(counting(round));
    page.add(events.write("write", read, 10).when(read.map(|number| number % 2 == 1)));
    page.add(failing("check", (), 30).when(round.map(|round| round.number == 4)));
    let page = page.build(read).unwrap();
    let run = flow_of(up_to(9).keep_last(|round| Step::nested("sync", round, &page))).run(()).await;
    assert_eq!(message(&run), "step `sync/4/check` failed: sync/4/check is down");
    assert_eq!(events.seen(), "sync/1/write@30 sync/3/write@60 undo-sync/3/write@100 undo-sync/1/write@110");
    let sync = &run.report().steps[0];
    assert_eq!((sync.rounds, sync.rounds_dropped, run.report().steps.len()), (Some(5), 2, 13));
}

#[tokio::test(start_paused = true)]
async fn past_a_commit_the_deadline_is_off_and_the_loops_timeout_is_on() {
    for (last, status, elapsed) in [(3, Status::Succeeded, 340), (99, Status::Stuck, 500)] {
        let (mut flow, _) = Flow::builder::<()>("pay");
        let rounds = up_to(last).every(ms(100)).keep_last(|round| counting(round).commit());
        flow.add(rounds.timeout(ms(500)).optional());
        let run = flow.deadline(ms(50)).build(()).unwrap().run(()).await;
        assert_eq!((run.status(), run.report().elapsed), (status, ms(elapsed)));
        assert_eq!(run.report().steps.len(), 3, "only the first commit and the last round are kept");
    }
}

#[tokio::test(start_paused = true)]
async fn each_item_of_a_fan_out_has_its_own_loop_and_loops_nest() {
    let (mut flow, items) = Flow::builder::<Vec<u32>>("each");
    let values = flow.for_each(items, |item| {
        Loop::until_with(item, |item, values: &Vec<String>| Ok(values.len() as u32 == item)).keep_last(
            |outer| {
                let is_last = |outer: Round<_>, text: &String| Ok(text.ends_with(&outer.number.to_string()));
                Loop::until_with(outer, is_last).keep_all(|inner| {
                    Step::new("get", (item, inner), |cx, (item, inner)| {
                        after(10, format!("{} {item} {}", cx.step(), inner.number))
                    })
                })
            },
        )
    });
    let values = flow.build(values).unwrap().run(vec![2, 1]).await.into_result().unwrap();
    assert_eq!(values, [vec!["get/0/1/0 2 0", "get/0/1/1 2 1"], vec!["get/1/0/0 1 0"]]);
}

#[tokio::test(start_paused = true)]
async fn keep_last_lets_go_of_earlier_values_and_rows() {
    let token = Arc::new(());
    let held = Arc::downgrade(&token);
    let (mut page, round) = Flow::builder::<Round<u32>>("page");
    let rows = page.for_each(round.map(|round| vec![(); round.number as usize % 7]), |_| {
        Step::new("row", (), async move |_, ()| {
            Ok(held.upgrade().inspect(|token| assert!(Arc::strong_count(token) <= 7)))
        })
    });
    let page = page.build((round, rows).map(|(round, _)| round.number)).unwrap();
    let flow = flow_of(up_to(4900).keep_last(|round| Step::nested("sync", round, &page)));
    let run = flow.run(()).await;
    assert_eq!(outcomes(&run), "sync succeeded, sync/4900 succeeded, sync/4900/row succeeded");
    let saved: Report = serde_json::from_str(&serde_json::to_string(run.report()).unwrap()).unwrap();
    assert_eq!((saved.steps[0].rounds, saved.steps[0].rounds_dropped), (Some(4901), 4900));
}

#[tokio::test(start_paused = true)]
async fn dropping_rounds_hides_neither_degrading_nor_writes() {
    let flaky = |round| {
        let body = async |_, round: Round<u32>| {
            if round.number % 2 == 1 { Err("down".into()) } else { Ok(round.number) }
        };
        Step::new("get", round, body).fallback(|_| 0)
    };
    let run = flow_of(up_to(6).keep_last(flaky)).run(()).await;
    assert_eq!(outcomes(&run), "get degraded, get/1 degraded, get/6 succeeded");
    assert_eq!(run.report().steps[0].error.as_ref().unwrap().message, "down");

    let refused_later = async |_, round: Round<u32>| match round.number {
        0 => Ok(0),
        _ => Err(StepError::from("refused").no_effect()),
    };
    let run =
        flow_of(up_to(6).keep_last(|round| Step::new("put", round, refused_later).writes())).run(()).await;
    assert_eq!(writes_of(&run), Writes::MayHaveApplied);
}

#[tokio::test(start_paused = true)]
async fn a_decision_reads_the_memo_of_the_one_before_and_its_panic_fails_the_loop() {
    let rounds = loop_deciding((), |(), round| {
        assert!(round.memo != "012", "enough");
        Ok(Next::Again { pause: ms(0), memo: format!("{}{}", round.memo, round.value) })
    });
    let run = flow_of(rounds.keep_last(counting)).run(()).await;
    assert!(message(&run).contains("enough"));
    assert_eq!(run.report().steps[0].rounds, Some(4));
}

#[test]
fn mistakes_in_a_loop_are_build_errors() {
    let problem = |step: Step<(), u32>| {
        let (mut flow, _) = Flow::builder::<()>("f");
        flow.add(step);
        flow.build(()).unwrap_err().to_string()
    };
    assert!(problem(up_to(1).keep_last(counting).retry(2)).ends_with("put those on its round"));
    assert!(problem(up_to(1).keep_last(counting).commit()).ends_with("say that of its round"));
    assert!(problem(up_to(1).max_rounds(0).keep_last(counting)).ends_with("`max_rounds` must be at least 1"));
    assert!(
        problem(up_to(1).keep_last(|round| counting(round).writes().hedge(ms(1))))
            .contains("a hedge calls twice")
    );
    let mut escaped = None;
    let step = up_to(1).keep_last(|round| counting(*escaped.insert(round)));
    assert_eq!(
        problem(step.after(escaped.unwrap())),
        "flow `f`: step `count`: it uses a round's handle outside that round's step"
    );
}
