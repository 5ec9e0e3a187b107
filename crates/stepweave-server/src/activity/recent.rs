//! Keeps a few of one flow's reports for the dashboard. Each status has its own buffer, so that a stream of
//! successful runs never pushes out the failures.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use stepweave::{Report, RunId, Status};
use tokio::time::Instant;

use super::sized_report::SizedReport;

const MAX_REPORTS_PER_BUFFER: usize = 20;
/// The slowest run of each period of this length is kept.
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct RecentRuns {
    succeeded: Buffer,
    degraded: Buffer,
    cancelled: Buffer,
    /// Failed and stuck runs.
    failed: Buffer,
    slowest: Buffer,
    period_start: Option<Instant>,
}

/// A bounded list of reports, oldest first.
#[derive(Default)]
struct Buffer {
    reports: VecDeque<SizedReport>,
    bytes: usize,
}

impl RecentRuns {
    pub fn add(&mut self, sized: SizedReport, now: Instant) {
        let report = &sized.report;
        if report.tries.is_empty() {
            self.add_if_slowest(&sized, now);
        } else {
            // Most of a retried run's time was spent waiting for an operator, so it does not count as slow.
            self.forget_stuck(report.run_id);
        }
        match report.status {
            Status::Succeeded => self.succeeded.push(sized),
            Status::Degraded => self.degraded.push(sized),
            Status::Cancelled => self.cancelled.push(sized),
            _ => self.failed.push(sized),
        }
    }

    fn add_if_slowest(&mut self, sized: &SizedReport, now: Instant) {
        if self.period_start.is_none_or(|start| now - start >= PERIOD) {
            self.period_start = Some(now);
        } else if let Some(slowest) = self.slowest.reports.back() {
            if slowest.report.elapsed >= sized.report.elapsed {
                return;
            }
            self.slowest.remove(self.slowest.reports.len() - 1);
        }
        self.slowest.push(sized.clone());
    }

    pub fn forget_stuck(&mut self, id: RunId) {
        // If this run is the current period's slowest, the period ends with it. Otherwise the next slow run would
        // replace the slowest of an earlier period.
        if self.slowest.reports.back().is_some_and(|last| last.report.run_id == id) {
            self.period_start = None;
        }
        for buffer in [&mut self.failed, &mut self.slowest] {
            if let Some(index) = buffer.reports.iter().position(|sized| sized.report.run_id == id) {
                buffer.remove(index);
            }
        }
    }

    /// Drops the oldest report of the largest buffer. Returns false if there is no report.
    pub fn drop_one(&mut self) -> bool {
        let buffers = [
            &mut self.failed,
            &mut self.degraded,
            &mut self.cancelled,
            &mut self.slowest,
            &mut self.succeeded,
        ];
        buffers.into_iter().max_by_key(|buffer| buffer.bytes).is_some_and(|buffer| buffer.remove(0))
    }

    /// A report that is kept both for its status and for being slow comes twice.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Report>> {
        self.buffers().into_iter().flat_map(|buffer| &buffer.reports).map(|sized| &sized.report)
    }

    pub fn bytes(&self) -> usize {
        self.buffers().iter().map(|buffer| buffer.bytes).sum()
    }

    fn buffers(&self) -> [&Buffer; 5] {
        [&self.succeeded, &self.degraded, &self.cancelled, &self.failed, &self.slowest]
    }
}

impl Buffer {
    fn push(&mut self, sized: SizedReport) {
        if self.reports.len() == MAX_REPORTS_PER_BUFFER {
            self.remove(0);
        }
        self.bytes += sized.bytes;
        self.reports.push_back(sized);
    }

    fn remove(&mut self, index: usize) -> bool {
        let Some(removed) = self.reports.remove(index) else { return false };
        self.bytes -= removed.bytes;
        true
    }
}
