//! `grpc` steps against a server on Python's grpcio. Each test starts its own, on loopback.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::daemon::Daemon;
use crate::support::*;

const HERE: &str = "crates/stepweave-cli/tests/cli/grpc";
const EXAMPLE: &str = "examples/_backends";

/// Starts the server, and gives a workdir with `flow.yaml`, `probe.proto`, and protoc's descriptor set `probe.binpb`.
pub async fn start(flow: &str, has_tls: bool) -> (Daemon, Workdir) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let workdir = Workdir::with(&[
        (
            "flow.yaml",
            &format!("services: {{api: {{url: '${{env.PRICING_URL}}', proto: probe.proto}}}}\n{flow}"),
        ),
        ("probe.proto", include_str!("probe.proto")),
        ("cert.pem", &identity.cert.pem()),
        ("key.pem", &identity.signing_key.serialize_pem()),
    ]);
    let mut protoc = Command::new("python3");
    protoc.args([
        "-m",
        "grpc_tools.protoc",
        "-I.",
        "--include_imports",
        "-oprobe.binpb",
        "probe.proto",
        "pricing.proto",
    ]);
    protoc.arg("-I").arg(in_repository(EXAMPLE)).current_dir(workdir.path(""));
    assert!(protoc.status().await.unwrap().success());

    let mut python = Command::new("python3");
    python.arg(in_repository(HERE).join("server.py")).arg("probe.binpb").current_dir(workdir.path(""));
    if has_tls {
        python.args(["cert.pem", "key.pem"]);
    }
    python.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let server = Daemon::start(python);
    let url = server.says("Running on ").await;
    (server, workdir.env("PRICING_URL", &url))
}

async fn output(workdir: &Workdir, arguments: &[&str]) -> Value {
    let ended = workdir.run(&[&["run"], arguments].concat()).await;
    serde_json::from_str(&ended.out).unwrap_or_else(|_| panic!("{ended:?}"))
}

#[tokio::test]
#[ignore = "needs grpcio and grpcio-tools, for the python3 on the PATH"]
async fn grpcio_reads_our_messages_and_we_its_replies_by_a_proto_file_or_a_descriptor_set() {
    let flow = r#"
input: {sample: object}
steps:
  a: {service: api, grpc: probe.Probe/Describe, body: '${input.sample}', headers: {x-id-bin: '${bytes("hi")}'}}
  large:
    for_each: ${range(20)}
    service: api
    grpc: probe.Probe/Describe
    body: {extra: {text: "${range(40000).map(n, string(n)).join('')}"}}
output:
  back: ${steps.a.sample}
  seen: ${parseJson(steps.a.json)}
  metadata: ${[steps.a.metadata['x-id-bin'], 'idempotency-key' in steps.a.metadata, info.a.headers['x-served-by']]}
  large: ${steps.large.all(reply, size(reply.sample.extra.text) == 188890)}
"#;
    let packed = json!({"@type": "type.googleapis.com/probe.Failure", "code": "a", "message": "库"});
    let shared = json!({
        "data": "/wA=", "prices": {"a": 19.99}, "at": "1969-12-31T23:59:59.500Z", "pause": "-0.250s",
        "extra": {"list": [1.5, null, "x"]}, "packed": packed,
    });
    let (mut sample, mut seen) = (shared.clone(), shared);
    (sample["low_id"], sample["high_id"]) = (i64::MIN.into(), u64::MAX.into());
    (seen["lowId"], seen["highId"]) = (i64::MIN.to_string().into(), u64::MAX.to_string().into());
    let expected = json!({"back": sample, "seen": seen, "metadata": ["6869", true, "grpcio"], "large": true});

    let (_server, workdir) = start(flow, false).await;
    std::fs::write(workdir.path("set.yaml"), workdir.read("flow.yaml").replace("probe.proto", "probe.binpb"))
        .unwrap();
    for file in ["flow.yaml", "set.yaml"] {
        assert_eq!(
            output(&workdir, &[file, "--input", &json!({"sample": sample}).to_string()]).await,
            expected
        );
    }
}

#[tokio::test]
#[ignore = "needs grpcio and grpcio-tools, for the python3 on the PATH"]
async fn grpcios_errors_keep_their_code_and_message() {
    let flow = "
x-caught: &caught {service: api, fallback: ['${error.status}', '${error.code}', '${error.body.message}']}
steps:
  refused: {<<: *caught, grpc: probe.Probe/Fail, body: {code: NOT_FOUND, message: 没有 100%}}
  raised: {<<: *caught, grpc: probe.Probe/Fail, body: {code: NO_SUCH_CODE}}
  absent: {<<: *caught, grpc: probe.Probe/Absent}
  too_large:
    <<: *caught
    grpc: probe.Probe/Fail
    body: {message: \"${range(100000).map(n, 'fifty bytes, or thereabouts, for each of the items').join('')}\"}
output: ${[steps.refused, steps.raised[1], steps.absent[1], steps.too_large[1]]}
";
    let (_server, workdir) = start(flow, false).await;
    let expected = json!([[404, "NOT_FOUND", "没有 100%"], "UNKNOWN", "UNIMPLEMENTED", "RESOURCE_EXHAUSTED"]);
    assert_eq!(output(&workdir, &["flow.yaml"]).await, expected);
}

#[tokio::test]
#[ignore = "needs grpcio and grpcio-tools, for the python3 on the PATH"]
async fn grpcio_sees_the_deadline_and_the_cancellation() {
    // The failure stops the read long before its deadline. The `on_failure` step keeps the process and its connection alive.
    let flow = "
deadline: 2m
steps:
  read: {service: api, grpc: probe.Probe/Hang, read_only: true, timeout: 1m}
  slow: {get: '${env.GATE}'}
on_failure:
  stay: {get: '${env.GATE}/stay', timeout: 1m}
";
    let (server, workdir) = start(flow, false).await;
    let gate = std::sync::Arc::new(tokio::sync::Notify::new());
    let waiting = gate.clone();
    let fail = axum::routing::get(async move || {
        waiting.notified().await;
        axum::http::StatusCode::BAD_REQUEST
    });
    let router = axum::Router::new().route("/", fail).fallback(std::future::pending::<()>);
    let workdir = workdir.env("GATE", &serve(router).await);
    let mut running = workdir.command(&["run", "flow.yaml"]).spawn().unwrap();

    let given: f64 = server.says("time left ").await.parse().unwrap();
    gate.notify_one();
    let left: f64 = server.says("ended with ").await.parse().unwrap();
    assert!((30.0..61.0).contains(&given) && left > 1.0, "{given} {left}");
    assert!(running.try_wait().unwrap().is_none());
}

#[tokio::test]
#[ignore = "needs grpcio and grpcio-tools, for the python3 on the PATH"]
async fn a_deadline_that_both_sides_notice_is_always_a_timeout() {
    let flow = "
steps:
  a: {for_each: '${range(40)}', service: api, grpc: probe.Probe/Hang, read_only: true, timeout: 100ms, fallback: '${error.kind}'}
output: ${steps.a}
";
    let (_server, workdir) = start(flow, false).await;
    assert_eq!(output(&workdir, &["flow.yaml"]).await, json!(vec!["timeout"; 40]));
}

/// Elsewhere than on Linux, certificates come from the system's own store.
#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs grpcio and grpcio-tools, for the python3 on the PATH"]
async fn grpcs_needs_a_certificate_that_is_trusted() {
    let flow = "
steps: {a: {service: api, grpc: probe.Probe/Describe, body: {low_id: 7}}}
output: ${steps.a.sample.low_id}
";
    let (server, workdir) = start(flow, true).await;
    let other = rcgen::generate_simple_self_signed(["other.test".into()]).unwrap();
    std::fs::write(workdir.path("other.pem"), other.cert.pem()).unwrap();
    let workdir = workdir.env("SSL_CERT_FILE", "other.pem");
    let refused = workdir.run(&["run", "flow.yaml"]).await;
    assert!(refused.err.contains("could not connect: invalid peer certificate"), "{refused:?}");

    let workdir = workdir.env("SSL_CERT_FILE", "cert.pem");
    assert_eq!(output(&workdir, &["flow.yaml"]).await, 7);

    let workdir = workdir.env("PRICING_URL", &server.says("Running on ").await.replace("grpcs", "grpc"));
    let plain = workdir.run(&["run", "flow.yaml"]).await;
    assert!(plain.err.contains("whether it needs `grpcs://`"), "{plain:?}");
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs grpcio and grpcio-tools, and PostgreSQL at POSTGRES_TEST_URL"]
async fn the_example_page_joins_http_sql_and_grpc() {
    let setup = "
services: {db: {url: '${env.DATABASE_URL}'}}
steps:
  table:
    service: db
    sql:
      - DROP TABLE IF EXISTS purchases
      - CREATE TABLE purchases (user_id bigint, sku text, quantity integer)
      - INSERT INTO purchases VALUES (7, 'teapot', 1), (7, 'teapot', 2), (8, 'teapot', 9)
output: {}
";
    let (_server, workdir) = start("", false).await;
    std::fs::write(workdir.path("setup.yaml"), setup).unwrap();
    let shop = serve(axum::Router::new().fallback(async || axum::Json(json!({"name": "Teapot"})))).await;
    let workdir =
        workdir.env("SHOP_URL", &shop).env("DATABASE_URL", &std::env::var("POSTGRES_TEST_URL").unwrap());
    assert_eq!(output(&workdir, &["setup.yaml"]).await, json!({}));

    let page = in_repository(EXAMPLE).join("offer-page.yaml").display().to_string();
    assert_eq!(
        output(&workdir, &[&page, "--input", r#"{"user_id": 7, "sku": "teapot"}"#]).await,
        json!({"product": {"name": "Teapot"}, "bought_before": 3, "price": "23.00", "valid_until": "2027-01-01T00:00:00Z"})
    );
}
