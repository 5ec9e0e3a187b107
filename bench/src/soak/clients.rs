//! Callers of the server: most ask for pages, orders and approvals, one leaves early or sends rubbish, and one watches it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::random_range;
use reqwest::Client;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::approvals;

const CALLERS: usize = 64;
const APPROVERS: usize = 64;
/// An order can take its deadline of 5 s, and then 30 s for each of two undos and for its alert.
const PATIENCE: Duration = Duration::from_secs(100);

/// How many there were of each kind, such as `page 200` or `approval timed out`.
type Answers = BTreeMap<String, u64>;

pub struct Load {
    clients: JoinSet<()>,
    answers: Arc<Mutex<Answers>>,
}

impl Load {
    pub fn start(url: &str, admin: &str) -> Self {
        let mut load = Self { clients: JoinSet::new(), answers: Arc::default() };
        for _ in 0..CALLERS {
            load.clients.spawn(call(url.to_owned(), Arc::clone(&load.answers)));
        }
        for _ in 0..APPROVERS {
            load.clients.spawn(approve(url.to_owned(), Arc::clone(&load.answers)));
        }
        load.clients.spawn(misbehave(url.trim_start_matches("http://").trim_end_matches('/').to_owned()));
        load.clients.spawn(watch_admin(admin.to_owned()));
        load
    }

    /// Those since the last call.
    pub fn take_answers(&self) -> Answers {
        std::mem::take(&mut self.answers.lock().expect("no caller has panicked"))
    }

    pub async fn stop(mut self) {
        assert!(self.clients.try_join_next().is_none(), "a client got a wrong answer, or none");
        self.clients.shutdown().await;
    }
}

async fn call(url: String, answers: Arc<Mutex<Answers>>) {
    let client = client();
    let order = || client.post(format!("{url}/orders")).header("content-type", "application/json");
    loop {
        let choice = random_range(0..30);
        let request = match choice {
            0 => order().body(r#"{"sku": "teapot"}"#),
            1 => order().body(r#"{"sku": "cup"}"#).header("prefer", "respond-async"),
            2 => order().body(r#"{"sku": "pot"}"#).header("idempotency-key", random_range(0..5000)),
            _ => client.get(format!("{url}/pages/{}", rand::random::<u32>())),
        };
        let answer = request.send().await.expect("the server answers");
        let (status, body) = (answer.status().as_u16(), answer.text().await.expect("the answer is whole"));
        let is_json = serde_json::from_str::<serde_json::Value>(&body).is_ok();
        assert!(is_json && [200, 202, 502, 503, 504].contains(&status), "{status}: {body}");
        let flow = if choice <= 2 { "order" } else { "page" };
        count(&answers, format!("{flow} {status}"));
    }
}

async fn approve(url: String, answers: Arc<Mutex<Answers>>) {
    let client = client();
    loop {
        count(&answers, format!("approval {}", approvals::follow_one(&client, &url).await));
    }
}

fn count(answers: &Mutex<Answers>, kind: String) {
    *answers.lock().expect("no caller has panicked").entry(kind).or_default() += 1;
}

async fn misbehave(address: String) {
    const PAGE: &[u8] = b"GET /pages/1 HTTP/1.1\r\nhost: soak\r\n\r\n";
    const HALF_AN_ORDER: &[u8] = b"POST /orders HTTP/1.1\r\nhost: soak\r\ncontent-length: 90\r\n\r\n{";
    loop {
        let mut stream = TcpStream::connect(&address).await.expect("the server accepts");
        let rubbish = rand::random::<[u8; 32]>();
        drop(stream.write_all([PAGE, &PAGE[..20], HALF_AN_ORDER, &rubbish][random_range(0..4)]).await);
        sleep(Duration::from_millis(random_range(0..20))).await;
    }
}

async fn watch_admin(admin: String) {
    for path in ["metrics", "", "api/runs", "readyz"].iter().cycle() {
        fetch(&format!("{admin}/{path}")).await;
        sleep(Duration::from_millis(250)).await;
    }
}

pub async fn fetch(url: &str) -> String {
    let answer = client().get(url).send().await.and_then(reqwest::Response::error_for_status);
    answer.expect("the server answers").text().await.expect("the answer is whole")
}

fn client() -> Client {
    Client::builder().no_proxy().timeout(PATIENCE).build().expect("a client can be made")
}
