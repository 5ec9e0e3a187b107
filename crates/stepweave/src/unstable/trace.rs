//! For the crates that accept requests, store runs and export spans.
//!
//! A server or a store needs a run's ids before the run begins. It reads the caller's with [`trace_id_of`] and
//! [`is_request_id`], and makes its own with [`new_run_id`] and [`new_trace_id`]. A program that exports spans calls
//! [`set_span_exporter`] once, at startup. A server then opens a span for each request while [`is_exporting`], and
//! puts it in the caller's trace with [`join_remote_trace`].

pub use crate::context::{SpanExporter, is_exporting, is_request_id, join_remote_trace, set_span_exporter};
pub use crate::ids::{new_run_id, new_trace_id};
pub use crate::run::trace_id_of;
