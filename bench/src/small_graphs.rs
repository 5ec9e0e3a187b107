//! The chain and the fan, beside the same written by hand, with dagx, and in Java.

use dagx::{DagRunner, Task, task};
use metrics_exporter_prometheus::PrometheusBuilder;
use stepweave::{Flow, StepError};

use crate::java::Java;
use crate::measure::{Effort, Figure, on_cores, runtime};
use crate::work::{IN_FLIGHT, chain, drive, fan, limited, of_chain, of_fan, run};

async fn chain_by_hand(input: u64) -> Result<u64, StepError> {
    limited(limited(limited(limited(input).await?).await?).await?).await
}

async fn fan_by_hand(input: u64) -> Result<u64, StepError> {
    let (a, b, c) = tokio::try_join!(limited(input), limited(input), limited(input))?;
    limited(a + b + c).await
}

struct Leaf(u64);

#[task]
impl Leaf {
    async fn run(&self) -> Option<u64> {
        limited(self.0).await.ok()
    }
}

struct Join;

#[task]
impl Join {
    async fn run(a: &Option<u64>, b: &Option<u64>, c: &Option<u64>) -> Option<u64> {
        limited((*a)? + (*b)? + (*c)?).await.ok()
    }
}

/// One of its graphs runs once, so it is built for each run.
async fn fan_with_dagx(input: u64) -> Result<u64, StepError> {
    let dag = DagRunner::new();
    let [a, b, c] = [(); 3].map(|()| dag.add_task(Leaf(input)));
    let join = dag.add_task(Join).depends_on((&a, &b, &c));
    dag.run(|step| drop(tokio::spawn(step))).await?;
    dag.get(join)?.ok_or_else(|| "a step timed out".into())
}

fn beside<F, Fut>(
    key: &str,
    effort: Effort,
    flow: &'static Flow<u64, u64>,
    expected: fn(u64) -> u64,
    by_hand: F,
) -> [Figure; 3]
where
    F: Fn(u64) -> Fut + Copy + Send + 'static,
    Fut: Future<Output = Result<u64, StepError>> + Send,
{
    [(on_cores(key, 1), 1, false), (on_cores(key, 2), 2, false), (format!("{key}_report_read"), 1, true)].map(
        |(key, cores, reads_report)| {
            let ours = move |input| async move {
                let run = flow.run(input).await;
                if reads_report {
                    assert_eq!(run.report().steps.len(), 4);
                }
                Ok(run.into_result()?)
            };
            let (runtime, Effort { rounds, runs, .. }) = (runtime(cores), effort);
            Figure::of_cpu(
                key,
                rounds,
                || drive(&runtime, runs, expected, ours),
                || drive(&runtime, runs, expected, by_hand),
            )
        },
    )
}

pub fn beside_handwritten(effort: Effort) -> Vec<Figure> {
    let chains = beside("chain_cpu_vs_handwritten", effort, chain(), of_chain, chain_by_hand);
    chains.into_iter().chain(beside("fan_cpu_vs_handwritten", effort, fan(), of_fan, fan_by_hand)).collect()
}

pub fn beside_peers(Effort { rounds, runs, .. }: Effort) -> Vec<Figure> {
    let flow = fan();
    let on = |cores| {
        let runtime = runtime(cores);
        let ours = || drive(&runtime, runs, of_fan, move |input| run(flow, input));
        let dagx = Figure::of_cpu(on_cores("fan_cpu_vs_dagx", cores), rounds, ours, || {
            drive(&runtime, runs / 4, of_fan, fan_with_dagx)
        });
        let mut java = Java::fastest_at_the_fan(cores);
        [dagx, Figure::of_cpu(on_cores("fan_cpu_vs_jdk", cores), rounds, ours, || java.fan())]
    };
    [1, 2].into_iter().flat_map(on).collect()
}

pub fn observed(Effort { rounds, runs, .. }: Effort) -> Vec<Figure> {
    let (flow, runtime, runs) = (chain(), runtime(1), runs / 10);
    let metrics = PrometheusBuilder::new().set_buckets(&[0.005, 0.025, 0.1, 0.5, 2.5, 10.0]);
    let metrics = metrics.and_then(PrometheusBuilder::install_recorder).expect("it is the first recorder");
    let compare = |key| {
        let observed = || {
            let running = drive(&runtime, runs, of_chain, move |input| run(flow, input));
            running + crate::measure::cpu(|| (metrics.run_upkeep(), runs).1)
        };
        Figure::of_cpu(key, rounds, observed, || drive(&runtime, runs, of_chain, chain_by_hand))
    };
    let metered = compare("chain_cpu_vs_handwritten_metrics");
    let counted = metrics.render();
    let counted = counted
        .lines()
        .find_map(|line| line.strip_prefix(r#"stepweave_runs_total{flow="chain",status="succeeded"} "#));
    assert_eq!(counted, Some(&*(runs / IN_FLIGHT * IN_FLIGHT * (rounds as u64 + 1)).to_string()));
    tracing_subscriber::fmt().json().with_writer(std::io::sink).init();
    vec![metered, compare("chain_cpu_vs_handwritten_metrics_logs")]
}
