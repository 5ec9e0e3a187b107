//! What real callers send: webhooks, forms and files. Each is tried in memory and as a stored run.

use axum::Router;
use axum::http::StatusCode;
use axum::response::AppendHeaders;
use axum::routing::get;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::support::*;

const ECHO: (&str, &str) = (
    "echo.yaml",
    "
route: POST /echo
input: {tag: {type: string, default: none}}
output: {body: '${request.body}', size: '${size(request.raw)}', tag: '${input.tag}', given: '${has(request.body)}'}
",
);
const SIGNUP: (&str, &str) = (
    "signup.yaml",
    "
route: POST /signup
input:
  name: string
  age: {type: integer, optional: true}
  news: {type: boolean, default: false}
  tags: {type: list, optional: true}
  photo: {type: bytes, optional: true}
output: {input: '${input}', photo: \"${has(input.photo) ? hex(input.photo) : null}\"}
",
);
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=XX";

/// Asks once in memory and once through the store, and checks that the answers agree.
async fn both(request: RequestBuilder) -> Answer {
    static NEXT_KEY: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let key = NEXT_KEY.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    let stored = request.try_clone().unwrap().header("idempotency-key", key).ask().await;
    let in_memory = request.ask().await;
    assert_eq!(stored.status, in_memory.status, "{stored:?}");
    if in_memory.json.get("run_id").is_none() {
        assert_eq!(stored.text, in_memory.text);
    }
    for name in ["set-cookie", "location", "content-type"] {
        assert_eq!(stored.headers.get_all(name), in_memory.headers.get_all(name));
    }
    in_memory
}

fn typed(request: RequestBuilder, content_type: &str, body: impl AsRef<[u8]>) -> RequestBuilder {
    let request = request.body(body.as_ref().to_vec());
    if content_type.is_empty() { request } else { request.header("content-type", content_type) }
}

fn multipart(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let mut body = Vec::new();
    for (disposition, content) in parts {
        body.extend(format!("--XX\r\nContent-Disposition: form-data; {disposition}\r\n\r\n").as_bytes());
        body.extend([content, &b"\r\n"[..]].concat());
    }
    [body, b"--XX--\r\n".to_vec()].concat()
}

#[tokio::test]
async fn the_body_is_read_as_its_type_says() {
    let site = Site::with(&[ECHO]);
    let served = site.start().await;
    let upload = multipart(&[
        ("name=\"note\"", "库".as_bytes()),
        ("name=\"photo\"; filename=\"a.png\"\r\nContent-Type: image/png", b"\x89PNG\r\n"),
        ("name=\"none\"; filename=\"\"", b""),
    ]);
    let photo = json!({"content": "iVBORw0K", "filename": "a.png", "type": "image/png"});
    let cases: [(&str, &[u8], Value); 14] = [
        ("application/json", br#"{"tag": "x", "new": 1}"#, json!({"tag": "x", "new": 1})),
        ("Application/CloudEvents+JSON ; charset=iso-8859-1", "[\"é\"]".as_bytes(), json!(["é"])),
        ("application/json", b"\xef\xbb\xbf7", json!(7)),
        ("application/json; charset=gbk", b"\"\xbf\xe2\"", json!("库")),
        ("application/json", b"", Value::Null),
        (FORM, b"a=1+2&b=%C3%A9&b=&c[d]=%26", json!({"a": "1 2", "b": ["é", ""], "c[d]": "&"})),
        ("application/x-www-form-urlencoded; charset=GBK", b"a=%BF%E2", json!({"a": "库"})),
        (FORM, br#"{"as": "curl=sends it"}"#, json!({"as": "curl=sends it"})),
        (FORM, b"ping", json!({"ping": ""})),
        (MULTIPART, &upload, json!({"note": "库", "photo": photo})),
        ("text/plain", b"{}", json!("{}")),
        ("application/xml", b"<a>1</a>", json!("<a>1</a>")),
        ("image/png", b"\x89PNG\r\n", json!("iVBORw0K")),
        ("", b"[1]", json!([1])),
    ];
    for (content_type, body, expected) in cases {
        let answer = both(typed(served.request("POST /echo?tag=t"), content_type, body)).await;
        let given = !expected.is_null();
        assert_eq!(answer.json, json!({"body": expected, "size": body.len(), "tag": "t", "given": given}));
    }
}

#[tokio::test]
async fn a_body_that_is_not_what_its_type_says_is_refused() {
    let site = Site::with(&[ECHO]);
    let served = site.start().await;
    let whole = multipart(&[("name=\"a\"", b"1")]);
    let many = "a=&".repeat(10_001);
    let deep = "[".repeat(100_000);
    let cases: [(&str, &[u8], &str); 7] = [
        ("application/json", b"{\"a\":", "is not JSON"),
        ("application/json", deep.as_bytes(), "is not JSON"),
        (FORM, b"a=%FF", "is not UTF-8 text"),
        ("application/x-www-form-urlencoded; charset=nope", b"a=1", "charset `nope`"),
        (FORM, many.as_bytes(), "limit of 10000 fields"),
        (MULTIPART, &whole[..whole.len() - 10], "not a multipart form"),
        ("multipart/form-data", &whole, "not a multipart form"),
    ];
    for (content_type, body, words) in cases {
        both(typed(served.request("POST /echo"), content_type, body)).await.is_problem(400, "invalid", words);
    }
}

#[tokio::test]
async fn a_form_fills_the_input() {
    let site = Site::with(&[SIGNUP]);
    let served = site.start().await;
    let send = async |content_type, body: &[u8]| {
        both(typed(served.request("POST /signup"), content_type, body)).await
    };

    let answer = send(FORM, b"name=Ann+Lee&age=41&news=on&tags=a&tags=b&submit=Go").await;
    assert_eq!(answer.json["input"], json!({"name": "Ann Lee", "age": 41, "news": true, "tags": ["a", "b"]}));
    assert_eq!(send(FORM, b"name=&age=").await.json["input"], json!({"name": "", "news": false}));
    send(FORM, b"name=a&age=old").await.is_problem(400, "invalid", "`age` must be an integer");
    send(FORM, b"name=a&name=b").await.is_problem(400, "invalid", "more than once");

    let file = "name=\"photo\"; filename=\"a.png\"";
    let answer = send(MULTIPART, &multipart(&[("name=\"name\"", b"Ann"), (file, b"\x89\x00\xff")])).await;
    assert_eq!(answer.json["photo"], "8900ff");
    assert_eq!(send("", br#"{"name": "Ann", "photo": "iQD/"}"#).await.json["photo"], "8900ff");
    send("", br#"{"name": "Ann", "photo": "?"}"#).await.is_problem(400, "invalid", "base64");
    let answer = send(MULTIPART, &multipart(&[("name=\"name\"; filename=\"a\"", b"Ann")])).await;
    answer.is_problem(400, "invalid", "`name` is a file");
}

#[tokio::test]
async fn a_part_keeps_its_bytes_and_its_names_however_they_are_written() {
    let site = Site::with(&[ECHO, SIGNUP]);
    let served = site.start().await;
    let send = async |route, disposition: &[u8], content: &[u8]| {
        let head = [b"--XX\r\nContent-Disposition: form-data; ", disposition, b"\r\n\r\n"].concat();
        let body = [&head, content, b"\r\n--XX--\r\n"].concat();
        both(typed(served.request(route), MULTIPART, body)).await.json
    };
    let cases: [(&[u8], Value); 8] = [
        (b"name=photo; filename=a; filename*=UTF-8''%C3%A9.txt", json!("é.txt")),
        (b"name=photo; filename*=iso-8859-1'fr'%E9.txt", json!("é.txt")),
        (b"name=\"photo\"; filename=\"\xe9.txt\"", json!("é.txt")),
        (br#"filename="my name=x; y.txt"; name="photo""#, json!("my name=x; y.txt")),
        (br#"Name="photo"; FileName="'a'""#, json!("'a'")),
        (br#"name="photo"; filename="a\\b\".txt""#, json!(r#"a\b".txt"#)),
        (br#"name="photo"; filename="C:\my\a.txt""#, json!(r"C:\my\a.txt")),
        (b"name=photo\r\nContent-Type: application/octet-stream", Value::Null),
    ];
    for (disposition, filename) in cases {
        let file = &send("POST /echo", disposition, b"abcd").await["body"]["photo"];
        assert_eq!((&file["content"], &file["filename"]), (&json!("YWJjZA=="), &filename));
        assert_eq!(send("POST /signup?name=a", disposition, b"abcd").await["photo"], "61626364");
    }
    assert_eq!(send("POST /signup?name=a", b"name=photo", b"abcd").await["photo"], "61626364");

    let xml = r#"<?xml version="1.0" encoding="ISO-8859-1"?><a>é</a>"#;
    let answer = send("POST /echo", br#"name="a filename=x""#, xml.as_bytes()).await;
    assert_eq!(answer["body"], json!({"a filename=x": xml}));
    let answer = send("POST /echo", b"name=a\r\nContent-Type: text/plain; charset=gbk", b"\xbf\xe2").await;
    assert_eq!(answer["body"], json!({"a": "库"}));
}

#[tokio::test]
async fn json_is_input_under_any_label_and_a_mistake_in_it_is_not_an_empty_form() {
    let site = Site::with(&[SIGNUP]);
    let served = site.start().await;
    for label in ["application/json; charset=GBK", "text/plain; charset=utf-16", MULTIPART, FORM] {
        let answer = both(typed(served.request("POST /signup"), label, r#"{"name": "库存"}"#)).await;
        assert_eq!(answer.json["input"]["name"], "库存", "{label}");
    }
    let in_gbk =
        typed(served.request("POST /signup"), "application/json; charset=GBK", b"{\"name\": \"\xbf\xe2\"}");
    assert_eq!(both(in_gbk).await.json["input"]["name"], "库");
    let mistaken = typed(served.request("POST /signup?name=a"), FORM, r#"age: "x=1""#);
    both(mistaken).await.is_problem(400, "invalid", "not JSON, nor a form");
}

#[tokio::test]
async fn a_null_in_the_input_is_kept_and_what_was_absent_stays_absent() {
    let inputs = "input: {note: {type: string, optional: true}, size: {type: integer, default: 1}}";
    let outer = format!(
        "{inputs}\nsteps:\n  whole: {{flow: _inner.yaml, with: '${{input}}'}}\n  \
         field: {{flow: _inner.yaml, with: {{note: '${{input.note}}'}}}}\n\
         output: ['${{input}}', '${{steps.whole}}', '${{steps.field}}', '${{has(input.note)}}']"
    );
    let site =
        Site::with(&[("outer.yaml", &outer), ("_inner.yaml", &format!("{inputs}\noutput: ${{input}}"))]);
    let served = site.start().await;
    let (kept, absent) = (json!({"note": null, "size": 1}), json!({"size": 1}));
    let answer = both(served.request("POST /flows/outer").body(r#"{"note": null, "size": null}"#)).await;
    assert_eq!(answer.json, json!([kept, kept, absent, false]));
    assert_eq!(both(served.request("POST /flows/outer")).await.json, json!([absent, absent, absent, false]));
}

#[tokio::test]
async fn a_signed_webhook_runs_once_however_often_it_is_delivered() {
    let hook = "
route: POST /hook
key: ${request.body.id}
sequential: true
steps:
  forged:
    when: ${!secureEquals(request.headers['x-signature'], hex(hmac('sha256', request.headers['x-timestamp'], request.raw)))}
    fail: {status: 401, message: the signature is wrong}
  record: {call: work, with: '${request.body.kind}'}
output: {number: '${steps.record}'}
";
    let signer =
        "{input: {key: string, text: string}, output: \"${hex(hmac('sha256', input.key, input.text))}\"}";
    let site = Site::with(&[("hook.yaml", hook), ("sign.yaml", signer)]);
    let served = site.start().await;
    let deliver = async |body: &str, signed: &str, time: &str| {
        let input = json!({"key": time, "text": signed}).to_string();
        let signature = served.request("POST /flows/sign").body(input).ask().await.json;
        let request =
            typed(served.request("POST /hook"), "application/json", body).header("x-timestamp", time);
        request.header("x-signature", signature.as_str().unwrap()).ask().await
    };
    let first = r#"{"id": "e1", "kind": "paid",  "tries": 1}"#;
    let again = r#"{"tries": 2, "kind": "paid", "id": "e1"}"#;
    let other = r#"{"id": "e1", "kind": "refunded"}"#;

    deliver(other, first, "1").await.is_problem(401, "failed", "the signature is wrong");
    assert_eq!(deliver(first, first, "1").await.json, json!({"number": 1}));
    assert_eq!(deliver(again, again, "2").await.json, json!({"number": 1}));
    assert_eq!(deliver(other, other, "3").await.status, 422);
    assert_eq!((site.backend.begun("paid"), site.backend.begun("refunded")), (1, 0));
}

#[tokio::test]
async fn a_real_delivery_is_not_lost_to_a_forged_one_that_is_still_running() {
    let hook = "
route: POST /hook
key: ${request.body.id}
deadline: 1h
sequential: true
steps:
  hold: {call: work, with: hold, read_only: true}
  forged:
    when: ${!secureEquals(request.headers['x-signature'].split(',')[0], hex(md5(b'' + request.raw)))}
    fail: {status: 401, message: the signature is wrong}
  record: {call: work, with: '${request.body.kind}'}
output: ${steps.record}
";
    let site = Site::with(&[("hook.yaml", hook), ("sign.yaml", "output: ${hex(md5(request.raw))}")]);
    let served = site.start().await;
    let deliver = |body: &str, signature: &str| {
        typed(served.request("POST /hook"), "application/json", body).header("x-signature", signature)
    };
    let begin = async |body: &str, signature: &str| {
        deliver(body, signature).header("prefer", "respond-async").ask().await
    };
    for (id, forged_kind, copies_signature) in [(1, "paid", false), (2, "refunded", false), (3, "paid", true)]
    {
        let real = json!({"id": id, "kind": "paid"}).to_string();
        let signed = served.request("POST /flows/sign").body(real.clone()).ask().await.json;
        let signature = signed.as_str().unwrap();
        let space = if copies_signature { " " } else { "" };
        let forged = format!("{}{space}", json!({"id": id, "kind": forged_kind}));
        let forged_signature = if copies_signature { signature } else { "00" };

        site.backend.hold("hold", true);
        let first = begin(&forged, forged_signature).await;
        assert_eq!(
            (first.status, &first.json["id"]),
            (202, &begin(&forged, forged_signature).await.json["id"])
        );
        let answer = begin(&real, signature).await;
        answer.is_problem(503, "rejected", "another signature");
        assert_eq!(answer.header("retry-after"), "1");

        site.backend.hold("hold", false);
        assert_eq!(deliver(&forged, forged_signature).ask().await.status, 401);
        assert_eq!(deliver(&real, signature).ask().await.json, id);
        assert_eq!(deliver(&real, &format!("{signature},again")).ask().await.json, id);
    }
}

#[tokio::test]
async fn a_key_is_not_reused_for_other_bytes_that_the_flow_passes_on() {
    let relay = "
key: ${request.body.id}
steps: {send: {call: work, with: '${string(request.raw)}'}}
output: ${steps.send}
";
    let site = Site::with(&[("relay.yaml", relay)]);
    let served = site.start().await;
    for (amount, status) in [(5, 200), (5, 200), (900, 422)] {
        let body = json!({"id": 1, "amount": amount}).to_string();
        assert_eq!(served.request("POST /flows/relay").body(body).ask().await.status, status);
    }
}

#[tokio::test]
async fn a_stored_run_has_its_body_after_a_restart_and_a_key_is_not_reused_for_another_upload() {
    let upload = "
deadline: 1h
steps: {hold: {call: work, with: hold, read_only: true}}
output: ${[steps.hold > 0, hex(request.raw)]}
";
    let site = Site::with(&[("upload.yaml", upload)]);
    site.backend.hold("hold", true);
    let served = site.start().await;
    let send = |served: &Served, body: &[u8]| {
        typed(served.request("POST /flows/upload"), "application/json", body).header("idempotency-key", "k")
    };
    assert_eq!(send(&served, b"\xff\x00").header("prefer", "respond-async").ask().await.status, 202);
    site.backend.until_running("hold", 1).await;
    served.server.shutdown(std::time::Duration::ZERO).await;

    site.backend.hold("hold", false);
    let served = site.start().await;
    assert_eq!(send(&served, b"\xff\x00").ask().await.json, json!([true, "ff00"]));
    assert_eq!(send(&served, b"\xff\x01").ask().await.status, 422);
}

#[tokio::test]
async fn a_response_has_a_computed_status_several_cookies_and_bytes() {
    let cookies = ["a=1; Expires=Wed, 21 Oct 2026 07:28:00 GMT", "b=2"];
    let login = async move || {
        (
            StatusCode::SEE_OTHER,
            AppendHeaders(cookies.map(|c| ("set-cookie", c))),
            [("location", "/in?key=s3cret-t0ken")],
        )
    };
    let backend = serve(Router::new().route("/login", get(login))).await;
    let relay = "
steps: {login: {get: '${env.URL}/login', accept_status: 303}}
response: {status: '${info.login.status}', headers: {set-cookie: \"${info.login.headers['set-cookie']}\"}}
output: {}
";
    let pass = "{steps: {login: {get: '${env.URL}/login', query: {key: '${env.API_KEY}'}, pass_status: [303]}}, output: 1}";
    let picture = "
input: {status: {type: number, default: 200}}
response: {status: '${input.status}', headers: {content-type: image/png}}
output: ${base64.decode('iQD/')}
";
    let site = Site::with(&[("relay.yaml", relay), ("pass.yaml", pass), ("picture.yaml", picture)]);
    let loader = site.loader().env("URL", backend).env("API_KEY", "s3cret-t0ken");
    let served = Served::start(site.builder().loader(loader)).await;

    let answer = both(served.request("POST /flows/relay")).await;
    assert_eq!(answer.status, 303);
    assert_eq!(Vec::from_iter(answer.headers.get_all("set-cookie")), cookies);
    let answer = both(served.request("POST /flows/pass")).await;
    assert_eq!(
        (answer.status, answer.header("location"), answer.header("set-cookie")),
        (303, "/in?key=***", "")
    );

    for key in [None, Some("k")] {
        let mut request = served.request("POST /flows/picture?status=404");
        if let Some(key) = key {
            request = request.header("idempotency-key", key);
        }
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 404);
        assert_eq!(&response.bytes().await.unwrap()[..], b"\x89\x00\xff");
    }
    let document = served.admin("GET /openapi.json").ask().await.json;
    let described =
        |path: &str, status: &str| document["paths"][path]["post"]["responses"][status].is_object();
    assert!(
        described("/flows/picture", "2XX")
            && !described("/flows/picture", "200")
            && described("/flows/pass", "200")
    );
    for status in ["99", "600", "200.5"] {
        assert_eq!(both(served.request(&format!("POST /flows/picture?status={status}"))).await.status, 500);
    }
}
