//! Stages, and what becomes of errors on their way through.

use std::num::ParseIntError;

use futures_util::FutureExt;
use stepweave::{BuildError, ErrorKind, Pool, Retry, StepError, Task};

use crate::call;
use crate::support::Reply::{Fail, Hang, Succeed};
use crate::support::observe::{keep_logs, logged};
use crate::support::{Backend, kind, ms, timed};

#[tokio::test(start_paused = true)]
async fn an_error_keeps_its_type_and_name_and_gains_no_wrappers() {
    let parse = Task::named("parse").spawn(async |_cx| Ok("x".parse::<u32>()?));
    let passed_on = parse.map(|n| n + 1).then(async |_cx, n| Ok(n)).recover(|error| Err(error.into()));
    let error = passed_on.await.unwrap_err();
    assert_eq!(error.to_string(), "`parse` failed: invalid digit found in string");

    let rethrown = Task::<u32>::spawn(async { Err(error)? }).await.unwrap_err();
    assert!(rethrown.cause().as_error().is::<ParseIntError>());
}

#[tokio::test(start_paused = true)]
async fn a_panic_anywhere_is_an_error() {
    let one = || call(&Backend::new(), Succeed(1));
    let tasks: Vec<Task<usize>> = vec![
        Task::spawn(async { panic!("boom") }),
        Task::named("call").retry(3).spawn(async |_cx| panic!("boom")),
        one().map(|_| panic!("boom")),
        one().and_then(|_| panic!("boom")),
        one().then(async |_cx, _| panic!("boom")),
        one().inspect(|_| panic!("boom")),
        Task::failed("first").fallback(|_| panic!("boom")),
    ];
    for result in Task::all_settled(tasks).await.unwrap() {
        let error = result.unwrap_err();
        assert_eq!((error.kind(), error.cause().to_string()), (ErrorKind::Panicked, "panicked: boom".into()));
    }
}

#[test]
fn a_destructor_that_panics_does_not_reach_the_reader_who_left() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("boom");
        }
    }
    let ((source, completer), bomb) = (Task::<()>::manual(), Bomb);
    drop(source.map(move |()| drop(bomb)));
    assert!(completer.is_done());
}

#[test]
fn an_error_while_inspecting_a_failure_is_logged_and_hides_nothing() {
    keep_logs();
    let task = Task::<()>::failed("the first").inspect(|_| Err("the audit log is full".into()));
    assert_eq!(task.peek().unwrap().unwrap_err().to_string(), "the first");
    assert_eq!(logged("the audit log is full").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_value_on_timeout_does_not_hide_other_failures() {
    let backend = Backend::new();
    assert_eq!(call(&backend, Hang).timeout_or(ms(50), 9).await.unwrap(), 9);
    let inner_timeout = call(&backend, Hang).timeout(ms(10));
    assert_eq!(kind(inner_timeout.timeout_or(ms(50), 9).await), Some(ErrorKind::Timeout));
}

#[tokio::test(start_paused = true)]
async fn a_stage_on_another_pool_takes_its_slot_and_starts_its_clock_when_the_value_arrives() {
    let (pool, backend) = (Pool::builder("db").limit(1).build().unwrap(), Backend::new());
    let stage = |source_takes| {
        let (policies, called) = (Task::named("store").pool(&pool).timeout(ms(50)), backend.clone());
        call(&Backend::new(), Succeed(source_takes))
            .then_with(policies, move |_cx, _| called.call(Succeed(20)))
    };
    Task::all([300, 100, 100].map(stage)).await.unwrap();
    assert_eq!(backend.began(), [100, 120, 300]);
}

#[tokio::test(start_paused = true)]
async fn a_named_tasks_timeout_covers_every_attempt_and_keeps_the_last_error() {
    let backend = Backend::new();
    let (called, retry) = (backend.clone(), Retry::attempts(10).backoff(ms(0)));
    let task = Task::named("price").timeout(ms(250)).retry(retry).spawn(move |_cx| called.call(Fail(100)));
    let (result, took) = timed(task).await;

    assert_eq!((took, backend.began(), backend.open()), (250, vec![0, 100, 200], 0));
    assert_eq!(
        result.unwrap_err().to_string(),
        "`price` failed: timed out after 250ms; an earlier attempt failed with: call 2 failed"
    );
}

#[tokio::test(start_paused = true)]
async fn a_named_task_can_be_hedged() {
    let reply =
        |cx: stepweave::Context| Backend::new().call(if cx.attempt() == 1 { Hang } else { Succeed(5) });
    let (result, took) = timed(Task::named("read").hedge(ms(50)).spawn(reply)).await;
    assert_eq!((kind(result), took), (None, 55));
}

#[tokio::test(start_paused = true)]
async fn the_outcome_is_unknown_only_if_an_attempt_began() {
    let pool = Pool::builder("db").limit(1).build().unwrap();
    let write = |timeout| {
        Task::named("write").pool(&pool).timeout(ms(timeout)).spawn(|_cx| Backend::new().call(Hang))
    };
    let (running, queued) = Task::all_settled((write(100), write(50))).await.unwrap();
    assert_eq!(
        [running, queued].map(|result| result.unwrap_err().cause().is_outcome_unknown()),
        [true, false]
    );

    let retry = Retry::attempts(2).attempt_timeout(ms(10));
    let reply = |cx: stepweave::Context| Backend::new().call(if cx.attempt() == 1 { Hang } else { Fail(0) });
    assert!(Task::named("write").retry(retry).spawn(reply).await.unwrap_err().cause().is_outcome_unknown());
}

#[tokio::test(start_paused = true)]
async fn settings_that_cannot_work_fail_the_task_before_it_starts() {
    let task = Task::named("read").retry(2).hedge(ms(1)).spawn(async |_cx| Ok(()));
    let error = StepError::from(task.peek().unwrap().unwrap_err());
    assert!(error.downcast_ref::<BuildError>().unwrap().to_string().contains("a retry and a hedge"));
}

#[derive(Debug)]
struct PanicsWhenCloned;

impl Clone for PanicsWhenCloned {
    fn clone(&self) -> Self {
        panic!("cloned")
    }
}

#[test]
fn a_value_is_moved_through_stages_that_are_its_only_readers() {
    let ((source, first), (inner, second)) = (Task::manual(), Task::<PanicsWhenCloned>::manual());
    let end = source.map(|value| value).and_then(|_| inner).map(|_| 1);
    first.complete(PanicsWhenCloned);
    second.complete(PanicsWhenCloned);
    assert_eq!(end.peek().unwrap().unwrap(), 1);
}

#[test]
fn a_value_that_panics_when_it_is_cloned_fails_each_stage() {
    let (shared, completer) = Task::manual();
    let stages = || {
        let leader = shared.clone();
        [shared.clone().map(drop), Task::completed(()).and_then(|()| leader).map(drop)]
    };
    let early = stages();
    completer.complete(PanicsWhenCloned);
    for stage in early.into_iter().chain(stages()) {
        assert_eq!(kind(stage.peek().unwrap()), Some(ErrorKind::Panicked));
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_panics_when_it_is_dropped_leaves_no_stage_waiting() {
    struct Original(bool);

    impl Clone for Original {
        fn clone(&self) -> Self {
            Self(false)
        }
    }

    impl Drop for Original {
        fn drop(&mut self) {
            assert!(!self.0, "dropped");
        }
    }

    let ended = || Task::completed(Original(true));
    for stage in [ended().map(drop), Task::completed(()).and_then(move |()| ended()).map(drop)] {
        assert_eq!(kind(stage.peek().unwrap()), Some(ErrorKind::Panicked));
    }
    let unused = Task::spawn(async { Ok(Original(false)) }).timeout_or(ms(10), Original(true)).map(drop);
    tokio::time::sleep(ms(1)).await;
    assert_eq!(kind(unused.peek().unwrap()), None);
}

#[test]
fn stages_of_one_source_come_and_go_whether_or_not_their_handle_was_polled() {
    let (source, completer) = Task::manual();
    let stage = |add: u32| {
        let mut reader = source.clone();
        assert!(add.is_multiple_of(2) || (&mut reader).now_or_never().is_none());
        reader.map(move |n: u32| n + add)
    };
    let [first, second, third, fourth] = [1, 2, 3, 4].map(stage);
    drop((first, third));
    let kept = [second, fourth, stage(5), stage(6), stage(7)];
    drop(source);
    assert!(completer.complete(10));
    assert_eq!(kept.map(|stage| stage.peek().unwrap().unwrap()), [12, 14, 15, 16, 17]);
}
