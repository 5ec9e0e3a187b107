//! Ties a stored run to the request that it serves, so that the run keeps its trace across restarts.

use serde::{Deserialize, Serialize};
use stepweave::unstable::trace::{is_request_id, trace_id_of};
use stepweave::{RunOptions, TraceId};

/// The trace and the request id of a run. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct TraceContext {
    pub(crate) trace_id: TraceId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) request_id: Option<String>,
}

impl TraceContext {
    /// Joins the trace of `traceparent`. If that is missing or invalid, the run starts the trace `new_trace_id`.
    pub(crate) fn new(
        traceparent: Option<String>,
        request_id: Option<String>,
        new_trace_id: TraceId,
    ) -> Self {
        let request_id = request_id.filter(|id| is_request_id(id));
        let joined =
            traceparent.as_deref().and_then(|header| trace_id_of(&RunOptions::new().traceparent(header)));
        match joined {
            Some(trace_id) => Self { trace_id, traceparent, request_id },
            None => Self { trace_id: new_trace_id, traceparent: None, request_id },
        }
    }

    /// The request id that the caller gave.
    pub fn request_id(&self) -> Option<&str> {
        self.request_id.as_deref()
    }

    /// The request id that the run's calls send, and by which it is found: the caller's, or else the trace id.
    pub fn sent_request_id(&self) -> String {
        self.request_id.clone().unwrap_or_else(|| self.trace_id.to_string())
    }

    /// Options that put a run into this trace.
    pub fn options(&self) -> RunOptions {
        let mut options = RunOptions::new().trace_id(self.trace_id);
        if let Some(traceparent) = &self.traceparent {
            options = options.traceparent(traceparent);
        }
        if let Some(request_id) = &self.request_id {
            options = options.request_id(request_id);
        }
        options
    }
}
