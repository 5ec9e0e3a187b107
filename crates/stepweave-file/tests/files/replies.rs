use std::io::Write;
use std::time::Duration;

use async_compression::tokio::bufread::{BrotliEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use stepweave::{AttemptReport, ErrorKind, Outcome, Status};
use stepweave_file::Failure;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::backend::*;

const GET: &str = "
steps:
  a:
    get: ${env.URL}/a
    retry: {attempts: 2, backoff: 0ms}
output: ${steps.a}
";

pub fn gzipped(body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).unwrap();
    reply(200, "content-type: application/json\ncontent-encoding: gzip", encoder.finish().unwrap())
}

async fn compress(encoding: &str, text: &str) -> Vec<u8> {
    let (plain, mut compressed) = (text.as_bytes(), Vec::new());
    let mut encoder: Box<dyn AsyncRead + Unpin> = match encoding {
        "gzip" => Box::new(GzipEncoder::new(plain)),
        "zstd" => Box::new(ZstdEncoder::new(plain)),
        "deflate" => Box::new(ZlibEncoder::new(plain)),
        _ => Box::new(BrotliEncoder::new(plain)),
    };
    encoder.read_to_end(&mut compressed).await.unwrap();
    compressed
}

fn encoded(encoding: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    reply(200, &format!("content-type: text/plain\ncontent-encoding: {encoding}"), body)
}

/// The result, and how many calls it took.
async fn read(reply: Vec<u8>) -> (String, usize) {
    let backend = Backend::always(reply).await;
    (backend.result(GET, "{}").await, backend.requests().len())
}

#[tokio::test]
async fn a_reply_is_json_text_or_null() {
    for (reply, value) in [
        (reply(204, "", ""), "null"),
        (json(200, ""), "null"),
        (reply(200, "content-type: text/plain", "ok"), r#""ok""#),
        (reply(200, "content-type: text/plain", "123"), r#""123""#),
        (reply(200, "content-type: text/plain; charset=gbk", b"\xbf\xe2\xb4\xe6"), r#""库存""#),
        (reply(200, "", "[1]"), "[1]"),
        (reply(200, "content-encoding: UTF-8", "[1]"), "[1]"),
        (reply(201, "content-type: application/hal+json; charset=UTF-8", "\u{feff}{}"), "{}"),
        (json(200, "{\n \"z\": 1.10,\n \"a\": [1e400, \" \\\" \"]\n}\n"), r#"{"z":1.10,"a":[1e400," \" "]}"#),
        (gzipped(br#"{"z":1,"a":2}"#), r#"{"z":1,"a":2}"#),
    ] {
        assert_eq!(read(reply).await, (value.into(), 1));
    }
}

#[tokio::test]
async fn an_unreadable_reply_is_an_error_that_names_the_step() {
    let mut cut_off = json(200, r#"{"a": 1}"#);
    cut_off.truncate(cut_off.len() - 3);
    let mut gzip_cut_off = gzipped(b"[1]");
    gzip_cut_off.truncate(gzip_cut_off.len() - 12);
    for (reply, reason, calls) in [
        (json(200, r#"{"a": "#), "got a reply that is not usable JSON: EOF while parsing a value", 1),
        (json(200, &format!("{}{}", "[".repeat(100_000), "]".repeat(100_000))), "nest more than 128 deep", 1),
        (reply(200, "content-type: application/json", b"\x89PNG"), "got a reply that is not UTF-8 text", 1),
        (reply(200, "content-encoding: compress", b"\x1f\x9d"), "is compressed as `compress`", 1),
        (
            reply(200, "content-encoding: deflate", "not deflate"),
            "not compressed as its `Content-Encoding` says",
            1,
        ),
        (gzip_cut_off, "got no whole reply", 2),
        (cut_off, "got no whole reply", 2),
        (b"rubbish\r\n\r\n".to_vec(), "got no whole reply", 2),
    ] {
        let (error, made) = read(reply).await;
        assert!(
            error.starts_with("step `a` failed: GET URL/a ") && error.contains(reason) && made == calls,
            "{error}"
        );
    }
}

#[tokio::test]
async fn every_gzip_member_and_zstd_frame_is_read() {
    let long = "b".repeat(600_000);
    for encoding in ["gzip", "zstd"] {
        let mut body = Vec::new();
        for part in ["a", "", &long, "c"] {
            body.extend(compress(encoding, part).await);
        }
        assert!(read(encoded(encoding, body)).await == (format!("\"a{long}c\""), 1), "{encoding}");
    }
}

#[tokio::test]
async fn compressed_data_that_is_cut_short_or_followed_by_more_is_no_reply() {
    for encoding in ["gzip", "zstd", "deflate", "br"] {
        let whole = compress(encoding, "one row, and another row").await;
        assert_eq!(read(encoded(encoding, &whole)).await.0, r#""one row, and another row""#);
        assert_eq!(read(encoded(encoding, "")).await.0, "null");
        let twice = whole.repeat(2);
        let cuts =
            (1..twice.len()).filter(|&length| length != whole.len()).map(|length| twice[..length].to_vec());
        for body in cuts.chain([[&whole[..], b"and a third row"].concat()]) {
            let (result, _) = read(encoded(encoding, &body)).await;
            assert!(result.starts_with("step `a` failed"), "{encoding}, {} bytes: {result}", body.len());
        }
    }
}

#[tokio::test]
async fn json_is_utf_8_under_a_label_that_servers_add_by_default() {
    for (content_type, body, value) in [
        ("application/json; charset=iso-8859-1", r#"["Zoë 库"]"#.as_bytes(), r#"["Zoë 库"]"#),
        ("application/hal+json;charset=US-ASCII", r#"["Zoë"]"#.as_bytes(), r#"["Zoë"]"#),
        ("application/x-ndjson; charset=windows-1252", "ë".as_bytes(), r#""ë""#),
        ("application/json; charset=iso-8859-1", b"[\"Zo\xeb\"]", r#"["Zoë"]"#),
        ("application/json; charset=gbk", b"[\"\xbf\xe2\xb4\xe6\"]", r#"["库存"]"#),
        // These bytes are valid UTF-8 too.
        ("application/json; charset=gbk", b"[\"\xc3\xa9\xcc\xa8\"]", r#"["茅台"]"#),
        ("text/plain; charset=iso-8859-1", "ë".as_bytes(), r#""Ã«""#),
    ] {
        assert_eq!(read(reply(200, &format!("content-type: {content_type}"), body)).await.0, value);
    }
}

#[tokio::test]
async fn headers_are_read_as_servers_write_them() {
    let gbk = b"\xbf\xe2\xb4\xe6";
    for content_type in [
        "text/plain ; charset=gbk",
        "Text/Plain;CHARSET=\"GBK\";",
        "text/plain; name=\"a;charset=utf-8, 库\"; charset = 'gb2312'",
        "text/plain; charset=gbk, text/plain",
    ] {
        assert_eq!(read(reply(200, &format!("content-type: {content_type}"), gbk)).await.0, r#""库存""#);
    }
    for content_type in
        ["application/json;", "application/json ; charset=", "application/json; utf-8", "json"]
    {
        assert_eq!(read(reply(200, &format!("content-type: {content_type}"), "[1]")).await.0, "[1]");
    }
    assert_eq!(read(reply(200, "content-type: text/plain ; charset=utf-8", "1")).await.0, r#""1""#);
    for encoding in ["GZIP", "x-gzip", "identity, gzip", "gzip,"] {
        assert_eq!(read(encoded(encoding, compress("gzip", "a").await)).await.0, r#""a""#, "{encoding}");
    }
    let many = |count| (0..count).map(|index| format!("x-{index}: 1\n")).collect::<String>();
    for headers in [many(120), many(990), "x-a : 1".into(), "x-a: folded\n over two lines".into()] {
        assert_eq!(read(reply(200, &headers, "1")).await.0, "1");
    }
    assert!(read(reply(200, &many(1001), "1")).await.0.contains("head is too large"));
}

#[tokio::test]
async fn a_document_can_name_its_own_encoding() {
    let xml = |label: &str, text: &[u8]| {
        [format!("<?xml version='1.0' encoding='{label}'?><a>").as_bytes(), text, b"</a>"].concat()
    };
    let utf_16: Vec<_> = "\u{feff}<a>库存</a>".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gbk = b"\xbf\xe2\xb4\xe6";
    for (content_type, body, text) in [
        ("text/xml", xml("GBK", gbk), "库存"),
        ("text/plain", xml("gb2312", gbk), "库存"),
        ("application/soap+xml", xml("ISO-8859-1", b"Zo\xeb"), "Zoë"),
        ("application/xml", utf_16, "库存"),
        ("application/xml", xml("utf-16", "库存".as_bytes()), "库存"),
        ("application/xml; charset=utf-8", xml("GBK", "库存".as_bytes()), "库存"),
        ("application/xml; charset=utf-8", xml("GBK", gbk), "库存"),
        ("text/html", [b"<a><meta charset=\"gbk\"/>", &gbk[..], b"</a>"].concat(), "库存"),
    ] {
        let result = read(reply(200, &format!("content-type: {content_type}"), body)).await.0;
        assert!(result.ends_with(&format!(">{text}</a>\"")), "{content_type}: {result}");
    }
    let backend = Backend::always(reply(200, "content-type: text/xml", xml("GBK", gbk))).await;
    let flow = GET.replace("${steps.a}", "${parseXml(steps.a)}");
    assert_eq!(backend.result(&flow, "{}").await, r#"{"a":"库存"}"#);
}

#[tokio::test]
async fn read_as_overrules_the_content_type() {
    for (read_as, content_type, body, value) in [
        ("json", "text/plain; charset=iso-8859-1", r#"["Zoë"]"#, r#"["Zoë"]"#),
        ("json", "application/octet-stream", "[1]", "[1]"),
        ("text", "application/json", "1\n2\n", r#""1\n2\n""#),
        ("text", "binary/octet-stream", "", r#""""#),
        ("bytes", "text/csv", "\u{feff}a", r#""77u/YQ==""#),
    ] {
        let backend = Backend::always(reply(200, &format!("content-type: {content_type}"), body)).await;
        let flow = GET.replace("    retry", &format!("    read_as: {read_as}\n    retry"));
        assert_eq!(backend.result(&flow, "{}").await, value);
    }
}

#[tokio::test]
async fn json_lines_can_be_read_however_few_they_are() {
    let flow = GET.replace("${steps.a}", "${parseJsonLines(steps.a)}");
    for (body, rows) in [("", "[]"), ("1", "[1]"), ("1\r\n{}\r\n", "[1,{}]")] {
        let backend = Backend::always(reply(200, "content-type: application/x-ndjson", body)).await;
        assert_eq!(backend.result(&flow, "{}").await, rows);
    }
}

#[tokio::test]
async fn set_cookie_is_a_list_even_of_one() {
    let flow = GET.replace("${steps.a}", "${info.a.headers.set-cookie}");
    for (headers, value) in [
        (
            "set-cookie: a=1; Expires=Fri, 01 Jan 2100\nset-cookie: b=2",
            r#"["a=1; Expires=Fri, 01 Jan 2100","b=2"]"#,
        ),
        ("set-cookie: a=1", r#"["a=1"]"#),
        ("", "null"),
    ] {
        assert_eq!(Backend::always(reply(200, headers, "")).await.result(&flow, "{}").await, value);
    }
}

#[tokio::test]
async fn only_statuses_that_may_pass_are_retried() {
    for (status, calls) in [(408, 2), (429, 2), (500, 2), (503, 2), (501, 1), (400, 1), (404, 1), (409, 1)] {
        assert_eq!(read(reply(status, "", "")).await.1, calls, "{status}");
    }
}

#[tokio::test]
async fn a_refused_connection_is_retried_and_needs_no_undo() {
    // A socket that is bound but does not listen keeps its port from other tests.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let flow = "steps: {a: {post: '${env.URL}', retry: {attempts: 2, backoff: 0ms}, undo: {value: 1}}}";
    let run = crate::run_with(
        crate::loader().env("URL", format!("http://{}", closed.local_addr().unwrap())),
        flow,
        "{}",
    )
    .await;
    assert!(crate::result(&run).contains("could not connect"));
    assert_eq!((run.report().steps[0].attempts, run.report().steps[0].undo), (2, None));
}

/// From the first call on, the clock is moved by hand: left to itself, it would jump while a reply is on its way.
async fn attempts_of(reply: Vec<u8>, retry: &str) -> Vec<AttemptReport> {
    let backend = Backend::always(reply).await;
    let flow = format!("{{deadline: 1000h, steps: {{a: {{get: '${{env.URL}}', retry: {retry}}}}}}}");
    let run = tokio::spawn(backend.loader().load_text("flow.yaml", &flow).unwrap().run(&()).unwrap());
    while backend.requests().is_empty() {
        tokio::task::yield_now().await;
    }
    tokio::time::pause();
    while !run.is_finished() {
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    run.await.unwrap().report().steps[0].attempt_log.clone()
}

#[tokio::test]
async fn a_retry_waits_for_as_long_as_retry_after_says() {
    let attempts = attempts_of(reply(429, "retry-after: 3600", ""), "2").await;
    let [first, second] = &attempts[..] else { panic!("{attempts:?}") };
    let pause = second.started - first.started - first.ran;
    assert!((3599..3610).contains(&pause.as_secs()), "{pause:?}");
}

#[tokio::test]
async fn a_call_that_times_out_is_retried() {
    let attempts = attempts_of(HANG, "{attempts: 2, attempt_timeout: 1h}").await;
    let [first, _] = &attempts[..] else { panic!("{attempts:?}") };
    assert_eq!(first.error.as_ref().unwrap().kind, ErrorKind::Timeout);
}

#[tokio::test]
async fn a_retry_after_that_cannot_fit_ends_the_step_at_once() {
    for wait in ["3600", "Fri, 01 Jan 2100 00:00:00 GMT", "18446744073709551615"] {
        let (error, calls) = read(reply(429, &format!("retry-after: {wait}"), "")).await;
        assert_eq!((&*error, calls), ("step `a` failed: GET URL/a answered 429 Too Many Requests", 1));
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (error, calls) = read(reply(307, "location: /elsewhere", "")).await;
    assert!(
        error.ends_with("answered 307 Temporary Redirect (redirects are not followed)") && calls == 1,
        "{error}"
    );
}

#[tokio::test]
async fn a_fallback_and_info_see_the_status_and_body() {
    let backend =
        Backend::always(reply(409, "content-type: application/json\nX-Left: 0", r#"{"code":"no_stock"}"#))
            .await;
    let flow = "
steps:
  a:
    get: ${env.URL}
    fallback: ['${error.step}', '${error.kind}', '${error.status}', '${error.body.code}']
  b: {get: '${env.URL}', accept_status: [409]}
output: ${[steps.a, info.a.outcome, info.a.error.status, info.a.headers.x-left, steps.b.code, info.b.status, info.b.error]}
";
    assert_eq!(
        backend.result(flow, "{}").await,
        r#"[["a","failed",409,"no_stock"],"degraded",409,"0","no_stock",409,null]"#
    );
}

#[tokio::test]
async fn a_retry_condition_widens_or_narrows_what_is_retried() {
    for (status, calls) in [(409, 2), (503, 1)] {
        let backend = Backend::always(reply(status, "", "")).await;
        backend.result(&GET.replace("0ms", "0ms, when: '${error.status == 409}'"), "{}").await;
        assert_eq!(backend.requests().len(), calls);
    }
}

#[tokio::test]
async fn a_passed_status_fails_the_run_and_is_meant_for_the_caller() {
    let backend = Backend::always(json(401, r#"{"why": "expired"}"#)).await;
    for (passed, meant) in [(401, true), (403, false)] {
        let run =
            backend.run(&format!("steps: {{a: {{get: '${{env.URL}}', pass_status: {passed}}}}}"), "{}").await;
        let failure = run.result().unwrap_err().cause().downcast_ref::<Failure>().unwrap();
        assert_eq!((failure.status(), failure.is_meant_for_caller()), (Some(401), meant));
        assert_eq!(failure.body().to_string(), r#"{"why":"expired"}"#);
    }
}

#[tokio::test]
async fn only_a_required_call_fails_the_page() {
    let flow =
        "steps: {price: {get: '${env.URL}/price'}, coupon: {get: '${env.URL}/coupon', optional: true}}";
    let failing = |path: &'static str| {
        Backend::start(
            move |request| if request.line.ends_with(path) { json(500, "") } else { json(200, "1") },
        )
    };
    assert!(
        failing("price")
            .await
            .result(flow, "{}")
            .await
            .starts_with("step `price` failed: GET URL/price answered 500")
    );
    let run = failing("coupon").await.run(flow, "{}").await;
    assert_eq!(
        (run.status(), crate::result(&run)),
        (Status::Degraded, r#"{"price":1,"coupon":null}"#.into())
    );
    assert_eq!(run.report().step("coupon").unwrap().outcome, Outcome::Degraded);
}
