use http::HeaderMap;
use stepweave_file::RequestHeaders;

use crate::backend::*;

const BY_PATH: &str = "
input: {id: string}
steps:
  a:
    get: ${env.URL}/files/${input.id}
";

async fn quiet() -> Backend {
    Backend::always(reply(204, "", "")).await
}

#[tokio::test]
async fn each_method_is_sent_by_its_name_and_all_but_get_with_a_key() {
    for method in ["get", "post", "put", "patch", "delete"] {
        let backend = quiet().await;
        backend.result(&format!("steps: {{a: {{{method}: '${{env.URL}}/a'}}}}"), "{}").await;
        assert_eq!(backend.lines(), [format!("{} /a", method.to_uppercase())]);
        assert_eq!(backend.requests()[0].header("idempotency-key").is_empty(), method == "get");
    }
}

#[tokio::test]
async fn a_path_value_stays_in_its_segment() {
    let backend = quiet().await;
    for id in ["a/b", "a?b#c", "%2e%2e", "库 存", "${env.URL}"] {
        backend.result(BY_PATH, &format!(r#"{{"id": "{id}"}}"#)).await;
    }
    let sent = ["a%2Fb", "a%3Fb%23c", "%252e%252e", "%E5%BA%93%20%E5%AD%98", "%24%7Benv.URL%7D"];
    assert_eq!(backend.lines(), sent.map(|id| format!("GET /files/{id}")));
}

#[tokio::test]
async fn a_value_that_would_change_the_path_is_refused() {
    let backend = quiet().await;
    for id in ["..", ".", ""] {
        let error = backend.result(BY_PATH, &format!(r#"{{"id": "{id}"}}"#)).await;
        assert!(
            error.starts_with("step `a` failed: `${input.id}` (flow.yaml:5) makes a path segment"),
            "{error}"
        );
    }
    let null = backend.result(&BY_PATH.replace("string", "{type: string, optional: true}"), "{}").await;
    assert!(null.ends_with("is null, which cannot stand in a URL"), "{null}");
    assert_eq!(backend.lines(), [""; 0]);
}

#[tokio::test]
async fn a_value_can_be_part_of_a_segment_after_a_variable_with_a_path() {
    let backend = quiet().await;
    let flow = BY_PATH.replace("string", "integer").replace("id}\n", "id}.json\n");
    crate::run_with(backend.loader().env("URL", format!("{}/v1/", backend.url)), &flow, r#"{"id": 7}"#)
        .await
        .into_result()
        .unwrap();
    assert_eq!(backend.lines(), ["GET /v1/files/7.json"]);
}

#[tokio::test]
async fn queries_and_forms_repeat_lists_nest_objects_and_leave_out_nulls() {
    let backend = quiet().await;
    let flow = "
steps:
  a:
    post: ${env.URL}/a?fixed=1
    query: {id: [7, 9], q: a&b=c +, gone: null}
    form: {a: {b: 1, gone: ~}, rows: [{sku: x}], on: true}
";
    backend.result(flow, "{}").await;
    let request = &backend.requests()[0];
    assert_eq!(request.line, "POST /a?fixed=1&id=7&id=9&q=a%26b%3Dc%20%2B");
    assert_eq!(request.body, "a%5Bb%5D=1&rows%5B0%5D%5Bsku%5D=x&on=true");
    assert_eq!(request.header("content-type"), ["application/x-www-form-urlencoded"]);
}

#[tokio::test]
async fn a_header_value_with_a_line_break_is_refused() {
    let backend = quiet().await;
    let flow = "{input: {note: string}, steps: {a: {get: '${env.URL}', headers: {x-note: '${input.note}'}}}}";
    let error = backend.result(flow, r#"{"note": "hi\r\nx-admin: true"}"#).await;
    assert_eq!(
        error,
        "step `a` failed: the value of the header `x-note` holds a line break or another control character"
    );
    assert!(backend.requests().is_empty());
}

#[tokio::test]
async fn every_digit_and_the_files_order_are_kept_in_url_body_and_output() {
    let backend = Backend::start(|request| json(200, &request.body)).await;
    let flow = "
input: {a: integer, b: integer, quantity: integer}
steps:
  echo:
    put: ${env.URL}/${input.a}/${input.b}
    body:
      z: ${input.a}
      b: ${input.b}
      quantity: ${input.quantity}
      text: ${input.quantity} of $${them}
      price: 1.10
output: ${steps.echo}
";
    let output =
        backend.result(flow, r#"{"a": 9007199254740993, "b": 18446744073709551615, "quantity": 2}"#).await;
    assert_eq!(
        output,
        r#"{"z":9007199254740993,"b":18446744073709551615,"quantity":2,"text":"2 of ${them}","price":1.10}"#
    );
    assert_eq!(backend.lines(), ["PUT /9007199254740993/18446744073709551615"]);
    assert_eq!(backend.requests()[0].header("content-type"), ["application/json"]);
}

#[tokio::test]
async fn a_string_body_is_sent_as_it_is_under_another_content_type() {
    let backend = quiet().await;
    let flow = "
sequential: true
steps:
  a: {post: '${env.URL}', body: <a/>, headers: {Content-Type: text/xml}}
  b: {post: '${env.URL}', body: <a/>}
  c: {post: '${env.URL}'}
";
    backend.result(flow, "{}").await;
    let requests = backend.requests();
    assert_eq!(requests.iter().map(|request| &*request.body).collect::<Vec<_>>(), ["<a/>", "\"<a/>\"", ""]);
    assert_eq!(requests[2].header("content-length"), ["0"]);
}

#[tokio::test]
async fn only_listed_headers_are_forwarded_with_all_their_values() {
    let backend = quiet().await;
    let flow = "
forward_headers: [X-Tenant]
sequential: true
steps:
  a: {get: '${env.URL}'}
  b: {get: '${env.URL}', forward_headers: [x-other]}
output: [\"${request.headers.x-tenant}\", \"${request.headers['X-Other']}\", '${request.headers.absent}']
";
    let incoming = [("x-tenant", "t1"), ("X-Tenant", "t2"), ("x-other", "o"), ("x-request-id", "r-1")];
    let incoming: HeaderMap =
        incoming.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let flow = backend.loader().load_text("flow.yaml", flow).unwrap();
    let run = flow.run_with(&(), RequestHeaders::from(incoming).into_options()).unwrap().await;
    assert_eq!(crate::result(&run), r#"["t1, t2","o",null]"#);
    let [a, b] = &backend.requests()[..] else { panic!() };
    assert_eq!(
        (a.header("x-tenant"), a.header("x-other"), a.header("x-request-id")),
        (vec!["t1", "t2"], vec![], vec!["r-1"])
    );
    assert_eq!((b.header("x-tenant"), b.header("x-other")), (vec![], vec!["o"]));
}

#[tokio::test]
async fn every_call_carries_the_trace_and_only_writes_carry_a_key_that_retries_keep() {
    let backend =
        Backend::start(|request| reply(if request.line.starts_with("GET") { 200 } else { 503 }, "", ""))
            .await;
    let flow = "
sequential: true
steps:
  read: {get: '${env.URL}'}
  write: {patch: '${env.URL}', retry: {attempts: 2, backoff: 0ms}, optional: true}
  chosen: {post: '${env.URL}', idempotency_key: 'order-${1 + 1}', optional: true}
";
    let run = backend.run(flow, "{}").await;
    let (requests, trace_id) = (backend.requests(), run.report().trace_id.to_string());
    for request in &requests {
        let parent: Vec<_> = request.header("traceparent")[0].split('-').collect();
        assert_eq!((parent[0], parent[1], parent[2].len(), parent[3]), ("00", &*trace_id, 16, "01"));
        assert_eq!(request.header("x-request-id"), [&trace_id]);
    }
    let keys: Vec<_> = requests.iter().map(|request| request.header("idempotency-key")).collect();
    assert!(
        keys[0].is_empty() && keys[1].len() == 1 && keys[1] == keys[2] && keys[3] == ["order-2"],
        "{keys:?}"
    );
}

#[tokio::test]
async fn a_step_that_is_stopped_closes_its_connection() {
    let backend = Backend::always(HANG).await;
    let flow = backend
        .loader()
        .load_text("flow.yaml", "steps: {a: {get: '${env.URL}', timeout: 1h}}\ndeadline: 2h")
        .unwrap();
    let run = tokio::spawn(flow.run(&()).unwrap());
    while backend.requests().is_empty() {
        tokio::task::yield_now().await;
    }
    tokio::time::pause();
    assert_eq!(crate::result(&run.await.unwrap()), "step `a` failed: timed out after 1h");
    backend.closed_by_caller.notified().await;
}

#[tokio::test]
async fn a_body_is_encoded_once() {
    for (content_type, body, sent) in [
        ("application/json", r#"'{"a": 1.10}'"#, r#"{"a":1.10}"#),
        ("application/json", "'[urgent] ${1}'", r#""[urgent] 1""#),
        ("application/json", r#""${'[1]'}""#, r#""[1]""#),
        ("application/x-ndjson", r#""{\"a\":1}\n{\"a\":${2}}\n""#, "{\"a\":1}\n{\"a\":2}\n"),
        ("application/x-ndjson", "[{a: 1}, b]", "{\"a\":1}\n\"b\"\n"),
        ("Application/Problem+JSON; charset=utf-8", "b", r#""b""#),
    ] {
        let backend = quiet().await;
        let step = format!("post: '${{env.URL}}', headers: {{content-type: '{content_type}'}}, body: {body}");
        backend.result(&format!("steps: {{a: {{{step}}}}}"), "{}").await;
        assert_eq!(backend.requests()[0].body, sent);
    }
}

#[tokio::test]
async fn null_is_never_joined_into_a_header_a_query_or_a_key() {
    let backend = quiet().await;
    let flow = |sent| {
        format!(
            "input: {{t: {{type: string, optional: true}}}}\nsteps: {{a: {{post: '${{env.URL}}', {sent}}}}}"
        )
    };
    for (sent, place) in [
        ("headers: {authorization: 'Bearer ${input.t}'}", "a header"),
        ("query: {q: ['name:${input.t}']}", "a query"),
        ("idempotency_key: 'order-${input.t}'", "an idempotency key"),
    ] {
        let error = backend.result(&flow(sent), "{}").await;
        assert!(error.ends_with(&format!("is null, which cannot be joined into {place}")), "{error}");
    }
    backend.result(&flow("query: {q: '${input.t}'}, body: 'got ${input.t}'"), "{}").await;
    assert_eq!((backend.lines(), &*backend.requests()[0].body), (vec!["POST /".into()], "\"got null\""));
}

#[tokio::test]
async fn a_repeat_sees_the_status_and_headers_of_its_last_round() {
    let backend = Backend::start(|request| match &*request.line {
        "GET /" => reply(202, "X-Next: b", ""),
        "GET /?page=b" => reply(202, "X-Next: c", "1"),
        _ => reply(200, "", "2"),
    })
    .await;
    let flow = "
steps:
  poll:
    get: ${env.URL}
    query:
      page: ${info.poll.headers.x-next}
    repeat:
      while: ${info.poll.status == 202}
output: ${[steps.poll, info.poll.status]}
";
    assert_eq!(backend.result(flow, "{}").await, "[[null,1,2],200]");
    assert_eq!(backend.lines(), ["GET /", "GET /?page=b", "GET /?page=c"]);
}
