use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::*;

/// It makes every metric there is.
const EVERYTHING: &str = r#"
name: 'every"thing'
pools: {narrow: {limit: 1, when_full: wait}}
breakers: {fuse: {failure_rate: 50%, min_calls: 100}}
steps:
  lock: {for_each: [1, 2, 3], post: '${env.URL}/ok', pool: narrow, undo: {delete: '${env.URL}/ok'}}
  create: {get: '${env.URL}/down', after: lock, breaker: fuse, retry: {attempts: 2, backoff: 1ms}}
"#;

const TROUBLED: &str = "
name: troubled
deadline: 10m
input: {kind: string}
pools: {narrow: {limit: 1, when_full: wait}, wide: {limit: 1000}}
steps:
  quick: {value: 1, pool: wide}
  slow: {when: '${input.kind != \"held\"}', get: '${env.URL}/slow'}
  flaky: {when: '${input.kind == \"flaky\"}', get: '${env.URL}/never', timeout: 20ms, optional: true}
  held: {when: '${input.kind == \"held\"}', get: '${env.URL}/never', pool: narrow}
";

/// `stepweave run --inputs - --metrics`, under way.
pub struct Batch {
    pub child: Child,
    address: String,
}

impl Batch {
    pub async fn start(workdir: &Workdir, more: &[&str]) -> Self {
        let arguments = ["run", "flow.yaml", "--inputs", "-", "--metrics", "127.0.0.1:0"];
        let mut child = workdir.command(&arguments).args(more).spawn().unwrap();
        Self { address: address_after("Metrics are at", child.stderr.as_mut().unwrap()).await, child }
    }

    async fn feed(&mut self, lines: &str) {
        self.child.stdin.as_mut().unwrap().write_all(lines.as_bytes()).await.unwrap();
    }

    /// The metrics, once one more run has ended.
    pub async fn scrape_after_a_run(&mut self) -> String {
        self.feed("{}\n").await;
        BufReader::new(self.child.stdout.as_mut().unwrap()).read_line(&mut String::new()).await.unwrap();
        let reply = client().get(format!("http://{}/metrics", self.address)).send().await.unwrap();
        assert!(reply.headers()["content-type"].to_str().unwrap().starts_with("text/plain; version=0.0.4"));
        reply.text().await.unwrap()
    }
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

async fn address_after(words: &str, log: impl AsyncRead + Unpin) -> String {
    let mut lines = BufReader::new(log).lines();
    loop {
        let line = lines.next_line().await.unwrap().expect("it ended without giving its address");
        if let Some((_, port)) = line.split_once(words).and_then(|(_, rest)| rest.split_once("127.0.0.1:")) {
            return format!("127.0.0.1:{}", String::from_iter(port.chars().take_while(char::is_ascii_digit)));
        }
    }
}

async fn workdir(flow: &str) -> Workdir {
    let backend = Router::new()
        .route("/down", get(async || StatusCode::SERVICE_UNAVAILABLE))
        .route("/slow", get(async || tokio::time::sleep(Duration::from_millis(600)).await))
        .route("/never", get(std::future::pending::<()>))
        .fallback(async || ());
    Workdir::with(&[("flow.yaml", flow)]).env("URL", &serve(backend).await)
}

async fn every_metric() -> String {
    let workdir = workdir(EVERYTHING).await;
    Batch::start(&workdir, &["--store", "runs.db", "--key", "k"]).await.scrape_after_a_run().await
}

fn manual() -> String {
    std::fs::read_to_string(in_repository("docs/reference/server/observability.md"))
        .unwrap()
        .replace('\r', "")
}

#[tokio::test]
async fn metrics_are_served_while_it_runs_under_the_names_that_the_manual_and_the_alerts_use() {
    let metrics = every_metric().await;
    for line in [
        r#"stepweave_runs_total{flow="every\"thing",status="failed"} 1"#,
        r#"stepweave_steps_total{flow="every\"thing",step="lock",outcome="succeeded"} 3"#,
        r#"stepweave_step_queue_seconds_bucket{flow="every\"thing",step="lock",le="1800"} 3"#,
        r#"stepweave_pool_active{pool="narrow"} 0"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in\n{metrics}");
    }
    let metrics = metrics + &a_servers_metrics().await;
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE stepweave_")?.split(' ').next()) {
        assert!(manual().contains(&format!("`{name}`")), "the manual lacks {name}");
    }
    let alerts = std::fs::read_to_string(in_repository("monitoring/alerts.yaml")).unwrap();
    for name in
        alerts.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("stepweave_"))
    {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "there is no {name}");
    }
}

#[tokio::test]
async fn an_address_in_use_is_refused_before_anything_runs() {
    let taken = serve(Router::new()).await.replace("http://", "");
    let ended = workdir(EVERYTHING).await.run(&["run", "flow.yaml", "--metrics", &taken]).await;
    assert!(ended.code == 2 && ended.err.contains("cannot serve metrics at"), "{ended:?}");
}

#[tokio::test]
#[ignore = "needs promtool on the PATH"]
async fn promtool_finds_nothing_wrong_with_the_metrics() {
    for metrics in [every_metric().await, a_servers_metrics().await] {
        let mut promtool =
            Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
        promtool.stdin.take().unwrap().write_all(metrics.as_bytes()).await.unwrap();
        assert!(promtool.wait().await.unwrap().success());
    }
}

/// The metrics of a server that has refused a request, parked a run and had a tick.
async fn a_servers_metrics() -> String {
    let workdir = Workdir::with(&[
        ("pause.yaml", "{steps: {pause: {wait: 1h}}, output: 1}"),
        ("tick.yaml", "{schedule: {every: 1s}, output: 1}"),
    ]);
    let server = crate::daemon::Daemon::serve(&workdir, &[]);
    let pause = client().post(format!("{}/flows/pause", server.url().await));
    assert_eq!(pause.try_clone().unwrap().send().await.unwrap().status(), 202);
    assert_eq!(pause.header("origin", "https://other.example").send().await.unwrap().status(), 403);
    let url = format!("{}/metrics", server.admin_url().await);
    let scrape = async || client().get(&url).send().await.unwrap().text().await.unwrap();
    for series in ["stepweave_schedule_last_success_timestamp_seconds{", "stepweave_timer_lateness_seconds{"]
    {
        crate::daemon::eventually(async || scrape().await.contains(series)).await;
    }
    scrape().await
}

#[cfg(unix)]
#[tokio::test]
async fn a_run_that_is_due_shows_as_late_while_no_slot_is_free() {
    use crate::daemon::{Daemon, ask, eventually};

    let flow = "
input: {holds: boolean}
steps:
  hold: {when: '${input.holds}', get: '${env.URL}/hold'}
  go: {when: '${!input.holds}', wait: {signal: go}, timeout: 1h}
output: 1";
    let mut gate = crate::gate::Gate::open().await;
    let workdir = Workdir::with(&[("f.yaml", flow)]).env("URL", &gate.url);
    let server = Daemon::serve(&workdir, &["--max-running", "1"]);
    let (url, admin) = (server.url().await, server.admin_url().await);
    let lateness = async || {
        let metrics = client().get(format!("{admin}/metrics")).send().await.unwrap().text().await.unwrap();
        let series = r#"stepweave_timer_lateness_seconds{flow="f"} "#;
        metrics.lines().find_map(|line| line.strip_prefix(series)?.parse::<f64>().ok())
    };
    let parked = ask(client().post(format!("{url}/flows/f?holds=false"))).await.1;
    ask(client().post(format!("{url}/flows/f?holds=true")).header("prefer", "respond-async")).await;
    let held = gate.expect("/hold").await;
    let signal = format!("{admin}/api/stored/{}/signal?name=go", parked["id"].as_str().unwrap());
    assert_eq!(ask(client().post(signal).body("1")).await.0, 204);
    eventually(async || lateness().await > Some(0.0)).await;
    let first = lateness().await;
    eventually(async || lateness().await > first).await;
    held.answer(200);
    eventually(async || lateness().await == Some(0.0)).await;
}

/// Each value, by its step, pool or flow. Nothing while Prometheus is starting.
async fn ask(prometheus: &str, query: &str) -> BTreeMap<String, f64> {
    let request = client().get(format!("http://{prometheus}/api/v1/query")).query(&[("query", query)]);
    let reply = request.send().await.unwrap().text().await.unwrap();
    let reply: Value = serde_json::from_str(&reply).unwrap_or_default();
    assert_ne!(reply["errorType"], "bad_data", "{query}: {reply}");
    let entry = |series: &Value| {
        let name = ["step", "pool", "flow"].into_iter().find_map(|label| series["metric"][label].as_str());
        (name.unwrap().into(), series["value"][1].as_str().unwrap().parse().unwrap())
    };
    reply["data"]["result"].as_array().into_iter().flatten().map(entry).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prometheus on the PATH, and runs on the real clock"]
async fn prometheus_answers_the_manuals_five_questions() {
    let manual = manual();
    let queries = manual.split_once("```promql\n").unwrap().1.split_once("```").unwrap().0;
    let queries: [&str; 5] = Vec::from_iter(queries.split("\n\n")).try_into().unwrap();

    let workdir = workdir(TROUBLED).await;
    let mut batch = Batch::start(&workdir, &["--concurrency", "100000"]).await;
    let config = format!(
        "{{global: {{scrape_interval: 1s}}, scrape_configs: [{{job_name: it, static_configs: [{{targets: ['{}']}}]}}]}}",
        batch.address
    );
    std::fs::write(workdir.path("prometheus.yml"), config).unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]);
    let mut prometheus =
        prometheus.current_dir(workdir.path("")).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let address = address_after("Listening on", prometheus.stderr.as_mut().unwrap()).await;
    for mut log in [batch.child.stderr.take().unwrap(), prometheus.stderr.take().unwrap()] {
        tokio::spawn(async move { tokio::io::copy(&mut log, &mut tokio::io::sink()).await });
    }

    // Of the runs that end, one in four degrades. The held ones queue for ever.
    let round = ["plain", "plain", "plain", "flaky", "held"]
        .map(|kind| format!("{{\"kind\": \"{kind}\"}}\n"))
        .concat();
    let (began, mut pace) = (Instant::now(), tokio::time::interval(Duration::from_millis(250)));
    loop {
        pace.tick().await;
        batch.feed(&round).await;
        let answers = futures_util::future::join_all(queries.map(|query| ask(&address, query))).await;
        let highest = |place: usize| {
            answers[place].iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(name, _)| name.as_str())
        };
        let value = |place: usize, name: &str| answers[place].get(name).copied().unwrap_or(f64::NAN);
        let are_right = [
            highest(0) == Some("slow") && value(0, "slow") > 0.5,
            answers[1].len() == 1 && value(1, "flaky") >= 1.0,
            (value(2, "troubled") - 0.25).abs() < 0.03,
            value(3, "narrow") > 60.0 && value(3, "wide").abs() < 10.0,
            value(4, "narrow") == 0.0,
        ];
        if are_right == [true; 5] {
            return;
        }
        assert!(began.elapsed() < Duration::from_secs(90), "{are_right:?} in {answers:#?}");
    }
}
