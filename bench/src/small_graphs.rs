//! A chain of four steps, and a fan of three into one, beside the same written by hand.
//!
//! Each step pends once and has a timeout.

use std::hint::black_box;
use std::task::Poll;
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use stepweave::{Flow, Step, StepError};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::measure::{Comparison, Effort, runtime};

const IN_FLIGHT: u64 = 256;
const LIMIT: Duration = Duration::from_secs(10);

async fn work(input: u64) -> Result<u64, StepError> {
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

async fn limited(input: u64) -> Result<u64, StepError> {
    timeout(LIMIT, work(input)).await?
}

async fn chain_by_hand(input: u64) -> Result<u64, StepError> {
    limited(limited(limited(limited(input).await?).await?).await?).await
}

async fn fan_by_hand(input: u64) -> Result<u64, StepError> {
    let (a, b, c) = tokio::try_join!(limited(input), limited(input), limited(input))?;
    limited(a + b + c).await
}

fn chain() -> Flow<u64, u64> {
    let (mut flow, input) = Flow::builder::<u64>("chain");
    let link = |previous, name| flow.add(Step::new(name, previous, |_, value| work(value)).timeout(LIMIT));
    let last = ["a", "b", "c", "d"].into_iter().fold(input, link);
    flow.build(last).expect("the chain is valid")
}

fn fan() -> Flow<u64, u64> {
    let (mut flow, input) = Flow::builder::<u64>("fan");
    let [a, b, c] =
        ["a", "b", "c"].map(|name| flow.add(Step::new(name, input, |_, value| work(value)).timeout(LIMIT)));
    let join = flow.add(Step::new("join", (a, b, c), |_, (a, b, c)| work(a + b + c)).timeout(LIMIT));
    flow.build(join).expect("the fan is valid")
}

/// Checks every answer, and gives how many runs there were.
fn drive<F, Fut>(runtime: &Runtime, runs: u64, expected: fn(u64) -> u64, run: F) -> u64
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
    runtime.block_on(async {
        for task in Vec::from_iter((0..IN_FLIGHT).map(|_| tokio::spawn(worker()))) {
            task.await.expect("every answer is right");
        }
    });
    each * IN_FLIGHT
}

fn beside<F, Fut>(
    keys: [&'static str; 3],
    effort: Effort,
    flow: Flow<u64, u64>,
    expected: fn(u64) -> u64,
    by_hand: F,
) -> [Comparison; 3]
where
    F: Fn(u64) -> Fut + Copy + Send + 'static,
    Fut: Future<Output = Result<u64, StepError>> + Send,
{
    let flow: &'static _ = Box::leak(Box::new(flow));
    [(keys[0], 1, false), (keys[1], 2, false), (keys[2], 1, true)].map(|(key, cores, reads_report)| {
        let ours = move |input| async move {
            let run = flow.run(input).await;
            if reads_report {
                assert_eq!(run.report().steps.len(), 4);
            }
            Ok(run.into_result()?)
        };
        let runtime = runtime(cores);
        let Effort { rounds, runs } = effort;
        Comparison::of(
            key,
            rounds,
            || drive(&runtime, runs, expected, ours),
            || drive(&runtime, runs, expected, by_hand),
        )
    })
}

pub fn compare(effort: Effort) -> Vec<Comparison> {
    let chain_keys = [
        "chain_cpu_vs_handwritten",
        "chain_cpu_vs_handwritten_two_cores",
        "chain_cpu_vs_handwritten_report_read",
    ];
    let fan_keys =
        ["fan_cpu_vs_handwritten", "fan_cpu_vs_handwritten_two_cores", "fan_cpu_vs_handwritten_report_read"];
    let chains = beside(chain_keys, effort, chain(), |input| input + 4, chain_by_hand);
    chains.into_iter().chain(beside(fan_keys, effort, fan(), |input| 3 * input + 4, fan_by_hand)).collect()
}

/// A subscriber and a recorder cannot be taken away again, so this comes after every other comparison.
pub fn compare_observed(Effort { rounds, runs }: Effort) -> Vec<Comparison> {
    let flow: &'static _ = Box::leak(Box::new(chain()));
    let ours = move |input| async move { Ok(flow.run(input).await.into_result()?) };
    let (runtime, runs) = (runtime(1), runs / 10);
    let metrics = PrometheusBuilder::new().set_buckets(&[0.005, 0.025, 0.1, 0.5, 2.5, 10.0]);
    let metrics = metrics.and_then(PrometheusBuilder::install_recorder).expect("it is the first recorder");
    let compare = |key| {
        let observed = || (drive(&runtime, runs, |input| input + 4, ours), metrics.run_upkeep()).0;
        Comparison::of(key, rounds, observed, || drive(&runtime, runs, |input| input + 4, chain_by_hand))
    };
    let metered = compare("chain_cpu_vs_handwritten_metrics");
    tracing_subscriber::fmt().json().with_writer(std::io::sink).init();
    vec![metered, compare("chain_cpu_vs_handwritten_metrics_logs")]
}
