//! Flows that wait, under `run` and `runs`.

use crate::daemon::*;
use crate::gate::*;
use crate::kills::ended;
use crate::support::*;

const APPROVAL: &str = "
sequential: true
steps:
  hold: {post: '${env.URL}/hold', undo: {post: '${env.URL}/release'}}
  decision: {wait: {signal: decision}, timeout: 3d}
output: ${steps.decision}
";
const TWO_SIGNALS: &str = "
steps:
  first: {wait: {signal: first}, timeout: 1h}
  second: {wait: {signal: second}, timeout: 20ms, fallback: none}
output: ['${steps.first}', '${steps.second}']
";

#[tokio::test]
async fn a_run_in_memory_takes_its_signals_at_the_start() {
    let workdir = Workdir::with(&[("flow.yaml", TWO_SIGNALS)]);
    let ended = workdir.run(&["run", "flow.yaml", "--signal", r#"first="a=b""#]).await;
    assert_eq!((ended.code, &*ended.out), (0, "[\"a=b\",\"none\"]\n"), "{ended:?}");
    assert!(ended.err.contains("--signal 'second=JSON'") && !ended.err.contains("`first`"), "{ended:?}");
    for (signal, complaint) in [("first", "NAME=JSON"), ("first=yes", "not JSON"), ("frist=1", "`first`")] {
        let refused = workdir.run(&["run", "flow.yaml", "--signal", signal]).await;
        assert!(refused.code == 2 && refused.err.contains(complaint), "{refused:?}");
    }
}

#[tokio::test]
async fn a_long_timer_is_announced_with_and_without_a_store() {
    let workdir = Workdir::with(&[("flow.yaml", "steps: {a: {wait: {until: '2200-01-01T00:00:00Z'}}}")]);
    for flags in [&[][..], &["--store", "runs.db", "--key", "k"]] {
        let mut command = Daemon::start(workdir.command(&[&["run", "flow.yaml"], flags].concat()));
        command.says("The run waits until 2200-01-01T00:00:00Z.").await;
        send("-INT", &command.child);
        assert_eq!(command.exit_code().await, Some(1));
    }
}

#[tokio::test]
async fn ctrl_c_keeps_a_stored_run_that_waits_and_the_same_command_signals_it() {
    const RUN: [&str; 6] = ["run", "flow.yaml", "--store", "runs.db", "--key", "k"];
    let mut gate = Gate::open().await;
    let workdir = Workdir::with(&[("flow.yaml", APPROVAL)]).env("URL", &gate.url);
    for is_first in [true, false] {
        let mut command = Daemon::start(workdir.command(&RUN));
        if is_first {
            gate.expect("/hold").await.answer(200);
        }
        assert!(command.says("waits for the signal `decision`").await.contains("--signal 'decision=JSON'"));
        send("-INT", &command.child);
        assert_eq!(command.exit_code().await, Some(1));
        command.says("the same command resumes it").await;
    }
    let with = async |signal| soon(workdir.run(&[&RUN[..], &["--signal", signal]].concat())).await;
    for _ in 0..2 {
        let ended = with("decision=true").await;
        assert_eq!((ended.code, &*ended.out), (0, "true\n"), "{ended:?}");
    }
    let other = with("decision=false").await;
    assert!(other.code == 2 && gate.is_quiet(), "{other:?}");
}

#[tokio::test]
async fn an_operator_lists_shows_signals_and_cancels_waiting_runs() {
    let mut gate = Gate::open().await;
    let workdir = Workdir::with(&[("flow.yaml", APPROVAL)]).env("URL", &gate.url);
    let server = Daemon::serve(&workdir, &[]);
    let (client, url, admin) = (client(), server.url().await, server.admin_url().await);
    let runs =
        async |arguments: &[&str]| workdir.run(&[&["runs", "--admin", &admin], arguments].concat()).await;
    let mut ids = Vec::new();
    for _ in 0..2 {
        let hold = async { gate.expect("/hold").await.answer(200) };
        let ((status, answer), ()) = tokio::join!(ask(client.post(format!("{url}/flows/flow"))), hold);
        assert_eq!(status, 202);
        ids.push(answer["id"].as_str().unwrap().to_owned());
    }
    let listed = runs(&["list", "--status", "waiting"]).await.out;
    assert_eq!(listed.matches("waits for the signal `decision`").count(), 2, "{listed}");
    assert!(runs(&["show", &ids[0]]).await.out.contains(&format!("runs signal {} decision JSON", ids[0])));
    let metrics = async || client.get(format!("{admin}/metrics")).send().await.unwrap().text().await.unwrap();
    eventually(async || metrics().await.contains(r#"stepweave_stored_runs{flow="flow",status="waiting"} 2"#))
        .await;

    let bare = runs(&["signal", &ids[0], "decision", "yes"]).await;
    assert!(bare.code == 2 && bare.err.contains("is not JSON"), "{bare:?}");
    assert_eq!(runs(&["signal", &ids[0], "decision", "-5"]).await.code, 0);
    assert_eq!(ended(&client, &format!("{url}/runs/{}", ids[0])).await["output"], -5);

    assert_eq!(runs(&["cancel", &ids[1]]).await.code, 0);
    gate.expect("/release").await.answer(200);
    assert_eq!(ended(&client, &format!("{url}/runs/{}", ids[1])).await["status"], "cancelled");
    assert_eq!(runs(&["signal", &ids[1], "decision", "true"]).await.code, 2);
}
