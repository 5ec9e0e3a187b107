//! Servers that share a Temporal of their own, which is killed too.

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::sync::watch;

use super::FLOW;
use crate::daemon::*;
use crate::kills::{Shop, order_despite_kills, order_request};
use crate::kills_without_keys::{KeylessShop, keyless_order};
use crate::support::*;

const ORDERS: usize = 200;

pub struct Temporal {
    pub port: u16,
    workdir: Workdir,
    running: Option<Daemon>,
}

impl Temporal {
    pub async fn stopped() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
        Self { port, workdir: Workdir::with(&[]), running: None }
    }

    pub async fn start(&mut self) {
        let mut command = Command::new("temporal");
        command.args([
            "server",
            "start-dev",
            "--headless",
            "--ip",
            "127.0.0.1",
            "--port",
            &self.port.to_string(),
        ]);
        command.arg("--db-filename").arg(self.workdir.path("temporal.db"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        self.running.insert(Daemon::start(command)).says("Temporal Server:").await;
        eventually(async || TcpStream::connect(("127.0.0.1", self.port)).await.is_ok()).await;
    }

    async fn kill(&mut self) {
        self.running.take().unwrap().child.kill().await.unwrap();
    }

    pub fn store(&self) -> String {
        format!("temporal://127.0.0.1:{}/default", self.port)
    }

    pub fn serve(&self, workdir: &Workdir) -> Daemon {
        Daemon::serve(workdir, &["--store", &self.store(), "--max-running", "4"])
    }
}

pub async fn readiness(server: &Daemon) -> String {
    client().get(format!("{}/readyz", server.admin_url().await)).send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
#[ignore = "needs the program `temporal`"]
async fn three_servers_take_200_orders_while_one_is_killed_and_temporal_is_restarted() {
    let (client, shop, mut temporal) = (client(), Shop::open().await, Temporal::stopped().await);
    temporal.start().await;
    let workdir = shop.workdir();
    let mut servers = [(); 3].map(|()| temporal.serve(&workdir));
    let urls = [servers[0].url().await, servers[1].url().await, servers[2].url().await];
    let (placed, mut progress) = watch::channel(0);

    // As a load balancer would, a caller tries the next server. Every order is then sent again, to another.
    let place = async |order: usize, first: usize| {
        for url in urls.iter().cycle().skip(first % 3) {
            match order_request(&client, url, order).send().await {
                Ok(answer) if answer.status() == 202 => {
                    return answer.headers()["location"].to_str().unwrap()["/runs/".len()..].to_owned();
                }
                Ok(answer) => assert_eq!(answer.status(), 503),
                Err(error) => assert!(*url == urls[0], "{error}"),
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        unreachable!()
    };
    let callers = async {
        let mut acknowledged = Vec::new();
        for order in 0..ORDERS {
            acknowledged.push(soon(place(order, order)).await);
            assert_eq!(soon(place(order, order + 1)).await, acknowledged[order]);
            placed.send_replace(order);
        }
        acknowledged
    };
    let mishaps = async {
        progress.wait_for(|&order| order >= ORDERS / 3).await.unwrap();
        servers[0].child.kill().await.unwrap();
        progress.wait_for(|&order| order >= ORDERS * 2 / 3).await.unwrap();
        temporal.kill().await;
        for server in &servers[1..] {
            server.says("those under way wait for Temporal").await;
        }
        temporal.start().await;
    };
    let (acknowledged, ()) = join(callers, mishaps).await;
    let tally = shop.audit(&servers[2], &acknowledged).await;
    println!("{tally:?}");
}

#[tokio::test]
#[ignore = "needs the program `temporal`"]
async fn five_kills_apply_nothing_twice_at_a_shop_that_keeps_no_keys() {
    let (shop, mut temporal) = (KeylessShop::default(), Temporal::stopped().await);
    temporal.start().await;
    let workdir = shop
        .workdir()
        .await
        .env("STEPWEAVE_STORE", &format!("temporal://127.0.0.1:{}/default", temporal.port));
    let (server, runs) = order_despite_kills(&workdir, keyless_order, 5, 40, 5).await;
    println!("{:?}", shop.audit(&server, &runs).await);
}

#[tokio::test]
#[ignore = "needs the program `temporal`"]
async fn without_temporal_only_stored_runs_are_refused_and_readiness_says_why() {
    let (client, workdir, mut temporal) = (client(), Workdir::with(&[FLOW]), Temporal::stopped().await);
    let server = temporal.serve(&workdir);
    let url = format!("{}/flows/one", server.url().await);
    let statuses = async || {
        (ask(client.post(&url)).await.0, ask(client.post(&url).header("idempotency-key", "k")).await.0)
    };
    for _ in 0..2 {
        eventually(async || readiness(&server).await == "Temporal cannot be reached\n").await;
        assert_eq!(statuses().await, (200, 503));
        temporal.start().await;
        eventually(async || readiness(&server).await == "ready\n").await;
        assert_eq!(statuses().await, (200, 200));
        temporal.kill().await;
    }
    assert!(!workdir.path("stepweave.db").exists());
}

#[tokio::test]
#[ignore = "needs the program `temporal`"]
async fn a_namespace_that_is_deleted_fails_readiness_and_is_logged() {
    let (workdir, mut temporal) = (Workdir::with(&[FLOW]), Temporal::stopped().await);
    temporal.start().await;
    let address = format!("127.0.0.1:{}", temporal.port);
    let namespace = async |action: &[&str]| {
        let mut command = Command::new("temporal");
        command.args(["operator", "namespace"]).args(action).args([
            "--namespace",
            "shop",
            "--address",
            &address,
        ]);
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    namespace(&["create"]).await;
    let server = Daemon::serve(&workdir, &["--store", &format!("temporal://{address}/shop")]);
    eventually(async || readiness(&server).await == "ready\n").await;

    namespace(&["delete", "--yes"]).await;
    eventually(async || readiness(&server).await == "Temporal's namespace does not exist\n").await;
    assert_eq!(ask(client().get(format!("{}/readyz", server.admin_url().await))).await.0, 503);
    server.says("Temporal's namespace does not exist").await;
}
