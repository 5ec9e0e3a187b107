//! Kills the server at random moments while it takes orders, and then audits the shop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::daemon::*;
use crate::support::*;

/// With how an order for each ends when no time limit is passed. All but the first meet one of the shop's faults.
const PRODUCTS: [(&str, &str); 5] = [
    ("teapot", "succeeded"),
    ("mug", "succeeded"),
    ("tray", "degraded"),
    ("vase", "failed"),
    ("kettle", "failed"),
];

/// As long as the example's deadline.
const LONG_OUTAGE: Duration = Duration::from_secs(5);

/// A timer that stays in its task, and a wait that is just long enough to park.
const WAITS: &str = "  pause: {wait: 200ms}\n  payment: {wait: {signal: payment}, timeout: 6s}\n";
const PAY: &str = "
deadline: 1h
input: {order: string}
steps:
  send: {signal: {flow: waiting, key: '${input.order}', name: payment}, with: '${input.order}'}
output: {}
";

/// Odd orders go to the example as it is, whose timeouts a busy machine can pass. Even ones have all the time they need.
fn flow_of(order: usize) -> &'static str {
    ["patient", "order"][order % 2]
}

/// The demo's shop, and what it had before any order.
pub struct Shop {
    url: String,
    opening: Value,
    _running: (Daemon, Workdir),
}

impl Shop {
    pub async fn open() -> Self {
        let shop_workdir = Workdir::with(&[]);
        let daemon = Daemon::start(shop_workdir.command(&["demo", "--shop"]));
        let url = format!("http://{}", daemon.says("http://").await);
        Self {
            opening: ask(client().get(format!("{url}/books"))).await.1,
            url,
            _running: (daemon, shop_workdir),
        }
    }

    pub fn workdir(&self) -> Workdir {
        let example = std::fs::read_to_string(in_repository("examples/order.yaml")).unwrap();
        let is_kept =
            |line: &&str| !["name:", "route:", "deadline:", "timeout:"].iter().any(|key| line.contains(key));
        let patient = format!("deadline: 1h\n{}", Vec::from_iter(example.lines().filter(is_kept)).join("\n"));
        Workdir::with(&[("order.yaml", &example), ("patient.yaml", &patient)]).env("SHOP_URL", &self.url)
    }

    /// The example's order, which waits for its payment before it notifies, and the flow that sends the payment.
    pub fn workdir_with_waits(&self) -> Workdir {
        let workdir = self.workdir();
        let waiting = workdir.read("patient.yaml").replace("  notify:\n", &format!("{WAITS}  notify:\n"));
        std::fs::write(workdir.path("waiting.yaml"), waiting + "\n  paid: ${steps.payment}\n").unwrap();
        std::fs::write(workdir.path("pay.yaml"), PAY).unwrap();
        workdir
    }

    /// Waits for the runs of [`order_or_payment`]. An order stands if a sender was told that its payment had arrived,
    /// and is undone if not. Gives how many stand.
    pub async fn audit_with_waits(&self, server: &Daemon, acknowledged: &[String]) -> usize {
        let (client, url) = (client(), server.url().await);
        let mut runs = Vec::new();
        for id in acknowledged {
            runs.push(ended(&client, &format!("{url}/runs/{id}")).await);
        }
        let mut paid = BTreeSet::new();
        for (request, run) in runs.iter().enumerate() {
            match paid_by(request) {
                Some(order) if run["status"] == "succeeded" => drop(paid.insert(order)),
                Some(_) => assert_eq!(run["error"]["status"], 410, "payment {request}: {run}"),
                None => {}
            }
        }
        let mut made = BTreeMap::new();
        for (order, run) in runs.iter().enumerate().step_by(2) {
            if paid.contains(&order) {
                assert_eq!(run["output"]["paid"], order.to_string(), "order {order}: {run}");
                assert_eq!(made.insert(run["output"]["order_id"].as_u64().unwrap(), "teapot"), None);
            } else {
                let found = [&run["status"], &run["error"]["step"], &run["error"]["kind"]];
                assert_eq!(found, ["failed", "payment", "timeout"], "order {order}: {run}");
            }
        }
        audit(&self.opening, &ask(client.get(format!("{}/books", self.url))).await.1, &made);
        made.len()
    }

    /// Waits for every order, which must be all that the store has, and gives how many ended in each way.
    pub async fn audit(&self, server: &Daemon, acknowledged: &[String]) -> BTreeMap<String, usize> {
        let (client, url, admin) = (client(), server.url().await, server.admin_url().await);
        let (mut made, mut tally) = (BTreeMap::new(), BTreeMap::new());
        for (order, id) in acknowledged.iter().enumerate() {
            let (run, (sku, usual)) =
                (ended(&client, &format!("{url}/runs/{id}")).await, PRODUCTS[order % 5]);
            let status = run["status"].as_str().unwrap().to_owned();
            let is_cut_short = flow_of(order) == "order" && matches!(&*status, "degraded" | "failed");
            assert!(status == usual || is_cut_short, "order {order}: {run}");
            if status != "failed" {
                assert_eq!(made.insert(run["output"]["order_id"].as_u64().unwrap(), sku), None);
            }
            *tally.entry(status).or_insert(0) += 1;
        }
        let stored = ask(client.get(format!("{admin}/api/stored?limit=1000"))).await.1;
        assert_eq!(
            (stored["runs"].as_array().unwrap().len(), &stored["next"]),
            (acknowledged.len(), &Value::Null)
        );
        audit(&self.opening, &ask(client.get(format!("{}/books", self.url))).await.1, &made);
        tally
    }
}

pub fn order_request(client: &Client, url: &str, order: usize) -> RequestBuilder {
    let request = client
        .post(format!("{url}{}", ["/flows/patient", "/orders"][order % 2]))
        .header("prefer", "respond-async");
    request.header("idempotency-key", order).body(json!({"sku": PRODUCTS[order % 5].0}).to_string())
}

/// The order that an odd request pays for. Some are paid at once, some lives later, some twice, and some never.
fn paid_by(request: usize) -> Option<usize> {
    (request % 2 == 1).then(|| (request - 1).saturating_sub([0, 12, 30, 46][request / 2 % 4]))
}

pub fn order_or_payment(client: &Client, url: &str, request: usize) -> RequestBuilder {
    let path = match paid_by(request) {
        Some(order) => format!("pay?order={order}"),
        None => "waiting?sku=teapot".into(),
    };
    client
        .post(format!("{url}/flows/{path}"))
        .header("prefer", "respond-async")
        .header("idempotency-key", request)
}

/// Makes the request for an order, given the server's URL and the order's number.
pub type Orderer = fn(&Client, &str, usize) -> RequestBuilder;

/// Goes on from the first order that has not been acknowledged, which may have been stored all the same.
async fn place_orders(url: &str, request: Orderer, acknowledged: &mut Vec<String>, up_to: usize) {
    let client = client();
    for order in acknowledged.len()..up_to {
        let (status, answer) = ask(request(&client, url, order)).await;
        assert_eq!(status, 202, "{answer}");
        acknowledged.push(answer["id"].as_str().unwrap().into());
    }
}

/// Gives a server that is left running, and the id of each order's run.
pub async fn order_despite_kills(
    workdir: &Workdir,
    request: Orderer,
    kills: usize,
    orders: usize,
    seed: u64,
) -> (Daemon, Vec<String>) {
    let (mut random, mut acknowledged) = (StdRng::seed_from_u64(seed), Vec::new());
    for life in 1..=kills {
        let mut server = Daemon::serve(workdir, &[]);
        let work = async {
            place_orders(&server.url().await, request, &mut acknowledged, orders * life / kills).await;
            std::future::pending::<()>().await;
        };
        // One in three falls while it starts, recovers or takes orders; the rest, among steps and undos.
        let span = if life % 3 == 0 { 200 } else { 1800 };
        let _ = tokio::time::timeout(Duration::from_millis(random.random_range(0..span)), work).await;
        server.child.start_kill().unwrap();
        assert_eq!(server.exit_code().await, None, "it ended by itself:\n{}", server.said());
        if life % 10 == 0 {
            tokio::time::sleep(LONG_OUTAGE).await;
        }
    }
    let server = Daemon::serve(workdir, &[]);
    place_orders(&server.url().await, request, &mut acknowledged, orders).await;
    (server, acknowledged)
}

/// What `GET` at this address says once the run has ended.
pub async fn ended(client: &Client, address: &str) -> Value {
    let look = async || ask(client.get(address)).await.1;
    eventually(async || {
        look().await["status"]
            .as_str()
            .is_some_and(|status| !["queued", "running", "waiting"].contains(&status))
    })
    .await;
    look().await
}

/// Gives how many runs ended in each way.
async fn survives(kills: usize, orders: usize, seed: u64) -> BTreeMap<String, usize> {
    let shop = Shop::open().await;
    let workdir = shop.workdir();
    let (server, acknowledged) = order_despite_kills(&workdir, order_request, kills, orders, seed).await;
    let tally = shop.audit(&server, &acknowledged).await;
    println!("{kills} kills, {orders} orders: {tally:?}");
    tally
}

/// Each order that a run reports is in the books once, with its one lock, and nothing else is.
fn audit(opening: &Value, books: &Value, made: &BTreeMap<u64, &str>) {
    let all = |name: &str| Vec::from_iter(books[name].as_object().unwrap().values());
    let number = |entry: &Value, name: &str| entry[name].as_u64().unwrap();
    let (orders, locks) = (all("orders"), all("locks"));
    let in_books = orders.iter().map(|order| (number(order, "id"), order["sku"].as_str().unwrap()));
    assert_eq!(&BTreeMap::from_iter(in_books), made);
    let used = BTreeSet::from_iter(orders.iter().map(|order| number(order, "lock_id")));
    assert_eq!(
        (BTreeSet::from_iter(locks.iter().map(|lock| number(lock, "id"))), locks.len()),
        (used, made.len())
    );
    for (sku, _) in PRODUCTS {
        let sold = made.values().filter(|own| **own == sku).count() as u64;
        assert_eq!(number(&books["stock"], sku) + sold, number(&opening["stock"], sku), "{sku}");
    }
}

#[tokio::test]
async fn sixty_orders_survive_six_kills() {
    survives(6, 60, 1).await;
}

#[tokio::test]
#[ignore = "takes over a minute"]
async fn a_thousand_orders_survive_fifty_kills() {
    let tally = survives(50, 1000, 2).await;
    assert_eq!(tally["failed"], 400, "no outage may make a sound order fail: {tally:?}");
}

async fn waits_survive(kills: usize, orders: usize, seed: u64) {
    let shop = Shop::open().await;
    let workdir = shop.workdir_with_waits();
    let (server, acknowledged) =
        order_despite_kills(&workdir, order_or_payment, kills, 2 * orders, seed).await;
    let paid = shop.audit_with_waits(&server, &acknowledged).await;
    println!("{kills} kills, {orders} orders that wait: {paid} were paid in time");
    assert!(0 < paid && paid < orders, "both ends of a wait are audited");
}

#[tokio::test]
async fn forty_orders_that_wait_for_their_payments_survive_six_kills() {
    waits_survive(6, 40, 6).await;
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn five_hundred_orders_that_wait_for_their_payments_survive_forty_kills() {
    waits_survive(40, 500, 7).await;
}
