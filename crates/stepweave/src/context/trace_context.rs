//! W3C Trace Context and the request id: what comes in with a request, and goes out with each call.

use std::fmt;
use std::sync::OnceLock;

use tracing::Span;

use super::{Context, RunInfo};
use crate::ids::{TraceId, ascii, hexadecimal};

const LONGEST_REQUEST_ID: usize = 200;
const SAMPLED: u8 = 1;

/// A parsed `traceparent` header. The caller's is stored among the run's values, so tasks and inner runs inherit it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TraceParent {
    pub trace_id: TraceId,
    span_id: u64,
    flags: u8,
}

impl TraceParent {
    pub fn parse(header: &str) -> Option<Self> {
        let mut fields = header.trim_matches([' ', '\t']).split('-');
        let mut digits = |count: usize| {
            let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            fields.next().filter(|field| field.len() == count && field.bytes().all(is_digit))
        };
        let (version, trace_id, span_id, flags) = (digits(2)?, digits(32)?, digits(16)?, digits(2)?);
        // A later version may add fields.
        if version == "ff" || (version == "00" && fields.next().is_some()) {
            return None;
        }
        Some(Self {
            trace_id: TraceId::parse(trace_id)?,
            span_id: u64::from_str_radix(span_id, 16).ok().filter(|&id| id != 0)?,
            flags: u8::from_str_radix(flags, 16).ok()? & 0b11,
        })
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut header = [b'-'; 55];
        header[..2].copy_from_slice(b"00");
        header[3..35].copy_from_slice(&self.trace_id.digits());
        header[36..52].copy_from_slice(&hexadecimal::<16>(self.span_id.into()));
        header[53..].copy_from_slice(&hexadecimal::<2>(self.flags.into()));
        f.write_str(ascii(&header))
    }
}

pub(crate) struct RequestId(pub String);

/// Whether [`RunOptions::request_id`](crate::RunOptions::request_id) would accept this text.
pub fn is_request_id(text: &str) -> bool {
    let text = text.trim();
    (1..=LONGEST_REQUEST_ID).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

impl RequestId {
    pub fn parse(text: &str) -> Option<Self> {
        is_request_id(text).then(|| Self(text.trim().to_owned()))
    }
}

/// Connects `tracing` spans with the ids under which they are exported, as the text of a `traceparent` header.
pub trait SpanExporter: Send + Sync {
    /// Makes `span`, which has not been entered yet, the child of a span in another process.
    fn set_parent(&self, span: &Span, traceparent: &str);

    /// Makes `span`, which has not been entered yet, the root of a trace whose id is settled already.
    fn begin_trace(&self, span: &Span, trace_id: TraceId);

    /// Returns the header that identifies `span`, if it is being exported.
    fn traceparent(&self, span: &Span) -> Option<String>;
}

static EXPORTER: OnceLock<&'static dyn SpanExporter> = OnceLock::new();

/// Makes the trace ids of runs, and the headers that they send, agree with the exported spans. Only the first call has
/// any effect.
pub fn set_span_exporter(exporter: &'static dyn SpanExporter) {
    EXPORTER.get_or_init(|| exporter);
}

fn exported(span: &Span) -> Option<TraceParent> {
    TraceParent::parse(&EXPORTER.get()?.traceparent(span)?)
}

/// Whether the process exports spans.
pub fn is_exporting() -> bool {
    EXPORTER.get().is_some()
}

/// Makes a new span the child of the caller's, if `traceparent` is valid. Returns the header that names the new span.
pub fn join_remote_trace(span: &Span, traceparent: Option<&str>) -> Option<String> {
    let exporter = EXPORTER.get()?;
    if let Some(parent) = traceparent.and_then(TraceParent::parse) {
        exporter.set_parent(span, &parent.to_string());
    }
    exporter.traceparent(span)
}

/// Puts a run's span in the run's trace. If the run has no trace id yet, the run takes its span's instead.
///
/// The span never gets a parent that nobody exported, since a sampler would take that parent's choice for its own.
pub(crate) fn join_trace(run: &RunInfo, span: &Span) {
    let Some(exporter) = EXPORTER.get() else { return };
    if !run.has_trace_id() {
        if let Some(own) = exported(span) {
            run.adopt_trace_id(own.trace_id);
        }
        return;
    }
    let trace_id = run.ids().1;
    // A run that a step starts is the child of that step's span already.
    if exported(&Span::current()).is_some_and(|current| current.trace_id == trace_id) {
        return;
    }
    match callers_parent(run) {
        Some(parent) => exporter.set_parent(span, &parent.to_string()),
        None => exporter.begin_trace(span, trace_id),
    }
}

fn callers_parent(run: &RunInfo) -> Option<TraceParent> {
    run.value::<TraceParent>().filter(|callers| callers.trace_id == run.ids().1).copied()
}

pub(crate) fn outgoing_traceparent(cx: &Context) -> TraceParent {
    let current = EXPORTER.get().and_then(|_| exported(&Span::current()));
    current.filter(|current| current.trace_id == cx.trace_id()).unwrap_or_else(|| parent_to_forward(&cx.run))
}

/// The header to send when our own spans are not exported. Naming a span that no backend receives would cut the trace
/// in two, so this forwards the caller's header if there is one.
fn parent_to_forward(run: &RunInfo) -> TraceParent {
    callers_parent(run).unwrap_or_else(|| TraceParent {
        trace_id: run.ids().1,
        span_id: rand::random::<u64>().max(1),
        flags: SAMPLED,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";

    #[test]
    fn a_header_is_passed_on_as_it_came_and_a_later_version_as_version_0() {
        for header in [HEADER.to_owned(), format!(" {HEADER}\t"), format!("cc{}-more", &HEADER[2..])] {
            assert_eq!(TraceParent::parse(&header).unwrap().to_string(), HEADER);
        }
    }

    #[test]
    fn a_malformed_header_is_not_read() {
        let malformed = [
            String::new(),
            HEADER.to_uppercase(),
            format!("{HEADER}-more"),
            format!("ff{}", &HEADER[2..]),
            HEADER.replace("4bf92f3577b34da6a3ce929d0e0e4736", &"0".repeat(32)),
            HEADER.replace("00f067aa0ba902b7", &"0".repeat(16)),
            HEADER.replace("00f0", "+0f0"),
            HEADER.replace("00f0", "é00"),
            HEADER[..54].to_owned(),
        ];
        for header in malformed {
            assert_eq!(TraceParent::parse(&header), None, "{header}");
        }
    }
}
