//! The search attributes by which runs are found.
//!
//! A key or a request id is indexed by its hash, so that it never stands in a query and has a fixed length.

use sha2::{Digest, Sha256};
use temporalio_common::protos::temporal::api::enums::v1::IndexedValueType;
use temporalio_common::search_attributes::Timestamp;

use super::{WorkflowInput, hex, time_of};

pub const FLOW_ATTRIBUTE: &str = "StepweaveFlow";
pub const STATUS_ATTRIBUTE: &str = "StepweaveStatus";
/// A run that has no key has [`NO_KEY`] here. So only the runs that version 1 began lack the attribute.
pub const KEY_ATTRIBUTE: &str = "StepweaveKey";
pub const REQUEST_ATTRIBUTE: &str = "StepweaveRequestId";
/// Set once a run has continued as new, and its workflow's start is no longer its own. It is in microseconds since 1970,
/// because Temporal on SQLite rounds a `Datetime` to milliseconds.
pub const SUBMITTED_ATTRIBUTE: &str = "StepweaveSubmittedAt";
/// When a waiting run wakes. It is left as it is when the run stops waiting.
pub const WAKE_ATTRIBUTE: &str = "StepweaveWakesAt";

pub const ATTRIBUTES: [(&str, IndexedValueType); 6] = [
    (FLOW_ATTRIBUTE, IndexedValueType::Keyword),
    (STATUS_ATTRIBUTE, IndexedValueType::Keyword),
    (KEY_ATTRIBUTE, IndexedValueType::Keyword),
    (REQUEST_ATTRIBUTE, IndexedValueType::Keyword),
    (SUBMITTED_ATTRIBUTE, IndexedValueType::Int),
    (WAKE_ATTRIBUTE, IndexedValueType::Datetime),
];

/// The start of the year 2200, in microseconds. Temporal cannot hold much later times.
pub const LATEST_TIME: u64 = 7_258_118_400_000_000;
const NO_KEY: &str = "none";

/// The attributes by which a run is found by its key and by its request id.
pub fn lookup_attributes(input: &WorkflowInput) -> [(&'static str, String); 2] {
    [
        (KEY_ATTRIBUTE, input.key.as_deref().map_or_else(|| NO_KEY.into(), lookup_hash)),
        (REQUEST_ATTRIBUTE, lookup_hash(&input.spec.trace.sent_request_id())),
    ]
}

pub fn lookup_hash(text: &str) -> String {
    hex(&Sha256::digest(text)[..16])
}

/// A time as an attribute or a query has it.
pub fn timestamp(micros: u64) -> Timestamp {
    time_of(micros.min(LATEST_TIME)).into()
}
