//! What the engine tells `tracing` and `metrics`.

mod gauges;
pub(crate) mod logs;
mod meters;
mod recorder;
pub(crate) mod spans;
mod trace_context;

use tracing::Level;
use tracing::level_filters::LevelFilter;

pub(crate) use self::gauges::{BreakerMeter, PoolMeter};
pub(crate) use self::meters::{FlowMeters, StepMeters};
pub(crate) use self::recorder::PerRecorder;
pub(crate) use self::trace_context::{RequestId, TraceParent, join_trace, outgoing_traceparent};
pub use self::trace_context::{SpanExporter, is_request_id, set_span_exporter};

/// Whether anybody may want spans, or events for work that went well.
#[inline]
pub(crate) fn is_subscribed() -> bool {
    LevelFilter::current() >= Level::INFO
}
