//! A distribution of durations, in bounded memory.

use std::time::Duration;

use sketches_ddsketch::{Config, DDSketch};

/// Its percentiles are accurate to 1%, and lie between the shortest and the longest sample.
pub struct Durations(DDSketch);

impl Durations {
    pub fn count(&self) -> usize {
        self.0.count()
    }

    /// The duration that this percentage of the samples does not exceed, or `None` if there are no samples.
    pub fn percentile(&self, percent: usize) -> Option<Duration> {
        let (shortest, longest) = (self.0.min()?, self.0.max()?);
        // The sketch rounds the rank down, which would hide one slow sample among a few. So round it up here.
        let rank = (percent * self.count()).div_ceil(100);
        let seconds = match rank {
            _ if rank >= self.count() => longest,
            ..=1 => shortest,
            _ => self.0.quantile((rank as f64 - 0.5) / (self.count() - 1) as f64).ok()??,
        };
        Duration::try_from_secs_f64(seconds.clamp(shortest, longest)).ok()
    }

    pub(super) fn add(&mut self, time: Duration) {
        self.0.add(time.as_secs_f64());
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0).expect("all sketches have the same settings");
    }
}

impl Default for Durations {
    fn default() -> Self {
        const MICROSECOND: f64 = 1e-6;
        Self(DDSketch::new(Config::new(0.01, 2048, MICROSECOND)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_rise_and_stay_among_the_samples() {
        for (shortest, count) in
            (495..520).flat_map(|millis| [1, 2, 3, 19, 20, 21, 100].map(|count| (millis, count)))
        {
            let samples =
                Vec::from_iter((0..count).map(|index| Duration::from_micros(shortest * 1000 + index * 70)));
            let mut durations = Durations::default();
            samples.iter().for_each(|&sample| durations.add(sample));
            let [median, p95] = [50, 95].map(|percent| durations.percentile(percent).unwrap());
            assert!([samples[0], median, p95, samples[samples.len() - 1]].is_sorted(), "{median:?}, {p95:?}");
            let exact = samples[(samples.len() - 1) / 2];
            assert!(median.abs_diff(exact) <= exact / 99, "{median:?} for {exact:?}");
        }
        assert_eq!(Durations::default().percentile(50), None);
    }
}
