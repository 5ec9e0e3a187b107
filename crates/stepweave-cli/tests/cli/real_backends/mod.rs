//! Paging, uploads and downloads, against servers that we did not write. Each test starts its own, on loopback.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::daemon::Daemon;
use crate::support::*;

/// Starts a server that prints its URL, runs a flow against it, and gives the flow's output.
async fn run_against(mut server: Command, flow: &str, input: &Value, flags: &[&str]) -> Value {
    server.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let server = Daemon::start(server);
    let url = server.says("Running on ").await;
    let workdir = Workdir::with(&[("flow.yaml", flow)]).env("URL", &url);
    let ended = workdir.run(&[&["run", "flow.yaml", "--input", &input.to_string()], flags].concat()).await;
    serde_json::from_str(&ended.out).unwrap_or_else(|_| panic!("{ended:?}\n{}", server.said()))
}

fn django() -> Command {
    let mut python = Command::new("python3");
    python.arg("-c").arg(include_str!("django_api.py"));
    python
}

/// The base64 of a file that has every byte, and the line breaks and dashes of a multipart body.
fn file() -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let bytes: Vec<u8> = (0..=255).chain(*b"\r\n--stepweave-\r\n\r\n").cycle().take(60_000).collect();
    BASE64_STANDARD.encode(bytes)
}

#[tokio::test]
#[ignore = "needs Django REST framework, for the python3 on the PATH"]
async fn every_kind_of_paging_in_django_rest_framework_is_followed_by_its_own_links() {
    // The first request of each lacks the final slash, which Django answers with a redirect.
    let flow = "
services:
  api: {url: '${env.URL}'}
steps:
  pages:
    for_each: [by-number, by-offset, by-cursor]
    service: api
    get: /${item}
    query: {note: \"a&b c+'库'\"}
    follow_redirects: true
    link: ${previous.?next}
    repeat: {while: '${previous.next != null}'}
output: ${steps.pages.map(pages, pages.map(page, page.results.map(row, row.id)).flatten())}
";
    let ids: Vec<_> = (1..=95).collect();
    assert_eq!(run_against(django(), flow, &json!({}), &[]).await, json!([ids, ids, ids]));
}

#[tokio::test]
#[ignore = "needs Django REST framework, for the python3 on the PATH"]
async fn django_reads_our_multipart_form() {
    let flow = r#"
input: {file: bytes}
steps:
  echo:
    post: ${env.URL}/echo/
    multipart:
      tag: [a, "库\r\n存"]
      photo: {content: '${input.file}', filename: 照片 1.png, type: image/png}
output: ${[steps.echo.fields, steps.echo.files[0].slice(0, 2), steps.echo.files[0][2] == hex(md5(input.file))]}
"#;
    let output = run_against(django(), flow, &json!({"file": file()}), &[]).await;
    assert_eq!(output, json!([{"tag": ["a", "库\r\n存"]}, ["照片 1.png", "image/png"], true]));
}

#[tokio::test]
#[ignore = "needs moto_server on the PATH"]
async fn a_file_comes_back_from_s3_as_it_was_uploaded() {
    // Moto checks no signature, and tells from this header which of its services is meant.
    let flow = "
input: {file: bytes, key: string}
services:
  s3:
    url: ${env.URL}/photos
    headers:
      authorization: AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0
sequential: true
steps:
  bucket: {service: s3, put: ''}
  upload: {service: s3, put: \"/${input.key.split('/')}\", body: '${input.file}'}
  fetched: {service: s3, get: \"/${input.key.split('/')}\"}
  post: {service: s3, post: '', multipart: {key: copy.png, file: {content: '${steps.fetched}', type: image/png}}}
  copy: {service: s3, get: /copy.png}
  list: {service: s3, get: '', query: {list-type: 2}}
output:
  files: ${[steps.fetched, steps.copy]}
  keys: ${parseXml(steps.list).ListBucketResult.Contents.map(object, object.Key)}
";
    let input = json!({"file": file(), "key": "2026/a b+库.bin"});
    for flags in [&[][..], &["--store", "runs.db", "--key", "k"]] {
        let mut moto = Command::new("moto_server");
        moto.args(["--host", "127.0.0.1", "--port", "0"]);
        let output = run_against(moto, flow, &input, flags).await;
        assert_eq!(output["keys"], json!([input["key"], "copy.png"]));
        assert!(output["files"] == json!([file(), file()]));
    }
}
