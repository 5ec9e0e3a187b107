//! The dashboard shows what the flows have been doing lately. This module records that, in bounded memory.

mod durations;
mod queues;
mod recent;
mod shown;
mod sized_report;
mod stats;
mod window;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use stepweave::{Report, RunId};
use tokio::time::Instant;

use self::queues::QueueHistory;
pub use self::queues::{MAX_SAMPLES, Queue, SAMPLE_INTERVAL, Trend, backlog};
use self::recent::RecentRuns;
use self::shown::ShownRuns;
use self::sized_report::SizedReport;
pub use self::stats::{FlowStats, StepStats};
use self::window::Window;

/// All reports together take at most the memory budget divided by this, within these bounds. They are beside the budget.
const BUDGET_DIVISOR: usize = 16;
const MIN_BYTES: usize = 2 << 20;
const MAX_BYTES: usize = 32 << 20;
/// The recent reports have room for this many of the largest size that is kept whole.
const LARGEST_REPORTS: usize = 4;

pub struct Activity {
    /// The limit on the recent reports of all flows together. The shown ones have as much again.
    max_recent_bytes: usize,
    flows: Mutex<BTreeMap<String, Arc<Mutex<FlowActivity>>>>,
    /// The sum of each flow's [`RecentRuns::bytes`].
    recent_bytes: AtomicUsize,
    shown: Mutex<ShownRuns>,
    pub queues: QueueHistory,
}

#[derive(Default)]
struct FlowActivity {
    window: Window,
    recent: RecentRuns,
}

impl Activity {
    /// `memory_limit` is that of the server's memory budget.
    pub fn new(memory_limit: usize) -> Self {
        let max_recent_bytes = (memory_limit / BUDGET_DIVISOR).clamp(MIN_BYTES, MAX_BYTES) / 2;
        Self {
            max_recent_bytes,
            flows: Mutex::default(),
            recent_bytes: AtomicUsize::new(0),
            // That holds all the recent reports, and so all that any one page shows.
            shown: Mutex::new(ShownRuns::new(max_recent_bytes)),
            queues: QueueHistory::default(),
        }
    }

    pub fn record(&self, report: &Arc<Report>) {
        let sized = SizedReport::new(report, self.max_recent_bytes / LARGEST_REPORTS);
        let now = Instant::now();
        self.with_flow(&report.flow, |flow| {
            flow.window.add(report, now);
            flow.recent.add(sized, now);
        });
        if self.recent_bytes.load(Relaxed) > self.max_recent_bytes {
            self.make_room();
        }
    }

    /// Drops reports of the flows that hold the most. It frees more than it must, so that it is seldom needed.
    fn make_room(&self) {
        let flows = self.flows(None);
        while self.recent_bytes.load(Relaxed) > self.max_recent_bytes / 8 * 7 {
            let Some(largest) = flows.iter().max_by_key(|flow| locked(flow).recent.bytes()) else { return };
            if !self.change(largest, |flow| flow.recent.drop_one()) {
                return;
            }
        }
    }

    /// Drops the report of a run that is no longer stuck, unless a later report of the run has replaced it.
    pub fn forget_stuck(&self, stuck: &Arc<Report>) {
        self.with_flow(&stuck.flow, |flow| {
            if flow.recent.all().any(|report| Arc::ptr_eq(report, stuck)) {
                flow.recent.forget_stuck(stuck.run_id);
            }
        });
    }

    /// Counts a request that was refused before its run began.
    pub fn record_rejection(&self, flow: &str) {
        self.with_flow(flow, |flow| flow.window.add_rejection());
    }

    pub fn stats(&self, flow: &str) -> FlowStats {
        self.with_flow(flow, |flow| flow.window.sum())
    }

    /// The recent reports of one flow or of all flows, the last to end first.
    pub fn recent(&self, only: Option<&str>) -> Vec<Arc<Report>> {
        let mut reports = Vec::new();
        for flow in self.flows(only) {
            reports.extend(locked(&flow).recent.all().cloned());
        }
        newest_first(reports)
    }

    /// Keeps these reports for a while, however many runs follow. Call it for the runs that a page links to.
    pub fn keep_shown(&self, reports: &[Arc<Report>]) {
        locked(&self.shown).keep(reports);
    }

    /// The recent and the lately shown reports that match, the last to end first.
    pub fn matching(&self, is_match: impl Fn(&Report) -> bool) -> Vec<Arc<Report>> {
        let mut reports =
            Vec::from_iter(locked(&self.shown).all().filter(|report| is_match(report)).cloned());
        for flow in self.flows(None) {
            reports.extend(locked(&flow).recent.all().filter(|report| is_match(report)).cloned());
        }
        newest_first(reports)
    }

    pub fn find(&self, id: RunId) -> Option<Arc<Report>> {
        self.matching(|report| report.run_id == id).pop()
    }

    /// Frees the shown reports whose time is up.
    pub fn drop_expired(&self) {
        locked(&self.shown).drop_expired();
    }

    fn flows(&self, only: Option<&str>) -> Vec<Arc<Mutex<FlowActivity>>> {
        let flows = locked(&self.flows);
        let wanted = flows.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
        wanted.map(|(_, flow)| Arc::clone(flow)).collect()
    }

    fn with_flow<T>(&self, name: &str, work: impl FnOnce(&mut FlowActivity) -> T) -> T {
        let known = locked(&self.flows).get(name).cloned();
        let flow =
            known.unwrap_or_else(|| Arc::clone(locked(&self.flows).entry(name.to_owned()).or_default()));
        self.change(&flow, work)
    }

    /// Every change of a flow goes through here, which keeps `recent_bytes` right.
    fn change<T>(&self, flow: &Mutex<FlowActivity>, work: impl FnOnce(&mut FlowActivity) -> T) -> T {
        let mut flow = locked(flow);
        let before = flow.recent.bytes();
        let result = work(&mut flow);
        let after = flow.recent.bytes();
        if after > before {
            self.recent_bytes.fetch_add(after - before, Relaxed);
        } else if after < before {
            self.recent_bytes.fetch_sub(before - after, Relaxed);
        }
        result
    }
}

/// Sorts reports, and leaves only the last of each run.
fn newest_first(mut reports: Vec<Arc<Report>>) -> Vec<Arc<Report>> {
    reports.sort_by_key(|report| Reverse(report.started_at + report.elapsed));
    let mut seen = HashSet::new();
    reports.retain(|report| seen.insert(report.run_id));
    reports
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests;
