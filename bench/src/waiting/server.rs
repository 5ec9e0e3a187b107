//! A server of the flows beside this file, which can be killed and started again on the same store.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::process::Stdio;
use std::time::Duration;

use axum::Router;
use reqwest::{Client, Response, StatusCode};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::programs::{BOTH_CORES, Running, built, cpu_of, memory};

/// The default of `--max-running`.
pub const MAX_RUNNING: usize = 256;

const FLOWS: [(&str, &str); 5] = [
    ("approval.yaml", include_str!("flows/approval.yaml")),
    ("decide.yaml", include_str!("flows/decide.yaml")),
    ("timer.yaml", include_str!("flows/timer.yaml")),
    ("sync.yaml", include_str!("flows/sync.yaml")),
    ("_page.yaml", include_str!("flows/_page.yaml")),
];

/// What outlasts a server: its flows, its store and its backend.
pub struct Site {
    folder: TempDir,
    backend_url: String,
}

impl Site {
    pub async fn new(backend: Router) -> Self {
        // The system's own temporary folder may be in memory.
        let folder = tempfile::tempdir_in(built("")).expect("the build folder can be written");
        for (name, text) in FLOWS {
            std::fs::write(folder.path().join(name), text).expect("the folder can be written");
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback has a free port");
        let backend_url = format!("http://{}", listener.local_addr().expect("it is bound"));
        tokio::spawn(axum::serve(listener, backend).into_future());
        Self { folder, backend_url }
    }

    pub async fn start(&self) -> Server {
        let mut serve = crate::server::Server::stepweave(BOTH_CORES, self.folder.path());
        let mut running = Running::start(serve.env("BACKEND_URL", &self.backend_url).stderr(Stdio::piped()));
        let log = BufReader::new(running.0.stderr.take().expect("it is piped"));
        let (found, mut urls) = tokio::sync::mpsc::channel(2);
        std::thread::spawn(move || {
            for line in log.lines().map_while(Result::ok) {
                let url = line.find("http://").map(|start| line[start..].to_owned());
                let is_address = url.is_some_and(|url| found.blocking_send(url).is_ok());
                if !is_address
                    && ["WARN", "ERROR", "error", "panicked"].iter().any(|word| line.contains(word))
                {
                    eprintln!("{line}");
                }
            }
        });
        let url = urls.recv().await.expect("the server starts");
        let admin = urls.recv().await.expect("the server starts");
        let client = Client::builder().no_proxy().build().expect("a client can be made");
        Server { running, url, admin, client }
    }

    pub fn store_mib(&self) -> f64 {
        let size =
            std::fs::metadata(self.folder.path().join("stepweave.db")).expect("there is a store").len();
        size as f64 / f64::from(1 << 20)
    }
}

/// Dropping it kills it, as `kill -9` does.
pub struct Server {
    running: Running,
    url: String,
    admin: String,
    client: Client,
}

impl Server {
    pub async fn post(&self, path: &str, expected: StatusCode) {
        check(self.client.post(format!("{}{path}", self.url)).send().await, expected).await;
    }

    /// Starts a run for each number at `PATH/NUMBER?QUERY`, and returns once all have parked.
    pub async fn park(&self, path: &str, query: &str, numbers: Range<usize>) {
        let mut callers = JoinSet::new();
        for caller in 0..MAX_RUNNING {
            let (client, url, query) = (self.client.clone(), format!("{}{path}", self.url), query.to_owned());
            let own = numbers.clone().skip(caller).step_by(MAX_RUNNING);
            callers.spawn(async move {
                for number in own {
                    check(client.post(format!("{url}/{number}?{query}")).send().await, StatusCode::ACCEPTED)
                        .await;
                }
            });
        }
        callers.join_all().await;
    }

    /// The value of one series of the metrics, which is named by the start of its line.
    pub async fn metric(&self, series: &str) -> usize {
        let metrics =
            check(self.client.get(format!("{}/metrics", self.admin)).send().await, StatusCode::OK).await;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series));
        value.map_or(0, |value| value.trim().parse().expect("it is a count"))
    }

    pub async fn waiting(&self, flow: &str) -> usize {
        self.metric(&format!(r#"stepweave_stored_runs{{flow="{flow}",status="waiting"}}"#)).await
    }

    /// Waits until a flow has no unfinished run, and checks that this process has seen `runs` of it succeed.
    pub async fn finish(&self, flow: &str, runs: usize) {
        loop {
            let mut unfinished = 0;
            for status in ["queued", "waiting", "running"] {
                unfinished += self
                    .metric(&format!(r#"stepweave_stored_runs{{flow="{flow}",status="{status}"}}"#))
                    .await;
            }
            if unfinished == 0 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let succeeded =
            self.metric(&format!(r#"stepweave_runs_total{{flow="{flow}",status="succeeded"}}"#)).await;
        assert_eq!(succeeded, runs, "not every run of `{flow}` has succeeded");
    }

    pub fn peak_mib(&self) -> f64 {
        memory(&self.running.0.id().to_string(), "VmHWM") / 1024.0
    }

    /// The share of one core that the server uses over `time`, in percent.
    pub async fn cpu_percent(&self, time: Duration) -> f64 {
        let before = cpu_of(self.running.0.id());
        tokio::time::sleep(time).await;
        100.0 * (cpu_of(self.running.0.id()) - before) / time.as_secs_f64()
    }
}

/// Gives the answer's body.
async fn check(response: reqwest::Result<Response>, expected: StatusCode) -> String {
    let response = response.expect("the server answers");
    let (status, body) = (response.status(), response.text().await.expect("the answer is whole"));
    assert_eq!(status, expected, "{body}");
    body
}
