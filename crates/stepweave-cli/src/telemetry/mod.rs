//! Sends the engine's logs, trace spans and metrics to where the user wants them.

mod export;
mod logs;
pub mod metrics;
#[cfg(feature = "otlp")]
mod otlp;

use std::time::Duration;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use self::export::ExportError;
use crate::stderr;

/// How long a slow reader of the log may hold up an orderly exit.
const TIME_TO_FLUSH_LOG: Duration = Duration::from_secs(5);

type BoxedLayer = Box<dyn Layer<Registry> + Send + Sync>;

#[derive(PartialEq)]
pub enum TraceExport {
    IfConfigured,
    Never,
}

/// Starts logging the events in `logged`, unless `RUST_LOG` chooses others. Call it once, outside any runtime.
pub fn start(logged: Targets, export: TraceExport) {
    let mut layers = vec![logs::layer(logged)];
    if export == TraceExport::IfConfigured {
        match export_layer() {
            Ok(Some(layer)) => layers.push(layer),
            Ok(None) => {}
            // Telemetry that is set up wrongly must not keep the work from being done.
            Err(error) => stderr::warn(format_args!("traces are not exported: {error}")),
        }
    }
    tracing_subscriber::registry().with(layers).init();
}

#[cfg(feature = "otlp")]
fn export_layer() -> Result<Option<BoxedLayer>, ExportError> {
    if export::is_requested()? { Ok(Some(otlp::layer()?)) } else { Ok(None) }
}

#[cfg(not(feature = "otlp"))]
fn export_layer() -> Result<Option<BoxedLayer>, ExportError> {
    if export::is_requested()? { Err(ExportError::NotBuiltIn) } else { Ok(None) }
}

/// Sends the spans and writes the log lines that are left, each within `limit` if there is one.
pub fn finish(limit: Option<Duration>) {
    #[cfg(feature = "otlp")]
    otlp::finish(limit);
    stderr::flush(limit.unwrap_or(TIME_TO_FLUSH_LOG));
}
