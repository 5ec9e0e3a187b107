//! Checks against programs that we did not write. `.ci/run` installs and starts them.

use serde_json::{Value, json};

use crate::support::*;

const AGAINST_HTTPBIN: &str = r#"
deadline: 2m
input: {text: string}
steps:
  query: {get: '${env.URL}/get', query: {id: [7, 9], q: '${input.text}'}, headers: {x-n: '${1 + 1}'}}
  json: {put: '${env.URL}/put', body: {big: 18446744073709551615, text: '${input.text}'}}
  form: {post: '${env.URL}/post', form: {a: {b: '${input.text}'}}}
  patch: {patch: '${env.URL}/patch'}
  delete: {delete: '${env.URL}/delete'}
  basic: {get: '${env.URL}/basic-auth/ann/pw', headers: {authorization: "Basic ${base64.encode('ann:pw')}"}}
  compressed: {for_each: [gzip, deflate, brotli], get: '${env.URL}/${item}'}
  text: {get: '${env.URL}/robots.txt'}
  empty: {get: '${env.URL}/status/204'}
  accepted: {get: '${env.URL}/status/404', accept_status: 404}
  retried: {get: '${env.URL}/status/503', retry: 2, fallback: '${error.status}'}
  redirect: {get: '${env.URL}/redirect/1', fallback: '${error.status}'}
  slow: {get: '${env.URL}/delay/10', timeout: 200ms, fallback: '${error.kind}'}
  dripped: {get: '${env.URL}/drip?duration=10&numbytes=10', timeout: 200ms, fallback: '${error.kind}'}
  binary: {get: '${env.URL}/image/png'}
  followed: {get: '${env.URL}/absolute-redirect/2', follow_redirects: true}
  uploaded: {post: '${env.URL}/post', multipart: {a: '${input.text}', file: {content: '${steps.binary}', type: image/png}}}
output:
  sent: ${[steps.query.args, steps.query.headers['X-N'], steps.json.json, steps.form.form]}
  keyed: ${[steps.query, steps.patch, steps.delete].map(reply, 'Idempotency-Key' in reply.headers)}
  read: ${[steps.basic.user, steps.compressed.map(reply, reply.method), steps.text.startsWith('User-agent'), steps.empty]}
  failures: ${[info.accepted.status, steps.retried, steps.redirect, steps.slow, steps.dripped]}
  moved: ${steps.followed.url.endsWith('/get')}
  uploaded: ${[steps.uploaded.form, steps.uploaded.files.file == 'data:image/png;base64,' + base64.encode(steps.binary)]}
"#;

#[tokio::test]
#[ignore = "needs httpbin on loopback, at HTTPBIN_URL"]
async fn httpbin_understands_our_requests_and_we_its_replies() {
    let text = "a&b=c +库/\"";
    let workdir =
        Workdir::with(&[("flow.yaml", AGAINST_HTTPBIN)]).env("URL", &std::env::var("HTTPBIN_URL").unwrap());
    let ended = workdir.run(&["run", "flow.yaml", "--input", &json!({"text": text}).to_string()]).await;
    let expected = json!({
        "sent": [{"id": ["7", "9"], "q": text}, "2", {"big": u64::MAX, "text": text}, {"a[b]": text}],
        "keyed": [false, true, true],
        "read": ["ann", ["GET", "GET", "GET"], true, null],
        "failures": [404, 503, 302, "timeout", "timeout"],
        "moved": true,
        "uploaded": [{"a": text}, true],
    });
    assert_eq!(serde_json::from_str::<Value>(&ended.out).ok(), Some(expected), "{ended:?}");
}

#[tokio::test]
#[ignore = "needs check-jsonschema on the PATH"]
async fn a_validator_takes_the_schema_and_tells_good_flows_from_bad() {
    let workdir = Workdir::with(&[("httpbin.yaml", AGAINST_HTTPBIN)]);
    std::fs::write(workdir.path("schema.json"), workdir.run(&["schema"]).await.out).unwrap();
    let is_valid = |file: std::path::PathBuf| {
        let mut validator = std::process::Command::new("check-jsonschema");
        validator.arg("--schemafile").arg(workdir.path("schema.json")).arg(file).status().unwrap().success()
    };
    for example in ["order", "user-home", "product-page", "data-sync"] {
        assert!(is_valid(in_repository(&format!("examples/{example}.yaml"))), "{example}");
    }
    assert!(is_valid(workdir.path("httpbin.yaml")));
    for step in ["{value: 1, timeout: 300}", "{value: 1, tiemout: 1s}", "{value: 1, get: x}", "{when: true}"]
    {
        std::fs::write(workdir.path("bad.yaml"), format!("steps: {{a: {step}}}")).unwrap();
        assert!(!is_valid(workdir.path("bad.yaml")), "{step}");
    }
}
