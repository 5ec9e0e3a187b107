//! The gauge of runs that a store holds, whichever backend counts them.

use crate::status::RunStatus;

const NAME: &str = "stepweave_stored_runs";

pub(crate) fn describe() {
    metrics::describe_gauge!(NAME, "Runs in the store that are queued, running, waiting or stuck.");
}

/// Publishes how many runs of a flow have one of the [resumable statuses](crate::status::RESUMABLE_STATUSES).
pub fn set_stored_runs(flow: &str, status: RunStatus, runs: usize) {
    metrics::gauge!(NAME, "flow" => flow.to_owned(), "status" => status.as_str()).set(runs as f64);
}
