//! Measures sides in turn, so that whatever else the machine is doing falls on all of them.

use std::fmt;
use std::time::Duration;

use cpu_time::ProcessTime;
use tokio::runtime::{Builder, Runtime};

#[derive(Clone, Copy)]
pub struct Effort {
    /// Of in-process work, and how many runs each side does in one.
    pub rounds: usize,
    pub runs: u64,
    /// Of work that is timed by the clock, and how long each side has in one.
    pub long_rounds: usize,
    pub time: Duration,
}

impl Effort {
    pub const QUICK: Self = Self { rounds: 7, runs: 100_000, long_rounds: 3, time: Duration::from_secs(2) };
    pub const FULL: Self = Self { rounds: 15, runs: 300_000, long_rounds: 5, time: Duration::from_secs(4) };
}

pub struct Figure {
    pub key: String,
    /// One for each round.
    values: Vec<f64>,
    /// For a ratio: the median of each side, and their unit.
    sides: Option<(f64, f64, &'static str)>,
}

impl Figure {
    pub const HEADINGS: &str =
        "key                                       median  lowest to highest       ours and other";

    pub fn of(key: impl Into<String>, values: impl IntoIterator<Item = f64>) -> Self {
        Self { key: key.into(), values: sorted(values), sides: None }
    }

    pub fn ratio(
        key: impl Into<String>,
        unit: &'static str,
        rounds: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let (ours, other): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        let ratios = Self::of(key, ours.iter().zip(&other).map(|(ours, other)| ours / other));
        Self { sides: Some((middle(&sorted(ours)), middle(&sorted(other)), unit)), ..ratios }
    }

    /// Each side gives its microseconds of CPU for a unit of work. The first round only warms up.
    pub fn of_cpu(
        key: impl Into<String>,
        rounds: usize,
        mut ours: impl FnMut() -> f64,
        mut other: impl FnMut() -> f64,
    ) -> Self {
        let rounds = Vec::from_iter((0..=rounds).map(|_| (ours(), other())));
        Self::ratio(key, "µs", rounds.into_iter().skip(1))
    }

    pub fn median(&self) -> f64 {
        middle(&self.values)
    }

    pub fn spread(&self) -> (f64, f64) {
        (self.values[0], self.values[self.values.len() - 1])
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lowest, highest) = self.spread();
        write!(f, "{:<39} {:>8.2}  {:<22}", self.key, self.median(), format!("{lowest:.2} to {highest:.2}"))?;
        self.sides.iter().try_for_each(|(ours, other, unit)| write!(f, "  {ours:.2} and {other:.2} {unit}"))
    }
}

/// Microseconds of this process's CPU for each of the units that `work` says it did.
pub fn cpu(work: impl FnOnce() -> u64) -> f64 {
    let began = ProcessTime::now();
    let units = work();
    began.elapsed().as_secs_f64() * 1e6 / units as f64
}

pub fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

fn middle(sorted: &[f64]) -> f64 {
    sorted[sorted.len() / 2]
}

pub fn runtime(cores: usize) -> Runtime {
    let mut builder = if cores == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(cores).enable_all().build().expect("a runtime starts")
}

/// The key for one core, or for two.
pub fn on_cores(key: &str, cores: usize) -> String {
    if cores == 1 { key.to_owned() } else { format!("{key}_two_cores") }
}
