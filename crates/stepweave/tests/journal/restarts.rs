//! What a restart must not change.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stepweave::unstable::journal::Entry;
use stepweave::{Flow, Needs, Retry, Status, Step, StepError, ThreadPool};
use tokio::time::{sleep, timeout};

use crate::Stored;
use crate::distributed::Cluster;
use crate::flows::Dice;

pub fn stored(flow: Flow<u64, u64>) -> Stored {
    Stored { flow, cancel_at: None, ..Stored::new(&mut Dice(0)) }
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_keeps_its_list() {
    let (has_restarted, undone) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let (mut flow, _) = Flow::builder::<u64>("locks");
    let (restarted, noted) = (Arc::clone(&has_restarted), Arc::clone(&undone));
    let list = ().map(move |()| if restarted.load(Ordering::SeqCst) { vec![3, 2] } else { vec![1u64, 2, 3] });
    let locks = flow.for_each(list, |item| {
        let lock = Step::new("lock", item, async |_, item| {
            sleep(ms(100)).await;
            Ok(item * 10)
        });
        let undo = async move |_, item, lock| {
            noted.lock().unwrap().push((item, lock));
            Ok(())
        };
        lock.idempotent().concurrency(1).undo(undo)
    });
    let create = flow.step("create", locks, async |_, _| Err("closed".into()));
    let stored = stored(flow.build(create).unwrap());
    assert!(timeout(ms(150), stored.go_on()).await.is_err());
    has_restarted.store(true, Ordering::SeqCst);
    assert_eq!(stored.go_on().await.status(), Status::Failed);
    assert_eq!(*undone.lock().unwrap(), [(3, Some(30)), (2, Some(20)), (1, Some(10))]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_was_cut_off_is_sent_again_only_by_a_retry_that_covers_unknown_outcomes() {
    let only_certain = Retry::attempts(3).when(|error: &StepError| !error.is_outcome_unknown());
    for (retry, expected) in [
        (None, (Status::Stuck, 1)),
        (Some(Retry::attempts(1)), (Status::Stuck, 1)),
        (Some(only_certain), (Status::Stuck, 1)),
        (Some(Retry::attempts(2)), (Status::Succeeded, 2)),
    ] {
        let (sent, (mut flow, _)) = (Arc::new(Mutex::new(0)), Flow::builder::<u64>("order"));
        let counted = Arc::clone(&sent);
        let pay = Step::new("pay", (), async move |_, ()| {
            *counted.lock().unwrap() += 1;
            sleep(ms(100)).await;
            Ok(1)
        });
        let pay = flow.add(retry.into_iter().fold(pay, Step::retry).commit());
        let stored = stored(flow.deadline(ms(500)).build(pay).unwrap());
        assert!(timeout(ms(50), stored.go_on()).await.is_err());
        // The deadline passes, which does not bound a commit that has been sent.
        sleep(ms(1000)).await;
        assert_eq!((stored.go_on().await.status(), *sent.lock().unwrap()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_version_1_may_have_sent_is_treated_as_cut_off() {
    for (attempts, status) in [(2, Status::Cancelled), (1, Status::Stuck)] {
        let (mut flow, _) = Flow::builder::<u64>("order");
        let lock = Step::new("lock", (), async |_, ()| Ok(1)).undo_retry(attempts);
        let lock = flow.add(lock.undo(async |_, (), _| Err(StepError::from("404").nothing_to_undo())));
        let stored = stored(flow.build(lock).unwrap());
        let journal = [
            r#"{"at_us":0,"step":"lock","event":"began"}"#,
            r#"{"at_us":1,"event":{"cancelled":{"commits_were_idle":true}}}"#,
            r#"{"at_us":2,"step":"lock","event":{"succeeded":{"value":"1"}}}"#,
        ];
        stored.disk.lock().unwrap().extend(journal.map(String::from));
        let run = stored.go_on().await;
        assert_eq!((run.status(), run.report().steps[0].undo_found_nothing), (status, attempts == 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_sends_an_undo_that_version_1_saw_refused_but_not_one_that_it_may_have_sent() {
    let refused = r#"{"at_us":3,"step":"lock","event":{"undo_failed":{"error":{"kind":"failed","message":"422"}}},
        "attempts":[{"number":1,"outcome":"failed","started_ms":0.002,"queued_ms":0.0,"ran_ms":0.001}]}"#;
    let retried = serde_json::to_string(&Entry::retried(ms(0))).unwrap();
    let retried_by_version_1 = r#"{"at_us":4,"event":"retried"}"#;
    for (ending, expected) in [
        (vec![refused, &*retried], (Status::Cancelled, true)),
        (vec![refused, retried_by_version_1], (Status::Stuck, false)),
        (vec![&*retried], (Status::Stuck, false)),
    ] {
        let (was_sent, (mut flow, _)) = (Arc::new(AtomicBool::new(false)), Flow::builder::<u64>("order"));
        let noted = Arc::clone(&was_sent);
        let undo = async move |_, (), _| {
            noted.store(true, Ordering::SeqCst);
            Ok(())
        };
        let lock = flow.add(Step::new("lock", (), async |_, ()| Ok(1)).undo_retry(1).undo(undo));
        let stored = stored(flow.build(lock).unwrap());
        let journal = [
            r#"{"at_us":0,"step":"lock","event":"began"}"#,
            r#"{"at_us":1,"event":{"cancelled":{"commits_were_idle":true}}}"#,
            r#"{"at_us":2,"step":"lock","event":{"succeeded":{"value":"1"}}}"#,
        ];
        stored.disk.lock().unwrap().extend(journal.into_iter().chain(ending).map(String::from));
        assert_eq!((stored.go_on().await.status(), was_sent.load(Ordering::SeqCst)), expected);
    }
}

/// A commit whose outcome is always unknown, and an alert that writes. Each counts its calls.
fn doubtful_payment() -> (Stored, Arc<Mutex<[u32; 2]>>) {
    let (calls, (mut flow, _)) = (Arc::new(Mutex::new([0, 0])), Flow::builder::<u64>("order"));
    let counted = |name, place: usize, result: Result<u64, StepError>| {
        let calls = Arc::clone(&calls);
        Step::new(name, (), async move |_, ()| {
            calls.lock().unwrap()[place] += 1;
            result
        })
    };
    let pay = flow.add(counted("pay", 0, Err("504".into())).commit());
    flow.on_failure(counted("voucher", 1, Ok(1)).writes());
    (stored(flow.build(pay).unwrap()), calls)
}

#[tokio::test(start_paused = true)]
async fn a_retry_sends_a_write_in_doubt_again_only_if_it_is_asked_to_and_an_on_failure_write_never() {
    let (stored, calls) = doubtful_payment();
    assert_eq!(stored.go_on().await.status(), Status::Stuck);
    for (retried, expected) in [
        (Entry::retried_without_resending(ms(0)), [1, 1]),
        (Entry::retried(ms(0)), [2, 1]),
        (Entry::retried(ms(0)), [3, 1]),
    ] {
        stored.disk.lock().unwrap().push(serde_json::to_string(&retried).unwrap());
        let run = stored.go_on().await;
        assert_eq!((run.status(), *calls.lock().unwrap()), (Status::Stuck, expected));
        assert!(run.report().steps[0].unsafe_to_repeat);
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_a_distributed_run_send_an_on_failure_write_again() {
    let (stored, calls) = doubtful_payment();
    let mut cluster = Cluster::without_losses(stored, Vec::new());
    for payments in 1..=3 {
        assert_eq!(cluster.finish(&mut Dice(0)).await.status(), Status::Stuck);
        assert_eq!(*calls.lock().unwrap(), [payments, 1]);
    }
}

#[tokio::test]
async fn a_distributed_undo_fails_if_its_blocking_write_never_returns() {
    let (threads, (release, released)) =
        (ThreadPool::builder("writes").build().unwrap(), std::sync::mpsc::channel::<()>());
    let ((mut flow, _), released) = (Flow::builder::<u64>("order"), Arc::new(Mutex::new(released)));
    let write = Step::blocking("write", (), &threads, move |_, ()| {
        Ok(released.lock().unwrap().recv().map_or(0, |()| 1))
    });
    let write = flow.add(write.timeout(ms(200)).undo(async |_, (), _| Ok(())).undo_timeout(ms(20)));
    let mut cluster = Cluster::without_losses(stored(flow.build(write).unwrap()), Vec::new());
    let error = cluster.finish(&mut Dice(0)).await.into_result().unwrap_err();
    assert!(error.to_string().contains("still running on its thread"), "{error}");
    drop(release);
    assert_eq!(cluster.finish(&mut Dice(0)).await.status(), Status::Failed);
}
