//! What `stepweave run` draws on a terminal while its run goes on.

use std::process::Stdio;

use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::daemon::soon;
use crate::gate::Gate;
use crate::support::*;

const FLOW: &str = "
deadline: 1h
steps:
  first: {value: 1}
  items: {for_each: [1, 2, 3], concurrency: 1, get: '${env.URL}/item'}
  flaky: {get: '${env.DOWN}/down', retry: {attempts: 4, backoff: 10m, max_backoff: 10m}}
  decision: {wait: {signal: go}, timeout: 3d}
";

#[tokio::test]
#[ignore = "needs util-linux's `script` on the PATH, for a pseudo-terminal"]
async fn a_terminal_shows_items_retries_and_waits_with_and_without_a_store() {
    let down =
        serve(axum::Router::new().fallback(async || axum::http::StatusCode::SERVICE_UNAVAILABLE)).await;
    for flags in ["", "--store runs.db --key k"] {
        let mut gate = Gate::open().await;
        let workdir = Workdir::with(&[("flow.yaml", FLOW)]);
        let command =
            format!("stty cols 200; exec '{}' run flow.yaml {flags}", env!("CARGO_BIN_EXE_stepweave"));
        let mut script = Command::new("script");
        script.args(["--quiet", "--flush", "--command", &command, "/dev/null"]).current_dir(workdir.path(""));
        script.env("URL", &gate.url).env("DOWN", &down).env_remove("TERM");
        let mut script =
            script.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        gate.expect("/item").await.answer(200);
        let _second = gate.expect("/item").await;

        let wanted =
            ["1 of 4 steps done", "1 of 3 items", "`flaky` makes attempt", "`decision` waits for the signal"];
        let mut screen = Vec::new();
        while !wanted.iter().all(|words| String::from_utf8_lossy(&screen).contains(words)) {
            let read = soon(script.stdout.as_mut().unwrap().read_buf(&mut screen)).await.unwrap();
            assert_ne!(read, 0, "{}", String::from_utf8_lossy(&screen));
        }
    }
}

#[tokio::test]
async fn nothing_is_drawn_if_standard_error_is_no_terminal() {
    let workdir =
        Workdir::with(&[("flow.yaml", "{steps: {pause: {wait: 500ms}}, output: 1}")]).env("TERM", "xterm");
    for flags in [&[][..], &["--store", "runs.db", "--key", "k"]] {
        let ended = workdir.run(&[&["run", "flow.yaml"], flags].concat()).await;
        assert_eq!((ended.code, &*ended.out, &*ended.err), (0, "1\n", ""));
    }
}
