//! A server with a few flows, a backend that answers as the test says, and a browser.

use std::collections::HashMap;

use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::browser::Browser;
use crate::daemon::*;
use crate::support::*;

const ORDER: &str = "
route: POST /orders
key: ${input.number}
input: {number: string}
deadline: 1h
sequential: true
steps:
  lock: {post: '${env.URL}/lock', undo: {post: '${env.URL}/unlock'}}
  create: {post: '${env.URL}/create'}
  pay: {post: '${env.URL}/pay', commit: true, timeout: 10m}
  ship: {get: '${env.URL}/ship'}
output: {paid: '${steps.pay}'}
";
const APPROVAL: &str = "
route: POST /expenses
key: ${input.number}
input: {number: string}
sequential: true
steps:
  ask: {post: '${env.URL}/ask'}
  decision: {wait: {signal: decision}, timeout: 3d}
  pay: {post: '${env.URL}/pay'}
output: ${steps.decision}
";
const SYNC: &str = "
route: POST /syncs
key: ${input.number}
input: {number: string}
deadline: 10h
steps:
  rows: {for_each: '${range(12)}', concurrency: 1, get: '${env.URL}/rows/${item}'}
  pages: {get: '${env.URL}/pages/${iteration}', repeat: {while: '${iteration < 5}', keep: last}}
  rates: {get: '${env.URL}/rates', retry: {attempts: 5, backoff: 2h, max_backoff: 2h}}
output: done
";
const PRICE: &str = "{route: GET /price, steps: {look: {get: '${env.URL}/price'}}, output: '${steps.look}'}";
/// In place of a status: the call is not answered until the test gives it one.
pub const HANG: u16 = 0;

pub struct Shop {
    pub workdir: Workdir,
    pub server: Daemon,
    pub browser: Browser,
    pub admin: String,
    url: String,
    /// The status for each path of the backend. Any other path is answered 200.
    statuses: watch::Sender<HashMap<String, u16>>,
}

impl Shop {
    pub async fn open() -> Self {
        Self::with(|workdir| workdir, &[]).await
    }

    pub async fn with(prepare: impl FnOnce(Workdir) -> Workdir, flags: &[&str]) -> Self {
        let (statuses, watched) = watch::channel(HashMap::new());
        let answer = move |uri: Uri| async move {
            let (mut watched, path) = (watched, uri.path().to_owned());
            let status = watched.wait_for(|statuses| statuses.get(&path) != Some(&HANG)).await;
            let status = status.map_or(500, |statuses| statuses.get(&path).copied().unwrap_or(200));
            (StatusCode::from_u16(status).unwrap(), axum::Json(json!({"path": path})))
        };
        let backend = serve(axum::Router::new().fallback(answer)).await;
        let files =
            [("order.yaml", ORDER), ("approval.yaml", APPROVAL), ("sync.yaml", SYNC), ("price.yaml", PRICE)];
        let workdir = prepare(Workdir::with(&files).env("URL", &backend));
        let server = Daemon::serve(&workdir, flags);
        let browser = Browser::open().await;
        let (admin, url) = (server.admin_url().await.trim_end_matches('/').into(), server.url().await);
        Self { workdir, server, browser, admin, url, statuses }
    }

    /// Starts the server again, at the addresses that it had.
    pub async fn restart(&mut self, flags: &[&str]) {
        let [url, admin] = [&self.url, &self.admin].map(|url| url.trim_start_matches("http://"));
        let arguments = [&["serve", ".", "--listen", url, "--admin", admin], flags].concat();
        self.server = Daemon::start(self.workdir.command(&arguments));
        self.server.admin_url().await;
    }

    pub fn answer(&self, path: &str, status: u16) {
        self.statuses.send_modify(|statuses| _ = statuses.insert(path.into(), status));
    }

    pub async fn visit(&self, path: &str) {
        self.browser.visit(&format!("{}{path}", self.admin)).await;
    }

    pub async fn prices(&self, count: usize) {
        let client = client();
        for _ in 0..count {
            ask(client.get(format!("{}/price", self.url))).await;
        }
    }

    /// Starts a run in the background, and gives its id.
    pub async fn begin(&self, route: &str, number: &str) -> String {
        let request = client().post(format!("{}{route}", self.url)).header("prefer", "respond-async");
        let (_, answer) = ask(request.body(json!({"number": number}).to_string())).await;
        answer["id"].as_str().unwrap_or_else(|| panic!("{answer}")).into()
    }

    /// Returns what the run's caller is told, once the run has this status.
    pub async fn until(&self, id: &str, status: &str) -> Value {
        let look = async || ask(client().get(format!("{}/runs/{id}", self.url))).await.1;
        println!("waiting for run {id} to be {status}");
        eventually(async || look().await["status"] == status).await;
        look().await
    }

    /// An order whose `lock` could not be undone.
    pub async fn stuck_on_its_undo(&self, number: &str) -> String {
        self.stuck(number, &[("/create", 422), ("/unlock", 422)]).await
    }

    /// An order whose payment may have been made.
    pub async fn stuck_in_doubt(&self, number: &str) -> String {
        self.stuck(number, &[("/pay", 500)]).await
    }

    async fn stuck(&self, number: &str, failures: &[(&str, u16)]) -> String {
        failures.iter().for_each(|(path, status)| self.answer(path, *status));
        let id = self.begin("/orders", number).await;
        self.until(&id, "stuck").await;
        failures.iter().for_each(|(path, _)| self.answer(path, 200));
        id
    }

    /// A sync that is at its eighth row and its third page, and pauses before it asks for the rates again.
    pub async fn halfway_sync(&self, number: &str) -> String {
        [("/rows/7", HANG), ("/pages/2", HANG), ("/rates", 503)]
            .into_iter()
            .for_each(|(path, status)| self.answer(path, status));
        self.begin("/syncs", number).await
    }

    /// Acts on a run as another operator would.
    pub async fn act_elsewhere(&self, id: &str, action: &str) {
        let (status, answer) = ask(client().post(format!("{}/api/stored/{id}/{action}", self.admin))).await;
        assert!((200..300).contains(&status), "{answer}");
    }
}
