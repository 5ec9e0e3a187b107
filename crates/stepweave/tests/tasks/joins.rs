//! Joins and races.

use stepweave::{ErrorKind, Task};
use tokio::time::sleep;

use crate::call;
use crate::support::Reply::{self, Fail, Hang, Succeed};
use crate::support::observe::{keep_logs, logged};
use crate::support::{Backend, kind, ms, timed};

/// What `join` gives for these replies, and when. It checks that no call is left open.
async fn play<T: stepweave::Data>(
    replies: &[Reply],
    join: impl FnOnce(Vec<Task<usize>>) -> Task<T>,
) -> (Result<T, String>, u128) {
    let backend = Backend::new();
    let joined = join(replies.iter().map(|&reply| call(&backend, reply)).collect());
    let (result, took) = timed(joined.clone()).await;
    sleep(ms(1)).await;
    assert_eq!(backend.open(), 0);
    (result.map_err(|error| error.to_string()), took)
}

fn failure<T>(call: usize) -> Result<T, String> {
    Err(format!("call {call} failed"))
}

#[tokio::test(start_paused = true)]
async fn all_waits_for_everything_and_fail_fast_does_not() {
    let replies = [Fail(50), Fail(10), Succeed(100)];
    assert_eq!(play(&replies, Task::all).await, (failure(1), 100));
    assert_eq!(play(&replies, Task::all_fail_fast).await, (failure(2), 10));
    assert_eq!(play(&[Succeed(30), Succeed(10)], Task::all_fail_fast).await, (Ok(vec![1, 2]), 30));
}

#[tokio::test(start_paused = true)]
async fn tuples_and_arrays_keep_their_shape() {
    assert_eq!(Task::all([1, 2].map(Task::completed)).await.unwrap(), [1, 2]);
    assert_eq!(Task::all(["a", "b"].map(Task::<()>::failed)).await.unwrap_err().to_string(), "a");
    let three = || (Task::completed("a"), call(&Backend::new(), Succeed(5)), Task::completed(true));
    assert_eq!(Task::all(three()).await.unwrap(), ("a", 1, true));
    assert_eq!(Task::all_fail_fast(three()).await.unwrap(), ("a", 1, true));
    let (good, bad) =
        Task::all_settled((Task::completed("a"), call(&Backend::new(), Fail(5)))).await.unwrap();
    assert_eq!((good.unwrap(), kind(bad)), ("a", Some(ErrorKind::Failed)));
}

#[tokio::test(start_paused = true)]
async fn first_success_passes_over_failures() {
    assert_eq!(play(&[Fail(10), Succeed(20), Hang], Task::first_success).await, (Ok(2), 20));
    assert_eq!(play(&[Fail(30), Fail(20)], Task::first_success).await, (failure(1), 30));
}

#[tokio::test(start_paused = true)]
async fn a_quorum_ends_as_soon_as_it_is_reached_or_out_of_reach() {
    let two = |tasks| Task::quorum(2, tasks);
    assert_eq!(play(&[Succeed(30), Fail(5), Succeed(10), Hang], two).await, (Ok(vec![3, 1]), 30));
    assert_eq!(play(&[Fail(10), Hang, Fail(20)], two).await, (failure(3), 20));
}

#[tokio::test(start_paused = true)]
async fn joins_of_too_few_tasks_end_at_once() {
    assert_eq!(play(&[], Task::all).await, (Ok(vec![]), 0));
    assert_eq!(play(&[], Task::all_fail_fast).await, (Ok(vec![]), 0));
    assert_eq!(play(&[Hang], |tasks| Task::quorum(0, tasks)).await, (Ok(vec![]), 0));
    let never = |needed, given| format!("a race for {needed} of {given} tasks could never end");
    assert_eq!(play(&[], Task::any).await, (Err(never(1, 0)), 0));
    assert_eq!(play(&[], Task::first_success).await, (Err(never(1, 0)), 0));
    assert_eq!(play(&[Hang], |tasks| Task::quorum(usize::MAX, tasks)).await, (Err(never(usize::MAX, 1)), 0));
}

#[tokio::test(start_paused = true)]
async fn a_loser_that_has_another_reader_runs_on() {
    let backend = Backend::new();
    let slow = call(&backend, Succeed(100));
    assert_eq!(Task::any([slow.clone(), call(&backend, Succeed(10))]).await.unwrap(), 2);
    assert_eq!(slow.await.unwrap(), 1);
}

#[test]
fn errors_that_a_join_passes_over_are_logged() {
    keep_logs();
    let all = Task::all(vec![Task::<()>::failed("shown by all"), Task::failed("hidden by all")]);
    let first = Task::first_success([Task::failed("hidden by a race"), Task::completed(())]);
    assert!(all.is_done() && first.is_done());
    assert_eq!(
        ["shown by all", "hidden by all", "hidden by a race"].map(|text| logged(text).len()),
        [0, 1, 1]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_join_runs_once_when_its_tasks_end_together() {
    for round in 0..10_000 {
        let part = || Task::spawn(async move { Ok(round) });
        let sum = Task::all_fail_fast((part(), part())).map(|(left, right)| left + right);
        assert_eq!(sum.await.unwrap(), 2 * round);
    }
}
