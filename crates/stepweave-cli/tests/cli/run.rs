use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use serde_json::Value;

use crate::support::*;

pub const DOUBLE: &str = "
input: {n: integer}
steps:
  negative:
    when: ${input.n < 0}
    fail: ${input.n} is negative
output: {double: '${input.n * 2}'}
";

#[tokio::test]
async fn standard_output_is_the_output_and_nothing_else() {
    let workdir = Workdir::with(&[("double.yaml", DOUBLE), ("in.json", "\u{feff}{\r\n\"n\": 21\r\n}\r\n")]);
    for ended in [
        workdir.run(&["run", "double.yaml", "--input", r#"{"n": 21}"#]).await,
        workdir.run(&["run", "double.yaml", "--input", "@in.json"]).await,
        workdir.pipe(br#"{"n": 21}"#, &["run", "double.yaml", "--input", "-"]).await,
    ] {
        assert_eq!((ended.code, &*ended.out, &*ended.err), (0, "{\"double\":42}\n", ""));
    }
}

#[tokio::test]
async fn a_failed_run_exits_1_with_one_sentence_and_a_report() {
    let workdir = Workdir::with(&[("double.yaml", DOUBLE)]);
    let ended =
        workdir.run(&["run", "double.yaml", "--input", r#"{"n": -1}"#, "--report", "report.json"]).await;
    assert_eq!(
        (ended.code, &*ended.out, &*ended.err),
        (1, "", "error: step `negative` failed: -1 is negative\n")
    );
    let report: Value = serde_json::from_str(&workdir.read("report.json")).unwrap();
    assert_eq!(
        [&report["flow"], &report["status"], &report["error"]["step"]],
        ["double", "failed", "negative"]
    );
}

#[tokio::test]
async fn a_degraded_run_exits_0_and_warns_once_without_its_secrets() {
    let echo = async |headers: HeaderMap| {
        (StatusCode::FORBIDDEN, format!("{:?} {:?}", headers["x-tenant"], headers["x-key"]))
    };
    let url = serve(Router::new().route("/", get(echo))).await;
    let flow = "{forward_headers: x-tenant, steps: {a: {get: '${env.URL}', headers: {x-key: '${env.KEY}'}, fallback: 0}}}";
    let workdir = Workdir::with(&[("flow.yaml", flow)]).env("URL", &url).env("KEY", "sesame-key");
    let ended = workdir.run(&["run", "flow.yaml", "-H", "X-Tenant: sesame-tenant"]).await;
    assert_eq!((ended.code, &*ended.out, ended.err.lines().count()), (0, "{\"a\":0}\n", 1), "{ended:?}");
    assert!(ended.err.contains("answered 403") && !ended.err.contains("sesame"), "{ended:?}");
}

#[tokio::test]
async fn only_loopback_calls_go_past_a_proxy() {
    let url = serve(Router::new().route("/", get(async || "direct"))).await;
    let proxy = serve(Router::new().fallback(async || "proxied")).await;
    let workdir = Workdir::with(&[("flow.yaml", "steps: {a: {get: '${env.URL}'}}")])
        .env("URL", &url)
        .env("HTTP_PROXY", &proxy);
    assert_eq!(workdir.run(&["run", "flow.yaml"]).await.out, "{\"a\":\"direct\"}\n");
    let workdir = workdir.env("URL", "http://shop.invalid/");
    assert_eq!(workdir.run(&["run", "flow.yaml"]).await.out, "{\"a\":\"proxied\"}\n");
}

#[tokio::test]
async fn what_is_wrong_beforehand_exits_2_and_names_the_file_line_and_cause() {
    let broken = "steps:\n  a:\n    get: ${env.URL}\n";
    let workdir = Workdir::with(&[
        ("double.yaml", DOUBLE),
        ("broken.yaml", broken),
        ("in.json", "{\n\"n\": 1,\n}"),
        ("ok.json", r#"{"n": 1}"#),
        ("outer.yaml", "steps: {inner: {flow: double.yaml, with: {n: 1}}}"),
    ]);
    for (arguments, cause) in [
        ("gone.yaml", "cannot read gone.yaml"),
        ("broken.yaml", "`URL` is not set\n --> broken.yaml:3:12"),
        ("double.yaml", "double.yaml: input `n` is missing"),
        ("double.yaml --input {\"n\":\"1\"}", "--input: input `n` must be an integer, but it is a string"),
        ("double.yaml --input @in.json", "in.json is not JSON: key must be a string at line 3 column 1"),
        ("double.yaml --input ok.json", "put @ before it"),
        ("double.yaml --input @ok.json --max-input-size 4", "larger than the input-size limit"),
        ("double.yaml --input @ok.json --max-file-size 10B", "larger than the file-size limit"),
        ("double.yaml --input @ok.json --report no/folder.json", "cannot write no/folder.json"),
        ("double.yaml --input @ok.json --report ./double.yaml", "would overwrite"),
        ("outer.yaml --report double.yaml", "would overwrite"),
        ("double.yaml --input {\"n\":1} --body @ok.json --report ok.json", "would overwrite"),
        ("double.yaml --input @ok.json --report -", "--report needs a file"),
        ("double.yaml --input @ok.json --metrics 9464", "write a host and a port"),
        ("double.yaml --input @ok.json -H sesame", "--header number 1 is not"),
        ("double.yaml --inputs .", "cannot read ."),
        ("double.yaml --inputs ok.json --concurrency 0", "--concurrency"),
    ] {
        let ended = workdir.run(&["run"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>()).await;
        assert!(
            ended.code == 2 && ended.out.is_empty() && ended.err.contains(cause),
            "{arguments}: {ended:?}"
        );
    }
    assert_eq!(workdir.read("double.yaml"), DOUBLE);
}

#[cfg(unix)]
#[tokio::test]
async fn ctrl_c_cancels_and_undoes() {
    let (sender, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let url = serve(Router::new().fallback(async move |method: axum::http::Method| {
        sender.send(method.to_string()).unwrap();
        if method == "GET" {
            std::future::pending::<()>().await;
        }
    }))
    .await;
    let flow = "{deadline: 10m, steps: {lock: {post: '${env.URL}', undo: {delete: '${env.URL}'}}, wait: {get: '${env.URL}', after: lock}}}";
    let workdir = Workdir::with(&[("flow.yaml", flow), ("in.jsonl", "{}\n{}\n")]).env("URL", &url);
    // A child inherits an ignored signal but not a handled one, so this holds even under `nohup`.
    let _handled = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap();
    let signals =
        [("-INT", &[][..]), ("-TERM", &["--inputs", "in.jsonl", "--concurrency", "1"]), ("-HUP", &[])];
    for (signal, more) in
        signals.into_iter().filter(|&(signal, _)| signal != "-HUP" || cfg!(target_os = "linux"))
    {
        let child =
            workdir.command(&["run", "flow.yaml", "--report", "report.json"]).args(more).spawn().unwrap();
        assert_eq!([calls.recv().await.unwrap(), calls.recv().await.unwrap()], ["POST", "GET"]);
        send(signal, &child);
        let ended = Ended::from(child.wait_with_output().await.unwrap());
        assert!(ended.code == 1 && ended.err.contains("the run was cancelled"), "{ended:?}");
        assert_eq!((calls.try_recv().unwrap(), calls.is_empty()), ("DELETE".into(), true));
        let report: Value = serde_json::from_str(&workdir.read("report.json")).unwrap();
        assert_eq!([&report["status"], &report["steps"][0]["undo"]], ["cancelled", "done"]);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn under_nohup_a_hangup_changes_nothing() {
    let (arrived, leave) =
        (std::sync::Arc::new(tokio::sync::Notify::new()), std::sync::Arc::new(tokio::sync::Notify::new()));
    let (has_arrived, may_leave) = (arrived.clone(), leave.clone());
    let url = serve(Router::new().fallback(async move || {
        has_arrived.notify_one();
        may_leave.notified().await;
    }))
    .await;
    let workdir = Workdir::with(&[("flow.yaml", "steps: {a: {get: '${env.URL}'}}")]);
    let mut nohup = tokio::process::Command::new("sh");
    nohup.args(["-c", r#"trap '' HUP; exec "$0" run "$1""#, env!("CARGO_BIN_EXE_stepweave")]);
    nohup.arg(workdir.path("flow.yaml")).env_clear().env("URL", url).stdout(std::process::Stdio::null());
    let mut child = nohup.kill_on_drop(true).spawn().unwrap();
    arrived.notified().await;
    send("-HUP", &child);
    leave.notify_one();
    assert!(child.wait().await.unwrap().success());
}
