//! The names of workflows and task queues.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};
use stepweave::RunId;

/// The first half of a run's id names its workflow. For a run with a key, that half follows from the key.
pub fn workflow_id(task_queue: &str, run: RunId) -> String {
    format!("{task_queue}/{}", &run.to_string()[..16])
}

pub fn record_id(task_queue: &str, name: &str) -> String {
    format!("{task_queue}/record/{}", tag(name))
}

/// The task queue in which a flow's runs wait until a process has a free slot for them.
pub fn turn_queue(task_queue: &str, flow: &str) -> String {
    format!("{task_queue}/{}", tag(flow))
}

/// The task queue of [suspects](super::Suspect). No flow's [tag] has a parenthesis.
pub fn suspect_queue(task_queue: &str) -> String {
    format!("{task_queue}/(suspects)")
}

/// A flow's name, in a form that is short and can stand in a query.
pub fn tag(flow: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let tag = utf8_percent_encode(flow, ESCAPED).to_string();
    if (1..=100).contains(&tag.len()) { tag } else { format!("~{}", hex(&Sha256::digest(flow))) }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
