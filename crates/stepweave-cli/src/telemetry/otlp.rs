//! Exports spans to an OpenTelemetry collector.

use std::cell::Cell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanId, TraceContextExt, TraceId, TracerProvider};
use opentelemetry_otlp::{ExporterBuildError, Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, IdGenerator, RandomIdGenerator, SdkTracerProvider, SpanData,
    SpanExporter,
};
use reqwest::Url;
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;

use super::BoxedLayer;
use super::export::otlp_setting;
use crate::{env, stderr};

/// The standard's 10 s would be a long wait at the end of every command while a collector is down.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
/// A wide fan-out ends its spans all at once, and would overflow the standard's 2,048.
const DEFAULT_QUEUE_SIZE: usize = 16_384;

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "the OTLP protocol `{0}` is not supported. Set OTEL_EXPORTER_OTLP_PROTOCOL to `http/protobuf` or \
         `http/json`, and use the collector's HTTP port, usually 4318"
    )]
    UnsupportedProtocol(String),
    #[error("the OTLP endpoint is not a URL such as http://localhost:4318")]
    InvalidEndpoint,
    #[error("cannot set up a client: {0}")]
    Client(#[from] reqwest::Error),
    #[error(transparent)]
    Exporter(#[from] ExporterBuildError),
}

/// Builds the layer that exports spans. The SDK itself reads the settings for headers, compression, sampling and
/// batch sizes.
pub fn layer() -> Result<BoxedLayer, SetupError> {
    let mut batches = BatchConfigBuilder::default();
    if env::setting("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
        batches = batches.with_max_queue_size(DEFAULT_QUEUE_SIZE);
    }
    let processor =
        BatchSpanProcessor::builder(WarningExporter::new()?).with_batch_config(batches.build()).build();
    let provider = SdkTracerProvider::builder()
        .with_id_generator(PresetIdGenerator)
        .with_span_processor(processor)
        .with_resource(resource())
        .build();
    let layer = tracing_opentelemetry::layer()
        .with_tracer(PROVIDER.get_or_init(|| provider).tracer("stepweave"))
        .with_location(false)
        .with_target(false)
        .with_tracked_inactivity(false);
    stepweave::unstable::trace::set_span_exporter(&ExportedIds);
    Ok(layer.with_filter(Targets::new().with_target("stepweave::span", Level::INFO)).boxed())
}

/// Sends the spans that are still queued. It waits for at most `limit`, or else the exporter's own timeout.
pub fn finish(limit: Option<Duration>) {
    let Some(provider) = PROVIDER.get() else { return };
    if provider.shutdown_with_timeout(limit.unwrap_or_else(timeout)).is_err() {
        warn_once("the collector did not take them in time");
    }
}

fn is_failing() -> MutexGuard<'static, bool> {
    static IS_FAILING: Mutex<bool> = Mutex::new(false);
    IS_FAILING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Warns once for each outage. It holds the lock while it writes, so that the process cannot exit in the middle of a
/// warning from the exporter's thread.
fn warn_once(reason: &str) {
    let mut is_failing = is_failing();
    if !*is_failing {
        *is_failing = true;
        stderr::warn(format_args!("some spans were not exported: {reason}"));
    }
}

fn timeout() -> Duration {
    let millis = otlp_setting("TIMEOUT").and_then(|millis| millis.parse::<u32>().ok());
    millis.map_or(DEFAULT_TIMEOUT, |millis| Duration::from_millis(millis.into()))
}

fn resource() -> Resource {
    let detected = Resource::builder().build();
    let is_named = |name: opentelemetry::Value| !name.as_str().starts_with("unknown_service");
    if detected.get(&"service.name".into()).is_some_and(is_named) {
        return detected;
    }
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    Resource::builder().with_service_name("stepweave").with_attribute(version).build()
}

/// Wraps the OTLP exporter, to print a warning when an export fails.
#[derive(Debug)]
struct WarningExporter {
    exporter: opentelemetry_otlp::SpanExporter,
    /// Warnings name only the collector's origin, since the rest of its URL may be secret.
    origin: String,
}

impl WarningExporter {
    fn new() -> Result<Self, SetupError> {
        let protocol = match otlp_setting("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some(other) => return Err(SetupError::UnsupportedProtocol(other.into())),
        };
        let endpoint = otlp_setting("ENDPOINT").unwrap_or_else(|| "http://localhost:4318".into());
        let url = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.filter(|_| endpoint.parse::<axum::http::Uri>().is_ok());
        let url = url.ok_or(SetupError::InvalidEndpoint)?;
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(protocol)
            .with_timeout(timeout())
            .with_http_client(client(&url)?)
            .build()?;
        Ok(Self { exporter, origin: url.origin().ascii_serialization() })
    }
}

/// Like the client of HTTP steps, this one follows no redirects, uses no proxy for loopback, and needs no certificates
/// unless it uses TLS.
fn client(url: &Url) -> reqwest::Result<reqwest::blocking::Client> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let mut builder =
        reqwest::blocking::Client::builder().timeout(timeout()).redirect(reqwest::redirect::Policy::none());
    if is_loopback {
        builder = builder.no_proxy();
    }
    if url.scheme() != "https" {
        builder = builder.tls_certs_only([]);
    }
    builder.build()
}

impl SpanExporter for WarningExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.exporter.export(batch).await;
        match &result {
            Ok(()) => *is_failing() = false,
            Err(OTelSdkError::InternalFailure(reason)) => warn_once(&format!("{}: {reason}", self.origin)),
            Err(error) => warn_once(&format!("{}: {error}", self.origin)),
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

thread_local! {
    /// The id of the trace that this thread is about to begin, if that is not to be random.
    static PRESET_TRACE_ID: Cell<Option<TraceId>> = const { Cell::new(None) };
}

/// A stored run has its trace id before it has a span, and the SDK takes a root span's id only from its generator.
#[derive(Debug)]
struct PresetIdGenerator;

impl IdGenerator for PresetIdGenerator {
    fn new_trace_id(&self) -> TraceId {
        PRESET_TRACE_ID.get().unwrap_or_else(|| RandomIdGenerator::default().new_trace_id())
    }

    fn new_span_id(&self) -> SpanId {
        RandomIdGenerator::default().new_span_id()
    }
}

/// Lets the engine set and read the ids of exported spans, so that it passes the same ids on to backends.
struct ExportedIds;

impl stepweave::unstable::trace::SpanExporter for ExportedIds {
    fn set_parent(&self, span: &Span, traceparent: &str) {
        let headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
        // It fails only for a span that is not exported.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
    }

    fn begin_trace(&self, span: &Span, trace_id: stepweave::TraceId) {
        let _ = span.set_parent(opentelemetry::Context::new());
        PRESET_TRACE_ID.set(TraceId::from_hex(&trace_id.to_string()).ok());
        // Asking for its context starts the span, on this thread.
        span.context();
        PRESET_TRACE_ID.set(None);
    }

    /// A span that is not sampled has a `traceparent` too, so that backends leave out the same traces.
    fn traceparent(&self, span: &Span) -> Option<String> {
        let ids = span.context().span().span_context().clone();
        ids.is_valid().then(|| format!("00-{}-{}-{:02x}", ids.trace_id(), ids.span_id(), ids.trace_flags()))
    }
}
