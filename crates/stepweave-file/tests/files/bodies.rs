//! Bytes, charsets and multipart forms, as they are sent and received.

use crate::backend::*;
use crate::flow_tests::{passes, problems};
use crate::loader;

/// Sends one POST with these keys. Gives what arrived, or else the step's error.
async fn post(keys: &str) -> Result<Request, String> {
    let backend = Backend::always(reply(204, "", "")).await;
    let result = backend.result(&format!("steps:\n  a: {{post: '${{env.URL}}', {keys}}}"), "{}").await;
    backend.requests().pop().ok_or(result)
}

async fn refusal(keys: &str) -> String {
    post(keys).await.err().expect("nothing is sent")
}

/// The body with `B` for its boundary, and with plain line breaks.
fn parts(request: &Request) -> String {
    let (_, boundary) = request.header("content-type")[0].split_once("; boundary=").unwrap();
    request.body.replace(boundary, "B").replace("\r\n", "\n")
}

#[tokio::test]
async fn a_file_that_is_fetched_and_sent_on_keeps_every_byte() {
    let every_byte: Vec<u8> = (0..=255).collect();
    let flow = "steps: {a: {get: '${env.URL}'}, b: {put: '${env.URL}', body: '${steps.a}'}}";
    for (header, file) in [
        ("content-type: image/png", &every_byte[..]),
        ("content-type: image/png; charset=ISO-8859-1", &every_byte),
        ("content-type: application/pdf", b"%PDF-1.4 in ASCII alone"),
        ("content-type: application/octet-stream", b"\xef\xbb\xbf{ \"a\": 1 }"),
        ("content-type: binary/octet-stream", b""),
        ("content-type: application/vnd.unknown", b"\xff\xfea\0"),
        ("content-type: text/csv", b"Zo\xeb"),
        ("", &every_byte),
    ] {
        let backend = Backend::always(reply(200, header, file)).await;
        backend.result(flow, "{}").await;
        let sent = &backend.requests()[1];
        assert_eq!(
            (&sent.bytes[..], sent.header("content-type")),
            (file, vec!["application/octet-stream"]),
            "{header}"
        );
    }
}

#[tokio::test]
async fn bytes_are_sent_as_they_are_under_any_type_and_are_base64_inside_json() {
    for content_type in
        ["image/png", "application/json", "text/csv", "text/plain; charset=gbk", "a/b; charset=binary"]
    {
        let keys =
            format!(r#"headers: {{content-type: '{content_type}'}}, body: "${{base64.decode('/wA=')}}""#);
        assert_eq!(post(&keys).await.unwrap().bytes, [255, 0], "{content_type}");
    }
    let as_xml = r#"headers: {content-type: text/xml}, body: "${raw(base64.decode('/wA='))}""#;
    assert_eq!(post(as_xml).await.unwrap().bytes, [255, 0]);
    assert_eq!(post("body: {a: !!binary /wA=}").await.unwrap().body, r#"{"a":"/wA="}"#);
}

#[tokio::test]
async fn an_error_says_how_many_bytes_it_got_and_masks_those_that_are_text() {
    for (body, quote) in [(&b"\x89PNG"[..], "(4 bytes)"), (b"no such key: s3cr3t-value", "no such key: ***")]
    {
        let backend = Backend::always(reply(404, "content-type: application/octet-stream", body)).await;
        let flow = "steps: {a: {get: '${env.URL}', headers: {x-api-key: '${env.KEY}'}}}";
        let error =
            crate::result(&crate::run_with(backend.loader().env("KEY", "s3cr3t-value"), flow, "{}").await);
        assert!(error.ends_with(&format!("answered 404 Not Found: {quote}")), "{error}");
    }
}

#[tokio::test]
async fn text_is_written_in_the_charset_that_it_is_declared_in() {
    for (content_type, body, sent) in [
        ("text/plain; charset=GBK", "body: 库存", &b"\xbf\xe2\xb4\xe6"[..]),
        ("text/plain; charset=iso-8859-1", "body: Zoë", b"Zo\xeb"),
        ("text/plain; charset=utf-16", "body: é", b"\xfe\xff\0\xe9"),
        ("text/plain; charset=UTF-16LE", "body: é", b"\xe9\0"),
        ("application/json; charset=gbk", "body: [库存]", b"[\"\xbf\xe2\xb4\xe6\"]"),
        ("application/json; charset=gbk", "body: [库😀]", br#"["\u5e93\ud83d\ude00"]"#),
        ("application/json; charset=iso-8859-1", "body: [ë]", br#"["\u00eb"]"#),
        ("application/x-www-form-urlencoded; charset=gbk", "form: {库: 存}", b"%BF%E2=%B4%E6"),
        (
            "text/xml",
            r#"body: "<?xml version='1.0' encoding='GBK'?><a>${'库&'}</a>""#,
            b"<?xml version='1.0' encoding='GBK'?><a>\xbf\xe2&amp;</a>",
        ),
    ] {
        let request = post(&format!("headers: {{content-type: '{content_type}'}}, {body}")).await.unwrap();
        assert_eq!(request.bytes, sent, "{content_type}");
    }
}

#[tokio::test]
async fn a_character_that_the_charset_lacks_fails_the_step_before_anything_is_sent() {
    for (content_type, body, reason) in [
        ("text/plain; charset=gbk", "a😀", "U+1F600, which GBK cannot hold"),
        ("text/plain; charset=iso-8859-1", "5 €", "U+20AC, which ISO-8859-1 cannot hold"),
        ("text/plain; charset=us-ascii", "ë", "U+00EB, which US-ASCII cannot hold"),
        ("text/plain; charset=shift_jis", "¥5", "U+00A5, which Shift_JIS cannot hold"),
        ("application/x-www-form-urlencoded; charset=gbk", "a=${'库'}", "write `form` in place of `body`"),
    ] {
        let error = refusal(&format!("headers: {{content-type: '{content_type}'}}, body: \"{body}\"")).await;
        assert!(error.ends_with(reason), "{error}");
    }
}

#[tokio::test]
async fn a_multipart_form_has_fields_and_files() {
    let request = post(
        r#"multipart: {
      tag: [a, b], gone: null, user: {name: 库, content: x},
      files: [{content: !!binary UE5H, filename: "a\"\r\n\\.png", type: image/png}, {content: null, filename: absent}],
      notes: {content: text, filename: a.txt}, meta: {content: {a: 1}}, bare: !!binary UE5H}"#,
    )
    .await
    .unwrap();
    assert!(request.header("content-type")[0].starts_with("multipart/form-data; boundary="));
    let expected = [
        "\"tag\"\n\na",
        "\"tag\"\n\nb",
        "\"user[name]\"\n\n库",
        "\"user[content]\"\n\nx",
        "\"files\"; filename=\"a%22%0D%0A\\\\.png\"\nContent-Type: image/png\n\nPNG",
        "\"notes\"; filename=\"a.txt\"\nContent-Type: text/plain\n\ntext",
        "\"meta\"\nContent-Type: application/json\n\n{\"a\":1}",
        "\"bare\"; filename=\"bare\"\nContent-Type: application/octet-stream\n\nPNG",
    ];
    let expected = expected.map(|part| format!("--B\nContent-Disposition: form-data; name={part}\n"));
    assert_eq!(parts(&request), expected.concat() + "--B--\n");
}

#[tokio::test]
async fn a_form_with_a_multipart_type_has_parts_and_the_same_body_each_time() {
    let keys = "headers: {content-type: 'multipart/form-data; boundary=mine'}, form: {a: --mine}";
    let (first, second) = (post(keys).await.unwrap(), post(keys).await.unwrap());
    assert_eq!(parts(&first), "--B\nContent-Disposition: form-data; name=\"a\"\n\n--mine\n--B--\n");
    assert_eq!(first.bytes, second.bytes);
}

#[tokio::test]
async fn a_body_that_does_not_fit_its_type_is_refused() {
    for (keys, reason) in [
        (
            "headers: {content-type: multipart/form-data}, body: {a: 1}",
            "write `multipart` in place of `body`",
        ),
        ("headers: {content-type: image/png}, multipart: {a: 1}", "needs a multipart `Content-Type`"),
        ("headers: {content-type: 'text/plain; charset=klingon'}, body: a", "unknown charset `klingon`"),
        ("form: {a: 1}, multipart: {a: 1}", "a `form` or a `multipart`, not both"),
        ("body: !!binary '*'", "is not base64"),
    ] {
        let flow = format!("steps: {{a: {{post: 'http://a.test', {keys}}}}}");
        let error = loader().load_text("flow.yaml", &flow).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    for (keys, reason) in [
        ("multipart: {a: {content: !!binary UE5H, name: a.png}}", "the file `a` has the field `name`"),
        (r#"multipart: {a: {content: b, type: "a/b\r\nx: y"}}"#, "holds a line break"),
        (r#"headers: {content-type: "${'multipart/mixed'}"}, body: {a: 1}"#, "has no parts"),
    ] {
        let error = refusal(keys).await;
        assert!(error.contains(reason), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn flow_tests_can_mock_and_expect_bytes() {
    let flow = "
steps:
  photo: {get: '${env.URL}'}
  name: {get: '${env.URL}'}
  store: {put: '${env.URL}', body: '${steps.photo}'}
  share: {post: '${env.URL}', multipart: {file: {content: '${steps.photo}', filename: '${steps.name}'}}}
output: ${steps.photo}
";
    let tests = "
tests:
  all:
    mocks:
      photo: {reply: !!binary /wA=}
      name: {reply: 库存, headers: {content-type: text/plain; charset=gbk}}
      store: {}
      share: {}
    expect:
      output: /wA=
      calls:
        store: {body: !!binary /wA=}
        share: {body: {file: {content: !!binary /wA=, filename: 库存}}}
";
    passes(flow, tests).await;
    let wrong = tests.replace("body: !!binary /wA=", "body: !!binary /wE=");
    assert!(problems(&[("flow.yaml", flow)], &wrong).await.contains(r#"`call.body` is "/wA=", not "/wE=""#));
}
