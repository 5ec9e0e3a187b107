//! Records metrics, and serves them in the form that Prometheus scrapes.

use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use stepweave::MemoryBudget;
use stepweave::unstable::memory::record_metrics;
use tokio::net::TcpListener;

use crate::exit::CommandError;
use crate::stderr;

/// The histograms' bounds, in seconds. They reach from a step that only works out a value to a long sync.
const BUCKETS: [f64; 17] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Installs the process's recorder.
pub fn install() -> Result<PrometheusHandle, BuildError> {
    let handle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    let upkeep_handle = handle.clone();
    // Samples pile up until they are counted into their buckets, which is otherwise done only by a scrape.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            upkeep_handle.run_upkeep();
        }
    });
    Ok(handle)
}

/// Installs the recorder, and serves `/metrics` for as long as the runtime lasts.
pub async fn serve(address: &str, memory: &MemoryBudget) -> Result<(), CommandError> {
    let refusal = |error: &dyn std::error::Error| {
        CommandError::refused(format!("cannot serve metrics at {address}: {error}"))
    };
    let listener = TcpListener::bind(address).await.map_err(|error| refusal(&error))?;
    let handle = install().map_err(|error| refusal(&error))?;
    let memory = memory.clone();
    let render = async move || {
        record_metrics(&memory);
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], handle.render())
    };
    let router = Router::new().route("/metrics", get(render));
    if address.ends_with(":0") {
        let chosen = listener.local_addr().map_err(|error| refusal(&error))?;
        stderr::info(format_args!("Metrics are at http://{chosen}/metrics\n"));
    }
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}
