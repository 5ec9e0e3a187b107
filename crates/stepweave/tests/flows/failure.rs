use std::num::ParseIntError;

use stepweave::{ErrorKind, Flow, Needs, Outcome, Status, Step, StepError};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_required_failure_ends_the_run_at_once() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("fail-fast"));
    let a = flow.add(failing("a", (), 10));
    flow.add(events.step("b", (), 5000).optional());
    flow.add(events.step("c", a, 1));
    let run = flow.build(()).unwrap().run(()).await;
    assert_eq!((message(&run), run.report().elapsed), ("step `a` failed: a is down".into(), ms(10)));
    assert_eq!(
        (run.status(), outcomes(&run)),
        (Status::Failed, "a failed, b cancelled, c not_started".into())
    );
}

#[tokio::test(start_paused = true)]
async fn the_root_cause_comes_back_through_any_number_of_runs() {
    let (mut inner, _) = Flow::builder::<()>("inner");
    inner.step("parse", (), async |_, ()| Ok("x".parse::<u8>()?));
    let inner = inner.build(()).unwrap();
    let (mut outer, _) = Flow::builder::<()>("outer");
    outer.step("call", (), async move |_, ()| Ok(inner.run(()).await.into_result()?));
    let error = outer.build(()).unwrap().run(()).await.into_result().unwrap_err();
    assert_eq!(error.to_string(), "step `call` failed: invalid digit found in string");
    assert!(error.cause().downcast_ref::<ParseIntError>().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_fallback_is_reported_logged_once_and_can_be_told_from_a_real_value() {
    let (log, _guard) = Log::capture();
    let (mut flow, _) = Flow::builder::<()>("fallback");
    let coupons =
        flow.add(Step::new("coupons", (), |_, ()| fail_after(10, "no answer")).retry(2).fallback(|_| 0));
    let run = flow.build(coupons.settled()).unwrap().run(()).await;
    let settled = run.result().unwrap();
    assert_eq!(
        (run.status(), settled.outcome, settled.value),
        (Status::Degraded, Outcome::Degraded, Some(0))
    );
    assert_eq!(settled.error.as_ref().unwrap().to_string(), "no answer");
    assert_eq!(run.report().steps[0].error.as_ref().unwrap().message, "no answer");
    let warnings: Vec<_> = log.lines().into_iter().filter(|line| line.contains("WARN")).collect();
    assert!(
        matches!(&warnings[..], [line] if line.contains("coupons") && line.contains("no answer")),
        "{warnings:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_fallback_can_decline_or_fail() {
    let (mut flow, declines) = Flow::builder::<bool>("decline");
    flow.add(failing("a", (), 10).recover(declines, async |_, declines, error| {
        Err(if declines { error } else { "the cache is cold".into() })
    }));
    let flow = flow.build(()).unwrap();
    let declined = flow.run(true).await;
    assert_eq!(
        (message(&declined), &declined.report().steps[0].original_error),
        ("step `a` failed: a is down".into(), &None)
    );
    let failed = flow.run(false).await;
    assert_eq!(message(&failed), "step `a` failed: the cache is cold");
    assert_eq!(failed.report().steps[0].original_error.as_ref().unwrap().message, "a is down");
}

struct PanicsWhenDropped;

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        panic!("in a destructor");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_anywhere_is_an_error_and_the_flow_stays_usable() {
    let (mut flow, place) = Flow::builder::<&str>("panics");
    let at = |wanted: &'static str| move |place: &str| assert_ne!(place, wanted);
    let body = move |_, place: &'static str| {
        at("call")(place);
        async move {
            at("body")(place);
            if place == "fallback" { Err(StepError::from("down")) } else { Ok(()) }
        }
    };
    let step = Step::new("a", place.map(move |place| (at("map")(place), place).1), body)
        .recover(place, async move |_, place, error| (at("fallback")(place), Err(error)).1)
        .when(place.map(move |place| (at("when")(place), true).1));
    flow.add(step);
    let flow = flow.build(place.map(at("output"))).unwrap();
    for place in ["call", "body", "map", "fallback", "when", "output"] {
        let error = flow.run(place).await.into_result().unwrap_err();
        assert_eq!((error.kind(), error.step()), (ErrorKind::Panicked, (place != "output").then_some("a")));
        assert!(error.to_string().contains(place), "{error}");
    }
    assert_eq!(flow.run("nowhere").await.status(), Status::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_hook_or_a_destructor_leaves_the_steps_own_error() {
    let (log, _guard) = Log::capture();
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("observer"));
    flow.step("cancelled", (), async |_, ()| after(100, PanicsWhenDropped).await.map(drop));
    flow.add(failing("a", (), 10));
    let noted = events.clone();
    let flow = flow.on_end(|_| panic!("in the observer")).on_end(move |report| noted.note(report.status));
    assert_eq!(message(&flow.build(()).unwrap().run(()).await), "step `a` failed: a is down");
    assert_eq!(events.seen(), "failed@10");
    assert!(log.lines().iter().any(|line| line.contains("in the observer")));
}

#[tokio::test(start_paused = true)]
async fn on_failure_steps_run_after_the_undo_outlive_the_deadline_and_never_replace_the_error() {
    let (events, (mut flow, _)) = (Events::new(), Flow::builder::<()>("alerts"));
    let lock = flow.add(events.write("lock", (), 10));
    let create = flow.add(events.step("create", lock, 500));
    let noted = events.clone();
    flow.on_failure(failing("broken", (), 1));
    flow.on_failure(Step::new(
        "alert",
        (flow.failure(), lock.settled(), create.settled()),
        async move |_, (error, lock, create)| {
            after(50, ()).await.map(|()| {
                noted.note(format!("{}:{:?}:{:?}", error.step().unwrap(), lock.value, create.value))
            })
        },
    ));
    let run = flow.deadline(ms(100)).build(()).unwrap().run(()).await;
    assert_eq!(events.seen(), "lock@10 undo-lock@110 create:Some(()):None@160");
    assert_eq!(message(&run), "step `create` failed: the run's deadline of 100ms passed");
    assert_eq!(outcomes(&run), "lock succeeded, create failed, broken failed, alert succeeded");
}

#[tokio::test(start_paused = true)]
async fn an_on_failure_step_that_hangs_is_stopped_after_30_s() {
    let (mut flow, fails) = Flow::builder::<bool>("hung-alert");
    flow.add(failing("a", (), 0).when(fails));
    flow.on_failure(Step::new("alert", (), |_, ()| std::future::pending::<Result<(), StepError>>()));
    let flow = flow.build(()).unwrap();
    assert_eq!(flow.run(true).await.report().elapsed, ms(30_000));
    assert_eq!(outcomes(&flow.run(false).await), "a skipped");
}
