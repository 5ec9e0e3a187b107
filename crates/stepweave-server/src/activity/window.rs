//! One flow's figures over a sliding window of a few minutes.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use stepweave::{Report, RunId, Status};
use tokio::time::Instant;

use super::stats::FlowStats;

pub const WINDOW: Duration = Duration::from_secs(300);
/// The window slides by one bucket at a time.
const BUCKET: Duration = Duration::from_secs(15);
/// Any further stuck runs of a bucket still count as failed after a retry.
const MAX_STUCK_PER_BUCKET: usize = 1000;

/// The window's buckets, oldest first.
#[derive(Default)]
pub struct Window(VecDeque<Bucket>);

struct Bucket {
    start: Instant,
    stats: FlowStats,
    /// The runs that this bucket counts as failed, and that may end again.
    stuck: HashSet<RunId>,
}

impl Window {
    /// A run counts once, when it first ends. If it was stuck then, a retry changes only the status that it counts under.
    pub fn add(&mut self, report: &Report, now: Instant) {
        if report.tries.is_empty() {
            let bucket = self.bucket_at(now);
            bucket.stats.add(report);
            if report.status == Status::Stuck && bucket.stuck.len() < MAX_STUCK_PER_BUCKET {
                bucket.stuck.insert(report.run_id);
            }
        } else if report.status != Status::Stuck
            && let Some(bucket) = self.0.iter_mut().find(|bucket| bucket.stuck.contains(&report.run_id))
        {
            bucket.stuck.remove(&report.run_id);
            bucket.stats.failed -= 1;
            bucket.stats.count_status(report.status);
        }
    }

    pub fn add_rejection(&mut self) {
        self.bucket_at(Instant::now()).stats.rejected += 1;
    }

    pub fn sum(&mut self) -> FlowStats {
        self.drop_expired();
        let mut sum = FlowStats::default();
        for bucket in &self.0 {
            sum.merge(&bucket.stats);
        }
        sum
    }

    fn bucket_at(&mut self, now: Instant) -> &mut Bucket {
        if self.0.back().is_none_or(|bucket| now - bucket.start >= BUCKET) {
            self.drop_expired();
            self.0.push_back(Bucket { start: now, stats: FlowStats::default(), stuck: HashSet::new() });
        }
        self.0.back_mut().expect("a bucket was just added")
    }

    fn drop_expired(&mut self) {
        while self.0.pop_front_if(|bucket| bucket.start.elapsed() >= WINDOW).is_some() {}
    }
}
