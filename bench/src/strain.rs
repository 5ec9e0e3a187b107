//! Memory with many runs in flight, and how late a timeout is when the core is full.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use stepweave::{ErrorKind, Flow, Step, StepError};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::measure::{Effort, Figure, runtime, sorted};
use crate::programs;
use crate::work::{IN_FLIGHT, LIMIT, chain, of_chain, run, work};

const RUNS_IN_FLIGHT: u32 = 100_000;
const TIMEOUT: Duration = Duration::from_millis(20);
const WAITING_RUNS: usize = 50;

/// Each run is on a task of its own, which is counted too, and waits in its last step.
pub fn memory(_: Effort) -> Vec<Figure> {
    let (arrived, released) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let (mut flow, input) = Flow::builder::<u64>("chain");
    let link = |previous, name| flow.add(Step::new(name, previous, |_, value| work(value)).timeout(LIMIT));
    let (third, gates) =
        (["a", "b", "c"].into_iter().fold(input, link), (Arc::clone(&arrived), Arc::clone(&released)));
    let last = Step::new("d", third, async move |_, value| {
        gates.0.add_permits(1);
        gates.1.acquire().await?.forget();
        work(value).await
    });
    let last = flow.add(last.timeout(LIMIT));
    let flow = flow.build(last).expect("the chain is valid");
    let grown = runtime(1).block_on(async {
        let before = programs::memory("self", "VmRSS");
        let runs = Vec::from_iter((0..RUNS_IN_FLIGHT.into()).map(|input| tokio::spawn(flow.run(input))));
        drop(arrived.acquire_many(RUNS_IN_FLIGHT).await);
        let grown = programs::memory("self", "VmRSS") - before;
        released.add_permits(runs.len());
        for (input, run) in (0..).zip(runs) {
            assert_eq!(run.await.expect("no run panics").into_result().ok(), Some(of_chain(input)));
        }
        grown
    });
    vec![Figure::of("run_kib_100000_in_flight", [grown / f64::from(RUNS_IN_FLIGHT)])]
}

/// From when a step's time is up until its caller has the error, while chains keep the core busy.
pub fn lateness(effort: Effort) -> Vec<Figure> {
    let (mut flow, _) = Flow::builder::<()>("hangs");
    let hang = flow.add(Step::new("hang", (), |_, ()| pending::<Result<(), StepError>>()).timeout(TIMEOUT));
    let (hangs, chain) = (flow.build(hang).expect("the flow is valid"), chain());
    let round = async || {
        let (mut load, mut waiting, end) = (JoinSet::new(), JoinSet::new(), Instant::now() + effort.time / 2);
        for input in 0..IN_FLIGHT {
            load.spawn(async move { while run(chain, input).await.ok() == Some(of_chain(input)) {} });
        }
        for hangs in std::iter::repeat_n(hangs.clone(), WAITING_RUNS) {
            waiting.spawn(async move {
                let mut late = Vec::new();
                while let Some(began) = Some(Instant::now()).filter(|now| *now < end) {
                    assert_eq!(
                        hangs.run(()).await.result().err().map(|error| error.kind()),
                        Some(ErrorKind::Timeout)
                    );
                    late.push((began.elapsed() - TIMEOUT).as_secs_f64() * 1e3);
                }
                late
            });
        }
        let late = sorted(waiting.join_all().await.into_iter().flatten());
        assert!(load.try_join_next().is_none(), "a chain gave a wrong answer");
        late[late.len() * 99 / 100]
    };
    vec![Figure::of("timeout_late_p99_ms", (0..effort.long_rounds).map(|_| runtime(1).block_on(round())))]
}
