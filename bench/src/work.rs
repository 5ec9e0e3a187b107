//! The in-process work: a chain of four steps, and a fan of three into one. Each step pends once and has a timeout.

use std::hint::black_box;
use std::task::Poll;
use std::time::Duration;

use stepweave::{Flow, Step, StepError};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::measure::cpu;

pub const IN_FLIGHT: u64 = 256;
pub const LIMIT: Duration = Duration::from_secs(10);

pub async fn work(input: u64) -> Result<u64, StepError> {
    let mut pended = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut pended, true) {
            return Poll::Ready(Ok(black_box(input) + 1));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

pub async fn limited(input: u64) -> Result<u64, StepError> {
    timeout(LIMIT, work(input)).await?
}

pub fn chain() -> &'static Flow<u64, u64> {
    let (mut flow, input) = Flow::builder::<u64>("chain");
    let link = |previous, name| flow.add(Step::new(name, previous, |_, value| work(value)).timeout(LIMIT));
    let last = ["a", "b", "c", "d"].into_iter().fold(input, link);
    Box::leak(Box::new(flow.build(last).expect("the chain is valid")))
}

pub fn fan() -> &'static Flow<u64, u64> {
    let (mut flow, input) = Flow::builder::<u64>("fan");
    let [a, b, c] =
        ["a", "b", "c"].map(|name| flow.add(Step::new(name, input, |_, value| work(value)).timeout(LIMIT)));
    let join = flow.add(Step::new("join", (a, b, c), |_, (a, b, c)| work(a + b + c)).timeout(LIMIT));
    Box::leak(Box::new(flow.build(join).expect("the fan is valid")))
}

/// Checks every answer, and gives the microseconds of CPU for a run.
pub fn drive<F, Fut>(runtime: &Runtime, runs: u64, expected: fn(u64) -> u64, run: F) -> f64
where
    F: Fn(u64) -> Fut + Copy + Send + 'static,
    Fut: Future<Output = Result<u64, StepError>> + Send,
{
    let each = runs / IN_FLIGHT;
    let worker = move || async move {
        for input in 0..each {
            assert_eq!(run(input).await.ok(), Some(expected(input)));
        }
    };
    cpu(|| {
        runtime.block_on(async {
            for task in Vec::from_iter((0..IN_FLIGHT).map(|_| tokio::spawn(worker()))) {
                task.await.expect("every answer is right");
            }
        });
        each * IN_FLIGHT
    })
}

pub async fn run(flow: &Flow<u64, u64>, input: u64) -> Result<u64, StepError> {
    Ok(flow.run(input).await.into_result()?)
}

pub fn of_chain(input: u64) -> u64 {
    input + 4
}

pub fn of_fan(input: u64) -> u64 {
    3 * input + 4
}
