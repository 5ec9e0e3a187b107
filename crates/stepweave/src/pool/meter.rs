//! The metrics of a pool.

use metrics::{Counter, Gauge};

use super::PoolStats;
use crate::meters::PerRecorder;

pub(super) struct PoolMeter {
    name: String,
    handles: PerRecorder<PoolHandles>,
}

pub(super) struct PoolHandles {
    active: Gauge,
    queued: Gauge,
    overrunning: Gauge,
    rejected: Counter,
}

impl PoolMeter {
    pub fn new(name: &str) -> Self {
        let meter = Self { name: name.to_owned(), handles: PerRecorder::new() };
        meter.record(PoolStats::default(), PoolStats::default());
        meter
    }

    #[inline]
    pub fn record(&self, before: PoolStats, after: PoolStats) {
        if let Some(handles) = self.handles(|| before) {
            handles.shift(before, after);
        }
    }

    /// The handles for the current recorder, if there is one. A new recorder's gauges begin at `stats`.
    #[inline(always)]
    pub fn handles(&self, stats: impl Fn() -> PoolStats) -> Option<&PoolHandles> {
        self.handles.get(|| {
            let labels = [("pool", self.name.clone())];
            let handles = PoolHandles {
                active: metrics::gauge!("stepweave_pool_active", &labels),
                queued: metrics::gauge!("stepweave_pool_queued", &labels),
                overrunning: metrics::gauge!("stepweave_pool_overrunning", &labels),
                rejected: metrics::counter!("stepweave_pool_rejected_total", &labels),
            };
            handles.shift(PoolStats::default(), stats());
            handles
        })
    }
}

impl PoolHandles {
    /// Records the change between two states. Gauges are moved and not set, so that a pool and its replacement of the
    /// same name add up.
    #[inline(always)]
    pub fn shift(&self, before: PoolStats, after: PoolStats) {
        let shift = |gauge: &Gauge, before: usize, after: usize| {
            if before != after {
                gauge.increment(after as f64 - before as f64);
            }
        };
        shift(&self.active, before.active, after.active);
        shift(&self.queued, before.queued, after.queued);
        shift(&self.overrunning, before.overrunning, after.overrunning);
        if after.rejected != before.rejected {
            self.rejected.increment(after.rejected - before.rejected);
        }
    }
}
