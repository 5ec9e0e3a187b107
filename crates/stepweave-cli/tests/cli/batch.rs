use std::sync::Arc;

use axum::Router;
use axum::extract::Path;
use axum::routing::{get, post};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::Notify;

use crate::run::DOUBLE;
use crate::support::*;

#[tokio::test]
async fn a_bad_line_is_reported_by_number_and_the_rest_run() {
    let workdir = Workdir::with(&[("double.yaml", DOUBLE)]);
    let lines = [
        b"\xef\xbb\xbf{\"n\": 1}\r\n\r\n{oops\n{\"m\": 1}\n{\"n\": -1}\n\xff\n",
        &[b'1'; 200][..],
        b"\n{\"n\": 2}",
    ]
    .concat();
    let arguments =
        ["run", "double.yaml", "--inputs", "-", "--max-input-size", "100", "--report", "reports.jsonl"];
    let ended = workdir.pipe(&lines, &arguments).await;
    insta::assert_snapshot!(format!("{}\n{}", ended.out, ended.err));
    assert_eq!((ended.code, workdir.read("reports.jsonl").lines().count()), (1, 3));
}

#[tokio::test]
async fn results_keep_the_order_of_the_lines_when_runs_do_not() {
    let second_seen = Arc::new(Notify::new());
    let answer = async move |Path(n): Path<u32>| {
        if n == 1 { second_seen.notified().await } else { second_seen.notify_one() }
    };
    let url = serve(Router::new().route("/{n}", get(answer))).await;
    let flow = "{input: {n: integer}, steps: {a: {get: '${env.URL}/${input.n}'}}, output: '${input.n}'}";
    let workdir =
        Workdir::with(&[("flow.yaml", flow), ("in.jsonl", "{\"n\":1}\n{\"n\":2}\n")]).env("URL", &url);
    let ended = workdir.run(&["run", "flow.yaml", "--inputs", "in.jsonl", "--concurrency", "2"]).await;
    let results = "{\"line\":1,\"status\":\"succeeded\",\"output\":1}\n{\"line\":2,\"status\":\"succeeded\",\"output\":2}\n";
    assert_eq!((ended.code, &*ended.out, &*ended.err), (0, results, "2 lines: 2 succeeded\n"));
}

#[tokio::test]
async fn results_that_wait_for_an_earlier_line_do_not_keep_their_replies() {
    const LINES: u32 = 30;
    let last_seen = Arc::new(Notify::new());
    let answer = async move |Path(n): Path<u32>| {
        match n {
            1 => last_seen.notified().await,
            LINES => last_seen.notify_one(),
            _ => {}
        }
        "x".repeat(1 << 20)
    };
    let url = serve(Router::new().route("/{n}", post(answer))).await;
    let flow =
        "{input: {n: integer}, steps: {a: {post: '${env.URL}/${input.n}'}}, output: '${size(steps.a)}'}";
    let lines = String::from_iter((1..=LINES).map(|n| format!("{{\"n\": {n}}}\n")));
    let workdir = Workdir::with(&[("flow.yaml", flow), ("in.jsonl", &lines)]).env("URL", &url);
    let ended = workdir.run(&["run", "flow.yaml", "--inputs", "in.jsonl", "--max-memory", "16MiB"]).await;
    assert_eq!((ended.code, &*ended.err), (0, "30 lines: 30 succeeded\n"));
}

#[tokio::test]
async fn a_result_is_printed_before_the_input_ends_and_a_closed_output_stops_the_work() {
    let workdir = Workdir::with(&[("double.yaml", DOUBLE)]);
    let mut child = workdir.command(&["run", "double.yaml", "--inputs", "-"]).spawn().unwrap();
    let (mut input, mut output) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    input.write_all(b"{\"n\": 4}\n").await.unwrap();
    assert!(output.next_line().await.unwrap().unwrap().ends_with(r#"{"double":8}}"#));
    drop(output);
    // Another test's child may hold the pipe open for a moment, so go on until ours has left.
    while input.write_all(b"{\"n\": 5}\n").await.is_ok() {}
    let ended = Ended::from(child.wait_with_output().await.unwrap());
    assert!(ended.code == 1 && ended.err.contains("stopped early"), "{ended:?}");
}

#[tokio::test]
async fn later_lines_keep_running_past_a_slow_one() {
    let last_seen = Arc::new(Notify::new());
    let answer = async move |Path(n): Path<u32>| match n {
        1 => last_seen.notified().await,
        20 => last_seen.notify_one(),
        _ => {}
    };
    let url = serve(Router::new().route("/{n}", get(answer))).await;
    let flow = "{input: {n: integer}, steps: {a: {get: '${env.URL}/${input.n}'}}, output: '${input.n}'}";
    let lines: String = (1..=20).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    let workdir = Workdir::with(&[("flow.yaml", flow), ("in.jsonl", &lines)]).env("URL", &url);
    let ended = workdir.run(&["run", "flow.yaml", "--inputs", "in.jsonl", "--concurrency", "2"]).await;
    let results: String =
        (1..=20).map(|n| format!("{{\"line\":{n},\"status\":\"succeeded\",\"output\":{n}}}\n")).collect();
    assert_eq!((ended.code, ended.out), (0, results));
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs util-linux's script on the PATH, for a terminal"]
async fn on_a_terminal_a_bar_shows_how_far_the_batch_has_come() {
    let mut gate = crate::gate::Gate::open().await;
    let flow = "{deadline: 1h, input: {n: integer}, steps: {a: {get: '${env.URL}/${input.n}'}}}";
    let workdir = Workdir::with(&[("flow.yaml", flow), ("in.jsonl", "{\"n\":1}\n{\"n\":2}\n")]);
    let batch = r#"stty cols 100 rows 24; exec "$STEPWEAVE" run flow.yaml --inputs in.jsonl --concurrency 1"#;
    let mut script = tokio::process::Command::new("script");
    script.args(["--quiet", "--return", "--command", batch, "/dev/null"]).current_dir(workdir.path(""));
    script.envs([("STEPWEAVE", env!("CARGO_BIN_EXE_stepweave")), ("URL", &gate.url), ("TERM", "xterm")]);
    script.env("SHELL", "/bin/sh").stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
    let mut script = script.kill_on_drop(true).spawn().unwrap();
    let mut screen = BufReader::new(script.stdout.as_mut().unwrap()).split(b'%');

    gate.expect("/1").await.answer(200);
    let second = gate.expect("/2").await;
    let half_way = async { while !screen.next_segment().await.unwrap().unwrap().ends_with(b" 50") {} };
    crate::daemon::soon(half_way).await;
    second.answer(200);
    assert!(script.wait().await.unwrap().success());
}
