//! The gauges of a store, whichever backend works them out.

use std::time::Duration;

use crate::status::RunStatus;

const STORED_RUNS: &str = "stepweave_stored_runs";
const TIMER_LATENESS: &str = "stepweave_timer_lateness_seconds";

pub(crate) fn describe() {
    metrics::describe_gauge!(STORED_RUNS, "Runs in the store that are queued, running, waiting or stuck.");
    metrics::describe_gauge!(TIMER_LATENESS, "How long the most overdue waiting run has been due.");
}

/// Publishes how many runs of a flow have one of the [resumable statuses](crate::status::RESUMABLE_STATUSES).
pub fn set_stored_runs(flow: &str, status: RunStatus, runs: usize) {
    metrics::gauge!(STORED_RUNS, "flow" => flow.to_owned(), "status" => status.as_str()).set(runs as f64);
}

/// Publishes how long the most overdue waiting run of a flow has been due, which is zero if none is due. A run is due
/// once its timer, its signal or its cancellation has come.
pub fn set_timer_lateness(flow: &str, lateness: Duration) {
    metrics::gauge!(TIMER_LATENESS, "flow" => flow.to_owned()).set(lateness.as_secs_f64());
}
