//! Keeps the reports that a page has linked to. A busy flow replaces its recent reports within milliseconds, long before
//! anyone can follow such a link.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use stepweave::{Report, RunId, Status};
use tokio::time::Instant;

use super::sized_report::SizedReport;

const KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct ShownRuns {
    /// Beyond this, the reports that were shown longest ago go first.
    max_bytes: usize,
    /// Each report with when it was last shown, under a number that rises with that time.
    in_order: BTreeMap<u64, (Instant, SizedReport)>,
    numbers: HashMap<RunId, u64>,
    next_number: u64,
    bytes: usize,
}

impl ShownRuns {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, ..Self::default() }
    }

    pub fn keep(&mut self, reports: &[Arc<Report>]) {
        // A stuck run is in the store, and this copy of its report would outlast a retry.
        for report in reports.iter().filter(|report| report.status != Status::Stuck) {
            let sized =
                self.remove(report.run_id).unwrap_or_else(|| SizedReport::sharing(Arc::clone(report)));
            self.bytes += sized.bytes;
            self.numbers.insert(report.run_id, self.next_number);
            self.in_order.insert(self.next_number, (Instant::now(), sized));
            self.next_number += 1;
        }
        self.drop_expired();
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Report>> {
        self.in_order.values().map(|(_, sized)| &sized.report)
    }

    pub fn drop_expired(&mut self) {
        while let Some((shown_at, oldest)) = self.in_order.values().next()
            && (self.bytes > self.max_bytes || shown_at.elapsed() >= KEPT_FOR)
        {
            self.remove(oldest.report.run_id);
        }
    }

    fn remove(&mut self, id: RunId) -> Option<SizedReport> {
        let (_, sized) = self.in_order.remove(&self.numbers.remove(&id)?)?;
        self.bytes -= sized.bytes;
        Some(sized)
    }
}
