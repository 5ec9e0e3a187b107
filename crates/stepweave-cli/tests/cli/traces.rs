use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::post;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::Value;

use crate::daemon::{Daemon, ask, client};
use crate::run::DOUBLE;
use crate::support::*;

const CALLER: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const ORDER: &str = "
name: order
steps:
  lock: {post: '${env.URL}/lock', undo: {delete: '${env.URL}/unlock'}}
  create: {get: '${env.URL}/down', after: lock, retry: {attempts: 2, backoff: 1ms}}
";

/// Keeps what it is sent.
pub struct Collector {
    pub url: String,
    requests: Arc<Mutex<Vec<(HeaderMap, Bytes)>>>,
}

impl Collector {
    pub async fn start() -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&requests);
        let keep = async move |headers: HeaderMap, body: Bytes| kept.lock().unwrap().push((headers, body));
        Self { url: serve(Router::new().route("/v1/traces", post(keep))).await, requests }
    }

    pub fn text(&self) -> String {
        self.requests.lock().unwrap().iter().map(|(_, body)| String::from_utf8_lossy(body)).collect()
    }

    fn spans(&self) -> Vec<Span> {
        let requests = self.requests.lock().unwrap();
        let decoded = requests.iter().map(|(_, body)| ExportTraceServiceRequest::decode(&body[..]).unwrap());
        let scopes = decoded.flat_map(|request| request.resource_spans).flat_map(|spans| spans.scope_spans);
        scopes.flat_map(|scope| scope.spans).collect()
    }

    /// The names from the top of the trace down to this span.
    fn path_to(&self, id: &str) -> String {
        let Some(span) = self.spans().into_iter().find(|span| hex(&span.span_id) == id) else {
            return id.into();
        };
        format!("{}/{}", self.path_to(&hex(&span.parent_span_id)), span.name)
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A workdir with `ORDER`, and the `traceparent` of each call that its backend gets.
async fn shop(collector: &Collector) -> (Workdir, Arc<Mutex<Vec<String>>>) {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&calls);
    let url = serve(Router::new().fallback(async move |uri: Uri, headers: HeaderMap| {
        kept.lock().unwrap().push(headers["traceparent"].to_str().unwrap().to_owned());
        if uri == "/down" { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
    }))
    .await;
    let workdir = Workdir::with(&[("order.yaml", ORDER)]).env("URL", &url);
    (
        workdir.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).env("OTEL_EXPORTER_OTLP_TIMEOUT", "60000"),
        calls,
    )
}

#[tokio::test]
async fn the_report_the_logs_the_spans_and_the_backend_agree() {
    let (header, other) = (format!("traceparent: {CALLER}"), CALLER.replace("4bf9", "1111"));
    for (variable, more, top) in
        [("", &[][..], ""), (CALLER, &[], &CALLER[36..52]), (&other, &["-H", &header], &CALLER[36..52])]
    {
        let collector = Collector::start().await;
        let (workdir, calls) = shop(&collector).await;
        let workdir =
            workdir.env("TRACEPARENT", variable).env("RUST_LOG", "info").env("STEPWEAVE_LOG_FORMAT", "json");
        let ended = workdir.run(&[&["run", "order.yaml", "--report", "report.json"], more].concat()).await;
        assert_eq!(ended.code, 1, "{ended:?}");

        let report: Value = serde_json::from_str(&workdir.read("report.json")).unwrap();
        let (trace_id, spans, calls) =
            (report["trace_id"].as_str().unwrap(), collector.spans(), calls.lock().unwrap());
        assert_eq!(trace_id == &CALLER[3..35], !top.is_empty());
        assert!(json_lines(&ended.err).iter().all(|line| line["trace_id"] == trace_id), "{ended:?}");
        assert!(spans.iter().all(|span| hex(&span.trace_id) == trace_id));
        assert!(calls.iter().all(|call| &call[3..35] == trace_id && call.ends_with("-01")), "{calls:?}");

        let parents = Vec::from_iter(calls.iter().map(|call| collector.path_to(&call[36..52])));
        let expected = [("lock", "POST"), ("create", "GET"), ("create", "GET"), ("undo lock", "DELETE")]
            .map(|(step, method)| format!("{top}/order/{step}/attempt/{method}"));
        assert_eq!(parents, expected);
        assert_ne!(calls[1], calls[2]);
        let failed = spans
            .iter()
            .filter(|span| span.status.as_ref().is_some_and(|status| status.message.contains("503")));
        assert_eq!(Vec::from_iter(failed.map(|span| &span.name)), ["attempt", "attempt", "create", "order"]);
    }
}

#[tokio::test]
async fn the_standard_variables_set_the_protocol_the_headers_and_the_service() {
    for (protocol, service, content_type) in
        [("", "", "application/x-protobuf"), ("http/json", "tills", "application/json")]
    {
        let collector = Collector::start().await;
        let workdir = shop(&collector).await.0.env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b");
        let workdir = workdir.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).env("OTEL_SERVICE_NAME", service);
        workdir.run(&["run", "order.yaml"]).await;
        let text = collector.text();
        assert!(text.contains(service) && !text.contains("unknown_service"), "{text}");
        let (headers, _) = &collector.requests.lock().unwrap()[0];
        assert_eq!([&headers["content-type"], &headers["x-key"]], [content_type, "a b"]);
    }
}

#[tokio::test]
async fn export_can_be_turned_off_and_a_setting_that_cannot_work_is_pointed_out() {
    let unsampled = CALLER.replace("-01", "-00");
    for (name, value, flags, warning) in [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", "01", None),
        ("OTEL_SDK_DISABLED", "TRUE", "01", None),
        ("OTEL_TRACES_EXPORTER", "none", "01", None),
        ("OTEL_TRACES_SAMPLER", "always_off", "00", None),
        ("TRACEPARENT", &unsampled, "00", None),
        ("OTEL_TRACES_EXPORTER", "zipkin", "01", Some("can be `otlp` or `none`")),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "01", Some("`grpc` is not supported")),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "nonsense", "01", Some("is not a URL")),
    ] {
        let collector = Collector::start().await;
        let (workdir, calls) = shop(&collector).await;
        let ended = workdir.env(name, value).run(&["run", "order.yaml"]).await;
        assert_eq!(
            (ended.code, ended.err.lines().count()),
            (1, 1 + usize::from(warning.is_some())),
            "{ended:?}"
        );
        assert!(
            ended.err.contains(warning.unwrap_or_default()) && collector.text().is_empty(),
            "{name}: {ended:?}"
        );
        assert!(calls.lock().unwrap().iter().all(|call| call.ends_with(flags)), "{name}");
    }
}

#[tokio::test]
async fn a_collector_that_hangs_or_refuses_costs_one_warning() {
    let hangs = serve(Router::new().fallback(std::future::pending::<()>)).await;
    let refuses = serve(Router::new().fallback(async || StatusCode::UNAUTHORIZED)).await;
    for url in [hangs, refuses] {
        let workdir = Workdir::with(&[("double.yaml", DOUBLE)]).env("OTEL_EXPORTER_OTLP_TIMEOUT", "200");
        let workdir = workdir.env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("{url}/sesame"));
        let ended = workdir.run(&["run", "double.yaml", "--input", r#"{"n": 1}"#]).await;
        assert_eq!(
            (ended.code, &*ended.out, ended.err.lines().count()),
            (0, "{\"double\":2}\n", 1),
            "{ended:?}"
        );
        assert!(ended.err.contains("were not exported") && !ended.err.contains("sesame"), "{ended:?}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn spans_are_flushed_after_ctrl_c() {
    let (sender, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let url = serve(Router::new().fallback(async move |uri: Uri| {
        if uri == "/down" {
            sender.send(()).unwrap();
            std::future::pending::<()>().await;
        }
    }))
    .await;
    let collector = Collector::start().await;
    let workdir = shop(&collector).await.0.env("URL", &url);
    let child = workdir.command(&["run", "order.yaml"]).spawn().unwrap();
    calls.recv().await.unwrap();
    send("-INT", &child);
    assert_eq!(Ended::from(child.wait_with_output().await.unwrap()).code, 1);
    let mut names = Vec::from_iter(collector.spans().into_iter().map(|span| span.name));
    names.sort();
    assert_eq!(
        names,
        ["DELETE", "GET", "POST", "attempt", "attempt", "attempt", "create", "lock", "order", "undo lock"]
    );
}

/// Such as `server.port=80`, for each attribute whose name has one of these prefixes.
fn attributes(span: &Span, prefixes: &[&str]) -> Vec<String> {
    use opentelemetry_proto::tonic::common::v1::any_value::Value::{IntValue, StringValue};
    let wanted =
        span.attributes.iter().filter(|pair| prefixes.iter().any(|prefix| pair.key.starts_with(prefix)));
    let mut found = Vec::from_iter(wanted.map(|pair| match pair.value.clone().unwrap().value.unwrap() {
        StringValue(text) => format!("{}={text:?}", pair.key),
        IntValue(number) => format!("{}={number}", pair.key),
        other => panic!("{other:?}"),
    }));
    found.sort();
    found
}

#[cfg(unix)]
#[tokio::test]
async fn a_served_run_is_sampled_as_its_caller_and_the_sampler_say_and_has_the_usual_kinds_of_span() {
    use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
    let collector = Collector::start().await;
    let (workdir, calls) = shop(&collector).await;
    let order = format!("route: POST /orders/{{id}}\ninput: {{id: string}}\noutput: 1{ORDER}");
    std::fs::write(workdir.path("order.yaml"), order).unwrap();
    let workdir = workdir.env("OTEL_TRACES_SAMPLER", "parentbased_always_off");
    let mut server = Daemon::serve(&workdir, &[]);
    let url = format!("{}/orders/7?secret=s", server.url().await);
    let unsampled = CALLER.replace("4bf9", "1111").replace("-01", "-00");
    for traceparent in ["", &unsampled, CALLER] {
        assert_eq!(ask(client().post(&url).header("traceparent", traceparent)).await.0, 502);
    }
    send("-TERM", &server.child);
    server.exit_code().await;

    let (spans, calls) = (collector.spans(), calls.lock().unwrap());
    assert!(spans.iter().all(|span| hex(&span.trace_id) == CALLER[3..35]), "{spans:?}");
    assert_eq!(
        Vec::from_iter(calls.iter().map(|call| &call[53..])),
        [["00"; 4], ["00"; 4], ["01"; 4]].concat()
    );
    assert_eq!(
        collector.path_to(&calls[9][36..52]),
        format!("{}/POST /orders/{{id}}/order/create/attempt/GET", &CALLER[36..52])
    );
    let of_kind = |kind| spans.iter().filter(move |span| span.kind() == kind);
    let request = of_kind(SpanKind::Server).next().unwrap();
    assert_eq!(
        attributes(request, &["http", "url", "error"]).join(" "),
        r#"error.type="502" http.request.method="POST" http.response.status_code=502 http.route="/orders/{id}" url.path="/orders/7" url.scheme="http""#
    );
    let call = of_kind(SpanKind::Client).find(|span| span.name == "GET").unwrap();
    assert_eq!(
        attributes(call, &["http", "server.address", "error"]).join(" "),
        r#"error.type="503" http.request.method="GET" http.response.status_code=503 server.address="127.0.0.1""#
    );
    assert!(attributes(call, &["url.full"])[0].ends_with("/down\""));
    assert_eq!(of_kind(SpanKind::Client).count(), 4);
}

#[tokio::test]
async fn a_stored_run_with_no_callers_trace_begins_its_own_if_the_sampler_says_so() {
    for (sampler, roots) in [("parentbased_always_on", &["order"][..]), ("parentbased_always_off", &[])] {
        let collector = Collector::start().await;
        let workdir = shop(&collector).await.0.env("OTEL_TRACES_SAMPLER", sampler);
        workdir
            .run(&["run", "order.yaml", "--store", "runs.db", "--key", "k", "--report", "report.json"])
            .await;
        let report: Value = serde_json::from_str(&workdir.read("report.json")).unwrap();
        let spans = collector.spans();
        assert!(spans.iter().all(|span| hex(&span.trace_id) == report["trace_id"]));
        let is_root = |span: &&Span| span.parent_span_id.is_empty();
        assert_eq!(Vec::from_iter(spans.iter().filter(is_root).map(|span| &span.name)), roots);
        assert_eq!(spans.is_empty(), roots.is_empty());
    }
}

#[cfg(all(unix, feature = "grpc", feature = "postgres"))]
#[tokio::test]
#[ignore = "needs PostgreSQL, and grpcio and grpcio-tools for the python3 on the PATH"]
async fn a_query_and_an_rpc_have_client_spans_with_their_own_codes() {
    use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
    let flow = "
services:
  api: {url: '${env.PRICING_URL}', proto: probe.proto}
  db: {url: '${env.DATABASE_URL}'}
sequential: true
steps:
  good_query: {service: db, sql: 'select ${6 * 7} as n'}
  bad_query: {service: db, sql: select 1 / 0, optional: true}
  good_rpc: {service: api, grpc: probe.Probe/Describe}
  bad_rpc: {service: api, grpc: probe.Probe/Fail, body: {code: NOT_FOUND}, optional: true}
";
    let collector = Collector::start().await;
    let (_server, workdir) = crate::grpc::start("", false).await;
    std::fs::write(workdir.path("flow.yaml"), flow).unwrap();
    let workdir = workdir
        .env("DATABASE_URL", &std::env::var("POSTGRES_TEST_URL").unwrap())
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
    let ended = workdir.run(&["run", "flow.yaml"]).await;
    let calls = collector.spans().into_iter().filter(|span| span.kind() == SpanKind::Client).map(|span| {
        let found = attributes(&span, &["db.query", "db.system", "rpc.grpc", "error"]).join(" ");
        format!("{} {found}", collector.path_to(&hex(&span.span_id)))
    });
    let expected = [
        r#"/flow/good_query/attempt/postgres db.query.text="select ? as n" db.system.name="postgresql""#,
        r#"/flow/bad_query/attempt/postgres db.query.text="select 1 / 0" db.system.name="postgresql" error.type="22012""#,
        "/flow/good_rpc/attempt/probe.Probe/Describe rpc.grpc.status_code=0",
        r#"/flow/bad_rpc/attempt/probe.Probe/Fail error.type="NOT_FOUND" rpc.grpc.status_code=5"#,
    ];
    assert_eq!(Vec::from_iter(calls), expected, "{ended:?}");
}
