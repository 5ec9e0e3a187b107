use std::future::pending;
use std::time::{Duration, SystemTime};

use stepweave::unstable::compiler::starting_at;
use stepweave::{ErrorKind, Flow, Needs, Remind, RunOptions, Signal, SignalError, Signals, Status, Step};
use tokio::time::{Instant, sleep};

use crate::support::{Events, failing, message, ms, outcomes};

const DECISION: Signal<u32> = Signal::new("decision");

fn decision(timeout: u64) -> Step<(), u32> {
    Step::signal("decision", &DECISION, ms(timeout))
}

fn alone<T: stepweave::Data>(step: Step<(), T>) -> Flow<(), T> {
    let (mut flow, _) = Flow::builder::<()>("wait");
    let value = flow.add(step);
    flow.build(value).unwrap()
}

fn with_inbox() -> (Signals, RunOptions) {
    let signals = Signals::new();
    let options = RunOptions::new().signals(&signals);
    (signals, options)
}

#[tokio::test(start_paused = true)]
async fn the_deadline_does_not_bound_a_wait_and_begins_afresh_after_it() {
    let events = Events::new();
    let (mut flow, _) = Flow::builder::<()>("stretches");
    let before = flow.add(events.step("before", (), 80));
    let pause = flow.add(Step::sleep("pause", ms(1000)).after(before));
    let after = flow.add(events.step("after", pause, 80));
    let late = flow.add(events.step("late", after, 80));
    let run = flow.deadline(ms(100)).build(late).unwrap().run(()).await;
    assert_eq!(events.seen(), "before@80 after@1160");
    assert_eq!(message(&run), "step `late` failed: the run's deadline of 100ms passed");
    assert_eq!(run.report().elapsed, ms(1180));
}

#[tokio::test(start_paused = true)]
async fn work_beside_a_wait_keeps_to_the_deadline() {
    let (mut flow, _) = Flow::builder::<()>("beside");
    let pause = flow.add(Step::sleep("pause", ms(1000)));
    let slow = flow.add(Events::new().step("slow", (), 500));
    let run = flow.deadline(ms(100)).build((pause, slow)).unwrap().run(()).await;
    assert_eq!(outcomes(&run), "pause cancelled, slow failed");
    assert_eq!(run.report().elapsed, ms(100));
}

#[tokio::test(start_paused = true)]
async fn work_that_keeps_the_deadline_from_before_a_wait_says_how_long_it_had() {
    let (mut flow, _) = Flow::builder::<()>("beside");
    let pause = flow.add(Step::sleep("pause", ms(20)));
    let slow = flow.add(Events::new().step("slow", (), 500));
    let run = flow.deadline(ms(100)).build((pause, slow)).unwrap().run(()).await;
    assert_eq!(message(&run), "step `slow` failed: timed out after 100ms");
}

#[tokio::test(start_paused = true)]
async fn a_nested_flows_deadline_begins_afresh_but_a_timeout_around_it_bounds_the_wait() {
    let events = Events::new();
    let (mut inner, _) = Flow::builder::<()>("inner");
    let pause = inner.add(Step::sleep("pause", ms(1000)));
    let work = inner.add(events.step("work", pause, 40));
    let inner = inner.deadline(ms(50)).build(work).unwrap();
    let within = |timeout| alone(Step::nested("inner", (), &inner).timeout(ms(timeout))).run(());

    assert_eq!(within(2000).await.status(), Status::Succeeded);
    assert_eq!(message(&within(1020).await), "step `inner/work` failed: `inner` timed out after 1s 20ms");
    let run = within(300).await;
    assert_eq!(message(&run), "step `inner/pause` failed: `inner` timed out after 300ms");
    assert_eq!(run.report().elapsed, ms(300));
}

#[tokio::test(start_paused = true)]
async fn the_callers_deadline_bounds_a_wait() {
    let options = RunOptions::new().deadline(Instant::now() + ms(70));
    let run = alone(Step::sleep("pause", ms(1000))).run_with((), options).await;
    assert_eq!(run.result().unwrap_err().cause().kind(), ErrorKind::Timeout);
    assert_eq!(run.report().elapsed, ms(70));
}

#[tokio::test(start_paused = true)]
async fn a_wait_until_a_time_ends_then_or_at_once_if_it_has_passed() {
    let start = SystemTime::UNIX_EPOCH + Duration::from_hours(500_000);
    let (mut flow, time) = Flow::builder::<SystemTime>("until");
    let pause = flow.add(Step::sleep_until("pause", time));
    let flow = flow.build(pause).unwrap();
    for (time, elapsed) in [(start + ms(5000), 5000), (start - ms(5000), 0)] {
        let run = flow.run_with(time, starting_at(RunOptions::new(), start)).await;
        assert_eq!((run.status(), run.report().elapsed), (Status::Succeeded, ms(elapsed)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_without_end_fails_at_once() {
    let run = alone(Step::sleep("pause", Duration::MAX)).run(()).await;
    assert_eq!(message(&run), "step `pause` failed: the wait would end more than 500 years from now");
}

#[tokio::test(start_paused = true)]
async fn a_signal_ends_its_wait_and_only_the_same_value_can_be_sent_again() {
    let (signals, options) = with_inbox();
    let run = tokio::spawn(alone(decision(1000)).run_with((), options));
    sleep(ms(300)).await;
    assert_eq!(signals.send(&DECISION, 7), Ok(()));
    let run = run.await.unwrap();
    assert_eq!((run.result().unwrap(), run.report().elapsed), (&7, ms(300)));
    assert_eq!(signals.send(&DECISION, 7), Ok(()));
    assert_eq!(signals.send(&DECISION, 8), Err(SignalError::Conflict));
    assert_eq!(signals.send(&Signal::new("other"), 8), Err(SignalError::TooLate));
}

#[tokio::test(start_paused = true)]
async fn an_early_signal_is_kept_and_early_signals_are_bounded() {
    let (signals, options) = with_inbox();
    signals.send(&DECISION, 7).unwrap();
    for key in 1..1000 {
        signals.send(&DECISION.keyed(key), key).unwrap();
    }
    assert_eq!(signals.send(&DECISION.keyed(0), 0), Err(SignalError::TooMany));
    assert_eq!(alone(decision(1000)).run_with((), options).await.into_result().unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_times_out_is_undone_and_its_signal_is_then_too_late() {
    let events = Events::new();
    let (mut flow, _) = Flow::builder::<()>("order");
    let lock = flow.add(events.write("lock", (), 10));
    let paid = flow.add(decision(1000).after(lock));
    let (signals, options) = with_inbox();
    let run = tokio::spawn(flow.build(paid).unwrap().run_with((), options));
    sleep(ms(1015)).await;
    assert_eq!(signals.send(&DECISION, 7), Err(SignalError::TooLate));
    let run = run.await.unwrap();
    assert_eq!(message(&run), "step `decision` failed: the signal `decision` did not come within 1s");
    assert_eq!(events.seen(), "lock@10 undo-lock@1020");
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_was_accepted_wins_over_a_timeout_that_the_run_had_yet_to_see() {
    let (signals, options) = with_inbox();
    let mut run = std::pin::pin!(alone(decision(1000)).run_with((), options));
    assert!(futures_util::FutureExt::now_or_never(&mut run).is_none());
    sleep(ms(2000)).await;
    signals.send(&DECISION, 7).unwrap();
    assert_eq!(run.await.into_result().unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_second_wait_for_the_same_signal_opens_it_again() {
    let (mut flow, _) = Flow::builder::<()>("escalation");
    let first = flow.add(decision(1000).optional());
    let second = flow.add(Step::signal("escalated", &DECISION, ms(1000)).after(first));
    let (signals, options) = with_inbox();
    let run = tokio::spawn(flow.deadline(ms(10)).build((first, second)).unwrap().run_with((), options));
    sleep(ms(1500)).await;
    signals.send(&DECISION, 7).unwrap();
    assert_eq!(run.await.unwrap().into_result().unwrap(), (None, 7));
}

#[tokio::test(start_paused = true)]
async fn each_item_of_a_fan_out_gets_the_signal_with_its_key() {
    let (mut flow, voters) = Flow::builder::<Vec<u32>>("votes");
    let votes =
        flow.for_each(voters, |voter| Step::keyed_signal("vote", &DECISION, voter, ms(1000)).optional());
    let (signals, options) = with_inbox();
    let run = tokio::spawn(flow.build(votes).unwrap().run_with(Vec::from_iter(0..12), options));
    sleep(ms(500)).await;
    for voter in 1..12 {
        signals.send(&DECISION.keyed(voter), voter * 2).unwrap();
    }
    let expected = Vec::from_iter((0..12).map(|voter| (voter > 0).then_some(voter * 2)));
    assert_eq!(run.await.unwrap().into_result().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_wait_is_undone() {
    let events = Events::new();
    let (mut flow, _) = Flow::builder::<()>("order");
    let lock = flow.add(events.write("lock", (), 10));
    let paid = flow.add(decision(1000).after(lock));
    let (signals, options) = with_inbox();
    let run = flow.build(paid).unwrap().run_with((), options.cancel_on(sleep(ms(200)))).await;
    assert_eq!((run.status(), events.seen().as_str()), (Status::Cancelled, "lock@10 undo-lock@210"));
    assert_eq!(signals.send(&DECISION, 7), Err(SignalError::TooLate));
}

#[tokio::test(start_paused = true)]
async fn a_signal_wait_with_no_inbox_or_another_type_fails_with_the_reason() {
    let run = alone(decision(1000)).run(()).await;
    assert!(message(&run).contains("give it `RunOptions::signals`"), "{run:?}");
    let (signals, options) = with_inbox();
    signals.send(&Signal::new("decision"), "yes").unwrap();
    let run = alone(decision(1000)).run_with((), options).await;
    assert_eq!(message(&run), "step `decision` failed: the signal `decision` is not a `u32`");
}

#[tokio::test(start_paused = true)]
async fn an_expired_run_is_undone_although_its_wait_has_a_fallback() {
    let events = Events::new();
    let (mut flow, _) = Flow::builder::<()>("order");
    let lock = flow.add(events.write("lock", (), 10));
    let approved = flow.add(decision(1000).after(lock).fallback(|_| 1));
    let run = flow.expires(ms(400)).build(approved).unwrap().run_with((), with_inbox().1).await;
    assert_eq!(run.status(), Status::Failed);
    assert!(message(&run).ends_with("the run expired after 400ms"), "{run:?}");
    assert_eq!(events.seen(), "lock@10 undo-lock@410");
}

#[tokio::test(start_paused = true)]
async fn expiry_does_not_begin_afresh_after_a_wait() {
    let (mut flow, _) = Flow::builder::<()>("order");
    let pause = flow.add(Step::sleep("pause", ms(350)));
    let work = flow.add(Events::new().step("work", pause, 80));
    let run = flow.deadline(ms(100)).expires(ms(400)).build(work).unwrap().run(()).await;
    assert_eq!(message(&run), "step `work` failed: the run expired after 400ms");
}

#[tokio::test(start_paused = true)]
async fn expiry_ends_at_the_point_of_no_return() {
    let events = Events::new();
    let (mut flow, _) = Flow::builder::<()>("order");
    let pay = flow.add(events.step("pay", (), 10).commit());
    let pause = flow.add(Step::sleep("pause", ms(1000)).after(pay));
    let ship = flow.add(events.step("ship", pause, 10));
    let extra = flow.add(failing("extra", ship, 10).optional());
    let run = flow.expires(ms(400)).build(extra).unwrap().run(()).await;
    assert_eq!((run.status(), events.seen().as_str()), (Status::Degraded, "pay@10 ship@1020"));
}

#[tokio::test(start_paused = true)]
async fn a_write_keeps_its_default_limit_in_a_flow_that_expires() {
    let (mut flow, _) = Flow::builder::<()>("order");
    let hung = flow.add(Step::<_, ()>::new("hung", (), async |_, ()| pending().await).writes());
    let run = flow.expires(Duration::from_hours(24)).build(hung).unwrap().run(()).await;
    assert_eq!(message(&run), "step `hung` failed: timed out after 30s");
}

#[test]
fn waits_that_cannot_work_are_refused() {
    let problem = |step: Step<(), u32>| {
        let (mut flow, _) = Flow::builder::<()>("f");
        let other = flow.add(Step::signal("other", &Signal::<bool>::new("flag"), ms(1)));
        let value = flow.add(step);
        flow.build((other, value)).unwrap_err().to_string()
    };
    assert!(problem(decision(1).retry(2)).contains("takes no retry"));
    assert!(problem(decision(1).commit()).contains("cannot have an undo or be a commit"));
    assert!(problem(Step::signal("s", &DECISION.keyed(1), ms(1))).contains("without `:`"));
    assert!(problem(Step::signal("s", &Signal::new("flag"), ms(1))).contains("with different types"));

    let (mut flow, _) = Flow::builder::<()>("f");
    let _ = flow.on_failure(Step::sleep_for("pause", ().map(|()| ms(1))));
    assert!(flow.build(()).unwrap_err().to_string().contains("an on_failure step cannot wait"));
}

/// A wait of one second whose reminders take `millis`, and fail if their number is odd.
fn reminded(events: &Events, remind: Remind, millis: u64) -> Flow<&'static str, u32> {
    let events = events.clone();
    let (mut flow, text) = Flow::builder::<&str>("approval");
    let value = flow.add(decision(1000).remind(remind, text, |input| {
        let send = async move |_, (text, number)| {
            sleep(ms(millis)).await;
            events.note(format!("{text}{number}"));
            if number % 2 == 0 { Ok(()) } else { Err("the mail is down".into()) }
        };
        Step::new("remind", input, send).writes()
    }));
    flow.deadline(ms(50)).build(value).unwrap()
}

#[tokio::test(start_paused = true)]
async fn reminders_go_on_until_the_wait_times_out_as_one_step() {
    for (remind, sent) in [
        (Remind::every(ms(250)), "r0@250 r1@500 r2@750"),
        (Remind::every(ms(250)).max(2), "r0@250 r1@500"),
        (Remind::every(ms(250)).max(0), ""),
    ] {
        let events = Events::new();
        let run = reminded(&events, remind, 0).run_with("r", with_inbox().1).await;
        assert_eq!(events.seen(), sent);
        assert_eq!(message(&run), "step `decision` failed: the signal `decision` did not come within 1s");
        assert_eq!(run.report().elapsed, ms(1000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_signal_ends_the_reminders_and_one_that_failed_does_not_degrade_the_run() {
    for (signal_at, sent, ended_at) in
        [(1, "", 1), (650, "r0@300 r1@600", 650), (850, "r0@300 r1@600 r2@900", 900)]
    {
        let events = Events::new();
        let (signals, options) = with_inbox();
        let run = tokio::spawn(reminded(&events, ms(200).into(), 100).run_with("r", options));
        sleep(ms(signal_at)).await;
        signals.send(&DECISION, 7).unwrap();
        let run = run.await.unwrap();
        sleep(ms(5000)).await;
        assert_eq!((run.status(), run.report().elapsed), (Status::Succeeded, ms(ended_at)));
        assert_eq!((run.into_result().unwrap(), events.seen().as_str()), (7, sent));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_with_reminders_falls_back_with_a_fresh_deadline() {
    let events = Events::new();
    let (mut flow, _) = Flow::builder::<()>("approval");
    let wait = decision(1000).remind(ms(600), (), |input| events.write("remind", input, 0));
    let value = flow.add(wait.recover((), async |_, (), _| crate::support::after(40, 9).await));
    let run = flow.deadline(ms(50)).build(value).unwrap().run_with((), with_inbox().1).await;
    assert_eq!((run.status(), run.into_result().unwrap()), (Status::Degraded, 9));
}

#[test]
fn reminders_that_cannot_work_are_refused() {
    let problem = |step: Step<(), u32>, every, name: &'static str| {
        let (mut flow, _) = Flow::builder::<()>("f");
        let value = flow.add(step.remind(ms(every), (), |input| Events::new().step(name, input, 0)));
        flow.build(value).unwrap_err().to_string()
    };
    assert!(problem(decision(1), 0, "remind").contains("longer than zero"));
    assert!(problem(decision(1), 1, "a/b").contains("contain `/`"));
    assert!(problem(Step::new("work", (), async |_, ()| Ok(1)), 1, "remind").contains("only a wait"));
}

#[tokio::test(start_paused = true)]
async fn the_waits_of_a_fan_out_begin_together() {
    let inner = alone(Step::sleep("pause", ms(1000)));
    let (mut flow, items) = Flow::builder::<Vec<()>>("many");
    let plain = flow.for_each(items, |_| Step::sleep("plain", ms(1000)));
    let nested = flow.for_each(items, |item| Step::nested("nested", item, &inner));
    let run = flow.build((plain, nested)).unwrap().run(vec![(); 100]).await;
    assert_eq!((run.status(), run.report().elapsed), (Status::Succeeded, ms(1000)));
}
