use http::HeaderMap;
use stepweave_file::{Json, RequestHeaders};

use crate::backend::*;

#[tokio::test]
async fn no_secret_reaches_a_report_or_an_error_even_when_it_is_echoed() {
    let backend = Backend::start(|request| {
        let echoed = request
            .headers
            .iter()
            .filter(|header| ["authorization", "x-key", "x-tenant"].contains(&&*header.0));
        reply(401, "", format!("{} {:?}", request.line, echoed.map(|header| &header.1).collect::<Vec<_>>()))
    })
    .await;
    let flow = r#"
forward_headers: [x-tenant]
steps:
  in_header: {get: '${env.URL}', headers: {authorization: 'Bearer ${env.TOKEN}'}, optional: true}
  encoded: {get: '${env.URL}', headers: {x-key: "${base64.encode('me:' + env.TOKEN)}"}, optional: true}
  in_query: {get: '${env.URL}', query: {token: '${env.TOKEN}'}, optional: true}
  in_url: {get: '${env.HOOK}', optional: true}
  in_expression: {value: '${int(env.TOKEN)}', optional: true}
  in_function: {call: leak, with: '${env.TOKEN}', optional: true}
  in_message:
    after: [in_header, encoded, in_query, in_url, in_expression, in_function]
    fail: ${env.TOKEN} ${request.headers.x-tenant} ${info.in_header.error.body}
"#;
    let hook = backend.url.replace("//", "//user:sesame-pass@") + "/hooks/sesame-path";
    let leak = async |_, with: Json| Err::<(), _>(format!("bad {with}").into());
    let mut loader = backend.loader().env("TOKEN", "sesame/tok+en").env("HOOK", hook).function("leak", leak);
    let incoming = HeaderMap::from_iter([("x-tenant".parse().unwrap(), "sesame-tenant".parse().unwrap())]);
    let options = RequestHeaders::from(incoming).into_options();
    let run = loader.load_text("flow.yaml", flow).unwrap().run_with(&(), options).unwrap().await;
    let shown = format!("{} {run:?} {loader:?}", serde_json::to_string(run.report()).unwrap());
    let requests = backend.requests();
    let sent: Vec<_> = requests
        .iter()
        .flat_map(|request| [request.header("x-key"), request.header("authorization")].concat())
        .collect();
    assert_eq!(sent.len(), 3);
    for secret in sent.iter().map(|value| value.rsplit(' ').next().unwrap()).chain(["sesame"]) {
        assert!(!shown.contains(secret), "{secret} in {shown}");
    }
    assert!(shown.contains(&format!("GET {}/*** answered 401", backend.url)), "{shown}");
}

#[tokio::test]
async fn input_and_replies_are_never_evaluated() {
    let backend = Backend::always(json(200, r#""${env.SECRET}""#)).await;
    let flow = "{input: {a: string}, steps: {b: {get: '${env.URL}'}}, output: ['${input.a}', 'x${steps.b}', '${size(env.SECRET)}']}";
    let run =
        crate::run_with(backend.loader().env("SECRET", "sesame"), flow, r#"{"a": "${env.SECRET}"}"#).await;
    assert_eq!(crate::result(&run), r#"["${env.SECRET}","x${env.SECRET}",6]"#);
}

#[test]
fn a_variable_that_is_no_url_is_not_shown() {
    let error = crate::loader()
        .env("URL", "sesame")
        .load_text("flow.yaml", "steps: {a: {get: '${env.URL}/a'}}")
        .unwrap_err();
    assert!(
        error.to_string().contains("must begin with `http://`") && !error.to_string().contains("sesame"),
        "{error}"
    );
}
