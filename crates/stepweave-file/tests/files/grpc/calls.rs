//! What is sent, and what each way of failing means.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use h2::Reason;
use stepweave_file::Limits;

use super::server::*;
use super::{PROTO, with_service};
use crate::backend::{Backend, json};
use crate::{loader, result};

const WRITE: &str = "steps: {a: {service: api, grpc: test.Api/Write}}\noutput: ${steps.a}";

/// The write is undone only if its outcome is unknown.
const UNDONE: &str = "
steps:
  a:
    service: api
    grpc: test.Api/Write
    retry: {attempts: 2, backoff: 1ms}
    fallback: ['${error.status}', '${error.code}']
    undo: {service: api, grpc: test.Api/Put}
output: ${steps.a}
";

/// The flow's result, how often its write was sent, and whether it was undone.
async fn outcome(answer: Answer) -> (String, usize, bool) {
    let server = Server::start(&[answer.clone(), answer, Answer::Echo]).await;
    let flow = UNDONE.replace("Put}", "Put, accept_status: [400, 401, 403, 404, 409, 500, 501]}");
    let result = server.result(&flow, "{}").await;
    let count = |path| server.requests().iter().filter(|request| request.uri().path() == path).count();
    (result, count("/test.Api/Write"), count("/test.Api/Put") > 0)
}

#[tokio::test]
async fn key_in_a_message_is_the_same_for_every_attempt_and_the_undo() {
    for (own_key, start) in [("", ""), ("idempotency_key: order-7", "order-7")] {
        let server = Server::start(&[status(14), status(14), Answer::Echo]).await;
        let flow = UNDONE
            .replace("Api/Write", &format!("Api/Write\n    body: {{item_name: '${{key}}'}}\n    {own_key}"))
            .replace("Put}", "Put, body: {item_name: '${key}'}}");
        server.result(&flow, "{}").await;
        let requests = server.requests();
        let key = requests[0].headers()["idempotency-key"].as_bytes();
        assert!(key.starts_with(start.as_bytes()), "{key:?}");
        let message = frame(&[&[0x0a, key.len() as u8], key].concat());
        assert_eq!(Vec::from_iter(requests.iter().map(|request| request.body())), [&message; 3]);
    }
}

#[tokio::test]
async fn a_call_carries_its_message_its_metadata_and_the_time_left() {
    let trailers = vec![("grpc-status", "0".into()), ("x-cost", "3".into())];
    let headers = vec![("x-region", "eu".into())];
    let server = Server::start(&[Answer::Reply { headers, body: frame(b"\x10\x07"), trailers }]).await;
    let flow = "
steps:
  a:
    service: api
    grpc: test.Api/Write
    body: {item_name: tea, count: 300}
    headers: {x-tenant: [a, b], x-blob-bin: \"${b'\\\\xff\\\\x00'}\"}
    idempotency_key: k7
    timeout: 20s
output: ['${steps.a}', '${info.a.status}', '${info.a.headers}']
";
    let expected = r#"[{"item_name":"","count":7},200,{"x-region":"eu","x-cost":"3"}]"#;
    assert_eq!(server.result(flow, "{}").await, expected);
    let request = server.requests().remove(0);
    assert_eq!(
        (request.uri().path(), request.body()),
        ("/test.Api/Write", &frame(b"\x0a\x03tea\x10\xac\x02"))
    );
    let header = |name| {
        Vec::from_iter(request.headers().get_all(name).iter().map(|value| value.to_str().unwrap())).join(" ")
    };
    let sent = ["content-type", "te", "x-tenant", "x-blob-bin", "idempotency-key"].map(header);
    assert_eq!(sent, ["application/grpc", "trailers", "a b", "/wA=", "k7"]);
    let micros: u32 = header("grpc-timeout").strip_suffix('u').unwrap().parse().unwrap();
    assert!((1_000_000..=20_000_000).contains(&micros) && header("traceparent").starts_with("00-"));
}

#[tokio::test]
async fn a_timeout_cancels_the_call_on_the_server() {
    let server = Server::start(&[Answer::Echo, Answer::Hang]).await;
    let flow = "
sequential: true
steps:
  connect: {service: api, grpc: test.Api/Read}
  a: {service: api, grpc: test.Api/Read, timeout: 300ms, fallback: '${error.kind}'}
output: ${steps.a}
";
    // The loader keeps the connection open.
    let loader = server.loader();
    assert_eq!(result(&run(loader.clone(), flow, "{}").await), r#""timeout""#);
    server.cancelled.notified().await;
}

#[tokio::test]
async fn each_code_has_its_status_and_says_whether_to_retry_and_to_undo() {
    let codes = [
        (1, "CANCELLED", 499, 2, true),
        (2, "UNKNOWN", 500, 2, true),
        (3, "INVALID_ARGUMENT", 400, 1, false),
        (4, "DEADLINE_EXCEEDED", 504, 2, true),
        (5, "NOT_FOUND", 404, 1, false),
        (6, "ALREADY_EXISTS", 409, 1, false),
        (7, "PERMISSION_DENIED", 403, 1, false),
        (8, "RESOURCE_EXHAUSTED", 429, 2, true),
        (9, "FAILED_PRECONDITION", 400, 1, false),
        (10, "ABORTED", 409, 1, false),
        (11, "OUT_OF_RANGE", 400, 1, false),
        (12, "UNIMPLEMENTED", 501, 1, false),
        (13, "INTERNAL", 500, 2, true),
        (14, "UNAVAILABLE", 503, 2, true),
        (15, "DATA_LOSS", 500, 1, true),
        (16, "UNAUTHENTICATED", 401, 1, false),
        (99, "UNKNOWN", 500, 2, true),
    ];
    for (number, name, http_status, sends, is_undone) in codes {
        assert_eq!(outcome(status(number)).await, (format!(r#"[{http_status},"{name}"]"#), sends, is_undone));
    }
    let pushback =
        Answer::Head(200, vec![("grpc-status", "8".into()), ("grpc-retry-pushback-ms", "1".into())]);
    assert_eq!(outcome(pushback).await, (r#"[429,"RESOURCE_EXHAUSTED"]"#.into(), 2, false));
    let no_retry =
        Answer::Head(200, vec![("grpc-status", "13".into()), ("grpc-retry-pushback-ms", "-1".into())]);
    assert_eq!(outcome(no_retry).await, (r#"[500,"INTERNAL"]"#.into(), 1, true));
}

#[tokio::test]
async fn a_reply_without_a_status_is_never_a_success() {
    assert_eq!(outcome(Answer::Head(404, vec![])).await, (r#"[501,"UNIMPLEMENTED"]"#.into(), 1, false));
    assert_eq!(outcome(Answer::Head(502, vec![])).await, (r#"[503,"UNAVAILABLE"]"#.into(), 2, true));
    let no_status = Answer::Reply { headers: vec![], body: frame(b""), trailers: vec![] };
    assert_eq!(outcome(no_status).await, (r#"[500,"UNKNOWN"]"#.into(), 2, true));
    assert_eq!(outcome(Answer::Reset(Reason::INTERNAL_ERROR)).await, ("[null,null]".into(), 2, true));
}

#[tokio::test]
async fn a_write_is_sent_again_only_if_its_stream_was_refused() {
    for (reason, sends) in [(Reason::REFUSED_STREAM, 2), (Reason::CANCEL, 1)] {
        let server = Server::start(&[Answer::Reset(reason), Answer::Echo]).await;
        let is_ok = run(server.loader(), WRITE, "{}").await.result().is_ok();
        assert_eq!((server.requests().len(), is_ok), (sends, sends == 2));
    }
}

#[tokio::test]
async fn a_write_to_a_port_without_grpc_fails_for_certain() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let http1 = Backend::always(json(400, "{}")).await;
    let urls = [format!("grpc://{}", closed.local_addr().unwrap()), http1.url.replace("http", "grpc")];
    for (url, cause) in urls.iter().zip(["refused", "did not answer in HTTP/2"]) {
        let flow = UNDONE.replace("['${error.status}', '${error.code}']", "${error.message}");
        // An undo would go on trying, and the run would not end.
        let message = result(&run(loader().env("URL", url), &flow, "{}").await);
        assert!(
            message.contains("gRPC test.Api/Write on `api` could not connect") && message.contains(cause),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_reply_that_cannot_be_used_says_why() {
    let compressed = |encoding: &str, message: &[u8]| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(message).unwrap();
        let mut body = frame(&gzip.finish().unwrap());
        body[0] = 1;
        Answer::Reply {
            headers: vec![("grpc-encoding", encoding.into())],
            body,
            trailers: vec![("grpc-status", "0".into())],
        }
    };
    let cases = [
        (compressed("gzip", b"\x08\x02"), r#"{"low":1,"#),
        (compressed("gzip", &[0; 5000]), "larger than the reply-size limit"),
        (compressed("snappy", b""), "compressed in an unknown way"),
        (ok(frame(&[0; 5000])), "larger than the reply-size limit"),
        (ok(frame(&b"\x42\x00".repeat(60))), "once its fields are named"),
        (ok(frame(&b"\x42\x00".repeat(400))), "more than the 64 values"),
        (ok(frame(&[&[0x32, 100][..], &[0; 100]].concat())), "more than the 64 values"),
        (ok(Vec::new()), "no message"),
        (ok(vec![0, 0, 0, 0, 9, 1]), "only a part of its message"),
        (ok(frame(b"").repeat(2)), "more than one message"),
        (ok(frame(b"\x0a\x01a")), "is not a `test.Kinds`"),
    ];
    for (answer, expected) in cases {
        let loader = Server::start(&[answer]).await.loader().limits(Limits::default().reply_size(1024));
        let result = result(&run(loader, &WRITE.replace("Write", "Echo"), "{}").await);
        assert!(result.contains(expected), "{result}");
    }
}

#[tokio::test]
async fn an_error_has_its_message_and_details_and_no_secret() {
    let field = |tag: u8, bytes: &[u8]| [&[tag, u8::try_from(bytes.len()).unwrap()], bytes].concat();
    let info =
        [field(0x0a, b"type.googleapis.com/google.rpc.ErrorInfo"), field(0x12, &field(0x0a, b"EXPIRED"))];
    let trailers = vec![
        ("grpc-status", "16".into()),
        ("grpc-message", "%E4%BB%A4%E7%89%8C s3cr3t-t0ken-value is 100%".into()),
        ("grpc-status-details-bin", BASE64_STANDARD_NO_PAD.encode(field(0x1a, &info.concat()))),
    ];
    let loader =
        Server::start(&[Answer::Head(200, trailers)]).await.loader().env("TOKEN", "s3cr3t-t0ken-value");
    let flow = "
steps:
  a:
    service: api
    grpc: test.Api/Read
    headers: {authorization: 'Bearer ${env.TOKEN}'}
    fallback: ['${error.message}', '${error.body.message}', '${error.body.details[0].reason}']
output: ['${steps.a}', '${info.a.headers}']
";
    let expected = r#"[["gRPC test.Api/Read on `api` answered UNAUTHENTICATED: 令牌 *** is 100%","令牌 *** is 100%","EXPIRED"],{}]"#;
    assert_eq!(result(&run(loader, flow, "{}").await), expected);
}

#[tokio::test]
async fn metadata_that_a_server_might_drop_is_not_sent() {
    let server = Server::start(&[Answer::Echo]).await;
    for (headers, expected) in [
        ("{x-name: 库存}", "must be printable ASCII"),
        ("{x-bin: a b}", "standard base64"),
        ("{x-bin: '-_8'}", "standard base64"),
    ] {
        let result =
            server.result(&WRITE.replace("Write", &format!("Write, headers: {headers}")), "{}").await;
        assert!(result.contains(expected), "{result}");
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_services_token_is_sent_and_renewed_and_equal_reads_are_cached() {
    let logins = Arc::new(AtomicUsize::new(0));
    let issuer = Backend::start(move |_| {
        let number = logins.fetch_add(1, Ordering::SeqCst);
        json(200, &format!(r#"{{"access_token": "token-number-{number}", "expires_in": 3600}}"#))
    });
    let (issuer, server) = (issuer.await, Server::start(&[status(16), Answer::Echo]).await);
    let flow = "
steps:
  a: {for_each: [1, 2, 1], concurrency: 1, service: api, grpc: test.Api/Read, body: {count: '${item}'}, cache: 1m}
output: ${steps.a.map(reply, reply.count)}
";
    let auth = format!(
        "auth: {{oauth2: {{token_url: '{}', client_id: a, client_secret: '${{env.SECRET}}'}}}}, proto:",
        issuer.url
    );
    let folder =
        crate::folder(&[("flow.yaml", &with_service(flow).replace("proto:", &auth)), ("kinds.proto", PROTO)]);
    let flow = server.loader().env("SECRET", "the-secret").load(folder.path().join("flow.yaml")).unwrap();
    assert_eq!(result(&flow.run(&()).unwrap().await), "[1,2,1]");
    let tokens =
        Vec::from_iter(server.requests().iter().map(|request| request.headers()["authorization"].clone()));
    assert_eq!(tokens, ["Bearer token-number-0", "Bearer token-number-1", "Bearer token-number-1"]);
}

#[tokio::test]
async fn a_code_is_accepted_by_its_name_and_409_never_accepts_a_rollback() {
    let cases = [
        ("409", 6, true),
        ("409", 10, false),
        ("FAILED_PRECONDITION", 9, true),
        ("[404, FAILED_PRECONDITION]", 3, false),
    ];
    for (accepted, code, is_ok) in cases {
        let flow = WRITE.replace("Write", &format!("Write, accept_status: {accepted}"));
        let run = run(Server::start(&[status(code)]).await.loader(), &flow, "{}").await;
        assert_eq!(run.result().is_ok(), is_ok, "{accepted} {code}");
    }
}
