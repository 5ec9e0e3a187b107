//! Times two sides in turn, so that whatever else the machine is doing falls on both.

use std::fmt;

use cpu_time::ProcessTime;
use tokio::runtime::{Builder, Runtime};

#[derive(Clone, Copy)]
pub struct Effort {
    pub rounds: usize,
    /// For each side of an in-process round.
    pub runs: u64,
}

pub struct Comparison {
    pub key: &'static str,
    /// Microseconds of CPU for each unit of work, a pair for each round.
    rounds: Vec<(f64, f64)>,
}

impl Comparison {
    pub const HEADINGS: &str =
        "key                                    ours µs  other µs   ratio  (lowest to highest)";

    /// Each side does its work and gives how many units that was. The first round only warms up.
    pub fn of(key: &'static str, rounds: usize, ours: impl Fn() -> u64, other: impl Fn() -> u64) -> Self {
        let cost = |side: &dyn Fn() -> u64| {
            let began = ProcessTime::now();
            let units = side();
            began.elapsed().as_secs_f64() * 1e6 / units as f64
        };
        let mut rounds: Vec<_> = (0..=rounds).map(|_| (cost(&ours), cost(&other))).collect();
        rounds.remove(0);
        Self { key, rounds }
    }

    pub fn ratio(&self) -> f64 {
        median(&self.sorted(|(ours, other)| ours / other))
    }

    fn sorted(&self, figure: fn((f64, f64)) -> f64) -> Vec<f64> {
        let mut figures: Vec<_> = self.rounds.iter().copied().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    }
}

fn median(sorted: &[f64]) -> f64 {
    sorted[sorted.len() / 2]
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ours, other) = (median(&self.sorted(|round| round.0)), median(&self.sorted(|round| round.1)));
        let ratios = self.sorted(|(ours, other)| ours / other);
        let (lowest, highest) = (ratios[0], ratios[ratios.len() - 1]);
        write!(
            f,
            "{:<38} {ours:>7.2} {other:>9.2} {:>7.2}  ({lowest:.2} to {highest:.2})",
            self.key,
            self.ratio()
        )
    }
}

pub fn runtime(cores: usize) -> Runtime {
    let mut builder = if cores == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(cores).enable_all().build().expect("a runtime starts")
}
