//! The chain as tasks, beside a spawn and a timeout for each step.

use stepweave::{StepError, Task};
use tokio::time::timeout;

use crate::measure::{Effort, Figure, on_cores, runtime};
use crate::work::{LIMIT, drive, of_chain, work};

fn step(input: u64) -> Task<u64> {
    Task::spawn(work(input)).timeout(LIMIT)
}

/// Like the other side, it begins each step when the last has ended.
async fn awaited(input: u64) -> Result<u64, StepError> {
    Ok(step(step(step(step(input).await?).await?).await?).await?)
}

async fn in_stages(input: u64) -> Result<u64, StepError> {
    Ok(step(input).and_then(step).and_then(step).and_then(step).await?)
}

async fn spawned(mut value: u64) -> Result<u64, StepError> {
    for _ in 0..4 {
        value = tokio::spawn(timeout(LIMIT, work(value))).await???;
    }
    Ok(value)
}

pub fn compare(Effort { rounds, runs, .. }: Effort) -> Vec<Figure> {
    let on = |cores| {
        let (runtime, runs) = (runtime(cores), runs / 2);
        let other = || drive(&runtime, runs, of_chain, spawned);
        [
            Figure::of_cpu(
                on_cores("task_cpu_vs_spawn", cores),
                rounds,
                || drive(&runtime, runs, of_chain, in_stages),
                other,
            ),
            Figure::of_cpu(
                on_cores("task_cpu_vs_spawn_awaited", cores),
                rounds,
                || drive(&runtime, runs, of_chain, awaited),
                other,
            ),
        ]
    };
    [1, 2].into_iter().flat_map(on).collect()
}
