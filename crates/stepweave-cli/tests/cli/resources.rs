//! The command under the system's limits on memory and open files.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::routing::get;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::daemon::*;
use crate::support::*;

/// The command, in a shell that has run `ulimit` with these arguments.
fn limited(workdir: &Workdir, limit: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit {limit} && exec \"$@\""), "sh", env!("CARGO_BIN_EXE_stepweave")]);
    command.args(arguments).current_dir(workdir.path("")).env_clear().kill_on_drop(true);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn serving<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [&["serve", "."], &ANY_PORTS[..], flags].concat()
}

#[tokio::test]
async fn the_budget_is_half_of_what_the_process_may_use_unless_it_is_given() {
    let workdir = Workdir::with(&[("v.yaml", "output: 1")]);
    for (flags, logged, bytes) in
        [(&[][..], "1.0 GiB", 1 << 30), (&["--max-memory", "64MiB"], "64.0 MiB", 64 << 20)]
    {
        // Of 3 GiB of address space, two count as memory.
        let mut server = Daemon::start(limited(&workdir, "-v 3145728", &serving(flags)));
        assert!(server.says("the budget for memory").await.contains(logged), "{}", server.said());
        let metrics = client().get(format!("{}/metrics", server.admin_url().await)).send().await.unwrap();
        assert!(metrics.text().await.unwrap().contains(&format!("stepweave_memory_limit_bytes {bytes}\n")));
        server.child.kill().await.unwrap();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_threads_of_a_server_leave_its_address_space_to_its_runs() {
    let workdir = Workdir::with(&[("v.yaml", "{background: true, output: 1}")]);
    let mut command = limited(&workdir, "-v 2097152", &serving(&[]));
    command.env("TOKIO_WORKER_THREADS", "8");
    let server = Daemon::start(command);
    assert_eq!(ask(client().post(format!("{}/flows/v", server.url().await))).await.0, 202);
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id().unwrap())).unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let kib: u64 = size.trim_end_matches("kB").trim().parse().unwrap();
    // The allocator reserves its first gibibyte at once.
    assert!(kib >> 10 < 1024 + 400, "{size}");
}

#[tokio::test]
async fn short_of_descriptors_a_server_warns_answers_503_and_keeps_its_breaker_closed() {
    let released = CancellationToken::new();
    let held = released.clone();
    let url = serve(Router::new().route("/", get(async move || held.cancelled().await))).await;
    let flow = format!(
        "{{route: GET /a, breakers: {{b: {{min_calls: 1}}}}, steps: {{a: {{get: '{url}/', breaker: b}}}}, output: 1}}"
    );
    let workdir = Workdir::with(&[("a.yaml", &flow)]);
    let server = Daemon::start(limited(&workdir, "-n 128", &serving(&[])));
    server.says("the limit on open files is too low for --max-requests").await;
    let (address, client) = (format!("{}/a", server.url().await), client());
    let mut answers = FuturesUnordered::from_iter((0..200).map(|_| ask(client.get(&address))));

    // No more than 128 can be held, so the others are answered first.
    for _ in 0..72 {
        assert_eq!(answers.next().await.unwrap().0, 503);
    }
    assert_eq!(ask(client.get(format!("{}/readyz", server.admin_url().await))).await.0, 200);
    released.cancel();
    let statuses: Vec<_> = answers.map(|(status, _)| status).collect().await;
    assert!(
        statuses.contains(&200) && statuses.iter().all(|status| [200, 503].contains(status)),
        "{statuses:?}"
    );
    assert_eq!(ask(client.get(&address)).await.0, 200);
}

#[tokio::test]
async fn callers_that_idle_make_room_for_a_new_one() {
    let workdir = Workdir::with(&[("a.yaml", "{route: GET /a, output: 1}")]);
    let server = Daemon::start(limited(&workdir, "-n 128", &serving(&[])));
    let url = server.url().await;
    let mut idle = Vec::new();
    // Callers may have three quarters of 96.
    for _ in 0..72 {
        let mut stream = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
        stream.write_all(b"GET /a HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        idle.push(stream);
    }
    let client = client();
    eventually(async || ask(client.get(format!("{url}/a"))).await.0 == 200).await;
    soon(idle[0].read_to_end(&mut Vec::new())).await.unwrap();
}

#[tokio::test]
async fn a_backend_that_hangs_and_its_callers_leave_descriptors_for_other_flows() {
    let arrived = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&arrived);
    let hang = async move || {
        counted.fetch_add(1, Ordering::Relaxed);
        std::future::pending::<()>().await;
    };
    let hung = serve(Router::new().route("/", get(hang))).await;
    let healthy = serve(Router::new().route("/", get(async || ""))).await;
    let workdir = Workdir::with(&[
        (
            "a.yaml",
            &format!(
                "{{route: GET /a, deadline: 1h, steps: {{a: {{for_each: '${{range(200)}}', concurrency: 200, \
                 get: '{hung}/', optional: true}}}}, output: 1}}"
            ),
        ),
        ("b.yaml", &format!("{{route: GET /b, steps: {{b: {{get: '{healthy}/'}}}}, output: 1}}")),
    ]);
    let server = Daemon::start(limited(&workdir, "-n 128", &serving(&[])));
    let (url, client) = (server.url().await, client());
    let _first = tokio::spawn(ask(client.get(format!("{url}/a"))));
    eventually(async || arrived.load(Ordering::Relaxed) >= 70).await;

    let mut answers = FuturesUnordered::from_iter((0..60).map(|_| ask(client.get(format!("{url}/a")))));
    for _ in 0..40 {
        assert_eq!(answers.next().await.unwrap().0, 503);
    }
    eventually(async || ask(client.get(format!("{url}/b"))).await.0 == 200).await;
}

#[tokio::test]
async fn run_raises_its_soft_limit_on_open_files() {
    let arrivals = Arc::new(tokio::sync::Barrier::new(100));
    let answer_once_all_have_come = async move || {
        arrivals.wait().await;
    };
    let url = serve(Router::new().route("/", get(answer_once_all_have_come))).await;
    let flow = format!(
        "{{steps: {{a: {{for_each: '${{range(100)}}', concurrency: 100, get: '{url}/'}}}}, output: 1}}"
    );
    let workdir = Workdir::with(&[("a.yaml", &flow)]);
    let ended = Ended::from(limited(&workdir, "-S -n 64", &["run", "a.yaml"]).output().await.unwrap());
    assert_eq!((ended.code, &*ended.out), (0, "1\n"), "{ended:?}");
}

#[tokio::test]
async fn idle_connections_to_backends_are_closed_to_make_room_for_others() {
    // Each step needs 40 connections at once, and leaves them idle. There are 96 for all.
    let mut flow = String::from("sequential: true\noutput: 1\nsteps:\n");
    for step in 0..4 {
        let arrivals = Arc::new(tokio::sync::Barrier::new(40));
        let url = serve(Router::new().route(
            "/",
            get(async move || {
                arrivals.wait().await;
            }),
        ))
        .await;
        flow += &format!("  s{step}: {{for_each: '${{range(40)}}', concurrency: 40, get: '{url}/'}}\n");
    }
    let workdir = Workdir::with(&[("a.yaml", &flow)]);
    let ended = Ended::from(limited(&workdir, "-n 128", &["run", "a.yaml"]).output().await.unwrap());
    assert_eq!((ended.code, &*ended.out), (0, "1\n"), "{ended:?}");
}

/// At this rate, 100,000 items and an idle server of 30 MiB take under 150 MiB.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_fan_out_of_25_000_tiny_replies_takes_under_30_mib() {
    let url =
        serve(Router::new().route("/", get(async || axum::Json(serde_json::json!({"ok": true}))))).await;
    let flow = format!(
        "{{route: GET /a, deadline: 1h, input: {{n: integer}}, output: '${{size(steps.a)}}', \
         steps: {{a: {{for_each: '${{range(input.n)}}', get: '{url}/'}}}}}}"
    );
    let workdir = Workdir::with(&[("a.yaml", &flow)]);
    let server = Daemon::serve(&workdir, &[]);
    let peak_after = async |items: usize| {
        assert_eq!(
            ask(client().get(format!("{}/a?n={items}", server.url().await))).await,
            (200, items.into())
        );
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id().unwrap())).unwrap();
        let kibibytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kibibytes.parse::<usize>().unwrap() << 10
    };
    let before = peak_after(100).await;
    let taken = peak_after(25_000).await - before;
    assert!(taken < 30 << 20, "{taken} bytes");
}
