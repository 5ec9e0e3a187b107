use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use stepweave::{ErrorKind, Flow, Retry, RunOptions, Status, Step, StepError};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_timeout_stops_the_work() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("timeout"));
    flow.add(events.step("write", (), 500).timeout(ms(50)));
    let run = flow.build(()).unwrap().run(()).await;
    assert_eq!(message(&run), "step `write` failed: timed out after 50ms");
    assert_eq!((run.result().unwrap_err().kind(), run.report().elapsed), (ErrorKind::Timeout, ms(50)));
    sleep(ms(1000)).await;
    assert_eq!(events.seen(), "");
}

#[tokio::test(start_paused = true)]
async fn each_timeout_counts_from_its_own_step() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("timeouts"));
    let a = flow.add(events.step("a", (), 90).timeout(ms(100)));
    let b = flow.add(events.step("b", a, 90).timeout(ms(1000)));
    flow.add(events.step("c", b, 90).timeout(ms(20)));
    let run = flow.build(()).unwrap().run(()).await;
    assert_eq!((events.seen(), run.report().elapsed), ("a@90 b@180".into(), ms(200)));
}

struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

#[tokio::test(start_paused = true)]
async fn runs_that_fail_at_once_leave_no_timer_and_no_value_behind() {
    let (mut flow, input) = Flow::builder::<Arc<()>>("quick");
    let hour = Duration::from_secs(3600);
    let body = async |_, _| {
        tokio::task::yield_now().await;
        Err::<(), _>("down".into())
    };
    flow.add(Step::new("a", input, body).timeout(hour));
    let (flow, value, wakes) = (flow.build(()).unwrap(), Arc::new(()), Arc::new(Wakes(AtomicUsize::new(0))));
    for _ in 0..100_000 {
        let mut run = std::pin::pin!(flow.run(Arc::clone(&value)));
        // This poll sets the timer, which holds the waker for as long as it is registered.
        assert!(run.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::clone(&wakes)))).is_pending());
        assert!(run.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::clone(&wakes)))).is_ready());
        tokio::task::yield_now().await;
    }
    assert_eq!((Arc::strong_count(&value), Arc::strong_count(&wakes)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn no_attempt_starts_after_the_timeout() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("attempts"));
    let noted = events.clone();
    let body = async move |cx: stepweave::Context, ()| {
        noted.note(cx.attempt());
        fail_after::<()>(100, "down").await
    };
    flow.add(Step::new("a", (), body).retry(Retry::attempts(10).backoff(Duration::ZERO)).timeout(ms(250)));
    let run = flow.build(()).unwrap().run(()).await;
    sleep(ms(1000)).await;
    assert_eq!((events.seen(), run.report().steps[0].attempts), ("1@0 2@100 3@200".into(), 3));
    assert_eq!(message(&run), "step `a` failed: timed out after 250ms; an earlier attempt failed with: down");
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_cannot_end_in_time_is_not_begun() {
    let (mut flow, _) = Flow::builder::<()>("pause");
    flow.add(failing("a", (), 10).retry(Retry::attempts(3).backoff(ms(1000))));
    let run = flow.deadline(ms(400)).build(()).unwrap().run(()).await;
    assert_eq!((message(&run), run.report().elapsed), ("step `a` failed: a is down".into(), ms(10)));
}

#[tokio::test(start_paused = true)]
async fn nor_is_one_that_would_end_just_at_the_deadline() {
    let (mut flow, _) = Flow::builder::<()>("pause");
    let busy = async |_, ()| Err::<(), _>(StepError::from("busy").with_retry_after(ms(400)));
    flow.add(Step::new("a", (), busy).retry(Retry::attempts(3).backoff(Duration::ZERO)));
    let run = flow.deadline(ms(400)).build(()).unwrap().run(()).await;
    assert_eq!((message(&run), run.report().elapsed), ("step `a` failed: busy".into(), ms(0)));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_timeout_leaves_time_for_the_next_attempt() {
    let (mut flow, _) = Flow::builder::<()>("attempt-timeout");
    let retry = Retry::attempts(2).backoff(Duration::ZERO).attempt_timeout(ms(100));
    let step = Step::new("a", (), async |cx, ()| {
        after(if cx.attempt() == 1 { 5000 } else { 10 }, cx.remaining()).await
    });
    let left = flow.add(step.retry(retry));
    let run = flow.build(left).unwrap().run(()).await;
    assert_eq!((run.report().elapsed, run.into_result().unwrap()), (ms(110), Some(ms(100))));
}

#[tokio::test(start_paused = true)]
async fn only_errors_worth_retrying_are_retried() {
    let (mut flow, error) = Flow::builder::<Option<StepError>>("worth");
    let retry = Retry::attempts(3).backoff(ms(2)).when(|error| error.to_string() != "final");
    flow.add(Step::new("a", error, async |_, error| Err::<(), _>(error.expect("a bug"))).retry(retry));
    let flow = flow.build(()).unwrap();
    let permanent = StepError::from("gone").permanent();
    for (error, attempts) in
        [(Some("down".into()), 3), (Some("final".into()), 1), (Some(permanent), 1), (None, 1)]
    {
        assert_eq!(flow.run(error).await.report().steps[0].attempts, attempts);
    }
    let patient = flow.run(Some(StepError::from("busy").with_retry_after(ms(700)))).await;
    assert_eq!(patient.report().elapsed, ms(1400));
}

#[tokio::test(start_paused = true)]
async fn at_the_deadline_optional_steps_degrade_whether_or_not_they_began() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("deadline"));
    let required = flow.add(events.step("required", (), 10));
    let slow = flow.add(events.step("slow", required, 500).timeout(ms(400)).optional());
    let late = flow.add(Step::new("late", slow, async |_, _| Ok(1)).fallback(|_| 2));
    let run = flow.deadline(ms(100)).build(late).unwrap().run(()).await;
    assert_eq!(outcomes(&run), "required succeeded, slow degraded, late degraded");
    let late = run.report().step("late").unwrap();
    assert_eq!(
        (late.attempts, &*late.error.as_ref().unwrap().message),
        (0, "the run's deadline of 100ms passed")
    );
    assert_eq!((run.status(), run.report().elapsed, run.result().unwrap()), (Status::Degraded, ms(100), &2));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_fails_a_required_step_and_caps_a_fallback() {
    let (mut flow, _) = Flow::builder::<()>("deadline");
    flow.add(failing("a", (), 10).recover((), async |_, (), _| pending().await));
    let flow = flow.deadline(ms(100)).build(()).unwrap();
    let run = flow.run(()).await;
    assert_eq!(
        (message(&run), run.report().elapsed),
        ("step `a` failed: the run's deadline of 100ms passed".into(), ms(100))
    );
    let sooner = flow.run_with((), RunOptions::new().deadline(Instant::now() + ms(30))).await;
    assert_eq!(message(&sooner), "step `a` failed: the run's deadline of 30ms passed");
}

#[tokio::test(start_paused = true)]
async fn extreme_limits_do_not_overflow() {
    let (mut flow, _) = Flow::builder::<()>("extremes");
    flow.add(Step::new("patient", (), |_, ()| after(10, ())).timeout(Duration::MAX));
    flow.add(Step::new("hasty", (), |_, ()| after(10, ())).timeout(Duration::ZERO).optional());
    let run = flow.deadline(Duration::MAX).build(()).unwrap().run(()).await;
    assert_eq!(outcomes(&run), "patient succeeded, hasty degraded");
}

#[tokio::test(start_paused = true)]
async fn a_signal_cancels_the_run_and_leaves_its_report() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("cancel"));
    let a = flow.add(events.step("a", (), 100).fallback(|_| ()));
    flow.add(events.step("b", a, 100));
    let run = flow.build(()).unwrap().run_with((), RunOptions::new().cancel_on(sleep(ms(30)))).await;
    assert_eq!((run.status(), outcomes(&run)), (Status::Cancelled, "a cancelled, b not_started".into()));
    assert_eq!((message(&run), run.report().elapsed), ("the run was cancelled".into(), ms(30)));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_run_stops_its_work_and_still_calls_the_hook() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("drop"));
    flow.add(events.step("a", (), 100));
    let noted = events.clone();
    let flow = flow.on_end(move |report| noted.note(report.status)).build(()).unwrap();
    timeout(ms(30), flow.run(())).await.unwrap_err();
    sleep(ms(1000)).await;
    assert_eq!(events.seen(), "cancelled@30");
}
