//! No length of chain overflows the stack, which here is an eighth of a thread's usual.

use std::cell::RefCell;

use stepweave::{ErrorKind, Task};

use crate::support::{PATIENCE, kind};

const STAGES: usize = 100_000;

fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(256 * 1024).spawn(test).unwrap().join().unwrap();
}

/// Adds one in each stage, going through the kinds of plain stage in turn.
fn chain(source: Task<usize>) -> Task<usize> {
    (0..STAGES).fold(source, |task, stage| match stage % 4 {
        0 => task.map(|n| n + 1),
        1 => task.and_then(|n| Task::completed(n + 1)),
        2 => task.combine(Task::completed(1), |n, one| n + one),
        _ => Task::any([task.handle(|n| Ok(n? + 1))]),
    })
}

#[test]
fn a_long_chain_runs() {
    on_a_small_stack(|| {
        let (source, completer) = Task::manual();
        let end = chain(source);
        completer.complete(0);
        assert_eq!(end.peek().unwrap().unwrap(), STAGES);
        assert_eq!(chain(Task::completed(0)).peek().unwrap().unwrap(), STAGES);
    });
}

#[test]
fn a_long_chain_passes_a_failure_on() {
    on_a_small_stack(|| {
        let (source, completer) = Task::manual();
        let end = chain(source);
        drop(completer);
        assert_eq!(kind(end.peek().unwrap()), Some(ErrorKind::Cancelled));
    });
}

#[test]
fn a_long_chain_is_dropped_all_the_way_to_its_source() {
    on_a_small_stack(|| {
        let (source, completer) = Task::manual();
        drop(chain(source));
        assert!(completer.is_done());
    });
}

#[test]
fn a_long_chain_is_dropped_by_a_thread_that_is_ending() {
    thread_local!(static KEPT: RefCell<Option<Task<usize>>> = const { RefCell::new(None) });
    let (source, completer) = Task::manual();
    // The slot is touched first, so that it is destroyed after whatever the chain puts on the thread.
    on_a_small_stack(|| KEPT.with_borrow_mut(|kept| *kept = Some(chain(source))));
    assert!(completer.is_done());
}

#[test]
fn a_loop_written_as_recursion_runs() {
    fn count_down(n: usize) -> Task<usize> {
        Task::completed(n).and_then(|n| if n == 0 { Task::completed(0) } else { count_down(n - 1) })
    }
    on_a_small_stack(|| assert_eq!(count_down(STAGES).peek().unwrap().unwrap(), 0));
}

#[test]
fn a_stage_at_any_depth_can_wait_for_a_chain_of_its_own() {
    let (source, completer) = Task::manual();
    let next = |n: usize| Ok(Task::completed(n).map(|n| n + 1).blocking_wait(PATIENCE)?);
    let end = (0..100).fold(source, |task, _| task.try_map(next));
    completer.complete(0);
    assert_eq!(end.peek().unwrap().unwrap(), 100);
}

#[test]
fn a_long_chain_of_async_stages_and_timeouts_runs_and_is_dropped() {
    on_a_small_stack(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let chain = |source| {
                let stage = |task: Task<usize>, _| task.then(async |_cx, n| Ok(n + 1)).timeout(PATIENCE);
                (0..STAGES / 2).fold(source, stage)
            };
            assert_eq!(chain(Task::completed(0)).await.unwrap(), STAGES / 2);

            let (source, completer) = Task::manual();
            drop(chain(source));
            tokio::time::sleep(PATIENCE / 2).await;
            assert!(completer.is_done());
        });
    });
}
