//! `serve` and `runs`.

use serde_json::Value;

use crate::daemon::*;
use crate::gate::*;
use crate::support::*;

#[tokio::test]
async fn sighup_reloads_and_a_bad_file_is_logged_and_counted() {
    let workdir = Workdir::with(&[("v.yaml", "output: {v: 1}")]).env("STEPWEAVE_NO_WATCH", "1");
    let (server, client) = (Daemon::serve(&workdir, &[]), client());
    let (url, admin) = (server.url().await, server.admin_url().await);
    for (text, logged) in [("output: {v: 2}", "were reloaded"), ("", "the last good ones are still served")] {
        std::fs::write(workdir.path("v.yaml"), text).unwrap();
        send("-HUP", &server.child);
        server.says(logged).await;
        assert_eq!(ask(client.post(format!("{url}/flows/v"))).await.1["v"], 2);
    }
    let metrics = client.get(format!("{admin}/metrics")).send().await.unwrap().text().await.unwrap();
    for series in ["stepweave_reload_failed 1", r#"stepweave_runs_total{flow="v",status="succeeded"} 2"#] {
        assert!(metrics.contains(series), "{metrics}");
    }
}

#[tokio::test]
async fn sigterm_fails_readiness_lets_a_request_end_and_exits_0() {
    let mut gate = Gate::open().await;
    let workdir = Workdir::with(&[("order.yaml", ORDER)]).env("URL", &gate.url);
    let (mut server, client) = (Daemon::serve(&workdir, &["--grace", "1h"]), client());
    let caller = tokio::spawn(ask(client.post(format!("{}/flows/order", server.url().await))));
    let lock = gate.expect("/lock").await;
    send("-TERM", &server.child);
    server.says("Shutting down").await;
    assert_eq!(ask(client.get(format!("{}/readyz", server.admin_url().await))).await.0, 503);
    lock.answer(200);
    gate.expect("/create").await.answer(200);
    assert_eq!((caller.await.unwrap().0, server.exit_code().await), (200, Some(0)));
}

#[tokio::test]
async fn during_the_shutdown_delay_it_still_serves_and_a_second_signal_ends_it() {
    let workdir = Workdir::with(&[("v.yaml", "output: {v: 1}")]);
    let mut server = Daemon::serve(&workdir, &["--shutdown-delay", "1h"]);
    let url = server.url().await;
    send("-TERM", &server.child);
    server.says("Shutting down").await;
    assert_eq!(ask(client().post(format!("{url}/flows/v"))).await.0, 200);
    send("-INT", &server.child);
    assert_eq!(server.exit_code().await, Some(1));
}

#[tokio::test]
async fn what_keeps_it_from_starting_is_exit_2_with_the_cause() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (name, value, words) in [
        ("STEPWEAVE_LISTEN", &*taken.local_addr().unwrap().to_string(), "cannot listen at"),
        ("STEPWEAVE_ADMIN", "0.0.0.0:0", "STEPWEAVE_ADMIN_TOKEN"),
        ("STEPWEAVE_TOKEN", "", "the token must be"),
        ("STEPWEAVE_DIR", "missing", "cannot read missing"),
        ("STEPWEAVE_STORE", "v.yaml", "not a stepweave store"),
        ("STEPWEAVE_STORE", "postgres://ann:hunter2@db/runs", "no `postgres` store"),
        ("STEPWEAVE_CORS", "https://a.example,b.example", "`b.example` is not"),
        ("STEPWEAVE_GRACE", "30", "write a time"),
    ] {
        let workdir = Workdir::with(&[("v.yaml", "output: {v: 1}")]).env("STEPWEAVE_DIR", ".");
        let workdir = workdir
            .env("STEPWEAVE_LISTEN", "127.0.0.1:0")
            .env("STEPWEAVE_ADMIN", "127.0.0.1:0")
            .env(name, value);
        let ended = soon(workdir.run(&["serve"])).await;
        assert!(ended.code == 2 && ended.err.contains(words) && !ended.err.contains("hunter2"), "{ended:?}");
    }
}

#[tokio::test]
async fn each_cors_flag_allows_an_origin() {
    let workdir = Workdir::with(&[("v.yaml", "output: 1")]);
    let server = Daemon::serve(&workdir, &["--cors", "https://a.example", "--cors", "https://b.example"]);
    let url = format!("{}/flows/v", server.url().await);
    for (origin, status) in
        [("https://a.example", 200), ("https://b.example", 200), ("https://c.example", 403)]
    {
        assert_eq!(ask(client().post(&url).header("origin", origin)).await.0, status, "{origin}");
    }
}

/// The addresses are read from the help, since something else may be listening at them.
#[tokio::test]
async fn by_default_it_listens_at_8080_and_9090_and_stores_in_stepweave_db() {
    let workdir = Workdir::with(&[("v.yaml", "{background: true, output: {v: 1}}")]);
    for (command, flag, default) in [
        ("serve", "--listen", "127.0.0.1:8080"),
        ("serve", "--admin", "127.0.0.1:9090"),
        ("runs", "--admin", "127.0.0.1:9090"),
    ] {
        let help = workdir.run(&[command, "--help"]).await.out;
        let shown = help.split_once(flag).unwrap().1.split_once("[default:").unwrap().1;
        assert_eq!(shown.split(']').next().unwrap().trim(), default, "{help}");
    }
    for (flags, made) in [(&["--store", "other.db"][..], [true, false]), (&[], [true, true])] {
        Daemon::serve(&workdir, flags).url().await;
        assert_eq!(["other.db", "stepweave.db"].map(|name| workdir.path(name).exists()), made);
    }
}

#[tokio::test]
async fn runs_are_listed_cancelled_shown_and_retried() {
    let mut gate = Gate::open().await;
    let workdir =
        Workdir::with(&[("order.yaml", ORDER)]).env("URL", &gate.url).env("STEPWEAVE_ADMIN_TOKEN", "sesame");
    let mut server = Daemon::serve(&workdir, &[]);
    let (url, admin) = (server.url().await, server.admin_url().await);
    let workdir = workdir.env("STEPWEAVE_ADMIN", admin.trim_start_matches("http://"));
    let runs = async |arguments: &[&str]| workdir.run(&[&["runs"], arguments].concat()).await;
    let accepted = ask(client().post(format!("{url}/flows/order")).header("prefer", "respond-async")).await.1;
    let id = accepted["id"].as_str().unwrap();
    let comes_to_be = async |status: &str| {
        let shown = async || serde_json::from_str::<Value>(&runs(&["show", id, "--json"]).await.out).unwrap();
        eventually(async || shown().await["status"] == status).await;
    };
    gate.expect("/lock").await.answer(200);
    let _create = gate.expect("/create").await;
    assert!(runs(&["list", "--status", "running"]).await.out.contains(&format!("{id}  order  running")));
    assert_eq!(runs(&["list", "--flow", "other"]).await.out, "");

    assert_eq!(runs(&["cancel", id]).await.code, 0);
    gate.expect("/unlock").await.answer(403);
    comes_to_be("stuck").await;
    let shown = runs(&["show", id]).await.out;
    assert!(shown.contains("undo lock") && shown.contains("403"), "{shown}");
    assert_eq!(runs(&["retry", id]).await.code, 0);
    gate.expect("/unlock").await.answer(200);
    comes_to_be("cancelled").await;

    for (ended, words) in [
        (runs(&["retry", id]).await, "is not stuck"),
        (runs(&["discard", id]).await, "is not stuck"),
        (runs(&["show", &"1".repeat(32)]).await, "no run"),
        (runs(&["list", "--admin", &url]).await, "admin address"),
        (Workdir::with(&[]).run(&["runs", "list", "--admin", &admin]).await, "STEPWEAVE_ADMIN_TOKEN"),
    ] {
        assert!(ended.code == 2 && ended.err.contains(words), "{ended:?}");
    }
    server.child.kill().await.unwrap();
    assert!(!server.said().contains("sesame"));
}

#[tokio::test]
async fn gauges_count_queued_and_stuck_runs_across_a_restart_and_forget_a_removed_breaker() {
    let mut gate = Gate::open().await;
    let guarded = "{breakers: {b: {min_calls: 1, open_for: 1h}}, steps: {a: {get: '${env.URL}/a', breaker: b}}, output: 1}";
    let workdir = Workdir::with(&[("order.yaml", ORDER), ("guarded.yaml", guarded)]).env("URL", &gate.url);
    let shows = async |server: &Daemon, series: &str| {
        let metrics = format!("{}/metrics", server.admin_url().await);
        eventually(async || {
            client().get(&metrics).send().await.unwrap().text().await.unwrap().contains(series)
        })
        .await;
    };
    let stored = |status, runs| format!(r#"stepweave_stored_runs{{flow="order",status="{status}"}} {runs}"#);
    let mut server = Daemon::serve(&workdir, &["--max-running", "1"]);
    let start = async |server: &Daemon, flow| {
        let request =
            client().post(format!("{}/flows/{flow}", server.url().await)).header("prefer", "respond-async");
        ask(request).await.1["id"].as_str().unwrap().to_owned()
    };
    let (first, second) = (start(&server, "order").await, start(&server, "order").await);
    shows(&server, &stored("queued", 1)).await;
    workdir.run(&["runs", "cancel", &second, "--admin", &server.admin_url().await]).await;
    shows(&server, r#"stepweave_runs_total{flow="order",status="cancelled"} 1"#).await;
    for (path, status) in [("/lock", 200), ("/create", 403), ("/unlock", 403)] {
        gate.expect(path).await.answer(status);
    }
    shows(&server, &stored("stuck", 1)).await;
    server.child.kill().await.unwrap();

    let server = Daemon::serve(&workdir, &[]);
    shows(&server, &stored("stuck", 1)).await;
    workdir.run(&["runs", "discard", &first, "--admin", &server.admin_url().await]).await;
    shows(&server, &stored("stuck", 0)).await;

    start(&server, "guarded").await;
    gate.expect("/a").await.answer(500);
    shows(&server, r#"stepweave_breaker_open{breaker="b"} 1"#).await;
    std::fs::remove_file(workdir.path("guarded.yaml")).unwrap();
    shows(&server, r#"stepweave_breaker_open{breaker="b"} 0"#).await;
}

#[tokio::test]
#[ignore = "needs schemathesis on the PATH"]
async fn schemathesis_finds_that_the_server_does_what_its_openapi_says() {
    let inputs = "
input:
  serial: integer
  name: string
  price: {type: number, optional: true}
  rush: {type: boolean, default: false}
  tags: {type: list, default: []}
  extra: {type: object, optional: true}
steps:
  taken: {when: '${input.serial == 13}', fail: {status: 409, message: Taken}}
  all: {value: '${input}'}
";
    let with = |head: &str| format!("{head}{inputs}");
    let workdir = Workdir::with(&[
        ("read.yaml", &with("route: GET /things/{serial}\noutput: {thing: '${steps.all}'}")),
        ("create.yaml", &with("route: POST /things\nresponse: {status: 201}\noutput: '${steps.all}'")),
        ("replace.yaml", &with("route: PUT /names/{name}\nbackground: true\noutput: '${steps.all}'")),
        ("remove.yaml", &with("route: DELETE /bin/{serial}\nresponse: {status: 204}\noutput: {}")),
    ]);
    let workdir = workdir.env("STEPWEAVE_TOKEN", "sesame");
    let server = Daemon::serve(&workdir, &["--no-watch"]);
    let mut schemathesis = tokio::process::Command::new("schemathesis");
    schemathesis.arg("--config-file").arg(in_repository("crates/stepweave-cli/tests/cli/schemathesis.toml"));
    schemathesis.args([
        "run",
        &format!("{}/openapi.json", server.admin_url().await),
        "--url",
        &server.url().await,
    ]);
    schemathesis.args(["--header", "Authorization: Bearer sesame", "--checks", "all"]);
    let ended =
        Ended::from(schemathesis.current_dir(workdir.path("")).env("NO_PROXY", "*").output().await.unwrap());
    assert!(ended.code == 0 && ended.out.contains("Tested: 5"), "{}{}", ended.out, ended.err);
}
